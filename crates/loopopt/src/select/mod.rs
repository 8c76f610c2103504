//! Chooses the loops that are worth the compiler's time, before any of them is analysed.
//!
//! Most loops of a real program run a few iterations or none, and a guard only slows them down.
//! The embedder's hints, or else one look at the instructions, give what the rule of profit needs.

mod estimate;
mod frequency;
mod survey;
#[cfg(test)]
mod tests;
mod trips;

use crate::profit::Estimate;
use crate::ssa::{Structure, defining_block, edges};
use crate::{Effort, Embedder, Reason};
use clif_scev::Loop;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function};
pub(crate) use frequency::probability;
use trips::Subject;

/// In a function with more loops than this, only those that matter are deleted.
const FEW_LOOPS: usize = 8;

/// Whether some branch leads to its own block or an earlier one, as one does in every loop.
pub(crate) fn branches_back(func: &Function) -> bool {
    let mut seen = EntitySet::with_capacity(func.dfg.num_blocks());
    func.layout.blocks().any(|block| {
        seen.insert(block);
        let branch = func.layout.last_inst(block).into_iter();
        let mut targets = branch.flat_map(|inst| edges(&func.dfg, inst));
        targets.any(|edge| seen.contains(edge.block(&func.dfg.value_lists)))
    })
}

/// The headers of the loops after the first `limit`, where the deepest loops come first.
pub(crate) fn beyond_limit(structure: &Structure, limit: Option<u32>) -> EntitySet<Block> {
    let (loops, mut beyond) = (&structure.loops, EntitySet::new());
    if let Some(limit) = limit {
        let mut order: Vec<Loop> = loops.loops().collect();
        order.sort_by_key(|&l| std::cmp::Reverse(loops.depth(l)));
        beyond.extend(order.iter().skip(limit as usize).map(|&l| loops.header(l)));
    }
    beyond
}

/// Whether all addresses in the nest at `l` seem to move in steps.
pub(crate) fn streams(func: &Function, structure: &Structure, l: Loop) -> bool {
    Subject { func, structure, l }.streams()
}

/// The verdict on each loop of a function, for as long as its [`Structure`] holds.
pub(crate) struct Estimates {
    verdicts: SecondaryMap<Loop, Result<(), Reason>>,
    has_few_loops: bool,
    nests: SecondaryMap<Loop, estimate::Nest>,
}

impl Estimates {
    pub fn new(
        func: &Function,
        structure: &Structure,
        effort: Effort,
        beyond_limit: &EntitySet<Block>,
        embedder: &dyn Embedder,
    ) -> Estimates {
        let loops = &structure.loops;
        let shares = frequency::shares(func, structure, embedder);
        let (owns, outside) = survey::survey(func, structure, &shares);
        let nests = estimate::estimate(
            func,
            structure,
            (&owns, &outside),
            &shares,
            effort,
            embedder,
        );
        let labels = func
            .dfg
            .values_labels
            .iter()
            .flat_map(|labels| labels.keys());
        let mut labelled = EntitySet::new();
        labelled.extend(labels.filter_map(|&value| loops.innermost(defining_block(func, value)?)));
        let mut verdicts = SecondaryMap::with_default(Err(Reason::Minor));
        for l in loops.loops() {
            let header = loops.header(l);
            verdicts[l] = if embedder.skips_loop(func, header) {
                Err(Reason::Skipped)
            } else if beyond_limit.contains(header) {
                Err(Reason::Limit)
            } else if labelled.contains(l) {
                Err(Reason::Labelled)
            } else if func.layout.is_cold(header) {
                Err(Reason::Cold)
            } else if let Some(call) = owns[l].certain_call {
                Err(Reason::Instruction(call, func.dfg.insts[call].opcode()))
            } else if effort == Effort::Full {
                Ok(())
            } else {
                nests[l].verdict(Subject { func, structure, l }, &owns[l])
            };
        }
        let mut estimates = Estimates {
            verdicts,
            has_few_loops: loops.loops().len() <= FEW_LOOPS,
            nests,
        };
        for l in loops.loops().rev() {
            if let Some(parent) = loops.parent(l).filter(|_| estimates.is_barred(l)) {
                estimates.verdicts[parent] = estimates.verdicts[l];
            }
        }
        estimates
    }

    /// Why `l` is not worth analysing, if it is not.
    pub fn verdict(&self, l: Loop) -> Result<(), Reason> {
        self.verdicts[l]
    }

    /// Whether the user, the embedder or a debugger forbids any change to `l`, or to a loop inside it.
    pub fn is_barred(&self, l: Loop) -> bool {
        matches!(
            self.verdicts[l],
            Err(Reason::Skipped | Reason::Limit | Reason::Labelled)
        )
    }

    /// Whether it is worth asking if `l` can go altogether. That gains more than any fast loop, so
    /// it needs less evidence, but it takes the trip counts of all the loops above `l`.
    pub fn may_delete(&self, l: Loop) -> bool {
        match self.verdicts[l] {
            Ok(()) => true,
            Err(Reason::Minor | Reason::NoCountedExit | Reason::Cold) => self.has_few_loops,
            Err(_) => false,
        }
    }

    pub fn estimate(&self, l: Loop) -> Estimate {
        self.nests[l].estimate
    }

    /// Whether `l` is worth analysing, and the code around it too.
    pub fn pays_for_more(&self, l: Loop) -> bool {
        self.verdicts[l].is_ok() && self.estimate(l).pays_for_more()
    }
}
