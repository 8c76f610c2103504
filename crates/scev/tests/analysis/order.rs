//! Answers do not depend on what was asked before.

use clif_scev::{Count, Expr, NoCount, Scev, Scope};
use cranelift_codegen::ir::Function;
use fastrand::Rng;

use crate::generate;
use crate::support::{analyze, compile};

type Question<T = String> = Box<dyn Fn(&mut Scev) -> T>;

fn show_count(scev: &Scev, count: Result<Count, NoCount>) -> String {
    let show = |count: Count| {
        let assumptions: Vec<String> = count
            .assumptions
            .iter()
            .map(|&cond| scev.display_cond(cond).to_string())
            .collect();
        (
            scev.display(count.backedges).to_string(),
            assumptions,
            count.never_otherwise,
        )
    };
    format!("{:?}", count.map(show))
}

/// Expressions are compared as text, which also pins the order of their operands.
fn questions(func: &Function) -> Vec<Question> {
    let mut questions: Vec<Question> = Vec::new();
    let mut expression = |ask: Question<Option<Expr>>| {
        questions.push(Box::new(move |scev| {
            ask(scev).map_or_else(String::new, |e| scev.display(e).to_string())
        }));
    };
    let mut others: Vec<Question> = Vec::new();
    analyze(func, |scev| {
        let loops = scev.loops();
        for &block in loops.all_blocks() {
            for value in func
                .layout
                .block_insts(block)
                .flat_map(|inst| func.dfg.inst_values(inst))
            {
                expression(Box::new(move |scev| scev.expr(value)));
                expression(Box::new(move |scev| scev.value_at(value, block)));
                others.push(Box::new(move |scev| {
                    let (e, scope) = (scev.expr(value).unwrap(), Scope::at(block));
                    let cond = scev.exprs.truth(e);
                    format!(
                        "{:?}",
                        (
                            scev.signed_range(e, &scope),
                            scev.unsigned_range(e, &scope),
                            scev.is_known(cond, &scope)
                        )
                    )
                }));
            }
        }
        for l in loops.loops() {
            for &param in func.dfg.block_params(loops.header(l)) {
                expression(Box::new(move |scev| scev.exit_value(l, param)));
                for modulus in [3, 5, u32::MAX] {
                    expression(Box::new(move |scev| {
                        scev.step(param, &|block| block.as_u32() % modulus == 2)
                    }));
                }
            }
            others.push(Box::new(move |scev| {
                format!("{:?}", (scev.max_backedges(l), scev.is_finite(l)))
            }));
            for exit in scev.exits(l).into_iter().map(Some).chain([None]) {
                others.push(Box::new(move |scev| {
                    let count = match exit {
                        Some(exit) => scev.exit_count(l, exit),
                        None => scev.backedges(l),
                    };
                    show_count(scev, count)
                }));
            }
        }
    });
    questions.extend(others);
    questions
}

#[test]
fn shuffled_cold_and_warm() {
    for seed in 0..400 {
        let ((ty, source), mut rng) = (generate::program(seed), Rng::with_seed(seed));
        let func = compile(ty, &source).func;
        let questions = questions(&func);
        let expected: Vec<String> = analyze(&func, |scev| {
            questions.iter().map(|ask| ask(scev)).collect()
        });
        let mut order: Vec<usize> = (0..questions.len()).collect();
        // Every question twice in one analysis, then a few as the first of their own.
        for (rounds, length) in [(2, order.len()); 2].into_iter().chain([(1, 1); 15]) {
            analyze(&func, |scev| {
                for _ in 0..rounds {
                    rng.shuffle(&mut order);
                    for &k in &order[..length] {
                        assert_eq!(
                            questions[k](scev),
                            expected[k],
                            "seed {seed}, question {k}: {ty} {source}"
                        );
                    }
                }
            });
        }
    }
}
