//! The pass's output keeps the Spectre guards, and the check would notice if it did not.

use crate::{case, copy_module};
use clif_loopopt_wasm::batch::obeys_spectre_rule;
use clif_loopopt_wasm::observe::Watch;
use clif_loopopt_wasm::options::Checks;
use clif_loopopt_wasm::spectre::{Bound, check};
use clif_loopopt_wasmtime::RegionKind;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode, Value, types};

#[test]
fn fast_loops_keep_their_guards() {
    for checks in [Checks::Explicit, Checks::SmallGuard, Checks::Pinned] {
        for memory in ["1", "1 1", "1 9"] {
            let compiled = case(&copy_module(memory), checks.options(), []).compile(Watch::Clif);
            assert!(
                obeys_spectre_rule(&compiled.unwrap()).unwrap(),
                "{checks}: nothing was optimised"
            );
        }
    }
}

/// The first guard of the copy loop, as Wasmtime emits it.
struct Guard {
    inst: Inst,
    index: Value,
    length: Value,
}

/// What the check says once `damage` has changed the function.
fn verdict(damage: impl FnOnce(&mut FuncCursor, &Guard)) -> String {
    let compiled = case(&copy_module("1"), Checks::Explicit.options(), []).compile(Watch::Clif);
    let mut func = compiled.unwrap().functions.remove(0).before.unwrap();
    assert_eq!(check(&func, Bound::Loaded).unwrap(), 2);
    let result = |inst| func.dfg.first_result(inst);
    let guard = Guard {
        inst: find(&func, |inst| {
            func.dfg.insts[inst].opcode() == Opcode::SelectSpectreGuard
        }),
        index: result(find(&func, |inst| {
            func.dfg.insts[inst].opcode() == Opcode::Uextend
        })),
        length: result(find(&func, |inst| {
            RegionKind::of(&func, inst) == RegionKind::Length
        })),
    };
    damage(&mut FuncCursor::new(&mut func).at_inst(guard.inst), &guard);
    format!("{:#}", check(&func, Bound::Loaded).unwrap_err())
}

fn find(func: &Function, wanted: impl Fn(Inst) -> bool) -> Inst {
    let mut insts = func
        .layout
        .blocks()
        .flat_map(|b| func.layout.block_insts(b));
    insts.find(|&inst| wanted(inst)).unwrap()
}

#[test]
fn the_check_notices_a_plain_select() {
    let verdict = verdict(|at, guard| {
        let args = at.func.dfg.inst_args(guard.inst).to_vec();
        at.func
            .replace(guard.inst)
            .select(args[0], args[1], args[2]);
    });
    assert!(verdict.ends_with("the address has no guard"), "{verdict}");
}

#[test]
fn the_check_notices_a_condition_without_the_index() {
    let verdict = verdict(|at, guard| {
        let condition = at
            .ins()
            .icmp_imm_s(IntCC::UnsignedLessThan, guard.length, 400);
        at.func.dfg.inst_args_mut(guard.inst)[0] = condition;
    });
    assert!(
        verdict.ends_with("the guard's condition does not"),
        "{verdict}"
    );
}

#[test]
fn the_check_notices_a_condition_without_the_bound() {
    let verdict = verdict(|at, guard| {
        let condition = at
            .ins()
            .icmp_imm_s(IntCC::UnsignedGreaterThan, guard.index, 400);
        at.func.dfg.inst_args_mut(guard.inst)[0] = condition;
    });
    assert!(verdict.ends_with("the memory's length"), "{verdict}");
}

#[test]
fn the_check_notices_an_offset_that_leaves_the_null_page() {
    for offset in [-4, 4096] {
        let verdict = verdict(|at, guard| {
            let load = at.next_inst().unwrap();
            let (guarded, offset) = (
                at.func.dfg.first_result(guard.inst),
                at.ins().iconst(types::I64, offset),
            );
            let moved = at.ins().iadd(guarded, offset);
            at.func.dfg.inst_args_mut(load)[0] = moved;
        });
        assert!(verdict.ends_with("is added after the guard"), "{verdict}");
    }
}
