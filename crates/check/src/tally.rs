//! Counts what a run has exercised.

use crate::Failure;
use crate::examine::Coverage;
use clif_loopopt::Transform;
use std::collections::BTreeMap;
use std::fmt;

/// The sum of many programs' results.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// Programs checked, failing ones included.
    pub programs: usize,
    /// Programs that only the model ran, because stock Cranelift cannot compile them for the target.
    pub unsupported: usize,
    /// Programs for which no input could be compared.
    pub unexercised: usize,
    /// Inputs on which both functions ran to their end.
    pub compared: usize,
    /// Those of them that trapped.
    pub trapped: usize,
    /// Inputs on which the original provably never ends.
    pub endless: usize,
    /// Inputs that ran too long or had no defined meaning.
    pub discarded: usize,
    /// Predictions of the analysis that were compared with a run.
    pub predictions: usize,
    /// For each transform, in how many passing programs it was applied.
    pub applied: BTreeMap<Transform, usize>,
    /// For each transform, in how many passing programs its code ran.
    pub executed: BTreeMap<Transform, usize>,
    /// The failures, by rising seed.
    pub failures: Vec<Failure>,
}

impl Tally {
    pub(crate) fn add(&mut self, result: Result<Coverage, Failure>) {
        self.programs += 1;
        let coverage = match result {
            Ok(coverage) => coverage,
            Err(failure) => {
                let at = self
                    .failures
                    .partition_point(|other| other.seed < failure.seed);
                return self.failures.insert(at, failure);
            }
        };
        self.unsupported += usize::from(coverage.unsupported.is_some());
        self.unexercised += usize::from(coverage.compared == 0);
        self.compared += coverage.compared;
        self.trapped += coverage.trapped;
        self.endless += coverage.endless;
        self.discarded += coverage.discarded;
        self.predictions += coverage.predictions;
        for (counts, transforms) in [
            (&mut self.applied, coverage.applied),
            (&mut self.executed, coverage.executed),
        ] {
            transforms
                .iter()
                .for_each(|transform| *counts.entry(transform).or_default() += 1);
        }
    }

    /// The percentage of all programs in which `transform`'s code ran.
    pub fn share(&self, transform: Transform) -> f64 {
        100.0 * *self.executed.get(&transform).unwrap_or(&0) as f64 / self.programs.max(1) as f64
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Tally {
            programs,
            unsupported,
            unexercised,
            compared,
            trapped,
            endless,
            discarded,
            predictions,
            ..
        } = self;
        let failed = self.failures.len();
        writeln!(
            f,
            "programs: {programs} ({failed} failed, {unexercised} with no usable input, {unsupported} on the model only)"
        )?;
        writeln!(
            f,
            "inputs: {compared} compared ({trapped} trap), {endless} endless, {discarded} discarded"
        )?;
        writeln!(f, "predictions: {predictions}")?;
        write!(f, "{:<16}{:>9}{:>10}", "transform", "applied", "executed")?;
        Transform::all().try_for_each(|transform| {
            let [applied, executed] =
                [&self.applied, &self.executed].map(|counts| counts.get(&transform).unwrap_or(&0));
            write!(
                f,
                "\n{:<16}{applied:>9}{executed:>10}{:>7.1}%",
                transform.name(),
                self.share(transform)
            )
        })
    }
}
