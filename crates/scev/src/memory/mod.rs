//! The loads and stores of a loop, and which of them touch the same bytes.
//!
//! Addresses wrap, and so do the narrow indices in them. Whatever rests on the absence of a wrap
//! is proved, or else returned as an assumption. Nothing here runs until it is asked for.

mod access;
mod alias;
mod dependence;
mod levels;
mod pointers;
mod premises;
mod report;
mod rows;
mod system;
#[cfg(test)]
mod tests;

use std::fmt;

pub use access::{Access, Extent, Level, Pattern};
pub use alias::{Independence, Origin, overlapping_distances};
pub use dependence::{Dependence, Distance};

pub(crate) use access::address;
pub(crate) use report::MemoryReport;

use crate::{Cond, Loop};

/// The most loops around an access, counted from the loop that is asked about.
const MAX_LEVELS: u32 = 6;

/// An answer, and what must hold for it to be right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assuming<T> {
    /// The answer.
    pub value: T,
    /// Conditions that are invariant in the loop asked about, so that a guard before it can test
    /// them. They can trap only as a [`Count`](crate::Count) can.
    pub assumptions: Vec<Cond>,
}

/// Why an access has no pattern or extent, or a dependence is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Unknown {
    /// The address is not an invariant base plus invariant strides.
    NotAffine,
    /// An address moves in this loop, and no count says how far.
    Uncounted(Loop),
    /// An address or an index wraps, or moves too far for a test to rule that out.
    Wraps,
    /// The distance between the bases is not known in terms of the strides.
    UnrelatedBases,
    /// The strides are not those of rows that hold what the inner loops cover.
    UnrelatedStrides,
    /// The loop holds a cycle with several entries.
    Irreducible,
    /// The nest is too deep, or an expression too large.
    TooLarge,
    /// The two accesses came from questions about different loops.
    DifferentLoops,
}

impl fmt::Display for Unknown {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::NotAffine => "an address is not affine",
            Self::Uncounted(_) => "an address moves in a loop that has no count",
            Self::Wraps => "an address may wrap",
            Self::UnrelatedBases => "the bases are unrelated",
            Self::UnrelatedStrides => "the strides do not form rows",
            Self::Irreducible => "the loop holds an irreducible cycle",
            Self::TooLarge => "the nest or an expression is too large",
            Self::DifferentLoops => "the accesses are described in different loops",
        })
    }
}

impl std::error::Error for Unknown {}
