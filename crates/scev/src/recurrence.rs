//! Solving `x = start; x = next(x)` as a function of the iteration number.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Type, Value};
use rustc_hash::FxHashMap;

use crate::expr::MAX_DEGREE;
use crate::{BinOp, Cond, Expr, Kind, Loop, Scaling, Scev, Scope, int};

/// The most passes over a header's parameters. Each solves one more link of a chain.
const MAX_ROUNDS: usize = 16;
/// The longest period of a periodic recurrence.
pub(crate) const MAX_PERIOD: usize = 8;

/// A header parameter, with its value on entry and its value on the next iteration.
#[derive(Clone, Copy)]
pub(crate) struct Carried {
    pub param: Value,
    pub start: Expr,
    pub next: Expr,
}

impl Scev<'_> {
    /// Adds what can be solved of `carried` to `solutions`. Facts are used only if `at_latch`
    /// names a scope that every back edge is in.
    pub(crate) fn solve(
        &mut self,
        l: Loop,
        mut carried: Vec<Carried>,
        at_latch: Option<&Scope>,
        solutions: &mut FxHashMap<Value, Expr>,
    ) {
        let (cx, header) = (self.cx, self.cx.loops.header(l));
        for _ in 0..MAX_ROUNDS {
            let before = carried.len();
            carried.retain_mut(|c| {
                let solved = |scev: &mut Self, leaf| match scev.exprs.kind(leaf) {
                    Kind::Value(value) if cx.home(value) == Some(header) => {
                        solutions.get(&value).copied()
                    }
                    _ => None,
                };
                let Some(next) = self.replace_leaves(c.next, solved) else {
                    return false;
                };
                c.next = at_latch.map_or(next, |scope| self.simplify(next, scope));
                let solution = self
                    .classify(l, *c)
                    .or_else(|| self.accumulate_by_facts(l, *c, at_latch?))
                    .filter(|&e| !self.exprs.is_oversized(e));
                solutions.extend(solution.map(|e| (c.param, e)));
                solution.is_none()
            });
            if carried.len() == before && !self.solve_rotations(l, &mut carried, solutions) {
                break;
            }
        }
    }

    /// `values[i % values.len()]` on iteration `i` of `l`.
    pub(crate) fn periodic(&mut self, l: Loop, values: &[Expr]) -> Option<Expr> {
        let i = self.exprs.iteration(I64, l);
        let phase = self
            .exprs
            .with_constant(BinOp::Urem, i, values.len() as i64);
        let (&last, others) = values.split_last()?;
        let e = others.iter().enumerate().rfold(last, |later, (k, &value)| {
            let k = self.exprs.constant(I64, k as i64);
            self.exprs
                .select(Cond::new(IntCC::Equal, phase, k), value, later)
        });
        (!self.exprs.is_oversized(e)).then_some(e)
    }

    /// Solves the parameters that hand their values round in a cycle. True if there were any.
    fn solve_rotations(
        &mut self,
        l: Loop,
        carried: &mut Vec<Carried>,
        solutions: &mut FxHashMap<Value, Expr>,
    ) -> bool {
        let link = |c: &Carried| match self.exprs.kind(c.next) {
            Kind::Value(source) => Some((c.param, (c.start, source))),
            _ => None,
        };
        let links: FxHashMap<Value, (Expr, Value)> = carried.iter().filter_map(link).collect();
        let before = carried.len();
        carried.retain(|c| {
            let (mut values, mut at) = (Vec::new(), c.param);
            while let Some(&(start, source)) = links.get(&at).filter(|_| values.len() < MAX_PERIOD)
            {
                values.push(start);
                at = source;
                if at == c.param {
                    solutions.extend(self.periodic(l, &values).map(|e| (c.param, e)));
                    return false;
                }
            }
            true
        });
        carried.len() < before
    }

    fn classify(&mut self, l: Loop, c: Carried) -> Option<Expr> {
        let this = self.exprs.value(self.exprs.ty(c.start), c.param);
        let step = self.exprs.sub(c.next, this);
        if let Some(sum) = self.accumulate(l, c.start, step) {
            return Some(sum);
        }
        let others =
            |&leaf: &Expr| leaf != this && !self.cx.is_function_of_iteration(&self.exprs, leaf, l);
        let leaves = self.exprs.leaves(c.next);
        if leaves.iter().any(others) {
            return None;
        }
        if !leaves.contains(&this) {
            return self.wrap_around(l, c.start, c.next);
        }
        self.shifted(l, c, this)
            .or_else(|| self.scaled(l, c, this))
            .or_else(|| self.masked(l, c, this))
    }

    /// `start` plus the steps of all earlier iterations.
    fn accumulate(&mut self, l: Loop, start: Expr, step: Expr) -> Option<Expr> {
        if !self.cx.is_function_of_iteration(&self.exprs, step, l) {
            return None;
        }
        let mut operands = self
            .as_recurrence(step, l)
            .filter(|operands| operands.len() <= MAX_DEGREE as usize)?;
        operands.insert(0, start);
        Some(self.exprs.recurrence(l, &operands))
    }

    /// Like [`accumulate`](Self::accumulate), for a step that is a polynomial only in `scope`.
    fn accumulate_by_facts(&mut self, l: Loop, c: Carried, scope: &Scope) -> Option<Expr> {
        let this = self.exprs.value(self.exprs.ty(c.start), c.param);
        let step = self.exprs.sub(c.next, this);
        if !self.cx.is_function_of_iteration(&self.exprs, step, l) {
            return None;
        }
        let step = self.knowledge(scope).as_polynomial(step, l);
        self.accumulate(l, c.start, step)
    }

    /// `start` on iteration 0, and after that what `next` was one iteration earlier.
    fn wrap_around(&mut self, l: Loop, start: Expr, next: Expr) -> Option<Expr> {
        let later = self.exprs.one_iteration_earlier(next, l)?;
        let (i, zero) = (self.exprs.iteration(I64, l), self.exprs.constant(I64, 0));

        Some(
            self.exprs
                .select(Cond::new(IntCC::Equal, i, zero), start, later),
        )
    }

    /// `x >>= s` and `x /= c`.
    fn shifted(&mut self, l: Loop, c: Carried, this: Expr) -> Option<Expr> {
        let Kind::Binary(op, x, by) = self.exprs.kind(c.next) else {
            return None;
        };
        let op = match op {
            BinOp::Udiv if self.exprs.as_unsigned(by)? > 1 => Scaling::Udiv,
            BinOp::Ushr => Scaling::Ushr,
            BinOp::Sshr => Scaling::Sshr,
            _ => return None,
        };
        let i = self.exprs.iteration(I64, l);
        (x == this && self.is_invariant(by, l)).then(|| self.exprs.geometric(op, c.start, by, i))
    }

    /// `x = ratio * x + addend`.
    fn scaled(&mut self, l: Loop, c: Carried, this: Expr) -> Option<Expr> {
        let ty = self.exprs.ty(this);
        let (zero, one) = (self.exprs.constant(ty, 0), self.exprs.constant(ty, 1));
        let addend = self.exprs.replace(c.next, this, zero)?;
        let scaled = self.exprs.sub(c.next, addend);
        let ratio = self.exprs.replace(scaled, this, one)?;
        if self.exprs.mul(ratio, this) != scaled
            || !self.is_invariant(ratio, l)
            || !self.is_invariant(addend, l)
        {
            return None;
        }
        // The distance from a fixed point, addend / (1 - ratio), is purely geometric.
        let fixed = match self.exprs.as_const(ratio) {
            Some(-1) => {
                let second = self.exprs.sub(addend, c.start);
                return self.periodic(l, &[c.start, second]);
            }
            _ if addend == zero => zero,
            Some(even) if even % 2 == 0 => self
                .exprs
                .scale(addend, int::inverse(1i64.wrapping_sub(even))),
            _ => return None,
        };
        let (distance, i) = (self.exprs.sub(c.start, fixed), self.exprs.iteration(I64, l));
        let distance = self.exprs.geometric(Scaling::Mul, distance, ratio, i);
        Some(self.exprs.add(fixed, distance))
    }

    /// `x = ext(trunc(x)) + step` and its kin, where `next` reads only the low bits of `x`.
    /// Those form an add recurrence of their own, from which the next `x` follows.
    fn masked(&mut self, l: Loop, c: Carried, this: Expr) -> Option<Expr> {
        let exprs = &mut self.exprs;
        let ty = exprs.ty(this);
        let (_, cut) = exprs
            .terms(c.next)
            .find(|term| exprs.leaves(term.1).contains(&this))?;
        let kept = match exprs.kind(cut) {
            Kind::Zext(low) | Kind::Sext(low) => exprs.ty(low).bits(),
            _ => exprs.as_masked(cut)?.1,
        };
        // Setting the high bits to an unknown must make no difference.
        let unknown = exprs.symbol(ty, u32::MAX);
        let disturbed = exprs.sum(ty, 0, [(1, this), (1 << kept, unknown)]);
        if kept >= ty.bits() || exprs.replace(c.next, this, disturbed)? != c.next {
            return None;
        }
        let narrow = Type::int(kept as u16).unwrap_or(ty);
        let step = exprs.sub(c.next, this);
        let (start, mut step) = (exprs.trunc(c.start, narrow), exprs.trunc(step, narrow));
        if kept < narrow.bits() {
            step = exprs.congruent(step, kept);
        }
        let low = self.accumulate(l, start, step)?;
        let low = self.exprs.zext(low, ty);
        let next = self.exprs.replace(c.next, this, low)?;
        self.wrap_around(l, c.start, next)
    }
}
