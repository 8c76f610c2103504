//! Decides whether two runs agree, and whether the optimised one kept to what it may touch.

use crate::model::memory::{LOADED, STORED, UNGUARDED};
use crate::model::{Run, Stop};
use crate::oracle::Case;
use clif_loopopt_exec::{End, Outcome};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{SourceLoc, TrapCode};
use std::fmt;

/// Names a byte for a message, given the index of its buffer and its offset there.
pub type Namer<'a> = &'a dyn Fn(usize, usize) -> String;

/// What any run shows, on the model or on a machine.
pub struct Observed<'a> {
    pub end: Ending,
    pub buffers: Vec<&'a [u8]>,
}

#[derive(PartialEq)]
pub enum Ending {
    Returned(Vec<u128>),
    Trapped(TrapCode, SourceLoc),
    Other(String),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Ending::Returned(values) => write!(f, "returns {values:x?} (hex)"),
            Ending::Trapped(code, at) => write!(f, "traps with {code} at {at}"),
            Ending::Other(what) => f.write_str(what),
        }
    }
}

impl<'a> From<&'a Run> for Observed<'a> {
    fn from(run: &'a Run) -> Self {
        let site = || run.site.expect("it stopped at an instruction");
        let end = match &run.end {
            Ok(values) => Ending::Returned(values.iter().map(|bits| bits.value).collect()),
            Err(Stop::Trap(code)) => Ending::Trapped(*code, site().srcloc),
            Err(Stop::Undefined(what)) => {
                Ending::Other(format!("has {what} ({} {})", site().inst, site().srcloc))
            }
            Err(Stop::Unknown(opcode)) => {
                Ending::Other(format!("uses `{opcode}`, which the checker's model lacks"))
            }
            Err(Stop::UnknownCallee) => {
                Ending::Other("calls a function that the checker's model lacks".into())
            }
            Err(Stop::OutOfSteps | Stop::Endless) => Ending::Other("does not end".into()),
        };
        let buffers = run.memory.buffers.iter();
        Observed {
            end,
            buffers: buffers.map(|it| &run.memory.bytes[it.1.clone()]).collect(),
        }
    }
}

impl<'a> From<&'a Outcome> for Observed<'a> {
    fn from(outcome: &'a Outcome) -> Self {
        let end = match &outcome.end {
            End::Returned(values) => Ending::Returned(values.iter().map(bits).collect()),
            End::Trapped { code, srcloc } => Ending::Trapped(*code, *srcloc),
            other => Ending::Other(format!("ends with {other}")),
        };
        Observed {
            end,
            buffers: outcome.memory.iter().map(Vec::as_slice).collect(),
        }
    }
}

/// The bits of `value`, with lane 0 lowest.
pub fn bits(value: &DataValue) -> u128 {
    let mut bytes = [0; 16];
    value.write_to_slice_le(&mut bytes);
    u128::from_le_bytes(bytes)
}

/// Whether the output's machine code has to trap with the source location of `stock`, which is what
/// the original's did. Cranelift may fold a load into its user, or drop a store that the next
/// overwrites. The trap then has the other's location or none, and nothing is promised.
pub fn binds_location(original: &Run, stock: &End) -> bool {
    let (Some(site), End::Trapped { srcloc, .. }) = (original.site, stock) else {
        return false;
    };
    let is_access = site.opcode.can_load() || site.opcode.can_store();
    !is_access || site.srcloc == *srcloc
}

/// How `actual` differs from `expected` in the bits that `original` specifies.
pub fn difference(
    original: &Run,
    expected: &Observed,
    actual: &Observed,
    with_location: bool,
    name: Namer,
) -> Option<String> {
    let ends_agree = match (&expected.end, &actual.end, &original.end) {
        (Ending::Returned(a), Ending::Returned(b), Ok(bits)) => {
            a.len() == b.len()
                && a.iter()
                    .zip(b)
                    .zip(bits)
                    .all(|((a, b), bits)| (a ^ b) & !bits.loose == 0)
        }
        (Ending::Trapped(a, _), Ending::Trapped(b, _), _) if !with_location => a == b,
        (a, b, _) => a == b,
    };
    if !ends_agree {
        return Some(format!(
            "it {}, where the original {}",
            actual.end, expected.end
        ));
    }
    let mut buffers = original.memory.buffers.iter().enumerate();
    buffers.find_map(|(buffer, (_, range))| {
        let [a, b] = [expected, actual].map(|it| &it.buffers[buffer][..range.len()]);
        if a == b {
            return None;
        }
        let loose = &original.memory.loose[range.clone()];
        let n = (0..a.len()).find(|&n| (a[n] ^ b[n]) & !loose[n] != 0)?;
        let (place, a, b) = (name(buffer, n), a[n], b[n]);
        Some(format!(
            "it leaves {b:#04x} at {place}, where the original leaves {a:#04x}"
        ))
    })
}

/// What `optimised` did that is forbidden even though the outcome is the same.
pub fn breach(case: &Case, is_guarded: bool, original: &Run, optimised: &Run) -> Option<String> {
    if original.barriers != optimised.barriers {
        let same = original
            .barriers
            .iter()
            .zip(&optimised.barriers)
            .take_while(|(a, b)| a == b)
            .count();
        return Some(format!(
            "call or other barrier {same} differs in its argument, in the memory that it sees, or in being made"
        ));
    }
    let ranges = original.memory.buffers.iter().map(|(_, range)| range);
    let buffers: Vec<_> = case.start.buffers.iter().zip(ranges).collect();
    let (allowed, used) = (&original.memory.usage, &optimised.memory.usage);
    // Otherwise a stream that needs no guard could read ahead into one that does.
    let guards_everything = is_guarded
        && buffers.iter().all(|&(buffer, range)| {
            let usage = || allowed[range.clone()].iter().fold(0, |all, it| all | it);
            buffer.is_context || usage() & UNGUARDED == 0
        });
    for (index, (buffer, range)) in buffers.into_iter().enumerate() {
        let [allowed, used] = [allowed, used].map(|usage| &usage[range.clone()]);
        if allowed == used {
            continue;
        }
        let blocks = allowed.chunks(16).zip(used.chunks(16)).enumerate();
        for (block, (allowed, used)) in blocks.filter(|(_, (allowed, used))| allowed != used) {
            let first = range.start + 16 * block;
            let is_known = buffer.is_context
                || allowed.iter().any(|&usage| usage != 0)
                || (case.vouched.iter()).any(|it| it.start < first + 16 && first < it.end);
            for (n, (&allowed, &used)) in allowed.iter().zip(used).enumerate() {
                let extra = used & !allowed;
                let what = match () {
                    () if extra & STORED != 0 => {
                        "stores to a byte that the original does not store to"
                    }
                    () if extra & LOADED != 0 && !is_known => {
                        "loads a byte that is not known to be accessible"
                    }
                    () if extra & UNGUARDED != 0 && !buffer.is_context && guards_everything => {
                        "drops the Spectre guard of a byte"
                    }
                    () => continue,
                };
                return Some(format!("it {what}: {}", (case.name)(index, 16 * block + n)));
            }
        }
    }
    None
}
