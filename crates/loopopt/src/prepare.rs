//! The stages ahead of the fast loop: closed forms, then the simplifier.

use crate::closed_form::close_forms;
use crate::select::Selection;
use crate::simplify::simplify_loops;
use crate::ssa::Structure;
use crate::{Config, Embedder, Outcome, Remark, Transform};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function};

/// Deleting a loop can make those around it, inside it or after it deletable.
const MAX_ROUNDS: usize = 4;

/// What the stages leave to the next.
pub(crate) struct Prepared {
    pub selection: Selection,
    /// The headers of the loops that no longer iterate unless an assumption fails, and so are not
    /// worth a fast loop.
    pub settled: EntitySet<Block>,
}

/// Runs the stages, and keeps `structure` true of `func`. They share one analysis unless one of them
/// changes something.
pub(crate) fn prepare(
    func: &mut Function,
    structure: &mut Structure,
    select: &dyn Fn(&Function, &Structure) -> Selection,
    config: &Config,
    embedder: &dyn Embedder,
    remarks: &mut Vec<Remark>,
    trace: &mut dyn FnMut(&str, &Function),
) -> Prepared {
    let mut selection = select(func, structure);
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
            changed = close_forms(
                &mut scev,
                &selection,
                config,
                embedder,
                &mut settled,
                remarks,
            );
        }
        let is_last = changed.is_none();
        if is_last && config.allows(Transform::Simplify) {
            changed = simplify_loops(&mut scev, &selection, remarks);
        }
        if let Some(changed) = changed {
            *func = changed;
            trace(if is_last { "simplify" } else { "closed-form" }, func);
            *structure = Structure::new(func);
            selection = select(func, structure);
        }
        if is_last {
            break;
        }
    }
    Prepared { selection, settled }
}
