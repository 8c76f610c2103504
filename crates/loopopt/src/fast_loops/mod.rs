//! The stage that gives loops fast loops: picks the roots, plans each, and emits within a budget.

mod screen;

use crate::budget::{Budget, charge};
use crate::context::Context;
use crate::emit::splice;
use crate::job::Job;
use crate::lift::Paths;
use crate::plan::{Version, plan};
use crate::rewrite::SlotContents;
use crate::select::Estimates;
use crate::share::{Guards, share_guards};
use crate::ssa::{Closed, Structure, close_loops, prune_params, unshare_tables};
use crate::target::Target;
use crate::{Config, Effort, Outcome, Reason, Remark, Transform};
use clif_scev::{Loop, LoopForest};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function};
use screen::{MAX_HEIGHT, screen};
use std::iter::successors;

/// With room for fewer instructions than this, plans are compact and have no fallback loops.
const TIGHT: usize = 1500;
/// With room for fewer than this, no plan would fit.
const SPENT: usize = 40;

/// Why each loop gets no fast loop.
type Reasons = SecondaryMap<Loop, Option<Reason>>;

/// Runs the stage on all loops but those with `settled` headers, and says whether it changed the
/// function. The job's analyses are stale then.
pub(crate) fn run(job: &mut Job, settled: &EntitySet<Block>) -> bool {
    let (mut reasons, paths) = screen(job, settled);
    let (estimates, loops) = (job.estimates(), &job.structure.loops);
    let Some(last) = loops.loops().rfind(|&l| reasons[l].is_none()) else {
        report_declined(job.func, loops, &reasons, &mut job.remarks);
        return false;
    };
    let baseline = job.baseline();
    let (closed, is_pruned) = normalise(
        job.func,
        &job.structure,
        &job.budget,
        &paths,
        last,
        &mut reasons,
    );
    job.is_changed |= is_pruned;
    let (target, compact) = (&Target::of(job.isa), compact(job.config));
    let mut cx = Context {
        func: job.func,
        loops,
        entries: &job.structure.entries,
        scev: job.structure.scev(job.func, &job.budget.meter),
        paths: &paths,
        slots: SlotContents::default(),
        embedder: job.embedder,
        anchors: &baseline.anchors,
        target,
        config: job.config,
        estimate: Default::default(),
        show: job.show,
    };
    let plans = plan_all(
        &mut cx,
        &estimates,
        (job.effort, job.budget.room(job.func)),
        &compact,
        &mut reasons,
    );
    drop(cx);
    report_declined(job.func, loops, &reasons, &mut job.remarks);
    if plans.is_empty() {
        closed.undo(job.func);
        return false;
    }
    emit_all(job, target, plans);
    job.is_changed = true;
    true
}

/// Prunes the parameters up to the nest around `last`, and closes the loops that `paths` go round.
/// Also says whether it pruned any.
fn normalise(
    func: &mut Function,
    structure: &Structure,
    budget: &Budget,
    paths: &Paths,
    last: Loop,
    reasons: &mut Reasons,
) -> (Closed, bool) {
    let loops = &structure.loops;
    let outwards = |l| successors(Some(l), |&l| loops.parent(l));
    let end = outwards(last).last().and_then(|l| loops.blocks(l).last());
    let ahead = loops
        .all_blocks()
        .split_inclusive(|block| Some(block) == end)
        .take(1);
    let is_pruned = prune_params(func, structure, ahead.flatten().copied());
    let is_wanted = |l| paths.iterates(loops.header(l));
    let closed = close_loops(func, structure, budget, &is_wanted);
    for l in loops
        .loops()
        .filter(|&l| is_wanted(l) && !closed.holds_for(l))
    {
        for around in outwards(l).take(MAX_HEIGHT as usize) {
            reasons[around] = Some(Reason::TooLarge);
        }
    }
    (closed, is_pruned)
}

fn emit_all(job: &mut Job, target: &Target, mut plans: Vec<(Loop, Vec<Version>)>) {
    let (func, structure, loops) = (&mut *job.func, &job.structure, &job.structure.loops);
    unshare_tables(func);
    // A fast loop's exit copies an edge of the original, so that edge has to be final: a loop
    // comes after those that it can exit to, which are its parents and the loops after it.
    let mut rank = SecondaryMap::<Loop, usize>::new();
    let mut stack = Vec::from_iter(loops.loops().filter(|&l| loops.parent(l).is_none()));
    for next in 0.. {
        let Some(l) = stack.pop() else { break };
        rank[l] = next;
        stack.extend(loops.children(l));
    }
    plans.sort_by_key(|plan| rank[plan.0]);
    let (originals, mut guards) = (func.dfg.num_values(), Vec::new());
    for (l, mut versions) in plans {
        let first_inst = func.dfg.num_insts();
        let (blocks, chains) = splice(func, structure, l, target, &mut versions, &mut job.emitted);
        if !versions
            .iter()
            .any(|version| version.reenters || version.has_head_start)
        {
            guards.extend(Guards::new(func, l, first_inst, chains));
        }
        let outcomes = versions
            .into_iter()
            .zip(blocks)
            .flat_map(|(version, block)| version.outcomes(block));
        job.remarks
            .extend(outcomes.map(|outcome| Remark::new(func, loops.header(l), outcome)));
    }
    share_guards(func, &job.structure, originals, guards);
}

/// Plans the heaviest loops first, until they have `room` for no more instructions. Leaves in `reasons` why each other loop
/// has no plan, unless that of a loop around it serves it.
fn plan_all<'a>(
    cx: &mut Context<'a>,
    estimates: &Estimates,
    (effort, mut room): (Effort, usize),
    compact: &'a Config,
    reasons: &mut Reasons,
) -> Vec<(Loop, Vec<Version>)> {
    let (loops, config) = (cx.loops, cx.config);
    // A loop weighs no more than that around it, and the sort is stable, so it still comes after that.
    let mut weights = SecondaryMap::<Loop, f32>::new();
    for l in loops.loops() {
        let (own, around) = (
            estimates.estimate(l),
            loops.parent(l).map(|parent| weights[parent]),
        );
        weights[l] = (own.entries * own.work).min(around.unwrap_or(f32::MAX));
    }
    let mut order: Vec<Loop> = loops.loops().collect();
    order.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
    let (mut plans, mut served, mut planned) = (Vec::new(), EntitySet::new(), EntitySet::new());
    for l in order {
        let is_inside = |set: &EntitySet<Loop>| loops.parent(l).is_some_and(|p| set.contains(p));
        if is_inside(&served) {
            served.insert(l);
            reasons[l] = None;
        } else if is_inside(&planned) && !loops.children(l).is_empty() {
            // Where a nest's guard fails, that of a smaller nest inside it would too.
            planned.insert(l);
            reasons[l] = None;
        } else if reasons[l].is_none() {
            let is_tight = effort == Effort::Small || room < TIGHT;
            cx.config = if is_tight { compact } else { config };
            cx.estimate = estimates.estimate(l);
            match plan_within(cx, l, &mut room) {
                Ok(versions) => {
                    if is_tight || !versions.iter().any(|version| version.fragile) {
                        served.insert(l);
                    }
                    planned.insert(l);
                    plans.push((l, versions));
                }
                Err(reason) => reasons[l] = Some(reason),
            }
        }
    }
    plans
}

/// Plans `l` unless the budget is spent, and takes the result's size from `room`.
fn plan_within(cx: &mut Context, l: Loop, room: &mut usize) -> Result<Vec<Version>, Reason> {
    (*room >= SPENT).then_some(()).ok_or(Reason::Growth)?;
    let planned = plan(cx, l);
    // A plan that ran out of steps has declined its trials for no good reason.
    charge(&cx.scev.exprs.meter, 0)?;
    let size = planned.iter().flatten().map(|version| version.size).sum();
    *room = room.checked_sub(size).ok_or(Reason::Growth)?;
    planned
}

/// `config` without the transforms that copy a loop's body.
fn compact(config: &Config) -> Config {
    use Transform::*;
    let copying = [Unroll, FullUnroll, Version, Jam, VectorizeOuter];
    copying.into_iter().fold(config.clone(), Config::without)
}

fn report_declined(
    func: &Function,
    loops: &LoopForest,
    reasons: &Reasons,
    remarks: &mut Vec<Remark>,
) {
    remarks.extend(loops.loops().filter_map(|l| {
        let outcome = Outcome::Declined {
            transform: Transform::FastLoop,
            reason: reasons[l]?,
        };
        Some(Remark::new(func, loops.header(l), outcome))
    }));
}
