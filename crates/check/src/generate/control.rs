//! Generates the counting of a loop: its counters, its test and where that stands.

use super::{Generator, INTEGERS, Level};
use crate::ast::{Expr, Loop, Op, Role, Stmt, Tested, Var};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};

/// Generates a loop's body, with the loop as the innermost level.
pub type Body<'b, 'a> = &'b mut dyn FnMut(&mut Generator<'a>) -> Vec<Stmt>;

impl<'a> Generator<'a> {
    /// A loop of `count` iterations, indexed from zero or a little above.
    pub(super) fn counted_loop(&mut self, count: Expr, body: Body<'_, 'a>) -> Vec<Stmt> {
        let start = match self.dice.below(12) {
            0 => Expr::constant(count.ty, 1),
            1 => self.param(count.ty, Role::Between(0, 9)),
            _ => Expr::constant(count.ty, 0),
        };
        self.range_loop(start, count, body)
    }

    /// A loop whose index takes the values `start..end`, counted in one of a front end's ways.
    pub(super) fn range_loop(&mut self, start: Expr, end: Expr, body: Body<'_, 'a>) -> Vec<Stmt> {
        let signed = self.dice.flip();
        let less = if signed {
            IntCC::SignedLessThan
        } else {
            IntCC::UnsignedLessThan
        };
        let index = self.var(end.ty);
        let (level, mut body) = self.inside(index, signed, end.clone(), body);
        let mut out = level.before;
        body.extend(level.after_each);
        out.push(index.set(start.clone()));
        let entered = start.clone().compare(less, end.clone());
        let trips = match start.op {
            Op::Const(0) => end.clone(),
            _ => end.clone().binary(Isub, start.clone()),
        };
        let next = index.set(index.get().plus(1));
        let walker = level.walkers.and_then(|walkers| walkers.first().copied());
        let counted = match (self.dice.below(20), walker) {
            (0..3, _) => {
                let left = self.var(end.ty);
                let step = vec![next, left.set(left.get().plus(-1))];
                let cc = self.dice.pick(&[IntCC::NotEqual, less.swap_args()]);
                let more = if self.dice.percent(30) {
                    left.get()
                } else {
                    left.get().compare_with(cc, 0)
                };
                vec![
                    left.set(trips),
                    self.tested(&[Tested::Top, Tested::Bottom], more, body, step),
                ]
            }
            (3..5, _) if !has_loop(&body) => self.unrolled(index, trips, end, body),
            (15..18, _) if !has_loop(&body) && !self.levels.is_empty() => {
                self.unrolled_by_llvm(index, trips, body)
            }
            (5..7, _) => {
                let more = self.either_way(index.get(), IntCC::NotEqual, end);
                vec![self.tested(&[Tested::Top, Tested::Bottom], more, body, vec![next])]
            }
            (7, _) => {
                let step = vec![index.set(index.get().with(Isub, 1))];
                let more = self.either_way(start, less, index.get());
                let last = index.set(end);
                vec![
                    last,
                    self.tested(
                        &[Tested::Top, Tested::Bottom],
                        more,
                        [step, body].concat(),
                        vec![],
                    ),
                ]
            }
            (8, _) => {
                let at_most = less.swap_args().complement();
                let more = self.either_way(index.get(), at_most, end.plus(-1));
                vec![self.tested(&[Tested::Top, Tested::Bottom], more, body, vec![next])]
            }
            (9..15, Some((array, pointer))) => {
                let limit = self.var(pointer.ty);
                let size = self.program.arrays[array].element.bytes();
                let bytes = trips.cast(pointer.ty, signed).with(Imul, size.into());
                let cc = self.dice.pick(&[IntCC::NotEqual, IntCC::UnsignedLessThan]);
                let more = self.either_way(pointer.get(), cc, limit.get());
                let repeat = self.tested(&[Tested::Top, Tested::Bottom], more, body, vec![next]);
                vec![limit.set(pointer.get().binary(Iadd, bytes)), repeat]
            }
            _ => {
                let more = self.either_way(index.get(), less, end);
                let places = if self.wild() {
                    self.places(&body)
                } else {
                    vec![Tested::Top, Tested::Guarded]
                };
                out.push(self.tested(&places, more, body, vec![next]));
                return self.leaving(index, out);
            }
        };
        out.push(Stmt::when(entered, counted));
        self.leaving(index, out)
    }

    /// Copies of `body` in one loop and the remainder in another, as an optimising producer writes them.
    fn unrolled(&mut self, index: Var, trips: Expr, end: Expr, body: Vec<Stmt>) -> Vec<Stmt> {
        let copies = self.dice.pick(&[2, 2, 3, 4, 4, 5]);
        let (first, limit) = (self.var(index.ty), self.var(index.ty));
        let whole = match copies {
            2 | 4 => trips.with(Band, -copies),
            _ => trips.clone().binary(Isub, trips.with(Urem, copies)),
        };
        let add = if copies % 2 == 0 && self.dice.percent(25) {
            Bor
        } else {
            Iadd
        };
        let copy = |n| {
            let at = if n == 0 {
                first.get()
            } else {
                first.get().with(add, n)
            };
            [vec![index.set(at)], body.clone()].concat()
        };
        let main = (0..copies).flat_map(copy).collect();
        let step = vec![first.set(first.get().plus(copies))];
        let next = vec![index.set(index.get().plus(1))];
        vec![
            first.set(index.get()),
            limit.set(index.get().binary(Iadd, whole)),
            self.tested(
                &[Tested::Guarded],
                first.get().compare(IntCC::NotEqual, limit),
                main,
                step,
            ),
            index.set(first.get()),
            self.tested(
                &[Tested::Guarded],
                index.get().compare(IntCC::NotEqual, end),
                body,
                next,
            ),
        ]
    }

    /// Like `unrolled`, with the tests and counters of LLVM's run-time unrolling. Now and then one
    /// of them is off by one.
    fn unrolled_by_llvm(&mut self, index: Var, trips: Expr, body: Vec<Stmt>) -> Vec<Stmt> {
        let copies = self.dice.pick(&[2, 2, 4, 4, 8]);
        let slip = self.dice.below(40);
        let off = |which| i64::from(slip == which);
        let (count, left) = (self.var(index.ty), self.var(index.ty));
        let copy = [body, vec![index.set(index.get().plus(1))]].concat();
        let mut repeat = |times: i64, mask: i64| {
            let body = (0..times).flat_map(|_| copy.clone()).collect();
            let step = vec![left.set(left.get().plus(-times))];
            let repeat = self.tested(&[Tested::Bottom], left.get(), body, step);
            vec![left.set(count.get().with(Band, mask)), repeat]
        };
        let whole = repeat(copies, -copies);
        let rest = match copies + off(0) {
            2 => copy.clone(),
            _ if slip == 1 => [copy.clone(), repeat(1, copies - 1)].concat(),
            _ => repeat(1, copies - 1),
        };
        let least = copies + off(2);
        let is_long = match least {
            2 => count.get().compare_with(IntCC::NotEqual, 1),
            _ => count
                .get()
                .compare_with(IntCC::UnsignedGreaterThanOrEqual, least),
        };
        let is_uneven = count.get().with(Band, (copies - 1) >> off(3));
        let mut parts = [Stmt::when(is_long, whole), Stmt::when(is_uneven, rest)];
        if self.dice.percent(30) {
            parts.reverse();
        }
        [vec![count.set(trips)], parts.into()].concat()
    }

    /// A loop with any comparison and step, whose counter often comes near to wrapping.
    pub(super) fn edge_loop(&mut self, most: i64, body: Body<'_, 'a>) -> Vec<Stmt> {
        let ty = self.dice.pick(&INTEGERS);
        let cc = self.dice.pick(IntCC::all());
        let descends = matches!(
            cc.unsigned(),
            IntCC::UnsignedGreaterThan | IntCC::UnsignedGreaterThanOrEqual
        );
        let against = self
            .dice
            .percent(if cc == IntCC::NotEqual { 40 } else { 6 });
        let sign = if descends != against { -1 } else { 1 };
        let step = match self.dice.below(10) {
            0..4 => Expr::constant(ty, sign),
            4..7 => Expr::constant(ty, sign * self.dice.range(2, 8)),
            7 => Expr::constant(ty, self.dice.datum(ty) as i64),
            8 if self.dice.flip() => self.param(ty, Role::Data),
            _ => self.param(ty, Role::Between(2 * sign - 3, 2 * sign + 3)),
        };
        let start = match self.dice.below(6) {
            0 => Expr::constant(ty, self.dice.range(-3, 3)),
            1 => Expr::constant(ty, self.dice.edge(ty, 40)),
            _ => self.param(ty, Role::Start),
        };
        let bound = match (start.op, step.op) {
            (Op::Const(start), Op::Const(step)) if self.dice.percent(40) => {
                let distance = step.wrapping_mul(self.dice.range(0, most) as u64);
                Expr::constant(ty, start.wrapping_add(distance) as i64)
            }
            _ => self.param(
                ty,
                Role::Bound {
                    start: start.clone(),
                    step: step.clone(),
                    most,
                },
            ),
        };
        let counter = self.var(ty);
        let signed = (cc != cc.unsigned()) != self.dice.percent(20);
        let mut steps = vec![counter.set(match step.op {
            Op::Const(bits) if self.dice.percent(30) => {
                counter.get().with(Isub, (bits as i64).wrapping_neg())
            }
            _ => counter.get().binary(Iadd, step),
        })];
        let mut out = vec![counter.set(start)];
        let mut index = counter;
        if self.dice.percent(25) {
            index = self.var(self.counter);
            out.push(index.set(Expr::constant(index.ty, 0)));
            steps.push(index.set(index.get().plus(1)));
            self.readable.push(counter);
        }
        let (level, body) = self.inside(index, signed, bound.clone().cast(index.ty, signed), body);
        let (mut seen, mut bound) = (counter.get(), bound);
        match self.dice.below(12) {
            0 => seen = seen.plus(self.dice.range(-3, 3)),
            1 => bound = bound.plus(self.dice.range(-3, 3)),
            2 => {
                let other = self.dice.pick(&INTEGERS);
                (seen, bound) = (seen.cast(other, signed), bound.cast(other, signed));
            }
            _ => {}
        }
        let mut more = self.either_way(seen, cc, bound);
        if self.dice.percent(12) {
            let limit = self.param(index.ty, Role::Count(most));
            let also = index.get().compare(self.dice.pick(IntCC::all()), limit);
            more = more.binary(self.dice.pick(&[Band, Band, Bor]), also);
        }
        let places = self.places(&body);
        out.extend(level.before);
        out.push(self.tested(&places, more, body, [level.after_each, steps].concat()));
        self.observe(counter);
        out
    }

    /// A loop that shifts, multiplies or divides a value until it is zero or passes a limit.
    pub(super) fn geometric_loop(&mut self, body: Body<'_, 'a>) -> Vec<Stmt> {
        let ty = self.dice.pick(&INTEGERS);
        let (x, index) = (self.var(ty), self.var(self.counter));
        let first = self.param(ty, Role::Data);
        let (level, body) = self.inside(index, false, Expr::constant(index.ty, 8), body);
        let opcode = self
            .dice
            .pick(&[Ushr, Ushr, Sshr, Ishl, Imul, Udiv, Sdiv, Band]);
        let next = match opcode {
            Band => x.get().binary(Band, x.get().plus(-1)),
            Imul | Udiv | Sdiv => x.get().with(opcode, self.dice.pick(&[2, 3, 4, 6, 10])),
            _ => x.get().with(opcode, self.dice.pick(&[1, 1, 2, 3, 7, 33])),
        };
        let more = match self.dice.below(3) {
            0 => x
                .get()
                .compare(self.dice.pick(IntCC::all()), self.param(ty, Role::Data)),
            _ => x.get().compare_with(
                self.dice.pick(&[IntCC::NotEqual, IntCC::SignedGreaterThan]),
                0,
            ),
        };
        let step = [
            level.after_each,
            vec![x.set(next), index.set(index.get().plus(1))],
        ]
        .concat();
        let places = self.places(&body);
        self.observe(index);
        self.observe(x);
        let start = vec![x.set(first), index.set(Expr::constant(index.ty, 0))];
        [
            start,
            level.before,
            vec![self.tested(&places, more, body, step)],
        ]
        .concat()
    }

    fn inside(
        &mut self,
        index: Var,
        signed: bool,
        count: Expr,
        body: Body<'_, 'a>,
    ) -> (Level, Vec<Stmt>) {
        let walkers = self.dice.percent(20).then(Vec::new);
        self.levels.push(Level {
            index,
            signed,
            count,
            before: Vec::new(),
            after_each: Vec::new(),
            walkers,
        });
        let body = [self.metering.clone(), body(self)].concat();
        (self.levels.pop().expect("pushed above"), body)
    }

    fn leaving(&mut self, index: Var, out: Vec<Stmt>) -> Vec<Stmt> {
        if self.dice.percent(25) {
            self.observe(index);
        }
        out
    }

    /// Every place for the test.
    fn places(&mut self, body: &[Stmt]) -> Vec<Tested> {
        let middle = Tested::Middle(self.dice.below(body.len() + 1));
        vec![
            Tested::Top,
            middle,
            Tested::BeforeStep,
            Tested::Bottom,
            Tested::Guarded,
        ]
    }

    fn either_way(&mut self, a: Expr, cc: IntCC, b: Expr) -> Expr {
        if self.dice.percent(25) {
            b.compare(cc.swap_args(), a)
        } else {
            a.compare(cc, b)
        }
    }

    fn tested(
        &mut self,
        places: &[Tested],
        mut proceed: Expr,
        body: Vec<Stmt>,
        step: Vec<Stmt>,
    ) -> Stmt {
        let mut carried = Vec::new();
        if self.dice.percent(20) {
            proceed.walk(&mut |e| match e.op {
                Op::Get(var) if !carried.contains(&var) => carried.push(var),
                _ => {}
            });
            let (param, _) = self.program.params.get(self.dice.below(4)).cloned().unzip();
            carried.extend(param.filter(|param| !carried.contains(param)));
        }
        Stmt::Loop(Loop {
            tested: self.dice.pick(places),
            proceed,
            body,
            step,
            carried,
        })
    }
}

fn has_loop(body: &[Stmt]) -> bool {
    body.iter().any(|stmt| match stmt {
        Stmt::If {
            then, otherwise, ..
        } => has_loop(then) || has_loop(otherwise),
        other => matches!(other, Stmt::Loop(_)),
    })
}
