//! Facts, ranges, products and quotients, against arithmetic in 128 bits.

use super::{interesting, pick};
use crate::Reason;
use crate::form::{Affine, Form, Item, Level, Range};
use crate::guard::Guard;
use crate::guard::testing::{Run, access, affine, counter, finished, input, input_in};
use clif_scev::Expr;
use cranelift_codegen::ir::types::{I32, I64};
use fastrand::Rng;

/// Atoms of each kind, on the inputs that [`inputs`] gives.
fn atoms(form: &mut Form) -> [Expr; 5] {
    let [c, d] = [2, 3].map(|index| input(form, index, I32));
    [
        input(form, 0, I64),
        input(form, 1, I64),
        form.exprs.zext(c, I64),
        form.exprs.sext(d, I64),
        input_in(form, 4, I64, -3, 20),
    ]
}

fn inputs(rng: &mut Rng, small: bool) -> [i64; 5] {
    let [a, b, c, d] = [64, 64, 32, 32].map(|bits| match small {
        true => pick(rng, &[0, 1, 2, 3, 5, 4095]),
        false => interesting(rng, bits),
    });
    [a, b, c, d, rng.i64(if small { 0 } else { -3 }..=20)]
}

fn polynomial(rng: &mut Rng, form: &mut Form, atoms: &[Expr], large: bool) -> Expr {
    let number = |rng: &mut Rng| match large && rng.bool() {
        true => interesting(rng, 64),
        false => pick(rng, &[1, 1, 1, -1, -1, 2, -3, 4, 0]),
    };
    let x = &mut form.exprs;
    let constant = x.constant(I64, number(rng));
    (0..rng.u32(1..=2)).fold(constant, |sum, _| {
        let coefficient = x.constant(I64, number(rng));
        let degree = pick(rng, &[1, 1, 1, 2, 3]);
        let term = (0..degree).fold(coefficient, |term, _| x.mul(term, pick(rng, atoms)));
        x.add(sum, term)
    })
}

/// The code of a guard that has no conditions left but invariants.
fn code(form: &mut Form, guard: &mut Guard) -> Vec<Item> {
    guard.solve(form, Some(1)).unwrap();
    finished(form, guard).unwrap()
}

#[test]
fn facts_are_tested_over_the_integers() {
    let mut passes = 0;
    for seed in 0..500 {
        let (rng, form) = (&mut Rng::with_seed(seed), &mut Form::default());
        let (atoms, mut guard) = (atoms(form), Guard::new(form));
        let (mut facts, mut refuted) = (Vec::new(), Vec::new());
        for _ in 0..rng.u32(1..=3) {
            let e = match facts.last() {
                Some(&last) if rng.bool() => form.exprs.offset(last, rng.i64(-2..=2)),
                _ => polynomial(rng, form, &atoms, seed % 2 == 1),
            };
            match guard.fact(form, e) {
                Ok(()) => facts.push(e),
                Err(Reason::GuardFails) => refuted.push(e),
                Err(_) => assert!(seed % 2 == 1, "seed {seed}: small terms fit"),
            }
        }
        let code = code(form, &mut guard);
        for round in 0..24 {
            let (small, inputs) = (round < 6, inputs(rng, round < 6));
            let run = Run::new(form, &code, &inputs);
            if !run.passed {
                let fails = facts.iter().any(|&e| run.exact(e) < 0);
                assert!(fails || !small, "seed {seed}: {inputs:?} is declined");
                continue;
            }
            passes += 1;
            for &e in &facts {
                let (value, range) = (run.exact(e), guard.range(form, e));
                let is_right = value >= 0 && Range::new(value, value).within(range);
                assert!(is_right, "seed {seed}, {inputs:?}: {value} in {range:?}");
                assert!(range.within(Range::of(I64)), "seed {seed}: {range:?}");
            }
            assert!(refuted.iter().all(|&e| run.exact(e) < 0), "seed {seed}");
        }
    }
    assert!(passes > 3000, "{passes}");
}

#[test]
fn what_fits_leaves_room_for_sums() {
    for degree in 0..=5 {
        for coefficient in (0..64).flat_map(|k| [1 << k, -1 << k, !(-1i64 << k)]) {
            let form = &mut Form::default();
            let mut guard = Guard::new(form);
            let e = (0..degree).fold(form.exprs.constant(I64, coefficient), |e, index| {
                let atom = input(form, index, I64);
                form.exprs.mul(e, atom)
            });
            let bits = 64 - coefficient.unsigned_abs().leading_zeros() as usize;
            if guard.fit(form, e).is_none() {
                assert!(bits + 12 * degree > 56, "{coefficient}, degree {degree}");
                continue;
            }
            // Two of anything can be added, and 64 terms.
            let room = Range::signed(if degree == 0 { 63 } else { 58 });
            assert!(guard.range(form, e).within(room), "{coefficient}, {degree}");
        }
    }
}

#[test]
fn at_most_is_exact_for_linear_sums() {
    let form = &mut Form::default();
    let guard = Guard::new(form);
    let (p, q) = (input_in(form, 0, I64, 0, 3), input_in(form, 1, I64, -1, 2));
    let mut sums = Vec::new();
    for (c, a, b) in (0..36).map(|i| (i / 9 * 2 - 3, i / 3 % 3, i % 3 - 1)) {
        let corners = [(0, -1), (0, 2), (3, -1), (3, 2)].map(|(p, q)| c + a * p + b * q);
        sums.push((form.exprs.sum(I64, c, [(a, p), (b, q)]), corners));
    }
    for (a, of_a) in &sums {
        for (b, of_b) in &sums {
            let holds = of_a.iter().zip(of_b).all(|(a, b)| a <= b);
            assert_eq!(guard.at_most(form, *a, *b), holds, "{of_a:?}, {of_b:?}");
        }
    }
}

#[test]
fn no_coefficient_of_a_product_wraps() {
    let form = &mut Form::default();
    let guard = Guard::new(form);
    let n = input(form, 0, I64);
    let sizes = [0, 1, -3, 1 << 20, -1 << 31, 1 << 34, 1 << 55, i64::MIN];
    for (i, &c) in sizes.iter().cycle().take(512).enumerate() {
        let (base, stride) = (sizes[i / 8 % 8], sizes[i / 64]);
        let factor = form.exprs.scale(n, c);
        let start = form.exprs.constant(I64, base);
        let a = counter(form, start, stride);
        let expected = [base, stride].map(|size| i128::from(size) * i128::from(c));
        let Some(product) = guard.product(form, factor, &a) else {
            assert!(expected.iter().any(|size| size.abs() >= 1 << 54));
            continue;
        };
        let run = Run::new(form, &[], &[1]);
        let stride = product.stride(Level::ROOT).map_or(0, |e| run.exact(e));
        assert_eq!([run.exact(product.base), stride], expected);
        assert!(expected.iter().all(|size| size.abs() < 1 << 58));
    }
}

#[test]
fn a_stride_has_the_sign_and_the_magnitude_that_were_tested() {
    for (lo, hi) in [(-9, 9), (0, 9), (-9, 0), (0, 0), (1, 9), (-9, -1), (-1, 1)] {
        for (scale, offset) in [(1, 0), (-1, 0), (2, -3), (-2, 1), (0, -4), (0, 4)] {
            let form = &mut Form::default();
            let n = input_in(form, 0, I64, lo, hi);
            let stride = form.exprs.sum(I64, offset, [(scale, n)]);
            let mut signed = Guard::new(form);
            let ascends = signed.ascends(form, stride).unwrap();
            let signed = code(form, &mut signed);
            let (mut sized, three) = (Guard::new(form), form.exprs.constant(I64, 3));
            let magnitude = sized.magnitude_at_least(form, stride, three);
            let sized = code(form, &mut sized);
            for n in lo..=hi {
                let (value, inputs) = (i128::from(scale * n + offset), [n]);
                let along = if ascends { value } else { -value };
                assert_eq!(Run::new(form, &signed, &inputs).passed, along >= 0);
                // Lengths are not negative, so a stride is expected to go the way of its factor.
                assert!(along >= 0 || n < 2, "{scale} * {n} + {offset} is declined");
                let run = Run::new(form, &sized, &inputs);
                let found = magnitude.filter(|_| run.passed).map(|e| run.exact(e));
                assert_eq!(found, (along >= 3).then_some(along));
            }
        }
    }
}

#[test]
fn passes_counts_the_margins_that_are_not_negative() {
    for (lo, hi) in [(-20, 20), (-20, -9), (9, 20), (i64::MIN, i64::MAX)] {
        for fall in 1..=6 {
            for (scale, offset) in [(1, 0), (-1, 2), (6, -1), (6, -7), (4, 3), (0, 7), (0, -1)] {
                let form = &mut Form::default();
                let mut guard = Guard::new(form);
                let n = input_in(form, 0, I64, lo, hi);
                let margin = form.exprs.sum(I64, offset, [(scale, n)]);
                let passes = guard.passes(form, margin, fall).unwrap();
                let (range, code) = (guard.range(form, passes), code(form, &mut guard));
                for n in lo.max(-20)..=hi.min(20) {
                    let inputs = [n];
                    let run = Run::new(form, &code, &inputs);
                    assert!(run.passed || n < 0);
                    if run.passed {
                        let expected = (0..=scale * n + offset).step_by(fall as usize).count();
                        let found = run.exact(passes);
                        assert_eq!(found.max(0), expected as i128, "{n} by {fall}");
                        assert!(Range::new(found, found).within(range), "{found}, {range:?}");
                    }
                }
            }
        }
    }
}

#[test]
fn a_hoisted_load_runs_only_where_the_original_reaches_it() {
    let form = &mut Form::default();
    let mut guard = Guard::new(form);
    let [before, open, flag, address] = [0, 1, 2, 3].map(|index| input(form, index, I64));
    let (falling, flag) = (counter(form, before, -1), form.invariant(flag));
    guard.require(form, falling);
    guard.test(flag, true);
    let [(safe, anywhere), (length, reached)] = [0, 1].map(|id| {
        let (result, access) = (form.result(I64, 0), access(id, form.invariant(address), 8));
        (result, Item::Load { result, access })
    });
    guard.hoist(anywhere);
    guard.hoist_reached(form, reached, &[open]).unwrap();
    let (last, start) = (form.affine(length).unwrap(), form.affine(safe).unwrap());
    let exit = counter(form, last.base, -1);
    guard.require_exit(exit);
    let positive = start.offset(&mut form.exprs, -1);
    guard.require(form, positive);
    guard.solve(form, None).unwrap();
    let code = finished(form, &guard).unwrap();
    let values = [i64::MIN, -1, 0, 5];
    for i in 0..256 {
        let inputs = [0, 2, 4, 6].map(|shift| values[i >> shift & 3]);
        let [before, open, flag, address] = inputs;
        let run = Run::new(form, &code, &inputs);
        let is_reached = before >= 0 && open >= 0 && flag != 0;
        assert_eq!(run.loaded.len(), 1 + usize::from(is_reached), "{inputs:?}");
        let count = run.passed.then(|| run.node(guard.count) as i64);
        let expected = (is_reached && address > 0).then(|| before.min(address) + 1);
        assert_eq!(count, expected, "{inputs:?}");
    }
}

#[test]
fn a_constant_test_is_decided_at_once() {
    for (value, want) in [(0, false), (0, true), (2, false), (2, true)] {
        let form = &mut Form::default();
        let mut guard = Guard::new(form);
        guard.test(form.int(I64, value), want);
        guard.solve(form, Some(1)).unwrap();
        let exits = finished(form, &guard).map(|code| code.len());
        assert_eq!(exits, ((value != 0) == want).then_some(0));
    }
}

#[test]
fn a_renumbered_condition_holds_at_its_new_positions() {
    let form = &mut Form::default();
    let mut guard = Guard::new(form);
    let n = input(form, 0, I64);
    let [zero, one, two, five, fall] = [0, 1, 2, 5, -6].map(|c| form.exprs.constant(I64, c));
    let margin = affine(form, n, &[zero, fall]);
    guard.require(form, margin);
    let position = affine(form, two, &[zero, one]);
    let refused = guard.clone().renumber(form, Level(1), &position, 4);
    assert_eq!(refused, Err(Reason::IrregularNest));
    guard.renumber(form, Level(1), &position, 2).unwrap();
    let count = Affine::invariant(five);
    guard.close(form, Level(1), &count).unwrap();
    let code = code(form, &mut guard);
    for n in 0..30 {
        let holds = (0..5).all(|t| n - 6 * (t + 2) / 2 >= 0);
        assert_eq!(Run::new(form, &code, &[n]).passed, holds);
    }
}

/// What was concluded from a range has to stay true when the range is tested at last.
#[test]
fn a_later_assumption_never_widens_a_range() {
    for (first, second) in (0..46).flat_map(|first| (0..34).map(move |second| (first, second))) {
        let form = &mut Form::default();
        let mut guard = Guard::new(form);
        let (n, m) = (input(form, 0, I64), input(form, 1, I64));
        let (scaled, product) = (form.exprs.scale(n, 1 << first), form.exprs.mul(n, m));
        guard.fit(form, scaled);
        let before = guard.range(form, n);
        let product = form.exprs.scale(product, 1 << second);
        guard.fit(form, product);
        let index = counter(form, n, 1);
        guard.widen(form, &index, true).unwrap();
        assert!(guard.range(form, n).within(before), "{first}, {second}");
    }
}

/// Margins and checked sums add and subtract widened values, and the guard compares the results.
#[test]
fn widened_values_leave_room_for_sums() {
    for size in (0..64).flat_map(|k| [1 << k, -1 << k]) {
        let form = &mut Form::default();
        let mut guard = Guard::new(form);
        let [zero, large] = [0, size].map(|c| form.exprs.constant(I64, c));
        for (base, stride) in [(large, zero), (zero, large)] {
            let a = affine(form, base, &[stride]);
            if guard.widen(form, &a, true).is_some() {
                assert!(size.unsigned_abs() < 1 << 60, "{size}");
            } else {
                assert!(size.unsigned_abs() > 1 << 48, "{size}");
            }
        }
    }
}

#[test]
fn terms_are_divided_only_without_a_remainder() {
    let form = &mut Form::default();
    let guard = Guard::new(form);
    let n = input(form, 0, I64);
    for (scale, offset) in (-8..=8).flat_map(|scale| (-5..=5).map(move |offset| (scale, offset))) {
        let e = form.exprs.sum(I64, offset, [(scale, n)]);
        let quotient = guard.divide_terms(form, e, 4);
        let found = quotient.map(|e| Run::new(form, &[], &[7]).exact(e) as i64);
        let expected = (7 * scale + offset).div_euclid(4);
        assert_eq!(found, (scale % 4 == 0).then_some(expected));
    }
}
