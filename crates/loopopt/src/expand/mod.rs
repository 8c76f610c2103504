//! The expander: turns expressions into instructions, reusing what dominates the place.
//!
//! A price is a dry run of the code that emits, so the two cannot disagree.
//!
//! What it emits never traps. A divisor is forced safe unless its structure shows that it is, so
//! the result is exact wherever the expression has a value, and arbitrary elsewhere.

mod emit;
mod known;
mod node;
mod poly;
mod seed;
mod sum;
#[cfg(test)]
mod tests;

pub(crate) use emit::price;
pub(crate) use known::Mark;

use clif_scev::{Expr, Exprs};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::Value;
use emit::Expansion;
use known::Known;

/// Says whether a value may be used at the place of an expansion.
pub(crate) type Available<'a> = &'a dyn Fn(Value) -> bool;

/// Remembers values and emitted code along one path down the dominator tree.
#[derive(Default)]
pub(crate) struct Expander {
    known: Known,
}

impl Expander {
    /// Notes that `v` equals `e`, and dominates everything emitted from now on.
    /// This also gives a symbol or an iteration number its value.
    pub(crate) fn know(&mut self, exprs: &mut Exprs, e: Expr, v: Value) {
        self.known.learn(exprs, e, v);
    }

    /// The value known to equal `e`.
    pub(crate) fn lookup(&self, e: Expr) -> Option<Value> {
        self.known.value(e)
    }

    /// Emits `e` at `pos`. Its values must dominate `pos`, and its other leaves must be known.
    pub(crate) fn expand(&mut self, exprs: &mut Exprs, pos: &mut FuncCursor, e: Expr) -> Value {
        self.expand_where(exprs, pos, e, &|_| true)
    }

    /// Like [`expand`](Self::expand), with no leaves but those that are known or `available`.
    /// [`try_cost`](Self::try_cost) must have found that these are enough.
    pub(crate) fn expand_where(
        &mut self,
        exprs: &mut Exprs,
        pos: &mut FuncCursor,
        e: Expr,
        available: Available,
    ) -> Value {
        let mut emitter = Expansion::new(&mut self.known, exprs, Some(pos), available);
        emitter
            .any_value(e)
            .expect("every leaf is known or available")
    }

    /// The [`price`] of expanding each of `all` in turn. `None` refuses the place: a leaf is
    /// needed that is neither known nor `available`.
    pub(crate) fn try_cost(
        &mut self,
        exprs: &mut Exprs,
        all: &[Expr],
        available: Available,
    ) -> Option<u32> {
        let mark = self.mark();
        let mut emitter = Expansion::new(&mut self.known, exprs, None, available);
        let possible = all.iter().all(|&e| emitter.any_value(e).is_some());
        let cost = emitter.cost;
        self.rollback(mark);
        possible.then_some(cost)
    }

    /// The present state, to go back to.
    pub(crate) fn mark(&self) -> Mark {
        self.known.mark()
    }

    /// Forgets what was learnt or emitted since `mark`.
    pub(crate) fn rollback(&mut self, mark: Mark) {
        self.known.rollback(mark);
    }
}
