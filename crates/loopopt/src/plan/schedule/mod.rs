//! Chooses lanes and copies for each level of a nest.
//!
//! Innermost loops come first: vectors where they are legal and cheaper, then as many copies as
//! hide the loop's own overhead. Then each loop around them is offered lanes or jammed copies,
//! with its parent jammed too if that shares loads. Each choice is built and priced before it is
//! kept.

mod inner;
mod outer;

use super::cost::loops_in;
use crate::form::{Form, Item, Level, Loop, Node, each_item};
use crate::memory::{Memory, Proof};
use crate::replicate::{Schedule, Steps, replicate};
use crate::target::Target;
use crate::{Config, Reason, Shape, Transform};
use cranelift_codegen::ir::Inst;

/// A more complex plan has to take at most this share of the time.
const WORTHWHILE: f32 = 0.9;

pub(super) struct Scheduler<'a> {
    pub form: &'a mut Form,
    pub target: &'a Target,
    pub config: &'a Config,
    pub memory: &'a Memory,
    pub state: &'a [Node],
    pub proof: Proof,
    pub schedule: Schedule,

    pub declined: Vec<(Transform, Reason)>,
    /// The load that has to be aligned for the vector loop to read ahead.
    pub alignment: Option<Inst>,
    /// The fast loop has to run all of the root's iterations that it may.
    pub complete: bool,
    /// The loop may not matter, so it gets no sparse vectors, and no step for short counts.
    pub is_marginal: bool,
    /// The instructions in one copy of each innermost loop that has lanes.
    pub vector_sizes: Vec<(Level, u32)>,
}

fn scalar(copies: u32) -> Shape {
    Shape { lanes: 1, copies }
}

/// The largest power of two up to `limit`, and at least 1.
fn power_below(limit: u32) -> u32 {
    1 << limit.max(1).ilog2()
}

impl Scheduler<'_> {
    /// Schedules `l` and the loops inside it.
    pub fn choose(&mut self, l: &Loop, parent: Option<&Loop>) {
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
