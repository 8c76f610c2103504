//! Generates expressions and conditions.

use super::{Generator, INTEGERS, SCALARS};
use crate::ast::{Expr, Op, Role};
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{I8, I32};

pub const OVERFLOWING: [Opcode; 6] = [
    UaddOverflow,
    SaddOverflow,
    UsubOverflow,
    SsubOverflow,
    UmulOverflow,
    SmulOverflow,
];
pub const DIVISIONS: [Opcode; 4] = [Udiv, Sdiv, Urem, Srem];

impl Generator<'_> {
    /// The type of a statement's data.
    pub(super) fn data_type(&mut self) -> Type {
        if self.dice.percent(80) {
            self.lane
        } else {
            self.dice.pick(&SCALARS)
        }
    }

    pub(super) fn integer_type(&mut self) -> Type {
        let ty = self.data_type();
        if ty.is_int() {
            ty
        } else {
            self.dice.pick(&INTEGERS)
        }
    }

    /// A constant or a parameter.
    pub(super) fn invariant(&mut self, ty: Type) -> Expr {
        let known = self
            .program
            .params
            .iter()
            .find(|(var, role)| var.ty == ty && *role == Role::Data);
        match (self.dice.below(5), known) {
            (0..2, _) => Expr::constant(ty, self.dice.datum(ty) as i64),
            (2..4, Some((var, _))) => var.get(),
            _ => self.param(ty, Role::Data),
        }
    }

    /// The index of one of the enclosing loops, as data.
    pub(super) fn index_as(&mut self, ty: Type) -> Expr {
        let innermost = self.levels.len() - 1;
        let level = &self.levels[if self.dice.percent(70) {
            innermost
        } else {
            self.dice.below(innermost + 1)
        }];
        level
            .index
            .get()
            .cast(ty, level.signed != self.dice.percent(15))
    }

    pub(super) fn load(&mut self, ty: Type) -> Expr {
        let stored = if self.dice.percent(85) {
            ty
        } else {
            self.data_type()
        };
        self.place(stored, false).cast(ty, self.dice.flip())
    }

    fn leaf(&mut self, ty: Type) -> Expr {
        match self.dice.below(20) {
            0..5 => self.invariant(ty),
            5..7 => self.index_as(ty),
            7..11 if !self.readable.is_empty() => self
                .dice
                .pick(&self.readable)
                .get()
                .cast(ty, self.dice.flip()),
            _ => self.load(ty),
        }
    }

    /// A scalar expression at most `depth` operations deep.
    pub(super) fn value(&mut self, ty: Type, depth: usize) -> Expr {
        if depth == 0 || self.dice.percent(15) {
            return self.leaf(ty);
        }
        let rare = self.wild() || self.dice.percent(4);
        match self.dice.below(14) {
            0 => {
                let from = self.dice.pick(&SCALARS);
                let (value, signed) = (self.value(from, depth - 1), self.dice.flip());
                match (from.is_float(), ty.is_float()) {
                    (true, false) if rare && ty.bits() >= 32 => {
                        value.convert(if signed { FcvtToSint } else { FcvtToUint }, ty)
                    }
                    (a, b) if a != b && from.bits() == ty.bits() && self.dice.percent(30) => {
                        value.convert(Bitcast, ty)
                    }
                    _ => value.cast(ty, signed),
                }
            }
            1 => self
                .data_condition()
                .select(self.value(ty, depth - 1), self.leaf(ty)),
            _ => {
                let first = self.value(ty, depth - 1);
                match (ty.is_float(), rare) {
                    (true, _) => self.float_operation(first, depth - 1, rare),
                    (false, false) => self.lane_operation(first, depth - 1),
                    (false, true) => self.rare_operation(first),
                }
            }
        }
    }

    fn float_operation(&mut self, a: Expr, depth: usize, rare: bool) -> Expr {
        let ty = a.ty;
        match self.dice.below(8) {
            0 => a.unary(self.dice.pick(&[Fneg, Fabs, Sqrt])),
            1 => a.binary(self.dice.pick(&[Fmin, Fmax, Fdiv]), self.leaf(ty)),
            2..4 if rare => a.unary(self.dice.pick(&[Ceil, Floor, Trunc, Nearest])),
            4 if rare => a.binary(Fcopysign, self.leaf(ty)),
            5 if rare => Expr::new(ty, Op::Plain(Fma), [a, self.leaf(ty), self.leaf(ty)]),
            _ => a.binary(
                self.dice.pick(&[Fadd, Fadd, Fsub, Fmul]),
                self.value(ty, depth.saturating_sub(1)),
            ),
        }
    }

    /// An integer operation that most targets have for vectors.
    fn lane_operation(&mut self, a: Expr, depth: usize) -> Expr {
        let ty = a.ty;
        match self.dice.below(12) {
            0 => a.unary(self.dice.pick(&[Ineg, Bnot, Iabs])),
            1..3 => {
                let amount_ty = self.dice.pick(&[ty, ty, I32]);
                let amount = match self.dice.below(5) {
                    0 => self.invariant(amount_ty),
                    _ => Expr::constant(amount_ty, self.dice.range(0, i64::from(ty.bits()) + 1)),
                };
                a.binary(self.dice.pick(&[Ishl, Ushr, Sshr]), amount)
            }
            3..5 => a.binary(self.dice.pick(&[Smin, Smax, Umin, Umax]), self.leaf(ty)),
            _ => a.binary(
                self.dice.pick(&[Iadd, Iadd, Isub, Imul, Band, Bor, Bxor]),
                self.value(ty, depth.saturating_sub(1)),
            ),
        }
    }

    fn rare_operation(&mut self, a: Expr) -> Expr {
        let ty = a.ty;
        match self.dice.below(13) {
            0 if ty != I8 => a.unary(Bswap),
            0..2 => a.unary(self.dice.pick(&[Clz, Ctz, Popcnt, Bitrev])),
            2..4 => a.binary(
                self.dice
                    .pick(&[Rotl, Rotr, Ishl, Ushr, Sshr, Umulhi, Smulhi]),
                self.leaf(ty),
            ),
            4..7 => a.binary(self.dice.pick(&DIVISIONS), self.divisor(ty)),
            7 => a.binary(self.dice.pick(&DIVISIONS), self.leaf(ty)),
            8 => Expr::new(ty, Op::Plain(Bitselect), [a, self.leaf(ty), self.leaf(ty)]),
            9 => a.binary(Band, self.data_condition().convert(Bmask, ty)),
            10 => a.binary(Iadd, self.data_condition().cast(ty, false)),
            11 => Expr::new(
                I8,
                Op::Overflows(self.dice.pick(&OVERFLOWING)),
                [a, self.leaf(ty)],
            )
            .cast(ty, false),
            _ => {
                let b = self.leaf(ty);
                self.checked(a, b)
            }
        }
    }

    /// Arithmetic that fails on overflow.
    pub(super) fn checked(&mut self, a: Expr, b: Expr) -> Expr {
        if a.ty.bits() >= 32 && self.dice.percent(30) {
            return a.binary(UaddOverflowTrap, b);
        }
        Expr::new(
            a.ty,
            Op::Checked(self.dice.pick(&OVERFLOWING), self.failure()),
            [a, b],
        )
    }

    pub(super) fn divisor(&mut self, ty: Type) -> Expr {
        match self.dice.percent(25) {
            true => Expr::constant(ty, self.dice.pick(&[1, 2, 3, 4, 7, 10, -1, -3])),
            false => self.param(ty, Role::Divisor),
        }
    }

    pub(super) fn comparison(&mut self, a: Expr, b: Expr) -> Expr {
        use FloatCC::*;
        if a.ty.is_int() {
            return a.compare(self.dice.pick(IntCC::all()), b);
        }
        if self.dice.percent(15) {
            return Expr::new(I8, Op::Fcmp(self.dice.pick(FloatCC::all())), [a, b]);
        }
        // These lower on every target.
        let cc = self.dice.pick(&[
            Equal,
            NotEqual,
            LessThan,
            LessThanOrEqual,
            GreaterThan,
            GreaterThanOrEqual,
            Ordered,
            Unordered,
        ]);
        Expr::new(I8, Op::Fcmp(cc), [a, b])
    }

    pub(super) fn data_condition(&mut self) -> Expr {
        let ty = self.data_type();
        let (a, b) = (self.load(ty), self.leaf(ty));
        self.comparison(a, b)
    }

    /// A condition that depends on indices and invariants alone.
    pub(super) fn index_condition(&mut self) -> Expr {
        let ty = self.level().index.ty;
        let i = self.index_as(ty);
        match self.dice.below(12) {
            0..2 => i.compare_with(self.dice.pick(&[IntCC::Equal, IntCC::NotEqual]), 0),
            2..4 => self
                .param(ty, Role::Between(0, 1))
                .compare_with(IntCC::NotEqual, 0),
            4 => i
                .with(self.dice.pick(&[Band, Urem]), self.dice.pick(&[1, 3]))
                .compare_with(IntCC::Equal, 0),
            5 => i.compare(IntCC::Equal, self.level().count.clone().plus(-1)),
            6 => {
                let scaled = i
                    .with(Imul, self.dice.range(-3, 70))
                    .binary(Iadd, self.param(ty, Role::Start));
                let limit = self.param(ty, Role::Start);
                self.comparison(scaled, limit)
            }
            7 => {
                let (shifted, other) = (i.plus(self.dice.range(-9, 3)), self.index_as(ty));
                let other = if self.levels.len() > 1 {
                    other
                } else {
                    Expr::constant(ty, self.dice.range(0, 40))
                };
                self.comparison(shifted, other)
            }
            _ => {
                let most = if self.levels.len() > 1 {
                    20
                } else {
                    super::MOST_TRIPS
                };
                let limit = self.param(ty, Role::Count(most));
                self.comparison(i, limit)
            }
        }
    }

    pub(super) fn condition(&mut self) -> Expr {
        match self.dice.below(11) {
            0..4 => self.data_condition(),
            10 => self
                .data_condition()
                .binary(self.dice.pick(&[Band, Bor, Bxor]), self.data_condition())
                .compare_with(IntCC::Equal, 0),
            4 => self
                .index_condition()
                .binary(self.dice.pick(&[Band, Bor]), self.index_condition()),
            5 => self
                .index_condition()
                .binary(self.dice.pick(&[Band, Bor]), self.data_condition()),
            _ => self.index_condition(),
        }
    }
}
