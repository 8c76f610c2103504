//! The values that a nest takes from the code before it.

use super::Lifter;
use crate::budget::charge;
use crate::form::{Def, Node, Range, is_word};
use crate::ssa::{argument_steps, blocks_above, constant, defining_block};
use clif_scev::Scope;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value, ValueDef, types};
use smallvec::SmallVec;

/// How many instructions deep the arithmetic before the nest is taken apart.
const LOOK_BACK: u32 = 6;
/// How many of the instructions before the nest are searched for values that it could use.
const NEIGHBOURS: usize = 32;

impl Lifter<'_, '_> {
    /// The node for `value`, which is defined before the nest or was lifted already.
    pub(super) fn value(&mut self, value: Value) -> Node {
        let node = self.outer(value, LOOK_BACK);
        self.in_case(node)
    }

    /// The operation behind `node`, if that is a mask or a comparison from before the nest.
    pub(super) fn reveal(&mut self, node: Node) -> Option<Node> {
        let dfg = &self.cx.func.dfg;
        let Def::Outer(value) = *self.nest.form.def(node) else {
            return None;
        };
        let inst = dfg.value_def(value).inst()?;
        let (Opcode::Band | Opcode::Icmp, &[a, b]) =
            (dfg.insts[inst].opcode(), dfg.inst_args(inst))
        else {
            return None;
        };
        is_word(dfg.value_type(a)).then_some(())?;
        let args = [a, b].map(|arg| self.outer(arg, LOOK_BACK));
        self.pure(inst, 0, &args)
    }

    /// What the edges into `block` that come from `from` pass for its parameter `index`.
    pub(super) fn incoming(
        &self,
        block: Block,
        index: usize,
        from: impl Fn(Block) -> bool,
    ) -> SmallVec<[Option<Value>; 2]> {
        self.each_incoming(block, index, from).collect()
    }

    /// The same one by one. Once the budget is spent, there is no value for any.
    fn each_incoming(
        &self,
        block: Block,
        index: usize,
        from: impl Fn(Block) -> bool,
    ) -> impl Iterator<Item = Option<Value>> {
        let (dfg, scev) = (&self.cx.func.dfg, &self.cx.scev);
        let all = self.cx.entries.arguments(dfg, scev.cfg(), block, index);
        all.filter_map(
            move |(block, arg)| match charge(&scev.exprs.meter, argument_steps(index)) {
                Ok(()) => from(block).then(|| Some(dfg.resolve_aliases(arg?))),
                Err(_) => Some(None),
            },
        )
    }

    /// The one value that all entries into `block` pass for a parameter, if the nest may name it.
    fn only_incoming(
        &self,
        block: Block,
        index: usize,
        from: impl Fn(Block) -> bool,
    ) -> Option<Value> {
        let mut incoming = self.each_incoming(block, index, from);
        let value = (incoming.next()?).filter(|&first| incoming.all(|v| v == Some(first)))?;
        self.may_name(value).then_some(value)
    }

    /// Whether `value` is defined before the nest, in a block that [is at hand](Self::is_at_hand).
    pub(super) fn may_name(&self, value: Value) -> bool {
        let (domtree, header) = (self.cx.scev.domtree(), self.cx.loops.header(self.root));
        defining_block(self.cx.func, value).is_some_and(|home| {
            home != header
                && domtree.is_reachable(home)
                && domtree.block_dominates(home, header)
                && self.is_at_hand(home)
        })
    }

    /// Whether `block` is in no loop but those around the nest. Another loop's own fast loop
    /// bypasses its values.
    fn is_at_hand(&self, block: Block) -> bool {
        let (loops, header) = (self.cx.loops, self.cx.loops.header(self.root));
        loops
            .innermost(block)
            .is_none_or(|l| loops.contains(l, header))
    }

    /// The root's parameters on entry.
    pub(super) fn starts(&mut self) -> Vec<Node> {
        let (func, loops, root) = (self.cx.func, self.cx.loops, self.root);
        let header = loops.header(root);
        let params = func.dfg.block_params(header).iter().enumerate();
        let start = |(index, &param): (usize, &Value)| {
            let known = self.only_incoming(header, index, |from| !loops.contains(root, from));
            let unchanged = || {
                self.each_incoming(header, index, |from| loops.contains(root, from))
                    .all(|v| v == Some(param))
            };
            match known.filter(|_| !self.options.resumed || unchanged()) {
                Some(value) => self.value(value),
                None => self
                    .nest
                    .form
                    .intern(Def::Start(index), func.dfg.value_type(param)),
            }
        };
        params.map(start).collect()
    }

    pub(super) fn outer(&mut self, value: Value, depth: u32) -> Node {
        let dfg = &self.cx.func.dfg;
        let value = dfg.resolve_aliases(value);
        if let Some(&node) = self.values.get(&value) {
            return node;
        }
        let seen_through = match dfg.value_def(value) {
            ValueDef::Result(inst, _) => self.outer_inst(inst, depth),
            ValueDef::Param(block, index) if depth > 0 => self
                .only_incoming(block, index, |_| true)
                .filter(|&v| v != value)
                .map(|v| self.outer(v, depth - 1))
                .or_else(|| self.outer_recurrence(block, value, depth - 1)),
            _ => None,
        };
        let node = match seen_through {
            Some(node) => {
                self.nest.known.push((node, value));
                node
            }
            None => self.opaque(value),
        };
        self.values.insert(value, node);
        node
    }

    /// Notes what the code just before the nest computes from the nest's own inputs, though the nest
    /// does not use it. A test of overlap often wants a size or a distance that is among them.
    pub(super) fn note_neighbours(&mut self) {
        let (func, loops) = (self.cx.func, self.cx.loops);
        let (dfg, header) = (&func.dfg, loops.header(self.root));
        let blocks =
            blocks_above(self.cx.scev.domtree(), header).filter(|&block| self.is_at_hand(block));
        let insts = blocks.flat_map(|block| func.layout.block_insts(block).rev());
        let nearest: SmallVec<[Inst; NEIGHBOURS]> = insts.take(NEIGHBOURS).collect();
        for inst in nearest.into_iter().rev() {
            let is_lifted = |&arg: &Value| {
                let arg = dfg.resolve_aliases(arg);
                self.values.contains_key(&arg) || constant(dfg, arg).is_some()
            };
            if matches!(
                dfg.insts[inst].opcode(),
                Opcode::Iadd
                    | Opcode::Isub
                    | Opcode::Imul
                    | Opcode::Ishl
                    | Opcode::Uextend
                    | Opcode::Sextend
            ) && dfg.ctrl_typevar(inst) == types::I64
                && dfg.inst_args(inst).iter().all(is_lifted)
            {
                self.outer(dfg.first_result(inst), 1);
            }
        }
    }

    fn outer_inst(&mut self, inst: Inst, depth: u32) -> Option<Node> {
        use Opcode::*;
        let dfg = &self.cx.func.dfg;
        let args = dfg.inst_args(inst);
        let linear = match dfg.insts[inst].opcode() {
            Iconst | F32const | F64const | StackAddr | SymbolValue => true,
            Iadd | Isub | Imul | Ineg | Ishl | Uextend | Sextend | Ireduce => depth > 0,
            _ => false,
        };
        if !linear || !args.iter().all(|&arg| is_word(dfg.value_type(arg))) {
            return None;
        }
        let args: SmallVec<[Node; 3]> =
            args.iter().map(|&arg| self.outer(arg, depth - 1)).collect();
        self.pure(inst, 0, &args)
    }

    /// A leaf for `value`. In a hot nest it has the range that the code before gives it.
    fn opaque(&mut self, value: Value) -> Node {
        let ty = self.cx.func.dfg.value_type(value);
        let node = self.nest.form.intern(Def::Outer(value), ty);
        let expr = self.cx.guess.is_hot.then(|| self.cx.scev.expr(value));
        let Some(expr) = expr.flatten() else {
            return node;
        };
        let mut scope = Scope::at(self.cx.loops.header(self.root));
        // Trip counts are dear, and tell most about the counters of the loops around.
        if !self.cx.scev.exprs.has_iteration(expr) {
            scope = scope.without_counts();
        }
        match self.cx.scev.signed_range(expr, &scope) {
            (lo, hi) if lo == hi => return self.nest.form.int(ty, lo),
            (lo, hi) if lo < hi => self.nest.form.narrow(node, Range::new(lo, hi)),
            _ => {}
        }
        node
    }
}
