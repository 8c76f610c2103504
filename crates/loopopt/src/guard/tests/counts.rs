//! Plain loops, for which the guard has to give exactly the iterations before the exit.

use crate::form::{Affine, Form, Item};
use crate::guard::testing::{
    Run, access, affine, compare, count_on, counter, finished, input, read,
};
use crate::guard::{Guard, MAX_COUNT};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};

/// A guard for a loop that runs while `n - fall * t` is above zero, where `n` is the first input.
/// Without a constant, the fall is the second.
fn countdown(form: &mut Form, fall: Option<i64>) -> Guard {
    let mut guard = Guard::new(form);
    let (n, given) = (input(form, 0, I64), input(form, 1, I64));
    let fall = fall.map_or(given, |c| form.exprs.constant(I64, c));
    let (last, stride) = (form.exprs.offset(n, -1), form.exprs.neg(fall));
    guard.require_exit(affine(form, last, &[stride]));
    guard
}

#[test]
fn the_count_reaches_the_exit_of_each_comparison() {
    for ty in [I8, I32, I64] {
        for &cc in IntCC::all().iter().filter(|&&cc| cc != IntCC::Equal) {
            for (step, bias) in [(1i64, 0), (-1, -1), (3, 1), (-2, 0)] {
                let form = &mut Form::default();
                let mut guard = Guard::new(form);
                let (start, end) = (input(form, 0, ty), input(form, 1, ty));
                let first = form.exprs.offset(start, bias);
                let i = counter(form, first, step);
                let margin = guard.margin(form, cc, &i, &Affine::invariant(end)).unwrap();
                guard.require_exit(margin);
                let is_counted = guard.solve(form, None).unwrap();
                let code = finished(form, &guard).unwrap();
                let lowest = if cc.unsigned() == cc { 20 } else { -5 };
                for (start, end) in (lowest..lowest + 12).map(|start| (start, lowest + 6)) {
                    let holds =
                        |t: i64| compare(cc, ty, (start + bias + step * t).into(), end.into());
                    // A counter that moves away from its end, or jumps over it, has to wrap first.
                    let Some(exit) = (0..10).find(|&t| !holds(t)) else {
                        continue;
                    };
                    let count = count_on(form, &code, guard.count, &[start, end]);
                    let case = format!("{ty}: {start} + {bias} + {step} t {cc} {end}");
                    // A 64-bit bound is taken for a length.
                    let is_length = ty == I64 && end < 0;
                    assert!(count == (exit > 0).then_some(exit) || is_length, "{case}");
                    assert!(is_counted || exit == 0, "{case}");
                }
            }
        }
    }
}

#[test]
fn the_count_ends_where_an_index_would_wrap() {
    for (signed, step) in [(false, 1), (false, -3), (true, 2), (true, -1)] {
        let form = &mut Form::default();
        let mut guard = Guard::new(form);
        let start = input(form, 0, I8);
        let index = counter(form, start, step);
        guard.widen(form, &index, signed).unwrap();
        assert!(!guard.solve(form, None).unwrap());
        let code = finished(form, &guard).unwrap();
        for start in -128..128 {
            let exact = |t| read(I8, start.into(), signed) + i128::from(step * t);
            let wraps = (0..).find(|&t| read(I8, exact(t), signed) != exact(t));
            assert_eq!(count_on(form, &code, guard.count, &[start]), wraps);
        }
    }
}

#[test]
fn the_count_is_whole_steps_of_whole_iterations() {
    for fall in [Some(1), Some(3), Some(4), None] {
        for (copies, step, fewest) in [(1, 1, 1), (1, 4, 2), (1, 2, 7), (2, 8, 11), (3, 4, 16)] {
            let form = &mut Form::default();
            let mut guard = countdown(form, fall);
            assert!(guard.solve(form, None).unwrap());
            let (count, one) = (guard.subdivide(form, copies), form.int(I64, 1));
            let code = guard.finish(form, one, fewest, None, step).unwrap();
            for (n, given) in (-4..40).flat_map(|n| [-1, 0, 1, 3].map(|given| (n, given))) {
                let fall = fall.unwrap_or(given);
                let trips = (0..n).take_while(|t| fall > 0 && n - fall * t > 0).count() as i64;
                let mut counts = (1..=trips).rev().map(|trips| trips * copies);
                let whole = counts.find(|count| count % i64::from(step) == 0);
                let expected = whole.filter(|_| trips * copies >= fewest);
                let found = count_on(form, &code, count, &[n, given]);
                assert_eq!(found, expected, "{n} by {fall}, {copies} copies by {step}");
            }
        }
    }
}

#[test]
fn the_work_decides_whether_a_loop_is_worth_entering() {
    for (weight, below) in [(1, Some(8)), (2, Some(12)), (2, None)] {
        let form = &mut Form::default();
        let mut guard = countdown(form, Some(1));
        guard.solve(form, None).unwrap();
        let (count, node) = (guard.count, form.int(I64, weight));
        let code = guard.finish(form, node, 3, below, 1).unwrap();
        for n in -2..20 {
            let is_worthwhile = (3..below.unwrap_or(i64::MAX)).contains(&(n * weight));
            let found = count_on(form, &code, count, &[n]);
            assert_eq!(found, is_worthwhile.then_some(n));
        }
    }
}

#[test]
fn a_short_loop_leaves_by_the_first_test() {
    for fall in [Some(1), None] {
        let form = &mut Form::default();
        let mut guard = countdown(form, fall);
        guard.solve(form, None).unwrap();
        let one = form.int(I64, 1);
        let code = guard.finish(form, one, 8, None, 1).unwrap();
        for n in 0..12 {
            assert_eq!(Run::new(form, &code[..1], &[n, 1]).passed, n >= 8);
        }
    }
}

#[test]
fn a_rollback_drops_only_what_came_after_its_mark() {
    let form = &mut Form::default();
    let mut guard = Guard::new(form);
    let mut marks = Vec::new();
    for index in 0..4 {
        marks.push(guard.mark());
        let last = input(form, index, I64);
        guard.require_exit(counter(form, last, -1));
    }
    guard.rollback(marks[2]);
    guard.solve(form, None).unwrap();
    let code = finished(form, &guard).unwrap();
    for inputs in [[5, 7, 1, 1], [7, 5, 1, 1]] {
        assert_eq!(count_on(form, &code, guard.count, &inputs), Some(6));
    }
}

#[test]
fn no_count_is_endless() {
    for is_counted in [false, true] {
        let form = &mut Form::default();
        let mut guard = Guard::new(form);
        if is_counted {
            let last = form.exprs.constant(I64, 1 << 60);
            guard.require_exit(counter(form, last, -1));
        }
        assert_eq!(guard.solve(form, None), Ok(is_counted));
        let code: Vec<Item> = finished(form, &guard).unwrap();
        let count = count_on(form, &code, guard.count, &[]).unwrap();
        assert!((1 << 40..=MAX_COUNT).contains(&count));
    }
}

#[test]
fn the_guard_describes_its_limits() {
    let form = &mut Form::default();
    let mut guard = countdown(form, Some(1));
    guard.solve(form, None).unwrap();
    assert!(guard.is_short() && !guard.has_several_limits());
    assert_eq!(guard.constant_count(form), None);
    let ten = form.exprs.constant(I64, 10);
    guard.limit(form, ten);
    assert!(!guard.is_short() && guard.has_several_limits());
    assert_eq!((guard.most(form), guard.constant_count(form)), (10, None));

    let mut guard = Guard::new(form);
    guard.solve(form, Some(10)).unwrap();
    guard.subdivide(form, 3);
    assert_eq!(guard.constant_count(form), Some(30));
    guard.limit(form, ten);
    assert_eq!((guard.most(form), guard.constant_count(form)), (9, Some(9)));
    let n = input(form, 0, I64);
    guard.test(form.invariant(n), true);
    assert!(!guard.is_short());
}

#[test]
fn a_limit_is_tested_after_the_load_that_it_needs() {
    // The loaded limit is the only one, or a division that comes after a plain one.
    for divides in [false, true] {
        let form = &mut Form::default();
        let mut guard = if divides {
            countdown(form, Some(1))
        } else {
            Guard::new(form)
        };
        let (fall, address) = (input(form, 1, I64), input(form, 2, I64));
        let (result, access) = (form.result(I64, 0), access(0, form.invariant(address), 8));
        guard.hoist(Item::Load { result, access });
        let length = form.affine(result).unwrap().base;
        let stride = match divides {
            true => form.exprs.neg(fall),
            false => form.exprs.constant(I64, -1),
        };
        let last = form.exprs.offset(length, -1);
        guard.require_exit(affine(form, last, &[stride]));
        guard.solve(form, None).unwrap();
        let code = finished(form, &guard).unwrap();
        assert_eq!(count_on(form, &code, guard.count, &[9, 1, 5]), Some(5));
    }
}

#[test]
fn the_count_ends_where_checked_arithmetic_would_overflow() {
    for opcode in [Opcode::Iadd, Opcode::Isub, Opcode::Imul] {
        for signed in [false, true] {
            let form = &mut Form::default();
            let mut guard = Guard::new(form);
            let start = input(form, 0, I8);
            let step = if opcode == Opcode::Isub { -1 } else { 1 };
            let a = counter(form, start, step);
            let three = Affine::invariant(form.exprs.constant(I8, 3));
            let checked = guard.require_no_overflow(form, opcode, signed, &a, &three);
            assert_eq!(checked, Some(()));
            guard.solve(form, None).unwrap();
            let code = finished(form, &guard).unwrap();
            for start in 0..128 {
                let exact = |t: i64| match opcode {
                    Opcode::Imul => i128::from((start + t) * 3),
                    _ => i128::from(start + step * (t + 3)),
                };
                let overflows = (0..).find(|&t| read(I8, exact(t), signed) != exact(t));
                let count = count_on(form, &code, guard.count, &[start]);
                assert_eq!(count, overflows.filter(|&t| t > 0), "{opcode} of {start}");
            }
        }
    }
}

#[test]
fn an_exit_counts_also_where_a_stricter_check_implies_it() {
    for is_exit_first in [false, true] {
        let form = &mut Form::default();
        let mut guard = Guard::new(form);
        let n = input(form, 0, I64);
        let exit = counter(form, n, -1);
        let check = exit.offset(&mut form.exprs, -2);
        for is_exit in [is_exit_first, !is_exit_first] {
            match is_exit {
                true => guard.require_exit(exit.clone()),
                false => guard.require(form, check.clone()),
            }
        }
        assert_eq!(guard.solve(form, None), Ok(true));
        let code = finished(form, &guard).unwrap();
        assert_eq!(count_on(form, &code, guard.count, &[9]), Some(8));
    }
}
