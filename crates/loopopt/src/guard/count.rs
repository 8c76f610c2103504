//! The root's count: the least of the limits that the falling conditions set.

use super::Guard;
use crate::Reason;
use crate::form::{Affine, Form, Node, Range};
use clif_scev::Expr;
use cranelift_codegen::ir::{Opcode, types};

/// A limit that takes a division at run time: `quotient` is `total / fall`.
#[derive(Clone, Copy)]
pub(super) struct Division {
    pub quotient: Expr,
    pub total: Node,
    pub fall: Node,
}

impl Guard {
    /// The root's count.
    pub fn count(&self, form: &mut Form) -> Affine {
        form.affine(self.count)
            .expect("the count is an invariant integer")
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
    pub(super) fn passes_by_division(
        &mut self,
        form: &mut Form,
        margin: Expr,
        fall: Expr,
    ) -> Result<Expr, Reason> {
        let total = form.exprs.add(margin, fall);
        let above_one = form.exprs.offset(fall, -1);
        self.fact(form, total)?;
        self.fact(form, above_one)?;
        let most = self.range(form, total).hi;
        let (total, fall) = (form.invariant(total), form.invariant(fall));
        // The division may run before the facts are tested, and must not trap there.
        let divisor = form.binary_imm(Opcode::Umax, fall, 1);
        let quotient = form.binary(Opcode::Udiv, total, divisor);
        let quotient = form.affine(quotient).ok_or(Reason::TooLarge)?.base;
        self.derive(form, quotient, Range::new(0, most));
        self.divisions.push(Division {
            quotient,
            total,
            fall,
        });
        Ok(quotient)
    }

    /// Bounds the root's count by `limit`.
    pub fn limit(&mut self, form: &mut Form, limit: Expr) {
        // The limits count the original's iterations.
        let limit = match self.copies {
            1 => limit,
            copies => {
                let margin = form.exprs.offset(limit, -copies);
                let whole = self.passes(form, margin, copies);
                whole.unwrap_or_else(|| form.exprs.constant(types::I64, 0))
            }
        };
        let least = self.range(form, limit).lo;
        let implies = |old| self.range(form, old).hi <= least || self.at_most(form, old, limit);
        if !self.limits.iter().copied().any(implies) {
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
}
