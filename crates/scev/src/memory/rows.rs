//! The difference of two addresses as one equation for each dimension of an array.
//!
//! The difference is written as `Σ unit * subscript`, with units such as 1, `4*n` and `4*n*m`, and
//! subscripts whose coefficients are constant. If the lower dimensions together stay short of each
//! unit, and all of them short of the address space, the sum is 0 only where each subscript is.
//! The units are guesses: only those tests make the result sound.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

use super::Unknown;
use super::alias::window;
use super::dependence::Pair;
use super::premises::{MAX_FACTOR, Premises};
use super::system::{Equation, MAX_COEFFICIENT, System, gcd};
use crate::{Cond, Expr, Exprs};

/// The most dimensions above the lowest.
const MAX_UNITS: usize = 3;
/// A constant stride is taken for a row only if that has room for this many of each other stride.
const MIN_COLUMNS: u64 = 8;

/// The term of `e` with the most factors, and their number.
fn leading_term(exprs: &Exprs, e: Expr) -> Option<(usize, i64, Expr)> {
    let terms = exprs.terms(e).map(|(c, m)| (exprs.factors(m).len(), c, m));
    terms.max_by_key(|term| term.0)
}

/// The constants by which `e` is a sum of 1 and the `units`, in that order.
fn subscripts(exprs: &mut Exprs, mut e: Expr, units: &[Expr]) -> Option<Vec<i64>> {
    let mut multiples = vec![0; units.len() + 1];
    for (index, &unit) in units.iter().enumerate().rev() {
        let multiple = match leading_term(exprs, unit) {
            Some((_, c, monomial)) => {
                let term = exprs.terms(e).find(|term| term.1 == monomial);
                term.map_or(0, |term| term.0).checked_div(c)?
            }
            None => {
                let row = exprs.as_const(unit)?;
                (exprs.constant_term(e).checked_add(row / 2)?).checked_div_euclid(row)?
            }
        };
        multiples[index + 1] = multiple;
        e = exprs.sum(I64, 0, [(1, e), (multiple.wrapping_neg(), unit)]);
    }
    multiples[0] = exprs.as_const(e)?;
    Some(multiples)
}

impl Pair<'_> {
    /// The row lengths that the symbolic strides suggest, shortest first.
    pub fn symbolic_units(&self, exprs: &mut Exprs) -> Option<Vec<Expr>> {
        let mut units: Vec<(usize, Expr)> = Vec::new();
        for stride in self.strides() {
            let Some((degree, leading, _)) = leading_term(exprs, stride) else {
                continue;
            };
            let constant = exprs.constant_term(stride).into();
            let content = exprs
                .terms(stride)
                .fold(constant, |g, t| gcd(g, t.0.into()));
            let unit =
                exprs.divide_exactly(stride, i64::try_from(content).ok()? * leading.signum())?;
            match units.iter_mut().find(|known| known.0 == degree) {
                None => units.push((degree, unit)),
                // A diagonal has the stride of a row, plus a constant.
                Some(known) if known.1 != unit => known.1 = exprs.split_constant(known.1).0,
                Some(_) => {}
            }
        }
        units.sort_by_key(|unit| unit.0);
        (units.len() <= MAX_UNITS).then(|| units.into_iter().map(|unit| unit.1).collect())
    }

    /// The greatest of constant strides, if it looks like a row that a loop of unknown count walks.
    pub fn constant_unit(&self, exprs: &mut Exprs) -> Option<Expr> {
        let speed = |stride| exprs.as_const(stride).map(i64::unsigned_abs);
        let speeds: Vec<u64> = self.strides().map(speed).collect::<Option<_>>()?;
        let row = *speeds.iter().max()?;
        let is_column = |speed: u64| speed <= row / MIN_COLUMNS;
        let is_open = self
            .loops
            .iter()
            .flatten()
            .flatten()
            .any(|(level, stride)| {
                let is_symbolic =
                    (level.last.as_ref()).is_some_and(|l| exprs.as_const(l.value).is_none());
                is_symbolic && speed(*stride).is_some_and(|speed| speed != 0 && is_column(speed))
            });
        (is_open && speeds.iter().all(|&speed| speed == row || is_column(speed)))
            .then(|| exprs.constant(I64, row as i64))
    }

    /// The equations of an overlap, where the second base is `distance` after the first.
    pub fn system(
        &self,
        premises: &mut Premises,
        distance: Expr,
        units: &[Expr],
    ) -> Result<System, Unknown> {
        let exprs = premises.exprs();
        let offsets = subscripts(exprs, distance, units).ok_or(Unknown::UnrelatedBases)?;
        let strides: Option<Vec<_>> = self
            .strides()
            .map(|s| subscripts(exprs, s, units))
            .collect();
        let strides = strides.ok_or(Unknown::UnrelatedStrides)?;
        let mut coefficients = strides.iter().flatten().chain(&offsets);
        if coefficients.any(|c| c.unsigned_abs() > MAX_COEFFICIENT) {
            return Err(Unknown::Wraps);
        }
        let (one, zero) = (exprs.constant(I64, 1), exprs.constant(I64, 0));
        let lasts = self.lasts(premises)?;
        let mut equations = Vec::new();
        // How far the dimensions so far can put the difference below 0, and how far above.
        let mut reach = [zero; 2];
        for (dimension, &offset) in offsets.iter().enumerate() {
            let column = || strides.iter().map(|stride| i128::from(stride[dimension]));
            let (mut unit, mut scale, mut target) = (one, 1, window(self.bytes));
            if dimension > 0 {
                (scale, target) = (column().fold(offset.into(), gcd).max(1), (0, 0));
                unit = premises.exprs().scale(units[dimension - 1], scale as i64);
                premises.limit(unit, MAX_FACTOR)?;
                for side in reach {
                    let spare = premises.exprs().sub(unit, side);
                    (premises.compare(IntCC::SignedGreaterThan, spare, 0))
                        .map_err(|_| Unknown::UnrelatedStrides)?;
                }
            }
            let offset = i128::from(offset) / scale;
            let target = (target.0 - offset, target.1 - offset);
            let column: Vec<i128> = column().map(|c| c / scale).collect();
            let mut extend = |side: usize, times: i128, last: Expr| {
                let magnitude = premises.exprs().constant(I64, times.abs() as i64);
                let speed = premises.product(unit, magnitude)?;
                let way = premises.product(speed, last)?;
                let terms = [(1, reach[side]), (times.signum() as i64, way)];
                reach[side] = premises.exprs().sum(I64, 0, terms);
                Ok(())
            };
            extend(0, target.1, one)?;
            extend(1, -target.0, one)?;
            for (index, (&c, last)) in column.iter().zip(&lasts).enumerate() {
                let is_second = index % 2 == 1;
                extend(usize::from((c > 0) == is_second), c.abs(), *last)?;
            }
            equations.push(Equation {
                coefficients: column.as_chunks().0.to_vec(),
                target,
            });
        }
        for side in reach {
            self.stay_in_address_space(premises, side)?;
        }
        let lasts: Vec<i128> = lasts
            .iter()
            .map(|&last| premises.max(last).into())
            .collect();
        Ok(System {
            equations,
            lasts: lasts.as_chunks().0.to_vec(),
        })
    }

    /// The last iteration that goes with each of the [`strides`](Self::strides). Where the stride
    /// is 0, that is not worth an assumption.
    fn lasts(&self, premises: &mut Premises) -> Result<Vec<Expr>, Unknown> {
        let [zero, unbounded] = [0, -1].map(|c| premises.exprs().constant(I64, c));
        let sides = self.loops.iter().flatten();
        sides
            .map(|side| match *side {
                None => Ok(zero),
                Some((level, stride)) if stride != zero => premises.last(level),
                Some((level, _)) => Ok((level.last.as_ref())
                    .filter(|last| last.assumptions.is_empty())
                    .map_or(unbounded, |last| last.value)),
            })
            .collect()
    }

    /// Makes sure that `bytes`, a sum of exact products, is less than the address space.
    pub fn stay_in_address_space(
        &self,
        premises: &mut Premises,
        bytes: Expr,
    ) -> Result<(), Unknown> {
        if self.ty == I64 {
            return Ok(());
        }
        let space = premises.exprs().constant(I64, 1 << self.ty.bits());
        premises.assume(Cond::new(IntCC::SignedLessThan, bytes, space))
    }
}
