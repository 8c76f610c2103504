//! Each trip-count formula, against brute force at 8 bits and against execution at every width.

use clif_loopopt_check::Tested;
use clif_scev::{Count, NoCount, Scev};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32};
use fastrand::Rng;

use crate::reference::{Int, compare};
use crate::support::{
    COMPARISONS, EDGES, TYPES, analyze, arguments, compile, first_loop, interesting, run_on,
};

/// The count of the only loop of a program, asked once and checked on many arguments.
struct Counted<'a, 'f> {
    source: &'a str,
    scev: &'a Scev<'f>,
    count: Result<Count, NoCount>,
    max: Option<u64>,
    /// How many arguments had a finite count, and on how many it was predicted.
    finite: usize,
    predicted: usize,
}

impl Counted<'_, '_> {
    /// `actual` is `None` for a loop that never ends.
    fn check(&mut self, args: &[i64], actual: Option<u64>) {
        let (exprs, leaf) = (&self.scev.exprs, arguments(args));
        self.finite += usize::from(actual.is_some());
        let right = match &self.count {
            Ok(count)
                if count
                    .assumptions
                    .iter()
                    .all(|&cond| exprs.evaluate_cond(cond, &leaf).unwrap()) =>
            {
                self.predicted += 1;
                actual == exprs.evaluate_unsigned(count.backedges, &leaf)
            }
            Ok(count) => !count.never_otherwise || actual.is_none(),
            Err(reason) => *reason != NoCount::NeverTaken || actual.is_none(),
        };
        let bounded = self
            .max
            .is_none_or(|max| actual.is_some_and(|actual| actual <= max));
        assert!(
            right && bounded,
            "{} runs {actual:?} on {args:?}\n{}",
            self.source,
            clif_scev::report(self.scev.func())
        );
    }
}

/// Returns the share of the finite runs that were predicted.
fn counted(source: &str, run: impl FnOnce(&mut Counted)) -> f64 {
    analyze(&compile(I8, source).func, |scev| {
        let l = first_loop(scev);
        let (count, max) = (scev.backedges(l), scev.max_backedges(l));
        let mut counted = Counted {
            source,
            scev,
            count,
            max,
            finite: 0,
            predicted: 0,
        };
        run(&mut counted);
        if counted.finite == 0 {
            1.0
        } else {
            counted.predicted as f64 / counted.finite as f64
        }
    })
}

fn passes(cc: IntCC, a: i64, b: i64) -> bool {
    compare(cc, Int::new(I8, a), Int::new(I8, b))
}

/// An 8-bit state repeats within 256 steps.
fn first_failure(mut stays: impl FnMut(i64) -> bool) -> Option<u64> {
    (0..=256).find(|&n| !stays(n)).map(|n| n as u64)
}

fn bytes() -> std::ops::Range<i64> {
    -128..128
}

fn comparisons() -> impl Iterator<Item = (&'static str, IntCC)> {
    COMPARISONS
        .into_iter()
        .map(|name| (name, name.parse().unwrap()))
}

/// Every limit, for the step as a constant and as an argument, and the start likewise.
fn check_affine(starts: &[i64], steps: &[i64]) {
    for (name, cc) in comparisons() {
        let mut truth = Vec::new();
        for &step in steps {
            for (start, limit) in starts
                .iter()
                .flat_map(|&start| bytes().map(move |limit| (start, limit)))
            {
                truth.push((
                    [start, limit, step],
                    first_failure(|n| passes(cc, start + n * step, limit)),
                ));
            }
        }
        let check = |source: &str, cases: &[([i64; 3], Option<u64>)]| {
            counted(source, |counted| {
                cases
                    .iter()
                    .for_each(|(args, actual)| counted.check(args, *actual))
            })
        };
        check(&format!("(while ({name} i n) (add i s))"), &truth);
        for cases in truth.chunks(starts.len() * 256) {
            let step = cases[0].0[2];
            let share = check(&format!("(while ({name} i n) (add i {step}))"), cases);
            assert!(
                share == 1.0
                    || (step.abs() != 1 && !matches!(name, "eq" | "ne"))
                    || name.ends_with('e') && name != "ne",
                "{name} by {step}: {share}"
            );
            for cases in cases
                .chunks(256)
                .filter(|cases| [0, 7, -128].contains(&cases[0].0[0]))
            {
                check(
                    &format!(
                        "(set i {}) (while ({name} i n) (add i {step}))",
                        cases[0].0[0]
                    ),
                    cases,
                );
            }
        }
    }
}

#[test]
fn every_start_and_limit() {
    check_affine(&Vec::from_iter(bytes()), &[1, -1, 3, -4]);
}

#[test]
fn every_step_and_limit() {
    check_affine(&[0, 7, 127, -128, -2], &Vec::from_iter(bytes()));
}

#[test]
#[ignore = "takes minutes"]
fn every_start_step_and_limit() {
    Vec::from_iter(bytes())
        .chunks(8)
        .for_each(|steps| check_affine(&Vec::from_iter(bytes()), steps));
}

/// With constants the answer is always exact, however often the recurrence wraps.
#[test]
fn constants() {
    for ((name, cc), step) in comparisons().flat_map(|cc| bytes().map(move |step| (cc, step))) {
        for (start, limit) in [
            (0, 120),
            (120, -20),
            (-3, -2),
            (126, 127),
            (5, -127),
            (7, 1),
        ] {
            let source = format!("(set i {start}) (while ({name} i {limit}) (add i {step}))");
            let actual = first_failure(|n| passes(cc, start + n * step, limit));
            assert_eq!(
                counted(&source, |counted| counted.check(&[0], actual)),
                1.0,
                "{source}"
            );
        }
    }
}

/// Every pair of values of the first two variables.
fn check_pairs(source: &str, stays: impl Fn(i64, i64, i64) -> bool) -> f64 {
    counted(source, |counted| {
        for (a, b) in bytes()
            .flat_map(|a| bytes().map(move |b| (a, b)))
            .filter(|_| counted.count.is_ok() || counted.max.is_some())
            .collect::<Vec<_>>()
        {
            counted.check(&[a, b], first_failure(|n| stays(a, b, n)));
        }
    })
}

#[test]
fn both_sides_moving() {
    for ((name, cc), (p, q)) in
        comparisons().flat_map(|cc| [(1, -1), (-2, 5)].map(|steps| (cc, steps)))
    {
        let share = check_pairs(
            &format!("(while ({name} i j) (add i {p}) (add j {q}))"),
            |i, j, n| passes(cc, i + n * p, j + n * q),
        );
        assert!(
            share > 0.9 || name.contains('g') == (p > 0),
            "{name}: {share}"
        );
    }
}

#[test]
fn extended_and_masked_recurrences() {
    let wide = |x, signed| Int::new(I32, Int::new(I8, x).read(signed));
    for ((name, cc), (extend, step)) in
        comparisons().flat_map(|cc| [("uextend", 3), ("sextend", -1)].map(|how| (cc, how)))
    {
        let source = format!(
            "(while ({name} (iadd ({extend}:i32 i) 9) (imul (sextend:i32 n) 2)) (add i {step}))"
        );
        check_pairs(&source, |i, limit, n| {
            compare(
                cc,
                Int::new(I32, wide(i + n * step, step < 0).unsigned + 9),
                Int::new(I32, limit * 2),
            )
        });
    }
    for step in [1, 3, -2] {
        let share = check_pairs(
            &format!("(while (ne (band i 15) (band n 7)) (add i {step}))"),
            |i, limit, n| (i + n * step) & 15 != limit & 7,
        );
        assert_eq!(share, 1.0);
    }
}

#[test]
fn and_and_or() {
    for ((name, cc), op) in comparisons().flat_map(|cc| [(cc, "band"), (cc, "bor")]) {
        let source = format!("(while ({op} ({name} i n) (slt i 100)) (add i 2))");
        let share = check_pairs(&source, |i, limit, n| {
            let (a, b) = (
                passes(cc, i + 2 * n, limit),
                passes(IntCC::SignedLessThan, i + 2 * n, 100),
            );
            if op == "band" { a && b } else { a || b }
        });
        assert!(share > 0.0, "{source}");
    }
}

#[test]
fn geometric() {
    type Step = fn(i8) -> i8;
    let updates: [(&str, Step); 8] = [
        ("(ushr x 1)", |x| (x as u8 >> 1) as i8),
        ("(ushr x 11)", |x| (x as u8 >> 3) as i8),
        ("(sshr x 2)", |x| x >> 2),
        ("(udiv x 3)", |x| (x as u8 / 3) as i8),
        ("(ishl x 1)", |x| x << 1),
        ("(ishl x 3)", |x| x << 3),
        ("(imul x 6)", |x| x.wrapping_mul(6)),
        ("(imul x 3)", |x| x.wrapping_mul(3)),
    ];
    for (update, step) in updates {
        let orbit = |x: i64| {
            Vec::from_iter(
                std::iter::successors(Some(x as i8), |&x| Some(step(x)))
                    .map(i64::from)
                    .take(258),
            )
        };
        let orbits: Vec<Vec<i64>> = bytes().map(orbit).collect();
        let at = |x: i64, n: i64| orbits[(x + 128) as usize][n as usize];
        for (name, cc) in comparisons() {
            check_pairs(
                &format!("(while ({name} x n) (set x {update}))"),
                |x, limit, n| passes(cc, at(x, n), limit),
            );
        }
        for (source, ahead) in [
            (format!("(while x (set x {update}))"), 0),
            (format!("(do (set x {update}) x)"), 1),
        ] {
            let share = counted(&source, |counted| {
                bytes().for_each(|x| counted.check(&[x], first_failure(|n| at(x, n + ahead) != 0)))
            });
            assert!(share == 1.0 || update == "(imul x 3)", "{source}: {share}");
        }
    }
}

#[test]
fn polynomials() {
    for ((name, cc), limit) in comparisons().flat_map(|cc| bytes().map(move |limit| (cc, limit))) {
        for (start, first, second) in [(0, 0, 1), (-100, 3, 2), (90, -1, -7)] {
            let source = format!(
                "(set s {start}) (set d {first}) (while ({name} s {limit}) (add s d) (add d {second}))"
            );
            // The values of a quadratic repeat after 512 steps.
            let actual = (0..512)
                .find(|&n| !passes(cc, start + first * n + second * n * (n - 1) / 2, limit));
            counted(&source, |counted| {
                counted.check(&[0, 0], actual.map(|n| n as u64))
            });
        }
    }
}

sweep!(sampled_at_every_width, 5);
fn sampled_at_every_width(stride: usize) {
    let (mut rng, mut tested) = (Rng::with_seed(1), Tested::default());
    for (ty, name) in TYPES
        .into_iter()
        .flat_map(|ty| COMPARISONS.map(|name| (ty, name)))
    {
        for step in EDGES
            .map(|step| step.to_string())
            .into_iter()
            .chain(["s".into()])
        {
            for source in [
                format!("(while ({name} i n) (add i {step}))"),
                format!("(if ({name} i n) (do (add i {step}) ({name} i n)))"),
                format!("(loop (trap ({name} i n)) (add i {step}))"),
            ] {
                let inputs = (0..30 / stride).map(|_| {
                    let start = interesting(&mut rng, ty).bits();
                    vec![start, start.wrapping_add(rng.i64(-60..60)), rng.i64(-5..5)]
                });
                run_on(&compile(ty, &source).func, inputs, 150, &mut tested);
            }
        }
    }
    assert!(tested.counts > 30_000 / stride, "{tested:?}");
}

pub fn count_of(ty: Type, source: &str) -> Result<String, NoCount> {
    analyze(&compile(ty, source).func, |scev| {
        let count = scev.backedges_with_traps(first_loop(scev))?;
        let assumptions: String = count
            .assumptions
            .iter()
            .map(|&cond| format!(" if {}", scev.display_cond(cond)))
            .collect();
        Ok(format!("{}{assumptions}", scev.display(count.backedges)))
    })
}

#[test]
fn counts_are_in_simplest_form() {
    for (source, expected) in [
        ("(while (slt i n) (add i 1))", "smax(v0, v1) - v0"),
        ("(if (slt i n) (do (add i 1) (slt i n)))", "v1 - v0 - 1"),
        (
            "(set i 0) (while (ule i n) (add i 1))",
            "v1 + 1 if v1 <u 4294967295",
        ),
        (
            "(set i 0) (while (ult i n) (add i 4))",
            "udiv(v1 + 3, 4) if v1 <=u 4294967292",
        ),
        ("(set i 0) (while (ne i n) (add i 3))", "-1431655765*v1"),
        (
            "(set i 0) (while (ult i n) (trap (uge i len)) (add i 1))",
            "umin(v1, v2)",
        ),
        (
            "(set i 0) (while (ult i 100) (show (udiv 9 (isub 10 i))) (add i 1))",
            "10",
        ),
        ("(set i -5) (loop (set i (uadd_overflow_trap i 1)))", "4"),
        ("(while x (set x (ushr x 1)))", "32 - clz(v0)"),
        (
            "(set i 0) (while (slt (imul i i) 1000000) (add i 1))",
            "1000",
        ),
    ] {
        assert_eq!(count_of(I32, source).as_deref(), Ok(expected), "{source}");
    }
}

#[test]
fn each_refusal_has_its_reason() {
    for (source, reason) in [
        ("(loop (add i 1))", NoCount::NoExit),
        ("(set i 0) (while (ne i 7) (add i 2))", NoCount::NeverTaken),
        (
            "(loop (if c (break (eq i n))) (add i 1))",
            NoCount::NotOnEveryIteration,
        ),
        ("(while (ult (imul i i) n) (add i 1))", NoCount::NoFormula),
        (
            "(set i 0) (while (ult (imul (uextend:i64 i) 2) 9000000000) (add i 1))",
            NoCount::WrapsBeforeExit,
        ),
        (
            "(while (ult i n) (goto c @b) (label @a) (add x 1) (label @b) (goto x @a) (add i 1))",
            NoCount::Irreducible,
        ),
        (
            "(loop (set j 0) (do (goto (eq j n) @out) (add j 1) (ult j m))) (label @out)",
            NoCount::DependsOnInnerLoop,
        ),
    ] {
        assert_eq!(count_of(I32, source), Err(reason), "{source}");
    }
    assert!(matches!(
        count_of(I32, "(while (ne x 1) (set x (rotl x 3)))"),
        Err(NoCount::DependsOn(_))
    ));
    let exits: String = (0..60).map(|k| format!("(break (eq i n{k}))")).collect();
    assert_eq!(
        count_of(I32, &format!("(loop {exits} (add i 1))")),
        Err(NoCount::TooLarge)
    );
}

#[test]
fn finiteness_and_maxima() {
    for (source, finite, max) in [
        ("(while (ult i n) (add i 1))", true, Some(255)),
        ("(while (ule i n) (add i 1))", false, None),
        (
            "(set i 0) (while (slt i (rotl i x)) (add i 1))",
            true,
            Some(127),
        ),
        ("(set i 0) (loop (trap (eq i 9)) (add i 1))", true, Some(9)),
        ("(while x (set x (ushr x 3)))", true, Some(3)),
        (
            "(set i 0) (while (ult i 5) (while (ne j n) (add j 2)) (add i 1))",
            false,
            Some(5),
        ),
        (
            "(set i 0) (while (ult i 5) (goto c @b) (label @a) (label @b) (goto c @a) (add i 1))",
            false,
            None,
        ),
    ] {
        let found = analyze(&compile(I8, source).func, |scev| {
            (
                scev.is_finite(first_loop(scev)),
                scev.max_backedges(first_loop(scev)),
            )
        });
        assert_eq!(found, (finite, max), "{source}");
    }
}
