//! Sums and products, kept as polynomials modulo 2^w: multiplied out, with like terms merged.

use cranelift_codegen::ir::Type;
use smallvec::{SmallVec, smallvec};

use super::{Expr, Exprs, Kind, MAX_SIZE};
use crate::int;

/// A product of sums is multiplied out only if that makes at most this many terms.
const MAX_CROSS_TERMS: usize = 100;

pub(crate) type Terms = SmallVec<[(i64, Expr); 8]>;
pub(crate) type Factors = SmallVec<[Expr; 8]>;

/// A sum under construction: unsorted, unmerged and not yet wrapped to a type.
#[derive(Default)]
pub(crate) struct Linear {
    pub constant: i64,
    pub terms: Terms,
}

impl Linear {
    /// Adds `scale * e`.
    pub fn add(&mut self, exprs: &Exprs, scale: i64, e: Expr) {
        let constant = scale.wrapping_mul(exprs.constant_term(e));
        self.constant = self.constant.wrapping_add(constant);
        for (c, monomial) in exprs.terms(e) {
            self.terms.push((c.wrapping_mul(scale), monomial));
        }
    }
}

impl Exprs {
    /// `a + b`.
    pub fn add(&mut self, a: Expr, b: Expr) -> Expr {
        self.add_scaled(a, 1, b)
    }

    /// `a - b`.
    pub fn sub(&mut self, a: Expr, b: Expr) -> Expr {
        self.add_scaled(a, -1, b)
    }

    /// `-a`.
    pub fn neg(&mut self, a: Expr) -> Expr {
        self.scale(a, -1)
    }

    /// The bitwise complement, `-1 - a`.
    pub fn not(&mut self, a: Expr) -> Expr {
        self.sum(self.ty(a), -1, [(-1, a)])
    }

    /// `c * a`.
    pub fn scale(&mut self, a: Expr, c: i64) -> Expr {
        match self.as_const(a) {
            _ if c == 1 => a,
            Some(constant) => self.constant(self.ty(a), constant.wrapping_mul(c)),
            None => self.sum(self.ty(a), 0, [(c, a)]),
        }
    }

    /// `a + c`.
    pub fn offset(&mut self, a: Expr, c: i64) -> Expr {
        if c == 0 {
            return a;
        }
        let (ty, constant) = (self.ty(a), self.constant_term(a).wrapping_add(c));
        let terms = Terms::from_slice(self.term_list(a));
        self.canonical(ty, constant, &terms)
    }

    /// `constant + Σ coefficient * expression`, for any expressions of type `ty`.
    pub fn sum(
        &mut self,
        ty: Type,
        constant: i64,
        terms: impl IntoIterator<Item = (i64, Expr)>,
    ) -> Expr {
        let mut sum = Linear {
            constant,
            terms: Terms::new(),
        };
        for (c, e) in terms {
            debug_assert_eq!(self.ty(e), ty);
            sum.add(self, c, e);
        }
        self.finish(ty, sum)
    }

    /// `a * b`.
    pub fn mul(&mut self, a: Expr, b: Expr) -> Expr {
        let ty = self.ty(a);
        debug_assert_eq!(self.ty(b), ty);
        match (self.as_const(a), self.as_const(b)) {
            (_, Some(c)) => return self.scale(a, c),
            (Some(c), _) => return self.scale(b, c),
            _ => {}
        }
        let (left, right): (Terms, Terms) = (self.terms(a).collect(), self.terms(b).collect());
        let size = self.nodes[a].size.saturating_add(self.nodes[b].size);
        if size > MAX_SIZE || left.len() * right.len() > MAX_CROSS_TERMS {
            return self.monomial(ty, smallvec![a, b]);
        }
        let (ca, cb) = (self.constant_term(a), self.constant_term(b));
        let mut sum = Linear::default();
        sum.add(self, ca, b);
        for (c, m) in left {
            sum.terms.push((c.wrapping_mul(cb), m));
            for &(d, n) in &right {
                let mut factors = self.factors(m);
                factors.extend(self.factors(n));
                self.add_product(&mut sum, ty, c.wrapping_mul(d), factors);
            }
        }
        self.finish(ty, sum)
    }

    /// `(rest, c)` such that `e` is `rest + c` and `rest` has no constant term.
    pub fn split_constant(&mut self, e: Expr) -> (Expr, i64) {
        let c = self.constant_term(e);
        (self.offset(e, c.wrapping_neg()), c)
    }

    /// The constant term of `e`, sign-extended.
    #[inline]
    pub fn constant_term(&self, e: Expr) -> i64 {
        self.nodes[e].constant
    }

    /// `a - b` if that is a constant. Builds nothing.
    #[inline]
    pub fn constant_difference(&self, a: Expr, b: Expr) -> Option<i64> {
        let difference = self.constant_term(a).wrapping_sub(self.constant_term(b));
        (self.ty(a) == self.ty(b) && self.term_list(a) == self.term_list(b))
            .then(|| int::wrap(self.ty(a), difference))
    }

    /// The terms of any `e` but the constant one, as (coefficient, monomial).
    #[inline]
    pub fn terms(&self, e: Expr) -> impl Iterator<Item = (i64, Expr)> + '_ {
        self.term_list(e).iter().copied()
    }

    pub(crate) fn factors(&self, monomial: Expr) -> Factors {
        match self.kind(monomial) {
            Kind::Product(factors) => Factors::from_slice(factors),
            _ => smallvec![monomial],
        }
    }

    /// The product of any expressions.
    pub(crate) fn product(&mut self, ty: Type, factors: &[Expr]) -> Expr {
        match factors.split_first() {
            Some((&first, rest)) => rest.iter().fold(first, |product, &f| self.mul(product, f)),
            None => self.constant(ty, 1),
        }
    }

    /// The product of one or more factors, as they are.
    pub(super) fn monomial(&mut self, ty: Type, mut factors: Factors) -> Expr {
        if let [only] = factors[..] {
            return only;
        }
        factors.sort_unstable_by_key(|&f| self.rank(f));
        self.product_node(ty, &factors)
    }

    /// `e` with its constant and each coefficient, read as signed, divided by `divisor`. `None`
    /// unless all of them are multiples of it.
    pub fn divide_exactly(&mut self, e: Expr, divisor: i64) -> Option<Expr> {
        let divide = |c: i64| (c.checked_rem(divisor)? == 0).then(|| c / divisor);
        let constant = divide(self.constant_term(e))?;
        let terms = self
            .terms(e)
            .map(|(c, m)| Some((divide(c)?, m)))
            .collect::<Option<_>>()?;
        Some(self.finish(self.ty(e), Linear { constant, terms }))
    }

    /// An `x` such that `e` is `x * 2^k`, if every coefficient has that factor.
    pub(crate) fn without_twos(&mut self, e: Expr, k: u32) -> Option<Expr> {
        let divide = |c: i64| (c.trailing_zeros() >= k).then_some(c >> k);
        let constant = divide(self.constant_term(e))?;
        let terms = self
            .terms(e)
            .map(|(c, m)| Some((divide(c)?, m)))
            .collect::<Option<_>>()?;
        Some(self.finish(self.ty(e), Linear { constant, terms }))
    }

    pub(crate) fn finish(&mut self, ty: Type, sum: Linear) -> Expr {
        let Linear {
            constant,
            mut terms,
        } = sum;
        if terms.len() > 1 {
            terms.sort_unstable_by_key(|term| self.rank(term.1));
            terms.dedup_by(|next, kept| {
                let alike = next.1 == kept.1;
                if alike {
                    kept.0 = kept.0.wrapping_add(next.0);
                }
                alike
            });
        }
        terms
            .iter_mut()
            .for_each(|term| term.0 = int::wrap(ty, term.0));
        if terms.iter().any(|term| term.0 == 0) {
            terms.retain(|term| term.0 != 0);
        }
        self.canonical(ty, constant, &terms)
    }

    /// The sum of `constant` and `terms`, which are as a [`Kind::Sum`] holds them.
    fn canonical(&mut self, ty: Type, constant: i64, terms: &[(i64, Expr)]) -> Expr {
        match (int::wrap(ty, constant), terms) {
            (constant, []) => self.constant(ty, constant),
            (0, &[(1, monomial)]) => monomial,
            (constant, terms) => self.sum_node(ty, constant, terms),
        }
    }

    fn add_scaled(&mut self, a: Expr, scale: i64, b: Expr) -> Expr {
        debug_assert_eq!(self.ty(a), self.ty(b));
        match (self.as_const(a), self.as_const(b)) {
            (_, Some(c)) => self.offset(a, c.wrapping_mul(scale)),
            (Some(c), _) if scale == 1 => self.offset(b, c),
            _ => self.sum(self.ty(a), 0, [(1, a), (scale, b)]),
        }
    }
}
