//! Generates loops that the pass treats apart for the sake of speed. Each lies near a threshold that
//! free choices would seldom reach.

use super::statement::ring;
use super::{Generator, MOST_TRIPS};
use crate::ast::{Exit, Expr, Op, Role, Stmt, Var};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, F64, I32, I64};

impl Generator<'_> {
    pub(super) fn tuned_loop(&mut self) -> Vec<Stmt> {
        let (most, mut body): (_, fn(&mut Self) -> Vec<Stmt>) = match self.dice.below(12) {
            0..4 => (MOST_TRIPS, Generator::costly_arm),
            4..7 => (MOST_TRIPS, Generator::masked_counter),
            7..9 => (MOST_TRIPS, Generator::distant_dependence),
            9 | 10 => (40, Generator::run_of_loads),
            _ => return self.beside_a_call(),
        };
        let count = self.count(most);
        self.counted_loop(count, &mut body)
    }

    /// An arm that vector code computes only if some lane takes it.
    fn costly_arm(&mut self) -> Vec<Stmt> {
        let ty = self.dice.pick(&[F32, F64, I32, I32, self.lane]);
        self.lane = ty;
        let (x, y, source) = (self.var(ty), self.var(ty), self.new_array(ty));
        let mut out = vec![x.set(self.unit_stride(source, 0)), y.set(x.get())];
        let (mut then, mut otherwise) = (self.costly_steps(y), Vec::new());
        let mut after = Vec::new();
        let target = self.array(ty, true);
        match self.dice.below(5) {
            0 | 1 => {
                let total = self.carried(Expr::constant(ty, 0));
                self.observe(total);
                let opcode = match ty.is_int() {
                    true => self.dice.pick(&[Iadd, Iadd, Bor, Bxor, Isub, Umax]),
                    false => Fadd,
                };
                then.push(total.set(total.get().binary(opcode, y)));
            }
            2 => {
                let place = self.unit_stride(target, 0);
                then.push(Stmt::Store(place.clone(), y.get()));
                otherwise.push(Stmt::Store(place, self.value(ty, 0)));
            }
            _ => after.push(Stmt::Store(self.unit_stride(target, 0), y.get())),
        }
        for _ in 0..self.dice.pick(&[1, 1, 2]) {
            let limit = self.param(ty, Role::Data);
            let when = self.comparison(x.get(), limit);
            let mut arms = [then, otherwise.clone()];
            arms.rotate_left(self.dice.percent(25).into());
            let [first, second] = arms;
            then = vec![Stmt::If {
                when,
                then: first,
                otherwise: second,
                cold: false,
            }];
        }
        out.extend(then.into_iter().chain(after));
        out
    }

    /// Roots and quotients of `y`, or a long polynomial.
    fn costly_steps(&mut self, y: Var) -> Vec<Stmt> {
        let ty = y.ty;
        if ty.is_int() && (ty != I32 || self.dice.flip()) {
            let mixed = y.get().binary(Imul, y).binary(Bxor, y.get().with(Ushr, 3));
            let step = y.set(mixed.binary(Iadd, self.invariant(ty)));
            return vec![step; self.dice.range(3, 10) as usize];
        }
        let float = if ty.is_int() { F32 } else { ty };
        let x = y.get().cast(float, true);
        let root = x.clone().unary(Fabs).unary(Sqrt);
        let step = y.set(x.binary(Fdiv, root).cast(ty, true));
        vec![step; self.dice.range(1, 3) as usize]
    }

    /// The low bits of a counter, which often come round during the loop.
    fn masked_counter(&mut self) -> Vec<Stmt> {
        let ty = self.counter;
        let bits = match self.dice.percent(15) {
            true => self.dice.pick(&[20, 21, i64::from(ty.bits().min(50)) - 1]),
            false => self.dice.range(22, i64::from(ty.bits().min(49)) - 1),
        };
        let (mask, step) = (
            (1 << bits) - 1,
            self.dice.pick(&[1, 1, 1, 2, 3, -1, -1, -2]),
        );
        let laps = self.param(ty, Role::Between(-2, 2)).with(Ishl, bits);
        let ahead = self.param(ty, Role::Between(-20, MOST_TRIPS));
        let counter = self.carried(laps.binary(Isub, ahead.with(Imul, step)));
        let (low, data) = (counter.get().with(Band, mask), self.data_type());
        let mut out = self.ballast();
        match self.dice.below(5) {
            // Only a counter that descends has small low bits before it comes round.
            0..3 if step < 0 => {
                let array = self.array(data, true);
                let place = self.element(array, low.clone(), 0);
                out.push(Stmt::Store(place, self.value(data, 0)));
            }
            0 | 3 => {
                let total = self.carried(Expr::constant(I64, 0));
                self.observe(total);
                let term = low.clone().cast(I64, false).binary(Bxor, self.load(I64));
                out.push(total.set(total.get().binary(Iadd, term)));
            }
            _ => out.push(Stmt::Store(self.place(ty, true), low.clone())),
        }
        if self.dice.percent(30) {
            let limit = self.param(ty, Role::Between(-9, 40)).with(Band, mask);
            let cc = self.dice.pick(&[IntCC::Equal, IntCC::UnsignedLessThan]);
            out.push(Stmt::Leave(Some(low.compare(cc, limit)), Exit::Break(0)));
        }
        let next = counter.get().plus(step);
        out.push(counter.set(match self.dice.percent(15) {
            true => next.with(Band, mask),
            false => next,
        }));
        if self.dice.flip() {
            self.observe(counter);
        }
        out
    }

    /// `a[i + k] = f(a[i])`, where `k` is about one vector or a few.
    fn distant_dependence(&mut self) -> Vec<Stmt> {
        let (ty, i) = (self.lane, self.level().index.get());
        let (array, value) = (self.new_array(ty), self.var(ty));
        let distance = self.dice.range(3, 24);
        let mut out = vec![value.set(self.unit_stride(array, 0))];
        if self.dice.percent(25) {
            let other = self.dice.range(1, distance + 3);
            let other = self.unit_stride(array, other);
            out.push(value.set(value.get().binary(ring(ty).0, other)));
        }
        out.extend(self.arithmetic_on(value));
        let place = match self.dice.percent(30) {
            true => {
                let distance = self.param(i.ty, Role::Between(3, 24));
                self.element(array, i.binary(Iadd, distance), 0)
            }
            false => self.unit_stride(array, distance),
        };
        let sum = value.get().binary(ring(ty).0, self.index_as(ty));
        out.push(Stmt::Store(place, sum));
        out
    }

    /// More loads in a row than there are registers, for one chain or one tree.
    fn run_of_loads(&mut self) -> Vec<Stmt> {
        let (ty, spacing) = (self.lane, self.dice.pick(&[1, 1, 2, 3]));
        let arrays = [self.new_array(ty), self.array(ty, false)];
        let factor = self.invariant(ty);
        let mut terms = Vec::new();
        for n in 0..self.dice.range(15, 30) {
            let array = self.dice.pick(&arrays);
            let load = self.unit_stride(array, n * spacing);
            terms.push(match self.dice.percent(40) {
                true => load.binary(ring(ty).1, factor.clone()),
                false => load,
            });
        }
        let is_chain = self.dice.percent(60);
        while terms.len() > 1 {
            let at = if is_chain {
                0
            } else {
                self.dice.below(terms.len() - 1)
            };
            let opcode = match ty.is_int() {
                true => self.dice.pick(&[Iadd, Isub, Bxor]),
                false => self.dice.pick(&[Fadd, Fsub]),
            };
            let second = terms.remove(at + 1);
            terms[at] = terms[at].clone().binary(opcode, second);
        }
        let value = terms.remove(0);
        if self.dice.flip() {
            return vec![Stmt::Store(self.place(ty, true), value)];
        }
        let total = self.carried(Expr::constant(ty, 0));
        self.observe(total);
        vec![total.set(total.get().binary(ring(ty).0, value))]
    }

    /// A loop with float invariants that also live across a call.
    fn beside_a_call(&mut self) -> Vec<Stmt> {
        let ty = self.dice.pick(&[F32, F64]);
        let factors = 0..self.dice.pick(&[1, 2, 3, 5, 10]);
        let factors = Vec::from_iter(factors.map(|_| self.param(ty, Role::Data)));
        let (answer, kept) = (self.var(I64), self.var(ty));
        self.observe(answer);
        self.observe(kept);
        let call = vec![
            answer.set(Expr::new(I64, Op::Call, [answer.get()])),
            kept.set(kept.get().binary(Fadd, self.dice.pick(&factors))),
        ];
        let count = self.count(60);
        let turn = &mut |g: &mut Self| {
            let inner = g.counted_loop(count.clone(), &mut |g| {
                let (source, target) = (g.array(ty, false), g.array(ty, true));
                let mut value = g.unit_stride(source, 0);
                for factor in &factors {
                    value = value.binary(g.dice.pick(&[Fadd, Fmul, Fdiv]), factor.clone());
                }
                vec![Stmt::Store(g.unit_stride(target, 0), value)]
            });
            let mut parts = [inner, call.clone()];
            parts.rotate_left(g.dice.flip().into());
            parts.concat()
        };
        if self.dice.flip() {
            return turn(self);
        }
        let turns = self.count(4);
        self.counted_loop(turns, turn)
    }
}
