//! Closing and cleaning, on written and on random control flow.

use super::*;
use crate::Effort;
use crate::budget::Budget;
use crate::testing::{parse, verify};
use clif_scev::Loop;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{ValueLabelAssignments, types};
use std::fmt::Write;

/// Any control flow, in which each block stores and passes on values of its dominators.
fn random_function(rng: &mut fastrand::Rng) -> Function {
    let count = rng.usize(2..14);
    let mut text = String::from("function %f(i32) {\nsig0 = () -> i32 tail\nfn0 = %g sig0\n");
    for b in 0..count {
        let mut to = || format!("block{}(v{b})", rng.usize(1..count));
        let (x, y, z) = (to(), to(), to());
        let end = match rng.u8(..10) {
            0 if b > 0 => "return".to_owned(),
            0..=2 => format!("jump {x}"),
            3 => format!("br_table v{b}, {x}, [{y}, {z}, {x}]"),
            4 => format!(
                "try_call fn0(), sig0, {}, [ context v{b}, default: {y} ]",
                x.replace(&format!("v{b}"), "ret0")
            ),
            _ => format!("brif v{b}, {x}, {y}"),
        };
        let (sum, alias) = (b + 100, b + 200);
        writeln!(text, "block{b}(v{b}: i32):\nv{sum} = iadd v{b}, v{b}").unwrap();
        writeln!(text, "v{alias} -> v{sum}\ntrapz v{b}, user1\n{end}").unwrap();
    }
    let mut func = parse(&(text + "}"));
    let structure = Structure::new(&func);
    let Structure { domtree, .. } = &structure;
    for block in func.layout.blocks().collect::<Vec<_>>() {
        let above: Vec<_> = std::iter::successors(domtree.idom(block), |&b| domtree.idom(b))
            .flat_map(|b| [0, 100, 200].map(|base| Value::from_u32(base + b.as_u32())))
            .collect();
        for inst in func.layout.block_insts(block).collect::<Vec<_>>() {
            (func.dfg).map_inst_values(inst, |v| rng.choice(&above).copied().unwrap_or(v));
        }
    }
    verify(&func);
    func
}

/// The original value that `value` stands for, after checking that all its edges agree.
fn origin(func: &Function, cfg: &ControlFlowGraph, old_values: usize, value: Value) -> Value {
    let (mut seen, mut pending, mut origins) = (EntitySet::new(), vec![value], Vec::new());
    while let Some(value) = pending.pop() {
        if (value.as_u32() as usize) < old_values {
            origins.push(func.dfg.resolve_aliases(value));
        } else if let (true, ValueDef::Param(block, i)) =
            (seen.insert(value), func.dfg.value_def(value))
        {
            let pool = &func.dfg.value_lists;
            let all = cfg.pred_iter(block).flat_map(|p| edges(&func.dfg, p.inst));
            let entering = all.filter(|edge| edge.block(pool) == block);
            pending.extend(entering.map(|e| e.args(pool).nth(i).unwrap().as_value().unwrap()));
        }
    }
    origins.dedup();
    assert_eq!(origins.len(), 1, "{value} in {func}");
    origins[0]
}

#[test]
fn closes_random_control_flow() {
    let mut added = 0;
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let before = random_function(&mut rng);
        let structure = Structure::new(&before);
        let loops = &structure.loops;
        let mask = rng.u32(..) | rng.u32(..);
        let wanted = |l: Loop| mask >> loops.header(l).as_u32() & 1 != 0;
        let mut func = before.clone();
        let budget = Budget::new(&func, Effort::Balanced);
        let closed = close_loops(&mut func, &structure, &budget, &wanted);
        verify(&func);
        added += func.dfg.num_values() - before.dfg.num_values();

        for &block in structure.domtree.cfg_postorder() {
            for inst in func.layout.block_insts(block) {
                for l in loops.loops().filter(|&l| wanted(l)) {
                    let inside = |v| loops.contains(l, defining_block(&func, v).unwrap());
                    let escapes = func.dfg.inst_values(inst).any(inside);
                    assert!(closed.holds_for(l) && (loops.contains(l, block) || !escapes));
                }
                for (&new, &old) in
                    (func.dfg.inst_args(inst).iter()).zip(before.dfg.inst_args(inst))
                {
                    let origin = origin(&func, &structure.cfg, before.dfg.num_values(), new);
                    assert_eq!(origin, before.dfg.resolve_aliases(old));
                }
            }
        }
        let mut cleaned = func.clone();
        clean(&mut cleaned);
        verify(&cleaned);

        closed.undo(&mut func);
        assert_eq!(func.to_string(), before.to_string(), "seed {seed}");
    }
    assert!(added > 1000, "{added}");
}

#[test]
fn closing_keeps_labels_and_splits_shared_tables() {
    let mut func = parse(
        "function %f(i32) -> i32 {
        block0(v0: i32):
            jump block1
        block1:
            v1 = iadd v0, v0
            brif v1, block2, block3
        block2:
            br_table v0, block1, [block4]
        block3:
            br_table v0, block1, [block4]
        block4:
            return v1
        }",
    );
    let branch = |b| func.layout.last_inst(Block::from_u32(b)).unwrap();
    let (first, second) = (branch(2), branch(3));
    func.dfg.insts[second] = func.dfg.insts[first];
    let label = (Value::from_u32(1), ValueLabelAssignments::Starts(vec![]));
    func.dfg.values_labels = Some([label].into());

    let structure = Structure::new(&func);
    let budget = Budget::new(&func, Effort::Balanced);
    let closed = close_loops(&mut func, &structure, &budget, &|_| true);
    verify(&func);
    let param = func.dfg.block_params(Block::from_u32(4))[0];
    assert_eq!(func.dfg.value_type(param), types::I32);
    assert!(
        func.dfg
            .values_labels
            .as_ref()
            .unwrap()
            .contains_key(&param)
    );
    closed.undo(&mut func);
    assert_eq!(func.dfg.values_labels.as_ref().unwrap().len(), 1);
}

#[test]
fn closing_gives_up_on_a_quadratic_result() {
    // Each loop exits straight into the next, and the last block uses a value of every one.
    let count = 1000;
    let mut text = String::from("function %f(i32) {\nblock0(v0: i32):\njump block1\n");
    for b in 1..count {
        writeln!(text, "block{b}:\nv{b} = ineg v0").unwrap();
        writeln!(text, "brif v0, block{b}, block{}", b + 1).unwrap();
    }
    writeln!(text, "block{count}:").unwrap();
    (1..count).for_each(|b| writeln!(text, "trapz v{b}, user1").unwrap());
    let mut func = parse(&(text + "return\n}"));
    let structure = Structure::new(&func);
    let loops = &structure.loops;
    let budget = Budget::new(&func, Effort::Balanced);
    let closed = close_loops(&mut func, &structure, &budget, &|_| true);
    verify(&func);
    assert!(budget.fits(&func));
    assert!(!loops.loops().all(|l| closed.holds_for(l)));
}

#[test]
fn cleans_dead_cycles_and_keeps_effects() {
    let mut func = parse(
        "function %f(i64, i32, i32) {
        block0(v0: i64, v1: i32, v2: i32):
            v3 = iconst.i32 1
            v4 = iconst.i32 -1
            v5 = udiv v1, v4
            v6 = sdiv v1, v4
            v7 = load.i32 notrap v0
            v8 = load.i32 notrap readonly can_move v0
            trapz v3, user1
            br_table v3, block3, [block3, block1(v3, v1)]
        block1(v10: i32, v11: i32):
            v12 = iadd v10, v3
            v13 = iadd v11, v4
            brif v13, block1(v12, v13), block2
        block2:
            brif v3, block4, block3
        block3:
            trap user2
        block4:
            return
        }",
    );
    clean(&mut func);
    verify(&func);
    let expected = parse(
        "function %f(i64, i32, i32) {
        block0(v0: i64, v1: i32, v2: i32):
            v4 = iconst.i32 -1
            v6 = sdiv v1, v4
            v7 = load.i32 notrap v0
            jump block1(v1)
        block1(v11: i32):
            v13 = iadd v11, v4
            brif v13, block1(v13), block2
        block2:
            jump block4
        block4:
            return
        }",
    );
    assert_eq!(func.to_string(), expected.to_string());
}
