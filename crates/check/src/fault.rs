//! What a failed check reports.

use crate::subject::Input;
use std::fmt;

/// Which check failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The pass panicked.
    Panic,
    /// Its output does not verify, became irreducible or lost a stack map.
    Malformed,
    /// It gave two outputs for one input.
    Unstable,
    /// Cranelift compiles the original, but not the output.
    Uncompilable,
    /// The output returns, traps or leaves memory differently on the model.
    Differs,
    /// A memory flag of the output is false.
    Flag,
    /// The outcome is the same, but the output made a forbidden access or call.
    Forbidden,
    /// The output agrees on the model, but not on the machine.
    Machine,
    /// The analysis panicked, or predicted what did not happen.
    Analysis,
    /// The pass is not to blame: the original is invalid, the model and stock Cranelift disagree, or
    /// the model lacks an instruction.
    Stock,
}

/// A failed check.
#[derive(Clone, Debug)]
pub struct Fault {
    /// Which one.
    pub kind: Kind,
    /// What was seen.
    pub detail: String,
    pub(crate) input: Option<Input>,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}: {}",
            format!("{:?}", self.kind).to_lowercase(),
            self.detail
        )
    }
}

impl Fault {
    pub(crate) fn new(kind: Kind, detail: String, input: Option<&Input>) -> Box<Fault> {
        Box::new(Fault {
            kind,
            detail,
            input: input.cloned(),
        })
    }
}

/// A program that failed a check, after shrinking.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The seed of the program before shrinking; 0 for a fuzzer's.
    pub seed: u64,
    /// What is wrong with the shrunk program.
    pub fault: Fault,
    /// The shrunk program and its input, which [`Checker::replay`](crate::Checker::replay) reads.
    pub filetest: String,
}
