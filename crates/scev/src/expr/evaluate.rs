//! The concrete value of an expression, against which predictions are tested.

use cranelift_codegen::ir::Value;

use super::{Cond, Expr, Exprs, Kind};
use crate::{Loop, int};

/// An unknown whose value an evaluation asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Leaf {
    /// What this SSA value was last given.
    Value(Value),
    /// A symbol of the client's.
    Symbol(u32),
    /// How many back edges this loop has taken since it was last entered.
    Iteration(Loop),
}

impl Exprs {
    /// The value of `e`, sign-extended. Only the low bits of what `leaf` returns count.
    ///
    /// `None` if `leaf` returns that, or `e` is oversized.
    pub fn evaluate(&self, e: Expr, leaf: &dyn Fn(Leaf) -> Option<i64>) -> Option<i64> {
        if self.is_oversized(e) {
            return None;
        }
        let ty = self.ty(e);
        let signed = |x| self.evaluate(x, leaf);
        let unsigned = |x| Some(int::unsigned(self.ty(x), signed(x)?));
        let value = match self.kind(e) {
            Kind::Const(c) => c,
            Kind::Value(value) => leaf(Leaf::Value(value))?,
            Kind::Symbol(id) => leaf(Leaf::Symbol(id))?,
            Kind::Iteration(l) => leaf(Leaf::Iteration(l))?,
            Kind::Sum { constant, terms } => terms.iter().try_fold(constant, |sum, &(c, m)| {
                Some(sum.wrapping_add(c.wrapping_mul(signed(m)?)))
            })?,
            Kind::Product(factors) => factors
                .iter()
                .try_fold(1i64, |product, &f| Some(product.wrapping_mul(signed(f)?)))?,
            Kind::Zext(x) => unsigned(x)? as i64,
            Kind::Sext(x) | Kind::Trunc(x) => signed(x)?,
            Kind::Binary(op, a, b) => {
                let (a, b) = (signed(a)?, signed(b)?);
                op.apply(ty, a, b).or_else(|| op.apply(ty, a, 1))?
            }
            Kind::Clz(x) => int::leading_zeros(ty, signed(x)?).into(),
            Kind::Ctz(x) => int::trailing_zeros(ty, signed(x)?).into(),
            Kind::Select {
                cond,
                then,
                otherwise,
            } => signed(if self.evaluate_cond(cond, leaf)? {
                then
            } else {
                otherwise
            })?,
            Kind::Choose(n, k) => int::choose(unsigned(n)?, k),
            Kind::Geometric {
                op,
                start,
                by,
                times,
            } => op.apply(ty, signed(start)?, signed(by)?, unsigned(times)?)?,
        };
        Some(int::wrap(ty, value))
    }

    /// The value of `e`, zero-extended, as a trip count is read.
    pub fn evaluate_unsigned(&self, e: Expr, leaf: &dyn Fn(Leaf) -> Option<i64>) -> Option<u64> {
        Some(int::unsigned(self.ty(e), self.evaluate(e, leaf)?))
    }

    /// Whether `cond` holds.
    pub fn evaluate_cond(&self, cond: Cond, leaf: &dyn Fn(Leaf) -> Option<i64>) -> Option<bool> {
        Some(int::compare(
            cond.cc,
            self.evaluate(cond.lhs, leaf)?,
            self.evaluate(cond.rhs, leaf)?,
        ))
    }
}
