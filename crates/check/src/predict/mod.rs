//! Asks the analysis what it knows of a function, as claims that a run can refute.

mod memory;
mod watch;

use clif_scev::{
    BinOp, Cond, Count, Exit, ExitKind, Expr, Kind, Loop, LoopForest, NoCount, Scev, Scope,
};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, BlockCall, Function, Inst, InstructionData, Value, ValueDef};

use crate::STEP_LIMIT;
use crate::fault::{self, Fault};
use crate::model::{Model, Program, Role, Start, Stop};
use crate::subject::{Input, instructions};
use clif_loopopt_exec::catch_panic;
use watch::Watcher;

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

#[derive(Clone, PartialEq)]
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
    /// A back edge passes `next` for `param`, which is `step` more.
    Steps {
        param: Value,
        next: Value,
        step: Expr,
    },
    /// The loop is on an earlier iteration than this.
    Before(Loop, Count),
    /// The loop is on this iteration.
    Reached(Loop, Count),
    /// The loop is on this iteration or an earlier one.
    NotPast(Loop, Count),
    AtMost(Loop, u64),
    Unreachable,
}

/// An edge of a branch or the trap of an instruction, with what holds if it is taken and if it is not.
#[derive(Clone, Default)]
struct Way {
    /// The position among the branch's destinations, or `None` for the trap.
    edge: Option<u32>,
    taken: Vec<Claim>,
    passed: Vec<Claim>,
}

/// Every claim, by the point where it has to hold.
#[derive(Default)]
struct Claims {
    on_entry: SecondaryMap<Block, Vec<Claim>>,
    after: SecondaryMap<Inst, Vec<Claim>>,
    ways: SecondaryMap<Inst, Vec<Way>>,
    is_exhaustive: bool,
    /// How many places have come up at which facts could be asked for.
    places: usize,
}

/// How often each kind of prediction was put to the test.
#[derive(Debug, Default)]
pub struct Tested {
    /// Claims of any kind.
    pub claims: usize,
    /// Expressions that depend on an iteration.
    pub recurrences: usize,
    /// Trip counts, as their loops ended.
    pub counts: usize,
    /// Those of the counts that had assumptions.
    pub assumed_counts: usize,
    /// Values on leaving a loop.
    pub exit_values: usize,
    /// Recurrences that were said never to wrap.
    pub no_wraps: usize,
}

/// Checks all that the analysis says of the values and loops of `func`, which uses no memory, against
/// a run on each list of arguments. A run is cut off after so many `blocks`.
pub fn check_analysis(
    func: &Function,
    inputs: impl IntoIterator<Item = Vec<i64>>,
    blocks: usize,
    tested: &mut Tested,
) -> Result<(), String> {
    let program = Program::new([func], &[], &());
    analyze(func, |scev| {
        let claims = Claims::new(scev, true)?;
        inputs.into_iter().try_for_each(|args| {
            assert!(args.len() >= func.signature.params.len());
            let start = Start {
                args: args.iter().map(|&arg| arg as u128).collect(),
                buffers: Vec::new(),
                page_size: 1,
            };
            let mut watcher = Watcher::new(scev, &claims, blocks, tested);
            let run = program.run(&start, Role::Original, usize::MAX, &mut watcher);
            match run.end {
                Ok(_) | Err(Stop::Trap(_) | Stop::OutOfSteps) => watcher.verdict,
                Err(stop) => Err(format!("the model stops with {stop:?}")),
            }
            .map_err(|detail| format!("on {args:?}: {detail}"))
        })
    })
}

/// Checks the analysis of `func` against its runs on `inputs`. Gives the number of comparisons.
pub fn check<'a>(
    func: &Function,
    model: &Model,
    is_exhaustive: bool,
    mut inputs: impl Iterator<Item = &'a Input>,
) -> Result<usize, Box<Fault>> {
    let refuted = |detail, input| Fault::new(fault::Kind::Analysis, detail, input);
    let check = |scev: &mut Scev| {
        let claims = Claims::new(scev, is_exhaustive).map_err(|detail| refuted(detail, None))?;
        let roots = scev.loops().loops().take(MAX_ROOTS);
        let roots: Vec<_> = roots.map(|l| memory::Claims::new(scev, l)).collect();
        inputs.try_fold(0, |compared, input| {
            let mut tested = Tested::default();
            let mut watcher = Watcher::new(scev, &claims, usize::MAX, &mut tested);
            model.run(input, Role::Original, STEP_LIMIT, &mut watcher);
            let values = watcher.verdict.map(|()| tested.claims);
            let accesses = roots.iter().map(|root| root.run(scev, model, input));
            match accesses.chain([values]).sum::<Result<usize, _>>() {
                Ok(more) => Ok(compared + more),
                Err(detail) => Err(refuted(detail, Some(input))),
            }
        })
    };
    catch_panic(|| analyze(func, check))
        .unwrap_or_else(|panic| Err(refuted(panic.to_string(), None)))
}

fn analyze<T>(func: &Function, ask: impl FnOnce(&mut Scev) -> T) -> T {
    let cfg = ControlFlowGraph::with_function(func);
    let domtree = DominatorTree::with_function(func, &cfg);
    let loops = LoopForest::new(func, &cfg, &domtree);
    ask(&mut Scev::new(func, &cfg, &domtree, &loops))
}

impl Claims {
    /// The error is a claim that it takes no run to refute.
    fn new(scev: &mut Scev, is_exhaustive: bool) -> Result<Claims, String> {
        let mut claims = Claims {
            is_exhaustive,
            ..Claims::default()
        };
        for &block in scev.loops().all_blocks() {
            claims.of_block(scev, block);
        }
        for l in scev.loops().loops() {
            claims.of_exits(scev, l)?;
            claims.of_other_ways(scev, l);
        }
        Ok(claims)
    }

    fn of_block(&mut self, scev: &mut Scev, block: Block) {
        let (func, is_exhaustive) = (scev.func(), self.is_exhaustive);
        let inside = scev.loops().innermost(block);
        let (stride, loops) = match is_exhaustive {
            true => (1, Vec::from_iter(scev.loops().loops())),
            false => (
                1 + func.dfg.num_values() / FACT_PLACES,
                Vec::from_iter(inside),
            ),
        };
        let mut sample_facts = |scev: &mut Scev, value, scope: &Scope, out: &mut Vec<Claim>| {
            self.places += 1;
            if self.places.is_multiple_of(stride) {
                facts(scev, value, scope, out);
                loops
                    .iter()
                    .for_each(|&l| no_wrap(scev, value, scope, l, Some(l) == inside, out));
            }
        };
        let operands = |inst| {
            let all = func
                .dfg
                .inst_values(inst)
                .map(|value| func.dfg.resolve_aliases(value));
            all.filter(|&value| !is_literal(func, value))
        };
        let insts = Vec::from_iter(func.layout.block_insts(block));

        // No value changes within a block, so each claim is made once, as early as it can be.
        let (entry, mut made) = (Scope::at(block), Vec::new());
        let mut seen = func.dfg.block_params(block).to_vec();
        for &param in &seen {
            definition(scev, param, &mut made);
            sample_facts(scev, param, &entry, &mut made);
        }
        for &inst in &insts {
            for used in operands(inst) {
                if !seen.contains(&used) {
                    seen.push(used);
                    let forms = [
                        ("expr", scev.expr(used)),
                        ("value_at", scev.value_at(used, block)),
                    ];
                    for (query, expr) in forms {
                        equality(scev, query, used, expr, &mut made);
                    }
                    sample_facts(scev, used, &entry, &mut made);
                }
            }
            seen.extend(func.dfg.inst_results(inst));
        }
        self.on_entry[block].clone_from(&made);

        for (&inst, &next) in insts.iter().zip(&insts[1..]) {
            let (scope, earlier) = (Scope::before(block, next), made.len());
            for &result in func.dfg.inst_results(inst) {
                if is_exhaustive || !is_literal(func, result) {
                    definition(scev, result, &mut made);
                    sample_facts(scev, result, &scope, &mut made);
                }
            }
            // A trap since its definition may have told more of an operand.
            for used in operands(next).filter(|_| is_exhaustive) {
                sample_facts(scev, used, &scope, &mut made);
            }
            self.after[inst] = made[earlier..].to_vec();
        }
    }

    fn of_exits(&mut self, scev: &mut Scev, l: Loop) -> Result<(), String> {
        let totals = [
            ("backedges", scev.backedges(l)),
            ("backedges_with_traps", scev.backedges_with_traps(l)),
        ];
        let on_entry = &mut self.on_entry[scev.loops().header(l)];
        if let Some(max) = scev.max_backedges(l) {
            claim("max_backedges", Statement::AtMost(l, max), on_entry);
        }
        for (query, count) in totals.clone() {
            if let Ok(count) = count {
                claim(query, Statement::NotPast(l, count), on_entry);
            }
        }
        for exit in scev.exits(l) {
            let (count, mut way) = (scev.exit_count(l, exit), Way::default());
            if let Ok(count) = &count {
                if adds_trap(scev, count) {
                    return Err(format!(
                        "the count of {exit:?} can trap, and nothing divides"
                    ));
                }
                claim("exit_count", Statement::NotPast(l, count.clone()), on_entry);
                claim(
                    "exit_count",
                    Statement::Before(l, count.clone()),
                    &mut way.passed,
                );
            }
            if let Some(max) = scev.exit_max(l, exit) {
                claim("exit_max", Statement::AtMost(l, max), on_entry);
            }
            way.edge = match exit.kind {
                ExitKind::Branch { index, .. } => Some(index),
                ExitKind::Trap => None,
                // A guarded access can also fault where its guard passes.
                _ => continue,
            };
            let totals = &totals[usize::from(!exit.is_branch())..];
            for (query, count) in [("exit_count", count)].iter().chain(totals) {
                way.taken.extend(leaving(l, query, count.clone()));
            }
            for value in dominating_values(scev, l, exit) {
                let expr = scev.exit_value_through(l, exit, value);
                equality(scev, "exit_value_through", value, expr, &mut way.taken);
                let expr = scev.exit_value(l, value).filter(|_| exit.is_branch());
                equality(scev, "exit_value", value, expr, &mut way.taken);
            }
            self.ways[exit.inst].push(way);
        }
        Ok(())
    }

    /// A back edge adds its step to each parameter, and an integer trap that is no exit never happens.
    fn of_other_ways(&mut self, scev: &mut Scev, l: Loop) {
        let (func, dfg, header) = (scev.func(), &scev.func().dfg, scev.loops().header(l));
        let (params, exits) = (dfg.block_params(header), scev.exits(l));
        let steps = Vec::from_iter(params.iter().map(|&param| scev.step(param, &|_| false)));
        let blocks = scev.loops().blocks(l).iter();
        for inst in blocks.flat_map(|&block| func.layout.block_insts(block)) {
            if dfg.insts[inst].opcode().can_trap()
                && (dfg.inst_args(inst).first()).is_some_and(|&arg| dfg.value_type(arg).is_int())
                && !exits.iter().any(|exit| exit.inst == inst)
            {
                let mut way = Way::default();
                claim("exits", Statement::Unreachable, &mut way.taken);
                self.ways[inst].push(way);
            }
            let edges = (0..).zip(destinations(func, inst));
            for (index, call) in edges.filter(|(_, call)| call.block(&dfg.value_lists) == header) {
                let mut way = Way {
                    edge: Some(index),
                    ..Way::default()
                };
                for ((&param, &step), arg) in
                    params.iter().zip(&steps).zip(call.args(&dfg.value_lists))
                {
                    if let (Some(step), Some(next)) = (step, arg.as_value()) {
                        let next = dfg.resolve_aliases(next);
                        claim(
                            "step",
                            Statement::Steps { param, next, step },
                            &mut way.taken,
                        );
                    }
                }
                self.ways[inst].push(way);
            }
        }
    }
}

fn destinations(func: &Function, inst: Inst) -> &[BlockCall] {
    func.dfg.insts[inst].branch_destination(&func.dfg.jump_tables, &func.dfg.exception_tables)
}

/// A count may only trap by a division of the program's own.
fn adds_trap(scev: &Scev, count: &Count) -> bool {
    let func = scev.func();
    let divides =
        |inst| BinOp::from_opcode(func.dfg.insts[inst].opcode()).is_some_and(BinOp::is_division);
    let assumed = count
        .assumptions
        .iter()
        .flat_map(|cond| [cond.lhs, cond.rhs]);
    assumed
        .chain([count.backedges])
        .any(|e| scev.exprs.can_trap(e))
        && !instructions(func).any(divides)
}

/// Adds a claim to `out`, unless it is there.
fn claim(query: &'static str, statement: Statement, out: &mut Vec<Claim>) {
    if !out.iter().any(|claim| claim.statement == statement) {
        out.push(Claim { query, statement });
    }
}

/// What `count` claims at the moment its exit is taken.
fn leaving(l: Loop, query: &'static str, count: Result<Count, NoCount>) -> Option<Claim> {
    let statement = match count {
        Ok(count) => Statement::Reached(l, count),
        Err(NoCount::NeverTaken | NoCount::NoExit) => Statement::Unreachable,
        Err(_) => return None,
    };
    Some(Claim { query, statement })
}

/// The header's parameters, and what the instruction of `exit` reads.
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
    if let Some(expr) = expr.filter(|&expr| scev.exprs.kind(expr) != Kind::Value(value)) {
        claim(query, Statement::Equals(value, expr), out);
    }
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

/// What is known of `value` in `scope`.
fn facts(scev: &mut Scev, value: Value, scope: &Scope, out: &mut Vec<Claim>) {
    let Some(e) = scev.expr(value) else {
        return;
    };
    let simpler = Some(scev.simplify(e, scope)).filter(|&simpler| simpler != e);
    equality(scev, "simplify", value, simpler, out);

    let within = |signed, low, high| Statement::Within {
        value,
        signed,
        low,
        high,
    };
    let is_narrow =
        |low: i128, high: i128, scev: &Scev| high - low + 1 < 1 << scev.exprs.ty(e).bits();
    let (low, high) = scev.signed_range(e, scope);
    if is_narrow(low.into(), high.into(), scev) {
        claim("signed_range", within(true, low.into(), high.into()), out);
    }
    let (low, high) = scev.unsigned_range(e, scope);
    if is_narrow(low.into(), high.into(), scev) {
        claim(
            "unsigned_range",
            within(false, low.into(), high.into()),
            out,
        );
    }

    if let Some(InstructionData::IntCompare { cond, args, .. }) = instruction(scev.func(), value)
        && let [Some(lhs), Some(rhs)] = args.map(|arg| scev.expr(arg))
    {
        for holds in [false, true] {
            if scev.is_known(Cond::new(cond, lhs, rhs).with_outcome(holds), scope) {
                claim("is_known", within(false, holds.into(), holds.into()), out);
            }
        }
    }
}

/// How far `value`, as a recurrence of `l`, gets without wrapping. `scope` may be directly inside `l`.
fn no_wrap(
    scev: &mut Scev,
    value: Value,
    scope: &Scope,
    l: Loop,
    is_inside: bool,
    out: &mut Vec<Claim>,
) {
    let Some(e) = scev.expr(value) else {
        return;
    };
    let Some(&[start, step]) = scev.as_recurrence(e, l).as_deref() else {
        return;
    };
    for signed in [false, true] {
        let (query, until) = if scev.never_wraps(e, l, signed, scope) {
            ("never_wraps", None)
        } else if is_inside && let Some(last) = scev.last_iteration_without_wrap(e, l, signed) {
            ("last_iteration_without_wrap", Some(last))
        } else {
            continue;
        };
        claim(
            query,
            Statement::NoWrap {
                value,
                signed,
                l,
                start,
                step,
                until,
            },
            out,
        );
    }
}
