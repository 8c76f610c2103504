//! The values that a nest takes from the code before it.

use super::pure;
use crate::budget::charge;
use crate::context::Context;
use crate::form::{Args, Def, Form, Node, Range, is_word};
use crate::ssa::{argument_steps, blocks_above, constant, defining_block};
use clif_scev::{Loop, Scope};
use cranelift_codegen::ir::{Block, Inst, Opcode, Value, ValueDef, types};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// How many instructions deep the arithmetic before the nest is taken apart.
const LOOK_BACK: u32 = 6;
/// How many of the instructions before the nest are searched for values that it could use.
const NEIGHBOURS: usize = 32;

/// The nodes for the values that are defined before one nest.
#[derive(Clone)]
pub(crate) struct Inputs {
    pub root: Loop,
    nodes: FxHashMap<Value, Node>,
    /// Those that are no leaves, though the function has computed them already.
    pub known: Vec<(Node, Value)>,
}

impl Inputs {
    pub(super) fn new(root: Loop) -> Inputs {
        Inputs {
            root,
            nodes: FxHashMap::with_capacity_and_hasher(32, Default::default()),
            known: Vec::with_capacity(32),
        }
    }

    /// The node for `value`, which is defined before the nest.
    pub fn node(&mut self, cx: &mut Context, form: &mut Form, value: Value) -> Node {
        self.within(cx, form, value, LOOK_BACK)
    }

    /// The operation behind `node`, if that is a mask or a comparison from before the nest.
    pub fn reveal(&mut self, cx: &mut Context, form: &mut Form, node: Node) -> Option<Node> {
        let dfg = &cx.func.dfg;
        let Def::Outer(value) = *form.def(node) else {
            return None;
        };
        let inst = dfg.value_def(value).inst()?;
        let (Opcode::Band | Opcode::Icmp, &[a, b]) =
            (dfg.insts[inst].opcode(), dfg.inst_args(inst))
        else {
            return None;
        };
        is_word(dfg.value_type(a)).then_some(())?;
        let args = [a, b].map(|arg| self.node(cx, form, arg));
        pure(dfg, form, inst, 0, &args)
    }

    /// The one value that the edges into `block` that come `from` some blocks pass for a parameter,
    /// if the nest may name it.
    fn only_incoming(
        &self,
        cx: &Context,
        block: Block,
        index: usize,
        from: impl Fn(Block) -> bool,
    ) -> Option<Value> {
        let (dfg, mut only) = (&cx.func.dfg, None);
        for (source, arg) in cx.entries.arguments(dfg, cx.scev.cfg(), block, index) {
            charge(&cx.scev.exprs.meter, argument_steps(index)).ok()?;
            if from(source) {
                let arg = dfg.resolve_aliases(arg?);
                (*only.get_or_insert(arg) == arg).then_some(())?;
            }
        }
        only.filter(|&value| self.may_name(cx, value))
    }

    /// Whether `value` is defined before the nest, in a block that [is at hand](Self::is_at_hand).
    pub fn may_name(&self, cx: &Context, value: Value) -> bool {
        let (domtree, header) = (cx.scev.domtree(), cx.loops.header(self.root));
        defining_block(cx.func, value).is_some_and(|home| {
            home != header
                && domtree.is_reachable(home)
                && domtree.block_dominates(home, header)
                && self.is_at_hand(cx, home)
        })
    }

    /// Whether `block` is in no loop but those around the nest. Another loop's own fast loop
    /// bypasses its values.
    fn is_at_hand(&self, cx: &Context, block: Block) -> bool {
        let header = cx.loops.header(self.root);
        cx.loops
            .innermost(block)
            .is_none_or(|l| cx.loops.contains(l, header))
    }

    /// What all entries pass for each parameter of the root's header, if they agree.
    pub(super) fn entries(&mut self, cx: &mut Context, form: &mut Form) -> Vec<Option<Node>> {
        let (loops, root) = (cx.loops, self.root);
        let header = loops.header(root);
        let indices = 0..cx.func.dfg.num_block_params(header);
        let entry = |index| {
            let value =
                self.only_incoming(cx, header, index, |from| !loops.contains(root, from))?;
            Some(self.node(cx, form, value))
        };
        indices.map(entry).collect()
    }

    /// The node for `value`, taken apart `depth` instructions deep.
    pub(super) fn within(
        &mut self,
        cx: &mut Context,
        form: &mut Form,
        value: Value,
        depth: u32,
    ) -> Node {
        let dfg = &cx.func.dfg;
        let value = dfg.resolve_aliases(value);
        if let Some(&node) = self.nodes.get(&value) {
            return node;
        }
        let seen_through = match dfg.value_def(value) {
            ValueDef::Result(inst, _) => self.arithmetic(cx, form, inst, depth),
            ValueDef::Param(block, index) if depth > 0 => {
                match self
                    .only_incoming(cx, block, index, |_| true)
                    .filter(|&v| v != value)
                {
                    Some(passed) => Some(self.within(cx, form, passed, depth - 1)),
                    None => self.outer_recurrence(cx, form, block, value, depth - 1),
                }
            }
            _ => None,
        };
        self.known.extend(seen_through.map(|node| (node, value)));
        let node = seen_through.unwrap_or_else(|| self.leaf(cx, form, value));
        self.nodes.insert(value, node);
        node
    }

    /// Notes what the code just before the nest computes from the nest's own inputs, though the nest
    /// does not use it. A test of overlap often wants a size or a distance that is among them.
    pub(super) fn note_neighbours(&mut self, cx: &mut Context, form: &mut Form) {
        use Opcode::*;
        let func = cx.func;
        let (dfg, header) = (&func.dfg, cx.loops.header(self.root));
        let blocks = blocks_above(cx.scev.domtree(), header).filter(|&b| self.is_at_hand(cx, b));
        let insts = blocks.flat_map(|block| func.layout.block_insts(block).rev());
        let nearest: SmallVec<[Inst; NEIGHBOURS]> = insts.take(NEIGHBOURS).collect();
        for inst in nearest.into_iter().rev() {
            let is_lifted = |&arg: &Value| {
                let arg = dfg.resolve_aliases(arg);
                self.nodes.contains_key(&arg) || constant(dfg, arg).is_some()
            };
            if matches!(
                dfg.insts[inst].opcode(),
                Iadd | Isub | Imul | Ishl | Uextend | Sextend
            ) && dfg.ctrl_typevar(inst) == types::I64
                && dfg.inst_args(inst).iter().all(is_lifted)
            {
                self.within(cx, form, dfg.first_result(inst), 1);
            }
        }
    }

    fn arithmetic(
        &mut self,
        cx: &mut Context,
        form: &mut Form,
        inst: Inst,
        depth: u32,
    ) -> Option<Node> {
        use Opcode::*;
        let dfg = &cx.func.dfg;
        let args = dfg.inst_args(inst);
        let linear = match dfg.insts[inst].opcode() {
            Iconst | F32const | F64const | StackAddr | SymbolValue => true,
            Iadd | Isub | Imul | Ineg | Ishl | Uextend | Sextend | Ireduce => depth > 0,
            _ => false,
        };
        (linear && args.iter().all(|&arg| is_word(dfg.value_type(arg)))).then_some(())?;
        let args = Args::from_iter(
            args.iter()
                .map(|&arg| self.within(cx, form, arg, depth - 1)),
        );
        pure(dfg, form, inst, 0, &args)
    }

    /// A leaf for `value`. In a nest that pays for it, it has the range that the code before gives it.
    fn leaf(&mut self, cx: &mut Context, form: &mut Form, value: Value) -> Node {
        let ty = cx.func.dfg.value_type(value);
        let node = form.intern(Def::Outer(value), ty);
        let Some(expr) = cx
            .estimate
            .pays_for_more()
            .then(|| cx.scev.expr(value))
            .flatten()
        else {
            return node;
        };
        let mut scope = Scope::at(cx.loops.header(self.root));
        // Trip counts are costly, and tell most about the counters of the loops around.
        if !cx.scev.exprs.has_iteration(expr) {
            scope = scope.without_counts();
        }
        match cx.scev.signed_range(expr, &scope) {
            (lo, hi) if lo == hi => return form.int(ty, lo),
            (lo, hi) if lo < hi => form.narrow(node, Range::new(lo, hi)),
            _ => {}
        }
        node
    }
}
