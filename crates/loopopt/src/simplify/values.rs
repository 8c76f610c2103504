//! Replacing a tree of arithmetic by a cheaper equal.

use super::Edit;
use super::trees::{Tree, Trees};
use crate::expand::{Expander, Mark};
use crate::ssa::{copy_labels, defining_block};
use clif_scev::Scev;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Block, Inst, Value};

/// How many of the nearest values a tree is compared with.
const WINDOW: usize = 16;

pub(super) struct Values {
    trees: Trees,
    expander: Expander,
    /// Values that dominate the walk, outermost first.
    above: Vec<Value>,
    /// For each entry of `above` that the expander has learnt, its index and the state before.
    learnt: Vec<(usize, Mark)>,
}

impl Values {
    pub fn new(trees: Trees) -> Self {
        Values {
            trees,
            expander: Expander::default(),
            above: Vec::new(),
            learnt: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.above.len()
    }

    pub fn truncate(&mut self, len: usize) {
        self.above.truncate(len);
        while let Some((_, mark)) = self.learnt.pop_if(|entry| entry.0 >= len) {
            self.expander.rollback(mark);
        }
    }

    /// Notes the induction variables of a header.
    pub fn visit_params(&mut self, scev: &Scev, block: Block) {
        if scev.loops().headed_by(block).is_some() {
            self.above.extend(scev.func().dfg.block_params(block));
        }
    }

    pub fn visit(&mut self, scev: &mut Scev, edit: &mut Edit, block: Block, inst: Inst) {
        let dfg = &scev.func().dfg;
        let Some(&root) = (dfg.inst_results(inst).first()).filter(|&&v| self.trees.is_root(v))
        else {
            return;
        };
        let tree = self.trees.tree(dfg, root);
        let is_candidate = self.trees.is_promising(dfg, &tree);
        if !(is_candidate && self.replace(scev, edit, block, inst, &tree).is_some()) {
            // Only now can the inner nodes serve others: they stay.
            self.above.extend(tree.nodes.iter().rev());
        }
    }

    fn replace(
        &mut self,
        scev: &mut Scev,
        edit: &mut Edit,
        block: Block,
        inst: Inst,
        tree: &Tree,
    ) -> Option<()> {
        let (func, domtree, root) = (scev.func(), scev.domtree(), tree.nodes[0]);
        let e = scev.expr(root)?;
        self.above.extend(&tree.leaves);
        let unlearnt = self.learnt.last().map_or(0, |entry| entry.0 + 1);
        let window = WINDOW + tree.leaves.len();
        for index in unlearnt.max(self.above.len().saturating_sub(window))..self.above.len() {
            self.learnt.push((index, self.expander.mark()));
            self.expander.know_value(scev, self.above[index]);
        }

        let available = |value| {
            let is_above = match func.dfg.value_def(value).inst() {
                Some(def) => domtree.dominates(def, inst, &func.layout),
                None => {
                    defining_block(func, value).is_some_and(|b| domtree.block_dominates(b, block))
                }
            };
            is_above && !tree.nodes.contains(&value)
        };
        let cost = self.expander.try_cost(&mut scev.exprs, &[e], &available)?;
        if cost >= tree.price
            || !self.trees.is_exclusive(func, tree)
            || edit.feeds_spectre_guard(scev, root)
        {
            return None;
        }

        self.learnt.push((self.above.len(), self.expander.mark()));
        self.above.push(root);
        let func = edit.change(block);
        let mut pos = FuncCursor::new(func).at_inst(inst);
        pos.use_srcloc(inst);
        let new = self
            .expander
            .expand_where(&mut scev.exprs, &mut pos, e, &available);
        copy_labels(&mut func.dfg, root, new);
        func.dfg.clear_results(inst);
        func.dfg.change_to_alias(root, new);
        func.layout.remove_inst(inst);
        Some(())
    }
}
