//! The evidence that a loop runs long enough to pay for a guard, and for the compiler's time.

use super::Grade;
use super::survey::Own;
use super::trips::{Subject, Trips};
use super::weight::Nest;
use crate::Reason;
use clif_scev::{Loop, LoopForest};
use cranelift_codegen::entity::SecondaryMap;

/// A kernel is a function without calls that has at most so many instructions, and at most
/// so many loops unless they are plain.
const KERNEL_INSTRUCTIONS: u32 = 400;
const KERNEL_LOOPS: usize = 3;
/// A nest is long if it is taken to run this many innermost iterations.
const LONG: f32 = 256.0;
/// Shares of a function's time.
const ALL: f32 = 0.9;
const MOST: f32 = 0.5;

const LITTLE: f32 = 0.02;
/// A loop with no other evidence than its share runs at least so many iterations, and holds at
/// most so many instructions and forks.
const BRIEF: f32 = 16.0;
const LIKELY_INSTRUCTIONS: u32 = 160;
const LIKELY_FORKS: u32 = 4;
/// A loop that moves by this much is widened by hand, and others beside it serve short lengths.
const BLOCK: u64 = 16;
/// The most instructions in a loop that data can end.
const SEARCH_INSTRUCTIONS: u32 = 80;

/// What is known of a function as a whole.
pub(super) struct Evidence<'a> {
    owns: &'a SecondaryMap<Loop, Own>,
    nests: &'a SecondaryMap<Loop, Nest>,
    weight: f32,
    is_leaf: bool,
    is_kernel: bool,
    /// Its plain nests together take most of its time.
    is_mostly_plain: bool,
}

impl<'a> Evidence<'a> {
    pub fn new(
        loops: &LoopForest,
        outside: &Own,
        owns: &'a SecondaryMap<Loop, Own>,
        nests: &'a SecondaryMap<Loop, Nest>,
    ) -> Self {
        let (mut weight, mut plain) = (outside.cost(), 0.0);
        let (mut instructions, mut calls, mut count) = (outside.instructions, outside.calls, 0);
        for l in loops.loops() {
            let (nest, around) = (&nests[l], loops.parent(l).map(|parent| &nests[parent]));
            if around.is_none() {
                weight += nest.weight;
            }
            if nest.is_plain() && !nest.tangled && !around.is_some_and(Nest::is_plain) {
                plain += nest.weight;
            }
            (instructions, calls) = (instructions + owns[l].instructions, calls + owns[l].calls);
            count += usize::from(owns[l].trips != Some(Trips::Remainder));
        }
        Evidence {
            owns,
            nests,
            weight,
            is_leaf: calls == 0,
            is_kernel: calls == 0
                && instructions <= KERNEL_INSTRUCTIONS
                && (count <= KERNEL_LOOPS || plain >= ALL * weight),
            is_mostly_plain: plain >= MOST * weight,
        }
    }

    /// Judges a loop. `around` is the grade of the loop around it, if that has one.
    pub fn grade(&self, subject: Subject, around: Option<Grade>) -> Result<Grade, Reason> {
        let (own, nest) = (&self.owns[subject.l], &self.nests[subject.l]);
        let share = nest.weight / self.weight;
        let is_deep = nest.height > 2 || nest.height == 2 && nest.products;
        if own.trips == Some(Trips::Remainder) {
            return Err(Reason::Short);
        } else if own.is_counted() && nest.floats && !nest.calls {
            return Ok(Grade::Hot);
        } else if nest.is_plain() && around == Some(Grade::Hot) {
            // The loop around it may get no plan, or one whose guard fails.
            return Ok(Grade::Hot);
        } else if nest.is_plain() && nest.iterations >= LONG && is_deep {
            return Ok(if nest.products {
                Grade::Hot
            } else {
                Grade::Long
            });
        } else if nest.tangled && around != Some(Grade::Long) {
            return Err(Reason::Short);
        } else if !own.is_counted() && !own.checks && !is_search(subject, own, nest) {
            return Err(Reason::NoCountedExit);
        } else if own.searches && own.instructions > SEARCH_INSTRUCTIONS
            || own.matches && (!own.is_counted() || self.is_in_a_scan(subject))
        {
            return Err(Reason::Short);
        }
        let kernel_share = if nest.irregular { MOST / 2.0 } else { LITTLE };
        let is_all = self.is_leaf && share >= ALL && nest.is_plain();
        if self.is_kernel && share >= kernel_share || is_all {
            Ok(Grade::Hot)
        } else if nest.is_plain() && (nest.iterations >= LONG || around == Some(Grade::Long)) {
            match share >= MOST {
                true => Ok(Grade::Long),
                false if (share >= LITTLE || nest.height > 1) && subject.streams() => {
                    Ok(Grade::Likely)
                }
                false => Err(Reason::Minor),
            }
        } else {
            let is_likely = self.is_likely(subject, own, nest) && subject.streams();
            is_likely.then_some(Grade::Likely).ok_or(Reason::Minor)
        }
    }

    /// Whether the loop is inside one that does more than repeat it a fixed number of times.
    fn is_in_a_scan(&self, subject: Subject) -> bool {
        let parent = subject.structure.loops.parent(subject.l);
        parent.is_some_and(|parent| !matches!(self.owns[parent].trips, Some(Trips::About(_))))
    }

    /// Whether a small loop takes most of its function's time, alone or with others like it.
    fn is_likely(&self, subject: Subject, own: &Own, nest: &Nest) -> bool {
        let share = nest.weight / self.weight;
        let is_small = nest.instructions <= LIKELY_INSTRUCTIONS && own.forks <= LIKELY_FORKS;
        let is_brief = nest.iterations < BRIEF && !own.searches;
        let alone = share >= MOST && own.is_counted() && nest.height == 1;
        let together = share >= LITTLE
            && self.is_mostly_plain
            && nest.is_plain()
            && (nest.height > 1 || subject.least_step().is_none_or(|step| step < BLOCK));
        is_small && !is_brief && (alone || together)
    }
}

/// Whether a loop without a count could read ahead in vectors, as `strlen` does.
fn is_search(subject: Subject, own: &Own, nest: &Nest) -> bool {
    !own.stores && own.forks == 0 && nest.height == 1 && subject.least_step().is_some()
}
