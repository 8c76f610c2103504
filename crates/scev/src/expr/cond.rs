//! Comparisons, and the selects that they decide.

use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I64;

use super::polynomial::Terms;
use super::{BinOp, Expr, Exprs, Kind};
use crate::int;

/// The deepest later form of a wrap-around that is compared with its first value.
const MAX_WRAP_AROUND_DEPTH: u8 = 10;

/// A comparison of two expressions of one type: a fact, an assumption or the test of a select.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cond {
    /// How they are compared.
    pub cc: IntCC,
    /// The left operand.
    pub lhs: Expr,
    /// The right operand.
    pub rhs: Expr,
}

impl Cond {
    /// `lhs cc rhs`.
    pub fn new(cc: IntCC, lhs: Expr, rhs: Expr) -> Self {
        Self { cc, lhs, rhs }
    }

    /// The comparison that holds exactly when this one does not.
    pub fn negated(self) -> Self {
        Self::new(self.cc.complement(), self.lhs, self.rhs)
    }

    /// The same comparison with its operands exchanged.
    pub fn swapped(self) -> Self {
        Self::new(self.cc.swap_args(), self.rhs, self.lhs)
    }

    /// This comparison if `holds`, else its negation.
    pub fn with_outcome(self, holds: bool) -> Self {
        if holds { self } else { self.negated() }
    }

    /// `a <= b`.
    pub(crate) fn at_most(signed: bool, a: Expr, b: Expr) -> Self {
        let cc = if signed {
            IntCC::SignedLessThanOrEqual
        } else {
            IntCC::UnsignedLessThanOrEqual
        };
        Self::new(cc, a, b)
    }

    pub(crate) fn is_signed(self) -> bool {
        self.cc != self.cc.unsigned()
    }

    pub(crate) fn is_equality(self) -> bool {
        matches!(self.cc, IntCC::Equal | IntCC::NotEqual)
    }

    /// Whether it fails on equal operands.
    pub(crate) fn is_strict(self) -> bool {
        !int::compare(self.cc, 0, 0)
    }

    /// Whether it holds when the left operand is the smaller.
    pub(crate) fn is_less(self) -> bool {
        int::compare(self.cc, 0, 1)
    }
}

impl Exprs {
    /// The comparison that holds when `e` is not zero, as `brif` and `trapnz` test it.
    pub fn truth(&mut self, e: Expr) -> Cond {
        let zero = self.constant(self.ty(e), 0);
        self.normalize(Cond::new(IntCC::NotEqual, e, zero))
    }

    /// 1 where `cond` holds, else 0.
    pub fn boolean(&mut self, ty: Type, cond: Cond) -> Expr {
        let (one, zero) = (self.constant(ty, 1), self.constant(ty, 0));
        self.select(cond, one, zero)
    }

    /// The outcome of `cond`, if the structure of its operands settles it.
    pub fn decide(&self, cond: Cond) -> Option<bool> {
        let Cond { cc, lhs, rhs } = cond;
        let ty = self.ty(lhs);
        match (self.as_const(lhs), self.as_const(rhs)) {
            (Some(a), Some(b)) => Some(int::compare(cc, a, b)),
            _ if lhs == rhs => Some(!cond.is_strict()),
            (Some(_), None) => self.decide(cond.swapped()),
            (None, Some(c)) if cond.is_equality() => {
                let differ = int::unsigned(ty, c) > self.structural_max(lhs)
                    || int::trailing_zeros(ty, c) < self.trailing_zeros(lhs);
                differ.then_some(cc == IntCC::NotEqual)
            }
            (None, Some(c)) => {
                let (low, high) = match self.leading_zeros(lhs) {
                    0 if cond.is_signed() => (int::smin(ty), int::smax(ty)),
                    _ => (0, int::wrap(ty, self.structural_max(lhs) as i64)),
                };
                let outcome = int::compare(cc, low, c);
                (outcome == int::compare(cc, high, c)).then_some(outcome)
            }
            _ if cond.is_equality() => self
                .constant_difference(lhs, rhs)
                .map(|_| cc == IntCC::NotEqual),
            _ => None,
        }
    }

    /// An equivalent comparison with any constant on the right, in the narrowest type, and
    /// without the 0 or 1 that an inner comparison was turned into.
    pub(crate) fn normalize(&mut self, mut cond: Cond) -> Cond {
        debug_assert_eq!(self.ty(cond.lhs), self.ty(cond.rhs));
        if self.as_const(cond.lhs).is_some() {
            cond = cond.swapped();
        }
        while let Some(simpler) = self.narrowed(cond).or_else(|| self.unwrapped(cond)) {
            cond = simpler;
        }
        cond
    }

    /// `then` where `cond` holds, else `otherwise`.
    pub fn select(&mut self, cond: Cond, then: Expr, otherwise: Expr) -> Expr {
        let ty = self.ty(then);
        debug_assert_eq!(self.ty(otherwise), ty);
        if then == otherwise {
            return then;
        }
        let narrow = self.normalize(cond);
        if let Some(holds) = self.decide(narrow) {
            return if holds { then } else { otherwise };
        }
        // The arms may be in terms of the operands as they were given, or as they were narrowed.
        let mut test = (narrow, then, otherwise);
        for cond in [cond, narrow] {
            if self.decide(cond).is_none() {
                test = self.canonical_test(cond, then, otherwise);
                if let Some(folded) = self.as_min_or_max(test.0, test.1, test.2) {
                    return folded;
                }
            }
        }
        let (cond, then, otherwise) = test;
        // A wrap-around is no exception if the later form gives the first value too.
        if self.tests_iteration(cond) && self.on_tested_iteration(otherwise, cond) == Some(then) {
            return otherwise;
        }
        // What both arms add stands outside, so that `c ? x + 1 : x` is seen as a step of `x`.
        let shared: Terms = self
            .terms(then)
            .filter(|&t| self.terms(otherwise).any(|u| t == u))
            .collect();
        if shared.is_empty() {
            return self.plain(
                ty,
                Kind::Select {
                    cond,
                    then,
                    otherwise,
                },
            );
        }
        let shared = self.sum(ty, 0, shared);
        let (then, otherwise) = (self.sub(then, shared), self.sub(otherwise, shared));
        let rest = self.select(cond, then, otherwise);
        self.add(shared, rest)
    }

    /// `cond` as the `and` (true) or the `or` (false) of two comparisons.
    pub(crate) fn as_junction(&mut self, cond: Cond) -> Option<(bool, [Cond; 2])> {
        let Kind::Select {
            cond: test,
            then,
            otherwise,
        } = self.kind(cond.lhs)
        else {
            return None;
        };
        let c = self.as_const(cond.rhs)?;
        let (picks_constant, constant, other) = match self.as_const(then) {
            Some(constant) => (test, constant, otherwise),
            None => (test.negated(), self.as_const(otherwise)?, then),
        };
        let outcome = int::compare(cond.cc, constant, c);
        let rest = self.normalize(Cond::new(cond.cc, other, cond.rhs));
        Some((!outcome, [picks_constant.with_outcome(outcome), rest]))
    }

    /// Whether `cond` picks out one iteration of a loop, as the test of a wrap-around does.
    pub(super) fn tests_iteration(&self, cond: Cond) -> bool {
        cond.cc == IntCC::Equal
            && self.ty(cond.lhs) == I64
            && matches!(self.kind(cond.lhs), Kind::Iteration(_))
            && self.as_const(cond.rhs).is_some()
    }

    fn on_tested_iteration(&mut self, e: Expr, cond: Cond) -> Option<Expr> {
        // Each wrap-around inside `e` asks this again, so the work can double with every level.
        let (l, _) = self
            .as_counter(cond.lhs)
            .filter(|_| self.nodes[e].depth <= MAX_WRAP_AROUND_DEPTH)?;
        self.at_iteration(e, l, cond.rhs)
    }

    /// Compares the operands of two like extensions, or of one and a constant that fits.
    fn narrowed(&mut self, cond: Cond) -> Option<Cond> {
        let (lhs, signed) = match self.kind(cond.lhs) {
            Kind::Zext(x) => (x, false),
            Kind::Sext(x) => (x, true),
            _ => return None,
        };
        let rhs = self.trunc(cond.rhs, self.ty(lhs));
        let cc = if signed { cond.cc } else { cond.cc.unsigned() };
        (self.extend(rhs, self.ty(cond.rhs), signed) == cond.rhs).then_some(Cond::new(cc, lhs, rhs))
    }

    /// Looks through a select of constants, and moves the constants of an equality to the right.
    fn unwrapped(&mut self, cond: Cond) -> Option<Cond> {
        let c = self.as_const(cond.rhs)?;
        match self.kind(cond.lhs) {
            Kind::Select {
                cond: inner,
                then,
                otherwise,
            } => {
                let if_true = int::compare(cond.cc, self.as_const(then)?, c);
                let if_false = int::compare(cond.cc, self.as_const(otherwise)?, c);
                (if_true != if_false).then_some(inner.with_outcome(if_true))
            }
            Kind::Sum {
                constant: 0,
                terms: &[(-1, x)],
            } if cond.is_equality() => Some(Cond::new(cond.cc, x, self.neg(cond.rhs))),
            Kind::Sum { constant, .. } if constant != 0 && cond.is_equality() => {
                let moved = constant.wrapping_neg();
                Some(Cond::new(
                    cond.cc,
                    self.offset(cond.lhs, moved),
                    self.offset(cond.rhs, moved),
                ))
            }
            _ => None,
        }
    }

    /// Restates an undecided select with `eq`, `slt` or `ult`, and any constant on the right.
    fn canonical_test(
        &mut self,
        mut cond: Cond,
        mut then: Expr,
        mut otherwise: Expr,
    ) -> (Cond, Expr, Expr) {
        if cond.is_strict() == cond.is_equality() {
            (cond, then, otherwise) = (cond.negated(), otherwise, then);
        }
        if cond.is_equality() {
            if self.rank(cond.lhs) > self.rank(cond.rhs) {
                cond = cond.swapped();
            }
            return (cond, then, otherwise);
        }
        if !cond.is_less() {
            cond = cond.swapped();
        }
        if self.as_const(cond.lhs).is_some() {
            // `c < x` is undecided, so `c + 1` does not wrap.
            cond = Cond::new(cond.cc, cond.rhs, self.offset(cond.lhs, 1));
            (then, otherwise) = (otherwise, then);
        }
        (cond, then, otherwise)
    }

    /// Recognises `a < b ? a + d : b + d` and its kin, given a canonical test.
    fn as_min_or_max(&mut self, cond: Cond, then: Expr, otherwise: Expr) -> Option<Expr> {
        let Cond { lhs, rhs, .. } = cond;
        if self.ty(lhs) != self.ty(then) || self.are_constants(then, otherwise) {
            return None;
        }
        let mut signed = cond.is_signed();
        let (gap, spread) = (self.sub(then, otherwise), self.sub(lhs, rhs));
        let mut limit = rhs;
        if cond.is_equality() {
            if gap == spread || gap == self.neg(spread) {
                return Some(otherwise);
            }
            // `x == 0` is `x < 1`.
            self.as_const(rhs).filter(|&c| c == 0)?;
            (limit, signed) = (self.offset(rhs, 1), false);
        }
        // Against a constant, `x < c` is also `x <= c - 1`.
        let inclusive = self.as_const(limit).map(|_| self.offset(limit, -1));
        for limit in [Some(limit), inclusive].into_iter().flatten() {
            let (op, chosen) = if gap == self.sub(lhs, limit) {
                (BinOp::min(signed), lhs)
            } else if gap == self.sub(limit, lhs) {
                (BinOp::max(signed), limit)
            } else {
                continue;
            };
            let (extreme, rest) = (self.binary(op, lhs, limit), self.sub(then, chosen));
            return Some(self.add(extreme, rest));
        }
        None
    }
}
