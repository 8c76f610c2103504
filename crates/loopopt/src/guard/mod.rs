//! The guard: what has to hold for the fast loop to mean what the original does.
//!
//! A condition is an `i64` [`Affine`] that must not be negative on any iteration. It is read over
//! the integers, not modulo 2^64: its atoms are signed values whose ranges are known or tested,
//! and no expression is evaluated unless those ranges keep it inside 64 bits. A linear function
//! that is not negative at both ends of a loop is not negative in between, so each inner level is
//! eliminated by its two ends. What is left bounds the root's count, or is one test.

mod code;
mod count;
mod exact;
mod solve;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod widen;

pub(crate) use solve::MAX_COUNT;

use crate::Reason;
use crate::form::{Affine, Claim, Form, Item, Node, Range, Why};
use clif_scev::Expr;
use cranelift_codegen::ir::types;
use rustc_hash::{FxHashMap, FxHashSet};

/// `value >= 0` on every iteration of the levels that are still open.
#[derive(Clone)]
struct Condition {
    value: Affine,
    /// It stands for an exit that the loop is expected to take.
    is_exit: bool,
}

/// The guard of one fast loop, while it is being collected.
#[derive(Clone)]
pub(crate) struct Guard {
    /// How many iterations of the root the fast loop runs.
    pub count: Node,
    /// How many of the original's those are. [`Guard::finish`] defines it.
    originals: Node,
    /// The iterations of a rerolled root in one of the original's.
    copies: i64,
    /// Ranges of atoms that the guard tests, or that follow from its tests.
    assumed: FxHashMap<Expr, Range>,
    /// The atoms whose ranges `items` does not test yet.
    untested: Vec<Expr>,
    anchors: Vec<widen::Anchor>,
    conditions: Vec<Condition>,
    /// Invariants that must not be negative, and how many of them `items` tests already.
    facts: Vec<Expr>,
    tested_facts: usize,
    /// Every invariant that has been required, also if other facts imply it.
    required: FxHashSet<Expr>,
    /// Values and whether each must be non-zero.
    tests: Vec<(Node, bool)>,
    /// Upper bounds on `originals`. The first is the one that usually decides.
    limits: Vec<Expr>,
    divisions: Vec<count::Division>,
    /// The code so far.
    items: Vec<Item>,
}

impl Guard {
    pub fn new(form: &mut Form) -> Guard {
        let count = form.result(types::I64, 0);
        Guard {
            count,
            originals: count,
            copies: 1,
            assumed: FxHashMap::default(),
            untested: Vec::new(),
            anchors: Vec::new(),
            conditions: Vec::new(),
            facts: Vec::new(),
            tested_facts: 0,
            required: FxHashSet::default(),
            tests: Vec::new(),
            limits: Vec::new(),
            divisions: Vec::new(),
            items: Vec::new(),
        }
    }

    /// Requires `value >= 0` on every iteration.
    pub fn require(&mut self, form: &Form, value: Affine) {
        let trivial = |e| self.range(form, e).lo >= 0;
        if !(value.strides.iter().all(|s| trivial(s.1)) && trivial(value.base)) {
            self.conditions.push(Condition {
                value,
                is_exit: false,
            });
        }
    }

    /// Like [`Guard::require`], for an exit that ends the loop in the normal course of things.
    pub fn require_exit(&mut self, value: Affine) {
        self.conditions.push(Condition {
            value,
            is_exit: true,
        });
    }

    /// Requires what an assumption claims.
    pub fn assume_claim(&mut self, form: &Form, claim: &Claim, why: Why) {
        match *claim {
            Claim::NotNegative(ref value) if why == Why::Exit => self.require_exit(value.clone()),
            Claim::NotNegative(ref value) => self.require(form, value.clone()),
            Claim::Test(cond, want) => self.test(cond, want),
            Claim::Entered(_) => {}
        }
    }

    /// Takes back the conditions and the tests that have been required, as assumptions.
    pub fn take_assumptions(&mut self, why: Why) -> impl Iterator<Item = Item> {
        let conditions = self.conditions.drain(..).map(move |c| {
            Item::Assume(
                Claim::NotNegative(c.value),
                if c.is_exit { Why::Exit } else { why },
            )
        });
        let tests = self.tests.drain(..);
        conditions.chain(tests.map(move |(cond, want)| Item::Assume(Claim::Test(cond, want), why)))
    }

    /// Requires that `cond != 0` equals `want`.
    pub fn test(&mut self, cond: Node, want: bool) {
        if !self.tests.contains(&(cond, want)) {
            self.tests.push((cond, want));
        }
    }

    /// A point for [`Guard::rollback`].
    pub fn mark(&self) -> usize {
        self.conditions.len()
    }

    /// Drops the conditions required since `mark`. No level may have been closed since.
    pub fn rollback(&mut self, mark: usize) {
        self.conditions.truncate(mark);
    }

    /// Requires that the invariant `e` is not negative.
    pub fn fact(&mut self, form: &mut Form, e: Expr) -> Result<(), Reason> {
        if self.required.contains(&e) {
            return Ok(());
        }
        let range = self.fit(form, e).ok_or(Reason::TooLarge)?;
        if range.hi < 0 {
            return Err(Reason::GuardFails);
        }
        if range.lo < 0 && !self.facts.iter().any(|&known| self.at_most(form, known, e)) {
            self.facts.push(e);
        }
        self.required.insert(e);
        Ok(())
    }
}
