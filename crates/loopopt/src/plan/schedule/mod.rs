//! Chooses lanes and copies for each level of a nest.
//!
//! Innermost loops come first: vectors where they are legal and cheaper, then as many copies as
//! hide the loop's own overhead. Then each loop around them is offered lanes or jammed copies,
//! with its parent jammed too if that shares loads. Each choice is built and priced before it is
//! kept.

mod inner;
mod outer;

use super::cost::loops_in;
use crate::context::Context;
use crate::form::{Form, Item, Level, Loop, Node, any_item, each_item};
use crate::memory::{Memory, Proof};
use crate::replicate::{Schedule, Steps, replicate};
use crate::rewrite::{Flatten, Nest, finish};
use crate::target::Target;
use crate::{Config, Reason, Shape, Transform};
use cranelift_codegen::ir::Inst;

/// A more complex plan has to take at most this share of the time.
const WORTHWHILE: f32 = 0.9;

struct Scheduler<'a> {
    form: &'a mut Form,
    target: &'a Target,
    config: &'a Config,
    memory: &'a Memory,
    state: &'a [Node],
    proof: Proof,
    schedule: Schedule,
    declined: Vec<(Transform, Reason)>,
    /// The load that has to be aligned for the vector loop to read ahead.
    alignment: Option<Inst>,
    /// The fast loop has to run all of the root's iterations that it may.
    complete: bool,
    /// The loop pays for a trial of sparse vectors, and for a step for short counts.
    pays_for_more: bool,
    /// The instructions in one copy of each innermost loop that has lanes.
    vector_sizes: Vec<(Level, u32)>,
}

fn scalar(copies: u32) -> Shape {
    Shape { lanes: 1, copies }
}

/// The largest power of two up to `limit`, and at least 1.
fn power_below(limit: u32) -> u32 {
    1 << limit.max(1).ilog2()
}

/// The lanes and copies of a nest.
#[derive(Default)]
pub(super) struct Scheduled {
    pub schedule: Schedule,
    pub declined: Vec<(Transform, Reason)>,
    /// The load that has to be aligned for the vector loop to read ahead.
    pub alignment: Option<Inst>,
}

/// Finishes the passes on `nest` and schedules it: with its branches flattened if that leads to
/// vectors, and else with them. If it is to be `complete`, it runs all the iterations that it may.
pub(super) fn best_schedule(
    cx: &mut Context,
    nest: &mut Nest,
    complete: bool,
) -> Result<Scheduled, Reason> {
    let branches = any_item(&nest.body, |item| {
        matches!(item, Item::If { .. }) && !item.has_loop()
    });
    let mut declined = None;
    if branches && cx.target.has_vectors() && cx.config.allows(Transform::Vectorize) {
        let mut flat = nest.clone();
        if finish(cx, &mut flat, Flatten::All).is_ok() {
            let scheduled = schedule(cx, &mut flat, complete);
            if [Transform::Vectorize, Transform::VectorizeOuter]
                .iter()
                .any(|&t| flat.transforms.contains(t))
            {
                *nest = flat;
                return Ok(scheduled);
            }
            declined = Some(scheduled.declined);
        }
    }
    finish(cx, nest, Flatten::Cheap)?;
    let scheduled = schedule(cx, nest, complete);
    Ok(Scheduled {
        declined: declined.unwrap_or(scheduled.declined),
        ..scheduled
    })
}

fn schedule(cx: &Context, nest: &mut Nest, complete: bool) -> Scheduled {
    let memory = Memory::new(&mut nest.form, &[], &nest.body);
    let mut scheduler = Scheduler {
        form: &mut nest.form,
        target: cx.target,
        config: cx.config,
        memory: &memory,
        state: &nest.state,
        proof: nest.proof.clone(),
        schedule: Schedule::default(),
        declined: Vec::new(),
        alignment: None,
        complete,
        pays_for_more: cx.estimate.pays_for_more(),
        vector_sizes: Vec::new(),
    };
    for root in loops_in(&nest.body) {
        scheduler.choose(root, None);
    }
    let Scheduler {
        proof,
        schedule,
        declined,
        alignment,
        ..
    } = scheduler;
    nest.proof = proof;
    each_item(&nest.body, &mut |item| {
        if let Item::Loop(l) = item {
            let Shape { lanes, copies } = schedule.steps(l.level)[0];
            let names = match l.body.iter().any(Item::has_loop) {
                true => [Transform::VectorizeOuter, Transform::Jam],
                false => [Transform::Vectorize, Transform::Unroll],
            };
            let used = names
                .into_iter()
                .zip([lanes, copies])
                .filter(|pair| pair.1 > 1);
            nest.transforms.extend(used.map(|pair| pair.0));
        }
    });
    Scheduled {
        schedule,
        declined,
        alignment,
    }
}

impl Scheduler<'_> {
    /// Schedules `l` and the loops inside it.
    fn choose(&mut self, l: &Loop, parent: Option<&Loop>) {
        let inner = loops_in(&l.body);
        if inner.is_empty() {
            return self.innermost(l);
        }
        inner.iter().for_each(|inner| self.choose(inner, Some(l)));
        let mut below = Vec::new();
        each_item(&l.body, &mut |item| {
            if let Item::Loop(inner) = item {
                below.push(inner);
            }
        });
        let has_lanes = |inner: &&Loop| self.schedule.steps(inner.level)[0].lanes > 1;
        if below.len() == inner.len()
            || !self.jumps(l)
                && !below
                    .iter()
                    .any(|inner| has_lanes(inner) && !loops_in(&inner.body).is_empty())
        {
            self.outer(l, parent, &below, below.len() == inner.len());
        }
    }

    /// What `measure` says of `l` under the widest steps of `schedule`.
    fn price<T>(
        &mut self,
        l: &Loop,
        schedule: &Schedule,
        proof: &Proof,
        measure: impl FnOnce(&Form, &Target, &Loop) -> T,
    ) -> Result<T, Reason> {
        // What the loop leaves is kept alive by an exit that stands for its users.
        let (cond, args) = (l.count, l.phis.iter().map(|phi| phi.last).collect());
        let items = [
            Item::Loop(l.clone()),
            Item::Exit {
                cond,
                when: true,
                way: crate::form::Way::Resume,
                args,
            },
        ];
        let built = replicate(
            self.form,
            self.target,
            &proof.apart,
            self.state,
            &schedule.widest(),
            &items,
        )?;
        let built = *loops_in(&built).first().ok_or(Reason::Unprofitable)?;
        Ok(measure(self.form, self.target, built))
    }

    /// The most iterations of `l`.
    fn most(&self, l: &Loop) -> u32 {
        let most = if l.count == self.proof.guard.count {
            self.proof.guard.most(self.form).into()
        } else {
            self.form.range(l.count).hi
        };
        most.clamp(1, u32::MAX.into()) as u32
    }

    fn set(&mut self, l: &Loop, mut steps: Steps) {
        let rest = self
            .proof
            .guard
            .constant_count(self.form)
            .is_some_and(|count| count % i64::from(steps[steps.len() - 1].width()) != 0);
        if l.level != Level::ROOT || self.complete || rest {
            steps.push(Shape::PLAIN);
        }
        self.schedule.set(l.level, steps);
    }
}
