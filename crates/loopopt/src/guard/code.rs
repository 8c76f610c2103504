//! The guard's code: exits that decline, the loads between them, and the count.

use super::Guard;
use super::count::Division;
use crate::Reason;
use crate::form::{Def, Form, Item, Node, NodeSet, Way};
use clif_scev::Expr;
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;

impl Guard {
    /// Runs `load` in the guard, where nothing can stop the original from reaching it.
    ///
    /// All that was required so far comes before the load in the original, so it is tested for the
    /// first iteration first. `open_exits` are the counted exits of the inner loops around it.
    pub fn hoist_reached(
        &mut self,
        form: &mut Form,
        load: Item,
        open_exits: &[Expr],
    ) -> Result<(), Reason> {
        let origins: Vec<_> = self
            .conditions
            .iter()
            .map(|c| c.value.base)
            .chain(open_exits.iter().copied())
            .collect();
        for origin in origins {
            self.fact(form, origin)?;
        }
        self.flush(form)?;
        self.items.push(load);
        Ok(())
    }

    /// Runs `load`, which is safe anywhere, in the guard.
    pub fn hoist(&mut self, load: Item) {
        self.items.push(load);
    }

    /// The code of the guard, which rounds the count down to a multiple of the power of two `step`.
    ///
    /// It declines unless the first limit, times `weight`, is at least `fewest` and less than
    /// `below`. That has to be above `fewest` and `step`.
    pub fn finish(
        mut self,
        form: &mut Form,
        weight: Node,
        fewest: i64,
        below: Option<i64>,
        step: u32,
    ) -> Result<Vec<Item>, Reason> {
        self.settle(form)?;
        // The original can resume only after a whole iteration of its own.
        let step = i64::from(step >> self.copies.trailing_zeros()).max(1);
        let fewest = (fewest + self.copies - 1) / self.copies;
        self.drop_facts_implied_by(form, step);
        let limits: Vec<_> = self.limits.iter().map(|&e| form.invariant(e)).collect();
        let least = limits[1..].iter().fold(limits[0], |least, &limit| {
            form.binary(Opcode::Smin, least, limit)
        });
        let count = form.binary_imm(Opcode::Band, least, -step);
        form.define(self.originals, count);
        let work = form.binary(Opcode::Imul, limits[0], weight);
        // A limit that is small by itself is no sign of a short loop.
        let is_small = form.range(work).hi < 2 * i128::from(fewest);
        let fewest = if is_small { step } else { fewest.max(step) };
        let mut divisions = self.divisions.iter().copied();
        let division = divisions.find(|d| d.quotient == self.limits[0]);
        let is_worthwhile = match (below, division) {
            (Some(below), _) => {
                let spare = form.binary_imm(Opcode::Isub, work, fewest);
                form.compare_imm(IntCC::UnsignedLessThan, spare, below - fewest)
            }
            // A short loop should not wait for a division to learn that it is short.
            (None, Some(Division { total, fall, .. })) => {
                let is_unweighted = form.as_const(weight) == Some(1);
                let falls = if is_unweighted { fewest } else { 1 };
                let needed = form.binary_imm(Opcode::Imul, fall, falls);
                form.compare(IntCC::SignedGreaterThanOrEqual, total, needed)
            }
            (None, None) => form.compare_imm(IntCC::SignedGreaterThanOrEqual, work, fewest),
        };
        // Short loops leave by the very first test, unless it needs a load.
        let mut loads = false;
        form.reach(work, &mut NodeSet::default(), &mut |n| {
            loads |= *form.def(n) == Def::Result
        });
        let at = if loads { self.items.len() } else { 0 };
        let first = decline_unless(form, is_worthwhile, true)?;
        self.items.splice(at..at, first);
        // The count must not be zero, and that test shows it only if it is of the count itself.
        if least != work || division.is_some() {
            let runs = form.compare_imm(IntCC::SignedGreaterThanOrEqual, least, step);
            self.items.extend(decline_unless(form, runs, true)?);
        }
        self.flush(form)?;
        Ok(self.items)
    }

    /// Drops the untested facts that follow from each limit being at least `step`.
    fn drop_facts_implied_by(&mut self, form: &mut Form, step: i64) {
        let limits = self.limits.iter();
        let spares: Vec<_> = limits.map(|&e| form.exprs.offset(e, -step)).collect();
        let mut pending = self.facts.split_off(self.tested_facts);
        pending.retain(|&fact| !spares.iter().any(|&spare| self.at_most(form, spare, fact)));
        self.facts.extend(pending);
    }

    /// Turns what is pending into exits: one for the ranges, one for the facts, one for each test.
    fn flush(&mut self, form: &mut Form) -> Result<(), Reason> {
        let failures = [self.any_out_of_range(form), self.any_negative(form)];
        let failures = failures.into_iter().flatten().map(|cond| (cond, false));
        for (cond, want) in failures.chain(std::mem::take(&mut self.tests)) {
            self.is_at_hand(form, cond)
                .then_some(())
                .ok_or(Reason::IrregularNest)?;
            self.items.extend(decline_unless(form, cond, want)?);
        }
        Ok(())
    }

    /// Whether the guard has made `load` already.
    pub fn has_loaded(&self, load: Node) -> bool {
        let mut items = self.items.iter();
        items.any(|item| matches!(*item, Item::Load { result, .. } if result == load))
    }

    /// Whether `node` needs no load that is still to come, or that a pass has dropped.
    fn is_at_hand(&self, form: &Form, node: Node) -> bool {
        let mut is_at_hand = true;
        form.reach(node, &mut NodeSet::default(), &mut |node| {
            is_at_hand &= *form.def(node) != Def::Result || self.has_loaded(node)
        });
        is_at_hand
    }

    /// Takes the untested ranges, and gives a value that is not zero if an atom is outside its own.
    fn any_out_of_range(&mut self, form: &mut Form) -> Option<Node> {
        // Ranges of one size share a shift.
        let mut by_bits: Vec<(u32, Node)> = Vec::new();
        for atom in std::mem::take(&mut self.untested) {
            let node = form.invariant(atom);
            if !self.is_at_hand(form, node) {
                self.untested.push(atom);
                continue;
            }
            let range = self.assumed[&atom];
            let bits = (range.hi - range.lo + 1).trailing_zeros();
            let biased = form.exprs.offset(atom, -range.lo as i64);
            let biased = form.invariant(biased);
            match by_bits.iter_mut().find(|group| group.0 == bits) {
                Some(group) => group.1 = form.binary(Opcode::Bor, group.1, biased),
                None => by_bits.push((bits, biased)),
            }
        }
        by_bits.into_iter().fold(None, |excess, (bits, all)| {
            let high = form.binary_imm(Opcode::Ushr, all, bits.into());
            Some(either(form, excess, high))
        })
    }

    /// Takes the untested facts, and gives the condition that one of them is negative.
    fn any_negative(&mut self, form: &mut Form) -> Option<Node> {
        let mut signs = None;
        for (i, &fact) in self.facts.iter().enumerate().skip(self.tested_facts) {
            let later = &self.facts[i + 1..];
            if !later.iter().any(|&other| self.at_most(form, other, fact)) {
                let fact = form.invariant(fact);
                signs = Some(either(form, signs, fact));
            }
        }
        self.tested_facts = self.facts.len();
        Some(form.compare_imm(IntCC::SignedLessThan, signs?, 0))
    }
}

/// The bits of `more`, and those gathered `so_far`.
fn either(form: &mut Form, so_far: Option<Node>, more: Node) -> Node {
    so_far.map_or(more, |bits| form.binary(Opcode::Bor, bits, more))
}

/// The exit that declines unless `cond != 0` equals `want`, if one is needed.
fn decline_unless(form: &Form, cond: Node, want: bool) -> Result<Option<Item>, Reason> {
    match form.as_const(cond) {
        Some(c) if (c != 0) == want => Ok(None),
        Some(_) => Err(Reason::GuardFails),
        None => Ok(Some(Item::Exit {
            cond,
            when: !want,
            way: Way::Decline,
            args: Vec::new(),
        })),
    }
}
