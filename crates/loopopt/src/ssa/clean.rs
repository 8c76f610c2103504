//! Removal of what a transform leaves behind: decided branches, unreachable blocks, dead code.
//!
//! Liveness spreads from the instructions that have effects, so a cycle of block parameters
//! that feeds only itself, which Cranelift keeps, is never reached.

use super::prune::remove_params;
use super::{edges, exception_contexts, unshare_tables};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, DataFlowGraph, Function, Inst, InstructionData, Opcode, Value,
    ValueDef,
};
use smallvec::SmallVec;

/// Folds branches on constants, then removes unreachable blocks, dead pure instructions and dead
/// block parameters. What survives keeps its id.
pub(crate) fn clean(func: &mut Function) {
    let Some(entry) = func.layout.entry_block() else {
        return;
    };
    unshare_tables(func);
    let incoming = fold_branches(func, entry);
    let live = find_live(func, entry, &incoming);
    sweep(func, entry, &incoming, &live);
}

/// The bits of `value`, zero-extended, if an `iconst` defines it.
pub(crate) fn constant(dfg: &DataFlowGraph, value: Value) -> Option<u64> {
    match dfg.insts[dfg.value_def(value).inst()?] {
        InstructionData::UnaryImm {
            opcode: Opcode::Iconst,
            imm,
        } => Some(imm.bits() as u64 & all_ones(dfg, value)),
        _ => None,
    }
}

fn all_ones(dfg: &DataFlowGraph, value: Value) -> u64 {
    u64::MAX >> (64 - dfg.value_type(value).bits().min(64))
}

/// Whether `inst` can go once its results are unused.
///
/// A load counts only if Cranelift itself would drop it: any other may be volatile.
pub(crate) fn is_pure(dfg: &DataFlowGraph, inst: Inst) -> bool {
    let data = &dfg.insts[inst];
    let operand = |i: usize| constant(dfg, dfg.inst_args(inst)[i]);
    match data.opcode() {
        Opcode::Load => data
            .memflags_data(dfg)
            .is_some_and(|flags| flags.readonly() && flags.notrap() && flags.can_move()),
        Opcode::Udiv | Opcode::Urem | Opcode::Srem => operand(1).is_some_and(|d| d != 0),
        Opcode::Sdiv => {
            operand(1).is_some_and(|d| d != 0 && d != all_ones(dfg, dfg.first_result(inst)))
        }
        Opcode::Trapz => operand(0).is_some_and(|c| c != 0),
        Opcode::Trapnz => operand(0) == Some(0),
        op => {
            !(op.is_terminator()
                || op.is_call()
                || op.can_trap()
                || op.can_load()
                || op.can_store()
                || op.other_side_effects())
        }
    }
}

/// The edges into each block from reachable blocks.
struct Incoming {
    /// Where the arguments of each edge start in `arguments`.
    edges: SecondaryMap<Block, SmallVec<[u32; 4]>>,
    arguments: Vec<BlockArg>,
}

fn fold_branches(func: &mut Function, entry: Block) -> Incoming {
    let mut incoming = Incoming {
        edges: SecondaryMap::new(),
        arguments: Vec::new(),
    };
    incoming.edges.resize(func.dfg.num_blocks());
    let mut pending = vec![entry];
    while let Some(block) = pending.pop() {
        let Some(inst) = func.layout.last_inst(block) else {
            continue;
        };
        if let Some(destination) = decided_edge(&func.dfg, inst) {
            func.dfg.insts[inst] = InstructionData::Jump {
                opcode: Opcode::Jump,
                destination,
            };
        }
        for &edge in edges(&func.dfg, inst) {
            let target = edge.block(&func.dfg.value_lists);
            if incoming.edges[target].is_empty() {
                pending.push(target);
            }
            incoming.edges[target].push(incoming.arguments.len() as u32);
            incoming.arguments.extend(edge.args(&func.dfg.value_lists));
        }
    }
    incoming
}

/// The edge that a conditional branch always takes.
fn decided_edge(dfg: &DataFlowGraph, inst: Inst) -> Option<BlockCall> {
    match dfg.insts[inst] {
        InstructionData::Brif { arg, blocks, .. } => {
            Some(blocks[usize::from(constant(dfg, arg)? == 0)])
        }
        InstructionData::BranchTable { arg, table, .. } => {
            let table = &dfg.jump_tables[table];
            let entry = table.as_slice().get(constant(dfg, arg)? as usize);
            Some(entry.copied().unwrap_or(table.default_block()))
        }
        _ => None,
    }
}

struct Live {
    insts: SecondaryMap<Inst, bool>,
    values: SecondaryMap<Value, bool>,
}

fn find_live(func: &Function, entry: Block, incoming: &Incoming) -> Live {
    let dfg = &func.dfg;
    let mut live = Live {
        insts: SecondaryMap::new(),
        values: SecondaryMap::new(),
    };
    live.insts.resize(dfg.num_insts());
    live.values.resize(dfg.num_values());
    let mut pending = Vec::with_capacity(dfg.num_values());
    pending.extend_from_slice(dfg.block_params(entry));
    for block in func.layout.blocks() {
        if block != entry && incoming.edges[block].is_empty() {
            continue;
        }
        for inst in func.layout.block_insts(block) {
            if !is_pure(dfg, inst) {
                live.insts[inst] = true;
                pending.extend(dfg.inst_args(inst).iter().copied());
            }
        }
        let last = func.layout.last_inst(block).into_iter();
        pending.extend(last.flat_map(|inst| exception_contexts(dfg, inst)));
    }
    while let Some(value) = pending.pop() {
        if std::mem::replace(&mut live.values[value], true) {
            continue;
        }
        match dfg.value_def(value) {
            ValueDef::Result(inst, _) if !std::mem::replace(&mut live.insts[inst], true) => {
                pending.extend(dfg.inst_args(inst).iter().copied());
            }
            // `value` may be an alias.
            ValueDef::Param(block, index) if dfg.block_params(block)[index] != value => {
                pending.push(dfg.block_params(block)[index]);
            }
            ValueDef::Param(block, index) => {
                pending
                    .extend((incoming.edges[block].iter()).filter_map(|&start| {
                        incoming.arguments[start as usize + index].as_value()
                    }));
            }
            _ => {}
        }
    }
    live
}

fn sweep(func: &mut Function, entry: Block, incoming: &Incoming, live: &Live) {
    let blocks: Vec<Block> = func.layout.blocks().collect();
    let mut shrinking = EntitySet::new();
    for &block in &blocks {
        let mut next = func.layout.first_inst(block);
        while let Some(inst) = next {
            next = func.layout.next_inst(inst);
            if !live.insts[inst] {
                func.layout.remove_inst(inst);
            }
        }
        let mut params = func.dfg.block_params(block).iter();
        if block != entry && incoming.edges[block].is_empty() {
            func.layout.remove_block(block);
        } else if params.any(|&param| !live.values[param]) {
            shrinking.insert(block);
        }
    }
    remove_params(func, &shrinking, |param| !live.values[param]);
}
