//! The stages ahead of the fast loop: closed forms, then the simplifier.

use crate::closed_form::close_forms;
use crate::simplify::simplify_loops;
use crate::ssa::Structure;
use crate::{Config, Embedder, Outcome, Remark, Transform};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function};

/// Deleting a loop can make those around it, inside it or after it deletable.
const MAX_ROUNDS: usize = 4;

/// Runs the stages, and keeps `structure` true of `func`. They share one analysis unless one of them
/// changes something.
///
/// Returns the headers of the loops that no longer iterate unless an assumption fails, and so
/// are not worth a fast loop.
pub(crate) fn prepare(
    func: &mut Function,
    structure: &mut Structure,
    config: &Config,
    embedder: &dyn Embedder,
    remarks: &mut Vec<Remark>,
) -> EntitySet<Block> {
    let mut settled = EntitySet::new();
    for round in 0..=MAX_ROUNDS {
        if structure.loops.is_empty() {
            break;
        }
        let mut scev = structure.scev(func);
        let mut changed = None;
        if round < MAX_ROUNDS {
            // This round declines them again, if they still stand.
            remarks.retain(|remark| matches!(remark.outcome, Outcome::Applied { .. }));
            changed = close_forms(&mut scev, config, embedder, &mut settled, remarks);
        }
        let is_last = changed.is_none();
        if is_last && config.allows(Transform::Simplify) {
            changed = simplify_loops(&mut scev, embedder, remarks);
        }
        if let Some(changed) = changed {
            *func = changed;
            *structure = Structure::new(func);
        }
        if is_last {
            break;
        }
    }
    settled
}
