//! Mistakes that other compilers have made, each as the case that exposed it and as its whole kind.

use clif_loopopt_check::Tested;
use clif_scev::{NoCount, Scope};
use cranelift_codegen::ir::types::{I8, I32};
use fastrand::Rng;

use crate::counts::count_of;
use crate::facts::ranges;
use crate::support::{
    COMPARISONS, EDGES, TYPES, analyze, arguments, compile, first_loop, parse, run, run_on, shown,
    some_bytes, v,
};

/// Runs `template` against its analysis: at 8 bits with [`some_bytes`] for `C` and on the edge
/// values of its first two variables, and at the other widths on samples.
fn whole_kind(stride: usize, template: &str) {
    let (mut rng, mut tested) = (Rng::with_seed(1), Tested::default());
    for c in some_bytes(stride) {
        let source = template.replace('C', &c.to_string());
        let inputs = EDGES
            .into_iter()
            .map(|a| vec![a, rng.choice(EDGES).unwrap(), rng.i64(..), rng.i64(..)]);
        run_on(&compile(I8, &source).func, inputs, 600, &mut tested);
        if EDGES.contains(&c) && !source.contains(':') {
            TYPES[1..]
                .iter()
                .for_each(|&ty| run(&compile(ty, &source).func, &mut rng, 10, 200, &mut tested));
        }
    }
    assert!(tested.recurrences > 0, "{template}");
}

sweep!(no_wrap_does_not_distribute_over_a_product, 11);
fn no_wrap_does_not_distribute_over_a_product(stride: usize) {
    let source = "(set x -2) (do (show (sextend:i32 (imul x C))) (add x 3) (slt x 2))";
    assert_eq!(
        shown(I8, &source.replace('C', "60")),
        ["sext.i8.i32({-120,+,-76}<block1>)"]
    );
    assert_eq!(
        shown(I8, &source.replace('C', "40")),
        ["{-80,+,120}<block1>"]
    );
    whole_kind(
        stride,
        "(do (show (ineg (sextend:i32 (imul x C)))) (show (ineg (uextend:i16 (imul x C)))) (add x 3) (slt x 2))",
    );
    whole_kind(
        stride,
        &source.replace(
            "(sextend:i32 (imul x C))",
            "(ineg (sextend:i32 (imul x C)))",
        ),
    );
}

sweep!(only_powers_of_two_survive_a_wrap, 11);
fn only_powers_of_two_survive_a_wrap(stride: usize) {
    assert_eq!(
        shown(I8, "(show (urem (imul x 3) 3)) (show (urem (imul x 4) 4))"),
        ["urem(3*v0, 3)", "0"]
    );
    whole_kind(
        stride,
        "(while (ne x n) (show (iadd (urem (imul x C) C) (udiv (imul x C) C))) (add x 1))",
    );
}

sweep!(shift_amounts_are_masked_one_at_a_time, 11);
fn shift_amounts_are_masked_one_at_a_time(stride: usize) {
    assert_eq!(
        shown(
            I32,
            "(show (ishl (ishl x 20) 20)) (show (ishl x 40)) (show (ushr (ushr x 20) 20))"
        ),
        ["0", "256*v0", "0"]
    );
    for op in ["ishl", "ushr", "sshr"] {
        whole_kind(
            stride,
            &format!(
                "(set i 0) (while (ult i (band n 15)) (set x ({op} x C)) (add i 1)) (show (ineg x))"
            ),
        );
    }
}

#[test]
fn a_no_wrap_guard_sees_the_step_times_the_count_overflow() {
    let program = compile(I8, "(loop (show j) (add j s))");
    analyze(&program.func, |scev| {
        let (j, l) = (scev.expr(program.shown[0].0).unwrap(), first_loop(scev));
        for (signed, values) in [(false, 0..256), (true, -128..128)] {
            let last = scev.last_iteration_without_wrap(j, l, signed).unwrap();
            assert!(!scev.exprs.can_trap(last));
            for (start, step) in values
                .clone()
                .flat_map(|start| (-128..128).map(move |step| (start, step)))
            {
                let found = scev
                    .exprs
                    .evaluate_unsigned(last, &arguments(&[start, step]))
                    .unwrap() as i64;
                assert!(
                    values.contains(&(start + found * step))
                        && (step == 0 || !values.contains(&(start + (found + 1) * step)))
                );
            }
        }
    });
    for (trips, wraps) in [(64, false), (65, true), (70, true), (256 + 10, true)] {
        let program = compile(
            I8,
            &format!(
                "(set j 0) (set i:i32 0) (do (show j) (add j 4) (add i:i32 1) (ult i:i32 {trips}))"
            ),
        );
        analyze(&program.func, |scev| {
            let (j, block) = program.shown[0];
            let j = scev.expr(j).unwrap();
            assert_eq!(
                scev.never_wraps(j, first_loop(scev), false, &Scope::at(block)),
                !wraps
            );
        });
    }
}

sweep!(steps_and_limits_at_the_ends_of_the_type, 11);
/// The kinds of these are the brute-force tests of the formulas.
fn steps_and_limits_at_the_ends_of_the_type(stride: usize) {
    for (source, expected) in [
        ("(set i 0) (while (slt i 120) (add i 50))", Ok("23")),
        ("(set i 120) (while (sgt i -20) (add i -120))", Ok("2")),
        (
            "(set i 120) (while (sgt i -20) (add i -128))",
            Err(NoCount::NeverTaken),
        ),
        (
            "(set i 125) (while (sle i 127) (add i 1))",
            Err(NoCount::NeverTaken),
        ),
        ("(set i 7) (while (ne i 8) (add i 3))", Ok("-85")),
        (
            "(set i 0) (while (slt i (isub n 3)) (add i 1))",
            Ok("smax(v1 - 3, 0)"),
        ),
    ] {
        assert_eq!(count_of(I8, source), expected.map(String::from), "{source}");
    }
    whole_kind(stride, "(while (sle i (isub n C)) (add i 1))");
    whole_kind(stride, "(while (uge i (iadd n C)) (add i -1))");
}

#[test]
fn a_loop_that_ends_may_have_a_zero_step() {
    let program = compile(I8, "(while (ne i n) (add i s)) (show s)");
    analyze(&program.func, |scev| {
        let count = scev.backedges(first_loop(scev)).unwrap();
        assert!(!count.never_otherwise && !scev.exprs.can_trap(count.backedges));
        assert!(
            count
                .assumptions
                .iter()
                .all(|cond| !scev.exprs.can_trap(cond.lhs) && !scev.exprs.can_trap(cond.rhs))
        );
        let (s, after) = program.shown[0];
        let s = scev.expr(s).unwrap();
        assert_eq!(scev.unsigned_range(s, &Scope::at(after)), (0, 255));
    });
}

sweep!(what_holds_in_the_body_does_not_hold_at_the_header, 11);
fn what_holds_in_the_body_does_not_hold_at_the_header(stride: usize) {
    let source = "(set i 9) (loop (show i) (break (sle i 0)) (show i) (add s (sdiv 90 i)) (add i C) (show i))";
    assert_eq!(
        ranges(I32, &source.replace('C', "-3")),
        [(0, 9), (3, 9), (0, 6)]
    );
    whole_kind(stride, source);
}

sweep!(a_parameter_may_have_several_starts_and_steps, 11);
fn a_parameter_may_have_several_starts_and_steps(stride: usize) {
    let steps = "(set i 0) (label @top) (goto (sge i 10) @out) (show i) (set t i) (set i (iadd t C)) (goto (eq (band t 1) 0) @top) (set i (iadd t 1)) (goto 1 @top) (label @out)";
    assert!(matches!(
        count_of(I32, &steps.replace('C', "3")),
        Err(NoCount::DependsOn(_) | NoCount::NotOnEveryIteration)
    ));
    assert_eq!(shown(I32, &steps.replace('C', "1")), ["{0,+,1}<block1>"]);
    whole_kind(stride, steps);
    whole_kind(
        stride,
        "(set i C) (goto c @top) (set i 0) (label @top) (add i 1) (goto (ult i n) @top) (show (ineg i))",
    );
}

sweep!(binomials_lose_their_twos_first, 11);
fn binomials_lose_their_twos_first(stride: usize) {
    let source = "(set s 0) (set i 0) (while (ult i C) (add s i) (add i 1)) (show s)";
    assert_eq!(
        shown(I8, &source.replace('C', "30")),
        [(179u8 as i8).to_string()]
    );
    whole_kind(
        stride,
        "(set i 0) (while (ult i C) (add a b) (add b c) (add c (imul i (imul i (imul i i)))) (add i 1))",
    );
}

sweep!(a_bottom_test_says_nothing_of_the_first_iteration, 11);
fn a_bottom_test_says_nothing_of_the_first_iteration(stride: usize) {
    assert_eq!(
        count_of(I32, "(set i 12) (do (trap (uge i 8)) (add i 1) (slt i 8))").as_deref(),
        Ok("0")
    );
    whole_kind(
        stride,
        "(if (slt i m) (do (trap (uge i C)) (add i 1) (slt i C)))",
    );
}

sweep!(a_check_can_fail_between_two_ends_that_pass, 11);
fn a_check_can_fail_between_two_ends_that_pass(stride: usize) {
    assert_eq!(
        count_of(
            I32,
            "(set i -3) (while (slt i 21) (trap (ult i 5)) (add i 1))"
        )
        .as_deref(),
        Ok("3")
    );
    for cc in COMPARISONS {
        whole_kind(
            stride,
            &format!("(while (slt i n) (trap ({cc} i C)) (add i 1))"),
        );
    }
}

#[test]
fn a_bound_loaded_in_the_loop_is_not_invariant() {
    let func = parse(
        "function %f(i64) {
        block0(v0: i64):
            v1 = iconst.i32 0
            jump block1(v1)
        block1(v2: i32):
            v3 = load.i32 notrap v0
            v4 = icmp uge v2, v3
            trapnz v4, heap_oob
            v5 = iconst.i32 1
            store notrap v5, v0
            v6 = iadd v2, v5
            jump block1(v6)
        }",
    );
    analyze(&func, |scev| {
        assert_eq!(
            scev.backedges_with_traps(first_loop(scev)),
            Err(NoCount::DependsOn(v(3)))
        )
    });
}

sweep!(a_division_in_a_step_has_not_run_on_the_first_iteration, 11);
fn a_division_in_a_step_has_not_run_on_the_first_iteration(stride: usize) {
    whole_kind(
        stride,
        "(set i 0) (while (ult i (band n 3)) (add s (urem C d)) (add i 1)) (show (ult s d))",
    );
    whole_kind(
        stride,
        "(set i 0) (while (ult i (band n 1)) (break (uge i (urem C d))) (add i 1)) (show (ineg (ult i d)))",
    );
}
