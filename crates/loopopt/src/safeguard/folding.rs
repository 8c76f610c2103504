//! Keeps the source location of a load that may fault.
//!
//! A back end folds a load into its only user if no other effect lies between them, and a fault
//! then has that user's location, or none. A second user prevents it, even one that is dead.

use super::Access;
use crate::ssa::is_pure;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, MemFlagsData, Value};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// What decides whether each load of the input is folded.
pub(super) struct Consumers {
    /// Each block comes before those that dominate it. There are none without source locations.
    blocks: Vec<Block>,
    fingerprints: SecondaryMap<Value, u32>,
}

impl Consumers {
    pub fn new(func: &Function, domtree: &DominatorTree) -> Consumers {
        let has_locations = func.srclocs.keys().len() > 0;
        let blocks = Vec::from_iter(
            domtree
                .cfg_postorder()
                .iter()
                .copied()
                .filter(|_| has_locations),
        );
        Consumers {
            fingerprints: fingerprints(func, &blocks, &EntitySet::new()),
            blocks,
        }
    }

    /// Prevents the folding of each `faulting` load that is new, or whose surroundings are.
    pub fn isolate_loads(
        &self,
        func: &mut Function,
        accesses: &[Access],
        faulting: &EntitySet<Inst>,
        hoisted: &EntitySet<Inst>,
    ) {
        let mut now = None;
        for &Access { inst, is_store, .. } in accesses {
            if is_store || !faulting.contains(inst) || func.srcloc(inst).is_default() {
                continue;
            }
            let now = now.get_or_insert_with(|| fingerprints(func, &self.blocks, hoisted));
            let loaded = func.dfg.first_result(inst);
            let before = self.fingerprints[loaded];
            if before == 0 || before != now[loaded] {
                add_dead_user(func, inst, loaded);
            }
        }
    }
}

/// For each value of `blocks`, a hash of all that is computed from it; zero if that is nothing. The
/// hash of a load also has the next effect, unless Cranelift may merge that with a `hoisted` copy.
fn fingerprints(
    func: &Function,
    blocks: &[Block],
    hoisted: &EntitySet<Inst>,
) -> SecondaryMap<Value, u32> {
    let (dfg, mut prints) = (&func.dfg, SecondaryMap::<Value, u32>::new());
    let hash =
        |inst: Option<Inst>, print: u32| (FxBuildHasher.hash_one((inst, print)) as u32).max(1);
    prints.resize(if blocks.is_empty() {
        0
    } else {
        dfg.num_values()
    });
    for &block in blocks {
        let mut next_effect = None;
        for inst in func.layout.block_insts(block).rev() {
            let results = dfg.inst_results(inst);
            let users = (results.iter()).fold(0, |all: u32, &v| all.wrapping_add(prints[v]));
            if !is_pure(dfg, inst) {
                if let &[result] = results {
                    prints[result] = hash(next_effect, users);
                }
                next_effect = Some(inst).filter(|&i| !hoisted.contains(i)).or(next_effect);
            } else if users == 0 {
                continue;
            }
            let print = hash(Some(inst), users);
            let mut note = |operand| {
                let sum = &mut prints[dfg.resolve_aliases(operand)];
                *sum = sum.wrapping_add(print);
            };
            match dfg.insts[inst].opcode().is_branch() {
                true => dfg.inst_values(inst).for_each(note),
                false => dfg.inst_args(inst).iter().for_each(|&arg| note(arg)),
            }
        }
    }
    prints
}

/// The e-graph keeps an instruction with two results, and lowering skips one that is unused.
fn add_dead_user(func: &mut Function, load: Inst, mut value: Value) {
    let ty = func.dfg.value_type(value);
    if ty.is_dynamic_vector() {
        return;
    }
    let mut pos = FuncCursor::new(func).after_inst(load);
    if ty.is_vector() {
        value = pos.ins().extractlane(value, 0);
    }
    if ty.lane_type().is_float() {
        let bits = ty.lane_type().as_int();
        value = pos.ins().bitcast(bits, MemFlagsData::new(), value);
    }
    pos.ins().uadd_overflow(value, value);
}
