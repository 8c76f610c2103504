//! The stage that gives loops fast loops: picks the roots, plans each, and emits within a budget.

use crate::lift::{Context, MAX_INSTRUCTIONS, Paths, SlotContents};
use crate::plan::{Version, plan};
use crate::ssa::{Structure, close_loops, defining_block, prune_params, unshare_tables};
use crate::target::Target;
use crate::{Config, Embedder, Outcome, Reason, Remark, Transform, emit::splice};
use clif_scev::{Loop, LoopForest, Scev};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, types};

/// The most loops inside one another that are lifted together.
const MAX_HEIGHT: u32 = 6;
/// The most blocks in a nest, rare ones included.
const MAX_BLOCKS: usize = 400;
/// Any function may grow by this many instructions, and by `GROWTH` times its size.
const ALLOWANCE: usize = 4000;
const GROWTH: usize = 3;

/// Why each loop cannot be a root, as far as its blocks tell.
fn screen(
    func: &Function,
    structure: &Structure,
    settled: &EntitySet<Block>,
    embedder: &dyn Embedder,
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
            (embedder.skips_loop(func, loops.header(l)), Reason::Skipped),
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
    let paths = Paths::new(func, &structure.cfg, loops, &|l| reasons[l].is_none());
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
    settled: &EntitySet<Block>,
    target: &Target,
    config: &Config,
    embedder: &dyn Embedder,
    remarks: &mut Vec<Remark>,
) -> bool {
    let Structure {
        cfg,
        domtree,
        loops,
    } = structure;
    if target.pointer != types::I64 {
        let outcome = Outcome::Declined {
            transform: Transform::FastLoop,
            reason: Reason::Type(target.pointer),
        };
        remarks.extend(
            loops
                .loops()
                .map(|l| Remark::new(func, loops.header(l), outcome.clone())),
        );
        return false;
    }
    let (mut reasons, paths) = screen(func, structure, settled, embedder);
    if loops.loops().any(|l| reasons[l].is_none()) {
        prune_params(func, cfg, domtree);
    }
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
    let scev = Scev::new(func, cfg, domtree, loops);
    let mut cx = Context {
        func,
        loops,
        scev,
        paths: &paths,
        slots: SlotContents::default(),
        embedder,
        target,
        config,
        unrolled: 0,
    };
    let (mut plans, mut served): (Vec<(Loop, Vec<Version>)>, _) = (Vec::new(), EntitySet::new());
    let mut planned = EntitySet::new();
    for l in loops.loops() {
        if loops
            .parent(l)
            .is_some_and(|parent| served.contains(parent))
        {
            served.insert(l);
            continue;
        }
        // Where a nest's guard fails, that of a smaller nest inside it would too.
        if loops
            .parent(l)
            .is_some_and(|parent| planned.contains(parent))
            && !loops.children(l).is_empty()
        {
            planned.insert(l);
            continue;
        }
        match reasons[l].map_or_else(|| plan(&mut cx, l), Err) {
            Ok(versions) => {
                if !versions.iter().any(|version| version.fragile) {
                    served.insert(l);
                }
                planned.insert(l);
                plans.push((l, versions));
            }
            Err(reason) => remarks.push(Remark::new(
                func,
                loops.header(l),
                Outcome::Declined {
                    transform: Transform::FastLoop,
                    reason,
                },
            )),
        }
    }
    drop(cx);
    within_budget(func, loops, &mut plans, remarks);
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
    for (l, mut versions) in plans {
        let header = loops.header(l);
        let blocks = splice(func, cfg, loops, l, target, &mut versions);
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
    true
}

/// Drops plans until the rest fit the function's growth, keeping those for the deepest loops.
fn within_budget(
    func: &Function,
    loops: &LoopForest,
    plans: &mut Vec<(Loop, Vec<Version>)>,
    remarks: &mut Vec<Remark>,
) {
    let mut budget = ALLOWANCE + GROWTH * func.dfg.num_insts();
    plans.sort_by_key(|(l, versions)| {
        std::cmp::Reverse(loops.depth(*l) as usize + versions[0].levels.len())
    });
    plans.retain(|(l, versions)| {
        let left = budget.checked_sub(versions.iter().map(|version| version.size).sum());
        budget = left.unwrap_or(budget);
        let outcome = Outcome::Declined {
            transform: Transform::FastLoop,
            reason: Reason::Growth,
        };
        remarks.extend(
            left.is_none()
                .then(|| Remark::new(func, loops.header(*l), outcome)),
        );
        left.is_some()
    });
}
