//! What a loop does and what leaves it, read from its instructions alone.
//!
//! This runs on every loop, and rules out most before the analysis is asked anything.

use crate::Embedder;
use crate::budget::charge;
use crate::expand::price;
use crate::ssa::{
    Entries, argument_steps, constant, defining_block, edges, exception_contexts, is_pure,
};
use clif_scev::{Exprs, Kind, Loop, LoopForest, Meter, Scev};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, BlockCall, Function, Inst, Opcode, Value, ValueDef};
use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};
use std::cell::OnceCell;
use std::iter::successors;

/// The iterations that a loop is taken to run when nothing says otherwise.
pub(super) const ASSUMED_TRIPS: u64 = 16;

/// A value that is computed from more values of its loop than this counts as having no formula.
const MAX_SLICE: usize = 96;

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

/// The uses that each wanted loop's values have outside it, found when a loop first asks.
pub(super) struct Escapes<'a> {
    wanted: &'a dyn Fn(Loop) -> bool,
    found: OnceCell<SecondaryMap<Loop, Vec<Use>>>,
    entries: Entries,
}

impl<'a> Escapes<'a> {
    /// What `wanted` holds for, it must hold for the loops inside too.
    pub fn new(wanted: &'a dyn Fn(Loop) -> bool) -> Self {
        let (found, entries) = Default::default();
        Escapes {
            wanted,
            found,
            entries,
        }
    }
}

fn find_uses(
    func: &Function,
    loops: &LoopForest,
    wanted: &dyn Fn(Loop) -> bool,
) -> SecondaryMap<Loop, Vec<Use>> {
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
    escapes
}

/// One loop, with those inside it.
pub(super) struct Body<'a> {
    pub func: &'a Function,
    pub loops: &'a LoopForest,
    cfg: &'a ControlFlowGraph,
    embedder: &'a dyn Embedder,
    meter: Meter,
    pub l: Loop,
    escapes: &'a Escapes<'a>,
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

/// How a value is computed, as far as that shows without trip counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Recurrence {
    /// By adding invariants to itself.
    Counter,
    /// By other integer arithmetic, which may have a closed form.
    Compound,
    /// From memory, or through a join that the analysis cannot see through.
    Opaque,
}

impl<'a> Body<'a> {
    pub fn new(scev: &Scev<'a>, embedder: &'a dyn Embedder, l: Loop, escapes: &'a Escapes) -> Self {
        Body {
            func: scev.func(),
            loops: scev.loops(),
            cfg: scev.cfg(),
            embedder,
            meter: scev.exprs.meter.clone(),
            l,
            escapes,
        }
    }

    pub fn uses(&self) -> &'a [Use] {
        let Escapes { wanted, found, .. } = self.escapes;
        &found.get_or_init(|| find_uses(self.func, self.loops, *wanted))[self.l]
    }

    pub fn header(&self) -> Block {
        self.loops.header(self.l)
    }

    pub fn params(&self) -> &'a [Value] {
        self.func.dfg.block_params(self.header())
    }

    pub fn insts(&self) -> impl Iterator<Item = Inst> {
        let blocks = self.loops.blocks(self.l).iter();
        let insts = blocks.flat_map(|&block| self.func.layout.block_insts(block));
        insts.inspect(|_| self.meter.spend(1))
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

    /// How the loop computes `value`.
    pub fn recurrence(&self, scev: &mut Scev, value: Value) -> Recurrence {
        self.classify(scev, value).unwrap_or(Recurrence::Opaque)
    }

    fn classify(&self, scev: &mut Scev, value: Value) -> Option<Recurrence> {
        let dfg = &self.func.dfg;
        let mut slice: SmallVec<[Value; 16]> = smallvec![dfg.resolve_aliases(value)];
        let (mut done, mut joins) = (0, SmallVec::<[_; 4]>::new());
        let mut kind = Recurrence::Counter;
        while let Some(&value) = slice.get(done) {
            done += 1;
            charge(&self.meter, 1 + slice.len() / 8).ok()?;
            let mut include = |operand| {
                let operand = dfg.resolve_aliases(operand);
                if !slice.contains(&operand) && self.defines(operand) {
                    slice.push(operand);
                }
                (slice.len() <= MAX_SLICE).then_some(())
            };
            match dfg.value_def(value) {
                ValueDef::Result(inst, _) => {
                    let opcode = dfg.insts[inst].opcode();
                    Exprs::understands(opcode).then_some(())?;
                    if !matches!(opcode, Opcode::Iconst | Opcode::Iadd | Opcode::Isub) {
                        kind = Recurrence::Compound;
                    }
                    dfg.inst_args(inst)
                        .iter()
                        .try_for_each(|&arg| include(arg))?;
                }
                ValueDef::Param(block, index) => {
                    self.arguments(block, index).try_for_each(include)?;
                    if self.loops.headed_by(block).is_none() {
                        joins.push((value, block));
                    } else if done > 1
                        && scev
                            .expr(value)
                            .is_some_and(|e| !scev.is_invariant(e, self.l))
                    {
                        kind = Recurrence::Compound;
                    }
                }
                ValueDef::Union(..) => return None,
            }
        }
        let mut is_clear = |(param, block)| {
            let form = scev.expr(param).map(|e| scev.exprs.kind(e));
            let fork = scev
                .domtree()
                .idom(block)
                .and_then(|b| self.func.layout.last_inst(b));
            form.is_some_and(|form| form != Kind::Value(param))
                || fork.is_some_and(|fork| self.tests_counters(scev, fork))
        };
        joins.into_iter().all(&mut is_clear).then_some(kind)
    }

    /// Whether `branch` reads nothing that varies but functions of iteration numbers.
    pub fn tests_counters(&self, scev: &mut Scev, branch: Inst) -> bool {
        let test = self.func.dfg.inst_args(branch).first();
        test.and_then(|&test| scev.expr(test)).is_some_and(|test| {
            let varies = |part| matches!(scev.exprs.kind(part), Kind::Value(v) if self.defines(v));
            scev.exprs.all(test, &mut |part| !varies(part))
        })
    }

    /// Whether the loop is entered with nothing but constants.
    pub fn starts_constant(&self) -> bool {
        let mut all = (0..self.params().len()).flat_map(|i| self.arguments(self.header(), i));
        all.all(|value| self.defines(value) || constant(&self.func.dfg, value).is_some())
    }

    /// The branches and traps through which the loop may be left.
    pub fn exit_tests(&self) -> impl Iterator<Item = Inst> {
        let dfg = &self.func.dfg;
        let leaves = |e: &BlockCall| !self.loops.contains(self.l, e.block(&dfg.value_lists));
        (self.insts())
            .filter(move |&i| self.effect(i) == Effect::Trap || edges(dfg, i).iter().any(leaves))
    }

    /// Adds to `needed` the values of the loop from which `roots` are computed. Only with
    /// `carried` does that go on through the header's parameters into the previous iteration.
    /// It stops once the budget is spent, and then no plan is carried out.
    pub fn need(
        &self,
        needed: &mut FxHashSet<Value>,
        roots: impl IntoIterator<Item = Value>,
        carried: bool,
    ) {
        let dfg = &self.func.dfg;
        let mut pending: Vec<Value> = roots.into_iter().collect();
        while let Some(value) = pending.pop().filter(|_| !self.meter.is_spent()) {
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
        let all = (self.escapes.entries).arguments(&self.func.dfg, self.cfg, block, index);
        all.inspect(move |_| self.meter.spend(argument_steps(index)))
            .filter_map(|(_, arg)| arg)
    }

    /// Whether just one edge leads to `block`.
    pub fn has_one_entry(&self, block: Block) -> bool {
        let (dfg, entries) = (&self.func.dfg, &self.escapes.entries);
        let preds = self.cfg.pred_iter(block);
        let mut all = preds.flat_map(|pred| entries.positions(dfg, pred.inst, block));
        all.nth(1).is_none()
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
