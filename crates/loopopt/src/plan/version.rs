//! Makes one finished fast loop of a nest, if it pays.

use super::Version;
use super::cost::{self, Work, loops_in};
use super::draft::{Draft, Scheduled, best_schedule};
use crate::form::{Form, Item, Level, Loop, Node, each_item};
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

/// A version, and what it asks of those around it.
pub(super) struct Planned {
    pub version: Version,
    /// What it was lifted with, and what that lift assumed.
    pub options: Options,
    pub alignment: Option<Inst>,
    /// It stops before one iteration that it cannot run.
    pub stops: bool,
    pub tests_overlap: bool,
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
        let pinned = options.pinned.len();
        if !nest.hoisted.is_empty() {
            let memory = Memory::new(&mut nest.form, &nest.hoisted, &nest.body);
            let (loads, others) = memory.sites.split_at(nest.hoisted.len());
            for load in loads {
                // An iteration is peeled because it is not like the others.
                let mut apart = |other| {
                    !load.depends(&nest.form, other)
                        || !matches!(role, Role::Peel | Role::Plain | Role::Short)
                            && memory
                                .separate(&mut nest.form, &mut proof, load, other)
                                .is_ok()
                };
                if !others.iter().all(&mut apart) {
                    options.pinned.push(load.access.inst);
                }
            }
        }
        if options.pinned.len() == pinned {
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
    let mut draft = Draft {
        body: std::mem::take(&mut nest.body),
        proof,
        state: nest.state.clone(),
        transforms: nest.transforms,
    };
    let original = loops_in(&draft.body).first().map(|root| {
        let work_of = |l: &Loop| Work {
            instructions: nest.weights[usize::from(l.level.0)],
            ..cost::work(&nest.form, cx.target, l)
        };
        cost::per_iteration(&nest.form, root, &work_of)
    });
    let weight = loops_in(&draft.body)
        .first()
        .and_then(|root| inner_iterations(&mut nest.form, root));
    let iterations = loops_in(&draft.body)
        .first()
        .map(|root| cost::nest_iterations(&nest.form, root));
    let is_nest = nest.weights.len() > 1;
    let complete =
        is_nest || role == Role::Main && (nest.splits.in_sequence || draft.proof.apart.splits);
    let Scheduled {
        draft,
        schedule,
        declined,
        alignment,
    } = match role {
        Role::Main | Role::Second => best_schedule(cx, &mut nest, draft, complete)?,
        _ => {
            if let Role::Align(load) = role {
                until_aligned(&mut nest, &mut draft, load).ok_or(Reason::EarlyExit)?;
            }
            if role == Role::Unrolled {
                draft = draft.rewritten(cx, &mut nest, Flatten::Cheap)?;
            }
            Scheduled {
                draft,
                schedule: Schedule::default(),
                declined: Vec::new(),
                alignment: None,
            }
        }
    };
    // An inner loop's own guard sees each row's addresses, where the nest's sees only all rows'.
    let blocked = declined.iter().find(|d| {
        matches!(d, (Transform::Vectorize, Reason::Dependence(..)))
            || nest.has_ranges && d.0 == Transform::Vectorize
    });
    if let Some(&(_, reason)) = blocked.filter(|_| {
        is_nest
            && ![Transform::VectorizeOuter, Transform::Jam]
                .iter()
                .any(|&t| draft.transforms.contains(t))
    }) {
        return Err(reason);
    }
    let Nest {
        mut form,
        known,
        splits,
        reenters,
        fragile,
        counted,
        ..
    } = nest;
    let Draft {
        body,
        proof: Proof { guard, apart },
        state,
        mut transforms,
    } = draft;
    let step = schedule
        .steps(Level::ROOT)
        .last()
        .map_or(1, |shape| shape.width());
    let is_loop = matches!(role, Role::Main | Role::Second);
    let fewest = match role {
        _ if guard.constant_count(&form).is_some() => 1,
        Role::Unrolled => 1,
        Role::Plain | Role::Short if guard.is_short() => 1,
        Role::Short => return Err(Reason::Unprofitable),
        _ if is_nest => FEWEST_IN_NEST,
        _ => FEWEST_ITERATIONS,
    };
    if is_loop && !complete && guard.most(&form) < fewest {
        return Err(Reason::Unprofitable);
    }
    let (weight, fewest) = weight.map_or_else(
        || (form.int(types::I64, 1), if is_nest { 1 } else { fewest }),
        |weight| (weight, fewest),
    );
    let leaves_little = guard.has_several_limits() && i64::from(step) <= FEWEST_ITERATIONS;
    let mut items = guard.finish(
        &mut form,
        weight,
        fewest,
        (role == Role::Short).then_some(FEWEST_ITERATIONS),
        step,
    )?;
    let guard = items.len();
    items.extend(replicate(
        &mut form, cx.target, &apart, &state, &schedule, &body,
    )?);
    let mut levels = Vec::new();
    each_item(&body, &mut |item| {
        levels.extend(if let Item::Loop(l) = item {
            Some(schedule.steps(l.level)[0])
        } else {
            None
        })
    });
    let cycles = match loops_in(&items).first() {
        // Loops may have moved or merged, so the estimate is scaled to the same work.
        Some(root) => {
            cost::per_iteration(&form, root, &|l| cost::work(&form, cx.target, l))
                * iterations.unwrap_or(1.0)
                / loops_in(&body)
                    .first()
                    .map_or(1.0, |root| cost::nest_iterations(&form, root))
        }
        None => {
            let work = cost::straight_work(
                &form,
                cx.target,
                Level::ROOT,
                &items[guard..],
                std::iter::empty(),
            );
            (work.instructions <= MAX_UNROLLED_SIZE)
                .then_some(work.cycles())
                .ok_or(Reason::TooLarge)?
        }
    };
    if is_loop || matches!(role, Role::Plain | Role::Short) {
        if !counted
            && levels.iter().all(|shape| shape.lanes == 1)
            && !transforms.contains(Transform::RemoveChecks)
        {
            return Err(Reason::NoCountedExit);
        } else if original.is_some_and(|original| {
            cycles
                > if options.keeps_checks {
                    original
                } else {
                    PROFITABLE * original
                }
        }) && !transforms.contains(Transform::Promote)
        {
            return Err(Reason::Unprofitable);
        }
    }
    transforms.extend(matches!(role, Role::Peel | Role::Align(_)).then_some(Transform::Version));
    transforms.insert(Transform::FastLoop);
    let size = cost::size(&form, &items);
    let fragile = fragile || apart.tests > 0;
    let version = Version {
        form,
        items,
        guard,
        known,
        transforms,
        levels,
        declined,
        reenters,
        skips_others: role == Role::Short,
        fragile,
        cycles,
        gain: original.map(|original| original / cycles),
        size,
    };
    Ok(Planned {
        version,
        options: Options { splits, ..options },
        alignment,
        stops: apart.splits,
        leaves_little,
        tests_overlap: apart.tests > 0,
    })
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
