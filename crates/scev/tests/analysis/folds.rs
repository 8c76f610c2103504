//! Every folding rule, against the reference meaning of the instructions.

use clif_scev::{Expr, Exprs, Kind, Leaf, Loop, Scaling};
use clif_scev_compare_llvm::Form;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{InstructionData, Opcode, Type};
use fastrand::Rng;

use crate::reference::{Int, execute};
use crate::support::{COMPARISONS, EDGES, TYPES, interesting, some_bytes, v};

/// An expression over the unknowns `x` and `y` and the constants `C` and `D`.
pub enum Tree {
    Operand(usize),
    Number(i64),
    Apply(InstructionData, Option<Type>, Vec<Tree>),
}

impl Tree {
    pub fn parse(source: &str) -> Self {
        Self::of(&clif_scev_compare_llvm::parse(source).unwrap()[0])
    }

    fn of(form: &Form) -> Self {
        let Some(args) = &form.args else {
            return "xyCD"
                .find(&form.head)
                .map_or_else(|| Self::Number(form.head.parse().unwrap()), Self::Operand);
        };
        let (name, ty) = match form.head.split_once(":i") {
            Some((name, bits)) => (name, Type::int(bits.parse().unwrap())),
            None => (form.head.as_str(), None),
        };
        let args = args.iter().map(Self::of).collect();
        match name.parse() {
            Ok(cond) => Self::Apply(
                InstructionData::IntCompare {
                    opcode: Opcode::Icmp,
                    args: [v(0); 2],
                    cond,
                },
                Some(I8),
                args,
            ),
            Err(_) => Self::Apply(
                InstructionData::NullAry {
                    opcode: name.parse().unwrap(),
                },
                ty,
                args,
            ),
        }
    }

    /// `None` if some part is no expression.
    pub fn build(&self, exprs: &mut Exprs, operands: &[Expr; 4]) -> Option<Expr> {
        match self {
            Self::Operand(k) => Some(operands[*k]),
            Self::Number(c) => Some(exprs.constant(exprs.ty(operands[0]), *c)),
            Self::Apply(data, ty, args) => {
                let args: Vec<Expr> = args
                    .iter()
                    .map(|arg| arg.build(exprs, operands))
                    .collect::<Option<_>>()?;
                exprs.instruction(data, ty.unwrap_or(exprs.ty(args[args.len() / 3])), &args)
            }
        }
    }

    pub fn run(&self, operands: &[Int; 4]) -> Option<Int> {
        match self {
            Self::Operand(k) => Some(operands[*k]),
            Self::Number(c) => Some(Int::new(operands[0].ty, *c)),
            Self::Apply(data, ty, args) => {
                let mut values = [operands[0]; 3];
                for (value, arg) in values.iter_mut().zip(args) {
                    *value = arg.run(operands)?;
                }
                Some(
                    execute(
                        data,
                        ty.unwrap_or(values[args.len() / 3].ty),
                        &values[..args.len()],
                    )?
                    .0,
                )
            }
        }
    }
}

fn operands(exprs: &mut Exprs, ty: Type, c: i64, d: i64) -> [Expr; 4] {
    [
        exprs.symbol(ty, 0),
        exprs.symbol(ty, 1),
        exprs.constant(ty, c),
        exprs.constant(ty, d),
    ]
}

fn symbols(values: &[Int]) -> impl Fn(Leaf) -> Option<i64> {
    |leaf| match leaf {
        Leaf::Symbol(k) => Some(values[k as usize].bits()),
        _ => None,
    }
}

/// Checks the value, the known bits and the claim not to trap. False if it is no expression.
fn check(
    source: &str,
    tree: &Tree,
    ty: Type,
    [c, d]: [i64; 2],
    inputs: impl Iterator<Item = [i64; 2]>,
) -> bool {
    let mut exprs = Exprs::new();
    let leaves = operands(&mut exprs, ty, c, d);
    let Some(e) = tree.build(&mut exprs, &leaves) else {
        return false;
    };
    for [x, y] in inputs {
        let values = [x, y, c, d].map(|value| Int::new(ty, value));
        let found = exprs.evaluate(e, &symbols(&values));
        let context = || {
            format!(
                "{source} is {} at {ty} x={x} y={y} C={c} D={d}",
                exprs.display(e)
            )
        };
        let is_safe = |part| match exprs.kind(part) {
            Kind::Binary(op, a, b) => {
                let args = [a, b].map(|arg| {
                    Int::new(
                        exprs.ty(arg),
                        exprs.evaluate(arg, &symbols(&values)).unwrap(),
                    )
                });
                execute(
                    &InstructionData::NullAry {
                        opcode: op.opcode(),
                    },
                    args[0].ty,
                    &args,
                )
                .is_some()
            }
            _ => true,
        };
        assert!(
            exprs.can_trap(e) || exprs.all(e, &mut |part| is_safe(part)),
            "{}",
            context()
        );
        if let Some(expected) = tree.run(&values) {
            assert_eq!(
                (found, exprs.ty(e)),
                (Some(expected.bits()), expected.ty),
                "{}",
                context()
            );
            assert!(
                expected.unsigned.trailing_zeros() >= exprs.trailing_zeros(e),
                "{}",
                context()
            );
            assert_eq!(
                expected.unsigned >> (expected.ty.bits() - exprs.leading_zeros(e)),
                0,
                "{}",
                context()
            );
        }
    }
    true
}

/// At 8 bits, every value of the first operand that `source` mentions and [`some_bytes`] for the
/// second, with the edge values of any others. Then samples at each width.
fn check_rule(stride: usize, source: &str) {
    let tree = Tree::parse(source);
    let mut exhaustive = 2;
    let [xs, cs, ys, ds] =
        ["x", "C", "y", "D"].map(
            |name| match source.split([' ', ')']).any(|word| word == name) {
                true if exhaustive > 0 => {
                    exhaustive -= 1;
                    some_bytes(if exhaustive == 0 { stride } else { 1 }).collect()
                }
                true => EDGES.to_vec(),
                false => vec![0],
            },
        );
    let mut folded = false;
    for constants in cs.iter().flat_map(|&c| ds.iter().map(move |&d| [c, d])) {
        folded |= check(
            source,
            &tree,
            I8,
            constants,
            xs.iter().flat_map(|&x| ys.iter().map(move |&y| [x, y])),
        );
    }
    assert!(folded, "{source} is never an expression");
    let mut rng = Rng::with_seed(1);
    for ty in TYPES
        .into_iter()
        .filter(|&ty| ty == I8 || !source.contains(":i16"))
    {
        sample(&mut rng, source, &tree, ty, 150);
    }
}

fn sample(rng: &mut Rng, source: &str, tree: &Tree, ty: Type, rounds: usize) {
    for _ in 0..rounds {
        let mut pair = || [(); 2].map(|()| interesting(rng, ty).bits());
        check(source, tree, ty, pair(), (0..20).map(|_| pair()));
    }
}

pub const BINARY: [&str; 17] = [
    "iadd", "isub", "imul", "smin", "smax", "umin", "umax", "udiv", "urem", "sdiv", "srem", "ishl",
    "ushr", "sshr", "band", "bor", "bxor",
];

sweep!(each_operation, 7);
fn each_operation(stride: usize) {
    for op in BINARY.into_iter().chain(COMPARISONS) {
        for args in ["x C", "C x", "x x", "(ushr x 3) C", "(ishl x 2) C"] {
            check_rule(stride, &format!("({op} {args})"));
        }
        if !op.starts_with('b') {
            check_rule(stride, &format!("({op} x y)"));
        }
    }
    for op in ["ineg", "bnot", "iabs", "clz", "ctz", "bmask"] {
        check_rule(stride, &format!("({op} x)"));
    }
}

#[test]
fn constants() {
    let unary = [
        "ineg", "bnot", "iabs", "clz", "cls", "ctz", "popcnt", "bitrev", "bswap", "bmask",
    ]
    .map(|op| format!("({op} C)"));
    let others = [
        "rotl",
        "rotr",
        "umulhi",
        "smulhi",
        "uadd_overflow_trap",
        "sadd_overflow",
        "usub_overflow",
        "umul_overflow",
    ];
    let binary = BINARY
        .into_iter()
        .chain(COMPARISONS)
        .chain(others)
        .map(|op| format!("({op} C D)"));
    for source in binary
        .chain(unary)
        .chain(["(select C D 5)".into(), "(bitselect C D 85)".into()])
    {
        let (tree, mut exprs, mut rng) = (Tree::parse(&source), Exprs::new(), Rng::with_seed(2));
        let all = (0..1 << 16).map(|pair| [pair >> 8, pair].map(|c| Int::new(I8, c)));
        let some = TYPES
            .into_iter()
            .cycle()
            .take(2000)
            .map(|ty| [(); 2].map(|()| interesting(&mut rng, ty)));
        for [c, d] in all.chain(some) {
            let leaves = operands(&mut exprs, c.ty, c.bits(), d.bits());
            let found = tree
                .build(&mut exprs, &leaves)
                .map(|e| exprs.as_const(e).unwrap());
            assert_eq!(
                found,
                tree.run(&[c, c, c, d]).map(Int::bits),
                "{source} at {c:?}, {d:?}"
            );
        }
    }
}

sweep!(nested_operations, 7);
fn nested_operations(stride: usize) {
    for op in [
        "smin", "smax", "umin", "umax", "udiv", "urem", "ishl", "ushr", "sshr", "band",
    ] {
        check_rule(stride, &format!("({op} ({op} x D) C)"));
    }
    for source in [
        "(imul (iadd x C) (isub D x))",
        "(imul (iadd x y) (isub x y))",
        "(udiv (imul x C) D)",
        "(urem (imul x C) D)",
        "(band (iadd (imul (urem x 32) 3) C) D)",
        "(band (iadd (imul x C) (ishl y 2)) 7)",
        "(udiv (iadd (ishl x 2) C) 4)",
        "(bor (ishl x 4) (ushr y 4))",
        "(bxor (ishl x 5) (band y 31))",
        "(band (ishl x 4) (ushr y 4))",
        "(smin (smin x y) x)",
        "(umax y (umax x y))",
        "(sdiv x (umax y C))",
        "(sdiv x (smax y C))",
        "(ushr (umin x y) (urem x y))",
        "(band (slt x C) (ult y 9))",
        "(bor (eq x y) (sgt x 3))",
        "(bxor (ule x y) (band (ireduce:i8 y) (ireduce:i8 1)))",
        "(bxor (slt x C) (ireduce:i8 1))",
    ] {
        check_rule(stride, source);
    }
}

sweep!(selects, 7);
fn selects(stride: usize) {
    for cc in COMPARISONS {
        for source in [
            format!("(select ({cc} x y) x y)"),
            format!("(select ({cc} x y) (iadd y 5) (iadd x 5))"),
            format!("(select ({cc} x y) (isub y x) 0)"),
            format!("(select ({cc} x C) x (iadd C 1))"),
            format!("(select ({cc} C x) (isub C 1) x)"),
            format!("(select ({cc} x 0) C x)"),
            format!("(select ({cc} (isub 3 x) C) (iadd x 1) (iadd x 2))"),
            format!("({cc} (select (ult x 9) 200 3) C)"),
            format!("({cc} (iadd x C) x)"),
        ] {
            check_rule(stride, &source);
        }
    }
}

sweep!(conversions, 7);
fn conversions(stride: usize) {
    let wide = |e: &str| ["uextend", "sextend"].map(|extend| format!("({extend}:i16 {e})"));
    for (x, y) in wide("x")
        .into_iter()
        .flat_map(|x| wide("y").map(|y| (x.clone(), y)))
    {
        check_rule(stride, &format!("(ireduce:i8 (imul (iadd {x} {y}) {x}))"));
        for cc in COMPARISONS {
            check_rule(stride, &format!("({cc} {x} {y})"));
            check_rule(stride, &format!("({cc} {x} {})", y.replace('y', "C")));
        }
    }
    for x in ["x", "(ushr x 1)", "(select (slt x y) -3 4)"]
        .into_iter()
        .flat_map(wide)
    {
        for source in [
            format!("(uextend:i64 {x})"),
            format!("(sextend:i32 {x})"),
            format!("(ireduce:i32 (sextend:i64 {x}))"),
            format!("(sshr (ishl {x} 8) 8)"),
            format!("(ushr (ishl {x} 8) 8)"),
        ] {
            check_rule(stride, &source);
        }
    }
    for op in ["band", "urem", "udiv"] {
        check_rule(
            stride,
            &format!("(ireduce:i8 ({op} (sextend:i16 x) (iadd (uextend:i16 C) (uextend:i16 1))))"),
        );
    }
}

/// A tree of type `ty`, where the operands have type `base`.
pub fn random_tree(rng: &mut Rng, base: Type, ty: Type, depth: u32) -> String {
    let convert = |rng: &mut Rng, e: String, from: Type| match from.bits().cmp(&ty.bits()) {
        std::cmp::Ordering::Equal => e,
        std::cmp::Ordering::Less => {
            format!("({}extend:{ty} {e})", if rng.bool() { 'u' } else { 's' })
        }
        std::cmp::Ordering::Greater => format!("(ireduce:{ty} {e})"),
    };
    if depth == 0 || rng.u32(..8) == 0 {
        let leaf = rng
            .choice(["x", "x", "y", "y", "C", "D", "1", "4", "7", "-1"])
            .unwrap();
        return convert(rng, leaf.into(), base);
    }
    let (other, cc) = (rng.choice(TYPES).unwrap(), rng.choice(COMPARISONS).unwrap());
    let (choice, op) = (rng.u32(..10), rng.choice(BINARY).unwrap());
    let mut part = |ty| random_tree(rng, base, ty, depth - 1);
    let (e, from) = match choice {
        0 | 1 => (part(other), other),
        2 => (format!("({cc} {} {})", part(other), part(other)), I8),
        3 => (
            format!(
                "(select ({cc} {} {}) {} {})",
                part(ty),
                part(ty),
                part(ty),
                part(ty)
            ),
            ty,
        ),
        _ => (format!("({op} {} {})", part(ty), part(ty)), ty),
    };
    convert(rng, e, from)
}

#[test]
fn random_trees() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..15_000 {
        let [base, ty] = [(); 2].map(|()| rng.choice(TYPES).unwrap());
        let source = random_tree(&mut rng, base, ty, 3);
        sample(&mut rng, &source, &Tree::parse(&source), base, 3);
    }
}

#[test]
fn overflow_and_trap_conditions() {
    use Opcode::*;
    let mut rng = Rng::with_seed(4);
    for opcode in [
        UaddOverflow,
        SaddOverflow,
        UsubOverflow,
        SsubOverflow,
        UmulOverflow,
        SmulOverflow,
        UaddOverflowTrap,
        Udiv,
        Urem,
        Sdiv,
        Srem,
    ] {
        let mut exprs = Exprs::new();
        let all = (0..1 << 16).map(|pair| [pair >> 8, pair].map(|c| Int::new(I8, c)));
        let some = TYPES
            .into_iter()
            .cycle()
            .take(4000)
            .map(|ty| [(); 2].map(|()| interesting(&mut rng, ty)));
        for values in all
            .chain(some)
            .filter(|values| opcode != SmulOverflow || values[0].ty != I64)
        {
            let [x, y, c, d] =
                operands(&mut exprs, values[0].ty, values[0].bits(), values[1].bits());
            let outcome = execute(&InstructionData::NullAry { opcode }, values[0].ty, &values);
            for [a, b] in [[x, y], [c, y], [x, d]] {
                let cond = if opcode.can_trap() {
                    exprs.trap_condition(opcode, &[a, b])
                } else {
                    exprs.overflow_condition(opcode, a, b)
                };
                let found = exprs.evaluate_cond(cond.unwrap(), &symbols(&values));
                assert_eq!(
                    found,
                    Some(outcome.is_none_or(|outcome| outcome.1)),
                    "{opcode} on {values:?}"
                );
            }
        }
    }
}

#[test]
fn spellings_meet() {
    for spellings in [
        &[
            "(imul x 8)",
            "(ishl x 3)",
            "(ishl x 35)",
            "(ineg (imul -8 x))",
            "(isub (ishl x 4) (imul x 8))",
        ][..],
        &[
            "(iadd (ishl x 2) 3)",
            "(bor (imul x 4) 3)",
            "(bxor 3 (ishl x 2))",
        ],
        &[
            "(imul (iadd x 1) (iadd y 1))",
            "(iadd (iadd y (imul y x)) (isub x -1))",
        ],
        &[
            "(band x 255)",
            "(urem x 256)",
            "(uextend:i32 (ireduce:i8 x))",
            "(ushr (ishl x 24) 24)",
        ],
        &["(sextend:i32 (ireduce:i16 x))", "(sshr (ishl x 16) 16)"],
        &["(band x -4)", "(imul (udiv x 4) 4)", "(ishl (ushr x 2) 2)"],
        &[
            "(smin x y)",
            "(smin y x)",
            "(select (slt x y) x y)",
            "(select (sge x y) y x)",
            "(select (sle y x) y x)",
        ],
        &[
            "(umax x 1)",
            "(select (eq x 0) 1 x)",
            "(select x x 1)",
            "(select (ugt x 1) x 1)",
        ],
        &[
            "(slt x 5)",
            "(sle x 4)",
            "(sgt 5 x)",
            "(eq (uextend:i32 (sge x 5)) 0)",
        ],
        &["(bnot x)", "(bxor x -1)", "(isub -1 x)"],
    ] {
        let mut exprs = Exprs::new();
        let leaves = operands(&mut exprs, I32, 0, 0);
        let built: Vec<Expr> = spellings
            .iter()
            .map(|source| Tree::parse(source).build(&mut exprs, &leaves).unwrap())
            .collect();
        assert!(built.iter().all(|&e| e == built[0]), "{spellings:?}");
    }
}

#[test]
fn a_spectre_guard_is_never_folded() {
    let mut exprs = Exprs::new();
    let leaves = operands(&mut exprs, I64, 1, 2);
    for source in [
        "(select_spectre_guard x C y)",
        "(select_spectre_guard C D D)",
    ] {
        assert_eq!(Tree::parse(source).build(&mut exprs, &leaves), None);
    }
}

#[test]
fn a_division_that_can_trap_says_so() {
    let mut exprs = Exprs::new();
    let leaves = operands(&mut exprs, I32, 0, 0);
    for (source, traps) in [
        ("(udiv 0 x)", true),
        ("(urem x x)", true),
        ("(sdiv x -1)", true),
        ("(srem x 0)", true),
        ("(sdiv x 3)", false),
        ("(udiv x (umax y 1))", false),
    ] {
        let e = Tree::parse(source).build(&mut exprs, &leaves).unwrap();
        assert_eq!(exprs.can_trap(e), traps, "{source}");
    }
}

/// Against Pascal's triangle, far enough for the iteration number to wrap in 8 bits.
#[test]
fn binomials() {
    let l = Loop::from_u32(0);
    for ty in TYPES {
        let mut exprs = Exprs::new();
        let (n, zero, one) = (
            exprs.symbol(ty, 0),
            exprs.constant(ty, 0),
            exprs.constant(ty, 1),
        );
        let counters: Vec<Expr> = (0..=8)
            .map(|k| exprs.recurrence(l, &[vec![zero; k], vec![one]].concat()))
            .collect();
        let mut row = [1i64, 0, 0, 0, 0, 0, 0, 0, 0];
        for i in 0..1100 {
            let leaf = |_| Some(i);
            let at = exprs.constant(I32, i);
            for (k, &counter) in counters.iter().enumerate() {
                let expected = Some(Int::new(ty, row[k]).bits());
                let substituted = exprs.at_iteration(counter, l, at).unwrap();
                assert_eq!(
                    (exprs.evaluate(counter, &leaf), exprs.as_const(substituted)),
                    (expected, expected),
                    "C({i}, {k})"
                );
                if Int::new(ty, i).unsigned == i.into() {
                    let (constant, factors) = exprs.choose_factors(n, k as u32);
                    let product = factors.iter().fold(constant, |product, &f| {
                        product.wrapping_mul(exprs.evaluate(f, &leaf).unwrap())
                    });
                    assert_eq!(
                        Some(Int::new(ty, product).bits()),
                        expected,
                        "factors of C({i}, {k})"
                    );
                }
                for (j, &other) in counters.iter().enumerate().take(k + 1) {
                    let product = exprs.mul(counter, other);
                    assert_eq!(
                        exprs.evaluate(product, &leaf),
                        Some(Int::new(ty, row[k].wrapping_mul(row[j])).bits())
                    );
                }
            }
            (1..row.len())
                .rev()
                .for_each(|k| row[k] = row[k].wrapping_add(row[k - 1]));
        }
    }
}

sweep!(geometric_sequences, 7);
fn geometric_sequences(stride: usize) {
    let (l, mut rng) = (Loop::from_u32(0), Rng::with_seed(5));
    for (op, opcode) in [
        (Scaling::Mul, Opcode::Imul),
        (Scaling::Udiv, Opcode::Udiv),
        (Scaling::Ushr, Opcode::Ushr),
        (Scaling::Sshr, Opcode::Sshr),
    ] {
        let all = (0..256).map(|by| {
            (
                Int::new(I8, by),
                some_bytes(stride)
                    .map(|start| Int::new(I8, start))
                    .collect::<Vec<_>>(),
            )
        });
        let some = TYPES.into_iter().cycle().take(200).map(|ty| {
            (
                interesting(&mut rng, ty),
                (0..8).map(|_| interesting(&mut rng, ty)).collect(),
            )
        });
        for (by, starts) in all
            .chain(some)
            .filter(|(by, _)| op != Scaling::Udiv || by.unsigned > 1)
        {
            let mut exprs = Exprs::new();
            let [x, y, c, _] = operands(&mut exprs, by.ty, by.bits(), 0);
            let (i, n) = (exprs.iteration(I64, l), exprs.symbol(I8, 2));
            let forms = [(c, i), (c, n), (if op == Scaling::Udiv { c } else { y }, n)]
                .map(|(by, times)| exprs.geometric(op, x, by, times));
            assert!(
                matches!(op, Scaling::Mul | Scaling::Udiv)
                    || !matches!(exprs.kind(forms[2]), Kind::Geometric { .. })
            );
            let checked = [0, 1, 2, 3, 7, 8, 9, 32, 64, 70];
            let counts = checked.map(|times| exprs.constant(I32, times));
            let fixed = counts.map(|times| exprs.geometric(op, x, c, times));
            for start in starts {
                let mut value = start;
                for times in 0..=70 {
                    if let Some(k) = checked.iter().position(|&checked| checked == times) {
                        let leaf = |leaf| {
                            Some(match leaf {
                                Leaf::Symbol(0) => start.bits(),
                                Leaf::Symbol(1) => by.bits(),
                                _ => times,
                            })
                        };
                        for e in forms.into_iter().chain([fixed[k]]) {
                            assert_eq!(
                                exprs.evaluate(e, &leaf),
                                Some(value.bits()),
                                "{} at {start:?} {by:?} {times}",
                                exprs.display(e)
                            );
                        }
                    }
                    value = execute(&InstructionData::NullAry { opcode }, by.ty, &[value, by])
                        .unwrap()
                        .0;
                }
            }
        }
    }
}
