//! Functions of an iteration number: binomial coefficients and geometric sequences.
//!
//! A monomial holds at most one C(i, k) of each loop's iteration `i`. The coefficients of a
//! polynomial in that basis are the operands of its add recurrence.

use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use smallvec::SmallVec;

use super::polynomial::{Factors, Linear, Terms};
use super::{BinOp, Cond, Expr, Exprs, Kind};
use crate::{Loop, int};

/// The highest degree of an add recurrence.
pub(crate) const MAX_DEGREE: u32 = 12;
/// Longer products keep their powers as they are: each pair of counters multiplies the terms.
const MAX_NORMALIZED_FACTORS: usize = 7;

/// The step of a geometric sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scaling {
    /// Multiplication, which includes left shifts.
    Mul,
    /// Unsigned division by a constant above 1 that is no power of two.
    Udiv,
    /// Logical right shift, by an amount that is masked at each step.
    Ushr,
    /// Arithmetic right shift, by an amount that is masked at each step.
    Sshr,
}

impl Scaling {
    pub(crate) fn apply(self, ty: Type, start: i64, by: i64, times: u64) -> Option<i64> {
        let op = match self {
            Self::Mul => return Some(int::wrap(ty, start.wrapping_mul(int::power(by, times)))),
            Self::Udiv => BinOp::Udiv,
            Self::Ushr => BinOp::Ushr,
            Self::Sshr => BinOp::Sshr,
        };
        // Each step that changes anything drops a bit.
        (0..times.min(64)).try_fold(start, |x, _| op.apply(ty, x, by))
    }
}

impl Exprs {
    /// The iteration number of `l`, from 0, wrapped to `ty`.
    pub fn iteration(&mut self, ty: Type, l: Loop) -> Expr {
        self.plain(ty, Kind::Iteration(l))
    }

    /// The add recurrence `{operands[0],+,operands[1],+,...}<l>`, given at least a start.
    pub fn recurrence(&mut self, l: Loop, operands: &[Expr]) -> Expr {
        let ty = self.ty(operands[0]);
        let mut sum = Linear::default();
        for (k, &operand) in (0..).zip(operands) {
            let counter = self.counter(ty, l, k);
            let term = self.mul(operand, counter);
            sum.add(self, 1, term);
        }
        self.finish(ty, sum)
    }

    /// The binomial coefficient C(n, k) of an unsigned `n`, wrapped to its type.
    pub fn choose(&mut self, n: Expr, k: u32) -> Expr {
        let ty = self.ty(n);
        match (self.as_unsigned(n), k) {
            (Some(n), _) => self.constant(ty, int::choose(n, k)),
            (_, 0) => self.constant(ty, 1),
            (_, 1) => n,
            _ => self.plain(ty, Kind::Choose(n, k)),
        }
    }

    /// A constant and `k` factors whose wrapping product is C(n, k). They need no wider type,
    /// and divide only by powers of two.
    pub fn choose_factors(&mut self, mut n: Expr, mut k: u32) -> (i64, Vec<Expr>) {
        // Of 2m consecutive numbers, the even ones halve to m consecutive numbers, so
        // C(n, 2m) = C(n/2, m) * (the m odd ones) / (1 * 3 * ... * (2m - 1)). Odd divisors invert.
        let (mut divisor, mut factors) = (1i64, Vec::new());
        while k > 0 {
            if k % 2 == 1 {
                factors.push(self.offset(n, 1 - i64::from(k)));
                divisor = divisor.wrapping_mul(k.into());
            }
            let half = self.with_constant(BinOp::Udiv, n, 2);
            for j in 0..i64::from(k / 2) {
                factors.push(self.sum(self.ty(n), -1 - 2 * j, [(2, n), (-2, half)]));
                divisor = divisor.wrapping_mul(2 * j + 1);
            }
            (n, k) = (half, k / 2);
        }
        (int::wrap(self.ty(n), int::inverse(divisor)), factors)
    }

    /// `start` after `times` steps of `op` by `by`. `times` is unsigned, of any type.
    pub fn geometric(&mut self, op: Scaling, start: Expr, by: Expr, times: Expr) -> Expr {
        let ty = self.ty(start);
        if let (Some(start), Some(by), Some(times)) = (
            self.as_const(start),
            self.as_const(by),
            self.as_unsigned(times),
        ) && let Some(c) = op.apply(ty, start, by, times)
        {
            return self.constant(ty, c);
        }
        let settled = !self.has_iteration(times);
        match (op, self.exact_log2(by), self.as_unsigned(times)) {
            (_, _, Some(0)) | (Scaling::Mul, Some(0), _) => start,
            (Scaling::Mul, _, Some(times @ ..=8)) => (0..times).fold(start, |x, _| self.mul(x, by)),
            (Scaling::Mul, Some(k), _) if settled => {
                let k = self.constant(ty, k.into());
                self.shift_repeatedly(BinOp::Shl, start, k, times)
            }
            (Scaling::Mul, ..) => {
                let one = self.constant(ty, 1);
                let power = self.plain(
                    ty,
                    Kind::Geometric {
                        op,
                        start: one,
                        by,
                        times,
                    },
                );
                self.mul(start, power)
            }
            (Scaling::Udiv, Some(k), _) => {
                let k = self.constant(ty, k.into());
                self.geometric(Scaling::Ushr, start, k, times)
            }
            (Scaling::Udiv, _, Some(times)) => {
                (0..times.min(64)).fold(start, |x, _| self.udiv(x, by))
            }
            (Scaling::Ushr, ..) if settled => self.shift_repeatedly(BinOp::Ushr, start, by, times),
            (Scaling::Sshr, ..) if settled => self.shift_repeatedly(BinOp::Sshr, start, by, times),
            _ => self.plain(
                ty,
                Kind::Geometric {
                    op,
                    start,
                    by,
                    times,
                },
            ),
        }
    }

    /// C(i, k) of the iteration number of `l`, wrapped to `ty`.
    pub(crate) fn counter(&mut self, ty: Type, l: Loop, k: u32) -> Expr {
        if k == 1 {
            return self.iteration(ty, l);
        }
        let i = self.iteration(I64, l);
        let choose = self.choose(i, k);
        self.trunc(choose, ty)
    }

    /// The inverse of [`counter`](Self::counter), for k ≥ 1.
    pub(crate) fn as_counter(&self, e: Expr) -> Option<(Loop, u32)> {
        let wide = match self.kind(e) {
            Kind::Iteration(l) => return Some((l, 1)),
            Kind::Trunc(wide) => wide,
            _ => e,
        };
        match self.kind(wide) {
            Kind::Choose(n, k) if self.ty(n) == I64 && k <= MAX_DEGREE => match self.kind(n) {
                Kind::Iteration(l) => Some((l, k)),
                _ => None,
            },
            _ => None,
        }
    }

    /// The coefficients of C(i, 0), C(i, 1) and so on in `e`, for the iteration `i` of `l`. They
    /// may still mention `i` inside other nodes.
    pub(crate) fn coefficients(&mut self, e: Expr, l: Loop) -> Option<SmallVec<[Expr; 2]>> {
        if self.is_oversized(e) {
            return None;
        }
        if !self.has_iteration(e) {
            return Some(smallvec::smallvec![e]);
        }
        let ty = self.ty(e);
        let mut sums: SmallVec<[Linear; 2]> = SmallVec::new();
        sums.push(Linear {
            constant: self.constant_term(e),
            terms: Terms::new(),
        });
        for (c, monomial) in self.terms(e).collect::<Terms>() {
            let (degree, rest) = self.split_counter(&self.factors(monomial), l);
            sums.resize_with(sums.len().max(degree + 1), Linear::default);
            if rest.is_empty() {
                sums[degree].constant = c;
            } else {
                sums[degree].terms.push((c, self.monomial(ty, rest)));
            }
        }
        Some(sums.into_iter().map(|sum| self.finish(ty, sum)).collect())
    }

    /// The highest-numbered loop whose iteration `e` mentions.
    pub(crate) fn innermost_loop(&self, e: Expr) -> Option<Loop> {
        self.leaves(e)
            .into_iter()
            .filter_map(|leaf| Some(self.as_counter(leaf)?.0))
            .max()
    }

    /// What `e` was on the previous iteration of `l`, on every iteration but the first.
    pub(crate) fn one_iteration_earlier(&mut self, e: Expr, l: Loop) -> Option<Expr> {
        self.substitute(e, &mut |exprs, part| {
            let (_, k) = exprs.as_counter(part).filter(|&(m, _)| m == l)?;
            // Pascal's rule, C(i - 1, k) = C(i, k) - C(i - 1, k - 1), unrolled.
            let ty = exprs.ty(part);
            let terms: Terms = (0..=k)
                .map(|j| (if j % 2 == 0 { 1 } else { -1 }, exprs.counter(ty, l, k - j)))
                .collect();
            Some(exprs.sum(ty, 0, terms))
        })
    }

    /// The degree of the counter of `l` among `factors`, 0 if there is none, and the others.
    pub(crate) fn split_counter(&self, factors: &[Expr], l: Loop) -> (usize, Factors) {
        let mut rest = Factors::from_slice(factors);
        for (index, &factor) in factors.iter().enumerate() {
            if let Some((_, k)) = self.as_counter(factor).filter(|&(m, _)| m == l) {
                rest.remove(index);
                return (k as usize, rest);
            }
        }
        (0, rest)
    }

    /// Adds `scale * Π factors` to `sum`, with two counters of one loop rewritten by
    /// C(i, a) * C(i, b) = Σ C(k, a) * C(a, k - b) * C(i, k), for k from max(a, b) to a + b.
    pub(super) fn add_product(
        &mut self,
        sum: &mut Linear,
        ty: Type,
        scale: i64,
        mut factors: Factors,
    ) {
        let Some((l, [(first, a), (second, b)])) = self.counter_pair(&factors) else {
            sum.terms.push((scale, self.monomial(ty, factors)));
            return;
        };
        factors.remove(second);
        for k in a.max(b)..=a + b {
            let ways = int::choose(k.into(), a) * int::choose(a.into(), k - b);
            factors[first] = self.counter(ty, l, k);
            self.add_product(sum, ty, scale.wrapping_mul(ways), factors.clone());
        }
    }

    /// Two counters of one loop, as (index, degree).
    fn counter_pair(&self, factors: &[Expr]) -> Option<(Loop, [(usize, u32); 2])> {
        if factors.len() > MAX_NORMALIZED_FACTORS {
            return None;
        }
        let mut seen: SmallVec<[(Loop, usize, u32); 4]> = SmallVec::new();
        for (second, &factor) in factors.iter().enumerate() {
            let Some((l, b)) = self.as_counter(factor) else {
                continue;
            };
            if let Some(&(_, first, a)) = seen
                .iter()
                .find(|&&(m, _, a)| m == l && a + b <= MAX_DEGREE)
            {
                return Some((l, [(first, a), (second, b)]));
            }
            seen.push((l, second, b));
        }
        None
    }

    /// Amounts are masked one at a time, so their total has to saturate instead.
    fn shift_repeatedly(&mut self, op: BinOp, start: Expr, by: Expr, times: Expr) -> Expr {
        let ty = self.ty(start);
        let bits = i64::from(ty.bits());
        let by = self.keep_low_bits(by, ty.bits().ilog2());
        let total = if self.as_const(by) == Some(1) {
            times
        } else {
            let times = self.with_constant(BinOp::Umin, times, bits);
            let times = self.resize(times, ty);
            self.mul(times, by)
        };
        if op == BinOp::Sshr {
            let total = self.with_constant(BinOp::Umin, total, bits - 1);
            return self.binary(op, start, total);
        }
        let (width, zero) = (self.constant(self.ty(total), bits), self.constant(ty, 0));
        let shifted = self.binary(op, start, total);
        self.select(
            Cond::new(IntCC::UnsignedLessThan, total, width),
            shifted,
            zero,
        )
    }
}
