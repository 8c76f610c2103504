//! Generates `readonly notrap can_move` loads that only a data dependence holds back.
//!
//! ```text
//! if valid { q = hold(p); total += *q }      p is unmapped unless valid
//! ```
//!
//! `hold` computes its result only behind the gate. A pass that sees through it must drop the flag.

use super::statement::ring;
use super::{Generator, MOST_TRIPS};
use crate::ast::{Exit, Expr, Op, Role, Stmt, Var};
use crate::context::{Cell, RESULTS};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};

/// An array of constants that is there on some inputs only.
#[derive(Clone, Copy)]
struct Optional {
    array: usize,
    /// 1 if it is there, else 0.
    valid: Var,
    /// Its base, or an unmapped address.
    pointer: Var,
    /// The sum of what has been loaded from it.
    total: Var,
}

impl Generator<'_> {
    pub(super) fn movable_load(&mut self) -> Vec<Stmt> {
        let it = self.optional_array();
        if self.dice.percent(12) {
            let walk = self.walk(it, false);
            return vec![Stmt::when(it.valid.get(), walk)];
        }
        let count = self.count(MOST_TRIPS / 3);
        let mut out = self.counted_loop(count, &mut |g| {
            let body = [g.gated_load(it), g.ballast()].concat();
            match g.dice.below(5) {
                0 => [g.map(), body].concat(),
                1 => [body, g.map()].concat(),
                _ => body,
            }
        });
        if self.dice.percent(10) {
            let (walk, late) = (self.walk(it, false), it.valid.get());
            out.push(Stmt::when(late, walk));
        }
        out
    }

    fn optional_array(&mut self) -> Optional {
        self.program.memory.heap = None;
        let array = self.new_array(self.lane);
        let constants = &mut self.program.arrays[array];
        (constants.check, constants.notrap, constants.readonly) = (None, true, true);
        let [valid, pointer, total] = [I64, I64, self.lane].map(|ty| self.var(ty));
        let unmapped = Expr::constant(I64, self.dice.pick(&[0, 0, -8]));
        let first = self.param(I64, Role::Between(0, 1));
        let chosen = valid.get().select(self.base(array), unmapped);
        self.prologue
            .extend([valid.set(first), pointer.set(chosen)]);
        self.observe(total);
        Optional {
            array,
            valid,
            pointer,
            total,
        }
    }

    /// Adds the element at `pointer` to the total.
    fn add_element(&mut self, it: Optional, pointer: Expr) -> Stmt {
        let displacement = self.dice.pick(&[0, 0, 0, 1]);
        let element = self.through(it.array, pointer, displacement);
        let mut term = element.claiming(|claims| claims.can_move = true);
        if !self.levels.is_empty() && self.dice.flip() {
            term = term.binary(ring(it.total.ty).1, self.index_as(it.total.ty));
        }
        it.total
            .set(it.total.get().binary(ring(it.total.ty).0, term))
    }

    fn gated_load(&mut self, it: Optional) -> Vec<Stmt> {
        let (p, valid) = (it.pointer.get(), it.valid.get());
        let held = match self.dice.below(16) {
            0..3 => self.walk(it, true),
            3..6 => self.walk(it, false),
            6 | 7 => return self.reloaded(it),
            // In these the operation that holds the load back is the gate too.
            8 => {
                let top = valid.select(p, Expr::constant(I64, -8));
                let sum = self.computed_once(top).with(UaddOverflowTrap, 8);
                return vec![self.add_element(it, sum)];
            }
            9 => {
                let quotient = p.binary(self.dice.pick(&[Udiv, Sdiv]), valid);
                return vec![self.add_element(it, quotient)];
            }
            _ => {
                let mut out = Vec::new();
                let pointer = match self.dice.flip() {
                    true => self.hold(&mut out, p),
                    false => {
                        let small = self.param(I32, Role::Between(0, 3)).with(Band, 3);
                        let offset = self.hold(&mut out, small.cast(I64, false));
                        p.binary(Iadd, offset.with(Imul, 8))
                    }
                };
                out.push(self.add_element(it, pointer));
                out
            }
        };
        self.gate(it.valid.get(), held)
    }

    /// Runs `held` in some iterations, and in none unless `valid` is 1.
    fn gate(&mut self, valid: Expr, held: Vec<Stmt>) -> Vec<Stmt> {
        let invalid = valid.clone().compare_with(IntCC::Equal, 0);
        let exit = match self.dice.below(10) {
            0 => Exit::Break(0),
            1 => Exit::Continue,
            2 => Exit::Fail(self.failure()),
            3..5 => return vec![Stmt::when(valid, held)],
            5..9 => return vec![Stmt::when(self.index_as(I64).binary(Band, valid), held)],
            _ => {
                let when = self.data_condition().cast(I64, false).binary(Band, valid);
                return vec![Stmt::when(when, held)];
            }
        };
        [vec![Stmt::Leave(Some(invalid), exit)], held].concat()
    }

    /// `value`, or 8 more, by something that does not move. `out` gets the statements for it.
    fn hold(&mut self, out: &mut Vec<Stmt>, value: Expr) -> Expr {
        let held = self.var(I64);
        match self.dice.below(8) {
            0 | 1 => return value.with(UaddOverflowTrap, 8),
            2 => {
                let one = self.param(I64, Role::Between(1, 1));
                return value.binary(Udiv, one);
            }
            3 => {
                // The store in the loop keeps Cranelift from forwarding the first.
                let turns = self.var(I64);
                self.program.slotted.extend([held, turns]);
                self.prologue
                    .extend([held.set(value), turns.set(Expr::constant(I64, 0))]);
                out.push(turns.set(turns.get().plus(1)));
            }
            4 => {
                // Cranelift does not see that both arms give the same.
                let (same, when) = (value.clone().plus(3).plus(-3), self.index_condition());
                out.push(Stmt::If {
                    when,
                    then: vec![held.set(value)],
                    otherwise: vec![held.set(same)],
                    cold: false,
                });
            }
            which => {
                let when = match which {
                    5 => self.never(),
                    _ => self.index_condition(),
                };
                out.push(held.set(value.clone()));
                out.push(Stmt::when(when, vec![held.set(value.plus(8))]));
            }
        }
        held.get()
    }

    /// A short loop that steps a pointer, with the load `inside` it or after it.
    fn walk(&mut self, it: Optional, inside: bool) -> Vec<Stmt> {
        let (walker, ty) = (self.var(I64), self.counter);
        let trips = match self.dice.percent(if inside { 75 } else { 25 }) {
            true => Expr::constant(ty, self.dice.range(1, 4)),
            false => self.param(ty, Role::Between(1, 6)),
        };
        let step = walker.set(walker.get().plus(it.total.ty.bytes().into()));
        let mut out = vec![walker.set(it.pointer.get())];
        out.extend(self.range_loop(Expr::constant(ty, 0), trips, &mut |g| {
            let load = inside.then(|| g.add_element(it, walker.get()));
            load.into_iter().chain([step.clone()]).collect()
        }));
        out.extend((!inside).then(|| self.add_element(it, walker.get())));
        out
    }

    /// Tests a pointer in the context, and loads it again to use it.
    fn reloaded(&mut self, it: Optional) -> Vec<Stmt> {
        let cell = Cell::Result(RESULTS - 1);
        // Cranelift cannot forward a store to an address that it does not know.
        let place = Expr::new(I64, Op::Cell(cell), [self.param(I64, Role::Between(0, 0))]);
        self.prologue.push(Stmt::Store(place, it.pointer.get()));
        let is_there = Expr::cell(cell).compare_with(IntCC::SignedGreaterThan, 0);
        let load = vec![self.add_element(it, Expr::cell(cell))];
        match self.dice.flip() {
            true => vec![Stmt::when(is_there, load)],
            false => self.gate(is_there.cast(I64, false), load),
        }
    }
}
