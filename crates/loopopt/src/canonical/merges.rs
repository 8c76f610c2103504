//! Says when variables have to stay in their slots, because Cranelift would do harm without them.
//!
//! Its alias analysis merges two accesses of one address, offset and type if no call or store lies
//! between them. Forwarding takes stores away, shows addresses and values to be equal, and decides
//! branches. So any two accesses of one offset and type are taken to meet, unless said otherwise.

use super::polls::may_lose_poll;
use super::stores::droppable_store;
use crate::ssa::{SlotUses, Structure, arguments, constant, is_pure};
use crate::{Embedder, Reason};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::immediates::Offset32;
use cranelift_codegen::ir::{
    DataFlowGraph, Function, Inst, InstructionData, Opcode, Type, Value, ValueDef,
};
use rustc_hash::FxHashMap;

/// What two accesses have in common if Cranelift merges them, besides their address.
pub(super) type Place = (Offset32, Type);

/// The place of a load or a store that is not atomic.
pub(super) fn place(dfg: &DataFlowGraph, inst: Inst) -> Option<Place> {
    match dfg.insts[inst] {
        InstructionData::Load { offset, .. } => {
            Some((offset, dfg.value_type(dfg.first_result(inst))))
        }
        InstructionData::Store { args, offset, .. } => Some((offset, dfg.value_type(args[0]))),
        _ => None,
    }
}

fn insts(func: &Function, structure: &Structure) -> impl Iterator<Item = Inst> {
    let blocks = structure.loops.all_blocks().iter();
    blocks.flat_map(|&block| func.layout.block_insts(block))
}

/// The accesses of the slots that nothing else can read or write.
pub(super) fn private_accesses(func: &Function, structure: &Structure) -> EntitySet<Inst> {
    let (uses, mut private) = (SlotUses::new(func, &structure.domtree), EntitySet::new());
    private.extend(uses.private_accesses().map(|(inst, _)| inst));
    private
}

/// What the branches and the conditional traps test.
pub(super) fn conditions(func: &Function, structure: &Structure) -> impl Iterator<Item = Value> {
    use Opcode::*;
    let dfg = &func.dfg;
    insts(func, structure)
        .filter(|&inst| matches!(dfg.insts[inst].opcode(), Brif | BrTable | Trapz | Trapnz))
        .map(|inst| dfg.inst_args(inst)[0])
}

/// `roots` and all that they are computed from, through parameters and the `followed` instructions.
pub(super) fn sources(
    func: &Function,
    structure: &Structure,
    roots: impl Iterator<Item = Value>,
    followed: impl Fn(Inst) -> bool,
) -> EntitySet<Value> {
    let dfg = &func.dfg;
    let (mut found, mut pending) = (EntitySet::new(), Vec::from_iter(roots));
    while let Some(value) = pending.pop() {
        match dfg.value_def(value) {
            _ if !found.insert(dfg.resolve_aliases(value)) => {}
            ValueDef::Result(inst, _) if followed(inst) => pending.extend(dfg.inst_args(inst)),
            ValueDef::Param(block, index) => {
                let passed = arguments(dfg, &structure.cfg, block, index);
                pending.extend(passed.filter_map(|(_, arg)| arg));
            }
            _ => {}
        }
    }
    found
}

/// What stands against forwarding, as far as that shows only beforehand.
///
/// A movable load is safe wherever its address is defined. So each load and each parameter that the
/// address is computed from has to stay where it is.
pub(super) fn hazard_before(
    func: &Function,
    structure: &Structure,
    embedder: &dyn Embedder,
) -> Option<Reason> {
    let dfg = &func.dfg;
    let opcode = |inst| dfg.insts[inst].opcode();
    let mut counts = FxHashMap::<Place, u32>::default();
    let (mut watched, mut movable) = (Vec::new(), Vec::new());
    for inst in insts(func, structure) {
        let Some(place) = place(dfg, inst) else {
            continue;
        };
        *counts.entry(place).or_default() += 1;
        let (is_load, flags) = (opcode(inst).can_load(), dfg.insts[inst].memflags_data(dfg));
        if embedder.is_volatile(func, inst) {
            watched.push((inst, Reason::Volatile(inst)));
        } else if is_load && embedder.is_poll(func, inst) {
            watched.push((inst, Reason::Poll));
        }
        let can_move = flags.is_some_and(|flags| flags.can_move());
        if is_load && (can_move || embedder.always_accessible(func, inst)) {
            movable.push(dfg.inst_args(inst)[0]);
        }
    }
    let may_merge = |inst| place(dfg, inst).is_some_and(|place| counts[&place] > 1);
    if let Some(&(_, reason)) = watched.iter().find(|watched| may_merge(watched.0)) {
        return Some(reason);
    } else if movable.is_empty() {
        return None;
    }

    // An operation that can trap may lose its trap to a constant, or merge with an earlier one.
    let computes = |inst| is_pure(dfg, inst) || !opcode(inst).can_load() && !opcode(inst).is_call();
    let anchors = sources(func, structure, movable.into_iter(), computes);
    let private = private_accesses(func, structure);
    let defines = |values: &EntitySet<Value>, inst| {
        let mut results = dfg.inst_results(inst).iter();
        results.any(|&result| values.contains(result))
    };
    let is_loose = |inst| private.contains(inst) || !is_pure(dfg, inst) && may_merge(inst);
    let mut loose = insts(func, structure).find(|&inst| defines(&anchors, inst) && is_loose(inst));

    // A parameter goes once a decided branch leaves it one value.
    let joins = structure.loops.all_blocks()[1..].iter();
    let mut params = joins.flat_map(|&block| dfg.block_params(block));
    if loose.is_none() && params.any(|&param| anchors.contains(param)) {
        let tested = || conditions(func, structure);
        let deciding = sources(func, structure, tested(), computes);
        let decided = tested().find(|&test| constant(dfg, test).is_some());
        loose = insts(func, structure)
            .find(|&inst| private.contains(inst) && defines(&deciding, inst))
            .or_else(|| dfg.value_def(decided?).inst());
    }
    loose.map(|inst| Reason::Instruction(inst, opcode(inst)))
}

/// What stands against `func`, in which variables have been forwarded.
pub(super) fn hazard_after(
    func: &Function,
    structure: &Structure,
    embedder: &dyn Embedder,
) -> Option<Reason> {
    let private = private_accesses(func, structure);
    if may_lose_poll(func, structure, &private) {
        return Some(Reason::Poll);
    }
    droppable_store(func, structure, &private, embedder).map(Reason::FixedAccess)
}
