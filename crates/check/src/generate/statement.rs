//! Generates the statements of a loop body: maps, reductions, branches, exits and calls.

use super::Generator;
use crate::ast::{Exit, Expr, Failure, Op, Role, Stmt};
use crate::context::{ARRAYS, Cell};
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

/// The sum and the product of `ty`.
pub fn ring(ty: Type) -> (Opcode, Opcode) {
    if ty.lane_type().is_float() {
        (Fadd, Fmul)
    } else {
        (Iadd, Imul)
    }
}

impl Generator<'_> {
    /// A statement that a vectoriser should handle.
    pub(super) fn lanewise(&mut self) -> Vec<Stmt> {
        match self.dice.below(27) {
            0..8 => self.map(),
            8..10 => self.update(),
            10..14 => self.reduction(),
            14..17 => self.idiom(),
            17 => self.interleaved(),
            18 => self.previous_value(),
            19 => self.diamond(),
            20..24 => self.respelt(),
            _ => self.produced(),
        }
    }

    pub(super) fn statement(&mut self) -> Vec<Stmt> {
        match self.dice.below(37) {
            0..7 => self.lanewise(),
            7..11 => self.branch(),
            11..13 => self.search(),
            13..15 => self.index_exit(),
            15..17 => self.stencil(),
            17..19 => self.memory_accumulator(),
            19..23 => {
                let recurrence = self.recurrence();
                let (ty, var) = (self.data_type(), self.readable[self.readable.len() - 1]);
                let store = Stmt::Store(self.place(ty, true), var.get().cast(ty, self.dice.flip()));
                if self.dice.flip() {
                    [recurrence, vec![store]].concat()
                } else {
                    [vec![store], recurrence].concat()
                }
            }
            23 => self.temporary(),
            24 => self.vector_code(),
            25 => self.second_latch(),
            26 => self.rare_call(),
            27 => self.overwrite_context(),
            28 => self.lookup(),
            29 => self.previous_value(),
            30..32 => self.switch(),
            32..35 => self.guarded_invariant(),
            _ => self.division(),
        }
    }

    pub(super) fn map(&mut self) -> Vec<Stmt> {
        let (ty, depth) = (self.data_type(), self.dice.pick(&[0, 1, 1, 2, 2, 3]));
        let value = self.value(ty, depth);
        vec![Stmt::Store(self.place(ty, true), value)]
    }

    fn update(&mut self) -> Vec<Stmt> {
        let ty = self.data_type();
        let place = self.place(ty, true);
        vec![Stmt::Store(place.clone(), self.combine(place))]
    }

    /// `old` combined with a new value by an operation that reductions use.
    fn combine(&mut self, old: Expr) -> Expr {
        let depth = self.dice.below(3);
        let new = self.value(old.ty, depth);
        let opcode = match old.ty.is_float() {
            true => self.dice.pick(&[Fadd, Fadd, Fadd, Fsub, Fmul, Fmin, Fmax]),
            false => self.dice.pick(&[
                Iadd, Iadd, Iadd, Isub, Imul, Band, Bor, Bxor, Smin, Smax, Umin, Umax,
            ]),
        };
        if self.dice.percent(75) {
            old.binary(opcode, new)
        } else {
            new.binary(opcode, old)
        }
    }

    pub(super) fn reduction(&mut self) -> Vec<Stmt> {
        let ty = if self.wildness == 0 && self.dice.percent(70) {
            self.integer_type()
        } else {
            self.data_type()
        };
        let first = self.invariant(ty);
        let total = self.carried(first);
        self.observe(total);
        let mut out = match self.dice.below(14) {
            0 => vec![Stmt::when(
                self.data_condition(),
                vec![total.set(self.combine(total.get()))],
            )],
            1 => vec![
                total.set(
                    self.data_condition()
                        .select(self.combine(total.get()), total.get()),
                ),
            ],
            2 => vec![
                total.set(
                    total
                        .get()
                        .binary(ring(ty).0, self.data_condition().cast(ty, false)),
                ),
            ],
            3 => vec![total.set(self.data_condition().select(self.value(ty, 0), total.get()))],
            4 => vec![total.set(self.value(ty, 1))],
            5 | 6 => {
                let (new, at) = (self.var(ty), self.var(self.counter));
                let better = self.comparison(new.get(), total.get());
                let mut out = vec![new.set(self.load(ty))];
                if self.dice.percent(30) {
                    self.observe(at);
                    out.push(at.set(better.clone().select(self.index_as(at.ty), at.get())));
                }
                out.push(total.set(better.select(new.get(), total.get())));
                out
            }
            _ => vec![total.set(self.combine(total.get()))],
        };
        if self.dice.percent(12) {
            out.push(total.set(self.combine(total.get())));
        }
        if self.wild() {
            self.readable.push(total);
        }
        out
    }

    /// Both arms compute one variable, which is then stored.
    fn diamond(&mut self) -> Vec<Stmt> {
        let ty = self.data_type();
        let var = self.var(ty);
        let when = self.condition();
        let (then, otherwise) = (
            vec![var.set(self.value(ty, 1))],
            vec![var.set(self.value(ty, 1))],
        );
        vec![
            Stmt::If {
                when,
                then,
                otherwise,
                cold: false,
            },
            Stmt::Store(self.place(ty, true), var.get()),
        ]
    }

    fn branch(&mut self) -> Vec<Stmt> {
        let when = self.condition();
        let then = if self.dice.percent(25) {
            self.statement()
        } else {
            self.lanewise()
        };
        let otherwise = match (self.dice.below(5), then.last()) {
            (0, _) => self.lanewise(),
            (1, Some(Stmt::Store(place, _))) if !place.ty.is_vector() => {
                vec![Stmt::Store(place.clone(), self.value(place.ty, 1))]
            }
            _ => Vec::new(),
        };
        vec![Stmt::If {
            when,
            then,
            otherwise,
            cold: self.dice.percent(10),
        }]
    }

    fn temporary(&mut self) -> Vec<Stmt> {
        let ty = self.data_type();
        let var = self.var(ty);
        let set = var.set(self.value(ty, 2));
        self.readable.push(var);
        self.observe(var);
        [vec![set], self.lanewise()].concat()
    }

    /// An exit on data, which is seldom taken.
    fn search(&mut self) -> Vec<Stmt> {
        let ty = self.data_type();
        let (found, wanted) = (self.load(ty), self.invariant(ty));
        let when = match self.dice.below(5) {
            0..3 if ty.is_int() => found.compare(IntCC::Equal, wanted),
            3 if ty.is_int() => found.compare(IntCC::NotEqual, self.load(ty)),
            _ => self.comparison(found, wanted),
        };
        self.exit(when)
    }

    /// An exit or a check that an analysis can count.
    pub(super) fn index_exit(&mut self) -> Vec<Stmt> {
        let ty = self.level().index.ty;
        if self.dice.percent(8) {
            return self.compared_flag();
        }
        if self.dice.percent(25) {
            let (sum, i, other) = (self.var(ty), self.index_as(ty), self.param(ty, Role::Start));
            self.observe(sum);
            return vec![sum.set(self.checked(other, i))];
        }
        let when = match self.dice.flip() {
            true => self.index_condition(),
            false => {
                let cc = self.dice.pick(&[
                    IntCC::Equal,
                    IntCC::UnsignedGreaterThanOrEqual,
                    IntCC::SignedGreaterThan,
                ]);
                self.index_as(ty)
                    .compare(cc, self.param(ty, Role::Count(super::MOST_TRIPS)))
            }
        };
        self.exit(when)
    }

    fn exit(&mut self, when: Expr) -> Vec<Stmt> {
        let index = self.level().index;
        self.observe(index);
        let exit = match self.dice.below(3) {
            0 => Exit::Fail(self.failure()),
            _ => Exit::Break(self.dice.below(self.levels.len() + 1)),
        };
        if self.dice.percent(65) {
            return vec![Stmt::Leave(Some(when), exit)];
        }
        let ty = self.data_type();
        let which = self.var(ty);
        self.observe(which);
        vec![Stmt::when(
            when,
            vec![which.set(self.value(ty, 1)), Stmt::Leave(None, exit)],
        )]
    }

    /// A `continue`, sometimes with a step of its own.
    fn second_latch(&mut self) -> Vec<Stmt> {
        let (when, index) = (self.condition(), self.level().index);
        let skip = match self.dice.percent(25) {
            true => Stmt::when(
                when,
                vec![
                    index.set(index.get().plus(2)),
                    Stmt::Leave(None, Exit::Continue),
                ],
            ),
            false => Stmt::Leave(Some(when), Exit::Continue),
        };
        [vec![skip], self.lanewise()].concat()
    }

    fn memory_accumulator(&mut self) -> Vec<Stmt> {
        let ty = self.data_type();
        let array = self.array(ty, true);
        let index = match self.levels.len() {
            1 => Expr::constant(self.counter, self.dice.range(0, 5)),
            _ => self.levels[0].index.get(),
        };
        let place = self.element(array, index, 0);
        let store = vec![Stmt::Store(place.clone(), self.combine(place))];
        if self.dice.percent(20) {
            vec![Stmt::when(self.condition(), store)]
        } else {
            store
        }
    }

    fn division(&mut self) -> Vec<Stmt> {
        let ty = self.integer_type();
        let dividend = match self.dice.below(5) {
            0 => self.invariant(ty),
            1 | 2 => self.load(ty),
            _ => self.index_as(ty).plus(self.dice.pick(&[0, 0, 1, -5])),
        };
        let quotient = dividend.binary(self.dice.pick(&super::value::DIVISIONS), self.divisor(ty));
        vec![Stmt::Store(self.place(ty, true), quotient)]
    }

    fn rare_call(&mut self) -> Vec<Stmt> {
        let answer = self.var(I64);
        self.observe(answer);
        let call = vec![answer.set(Expr::new(I64, Op::Call, [self.index_as(I64)]))];
        if self.dice.percent(15) {
            return call;
        }
        vec![Stmt::If {
            when: self.condition(),
            then: call,
            otherwise: Vec::new(),
            cold: self.dice.flip(),
        }]
    }

    /// Changes a bound or a base that other statements reload.
    fn overwrite_context(&mut self) -> Vec<Stmt> {
        let mut out = self.map();
        let array = self.dice.below(self.program.arrays.len().min(ARRAYS));
        let size = i64::from(self.program.arrays[array].element.bytes());
        let cell = match self.program.memory.heap {
            Some(_) => self.dice.pick(&[Cell::HeapLength, Cell::Count]),
            None => self.dice.pick(&[
                Cell::Length(array),
                Cell::Length(array),
                Cell::Base(array),
                Cell::Count,
            ]),
        };
        let value = match cell {
            Cell::Base(_) => Expr::cell(cell).plus(size),
            // The heap only ever shrinks here, so that its length stays a true extent.
            Cell::HeapLength => Expr::cell(cell).with(Umin, self.dice.range(64, 9000)),
            _ if self.dice.flip() => Expr::cell(cell).with(Umax, 1).plus(-1),
            _ => self.param(I64, Role::Count(40)),
        };
        let store = Stmt::Store(Expr::cell(cell), value);
        out.push(if self.dice.flip() {
            store
        } else {
            Stmt::when(self.index_condition(), vec![store])
        });
        out
    }

    /// A fuel check, an epoch check or a poll of a stop flag.
    pub(super) fn runtime_checks(&mut self) -> Vec<Stmt> {
        let call = |argument: Expr| Expr::new(I64, Op::Call, [argument]);
        let state = self.var(I64);
        match self.dice.below(4) {
            0 | 1 => {
                let fuel = Expr::cell(Cell::Fuel);
                self.prologue.push(state.set(fuel.clone()));
                self.observe(state);
                let refuel = vec![
                    Stmt::Store(fuel.clone(), state.get()),
                    state.set(call(Expr::constant(I64, 0))),
                    state.set(fuel),
                ];
                let empty = state.get().compare_with(IntCC::SignedGreaterThanOrEqual, 0);
                vec![
                    Stmt::when(empty, refuel),
                    state.set(state.get().plus(self.dice.range(1, 20))),
                ]
            }
            2 => {
                self.prologue.push(state.set(Expr::cell(Cell::Deadline)));
                let when =
                    Expr::cell(Cell::Epoch).compare(IntCC::UnsignedGreaterThanOrEqual, state);
                vec![Stmt::If {
                    when,
                    then: vec![state.set(call(state.get()))],
                    otherwise: Vec::new(),
                    cold: true,
                }]
            }
            _ => {
                let exit = self.dice.pick(&[
                    Exit::Break(0),
                    Exit::Fail(Failure::Return),
                    Exit::Fail(Failure::BranchToCall),
                ]);
                let cc = self.dice.pick(&[IntCC::NotEqual, IntCC::SignedGreaterThan]);
                vec![Stmt::Leave(
                    Some(Expr::cell(Cell::Stop).compare_with(cc, 0)),
                    exit,
                )]
            }
        }
    }
}
