//! The one rule of profit. Every choice to spend compile time or code on a loop asks it.
//!
//! ```text
//! entries × (work × saving − guard)  ≥  PRICE × size
//! ```
//!
//! `work` is the instructions that the loop runs each time it is entered, and `saving` the share of
//! them that goes. Before a loop is analysed, `saving` and `size` are guesses. Once it has a plan,
//! the cost model gives them.

use crate::Reason;

/// The instructions that have to be saved at run time for each one that is compiled.
const PRICE: f32 = 2.0;
/// The guard leaves a loop of fewer iterations to the original.
pub(crate) const FEWEST_ITERATIONS: i64 = 8;
/// The analysis of the code around a loop takes as long as compiling so many instructions.
const ANALYSIS: f32 = 1200.0;

/// What is expected of one loop. It steers the pass's effort, and proves nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Estimate {
    /// How often it is entered while its function is worth compiling at all.
    pub entries: f32,
    /// The instructions that it runs each time, with the loops inside it.
    pub work: f32,
    /// It is a search that another loop repeats, and so may well end at once.
    pub may_end_at_once: bool,
    /// It is one of many rows of a few elements, whose lengths are in an array.
    pub is_ragged: bool,
}

impl Estimate {
    /// Whether to compile `size` more instructions, to save that share of the work at the cost of a
    /// `guard` of so many.
    pub fn pays(self, saving: f32, guard: f32, size: f32) -> Result<(), Reason> {
        let gain = self.work * saving - guard;
        match gain > 0.0 {
            true => (self.entries * gain >= PRICE * size)
                .then_some(())
                .ok_or(Reason::Minor),
            false if saving > 0.0 => Err(Reason::Short),
            false => Err(Reason::Unprofitable),
        }
    }

    /// Whether the loop also pays for the analysis of what is around it, and for trials that seldom gain.
    pub fn pays_for_more(self) -> bool {
        self.pays(1.0, 0.0, ANALYSIS).is_ok()
    }

    /// The estimate for a version that only this share of the entries will use.
    pub fn for_share(self, share: f32) -> Estimate {
        Estimate {
            entries: self.entries * share,
            ..self
        }
    }
}
