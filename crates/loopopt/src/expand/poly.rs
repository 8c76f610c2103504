//! Polynomials taken apart, so that they can be divided without growing the arena.

use clif_scev::{Expr, Exprs, Kind};
use cranelift_codegen::ir::Type;
use smallvec::{SmallVec, smallvec};

/// The search for a cheap form is cubic in the terms, and longer sums go without.
const MAX_TERMS: usize = 33;

/// `coefficient * Π factors`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Term {
    /// Sign-extended, and not zero.
    pub coefficient: i64,
    /// In the arena's order, which removing some keeps. So equal products are equal lists.
    pub factors: SmallVec<[Expr; 4]>,
}

impl Term {
    pub fn constant(coefficient: i64) -> Term {
        Term {
            coefficient,
            factors: SmallVec::new(),
        }
    }

    pub fn atom(atom: Expr) -> Term {
        Term {
            coefficient: 1,
            factors: smallvec![atom],
        }
    }

    pub fn is_constant(&self) -> bool {
        self.factors.is_empty()
    }

    /// The factors that are left when those of `divisor` are taken out.
    fn factors_over(&self, divisor: &Term) -> Option<SmallVec<[Expr; 4]>> {
        let mut wanted = divisor.factors.iter().peekable();
        let left = self
            .factors
            .iter()
            .filter(|f| wanted.next_if_eq(f).is_none());
        let left = left.copied().collect();
        wanted.peek().is_none().then_some(left)
    }

    /// `self / divisor`, if that is exact.
    pub fn over(&self, ty: Type, divisor: &Term) -> Option<Term> {
        let factors = self.factors_over(divisor)?;
        (self.coefficient.wrapping_rem(divisor.coefficient) == 0).then(|| Term {
            coefficient: wrap(ty, self.coefficient.wrapping_div(divisor.coefficient)),
            factors,
        })
    }

    fn is_product_of(&self, ty: Type, a: &Term, b: &Term) -> bool {
        self.coefficient == wrap(ty, a.coefficient.wrapping_mul(b.coefficient))
            && self.factors_over(a).is_some_and(|left| left == b.factors)
    }
}

/// A sum of terms with distinct factors.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Poly {
    pub ty: Type,
    pub terms: SmallVec<[Term; 4]>,
}

impl Poly {
    pub fn new(ty: Type, terms: impl IntoIterator<Item = Term>) -> Poly {
        let terms = terms.into_iter().collect();
        Poly { ty, terms }
    }

    pub fn of(exprs: &Exprs, e: Expr) -> Poly {
        let term = |(coefficient, monomial)| Term {
            coefficient,
            factors: match exprs.kind(monomial) {
                Kind::Product(factors) => SmallVec::from_slice(factors),
                _ => smallvec![monomial],
            },
        };
        let mut poly = Poly::new(exprs.ty(e), exprs.terms(e).map(term));
        let constant = exprs.constant_term(e);
        if constant != 0 {
            poly.terms.push(Term::constant(constant));
        }
        poly
    }

    pub fn is_small(&self) -> bool {
        self.terms.len() <= MAX_TERMS
    }

    /// Every factor of every term.
    pub fn atoms(&self) -> impl Iterator<Item = Expr> {
        self.terms.iter().flat_map(|t| t.factors.iter().copied())
    }

    /// One bit for each atom, which rejects most divisors at a glance.
    pub fn atom_bits(&self) -> u64 {
        self.atoms()
            .fold(0, |bits, a| bits | 1 << (a.as_u32() % 64))
    }

    /// Removes the constant term and returns it.
    pub fn take_constant(&mut self) -> i64 {
        let index = self.terms.iter().position(Term::is_constant);
        index.map_or(0, |index| self.terms.remove(index).coefficient)
    }

    /// Subtracts `scale * other`.
    pub fn subtract(&mut self, scale: i64, other: &[Term]) {
        for term in other {
            let amount = scale.wrapping_mul(term.coefficient);
            match self.terms.iter_mut().find(|t| t.factors == term.factors) {
                Some(like) => like.coefficient = like.coefficient.wrapping_sub(amount),
                None => self.terms.push(Term {
                    coefficient: amount.wrapping_neg(),
                    factors: term.factors.clone(),
                }),
            }
        }
        let ty = self.ty;
        self.terms.retain(|term| {
            term.coefficient = wrap(ty, term.coefficient);
            term.coefficient != 0
        });
    }

    /// A non-zero quotient and a rest made of terms of `self`, which must be small.
    /// This is the weak algebraic division of logic synthesis: no terms cancel.
    pub fn divide(&self, divisor: &Poly) -> Option<(Poly, Poly)> {
        let (ty, (first, others)) = (self.ty, divisor.terms.split_first()?);
        let unused = |used: u64| (0..self.terms.len()).filter(move |i| used >> i & 1 == 0);
        let (mut quotient, mut used) = (Poly::new(ty, []), 0u64);
        for (index, term) in self.terms.iter().enumerate() {
            let Some(times) = term.over(ty, first).filter(|_| used >> index & 1 == 0) else {
                continue;
            };
            let covered = others.iter().try_fold(used | 1 << index, |used, other| {
                let found = unused(used).find(|&i| self.terms[i].is_product_of(ty, other, &times));
                Some(used | 1 << found?)
            });
            if let Some(covered) = covered {
                used = covered;
                quotient.terms.push(times);
            }
        }
        let rest = unused(used).map(|i| self.terms[i].clone());
        (used != 0).then(|| (quotient, Poly::new(ty, rest)))
    }
}

/// The low bits of `x`, sign-extended.
fn wrap(ty: Type, x: i64) -> i64 {
    let spare = 64 - ty.bits();
    (x << spare) >> spare
}
