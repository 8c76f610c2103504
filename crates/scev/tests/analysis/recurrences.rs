//! Each kind of recurrence is recognised, printed as expected, and true when run.

use clif_loopopt_check::Tested;
use cranelift_codegen::ir::Block;
use cranelift_codegen::ir::types::{I8, I32};
use fastrand::Rng;

use crate::support::{TYPES, analyze, compile, first_loop, parse, run, shown, v};

/// Checks what `source` shows at 32 bits, and runs it at every width that it can have.
fn check(stride: usize, source: &str, expected: &[&str]) {
    assert_eq!(shown(I32, source), expected, "{source}");
    for ty in TYPES
        .into_iter()
        .filter(|&ty| ty == I32 || !source.contains(':'))
    {
        run(
            &compile(ty, source).func,
            &mut Rng::with_seed(1),
            40 / stride,
            1200,
            &mut Tested::default(),
        );
    }
}

sweep!(spellings_of_one_step, 4);
fn spellings_of_one_step(stride: usize) {
    for step in [
        "(add i 2)",
        "(set i (isub i -2))",
        "(set i (ineg (isub -2 i)))",
        "(set i (bnot (iadd (bnot i) -2)))",
        "(either c (add i 2) (then (add i 1) (add i 1)))",
        "(add i 1) (while (ult j n) (add j 1)) (add i 1)",
        "(add i 2) (goto c @top)",
    ] {
        check(
            stride,
            &format!(
                "(set i 0) (label @top) (show i) (show (bor i 1)) {step} (goto (ne i n) @top)"
            ),
            &["{0,+,2}<block1>", "{1,+,2}<block1>"],
        );
    }
}

sweep!(polynomials, 4);
fn polynomials(stride: usize) {
    check(
        stride,
        "(set i 0) (loop (show (imul i i)) (add i 1))",
        &["{0,+,1,+,2}<block1>"],
    );
    check(
        stride,
        "(loop (show a) (add a b) (add b c) (add c d) (add d e) (add e f) (add f g) (add g 1))",
        &["{v0,+,v1,+,v2,+,v3,+,v4,+,v5,+,v6,+,1}<block1>"],
    );
    check(
        stride,
        "(set i 0) (set s 0) (while (ult i n) (set t (imul i i)) (add s (imul (imul t t) i)) (add i 1)) (show s)",
        &[
            "choose(v2, 2) + 30*choose(v2, 3) + 150*choose(v2, 4) + 240*choose(v2, 5) + 120*choose(v2, 6)",
        ],
    );
}

sweep!(wrap_arounds, 4);
fn wrap_arounds(stride: usize) {
    check(
        stride,
        "(set i 0) (loop (show p) (set p i) (add i 1))",
        &["({0,+,1}<block1> == 0 ? v1 : {-1,+,1}<block1>)"],
    );
    check(
        stride,
        "(set i 0) (set p -1) (loop (show p) (set p i) (add i 1))",
        &["{-1,+,1}<block1>"],
    );
    check(
        stride,
        "(set r 0) (loop (show r) (set r (band (iadd r 3) 15)))",
        &["urem({0,+,3}<block1>, 16)"],
    );
    check(
        stride,
        "(set r 0) (set i 1) (loop (show r) (set r (iadd (band r 255) i)) (add i 1))",
        &["{0,+,1}<block1> + zext.i8.i32({0,+,0,+,1}<block1>)"],
    );
}

sweep!(periodic, 4);
fn periodic(stride: usize) {
    check(
        stride,
        "(loop (show a) (set t a) (set a b) (set b t))",
        &["(urem({0,+,1}<block1>, 2) == 0 ? v0 : v2)"],
    );
    check(
        stride,
        "(set a 1) (set b 2) (set c 3) (set i 0) (while (ult i 100) (set t a) (set a b) (set b c) (set c t) (add i 1)) (show a)",
        &["2"],
    );
    check(
        stride,
        "(set x 0) (loop (show x) (set x (bxor x 5)))",
        &["(urem({0,+,1}<block1>, 2) == 0 ? 0 : 5)"],
    );
}

sweep!(geometric, 4);
fn geometric(stride: usize) {
    check(
        stride,
        "(loop (show x) (set x (imul x r)))",
        &["v0*{1,*,v1}<block1>"],
    );
    check(
        stride,
        "(set x 0) (loop (show x) (set x (iadd (ishl x 1) 1)))",
        &["{1,*,2}<block1> - 1"],
    );
    check(
        stride,
        "(loop (show x) (set x (ushr x 3)))",
        &["{v0,>>u,3}<block1>"],
    );
    check(
        stride,
        "(loop (set x (sshr x k)) (show x))",
        &["{sshr(v0, v1),>>s,v1}<block1>"],
    );
    check(
        stride,
        "(set i 0) (while (ult i n) (set x (ishl x 1)) (add i 1)) (show x)",
        &["v2*(v1 <u 32 ? ishl(1, v1) : 0)"],
    );
}

sweep!(division_and_select, 4);
fn division_and_select(stride: usize) {
    check(
        stride,
        "(set i -5) (loop (show (srem i m)) (show (select (eq i m) a 0)) (add i 1))",
        &[
            "srem({-5,+,1}<block1>, v1)",
            "(v1 == {-5,+,1}<block1> ? v2 : 0)",
        ],
    );
    check(
        stride,
        "(set i 0) (while (slt i n) (show (sdiv i 7)) (add i 1))",
        &["udiv({0,+,1}<block1>, 7)"],
    );
    check(
        stride,
        "(loop (show s) (either c (add s 1) (add s 3)))",
        &["{v0,+,(v1 == 0 ? 3 : 1)}<block1>"],
    );
}

sweep!(exit_values, 4);
fn exit_values(stride: usize) {
    check(
        stride,
        "(set i 0) (while (ult i n) (break (eq i m)) (add i 1)) (show i)",
        &["umin(v1, v2)"],
    );
    check(
        stride,
        "(set i 0) (loop (goto (eq i n) @found) (break (rotl i x)) (add i 1)) (goto 1 @end) (loop) (label @found) (show i) (label @end)",
        &["v1"],
    );
    check(
        stride,
        "(set i 0) (loop (set r 10) (break (uge i n)) (set r 20) (break (eq i m)) (add i 1)) (show r)",
        &["(umin(v2, v3) <u v2 ? 20 : 10)"],
    );
    check(
        stride,
        "(set i 0) (set s 0) (if (slt i n) (do (add s 3) (add i 1) (slt i n))) (show s)",
        &["(v2 <s 1 ? 0 : 3*v2)"],
    );
    check(
        stride,
        "(set a 0) (set b 1) (while (ult b 100) (set t (iadd a b)) (set a b) (set b t)) (show a)",
        &["89"],
    );
}

sweep!(inner_loops_feed_outer_recurrences, 4);
fn inner_loops_feed_outer_recurrences(stride: usize) {
    let nest = |limit| {
        format!(
            "(set s 0) (set i 0) (while (slt i n) (show s) (set j 0) (while (slt j {limit}) (add s 1) (add j 1)) (add i 1)) (show s)"
        )
    };
    check(
        stride,
        &nest("m"),
        &["{0,+,smax(v4, 0)}<block1>", "smax(v2, 0)*smax(v4, 0)"],
    );
    check(
        stride,
        &nest("i"),
        &["{0,+,0,+,1}<block1>", "choose(smax(v2, 0), 2)"],
    );
    check(
        stride,
        "(set p 0) (while (ult p 100) (set j 0) (do (add p 1) (add j 1) (ult j 8))) (show p)",
        &["104"],
    );
}

#[test]
fn evaluation_at_an_iteration() {
    let program = compile(I32, "(set i 0) (loop (show s) (add s i) (add i 1))");
    analyze(&program.func, |scev| {
        let (e, l, n) = (
            scev.expr(program.shown[0].0).unwrap(),
            first_loop(scev),
            scev.exprs.constant(I32, 100_001),
        );
        let at = scev.exprs.at_iteration(e, l, n).unwrap();
        assert_eq!(
            scev.display(at).to_string(),
            format!("v1 + {}", 5_000_050_000u64 as u32)
        );
    });
}

/// Block 2 replaces the fuel in `v3` and the stride in `v4`.
const REFUELLING: &str = "function %f(i64, i64) {
    block0(v0: i64, v1: i64):
        jump block1(v0, v1, v0)
    block1(v3: i64, v4: i64, v5: i64):
        brif v3, block4(v3, v4), block2
    block2:
        v6 = load.i64 v1
        jump block3
    block3:
        jump block4(v6, v6)
    block4(v7: i64, v8: i64):
        v9 = iconst.i64 44
        v10 = iadd v7, v9
        v11 = iadd v5, v8
        jump block1(v10, v8, v11)
    }";

#[test]
fn steps_on_the_common_path() {
    analyze(&parse(REFUELLING), |scev| {
        let rare = |block: Block| block.as_u32() == 2;
        let steps = [3, 4, 5].map(|param| {
            scev.step(v(param), &rare)
                .map(|step| scev.display(step).to_string())
        });
        // The stride is only known to be what it was after the last rare path.
        assert_eq!(steps, [Some("44".into()), Some("0".into()), None]);
        assert_eq!(
            [3, 4, 5].map(|param| scev.step(v(param), &|_| false)),
            [None; 3]
        );
        assert_eq!(scev.step(v(3), &|block| block.as_u32() == 4), None);
        let fuel = scev.expr(v(10)).unwrap();
        assert_eq!(scev.display(fuel).to_string(), "v7 + 44");
    });
}

sweep!(a_narrow_triangle, 4);
fn a_narrow_triangle(stride: usize) {
    check(
        stride,
        "(set i 0) (set s 0) (while (ult i n) (set j 0) (while (ult j i) (add s j) (add j 1)) (add i 1)) (show s)",
        &["choose(v2, 3)"],
    );
}

sweep!(nests_whose_inner_count_moves, 8);
/// Binomials of recurrences that wrap, and skipped loops whose formula is not 0, are among these.
fn nests_whose_inner_count_moves(stride: usize) {
    let counted = |i: &str, cc: &str, limit: &str, step: i64, body: &str| {
        let (test, body) = (
            format!("({cc} {i} {limit})"),
            format!("{body} (add {i} {step})"),
        );
        [
            format!("(while {test} {body})"),
            format!("(do {body} {test})"),
            format!("(if {test} (do {body} {test}))"),
        ]
    };
    let (mut rng, mut tested) = (Rng::with_seed(1), Tested::default());
    for _ in 0..1200 / stride {
        let mut nest = rng
            .choice([
                "(add s j)",
                "(add s 1)",
                "(add s (imul j j))",
                "(add t:i16 (uextend:i16 j))",
                "(add t:i64 (sextend:i64 j))",
            ])
            .unwrap()
            .to_owned();
        for (i, ends) in [
            ("j", ["0", "i", "(iadd i -1)", "n"]),
            ("i", ["0", "1", "n", "m"]),
        ] {
            let (cc, step) = rng
                .choice([
                    ("ult", 1),
                    ("slt", 1),
                    ("ne", 1),
                    ("sle", 1),
                    ("ult", 2),
                    ("ugt", -1),
                    ("sgt", -1),
                    ("ne", -1),
                ])
                .unwrap();
            let [from, to] = [(); 2].map(|()| rng.choice(ends).unwrap());
            let spelled = rng.choice(counted(i, cc, to, step, &nest)).unwrap();
            nest = format!("(set {i} {from}) {spelled}");
        }
        run(&compile(I8, &nest).func, &mut rng, 8, 1500, &mut tested);
    }
    assert!(tested.exit_values > 5000 / stride, "{tested:?}");
}
