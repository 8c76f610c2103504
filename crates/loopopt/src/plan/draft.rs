//! Rewrites a lifted nest, and finds its schedule.

use super::cost::loops_in;
use super::schedule::Scheduler;
use crate::form::{Form, Item, Node, each_item};
use crate::lift::{Context, MAX_CHAIN, Nest};
use crate::memory::{Memory, Proof};
use crate::replicate::{Schedule, replicate};
use crate::rewrite::{Flatten, collapse, flatten, interchange, narrow, promote};
use crate::{Reason, Transform, Transforms};
use cranelift_codegen::ir::Inst;

/// A nest between its lift and its schedule.
#[derive(Clone)]
pub(super) struct Draft {
    pub body: Vec<Item>,
    pub proof: Proof,
    pub state: Vec<Node>,
    pub transforms: Transforms,
}

impl Draft {
    /// The body built anew under `schedule`, with results of its own.
    fn rebuilt(
        &self,
        cx: &Context,
        form: &mut Form,
        schedule: &Schedule,
    ) -> Result<Vec<Item>, Reason> {
        replicate(
            form,
            cx.target,
            &self.proof.apart,
            &[],
            schedule,
            &self.body,
        )
    }

    /// Applies the rewrites, with branches flattened as `which` says.
    pub fn rewritten(
        mut self,
        cx: &Context,
        nest: &mut Nest,
        which: Flatten,
    ) -> Result<Draft, Reason> {
        let (is_nest, form) = (nest.is_nest(), &mut nest.form);
        let flattened =
            flatten(form, cx.target, &mut self.body, which) | narrow(form, &mut self.body);
        for transform in [Transform::Interchange, Transform::Collapse] {
            let renumbering = match transform {
                _ if !is_nest || !cx.config.allows(transform) => continue,
                Transform::Collapse => collapse(form, &mut self.body, &mut self.proof.guard),
                _ => {
                    let memory = Memory::new(form, &[], &self.body);
                    interchange(form, &mut self.body, &memory, &mut self.proof)
                }
            };
            if !renumbering.is_empty() {
                self.transforms.insert(transform);
                self.body = self.rebuilt(cx, form, &Schedule::renumbering(renumbering))?;
            }
        }
        let memory = Memory::new(form, &[], &self.body);
        let promoted = promote(form, &mut self.body, &memory, &mut self.proof, cx.config);
        self.transforms.extend(promoted.iter());
        if flattened || promoted != Transforms::default() {
            self.body = self.rebuilt(cx, form, &Schedule::default())?;
        }
        if form.depth() > MAX_CHAIN {
            Err(Reason::TooLarge)
        } else {
            Ok(self)
        }
    }
}

/// A draft with its schedule.
pub(super) struct Scheduled {
    pub draft: Draft,
    pub schedule: Schedule,
    pub declined: Vec<(Transform, Reason)>,
    pub alignment: Option<Inst>,
}

fn schedule(cx: &Context, nest: &mut Nest, mut draft: Draft, complete: bool) -> Scheduled {
    let memory = Memory::new(&mut nest.form, &[], &draft.body);
    let mut scheduler = Scheduler {
        form: &mut nest.form,
        target: cx.target,
        config: cx.config,
        memory: &memory,
        state: &draft.state,
        proof: draft.proof.clone(),
        schedule: Schedule::default(),
        declined: Vec::new(),
        alignment: None,
        complete,
        is_marginal: cx.guess.is_marginal,
        vector_sizes: Vec::new(),
    };
    loops_in(&draft.body)
        .into_iter()
        .for_each(|root| scheduler.choose(root, None));
    let Scheduler {
        proof,
        schedule,
        declined,
        alignment,
        ..
    } = scheduler;
    draft.proof = proof;
    each_item(&draft.body, &mut |item| {
        if let Item::Loop(l) = item {
            let shape = schedule.steps(l.level)[0];
            let [lanes, copies] = match l.body.iter().any(Item::has_loop) {
                true => [Transform::VectorizeOuter, Transform::Jam],
                false => [Transform::Vectorize, Transform::Unroll],
            };
            draft.transforms.extend(
                (shape.lanes > 1)
                    .then_some(lanes)
                    .into_iter()
                    .chain((shape.copies > 1).then_some(copies)),
            );
        }
    });
    Scheduled {
        draft,
        schedule,
        declined,
        alignment,
    }
}

/// Schedules the nest: with its branches flattened if that leads to vectors, and else with them.
pub(super) fn best_schedule(
    cx: &Context,
    nest: &mut Nest,
    draft: Draft,
    complete: bool,
) -> Result<Scheduled, Reason> {
    let branches = draft
        .body
        .iter()
        .any(|item| item.any(&|item| matches!(item, Item::If { .. }) && !item.has_loop()));
    let mut declined = None;
    if branches && cx.target.has_vectors() && cx.config.allows(Transform::Vectorize) {
        // The rewrites redefine results, so the trial works on a copy with results of its own.
        let body = draft.rebuilt(cx, &mut nest.form, &Schedule::default())?;
        let trial = Draft {
            body,
            ..draft.clone()
        };
        if let Ok(flat) = trial.rewritten(cx, nest, Flatten::All) {
            let flat = schedule(cx, nest, flat, complete);
            if [Transform::Vectorize, Transform::VectorizeOuter]
                .iter()
                .any(|&t| flat.draft.transforms.contains(t))
            {
                return Ok(flat);
            }
            declined = Some(flat.declined);
        }
    }
    let draft = draft.rewritten(cx, nest, Flatten::Cheap)?;
    let scheduled = schedule(cx, nest, draft, complete);
    Ok(Scheduled {
        declined: declined.unwrap_or(scheduled.declined),
        ..scheduled
    })
}
