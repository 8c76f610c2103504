//! The folds that need facts, and the proofs that a recurrence does not wrap.

use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

use super::range::{self, Range};
use super::{FUEL, Knowledge};
use crate::analysis::Affine;
use crate::expr::{Factors, Terms};
use crate::{BinOp, Cond, Expr, Exprs, Kind, Loop};

impl Knowledge<'_> {
    pub fn simplify(&mut self, e: Expr) -> Expr {
        if self.exprs.is_oversized(e) {
            return e;
        }
        let mut operands: Factors = self.exprs.operands(e).collect();
        operands
            .iter_mut()
            .for_each(|operand| *operand = self.simplify(*operand));
        // A divisor that was forced safe stays so: the result may be computed outside this scope.
        if let Kind::Binary(op, a, b) = self.exprs.kind(e)
            && !self.exprs.division_can_trap(op, a, b)
            && self.exprs.division_can_trap(op, operands[0], operands[1])
        {
            operands[1] = b;
        }
        let rebuilt = self.exprs.with_operands(e, &operands);
        let folded = self.fold(rebuilt).unwrap_or(rebuilt);
        let adds_trap = self.exprs.can_trap(folded) && !self.exprs.can_trap(e);
        if adds_trap || self.exprs.is_oversized(folded) {
            e
        } else {
            folded
        }
    }

    fn fold(&mut self, e: Expr) -> Option<Expr> {
        let ty = self.exprs.ty(e);
        match self.exprs.kind(e) {
            Kind::Zext(x) => Some(self.extend(x, ty, false)),
            Kind::Sext(x) => Some(self.extend(x, ty, true)),
            Kind::Select {
                cond,
                then,
                otherwise,
            } => Some(if self.decide(cond)? { then } else { otherwise }),
            Kind::Binary(op, a, b) if op.is_min_or_max() => {
                let signed = matches!(op, BinOp::Smin | BinOp::Smax);
                let (low, high) = [(a, b), (b, a)]
                    .into_iter()
                    .find(|&(low, high)| self.holds(Cond::at_most(signed, low, high)))?;
                Some(if op == BinOp::min(signed) { low } else { high })
            }
            Kind::Binary(op, a, b) => {
                let op = self.as_unsigned_op(op, a, b).unwrap_or(op);
                match op {
                    BinOp::Udiv | BinOp::Urem
                        if self.holds(Cond::new(IntCC::UnsignedLessThan, a, b)) =>
                    {
                        Some(if op == BinOp::Urem {
                            a
                        } else {
                            self.exprs.constant(ty, 0)
                        })
                    }
                    _ => Some(self.exprs.binary(op, a, b)),
                }
            }
            _ => None,
        }
    }

    /// `e` extended to `to`, with the extension as far inside as it provably goes.
    fn extend(&mut self, e: Expr, to: Type, signed: bool) -> Expr {
        if let Some(wide) = self
            .extend_by_ranges(e, to, signed)
            .or_else(|| self.extend_recurrence(e, to, signed))
        {
            return wide;
        }
        let signed = signed && !self.range(e).is_non_negative();
        self.exprs.extend(e, to, signed)
    }

    /// If `e`, worked out over the integers from its operands, always wraps the same number of
    /// times, then it can be worked out in the wide type instead.
    fn extend_by_ranges(&mut self, e: Expr, to: Type, signed: bool) -> Option<Expr> {
        let from = self.exprs.ty(e);
        let (min, _) = Range::limits(from, signed);
        let wraps = |(low, high): range::Interval| {
            let (first, last) = (
                low.checked_sub(min)? >> from.bits(),
                high.checked_sub(min)? >> from.bits(),
            );
            (first == last).then(|| (first as i64).wrapping_neg() << from.bits())
        };
        let (wide, correction) = match self.exprs.kind(e) {
            Kind::Iteration(l) => {
                let wide = self.exprs.iteration(I64, l);
                let correction = wraps(self.range(wide).bounds(false))?;
                (self.exprs.trunc(wide, to), correction)
            }
            Kind::Trunc(x) if self.exprs.ty(x).bits() >= to.bits() => {
                let correction = wraps(self.range(x).tightest())?;
                (self.exprs.trunc(x, to), correction)
            }
            Kind::Sum { constant, terms } => {
                let mut terms = Terms::from_slice(terms);
                let correction = wraps(terms.iter().try_fold(
                    (constant.into(), constant.into()),
                    |sum, &(c, x)| {
                        range::add(
                            sum,
                            range::multiply((c.into(), c.into()), self.range(x).tightest())?,
                        )
                    },
                )?)?;
                terms
                    .iter_mut()
                    .for_each(|term| term.1 = self.extend_tightest(term.1, to));
                (self.exprs.sum(to, constant, terms), correction)
            }
            Kind::Product(factors) => {
                let mut factors = Factors::from_slice(factors);
                let correction = wraps(factors.iter().try_fold((1, 1), |product, &x| {
                    range::multiply(product, self.range(x).tightest())
                })?)?;
                factors
                    .iter_mut()
                    .for_each(|x| *x = self.extend_tightest(*x, to));
                (self.exprs.product(to, &factors), correction)
            }
            _ => return None,
        };
        Some(self.exprs.offset(wide, correction))
    }

    fn extend_tightest(&mut self, e: Expr, to: Type) -> Expr {
        let signed = self.range(e).is_tighter_signed();
        self.extend(e, to, signed)
    }

    fn extend_recurrence(&mut self, e: Expr, to: Type, signed: bool) -> Option<Expr> {
        let l = self.exprs.innermost_loop(e)?;
        let affine = self.cx.as_affine(self.exprs, e, l)?;
        // For a recurrence that is never negative, either reading will do.
        let signed = [signed, !signed].into_iter().find(|&reading| {
            self.never_wraps(affine, l, reading)
                && (reading == signed || self.range(e).is_non_negative())
        })?;
        // An iteration that is past an exit shows that its count is not 0, which bounds the start.
        let mark = self.mark();
        for &(count, block) in self.summary(l).iter().flat_map(|s| &s.counts) {
            if self.exprs.has_iteration(affine.start) && self.has_passed(l, block) {
                let runs = self.exprs.truth(count);
                self.assume(runs);
            }
        }
        let operands = [
            self.extend(affine.start, to, signed),
            self.extend(affine.step, to, true),
        ];
        self.retract(mark);
        Some(self.exprs.recurrence(l, &operands))
    }

    /// Whether `start + step * i`, over the integers, is inside the type on this iteration.
    pub fn never_wraps(&mut self, affine: Affine, l: Loop, signed: bool) -> bool {
        self.fuel = FUEL;
        for index in 0..self.monotonic.len() {
            let (known, reading) = self.monotonic[index];
            if reading == signed
                && let Some(d) = self.distance(known.e, affine.e, signed)
                && self.distance(known.start, affine.start, signed) == Some(d)
            {
                return true;
            }
        }
        let i = self.exprs.iteration(I64, l);
        let travel = range::multiply(
            self.range(affine.step).bounds(true),
            self.range(i).bounds(false),
        );
        let (start, (min, max)) = (
            self.range(affine.start).bounds(signed),
            Range::limits(self.exprs.ty(affine.e), signed),
        );
        if travel
            .and_then(|travel| range::add(start, travel))
            .is_some_and(|(low, high)| min <= low && high <= max)
        {
            return true;
        }
        let last = last_without_wrap(self.exprs, affine, signed);
        let wide = self.exprs.zext(last, I64);
        self.holds(Cond::at_most(false, i, wide)) || self.ends_by(l, last)
    }

    /// Whether a count of `l` shows that its iteration number is at most `last`.
    fn ends_by(&mut self, l: Loop, last: Expr) -> bool {
        let Some(summary) = self.summary(l) else {
            return false;
        };
        summary.counts.iter().any(|&(count, block)| {
            let before = self.exprs.offset(count, -1);
            let bounds = [Some(count), self.has_passed(l, block).then_some(before)];
            bounds.into_iter().flatten().any(|bound| {
                let (bound, last) = self.exprs.in_common_type(bound, last);
                self.holds(Cond::at_most(false, bound, last))
            })
        })
    }

    /// [`last_without_wrap`], simplified by what is known.
    pub fn last_without_wrap(&mut self, affine: Affine, signed: bool) -> Expr {
        let last = last_without_wrap(self.exprs, affine, signed);
        self.simplify(last)
    }
}

/// The room between the start and the end of the type that the step moves toward, in steps.
/// Dividing the room, rather than multiplying the step, cannot overflow.
pub(super) fn last_without_wrap(exprs: &mut Exprs, affine: Affine, signed: bool) -> Expr {
    let Affine { start, step, .. } = affine;
    let ty = exprs.ty(start);
    let (min, max) = Range::limits(ty, signed);
    let falls = Cond::new(IntCC::SignedLessThan, step, exprs.constant(ty, 0));
    let (below, above) = (
        exprs.offset(start, (-min) as i64),
        exprs.sum(ty, max as i64, [(-1, start)]),
    );
    let room = exprs.select(falls, below, above);
    let negated = exprs.neg(step);
    let speed = exprs.smax(step, negated);
    let speed = exprs.with_constant(BinOp::Umax, speed, 1);
    exprs.udiv(room, speed)
}
