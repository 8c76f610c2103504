//! An expression as a base and a stride for each loop around an access, and how far those run.

use cranelift_codegen::ir::Inst;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

use super::premises::{MAX_PRODUCT, Premises};
use super::{Assuming, Level, Pattern, Unknown};
use crate::expr::Factors;
use crate::facts::Range;
use crate::{Count, Exit, Expr, Kind, Loop, Scev};

/// The most exits of one loop that are used to bound its iterations.
const MAX_EXITS: usize = 4;

/// The branches out of `l` that have counts, those with the fewest assumptions first.
pub(super) fn counted_exits(scev: &mut Scev, l: Loop) -> Vec<(Exit, Count)> {
    let branches = scev.exits(l).into_iter().filter(|exit| exit.is_branch());
    let mut counted: Vec<_> = branches
        .filter_map(|exit| Some((exit, scev.exit_count(l, exit).ok()?)))
        .collect();
    counted.sort_by_key(|(_, count)| count.assumptions.len());
    counted.truncate(MAX_EXITS);
    counted
}

impl Premises<'_, '_> {
    /// `e` in terms of `levels`, whose own strides are ignored. What remains is invariant in `root`.
    pub fn pattern(&mut self, e: Expr, root: Loop, levels: &[Level]) -> Result<Pattern, Unknown> {
        let exprs = &self.scev.exprs;
        let atoms: Factors = exprs.terms(e).flat_map(|t| exprs.factors(t.1)).collect();
        let mut base = e;
        for atom in atoms {
            let (narrow, signed) = match self.exprs().kind(atom) {
                Kind::Zext(narrow) => (narrow, false),
                Kind::Sext(narrow) => (narrow, true),
                _ => continue,
            };
            if !self.scev.is_invariant(atom, root) {
                // The depth of an expression bounds this recursion.
                let narrow = self.pattern(narrow, root, levels)?;
                let wide = self.extend(&narrow, signed)?;
                let exprs = self.exprs();
                let wide = exprs.trunc(wide, exprs.ty(atom));
                base = exprs.replace(base, atom, wide).ok_or(Unknown::TooLarge)?;
            }
        }
        let mut levels = levels.to_vec();
        for level in levels.iter_mut().rev() {
            let ty = self.exprs().ty(e);
            (base, level.stride) = match self.scev.as_recurrence(base, level.l).as_deref() {
                Some(&[start]) => (start, self.exprs().constant(ty, 0)),
                Some(&[start, step]) if self.scev.is_invariant(step, root) => (start, step),
                _ => return Err(Unknown::NotAffine),
            };
        }
        (self.scev.is_invariant(base, root))
            .then_some(Pattern { base, levels })
            .ok_or(Unknown::NotAffine)
    }

    /// The extension of `narrow` to `i64`, as a sum. The two agree in their low bits, so they are
    /// equal wherever the sum stays inside the narrow type.
    fn extend(&mut self, narrow: &Pattern, signed: bool) -> Result<Expr, Unknown> {
        let (min, max) = Range::limits(self.exprs().ty(narrow.base), signed);
        let start = self.exprs().extend(narrow.base, I64, signed);
        let mut wide = self.simplify(start);
        let [down, up] = self.travel(&narrow.levels)?;
        let (low, high) = (self.exprs().sub(wide, down), self.exprs().add(wide, up));
        if low != wide {
            self.compare(IntCC::SignedGreaterThanOrEqual, low, min as i64)?;
        }
        if high != wide {
            self.compare(IntCC::SignedLessThanOrEqual, high, max as i64)?;
        }
        for level in &narrow.levels {
            let operands = [wide, self.spread(level.stride)];
            wide = self.exprs().recurrence(level.l, &operands);
        }
        Ok(wide)
    }

    /// A bound, invariant in `root`, on the iterations of `l` on which `inst` runs. `outer` are
    /// the levels around `l`.
    pub fn last_iteration(
        &mut self,
        inst: Inst,
        [root, l]: [Loop; 2],
        outer: &[Level],
        exits: &[(Exit, Count)],
    ) -> Option<Assuming<Expr>> {
        let cx = self.scev.cx;
        let mut best: Option<Assuming<Expr>> = None;
        for (exit, count) in exits {
            let is_before = cx.loops.innermost(exit.block) == Some(l)
                && cx.domtree.dominates(exit.inst, inst, &cx.func.layout);
            let mut attempt = self.fork();
            let Ok(last) = attempt.last_by(count, is_before, root, outer) else {
                continue;
            };
            let last = attempt.conclude(last);
            match &mut best {
                None => best = Some(last),
                Some(best) if last.assumptions.is_empty() => {
                    best.value = self.exprs().umin(best.value, last.value);
                }
                Some(_) => {}
            }
        }
        best.or_else(|| {
            let max = self.scev.max_backedges(l)?;
            let max = self.exprs().constant(I64, max as i64);
            Some(self.fork().conclude(max))
        })
    }

    /// The bound from one exit. If it `is_before` the access, that misses the last iteration.
    fn last_by(
        &mut self,
        count: &Count,
        is_before: bool,
        root: Loop,
        outer: &[Level],
    ) -> Result<Expr, Unknown> {
        for &cond in &count.assumptions {
            let sides = [cond.lhs, cond.rhs];
            if sides.iter().all(|&side| self.scev.is_invariant(side, root)) {
                self.assume(cond)?;
            } else if !self.is_known(cond) {
                return Err(Unknown::NotAffine);
            }
        }
        let count = self.simplify(count.backedges);
        if self.scev.is_invariant(count, root) {
            let wide = self.exprs().zext(count, I64);
            let last = self.exprs().offset(wide, -i64::from(is_before));
            return Ok(self.simplify(last));
        }
        // In a triangular nest, the number of runs reaches 0 where the last iteration would wrap.
        let runs = self.exprs().offset(count, i64::from(!is_before));
        let is_positive = self.exprs().truth(runs);
        if !is_before && !self.is_known(is_positive) {
            return Err(Unknown::Wraps);
        }
        let runs = self.pattern(runs, root, outer)?;
        let first = self.exprs().zext(runs.base, I64);
        let first = self.simplify(first);
        self.limit(first, MAX_PRODUCT)?;
        let [down, up] = self.travel(&runs.levels)?;
        // A sum that is never negative is at least its own low bits.
        let fewest = self.exprs().sub(first, down);
        self.compare(IntCC::SignedGreaterThanOrEqual, fewest, 0)?;
        Ok(self.exprs().sum(I64, -1, [(1, first), (1, up)]))
    }
}
