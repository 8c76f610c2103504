//! Keeps the registers of a fast loop from spilling for reasons that are Cranelift's alone.

use super::Emitter;
use crate::form::{Def, Form, Item, Loop, Node, NodeSet};
use crate::plan::{load_runs, overflow};
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, Opcode, types};
use rustc_hash::FxHashMap;

impl Emitter<'_> {
    /// For each of `items`, the nodes to compute before it. `last` are needed after them all.
    ///
    /// Where a run of loads is more than the registers hold, their arithmetic is pinned among them.
    pub(super) fn interleaving(&self, items: &[Item], last: &[Node]) -> Vec<(usize, Node)> {
        let form = &*self.form;
        let (mut breaks, mut start) = (Vec::new(), 0);
        for run in load_runs(items) {
            if let Some((_, room)) = overflow(self.target, run) {
                breaks.extend((start..start + run.len()).step_by(room / 2).skip(1));
            }
            start += run.len() + 1;
        }
        if breaks.is_empty() {
            return Vec::new();
        }
        frontiers(form, items, last, &breaks)
    }

    /// The float and vector invariants of the innermost loop `l`, if it should have its own copies.
    ///
    /// No such register survives a call. The allocator treats all of a value's life alike, so one
    /// that meets a call anywhere is stored and loaded again in each pass.
    pub(super) fn crowded_invariants(&self, l: &Loop) -> Vec<Node> {
        if self.pos.func.dfg.signatures.is_empty() || l.body.iter().any(Item::has_loop) {
            return Vec::new();
        }
        let form = &*self.form;
        let varies = |node| form.varies(node) & l.level.bit() != 0;
        let (mut nodes, mut seen) = (form.inputs(&l.body), NodeSet::default());
        for phi in &l.phis {
            form.reach(phi.next, &mut seen, &mut |node| nodes.push(node));
        }
        let operations = nodes
            .iter()
            .filter(|&&n| varies(n))
            .filter_map(|&n| form.as_op(n));
        let mut found = Vec::from_iter(operations.flat_map(|op| op.args.iter().copied()));
        found.retain(|&node| !varies(node) && !form.ty(node).is_int() && !is_constant(form, node));
        found.sort_unstable();
        found.dedup();
        found.truncate(self.target.vector_registers as usize / 2);
        found
    }

    /// What the back edge to `header` passes to keep `count` parameters from `first` on. Cranelift
    /// removes a parameter that gets only itself, and does so before it folds these selects.
    pub(super) fn unchanged(&mut self, header: Block, first: usize, count: usize) -> Vec<BlockArg> {
        let keep = |index| {
            let param = self.pos.func.dfg.block_params(header)[index];
            let one = self.pos.ins().iconst(types::I8, 1);
            self.pos.ins().select(one, param, param).into()
        };
        (first..first + count).map(keep).collect()
    }
}

fn is_constant(form: &Form, node: Node) -> bool {
    match form.as_op(node) {
        Some(op) if matches!(op.opcode, Opcode::Splat | Opcode::Bitcast) => {
            is_constant(form, op.args[0])
        }
        Some(op) => op.args.is_empty(),
        None => form.as_const(node).is_some(),
    }
}

/// For each of `breaks`, the operations that have had their operands since the one before, and
/// whose users do not have theirs. Only those count that are needed whichever way a branch goes.
fn frontiers(form: &Form, items: &[Item], last: &[Node], breaks: &[usize]) -> Vec<(usize, Node)> {
    // For each node, the first break by which it can be computed, if it needs one of `items`.
    let mut ready = FxHashMap::<Node, usize>::default();
    let mut roots = Vec::from_iter(last.iter().map(|&node| (node, breaks.len())));
    for (at, item) in items.iter().enumerate() {
        let next = breaks.partition_point(|&before| before <= at);
        item.each_result(&mut |result| _ = ready.insert(result, next));
        if let &Item::Store { value, .. } = item {
            roots.push((value, next));
        }
    }
    let (mut nodes, mut seen) = (Vec::new(), NodeSet::default());
    for &(root, _) in &roots {
        form.reach(root, &mut seen, &mut |node| nodes.push(node));
    }
    nodes.sort_unstable();
    let mut uses = roots;
    for node in nodes {
        let args = form.as_op(node).map_or(&[][..], |op| &op.args);
        if let Some(&own) = args.iter().filter_map(|arg| ready.get(arg)).max() {
            ready.insert(node, own);
            uses.extend(args.iter().map(|&arg| (arg, own)));
        }
    }
    let pinned = |(node, needed): (Node, usize)| {
        let own = *ready.get(&node).filter(|&&own| own < needed)?;
        matches!(form.def(node), Def::Op(_)).then(|| (breaks[own], node))
    };
    let mut found = Vec::from_iter(uses.into_iter().filter_map(pinned));
    found.sort_unstable();
    found.dedup();
    found
}
