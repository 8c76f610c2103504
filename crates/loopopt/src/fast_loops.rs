//! The stage that gives loops fast loops: picks the roots, plans each, and emits within a budget.

use crate::budget::{self, Budget};
use crate::lift::{Context, MAX_INSTRUCTIONS, Paths, SlotContents};
use crate::plan::{Version, plan};
use crate::prepare::Prepared;
use crate::select::{Guess, Selection};
use crate::share::{Guards, share_guards};
use crate::ssa::{Structure, close_loops, defining_block, prune_params, unshare_tables};
use crate::target::Target;
use crate::{Config, Embedder, Outcome, Reason, Remark, Transform, emit::splice};
use clif_scev::{Loop, LoopForest};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Function, types};
use cranelift_codegen::isa::TargetIsa;

/// The most loops inside one another that are lifted together.
const MAX_HEIGHT: u32 = 6;
/// The most blocks in a nest, rare ones included.
const MAX_BLOCKS: usize = 400;

/// Why each loop cannot be a root, as far as its blocks tell, and the paths through those that are
/// roots or lie in one.
fn screen(
    func: &Function,
    structure: &Structure,
    Prepared { selection, settled }: &Prepared,
) -> (SecondaryMap<Loop, Option<Reason>>, Paths) {
    let loops = &structure.loops;
    let mut labelled = EntitySet::new();
    for &value in func
        .dfg
        .values_labels
        .iter()
        .flat_map(|labels| labels.keys())
    {
        labelled.extend(
            defining_block(func, func.dfg.resolve_aliases(value))
                .and_then(|block| loops.innermost(block)),
        );
    }
    let (mut reasons, mut heights) = (
        SecondaryMap::<_, Option<Reason>>::new(),
        SecondaryMap::<_, u32>::new(),
    );
    for l in loops.loops().rev() {
        heights[l] = 1 + loops
            .children(l)
            .iter()
            .map(|&inner| heights[inner])
            .max()
            .unwrap_or(0);
        let checks = [
            (func.layout.is_cold(loops.header(l)), Reason::Cold),
            (settled.contains(loops.header(l)), Reason::Unprofitable),
            (loops.is_irreducible(l), Reason::Irreducible),
            (labelled.contains(l), Reason::Labelled),
            (
                heights[l] > MAX_HEIGHT || loops.blocks(l).len() > MAX_BLOCKS,
                Reason::TooLarge,
            ),
        ];
        let own = checks
            .into_iter()
            .find_map(|(fails, reason)| fails.then_some(reason));
        reasons[l] = own.or_else(|| {
            loops
                .children(l)
                .iter()
                .find_map(|&inner| reasons[inner].filter(|&r| r != Reason::Cold))
        });
    }
    let mut covered = EntitySet::new();
    for l in loops.loops() {
        let is_inside = loops
            .parent(l)
            .is_some_and(|parent| covered.contains(parent));
        if reasons[l].is_none() && (is_inside || selection.grade(l).is_ok()) {
            covered.insert(l);
        }
        reasons[l] = match selection.grade(l) {
            Err(reason) if selection.is_barred(l) => Some(reason),
            grade => reasons[l].or(grade.err()),
        };
    }
    // An edge from a later loop closes a cycle with two entries, and neither loop could be edited
    // after the other.
    for l in loops.loops() {
        let header = loops.header(l);
        let mut sources = structure
            .cfg
            .pred_iter(header)
            .filter_map(|pred| loops.innermost(pred.block));
        if sources.any(|source| source > l && !loops.contains(l, loops.header(source))) {
            reasons[l] = Some(Reason::Irreducible);
        }
    }
    let paths = Paths::new(func, &structure.cfg, loops, &|l| covered.contains(l));
    for l in loops
        .loops()
        .filter(|&l| reasons[l].is_none())
        .collect::<Vec<_>>()
    {
        let header = loops.header(l);
        if !paths.iterates(header) {
            let obstacle = paths.obstacle(header, header);
            reasons[l] = Some(obstacle.map_or(Reason::Cold, |inst| {
                Reason::Instruction(inst, func.dfg.insts[inst].opcode())
            }));
        } else if paths.size(header) > MAX_INSTRUCTIONS {
            reasons[l] = Some(Reason::TooLarge);
        }
    }
    (reasons, paths)
}

/// Runs the stage, and says whether it changed `func`.
pub(crate) fn run(
    func: &mut Function,
    structure: &Structure,
    prepared: &Prepared,
    isa: &dyn TargetIsa,
    config: &Config,
    embedder: &dyn Embedder,
    remarks: &mut Vec<Remark>,
) -> bool {
    let Structure {
        cfg,
        domtree,
        loops,
    } = structure;
    let (mut reasons, paths) = screen(func, structure, prepared);
    if isa.pointer_type() != types::I64 {
        loops
            .loops()
            .for_each(|l| reasons[l] = Some(Reason::Type(isa.pointer_type())));
    }
    if loops.loops().all(|l| reasons[l].is_some()) {
        report_declined(func, loops, &reasons, remarks);
        return false;
    }
    // No parameter after the last nest that is wanted bears on it.
    let last = loops.loops().rfind(|&l| reasons[l].is_none());
    let outermost = std::iter::successors(last, |&l| loops.parent(l)).last();
    let end = outermost.and_then(|l| loops.blocks(l).last());
    let ahead = loops
        .all_blocks()
        .split_inclusive(|block| Some(block) == end)
        .next();
    prune_params(
        func,
        cfg,
        domtree,
        ahead.unwrap_or_default().iter().copied(),
    );
    let closed = close_loops(func, cfg, domtree, loops, &|l| {
        paths.iterates(loops.header(l))
    });
    for l in loops
        .loops()
        .rev()
        .filter(|&l| paths.iterates(loops.header(l)))
    {
        if !closed.holds_for(l) {
            std::iter::successors(Some(l), |&l| loops.parent(l))
                .take(MAX_HEIGHT as usize)
                .for_each(|l| reasons[l] = Some(Reason::TooLarge));
        }
    }
    let target = &Target::of(isa);
    let compact = budget::compact(config);
    let mut cx = Context {
        func,
        loops,
        scev: structure.scev(func),
        paths: &paths,
        slots: SlotContents::default(),
        embedder,
        target,
        config,
        guess: Guess::default(),
        unrolled: 0,
    };
    let budget = Budget::new(func, config.effort_at(isa.flags().opt_level()));
    let mut plans = plan_all(&mut cx, &prepared.selection, budget, &compact, &mut reasons);
    drop(cx);
    report_declined(func, loops, &reasons, remarks);
    if plans.is_empty() {
        closed.undo(func);
        return false;
    }
    unshare_tables(func);
    // A fast loop's exit copies an edge of the original, so that edge has to be final: a loop
    // comes after those that it can exit to, which are its parents and the loops after it.
    let mut rank = SecondaryMap::<Loop, usize>::new();
    let mut stack: Vec<Loop> = loops
        .loops()
        .filter(|&l| loops.parent(l).is_none())
        .collect();
    for next in 0.. {
        let Some(l) = stack.pop() else { break };
        rank[l] = next;
        stack.extend(loops.children(l));
    }
    plans.sort_by_key(|plan| rank[plan.0]);
    let (originals, mut guards) = (func.dfg.num_values(), Vec::new());
    for (l, mut versions) in plans {
        let header = loops.header(l);
        let first_inst = func.dfg.num_insts();
        let (blocks, chains) = splice(func, cfg, loops, l, target, &mut versions);
        if !versions
            .iter()
            .any(|version| version.reenters || version.waits)
        {
            guards.extend(Guards::new(func, l, first_inst, chains));
        }
        for (
            Version {
                transforms,
                levels,
                declined,
                ..
            },
            block,
        ) in versions.into_iter().zip(blocks)
        {
            remarks.push(Remark::new(
                func,
                header,
                Outcome::Applied {
                    transforms,
                    block,
                    levels,
                },
            ));
            let missed = declined
                .into_iter()
                .filter(|&(transform, _)| !transforms.contains(transform));
            remarks.extend(missed.map(|(transform, reason)| {
                Remark::new(func, header, Outcome::Declined { transform, reason })
            }));
        }
    }
    share_guards(func, structure, originals, guards);
    true
}

/// Plans the heaviest loops first, until `budget` is spent. Leaves in `reasons` why each other loop
/// has no plan, unless that of a loop around it serves it.
fn plan_all<'a>(
    cx: &mut Context<'a>,
    selection: &Selection,
    mut budget: Budget,
    compact: &'a Config,
    reasons: &mut SecondaryMap<Loop, Option<Reason>>,
) -> Vec<(Loop, Vec<Version>)> {
    let (loops, config) = (cx.loops, cx.config);
    // The sort is stable, so a loop still comes before those inside it.
    let mut order: Vec<Loop> = loops.loops().collect();
    order.sort_by(|&a, &b| selection.weight(b).total_cmp(&selection.weight(a)));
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
        } else if let (None, Ok(grade)) = (reasons[l], selection.grade(l)) {
            let is_tight = budget.is_tight();
            cx.config = if is_tight { compact } else { config };
            cx.guess = selection.guess(l);
            match budget.spend(grade, loops.children(l).is_empty(), || plan(cx, l)) {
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

fn report_declined(
    func: &Function,
    loops: &LoopForest,
    reasons: &SecondaryMap<Loop, Option<Reason>>,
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
