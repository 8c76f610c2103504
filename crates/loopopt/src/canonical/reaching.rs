//! Finds the store that each load of a variable sees, and the block parameters that this takes.
//!
//! Stores meet at their iterated dominance frontier (Cytron et al., "Efficiently computing static
//! single assignment form and the control dependence graph"). Such a block gets a parameter only
//! when a load asks for it, so the work for a variable does not grow with the distance between its
//! accesses. The answer can still be quadratic, where many variables pass through many joins.

use super::fields::Access;
use crate::Reason;
use crate::budget::charge;
use crate::ssa::Structure;
use clif_scev::Meter;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::BlockPredecessor;
use cranelift_codegen::ir::{Block, Function, Inst};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::ops::Range;

/// The price of noting a frontier or an argument. It covers the memory too.
const STEPS: usize = 16;

/// Where a variable has got its value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Source {
    /// No store comes first.
    Unset,
    Store(Inst),
    /// The variable's new parameter of this block.
    Param(Block),
}

/// How the values of one variable get to its loads.
#[derive(Default)]
pub(super) struct Wiring<'a> {
    pub loads: Vec<(&'a Access, Source)>,
    /// Each block that needs a parameter, with what its reachable predecessors pass.
    pub params: Vec<(Block, Vec<(BlockPredecessor, Source)>)>,
}

/// Where one variable is defined.
struct Definitions {
    /// The blocks where its stores meet.
    joins: FxHashSet<Block>,
    /// What it holds at the ends of blocks. Each entry is true from its number up to the next one's.
    at_ends: Vec<(u32, Source)>,
}

/// What the variables of a function share.
pub(super) struct Reaching<'a> {
    structure: &'a Structure,
    /// The numbers of the blocks that each dominates, its own first.
    spans: SecondaryMap<Block, Range<u32>>,
    frontiers: SecondaryMap<Block, SmallVec<[Block; 2]>>,
    /// How many edges lead to each block.
    edges: SecondaryMap<Block, usize>,
    meter: &'a Meter,
    /// How many more arguments may be added.
    room: usize,
}

impl<'a> Reaching<'a> {
    /// Fails if the dominance frontiers are too large.
    pub fn new(
        func: &Function,
        structure: &'a Structure,
        meter: &'a Meter,
        room: usize,
    ) -> Result<Self, Reason> {
        let Structure {
            cfg,
            domtree,
            entries,
            ..
        } = structure;
        let mut this = Reaching {
            structure,
            spans: SecondaryMap::new(),
            frontiers: SecondaryMap::new(),
            edges: SecondaryMap::new(),
            meter,
            room,
        };
        // Each span is as long as its block's subtree, and then moves to its place.
        for &block in domtree.cfg_postorder() {
            let below = domtree.children(block).map(|child| this.spans[child].end);
            this.spans[block] = 0..1 + below.sum::<u32>();
        }
        for &block in domtree.cfg_rpo() {
            let mut next = this.spans[block].start + 1;
            for child in domtree.children(block) {
                this.spans[child] = next..next + this.spans[child].end;
                next = this.spans[child].end;
            }
            for pred in cfg.pred_iter(block) {
                this.edges[block] += entries.positions(&func.dfg, pred.inst, block).count();
                let mut above = Some(pred.block).filter(|&b| domtree.is_reachable(b));
                while let Some(at) = above.filter(|_| above != domtree.idom(block))
                    && this.frontiers[at].last() != Some(&block)
                {
                    charge(meter, STEPS)?;
                    this.frontiers[at].push(block);
                    above = domtree.idom(at);
                }
            }
        }
        Ok(this)
    }

    /// Wires the loads among `accesses`, which are in order.
    pub fn wire<'f>(&mut self, accesses: &[&'f Access]) -> Result<Wiring<'f>, Reason> {
        let stores = accesses.iter().filter(|access| access.stores);
        let Definitions { joins, at_ends } = self.definitions(stores.copied())?;
        let at_end = |number| at_ends[at_ends.partition_point(|&(from, _)| from <= number) - 1].1;
        let Structure { cfg, domtree, .. } = self.structure;

        let mut wiring = Wiring::default();
        let mut last_store: Option<&Access> = None;
        for &access in accesses {
            let source = match last_store.filter(|store| store.block == access.block) {
                _ if access.stores => {
                    last_store = Some(access);
                    continue;
                }
                Some(store) => Source::Store(store.inst),
                None if joins.contains(&access.block) => Source::Param(access.block),
                None => (domtree.idom(access.block))
                    .map_or(Source::Unset, |above| at_end(self.spans[above].start)),
            };
            wiring.loads.push((access, source));
        }

        let mut wanted = Vec::from_iter(wiring.loads.iter().map(|&(_, source)| source));
        let (mut made, mut room) = (FxHashSet::default(), self.room);
        while let Some(source) = wanted.pop() {
            if let Source::Param(block) = source
                && made.insert(block)
            {
                charge(self.meter, STEPS * self.edges[block])?;
                room = room.checked_sub(self.edges[block]).ok_or(Reason::Growth)?;
                let preds = cfg.pred_iter(block);
                let arguments: Vec<_> = preds
                    .filter(|pred| domtree.is_reachable(pred.block))
                    .map(|pred| {
                        let source = at_end(self.spans[pred.block].start);
                        (pred, source)
                    })
                    .collect();
                wanted.extend(arguments.iter().map(|&(_, source)| source));
                wiring.params.push((block, arguments));
            }
        }
        self.room = room;
        Ok(wiring)
    }

    fn definitions<'f>(
        &mut self,
        stores: impl Iterator<Item = &'f Access>,
    ) -> Result<Definitions, Reason> {
        let (mut last, mut blocks) = (FxHashMap::default(), Vec::new());
        for store in stores {
            if last.insert(store.block, store.inst).is_none() {
                blocks.push(store.block);
            }
        }
        let (mut joins, mut done) = (FxHashSet::default(), 0);
        while let Some(&block) = blocks.get(done) {
            done += 1;
            charge(self.meter, 4 * (1 + self.frontiers[block].len()))?;
            let frontier = self.frontiers[block].iter();
            blocks
                .extend(frontier.filter(|&&join| joins.insert(join) && !last.contains_key(&join)));
        }

        blocks.sort_by_key(|&block| self.spans[block].start);
        let mut at_ends = vec![(0, Source::Unset)];
        // The definitions that dominate this point, each with the end of its span.
        let mut open: Vec<(u32, Source)> = Vec::new();
        for block in blocks.into_iter().map(Some).chain([None]) {
            let start = block.map_or(u32::MAX, |block| self.spans[block].start);
            while let Some((end, _)) = open.pop_if(|(end, _)| *end <= start) {
                at_ends.push((end, open.last().map_or(Source::Unset, |outer| outer.1)));
            }
            if let Some(block) = block {
                let store = last.get(&block).copied();
                let source = store.map_or(Source::Param(block), Source::Store);
                open.push((self.spans[block].end, source));
                at_ends.push((start, source));
            }
        }
        Ok(Definitions { joins, at_ends })
    }
}
