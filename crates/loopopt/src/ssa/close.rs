//! Loop-closed SSA: values leave a loop only as arguments on its exit edges.
//!
//! The path through the dominator tree from a definition in a loop to a use outside leaves the
//! loop once, at a *frontier* block: one outside the loop whose immediate dominator is inside.
//! That block gets a parameter, which the use reads instead. The definition dominates all its
//! predecessors, so their arguments are just more uses, closed in the same way.
//!
//! The result can be quadratic (many values through many exits, or through a chain of loops), so
//! closing takes at most half of the budget that is left.

use super::{Entries, Structure, copy_labels, defining_block, edges_mut, unshare_tables};
use crate::budget::{Budget, charge};
use clif_scev::{Loop, LoopForest, Meter};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function, Inst, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::iter::successors;

/// The price of noting a frontier, or of following a value across one. It covers the memory too.
const STEPS: usize = 8;
/// Half of what Cranelift can number, which leaves room for the transforms.
const MAX_PARAMS: usize = 1 << 15;

/// What [`close_loops`] did.
#[derive(Default)]
pub(crate) struct Closed {
    /// Each new parameter, with its block and the value that it stands for, oldest first.
    params: Vec<(Block, Value, Value)>,
    /// Each edge that got an argument, as a branch and an index into its edges.
    arguments: Vec<(Inst, usize)>,
    /// Each rewritten instruction, with the values that it had.
    uses: Vec<(Inst, SmallVec<[Value; 4]>)>,
    open: EntitySet<Loop>,
}

impl Closed {
    /// False for a wanted loop that was too costly to close. It must be left alone.
    pub(crate) fn holds_for(&self, l: Loop) -> bool {
        !self.open.contains(l)
    }

    /// Restores a function that nothing else has changed since.
    pub(crate) fn undo(self, func: &mut Function) {
        for &(inst, index) in &self.arguments {
            let (edges, pool) = edges_mut(&mut func.dfg, inst);
            edges[index].remove(edges[index].len(pool) - 1, pool);
        }
        for (inst, values) in self.uses {
            func.dfg.overwrite_inst_values(inst, values.into_iter());
        }
        for &(_, param, _) in self.params.iter().rev() {
            func.dfg.remove_block_param(param);
            if let Some(labels) = &mut func.dfg.values_labels {
                labels.remove(&param);
            }
        }
    }
}

/// Makes every value of a wanted loop leave it as an argument on an exit edge, so that new edges
/// can lead to the exits' targets. The control-flow graph stays as it is.
///
/// Ask [`Closed::holds_for`] before relying on it. Unreachable blocks keep their uses.
pub(crate) fn close_loops(
    func: &mut Function,
    structure: &Structure,
    budget: &Budget,
    wanted: &dyn Fn(Loop) -> bool,
) -> Closed {
    let Structure {
        cfg,
        domtree,
        loops,
        entries,
        ..
    } = structure;
    let mut nearest: SecondaryMap<Loop, Option<Loop>> = SecondaryMap::new();
    for l in loops.loops() {
        let around = loops.parent(l).and_then(|parent| nearest[parent]);
        nearest[l] = if wanted(l) { Some(l) } else { around };
    }
    let (Some(entry), true) = (
        func.layout.entry_block(),
        nearest.values().any(Option::is_some),
    ) else {
        return Closed::default();
    };
    unshare_tables(func);

    let _reserve = budget.reserve_half();
    let mut closer = Closer {
        meter: &budget.meter,
        room: budget.room_for_arguments(func) / 2,
        entries,
        func,
        cfg,
        loops,
        nearest,
        preorder: SecondaryMap::new(),
        frontiers: SecondaryMap::new(),
        params: FxHashMap::default(),
        closed: Closed::default(),
    };
    for block in closer.find_frontiers(entry, domtree) {
        closer.close_uses(block);
    }
    closer.pass_arguments(domtree);

    // A value that escapes a loop may escape those around it too.
    let mut closed = closer.closed;
    for l in loops.loops().rev() {
        if let Some(parent) = loops.parent(l).filter(|_| closed.open.contains(l)) {
            closed.open.insert(parent);
        }
    }
    closed
}

struct Closer<'a> {
    func: &'a mut Function,
    cfg: &'a ControlFlowGraph,
    loops: &'a LoopForest,
    /// The innermost wanted loop that is or holds each loop.
    nearest: SecondaryMap<Loop, Option<Loop>>,
    /// Numbers the blocks in preorder of the dominator tree.
    preorder: SecondaryMap<Block, u32>,
    /// The frontier blocks of each wanted loop, in preorder.
    frontiers: SecondaryMap<Loop, SmallVec<[Block; 2]>>,
    params: FxHashMap<(Value, Block), Value>,
    entries: &'a Entries,
    meter: &'a Meter,
    /// How many more arguments may be added.
    room: usize,
    closed: Closed,
}

impl Closer<'_> {
    fn wanted_around(&self, block: Block) -> Option<Loop> {
        self.nearest[self.loops.innermost(block)?]
    }

    /// Returns the blocks that a wanted loop dominates: no others can use its values.
    fn find_frontiers(&mut self, entry: Block, domtree: &DominatorTree) -> Vec<Block> {
        let mut after = Vec::new();
        let mut pending = vec![(entry, false)];
        let mut number = 0;
        while let Some((block, mut is_after)) = pending.pop() {
            self.preorder[block] = number;
            number += 1;
            let (loops, nearest) = (self.loops, &self.nearest);
            let around_idom = domtree.idom(block).and_then(|b| self.wanted_around(b));
            for left in successors(around_idom, |&l| nearest[loops.parent(l)?]) {
                if loops.contains(left, block) {
                    break;
                }
                is_after = true;
                if charge(self.meter, STEPS).is_err() {
                    self.closed.open.insert(left);
                    break;
                }
                self.frontiers[left].push(block);
            }
            if is_after {
                after.push(block);
            }
            pending.extend(domtree.children(block).map(|child| (child, is_after)));
        }
        after
    }

    fn close_uses(&mut self, block: Block) {
        let mut next = self.func.layout.first_inst(block);
        while let Some(inst) = next {
            next = self.func.layout.next_inst(inst);
            let escapes = |v| self.loop_left(v, block).is_some();
            if self.func.dfg.inst_values(inst).any(escapes) {
                let old: SmallVec<[Value; 4]> = self.func.dfg.inst_values(inst).collect();
                let new: SmallVec<[Value; 4]> = old.iter().map(|&v| self.close(v, block)).collect();
                self.func.dfg.overwrite_inst_values(inst, new.into_iter());
                self.closed.uses.push((inst, old));
            }
        }
    }

    /// The innermost wanted loop that `value` leaves on its way to `block`.
    fn loop_left(&self, value: Value, block: Block) -> Option<Loop> {
        self.wanted_around(defining_block(self.func, value)?)
            .filter(|&l| !self.loops.contains(l, block))
    }

    /// What `block` has to read instead of `value`.
    fn close(&mut self, mut value: Value, block: Block) -> Value {
        // A new parameter can itself lie in a wanted loop: an outer one, or the next.
        while let Some(l) = self.loop_left(value, block) {
            match self.param_for(self.func.dfg.resolve_aliases(value), l, block) {
                Some(param) => value = param,
                None => {
                    self.closed.open.insert(l);
                    break;
                }
            }
        }
        value
    }

    /// The parameter for `value` at the frontier block of `l` that dominates `block`.
    fn param_for(&mut self, value: Value, l: Loop, block: Block) -> Option<Value> {
        charge(self.meter, STEPS).ok()?;
        let frontier = &self.frontiers[l];
        let after = frontier.partition_point(|&f| self.preorder[f] <= self.preorder[block]);
        let at = frontier[after.checked_sub(1)?];
        if let Some(&param) = self.params.get(&(value, at)) {
            return Some(param);
        }

        let dfg = &mut self.func.dfg;
        if dfg.num_block_params(at) >= MAX_PARAMS {
            return None;
        }
        let branches = self.cfg.pred_iter(at);
        let edges = branches.flat_map(|pred| self.entries.positions(dfg, pred.inst, at));
        let arguments = edges.count();
        self.meter.spend(arguments);
        self.room = self.room.checked_sub(arguments)?;
        let param = dfg.append_block_param(at, dfg.value_type(value));
        copy_labels(dfg, value, param);
        self.params.insert((value, at), param);
        self.closed.params.push((at, param, value));
        Some(param)
    }

    /// Gives each new parameter its arguments, oldest first so that the orders agree.
    fn pass_arguments(&mut self, domtree: &DominatorTree) {
        let mut done = 0;
        while let Some(&(at, _, value)) = self.closed.params.get(done) {
            done += 1;
            for pred in self.cfg.pred_iter(at) {
                let argument = if domtree.is_reachable(pred.block) {
                    self.close(value, pred.block)
                } else {
                    value
                };
                let dfg = &mut self.func.dfg;
                let positions = self.entries.positions(dfg, pred.inst, at);
                (self.closed.arguments).extend(positions.map(|index| (pred.inst, index)));
                self.entries.edit(dfg, pred.inst, at, |edge, pool| {
                    edge.append_argument(argument, pool);
                });
            }
        }
    }
}
