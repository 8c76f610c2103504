//! Keeps the guard's arithmetic exact: no coefficient and no value leaves 64 bits.

use super::Guard;
use crate::form::{Affine, Form, Level, Range};
use clif_scev::{Expr, Kind};
use cranelift_codegen::ir::types;

/// No term of a tested expression exceeds 2^`TERM_BITS`, so that dozens can be added.
const TERM_BITS: u32 = 56;
/// A 64-bit atom is assumed to be below 2^`ATOM_BITS`, as pointers and lengths are.
const ATOM_BITS: u32 = 48;
/// A guard that needs an atom to be below 2^`FEWEST_BITS` would fail too often.
const FEWEST_BITS: u32 = 12;
/// The bound on sums of terms and on coefficients.
pub(super) const SUM_BITS: u32 = 61;

impl Guard {
    /// The range of `e` over the integers, where the guard passes.
    pub fn range(&self, form: &Form, e: Expr) -> Range {
        form.polynomial_range(e, &|atom| self.assumed.get(&atom).copied())
    }

    /// Whether `a <= b` wherever the guard passes.
    pub(super) fn at_most(&self, form: &Form, a: Expr, b: Expr) -> bool {
        // The terms of `b - a`. Few differences are ever needed again, so none is interned.
        let x = &form.exprs;
        debug_assert!(x.ty(a) == types::I64 && x.ty(b) == types::I64);
        if let Some(difference) = x.constant_difference(b, a) {
            return difference >= 0;
        } else if x.meter.is_spent() {
            return false;
        }
        x.meter.spend(1 + x.terms(a).count());
        let factor = |e, monomial| x.terms(e).find(|t| t.1 == monomial).map_or(0, |t| t.0);
        let of_b = x.terms(b).map(|(c, m)| (c.wrapping_sub(factor(a, m)), m));
        let only_a = x.terms(a).filter(|t| factor(b, t.1) == 0);
        let terms = of_b.chain(only_a.map(|(c, m)| (c.wrapping_neg(), m)));
        let constant = x.constant_term(b).wrapping_sub(x.constant_term(a));
        let assumed = |atom| self.assumed.get(&atom).copied();
        form.sum_range(constant, terms.filter(|t| t.0 != 0), &assumed)
            .lo
            >= 0
    }

    /// Makes the guard test that `atom` is in `range`, whose size is a power of two. An earlier
    /// range that is still untested contains this one.
    fn assume(&mut self, atom: Expr, range: Range) {
        self.assumed.insert(atom, range);
        if !self.untested.contains(&atom) {
            self.untested.push(atom);
        }
    }

    /// Lets the 64-bit atoms of `e` be negative, unless something is assumed of them already.
    pub(super) fn allow_negative(&mut self, form: &Form, e: Expr) {
        for (_, monomial) in form.exprs.terms(e).filter(|term| term.0 == 1) {
            if form.symbol_node(monomial).is_some()
                && self.range(form, monomial).lo < -(1 << ATOM_BITS)
            {
                self.assume(monomial, Range::signed(ATOM_BITS + 1));
            }
        }
    }

    /// Assumes as much of the atoms of `e` as keeps it inside 64 bits, and gives its range.
    pub fn fit(&mut self, form: &Form, e: Expr) -> Option<Range> {
        let constant = form.exprs.constant_term(e);
        let (mut sum, mut has_assumed) = (Range::new(constant, constant), false);
        for (coefficient, monomial) in form.exprs.terms(e) {
            // A product that was too large to multiply out holds sums that may have wrapped.
            let is_sum = |atom| matches!(form.exprs.kind(atom), Kind::Sum { .. });
            if form.atoms(monomial).any(is_sum) {
                return None;
            }
            let term = self.range(form, monomial).scale(coefficient);
            sum = sum.add(term);
            if term.within(Range::signed(TERM_BITS + 1)) {
                continue;
            }
            let room = TERM_BITS.checked_sub(64 - coefficient.unsigned_abs().leading_zeros())?;
            let bits = (room / form.atoms(monomial).count() as u32).min(ATOM_BITS);
            if bits < FEWEST_BITS {
                return None;
            }
            for atom in form.atoms(monomial) {
                if !self.range(form, atom).within(Range::signed(bits + 1)) {
                    self.assume(atom, Range::unsigned(bits));
                }
            }
            has_assumed = true;
        }
        let range = if has_assumed {
            self.range(form, e)
        } else {
            sum
        };
        range.within(Range::signed(SUM_BITS + 2)).then_some(range)
    }

    /// `factor * a` over the integers, unless a coefficient could wrap.
    pub fn product(&self, form: &mut Form, factor: Expr, a: &Affine) -> Option<Affine> {
        // No coefficient of a product exceeds the product of these sums.
        let norm = |e: Expr| {
            let coefficients = form
                .exprs
                .terms(e)
                .map(|term| term.0)
                .chain([form.exprs.constant_term(e)]);
            coefficients
                .map(|c| u128::from(c.unsigned_abs()))
                .sum::<u128>()
        };
        let size = norm(factor)
            .checked_mul(a.strides.iter().map(|s| norm(s.1)).sum::<u128>() + norm(a.base))?;
        (size < 1 << TERM_BITS).then(|| a.mul(&mut form.exprs, factor))
    }

    /// `a` on the last of `count` iterations of `level`, over the integers.
    pub fn at_last(
        &self,
        form: &mut Form,
        a: &Affine,
        level: Level,
        count: &Affine,
    ) -> Option<Affine> {
        let Some(stride) = a.stride(level) else {
            return Some(a.clone());
        };
        let last = count.offset(&mut form.exprs, -1);
        let distance = self.product(form, stride, &last)?;
        Some(a.first(level).add(&mut form.exprs, &distance))
    }

    /// Whether the `i64` `stride` is at least zero, rather than at most zero. If it could be
    /// either, the guard tests for the sign that its terms suggest.
    pub fn ascends(&mut self, form: &mut Form, stride: Expr) -> Option<bool> {
        let range = self.fit(form, stride)?;
        if range.lo >= 0 || range.hi <= 0 {
            return Some(range.lo >= 0);
        }
        let ascends = form.exprs.terms(stride).any(|term| term.0 > 0);
        let magnitude = form.exprs.scale(stride, if ascends { 1 } else { -1 });
        self.fact(form, magnitude).ok().map(|()| ascends)
    }

    /// The magnitude of the `i64` `stride`, which the guard tests to be at least `least`.
    pub fn magnitude_at_least(
        &mut self,
        form: &mut Form,
        stride: Expr,
        least: Expr,
    ) -> Option<Expr> {
        let sign = if self.ascends(form, stride)? { 1 } else { -1 };
        let magnitude = form.exprs.scale(stride, sign);
        let spare = form.exprs.sub(magnitude, least);
        self.fact(form, spare).ok().map(|()| magnitude)
    }

    /// `e / divisor` without remainder in any term but the constant, which is rounded down.
    pub fn divide_terms(&self, form: &mut Form, e: Expr, divisor: i64) -> Option<Expr> {
        let x = &mut form.exprs;
        let (terms, constant) = x.split_constant(e);
        let quotient = x.divide_exactly(terms, divisor)?;
        Some(x.offset(quotient, constant.div_euclid(divisor)))
    }
}
