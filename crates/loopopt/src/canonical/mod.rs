//! The stage ahead of all others, which respells what would hide a loop's meaning from them.

mod fields;
mod reaching;
mod slots;
mod tables;

use crate::job::Job;
use crate::{Remark, Transform};
use tables::SplitTables;

/// What the stage leaves to do once the fast loops stand.
#[derive(Default)]
pub(crate) struct Respelled {
    remarks: Vec<Remark>,
    tables: SplitTables,
}

pub(crate) fn respell(job: &mut Job) -> Respelled {
    let (config, mut done) = (job.config, Respelled::default());
    if config.allows(Transform::ForwardSlots) {
        done.remarks = slots::forward_slots(job);
    }
    if config.allows(Transform::FastLoop) && config.allows(Transform::SplitTables) {
        done.tables = tables::split_tables(job);
    }
    done
}

impl Respelled {
    /// Takes back what was only for the fast loops, and completes the remarks of the later
    /// stages. Says whether the function has to be cleaned.
    pub fn finish(self, job: &mut Job) -> bool {
        self.tables.restore(job);
        job.remarks.splice(0..0, self.remarks);
        !self.tables.is_empty()
    }
}
