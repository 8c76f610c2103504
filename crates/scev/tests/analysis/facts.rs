//! Facts hold in their scope, and are used nowhere else.

use clif_scev::{Cond, Scope};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{Opcode, Type};

use crate::support::{analyze, compile, first_loop, shown};

/// The signed range of each thing shown, asked in both orders, at the end of its block.
pub fn ranges(ty: Type, source: &str) -> Vec<(i64, i64)> {
    let program = compile(ty, source);
    let ask = |order: &mut dyn Iterator<Item = &(_, _)>| -> Vec<_> {
        analyze(&program.func, |scev| {
            let range = |&(value, block)| {
                let e = scev.expr(value).unwrap();
                scev.signed_range(
                    e,
                    &Scope::before(block, program.func.layout.last_inst(block).unwrap()),
                )
            };
            order.map(range).collect()
        })
    };
    let forward = ask(&mut program.shown.iter());
    assert!(
        ask(&mut program.shown.iter().rev())
            .iter()
            .rev()
            .eq(&forward)
    );
    forward
}

const ANY: (i64, i64) = (-128, 127);

#[test]
fn a_branch_speaks_only_for_what_it_dominates() {
    assert_eq!(
        ranges(I8, "(show x) (either (slt x 5) (show x) (show x)) (show x)"),
        [ANY, (-128, 4), (5, 127), ANY]
    );
    // The second way into the block carries no fact.
    assert_eq!(
        ranges(
            I8,
            "(goto c @in) (if (slt x 5) (show x) (label @in) (show x))"
        ),
        [(-128, 4), ANY]
    );
    assert_eq!(
        ranges(I8, "(either (band (sgt x 0) (slt x 5)) (show x) (show x))"),
        [(1, 4), ANY]
    );
    assert_eq!(
        ranges(
            I8,
            "(if (ult x y) (if (ule y 9) (show x) (show (isub y x))) (show x))"
        ),
        [(0, 8), (1, 9), ANY]
    );
}

#[test]
fn a_trap_speaks_only_after_itself() {
    let program = compile(I8, "(show x) (trap (sge x 5))");
    let (func, (x, block)) = (&program.func, program.shown[0]);
    let before = |opcode| {
        Scope::before(
            block,
            func.layout
                .block_insts(block)
                .find(|&inst| func.dfg.insts[inst].opcode() == opcode)
                .unwrap(),
        )
    };
    analyze(func, |scev| {
        let x = scev.expr(x).unwrap();
        let found = [
            before(Opcode::Return),
            before(Opcode::Trapnz),
            Scope::at(block),
        ]
        .map(|scope| scev.signed_range(x, &scope));
        assert_eq!(found, [(-128, 4), ANY, ANY]);
    });
}

#[test]
fn one_recurrence_wraps_in_one_place_and_not_in_another() {
    let sum = "(set i:i32 0) (set y x) (do (show (uextend:i32 y)) (add y 1) (add i:i32 1) (ult i:i32 40))";
    let forms = |limit| shown(I8, &format!("(show x) (if (ule x {limit}) {sum}) {sum}"));
    assert_eq!(
        forms(216)[1..],
        [
            "{zext.i8.i32(v0),+,1}<block3>",
            "zext.i8.i32({v0,+,1}<block5>)"
        ]
    );
    assert_eq!(forms(217)[1], "zext.i8.i32({v0,+,1}<block3>)");
}

#[test]
fn an_exit_test_stops_a_recurrence_from_wrapping() {
    let widened = |source: &str| shown(I32, source)[0].starts_with('{');
    assert!(widened(
        "(while (slt i n) (show (sextend:i64 (iadd i 1))) (add i 1))"
    ));
    assert!(!widened(
        "(while (slt i n) (show (sextend:i64 (iadd i 2))) (add i 1))"
    ));
    assert!(!widened(
        "(while (slt i n) (show (uextend:i64 i)) (add i 1))"
    ));
    assert!(widened(
        "(if (ult i n) (do (show (uextend:i64 i)) (add i 1) (ne i n)))"
    ));
    assert!(!widened("(do (show (uextend:i64 i)) (add i 1) (ne i n))"));
}

#[test]
fn a_bottom_test_and_its_guard_bound_the_body() {
    for (guard, known) in [
        ("(slt i n)", true),
        ("(sle i n)", false),
        ("(slt i m)", false),
    ] {
        let program = compile(
            I32,
            &format!("(if {guard} (do (show (slt i n)) (add i 1) (slt i n)))"),
        );
        analyze(&program.func, |scev| {
            let (test, block) = program.shown[0];
            let test = scev.expr(test).unwrap();
            let cond = scev.exprs.truth(test);
            assert_eq!(scev.is_known(cond, &Scope::at(block)), known, "{guard}");
        });
    }
}

#[test]
fn an_assumption_lasts_for_one_question() {
    let program = compile(I32, "(while (slt i n) (show i) (add i 4))");
    analyze(&program.func, |scev| {
        let ((i, block), l) = (program.shown[0], first_loop(scev));
        let (i, plain) = (scev.expr(i).unwrap(), Scope::at(block));
        let counted = plain
            .clone()
            .assuming(scev.backedges(l).unwrap().assumptions);
        assert_eq!(
            [&plain, &counted, &plain].map(|scope| scev.never_wraps(i, l, true, scope)),
            [false, true, false]
        );
        let (iteration, last) = (
            scev.exprs.iteration(I64, l),
            scev.last_iteration_without_wrap(i, l, false).unwrap(),
        );
        let last = scev.exprs.zext(last, I64);
        let guarded =
            plain
                .clone()
                .assuming([Cond::new(IntCC::UnsignedLessThanOrEqual, iteration, last)]);
        assert_eq!(
            [&guarded, &plain].map(|scope| scev.never_wraps(i, l, false, scope)),
            [true, false]
        );
        assert_eq!(scev.max_backedges(l), None);
    });
}

#[test]
fn availability() {
    let program = compile(
        I32,
        "(set i 0) (while (ult i n) (show i) (show (rotl i n)) (show (udiv n m)) (add i 1))",
    );
    let func = &program.func;
    let (entry, exit) = (
        func.layout.entry_block().unwrap(),
        func.layout.last_block().unwrap(),
    );
    let places =
        [entry, program.shown[0].1, exit].map(|block| func.layout.last_inst(block).unwrap());
    analyze(func, |scev| {
        let [i, opaque, quotient] = [0, 1, 2].map(|k| scev.expr(program.shown[k].0).unwrap());
        let found = [i, opaque, quotient].map(|e| places.map(|at| scev.is_available(e, at)));
        assert_eq!(
            found,
            [[false, true, false], [false, true, false], [true; 3]]
        );
        assert!(!scev.is_available(opaque, func.dfg.value_def(program.shown[1].0).unwrap_inst()));
        assert_eq!(
            [i, opaque, quotient].map(|e| scev.is_invariant(e, first_loop(scev))),
            [false, false, true]
        );
        assert!(scev.exprs.can_trap(quotient));
    });
}
