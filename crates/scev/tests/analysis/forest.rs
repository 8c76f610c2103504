//! The loop forest against its definition, and exits in control flow that front ends rarely make.

use std::collections::BTreeSet;

use clif_loopopt_check::Tested;
use clif_scev::{ExitKind, NoCount, Scev};
use cranelift_codegen::ir::Block;
use fastrand::Rng;

use crate::support::{analyze, first_loop, parse, run, v};

/// The blocks reached from `start` by one or more steps.
fn reach(start: Block, next: impl Fn(Block) -> Vec<Block>) -> BTreeSet<Block> {
    let (mut seen, mut work) = (BTreeSet::new(), next(start));
    while let Some(block) = work.pop() {
        if seen.insert(block) {
            work.extend(next(block));
        }
    }
    seen
}

fn check_against_definition(scev: &Scev) {
    let (cfg, domtree, loops) = (scev.cfg(), scev.domtree(), scev.loops());
    let preds = |block| {
        Vec::from_iter(
            cfg.pred_iter(block)
                .map(|pred| pred.block)
                .filter(|&pred| domtree.is_reachable(pred)),
        )
    };
    for header in scev.func().layout.blocks() {
        let latches: BTreeSet<Block> = preds(header)
            .into_iter()
            .filter(|&pred| domtree.block_dominates(header, pred))
            .collect();
        let Some(l) = loops.headed_by(header) else {
            assert!(latches.is_empty());
            continue;
        };
        assert_eq!(loops.latches(l).len(), latches.len());
        let body = reach(header, |block| {
            if block == header {
                latches.iter().copied().collect()
            } else {
                preds(block)
            }
        });
        assert_eq!(BTreeSet::from_iter(loops.blocks(l).iter().copied()), body);
        assert!(
            scev.func()
                .layout
                .blocks()
                .all(|block| loops.contains(l, block) == body.contains(&block))
        );
        assert!(
            body.iter().all(|&block| loops.innermost(block) >= Some(l))
                && loops.blocks(l)[0] == header
        );

        let forward = |from| {
            Vec::from_iter(
                cfg.succ_iter(from)
                    .filter(|&to| body.contains(&to) && !domtree.block_dominates(to, from)),
            )
        };
        assert_eq!(
            loops.is_irreducible(l),
            body.iter()
                .any(|&block| reach(block, forward).contains(&block))
        );
        for (position, &block) in loops
            .blocks(l)
            .iter()
            .enumerate()
            .filter(|_| !loops.is_irreducible(l))
        {
            assert!(
                forward(block)
                    .iter()
                    .all(|to| loops.blocks(l)[position..].contains(to))
            );
        }
        let around: Vec<_> = loops
            .loops()
            .filter(|&outer| outer != l && loops.contains(outer, header))
            .collect();
        assert_eq!(
            (loops.parent(l), loops.depth(l)),
            (around.last().copied(), around.len() as u32 + 1)
        );
        assert!(
            loops
                .parent(l)
                .is_none_or(|parent| parent < l && loops.children(parent).contains(&l))
        );
    }
}

sweep!(random_graphs, 4);
/// Every block takes a counter and a limit, so that any edge is valid.
fn random_graphs(stride: usize) {
    let (mut rng, mut tested) = (Rng::with_seed(1), Tested::default());
    for _ in 0..4000 / stride {
        let blocks = rng.u32(1..9);
        let mut text = String::from(
            "function %f(i32, i32) {\nblock0(v0: i32, v1: i32):\nv2 = iconst.i32 1\njump block1(v0, v1)\n",
        );
        for b in 1..=blocks {
            let [x, y, z] = [(); 3].map(|()| {
                let target = if rng.bool() {
                    b % blocks + 1
                } else {
                    rng.u32(1..=blocks)
                };
                format!(
                    "block{target}(v{b}{}, v{b}{})",
                    rng.choice([0, 2, 2, 2]).unwrap(),
                    rng.choice([1, 1, 1, 1, 0]).unwrap()
                )
            });
            text += &format!(
                "block{b}(v{b}0: i32, v{b}1: i32):\nv{b}2 = iadd v{b}0, v2\nv{b}3 = icmp ult v{b}0, v{b}1\n"
            );
            text += &match rng.u32(..8) {
                0 => "return\n".into(),
                1 | 2 => format!("jump {x}\n"),
                3 => format!("br_table v{b}0, {x}, [{y}, {z}]\n"),
                _ => format!("brif v{b}3, {x}, {y}\n"),
            };
        }
        let func = parse(&(text + "}"));
        analyze(&func, |scev| check_against_definition(scev));
        run(&func, &mut rng, 6, 60, &mut tested);
    }
    assert!(tested.counts > 500 / stride, "{tested:?}");
}

#[test]
fn a_spectre_guard_is_an_exit_but_no_fact() {
    let func = parse(
        "function %f(i64, i64) {
        block0(v0: i64, v1: i64):
            v2 = iconst.i64 0
            jump block1(v2)
        block1(v3: i64):
            v4 = icmp uge v3, v1
            v5 = iadd v0, v3
            v6 = select_spectre_guard v4, v2, v5
            v7 = load.i8 v6
            v8 = iconst.i64 1
            v9 = iadd v3, v8
            jump block1(v9)
        }",
    );
    analyze(&func, |scev| {
        let l = first_loop(scev);
        assert_eq!(
            Vec::from_iter(scev.exits(l).iter().map(|exit| exit.kind)),
            [ExitKind::SpectreGuard]
        );
        assert_eq!(
            Some(scev.backedges_with_traps(l).unwrap().backedges),
            scev.expr(v(1))
        );
        assert_eq!((scev.max_backedges(l), scev.is_finite(l)), (None, false));
        let address = scev.closed_form(v(6)).unwrap();
        assert_eq!(scev.display(address).to_string(), "v6");
    });
}

#[test]
fn exceptions_wide_integers_vectors_and_dead_code() {
    let func = parse(
        "function %f(i128, i32x4, i64) tail {
            sig0 = () -> i64 tail
            fn0 = %g() -> i64 tail
        block0(v0: i128, v1: i32x4, v2: i64):
            jump block1(v0, v1, v2, v2)
        block1(v3: i128, v4: i32x4, v5: i64, v6: i64):
            v7 = iadd v3, v0
            v8 = iadd v4, v1
            v9 = ireduce.i64 v7
            v10 = udiv v7, v0
            v11 = select v7, v9, v5
            v12 = iadd v6, v2
            brif v10, block2, block3(v11)
        block2:
            try_call fn0(), sig0, block1(v7, v8, ret0, v12), [default: block3(exn0)]
        block3(v13: i64):
            return
        block4(v14: i64):
            v15 = iadd v14, v16
            v16 = iadd v15, v15
            jump block4(v16)
        }",
    );
    analyze(&func, |scev| {
        let l = first_loop(scev);
        assert!(
            scev.exits(l)
                .into_iter()
                .map(|exit| scev.exit_count(l, exit))
                .eq([
                    Err(NoCount::NotAComparison),
                    Err(NoCount::NotAComparison),
                    Err(NoCount::NotAComparison)
                ])
        );
        let forms = [3, 4, 5, 6, 11, 13, 15].map(|value| {
            scev.closed_form(v(value))
                .map_or_else(String::new, |e| scev.display(e).to_string())
        });
        assert_eq!(
            forms,
            ["", "", "v5", "{v2,+,v2}<block1>", "v11", "v13", "v15"]
        );
    });
}

#[test]
fn the_report() {
    let source = "(set i 0) (while (slt i n) (trap (uge i len)) (add s i) (add i 1))";
    let expected = "\
function u0:0
  loop block1: depth 1, latch block3
    exit block1 -> block2 when {0,+,1}<block1> >=s v1
      after: smax(v1, 0), at most 2147483647
    exit block3 by trapnz when {0,+,1}<block1> >=u v2
      after: v2, at most 4294967295
    trip count (back edges): umin(v2, smax(v1, 0))
    max trip count (back edges): 2147483647
    v5 = {0,+,1}<block1>
    v5 on exit: smax(v1, 0)
    v6 = v1
    v16 = v2
    v17 = {v3,+,0,+,1}<block1>
    v17 on exit: v3 + choose(smax(v1, 0), 2)
    v7 = ({0,+,1}<block1> <s v1 ? 1 : 0)
    v10 = ({0,+,1}<block1> <u v2 ? 0 : 1)
    v12 = {v3,+,1,+,1}<block1>
    v14 = {1,+,1}<block1>
";
    assert_eq!(
        clif_scev::report(&crate::support::compile(cranelift_codegen::ir::types::I32, source).func)
            .to_string(),
        expected
    );
}
