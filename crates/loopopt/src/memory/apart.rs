//! What the guard has shown about pairs of accesses, for the code that reorders them.

use super::may_alias;
use crate::Reason;
use crate::form::Access;
use rustc_hash::FxHashSet;

/// The most overlap tests in one guard.
pub(super) const MAX_TESTS: usize = 24;

/// The pairs of accesses that the guard has shown never to overlap.
#[derive(Clone, Default)]
pub(crate) struct Apart {
    /// By their ids, the lower first.
    pairs: FxHashSet<(u32, u32)>,
    /// Stores, each with a later access that it may wait until after, for all lanes.
    passable: FxHashSet<(u32, u32)>,
    /// How many tests of overlap the guard makes.
    pub tests: usize,
    /// Stores that overlap each other, so that vector code makes them one iteration at a time.
    pub serial: Vec<u32>,
    /// The count ends before the one iteration that touches a fixed place.
    pub splits: bool,
}

fn pair(a: &Access, b: &Access) -> (u32, u32) {
    (a.id.min(b.id), a.id.max(b.id))
}

impl Apart {
    /// Whether the two never share a byte.
    pub fn contains(&self, a: &Access, b: &Access) -> bool {
        self.pairs.contains(&pair(a, b))
    }

    pub(super) fn insert(&mut self, a: &Access, b: &Access) {
        self.pairs.insert(pair(a, b));
    }

    /// Whether the lanes of `store` may all wait until after those of `later`.
    pub fn may_pass(&self, store: &Access, later: &Access) -> bool {
        self.contains(store, later)
            || !may_alias(store, later)
            || self.passable.contains(&(store.id, later.id))
    }

    pub(super) fn allow_passing(&mut self, store: &Access, later: &Access) {
        self.passable.insert((store.id, later.id));
    }

    /// Counts one more test, unless the guard has too many.
    pub(super) fn count_test(&mut self) -> Result<(), Reason> {
        self.tests += 1;
        if self.tests > MAX_TESTS {
            Err(Reason::TooLarge)
        } else {
            Ok(())
        }
    }
}
