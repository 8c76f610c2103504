//! What Cranelift's alias analysis compares, to see that two accesses are of the same bytes.

use crate::ssa::{constant, is_pure};
use cranelift_codegen::ir::{
    DataFlowGraph, Function, Inst, InstructionData, Opcode, Type, Value, ValueDef,
};
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};

/// How many instructions deep two pointers are compared.
const MAX_DEPTH: u32 = 5;
/// In a hash, so many instructions with one variable operand count as one with several.
const CHAIN: u32 = 3;

/// The type and the offset by which Cranelift tells the accesses of one pointer apart.
pub(super) type Field = (Type, i32);

/// The pointer and the field of a load or a store.
pub(super) fn locate(dfg: &DataFlowGraph, inst: Inst) -> (Value, Field) {
    let (pointer, value, offset) = match dfg.insts[inst] {
        InstructionData::Load { arg, offset, .. } => (arg, dfg.first_result(inst), offset),
        InstructionData::Store { args, offset, .. } => (args[1], args[0], offset),
        _ => unreachable!("{inst} is a load or a store"),
    };
    (pointer, (dfg.value_type(value), offset.into()))
}

/// A number that two accesses share if value numbering may make one place of them.
pub(super) fn place(dfg: &DataFlowGraph, inst: Inst) -> u64 {
    let ((pointer, field), mut hasher) = (locate(dfg, inst), FxHasher::default());
    (field, number(dfg, pointer, CHAIN * MAX_DEPTH)).hash(&mut hasher);
    hasher.finish()
}

/// A hash of how `value` is computed, whatever the order of each instruction's operands.
fn number(dfg: &DataFlowGraph, value: Value, depth: u32) -> u64 {
    let (value, mut hasher) = (dfg.resolve_aliases(value), FxHasher::default());
    match dfg
        .value_def(value)
        .inst()
        .map(|inst| (inst, dfg.insts[inst]))
    {
        None => value.hash(&mut hasher),
        Some((_, data)) if data.opcode().is_call() => value.hash(&mut hasher),
        Some((inst, data)) if dfg.inst_args(inst).is_empty() => Hash::hash(&data, &mut hasher),
        Some((inst, data)) => {
            let args = dfg.inst_args(inst).iter().filter(|_| depth > 0);
            let variables = args.clone().filter(|&&arg| constant(dfg, arg).is_none());
            let below = depth.saturating_sub(if variables.count() > 1 { CHAIN } else { 1 });
            let sum = args.fold(0, |sum: u64, &arg| {
                sum.wrapping_add(number(dfg, arg, below))
            });
            (data.opcode(), data.load_store_offset(), sum).hash(&mut hasher);
        }
    }
    hasher.finish()
}

/// Whether `a` and `b` are certain to access the same bytes.
pub(super) fn is_same_place(dfg: &DataFlowGraph, a: Inst, b: Inst) -> bool {
    let (a, b) = (locate(dfg, a), locate(dfg, b));
    a.1 == b.1 && is_same_value(dfg, a.0, b.0, MAX_DEPTH)
}

/// The load whose value `store` writes back changed, since it adds what nothing can fold to zero.
/// x86-64 makes one instruction of the two if their flags are the same.
pub(super) fn incremented(func: &Function, store: Inst) -> Option<Inst> {
    let dfg = &func.dfg;
    let def = |value| dfg.value_def(value).inst();
    let is = |inst: Inst, opcode| dfg.insts[inst].opcode() == opcode;
    let sum = def(*dfg.inst_args(store).first()?).filter(|_| is(store, Opcode::Store))?;
    let is_load = |&load: &Inst| is(load, Opcode::Load) && is_same_place(dfg, load, store);
    let increment = |value, step| {
        let is_parameter = matches!(dfg.value_def(step), ValueDef::Param(block, _) if Some(block) == func.layout.entry_block());
        def(value)
            .filter(is_load)
            .filter(|_| constant(dfg, step).map_or(is_parameter, |step| step != 0))
    };
    match (dfg.insts[sum].opcode(), dfg.inst_args(sum)) {
        (Opcode::Iadd, &[a, b]) => increment(a, b).or_else(|| increment(b, a)),
        (Opcode::Isub, &[a, b]) => increment(a, b),
        _ => None,
    }
}

/// Whether `a` and `b` are one value, or one pure operation on such values.
fn is_same_value(dfg: &DataFlowGraph, a: Value, b: Value, depth: u32) -> bool {
    if dfg.resolve_aliases(a) == dfg.resolve_aliases(b) {
        return true;
    }
    let (Some(x), Some(y)) = (dfg.value_def(a).inst(), dfg.value_def(b).inst()) else {
        return false;
    };
    let immediates = |inst: Inst| {
        let data = dfg.insts[inst];
        (
            data.opcode(),
            data.cond_code(),
            data.load_store_offset(),
            data.memflags(),
        )
    };
    let is_alike = match dfg.insts[x] {
        InstructionData::Unary { .. }
        | InstructionData::Binary { .. }
        | InstructionData::Ternary { .. }
        | InstructionData::IntCompare { .. }
        | InstructionData::Load { .. } => immediates(x) == immediates(y),
        data => dfg.inst_args(x).is_empty() && data == dfg.insts[y],
    };
    let mut operands = dfg.inst_args(x).iter().zip(dfg.inst_args(y));
    is_alike
        && depth > 0
        && is_pure(dfg, x)
        && dfg.inst_results(x).len() == 1
        && dfg.value_type(a) == dfg.value_type(b)
        && operands.all(|(&a, &b)| is_same_value(dfg, a, b, depth - 1))
}
