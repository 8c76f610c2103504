//! Makes one finished fast loop of a nest, if it pays.

use super::Version;
use super::cost::{self, Work, loops_in};
use super::draft::{Draft, Scheduled, best_schedule};
use crate::form::{Form, Item, Level, Loop, Node, each_item};
use crate::guard::Guard;
use crate::lift::{Context, Nest, Options, lift};
use crate::memory::{Apart, Memory, Proof};
use crate::replicate::{Schedule, replicate};
use crate::rewrite::Flatten;
use crate::{Reason, Transform};
use cranelift_codegen::ir::{Inst, Opcode, types};

/// Fewer iterations than this do not pay for a guard.
const FEWEST_ITERATIONS: i64 = 8;
/// The same for the innermost iterations of a nest, whose guard is longer.
const FEWEST_IN_NEST: i64 = 16;
/// The most instructions that replace a loop with a constant count.
const MAX_UNROLLED_SIZE: u32 = 160;
/// A fast loop has to take at most this share of the original's time.
const PROFITABLE: f32 = 0.9;
/// The same for a loop that may not matter.
const WELL_WORTH_IT: f32 = 0.45;
/// A loop that may not matter is given a fast loop only for one of these.
const GREAT_GAINS: [Transform; 5] = [
    Transform::Vectorize,
    Transform::VectorizeOuter,
    Transform::Jam,
    Transform::RemoveChecks,
    Transform::Divide,
];

/// What a fast loop is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Main,
    /// The other phase of a branch.
    Second,
    /// A count too small for the wider loops, one iteration at a time. It comes before them.
    Short,
    /// What the wider loops leave or decline, one iteration at a time and with no test of overlap.
    Plain,
    /// The first few iterations.
    Peel,
    /// The iterations until this load is aligned.
    Align(Inst),
    /// All iterations, without a loop.
    Unrolled,
}

impl Role {
    /// Whether the loop gets lanes and copies.
    fn is_wide(self) -> bool {
        matches!(self, Role::Main | Role::Second)
    }
}

/// A version, and what it asks of those around it.
pub(super) struct Planned {
    pub version: Version,
    /// What it was lifted with, and what that lift assumed.
    pub options: Options,
    pub alignment: Option<Inst>,
    /// It stops before one iteration that it cannot run.
    pub stops: bool,
    /// Where its test of overlap fails, a plain loop would pay.
    pub wants_plain: bool,
    /// What it leaves is too little for a plain loop with the same limits.
    pub leaves_little: bool,
}

/// Lifts the nest, and hoists only the loads that the guard can keep apart from its stores.
fn lift_and_separate(
    cx: &mut Context,
    root: clif_scev::Loop,
    options: &mut Options,
    role: Role,
) -> Result<(Nest, Proof), Reason> {
    // To pin a load can make addresses unknown, and so pin others.
    for _ in 0..4 {
        let mut nest = lift(cx, root, options)?;
        if nest.is_trial(options) {
            (role == Role::Main)
                .then_some(())
                .ok_or(Reason::Unprofitable)?;
            (options.resumed, options.splits) = (true, nest.splits);
            continue;
        }
        let mut proof = Proof {
            guard: nest.guard.clone(),
            apart: Apart::default(),
        };
        // Pinning finds no count, and only a search or the check of an index can do without one.
        let is_endless = nest.guard.constant_count(&nest.form).is_some()
            || !nest.transforms.contains(Transform::RemoveChecks);
        if role == Role::Main && !nest.counted && nest.has_stores && is_endless {
            return Err(Reason::NoCountedExit);
        }
        let pinned = options.pinned.loads.len();
        if !nest.hoisted.is_empty() {
            let memory = Memory::new(&mut nest.form, &nest.hoisted, &nest.body);
            let (loads, others) = memory.sites.split_at(nest.hoisted.len());
            for load in loads {
                // An iteration is peeled because it is not like the others.
                let mut apart = |other| {
                    !load.depends(other)
                        || !matches!(role, Role::Peel | Role::Plain | Role::Short)
                            && memory
                                .separate(&mut nest.form, &mut proof, load, other)
                                .is_ok()
                };
                if !others.iter().all(&mut apart) {
                    options.pinned.loads.push(load.access.inst);
                }
            }
        }
        if options.pinned.loads.len() == pinned {
            return Ok((nest, proof));
        }
    }
    Err(Reason::TooLarge)
}

/// Plans one fast loop for the nest at `root`.
pub(super) fn version(
    cx: &mut Context,
    root: clif_scev::Loop,
    options: &Options,
    role: Role,
) -> Result<Planned, Reason> {
    let mut options = options.clone();
    let (mut nest, proof) = lift_and_separate(cx, root, &mut options, role)?;
    let draft = Draft {
        body: std::mem::take(&mut nest.body),
        proof,
        state: nest.state.clone(),
        transforms: nest.transforms,
    };
    let original = Original::of(cx, &mut nest, &draft);
    let complete = nest.is_nest()
        || role == Role::Main && (nest.splits.in_sequence || draft.proof.apart.splits);
    let Scheduled {
        draft,
        schedule,
        declined,
        alignment,
    } = scheduled(cx, &mut nest, draft, role, complete)?;
    let Draft {
        body,
        proof: Proof { guard, apart },
        state,
        mut transforms,
    } = draft;

    let fewest = fewest_iterations(&nest, &guard, role)?;
    let (is_nest, form) = (nest.is_nest(), &mut nest.form);
    let most = guard.most(form);
    if role.is_wide() && !complete && most < fewest {
        return Err(Reason::Unprofitable);
    }
    let step = schedule
        .steps(Level::ROOT)
        .last()
        .map_or(1, |shape| shape.width());
    let leaves_little = guard.has_several_limits() && i64::from(step) <= FEWEST_ITERATIONS;
    let (weight, fewest) = match original.and_then(|original| original.weight) {
        Some(weight) => (weight, fewest),
        None => (form.int(types::I64, 1), if is_nest { 1 } else { fewest }),
    };
    let below = (role == Role::Short).then_some(FEWEST_ITERATIONS);
    let mut items = guard.finish(form, weight, fewest, below, step)?;
    let guard = items.len();
    items.extend(replicate(
        form, cx.target, &apart, &state, &schedule, &body,
    )?);

    let mut levels = Vec::new();
    each_item(&body, &mut |item| {
        if let Item::Loop(l) = item {
            levels.push(schedule.steps(l.level)[0]);
        }
    });
    let cycles = cycles(cx, form, original, &body, &items[guard..])?;
    if role.is_wide() || matches!(role, Role::Plain | Role::Short) {
        let is_scalar = levels.iter().all(|shape| shape.lanes == 1);
        let share = match cx.guess.is_marginal {
            true => WELL_WORTH_IT,
            false if options.keeps_checks => 1.0,
            false => PROFITABLE,
        };
        let is_slow = original.is_some_and(|original| cycles > share * original.cycles);
        if !nest.counted && is_scalar && !transforms.contains(Transform::RemoveChecks) {
            return Err(Reason::NoCountedExit);
        } else if is_slow && !transforms.contains(Transform::Promote) {
            return Err(Reason::Unprofitable);
        }
    }
    transforms.extend(matches!(role, Role::Peel | Role::Align(_)).then_some(Transform::Version));
    transforms.insert(Transform::FastLoop);
    let version = Version {
        size: cost::size(form, &items),
        form: nest.form,
        items,
        guard,
        known: nest.known,
        transforms,
        levels,
        declined,
        reenters: nest.reenters,
        waits: false,
        skips_others: role == Role::Short,
        fragile: (nest.fragile || apart.tests > 0) && !cx.guess.is_marginal,
        most,
        cycles,
    };
    Ok(Planned {
        version,
        options: Options {
            splits: nest.splits,
            ..options
        },
        alignment,
        stops: apart.splits,
        leaves_little,
        // With a second guard of the memory's length and no checks to remove, it would not.
        wants_plain: apart.tests > 0
            && (!nest.has_lengths || transforms.contains(Transform::RemoveChecks)),
    })
}

/// What one iteration of the root is in the original.
#[derive(Clone, Copy)]
struct Original {
    cycles: f32,
    /// The innermost iterations that it is taken to have.
    iterations: f32,
    /// Those that it really has, if they are an invariant.
    weight: Option<Node>,
}

impl Original {
    /// `None` if the root is unrolled.
    fn of(cx: &Context, nest: &mut Nest, draft: &Draft) -> Option<Original> {
        let root = *loops_in(&draft.body).first()?;
        let work_of = |l: &Loop| Work {
            instructions: nest.weights[usize::from(l.level.0)] + cost::spills(cx.target, l),
            guards: 0,
            ..cost::work(&nest.form, cx.target, l)
        };
        Some(Original {
            cycles: cost::per_iteration(&nest.form, root, &work_of),
            iterations: cost::nest_iterations(&nest.form, root),
            weight: inner_iterations(&mut nest.form, root),
        })
    }
}

/// Rewrites and schedules `draft` as far as its `role` asks.
fn scheduled(
    cx: &Context,
    nest: &mut Nest,
    mut draft: Draft,
    role: Role,
    complete: bool,
) -> Result<Scheduled, Reason> {
    if !role.is_wide() {
        if let Role::Align(load) = role {
            until_aligned(nest, &mut draft, load).ok_or(Reason::EarlyExit)?;
        } else if role == Role::Unrolled {
            draft = draft.rewritten(cx, nest, Flatten::Cheap)?;
        }
        return Ok(Scheduled {
            draft,
            schedule: Schedule::default(),
            declined: Vec::new(),
            alignment: None,
        });
    }
    let best = best_schedule(cx, nest, draft, complete)?;
    // An inner loop's own guard sees each row's addresses, where the nest's sees only all rows'.
    let is_better_alone = |&&(transform, reason): &&(Transform, Reason)| {
        transform == Transform::Vectorize
            && (nest.has_ranges || matches!(reason, Reason::Dependence(..)))
    };
    let is_tiled = [Transform::VectorizeOuter, Transform::Jam]
        .into_iter()
        .any(|transform| best.draft.transforms.contains(transform));
    let gains_much = GREAT_GAINS
        .iter()
        .any(|&transform| best.draft.transforms.contains(transform));
    match best.declined.iter().find(is_better_alone) {
        _ if cx.guess.is_marginal && !gains_much => Err(Reason::Unprofitable),
        Some(&(_, reason)) if nest.is_nest() && !is_tiled => Err(reason),
        _ => Ok(best),
    }
}

/// The fewest innermost iterations that pay for `guard`.
fn fewest_iterations(nest: &Nest, guard: &Guard, role: Role) -> Result<i64, Reason> {
    Ok(match role {
        _ if guard.constant_count(&nest.form).is_some() => 1,
        Role::Unrolled => 1,
        Role::Plain | Role::Short if guard.is_short() => 1,
        Role::Short => return Err(Reason::Unprofitable),
        _ if nest.is_nest() => FEWEST_IN_NEST,
        _ => FEWEST_ITERATIONS,
    })
}

/// The estimate for `items`, which `body` has become: for as much work as one iteration of the
/// `original`, or for all if no loop is left.
fn cycles(
    cx: &Context,
    form: &Form,
    original: Option<Original>,
    body: &[Item],
    items: &[Item],
) -> Result<f32, Reason> {
    let Some(&root) = loops_in(items).first() else {
        let work = cost::straight_work(form, cx.target, Level::ROOT, items, std::iter::empty());
        return (work.instructions <= MAX_UNROLLED_SIZE)
            .then_some(work.cycles())
            .ok_or(Reason::TooLarge);
    };
    // Loops may have moved or merged.
    let before = original.map_or(1.0, |original| original.iterations);
    let now = loops_in(body)
        .first()
        .map_or(1.0, |root| cost::nest_iterations(form, root));
    Ok(cost::cycles(form, cx.target, root) * before / now)
}

/// How often the first innermost loop inside `l` runs its body, if that is an invariant.
fn inner_iterations(form: &mut Form, l: &Loop) -> Option<Node> {
    let Some(inner) = loops_in(&l.body).first().copied() else {
        return Some(form.int(types::I64, 1));
    };
    let below = inner_iterations(form, inner).filter(|_| form.varies(inner.count) == 0)?;
    Some(form.binary(Opcode::Imul, inner.count, below))
}

/// Ends the loop where the address of `load` reaches a multiple of 16.
fn until_aligned(nest: &mut Nest, draft: &mut Draft, load: Inst) -> Option<()> {
    let form = &mut nest.form;
    let root = *loops_in(&draft.body).first()?;
    let access = root
        .body
        .iter()
        .filter_map(Item::access)
        .find(|access| access.inst == load)?;
    let first = form.affine(access.addr)?.base;
    let back = form.exprs.neg(first);
    let back = form.invariant(back);
    let bytes = form.binary_imm(Opcode::Band, back, 15);
    let iterations = form.binary_imm(Opcode::Udiv, bytes, access.bytes());
    let iterations = form.affine(iterations)?.base;
    draft.proof.guard.limit(form, iterations);
    Some(())
}
