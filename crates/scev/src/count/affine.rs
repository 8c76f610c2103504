//! Counts for a test on `{start,+,step}`.
//!
//! CLIF addition wraps, so the absence of overflow is proved or stated as an assumption.

use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::IntCC;

use super::NoCount;
use super::solver::{Otherwise, Solver};
use crate::analysis::Affine;
use crate::facts::Range;
use crate::{BinOp, Cond, Expr, Exprs, int};

/// The direction in which a test's left side must move to fail it, so that one formula serves
/// all eight orderings. Comments speak of `i < limit`.
#[derive(Clone, Copy)]
struct Axis {
    ty: Type,
    signed: bool,
    rises: bool,
}

impl Axis {
    fn of(exprs: &Exprs, stay: Cond) -> Self {
        Self {
            ty: exprs.ty(stay.lhs),
            signed: stay.is_signed(),
            rises: stay.is_less(),
        }
    }

    fn reversed(self) -> Self {
        Self {
            rises: !self.rises,
            ..self
        }
    }

    fn sign(self) -> i64 {
        if self.rises { 1 } else { -1 }
    }

    /// The last value of the type.
    fn end(self, exprs: &mut Exprs) -> Expr {
        let (min, max) = Range::limits(self.ty, self.signed);
        exprs.constant(self.ty, if self.rises { max } else { min } as i64)
    }

    fn distance(self, exprs: &mut Exprs, from: Expr, to: Expr) -> Expr {
        exprs.sum(self.ty, 0, [(self.sign(), to), (-self.sign(), from)])
    }

    fn not_past(self, a: Expr, b: Expr) -> Cond {
        if self.rises {
            Cond::at_most(self.signed, a, b)
        } else {
            Cond::at_most(self.signed, b, a).swapped()
        }
    }

    /// That a step of `speed`, from any value that passes `stay`, ends inside the type.
    fn has_room(self, exprs: &mut Exprs, stay: Cond, speed: Expr) -> Cond {
        let end = self.end(exprs);
        let last = exprs.sum(
            self.ty,
            self.sign() * i64::from(stay.is_strict()),
            [(1, end), (-self.sign(), speed)],
        );
        self.not_past(stay.rhs, last)
    }

    /// That `step` moves this way.
    fn is_followed_by(self, exprs: &mut Exprs, step: Expr) -> Cond {
        let cc = if self.rises {
            IntCC::SignedGreaterThan
        } else {
            IntCC::SignedLessThan
        };
        Cond::new(cc, step, exprs.constant(self.ty, 0))
    }
}

impl Solver<'_> {
    /// `==` or `!=`, where `difference` is the left side less the right.
    pub(super) fn equality(&mut self, stay: Cond, difference: Affine) -> Result<Expr, NoCount> {
        let Affine { start, step, .. } = difference;
        let ty = self.known.exprs.ty(start);
        let moves = self.known.exprs.truth(step);
        if stay.cc == IntCC::Equal {
            self.require(moves, Otherwise::Unknown)
                .map_err(|_| NoCount::NoFormula)?;
            let at_first = self.known.exprs.truth(start).negated();
            return Ok(self.known.exprs.boolean(ty, at_first));
        }
        let rises = self.known.range(step).bounds(true).1 > 0;
        let sign = if rises { 1 } else { -1 };
        let (distance, speed) = (
            self.known.exprs.scale(start, -sign),
            self.known.exprs.scale(step, sign),
        );
        let Some(speed) = self.known.exprs.as_unsigned(speed) else {
            // A whole number of steps reaches zero without wrapping, so no earlier step did.
            let divisor = self.divisor(speed);
            let remainder = self.known.exprs.urem(distance, divisor);
            let divides = self.known.exprs.truth(remainder).negated();
            for needed in [moves, divides] {
                self.require(needed, Otherwise::Unknown)
                    .map_err(|_| NoCount::NoFormula)?;
            }
            return Ok(self.known.exprs.udiv(distance, divisor));
        };
        // speed * n = distance (mod 2^w) is solvable exactly when the twos of `speed` divide
        // `distance`. Without them, the rest of `speed` has an inverse.
        let twos = speed.trailing_zeros();
        let remainder = self.known.exprs.keep_low_bits(distance, twos);
        let divides = self.known.exprs.truth(remainder).negated();
        self.require(divides, Otherwise::Never)?;
        let exprs = &mut *self.known.exprs;
        let halved = exprs.with_constant(BinOp::Udiv, distance, 1 << twos);
        let count = exprs.scale(halved, int::inverse((speed >> twos) as i64));
        let count = exprs.keep_low_bits(count, ty.bits() - twos);
        let count = self.known.simplify(count);
        if speed.is_power_of_two()
            && self.is_invariant(stay.rhs)
            && let Some(affine) = self.as_affine(stay.lhs)
        {
            for signed in [false, true] {
                if self
                    .known
                    .holds(Axis { ty, signed, rises }.not_past(affine.start, stay.rhs))
                {
                    self.note_induction(affine, signed, rises, count);
                }
            }
        }
        Ok(count)
    }

    /// An ordering of `affine`, the left side of `stay`, against an invariant.
    pub(super) fn ordered(&mut self, stay: Cond, affine: Affine) -> Result<Expr, NoCount> {
        if let Some(count) = self.ordered_constants(stay, affine) {
            return count;
        }
        let axis = Axis::of(self.known.exprs, stay);
        let away = axis
            .reversed()
            .is_followed_by(self.known.exprs, affine.step);
        if self.known.holds(away) {
            return self.receding(stay, affine, axis);
        }
        let toward = axis.is_followed_by(self.known.exprs, affine.step);
        self.require(toward, Otherwise::Unknown)
            .map_err(|_| NoCount::NoFormula)?;
        let count = self.approaching(stay, affine, axis)?;
        let count = self.known.simplify(count);
        self.note_induction(affine, axis.signed, axis.rises, count);
        Ok(count)
    }

    /// `i < limit` with `i` rising. No value that passes exceeds the limit, so only the last step
    /// can wrap. If it does not, the count is the distance to the limit in steps, rounded up.
    fn approaching(&mut self, stay: Cond, affine: Affine, axis: Axis) -> Result<Expr, NoCount> {
        let speed = self.known.exprs.scale(affine.step, axis.sign());
        let rounding_fits = self.require_last_step_fits(stay, affine.start, speed, axis)?;
        let exprs = &mut *self.known.exprs;
        let limit = exprs.offset(stay.rhs, axis.sign() * i64::from(!stay.is_strict()));
        let further = if axis.rises {
            BinOp::max(axis.signed)
        } else {
            BinOp::min(axis.signed)
        };
        let end = exprs.binary(further, limit, affine.start);
        let distance = axis.distance(exprs, affine.start, end);

        let (from, to) = (
            self.known.range(affine.start).bounds(axis.signed),
            self.known.range(limit).bounds(axis.signed),
        );
        let longest = if axis.rises {
            to.1 - from.0
        } else {
            from.1 - to.0
        };
        let slowest = self.known.range(speed).bounds(false).0.max(1);
        self.bound = Some((longest.max(0) as u64).div_ceil(slowest as u64));

        let divisor = self.divisor(speed);
        let exprs = &mut *self.known.exprs;
        if rounding_fits {
            let rounded = exprs.sum(axis.ty, -1, [(1, distance), (1, speed)]);
            return Ok(exprs.udiv(rounded, divisor));
        }
        let first = exprs.with_constant(BinOp::Umin, distance, 1);
        let rest = exprs.sub(distance, first);
        let rest = exprs.udiv(rest, divisor);
        Ok(exprs.add(first, rest))
    }

    /// Returns whether `distance + speed - 1` is then known to fit in the type as well.
    fn require_last_step_fits(
        &mut self,
        stay: Cond,
        start: Expr,
        speed: Expr,
        axis: Axis,
    ) -> Result<bool, NoCount> {
        let has_room = axis.has_room(self.known.exprs, stay, speed);
        if self.known.holds(has_room) {
            return Ok(true);
        }
        let exprs = &mut *self.known.exprs;
        let twos = exprs.exact_log2(speed);
        let to_limit = exprs.sub(stay.rhs, start);
        if stay.is_strict() && twos.is_some_and(|twos| exprs.trailing_zeros(to_limit) >= twos) {
            return Ok(true);
        }
        // The exact condition is that the last value before the wrap fails the test. A step of
        // 2^k meets the same values after wrapping, so then the loop goes on for ever.
        let end = axis.end(exprs);
        let to_end = axis.distance(exprs, start, end);
        let spare = exprs.urem(to_end, speed);
        if exprs.as_const(spare).is_none() {
            return self.require(has_room, Otherwise::Unknown).map(|()| true);
        }
        let last = exprs.sum(axis.ty, 0, [(1, end), (-axis.sign(), spare)]);
        let otherwise = if twos.is_some() {
            Otherwise::Never
        } else {
            Otherwise::Unknown
        };
        self.require(
            Cond::new(stay.cc, last, stay.rhs).negated().swapped(),
            otherwise,
        )?;
        Ok(twos.is_some())
    }

    /// `i < limit` with `i` falling, as in the bounds check of a reversed index. If the first
    /// test passes, so do all until `i` wraps to the far end of the type.
    fn receding(&mut self, stay: Cond, affine: Affine, axis: Axis) -> Result<Expr, NoCount> {
        let speed = self.known.exprs.scale(affine.step, -axis.sign());
        let divisor = self.divisor(speed);
        let exprs = &mut *self.known.exprs;
        let bottom = axis.reversed().end(exprs);
        let room = axis.distance(exprs, bottom, affine.start);
        let steps = exprs.udiv(room, divisor);
        let count = exprs.offset(steps, 1);
        let travel = exprs.mul(count, affine.step);
        let landing = exprs.add(affine.start, travel);
        let fails_after_wrap = match exprs.as_const(landing) {
            Some(_) => Cond::new(stay.cc, landing, stay.rhs).negated().swapped(),
            None => axis.has_room(exprs, stay, speed),
        };
        self.require(fails_after_wrap, Otherwise::Unknown)?;
        let zero = self.known.exprs.constant(axis.ty, 0);
        Ok(self
            .known
            .exprs
            .select(Cond::new(stay.cc, affine.start, stay.rhs), count, zero))
    }

    /// `i < j` with `i` rising and `j` falling. Each stays on its side of the other's start.
    pub(super) fn converging(&mut self, stay: Cond, left: Affine) -> Result<Expr, NoCount> {
        let right = self.as_affine(stay.rhs).ok_or(NoCount::NoFormula)?;
        let first = Cond::new(stay.cc, left.start, right.start);
        let axis = Axis::of(self.known.exprs, stay);
        for (axis, test, step) in [
            (axis, first, left.step),
            (axis.reversed(), first.swapped(), right.step),
        ] {
            let toward = axis.is_followed_by(self.known.exprs, step);
            self.require(toward, Otherwise::Unknown)
                .map_err(|_| NoCount::NoFormula)?;
            let speed = self.known.exprs.scale(step, axis.sign());
            let has_room = axis.has_room(self.known.exprs, test, speed);
            self.require(has_room, Otherwise::Unknown)?;
        }
        let speed = axis.distance(self.known.exprs, right.step, left.step);
        let divisor = self.divisor(speed);
        let exprs = &mut *self.known.exprs;
        let gap = axis.distance(exprs, left.start, right.start);
        let slack = exprs.offset(gap, -i64::from(stay.is_strict()));
        let steps = exprs.udiv(slack, divisor);
        let (count, zero) = (exprs.offset(steps, 1), exprs.constant(axis.ty, 0));
        Ok(exprs.select(first, count, zero))
    }

    /// `speed`, which is not 0 where the count is used, made safe to divide by everywhere.
    pub(super) fn divisor(&mut self, speed: Expr) -> Expr {
        self.known.exprs.with_constant(BinOp::Umax, speed, 1)
    }
}
