//! The assumptions behind one answer, and arithmetic that they keep from overflowing.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

use super::{Assuming, Level, Unknown};
use crate::expr::Terms;
use crate::{Cond, Expr, Exprs, Scev, Scope};

/// The greatest product. A sum of 127 of them is still positive in an `i64`.
pub(super) const MAX_PRODUCT: u64 = 1 << 56;
/// What each of two unknown factors is assumed not to exceed.
pub(super) const MAX_FACTOR: u64 = MAX_PRODUCT.isqrt();

/// An answer says nothing unless its accesses run, so the facts where any one of them stands hold
/// for whatever is invariant. With several scopes, only invariants may be asked about.
pub(super) struct Premises<'a, 'f> {
    pub scev: &'a mut Scev<'f>,
    scopes: &'a [Scope],
    assumptions: Vec<Cond>,
}

impl<'a, 'f> Premises<'a, 'f> {
    pub fn new(scev: &'a mut Scev<'f>, scopes: &'a [Scope]) -> Self {
        Self {
            scev,
            scopes,
            assumptions: Vec::new(),
        }
    }

    /// The same premises, for an attempt whose assumptions may be thrown away.
    pub fn fork(&mut self) -> Premises<'_, 'f> {
        Premises {
            scev: self.scev,
            scopes: self.scopes,
            assumptions: self.assumptions.clone(),
        }
    }

    pub fn conclude<T>(self, value: T) -> Assuming<T> {
        Assuming {
            value,
            assumptions: self.assumptions,
        }
    }

    pub fn exprs(&mut self) -> &mut Exprs {
        &mut self.scev.exprs
    }

    fn scopes(&self) -> Vec<Scope> {
        let assuming = |scope: &Scope| scope.clone().assuming(self.assumptions.iter().copied());
        self.scopes.iter().map(assuming).collect()
    }

    pub fn is_known(&mut self, cond: Cond) -> bool {
        let scopes = self.scopes();
        scopes.iter().any(|scope| self.scev.is_known(cond, scope))
    }

    pub fn simplify(&mut self, e: Expr) -> Expr {
        let scopes = self.scopes();
        scopes.iter().fold(e, |e, s| self.scev.simplify(e, s))
    }

    /// An unsigned bound on `e`.
    pub fn max(&mut self, e: Expr) -> u64 {
        self.exprs().as_unsigned(e).unwrap_or_else(|| {
            let scopes = self.scopes();
            let maxima = scopes.iter().map(|s| self.scev.unsigned_range(e, s).1);
            maxima.fold(u64::MAX, u64::min)
        })
    }

    /// Adds `cond` unless it is proved. One that is refuted would make the answer useless.
    pub fn assume(&mut self, cond: Cond) -> Result<(), Unknown> {
        if self.exprs().is_oversized(cond.lhs) || self.exprs().is_oversized(cond.rhs) {
            return Err(Unknown::TooLarge);
        }
        if !self.assumptions.contains(&cond) && !self.is_known(cond) {
            if self.is_known(cond.negated()) {
                return Err(Unknown::Wraps);
            }
            self.assumptions.push(cond);
        }
        Ok(())
    }

    pub fn assume_all(&mut self, conds: &[Cond]) -> Result<(), Unknown> {
        conds.iter().try_for_each(|&cond| self.assume(cond))
    }

    /// Assumes `e cc c`.
    pub fn compare(&mut self, cc: IntCC, e: Expr, c: i64) -> Result<(), Unknown> {
        let ty = self.exprs().ty(e);
        let c = self.exprs().constant(ty, c);
        self.assume(Cond::new(cc, e, c))
    }

    /// Assumes `0 <= e <= max`.
    pub fn limit(&mut self, e: Expr, max: u64) -> Result<(), Unknown> {
        self.compare(IntCC::UnsignedLessThanOrEqual, e, max as i64)
    }

    /// The product of two unsigned `i64`s, made to be at most [`MAX_PRODUCT`].
    pub fn product(&mut self, a: Expr, b: Expr) -> Result<Expr, Unknown> {
        let mut factors = [a, b].map(|e| (self.exprs().as_const(e).is_none(), self.max(e), e));
        factors.sort_by_key(|&(is_symbolic, max, _)| (is_symbolic, max));
        let [(is_symbolic, mut max, small), (_, _, large)] = factors;
        if is_symbolic && max > MAX_FACTOR {
            max = MAX_FACTOR;
            self.limit(small, max)?;
        }
        if let Some(room) = MAX_PRODUCT.checked_div(max) {
            self.limit(large, room)?;
        }
        Ok(self.exprs().mul(a, b))
    }

    /// An `i64` whose low bits are `e`. Extending factor by factor keeps `4*n` a multiple of `n`.
    pub fn spread(&mut self, e: Expr) -> Expr {
        let exprs = self.exprs();
        let mut terms: Terms = exprs.terms(e).collect();
        for (_, monomial) in &mut terms {
            let mut factors = exprs.factors(*monomial);
            factors.iter_mut().for_each(|f| *f = exprs.sext(*f, I64));
            *monomial = exprs.product(I64, &factors);
        }
        let wide = exprs.sum(I64, exprs.constant_term(e), terms);
        self.simplify(wide)
    }

    /// The last iteration of `level` on which its access can run.
    pub fn last(&mut self, level: &Level) -> Result<Expr, Unknown> {
        let last = level.last.as_ref().ok_or(Unknown::Uncounted(level.l))?;
        self.assume_all(&last.assumptions)?;
        Ok(self.simplify(last.value))
    }

    /// How far the [`spread`](Self::spread) strides of `levels` can lead down, and how far up.
    pub fn travel(&mut self, levels: &[Level]) -> Result<[Expr; 2], Unknown> {
        let zero = self.exprs().constant(I64, 0);
        let mut travel = [zero; 2];
        for level in levels {
            let stride = self.spread(level.stride);
            if stride == zero {
                continue;
            }
            // An unknown sign is guessed, and the limit on the product then tests the guess.
            let leading = self.exprs().terms(stride).next();
            let rises = self.is_known(Cond::at_most(true, zero, stride))
                || !self.is_known(Cond::at_most(true, stride, zero))
                    && leading.is_some_and(|term| term.0 > 0);
            let speed = self.exprs().scale(stride, if rises { 1 } else { -1 });
            let last = self.last(level)?;
            let way = self.product(speed, last)?;
            let total = &mut travel[usize::from(rises)];
            *total = self.exprs().add(*total, way);
        }
        Ok(travel)
    }
}
