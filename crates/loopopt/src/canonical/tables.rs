//! Spells small tables as comparisons for as long as the pass runs, so that fast loops can hold them.
//!
//! ```text
//! br_table x, other, [a, b]    =>    if x < 2 { if x < 1 { a } else { b } } else { other }
//! ```
//!
//! Afterwards the original loop gets its table back, so only fast loops keep the comparisons.

use crate::job::Job;
use crate::lift::is_supported;
use crate::select::streams;
use crate::ssa::{constant, defining_block, is_failure, is_pure};
use crate::{Effort, Outcome, Transform};
use clif_scev::{Loop, LoopForest};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    Block, BlockCall, Function, Inst, InstBuilder, InstructionData, JumpTableData, Opcode, Value,
    types,
};
use rustc_hash::FxHashMap;
use std::iter::successors;
use std::ops::Range;

/// The most ranges of the index. Where data picks the way, each comparison can be mispredicted,
/// and more than a few are slower than one indirect jump.
const MAX_RANGES: usize = 4;
const MAX_INVARIANT_RANGES: usize = 9;
/// The most entries of a table, and the most blocks of its loop.
const MAX_ENTRIES: usize = 256;
const MAX_BLOCKS: usize = 48;
/// A constant, a comparison and a branch.
const INSTRUCTIONS_PER_RANGE: usize = 3;
/// How many instructions deep an index is followed to see that it is invariant.
const LOOK_BACK: u32 = 3;

/// The first index of a range that takes one edge, and that edge.
type Way = (u32, BlockCall);

/// A table that has become a tree of comparisons.
struct Split {
    /// The branch that was the table.
    root: Inst,
    entries: u32,
    /// The numbers of the blocks that hold the other branches.
    blocks: Range<u32>,
}

/// The tables of a function that are split.
#[derive(Default)]
pub(super) struct SplitTables {
    splits: Vec<Split>,
    /// Of the loops around them.
    headers: EntitySet<Block>,
}

/// Splits the tables in loops that may get a fast loop.
pub(super) fn split_tables(job: &mut Job) -> SplitTables {
    let (func, structure) = (&*job.func, &job.structure);
    let (loops, mut tables) = (&structure.loops, SplitTables::default());
    if func.dfg.jump_tables.is_empty() {
        return tables;
    }
    let blocks = loops.all_blocks().iter();
    let mut found = Vec::from_iter(blocks.filter_map(|&block| small_table(func, loops, block)));
    found.retain(|&(l, ..)| job.estimates().verdict(l).is_ok());
    // With scattered accesses the fast loop would be scalar, and gain little for its compile time.
    let mut known = FxHashMap::default();
    let mut streams = |l| {
        *known
            .entry(l)
            .or_insert_with(|| streams(func, structure, l))
    };
    found.retain(|&(l, ..)| job.effort == Effort::Full || streams(l));
    if found.is_empty() {
        return tables;
    }
    // The comparisons may have to stay, so they count as growth.
    let mut room = job.budget.room(func) / 2;
    for (l, root, ways) in found {
        let Some(rest) = room.checked_sub(INSTRUCTIONS_PER_RANGE * (ways.len() - 1)) else {
            break;
        };
        room = rest;
        job.baseline();
        let around = successors(Some(l), |&l| loops.parent(l));
        for header in around.map(|l| loops.header(l)) {
            if !tables.headers.insert(header) {
                break;
            }
        }
        tables.splits.push(split(job.func, root, &ways));
    }
    if !tables.is_empty() {
        job.changed(Transform::SplitTables.name());
    }
    tables
}

/// The table that ends `block`, with its loop and its ways, if it is worth splitting.
fn small_table(
    func: &Function,
    loops: &LoopForest,
    block: Block,
) -> Option<(Loop, Inst, Vec<Way>)> {
    let (l, inst) = (loops.innermost(block)?, func.layout.last_inst(block)?);
    let InstructionData::BranchTable { arg, table, .. } = func.dfg.insts[inst] else {
        return None;
    };
    let (table, pool) = (&func.dfg.jump_tables[table], &func.dfg.value_lists);
    if table.as_slice().len() > MAX_ENTRIES
        || loops.blocks(l).len() > MAX_BLOCKS
        || func.layout.is_cold(block)
        || is_supported(func, inst, !loops.children(l).is_empty())
    {
        return None;
    }
    let edges = table.as_slice().iter().copied();
    let mut ways = Vec::from_iter((0..).zip(edges.chain([table.default_block()])));
    ways.dedup_by(|(_, a), (_, b)| a.block(pool) == b.block(pool) && a.args(pool).eq(b.args(pool)));
    let most = match is_invariant(func, loops, l, arg, LOOK_BACK) {
        true => MAX_INVARIANT_RANGES,
        false => MAX_RANGES,
    };
    (ways.len() <= most).then_some((l, inst, ways))
}

fn is_invariant(func: &Function, loops: &LoopForest, l: Loop, value: Value, depth: u32) -> bool {
    let dfg = &func.dfg;
    !defining_block(func, value).is_some_and(|block| loops.contains(l, block))
        || dfg.value_def(value).inst().is_some_and(|inst| {
            let mut args = dfg.inst_args(inst).iter();
            depth > 0
                && is_pure(dfg, inst)
                && args.all(|&arg| is_invariant(func, loops, l, arg, depth - 1))
        })
}

/// Replaces the table `root`. Every comparison stands ahead of it, so the new blocks define nothing.
fn split(func: &mut Function, root: Inst, ways: &[Way]) -> Split {
    let first = func.dfg.num_blocks() as u32;
    let index = func.dfg.inst_args(root)[0];
    // The default comes first: it often does nothing, and then the others have more in common.
    let default = ways.len() - 1;
    func.dfg.insts[root] = branch(func, root, index, ways, default);
    Split {
        root,
        entries: ways[default].0,
        blocks: first..func.dfg.num_blocks() as u32,
    }
}

/// A branch that tells the `ways` before `middle` from the rest.
fn branch(
    func: &mut Function,
    root: Inst,
    index: Value,
    ways: &[Way],
    middle: usize,
) -> InstructionData {
    if ways.len() == 1 {
        return InstructionData::Jump {
            opcode: Opcode::Jump,
            destination: edge(func, root, index, ways),
        };
    }
    let srcloc = func.srcloc(root);
    let mut at = FuncCursor::new(func).at_inst(root).with_srcloc(srcloc);
    let bound = at.ins().iconst(types::I32, i64::from(ways[middle].0));
    InstructionData::Brif {
        opcode: Opcode::Brif,
        arg: at.ins().icmp(IntCC::UnsignedLessThan, index, bound),
        blocks: [&ways[..middle], &ways[middle..]].map(|ways| edge(func, root, index, ways)),
    }
}

/// An edge that leads to the right one of `ways`.
fn edge(func: &mut Function, root: Inst, index: Value, ways: &[Way]) -> BlockCall {
    if let [(_, edge)] = ways {
        return edge.deep_clone(&mut func.dfg.value_lists);
    }
    let data = branch(func, root, index, ways, ways.len() / 2);
    let (inst, block) = (func.dfg.make_inst(data), func.dfg.make_block());
    let mut at = FuncCursor::new(func).at_inst(root);
    let home = at.current_block().expect("the table is in the layout");
    at.layout_mut().insert_block_after(block, home);
    func.layout.append_inst(inst, block);
    let pool = &func.dfg.value_lists;
    if (ways.iter()).all(|(_, edge)| is_failure(func, edge.block(pool))) {
        func.layout.set_cold(block);
    }
    func.dfg.block_call(block, &[])
}

impl SplitTables {
    pub fn is_empty(&self) -> bool {
        self.splits.is_empty()
    }

    /// Gives the original loops their tables back, and names the transform in the remarks of the
    /// fast loops that needed it. This leaves dead code.
    pub fn restore(&self, job: &mut Job) {
        if self.is_empty() {
            return;
        }
        // An argument that a stage has added to one edge comes back in many entries.
        let mut room = job.budget.room_for_arguments(job.func);
        for split in &self.splits {
            split.restore(job.func, &mut room);
        }
        for remark in &mut job.remarks {
            if let Outcome::Applied { transforms, .. } = &mut remark.outcome
                && transforms.contains(Transform::FastLoop)
                && self.headers.contains(remark.header)
            {
                transforms.insert(Transform::SplitTables);
            }
        }
    }
}

impl Split {
    /// Other stages may have edited the tree, so the table is read from what stands there now.
    /// The tree stays unless there is `room` for the arguments of the table.
    fn restore(&self, func: &mut Function, room: &mut usize) -> Option<()> {
        func.layout.inst_block(self.root)?;
        let (index, ..) = self.comparison(func, self.root)?;
        let ways = (0..=self.entries).map(|entry| self.follow(func, index, entry));
        let ways: Vec<BlockCall> = ways.collect::<Option<_>>()?;
        let pool = &mut func.dfg.value_lists;
        *room = room.checked_sub(ways.iter().map(|edge| edge.len(pool)).sum())?;
        let mut edges = Vec::from_iter(ways.iter().map(|edge| edge.deep_clone(pool)));
        let table = JumpTableData::new(edges.pop()?, &edges);
        func.dfg.insts[self.root] = InstructionData::BranchTable {
            opcode: Opcode::BrTable,
            arg: index,
            table: func.dfg.jump_tables.push(table),
        };
        Some(())
    }

    /// The edge by which the tree is left when `index` is `entry`.
    fn follow(&self, func: &Function, index: Value, entry: u32) -> Option<BlockCall> {
        let (mut next, mut edge) = (Some(self.root), None);
        for _ in 0..=self.blocks.len() {
            let test = next.and_then(|inst| self.comparison(func, inst));
            let Some((_, bound, edges)) = test.filter(|test| test.0 == index) else {
                break;
            };
            let taken = edges[usize::from(u64::from(entry) >= bound)];
            let block = taken.block(&func.dfg.value_lists);
            let is_bare =
                self.blocks.contains(&block.as_u32()) && func.dfg.num_block_params(block) == 0;
            (next, edge) = (
                func.layout.first_inst(block).filter(|_| is_bare),
                Some(taken),
            );
        }
        edge
    }

    /// The index, the bound and the edges of a branch on `index < bound`, if all indices beyond the
    /// table go one way.
    fn comparison(&self, func: &Function, inst: Inst) -> Option<(Value, u64, [BlockCall; 2])> {
        let dfg = &func.dfg;
        let InstructionData::Brif { arg, blocks, .. } = dfg.insts[inst] else {
            return None;
        };
        let InstructionData::IntCompare {
            cond: IntCC::UnsignedLessThan,
            args: [index, bound],
            ..
        } = dfg.insts[dfg.value_def(arg).inst()?]
        else {
            return None;
        };
        let bound = constant(dfg, bound).filter(|&bound| bound <= self.entries.into())?;
        (dfg.value_type(index) == types::I32).then(|| (dfg.resolve_aliases(index), bound, blocks))
    }
}
