//! Makes one finished fast loop of a nest, if it pays.

use super::cost::{self, loops_in};
use super::schedule::{Scheduled, best_schedule};
use super::{Planner, Version};
use crate::context::Context;
use crate::form::{Access, Form, Item, Level, Loop, Node, Repeat, any_item, each_item};
use crate::memory::Proof;
use crate::profit::FEWEST_ITERATIONS;
use crate::replicate::replicate;
use crate::rewrite::{self, Fate, Flatten, Nest, Options, Splits};
use crate::{Reason, Transform};
use cranelift_codegen::ir::{Inst, Opcode, types};

/// The guard of a nest is longer than that of a loop, and wants so many innermost iterations.
const FEWEST_IN_NEST: i64 = 16;
/// The most instructions that replace a loop with a constant count.
const MAX_UNROLLED_SIZE: u32 = 160;
/// The cost model cannot tell a saving of less than this share from none, or twice that in a loop with branches.
const NOISE: f32 = 0.1;
/// The share of the entries that a loop for short counts or overlapping arrays is taken to serve.
const FALLBACK_SHARE: f32 = 0.5;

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
    /// What it was made with in the end.
    pub options: Options,
    pub splits: Splits,
    pub alignment: Option<Inst>,
    /// It stops before one iteration that it cannot run.
    pub stops: bool,
    /// Where its test of overlap fails, a plain loop would pay.
    pub wants_plain: bool,
    /// What it leaves is too little for a plain loop with the same limits.
    pub leaves_little: bool,
}

impl Planner<'_, '_> {
    /// Plans one fast loop for the nest.
    pub(super) fn version(&mut self, options: &Options, role: Role) -> Result<Planned, Reason> {
        // An iteration is peeled because it is not like the others.
        let skips_overlap = matches!(role, Role::Peel | Role::Plain | Role::Short);
        let mut options = Options {
            skips_overlap,
            ..options.clone()
        };
        let (mut nest, outcome) = rewrite::guarded(self.cx, self.lifted, &mut options);
        self.fates = nest.fates;
        outcome?;
        let cx = &mut *self.cx;
        // Only a search or the check of an index can do without a count.
        let is_endless = nest.proof.guard.constant_count(&nest.form).is_some()
            || !nest.transforms.contains(Transform::RemoveChecks);
        let stores = any_item(&nest.body, |item| matches!(item, Item::Store { .. }));
        if role == Role::Main && !nest.counted && stores && is_endless {
            return Err(Reason::NoCountedExit);
        }
        let original = Original::of(cx, &mut nest, &self.lifted.root);
        let is_nest = nest.is_nest();
        let complete =
            is_nest || role == Role::Main && (nest.splits.in_sequence || nest.proof.apart.splits);
        let Scheduled {
            schedule,
            declined,
            alignment,
        } = scheduled(cx, &mut nest, role, complete)?;

        let fewest = fewest_iterations(&nest, is_nest, role)?;
        let (form, Proof { guard, apart }) = (&mut nest.form, &nest.proof);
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
        let mut items = guard.clone().finish(form, weight, fewest, below, step)?;
        let guard = items.len();
        items.extend(replicate(
            form,
            cx.target,
            apart,
            &nest.state,
            &schedule,
            &nest.body,
        )?);

        let mut levels = Vec::new();
        each_item(&nest.body, &mut |item| {
            if let Item::Loop(l) = item {
                levels.push(schedule.steps(l.level)[0]);
            }
        });
        let (cycles, mut transforms) = (
            cycles(cx, form, original, &nest.body, &items[guard..])?,
            nest.transforms,
        );
        let size = cost::size(form, &items);
        if let Some(original) = original.filter(|_| !matches!(role, Role::Peel | Role::Align(_))) {
            let is_scalar = levels.iter().all(|shape| shape.lanes == 1);
            if !nest.counted && is_scalar && !transforms.contains(Transform::RemoveChecks) {
                return Err(Reason::NoCountedExit);
            }
            let saving = 1.0 - cycles / original.cycles;
            pays(
                cx,
                &nest,
                &options,
                role,
                saving,
                items.split_at(guard),
                size,
            )?;
        }
        rewrite::show(cx, &nest, "schedule", &items);
        transforms
            .extend(matches!(role, Role::Peel | Role::Align(_)).then_some(Transform::Version));
        transforms.insert(Transform::FastLoop);
        let (tests, stops) = (nest.proof.apart.tests, nest.proof.apart.splits);
        let mut loads = nest.invariants.iter();
        let has_lengths = loads.any(|(_, load)| load.id == Access::LENGTH);
        let version = Version {
            size,
            form: nest.form,
            items,
            guard,
            known: nest.inputs.known,
            transforms,
            levels,
            declined,
            reenters: nest.reenters,
            has_head_start: false,
            skips_others: role == Role::Short,
            fragile: (nest.fragile || tests > 0) && cx.estimate.pays_for_more(),
            most,
            cycles,
        };
        Ok(Planned {
            version,
            options,
            splits: nest.splits,
            alignment,
            stops,
            leaves_little,
            // With a second guard of the memory's length and no checks to remove, it would not.
            wants_plain: tests > 0
                && (!has_lengths || transforms.contains(Transform::RemoveChecks)),
        })
    }
}

/// Asks the rule of profit about a version of `size` instructions, whose `loops` save that share.
fn pays(
    cx: &Context,
    nest: &Nest,
    options: &Options,
    role: Role,
    saving: f32,
    (guard, loops): (&[Item], &[Item]),
    size: usize,
) -> Result<(), Reason> {
    // The model does not see how long a load waits for the store of the iteration before.
    let saving = if nest.transforms.contains(Transform::Promote) {
        saving.max(0.5)
    } else {
        saving
    };
    let is_branchy = any_item(loops, |item| {
        matches!(item, Item::If { .. }) && !item.has_loop()
    });
    let is_real = saving >= NOISE * if is_branchy { 2.0 } else { 1.0 }
        || options.keeps_checks && saving >= 0.0;
    let mut estimate = cx
        .estimate
        .for_share(if role.is_wide() { 1.0 } else { FALLBACK_SHARE });
    // Half of such rows are too short for the guard, and no longer for having been unrolled.
    if estimate.is_ragged && role.is_wide() {
        let copies = if let Fate::Rerolled(copies) = nest.fates[0] {
            copies
        } else {
            1
        };
        estimate.work /= 2.0 * copies as f32;
    }
    // About half of a guard's nodes become instructions. Inside another loop the first guard
    // also takes that loop's registers, which costs as much again.
    let is_inside = role.is_wide() && cx.loops.parent(nest.inputs.root).is_some();
    let guard = cost::size(&nest.form, guard) as f32 / if is_inside { 1.0 } else { 2.0 };
    estimate.pays(
        if is_real { saving.max(NOISE) } else { 0.0 },
        guard,
        size as f32,
    )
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
    fn of(cx: &Context, nest: &mut Nest, lifted: &Repeat) -> Option<Original> {
        let root = *loops_in(&nest.body).first()?;
        Some(Original {
            cycles: cost::original(nest, cx.target, lifted),
            iterations: cost::nest_iterations(&nest.form, root),
            weight: inner_iterations(&mut nest.form, root),
        })
    }
}

/// Finishes the passes on `nest` and schedules it, as far as its `role` asks.
fn scheduled(
    cx: &mut Context,
    nest: &mut Nest,
    role: Role,
    complete: bool,
) -> Result<Scheduled, Reason> {
    if !role.is_wide() {
        if let Role::Align(load) = role {
            until_aligned(nest, load).ok_or(Reason::EarlyExit)?;
        } else if role == Role::Unrolled {
            rewrite::finish(cx, nest, Flatten::Cheap)?;
        }
        return Ok(Scheduled::default());
    }
    let is_nest = nest.is_nest();
    let best = best_schedule(cx, nest, complete)?;
    // An inner loop's own guard sees each row's addresses, where the nest's sees only all rows'.
    let is_better_alone = |&&(transform, reason): &&(Transform, Reason)| {
        transform == Transform::Vectorize
            && (nest.splits.is_wanted_inside || matches!(reason, Reason::Dependence(..)))
    };
    let has = |&transform: &Transform| nest.transforms.contains(transform);
    let is_tiled = [Transform::VectorizeOuter, Transform::Jam].iter().any(has);
    match best.declined.iter().find(is_better_alone) {
        Some(&(_, reason)) if is_nest && !is_tiled => Err(reason),
        _ => Ok(best),
    }
}

/// The fewest innermost iterations that pay for the guard.
fn fewest_iterations(nest: &Nest, is_nest: bool, role: Role) -> Result<i64, Reason> {
    let guard = &nest.proof.guard;
    Ok(match role {
        _ if guard.constant_count(&nest.form).is_some() => 1,
        Role::Unrolled => 1,
        Role::Plain | Role::Short if guard.is_short() => 1,
        Role::Short => return Err(Reason::Unprofitable),
        _ if is_nest => FEWEST_IN_NEST,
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
fn until_aligned(nest: &mut Nest, load: Inst) -> Option<()> {
    let form = &mut nest.form;
    let root = *loops_in(&nest.body).first()?;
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
    nest.proof.guard.limit(form, iterations);
    Some(())
}
