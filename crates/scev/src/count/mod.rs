//! Trip counts, as the number of back edges taken: one less than the runs of the header.
//!
//! A count is exact under its assumptions; anything less is a [`NoCount`]. A maximum rests on no
//! assumption.

mod affine;
mod constant;
mod geometric;
mod solver;

use std::fmt;
use std::iter::successors;

use cranelift_codegen::ir::types::{I8, I32};
use cranelift_codegen::ir::{Block, InstructionData, Opcode, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::facts::Induction;
use crate::simulate::MAX_ITERATIONS;
use crate::{Cond, Exit, ExitKind, Expr, Exprs, Loop, Scev};
use solver::Solver;

/// The most exits of one loop whose counts bound its iteration number.
const MAX_COUNTS: usize = 2;

/// How many back edges are taken before an exit is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Count {
    /// Unsigned, of any type, and invariant in the loop. It can trap only by a division of the
    /// program's own, perhaps one that an earlier exit avoids: see [`Exprs::can_trap`].
    pub backedges: Expr,
    /// Invariant conditions that must all hold for `backedges` to be right.
    pub assumptions: Vec<Cond>,
    /// Whether the exit is never taken where an assumption fails. Then the count needs no
    /// guard in code that runs after the exit. True if there are no assumptions.
    pub never_otherwise: bool,
}

/// Why an exit or a loop has no count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NoCount {
    /// The loop holds a cycle with several entries.
    Irreducible,
    /// The loop has no exit of the kind asked about.
    NoExit,
    /// The exit's condition never holds.
    NeverTaken,
    /// Some iterations do not reach the exit's test.
    NotOnEveryIteration,
    /// The exit does not depend on integers of at most 64 bits.
    NotAComparison,
    /// The test depends on this value, which changes in the loop and is no known recurrence.
    DependsOn(Value),
    /// The test depends on the iteration of a nested loop.
    DependsOnInnerLoop,
    /// No formula solves this test on these recurrences.
    NoFormula,
    /// The recurrence wraps before the test fails.
    WrapsBeforeExit,
    /// The count, or the nest inside the loop, is past a limit on size, or the meter is spent.
    TooLarge,
}

impl fmt::Display for NoCount {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Irreducible => "the loop holds an irreducible cycle",
            Self::NoExit => "the loop has no exit",
            Self::NeverTaken => "the exit is never taken",
            Self::NotOnEveryIteration => "the exit is not tested on every iteration",
            Self::NotAComparison => "the exit is not an integer comparison",
            Self::DependsOn(value) => {
                return write!(f, "the test depends on {value}, which is not a recurrence");
            }
            Self::DependsOnInnerLoop => "the test depends on a nested loop",
            Self::NoFormula => "no formula solves the test",
            Self::WrapsBeforeExit => "the recurrence wraps before the exit",
            Self::TooLarge => "the count or the nest is too large",
        })
    }
}

impl std::error::Error for NoCount {}

/// What is known of one exit.
#[derive(Clone, Debug)]
pub(crate) struct Outcome {
    pub count: Result<Count, NoCount>,
    pub max: Option<u64>,
}

impl From<NoCount> for Outcome {
    fn from(reason: NoCount) -> Self {
        Self {
            count: Err(reason),
            max: None,
        }
    }
}

/// What a loop's own exits say about it, for the facts of the places that it dominates.
pub(crate) struct Summary {
    /// An exit is tested on every iteration if it dominates this.
    last_common: Block,
    /// The least bound on the back edges, and the first block with an exit that gives it.
    pub max: Option<(u64, Block)>,
    /// Some counts that need no assumption, each with the block of its exit.
    pub counts: SmallVec<[(Expr, Block); MAX_COUNTS]>,
    pub inductions: Vec<Induction>,
    outcomes: FxHashMap<Exit, Outcome>,
}

impl Count {
    pub(crate) fn exactly(backedges: Expr) -> Self {
        Self {
            backedges,
            assumptions: Vec::new(),
            never_otherwise: true,
        }
    }

    /// `then` where the assumptions hold, else `otherwise`.
    fn if_assumed(&self, exprs: &mut Exprs, then: Expr, otherwise: Expr) -> Expr {
        self.assumptions.iter().rfold(then, |e, &assumption| {
            exprs.select(assumption, e, otherwise)
        })
    }

    /// The count of whichever of several exits comes first.
    pub(crate) fn first_of(
        exprs: &mut Exprs,
        counts: impl IntoIterator<Item = Result<Count, NoCount>>,
    ) -> Result<Count, NoCount> {
        let (mut reason, mut taken) = (NoCount::NoExit, Vec::new());
        for count in counts {
            match count {
                Err(NoCount::NeverTaken) => reason = NoCount::NeverTaken,
                _ => taken.push(count?),
            }
        }
        // An exit that is either counted or never taken needs no assumption beside another exit.
        let is_optional = |count: &Count| count.never_otherwise && !count.assumptions.is_empty();
        taken.sort_by_key(is_optional);
        let mut taken = taken.into_iter();
        let mut first = taken.next().ok_or(reason)?;
        for other in taken {
            let (so_far, next) = exprs.in_common_type(first.backedges, other.backedges);
            first.backedges = exprs.umin(so_far, next);
            if other.never_otherwise {
                first.backedges = other.if_assumed(exprs, first.backedges, so_far);
            } else {
                first.never_otherwise = false;
                first
                    .assumptions
                    .retain(|assumption| !other.assumptions.contains(assumption));
                first.assumptions.extend(&other.assumptions);
            }
            if is_optional(&first) {
                // So is `other`, and it is enough that one of them is taken.
                first.backedges = first.if_assumed(exprs, first.backedges, next);
                let (yes, no) = (exprs.constant(I8, 1), exprs.constant(I8, 0));
                let second = other.if_assumed(exprs, yes, no);
                let either = first.if_assumed(exprs, yes, second);
                if exprs.is_oversized(either) {
                    return Err(NoCount::TooLarge);
                }
                let either = exprs.truth(either);
                first.assumptions = Vec::from_iter(
                    exprs
                        .decide(either)
                        .is_none_or(|holds| !holds)
                        .then_some(either),
                );
            }
            if exprs.is_oversized(first.backedges) {
                return Err(NoCount::TooLarge);
            }
        }
        Ok(first)
    }
}

impl Scev<'_> {
    /// The iteration of `l` on which `exit` is taken, unless another exit comes first.
    pub fn exit_count(&mut self, l: Loop, exit: Exit) -> Result<Count, NoCount> {
        self.settle(|scev| scev.try_count(l, Some(exit)))
    }

    /// A constant bound on the back edges that `l` takes, from `exit` alone.
    pub fn exit_max(&mut self, l: Loop, exit: Exit) -> Option<u64> {
        self.outcome(l, exit).max
    }

    /// The back edges that `l` takes before it leaves by a branch. A trap can end it sooner.
    pub fn backedges(&mut self, l: Loop) -> Result<Count, NoCount> {
        self.settle(|scev| scev.try_count(l, None))
    }

    /// The back edges that `l` takes before it leaves by any [`Exit`], traps included.
    pub fn backedges_with_traps(&mut self, l: Loop) -> Result<Count, NoCount> {
        let counts: Vec<_> = self
            .all_exits(l, true)?
            .into_iter()
            .map(|exit| self.exit_count(l, exit))
            .collect();
        Count::first_of(&mut self.exprs, counts)
    }

    /// A constant bound on the back edges that `l` takes, with no assumptions.
    pub fn max_backedges(&mut self, l: Loop) -> Option<u64> {
        self.summarize(l);
        self.summaries[&l].max.map(|(max, _)| max)
    }

    /// Whether `l` and the loops in it are proved to end, by a branch or a trap, provided that
    /// the calls in them return.
    pub fn is_finite(&mut self, l: Loop) -> bool {
        let loops = self.cx.loops;
        let mut nest = loops
            .blocks(l)
            .iter()
            .filter_map(|&block| loops.headed_by(block));
        nest.all(|m| {
            self.max_backedges(m).is_some()
                || self
                    .backedges(m)
                    .is_ok_and(|count| count.assumptions.is_empty())
        })
    }

    /// Summarises `last` and the loops above it, from the top. Each reads only the summaries above
    /// it, so a long row or a deep nest of loops takes no recursion.
    pub(crate) fn summarize(&mut self, last: Loop) {
        let (mut missing, mut next) = (Vec::new(), Some(last));
        while let Some(l) = next.filter(|l| !self.summaries.contains_key(l)) {
            missing.push(l);
            next = self.loop_above(l);
        }
        for l in missing.into_iter().rev() {
            let mut exits = Vec::new();
            let last_common = self.last_common_block(l);
            for block in self.own_dominators(l, last_common) {
                self.exits_in(l, block, &mut exits);
            }
            let mut summary = Summary {
                last_common,
                max: None,
                counts: SmallVec::new(),
                inductions: Vec::new(),
                outcomes: FxHashMap::default(),
            };
            for exit in exits
                .into_iter()
                .filter(|exit| exit.kind != ExitKind::SpectreGuard)
            {
                let (outcome, inductions) = self.solve_exit(l, exit);
                let max = outcome.max.map(|max| (max, exit.block));
                summary.max = max.into_iter().chain(summary.max).min_by_key(|max| max.0);
                if let Ok(count) = &outcome.count
                    && count.assumptions.is_empty()
                    && exit.is_branch()
                    && summary.counts.len() < MAX_COUNTS
                {
                    summary.counts.push((count.backedges, exit.block));
                }
                summary.inductions.extend(inductions);
                summary.inductions.truncate(solver::MAX_INDUCTIONS);
                summary.outcomes.insert(exit, outcome);
            }
            self.summaries.insert(l, summary);
        }
    }

    /// What is known of `exit` without closed forms.
    pub(crate) fn outcome(&mut self, l: Loop, exit: Exit) -> Outcome {
        self.summarize(l);
        if let Some(outcome) = self.summaries[&l].outcomes.get(&exit) {
            return outcome.clone();
        }
        if self
            .cx
            .domtree
            .block_dominates(exit.block, self.summaries[&l].last_common)
        {
            self.solve_exit(l, exit).0
        } else {
            NoCount::NotOnEveryIteration.into()
        }
    }

    /// The first iteration of `l` on which `stay` fails.
    pub(crate) fn first_failure(&mut self, l: Loop, stay: Cond) -> (Outcome, Vec<Induction>) {
        let knowledge = self.knowledge_before(l);
        Solver::run(knowledge, l, stay)
    }

    /// The last block that every back edge of `l` comes after.
    fn last_common_block(&self, l: Loop) -> Block {
        let (domtree, latches) = (self.cx.domtree, self.cx.loops.latches(l));
        latches.iter().fold(latches[0], |common, &latch| {
            let mut above = successors(Some(common), |&block| domtree.idom(block));
            above
                .find(|&block| domtree.block_dominates(block, latch))
                .unwrap_or(common)
        })
    }

    /// `last` and its dominators, as far as they are directly in `l`.
    fn own_dominators(&self, l: Loop, last: Block) -> impl Iterator<Item = Block> {
        let (loops, domtree) = (self.cx.loops, self.cx.domtree);
        let inner = move |block| loops.innermost(block).filter(|&inner| inner != l);
        let up = move |&block: &Block| {
            domtree.idom(inner(block).map_or(block, |inner| loops.header(inner)))
        };
        successors(Some(last), up)
            .take_while(move |&block| loops.contains(l, block))
            .filter(move |&block| inner(block).is_none())
    }

    fn solve_exit(&mut self, l: Loop, exit: Exit) -> (Outcome, Vec<Induction>) {
        if self.cx.loops.is_irreducible(l) {
            return (NoCount::Irreducible.into(), Vec::new());
        }
        if self.exprs.meter.is_spent() {
            return (NoCount::TooLarge.into(), Vec::new());
        }
        let Some(taken) = self.exit_condition(exit) else {
            return (NoCount::NotAComparison.into(), Vec::new());
        };
        let (mut outcome, inductions) = self.first_failure(l, taken.negated());
        let settled = match &outcome.count {
            Ok(count) => count.assumptions.is_empty(),
            Err(reason) => *reason == NoCount::NeverTaken,
        };
        if !settled && let Some(n) = self.count_by_running(l, exit) {
            let backedges = self.exprs.constant(I32, n as i64);
            outcome = Outcome {
                count: Ok(Count::exactly(backedges)),
                max: Some(n),
            };
        }
        (outcome, inductions)
    }

    fn count_by_running(&mut self, l: Loop, exit: Exit) -> Option<u64> {
        let (test, taken_when) = match (self.cx.func.dfg.insts[exit.inst], exit.kind) {
            (InstructionData::Brif { arg, .. }, ExitKind::Branch { index, .. }) => {
                (arg, index == 0)
            }
            (InstructionData::CondTrap { opcode, arg, .. }, _) => (arg, opcode == Opcode::Trapnz),
            _ => return None,
        };
        let mut simulation = self.simulate(l, test)?;
        for n in 0..=MAX_ITERATIONS {
            if (simulation.advance()? != 0) == taken_when {
                return Some(n);
            }
        }
        None
    }
}
