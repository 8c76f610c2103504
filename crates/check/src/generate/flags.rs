//! Generates loops whose memory flags are true as they stand, and become false or dangerous once an
//! access is widened, merged, forwarded or copied.

use super::Generator;
use super::statement::ring;
use crate::ast::{Claims, Expr, Failure, Heap, Region, Role, Stmt, Test};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8X16, I32, I64};

/// Enough for a fast loop. Short runs leave a program more inputs.
const TRIPS: i64 = 70;

impl Generator<'_> {
    pub(super) fn fragile_flags(&mut self) -> Vec<Stmt> {
        let body: fn(&mut Self) -> Vec<Stmt> = match self.dice.below(30) {
            0..9 => return self.movable_load(),
            9 | 10 => return self.watched_flag(),
            11 => return self.escaped_slot(),
            12 => {
                (self.program.memory.heap, self.habits.rebased) = (None, true);
                Generator::lanewise
            }
            13..17 => {
                self.guard_wide_indices();
                Generator::fixed_neighbours
            }
            17 | 18 => Generator::constant_fields,
            19 | 20 => Generator::partly_named,
            21 | 22 => Generator::block_copy,
            23 => Generator::unlike_arms,
            trapping => {
                self.leave_to_guard_pages();
                match trapping {
                    24..27 => Generator::write_back,
                    27 => Generator::overwritten_stores,
                    _ => Generator::gather,
                }
            }
        };
        let count = self.count(TRIPS);
        self.counted_loop(count, &mut |g| match g.dice.flip() {
            true => [g.ballast(), body(g)].concat(),
            false => body(g),
        })
    }

    /// Gives every array 64-bit indices and Spectre guards.
    fn guard_wide_indices(&mut self) {
        let test = self
            .dice
            .pick(&[Test::Room, Test::Room, Test::Loose, Test::End]);
        let memory = &mut self.program.memory;
        memory.heap = self.dice.percent(75).then(|| Heap {
            index: I64,
            check: Some((test, Failure::Spectre)),
            pinned: self.dice.flip(),
            fixed: self.dice.percent(20),
            vouched: self.dice.percent(75),
        });
        (memory.never_faults, memory.seeks_edges, self.counter) = (false, true, I64);
        (self.habits.check, self.habits.may_trap) = (Some((Test::Below, Failure::Spectre)), true);
    }

    /// Lets every access fault, with no check ahead of it.
    fn leave_to_guard_pages(&mut self) {
        let memory = &mut self.program.memory;
        if let Some(heap) = memory.heap.as_mut().filter(|heap| heap.index == I32) {
            heap.check = None;
        }
        (memory.never_faults, memory.strongest.notrap) = (false, false);
        memory.seeks_edges = true;
        (self.habits.check, self.habits.may_trap) = (None, true);
    }

    /// Invariant loads at several distances from one index, some behind a branch. Near an end of
    /// the memory, only some of them are in bounds.
    fn fixed_neighbours(&mut self) -> Vec<Stmt> {
        let (ty, mut out) = (self.lane, Vec::new());
        let (source, target) = (self.new_array(ty), self.new_array(ty));
        let index = match self.program.memory.heap {
            Some(_) => Expr::constant(I64, 0),
            None => self.param(I64, Role::Between(0, 6)),
        };
        let (mut distance, direction) = (self.dice.range(-2, 4), self.dice.pick(&[-1, -1, -1, 1]));
        for n in 0..self.dice.range(2, 4) {
            distance += direction * self.dice.pick(&[1, 1, 2, 3, 3, 40, -4]);
            let value = self.element(source, index.clone(), distance);
            let store = Stmt::Store(self.unit_stride(target, 80 * n), value);
            out.push(match self.dice.below(8) {
                0..4 if n > 0 => Stmt::when(self.param(I32, Role::Between(0, 1)), vec![store]),
                4 => Stmt::when(self.index_condition(), vec![store]),
                _ => store,
            });
        }
        out
    }

    /// Records in which `readonly` fields lie between fields that the loop writes.
    fn constant_fields(&mut self) -> Vec<Stmt> {
        let (ty, fields) = (self.lane, self.dice.pick(&[2, 2, 3, 4, 4]));
        let (array, value) = (self.new_array(ty), self.var(ty));
        let record = self.level().index.get().with(Imul, fields);
        let mutable = self.dice.range(0, fields - 1);
        let mut out = vec![value.set(self.invariant(ty))];
        for _ in 0..self.dice.range(1, 2) {
            let field = (mutable + self.dice.range(1, fields - 1)) % fields;
            let constant = self.element(array, record.clone(), field);
            let constant = constant.claiming(|claims| claims.readonly = true);
            out.push(value.set(value.get().binary(ring(ty).0, constant)));
        }
        out.extend(self.arithmetic_on(value));
        let place = self.element(array, record, mutable);
        let value = match self.dice.flip() {
            true => value.get().binary(ring(ty).0, place.clone()),
            false => value.get(),
        };
        out.push(Stmt::Store(place.clone(), value));
        if self.dice.flip() {
            out.push(Stmt::Store(self.place(ty, true), place));
        }
        out
    }

    /// A load and a store of one array, of which only one has a region.
    fn partly_named(&mut self) -> Vec<Stmt> {
        let (ty, i) = (self.lane, self.level().index.get());
        let (array, total) = (self.new_array(ty), self.carried(Expr::constant(ty, 0)));
        self.observe(total);
        let mut regions = [Region::None, Region::Numbered(0)];
        regions.rotate_left(self.dice.percent(25).into());
        let from = match self.dice.percent(70) {
            true => Expr::constant(i.ty, self.dice.range(0, 3)),
            false => i.clone(),
        };
        let to = match self.dice.below(4) {
            0 => i.plus(self.dice.range(0, 2)),
            1 => i.with(Band, 3),
            _ => self.irregular_index().with(Band, 3),
        };
        let load = self
            .element(array, from, 0)
            .claiming(|claims| claims.region = regions[0]);
        let place = self
            .element(array, to, 0)
            .claiming(|claims| claims.region = regions[1]);
        vec![
            total.set(total.get().binary(ring(ty).0, load)),
            Stmt::Store(place, total.get()),
        ]
    }

    /// A copy of 16 bytes that says `aligned` at any address, as Wasmtime's inlined `memory.copy`
    /// does, and then arithmetic on the copy.
    fn block_copy(&mut self) -> Vec<Stmt> {
        let (source, target) = (self.new_array(I8X16), self.new_array(I8X16));
        let aligned = |claims: &mut Claims| claims.aligned = true;
        let from = self.unit_stride(source, 0).claiming(aligned);
        let to = self.unit_stride(target, 0).claiming(aligned);
        // With a counter of its own, Cranelift does not see that it is the same place.
        let twin = self.carried(Expr::constant(self.counter, 0));
        let again = self.element(target, twin.get(), 0);
        let other = self.invariant(I8X16.lane_type()).convert(Splat, I8X16);
        let sum = other.binary(self.dice.pick(&[Iadd, Isub, Bxor, Umin]), again.clone());
        let step = twin.set(twin.get().plus(1));
        vec![Stmt::Store(to, from), Stmt::Store(again, sum), step]
    }

    /// Both arms store to one place, and each says only what its own branch has shown.
    fn unlike_arms(&mut self) -> Vec<Stmt> {
        self.habits.aligned = false;
        let (ty, array) = (self.lane, self.new_array(self.lane));
        let low_bits = self.base(array).with(Band, i64::from(ty.bytes()) - 1);
        let mut when = low_bits.compare_with(IntCC::Equal, 0);
        if self.dice.percent(80) {
            when = when.binary(Band, self.data_condition());
        }
        let place = self.unit_stride(array, 0);
        let aligned = place.clone().claiming(|claims| claims.aligned = true);
        let mut arms = [aligned, place].map(|place| vec![Stmt::Store(place, self.value(ty, 0))]);
        if self.dice.flip() {
            arms.reverse();
            when = when.compare_with(IntCC::Equal, 0);
        }
        let [then, otherwise] = arms;
        vec![Stmt::If {
            when,
            then,
            otherwise,
            cold: false,
        }]
    }

    /// Stores what it has loaded, changed on one arm only. Read-only data makes the store trap.
    fn write_back(&mut self) -> Vec<Stmt> {
        let (ty, value) = (self.lane, self.var(self.lane));
        let array = match self.dice.percent(75) {
            true => self.table_in(false, ty, TRIPS + 10),
            false => self.new_array(ty),
        };
        let data = &mut self.program.arrays[array];
        (data.notrap, data.readonly) = (false, false);
        let place = self.unit_stride(array, 0);
        let when = match self.dice.below(6) {
            0..3 => self.param(I32, Role::Between(0, 1)),
            3 => self.never(),
            _ => self.condition(),
        };
        let changed = value.get().binary(ring(ty).0, self.param(ty, Role::Data));
        let change = match self.dice.percent(80) {
            true => Stmt::when(when, vec![value.set(changed)]),
            false => value.set(when.select(changed, value.get())),
        };
        vec![
            value.set(place.clone()),
            change,
            Stmt::Store(place, value.get()),
        ]
    }

    /// Stores that may trap, and that the next iteration overwrites.
    fn overwritten_stores(&mut self) -> Vec<Stmt> {
        let (ty, array, i) = (
            self.lane,
            self.new_array(self.lane),
            self.level().index.get(),
        );
        let mut out = Vec::new();
        for n in 0..self.dice.range(1, 3) {
            let index = match self.dice.below(4) {
                0 => Expr::constant(i.ty, n),
                1 => i.clone().with(Ushr, 1),
                _ => i.clone().plus(n),
            };
            out.push(Stmt::Store(
                self.element(array, index, 0),
                self.value(ty, 0),
            ));
            if self.dice.percent(30) {
                out.extend(self.map());
            }
        }
        out
    }

    /// An indirect load that may trap, as an operand that a back end can fold into its user.
    fn gather(&mut self) -> Vec<Stmt> {
        let ty = self.dice.pick(&[I32, I32, I64, self.lane]);
        let (indices, array) = (self.new_array(I32), self.new_array(ty));
        self.program.arrays[indices].holds_indices = true;
        let index = self.unit_stride(indices, 0);
        let other = match self.dice.flip() {
            true => self.index_as(ty),
            false => self.invariant(ty),
        };
        let (add, multiply) = ring(ty);
        let value = other.binary(
            self.dice.pick(&[add, add, multiply]),
            self.element(array, index, 0),
        );
        vec![Stmt::Store(self.place(ty, true), value)]
    }
}
