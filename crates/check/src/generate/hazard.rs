//! Generates loops that are each built around one way for a transform to go wrong. Free choices
//! would almost never bring their parts together.

use super::statement::ring;
use super::{Generator, MOST_TRIPS};
use crate::ast::{Exit, Expr, Failure, Op, Role, Stmt, Var};
use crate::context::{Cell, RESULTS};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I16, I32, I64};

impl Generator<'_> {
    pub(super) fn hazard(&mut self) -> Vec<Stmt> {
        let kind = self.dice.below(17);
        if kind == 16 {
            return self.squares();
        }
        if kind < 2 {
            return self.vast_loop();
        }
        let count = self.count(if kind < 9 { MOST_TRIPS } else { 24 });
        self.counted_loop(count, &mut |g| match kind {
            2..6 => g.record_traffic(),
            6 | 7 => [g.stale_pointer(), g.ballast()].concat(),
            8 => [g.ballast(), g.unswitched()].concat(),
            9..12 => [g.column_sum(), g.record_traffic()].concat(),
            12 => g.inner_loop(24, &mut Generator::mirrored_stores),
            13 => g.hoisted_operand(),
            _ => g.wrapping_inner_loop(),
        })
    }

    /// Checks that never fail. Removing them makes a fast loop pay, whatever else it holds.
    pub(super) fn ballast(&mut self) -> Vec<Stmt> {
        let (i, limit) = (self.index_as(I64), self.param(I64, Role::Between(0, 9)));
        let check = |n| {
            let when = i.clone().binary(Iadd, limit.clone());
            let when = when.compare_with(IntCC::SignedGreaterThan, (1 << 40) + n);
            Stmt::Leave(Some(when), Exit::Fail(Failure::Trapnz))
        };
        (0..self.dice.range(0, 6)).map(check).collect()
    }

    /// Often enough arithmetic for lanes to pay, even if they are loaded or stored one by one.
    pub(super) fn arithmetic_on(&mut self, value: Var) -> Vec<Stmt> {
        let (add, multiply) = ring(value.ty);
        let square = value.get().binary(multiply, value);
        let work = value.set(square.binary(add, self.invariant(value.ty)));
        vec![work; self.dice.range(0, 8) as usize]
    }

    /// Unrolled, this is small as a graph and vast as a tree.
    fn squares(&mut self) -> Vec<Stmt> {
        let trips = Expr::constant(self.counter, self.dice.pick(&[8, 16, 32]));
        self.counted_loop(trips, &mut |g| {
            let ty = g.integer_type();
            let first = g.param(ty, Role::Data);
            let x = g.carried(first);
            g.observe(x);
            let square = x.set(x.get().binary(Imul, x).binary(Iadd, x));
            vec![square; g.dice.range(1, 2) as usize]
        })
    }

    /// A count so large that a multiple of it wraps. An exit that nothing can count ends the loop.
    fn vast_loop(&mut self) -> Vec<Stmt> {
        let ty = self.counter;
        let bits = i64::from(ty.bits());
        let power = self.param(ty, Role::Between(bits - 8, bits - 1));
        let count = Expr::constant(ty, 1).binary(Ishl, power);
        let count = count.binary(Iadd, self.param(ty, Role::Count(40)));
        self.counted_loop(count, &mut |g| {
            let (hash, index) = (g.carried(Expr::constant(I64, 0)), g.level().index);
            g.observe(index);
            let steps = 0..g.dice.range(50, 100);
            let last = steps.fold(0i64, |hash, _| hash.wrapping_mul(3).wrapping_add(1));
            let ty = g.data_type();
            let (array, stride) = (g.array(ty, true), g.dice.pick(&[1, 2, 8]));
            let place = g.element(array, index.get().with(Imul, stride), 0);
            let found = hash.get().compare_with(IntCC::Equal, last);
            let body = vec![
                Stmt::Store(place, g.value(ty, 0)),
                hash.set(hash.get().with(Imul, 3).plus(1)),
                Stmt::Leave(Some(found), Exit::Break(0)),
            ];
            [body, g.ballast()].concat()
        })
    }

    /// Loads and stores of the fields of one array of records, in any order. Some belong to the next
    /// record, or to a distant one.
    fn record_traffic(&mut self) -> Vec<Stmt> {
        let (ty, fields) = (self.lane, self.dice.pick(&[1, 2, 2, 2, 3, 4]));
        let array = self.new_array(ty);
        let record = self.level().index.get().with(Imul, fields);
        let far = self.dice.pick(&[0, 0, 0, 1, 4, 15, 16, 31, 63, 64]);
        let (value, first) = (self.var(ty), self.value(ty, 0));
        let earlier = self.readable.last().map(|var| var.get().cast(ty, false));
        let mut out = vec![value.set(earlier.unwrap_or(first))];
        let accesses = self.dice.range(3, 6);
        for n in 0..accesses {
            let field = self.dice.range(0, fields - 1) + i64::from(self.dice.percent(12));
            let field = field + if n > 0 { far } else { 0 };
            let place = self.element(array, record.clone(), field);
            let operand = match n + 1 < accesses && self.dice.percent(40) {
                true => place,
                false => {
                    out.push(Stmt::Store(place, value.get()));
                    value.get()
                }
            };
            out.push(value.set(value.get().binary(ring(ty).0, operand)));
        }
        out
    }

    /// An inner loop that invites lanes in the loop around it. Its sum becomes readable.
    fn column_sum(&mut self) -> Vec<Stmt> {
        let ty = self.lane;
        let (sum, array, column) = (self.var(ty), self.new_array(ty), self.level().index.get());
        let rows = self.param(column.ty, Role::Count(8));
        let inner = self.counted_loop(rows, &mut |g| {
            let row = g.level().index.get().with(Imul, 32);
            let term = g.element(array, row.binary(Iadd, column.clone()), 0);
            let scaled = sum.get().binary(ring(ty).1, term.clone());
            vec![sum.set(scaled.binary(ring(ty).0, term))]
        });
        self.readable.push(sum);
        [vec![sum.set(self.invariant(ty))], inner].concat()
    }

    /// Stores to both halves of a symmetric matrix.
    fn mirrored_stores(&mut self) -> Vec<Stmt> {
        let (ty, (i, j, pitch)) = (self.lane, self.coordinates(0, 1));
        let (array, value) = (self.new_array(ty), self.var(ty));
        let mut out = vec![value.set(self.value(ty, 1))];
        out.extend(self.arithmetic_on(value));
        for (row, column) in [(i.clone(), j.clone()), (j, i)] {
            let index = row.binary(Imul, pitch.clone()).binary(Iadd, column);
            out.push(Stmt::Store(self.element(array, index, 0), value.get()));
            if self.dice.flip() {
                out.push(value.set(value.get().binary(ring(ty).0, value)));
            }
        }
        out
    }

    /// A nest that walks down columns, with a load between its loops that the stores may change.
    fn hoisted_operand(&mut self) -> Vec<Stmt> {
        let (ty, column) = (self.lane, self.level().index.get());
        let (factor, target) = (self.var(ty), self.new_array(ty));
        let source = self.array(ty, false);
        let load = factor.set(self.element(source, column.clone(), 0));
        let rows = self.param(column.ty, Role::Count(12));
        let inner = self.counted_loop(rows, &mut |g| {
            let (i, j, pitch) = g.coordinates(1, 0);
            let place = g.element(target, i.binary(Imul, pitch).binary(Iadd, j), 0);
            let scaled = place.clone().binary(ring(ty).1, factor);
            vec![Stmt::Store(place, scaled.binary(ring(ty).0, factor))]
        });
        [vec![load], inner].concat()
    }

    /// An inner counter that may step over its limit, wrap, and go on.
    fn wrapping_inner_loop(&mut self) -> Vec<Stmt> {
        let (ty, signed) = (self.dice.pick(&[I8, I8, I16, I32]), self.dice.flip());
        let top = (1i64 << (ty.bits() - u32::from(signed))) - 1;
        let start = if ty == I8 { 0 } else { top - 60 };
        let (counter, limit) = (self.var(ty), self.param(ty, Role::Between(top - 9, top)));
        let cc = match signed {
            true => IntCC::SignedLessThan,
            false => IntCC::UnsignedLessThan,
        };
        let array = self.new_array(I32);
        let total = self.element(array, Expr::constant(self.counter, 0), 0);
        let sum = total.clone().binary(Iadd, counter.get().cast(I32, signed));
        let mut body = vec![Stmt::Store(total, sum)];
        if ty != I8 {
            // Once it has wrapped, this counter would run for too long to compare.
            let wrapped = counter.get().compare_with(cc, start);
            body.push(Stmt::Leave(Some(wrapped), Exit::Break(0)));
        }
        let step = vec![counter.set(counter.get().plus(self.dice.range(2, 9)))];
        let places = self.places(&body);
        let inner = self.tested(&places, counter.get().compare(cc, limit), body, step);
        vec![counter.set(Expr::constant(ty, start)), inner]
    }

    /// Loads through a pointer in the context, which a store that may alias it has just made valid.
    fn stale_pointer(&mut self) -> Vec<Stmt> {
        let (ty, cell) = (self.lane, Cell::Result(RESULTS - 1));
        let array = self.new_array(ty);
        let (word, base) = (self.base(array).ty, self.base(array).cast(I64, false));
        if self.dice.flip() {
            let stale = base.clone().plus(ty.bytes().into());
            self.prologue.push(Stmt::Store(Expr::cell(cell), stale));
        }
        let offset = self.param(I64, Role::Between(0, 2)).with(Band, 2);
        let alias = Expr::new(I64, Op::Cell(cell), [offset.with(Imul, 4)]);
        let (pointer, total) = (self.var(I64), self.carried(Expr::constant(ty, 0)));
        self.observe(total);
        let mut out = vec![pointer.set(Expr::cell(cell)), Stmt::Store(alias, base)];
        if self.dice.percent(80) {
            out.push(pointer.set(Expr::cell(cell)));
        }
        let found = self.through(array, pointer.get().cast(word, false), 0);
        let term = found.binary(ring(ty).1, self.index_as(ty));
        out.push(total.set(total.get().binary(ring(ty).0, term)));
        out
    }

    /// A branch on an invariant load, with a count in memory that shows an iteration run twice.
    fn unswitched(&mut self) -> Vec<Stmt> {
        let (flags, counts) = (self.new_array(I8), self.new_array(I32));
        let zero = Expr::constant(self.counter, 0);
        let count = self.element(counts, zero.clone(), 0);
        vec![Stmt::If {
            when: self.element(flags, zero, 0).with(Band, 1),
            then: vec![Stmt::Store(count.clone(), count.plus(1))],
            otherwise: self.statement(),
            cold: false,
        }]
    }
}
