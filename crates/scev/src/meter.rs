//! Counts work in steps, which unlike time are the same on every run.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The steps that are left for some work on one thread. Its clones share them, and the default has
/// no limit. A step takes about as long as finding an expression in its arena.
///
/// Once the [meter](crate::Exprs::meter) of an analysis is spent, it proves nothing more and counts
/// no further exit. Its answers are still true.
///
/// ```
/// use clif_scev::{Exprs, Meter};
/// use cranelift_codegen::ir::types::I32;
///
/// let (meter, mut exprs) = (Meter::new(100), Exprs::new());
/// exprs.meter = meter.clone();
/// (0..100).for_each(|c| _ = exprs.constant(I32, c));
/// assert!(meter.is_spent());
/// ```
#[derive(Clone, Debug, Default)]
pub struct Meter(Option<Arc<AtomicUsize>>);

impl Meter {
    /// A meter with so many `steps`.
    pub fn new(steps: usize) -> Meter {
        Meter(Some(Arc::new(steps.into())))
    }

    /// The steps that are left.
    #[inline]
    pub fn left(&self) -> usize {
        (self.0.as_ref()).map_or(usize::MAX, |left| left.load(Relaxed))
    }

    /// Whether none is left.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.left() == 0
    }

    /// Takes `steps`, or as many as are left.
    #[inline]
    pub fn spend(&self, steps: usize) {
        if let Some(left) = &self.0 {
            left.store(left.load(Relaxed).saturating_sub(steps), Relaxed);
        }
    }

    /// Adds `steps`.
    pub fn refund(&self, steps: usize) {
        if let Some(left) = &self.0 {
            left.store(left.load(Relaxed).saturating_add(steps), Relaxed);
        }
    }
}
