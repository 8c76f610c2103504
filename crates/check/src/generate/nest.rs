//! Generates nests of two and three loops.

use super::Generator;
use super::control::Body;
use super::statement::ring;
use crate::ast::{Expr, Op, Role, Stmt};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::Type;

/// The most iterations of a short loop: one more than the pass unrolls inside a nest.
const SHORT: u64 = 17;

/// What the inner loops of a program are like.
#[derive(Clone, Copy, PartialEq)]
pub enum Inner {
    Any,
    /// Their counts are small constants, or follow the index of such a loop.
    Short,
    /// LLVM has unrolled the innermost.
    Unrolled,
}

impl<'a> Generator<'a> {
    pub(super) fn nest(&mut self) -> Vec<Stmt> {
        self.inner = match self.dice.below(10) {
            0 | 1 => Inner::Short,
            2 | 3 => Inner::Unrolled,
            _ => Inner::Any,
        };
        let is_short = self.inner == Inner::Short;
        let deep = self.dice.percent(if is_short { 50 } else { 30 });
        self.by_column = self.dice.percent(35);
        // The most iterations of the two innermost loops. Columns have to fill several vectors.
        let (outer, most) = match (self.by_column, deep) {
            (true, true) => (30, 8),
            (true, false) => (50, 12),
            (false, true) => (10, 10),
            (false, false) => (24, 24),
        };
        let kind = self.dice.below(14);
        let plane = &mut |g: &mut Self| match kind {
            0..4 => g.inner_sum(most),
            4..7 => g.inner_loop(most, &mut Generator::multiply_add),
            7..9 => g.inner_loop(most, &mut Generator::neighbours),
            9 => g.inner_loop(most, &mut |g| g.some(2, Generator::lanewise)),
            10 | 11 => g.imperfect(most),
            _ => g.invariants_in_nest(most),
        };
        let count = match is_short && self.dice.percent(25) {
            true => self.short_count(self.counter),
            false => self.count(if deep { 100 / outer } else { outer }),
        };
        if deep {
            self.counted_loop(count, &mut |g| g.inner_loop(outer, plane))
        } else if self.wild() {
            self.edge_loop(outer, plane)
        } else {
            self.counted_loop(count, plane)
        }
    }

    /// A loop inside another: rectangular, square, triangular or tiny.
    pub(super) fn inner_loop(&mut self, most: i64, body: Body<'_, 'a>) -> Vec<Stmt> {
        if self.wild() && self.dice.flip() {
            return self.edge_loop(most, body);
        }
        if self.inner == Inner::Short && self.dice.percent(85) {
            return self.short_loop(body);
        }
        if self.by_column && self.dice.percent(70) {
            let count = self.count(most);
            return self.counted_loop(count, body);
        }
        let outer = &self.levels[self.dice.below(self.levels.len())];
        let (i, n) = (outer.index.get(), outer.count.clone());
        let zero = Expr::constant(i.ty, 0);
        let (start, end) = match self.dice.below(26) {
            0 | 1 => (zero, i.plus(self.dice.range(0, 1))),
            2 | 3 => (i.plus(self.dice.range(0, 1)), n),
            4 => (zero, n.binary(Isub, i)),
            5 => (i.clone(), i.plus(self.dice.range(1, 9))),
            6..8 => (zero, Expr::constant(i.ty, self.dice.range(1, 5))),
            8..11 => (zero, n),
            _ => {
                let count = self.count(most);
                return self.counted_loop(count, body);
            }
        };
        self.range_loop(start, end, body)
    }

    fn short_count(&mut self, ty: Type) -> Expr {
        let most = SHORT as i64;
        let trips = self
            .dice
            .pick(&[1, 2, 2, 3, 3, 3, 4, 4, 5, 6, 8, most - 1, most]);
        Expr::constant(ty, trips)
    }

    /// A loop of a few iterations. Inside another such loop, it is often triangular.
    fn short_loop(&mut self, body: Body<'_, 'a>) -> Vec<Stmt> {
        let (i, n) = (self.level().index.get(), self.level().count.clone());
        let zero = Expr::constant(i.ty, 0);
        let is_in_short = matches!(n.op, Op::Const(0..=SHORT));
        let (start, end) = match self.dice.below(8) {
            0 | 1 if is_in_short => (zero, i.plus(self.dice.range(0, 1))),
            2 | 3 if is_in_short => (i.plus(self.dice.range(0, 1)), n),
            4 if is_in_short => (zero, n.binary(Isub, i)),
            _ => (zero, self.short_count(i.ty)),
        };
        self.range_loop(start, end, body)
    }

    /// Invariant loads that only some iterations reach, in the inner loop and ahead of it.
    fn invariants_in_nest(&mut self, most: i64) -> Vec<Stmt> {
        let ahead = match self.dice.percent(30) {
            true => self.guarded_invariant(),
            false => Vec::new(),
        };
        let inner = self.inner_loop(most, &mut Generator::guarded_invariant);
        [ahead, inner].concat()
    }

    /// `array[row * pitch + column]`, where each is the index of some level.
    pub(super) fn nest_element(&mut self, array: usize) -> Expr {
        let index = self.nest_index();
        let displacement = if self.dice.percent(15) {
            self.dice.range(-1, 2)
        } else {
            0
        };
        self.element(array, index, displacement)
    }

    fn nest_index(&mut self) -> Expr {
        let depth = self.levels.len();
        if depth == 1 {
            return self.level().index.get();
        }
        if self.by_column && self.dice.percent(92) {
            let (k, j, pitch) = self.coordinates(depth - 1, depth - 2);
            return match self.dice.below(6) {
                0 => k,
                1 => j,
                _ => k.binary(Imul, pitch).binary(Iadd, j),
            };
        }
        let column = if self.dice.percent(60) {
            depth - 1
        } else {
            self.dice.below(depth)
        };
        let row = (column + 1 + self.dice.below(depth - 1)) % depth;
        let (i, j, pitch) = self.coordinates(row, column);
        match self.dice.below(10) {
            0 | 1 => j,
            2 => j.binary(self.dice.pick(&[Iadd, Iadd, Isub]), i),
            _ => i.binary(Imul, pitch).binary(Iadd, j),
        }
    }

    /// The indices of two levels in one type, and a row length for them.
    pub(super) fn coordinates(&mut self, row: usize, column: usize) -> (Expr, Expr, Expr) {
        let (j, count) = (
            self.levels[column].index.get(),
            self.levels[column].count.clone(),
        );
        let i = self.levels[row]
            .index
            .get()
            .cast(j.ty, self.levels[row].signed);
        let is_param = self
            .program
            .params
            .iter()
            .any(|(var, _)| var.get() == count);
        let known = self
            .program
            .params
            .iter()
            .find(|(var, role)| var.ty == j.ty && matches!(role, Role::Pitch(_)));
        let pitch = match (self.dice.below(10), known) {
            (0, _) => Expr::constant(j.ty, self.dice.pick(&[4, 16, 25, 32])),
            (1..4, _) if is_param => count,
            (1..8, Some((var, _))) => var.get(),
            _ => self.param(j.ty, Role::Pitch(count)),
        };
        (i, j, pitch)
    }

    fn product(&mut self) -> Expr {
        let (a, b) = (self.array(self.lane, false), self.array(self.lane, false));
        let first = self.nest_element(a);
        match self.dice.below(8) {
            0 => first,
            1 => self.value(self.lane, 2),
            _ => first.binary(ring(self.lane).1, self.nest_element(b)),
        }
    }

    /// A sum that starts before the inner loop and is stored after it.
    fn inner_sum(&mut self, most: i64) -> Vec<Stmt> {
        let ty = self.lane;
        let (sum, target) = (self.var(ty), self.new_array(ty));
        let index = if self.by_column {
            self.level().index.get()
        } else {
            self.nest_index()
        };
        let place = self.element(target, index, 0);
        let first = if self.dice.percent(30) {
            place.clone()
        } else {
            self.invariant(ty)
        };
        let add = &mut |g: &mut Self| vec![sum.set(sum.get().binary(ring(ty).0, g.product()))];
        let inner = match self.dice.below(10) {
            0 => {
                let taps = self.dice.range(2, 5);
                let (table, source) = (self.table(ty, taps), self.array(ty, false));
                let i = self.level().index.get();
                self.range_loop(
                    Expr::constant(i.ty, 0),
                    Expr::constant(i.ty, taps),
                    &mut |g| {
                        let k = g.level().index.get();
                        let term = g
                            .element(source, i.clone().binary(Iadd, k), 0)
                            .binary(ring(ty).1, g.unit_stride(table, 0));
                        vec![sum.set(sum.get().binary(ring(ty).0, term))]
                    },
                )
            }
            _ => self.inner_loop(most, add),
        };
        if self.dice.percent(20) {
            self.observe(sum);
        }
        [
            vec![sum.set(first)],
            inner,
            vec![Stmt::Store(place, sum.get())],
        ]
        .concat()
    }

    /// `c[..] += a[..] * b[..]`: matrix products in every order, rank updates and shortest paths.
    fn multiply_add(&mut self) -> Vec<Stmt> {
        let target = self.new_array(self.lane);
        let place = self.nest_element(target);
        let opcode = if self.lane.is_int() && self.dice.percent(20) {
            Smin
        } else {
            ring(self.lane).0
        };
        // An integer sum comes out the same in any order, which would hide a broken dependence.
        let old = match self.dice.flip() {
            true => place.clone().binary(
                ring(self.lane).1,
                self.index_as(self.lane)
                    .binary(ring(self.lane).0, self.invariant(self.lane)),
            ),
            false => place.clone(),
        };
        vec![Stmt::Store(place, old.binary(opcode, self.product()))]
    }

    /// A two-dimensional stencil. In place it has dependences in any direction.
    fn neighbours(&mut self) -> Vec<Stmt> {
        let (ty, depth) = (self.lane, self.levels.len());
        let target = self.new_array(ty);
        let source = if self.dice.percent(60) {
            target
        } else {
            self.new_array(ty)
        };
        let (row, column) = match self.by_column {
            true => (depth - 1, depth - 2),
            false => (self.dice.below(depth - 1), depth - 1),
        };
        let (i, j, pitch) = self.coordinates(row, column);
        let at = |g: &mut Self, array, down, right| {
            g.element(
                array,
                i.clone()
                    .plus(down)
                    .binary(Imul, pitch.clone())
                    .binary(Iadd, j.clone()),
                right,
            )
        };
        let mut sum = if self.dice.flip() {
            self.invariant(ty)
        } else {
            self.index_as(ty)
        };
        for _ in 0..self.dice.range(1, 3) {
            let (down, right) = (
                self.dice.pick(&[0, 0, 1, 1, 2, 2, 3]),
                self.dice.pick(&[0, 0, 1, 1, 2, 2, 5]),
            );
            sum = sum.binary(ring(ty).0, at(self, source, down, right));
        }
        vec![Stmt::Store(at(self, target, 1, 1), sum)]
    }

    /// Any statements before, inside and after one or two inner loops.
    fn imperfect(&mut self, most: i64) -> Vec<Stmt> {
        let mut out = if self.dice.flip() {
            self.statement()
        } else {
            Vec::new()
        };
        for _ in 0..self.dice.pick(&[1, 1, 1, 2]) {
            let inner = self.inner_loop(most, &mut Generator::statement);
            out.extend(if self.wild() {
                vec![Stmt::when(self.condition(), inner)]
            } else {
                inner
            });
        }
        if self.dice.flip() {
            out.extend(self.map());
        }
        out
    }
}
