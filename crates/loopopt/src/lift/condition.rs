//! Hands the conditions of exits and checks to the guard.

use super::Lifter;
use crate::Transform;
use crate::form::{Affine, Form, Imm, Node};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use smallvec::{SmallVec, smallvec};

/// The operand that has to be the lesser for `cond != 0` to be `want`, if that is an unsigned
/// inequality, as a bounds check is.
fn checked_index(form: &Form, cond: Node, want: bool) -> Option<Node> {
    use IntCC::*;
    let (cc, a, b) = form.comparison(cond)?;
    match if want { cc } else { cc.complement() } {
        UnsignedLessThan | UnsignedLessThanOrEqual => Some(a),
        UnsignedGreaterThan | UnsignedGreaterThanOrEqual => Some(b),
        _ => None,
    }
}

impl Lifter<'_, '_> {
    /// The comparison that holds when `cond != 0` equals `want`.
    pub(super) fn affine_comparison(
        &mut self,
        cond: Node,
        want: bool,
    ) -> Option<(IntCC, Affine, Affine)> {
        let form = &mut self.nest.form;
        let (cc, a, b) = match form.comparison(cond) {
            Some(comparison) => comparison,
            None => (
                IntCC::NotEqual,
                cond,
                form.affine(cond).map(|_| form.int(form.ty(cond), 0))?,
            ),
        };
        Some((
            if want { cc } else { cc.complement() },
            form.affine(a)?,
            form.affine(b)?,
        ))
    }

    /// Like [`Lifter::margin`], for a counted exit. In a case of a fusion the count is known, and
    /// this is only the wrapping difference of two integers that have to meet.
    pub(super) fn exit_margin(&mut self, cond: Node, want: bool) -> Option<(Affine, bool)> {
        if self.fusion.is_none() {
            return self.margin(cond, want);
        }
        let (cc, a, b) = self.affine_comparison(cond, want)?;
        (cc == IntCC::NotEqual).then(|| (b.sub(&mut self.nest.form.exprs, &a), true))
    }

    /// The margin by which `cond != 0` equals `want`, and whether it comes from a `!=`.
    pub(super) fn margin(&mut self, cond: Node, want: bool) -> Option<(Affine, bool)> {
        let (cc, a, b) = self.affine_comparison(cond, want)?;
        let mark = self.nest.guard.mark();
        let margin = self.nest.guard.margin(&mut self.nest.form, cc, &a, &b);
        if margin.is_none() {
            self.nest.guard.rollback(mark);
        }
        margin.map(|margin| (margin, cc == IntCC::NotEqual))
    }

    /// Makes the guard prove what it can of `cond != 0` being `want`, and returns the other
    /// conjuncts. `is_check` says that the loop fails otherwise.
    pub(super) fn unproved(
        &mut self,
        cond: Node,
        want: bool,
        is_check: bool,
    ) -> SmallVec<[(Node, bool); 2]> {
        let mut rest = SmallVec::new();
        for (cond, want) in self.conjuncts(cond, want) {
            let form = &self.nest.form;
            let index = is_check.then(|| checked_index(form, cond, want)).flatten();
            let is_bound = index.is_some();
            let flag = form
                .as_op(cond)
                .filter(|op| op.imm == Imm::Nth(1) && !want)
                .cloned();
            let invariant = form.varies(cond) == 0;
            let mut proved = !is_check || self.removes_checks();
            if form.as_const(cond).is_some_and(|c| (c != 0) == want) {
                continue;
            } else if proved
                && is_bound
                && self.options.unroll_root
                && let Some((margin, _)) = self.margin(cond, want)
            {
                self.nest.guard.require(&self.nest.form, margin);
            } else if proved && invariant && self.nest.form.as_const(cond).is_none() {
                self.nest.guard.test(cond, want);
            } else if let Some(op) = flag.filter(|_| self.removes_checks()) {
                proved = self.no_overflow(op.opcode, &op.args);
            } else if proved
                && !invariant
                && let Some((margin, _)) = self.margin(cond, want)
            {
                if is_check {
                    self.nest.guard.require(&self.nest.form, margin)
                } else {
                    self.nest.guard.require_exit(margin)
                }
            } else {
                proved = false;
            }
            if invariant || !proved {
                match index {
                    Some(index) => self.indices.push(index),
                    None => self.deciders.push(cond),
                }
            }
            if !proved {
                rest.push((cond, want));
            } else if is_check {
                self.nest.transforms.insert(Transform::RemoveChecks);
            }
        }
        rest
    }

    /// Conditions that all have to be as wanted for `cond != 0` to be `want`.
    pub(super) fn conjuncts(&self, cond: Node, want: bool) -> SmallVec<[(Node, bool); 2]> {
        let form = &self.nest.form;
        let (mut parts, mut work): (SmallVec<[_; 2]>, SmallVec<[_; 4]>) =
            (SmallVec::new(), smallvec![cond]);
        while let Some(cond) = work.pop() {
            let cond = form.condition(cond);
            // A flag that is compared with zero is a condition by itself.
            if let Some((cc @ (IntCC::Equal | IntCC::NotEqual), flag, zero)) = form.comparison(cond)
                && form.as_const(zero) == Some(0)
                && form
                    .as_op(form.condition(flag))
                    .is_some_and(|op| op.imm == Imm::Nth(1))
            {
                parts.push((form.condition(flag), want == (cc == IntCC::NotEqual)));
                continue;
            }
            match form.args_of(cond, if want { Opcode::Band } else { Opcode::Bor }) {
                Some([a, b])
                    if form.is_bool(a) && form.is_bool(b) && parts.len() + work.len() < 8 =>
                {
                    work.extend([b, a])
                }
                _ => parts.push((cond, want)),
            }
        }
        parts
    }
}
