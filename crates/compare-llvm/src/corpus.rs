//! The loops of the comparison: a grid of counted loops, then one of each other kind.

use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{I8, I16, I32, I64};

/// One program of the comparison.
pub struct Case {
    /// The kind of loop that it stands for.
    pub family: &'static str,
    /// The type of its variables.
    pub ty: Type,
    /// Its text, for [`compile`](crate::compile).
    pub source: String,
}

/// Every program of the comparison.
pub fn corpus() -> Vec<Case> {
    let mut cases = counted();
    for &(family, sources) in FAMILIES {
        cases.extend(sources.iter().map(|&source| Case {
            family,
            ty: I32,
            source: source.into(),
        }));
    }
    cases
}

/// All ten comparisons, with steps of either sign, tested at either end, at every width in turn.
fn counted() -> Vec<Case> {
    let comparisons = [
        "eq", "ne", "slt", "sle", "ult", "ule", "sgt", "sge", "ugt", "uge",
    ];
    let (mut cases, mut types) = (Vec::new(), [I32, I64, I8, I16].into_iter().cycle());
    for cc in comparisons {
        let (sign, from, to) = if cc.contains('g') {
            (-1, 100, 7)
        } else {
            (1, 7, 100)
        };
        let (four, three) = (4 * sign, 3 * sign);
        let sources = [
            format!("(while ({cc} i n) (add i {sign}))"),
            format!("(do (add i {sign}) ({cc} i n))"),
            format!("(if ({cc} i n) (do (add i {sign}) ({cc} i n)))"),
            format!("(while ({cc} i n) (add i {}))", -sign),
            format!("(while ({cc} i {to}) (add i {four}))"),
            format!("(set i {from}) (while ({cc} i n) (add i {four}))"),
            format!("(set i {from}) (while ({cc} i (band n 63)) (add i {three}))"),
            format!("(set i {from}) (do (add i {three}) ({cc} i {to}))"),
            format!("(while ({cc} i n) (add i step))"),
        ];
        cases.extend(
            sources
                .into_iter()
                .zip(&mut types)
                .map(|(source, ty)| Case {
                    family: "counted",
                    ty,
                    source,
                }),
        );
    }
    cases
}

const FAMILIES: &[(&str, &[&str])] = &[
    (
        "strides and bounds",
        &[
            "(set end (iadd p (imul n 4))) (while (ne p end) (add p 4))",
            "(set end (iadd p (imul n 12))) (while (ne p end) (add p 12))",
            "(set end (iadd p (ishl n 3))) (while (ult p end) (add p 8))",
            "(set i 0) (if (uge n 4) (do (add i 4) (ne i (band n -4))))",
            "(set i (band n 3)) (if i (do (add i -1) i))",
            "(if (eq (band n 3) 0) (set i 0) (while (ne i n) (add i 4)))",
            "(if (ult n 1000) (set i 0) (while (ule i n) (add i 1)))",
            "(if (slt n 1000) (set i 0) (while (slt i n) (add i 7)))",
            "(set i 0) (while (slt i (smin n m)) (add i 1))",
            "(set i 0) (while (ult i (udiv n 3)) (add i 2))",
            "(set i 0) (while (ult i (ushr n 1)) (add i (iadd (band s 7) 1)))",
            "(set i 0) (while (slt (iadd i 3) n) (add i 1))",
            "(set i 0) (while (sgt (isub n i) 0) (add i 1))",
            "(while (ne i j) (add i 2) (add j 1))",
            "(while (slt i j) (add i 1) (add j -1))",
            "(while (ne (band i 7) 0) (add i 1))",
            "(set i 0) (while (slt (bor i 1) 99) (add i 2))",
            "(set i 0) (while (ult (bnot i) n) (add i -1))",
            "(set i:i8 0) (while (slt i:i8 120) (add i:i8 50))",
            "(either (slt a b) (set n a) (set n b)) (set i 0) (while (slt i n) (add i 1))",
        ],
    ),
    (
        "extensions",
        &[
            "(set i 0) (while (slt i n) (show (sextend:i64 i)) (add i 1))",
            "(while (slt i n) (show (imul (sextend:i64 i) 8)) (add i 1))",
            "(while (ult i n) (show (iadd p:i64 (uextend:i64 i))) (add i 1))",
            "(while (sgt i n) (show (sextend:i64 (iadd i -1))) (add i -1))",
            "(set i 0) (while (ne i n) (add s:i64 (uextend:i64 i)) (add i 1))",
            "(set i 0) (if (slt 0 n) (do (add s:i64 (sextend:i64 i)) (add i 1) (slt i n)))",
            "(set i 0) (while (ult (uextend:i64 i) n:i64) (add i 1))",
            "(while (slt (sextend:i64 i) n:i64) (add i 1))",
            "(set i 0) (while (ult (uextend:i64 i) (uextend:i64 n)) (add i 1))",
            "(set i:i8 0) (while (slt (uextend:i32 i:i8) 200) (add i:i8 1))",
            "(set i:i16 0) (while (ne (uextend:i32 i:i16) n) (add i:i16 1))",
            "(set i:i64 0) (while (ne (ireduce:i32 i:i64) n) (add i:i64 1))",
            "(set i:i64 0) (while (slt i:i64 (sextend:i64 n)) (show (ireduce:i32 i:i64)) (add i:i64 1))",
        ],
    ),
    (
        "several exits",
        &[
            "(set i 0) (while (ult i n) (break (eq i m)) (add i 1))",
            "(set i 0) (while (slt i n) (break (sge i m)) (break (eq i 77)) (add s 3) (add i 1))",
            "(set i 0) (while (slt i n) (trap (uge i len)) (add i 1))",
            "(set i 0) (while (band (slt i n) (slt i m)) (add i 1))",
            "(set i 0) (loop (break (bor (eq i n) (uge i m))) (add i 1))",
            "(set i 0) (while (bor (ult i n) (ult i m)) (add i 1))",
            "(set i 0) (set j n) (loop (break (band (eq i n) (eq j 0))) (add i 1) (add j -1))",
            "(set i 0) (while (ult i n) (break (eq stop 1)) (add i 1))",
            "(set i 0) (while (ult i n) (break (eq (rotl i x) 1)) (add i 1))",
            "(set i n) (while (sgt i 0) (trap (uge (iadd i -1) len)) (add i -1))",
            "(set i 0) (while (ult i n) (add i 1) (continue (eq (rotl i x) 1)) (add s 1))",
            "(set i 0) (while (ult i n) (either (rotl i x) (add i 1) (add i 1)))",
        ],
    ),
    (
        "polynomials",
        &[
            "(set i 0) (while (ult i n) (add s i) (add i 1))",
            "(set i 0) (while (ult i n) (add s (imul i i)) (add i 1))",
            "(set i 0) (while (slt i n) (add s (imul (imul i i) (iadd i k))) (add i 1))",
            "(set i 0) (while (ult i n) (add a b) (add b c) (add c d) (add d e) (add e i) (add i 1))",
            "(set i:i64 0) (while (ult i:i64 n:i64) (add s:i64 (imul i:i64 i:i64)) (add i:i64 1))",
            "(set i 0) (while (ult i 30) (add s (iadd (imul a i) b)) (add i 1))",
            "(set i 0) (while (slt (imul i i) 1000000) (add i 1))",
            "(set i 0) (set s 0) (while (ult s 5000) (add s i) (add i 1))",
            "(set i 0) (set s 0) (while (ne s 500500) (add i 1) (add s i))",
            "(set i 0) (while (slt (imul i i) n) (add i 1))",
        ],
    ),
    (
        "division and select",
        &[
            "(set i 0) (while (ult i n) (show (udiv i m)) (show (urem i m)) (add i 1))",
            "(set i -5) (while (slt i n) (show (sdiv i m)) (show (srem i m)) (add i 1))",
            "(set i 0) (while (slt i n) (add s (udiv a d)) (add i 1))",
            "(set i 0) (while (slt i n) (add s (sdiv a d)) (add i 1))",
            "(set i 0) (while (slt i (sdiv n 2)) (add i 1))",
            "(set i 0) (while (ult i n) (show (sshr i 2)) (show (ushr i 2)) (show (band i 12)) (add i 1))",
            "(set i 0) (while (ult i n) (show (select (slt i m) i m)) (add i 1))",
            "(set i 0) (while (ult i n) (show (select (eq i m) a b)) (add i 1))",
            "(set i 0) (while (ult i n) (add s (select (eq c 0) a b)) (add i 1))",
            "(set i 0) (while (ult i n) (show (ishl i k)) (show (iabs (isub i m))) (add i 1))",
        ],
    ),
    (
        "wrap-around and masked",
        &[
            "(set i 0) (while (ult i n) (show before) (set before i) (add i 1))",
            "(set i 1) (set before 0) (while (ult i n) (show before) (set before i) (add i 1))",
            "(set i 0) (while (ult i n) (show a) (set a b) (set b i) (add i 1))",
            "(set i 0) (while (ult i n) (show first) (set first 0) (add i 1))",
            "(set i 0) (while (slt i n) (set r (iadd (band r 255) 3)) (add i 1))",
            "(set i 0) (while (slt i n) (set r (iadd (sextend:i32 (ireduce:i16 r)) i)) (add i 1))",
            "(set i 0) (set r 0) (while (slt i n) (set r (band (iadd r 1) 15)) (add i 1))",
            "(set r 0) (while (ne r 200) (set r (band (iadd r 1) 255)))",
        ],
    ),
    (
        "periodic",
        &[
            "(set i 0) (while (ult i n) (set t a) (set a b) (set b t) (add i 1))",
            "(set i 0) (while (ult i n) (set t a) (set a b) (set b c) (set c t) (add i 1))",
            "(set i 0) (while (ult i n) (set x (isub k x)) (add i 1))",
            "(set i 0) (set x 0) (while (ult i n) (set x (bxor x 1)) (add i 1))",
            "(set i 0) (set x 0) (while (ult i n) (set x (urem (iadd x 1) 3)) (add i 1))",
        ],
    ),
    (
        "geometric",
        &[
            "(set i 0) (while (ult i n) (set x (imul x 3)) (add i 1))",
            "(set i 0) (while (ult i n) (set x (imul x r)) (add i 1))",
            "(set i 0) (while (ult i n) (set x (iadd (ishl x 1) 1)) (add i 1))",
            "(while x (set x (ushr x 1)) (add bits 1))",
            "(do (set x (ushr x 7)) (add bytes 1) x)",
            "(while x (set x (ishl x 2)))",
            "(while (sgt x 0) (set x (sshr x 1)))",
            "(while (uge x 10) (set x (udiv x 10)) (add digits 1))",
            "(set x 1) (while (ult x n) (set x (ishl x 1)))",
            "(set x 1) (while (slt x 1000) (set x (imul x 3)))",
        ],
    ),
    (
        "constant evolution",
        &[
            "(set a 0) (set b 1) (while (ult b 1000) (set t (iadd a b)) (set a b) (set b t))",
            "(set x 7) (while (ne x 1) (set x (select (band x 1) (iadd (imul x 3) 1) (ushr x 1))))",
            "(set x 1) (set i 0) (while (ult i 20) (set x (bxor (imul x 5) i)) (add i 1))",
            "(set x 255) (while x (set x (band x (iadd x -1))))",
        ],
    ),
    (
        "nests",
        &[
            "(set i 0) (while (ult i n) (set j 0) (while (ult j m) (show (iadd (imul i m) j)) (add j 1)) (add i 1))",
            "(set i 0) (while (slt i n) (set j 0) (while (slt j m) (add s 1) (add j 1)) (add i 1))",
            "(set i 0) (while (slt i n) (set j 0) (while (slt j i) (add s j) (add j 1)) (add i 1))",
            "(set i 0) (while (slt i n) (set j i) (while (slt j n) (add s 1) (add j 1)) (add i 1))",
            "(set i 0) (while (slt i n) (set j 0) (while (sle j i) (add s 2) (add j 1)) (add i 1))",
            "(set i 0) (while (slt i n) (set j 0) (if (slt j m) (do (add s 1) (add j 1) (slt j m))) (add i 1))",
            "(set p 0) (while (ne p (imul n 4)) (set j 0) (do (add p 1) (add j 1) (ult j 4)))",
            "(set i 0) (while (ult i n) (set j 0) (while (ult j i) (set k 0) (while (ult k j) (add s 1) (add k 1)) (add j 1)) (add i 1))",
            "(set i 0) (while (ult i n) (add i 1)) (while (ult i m) (add i 1))",
            "(set i 2) (while (ult i 100) (set j (imul i 2)) (while (ult j 1000) (add j i)) (add i 1))",
        ],
    ),
];
