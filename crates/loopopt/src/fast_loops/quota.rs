//! Hands out the budget's room to plans by their estimates, and limits those that come to nothing.

use crate::budget::charge;
use crate::plan::Version;
use crate::select::Grade;
use crate::{Config, Effort, Reason, Transform};
use clif_scev::Meter;

/// Once so many innermost loops have come to nothing, only [`Grade::Hot`] ones are tried.
const MAX_MISSES: u32 = 3;
/// The same for nests, whose inner loops still have their chance.
const MAX_NEST_MISSES: u32 = 2;
/// With fewer instructions left than this, plans are compact.
const TIGHT: usize = 1500;
/// With fewer than this, no plan would fit.
const SPENT: usize = 40;

/// What is left for the plans of a function.
pub(super) struct Quota<'a> {
    meter: &'a Meter,
    effort: Effort,
    instructions: usize,
    misses: u32,
    nest_misses: u32,
}

impl Quota<'_> {
    pub fn new(meter: &Meter, effort: Effort, instructions: usize) -> Quota<'_> {
        Quota {
            meter,
            effort,
            instructions,
            misses: 0,
            nest_misses: 0,
        }
    }

    /// Whether the next plan should be made under [`compact`], and without fallback loops.
    pub fn is_tight(&self) -> bool {
        self.effort == Effort::Small || self.instructions < TIGHT
    }

    /// Runs `plan` unless the budget is spent, and pays for the result.
    pub fn spend(
        &mut self,
        grade: Grade,
        is_innermost: bool,
        plan: impl FnOnce() -> Result<Vec<Version>, Reason>,
    ) -> Result<Vec<Version>, Reason> {
        let (misses, most) = match is_innermost {
            true => (&mut self.misses, MAX_MISSES),
            false => (&mut self.nest_misses, MAX_NEST_MISSES),
        };
        if self.instructions < SPENT {
            return Err(Reason::Growth);
        } else if grade != Grade::Hot && *misses >= most {
            return Err(Reason::Minor);
        }
        charge(self.meter, 0)?;
        let planned = plan();
        // A plan that ran out of steps has declined its trials for no good reason.
        charge(self.meter, 0)?;
        let paid = planned.and_then(|versions| {
            let size = versions.iter().map(|version| version.size).sum();
            self.instructions = self.instructions.checked_sub(size).ok_or(Reason::Growth)?;
            Ok(versions)
        });
        *misses += u32::from(paid.is_err() && grade != Grade::Hot);
        paid
    }
}

/// `config` without the transforms that copy a loop's body.
pub(super) fn compact(config: &Config) -> Config {
    use Transform::*;
    let copying = [Unroll, FullUnroll, Version, Jam, VectorizeOuter];
    copying.into_iter().fold(config.clone(), Config::without)
}
