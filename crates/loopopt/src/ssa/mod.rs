//! Edits of SSA form that keep a function's meaning and know nothing of any transform.

mod clean;
mod close;
mod entries;
mod prune;
mod slots;
mod spectre;
mod structure;
#[cfg(test)]
mod tests;

pub(crate) use clean::{clean, constant, is_pure};
pub(crate) use close::{Closed, close_loops};
pub(crate) use entries::{Entries, Passed, argument_steps};
pub(crate) use prune::prune_params;
pub(crate) use slots::SlotUses;
pub(crate) use spectre::guard_conditions;
pub(crate) use structure::Structure;

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    Block, BlockCall, DataFlowGraph, ExceptionTableItem, Function, Inst, InstructionData,
    JumpTableData, Value, ValueDef, ValueListPool,
};
use std::iter::successors;

/// The edges that leave through `inst`.
pub(crate) fn edges(dfg: &DataFlowGraph, inst: Inst) -> &[BlockCall] {
    dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables)
}

/// The edges that leave through `inst`, with the pool that holds their arguments.
///
/// An edit reaches other instructions too unless [`unshare_tables`] has run.
pub(crate) fn edges_mut(
    dfg: &mut DataFlowGraph,
    inst: Inst,
) -> (&mut [BlockCall], &mut ValueListPool) {
    let edges =
        dfg.insts[inst].branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables);
    (edges, &mut dfg.value_lists)
}

/// Resolves all aliases if some chain of them is long, since each use of a value follows its chain.
pub(crate) fn shorten_aliases(dfg: &mut DataFlowGraph) {
    const LONGEST: usize = 32;
    let chain = |value| successors(Some(value), |&v| dfg.value_alias_dest_for_serialization(v));
    if dfg
        .values()
        .any(|value| chain(value).nth(LONGEST).is_some())
    {
        dfg.resolve_all_aliases();
    }
}

/// The values that the exception table of `inst` reads, besides the arguments on its edges.
pub(crate) fn exception_contexts(dfg: &DataFlowGraph, inst: Inst) -> impl Iterator<Item = Value> {
    let table = dfg.insts[inst].exception_table().into_iter();
    let items = table.flat_map(|table| dfg.exception_tables[table].items());
    items.filter_map(|item| match item {
        ExceptionTableItem::Context(value) => Some(value),
        _ => None,
    })
}

/// Lets a debugger find in `new` the variables that `old` holds, unless `new` has its own.
pub(crate) fn copy_labels(dfg: &mut DataFlowGraph, old: Value, new: Value) {
    if let Some(labels) = &mut dfg.values_labels
        && let Some(assignments) = labels.get(&old).cloned()
    {
        labels.entry(new).or_insert(assignments);
    }
}

/// Whether a few instructions less would show in `blocks`: they hold at most `limit`, and no call.
pub(crate) fn is_light(func: &Function, blocks: &[Block], limit: usize) -> bool {
    let insts = blocks.iter().flat_map(|&b| func.layout.block_insts(b));
    let mut opcodes = insts.map(|inst| func.dfg.insts[inst].opcode()).enumerate();
    opcodes.all(|(index, opcode)| index < limit && !opcode.is_call())
}

/// The block that defines `value`, if the definition is in the layout.
pub(crate) fn defining_block(func: &Function, value: Value) -> Option<Block> {
    block_of(func, func.dfg.value_def(value))
}

/// The block that holds `def`, if that is in the layout.
pub(crate) fn block_of(func: &Function, def: ValueDef) -> Option<Block> {
    match def {
        ValueDef::Result(inst, _) => func.layout.inst_block(inst),
        ValueDef::Param(block, _) => Some(block),
        ValueDef::Union(..) => None,
    }
}

/// The nearest few blocks that strictly dominate `block`. A value from further away would hold a
/// register for too long.
pub(crate) fn blocks_above(
    domtree: &DominatorTree,
    block: Block,
) -> impl Iterator<Item = Block> + Clone {
    successors(domtree.idom(block), |&b| domtree.idom(b)).take(8)
}

/// Gives each branch a jump table or exception table of its own.
pub(crate) fn unshare_tables(func: &mut Function) {
    let func = &mut func.stencil;
    let dfg = &mut func.dfg;
    if dfg.jump_tables.is_empty() && dfg.exception_tables.is_empty() {
        return;
    }
    let (mut jump_tables, mut exception_tables) = (EntitySet::new(), EntitySet::new());
    for inst in func
        .layout
        .blocks()
        .filter_map(|b| func.layout.last_inst(b))
    {
        match &mut dfg.insts[inst] {
            InstructionData::BranchTable { table, .. } if !jump_tables.insert(*table) => {
                let shared = dfg.jump_tables[*table].all_branches().iter();
                let own: Vec<_> = shared.map(|e| e.deep_clone(&mut dfg.value_lists)).collect();
                *table = dfg.jump_tables.push(JumpTableData::new(own[0], &own[1..]));
            }
            InstructionData::TryCall { exception, .. }
            | InstructionData::TryCallIndirect { exception, .. }
                if !exception_tables.insert(*exception) =>
            {
                let own = dfg.exception_tables[*exception].deep_clone(&mut dfg.value_lists);
                *exception = dfg.exception_tables.push(own);
            }
            _ => {}
        }
    }
}

/// Whether `block` reports a failure: it is cold, or it soon traps.
pub(crate) fn is_failure(func: &Function, mut block: Block) -> bool {
    for _ in 0..3 {
        match func
            .layout
            .last_inst(block)
            .map(|inst| func.dfg.insts[inst])
        {
            _ if func.layout.is_cold(block) => return true,
            Some(InstructionData::Jump { destination, .. }) => {
                block = destination.block(&func.dfg.value_lists)
            }
            last => return matches!(last, Some(InstructionData::Trap { .. })),
        }
    }
    false
}
