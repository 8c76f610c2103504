//! Generates recurrences that touch no memory.

use super::value::DIVISIONS;
use super::{Generator, INTEGERS};
use crate::ast::{Expr, Op, Role, Stmt, Var};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{I8, I32, I64};

impl Generator<'_> {
    /// Steps one recurrence, which becomes the last readable variable.
    pub(super) fn recurrence(&mut self) -> Vec<Stmt> {
        let ty = self.integer_type();
        let x = self.state(ty);
        let out = match self.dice.below(22) {
            0..2 => vec![
                x.set(
                    x.get()
                        .binary(self.dice.pick(&[Iadd, Isub]), self.invariant(ty)),
                ),
            ],
            2..7 => vec![x.set(x.get().binary(
                self.dice.pick(&[Iadd, Iadd, Iadd, Isub, Bxor]),
                self.term(ty, 2),
            ))],
            7 | 8 => {
                let mut chain = vec![x];
                chain.extend((0..self.dice.range(1, 6)).map(|_| self.state(ty)));
                let mut out: Vec<_> = chain
                    .windows(2)
                    .map(|p| p[0].set(p[0].get().binary(Iadd, p[1])))
                    .collect();
                if self.dice.flip() {
                    out.reverse();
                }
                out
            }
            9 | 10 => {
                let narrow = self.dice.pick(&INTEGERS);
                let cut = match self.dice.flip() {
                    true => x.get().cast(narrow, false).cast(ty, self.dice.flip()),
                    false => x.get().with(Band, self.dice.pick(&[15, 255, 254, 0xffff])),
                };
                vec![x.set(cut.binary(Iadd, self.term(ty, 0)))]
            }
            11 => {
                let mut ring = vec![self.var(ty), x];
                ring.extend((0..self.dice.range(1, 3)).map(|_| self.state(ty)));
                ring.push(ring[0]);
                let drift = self.dice.pick(&[0, 0, 0, 1]);
                ring.windows(2)
                    .map(|p| p[0].set(p[1].get().plus(drift)))
                    .collect()
            }
            12 => vec![x.set(self.invariant(ty).binary(self.dice.pick(&[Isub, Bxor]), x))],
            13 | 14 => {
                let scaled = x.get().binary(
                    self.dice.pick(&[Imul, Imul, Ishl, Ushr, Sshr, Rotl]),
                    self.invariant(ty),
                );
                vec![x.set(if self.dice.percent(30) {
                    scaled.binary(Iadd, self.term(ty, 0))
                } else {
                    scaled
                })]
            }
            15 => {
                let (before, total) = (self.state(ty), x.get());
                self.observe(before);
                vec![
                    x.set(total.binary(Iadd, before)),
                    before.set(self.term(ty, 1)),
                ]
            }
            16 => {
                let step = self.term(ty, 0);
                let other = if self.dice.percent(70) {
                    step.clone()
                } else {
                    self.invariant(ty)
                };
                let (then, otherwise) = (
                    vec![x.set(x.get().binary(Iadd, step))],
                    vec![x.set(other.binary(Iadd, x))],
                );
                vec![Stmt::If {
                    when: self.index_condition(),
                    then,
                    otherwise,
                    cold: false,
                }]
            }
            17 => {
                let step = self.term(ty, 0);
                vec![x.set(self.checked(x.get(), step))]
            }
            18 => {
                let (next, limit) = (x.get().plus(1), self.divisor(ty));
                vec![
                    x.set(
                        self.comparison(next.clone(), limit)
                            .select(Expr::constant(ty, 0), next),
                    ),
                ]
            }
            19 => vec![x.set(x.get().binary(Imul, x).binary(Iadd, x))],
            20 => {
                let by = self.dice.pick(&[2, 3, 10, 100, 70_000]);
                vec![x.set(x.get().with(Udiv, by))]
            }
            _ => vec![x.set(self.term(ty, 2))],
        };
        self.observe(x);
        self.readable.push(x);
        out
    }

    /// A few shifts by a variable amount, as many as an outer index says. Their closed form has a
    /// step for each bit of that count.
    pub(super) fn few_shifts(&mut self) -> Vec<Stmt> {
        let count = self.count(20);
        self.counted_loop(count, &mut |g| {
            let ty = g.integer_type();
            let (x, by) = (g.var(ty), g.param(ty, Role::Between(0, 40)));
            let shift = x.set(x.get().binary(g.dice.pick(&[Ishl, Ushr, Sshr]), by));
            let mask = g.dice.pick(&[1, 3, 7]);
            let shifts = g.level().index.get().with(Band, mask);
            let inner = g.counted_loop(shifts, &mut |_| vec![shift.clone()]);
            let store = Stmt::Store(g.place(ty, true), x.get());
            [vec![x.set(g.invariant(ty))], inner, vec![store]].concat()
        })
    }

    /// Sums of the index of an inner loop whose ends move with the outer one, often in a wider type.
    pub(super) fn triangular_sums(&mut self) -> Vec<Stmt> {
        let mut count = self.count(20);
        if self.dice.flip() {
            count = count.with(Band, 31);
        }
        self.counted_loop(count, &mut |g| {
            let (i, ty) = (g.level().index.get(), g.dice.pick(&[I32, I64, I64]));
            let total = g.state(ty);
            g.observe(total);
            let end = i
                .with(Imul, g.dice.pick(&[1, 1, 2]))
                .plus(g.dice.range(0, 2));
            g.counted_loop(end, &mut |g| {
                let mut term = g.index_as(ty);
                if g.dice.percent(30) {
                    term = term.binary(Imul, g.index_as(ty));
                }
                vec![total.set(total.get().binary(Iadd, term))]
            })
        })
    }

    /// An operation on constants, of a kind that has no node in the analysis.
    fn constant_expression(&mut self, ty: Type) -> Expr {
        let [a, b, c] = [(); 3].map(|()| Expr::constant(ty, self.dice.datum(ty) as i64));
        match self.dice.below(4) {
            0 if ty != I8 => a.unary(Bswap),
            0 | 1 => a.unary(self.dice.pick(&[Clz, Cls, Ctz, Popcnt, Bitrev])),
            2 => a.binary(self.dice.pick(&[Rotl, Rotr, Umulhi, Smulhi]), b),
            _ => Expr::new(ty, Op::Plain(Bitselect), [a, b, c]),
        }
    }

    fn state(&mut self, ty: Type) -> Var {
        let first = self.invariant(ty);
        self.carried(first)
    }

    /// An expression of indices, invariants and other recurrences.
    fn term(&mut self, ty: Type, depth: usize) -> Expr {
        if depth == 0 {
            return match self.dice.below(8) {
                0..3 => self.invariant(ty),
                3 | 4 if !self.readable.is_empty() => self
                    .dice
                    .pick(&self.readable)
                    .get()
                    .cast(ty, self.dice.flip()),
                _ => self.index_as(ty),
            };
        }
        let a = self.term(ty, depth - 1);
        match self.dice.below(19) {
            0..3 => a,
            16 | 17 => self.disguised(a),
            18 => a.binary(Iadd, self.constant_expression(ty)),
            3 | 4 => a
                .cast(self.dice.pick(&INTEGERS), self.dice.flip())
                .cast(ty, self.dice.flip()),
            5..7 => a.binary(self.dice.pick(&DIVISIONS), self.divisor(ty)),
            7 => a.with(
                self.dice.pick(&[Ishl, Ishl, Ushr, Sshr, Bor, Band]),
                self.dice.pick(&[1, 2, 3, 7, 20, 40]),
            ),
            8 => self.index_condition().select(a, self.term(ty, 0)),
            9 => a.binary(self.dice.pick(&[Smin, Smax, Umin, Umax]), self.term(ty, 0)),
            10 => a.unary(self.dice.pick(&[Ineg, Bnot, Iabs])),
            11 => {
                // The same product twice, once distributed and a constant apart.
                let (b, c) = (self.term(ty, 0), self.invariant(ty));
                let whole = a.clone().binary(Iadd, b.clone()).binary(Imul, c.clone());
                let parts = a
                    .binary(Imul, c.clone())
                    .plus(self.dice.range(0, 4))
                    .binary(Iadd, b.binary(Imul, c));
                Expr::new(
                    ty,
                    Op::Plain(self.dice.pick(&[Bxor, Umulhi, Isub])),
                    [whole, parts],
                )
            }
            _ => a.binary(
                self.dice.pick(&[Iadd, Isub, Imul, Imul]),
                self.term(ty, depth - 1),
            ),
        }
    }
}
