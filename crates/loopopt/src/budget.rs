//! How much new code one function may get, and which plans are worth their share of it.

use crate::plan::Version;
use crate::select::Grade;
use crate::{Config, Effort, Reason, Transform};
use cranelift_codegen::ir::Function;

/// How many times faster a loop that is only [`Grade::Likely`] to be hot has to become.
const LEAST_GAIN: f32 = 1.6;
/// Once so many innermost loops have come to nothing, only [`Grade::Hot`] ones are tried. A nest
/// that does so costs little, and its inner loops still have their chance.
const MAX_MISSES: u32 = 3;
/// With fewer instructions left than this, plans are compact.
const TIGHT: usize = 1500;
/// With fewer than this, no plan would fit.
const SPENT: usize = 40;

/// What a function may still spend.
pub(crate) struct Budget {
    effort: Effort,
    instructions: usize,

    misses: u32,
}

impl Budget {
    pub fn new(func: &Function, effort: Effort) -> Budget {
        let size = func.dfg.num_insts();
        let instructions = match effort {
            Effort::Small => 500 + size / 4,
            Effort::Balanced => 6000 + 3 * size,
            Effort::Full => 16000 + 8 * size,
        };
        Budget {
            effort,
            instructions,

            misses: 0,
        }
    }

    /// Whether the next plan should be made under [`compact`], and without fallback loops.
    pub fn is_tight(&self) -> bool {
        self.effort == Effort::Small || self.instructions < TIGHT
    }

    /// Runs `plan` unless the budget is spent, and pays for the result if it is worth that.
    pub fn spend(
        &mut self,
        grade: Grade,
        is_innermost: bool,
        plan: impl FnOnce() -> Result<Vec<Version>, Reason>,
    ) -> Result<Vec<Version>, Reason> {
        if self.instructions < SPENT {
            return Err(Reason::Growth);
        } else if grade != Grade::Hot && self.misses >= MAX_MISSES {
            return Err(Reason::Minor);
        }
        let paid = plan().and_then(|versions| {
            let gains = |version: &Version| version.gain.is_some_and(|gain| gain >= LEAST_GAIN);
            if grade == Grade::Likely && !versions.iter().any(gains) {
                return Err(Reason::Unprofitable);
            }
            let size = versions.iter().map(|version| version.size).sum();
            self.instructions = self.instructions.checked_sub(size).ok_or(Reason::Growth)?;
            Ok(versions)
        });
        self.misses += u32::from(paid.is_err() && is_innermost && grade != Grade::Hot);
        paid
    }
}

/// `config` without the transforms that copy a loop's body.
pub(crate) fn compact(config: &Config) -> Config {
    use Transform::*;
    let copying = [Unroll, FullUnroll, Version, Jam, VectorizeOuter];
    copying.into_iter().fold(config.clone(), Config::without)
}
