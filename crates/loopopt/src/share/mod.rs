//! Computes once what the guards of sibling loops have in common.
//!
//! Cranelift puts a pure instruction at its first use, and again in each block that this does not
//! dominate. Only a guard's first test dominates the next loop, so the rest is shared through
//! block parameters. A copy of that test keeps the work away from short loops:
//!
//! ```text
//! count, least = if n - i >= 8 { n - i, min(n - i, len - i) } else { 0, 0 }
//! if count >= 8 && least >= 4 { first fast loop }  first original
//! if count >= 8 && least >= 4 { second fast loop }  second original
//! ```

mod numbering;

use crate::ssa::{Structure, defining_block, is_pure};
use clif_scev::Loop;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{
    Block, BlockArg, Function, Inst, InstBuilder, InstructionData, Opcode, Value,
};
use numbering::{Number, Numbering};
use rustc_hash::FxHashMap;
use std::iter::successors;

/// The most values that one group shares. Those that only serve others take no register.
const MAX_SHARED: usize = 16;
/// How many dominators above a loop the shared code may stand, as it must if each loop is inside
/// a test of its own.
const MAX_CLIMB: usize = 3;
/// How many blocks below such a dominator, and edges into each, are looked at.
const MAX_FAN: usize = 4;

/// The guards of one loop's versions.
pub(crate) struct Guards {
    l: Loop,
    /// For each version its blocks, of which each has one way in, from the one before. The first
    /// block of all dominates the loop.
    chains: Vec<Vec<Block>>,
}

impl Guards {
    /// `None` if the loop's new instructions, from `first_inst` on, hold a Spectre guard. Its
    /// condition must not come from a parameter that a mispredicted branch can make zero.
    pub(crate) fn new(
        func: &Function,
        l: Loop,
        first_inst: usize,
        chains: Vec<Vec<Block>>,
    ) -> Option<Guards> {
        let mut insts = (first_inst..func.dfg.num_insts()).map(Inst::new);
        let is_guard = |inst| func.dfg.insts[inst].opcode() == Opcode::SelectSpectreGuard;
        (!insts.any(is_guard)).then_some(Guards { l, chains })
    }
}

/// Guards that start with the same test.
struct Group<'a> {
    test: Number,
    /// The loop that comes first.
    first: &'a Guards,
    /// A block of the input that dominates all members, if the first does not.
    above: Option<Block>,
    members: Vec<(Loop, &'a [Block])>,
}

/// `structure` describes `func` without its fast loops, when it had `originals` values.
pub(crate) fn share_guards(
    func: &mut Function,
    structure: &Structure,
    originals: usize,
    mut guards: Vec<Guards>,
) {
    if guards.len() < 2 {
        return;
    }
    guards.sort_by_key(|guards| guards.l);
    let mut numbering = Numbering::new(originals);
    let (mut groups, mut open) = (Vec::<Group>::new(), FxHashMap::<_, usize>::default());
    for first in &guards {
        for chain in &first.chains {
            let Some(test) = first_test(func, chain).and_then(|v| numbering.number(func, v)) else {
                continue;
            };
            let key = (structure.loops.parent(first.l), test);
            if !(open.get(&key)).is_some_and(|&index| groups[index].admits(structure, first.l)) {
                open.insert(key, groups.len());
                groups.push(Group {
                    test,
                    first,
                    above: None,
                    members: Vec::new(),
                });
            }
            groups[open[&key]].members.push((first.l, chain));
        }
    }
    // Numbers are taken before any edit, which would hide what a value is computed from.
    groups.retain(|group| group.members.iter().any(|m| m.0 != group.first.l));
    let common: Vec<_> = (groups.iter())
        .map(|group| group.common(func, structure, &mut numbering))
        .collect();
    for (group, common) in groups.iter().zip(common) {
        group.share(func, structure, &numbering, common);
    }
    if !groups.is_empty() {
        func.dfg.resolve_all_aliases();
    }
}

/// The value that is not zero wherever the rest of `chain` runs, if nothing else happens before.
fn first_test(func: &Function, chain: &[Block]) -> Option<Value> {
    let (&first, &second) = chain.first().zip(chain.get(1))?;
    let mut insts = func.layout.block_insts(first);
    match func.dfg.insts[insts.find(|&inst| !is_pure(&func.dfg, inst))?] {
        InstructionData::Brif { arg, blocks, .. } => {
            (blocks[0].block(&func.dfg.value_lists) == second).then_some(arg)
        }
        _ => None,
    }
}

/// The instructions that compute one number.
struct Copies {
    number: Number,
    insts: Vec<Inst>,
    /// Whether they belong to several loops.
    is_common: bool,
    l: Loop,
}

impl Group<'_> {
    /// Whether one place serves the members and `l`, which runs after them and not in their stead.
    fn admits(&mut self, structure: &Structure, l: Loop) -> bool {
        let Structure {
            cfg,
            domtree,
            loops,
            ..
        } = structure;
        let (first, header) = (loops.header(self.first.l), loops.header(l));
        if self.above.is_none() && domtree.block_dominates(first, header) {
            return true;
        }
        let mut above =
            successors(domtree.idom(first), |&block| domtree.idom(block)).take(MAX_CLIMB);
        let is_common = |&block: &Block| {
            domtree.block_dominates(block, header)
                && self
                    .above
                    .is_none_or(|old| domtree.block_dominates(block, old))
        };
        let follows = |below: Block| {
            let preds = cfg.pred_iter(below).take(MAX_FAN);
            let entries = preds.filter(|pred| !domtree.block_dominates(below, pred.block));
            domtree.block_dominates(below, header)
                && (domtree.block_dominates(below, first) || entries.count() > 1)
        };
        let found = above.find(is_common).filter(|&block| {
            loops.innermost(block) == loops.parent(l)
                && domtree.children(block).take(MAX_FAN).any(follows)
        });
        self.above = found.or(self.above);
        found.is_some()
    }

    fn common(
        &self,
        func: &Function,
        structure: &Structure,
        numbering: &mut Numbering,
    ) -> Vec<Copies> {
        let (mut all, mut places) = (Vec::<Copies>::new(), FxHashMap::default());
        // A count of zero fails the test as the real one did, so even the test can use it.
        let count = numbering.tested_count(self.test);
        for &(l, chain) in &self.members {
            for inst in chain.iter().flat_map(|&b| func.layout.block_insts(b)) {
                if let &[result] = func.dfg.inst_results(inst)
                    && let Some(number) = numbering.number(func, result)
                    && (func.layout.inst_block(inst) != Some(chain[0]) || Some(number) == count)
                    && numbering.is_worth_keeping(number)
                {
                    let place = *places.entry(number).or_insert(all.len());
                    all.extend((place == all.len()).then(|| Copies {
                        number,
                        insts: Vec::new(),
                        is_common: false,
                        l,
                    }));
                    all[place].insts.push(inst);
                    all[place].is_common |= all[place].l != l;
                }
            }
        }
        all.retain(|c| c.is_common && self.can_compute(func, structure, numbering, c.number));
        all.truncate(MAX_SHARED);
        all
    }

    fn can_compute(
        &self,
        func: &Function,
        structure: &Structure,
        numbering: &Numbering,
        number: Number,
    ) -> bool {
        let domtree = &structure.domtree;
        let header = structure.loops.header(self.first.l);
        let last = self.above.or_else(|| domtree.idom(header));
        numbering.leaves(number).all(|leaf| {
            let places = defining_block(func, leaf).zip(last);
            places.is_some_and(|(home, last)| domtree.block_dominates(home, last))
        })
    }

    fn share(
        &self,
        func: &mut Function,
        structure: &Structure,
        numbering: &Numbering,
        common: Vec<Copies>,
    ) {
        let place = match self.above {
            Some(block) => func.layout.last_inst(block),
            None => func.layout.first_inst(self.first.chains[0][0]),
        };
        let is_possible = self.can_compute(func, structure, numbering, self.test);
        let Some(place) = place.filter(|_| is_possible && !common.is_empty()) else {
            return;
        };
        let (mut pos, mut made) = (FuncCursor::new(func).at_inst(place), FxHashMap::default());
        let test = numbering.emit(&mut pos, &mut made, self.test);
        let mut values: Vec<Value> = (common.iter())
            .map(|c| numbering.emit(&mut pos, &mut made, c.number))
            .collect();
        pass_if(func, place, test, &mut values);
        for (copies, value) in common.into_iter().zip(values) {
            for inst in copies.insts {
                let result = func.dfg.first_result(inst);
                func.dfg.clear_results(inst);
                func.dfg.change_to_alias(result, value);
                func.layout.remove_inst(inst);
            }
        }
    }
}

/// Replaces `values` by parameters ahead of `place`. They are the same where `test` holds, and
/// zero elsewhere.
fn pass_if(func: &mut Function, place: Inst, test: Value, values: &mut [Value]) {
    let block = func.layout.inst_block(place).expect("it is in the layout");
    let (then, join) = (func.dfg.make_block(), func.dfg.make_block());
    func.layout.split_block(join, place);
    func.layout.insert_block(then, join);
    let mut pos = FuncCursor::new(func).at_bottom(block);
    let (mut args, mut zeros) = (Vec::new(), Vec::new());
    for value in values {
        let ty = pos.func.dfg.value_type(*value);
        args.push(BlockArg::Value(*value));
        zeros.push(BlockArg::Value(pos.ins().iconst(ty, 0)));
        *value = pos.func.dfg.append_block_param(join, ty);
    }
    pos.ins().brif(test, then, &[], join, &zeros);
    pos.goto_bottom(then);
    pos.ins().jump(join, &args);
}
