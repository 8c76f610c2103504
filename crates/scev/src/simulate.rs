//! Running the part of a loop that computes one value, when all that it reads is constant.

use cranelift_codegen::ir::{Inst, Value, ValueDef};
use smallvec::SmallVec;

use crate::analysis::Graph;
use crate::edges::{Edges, unanimous};
use crate::expr::constant_result;
use crate::{Exprs, Loop, Scev, int};

/// The most iterations that are run.
pub(crate) const MAX_ITERATIONS: u64 = 256;
/// The most values that take part. It also bounds the recursion that collects them.
const MAX_VALUES: usize = 48;

/// The computation of one value, at some iteration of a loop.
pub(crate) struct Simulation<'f> {
    cx: Graph<'f>,
    /// Each value that takes part, with what it holds.
    slots: Vec<(Value, i64)>,
    /// (result, instruction, operands), each after its operands.
    steps: Vec<(usize, Inst, SmallVec<[usize; 3]>)>,
    /// (header parameter, its argument on the back edge).
    carried: Vec<(usize, usize)>,
    root: usize,
    meter: crate::Meter,
}

impl<'f> Scev<'f> {
    /// A simulation of `value` on iteration 0 of `l`, if it depends only on constants and on
    /// header parameters that start as constants.
    pub(crate) fn simulate(&mut self, l: Loop, value: Value) -> Option<Simulation<'f>> {
        let mut simulation = Simulation {
            cx: self.cx,
            slots: Vec::new(),
            steps: Vec::new(),
            carried: Vec::new(),
            root: 0,
            meter: self.exprs.meter.clone(),
        };
        let edges = self.edges();
        let mut unlinked = Vec::new();
        simulation.root = self.add_slot(&mut simulation, &edges, l, value, &mut unlinked)?;
        while let Some((param, next)) = unlinked.pop() {
            let next = self.add_slot(&mut simulation, &edges, l, next, &mut unlinked)?;
            simulation.carried.push((param, next));
        }
        Some(simulation)
    }

    fn add_slot(
        &mut self,
        simulation: &mut Simulation,
        edges: &Edges,
        l: Loop,
        value: Value,
        unlinked: &mut Vec<(usize, Value)>,
    ) -> Option<usize> {
        let dfg = &self.cx.func.dfg;
        let value = edges.copies.original(dfg.resolve_aliases(value));
        if let Some(slot) = simulation.slots.iter().position(|slot| slot.0 == value) {
            return Some(slot);
        }
        let slot = Some(simulation.slots.len()).filter(|&slot| slot < MAX_VALUES)?;
        let e = self.expr(value)?;
        let constant = self.exprs.as_const(e);
        simulation.slots.push((value, constant.unwrap_or(0)));
        match dfg.value_def(value) {
            _ if constant.is_some() => {}
            ValueDef::Param(block, index) if block == self.cx.loops.header(l) => {
                let (entries, latches) = edges.entries_and_latches(block);
                let start = unanimous(
                    entries
                        .iter()
                        .map(|edge| self.expr(edges.arg(edge, index)?)),
                )?;
                simulation.slots[slot].1 = self.exprs.as_const(start)?;
                unlinked.push((
                    slot,
                    unanimous(latches.iter().map(|edge| edges.arg(edge, index)))?,
                ));
            }
            ValueDef::Result(inst, 0) if Exprs::understands(dfg.insts[inst].opcode()) => {
                self.cx.home(value)?;
                let operands = dfg
                    .inst_args(inst)
                    .iter()
                    .map(|&arg| self.add_slot(simulation, edges, l, arg, unlinked));
                let operands = operands.collect::<Option<_>>()?;
                simulation.steps.push((slot, inst, operands));
            }
            _ => return None,
        }
        Some(slot)
    }
}

impl Simulation<'_> {
    /// What the header parameters hold at the start of the coming iteration.
    pub fn state(&self) -> SmallVec<[i64; 4]> {
        self.carried
            .iter()
            .map(|&(param, _)| self.slots[param].1)
            .collect()
    }

    /// Runs one iteration, and returns the value in it. `None` if something would trap.
    pub fn advance(&mut self) -> Option<i64> {
        let dfg = &self.cx.func.dfg;
        self.meter.spend(self.slots.len());
        (!self.meter.is_spent()).then_some(())?;
        for (result, inst, operands) in &self.steps {
            let ty = |slot: usize| dfg.value_type(self.slots[slot].0);
            let args: SmallVec<[i64; 3]> =
                operands.iter().map(|&slot| self.slots[slot].1).collect();
            let from = ty(*operands.first().unwrap_or(result));
            debug_assert!(int::is_word(from));
            self.slots[*result].1 = constant_result(&dfg.insts[*inst], ty(*result), from, &args)?;
        }
        let value = self.slots[self.root].1;
        let next: SmallVec<[i64; 4]> = self
            .carried
            .iter()
            .map(|&(_, next)| self.slots[next].1)
            .collect();
        for (&(param, _), next) in self.carried.iter().zip(next) {
            self.slots[param].1 = next;
        }
        Some(value)
    }
}
