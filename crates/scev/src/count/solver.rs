//! Finding the first iteration on which a test fails: taking the test apart, and choosing a
//! formula for each part.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I8;

use super::{Count, NoCount, Outcome};
use crate::analysis::Affine;
use crate::expr::LoopNames;
use crate::facts::{Fact, Induction, Knowledge};
use crate::{Cond, Expr, Kind, Loop};

/// The most inductions kept for one loop.
pub(super) const MAX_INDUCTIONS: usize = 8;
/// The most levels of `and` and `or` in a test.
const MAX_NESTING: u32 = 6;

/// Whether an exit can still be taken where an assumption fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Otherwise {
    Never,
    Unknown,
}

pub(super) struct Solver<'a> {
    /// The facts at the header, and the assumptions made so far.
    pub known: Knowledge<'a>,
    pub l: Loop,
    assumptions: Vec<Cond>,
    otherwise: Otherwise,
    /// A bound on the count that its own range would miss.
    pub bound: Option<u64>,
    inductions: Vec<Induction>,
}

impl<'a> Solver<'a> {
    pub fn run(known: Knowledge<'a>, l: Loop, stay: Cond) -> (Outcome, Vec<Induction>) {
        let mut solver = Self {
            known,
            l,
            assumptions: Vec::new(),
            otherwise: Otherwise::Never,
            bound: None,
            inductions: Vec::new(),
        };
        (solver.test(stay, MAX_NESTING), solver.inductions)
    }

    /// Proves `cond`, or else assumes it. Fails if it is false.
    pub fn require(&mut self, cond: Cond, otherwise: Otherwise) -> Result<(), NoCount> {
        let outcome = self.known.decide(cond);
        if outcome != Some(true) && otherwise == Otherwise::Unknown {
            self.otherwise = otherwise;
        }
        match outcome {
            Some(true) => Ok(()),
            Some(false) if self.otherwise == Otherwise::Never => Err(NoCount::NeverTaken),
            Some(false) => Err(NoCount::WrapsBeforeExit),
            None => {
                self.assumptions.push(self.known.exprs.normalize(cond));
                self.known.assume(cond);
                Ok(())
            }
        }
    }

    /// Records that `affine` moves one way, without wrapping, until iteration `count`.
    pub fn note_induction(&mut self, affine: Affine, signed: bool, rises: bool, count: Expr) {
        let exprs = &mut *self.known.exprs;

        let travel = exprs.mul(affine.step, count);
        let end = exprs.add(affine.start, travel);
        let (low, high) = if rises {
            (affine.start, end)
        } else {
            (end, affine.start)
        };
        let mut facts = Vec::new();
        Fact::add(exprs, Cond::at_most(signed, low, affine.e), &mut facts);
        Fact::add(exprs, Cond::at_most(signed, affine.e, high), &mut facts);
        self.inductions.push(Induction {
            affine,
            signed,
            facts,
            assumptions: self.assumptions.clone(),
        });
    }

    /// `cond` on iteration `n`.
    pub fn on_iteration(&mut self, cond: Cond, n: Expr) -> Result<Cond, NoCount> {
        let mut side = |e| {
            self.known
                .exprs
                .at_iteration(e, self.l, n)
                .ok_or(NoCount::TooLarge)
        };
        Ok(Cond::new(cond.cc, side(cond.lhs)?, side(cond.rhs)?))
    }

    pub fn is_invariant(&self, e: Expr) -> bool {
        self.known.cx.is_invariant(self.known.exprs, e, self.l)
    }

    pub fn as_affine(&mut self, e: Expr) -> Option<Affine> {
        self.known.cx.as_affine(self.known.exprs, e, self.l)
    }

    fn test(&mut self, stay: Cond, nesting: u32) -> Outcome {
        let stay = self.known.exprs.normalize(stay);
        let varies = !self.is_invariant(stay.lhs);
        let Some((all, parts)) = self
            .known
            .exprs
            .as_junction(stay)
            .filter(|_| nesting > 0 && varies)
        else {
            return self.comparison(stay);
        };
        let inductions = self.inductions.len();
        let [a, b] = parts.map(|part| self.test(part, nesting - 1));
        if all {
            let max = a.max.into_iter().chain(b.max).min();
            return Outcome {
                count: Count::first_of(self.known.exprs, [a.count, b.count]),
                max,
            };
        }
        // Neither part stops the loop alone.
        self.inductions.truncate(inductions);
        self.conclude(|solver| solver.both_fail(parts, [a.count, b.count]))
    }

    /// Runs a formula from a clean slate, and packs up what it assumed.
    fn conclude(&mut self, formula: impl FnOnce(&mut Self) -> Result<Expr, NoCount>) -> Outcome {
        let mark = self.known.mark();
        (self.otherwise, self.bound) = (Otherwise::Never, None);
        let backedges = formula(self).map(|e| self.known.simplify(e));
        self.known.retract(mark);
        let assumptions = std::mem::take(&mut self.assumptions);
        let backedges = match backedges {
            Ok(e) => e,
            Err(reason) => return reason.into(),
        };
        let mut parts = assumptions
            .iter()
            .flat_map(|cond| [cond.lhs, cond.rhs])
            .chain([backedges]);
        if parts.any(|e| self.known.exprs.is_oversized(e)) {
            return NoCount::TooLarge.into();
        }
        let highest = assumptions
            .is_empty()
            .then(|| self.known.range(backedges).bounds(false).1 as u64);
        let max = highest.map(|highest| highest.min(self.bound.unwrap_or(highest)));
        let never_otherwise = self.otherwise == Otherwise::Never;
        Outcome {
            count: Ok(Count {
                backedges,
                assumptions,
                never_otherwise,
            }),
            max,
        }
    }

    /// Until the later of two counts one part holds. On that iteration both must fail.
    fn both_fail(
        &mut self,
        parts: [Cond; 2],
        counts: [Result<Count, NoCount>; 2],
    ) -> Result<Expr, NoCount> {
        if counts.contains(&Err(NoCount::NeverTaken)) {
            return Err(NoCount::NeverTaken);
        }
        let [a, b] = counts;
        let (a, b) = (a?, b?);
        for count in [&a, &b] {
            let otherwise = if count.never_otherwise {
                Otherwise::Never
            } else {
                Otherwise::Unknown
            };
            count
                .assumptions
                .iter()
                .try_for_each(|&cond| self.require(cond, otherwise))?;
        }
        let (a, b) = self.known.exprs.in_common_type(a.backedges, b.backedges);
        let later = self.known.exprs.umax(a, b);
        for (part, own) in parts.into_iter().zip([a, b]) {
            if own != later {
                let fails = self.on_iteration(part.negated(), later)?;
                self.require(fails, Otherwise::Unknown)
                    .map_err(|_| NoCount::NoFormula)?;
            }
        }
        Ok(later)
    }

    fn comparison(&mut self, stay: Cond) -> Outcome {
        let (cx, exprs) = (self.known.cx, &*self.known.exprs);
        if exprs.is_oversized(stay.lhs) || exprs.is_oversized(stay.rhs) {
            return NoCount::TooLarge.into();
        }
        let leaves = [stay.lhs, stay.rhs]
            .into_iter()
            .flat_map(|side| exprs.leaves(side));
        let mut kinds = leaves.map(|leaf| exprs.kind(leaf));
        let reason =
            match kinds.find(|&leaf| leaf != Kind::Iteration(self.l) && cx.varies(leaf, self.l)) {
                Some(Kind::Value(value)) => NoCount::DependsOn(value),
                Some(_) => NoCount::DependsOnInnerLoop,
                None => return self.conclude(|solver| solver.formula(stay)),
            };
        let max = self
            .max_against_any_limit(stay)
            .or_else(|| self.max_against_any_limit(stay.swapped()));
        Outcome {
            count: Err(reason),
            max,
        }
    }

    /// A limit that changes unpredictably still stops a recurrence at the end of its range.
    fn max_against_any_limit(&mut self, stay: Cond) -> Option<u64> {
        self.as_affine(stay.lhs).filter(|_| !stay.is_equality())?;
        let (low, high) = self.known.range(stay.rhs).bounds(stay.is_signed());
        let furthest = if stay.is_less() { high } else { low };
        let limit = self
            .known
            .exprs
            .constant(self.known.exprs.ty(stay.rhs), furthest as i64);
        self.conclude(|solver| solver.formula(Cond::new(stay.cc, stay.lhs, limit)))
            .max
    }

    /// The count of a comparison in which only the iteration number changes.
    fn formula(&mut self, mut stay: Cond) -> Result<Expr, NoCount> {
        if self.is_invariant(stay.lhs) {
            stay = stay.swapped();
        }
        if stay.is_equality() {
            stay = self.without_mask(stay);
            let difference = self.known.exprs.sub(stay.lhs, stay.rhs);
            if let Some(difference) = self.as_affine(difference) {
                return self.equality(stay, difference);
            }
            if self.is_invariant(difference) {
                let zero = self
                    .known
                    .exprs
                    .constant(self.known.exprs.ty(difference), 0);
                stay = Cond::new(stay.cc, difference, zero);
            }
        }
        let zero = self.known.exprs.constant(I8, 0);
        if self.is_invariant(stay.lhs) {
            self.require(stay.negated(), Otherwise::Never)?;
            return Ok(zero);
        }
        let result = match (self.as_affine(stay.lhs), self.is_invariant(stay.rhs)) {
            (Some(affine), true) => self.ordered(stay, affine),
            (Some(affine), false) if self.as_affine(stay.rhs).is_some() => {
                self.converging(stay, affine)
            }
            _ => self
                .geometric(stay)
                .or_else(|| self.polynomial(stay).map(Ok))
                .unwrap_or_else(|| self.widened(stay)),
        };
        // Whatever the recurrence does later, a test that fails at once has a count.
        if result.is_err() && self.assumptions.is_empty() {
            let first = self.on_iteration(stay, zero)?;
            if self.known.holds(first.negated()) {
                (self.otherwise, self.bound) = (Otherwise::Never, None);
                return Ok(zero);
            }
        }
        result
    }

    /// Tests the low bits of a recurrence by moving them to the top, where they wrap by themselves.
    fn without_mask(&mut self, stay: Cond) -> Cond {
        let exprs = &mut *self.known.exprs;
        let bits = exprs.ty(stay.lhs).bits();
        match exprs
            .as_masked(stay.lhs)
            .filter(|&(_, kept)| kept + exprs.leading_zeros(stay.rhs) >= bits)
        {
            Some((x, kept)) => Cond::new(
                stay.cc,
                exprs.scale(x, 1 << (bits - kept)),
                exprs.scale(stay.rhs, 1 << (bits - kept)),
            ),
            None => stay,
        }
    }

    /// Counts as if each extended recurrence were computed in the wide type, then requires that
    /// none of them wraps within that count.
    fn widened(&mut self, stay: Cond) -> Result<Expr, NoCount> {
        let (cx, l, mut narrow) = (self.known.cx, self.l, Vec::new());
        let mut widen = |side| {
            self.known.exprs.substitute(side, &mut |exprs, part| {
                let (x, signed) = match exprs.kind(part) {
                    Kind::Zext(x) => (x, false),
                    Kind::Sext(x) => (x, true),
                    _ => return None,
                };
                let (affine, ty) = (cx.as_affine(exprs, x, l)?, exprs.ty(part));
                narrow.push((affine, signed));
                let operands = [
                    exprs.extend(affine.start, ty, signed),
                    exprs.sext(affine.step, ty),
                ];
                Some(exprs.recurrence(l, &operands))
            })
        };
        let (lhs, rhs) = widen(stay.lhs)
            .zip(widen(stay.rhs))
            .ok_or(NoCount::TooLarge)?;
        if narrow.is_empty() {
            return Err(NoCount::NoFormula);
        }
        // What the wide recurrences do beyond their count says nothing about the real ones.
        let (inductions, assumptions) = (self.inductions.len(), self.assumptions.len());
        let count = self.formula(Cond::new(stay.cc, lhs, rhs));
        self.inductions.truncate(inductions);
        if self.assumptions.len() > assumptions {
            self.otherwise = Otherwise::Unknown;
        }
        let count = count.map_err(|reason| {
            if reason == NoCount::NeverTaken {
                NoCount::WrapsBeforeExit
            } else {
                reason
            }
        })?;
        let count = self.known.simplify(count);
        for (affine, signed) in narrow {
            let last = self.known.last_without_wrap(affine, signed);
            let (count, last) = self.known.exprs.in_common_type(count, last);
            let bound = self.bound.filter(|_| self.assumptions.is_empty());
            if bound.is_none_or(|bound| i128::from(bound) > self.known.range(last).bounds(false).0)
            {
                self.require(
                    Cond::new(IntCC::UnsignedLessThanOrEqual, count, last),
                    Otherwise::Unknown,
                )?;
            }
        }
        Ok(count)
    }
}
