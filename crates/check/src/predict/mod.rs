//! Asks the analysis what it knows of a function, as claims that a run can refute.

mod memory;
mod watch;

use clif_scev::{Cond, Count, Exit, ExitKind, Expr, Kind, Loop, LoopForest, NoCount, Scev, Scope};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Value, ValueDef};

use crate::fault::{self, Fault};
use crate::model::Model;
use crate::subject::Input;
use clif_loopopt_exec::catch_panic;

/// Ranges are the slowest queries, so a run over many programs asks for them at about this many
/// places in each.
const FACT_PLACES: usize = 24;

/// The accesses of so many loops are checked, each in a run of its own.
const MAX_ROOTS: usize = 3;

/// A statement about one point of the function, with the query that gave it.
#[derive(Clone)]
struct Claim {
    query: &'static str,
    statement: Statement,
}

#[derive(Clone)]
enum Statement {
    Equals(Value, Expr),
    /// Inclusive bounds, with the value read as signed or not.
    Within {
        value: Value,
        signed: bool,
        low: i128,
        high: i128,
    },
    /// `start + step * iteration` over the integers is the value, on every iteration up to `until`.
    NoWrap {
        value: Value,
        signed: bool,
        l: Loop,
        start: Expr,
        step: Expr,
        until: Option<Expr>,
    },
    /// The loop is on this iteration.
    Reached(Loop, Count),
    /// The loop is on this iteration or an earlier one.
    NotPast(Loop, Count),
    AtMost(Loop, u64),
    Unreachable,
}

/// Every claim, by the point where it has to hold.
#[derive(Default)]
struct Claims {
    on_entry: SecondaryMap<Block, Vec<Claim>>,
    after: SecondaryMap<Inst, Vec<Claim>>,
    on_trap: SecondaryMap<Inst, Vec<Claim>>,
    /// For the block that an edge leaves, with the block that it enters.
    on_edge: SecondaryMap<Block, Vec<(Block, Claim)>>,
    /// Facts are asked for at one in so many of the places that come up.
    stride: usize,
    places: usize,
}

/// Checks the analysis of `func` against its runs on `inputs`. Gives the number of comparisons.
pub fn check<'a>(
    func: &Function,
    model: &Model,
    is_exhaustive: bool,
    mut inputs: impl Iterator<Item = &'a Input>,
) -> Result<usize, Box<Fault>> {
    let cfg = ControlFlowGraph::with_function(func);
    let domtree = DominatorTree::with_function(func, &cfg);
    let checked = catch_panic(|| {
        let loops = LoopForest::new(func, &cfg, &domtree);
        let mut scev = Scev::new(func, &cfg, &domtree, &loops);
        let mut claims = Claims {
            stride: if is_exhaustive {
                1
            } else {
                1 + func.dfg.num_values() / FACT_PLACES
            },
            ..Claims::default()
        };
        loops
            .all_blocks()
            .iter()
            .for_each(|&block| claims.of_block(&mut scev, block));
        loops.loops().for_each(|l| claims.of_loop(&mut scev, l));
        let roots = loops.loops().take(MAX_ROOTS);
        let roots: Vec<_> = roots.map(|l| memory::Claims::new(&mut scev, l)).collect();
        inputs.try_fold(0, |compared, input| {
            let values = watch::run(&scev, &claims, model, input);
            let accesses = roots.iter().map(|root| root.run(&scev, model, input));
            match accesses.chain([values]).sum::<Result<usize, _>>() {
                Ok(more) => Ok(compared + more),
                Err(detail) => Err(Fault::new(fault::Kind::Analysis, detail, Some(input))),
            }
        })
    });
    checked.unwrap_or_else(|panic| Err(Fault::new(fault::Kind::Analysis, panic.to_string(), None)))
}

impl Claims {
    fn of_block(&mut self, scev: &mut Scev, block: Block) {
        let (func, inside) = (scev.func(), scev.loops().innermost(block));
        let mut sample_facts = |scev: &mut Scev, value, scope: &Scope, out: &mut Vec<Claim>| {
            self.places += 1;
            if self.places.is_multiple_of(self.stride) {
                facts(scev, value, scope, inside, out);
            }
        };
        let (entry, on_entry) = (Scope::at(block), &mut self.on_entry[block]);
        let mut seen = func.dfg.block_params(block).to_vec();
        for &param in &seen {
            definition(scev, param, on_entry);
            sample_facts(scev, param, &entry, on_entry);
        }
        for inst in func.layout.block_insts(block) {
            for used in func
                .dfg
                .inst_values(inst)
                .map(|value| func.dfg.resolve_aliases(value))
            {
                if !seen.contains(&used) {
                    seen.push(used);
                    let expr = scev.value_at(used, block);
                    equality(scev, "value_at", used, expr, on_entry);
                    sample_facts(scev, used, &entry, on_entry);
                }
            }
            let Some(next) = func.layout.next_inst(inst) else {
                break;
            };
            for &result in func.dfg.inst_results(inst) {
                seen.push(result);
                definition(scev, result, &mut self.after[inst]);
                sample_facts(
                    scev,
                    result,
                    &Scope::before(block, next),
                    &mut self.after[inst],
                );
            }
        }
    }

    fn of_loop(&mut self, scev: &mut Scev, l: Loop) {
        let (func, header) = (scev.func(), scev.loops().header(l));
        let claim = |query, statement| Claim { query, statement };
        let all = scev.backedges(l);
        let on_entry = &mut self.on_entry[header];
        on_entry.extend(
            scev.max_backedges(l)
                .map(|max| claim("max_backedges", Statement::AtMost(l, max))),
        );
        on_entry.extend(
            all.clone()
                .map(|count| claim("backedges", Statement::NotPast(l, count))),
        );
        on_entry.extend(
            scev.backedges_with_traps(l)
                .map(|count| claim("backedges_with_traps", Statement::NotPast(l, count))),
        );
        let exits = scev.exits(l);
        for &exit in &exits {
            let count = scev.exit_count(l, exit);
            on_entry.extend(
                count
                    .clone()
                    .map(|count| claim("exit_count", Statement::NotPast(l, count))),
            );
            on_entry.extend(
                scev.exit_max(l, exit)
                    .map(|max| claim("exit_max", Statement::AtMost(l, max))),
            );
            let mut taken = Vec::from_iter(leaving(l, "exit_count", count));
            match exit.kind {
                ExitKind::Trap => self.on_trap[exit.inst].extend(taken),
                ExitKind::Branch { target, .. } => {
                    let values = dominating_values(scev, l, exit);
                    for &value in &values {
                        let expr = scev.exit_value_through(l, exit, value);
                        equality(scev, "exit_value_through", value, expr, &mut taken);
                    }
                    // A run shows where a branch went, not by which of several edges.
                    let destinations = func.dfg.insts[exit.inst]
                        .branch_destination(&func.dfg.jump_tables, &func.dfg.exception_tables);
                    if destinations
                        .iter()
                        .filter(|call| call.block(&func.dfg.value_lists) == target)
                        .count()
                        > 1
                    {
                        taken.clear();
                    }
                    taken.extend(leaving(l, "backedges", all.clone()));
                    for value in values {
                        let expr = scev.exit_value(l, value);
                        equality(scev, "exit_value", value, expr, &mut taken);
                    }
                    self.on_edge[exit.block].extend(taken.into_iter().map(|claim| (target, claim)));
                }
                // A guarded access can also fault where its guard passes.
                _ => {}
            }
        }
    }
}

/// What `count` claims at the moment its exit is taken.
fn leaving(l: Loop, query: &'static str, count: Result<Count, NoCount>) -> Option<Claim> {
    let statement = match count {
        Ok(count) => Statement::Reached(l, count),
        Err(NoCount::NeverTaken) => Statement::Unreachable,
        Err(_) => return None,
    };
    Some(Claim { query, statement })
}

/// The header's parameters, and what the branch of `exit` reads.
fn dominating_values(scev: &Scev, l: Loop, exit: Exit) -> Vec<Value> {
    let dfg = &scev.func().dfg;
    let params = dfg.block_params(scev.loops().header(l)).iter().copied();
    params
        .chain(
            dfg.inst_values(exit.inst)
                .map(|value| dfg.resolve_aliases(value)),
        )
        .collect()
}

fn equality(
    scev: &Scev,
    query: &'static str,
    value: Value,
    expr: Option<Expr>,
    out: &mut Vec<Claim>,
) {
    let is_new = |&expr: &Expr| {
        let repeats = |claim: &Claim| matches!(claim.statement, Statement::Equals(v, e) if (v, e) == (value, expr));
        scev.exprs.kind(expr) != Kind::Value(value)
            && !is_literal(scev.func(), value)
            && !out.iter().any(repeats)
    };
    let claim = expr.filter(is_new).map(|expr| Claim {
        query,
        statement: Statement::Equals(value, expr),
    });
    out.extend(claim);
}

fn instruction(func: &Function, value: Value) -> Option<InstructionData> {
    match func.dfg.value_def(value) {
        ValueDef::Result(inst, _) => Some(func.dfg.insts[inst]),
        _ => None,
    }
}

fn is_literal(func: &Function, value: Value) -> bool {
    matches!(
        instruction(func, value),
        Some(InstructionData::UnaryImm { .. })
    )
}

fn definition(scev: &mut Scev, value: Value, out: &mut Vec<Claim>) {
    for (query, expr) in [
        ("expr", scev.expr(value)),
        ("closed_form", scev.closed_form(value)),
    ] {
        equality(scev, query, value, expr, out);
    }
}

/// What is known of `value` in `scope`, which is directly in the loop `inside`.
fn facts(scev: &mut Scev, value: Value, scope: &Scope, inside: Option<Loop>, out: &mut Vec<Claim>) {
    let Some(e) = scev.expr(value).filter(|_| !is_literal(scev.func(), value)) else {
        return;
    };
    let simpler = Some(scev.simplify(e, scope)).filter(|&simpler| simpler != e);
    equality(scev, "simplify", value, simpler, out);

    let (signed, unsigned) = (scev.signed_range(e, scope), scev.unsigned_range(e, scope));
    let ranges = [
        ("signed_range", true, signed.0.into(), signed.1.into()),
        (
            "unsigned_range",
            false,
            unsigned.0.into(),
            unsigned.1.into(),
        ),
    ];
    for (query, signed, low, high) in ranges {
        if high - low + 1 < 1i128 << scev.exprs.ty(e).bits() {
            out.push(Claim {
                query,
                statement: Statement::Within {
                    value,
                    signed,
                    low,
                    high,
                },
            });
        }
    }

    if let Some(InstructionData::IntCompare { cond, args, .. }) = instruction(scev.func(), value)
        && let [Some(lhs), Some(rhs)] = args.map(|arg| scev.expr(arg))
    {
        for holds in [false, true] {
            if scev.is_known(Cond::new(cond, lhs, rhs).with_outcome(holds), scope) {
                let (low, high) = (holds.into(), holds.into());
                out.push(Claim {
                    query: "is_known",
                    statement: Statement::Within {
                        value,
                        signed: false,
                        low,
                        high,
                    },
                });
            }
        }
    }

    if let Some(l) = inside
        && let Some(&[start, step]) = scev.as_recurrence(e, l).as_deref()
    {
        for signed in [false, true] {
            let (query, until) = match scev.never_wraps(e, l, signed, scope) {
                true => ("never_wraps", None),
                false => match scev.last_iteration_without_wrap(e, l, signed) {
                    None => continue,
                    until => ("last_iteration_without_wrap", until),
                },
            };
            out.push(Claim {
                query,
                statement: Statement::NoWrap {
                    value,
                    signed,
                    l,
                    start,
                    step,
                    until,
                },
            });
        }
    }
}
