//! Counts for geometric recurrences. Each comes down to the number of digits of a quotient.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

use super::NoCount;
use super::solver::{Otherwise, Solver};
use crate::facts::Range;
use crate::{BinOp, Cond, Expr, Kind, Scaling, int};

impl Solver<'_> {
    /// `None` if `stay` is not a geometric recurrence with a constant ratio against an invariant.
    pub(super) fn geometric(&mut self, stay: Cond) -> Option<Result<Expr, NoCount>> {
        let (i, zero) = (
            self.known.exprs.iteration(I64, self.l),
            self.known.exprs.constant(I64, 0),
        );
        let exprs = &*self.known.exprs;
        let (_, monomial) = exprs
            .terms(stay.lhs)
            .find(|term| !self.is_invariant(term.1))?;
        let (op, by) =
            exprs
                .factors(monomial)
                .iter()
                .find_map(|&factor| match exprs.kind(factor) {
                    Kind::Geometric { op, by, times, .. } if times == i => Some((op, by)),
                    _ => None,
                })?;
        let (ty, constant) = (exprs.ty(by), exprs.as_unsigned(by)?);
        let start = self.known.exprs.at_iteration(stay.lhs, self.l, zero)?;
        if self.known.exprs.geometric(op, start, by, i) != stay.lhs || !self.is_invariant(stay.rhs)
        {
            return None;
        }
        let ratio = match op {
            Scaling::Mul if stay.is_equality() => {
                return self.shifted_out(stay, start, constant).map(Ok);
            }
            Scaling::Mul | Scaling::Udiv => constant,
            Scaling::Ushr | Scaling::Sshr => 1 << (constant % u64::from(ty.bits())),
        };
        let until_zero =
            stay.cc == IntCC::NotEqual && self.known.exprs.as_const(stay.rhs) == Some(0);
        let stay = if until_zero {
            Cond::new(IntCC::UnsignedGreaterThan, stay.lhs, stay.rhs)
        } else {
            stay
        };
        if ratio < 2 || stay.is_equality() || stay.is_less() != (op == Scaling::Mul) {
            return None;
        }
        let quotient = if op == Scaling::Mul {
            self.growing(stay, start, ratio)
        } else {
            self.shrinking(stay, start, op)
        };
        Some(quotient.map(|quotient| self.digits(quotient, ratio)))
    }

    /// `x != 0; x *= ratio`: each step adds the ratio's trailing zeros to those of `x`.
    fn shifted_out(&mut self, stay: Cond, start: Expr, ratio: u64) -> Option<Expr> {
        let exprs = &mut *self.known.exprs;
        let ty = exprs.ty(start);
        let twos = i64::from(int::trailing_zeros(ty, ratio as i64));
        if stay.cc != IntCC::NotEqual || exprs.as_const(stay.rhs) != Some(0) || twos == 0 {
            return None;
        }
        let zeros = exprs.ctz(start);
        let rounded = exprs.sum(ty, i64::from(ty.bits()) + twos - 1, [(-1, zeros)]);
        Some(exprs.with_constant(BinOp::Udiv, rounded, twos))
    }

    /// `x <= last; x *= ratio` passes on iteration j exactly when `last / start >= ratio^j`.
    fn growing(&mut self, stay: Cond, start: Expr, ratio: u64) -> Result<Expr, NoCount> {
        let (ty, signed, margin) = (
            self.known.exprs.ty(start),
            stay.is_signed(),
            i64::from(stay.is_strict()),
        );
        let one = self.known.exprs.constant(ty, 1);
        let largest = (Range::limits(ty, signed).1 / i128::from(ratio)) as i64;
        let largest = self.known.exprs.constant(ty, largest.wrapping_add(margin));
        self.require(Cond::at_most(signed, one, start), Otherwise::Unknown)
            .map_err(|_| NoCount::NoFormula)?;
        self.require(Cond::at_most(signed, stay.rhs, largest), Otherwise::Unknown)?;
        let divisor = self.divisor(start);
        let limit = self
            .known
            .exprs
            .with_constant(BinOp::max(signed), stay.rhs, margin);
        let last = self.known.exprs.offset(limit, -margin);
        Ok(self.known.exprs.udiv(last, divisor))
    }

    /// `x >= least; x /= ratio` passes on iteration j exactly when `start / least >= ratio^j`.
    fn shrinking(&mut self, stay: Cond, mut start: Expr, op: Scaling) -> Result<Expr, NoCount> {
        let (ty, signed) = (self.known.exprs.ty(start), stay.is_signed());
        let least = self.known.exprs.offset(stay.rhs, stay.is_strict().into());
        let (zero, one) = (
            self.known.exprs.constant(ty, 0),
            self.known.exprs.constant(ty, 1),
        );
        self.require(Cond::at_most(signed, one, least), Otherwise::Unknown)
            .map_err(|_| NoCount::NoFormula)?;
        if signed {
            start = self.known.exprs.smax(start, zero);
        } else if op == Scaling::Sshr {
            self.require(
                Cond::at_most(true, zero, start).swapped(),
                Otherwise::Unknown,
            )
            .map_err(|_| NoCount::NoFormula)?;
        }
        let divisor = self.divisor(least);
        Ok(self.known.exprs.udiv(start, divisor))
    }

    /// How many digits `x` has in base `ratio`; none for 0.
    fn digits(&mut self, x: Expr, ratio: u64) -> Expr {
        let exprs = &mut *self.known.exprs;
        let ty = exprs.ty(x);
        if ratio.is_power_of_two() {
            let (zeros, twos) = (exprs.clz(x), i64::from(ratio.ilog2()));
            let rounded = exprs.sum(ty, i64::from(ty.bits()) + twos - 1, [(-1, zeros)]);
            return exprs.with_constant(BinOp::Udiv, rounded, twos);
        }
        let powers = std::iter::successors(Some(1u64), |power| {
            power
                .checked_mul(ratio)
                .filter(|&next| next <= int::umax(ty))
        });
        let reached: Vec<_> = powers
            .map(|power| {
                let power = exprs.constant(ty, power as i64);
                (1, exprs.boolean(ty, Cond::at_most(false, power, x)))
            })
            .collect();
        exprs.sum(ty, 0, reached)
    }
}
