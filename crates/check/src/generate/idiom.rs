//! Generates the bodies for which optimisers have special cases, and near misses of them.

use super::Generator;
use super::statement::ring;
use crate::ast::{Expr, Op, Stmt};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I16, I32, I64};

impl Generator<'_> {
    /// Arithmetic on narrow lanes that a front end has widened.
    pub(super) fn idiom(&mut self) -> Vec<Stmt> {
        let (narrow, wide) = self.dice.pick(&[
            (I8, I16),
            (I8, I32),
            (I8, I32),
            (I16, I32),
            (I16, I32),
            (I32, I64),
        ]);
        let signed = self.dice.flip();
        let (x, y) = (self.var(wide), self.var(wide));
        let mut out = Vec::new();
        for var in [x, y] {
            out.push(
                var.set(
                    self.place(narrow, false)
                        .cast(wide, signed != self.dice.percent(6)),
                ),
            );
        }
        let (a, b) = (x.get(), y.get());
        let shift = if signed != self.dice.percent(15) {
            Sshr
        } else {
            Ushr
        };
        let value = match self.dice.below(11) {
            0..3 => {
                let exact = a.binary(self.dice.pick(&[Iadd, Isub]), b);
                self.clamp(exact, narrow, signed)
            }
            3 => a
                .binary(Iadd, b)
                .plus(self.dice.pick(&[1, 1, 1, 0, 2]))
                .with(shift, 1),
            4 => a.binary(Isub, b).unary(Iabs),
            5 => a
                .clone()
                .compare(IntCC::SignedGreaterThan, y)
                .select(a.clone().binary(Isub, y), b.binary(Isub, a)),
            6 => a.binary(Imul, b),
            7 => {
                let by = i64::from(narrow.bits()) - self.dice.range(0, 1);
                a.binary(Imul, b)
                    .plus(self.dice.range(0, 1) << (by - 1))
                    .with(shift, by)
            }
            8 => {
                let source = self.load(wide);
                self.clamp(source, narrow, signed)
            }
            9 => a.binary(self.dice.pick(&[Smin, Smax, Umin, Umax]), b),
            _ => {
                let mixed = a
                    .with(Imul, self.dice.range(1, 200))
                    .binary(self.dice.pick(&[Iadd, Isub, Bxor, Umin, Smax]), b);
                match self.dice.below(3) {
                    0 => mixed.unary(self.dice.pick(&[Iabs, Popcnt, Clz])),
                    _ => mixed.with(self.dice.pick(&[shift, Ishl]), self.dice.range(0, 17)),
                }
            }
        };
        out.push(match self.dice.below(10) {
            0..3 => {
                let zero = Expr::constant(self.dice.pick(&[wide, wide, I32, I64]), 0);
                let total = self.carried(zero);
                self.observe(total);
                total.set(total.get().binary(Iadd, value.cast(total.ty, signed)))
            }
            3 => Stmt::Store(self.place(wide, true), value),
            _ => Stmt::Store(self.place(narrow, true), value.cast(narrow, signed)),
        });
        out
    }

    /// `value` limited to the range of `narrow`, or to one that is off by one.
    fn clamp(&mut self, mut value: Expr, narrow: Type, signed: bool) -> Expr {
        let low = if signed != self.dice.percent(10) {
            -1i64 << (narrow.bits() - 1)
        } else {
            0
        };
        let high = low + (1 << narrow.bits()) - 1;
        let mut limits = [
            (Smax, IntCC::SignedLessThan, low),
            (Smin, IntCC::SignedGreaterThan, high),
        ];
        limits.rotate_left(self.dice.below(2));
        let selects = self.dice.percent(30);
        for (opcode, cc, limit) in limits {
            let limit = Expr::constant(
                value.ty,
                limit
                    + if self.dice.percent(8) {
                        self.dice.range(-1, 1)
                    } else {
                        0
                    },
            );
            value = match self.dice.below(20) {
                0 | 1 => value,
                2 => value.binary(Umin, limit),
                _ if selects => value
                    .clone()
                    .compare(cc, limit.clone())
                    .select(limit, value),
                _ => value.binary(opcode, limit),
            };
        }
        value
    }

    /// Records of two to four fields, read or written, sometimes with a gap.
    pub(super) fn interleaved(&mut self) -> Vec<Stmt> {
        let (ty, fields) = (self.data_type(), self.dice.range(2, 4));
        let (reads, writes) = self
            .dice
            .pick(&[(true, false), (false, true), (true, true)]);
        let (source, target) = (self.array(ty, false), self.array(ty, true));
        let record = self.level().index.get().with(Imul, fields);
        let gap = self.dice.range(0, 3 * fields);
        let present: Vec<_> = (0..fields).filter(|&field| field != gap).collect();
        let mut out = Vec::new();
        let mut values = Vec::new();
        for &field in &present {
            let var = self.var(ty);
            out.push(var.set(if reads {
                self.element(source, record.clone(), field)
            } else {
                self.value(ty, 0)
            }));
            values.push(var.get());
        }
        if writes {
            for (field, value) in present.into_iter().zip(values.into_iter().rev()) {
                out.push(Stmt::Store(
                    self.element(target, record.clone(), field),
                    value,
                ));
            }
        } else if let Some(sum) = values.into_iter().reduce(|a, b| a.binary(ring(ty).0, b)) {
            out.push(Stmt::Store(self.unit_stride(target, 0), sum));
        }
        out
    }

    /// Uses what the previous iteration, or the one before it, computed.
    pub(super) fn previous_value(&mut self) -> Vec<Stmt> {
        let ty = self.data_type();
        let (now, first) = (self.var(ty), self.invariant(ty));
        let mut chain = vec![self.carried(first.clone())];
        if self.dice.percent(25) {
            chain.push(self.carried(first));
        }
        if self.dice.flip() {
            self.observe(chain[0]);
        }
        let mut out = vec![now.set(self.value(ty, 1))];
        out.push(Stmt::Store(
            self.place(ty, true),
            now.get().binary(ring(ty).0, chain[0]),
        ));
        chain.push(now);
        out.extend(chain.windows(2).map(|pair| pair[0].set(pair[1].get())));
        out
    }

    /// A sum of neighbours. In place it is a prefix sum or another recurrence through memory.
    pub(super) fn stencil(&mut self) -> Vec<Stmt> {
        let ty = self.data_type();
        let target = self.array(ty, true);
        let source = if self.dice.flip() {
            target
        } else {
            self.array(ty, false)
        };
        let mut sum = self.value(ty, 0);
        for _ in 0..self.dice.range(1, 3) {
            let distance = self.dice.pick(&[0, 0, 1, 1, 2, 2, 3, 4, 5, 9, 17]);
            sum = sum.binary(ring(ty).0, self.unit_stride(source, distance));
        }
        let distance = self.dice.pick(&[1, 1, 1, 0, 2, 4, 8, 16]);
        vec![Stmt::Store(self.unit_stride(target, distance), sum)]
    }

    /// `total += table[i] * x`, for a loop of `trips` iterations.
    pub(super) fn weighted_sum(&mut self, trips: i64) -> Vec<Stmt> {
        let ty = self.data_type();
        let table = self.table(ty, trips);
        let total = self.carried(Expr::constant(ty, 0));
        self.observe(total);
        let (add, multiply) = ring(ty);
        let term = self
            .unit_stride(table, 0)
            .binary(multiply, self.value(ty, 0));
        vec![total.set(total.get().binary(add, term))]
    }

    /// Reads a small table at a computed index.
    pub(super) fn lookup(&mut self) -> Vec<Stmt> {
        let (ty, key) = (self.data_type(), self.integer_type());
        let table = self.table(ty, 4);
        let index = self.value(key, 0).with(Band, 3);
        let found = self.element(table, index, 0);
        vec![Stmt::Store(self.place(ty, true), found)]
    }

    /// A body that its producer has vectorised.
    pub(super) fn vector_code(&mut self) -> Vec<Stmt> {
        let lane = self.data_type();
        let ty = lane
            .by(128 / lane.bits())
            .expect("every scalar has a 128-bit vector");
        let a = self.place(ty, false);
        let bytes = [self.dice.bits(), self.dice.bits()].map(u64::to_le_bytes);
        let bytes: [u8; 16] = std::array::from_fn(|n| bytes[n / 8][n % 8]);
        let b = match self.dice.below(5) {
            0 | 1 => self.place(ty, false),
            2 => Expr::new(ty, Op::Bytes(bytes), []),
            _ => self.value(lane, 0).convert(Splat, ty),
        };
        let value = match self.dice.below(4) {
            2 if lane == I8 => Expr::new(ty, Op::Bytes(bytes.map(|byte| byte % 32)), [a, b]),
            _ if lane.is_float() => a.binary(self.dice.pick(&[Fadd, Fsub, Fmul, Fmin]), b),
            0 if lane.bits() <= 16 => a.binary(self.dice.pick(&[UaddSat, SsubSat, AvgRound]), b),
            1 => a.compare(self.dice.pick(IntCC::all()), b),
            _ => a.binary(self.dice.pick(&[Iadd, Isub, Bxor, Umin, Smax]), b),
        };
        if self.dice.percent(60) {
            return vec![Stmt::Store(self.place(ty, true), value)];
        }
        let (total, picked) = (self.carried(Expr::constant(ty, 0)), self.var(lane));
        self.observe(if self.lane == lane { total } else { picked });
        let which = Op::Lane(self.dice.below(ty.lane_count() as usize) as u8);
        vec![
            total.set(total.get().binary(ring(ty).0, value)),
            picked.set(Expr::new(lane, which, [total.get()])),
        ]
    }
}
