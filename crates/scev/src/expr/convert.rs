//! Extension and truncation.
//!
//! Truncation is a ring homomorphism, so it sinks to the atoms. Extension is not, and stays
//! outside until the analysis proves that its operand does not wrap.

use cranelift_codegen::ir::Type;

use super::polynomial::{Factors, Linear, Terms};
use super::{BinOp, Expr, Exprs, Kind, Scaling};
use crate::int;

impl Exprs {
    /// `e` zero-extended to a type that is at least as wide.
    pub fn zext(&mut self, e: Expr, to: Type) -> Expr {
        self.extend(e, to, false)
    }

    /// `e` sign-extended to a type that is at least as wide.
    pub fn sext(&mut self, e: Expr, to: Type) -> Expr {
        self.extend(e, to, true)
    }

    /// `e` zero-extended or truncated to any type.
    pub fn resize(&mut self, e: Expr, to: Type) -> Expr {
        if to.bits() > self.ty(e).bits() {
            self.zext(e, to)
        } else {
            self.trunc(e, to)
        }
    }

    /// Two unsigned expressions in the wider of their types.
    pub(crate) fn in_common_type(&mut self, a: Expr, b: Expr) -> (Expr, Expr) {
        let ty = std::cmp::max_by_key(self.ty(a), self.ty(b), |ty| ty.bits());
        (self.zext(a, ty), self.zext(b, ty))
    }

    pub(crate) fn extend(&mut self, e: Expr, to: Type, signed: bool) -> Expr {
        let from = self.ty(e);
        debug_assert!(from.bits() <= to.bits());
        if from == to {
            return e;
        }
        let signed = signed && self.leading_zeros(e) == 0;
        match self.kind(e) {
            Kind::Const(c) if signed => self.constant(to, c),
            Kind::Const(c) => self.constant(to, int::unsigned(from, c) as i64),
            Kind::Zext(x) => self.plain(to, Kind::Zext(x)),
            Kind::Sext(x) if signed => self.plain(to, Kind::Sext(x)),
            Kind::Select {
                cond,
                then,
                otherwise,
            } if self.are_constants(then, otherwise) => {
                let (then, otherwise) = (
                    self.extend(then, to, signed),
                    self.extend(otherwise, to, signed),
                );
                self.select(cond, then, otherwise)
            }
            _ if signed => self.plain(to, Kind::Sext(e)),
            _ => self.plain(to, Kind::Zext(e)),
        }
    }

    /// The low bits of `e`, in a type that is at most as wide.
    pub fn trunc(&mut self, e: Expr, to: Type) -> Expr {
        let from = self.ty(e);
        debug_assert!(from.bits() >= to.bits());
        if from == to {
            return e;
        }
        if self.trailing_zeros(e) >= to.bits() {
            return self.constant(to, 0);
        }
        match self.kind(e) {
            _ if self.is_oversized(e) => {}
            Kind::Const(c) => return self.constant(to, c),
            Kind::Iteration(l) => return self.iteration(to, l),
            Kind::Sum { constant, terms } => {
                let mut terms = Terms::from_slice(terms);
                terms
                    .iter_mut()
                    .for_each(|term| term.1 = self.trunc(term.1, to));
                return self.sum(to, constant, terms);
            }
            Kind::Product(factors) => {
                let mut factors = Factors::from_slice(factors);
                factors.iter_mut().for_each(|f| *f = self.trunc(*f, to));
                return self.product(to, &factors);
            }
            Kind::Sext(x) if self.ty(x).bits() < to.bits() => return self.sext(x, to),
            Kind::Zext(x) | Kind::Sext(x) | Kind::Trunc(x) => return self.resize(x, to),
            Kind::Select {
                cond,
                then,
                otherwise,
            } if self.are_constants(then, otherwise) || self.tests_iteration(cond) => {
                let (then, otherwise) = (self.trunc(then, to), self.trunc(otherwise, to));
                return self.select(cond, then, otherwise);
            }
            Kind::Geometric {
                op: Scaling::Mul,
                start,
                by,
                times,
            } => {
                let (start, by) = (self.trunc(start, to), self.trunc(by, to));
                return self.geometric(Scaling::Mul, start, by, times);
            }
            Kind::Choose(n, k) => match self.kind(n) {
                Kind::Zext(narrow) if self.ty(narrow).bits() >= to.bits() => {
                    let choose = self.choose(narrow, k);
                    return self.trunc(choose, to);
                }
                _ => {}
            },
            _ => {
                if let Some((x, k)) = self.as_masked(e) {
                    let x = self.trunc(x, to);
                    return self.keep_low_bits(x, k);
                }
            }
        }
        self.plain(to, Kind::Trunc(e))
    }

    /// `e` modulo 2^k.
    pub(crate) fn keep_low_bits(&mut self, e: Expr, k: u32) -> Expr {
        let ty = self.ty(e);
        if k + self.leading_zeros(e) >= ty.bits() {
            return e;
        }
        if let Some(narrow) = Type::int(k as u16) {
            let low = self.trunc(e, narrow);
            return self.zext(low, ty);
        }
        if let Kind::Select {
            cond,
            then,
            otherwise,
        } = self.kind(e)
            && self.tests_iteration(cond)
            && !self.is_oversized(e)
        {
            let (then, otherwise) = (
                self.keep_low_bits(then, k),
                self.keep_low_bits(otherwise, k),
            );
            return self.select(cond, then, otherwise);
        }
        let x = self.congruent(e, k);
        if self.trailing_zeros(x) >= k {
            self.constant(ty, 0)
        } else if let Some(c) = self.as_const(x) {
            self.constant(ty, c & !(-1 << k))
        } else if k + self.leading_zeros(x) >= ty.bits() {
            x
        } else {
            let modulus = self.constant(ty, 1 << k);
            self.plain(ty, Kind::Binary(BinOp::Urem, x, modulus))
        }
    }

    /// The simplest expression found that equals `e` modulo 2^k, for k below its width.
    pub(crate) fn congruent(&mut self, e: Expr, k: u32) -> Expr {
        let mut sum = Linear {
            constant: self.constant_term(e),
            terms: Terms::new(),
        };
        for (c, monomial) in self.terms(e) {
            let unmasked = self.as_masked(monomial).filter(|&(_, kept)| kept >= k);
            sum.add(self, c, unmasked.map_or(monomial, |(x, _)| x));
        }
        // The residue of least magnitude, so that `x - 1` stays as it is.
        let residue = |c: i64| {
            let low = c & !(-1 << k);
            if low > (1u64 << k >> 1) as i64 {
                low | -1 << k
            } else {
                low
            }
        };
        sum.constant = residue(sum.constant);
        sum.terms.retain(|term| {
            term.0 = residue(term.0);
            term.0.trailing_zeros() + self.trailing_zeros(term.1) < k
        });
        self.finish(self.ty(e), sum)
    }

    /// `(x, k)` if `e` is `urem(x, 2^k)`.
    pub(crate) fn as_masked(&self, e: Expr) -> Option<(Expr, u32)> {
        match self.kind(e) {
            Kind::Binary(BinOp::Urem, x, modulus) => Some((x, self.exact_log2(modulus)?)),
            _ => None,
        }
    }

    pub(crate) fn exact_log2(&self, e: Expr) -> Option<u32> {
        int::exact_log2(self.ty(e), self.as_const(e)?)
    }

    pub(super) fn are_constants(&self, a: Expr, b: Expr) -> bool {
        self.as_const(a).is_some() && self.as_const(b).is_some()
    }
}
