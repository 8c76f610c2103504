//! Finds a store that can trap, and that Cranelift may drop together with its trap.
//!
//! It drops a store of what was loaded from the same address, though the page may be read-only. It
//! also drops a store that the next overwrites, and then the trap has the wrong source location.

use super::merges::place;
use crate::Embedder;
use crate::ssa::{Structure, arguments};
use clif_scev::{Kind, Scev};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value, ValueDef};
use smallvec::{SmallVec, smallvec};

/// A value that is chosen from more values than this is taken to be the one that was loaded.
const MAX_SLICE: usize = 64;

/// The first such store, other than the `private` ones.
pub(super) fn droppable_store(
    func: &Function,
    structure: &Structure,
    private: &EntitySet<Inst>,
    embedder: &dyn Embedder,
) -> Option<Inst> {
    let (dfg, mut scev) = (&func.dfg, structure.scev(func));
    // The last store that can trap, if nothing in the dominators has come after it.
    let mut unseen = SecondaryMap::<Block, Option<Inst>>::new();
    for &block in structure.loops.all_blocks() {
        let mut last = structure.domtree.idom(block).and_then(|idom| unseen[idom]);
        for inst in func.layout.block_insts(block) {
            let opcode = dfg.insts[inst].opcode();
            let traps = dfg.insts[inst].memflags_trap_code(dfg).is_some();
            if private.contains(inst) {
                continue;
            } else if opcode.can_store() && traps && !embedder.never_faults(func, inst) {
                if let Some(first) = last.filter(|&first| may_meet(&mut scev, first, inst)) {
                    return Some(first);
                } else if may_write_back(&mut scev, structure, inst) {
                    return Some(inst);
                }
                last = Some(inst);
            } else if traps || opcode.can_store() || opcode.is_call() {
                last = None;
            }
        }
        unseen[block] = last;
    }
    None
}

/// Whether Cranelift may take two accesses for one place. It cannot if their addresses are a
/// constant apart, or if only one of them adds a certain parameter of the function.
fn may_meet(scev: &mut Scev, a: Inst, b: Inst) -> bool {
    let func = scev.func();
    let dfg = &func.dfg;
    if place(dfg, a).is_none() || place(dfg, a) != place(dfg, b) {
        return false;
    }
    let [Some(a), Some(b)] = [a, b].map(|inst| scev.expr(*dfg.inst_args(inst).last()?)) else {
        return true;
    };
    if scev.exprs.ty(a) != scev.exprs.ty(b) {
        return false;
    }
    let distance = scev.exprs.sub(a, b);
    let is_parameter = |term| {
        matches!(scev.exprs.kind(term), Kind::Value(value)
            if matches!(dfg.value_def(value), ValueDef::Param(block, _)
                if Some(block) == func.layout.entry_block()))
    };
    match scev.exprs.as_const(distance) {
        Some(distance) => distance == 0,
        None => !scev.exprs.terms(distance).any(|term| is_parameter(term.1)),
    }
}

/// Whether the value of `store` may fold to that of a load from the same place.
fn may_write_back(scev: &mut Scev, structure: &Structure, store: Inst) -> bool {
    use Opcode::*;
    let dfg = &scev.func().dfg;
    let mut slice: SmallVec<[Value; 8]> = smallvec![dfg.resolve_aliases(dfg.inst_args(store)[0])];
    let mut done = 0;
    while let Some(&value) = slice.get(done) {
        done += 1;
        let form = scev.expr(value).map(|e| scev.exprs.kind(e));
        let next: SmallVec<[Value; 4]> = match (form, dfg.value_def(value)) {
            (Some(Kind::Const(_) | Kind::Sum { .. } | Kind::Product(_)), _) => continue,
            (Some(Kind::Value(same)), _) if same != value => smallvec![same],
            (_, ValueDef::Result(inst, _)) => match dfg.insts[inst].opcode() {
                opcode if opcode.can_load() && may_meet(scev, inst, store) => return true,
                Fadd | Fsub | Fmul | Fdiv | Fma | Sqrt => continue,
                opcode if opcode.can_load() || opcode.is_call() => continue,
                _ => dfg.inst_args(inst).into(),
            },
            (_, ValueDef::Param(block, index)) => {
                let passed = arguments(dfg, &structure.cfg, block, index);
                passed.filter_map(|(_, arg)| arg).take(MAX_SLICE).collect()
            }
            _ => continue,
        };
        if next.len() == MAX_SLICE || slice.len() > MAX_SLICE {
            return true;
        }
        for value in next.into_iter().map(|value| dfg.resolve_aliases(value)) {
            if !slice.contains(&value) {
                slice.push(value);
            }
        }
    }
    false
}
