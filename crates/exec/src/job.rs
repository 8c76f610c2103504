//! What to run and what came of it, as plain data.

use cranelift_codegen::data_value::{DataValue, DisplayDataValues};
use cranelift_codegen::ir::{Function, SourceLoc, TrapCode};
use std::fmt;

/// How many buffers one call can have.
pub const MAX_BUFFERS: usize = 8;

/// The distance between buffers. No 32-bit index plus a 32-bit offset reaches the next one.
pub(crate) const BUFFER_STRIDE: u64 = 16 << 30;

/// Functions that are compiled together, and the calls to make to them.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// They refer to each other by name, `%f` or `u0:1`. The first of a name counts.
    pub functions: Vec<Function>,
    /// What their `symbol` global values refer to.
    pub data: Vec<Data>,
    /// The calls, which are independent of each other.
    pub calls: Vec<Call>,
}

/// A read-only data object, aligned to 16 bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data {
    /// The symbol as CLIF spells it: `%table` or `u1:0`.
    pub name: String,
    /// Its contents.
    pub bytes: Vec<u8>,
}

/// One call, with the memory that it starts from.
#[derive(Clone, Debug, Default)]
pub struct Call {
    /// An index into [`Job::functions`].
    pub function: usize,
    /// The arguments. A pointer is an `I64` made from [`Machine::address`](crate::Machine::address).
    pub args: Vec<DataValue>,
    /// Up to [`MAX_BUFFERS`] buffers. Buffer `i` starts at `machine.address(i)` and is padded with
    /// zeros to whole pages. At least 8 GiB on either side of it are inaccessible.
    pub memory: Vec<Vec<u8>>,
}

/// What one call did. Two outcomes are equal if they agree bit for bit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// How it ended.
    pub end: End,
    /// The buffers at that moment, padding included.
    pub memory: Vec<Vec<u8>>,
}

/// How a call ended.
#[derive(Clone, Debug)]
pub enum End {
    /// It returned these values.
    Returned(Vec<DataValue>),
    /// It stopped at one of its trap sites.
    Trapped {
        /// The site's trap code.
        code: TrapCode,
        /// The site's source location.
        srcloc: SourceLoc,
    },
    /// It raised this signal outside any trap site: a `notrap` access faulted, the stack
    /// overflowed, or a store beyond a stack slot spoiled the way back.
    Crashed(i32),
    /// It used up its CPU time.
    TimedOut,
}

impl PartialEq for End {
    fn eq(&self, other: &End) -> bool {
        match (self, other) {
            (End::Returned(a), End::Returned(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.bitwise_eq(b))
            }
            (End::Trapped { code, srcloc }, End::Trapped { code: c, srcloc: s }) => {
                (code, srcloc) == (c, s)
            }
            (End::Crashed(a), End::Crashed(b)) => a == b,
            (End::TimedOut, End::TimedOut) => true,
            _ => false,
        }
    }
}

impl Eq for End {}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            End::Returned(values) if values.is_empty() => write!(f, "[]"),
            End::Returned(values) => write!(f, "{}", DisplayDataValues(values)),
            End::Trapped { code, srcloc } if srcloc.is_default() => write!(f, "trap {code}"),
            End::Trapped { code, srcloc } => write!(f, "trap {code} {srcloc}"),
            End::Crashed(signal) => write!(f, "signal {signal} outside any trap site"),
            End::TimedOut => write!(f, "no end within the time limit"),
        }
    }
}
