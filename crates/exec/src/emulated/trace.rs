//! Counts instructions in qemu's log, since Debian's qemu has no plugins.
//!
//! The log lists the instructions of each block when it is translated, and has a line each time
//! that a block starts:
//!
//! ```text
//! IN:
//! 0x00400580:  d503201f  nop
//! 0x00400584:  d65f03c0  ret
//!
//! Trace 0: 0x7f2a40000100 [00000000/0000000000400580/00000001/ff000200]
//! ```

use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::io::BufRead;
use std::ops::Range;

/// What to log. With `nochain`, no block runs unseen.
pub const ITEMS: &str = "in_asm,exec,nochain";

/// For each call in turn, the instructions executed from its entry address until control is back in
/// the range of its caller.
pub fn count(mut log: impl BufRead, calls: &[(u64, Range<u64>)]) -> Result<Vec<u64>> {
    // By the address of the translation. One guest address can have several.
    let mut sizes = HashMap::new();
    let mut listed = 0;
    let mut counts = Vec::new();
    let mut running = None;
    let mut line = String::new();
    while log.read_line(&mut line)? != 0 {
        if line.starts_with("0x") {
            listed += 1;
        } else if let Some(trace) = line.strip_prefix("Trace ") {
            let (block, pc) =
                parse_trace(trace).with_context(|| format!("cannot read qemu's log: {line}"))?;
            if listed != 0 {
                sizes.insert(block, std::mem::take(&mut listed));
            }
            if let Some((entry, caller)) = calls.get(counts.len()) {
                if caller.contains(&pc) {
                    counts.extend(running.take());
                } else if pc == *entry || running.is_some() {
                    *running.get_or_insert(0) +=
                        sizes.get(&block).context("this qemu has no disassembler")?;
                }
            }
        }
        line.clear();
    }
    ensure!(counts.len() == calls.len(), "qemu's log ends within a call");
    Ok(counts)
}

/// The address of the translation, and the guest's program counter.
fn parse_trace(trace: &str) -> Option<(u64, u64)> {
    let (block, state) = trace.split_once("0x")?.1.split_once(" [")?;
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    Some((hex(block)?, hex(state.split('/').nth(1)?)?))
}
