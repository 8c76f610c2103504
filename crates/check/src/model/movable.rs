//! Makes each `can_move` load a second time, at the earliest point where its address exists.
//!
//! Only its operands hold such a load back. Pure instructions move with it, so it waits for block
//! parameters that are not constant, and for the results of other instructions.
//! All of these dominate the load, so the last of them in reverse postorder is the point.

use super::code::{Code, Step};
use super::midend;
use crate::subject::instructions;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value, ValueDef};
use std::cell::LazyCell;

/// A block's place in reverse postorder, and how many of its instructions have run.
type Point = (usize, usize);

const ENTRY: Point = (0, 0);

/// Adds the early loads to `code`, with copies of the pure instructions that make their addresses.
pub fn add_early_loads(code: &mut Code) {
    let (func, dfg) = (&code.func, &code.func.dfg);
    if !instructions(func).any(|inst| can_move(func, inst)) {
        return;
    }
    let tree = DominatorTree::with_function(func, &ControlFlowGraph::with_function(func));
    let order: Vec<Block> = tree.cfg_rpo().copied().collect();
    let merged = LazyCell::new(|| midend::without_constant_phis(func).func);
    let pure_def = |value| dfg.value_def(value).inst().filter(|&it| is_pure(func, it));
    let source = |value| match dfg.value_def(value) {
        ValueDef::Param(block, _) if block != order[0] => merged.dfg.resolve_aliases(value),
        _ => value,
    };

    let mut moves = EntitySet::new();
    for step in order
        .iter()
        .rev()
        .flat_map(|&it| code.blocks[it].iter().rev())
    {
        if can_move(func, step.inst) || moves.contains(step.inst) {
            moves.insert(step.inst);
            let args = dfg.inst_args(step.inst).iter();
            moves.extend(args.filter_map(|&arg| pure_def(source(arg))));
        }
    }

    // For each value, when it is first known and where the interpreter then has it.
    let mut known: SecondaryMap<Value, (Point, u32)> = SecondaryMap::new();
    let mut early: Vec<(Point, Step)> = Vec::new();
    for (rank, &block) in order.iter().enumerate() {
        for &param in dfg.block_params(block) {
            known[param] = ((rank, 0), param.as_u32());
        }
        for (n, step) in code.blocks[block].iter().enumerate() {
            for &result in dfg.inst_results(step.inst) {
                known[result] = ((rank, n + 1), result.as_u32());
            }
            if !moves.contains(step.inst) {
                continue;
            }
            let (mut copy, mut point) = (step.clone(), ENTRY);
            for (register, &arg) in copy.args.iter_mut().zip(dfg.inst_args(step.inst)) {
                let (since, from) = known[source(arg)];
                (*register, point) = (from, point.max(since));
            }
            (copy.results[0], copy.is_early) = (code.registers as u32, true);
            code.registers += 1;
            if is_pure(func, step.inst) {
                known[dfg.first_result(step.inst)] = (point, copy.results[0]);
            }
            early.push((point, copy));
        }
    }

    code.has_held_loads = early.iter().any(|&(point, _)| point != ENTRY);
    early.sort_by_key(|&(point, _)| point);
    for ((rank, n), step) in early.into_iter().rev() {
        code.blocks[order[rank]].insert(n, step);
    }
}

fn can_move(func: &Function, inst: Inst) -> bool {
    matches!(
        func.dfg.insts[inst],
        InstructionData::Load { flags, .. } if func.dfg.mem_flags[flags].can_move()
    )
}

/// Whether Cranelift's e-graph takes `inst` out of the skeleton. Its own predicate is private.
fn is_pure(func: &Function, inst: Inst) -> bool {
    let data = func.dfg.insts[inst];
    let opcode = data.opcode();
    if opcode.can_load() {
        let flags = data.memflags_data(&func.dfg);
        return opcode == Opcode::Load
            && flags.is_some_and(|it| it.readonly() && it.notrap() && it.can_move());
    }
    func.dfg.inst_results(inst).len() == 1
        && !(opcode.is_call()
            || opcode.can_trap()
            || opcode.can_store()
            || opcode.other_side_effects())
}
