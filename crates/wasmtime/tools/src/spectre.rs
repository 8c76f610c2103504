//! Checks the Spectre rule on a function that was compiled with explicit, mitigated checks.
//!
//! Each access to a linear memory takes its address from a `select_spectre_guard`, plus a
//! constant from 0 to under a page. The guard's condition is computed from every value that the
//! address is computed from, and from the memory's real bound. A condition that rests on a trip
//! count, or that was hoisted, lacks one of those values.

use anyhow::{Context, Result, ensure};
use clif_loopopt_wasmtime::RegionKind;
use cranelift_codegen::ir::{Function, Inst, Opcode, Value, ValueDef};
use std::collections::{BTreeSet, HashMap};

const PAGE: i64 = 4096;

/// Where the function's checks get their bound from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// Always from a load of the memory's length.
    Loaded,
    /// Possibly from a constant, which cannot be told from any other.
    Constant,
}

/// Returns the number of guarded accesses, or the first access that breaks the rule.
pub fn check(func: &Function, bound: Bound) -> Result<usize> {
    let arguments = block_arguments(func);
    let insts = func
        .layout
        .blocks()
        .flat_map(|b| func.layout.block_insts(b));
    let mut guarded = 0;
    for inst in insts.filter(|&inst| RegionKind::of(func, inst) == RegionKind::Memory) {
        let result = check_access(func, inst, bound, &arguments);
        guarded += usize::from(result.with_context(|| func.dfg.display_inst(inst).to_string())?);
    }
    Ok(guarded)
}

/// The values that each block parameter is given.
type Arguments = HashMap<Value, Vec<Value>>;

fn block_arguments(func: &Function) -> Arguments {
    let dfg = &func.dfg;
    let mut arguments = Arguments::new();
    for branch in func
        .layout
        .blocks()
        .filter_map(|b| func.layout.last_inst(b))
    {
        for call in dfg.insts[branch].branch_destination(&dfg.jump_tables, &dfg.exception_tables) {
            let params = dfg.block_params(call.block(&dfg.value_lists));
            for (&param, arg) in params.iter().zip(call.args(&dfg.value_lists)) {
                arguments.entry(param).or_default().extend(arg.as_value());
            }
        }
    }
    arguments
}

/// Whether the access has a guard. One at a constant place needs none.
fn check_access(
    func: &Function,
    access: Inst,
    bound: Bound,
    arguments: &Arguments,
) -> Result<bool> {
    let data = &func.dfg.insts[access];
    // Only a plain store has its address second.
    let position = usize::from(data.opcode().can_store() && !data.opcode().can_load());
    let mut address = func.dfg.inst_args(access)[position];
    let mut added = i64::from(data.load_store_offset().unwrap_or(0));
    while let Some((Opcode::Iadd, &[x, y])) = definition(func, address) {
        let (rest, term) = match (constant(func, x), constant(func, y)) {
            (_, Some(term)) => (x, term),
            (Some(term), _) => (y, term),
            _ => break,
        };
        (address, added) = (rest, added.saturating_add(term));
    }

    let indices = |address| {
        let mut inputs = inputs(func, address, &Arguments::new());
        inputs.retain(|&input| !is_load_of(func, input, RegionKind::Base));
        inputs
    };
    let Some((Opcode::SelectSpectreGuard, &[condition, x, y])) = definition(func, address) else {
        ensure!(indices(address).is_empty(), "the address has no guard");
        return Ok(false);
    };
    ensure!(
        (0..PAGE).contains(&added),
        "{added} is added after the guard"
    );
    let guarded = match (constant(func, x), constant(func, y)) {
        (Some(0), _) => y,
        (_, Some(0)) => x,
        _ => anyhow::bail!("the guard does not select null"),
    };
    let tested = inputs(func, condition, &Arguments::new());
    if let Some(untested) = indices(guarded).difference(&tested).next() {
        anyhow::bail!("the address depends on {untested}, and the guard's condition does not");
    }
    let mut sources = inputs(func, condition, arguments).into_iter();
    ensure!(
        bound == Bound::Constant || sources.any(|v| is_load_of(func, v, RegionKind::Length)),
        "the guard's condition does not depend on the memory's length"
    );
    Ok(true)
}

fn defining_inst(func: &Function, value: Value) -> Option<Inst> {
    func.dfg.value_def(func.dfg.resolve_aliases(value)).inst()
}

fn definition(func: &Function, value: Value) -> Option<(Opcode, &[Value])> {
    let inst = defining_inst(func, value)?;
    Some((func.dfg.insts[inst].opcode(), func.dfg.inst_args(inst)))
}

fn constant(func: &Function, value: Value) -> Option<i64> {
    match func.dfg.insts[defining_inst(func, value)?] {
        cranelift_codegen::ir::InstructionData::UnaryImm { imm, .. } => Some(imm.bits()),
        _ => None,
    }
}

fn is_load_of(func: &Function, value: Value, kind: RegionKind) -> bool {
    defining_inst(func, value).is_some_and(|inst| RegionKind::of(func, inst) == kind)
}

/// The loads, calls and block parameters that `value` is computed from. It looks through the
/// parameters in `arguments`.
fn inputs(func: &Function, value: Value, arguments: &Arguments) -> BTreeSet<Value> {
    let (mut pending, mut seen, mut inputs) = (vec![value], BTreeSet::new(), BTreeSet::new());
    while let Some(value) = pending.pop() {
        let value = func.dfg.resolve_aliases(value);
        if !seen.insert(value) {
            continue;
        }
        let operands = match func.dfg.value_def(value) {
            ValueDef::Result(inst, _) => {
                let opcode = func.dfg.insts[inst].opcode();
                (!opcode.can_load() && !opcode.is_call()).then(|| func.dfg.inst_args(inst))
            }
            _ => arguments.get(&value).map(Vec::as_slice),
        };
        match operands {
            Some(operands) => pending.extend(operands),
            None => drop(inputs.insert(value)),
        }
    }
    inputs
}
