//! Generates the counting of a loop: its counters, its test and where that stands.

use super::nest::Inner;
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
        let style = self.dice.below(20);
        let is_unrolled = self.inner == Inner::Unrolled || (15..18).contains(&style);
        let counted = match (style, walker) {
            _ if is_unrolled && !has_loop(&body) && !self.levels.is_empty() => {
                let unrolled = self.unrolled_by_llvm(index, trips, body);
                if matches!(unrolled.last(), Some(Stmt::Graph(_))) && start.op == Op::Const(0) {
                    // Its table has a way out for a count of 0.
                    return self.leaving(index, [out, unrolled].concat());
                }
                unrolled
            }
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
            (8, _) if self.dice.flip() => {
                // rustc's `start..=last`, whose counter never passes its end.
                let last = self.var(end.ty);
                let cc = self.dice.pick(&[less, less, less, IntCC::NotEqual]);
                let more = index.get().compare(less, last);
                let step = index.get().compare(cc, last).cast(index.ty, false);
                let step = vec![index.set(index.get().binary(Iadd, step))];
                let places = [Tested::Middle(body.len())];
                vec![
                    last.set(end.plus(-1)),
                    self.tested(&places, more, body, step),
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
        let (x, first) = (self.var(ty), self.param(ty, Role::Data));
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
        self.stepped_loop(vec![(x, first, next)], more, body)
    }

    /// A loop whose two counters move towards each other, as in a reversal.
    pub(super) fn converging_loop(&mut self, body: Body<'_, 'a>) -> Vec<Stmt> {
        let ty = self.dice.pick(&INTEGERS);
        let (low, high) = (self.var(ty), self.var(ty));
        let start = match self.dice.flip() {
            true => self.param(ty, Role::Start),
            false => Expr::constant(ty, self.dice.range(0, 3)),
        };
        let end = start.clone().binary(Iadd, self.param(ty, Role::Count(100)));
        let moves = [(low, start, 1), (high, end, -1)].map(|(var, first, sign)| {
            let step = sign * self.dice.pick(&[1, 1, 1, 2, 3]);
            (var, first, var.get().plus(step))
        });
        let cc = self
            .dice
            .pick(&[IntCC::SignedLessThan, IntCC::SignedLessThanOrEqual]);
        let cc = self.dice.pick(&[cc, cc.unsigned()]);
        let more = self.either_way(low.get(), cc, high.get());
        self.stepped_loop(moves.into(), more, body)
    }

    /// A loop that compares a polynomial with constant coefficients with a constant.
    pub(super) fn polynomial_loop(&mut self, body: Body<'_, 'a>) -> Vec<Stmt> {
        let (ty, sign) = (self.dice.pick(&INTEGERS), self.dice.pick(&[1, 1, -1]));
        let (x, slope) = (self.var(ty), self.var(ty));
        let start = self.dice.edge(ty, 200);
        let [first, bend] = [(); 2].map(|()| sign * self.dice.range(0, 5));
        let trips = self.dice.range(0, 30);
        let end = start.wrapping_add(first * trips + bend * trips * (trips - 1) / 2);
        let end = end.wrapping_add(self.dice.pick(&[0, 0, 1, -1]));
        let more = x.get().compare_with(self.dice.pick(IntCC::all()), end);
        let moves = vec![
            (x, Expr::constant(ty, start), x.get().binary(Iadd, slope)),
            (slope, Expr::constant(ty, first), slope.get().plus(bend)),
        ];
        self.stepped_loop(moves, more, body)
    }

    /// A loop that runs while `more` holds. `moves` gives variables their first and next values.
    fn stepped_loop(
        &mut self,
        mut moves: Vec<(Var, Expr, Expr)>,
        more: Expr,
        body: Body<'_, 'a>,
    ) -> Vec<Stmt> {
        let index = self.var(self.counter);
        moves.push((index, Expr::constant(index.ty, 0), index.get().plus(1)));
        let (level, body) = self.inside(index, false, Expr::constant(index.ty, 8), body);
        let (mut out, mut step) = (Vec::new(), level.after_each);
        for (var, first, next) in moves {
            self.observe(var);
            out.push(var.set(first));
            step.push(var.set(next));
        }
        out.extend(level.before);
        let places = self.places(&body);
        out.push(self.tested(&places, more, body, step));
        out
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
    pub(super) fn places(&mut self, body: &[Stmt]) -> Vec<Tested> {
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

    pub(super) fn tested(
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
        other => matches!(other, Stmt::Loop(_) | Stmt::Graph(_)),
    })
}
