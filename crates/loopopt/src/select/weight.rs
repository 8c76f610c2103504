//! Estimates where a function spends its time, from the survey of its loops.

use super::survey::Own;
use super::trips::Trips;
use clif_scev::{Loop, LoopForest};
use cranelift_codegen::entity::SecondaryMap;

/// The iterations that a loop is taken to run: if data steers it, if it is counted, and if it
/// computes with floats too.
const IRREGULAR_TRIPS: f32 = 4.0;
const COUNTED_TRIPS: f32 = 16.0;
const FLOAT_TRIPS: f32 = 64.0;
/// No loop is taken to run longer, so that one long set-up loop does not dwarf the others.
const MOST_TRIPS: u64 = 256;
/// Keeps the estimates for deep nests finite.
const HEAVIEST: f32 = 1e18;
/// An irregular loop of more instructions than this is a parser, a codec or an interpreter, whose
/// inner loops move a few bytes at a time.
const TANGLE: u32 = 200;

/// A loop with the loops inside it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Nest {
    /// The instructions that it is taken to run in one call of the function.
    pub weight: f32,
    /// The innermost iterations that one entry is taken to run.
    pub iterations: f32,
    pub instructions: u32,
    pub height: u32,
    pub calls: bool,
    pub floats: bool,
    /// Whether an innermost loop multiplies integers.
    pub products: bool,
    /// Some loop of it is not counted, can end early or holds much control flow.
    pub irregular: bool,
    /// A large irregular loop is around it.
    pub tangled: bool,
}

impl Nest {
    /// Whether it is regular and makes no calls.
    pub fn is_plain(&self) -> bool {
        !self.irregular && !self.calls
    }
}

/// Describes the nest at each loop.
pub(super) fn weigh(
    loops: &LoopForest,
    owns: &SecondaryMap<Loop, Own>,
) -> SecondaryMap<Loop, Nest> {
    let is_irregular = |l| {
        let own: &Own = &owns[l];
        own.searches || !own.is_counted() || own.is_branchy(loops.children(l).len())
    };
    let trips = |l, nest: &Nest| match owns[l].trips {
        Some(Trips::Remainder) => 2.0,
        _ if is_irregular(l) => IRREGULAR_TRIPS,
        Some(Trips::About(trips)) => trips.clamp(1, MOST_TRIPS) as f32,
        _ if nest.floats => FLOAT_TRIPS,
        _ => COUNTED_TRIPS,
    };
    let mut nests = SecondaryMap::<Loop, Nest>::with_capacity(loops.loops().len());
    for l in loops.loops().rev() {
        let (own, children) = (&owns[l], loops.children(l));
        let mut nest = Nest {
            weight: own.cost(),
            iterations: 1.0,
            instructions: own.instructions,
            height: loops.height(l),
            calls: own.calls > 0,
            floats: own.floats,
            products: own.products && children.is_empty(),
            irregular: is_irregular(l),
            tangled: false,
        };
        for inner in children.iter().map(|&inner| nests[inner]) {
            nest.weight += inner.weight;
            nest.iterations = nest.iterations.max(inner.iterations);
            nest.instructions += inner.instructions;

            nest.calls |= inner.calls;
            nest.floats |= inner.floats;
            nest.products |= inner.products;
            nest.irregular |= inner.irregular;
        }
        nest.weight = HEAVIEST.min(nest.weight * trips(l, &nest));
        nest.iterations = HEAVIEST.min(nest.iterations * trips(l, &nest));
        nests[l] = nest;
    }
    // So far each weight is that of one entry.
    let mut entries = SecondaryMap::<Loop, f32>::with_default(1.0);
    for l in loops.loops() {
        let around = loops
            .parent(l)
            .map_or(HEAVIEST, |parent| nests[parent].weight);
        nests[l].weight = around.min(nests[l].weight * entries[l]);
        let nest = nests[l];
        for &inner in loops.children(l) {
            entries[inner] = HEAVIEST.min(entries[l] * trips(l, &nest));
            nests[inner].tangled = nest.tangled || is_irregular(l) && nest.instructions > TANGLE;
        }
    }
    nests
}
