//! The analysis of a whole function, as text.

use std::fmt::{self, Display, Formatter};

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Function, Value};

use crate::memory::MemoryReport;
use crate::{Cond, Count, Exit, ExitKind, Kind, Loop, LoopForest, NoCount, Scev};

/// What [`report`] returns. Printing it runs the analysis.
#[derive(Clone, Copy)]
pub struct Report<'f>(&'f Function);

/// A printable account of `func`, which must pass Cranelift's verifier: each loop's exits and
/// trip counts, the recurrences of its values, and its accesses and their dependences. The
/// text is for people, and may change in any release.
///
/// ```
/// let functions = cranelift_reader::parse_functions(
///     "function %down(i32) {
///     block0(v0: i32):
///         jump block1(v0)
///     block1(v1: i32):
///         v2 = iconst.i32 1
///         v3 = isub v1, v2
///         brif v1, block1(v3), block2
///     block2:
///         return
///     }",
/// )?;
/// let text = clif_scev::report(&functions[0]).to_string();
/// assert!(text.contains("trip count (back edges): v0"));
/// # Ok::<(), cranelift_reader::ParseError>(())
/// ```
pub fn report(func: &Function) -> Report<'_> {
    Report(func)
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let func = self.0;
        let cfg = ControlFlowGraph::with_function(func);
        let domtree = DominatorTree::with_function(func, &cfg);
        let loops = LoopForest::new(func, &cfg, &domtree);
        let mut scev = Scev::new(func, &cfg, &domtree, &loops);
        writeln!(f, "function {}", func.name)?;
        if loops.is_empty() {
            writeln!(f, "  no loops")?;
        }
        let mut values = vec![Vec::new(); loops.loops().len()];
        for &block in loops.all_blocks() {
            if loops.closes_cycle(block) && loops.headed_by(block).is_none() {
                writeln!(f, "  irreducible cycle at {block}")?;
            }
            if let Some(l) = loops.innermost(block) {
                let results = func
                    .layout
                    .block_insts(block)
                    .flat_map(|inst| func.dfg.inst_results(inst));
                values[l.as_u32() as usize]
                    .extend(func.dfg.block_params(block).iter().chain(results));
            }
        }
        let mut memory = MemoryReport::default();
        for (l, values) in loops.loops().zip(values) {
            write_counts(f, &mut scev, l)?;
            values
                .into_iter()
                .try_for_each(|value| write_value(f, &mut scev, l, value))?;
            memory.write(f, &mut scev, l)?;
        }
        Ok(())
    }
}

fn write_counts(f: &mut Formatter, scev: &mut Scev, l: Loop) -> fmt::Result {
    let loops = scev.loops();
    write!(f, "  loop {}: depth {}", loops.header(l), loops.depth(l))?;
    if let Some(parent) = loops.parent(l) {
        write!(f, ", in {}", loops.header(parent))?;
    }
    loops
        .latches(l)
        .iter()
        .try_for_each(|latch| write!(f, ", latch {latch}"))?;
    writeln!(f)?;
    // A trap in a nested loop is listed there.
    for exit in scev.near_exits(l, true) {
        if exit.is_branch() || loops.innermost(exit.block) == Some(l) {
            write_exit(f, scev, l, exit)?;
        }
    }
    let (count, note) = match (scev.backedges_with_traps(l), scev.backedges(l)) {
        (all, Ok(count))
            if !all
                .as_ref()
                .is_ok_and(|all| all.assumptions.len() <= count.assumptions.len()) =>
        {
            (Ok(count), ", unless it traps sooner")
        }
        (Err(_), Err(reason)) if reason != NoCount::NoExit => (Err(reason), ""),
        (count, _) => (count, ""),
    };
    writeln!(
        f,
        "    trip count (back edges): {}{note}",
        show_count(scev, &count)
    )?;
    match scev.max_backedges(l) {
        Some(max) => writeln!(f, "    max trip count (back edges): {max}"),
        None => writeln!(f, "    max trip count (back edges): none"),
    }
}

fn write_exit(f: &mut Formatter, scev: &mut Scev, l: Loop, exit: Exit) -> fmt::Result {
    write!(f, "    exit {} ", exit.block)?;
    match exit.kind {
        ExitKind::Branch { target, .. } => write!(f, "-> {target}")?,
        ExitKind::Trap => write!(f, "by {}", scev.func().dfg.insts[exit.inst].opcode())?,
        ExitKind::SpectreGuard => write!(f, "by Spectre guard")?,
    }
    if let Some(cond) = scev.exit_condition(exit) {
        write!(f, " when {}", scev.display_cond(cond))?;
    }
    let (count, max) = (scev.exit_count(l, exit), scev.exit_max(l, exit));
    write!(f, "\n      after: {}", show_count(scev, &count))?;
    match max.filter(|&max| {
        count
            .ok()
            .and_then(|count| scev.exprs.as_unsigned(count.backedges))
            != Some(max)
    }) {
        Some(max) => writeln!(f, ", at most {max}"),
        None => writeln!(f),
    }
}

fn show_count(scev: &Scev, count: &Result<Count, NoCount>) -> impl Display {
    fmt::from_fn(move |f| match count {
        Ok(count) => {
            write!(f, "{}", scev.printer().operand(count.backedges, true))?;
            write_assumptions(f, scev, &count.assumptions)
        }
        Err(NoCount::NeverTaken) => write!(f, "never"),
        Err(reason) => write!(f, "none ({reason})"),
    })
}

pub(crate) fn write_assumptions(f: &mut Formatter, scev: &Scev, conds: &[Cond]) -> fmt::Result {
    let words = std::iter::once(", assuming").chain(std::iter::repeat(" and"));
    conds
        .iter()
        .zip(words)
        .try_for_each(|(&cond, word)| write!(f, "{word} {}", scev.display_cond(cond)))
}

/// Leaves out what is opaque, and literal constants.
fn write_value(f: &mut Formatter, scev: &mut Scev, l: Loop, value: Value) -> fmt::Result {
    let func = scev.func();
    let Some(e) = scev
        .closed_form(value)
        .filter(|_| crate::exits::literal(func, value).is_none())
    else {
        return Ok(());
    };
    let is_carried = func.dfg.value_def(value).inst().is_none()
        && scev.cx.home(value) == Some(scev.loops().header(l));
    let last = if is_carried && !scev.is_invariant(e, l) {
        scev.exit_value(l, value)
    } else {
        None
    };
    if scev.exprs.kind(e) != Kind::Value(value) {
        writeln!(f, "    {value} = {}", scev.display(e))?;
    }
    last.map_or(Ok(()), |last| {
        writeln!(f, "    {value} on exit: {}", scev.display(last))
    })
}
