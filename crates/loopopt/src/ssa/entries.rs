//! Finds the edges into a block without a walk through each table that leads there.

use super::{edges, edges_mut};
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, BlockCall, DataFlowGraph, Inst, Value, ValueListPool};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cell::RefCell;
use std::rc::Rc;

/// A branch with more edges than this gets an index.
const MAX_SEARCHED: usize = 16;

/// The edges of each wide branch, sorted by their targets when it is first asked about. Edges may
/// be led to new blocks afterwards, but are not found there.
#[derive(Default)]
pub(crate) struct Entries(RefCell<FxHashMap<Inst, Index>>);

type Index = Rc<[(Block, usize)]>;

impl Entries {
    /// The positions of the edges of `branch` that lead to `block`.
    pub fn positions<'a>(
        &self,
        dfg: &'a DataFlowGraph,
        branch: Inst,
        block: Block,
    ) -> impl Iterator<Item = usize> + use<'a> {
        let (all, pool) = (edges(dfg, branch), &dfg.value_lists);
        let index = (all.len() > MAX_SEARCHED).then(|| self.index(dfg, branch));
        let range = index.as_ref().map_or(0..all.len(), |index| {
            index.partition_point(|it| it.0 < block)..index.partition_point(|it| it.0 <= block)
        });
        range
            .map(move |at| index.as_ref().map_or(at, |index| index[at].1))
            .filter(move |&at| all[at].block(pool) == block)
    }

    fn index(&self, dfg: &DataFlowGraph, branch: Inst) -> Index {
        let mut indices = self.0.borrow_mut();
        let index = indices.entry(branch).or_insert_with(|| {
            let targets = edges(dfg, branch).iter().map(|e| e.block(&dfg.value_lists));
            let mut index = Vec::from_iter(targets.zip(0..));
            index.sort_unstable();
            index.into()
        });
        Rc::clone(index)
    }

    /// What each edge into `block` passes for its parameter `index`, with the block that it leaves.
    /// There is no value where a `try_call` supplies the argument itself.
    pub fn arguments<'a>(
        &'a self,
        dfg: &'a DataFlowGraph,
        cfg: &'a ControlFlowGraph,
        block: Block,
        index: usize,
    ) -> impl Iterator<Item = (Block, Option<Value>)> + 'a {
        cfg.pred_iter(block).flat_map(move |pred| {
            self.positions(dfg, pred.inst, block).map(move |at| {
                let argument = edges(dfg, pred.inst)[at].args(&dfg.value_lists).nth(index);
                (pred.block, argument.and_then(|arg| arg.as_value()))
            })
        })
    }

    /// Calls `edit` on each edge of `branch` that leads to `block`. See [`edges_mut`].
    pub fn edit(
        &self,
        dfg: &mut DataFlowGraph,
        branch: Inst,
        block: Block,
        mut edit: impl FnMut(&mut BlockCall, &mut ValueListPool),
    ) {
        let positions: SmallVec<[usize; 2]> = self.positions(dfg, branch, block).collect();
        let (edges, pool) = edges_mut(dfg, branch);
        positions
            .into_iter()
            .for_each(|at| edit(&mut edges[at], pool));
    }
}

/// The arguments of a function that does not change, for a walk that may ask for all of them.
pub(crate) struct Passed<'a> {
    dfg: &'a DataFlowGraph,
    cfg: &'a ControlFlowGraph,
    entries: Entries,
    /// For each block that has been asked about, the arguments of one edge after another.
    lists: FxHashMap<Block, Vec<Option<Value>>>,
}

impl<'a> Passed<'a> {
    pub fn new(dfg: &'a DataFlowGraph, cfg: &'a ControlFlowGraph) -> Passed<'a> {
        let (entries, lists) = Default::default();
        Passed {
            dfg,
            cfg,
            entries,
            lists,
        }
    }

    /// The values that the edges into `block` pass for its parameter `index`.
    pub fn to(&mut self, block: Block, index: usize) -> impl Iterator<Item = Value> {
        let (dfg, entries) = (self.dfg, &self.entries);
        let list = self.lists.entry(block).or_insert_with(|| {
            let all = self.cfg.pred_iter(block).flat_map(|pred| {
                let positions = entries.positions(dfg, pred.inst, block);
                positions.flat_map(move |at| edges(dfg, pred.inst)[at].args(&dfg.value_lists))
            });
            all.map(|arg| arg.as_value()).collect()
        });
        let own = list.iter().skip(index).step_by(dfg.num_block_params(block));
        own.flatten().copied()
    }
}

/// The steps that it takes to read argument `index` of an edge: Cranelift decodes those before it.
pub(crate) fn argument_steps(index: usize) -> usize {
    1 + index / 16
}
