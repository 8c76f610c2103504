//! The guard: what has to hold for the fast loop to mean what the original does.
//!
//! A condition is an `i64` [`Affine`] that must not be negative on any iteration. It is read over
//! the integers, not modulo 2^64: its atoms are signed values whose ranges are known or tested,
//! and no expression is evaluated unless those ranges keep it inside 64 bits. A linear function
//! that is not negative at both ends of a loop is not negative in between, so each inner level is
//! eliminated by its two ends. What is left bounds the root's count, or is one test.

mod exact;
mod solve;
mod widen;

pub(crate) use solve::MAX_COUNT;

use crate::Reason;
use crate::form::{Affine, Form, Item, Level, Node, Range, Way};
use clif_scev::Expr;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, types};
use rustc_hash::{FxHashMap, FxHashSet};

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
    /// The limits that take a division at run time, each with its dividend and its divisor.
    divisions: Vec<(Expr, Node, Node)>,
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

    /// Lets the fast loop also run the iteration on which the exit required last is taken.
    pub fn include_exit(&mut self, form: &mut Form) {
        if let Some(exit) = self.conditions.iter_mut().rfind(|c| c.is_exit) {
            exit.value = exit.value.shift(&mut form.exprs, Level::ROOT, -1);
        }
    }

    /// Whether the loop's own exit comes a constant number of iterations from where `value` turns
    /// negative.
    pub fn is_near_exit(&self, form: &Form, value: &Affine) -> bool {
        self.conditions
            .iter()
            .any(|c| c.is_exit && c.value.distance(&form.exprs, value).is_some())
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

    /// Runs `load` in the guard, where nothing can stop the original from reaching it.
    ///
    /// All that was required so far comes before the load in the original, so it is tested for the
    /// first iteration first. `open_exits` are the counted exits of the inner loops around it.
    pub fn hoist_reached(
        &mut self,
        form: &mut Form,
        load: Item,
        open_exits: &[Expr],
    ) -> Result<(), Reason> {
        let origins: Vec<_> = self
            .conditions
            .iter()
            .map(|c| c.value.base)
            .chain(open_exits.iter().copied())
            .collect();
        for origin in origins {
            self.fact(form, origin)?;
        }
        self.flush(form)?;
        self.items.push(load);
        Ok(())
    }

    /// Runs `load`, which is safe anywhere, in the guard.
    pub fn hoist(&mut self, load: Item) {
        self.items.push(load);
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

    /// Turns what is pending into exits: one for the ranges, one for the facts, one for each test.
    fn flush(&mut self, form: &mut Form) -> Result<(), Reason> {
        let any = |form: &mut Form, a: Option<Node>, b| {
            Some(a.map_or(b, |a| form.binary(Opcode::Bor, a, b)))
        };
        let mut by_bits: Vec<(u32, Option<Node>)> = Vec::new();
        for atom in std::mem::take(&mut self.untested) {
            let range = self.assumed[&atom];
            let bits = (range.hi - range.lo + 1).trailing_zeros();
            let biased = form.exprs.offset(atom, -range.lo as i64);
            let biased = form.invariant(biased);
            match by_bits.iter_mut().find(|group| group.0 == bits) {
                Some(group) => group.1 = any(form, group.1, biased),
                None => by_bits.push((bits, Some(biased))),
            }
        }
        let mut excess = None;
        for (bits, all) in by_bits
            .into_iter()
            .filter_map(|(bits, all)| Some((bits, all?)))
        {
            let high = form.binary_imm(Opcode::Ushr, all, bits.into());
            excess = any(form, excess, high);
        }
        let mut signs = None;
        for i in self.tested_facts..self.facts.len() {
            let (fact, later) = (self.facts[i], i + 1..self.facts.len());
            if !later
                .into_iter()
                .any(|j| self.at_most(form, self.facts[j], fact))
            {
                let fact = form.invariant(fact);
                signs = any(form, signs, fact);
            }
        }
        self.tested_facts = self.facts.len();
        let signs = signs.map(|signs| (form.compare_imm(IntCC::SignedLessThan, signs, 0), false));
        for (cond, want) in excess
            .map(|e| (e, false))
            .into_iter()
            .chain(signs)
            .chain(std::mem::take(&mut self.tests))
        {
            self.items.extend(decline_unless(form, cond, want)?);
        }
        Ok(())
    }
}

/// The exit that declines unless `cond != 0` equals `want`, if one is needed.
fn decline_unless(form: &Form, cond: Node, want: bool) -> Result<Option<Item>, Reason> {
    match form.as_const(cond) {
        Some(c) if (c != 0) == want => Ok(None),
        Some(_) => Err(Reason::GuardFails),
        None => Ok(Some(Item::Exit {
            cond,
            when: !want,
            way: Way::Decline,
            args: Vec::new(),
        })),
    }
}
