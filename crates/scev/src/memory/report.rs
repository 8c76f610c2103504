//! The accesses and dependences of each nest, as text.

use std::fmt::{self, Formatter};

use rustc_hash::FxHashSet;

use super::{Access, Dependence, Distance, Independence, MAX_LEVELS, Pattern};
use crate::report::write_assumptions;
use crate::{Loop, Scev};

/// The most accesses whose pairs are listed, which keeps the report linear in the function.
const MAX_PAIRED: usize = 48;

/// Lists each outermost loop, and the loops inside one that left something unknown.
#[derive(Default)]
pub(crate) struct MemoryReport {
    unsettled: FxHashSet<Loop>,
}

impl MemoryReport {
    /// A loop must come after its parent.
    pub fn write(&mut self, f: &mut Formatter, scev: &mut Scev, l: Loop) -> fmt::Result {
        let loops = scev.loops();
        let is_settled = (loops.parent(l)).is_some_and(|parent| !self.unsettled.contains(&parent));
        if is_settled || loops.depth(l) > 2 * MAX_LEVELS {
            return Ok(());
        }
        let accesses = scev.accesses(l);
        let mut is_known = accesses.iter().all(|access| access.pattern.is_ok());
        for (number, access) in accesses.iter().enumerate() {
            write!(f, "    access {number}: ")?;
            write_access(f, scev, access)?;
        }
        if accesses.len() > MAX_PAIRED {
            writeln!(
                f,
                "    dependences: not listed for more than {MAX_PAIRED} accesses"
            )?;
            is_known = false;
        } else {
            for first in 0..accesses.len() {
                for second in first..accesses.len() {
                    is_known &= write_pair(f, scev, &accesses, [first, second])?;
                }
            }
        }
        self.unsettled.extend((!is_known).then_some(l));
        Ok(())
    }
}

fn write_access(f: &mut Formatter, scev: &mut Scev, access: &Access) -> fmt::Result {
    let inst = scev.func().dfg.display_inst(access.inst).to_string();
    // Cranelift follows an instruction with a comment on its constant operands.
    let inst = inst.split_once("  ;").map_or(&inst[..], |parts| parts.0);
    write!(f, "{inst}\n      size {}", access.bytes)?;
    if let Some(slot) = access.origin.slot {
        write!(f, ", in {slot}")?;
    }
    if let Some(pointer) = access.pointer {
        write!(f, ", from {pointer}")?;
    }
    let pattern = match &access.pattern {
        Ok(pattern) => pattern,
        Err(reason) => return writeln!(f, ", unknown ({reason})"),
    };
    let Pattern { base, levels } = &pattern.value;
    write!(f, ", base {}", scev.display(*base))?;
    for level in levels {
        let header = scev.loops().header(level.l);
        write!(f, ", stride {} in {header}", scev.display(level.stride))?;
    }
    write_assumptions(f, scev, &pattern.assumptions)?;
    match scev.extent(access) {
        Ok(mut extent) => {
            let [start, bytes] = [extent.value.start, extent.value.bytes].map(|e| scev.display(e));
            write!(f, "\n      extent: {bytes} bytes from {start}")?;
            (extent.assumptions).retain(|cond| !pattern.assumptions.contains(cond));
            write_assumptions(f, scev, &extent.assumptions)?;
            writeln!(f)
        }
        Err(reason) => writeln!(f, "\n      extent: unknown ({reason})"),
    }
}

/// Returns whether the dependence is known. Leaves out two loads, and the assumptions that stand
/// beside the accesses.
fn write_pair(
    f: &mut Formatter,
    scev: &mut Scev,
    accesses: &[Access],
    [first, second]: [usize; 2],
) -> Result<bool, fmt::Error> {
    let (a, b) = (&accesses[first], &accesses[second]);
    let answer = scev.dependence(a, b);
    if matches!(&answer, Ok(answer) if answer.value == Dependence::None(Independence::NoWrite)) {
        return Ok(true);
    }
    write!(f, "    dependence {first} -> {second}: ")?;
    let mut answer = match answer {
        Ok(answer) => answer,
        Err(reason) => return writeln!(f, "unknown ({reason})").map(|()| false),
    };
    match &answer.value {
        Dependence::None(reason) => write!(f, "none ({reason})")?,
        Dependence::Distances(levels) => {
            let levels: Vec<_> = levels.iter().map(|level| show(scev, level.1)).collect();
            write!(f, "[{}]", levels.join(", "))?;
        }
    }
    for pattern in [a, b].into_iter().flat_map(|access| &access.pattern) {
        (answer.assumptions).retain(|cond| !pattern.assumptions.contains(cond));
    }
    write_assumptions(f, scev, &answer.assumptions)?;
    writeln!(f).map(|()| true)
}

fn show(scev: &Scev, distance: Distance) -> String {
    match distance {
        Distance::Exactly(e) => scev.display(e).to_string(),
        Distance::Direction {
            less: true,
            equal: true,
            greater: true,
        } => "*".into(),
        Distance::Direction {
            less,
            equal,
            greater,
        } => [(less, '<'), (greater, '>'), (equal, '=')]
            .into_iter()
            .filter_map(|(is_possible, sign)| is_possible.then_some(sign))
            .collect(),
    }
}
