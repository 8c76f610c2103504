//! Chooses the loops that are worth the compiler's time, before any of them is analysed.
//!
//! Most loops of a real program run a few iterations or none, and a guard only slows them down.
//! With no profile, the evidence that a loop runs long is that it is numeric, that it is a regular
//! nest, that its count is a large constant, or that its function does little else.

mod rules;
mod survey;
#[cfg(test)]
mod tests;
mod trips;
mod weight;

use crate::ssa::{Structure, defining_block, edges};
use crate::{Effort, Embedder, Reason};
use clif_scev::Loop;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function};
use rules::Evidence;
use trips::{Subject, Trips};

/// No loop that is guessed to run more iterations than this is unrolled in full.
const BRIEF: u64 = 32;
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

/// How strong the evidence is that a loop matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grade {
    /// It is numeric, or its function is a kernel.
    Hot,
    /// It is regular, runs many iterations, and is deep or takes most of its function's time.
    Long,
    /// Its count is large, or its function does little but run such loops.
    Likely,
}

/// What one look at a loop suggests. It steers the planner's effort, and proves nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Guess {
    pub is_hot: bool,
    /// The evidence that it matters is weak.
    pub is_marginal: bool,
    /// It has a constant count that is small enough to unroll.
    pub is_brief: bool,
    /// What it loads can end it.
    pub searches: bool,
}

/// The verdict on each loop of a function, for as long as its [`Structure`] holds.
pub(crate) struct Selection {
    grades: SecondaryMap<Loop, Result<Grade, Reason>>,
    has_few_loops: bool,
    owns: SecondaryMap<Loop, survey::Own>,
    nests: SecondaryMap<Loop, weight::Nest>,
}

impl Selection {
    pub fn new(
        func: &Function,
        structure: &Structure,
        effort: Effort,
        beyond_limit: &EntitySet<Block>,
        embedder: &dyn Embedder,
    ) -> Selection {
        let loops = &structure.loops;
        let (owns, outside) = survey::survey(func, structure);
        let nests = weight::weigh(loops, &owns);
        let evidence = Evidence::new(loops, &outside, &owns, &nests);
        let labels = func
            .dfg
            .values_labels
            .iter()
            .flat_map(|labels| labels.keys());
        let mut labelled = EntitySet::new();
        labelled.extend(labels.filter_map(|&value| loops.innermost(defining_block(func, value)?)));
        let mut grades = SecondaryMap::with_default(Err(Reason::Minor));
        for l in loops.loops() {
            let header = loops.header(l);
            grades[l] = if embedder.skips_loop(func, header) {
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
                Ok(Grade::Hot)
            } else {
                let around = loops.parent(l).and_then(|parent| grades[parent].ok());
                evidence.grade(Subject { func, structure, l }, around)
            };
        }
        let mut selection = Selection {
            grades,
            has_few_loops: loops.loops().len() <= FEW_LOOPS,
            owns,
            nests,
        };
        for l in loops.loops().rev() {
            if let Some(parent) = loops.parent(l).filter(|_| selection.is_barred(l)) {
                selection.grades[parent] = selection.grades[l];
            }
        }
        selection
    }

    /// How much `l` matters, or why it is not worth analysing.
    pub fn grade(&self, l: Loop) -> Result<Grade, Reason> {
        self.grades[l]
    }

    /// Whether the user, the embedder or a debugger forbids any change to `l`, or to a loop inside it.
    pub fn is_barred(&self, l: Loop) -> bool {
        matches!(
            self.grades[l],
            Err(Reason::Skipped | Reason::Limit | Reason::Labelled)
        )
    }

    /// Whether it is worth asking if `l` can go altogether. That gains more than any fast loop, so
    /// it needs less evidence, but it takes the trip counts of all the loops above `l`.
    pub fn may_delete(&self, l: Loop) -> bool {
        match self.grades[l] {
            Ok(_) => true,
            Err(Reason::Minor | Reason::NoCountedExit | Reason::Cold) => self.has_few_loops,
            Err(_) => false,
        }
    }

    pub fn guess(&self, l: Loop) -> Guess {
        let own = &self.owns[l];
        Guess {
            is_hot: self.grades[l] == Ok(Grade::Hot),
            is_marginal: self.grades[l] == Ok(Grade::Likely),
            is_brief: matches!(own.trips, Some(Trips::About(trips)) if trips <= BRIEF),
            searches: own.searches,
        }
    }

    /// The instructions that `l` is taken to run in one call. A parent's is at least its child's.
    pub fn weight(&self, l: Loop) -> f32 {
        self.nests[l].weight
    }
}
