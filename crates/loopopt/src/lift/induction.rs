//! Finds the header parameters that are affine along a loop's hot paths, before it is walked.

use super::Lifter;
use crate::form::{Args, Level, Node, is_word};
use crate::ssa::defining_block;
use clif_scev::Loop;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Value, ValueDef};
use rustc_hash::FxHashMap;

/// How far back from a latch the search for the parameter goes.
const MAX_DEPTH: u32 = 40;

type Seen = FxHashMap<Value, Option<Node>>;

impl Lifter<'_, '_> {
    /// For each parameter of `l`, its affine node at `level`, given its value on entry.
    pub(super) fn inductions(
        &mut self,
        l: Loop,
        level: Level,
        inits: &[Node],
    ) -> Vec<Option<Node>> {
        let header = self.cx.loops.header(l);
        let params = self.cx.func.dfg.block_params(header);
        let mut found = vec![None; params.len()];
        let mut seen = Seen::with_capacity_and_hasher(24, Default::default());
        // A parameter may follow from one that comes after it, which only the first round shows.
        let mut end = params.len();
        for _ in 0..2 {
            for (index, &param) in params[..end].iter().enumerate() {
                if found[index].is_some() {
                    continue;
                }
                let unknown = self.nest.form.result(self.cx.func.dfg.value_type(param), 0);
                seen.clear();
                seen.extend(params.iter().copied().zip(found.iter().copied()));
                seen.insert(param, Some(unknown));
                if let Some(next) = self.on_all_edges(l, header, index, &mut seen, MAX_DEPTH) {
                    found[index] = self.recurrence(level, unknown, inits[index], next);
                }
            }
            end = found.iter().rposition(Option::is_some).unwrap_or(0);
        }
        found
    }

    /// The node that `value` will have later in this iteration of `l`, if pure operations give it.
    pub(super) fn foresee(&mut self, l: Loop, value: Value) -> Option<Node> {
        let params = self.cx.func.dfg.block_params(self.cx.loops.header(l));
        let known = |&param| (param, self.values.get(&param).copied());
        let mut seen = params.iter().map(known).collect();
        self.ahead(l, value, &mut seen, MAX_DEPTH)
    }

    /// The affine that starts at `init` and goes from `unknown` to `next` in each iteration.
    fn recurrence(&mut self, level: Level, unknown: Node, init: Node, next: Node) -> Option<Node> {
        let form = &mut self.nest.form;
        if next == unknown || next == init {
            return Some(init);
        } else if !is_word(form.ty(init)) {
            return None;
        }
        let (start, now, next_affine) = (
            form.affine(init)?,
            form.affine(unknown)?,
            form.affine(next)?,
        );
        if !form.uses(next, unknown) {
            // The previous iteration's value of an affine is affine, once the first is peeled.
            let previous = next_affine.shift(&mut form.exprs, level, -1);
            if previous.first(level) != start {
                let first = form.invariant(previous.base);
                (level == Level::ROOT && self.peel(1)).then_some(())?;
                let agrees = self.nest.form.compare(IntCC::Equal, init, first);
                if self.options.resumed {
                    self.nest.guard.test(agrees, true);
                }
            }
            return Some(self.nest.form.node(previous));
        }
        let step = next_affine.sub(&mut form.exprs, &now);
        let step_node = form.node(step.clone());
        if !step.is_invariant() || form.uses(step_node, unknown) {
            return None;
        }
        let recurrence = start.with_stride(&mut form.exprs, level, step.base);
        Some(form.node(recurrence))
    }

    /// The node that all hot edges of `l` into `block` pass for a parameter.
    fn on_all_edges(
        &mut self,
        l: Loop,
        block: Block,
        index: usize,
        seen: &mut Seen,
        depth: u32,
    ) -> Option<Node> {
        let (loops, paths) = (self.cx.loops, self.cx.paths);
        let hot = |from| {
            loops.contains(l, from)
                && (loops.innermost(from) != Some(l)
                    || from == loops.header(l)
                    || paths.is_hot(from))
        };
        let mut common = None;
        for value in self.incoming(block, index, hot) {
            let node = self.ahead(l, value?, seen, depth.checked_sub(1)?)?;
            (*common.get_or_insert(node) == node).then_some(())?;
        }
        common
    }

    /// The node for `value`, if it follows from the parameters in `seen` by pure operations.
    fn ahead(&mut self, l: Loop, value: Value, seen: &mut Seen, depth: u32) -> Option<Node> {
        let (dfg, loops) = (&self.cx.func.dfg, self.cx.loops);
        let value = dfg.resolve_aliases(value);
        if let Some(&node) = seen.get(&value) {
            return node;
        }
        let block = defining_block(self.cx.func, value)?;
        if !loops.contains(l, block) {
            return Some(self.value(value));
        }
        // While a parameter of an inner header is being looked at, it stands for itself.
        seen.insert(value, None);
        let node = match dfg.value_def(value) {
            ValueDef::Param(_, index)
                if loops
                    .innermost(block)
                    .is_some_and(|inner| loops.header(inner) == block) =>
            {
                let mut others = self
                    .incoming(block, index, |_| true)
                    .into_iter()
                    .filter(|&v| v != Some(value));
                let only = others.next()??;
                others
                    .all(|v| v == Some(only))
                    .then(|| self.ahead(l, only, seen, depth.checked_sub(1)?))?
            }
            ValueDef::Param(_, index) => self.on_all_edges(l, block, index, seen, depth),
            ValueDef::Result(inst, nth) => {
                let depth = depth.checked_sub(1)?;
                let args = dfg
                    .inst_args(inst)
                    .iter()
                    .map(|&arg| self.ahead(l, arg, seen, depth))
                    .collect::<Option<Args>>()?;
                self.pure(inst, nth, &args)
            }
            ValueDef::Union(..) => None,
        };
        seen.insert(value, node);
        node
    }
}
