//! The stages ahead of the fast loop: closed forms, then the simplifier.

use crate::closed_form::close_forms;
use crate::job::Job;
use crate::simplify::simplify_loops;
use crate::{Outcome, Transform};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::Block;

/// Deleting a loop can make those around it, inside it or after it deletable.
const MAX_ROUNDS: usize = 4;

/// Runs the stages, which share one analysis unless one of them changes something.
///
/// Gives the headers of the loops that no longer iterate unless an assumption fails, and so are
/// not worth a fast loop.
pub(crate) fn prepare(job: &mut Job) -> EntitySet<Block> {
    let (config, embedder, mut settled) = (job.config, job.embedder, EntitySet::new());
    let _reserve = job.budget.reserve_half();
    for round in 0..=MAX_ROUNDS {
        if job.structure.loops.is_empty() {
            break;
        }
        let estimates = job.estimates();
        let (mut scev, remarks) = (
            job.structure.scev(job.func, &job.budget.meter),
            &mut job.remarks,
        );
        let mut changed = None;
        if round < MAX_ROUNDS {
            // This round declines them again, if they still stand.
            remarks.retain(|remark| matches!(remark.outcome, Outcome::Applied { .. }));
            changed = close_forms(
                &mut scev,
                &estimates,
                config,
                embedder,
                &job.budget,
                &mut settled,
                remarks,
            );
        }
        let is_last = changed.is_none();
        if is_last && config.allows(Transform::Simplify) {
            changed = simplify_loops(&mut scev, &estimates, remarks);
        }
        if let Some(changed) = changed {
            job.baseline();
            *job.func = changed;
            job.changed(if is_last { "simplify" } else { "closed-form" });
        }
        if is_last {
            break;
        }
    }
    settled
}
