//! Exit values and loop deletion.
//!
//! ```text
//! s = 0; for i in 0..n: s += i; return s      becomes      return C(max(n, 0), 2)
//! ```
//!
//! A use after a loop reads a closed form, computed ahead of the loop. If that leaves a finite
//! loop without a purpose, control goes round it. A loop without effects that still has one (it
//! picks an exit, may trap, or computes a result from its counters) starts on its last iteration.

mod apply;
mod body;
mod plan;

use crate::budget::{Budget, charge};
use crate::expand::{Expander, Mark};
use crate::select::Estimates;
use crate::ssa::{defining_block, guard_conditions};
use crate::{Config, Embedder, Outcome, Reason, Remark, Transform};
use apply::Output;
use body::{Body, Escapes};
use clif_scev::{Expr, Kind, Loop, Scev};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Value};
use plan::Plan;
use std::cell::OnceCell;

/// A loop is looked at once for each loop around it, so nests higher than this are not.
const MAX_HEIGHT: u32 = 8;

/// One round over the function of `scev`. Returns a new function if it changed a loop; the loops
/// inside that one, and those that depend on it, may need another round.
///
/// `settled` holds the headers of loops that only ever run their last iteration, unless an
/// assumption fails. No transform has anything to gain there.
pub(crate) fn close_forms<'f>(
    scev: &mut Scev<'f>,
    estimates: &Estimates,
    config: &Config,
    embedder: &dyn Embedder,
    budget: &'f Budget,
    settled: &mut EntitySet<Block>,
    remarks: &mut Vec<Remark>,
) -> Option<Function> {
    if !config.allows(Transform::ExitValues) && !config.allows(Transform::DeleteLoop) {
        return None;
    }
    let (func, loops) = (scev.func(), scev.loops());
    let wanted = |l| loops.height(l) <= MAX_HEIGHT;
    let escapes = Escapes::new(&wanted);

    let mut round = Round {
        output: Output::new(func, scev.cfg(), loops, budget),
        scev,
        config,
        expander: Expander::default(),
        scopes: Vec::new(),
        changed: EntitySet::new(),
        guarded: OnceCell::new(),
    };
    for l in loops.loops() {
        let header = loops.header(l);
        let is_done = round.changed.contains(l) || settled.contains(header);
        if wanted(l) && estimates.may_delete(l) && !is_done {
            let body = Body::new(round.scev, embedder, l, &escapes);
            let outcomes = round.improve(&body, estimates.pays_for_more(l), settled);
            remarks.extend(outcomes.into_iter().map(|o| Remark::new(func, header, o)));
        }
    }
    (!round.changed.is_empty()).then(|| round.output.finish())?
}

struct Round<'a, 'f> {
    scev: &'a mut Scev<'f>,
    config: &'a Config,
    output: Output<'f>,
    expander: Expander,
    /// The changed loops whose new code the expander remembers, with its state before each.
    scopes: Vec<(Block, Mark)>,
    /// Loops whose values may be gone, or no longer what the analysis says.
    changed: EntitySet<Loop>,
    guarded: OnceCell<EntitySet<Value>>,
}

impl Round<'_, '_> {
    /// Deletes the loop, or else, if it `pays_for_more`, takes out what it computes only for later code.
    fn improve(
        &mut self,
        body: &Body,
        pays_for_more: bool,
        settled: &mut EntitySet<Block>,
    ) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for transform in [Transform::DeleteLoop, Transform::ExitValues] {
            let plan = match transform {
                _ if !self.config.allows(transform) => None,
                _ if let Err(reason) = charge(&self.scev.exprs.meter, 0) => {
                    return vec![Outcome::Declined { transform, reason }];
                }
                Transform::DeleteLoop => self.plan_deletion(body),
                _ if pays_for_more => self.plan_exit_values(body),
                _ => None,
            };
            match plan.map(|plan| self.carry_out(body, plan?, settled)) {
                None => {}
                Some(Err(reason)) => outcomes.push(Outcome::Declined { transform, reason }),
                Some(Ok(applied)) => return vec![applied],
            }
        }
        outcomes
    }

    fn carry_out(
        &mut self,
        body: &Body,
        plan: Plan,
        settled: &mut EntitySet<Block>,
    ) -> Result<Outcome, Reason> {
        let (func, loops, domtree) = (body.func, body.loops, self.scev.domtree());
        charge(&self.scev.exprs.meter, 0)?;
        let room = self.output.room().ok_or(Reason::Growth)?;
        let header = loops.header(body.l);
        while let Some((_, mark)) = self
            .scopes
            .pop_if(|s| !domtree.block_dominates(s.0, header))
        {
            self.expander.rollback(mark);
        }
        let mark = self.expander.mark();
        let changed = &self.changed;
        let available = |value| {
            defining_block(func, value).is_some_and(|home| {
                home != header
                    && domtree.block_dominates(home, header)
                    && loops.innermost(home).is_none_or(|m| !changed.contains(m))
            })
        };

        let (scev, expander) = (&mut *self.scev, &mut self.expander);
        for value in body.inputs().filter(|&value| available(value)) {
            expander.know_value(scev, value);
            if let Some(e) = scev
                .closed_form(value)
                .filter(|&e| expander.lookup(e).is_none())
            {
                expander.know(&mut scev.exprs, e, value);
            }
        }
        expander.seed(scev, header, &available);

        let forms: Vec<Expr> = plan.forms().collect();
        let mut cost = expander.try_cost(&mut scev.exprs, &forms, &available);
        if cost.is_none() {
            // No induction variable gives the iteration number of a loop around this one.
            for (leaf, outer) in iterations_around(scev, &forms, header) {
                let counter = self.output.counter(outer, scev.exprs.ty(leaf));
                expander.know(&mut scev.exprs, leaf, counter);
            }
            cost = expander.try_cost(&mut scev.exprs, &forms, &available);
        }
        if cost.is_none_or(|cost| u64::from(cost) > plan.saving) {
            expander.rollback(mark);
            return Err(cost.map_or(Reason::NoClosedForm, |_| Reason::Unprofitable));
        }
        if cost.is_some_and(|cost| cost as usize > room) {
            expander.rollback(mark);
            return Err(Reason::Growth);
        }

        let block = self.output.apply(body, &plan, &mut |pos, e| {
            expander.expand_where(&mut scev.exprs, pos, e, &available)
        });
        if plan.settles() {
            settled.insert(header);
        }
        self.scopes.push((header, mark));
        let nest = loops.blocks(body.l).iter();
        self.changed
            .extend(nest.filter_map(|&block| loops.headed_by(block)));
        Ok(Outcome::Applied {
            transforms: plan.transforms(),
            block,
            levels: Vec::new(),
        })
    }

    fn feeds_spectre_guard(&self, value: Value) -> bool {
        let find = || guard_conditions(self.scev.func(), self.scev.cfg());
        self.guarded.get_or_init(find).contains(value)
    }
}

/// The iteration numbers in `forms` that belong to loops around `header`.
fn iterations_around(scev: &Scev, forms: &[Expr], header: Block) -> Vec<(Expr, Loop)> {
    let mut found = Vec::new();
    for &form in forms {
        scev.exprs.all(form, &mut |part| {
            if let Kind::Iteration(l) = scev.exprs.kind(part)
                && scev.loops().contains(l, header)
                && !found.contains(&(part, l))
            {
                found.push((part, l));
            }
            true
        });
    }
    found
}
