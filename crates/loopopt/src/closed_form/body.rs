//! What a loop does and what leaves it, read from its instructions alone.
//!
//! This runs on every loop, and rules out most before the analysis is asked anything.

use crate::Embedder;
use crate::expand::price;
use crate::ssa::{defining_block, edges, exception_contexts, is_pure};
use clif_scev::{Loop, LoopForest, Scev};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value, ValueDef};
use rustc_hash::FxHashSet;
use std::cell::OnceCell;
use std::iter::successors;

/// The iterations that a loop is taken to run when nothing says otherwise.
pub(super) const ASSUMED_TRIPS: u64 = 16;

/// A place where a value is read after its loop.
#[derive(Clone, Copy)]
pub(super) struct Use {
    pub value: Value,
    pub inst: Inst,
    /// The edge of `inst` that passes it; `None` for any other operand.
    pub edge: Option<u32>,
    /// The block in which it is needed: the target, for an edge that leaves the loop.
    pub block: Block,
}

/// The uses that each loop's values have outside it.
pub(super) struct Escapes(SecondaryMap<Loop, Vec<Use>>);

impl Escapes {
    /// What `wanted` holds for, it must hold for the loops inside too.
    pub fn find(func: &Function, loops: &LoopForest, wanted: &dyn Fn(Loop) -> bool) -> Escapes {
        let dfg = &func.dfg;
        let mut escapes: SecondaryMap<Loop, Vec<Use>> = SecondaryMap::new();
        let mut note = |value, inst, edge, from, to| {
            let home = defining_block(func, value).and_then(|home| loops.innermost(home));
            let around = successors(home, |&l| loops.parent(l)).take_while(|&l| wanted(l));
            for l in around.take_while(|&l| !(loops.contains(l, from) && loops.contains(l, to))) {
                escapes[l].push(Use {
                    value: dfg.resolve_aliases(value),
                    inst,
                    edge,
                    block: if loops.contains(l, from) { to } else { from },
                });
            }
        };
        let blocks = loops.all_blocks().iter().copied();
        for block in blocks.skip_while(|&block| loops.innermost(block).is_none()) {
            for inst in func.layout.block_insts(block) {
                for &value in dfg.inst_args(inst) {
                    note(value, inst, None, block, block);
                }
            }
            let Some(inst) = func.layout.last_inst(block) else {
                continue;
            };
            for value in exception_contexts(dfg, inst) {
                note(value, inst, None, block, block);
            }
            for (index, edge) in (0..).zip(edges(dfg, inst)) {
                for value in edge.args(&dfg.value_lists).filter_map(|arg| arg.as_value()) {
                    note(
                        value,
                        inst,
                        Some(index),
                        block,
                        edge.block(&dfg.value_lists),
                    );
                }
            }
        }
        Escapes(escapes)
    }

    pub fn of(&self, l: Loop) -> &[Use] {
        &self.0[l]
    }
}

/// One loop, with those inside it.
pub(super) struct Body<'a> {
    pub func: &'a Function,
    pub loops: &'a LoopForest,
    cfg: &'a ControlFlowGraph,
    embedder: &'a dyn Embedder,
    pub l: Loop,
    pub uses: &'a [Use],
    opaque: OnceCell<FxHashSet<Value>>,
}

/// How an instruction can be noticed, other than by its results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    None,
    Branch,
    /// It traps on some integer operands, which makes it an exit.
    Trap,
    Other,
}

impl<'a> Body<'a> {
    pub fn new(scev: &Scev<'a>, embedder: &'a dyn Embedder, l: Loop, uses: &'a [Use]) -> Self {
        Body {
            func: scev.func(),
            loops: scev.loops(),
            cfg: scev.cfg(),
            embedder,
            l,
            uses,
            opaque: OnceCell::new(),
        }
    }

    pub fn header(&self) -> Block {
        self.loops.header(self.l)
    }

    pub fn params(&self) -> &'a [Value] {
        self.func.dfg.block_params(self.header())
    }

    pub fn insts(&self) -> impl Iterator<Item = Inst> {
        let blocks = self.loops.blocks(self.l).iter();
        blocks.flat_map(|&block| self.func.layout.block_insts(block))
    }

    pub fn defines(&self, value: Value) -> bool {
        defining_block(self.func, value).is_some_and(|home| self.loops.contains(self.l, home))
    }

    /// The values from outside that the loop reads or starts with. Some come more than once.
    pub fn inputs(&self) -> impl Iterator<Item = Value> {
        let dfg = &self.func.dfg;
        let starts = (0..self.params().len()).flat_map(|i| self.arguments(self.header(), i));
        let operands = self.insts().flat_map(|inst| dfg.inst_values(inst));
        let all = starts.chain(operands);
        all.map(|v| dfg.resolve_aliases(v))
            .filter(|&v| !self.defines(v))
    }

    pub fn effect(&self, inst: Inst) -> Effect {
        use Opcode::*;
        let (func, embedder) = (self.func, self.embedder);
        let data = &func.dfg.insts[inst];
        match data.opcode() {
            Jump | Brif | BrTable => Effect::Branch,
            SelectSpectreGuard => Effect::Other,
            opcode if opcode.can_load() => {
                let harmless = !(opcode.can_store() || opcode.other_side_effects())
                    && (data.memflags_data(&func.dfg).is_some_and(|f| f.notrap())
                        || embedder.never_faults(func, inst))
                    && !embedder.is_volatile(func, inst)
                    && !embedder.is_poll(func, inst);
                if harmless {
                    Effect::None
                } else {
                    Effect::Other
                }
            }
            _ if is_pure(&func.dfg, inst) => Effect::None,
            Trapz | Trapnz | UaddOverflowTrap | Udiv | Urem | Sdiv | Srem => Effect::Trap,
            _ => Effect::Other,
        }
    }

    /// Whether `value` plainly has no closed form: it comes from memory, or is no integer.
    pub fn is_opaque(&self, value: Value) -> bool {
        self.opaque
            .get_or_init(|| self.find_opaque())
            .contains(&value)
    }

    /// One pass, which gets as far as the header's parameters but not round again.
    fn find_opaque(&self) -> FxHashSet<Value> {
        let (dfg, mut opaque) = (&self.func.dfg, FxHashSet::default());
        for inst in self.insts() {
            let opcode = dfg.insts[inst].opcode();
            let mut args = dfg.inst_args(inst).iter();
            let spreads = opcode.can_load()
                || opcode.is_call()
                || args.any(|&arg| opaque.contains(&dfg.resolve_aliases(arg)));
            let results = dfg.inst_results(inst).iter();
            opaque.extend(results.filter(|&&v| spreads || !dfg.value_type(v).is_int()));
            for edge in edges(dfg, inst) {
                let params = dfg.block_params(edge.block(&dfg.value_lists));
                for (arg, &param) in edge.args(&dfg.value_lists).zip(params) {
                    if (arg.as_value()).is_none_or(|v| opaque.contains(&dfg.resolve_aliases(v))) {
                        opaque.insert(param);
                    }
                }
            }
        }
        opaque
    }

    /// Adds to `needed` the values of the loop from which `roots` are computed. Only with
    /// `carried` does that go on through the header's parameters into the previous iteration.
    pub fn need(
        &self,
        needed: &mut FxHashSet<Value>,
        roots: impl IntoIterator<Item = Value>,
        carried: bool,
    ) {
        let dfg = &self.func.dfg;
        let mut pending: Vec<Value> = roots.into_iter().collect();
        while let Some(value) = pending.pop() {
            let value = dfg.resolve_aliases(value);
            if !self.defines(value) || !needed.insert(value) {
                continue;
            }
            match dfg.value_def(value) {
                ValueDef::Result(inst, _) => pending.extend_from_slice(dfg.inst_args(inst)),
                ValueDef::Param(block, index) if carried || block != self.header() => {
                    pending.extend(self.arguments(block, index));
                }
                _ => {}
            }
        }
    }

    /// What the edges pass to parameter `index` of `block`.
    fn arguments(&self, block: Block, index: usize) -> impl Iterator<Item = Value> {
        let (dfg, pool) = (&self.func.dfg, &self.func.dfg.value_lists);
        self.cfg.pred_iter(block).flat_map(move |pred| {
            let entering = edges(dfg, pred.inst).iter();
            let entering = entering.filter(move |edge| edge.block(pool) == block);
            entering.filter_map(move |e| e.args(pool).nth(index)?.as_value())
        })
    }

    /// What the `counted` instructions cost in one iteration.
    pub fn price(&self, counted: impl Fn(Inst) -> bool) -> u64 {
        let cost = |inst| {
            let home = self.func.layout.inst_block(inst)?;
            let nesting = self.loops.depth(self.loops.innermost(home)?) - self.loops.depth(self.l);
            Some(u64::from(price(self.func.dfg.insts[inst].opcode())) * ASSUMED_TRIPS.pow(nesting))
        };
        self.insts().filter(|&i| counted(i)).filter_map(cost).sum()
    }

    /// The blocks that lead to one of `goals` within an iteration.
    pub fn leading_to(&self, goals: impl IntoIterator<Item = Block>) -> FxHashSet<Block> {
        let (mut found, mut pending) = (FxHashSet::default(), Vec::from_iter(goals));
        while let Some(block) = pending.pop() {
            if self.loops.contains(self.l, block) && found.insert(block) && block != self.header() {
                pending.extend(self.cfg.pred_iter(block).map(|pred| pred.block));
            }
        }
        found
    }

    /// Whether a last iteration that keeps to `path` can branch to `target`.
    pub fn can_take(&self, path: &FxHashSet<Block>, target: Block) -> bool {
        !self.loops.contains(self.l, target) || (target != self.header() && path.contains(&target))
    }
}
