//! Eliminates the levels from the conditions, and so finds how many iterations are safe.

use super::{Condition, Guard, decline_unless};
use crate::Reason;
use crate::form::{Affine, Def, Form, Item, Level, Node, NodeSet, Range};
use clif_scev::Expr;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, types};

/// The count of a loop that nothing else bounds. The original takes over after it.
const ENDLESS: i64 = 1 << 44;
/// No loop of a fast nest runs more iterations, so that the emitter's pointers cannot come round.
pub(crate) const MAX_COUNT: i64 = 1 << 54;

impl Guard {
    /// Replaces each condition by those at the ends of `level`, which runs `count` times.
    pub fn close(&mut self, form: &mut Form, level: Level, count: &Affine) -> Result<(), Reason> {
        for Condition { value, is_exit } in self.strongest(form) {
            let Some(stride) = value.stride(level) else {
                self.conditions.push(Condition { value, is_exit });
                continue;
            };
            let stride = self.range(form, stride);
            // A stride that is no constant can still be zero throughout, and then one end stays.
            let (may_fall, may_rise) = (stride.lo < 0, stride.hi > 0);
            if may_fall {
                let last = self
                    .at_last(form, &value, level, count)
                    .ok_or(Reason::TooLarge)?;
                self.require(form, last);
            }
            if may_rise || !may_fall {
                self.require(form, value.first(level));
            }
        }
        Ok(())
    }

    /// Puts `position / divisor` for the iteration number of `level` in each condition.
    pub fn renumber(
        &mut self,
        form: &mut Form,
        level: Level,
        position: &Affine,
        divisor: i64,
    ) -> Result<(), Reason> {
        for Condition { value, .. } in &mut self.conditions {
            let renumbered = value.at_fraction(&mut form.exprs, level, position, divisor);
            *value = renumbered.ok_or(Reason::IrregularNest)?;
        }
        Ok(())
    }

    /// Takes the conditions, without those that another one implies.
    fn strongest(&mut self, form: &Form) -> Vec<Condition> {
        let mut kept: Vec<Condition> = Vec::new();
        for new in std::mem::take(&mut self.conditions) {
            let implies = |a: &Condition, b: &Condition| {
                a.value.strides == b.value.strides && self.at_most(form, a.value.base, b.value.base)
            };
            if let Some(old) = kept.iter_mut().find(|old| implies(old, &new)) {
                old.is_exit |= new.is_exit;
            } else {
                let mut is_exit = new.is_exit;
                kept.retain(|old| !implies(&new, old) || (is_exit |= old.is_exit, false).1);
                kept.push(Condition { is_exit, ..new });
            }
        }
        kept
    }

    /// For how many iterations `margin` stays at zero or above, when it falls by the positive
    /// constant `fall` in each. The result is at most zero if the first fails.
    pub fn passes(&mut self, form: &mut Form, margin: Expr, fall: i64) -> Option<Expr> {
        let total = form.exprs.offset(margin, fall);
        let range = self.fit(form, total)?;
        if let Some(quotient) = self.divide_terms(form, total, fall) {
            return Some(quotient);
        }
        let total = form.invariant(total);
        let quotient = match fall.count_ones() {
            1 => form.binary_imm(Opcode::Sshr, total, fall.trailing_zeros().into()),
            _ => form.binary_imm(Opcode::Sdiv, total, fall),
        };
        let quotient = form.affine(quotient)?.base;
        let fall = i128::from(fall);
        self.derive(
            form,
            quotient,
            Range::new(range.lo.div_euclid(fall), range.hi.max(0) / fall),
        );
        Some(quotient)
    }

    /// Records the range that follows for the new symbol `e` from what the guard tests.
    fn derive(&mut self, form: &Form, e: Expr, range: Range) {
        if form.symbol_node(e).is_some() {
            self.assumed.entry(e).or_insert(range);
        }
    }

    /// Like [`Guard::passes`], for a fall that is known only at run time.
    fn passes_by_division(
        &mut self,
        form: &mut Form,
        margin: Expr,
        fall: Expr,
    ) -> Result<Expr, Reason> {
        let (total, less) = (form.exprs.add(margin, fall), form.exprs.offset(fall, -1));
        self.fact(form, total)?;
        self.fact(form, less)?;
        let (most, total, fall) = (
            self.range(form, total).hi,
            form.invariant(total),
            form.invariant(fall),
        );
        let divisor = form.binary_imm(Opcode::Umax, fall, 1);
        let quotient = form.binary(Opcode::Udiv, total, divisor);
        let quotient = form.affine(quotient).ok_or(Reason::TooLarge)?.base;
        self.derive(form, quotient, Range::new(0, most));
        self.divisions.push((quotient, total, fall));
        Ok(quotient)
    }

    /// Bounds the root's count by `limit`.
    pub fn limit(&mut self, form: &mut Form, limit: Expr) {
        let limit = match self.copies {
            1 => limit,
            copies => {
                let margin = form.exprs.offset(limit, -copies);
                let whole = self.passes(form, margin, copies);
                whole.unwrap_or_else(|| form.exprs.constant(types::I64, 0))
            }
        };
        let most = self.range(form, limit);
        let implied = |guard: &Guard, form: &mut Form, old| {
            guard.range(form, old).hi <= most.lo || guard.at_most(form, old, limit)
        };
        if !self.limits.iter().any(|&old| implied(self, form, old)) {
            let mut limits = std::mem::take(&mut self.limits);
            limits.retain(|&old| !self.at_most(form, limit, old));
            limits.push(limit);
            self.limits = limits;
        }
    }

    /// Makes `copies` iterations of each that the solved root has, and gives the new count.
    pub fn subdivide(&mut self, form: &mut Form, copies: i64) -> Node {
        self.copies = copies;
        self.count = form.binary_imm(Opcode::Imul, self.originals, copies);
        self.count
    }

    /// The most iterations that the root can run.
    pub fn most(&self, form: &Form) -> i64 {
        self.limits
            .iter()
            .map(|&limit| self.range(form, limit).hi * i128::from(self.copies))
            .fold(i64::MAX.into(), i128::min) as i64
    }

    /// Whether the guard is so short that a single iteration may pay for it.
    pub fn is_short(&self) -> bool {
        self.limits.len() == 1
            && self.divisions.is_empty()
            && self.items.is_empty()
            && self.tests.is_empty()
    }

    /// Whether the count is the least of several bounds.
    pub fn has_several_limits(&self) -> bool {
        self.limits.len() > 1
    }

    /// Whether the count is one constant.
    pub fn constant_count(&self, form: &Form) -> Option<i64> {
        match self.limits[..] {
            [limit] => form.exprs.as_const(limit)?.checked_mul(self.copies),
            _ => None,
        }
    }

    /// Turns the conditions, which have no inner level left, into limits and facts. Returns
    /// whether one of the loop's own exits is among the limits.
    pub fn solve(&mut self, form: &mut Form, at_most: Option<i64>) -> Result<bool, Reason> {
        let mut conditions = self.strongest(form);
        conditions.sort_by_key(|c| !c.is_exit);
        let mut counted = false;
        for condition in conditions {
            let Condition { value, is_exit } = &condition;
            let stride = value.stride(Level::ROOT);
            let limit = match (stride, value.const_stride(&form.exprs, Level::ROOT)) {
                (_, Some(step @ ..0)) => self
                    .passes(form, value.base, -step)
                    .ok_or(Reason::TooLarge)?,
                (Some(stride), None) if *is_exit && self.ascends(form, stride) == Some(false) => {
                    let fall = form.exprs.neg(stride);
                    self.passes_by_division(form, value.base, fall)?
                }
                _ => {
                    self.conditions.push(condition);
                    continue;
                }
            };
            counted |= is_exit;
            self.limit(form, limit);
        }
        let most = at_most.unwrap_or(if counted { MAX_COUNT } else { ENDLESS });
        let most = form.exprs.constant(types::I64, most);
        self.limit(form, most);
        let count = self.count(form);
        self.assumed
            .insert(count.base, Range::new(1, self.most(form).max(1)));
        self.settle(form)?;
        Ok(counted)
    }

    /// The root's count.
    pub fn count(&self, form: &mut Form) -> Affine {
        form.affine(self.count)
            .expect("the count is an invariant integer")
    }

    /// Turns the conditions into facts, given the root's count.
    fn settle(&mut self, form: &mut Form) -> Result<(), Reason> {
        let count = self.count(form);
        self.close(form, Level::ROOT, &count)?;
        std::mem::take(&mut self.conditions)
            .into_iter()
            .try_for_each(|c| self.fact(form, c.value.base))
    }

    /// The code of the guard. It declines unless the loop's own exit, times `weight`, is at least
    /// `fewest` iterations away and less than `below`, and rounds the count down to a multiple of the power of two `step`.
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
        // What is left to test comes after the test of the count, which may imply it.
        let spares: Vec<_> = self
            .limits
            .iter()
            .map(|&limit| form.exprs.offset(limit, -step))
            .collect();
        let mut pending = self.facts.split_off(self.tested_facts);
        pending.retain(|&fact| !spares.iter().any(|&spare| self.at_most(form, spare, fact)));
        self.facts.extend(pending);
        let limits: Vec<_> = self
            .limits
            .iter()
            .map(|&limit| form.invariant(limit))
            .collect();
        let least = limits[1..].iter().fold(limits[0], |least, &limit| {
            form.binary(Opcode::Smin, least, limit)
        });
        let count = form.binary_imm(Opcode::Band, least, -step);
        form.define(self.originals, count);
        let work = form.binary(Opcode::Imul, limits[0], weight);
        // A limit that is small by itself is no sign of a short loop.
        let fewest = if form.range(work).hi < 2 * i128::from(fewest) {
            step
        } else {
            fewest.max(step)
        };
        let at_least = |form: &mut Form, value, bound| {
            let cond = form.compare_imm(IntCC::SignedGreaterThanOrEqual, value, bound);
            decline_unless(form, cond, true)
        };
        // Short loops leave by the very first test, unless it needs a load.
        let mut loads = false;
        form.reach(work, &mut NodeSet::default(), &mut |n| {
            loads |= *form.def(n) == Def::Result
        });
        let at = if loads { self.items.len() } else { 0 };
        let division = self.divisions.iter().find(|d| d.0 == self.limits[0]);
        let is_exact = least == work && division.is_none();
        let first = match below {
            // A short loop should not wait for a division to learn that it is short.
            None if let Some(&(_, total, fall)) = division => {
                let needed = form.binary_imm(
                    Opcode::Imul,
                    fall,
                    if form.as_const(weight) == Some(1) {
                        fewest
                    } else {
                        1
                    },
                );
                let enough = form.compare(IntCC::SignedGreaterThanOrEqual, total, needed);
                decline_unless(form, enough, true)?
            }
            None => at_least(form, work, fewest)?,
            Some(below) => {
                let spare = form.binary_imm(Opcode::Isub, work, fewest);
                let between = form.compare_imm(IntCC::UnsignedLessThan, spare, below - fewest);
                decline_unless(form, between, true)?
            }
        };
        self.items.splice(at..at, first);
        if !is_exact {
            self.items.extend(at_least(form, least, step)?);
        }
        self.flush(form)?;
        Ok(self.items)
    }
}
