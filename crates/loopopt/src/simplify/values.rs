//! Replacing a tree of arithmetic, or an induction variable, by a cheaper equal.

use super::Edit;
use super::trees::{Tree, Trees};
use crate::expand::{Expander, Mark};
use crate::ssa::{copy_labels, defining_block};
use clif_scev::{Expr, Scev};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Block, Inst, InstBuilder, Value};
use rustc_hash::FxHashMap;

/// How many of the nearest values a tree is compared with.
const WINDOW: usize = 32;

/// A lighter tree is a single instruction, which Cranelift has already compared with the others.
const MIN_WEIGHT: u32 = 2;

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

    /// Merges the induction variables of a header that are equal or a constant apart.
    pub fn visit_params(&mut self, scev: &mut Scev, edit: &mut Edit, block: Block) {
        let dfg = &scev.func().dfg;
        let params = dfg.block_params(block);
        let Some(l) = scev.loops().headed_by(block) else {
            return;
        };
        let mut stems: FxHashMap<Expr, (Value, Expr)> = FxHashMap::default();
        for &param in params {
            let form = (params.len() > 1).then(|| scev.expr(param)).flatten();
            if let Some(e) = form.filter(|&e| !scev.is_invariant(e, l)) {
                let stem = scev.exprs.split_constant(e).0;
                let (first, its_form) = *stems.entry(stem).or_insert((param, e));
                if first != param && !edit.feeds_spectre_guard(scev, param) {
                    let func = edit.change(block);
                    let ty = dfg.value_type(param);
                    let distance = scev.exprs.sub(e, its_form);
                    let mut pos = FuncCursor::new(func).at_first_insertion_point(block);
                    let new = match scev.exprs.as_unsigned(distance) {
                        Some(distance @ 1..) => {
                            let distance = pos.ins().iconst(ty, distance as i64);
                            pos.ins().iadd(first, distance)
                        }
                        _ => first,
                    };
                    func.dfg.replace_block_param(param, ty);
                    copy_labels(&mut func.dfg, param, new);
                    func.dfg.change_to_alias(param, new);
                    continue;
                }
            }
            self.above.push(param);
        }
    }

    pub fn visit(&mut self, scev: &mut Scev, edit: &mut Edit, block: Block, inst: Inst) {
        let dfg = &scev.func().dfg;
        let Some(&root) = (dfg.inst_results(inst).first()).filter(|&&v| self.trees.is_root(v))
        else {
            return;
        };
        let tree = self.trees.tree(dfg, root);
        let is_candidate = tree.weight >= MIN_WEIGHT && !self.trees.is_repeated(root);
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
        if cost >= tree.price || edit.feeds_spectre_guard(scev, root) {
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
