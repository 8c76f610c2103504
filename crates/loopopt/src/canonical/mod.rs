//! The stage ahead of all others, which respells what would hide a loop's meaning from them.

mod fields;
mod polls;
mod reaching;
mod slots;
mod tables;

use crate::select::Selection;
use crate::ssa::Structure;
use crate::{Config, Embedder, Remark, Transform};
use cranelift_codegen::ir::{Endianness, Function};
use tables::SplitTables;

/// What the stage leaves to do once the fast loops stand.
#[derive(Default)]
pub(crate) struct Respelled {
    remarks: Vec<Remark>,
    tables: SplitTables,
}

/// Runs the stage, and keeps `structure` true of `func`.
pub(crate) fn respell(
    func: &mut Function,
    structure: &mut Structure,
    select: &dyn Fn(&Function, &Structure) -> Selection,
    native: Endianness,
    config: &Config,
    embedder: &dyn Embedder,
    trace: &mut dyn FnMut(&str, &Function),
) -> Respelled {
    let mut done = Respelled::default();
    if config.allows(Transform::ForwardSlots)
        && slots::forward_slots(func, structure, select, native, embedder, &mut done.remarks)
    {
        trace(Transform::ForwardSlots.name(), func);
    }
    if config.allows(Transform::FastLoop) && config.allows(Transform::SplitTables) {
        done.tables = tables::split_tables(func, structure, select, config.effort);
        if !done.tables.is_empty() {
            trace(Transform::SplitTables.name(), func);
        }
    }
    done
}

impl Respelled {
    /// Takes back what was only for the fast loops, and completes the `remarks` of the later
    /// stages. Says whether `func` has to be cleaned.
    pub fn finish(self, func: &mut Function, remarks: &mut Vec<Remark>) -> bool {
        self.tables.restore(func, remarks);
        remarks.splice(0..0, self.remarks);
        !self.tables.is_empty()
    }
}
