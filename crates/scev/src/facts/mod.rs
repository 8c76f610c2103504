//! What is known in a scope: the outcomes of dominating branches and traps, how far the
//! induction variables of dominating loops move, and explicit assumptions.
//!
//! Facts are collected afresh for each question and never stored on an expression, so none can
//! outlive its scope.

mod bounds;
mod polynomial;
mod prove;
mod range;
mod simplify;
mod sites;

use cranelift_codegen::ir::{Block, Inst};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub(crate) use range::Range;
pub(crate) use sites::Sites;

use crate::analysis::{Affine, Graph};
use crate::count::Summary;
use crate::{Cond, Expr, Exprs, Loop, Scev};

/// The most nodes that one range or proof visits.
const FUEL: u32 = 1500;
/// How many levels of `and` a condition is split through.
const MAX_SPLITS: u32 = 4;

/// A place in the function, and what the client assumes there.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    block: Block,
    before: Option<Inst>,
    assumptions: SmallVec<[Cond; 2]>,
    counts: bool,
}

impl Scope {
    /// The entry of `block`.
    pub fn at(block: Block) -> Self {
        Self {
            block,
            before: None,
            assumptions: SmallVec::new(),
            counts: true,
        }
    }

    /// Just before `inst`, which is in `block`: the traps above it have not fired.
    pub fn before(block: Block, inst: Inst) -> Self {
        Self {
            before: Some(inst),
            ..Self::at(block)
        }
    }

    /// This scope without what trip counts add. Answers are weaker, and no loop is analysed for them.
    pub fn without_counts(mut self) -> Self {
        self.counts = false;
        self
    }

    /// This scope, where `assumptions` hold too.
    pub fn assuming(mut self, assumptions: impl IntoIterator<Item = Cond>) -> Self {
        self.assumptions.extend(assumptions);
        self
    }
}

impl Scev<'_> {
    /// Inclusive bounds on `e` in `scope`, read as signed.
    pub fn signed_range(&mut self, e: Expr, scope: &Scope) -> (i64, i64) {
        let (low, high) = self.knowledge(scope).range(e).bounds(true);
        (low as i64, high as i64)
    }

    /// Inclusive bounds on `e` in `scope`, read as unsigned.
    pub fn unsigned_range(&mut self, e: Expr, scope: &Scope) -> (u64, u64) {
        let (low, high) = self.knowledge(scope).range(e).bounds(false);
        (low as u64, high as u64)
    }

    /// Whether `cond` is proved to hold in `scope`.
    pub fn is_known(&mut self, cond: Cond, scope: &Scope) -> bool {
        self.knowledge(scope).holds(cond)
    }

    /// Whether `e` is `{start,+,step}<l>` and, in `scope`, is proved to have come this far
    /// without passing an end of its type. `signed` says how `e` is read; the step is signed.
    pub fn never_wraps(&mut self, e: Expr, l: Loop, signed: bool, scope: &Scope) -> bool {
        let affine = self.cx.as_affine(&mut self.exprs, e, l);
        affine.is_some_and(|affine| self.knowledge(scope).never_wraps(affine, l, signed))
    }

    /// An unsigned iteration number up to which the affine recurrence `e` does not wrap, in the
    /// sense of [`never_wraps`](Self::never_wraps). It is the last one unless the step is 0.
    /// Working it out adds no trap, so a guard can compare it with a trip count.
    pub fn last_iteration_without_wrap(&mut self, e: Expr, l: Loop, signed: bool) -> Option<Expr> {
        let affine = self.cx.as_affine(&mut self.exprs, e, l)?;
        Some(simplify::last_without_wrap(&mut self.exprs, affine, signed))
    }

    /// An expression that equals `e` in `scope`, with the folds that the facts there allow:
    /// extensions sink into what does not wrap, and decided selects, minima and maxima go.
    pub fn simplify(&mut self, e: Expr, scope: &Scope) -> Expr {
        if self.exprs.is_polynomial_of_leaves(e) {
            return e;
        }
        self.knowledge(scope).simplify(e)
    }

    pub(crate) fn knowledge(&mut self, scope: &Scope) -> Knowledge<'_> {
        self.knowledge_from(scope, |_, last| last.filter(|_| scope.counts))
    }

    /// What is known at the header of `l` without its own trip count.
    pub(crate) fn knowledge_before(&mut self, l: Loop) -> Knowledge<'_> {
        let scope = Scope::at(self.cx.loops.header(l));
        self.knowledge_from(&scope, |scev, _| scev.loop_above(l))
    }

    /// What is known in `scope`. Given the nearest loop above it, `horizon` says which is the last
    /// whose trip count may be used.
    fn knowledge_from(
        &mut self,
        scope: &Scope,
        horizon: impl FnOnce(&mut Self, Option<Loop>) -> Option<Loop>,
    ) -> Knowledge<'_> {
        let (facts, dominating, last) = self.collect_facts(scope);
        self.exprs.meter.spend(facts.len());
        let horizon = horizon(self, last);
        if let Some(l) = horizon {
            self.summarize(l);
        }
        let mut knowledge = Knowledge {
            exprs: &mut self.exprs,
            cx: self.cx,
            summaries: &self.summaries,
            horizon,
            block: scope.block,
            facts,
            monotonic: Vec::new(),
            ranges: FxHashMap::default(),
            fuel: 0,
        };
        for &cond in &scope.assumptions {
            knowledge.assume(cond);
        }
        let summaries: SmallVec<[_; 4]> = (dominating.iter())
            .filter_map(|&l| knowledge.summary(l))
            .collect();
        for induction in summaries.into_iter().flat_map(|s| &s.inductions) {
            if induction
                .assumptions
                .iter()
                .all(|needed| scope.assumptions.contains(needed))
            {
                knowledge.facts.extend_from_slice(&induction.facts);
                knowledge
                    .monotonic
                    .push((induction.affine, induction.signed));
            }
        }
        knowledge
    }
}

/// An affine recurrence that an exit stops before it can wrap.
#[derive(Clone, Debug)]
pub(crate) struct Induction {
    pub affine: Affine,
    pub signed: bool,
    /// The bounds that follow.
    pub facts: Vec<Fact>,
    /// What a scope must assume for this to hold.
    pub assumptions: Vec<Cond>,
}

/// A comparison that holds, turned to `==`, `!=`, `<` or `<=`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fact {
    cond: Cond,
    /// The sides without their constant terms, which is how a fact is looked up.
    stems: [Expr; 2],
    /// `rhs - lhs` and its stem, unless a side is constant.
    gap: Option<(Expr, Expr)>,
}

impl Fact {
    /// Adds `cond` to `facts`, and each part of it if it is a conjunction.
    pub fn add(exprs: &mut Exprs, cond: Cond, facts: &mut Vec<Fact>) {
        Self::add_split(exprs, cond, facts, MAX_SPLITS);
    }

    fn add_split(exprs: &mut Exprs, cond: Cond, facts: &mut Vec<Fact>, splits: u32) {
        let narrow = exprs.normalize(cond);
        if exprs.decide(narrow).is_some() {
            return;
        }
        if let Some((true, parts)) = exprs.as_junction(narrow).filter(|_| splits > 0) {
            for part in parts {
                Self::add_split(exprs, part, facts, splits - 1);
            }
        }
        let cond = if narrow.is_less() || narrow.is_equality() {
            narrow
        } else {
            narrow.swapped()
        };
        let stems = [cond.lhs, cond.rhs].map(|side| exprs.split_constant(side).0);
        let gap = exprs
            .as_const(narrow.rhs)
            .is_none()
            .then(|| exprs.sub(cond.rhs, cond.lhs));
        facts.push(Fact {
            cond,
            stems,
            gap: gap.map(|gap| (gap, exprs.split_constant(gap).0)),
        });
    }
}

/// The facts of one scope, and the means to reason from them.
pub(crate) struct Knowledge<'a> {
    pub exprs: &'a mut Exprs,
    pub cx: Graph<'a>,
    summaries: &'a FxHashMap<Loop, Summary>,
    /// Only this loop and those above it count, whichever others earlier questions summarised.
    horizon: Option<Loop>,
    block: Block,
    facts: Vec<Fact>,
    /// Recurrences that do not wrap, and whether that is as signed.
    monotonic: Vec<(Affine, bool)>,
    /// The ranges worked out from the present facts, by how many hops they were allowed.
    ranges: FxHashMap<(Expr, u32), Range>,
    fuel: u32,
}

impl<'a> Knowledge<'a> {
    fn summary(&self, l: Loop) -> Option<&'a Summary> {
        let (loops, domtree) = (self.cx.loops, self.cx.domtree);
        let is_above = domtree.block_dominates(loops.header(l), loops.header(self.horizon?));
        self.summaries.get(&l).filter(|_| is_above)
    }

    pub fn assume(&mut self, cond: Cond) {
        self.ranges.clear();
        Fact::add(self.exprs, cond, &mut self.facts);
    }

    /// A mark for [`retract`](Self::retract).
    pub fn mark(&self) -> usize {
        self.facts.len()
    }

    /// Forgets what was assumed since `mark`.
    pub fn retract(&mut self, mark: usize) {
        if mark < self.facts.len() {
            self.ranges.clear();
            self.facts.truncate(mark);
        }
    }

    /// Whether the running iteration of `l` has got past the exits in `block`, which is directly
    /// in `l`. Its number is then below their counts.
    fn has_passed(&self, l: Loop, block: Block) -> bool {
        block != self.block
            && self.cx.loops.contains(l, self.block)
            && self.cx.domtree.block_dominates(block, self.block)
    }

    /// Counts one step of work. False once the budget is spent.
    fn burn(&mut self) -> bool {
        self.fuel = self.fuel.saturating_sub(1);
        self.exprs.meter.spend(1 + self.facts.len() / 8);
        self.fuel > 0 && !self.exprs.meter.is_spent()
    }
}
