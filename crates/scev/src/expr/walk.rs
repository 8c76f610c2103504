//! Searching and rewriting whole expressions. The size limits bound every walk.

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::ir::{Function, Inst, ValueDef};

use super::polynomial::Factors;
use super::{Cond, Expr, Exprs, Kind};
use crate::{Loop, LoopForest};

impl Exprs {
    /// Whether `test` holds for `e` and every expression in it. False if `e` is oversized.
    pub fn all(&self, e: Expr, test: &mut impl FnMut(Expr) -> bool) -> bool {
        self.meter.spend(1);
        !self.is_oversized(e) && test(e) && self.operands(e).all(|operand| self.all(operand, test))
    }

    /// Whether `e` can be computed from its leaves just before `at`: each value is defined
    /// there, and it mentions no symbol, nor the iteration of a loop that `at` is not in.
    /// Whether computing it is safe is a separate question: see [`can_trap`](Self::can_trap).
    pub fn is_available(
        &self,
        e: Expr,
        at: Inst,
        func: &Function,
        domtree: &DominatorTree,
        loops: &LoopForest,
    ) -> bool {
        let Some(block) = func.layout.inst_block(at) else {
            return false;
        };
        self.all(e, &mut |part| match self.kind(part) {
            Kind::Value(value) => match func.dfg.value_def(value) {
                ValueDef::Result(inst, _) => {
                    inst != at && domtree.dominates(inst, at, &func.layout)
                }
                ValueDef::Param(home, _) => domtree.block_dominates(home, block),
                ValueDef::Union(..) => false,
            },
            Kind::Iteration(l) => loops.contains(l, block),
            Kind::Symbol(_) => false,
            _ => true,
        })
    }

    /// `e` with parts replaced, and folded again. `replace` sees each part before its operands,
    /// and what it returns is not searched. `None` if `e` or the result is oversized.
    pub(crate) fn substitute(
        &mut self,
        e: Expr,
        replace: &mut impl FnMut(&mut Self, Expr) -> Option<Expr>,
    ) -> Option<Expr> {
        if self.is_oversized(e) {
            return None;
        }
        let result = match replace(self, e) {
            Some(replacement) => replacement,
            None => {
                let mut operands: Factors = self.operands(e).collect();
                for operand in &mut operands {
                    *operand = self.substitute(*operand, replace)?;
                }
                self.with_operands(e, &operands)
            }
        };
        (!self.is_oversized(result)).then_some(result)
    }

    /// `e` on iteration `n` of `l`, where `n` is unsigned and of any type. Values that `l`
    /// defines are left as they are. `None` if the result is oversized.
    pub fn at_iteration(&mut self, e: Expr, l: Loop, n: Expr) -> Option<Expr> {
        self.substitute(e, &mut |exprs, part| match exprs.kind(part) {
            _ if !exprs.has_iteration(part) => Some(part),
            Kind::Iteration(m) if m == l => Some(exprs.resize(n, exprs.ty(part))),
            _ => None,
        })
    }

    /// `e` with each `old` in it replaced by `new`. `None` if the result is oversized.
    pub fn replace(&mut self, e: Expr, old: Expr, new: Expr) -> Option<Expr> {
        self.substitute(e, &mut |_, part| (part == old).then_some(new))
    }

    /// The values and iteration numbers in `e`, each once. Empty if `e` is oversized.
    pub(crate) fn leaves(&self, e: Expr) -> Factors {
        let mut leaves = Factors::new();
        self.all(e, &mut |part| {
            if matches!(self.kind(part), Kind::Value(_) | Kind::Iteration(_))
                && !leaves.contains(&part)
            {
                leaves.push(part);
            }
            true
        });
        leaves
    }

    /// Whether `e` is made of sums and products alone, which no fact can fold.
    pub(crate) fn is_polynomial_of_leaves(&self, e: Expr) -> bool {
        let is_plain = |part| {
            matches!(self.kind(part), Kind::Sum { .. } | Kind::Product(_))
                || self.operands(part).next().is_none()
        };
        self.all(e, &mut |part| is_plain(part))
    }

    /// The top node of `e` over other [`operands`](Self::operands) of the same types, folded.
    pub(crate) fn with_operands(&mut self, e: Expr, new: &[Expr]) -> Expr {
        if self.operands(e).eq(new.iter().copied()) {
            return e;
        }
        let ty = self.ty(e);
        match self.kind(e) {
            Kind::Const(_) | Kind::Value(_) | Kind::Symbol(_) | Kind::Iteration(_) => e,
            Kind::Sum { constant, terms } => {
                let terms: super::polynomial::Terms = terms
                    .iter()
                    .zip(new)
                    .map(|(term, &m)| (term.0, m))
                    .collect();
                self.sum(ty, constant, terms)
            }
            Kind::Product(_) => self.product(ty, new),
            Kind::Zext(_) => self.zext(new[0], ty),
            Kind::Sext(_) => self.sext(new[0], ty),
            Kind::Trunc(_) => self.trunc(new[0], ty),
            Kind::Binary(op, ..) => self.binary(op, new[0], new[1]),
            Kind::Clz(_) => self.clz(new[0]),
            Kind::Ctz(_) => self.ctz(new[0]),
            Kind::Select { cond, .. } => {
                self.select(Cond::new(cond.cc, new[0], new[1]), new[2], new[3])
            }
            Kind::Choose(_, k) => self.choose(new[0], k),
            Kind::Geometric { op, .. } => self.geometric(op, new[0], new[1], new[2]),
        }
    }
}
