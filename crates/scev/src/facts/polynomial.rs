//! Making a polynomial in a loop's iteration number of what the loops inside it leave: binomials
//! of its recurrences, under the tests that skip those loops.

use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{I8, I16, I32};

use super::Knowledge;
use crate::expr::{Factors, MAX_DEGREE};
use crate::{Cond, Expr, Exprs, Kind, Loop, int};

/// Up to this, the constants that are multiplied out cannot overflow.
const MAX_CONSTANT: u64 = 1 << 32;
/// The most selects inside one another that are looked through. Each can double the work.
const MAX_SELECTS: u32 = 2;

/// `start + offset + step*i` over the integers, with an unsigned `start`.
#[derive(Clone, Copy)]
struct Line {
    start: Expr,
    offset: i64,
    step: i64,
}

impl Line {
    /// The binomial of this line. By Vandermonde's identity it is the sum over j of
    /// C(start, k - j) * C(offset + step*i, j).
    fn choose(self, exprs: &mut Exprs, l: Loop, k: u32) -> Option<Expr> {
        if self.offset.unsigned_abs().max(self.step.unsigned_abs()) > MAX_CONSTANT {
            return None;
        }
        let ty = exprs.ty(self.start);
        let mut sum = exprs.constant(ty, 0);
        for j in 0..=k {
            // The operands of a polynomial's recurrence are its differences at 0.
            let mut differences: Vec<i64> = (0..=i64::from(j))
                .map(|i| int::signed_choose(self.offset + self.step * i, j))
                .collect();
            for order in 1..differences.len() {
                for i in (order..differences.len()).rev() {
                    differences[i] = differences[i].wrapping_sub(differences[i - 1]);
                }
            }
            let operands: Factors = differences.iter().map(|&d| exprs.constant(ty, d)).collect();
            let fixed = exprs.choose(self.start, k - j);
            let moving = exprs.recurrence(l, &operands);
            let term = exprs.mul(fixed, moving);
            sum = exprs.add(sum, term);
        }
        Some(sum)
    }
}

impl Knowledge<'_> {
    /// An equal of `e` that is, as far as the facts allow, a polynomial in the iteration of `l`.
    pub fn as_polynomial(&mut self, e: Expr, l: Loop) -> Expr {
        self.polynomial(e, l, MAX_SELECTS)
    }

    fn polynomial(&mut self, e: Expr, l: Loop, selects: u32) -> Expr {
        if self.exprs.is_oversized(e)
            || self.exprs.as_counter(e).is_some()
            || self.cx.is_invariant(self.exprs, e, l)
        {
            return e;
        }
        let ty = self.exprs.ty(e);
        let rewritten = match self.exprs.kind(e) {
            Kind::Sum { .. } | Kind::Product(_) => {
                let mut operands: Factors = self.exprs.operands(e).collect();
                for operand in &mut operands {
                    *operand = self.polynomial(*operand, l, selects);
                }
                Some(self.exprs.with_operands(e, &operands))
            }
            Kind::Choose(..) => self.binomial(e, ty, l),
            Kind::Trunc(wide) => self.binomial(wide, ty, l),
            Kind::Select {
                cond,
                then,
                otherwise,
            } if selects > 0 => self
                .but_for_once(cond, [then, otherwise], l, selects - 1)
                .or_else(|| self.but_for_once(cond.negated(), [otherwise, then], l, selects - 1)),
            _ => None,
        };
        rewritten
            .filter(|&new| !self.exprs.is_oversized(new))
            .unwrap_or(e)
    }

    /// `e` truncated to `to`, if it is the binomial of an affine recurrence.
    fn binomial(&mut self, e: Expr, to: Type, l: Loop) -> Option<Expr> {
        let Kind::Choose(n, k @ ..=MAX_DEGREE) = self.exprs.kind(e) else {
            return None;
        };
        let affine = self.cx.as_affine(self.exprs, n, l)?;
        let (ty, step) = (self.exprs.ty(n), self.exprs.as_const(affine.step)?);
        // The low t bits of C(n, k) repeat with a period of 2^(t + log2(k)), so they miss a wrap.
        let line = if to.bits() + k.ilog2() <= ty.bits() {
            Line {
                start: affine.start,
                offset: 0,
                step,
            }
        } else {
            // The facts may be about a narrow recurrence that `n` is the extension of.
            let narrower = [I32, I16, I8].into_iter().filter(|t| t.bits() < ty.bits());
            [ty].into_iter().chain(narrower).find_map(|narrow| {
                let low = self.exprs.trunc(n, narrow);
                let line = self.line(low, l)?;
                let start = self.exprs.zext(line.start, ty);
                let start = self.simplify(start);
                let first = self.exprs.offset(start, line.offset);
                let is_n = (narrow == ty || first == affine.start) && line.step == step;
                is_n.then_some(Line { start, ..line })
            })?
        };
        let wide = line.choose(self.exprs, l, k)?;
        Some(self.exprs.trunc(wide, to))
    }

    /// The line whose value is the unsigned `n`, if the facts show one.
    fn line(&mut self, n: Expr, l: Loop) -> Option<Line> {
        let stem = self.exprs.split_constant(n).0;
        let readings = [(stem, false), (stem, true), (n, false), (n, true)];
        readings.into_iter().find_map(|(base, signed)| {
            let affine = self.cx.as_affine(self.exprs, base, l)?;
            let mut is_unsigned = |e| !signed || self.range(e).is_non_negative();
            (is_unsigned(n) && is_unsigned(affine.start) && self.never_wraps(affine, l, signed))
                .then_some(())?;
            Some(Line {
                start: affine.start,
                offset: self.distance(base, n, signed)? as i64,
                step: self.exprs.as_const(affine.step)?,
            })
        })
    }

    /// `cond ? usual : rare` as the polynomial of `usual`, if `cond` fails at only one value of a
    /// recurrence, and there that polynomial equals `rare`.
    fn but_for_once(&mut self, cond: Cond, arms: [Expr; 2], l: Loop, selects: u32) -> Option<Expr> {
        let [usual, rare] = arms;
        let tested = self.cx.as_affine(self.exprs, cond.lhs, l)?;
        let value = self.assuming(cond.negated(), |known| known.range(tested.e).as_const())?;
        let simplified = |known: &mut Self, e| {
            let e = known.simplify(e);
            known.polynomial(e, l, selects)
        };
        let usual = self.assuming(cond, |known| simplified(known, usual));
        let gap = self.exprs.sub(usual, rare);
        let gap = self.assuming(cond.negated(), |known| {
            let ty = known.exprs.ty(tested.e);
            let beyond = known.exprs.offset(tested.e, value.wrapping_neg());
            let gap = if known.exprs.as_const(tested.start).is_none() {
                // The start follows from the iteration, which leaves one unknown instead of two.
                let stem = known.exprs.split_constant(tested.start).0;
                let stem_then = known.exprs.sub(stem, beyond);
                known.exprs.replace(gap, stem, stem_then)?
            } else {
                let step = known.exprs.as_const(tested.step)?;
                let is_exact = |signed| known.never_wraps(tested, l, signed);
                (step.unsigned_abs() == 1 && [false, true].into_iter().any(is_exact))
                    .then_some(())?;
                let n = (known.exprs).sum(ty, value.wrapping_mul(step), [(-step, tested.start)]);
                known.exprs.at_iteration(gap, l, n)?
            };
            Some(simplified(known, gap))
        })?;
        (self.exprs.as_const(gap) == Some(0)).then_some(usual)
    }

    fn assuming<T>(&mut self, cond: Cond, ask: impl FnOnce(&mut Self) -> T) -> T {
        let mark = self.mark();
        self.assume(cond);
        let answer = ask(self);
        self.retract(mark);
        answer
    }
}
