//! Range rules, proofs and fact-driven folds, against every 8-bit input that the assumptions allow.

use clif_scev::{Cond, Leaf, Scope};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::I8;
use fastrand::Rng;

use crate::folds::{BINARY, Tree, random_tree};
use crate::reference::Int;
use crate::support::{COMPARISONS, TYPES, analyze, compile, interesting};

/// Checks what is claimed of each of `subjects` under `assumptions`. Returns how many claims said
/// something, about inputs that exist.
fn check(
    ty: Type,
    [c, d]: [Int; 2],
    assumptions: &[String],
    subjects: &[String],
    inputs: &[[Int; 2]],
) -> usize {
    let func = compile(ty, "").func;
    analyze(&func, |scev| {
        let exprs = &mut scev.exprs;
        let leaves = [
            exprs.symbol(ty, 0),
            exprs.symbol(ty, 1),
            exprs.constant(ty, c.bits()),
            exprs.constant(ty, d.bits()),
        ];
        let trees: Vec<Tree> = assumptions
            .iter()
            .map(|source| Tree::parse(source))
            .collect();
        let conds: Vec<Cond> = trees
            .iter()
            .filter_map(|tree| tree.build(exprs, &leaves).map(|e| exprs.truth(e)))
            .collect();
        let scope = Scope::at(func.layout.entry_block().unwrap()).assuming(conds);
        let allowed = |values: &[Int; 4]| {
            trees
                .iter()
                .all(|tree| tree.run(values).is_some_and(|holds| holds.unsigned != 0))
        };
        let inputs: Vec<[Int; 4]> = inputs
            .iter()
            .map(|&[x, y]| [x, y, c, d])
            .filter(allowed)
            .collect();
        let mut informative = 0;
        for source in subjects {
            let tree = Tree::parse(source);
            let Some(e) = tree.build(&mut scev.exprs, &leaves) else {
                continue;
            };
            let (signed, unsigned, simplified) = (
                scev.signed_range(e, &scope),
                scev.unsigned_range(e, &scope),
                scev.simplify(e, &scope),
            );
            let truth = scev.exprs.truth(e);
            let known =
                [false, true].map(|outcome| scev.is_known(truth.with_outcome(outcome), &scope));
            informative += usize::from(
                !inputs.is_empty() && (simplified != e || known.contains(&true) || unsigned.0 > 0),
            );
            for values in &inputs {
                let leaf = |leaf| Some(values[usize::from(leaf == Leaf::Symbol(1))].bits());
                // The claims must hold where a division traps too, of the value that it then has.
                let actual = tree.run(values).unwrap_or_else(|| {
                    Int::new(scev.exprs.ty(e), scev.exprs.evaluate(e, &leaf).unwrap())
                });
                assert!(
                    (signed.0..=signed.1).contains(&actual.bits())
                        && (unsigned.0..=unsigned.1).contains(&(actual.unsigned as u64))
                        && !known[usize::from(actual.unsigned == 0)]
                        && scev.exprs.evaluate(simplified, &leaf) == Some(actual.bits()),
                    "{source} is {actual:?} at {values:?} under {assumptions:?}: {signed:?}, {unsigned:?}, {known:?}, {}",
                    scev.display(simplified),
                );
            }
        }
        informative
    })
}

fn all_pairs() -> Vec<[Int; 2]> {
    (0..1 << 16)
        .map(|pair| [pair >> 8, pair].map(|c| Int::new(I8, c)))
        .collect()
}

/// `name` lies on an arc of the type, which may pass either of its ends.
fn on_arc(rng: &mut Rng, name: &str) -> String {
    let longest = rng.choice([1, 4, 16, 150]).unwrap();
    format!(
        "(ule (isub {name} {}) {})",
        interesting(rng, I8).bits(),
        rng.u32(..=longest)
    )
}

sweep!(each_range_rule, 3);
fn each_range_rule(stride: usize) {
    let mut subjects: Vec<String> = BINARY
        .iter()
        .chain(&COMPARISONS)
        .map(|op| format!("({op} x y)"))
        .collect();
    for e in [
        "x",
        "(iadd x y)",
        "(isub (imul x C) y)",
        "(imul x y)",
        "(iadd x D)",
    ] {
        subjects.extend(
            ["uextend:i16", "sextend:i32", "clz", "ctz", "iabs", "ineg"]
                .map(|op| format!("({op} {e})")),
        );
    }
    let others = [
        "(uextend:i16 (ireduce:i8 (udiv (sextend:i16 x) (uextend:i16 y))))",
        "(select (eq x 3) y C)",
        "(ishl x 3)",
        "(band x -4)",
        "(sshr x 2)",
    ];
    subjects.extend(others.map(String::from));
    let (mut rng, inputs) = (Rng::with_seed(1), all_pairs());
    let mut informative = 0;
    for _ in 0..300 / stride {
        let constants = [(); 2].map(|()| interesting(&mut rng, I8));
        informative += check(
            I8,
            constants,
            &[on_arc(&mut rng, "x"), on_arc(&mut rng, "y")],
            &subjects,
            &inputs,
        );
    }
    assert!(informative > 5000 / stride, "{informative}");
}

#[test]
fn each_comparison_with_each_constant() {
    let inputs: Vec<[Int; 2]> = (0..256).map(|x| [Int::new(I8, x); 2]).collect();
    let subjects = [
        "x",
        "(iadd x 1)",
        "(isub x 100)",
        "(sextend:i16 (iadd x 1))",
        "(uextend:i16 (isub x 1))",
    ]
    .map(String::from);
    for (cc, c) in COMPARISONS
        .into_iter()
        .flat_map(|cc| (0..256).map(move |c| (cc, Int::new(I8, c))))
    {
        for fact in [format!("({cc} x C)"), format!("({cc} C (iadd x 3))")] {
            check(I8, [c; 2], &[fact], &subjects, &inputs);
        }
    }
}

sweep!(proofs_from_relations, 4);
fn proofs_from_relations(stride: usize) {
    let sides = [
        "x",
        "y",
        "x",
        "y",
        "(iadd x 1)",
        "(iadd y 1)",
        "(isub x 1)",
        "(isub y 2)",
        "(iadd x C)",
        "C",
        "D",
        "0",
        "(isub y x)",
        "(smin x y)",
        "(umin x C)",
        "(smax y D)",
        "(umax x y)",
        "(urem x y)",
        "(srem x y)",
        "(udiv x 3)",
        "(band y -4)",
        "(ushr x y)",
        "(select (slt x 0) y x)",
    ];
    let (mut rng, pairs, mut informative) = (Rng::with_seed(2), all_pairs(), 0);
    let relation = |rng: &mut Rng, ty| {
        let [a, b] = [(); 2].map(|()| rng.choice(sides).unwrap());
        let (cc, extend) = (
            rng.choice(COMPARISONS).unwrap(),
            rng.choice(["uextend:i16", "sextend:i16"]).unwrap(),
        );
        match rng.u32(..6) {
            0 if ty == I8 => format!("({cc} (iadd ({extend} {a}) (sextend:i16 D)) ({extend} {b}))"),
            _ => format!("({cc} {a} {b})"),
        }
    };
    for round in 0..6000 / stride {
        let ty = TYPES[round % 4];
        let mut pair = || [(); 2].map(|()| interesting(&mut rng, ty));
        let (constants, some) = (pair(), Vec::from_iter((0..400).map(|_| pair())));
        let mut assumptions: Vec<String> =
            (0..rng.u32(1..4)).map(|_| relation(&mut rng, ty)).collect();
        if let [a, b] = &assumptions[..] {
            assumptions = vec![format!(
                "({} {a} {b})",
                rng.choice(["band", "band", "bor"]).unwrap()
            )];
        }
        let subjects: Vec<String> = (0..12).map(|_| relation(&mut rng, ty)).collect();
        informative += check(
            ty,
            constants,
            &assumptions,
            &subjects,
            if round % 200 == 0 { &pairs } else { &some },
        );
    }
    assert!(informative > 5000 / stride, "{informative}");
}

#[test]
fn random_trees_at_every_width() {
    let (mut rng, mut informative) = (Rng::with_seed(3), 0);
    for ty in TYPES.into_iter().cycle().take(3000) {
        let mut pair = || [(); 2].map(|()| interesting(&mut rng, ty));
        let (constants, inputs) = (pair(), Vec::from_iter((0..150).map(|_| pair())));
        let assumptions =
            ["x C", "y D"].map(|args| format!("({} {args})", rng.choice(COMPARISONS).unwrap()));
        let subjects = TYPES.map(|result| random_tree(&mut rng, ty, result, 3));
        informative += check(ty, constants, &assumptions, &subjects, &inputs);
    }
    assert!(informative > 2000, "{informative}");
}
