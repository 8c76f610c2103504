//! Expansion of sums and products.
//!
//! A polynomial is split greedily into `divisor * quotient + rest`. The divisor is the known
//! value that saves most or, failing that, what is left of some terms without a common factor.
//! Every split lowers an estimate of the cost, so the search ends.

use super::emit::{Expansion, price, unsigned};
use super::known::Part;
use super::poly::{Poly, Term};
use clif_scev::{BinOp, Expr, Kind};
use cranelift_codegen::ir::{Opcode, Type, Value};
use smallvec::SmallVec;

/// Bounds the recursion. Deeper quotients are expanded term by term.
const MAX_NESTING: u32 = 12;

/// Estimates for an atom that is not at hand: one that can be computed, and one that may not be.
const COMPUTED_ATOM: u32 = 2;
const MISSING_ATOM: u32 = 64;

enum Divisor {
    Known(Value),
    New(Poly),
}

/// `divisor * quotient + rest`.
struct Split {
    divisor: Divisor,
    quotient: Poly,
    rest: Poly,
}

/// A value, and whether it is to be subtracted.
type Signed = (Value, bool);

impl Expansion<'_, '_> {
    pub fn polynomial(&mut self, poly: Poly) -> Option<Value> {
        let (ty, mut rest) = (poly.ty, poly.clone());
        let mut totals: [Option<Value>; 2] = [None; 2];
        // What is subtracted, and how many values are added.
        let (mut taken, mut added) = (Poly::new(ty, []), 0);
        let mut include = |emitter: &mut Self, (value, negative): Signed| {
            let total = &mut totals[usize::from(negative)];
            *total = Some(total.map_or(value, |t| emitter.binary(Opcode::Iadd, ty, t, value)));
            added += u32::from(!negative);
            negative
        };
        while let Some(split) = self.best_split(&rest) {
            self.nesting += 1;
            let product = self.product(split.divisor, split.quotient);
            self.nesting -= 1;
            if include(self, product?) {
                taken.subtract(1, &rest.terms);
                taken.subtract(-1, &split.rest.terms);
            }
            rest = split.rest;
        }
        let constant = rest.take_constant();
        for term in &rest.terms {
            let value = self.term(ty, term)?;
            if include(self, value) {
                taken.subtract(1, std::slice::from_ref(term));
            }
        }
        // The end of an array, in `end - start`, is wanted again with other starts.
        if let ([Some(plus), Some(_)], 2..) = (totals, added) {
            let mut sum = poly.clone();
            sum.subtract(-1, &taken.terms);
            self.remember(sum, constant, plus);
        }

        // The constant comes last, where an address can absorb it and other sums can share the rest.
        let (total, constant) = match totals {
            [None, None] => return Some(self.constant(ty, constant)),
            [Some(plus), None] => (plus, constant),
            [Some(plus), Some(minus)] => (self.binary(Opcode::Isub, ty, plus, minus), constant),
            [None, Some(minus)] if constant == 0 => (self.unary(Opcode::Ineg, ty, minus), 0),
            [None, Some(minus)] => {
                let constant = self.constant(ty, constant);
                (self.binary(Opcode::Isub, ty, constant, minus), 0)
            }
        };
        self.remember(poly, constant, total);
        Some(self.by_constant(Opcode::Iadd, ty, total, constant))
    }

    /// Notes that `value` is `poly - lacking`.
    fn remember(&mut self, mut poly: Poly, lacking: i64, value: Value) {
        let offset = poly.take_constant().wrapping_sub(lacking);
        if !matches!(&poly.terms[..], [t] if t.coefficient == 1 && t.factors.len() == 1) {
            self.known.add_part(self.exprs, poly, offset, value);
        }
    }

    fn product(&mut self, divisor: Divisor, quotient: Poly) -> Option<Signed> {
        let ty = quotient.ty;
        let value = match divisor {
            Divisor::Known(value) => value,
            Divisor::New(poly) => self.polynomial(poly)?,
        };
        Some(match &quotient.terms[..] {
            [term] if term.is_constant() => self.scaled(ty, value, term.coefficient),
            [term] if term.factors.len() == 1 && term.coefficient.unsigned_abs() == 1 => (
                self.times_atom(value, term.factors[0])?,
                term.coefficient < 0,
            ),
            _ => {
                let quotient = self.polynomial(quotient)?;
                (self.binary(Opcode::Imul, ty, value, quotient), false)
            }
        })
    }

    fn scaled(&mut self, ty: Type, value: Value, by: i64) -> Signed {
        let product = self.by_constant(Opcode::Imul, ty, value, by.wrapping_abs());
        (product, by < 0)
    }

    fn term(&mut self, ty: Type, term: &Term) -> Option<Signed> {
        if let [atom] = term.factors[..]
            && let Some((x, mask)) = self.as_mask(term.coefficient.wrapping_abs(), atom)
        {
            return Some((self.masked(x, mask)?, term.coefficient < 0));
        }
        let mut powers: SmallVec<[&[Expr]; 4]> = term.factors.chunk_by(|a, b| a == b).collect();
        // A shift needs something to shift.
        powers.sort_by_key(|p| matches!(self.exprs.kind(p[0]), Kind::Binary(BinOp::Shl, ..)));
        let mut product = None;
        for power in powers {
            product = Some(match (product, power) {
                (Some(product), &[factor]) => self.times_atom(product, factor)?,
                _ => {
                    let base = self.atom(power[0])?;
                    let power = self.power(ty, base, power.len() as u64);
                    product.map_or(power, |p| self.binary(Opcode::Imul, ty, p, power))
                }
            });
        }
        if term.factors.len() > 1 {
            let mut monomial = term.clone();
            monomial.coefficient = 1;
            self.remember(Poly::new(ty, [monomial]), 0, product?);
        }
        Some(self.scaled(ty, product?, term.coefficient))
    }

    fn best_split(&self, poly: &Poly) -> Option<Split> {
        if self.nesting >= MAX_NESTING || !poly.is_small() || poly.atoms().next().is_none() {
            return None;
        }
        let mut atoms: SmallVec<[(Expr, u32); 8]> = SmallVec::new();
        for atom in poly.atoms() {
            match atoms.iter_mut().find(|seen| seen.0 == atom) {
                Some(seen) => seen.1 += 1,
                None => atoms.push((atom, 1)),
            }
        }
        let (mut best, mut limit) = (None, None);
        let mut consider = |split: Option<Split>, best: &mut Option<Split>| {
            let Some(split) = split else { return };
            let limit = limit.get_or_insert_with(|| self.estimate(poly));
            let estimate = self.estimate_split(&split);
            if estimate < *limit {
                (*best, *limit) = (Some(split), estimate);
            }
        };

        let atom_bits = poly.atom_bits();
        for &(atom, _) in &atoms {
            for part in self.known.parts(atom) {
                self.exprs.meter.spend(1 + poly.terms.len() / 4);
                let division = (part.atom_bits & !atom_bits == 0).then(|| poly.divide(&part.poly));
                let division = division.flatten().or_else(|| {
                    let promising = (part.atom_bits & atom_bits).count_ones() > 1
                        || self.estimate_atom(atom) == MISSING_ATOM;
                    promising.then(|| self.cancel(poly, &part.poly, atom))?
                });
                consider(division.map(|d| split_by_part(part, d)), &mut best);
            }
        }
        if best.is_some() || poly.terms.len() < 2 {
            return best;
        }

        for &(atom, _) in atoms.iter().filter(|(_, count)| *count > 1) {
            consider(split_by_factor(poly, &Term::atom(atom)), &mut best);
        }
        let scales = poly.terms.iter().filter(|t| !t.is_constant());
        for scale in scales.map(|t| t.coefficient.wrapping_abs()) {
            let divides = |t: &&Term| !t.is_constant() && t.coefficient.wrapping_rem(scale) == 0;
            if scale != 1 && poly.terms.iter().filter(divides).count() > 1 {
                consider(split_by_factor(poly, &Term::constant(scale)), &mut best);
            }
        }
        best
    }

    /// Takes from `poly` the constant multiple of `part` that cancels a term with `atom`. Unlike
    /// division it brings in new terms: this is how one induction variable is had from another.
    fn cancel(&self, poly: &Poly, part: &Poly, atom: Expr) -> Option<(Poly, Poly)> {
        let pivot = part.terms.iter().find(|t| t.factors.contains(&atom))?;
        let like = poly.terms.iter().find(|t| t.factors == pivot.factors)?;
        let times = like.over(poly.ty, pivot)?;
        let mut rest = poly.clone();
        rest.subtract(times.coefficient, &part.terms);
        // A new atom that had to be computed could hold the very one that was cancelled.
        let harmless = |new| poly.atoms().any(|old| old == new) || self.at_hand(new).is_some();
        let harmless = rest.atoms().all(harmless);
        harmless.then(|| (Poly::new(poly.ty, [times]), rest))
    }

    fn estimate_split(&self, split: &Split) -> u32 {
        let divisor = match &split.divisor {
            Divisor::Known(_) => 0,
            Divisor::New(poly) => self.estimate(poly),
        };
        let product = match &split.quotient.terms[..] {
            [term] if term.is_constant() => estimate_scale(split.rest.ty, term.coefficient),
            _ => self.estimate(&split.quotient) + price(Opcode::Imul),
        };
        divisor + product + self.estimate(&split.rest) + u32::from(!split.rest.terms.is_empty())
    }

    /// What `poly` costs term by term.
    fn estimate(&self, poly: &Poly) -> u32 {
        self.exprs.meter.spend(poly.terms.len());
        let products = poly.terms.iter().filter(|t| !t.is_constant()).map(|term| {
            let atoms: u32 = term.factors.iter().map(|&f| self.estimate_atom(f)).sum();
            let multiplies = (term.factors.len() as u32 - 1) * price(Opcode::Imul);
            atoms + multiplies + estimate_scale(poly.ty, term.coefficient)
        });
        products.sum::<u32>() + (poly.terms.len() as u32).saturating_sub(1)
    }

    fn estimate_atom(&self, atom: Expr) -> u32 {
        match self.exprs.kind(atom) {
            _ if self.at_hand(atom).is_some() => 0,
            Kind::Value(_) | Kind::Symbol(_) => MISSING_ATOM,
            _ if self.exprs.has_iteration(atom) => MISSING_ATOM,
            _ => COMPUTED_ATOM,
        }
    }
}

fn estimate_scale(ty: Type, by: i64) -> u32 {
    match unsigned(ty, by.wrapping_abs()) {
        1 => 0,
        by if by.is_power_of_two() => price(Opcode::Ishl),
        _ => price(Opcode::Imul),
    }
}

fn split_by_part(part: &Part, (quotient, mut rest): (Poly, Poly)) -> Split {
    if part.offset != 0 {
        rest.subtract(part.offset, &quotient.terms);
    }
    Split {
        divisor: Divisor::Known(part.value),
        quotient,
        rest,
    }
}

/// Divides by what the terms with `factor` are without it, which also finds `(a + b) * (c + d)`.
fn split_by_factor(poly: &Poly, factor: &Term) -> Option<Split> {
    let variable = poly.terms.iter().filter(|t| !t.is_constant());
    let divisor = Poly::new(poly.ty, variable.filter_map(|t| t.over(poly.ty, factor)));
    let (quotient, rest) = poly.divide(&divisor)?;
    Some(Split {
        divisor: Divisor::New(divisor),
        quotient,
        rest,
    })
}
