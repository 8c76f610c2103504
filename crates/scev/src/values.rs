//! From SSA values to expressions, by a depth-first walk that keeps its own stack.
//!
//! Every cycle of values passes through a parameter of a block that closes a cycle. The symbolic
//! reading stops at those, so it is acyclic. Recurrences are solved in its terms, and the resolved
//! reading then puts each solution in its parameter's place.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, Value, ValueDef};
use cranelift_codegen::packed_option::PackedOption;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::edges::{Copies, Edge, Edges, unanimous};
use crate::recurrence::Carried;
use crate::{Expr, Exprs, Kind, Loop, Scev, int};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    /// Header parameters are leaves.
    Symbolic,
    /// Header parameters are their recurrences.
    Resolved,
    /// Symbolic, on the paths through this loop that `Values::detour` leaves.
    Detour(Loop),
}

#[derive(Default)]
pub(crate) struct Values {
    symbolic: SecondaryMap<Value, PackedOption<Expr>>,
    resolved: SecondaryMap<Value, PackedOption<Expr>>,
    solved: EntitySet<Loop>,
    /// The recurrences of header parameters, over symbolic leaves.
    solutions: FxHashMap<Value, Expr>,
    detour: Detour,
}

/// The last loop that was read with some of its blocks left out.
#[derive(Default)]
struct Detour {
    of: Option<Loop>,
    dead: FxHashSet<Block>,
    copies: Copies,
    exprs: FxHashMap<Value, Expr>,
}

/// The values that a walk has yet to read. An attempt that adds to it is repeated afterwards.
type Pending = SmallVec<[Value; 16]>;

impl Scev<'_> {
    /// The expression of `value`, or `None` unless its type is `i8` to `i64`. It holds wherever
    /// `value` is available, and uses no facts. What it cannot see into is a [`Kind::Value`].
    ///
    /// [`closed_form`](Self::closed_form) goes further, at the cost of trip counts.
    pub fn expr(&mut self, value: Value) -> Option<Expr> {
        self.read(Reading::Resolved, value)
    }

    /// What each iteration adds to the header parameter `param`, if that is invariant in its
    /// loop and the same on all paths that avoid the blocks in `skip`. The step may hold a
    /// division from inside the loop: see [`Exprs::can_trap`].
    pub fn step(&mut self, param: Value, skip: &dyn Fn(Block) -> bool) -> Option<Expr> {
        let ValueDef::Param(header, index) = self.cx.func.dfg.value_def(param) else {
            return None;
        };
        let l = self.cx.loops.headed_by(header)?;
        let edges = self.edges();
        let latches = edges.entries_and_latches(header).1;
        let this = self.read(Reading::Symbolic, param)?;
        let step_on = |scev: &mut Self, reading, latches: &[Edge]| {
            let next = scev.passed(reading, &edges, latches, index)?;
            let step = scev.exprs.sub(next, this);
            let step = scev.replace_values(step, Self::expr)?;
            scev.is_invariant(step, l).then_some(step)
        };
        step_on(self, Reading::Symbolic, latches).or_else(|| {
            self.plan_detour(&edges, l, skip)?;
            let live = latches
                .iter()
                .filter(|edge| !self.values.detour.dead.contains(&edge.from));
            let live: SmallVec<[Edge; 2]> = live.copied().collect();
            step_on(self, Reading::Detour(l), &live)
        })
    }

    /// The expressions of all operands of `inst`.
    pub(crate) fn operand_exprs(&mut self, inst: Inst) -> Option<SmallVec<[Expr; 3]>> {
        self.cx
            .func
            .dfg
            .inst_args(inst)
            .iter()
            .map(|&arg| self.expr(arg))
            .collect()
    }

    fn replace_values(
        &mut self,
        e: Expr,
        mut replace: impl FnMut(&mut Self, Value) -> Option<Expr>,
    ) -> Option<Expr> {
        self.replace_leaves(e, |scev, leaf| match scev.exprs.kind(leaf) {
            Kind::Value(value) => replace(scev, value),
            _ => None,
        })
    }

    /// What all of `incoming` pass to parameter `index`.
    fn passed(
        &mut self,
        reading: Reading,
        edges: &Edges,
        incoming: &[Edge],
        index: usize,
    ) -> Option<Expr> {
        unanimous(
            incoming
                .iter()
                .map(|edge| self.read(reading, edges.arg(edge, index)?)),
        )
    }

    /// Prepares `Reading::Detour`. `None` if nothing is skipped.
    fn plan_detour(&mut self, edges: &Edges, l: Loop, skip: &dyn Fn(Block) -> bool) -> Option<()> {
        // The header's own parameters stay leaves: a skipped path may have changed them earlier.
        let body = &self.cx.loops.blocks(l)[1..];
        let mut dead = FxHashSet::default();
        for &block in body {
            if skip(block)
                || edges
                    .entries_and_latches(block)
                    .0
                    .iter()
                    .all(|edge| dead.contains(&edge.from))
            {
                dead.insert(block);
            }
        }
        if dead.is_empty() {
            return None;
        }
        if self.values.detour.of != Some(l) || self.values.detour.dead != dead {
            let copies = Copies::find(self.cx, edges, body, &|block| !dead.contains(&block));
            self.values.detour = Detour {
                of: Some(l),
                dead,
                copies,
                exprs: FxHashMap::default(),
            };
        }
        Some(())
    }

    fn read(&mut self, reading: Reading, value: Value) -> Option<Expr> {
        self.exprs.meter.spend(1);
        let mut pending = Pending::new();
        let known = self.recall(reading, value, &mut pending);
        let Some(&root) = pending.first() else {
            return known;
        };
        let edges = self.edges();
        while let Some(&top) = pending.last() {
            let waiting = pending.len();
            if self.remembered(reading, top).is_none() {
                let e = self.attempt(reading, &edges, top, &mut pending);
                if pending.len() > waiting {
                    continue;
                }
                let e =
                    e.unwrap_or_else(|| self.exprs.value(self.cx.func.dfg.value_type(top), top));
                match reading {
                    Reading::Symbolic => self.values.symbolic[top] = e.into(),
                    Reading::Resolved => self.values.resolved[top] = e.into(),
                    Reading::Detour(_) => _ = self.values.detour.exprs.insert(top, e),
                }
            }
            pending.pop();
        }
        self.remembered(reading, root)
    }

    fn remembered(&self, reading: Reading, value: Value) -> Option<Expr> {
        match reading {
            Reading::Symbolic => self.values.symbolic[value].expand(),
            Reading::Resolved => self.values.resolved[value].expand(),
            Reading::Detour(_) => self.values.detour.exprs.get(&value).copied(),
        }
    }

    /// The expression of `value` if it has been read; otherwise asks for it.
    fn recall(&self, reading: Reading, value: Value, pending: &mut Pending) -> Option<Expr> {
        let dfg = &self.cx.func.dfg;
        let value = dfg.resolve_aliases(value);
        let known = self.remembered(reading, value);
        if known.is_none() && int::is_word(dfg.value_type(value)) {
            pending.push(value);
        }
        known
    }

    /// `None` if `value` is opaque, or if `pending` has grown.
    fn attempt(
        &mut self,
        reading: Reading,
        edges: &Edges,
        value: Value,
        pending: &mut Pending,
    ) -> Option<Expr> {
        let (dfg, loops) = (&self.cx.func.dfg, self.cx.loops);
        let home = self.cx.home(value)?;
        let mut original = edges.copies.original(value);
        if let Reading::Detour(l) = reading {
            if !loops.contains(l, home) {
                return self.read(Reading::Symbolic, value);
            }
            if original == value {
                original = self.values.detour.copies.original(value);
            }
        }
        if original != value {
            return self.recall(reading, original, pending);
        }
        match dfg.value_def(value) {
            ValueDef::Result(inst, index) => self.result(reading, value, inst, index, pending),
            ValueDef::Param(_, index) if !loops.closes_cycle(home) => {
                let is_dead = |edge: &&Edge| {
                    matches!(reading, Reading::Detour(_))
                        && self.values.detour.dead.contains(&edge.from)
                };
                let incoming = edges.entering(home).iter().filter(|edge| !is_dead(edge));
                let args: SmallVec<[_; 4]> = incoming
                    .map(|edge| self.recall(reading, edges.arg(edge, index)?, pending))
                    .collect();
                unanimous(args.into_iter())
            }
            ValueDef::Param(..) if reading == Reading::Resolved => {
                self.solve_header(edges, loops.headed_by(home)?);
                let solution = *self.values.solutions.get(&value)?;
                self.replace_values(solution, |scev, leaf| scev.recall(reading, leaf, pending))
            }
            _ => None,
        }
    }

    fn result(
        &mut self,
        reading: Reading,
        value: Value,
        inst: Inst,
        index: usize,
        pending: &mut Pending,
    ) -> Option<Expr> {
        let dfg = &self.cx.func.dfg;
        let (data, ty) = (&dfg.insts[inst], dfg.value_type(value));
        if !Exprs::understands(data.opcode()) {
            return None;
        }
        let operands = dfg.inst_args(inst);
        let args: SmallVec<[Expr; 3]> = operands
            .iter()
            .filter_map(|&arg| self.recall(reading, arg, pending))
            .collect();
        match (index, &args[..]) {
            _ if args.len() < operands.len() => None,
            (0, _) => self.exprs.instruction(data, ty, &args),
            (_, &[a, b]) => {
                let overflows = self.exprs.overflow_condition(data.opcode(), a, b)?;
                Some(self.exprs.boolean(ty, overflows))
                    .filter(|&flag| !self.exprs.is_oversized(flag))
            }
            _ => None,
        }
    }

    fn solve_header(&mut self, edges: &Edges, l: Loop) {
        if !self.values.solved.insert(l) {
            return;
        }
        let header = self.cx.loops.header(l);
        let (entries, latches) = edges.entries_and_latches(header);
        let mut carried = Vec::new();
        for (index, &param) in self.cx.func.dfg.block_params(header).iter().enumerate() {
            if edges.copies.original(param) == param
                && let Some(start) = self.passed(Reading::Symbolic, edges, entries, index)
                && let Some(next) = self.passed(Reading::Symbolic, edges, latches, index)
            {
                carried.push(Carried { param, start, next });
            }
        }
        let mut solutions = std::mem::take(&mut self.values.solutions);
        self.solve(l, carried, None, &mut solutions);
        self.values.solutions = solutions;
    }
}
