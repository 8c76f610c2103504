//! Counts what became of a function's inputs.

use clif_loopopt_check::Sample;
use clif_loopopt_exec::{End, Outcome};
use std::collections::BTreeMap;
use std::fmt;

#[derive(Default)]
pub struct Tally {
    pub compared: u64,
    trapped: u64,
    overlapping: u64,
    pub nan_bits: u64,
    pub endless: u64,
    /// The inputs that the model left to the machine or that were discarded, by the words that say why.
    others: BTreeMap<String, u64>,
}

impl Tally {
    /// Counts an input on which the original has `outcome`. `beyond` says why the model did not run it.
    pub fn compare(&mut self, sample: &Sample, outcome: &Outcome, beyond: Option<&String>) {
        self.compared += 1;
        self.trapped += u64::from(matches!(outcome.end, End::Trapped { .. }));
        self.overlapping += u64::from(sample.overlaps());
        if let Some(cause) = beyond {
            self.count(format!("as machine code only because {cause}"));
        }
    }

    pub fn discard(&mut self, why: &str) {
        self.count(format!("discarded {why}"));
    }

    fn count(&mut self, what: String) {
        *self.others.entry(what).or_default() += 1;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} inputs compared", self.compared)?;
        let counts = [
            ("trap", self.trapped),
            ("overlap", self.overlapping),
            ("differ only in unspecified bits of NaNs", self.nan_bits),
        ];
        let others = self.others.iter().map(|(what, &count)| (&what[..], count));
        let counts = (counts.into_iter().chain(others)).chain([("never end", self.endless)]);
        let mut counts = counts.filter(|&(_, count)| count > 0);
        counts.try_for_each(|(what, count)| write!(f, ", {count} {what}"))
    }
}
