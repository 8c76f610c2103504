//! Estimates each loop's entries and work, and guesses what a fast loop would save of that.

use super::survey::Own;
use super::trips::{Subject, Trips};
use crate::profit::{Estimate, FEWEST_ITERATIONS};
use crate::ssa::Structure;
use crate::{Effort, Embedder, Reason};
use clif_scev::Loop;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function};

/// The iterations that a loop is taken to run, by its kind.
const SHORT: f32 = 3.0;
const USUAL: f32 = 20.0;
const NUMERIC: f32 = 512.0;
/// An irregular loop of more instructions than this is a parser, a codec or an interpreter, whose
/// inner loops move a few bytes at a time.
const PARSER: u32 = 200;
/// A function is taken to run at least so many instructions in all, and so many more for each one
/// in the loop: the less it does, the more often it is called.
const LEAST_WORK: f32 = 8192.0;
const LEAST_RUNS: f32 = 64.0;
/// A function with calls is taken to run so many times less.
const DRIVER: f32 = 3.0;
/// Keeps the estimates for deep nests finite.
const HEAVIEST: f32 = 1e18;
/// The shares of its work that a loop saves with vectors, and without.
const VECTOR_SAVING: f32 = 0.6;
const SCALAR_SAVING: f32 = 0.2;
/// The instructions of a usual guard.
const GUARD: f32 = 16.0;
/// To plan and to compile fast loops takes as long as for the loop's instructions and those of a
/// guard, so many times over.
const GROWTH: f32 = 8.0;

/// What it costs to analyse and to change a function at all, for each of its instructions.
const EDIT: f32 = 2.0;

/// A loop with the loops inside it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Nest {
    pub estimate: Estimate,
    trips: f32,
    instructions: u32,
    /// Its part of what it takes to change the function, in instructions.
    overhead: f32,
    /// It computes with floats, or an innermost loop of it multiplies integers.
    is_numeric: bool,
    /// Some loop of it calls, has no count or holds much control flow.
    is_irregular: bool,
}

/// Describes the nest at each loop. `shares` are those of the blocks, and `outside` is the code that
/// is in no loop.
pub(super) fn estimate(
    func: &Function,
    structure: &Structure,
    (owns, outside): (&SecondaryMap<Loop, Own>, &Own),
    shares: &SecondaryMap<Block, f32>,
    effort: Effort,
    embedder: &dyn Embedder,
) -> SecondaryMap<Loop, Nest> {
    let loops = &structure.loops;
    let mut nests = SecondaryMap::<Loop, Nest>::with_capacity(loops.loops().len());
    let is_steered = |l| {
        owns[l].searches || !owns[l].is_counted() || owns[l].is_branchy(loops.children(l).len())
    };
    for l in loops.loops().rev() {
        let (own, children) = (&owns[l], loops.children(l));
        let mut inside = children.iter().map(|&inner| nests[inner]);
        nests[l] = Nest {
            instructions: own.instructions
                + inside.clone().map(|nest| nest.instructions).sum::<u32>(),
            is_numeric: own.floats
                || own.products && children.is_empty()
                || inside.clone().any(|nest| nest.is_numeric),
            is_irregular: is_steered(l) || own.calls > 0 || inside.any(|nest| nest.is_irregular),
            ..Nest::default()
        };
    }
    let count = |hint: Option<f32>| {
        hint.filter(|&count| count >= 0.0)
            .map(|count| count.min(HEAVIEST))
    };
    let mut is_in_parser = SecondaryMap::<Loop, bool>::new();
    for l in loops.loops() {
        let (own, header, parent) = (&owns[l], loops.header(l), loops.parent(l));
        is_in_parser[l] = parent
            .is_some_and(|p| is_in_parser[p] || is_steered(p) && nests[p].instructions > PARSER);
        let is_repeated = parent.is_some_and(|p| !matches!(owns[p].trips, Some(Trips::About(_))));
        let hint = count(embedder.trip_count(func, header));
        let exit = own
            .counted_exit
            .filter(|_| hint.is_none() && !own.searches && effort != Effort::Full);
        let is_ragged = exit.is_some_and(|exit| Subject { func, structure, l }.is_ragged(exit));
        let trips = hint.unwrap_or(match own.trips {
            Some(Trips::About(trips)) if !own.searches || trips < FEWEST_ITERATIONS as u64 => {
                (trips as f32).clamp(1.0, NUMERIC)
            }
            _ if effort == Effort::Full => NUMERIC,
            Some(Trips::Remainder) => SHORT,
            _ if is_in_parser[l] && (!nests[l].is_numeric || is_steered(l)) => SHORT,
            _ if is_ragged => FEWEST_ITERATIONS as f32,
            _ if nests[l].is_numeric && !is_steered(l) => NUMERIC,
            // Two sequences mostly differ at once, and an element mostly moves a short way.
            _ if own.matches && (is_repeated || !own.is_counted()) => SHORT,
            _ if is_steered(l)
                && (!loops.children(l).is_empty() || own.searches && own.stores && is_repeated) =>
            {
                SHORT
            }
            _ => USUAL,
        });
        let around = parent.map_or(1.0, |p| nests[p].estimate.entries * nests[p].trips);
        let entries = count(embedder.frequency(func, header)).map(|runs| runs / trips.max(1.0));
        nests[l].trips = trips;
        nests[l].estimate.is_ragged = is_ragged;
        nests[l].estimate.entries = entries.unwrap_or(around * shares[header]).min(HEAVIEST);
        nests[l].estimate.may_end_at_once =
            own.searches && parent.is_some() && loops.children(l).is_empty() && hint.is_none();
    }
    let mut total = outside.work;
    for l in loops.loops().rev() {
        let inner = loops
            .children(l)
            .iter()
            .map(|&inner| shares[loops.header(inner)] * nests[inner].estimate.work);
        nests[l].estimate.work = HEAVIEST.min(nests[l].trips * (owns[l].work + inner.sum::<f32>()));
        let Estimate { entries, work, .. } = nests[l].estimate;
        total += if loops.parent(l).is_none() {
            entries * work
        } else {
            0.0
        };
    }
    // Where data steers no loop of a function, each is as likely to matter as it would be alone.
    let innermost = loops
        .loops()
        .filter(|&l| loops.children(l).is_empty())
        .count();
    let is_regular = !loops.loops().any(is_steered);
    let peers = if is_regular { innermost } else { 1 };
    let mut alone = SecondaryMap::<Loop, f32>::new();
    for l in loops.loops() {
        let Estimate { entries, work, .. } = nests[l].estimate;
        let own = if is_regular {
            outside.work + entries * work
        } else {
            total
        };
        alone[l] = loops.parent(l).map_or(own, |parent| alone[parent]);
    }
    let is_leaf = outside.calls == 0 && owns.values().all(|own| own.calls == 0);
    let runs = if is_leaf { 1.0 } else { 1.0 / DRIVER };
    let roots = loops.loops().filter(|&l| loops.parent(l).is_none());
    let size = outside.instructions + roots.map(|l| nests[l].instructions).sum::<u32>();
    let numeric = nests.values().filter(|nest| nest.is_numeric).count();
    for l in loops.loops() {
        let nest = &mut nests[l];
        let work = alone[l].min(total / peers as f32).max(1.0);
        let calls = runs / work * (LEAST_WORK + LEAST_RUNS * nest.instructions as f32);
        // The more else a function does, the less a loop of a few integers is likely to matter.
        let calls = match effort {
            Effort::Full => HEAVIEST,
            _ => calls.max(if nest.is_numeric { 1.0 } else { calls.sqrt() }),
        };
        nest.estimate.entries = HEAVIEST.min(nest.estimate.entries * calls);
        nest.overhead = EDIT * size as f32
            / if nest.is_numeric {
                numeric.max(peers)
            } else {
                peers
            } as f32;
    }
    nests
}

impl Nest {
    /// Whether the loop is likely to pay for its planning.
    pub fn verdict(&self, subject: Subject, own: &Own) -> Result<(), Reason> {
        let is_innermost = subject.structure.loops.children(subject.l).is_empty();
        // A loop without a count can still lose its checks, or read ahead in vectors as `strlen` does.
        let is_search =
            || !own.stores && own.forks == 0 && is_innermost && subject.least_step().is_some();
        // A few iterations of a constant count need no guard.
        let is_brief =
            matches!(own.trips, Some(Trips::About(_))) && !own.searches && self.trips < USUAL;
        let guard = if is_brief { 0.0 } else { GUARD };
        if is_innermost && !is_brief && self.trips < FEWEST_ITERATIONS as f32 {
            return Err(Reason::Short);
        }
        let pays = |saving| {
            self.estimate.pays(
                saving,
                guard,
                GROWTH * (self.instructions as f32 + GUARD) + self.overhead,
            )
        };
        pays(VECTOR_SAVING)?;
        if !own.is_counted() && !own.checks && !is_search() {
            return Err(Reason::NoCountedExit);
        } else if self.is_irregular && !is_innermost {
            // The inner loops can have fast loops of their own, and the nest seldom has one.
            return pays(SCALAR_SAVING / GROWTH);
        }
        pays(SCALAR_SAVING).or_else(|reason| subject.streams().then_some(()).ok_or(reason))
    }
}
