//! Counts for recurrences and limits that are all constants.

use cranelift_codegen::ir::condcodes::IntCC;

use super::NoCount;
use super::solver::Solver;
use crate::analysis::Affine;
use crate::facts::Range;
use crate::{Cond, Expr, int};

impl Solver<'_> {
    /// An ordering of an affine recurrence, however often it wraps first.
    pub(super) fn ordered_constants(
        &mut self,
        stay: Cond,
        affine: Affine,
    ) -> Option<Result<Expr, NoCount>> {
        let exprs = &mut *self.known.exprs;
        let (ty, step) = (exprs.ty(affine.e), exprs.as_unsigned(affine.step)?);
        let (start, limit) = (exprs.as_const(affine.start)?, exprs.as_const(stay.rhs)?);
        if !int::compare(stay.cc, start, limit) {
            return Some(Ok(exprs.constant(ty, 0)));
        }
        let (min, max) = Range::limits(ty, stay.is_signed());
        let (limit, margin) = (
            int::read(ty, limit, stay.is_signed()),
            i128::from(!stay.is_strict()),
        );
        let (low, high) = if stay.is_less() {
            (limit + margin, max)
        } else {
            (min, limit - margin)
        };
        let modulus = 1i128 << ty.bits();
        let from_start = |x: i128| (x - i128::from(start)).rem_euclid(modulus) as u128;
        let count = (low <= high).then(|| {
            first_multiple_in(
                step.into(),
                modulus as u128,
                from_start(low),
                from_start(high),
            )
        });
        Some(
            count
                .flatten()
                .map(|n| exprs.constant(ty, n as i64))
                .ok_or(NoCount::NeverTaken),
        )
    }

    /// A polynomial that only ever moves toward its limit, found by bisection over the integers.
    pub(super) fn polynomial(&mut self, stay: Cond) -> Option<Expr> {
        let exprs = &mut *self.known.exprs;
        let (ty, limit) = (exprs.ty(stay.lhs), exprs.as_const(stay.rhs)?);
        let operands: Vec<i64> = exprs
            .coefficients(stay.lhs, self.l)?
            .iter()
            .map(|&e| exprs.as_const(e))
            .collect::<Option<_>>()?;
        let (&start, steps) = operands.split_first()?;
        let rises = steps.iter().all(|&step| step >= 0);
        if stay.cc == IntCC::Equal || !(rises || steps.iter().all(|&step| step <= 0)) {
            return None;
        }
        let sign = if rises { 1 } else { -1 };
        let travel = |n: u64| {
            let mut terms = (1..).zip(steps).filter(|term| *term.1 != 0);
            terms.try_fold(0i128, |sum, (k, &step)| {
                sum.checked_add(
                    int::exact_choose(n.into(), k)?.checked_mul(sign * i128::from(step))?,
                )
            })
        };
        // The test first fails once it has travelled `near`, unless it is then beyond `far`.
        let (near, far) = if stay.is_equality() {
            let distance =
                (sign * (i128::from(limit) - i128::from(start))).rem_euclid(1 << ty.bits());
            (distance, distance)
        } else if stay.is_less() == rises {
            let ((min, max), read) = (Range::limits(ty, stay.is_signed()), |x| {
                int::read(ty, x, stay.is_signed())
            });
            (
                sign * (read(limit) - read(start)) + i128::from(!stay.is_strict()),
                sign * (if rises { max } else { min } - read(start)),
            )
        } else {
            return None;
        };
        let (mut low, mut high) = (0, int::umax(ty));
        while low < high {
            let middle = low + (high - low) / 2;
            (low, high) = if travel(middle).is_some_and(|t| t < near) {
                (middle + 1, high)
            } else {
                (low, middle)
            };
        }
        (near..=far)
            .contains(&travel(low)?)
            .then(|| exprs.constant(ty, low as i64))
    }
}

/// The least n for which `n * step mod modulus` is in `low..=high`, where
/// `0 < low <= high < modulus <= 2^64`. It recurses as Euclid's algorithm does.
fn first_multiple_in(step: u128, modulus: u128, low: u128, high: u128) -> Option<u128> {
    if step == 0 {
        return None;
    }
    let direct = low.div_ceil(step);
    if direct * step <= high {
        return Some(direct);
    }
    // The interval lies between two multiples of `step`. After k wraps it holds one exactly when
    // `k * modulus mod step` is in its mirror image, which is a smaller problem of the same kind.
    let wraps = first_multiple_in(modulus % step, step, step - high % step, step - low % step)?;
    Some((low + wraps * modulus).div_ceil(step))
}
