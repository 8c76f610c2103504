//! Decides whether two runs agree, and whether the optimised one kept to what it may touch.

use crate::model::memory::{CONTEXT, DATA, LOADED, STORED, UNGUARDED};
use crate::model::{Run, Stop};
use crate::subject::Subject;
use clif_loopopt_exec::{End, Outcome};
use cranelift_codegen::ir::{SourceLoc, TrapCode};
use std::fmt;
use std::ops::Range;

/// What any run shows, on the model or on a machine.
pub struct Observed<'a> {
    end: Ending,
    data: &'a [u8],
    context: &'a [u8],
}

#[derive(PartialEq)]
enum Ending {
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
        let (inst, at) = run.last;
        let end = match &run.end {
            Ok(values) => Ending::Returned(values.iter().map(|bits| bits.value).collect()),
            Err(Stop::Trap(code)) => Ending::Trapped(*code, at),
            Err(Stop::Undefined(what)) => Ending::Other(format!("makes {what} ({inst} {at})")),
            Err(Stop::Unknown(opcode)) => {
                Ending::Other(format!("uses `{opcode}`, which the checker's model lacks"))
            }
            Err(Stop::OutOfSteps | Stop::Endless) => Ending::Other("does not end".into()),
        };
        Observed {
            end,
            data: &run.memory.bytes[DATA],
            context: &run.memory.bytes[CONTEXT],
        }
    }
}

impl<'a> From<&'a Outcome> for Observed<'a> {
    fn from(outcome: &'a Outcome) -> Self {
        let bits = |value: &cranelift_codegen::data_value::DataValue| {
            let mut bytes = [0; 16];
            value.write_to_slice_le(&mut bytes);
            u128::from_le_bytes(bytes)
        };
        let end = match &outcome.end {
            End::Returned(values) => Ending::Returned(values.iter().map(bits).collect()),
            End::Trapped { code, srcloc } => Ending::Trapped(*code, *srcloc),
            other => Ending::Other(format!("ends with {other}")),
        };
        Observed {
            end,
            data: &outcome.memory[1][DATA],
            context: &outcome.memory[0][..CONTEXT.len()],
        }
    }
}

/// How `actual` differs from `expected` in the bits that `original` specifies.
pub fn difference(
    original: &Run,
    expected: &Observed,
    actual: &Observed,
    with_location: bool,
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
    let buffers = [
        (DATA, expected.data, actual.data),
        (CONTEXT, expected.context, actual.context),
    ];
    buffers
        .into_iter()
        .filter(|(_, a, b)| a != b)
        .find_map(|(range, a, b)| {
            let n = (0..a.len())
                .find(|&n| (a[n] ^ b[n]) & !original.memory.loose[range.start + n] != 0)?;
            Some(format!(
                "it leaves {:#04x} at {}, where the original leaves {:#04x}",
                b[n],
                place(range.start + n),
                a[n]
            ))
        })
}

/// What `optimised` did that is forbidden even though the outcome is the same.
pub fn breach(
    subject: &Subject,
    vouched: &[Range<usize>],
    original: &Run,
    optimised: &Run,
) -> Option<String> {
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
    if subject.facts.volatile && original.accesses != optimised.accesses {
        return Some("its volatile accesses differ".into());
    }
    let (allowed, used) = (
        &original.memory.usage[..CONTEXT.end],
        &optimised.memory.usage[..CONTEXT.end],
    );
    // Otherwise a stream that needs no guard could read ahead into one that does.
    let guards_everything = allowed[DATA].iter().fold(0, |all, usage| all | usage) & UNGUARDED == 0
        && subject.is_guarded();
    let blocks = allowed.chunks(16).zip(used.chunks(16)).enumerate();
    for (block, (allowed, used)) in blocks.filter(|(_, (allowed, used))| allowed != used) {
        let bytes = 16 * block..16 * block + 16;
        let in_context = CONTEXT.contains(&bytes.start);
        let is_known = allowed.iter().any(|&usage| usage != 0)
            || vouched.iter().any(|range| range.start < bytes.end && bytes.start < range.end)
            // Some of the context's loads are `can_move`, and all of it shares a page with them.
            || in_context;
        for ((n, &allowed), &used) in bytes.zip(allowed).zip(used) {
            let extra = used & !allowed;
            let what = match () {
                () if extra & STORED != 0 => "stores to a byte that the original does not store to",
                () if extra & LOADED != 0 && !is_known => {
                    "loads a byte that is not known to be accessible"
                }
                () if extra & UNGUARDED != 0 && !in_context && guards_everything => {
                    "drops the Spectre guard of a byte"
                }
                () => continue,
            };
            return Some(format!("it {what}: {}", place(n)));
        }
    }
    None
}

fn place(byte: usize) -> String {
    match byte.checked_sub(CONTEXT.start) {
        Some(offset) => format!("context+{offset}"),
        None => format!("data+{byte}"),
    }
}
