//! Generates what an optimising producer, such as LLVM for Wasm, makes of plain source code, and
//! near misses of it.

use super::Generator;
use super::spelling::{compare_floats, float};
use super::value::OVERFLOWING;
use crate::ast::{Exit, Expr, Op, Stmt};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64};

impl Generator<'_> {
    pub(super) fn produced(&mut self) -> Vec<Stmt> {
        match self.dice.below(10) {
            0 | 1 => self.widened_accumulator(),
            2 | 3 => self.guarded_conversion(),
            4 | 5 => self.filter(),
            _ => {
                let ty = self.integer_type();
                let x = self.var(ty);
                let (first, value) = (x.set(self.value(ty, 1)), self.disguised(x.get()));
                vec![first, Stmt::Store(self.place(ty, true), value)]
            }
        }
    }

    /// A narrow accumulator in a wide variable.
    fn widened_accumulator(&mut self) -> Vec<Stmt> {
        let (narrow, wide) = (self.dice.pick(&[I8, I16]), self.dice.pick(&[I32, I32, I64]));
        let (signed, first) = (self.dice.flip(), self.invariant(wide));
        let total = self.carried(first);
        self.observe(total);
        let widen = |g: &mut Self, x: Expr| {
            let x = x.cast(narrow, false);
            x.cast(wide, signed != g.dice.percent(10))
        };
        let new = self.place(narrow, false);
        let (old, new) = (widen(self, total.get()), widen(self, new));
        let next = match self.dice.pick(&[Smin, Smax, Umin, Umax, Iadd, Bxor]) {
            Iadd => widen(self, old.binary(Iadd, new)),
            opcode => old.binary(opcode, new),
        };
        vec![total.set(next)]
    }

    /// A conversion that may trap, behind a test that it does not.
    fn guarded_conversion(&mut self) -> Vec<Stmt> {
        let (from, int) = (
            self.dice.pick(&[F32, F64]),
            self.dice.pick(&[I32, I32, I64]),
        );
        let (x, result, signed) = (self.var(from), self.var(int), self.dice.flip());
        let slip = self.dice.below(16);
        let limit = 2f64.powi(int.bits() as i32 - i32::from(signed != (slip == 0)));
        let test = |cc, value, bound| compare_floats(value, cc, float(from, bound));
        let below = match slip {
            1 => FloatCC::LessThanOrEqual,
            2 => FloatCC::UnorderedOrLessThan,
            _ => FloatCC::LessThan,
        };
        let tested = match signed != (slip == 3) {
            true => x.get().unary(Fabs),
            false => x.get(),
        };
        let mut fits = test(below, tested, limit);
        if !signed && slip != 4 {
            let least = if slip == 5 { -1.0 } else { 0.0 };
            let positive = test(FloatCC::GreaterThanOrEqual, x.get(), least);
            fits = fits.binary(if slip == 6 { Bor } else { Band }, positive);
        }
        let opcode = if signed { FcvtToSint } else { FcvtToUint };
        let mut then = vec![result.set(x.get().convert(opcode, int))];
        let mut otherwise = vec![result.set(self.invariant(int))];
        if self.dice.flip() {
            fits = fits.cast(I32, false).compare_with(IntCC::Equal, 0);
            if slip != 7 {
                std::mem::swap(&mut then, &mut otherwise);
            }
        }
        vec![
            x.set(self.place(from, false)),
            Stmt::If {
                when: fits,
                then,
                otherwise,
                cold: false,
            },
            Stmt::Store(self.place(int, true), result.get()),
        ]
    }

    /// A sum of products of narrow samples.
    fn filter(&mut self) -> Vec<Stmt> {
        let (narrow, signed) = (self.dice.pick(&[I8, I16, I16]), self.dice.percent(80));
        let samples = self.array(narrow, false);
        let mut sum = self.invariant(I32);
        for tap in 0..self.dice.range(2, 5) {
            let sample = self.unit_stride(samples, tap).cast(I32, signed);
            let weight = match self.dice.below(4) {
                0 => self.place(I16, false).cast(I32, self.dice.percent(90)),
                1 => self.invariant(I16).cast(I32, self.dice.percent(90)),
                2 => Expr::constant(I32, self.dice.pick(&[-32769, -32768, 32767, 32768])),
                _ => Expr::constant(I32, self.dice.range(-300, 300)),
            };
            sum = sum.binary(Iadd, sample.binary(Imul, weight));
        }
        let ty = self.dice.pick(&[I16, I32]);
        let scaled = sum.with(Sshr, self.dice.pick(&[0, 8, 15])).cast(ty, true);
        vec![Stmt::Store(self.place(ty, true), scaled)]
    }

    /// A simple function of `x`, written so that it takes a rewrite to see that.
    pub(super) fn disguised(&mut self, x: Expr) -> Expr {
        use IntCC::*;
        let ty = x.ty;
        let slip = self.slip();
        let number = |n| Expr::constant(ty, n);
        let flag = |g: &mut Self| {
            let other = g.invariant(ty);
            g.comparison(x.clone(), other)
        };
        match self.dice.below(13) {
            10 => x.with(self.dice.pick(&[Rotl, Rotr]), self.dice.range(-1, 65)),
            11 | 12 => {
                let when = flag(self);
                let opcode = self.dice.pick(&[Iadd, Isub, Bor, Bxor, Band]);
                let mut arms = [x.clone().binary(opcode, self.invariant(ty)), x];
                arms.rotate_left(self.dice.below(2));
                let [then, otherwise] = arms;
                when.select(then, otherwise)
            }
            0 => {
                let negated = match self.dice.flip() {
                    true => x.clone().unary(Ineg),
                    false => number(0).binary(Isub, x.clone()),
                };
                let cc = self.dice.pick(&[SignedLessThan, SignedLessThanOrEqual]);
                let cc = self.dice.pick(&[cc, cc, cc.swap_args(), cc.unsigned()]);
                x.clone().compare_with(cc, slip).select(negated, x)
            }
            1 | 2 => {
                let [near, far] = [(); 2].map(|()| self.dice.pick(&[-128, -1, 0, 0, 127, 255]));
                let (cc, opcode) = self.dice.pick(&[
                    (SignedGreaterThan, Smin),
                    (SignedGreaterThanOrEqual, Smin),
                    (SignedLessThan, Smax),
                    (SignedLessThanOrEqual, Smax),
                    (UnsignedGreaterThan, Smin),
                ]);
                let inside = x.clone().compare_with(cc, near + slip);
                inside.select(x.with(opcode, far), number(near))
            }
            3 => flag(self).cast(ty, false).with(Bxor, 1 + slip),
            4 => {
                let cc = self.dice.pick(&[Equal, Equal, NotEqual, SignedLessThan]);
                let test = flag(self).cast(I32, false).compare_with(cc, slip);
                test.select(x, self.invariant(ty))
            }
            5 => flag(self).cast(I32, false).select(x, self.invariant(ty)),
            6 => {
                let by = self.dice.range(1, 6);
                let kept = u64::MAX >> (64 - i64::from(ty.bits()) + by + slip);
                x.with(Bxor, kept as i64).with(Ishl, by)
            }
            7 => flag(self).binary(Bxor, flag(self)).cast(ty, false),
            8 => {
                let mask = self.dice.pick(&[3, 15, 127]);
                x.with(Band, mask).with(Bxor, mask + slip)
            }
            _ => {
                let by = i64::from(ty.bits()) - self.dice.pick(&[1, 8, 16, 32]);
                let extended = x.with(Ishl, by).with(Sshr, by + slip);
                extended.with(Bxor, self.dice.pick(&[0, 1 << (ty.bits() - 1)]))
            }
        }
    }

    /// A check of an overflow flag that is first compared with zero.
    pub(super) fn compared_flag(&mut self) -> Vec<Stmt> {
        let ty = self.level().index.ty;
        let operands = [self.index_as(ty), self.invariant(ty)];
        let flag = Expr::new(I8, Op::Overflows(self.dice.pick(&OVERFLOWING)), operands);
        let cc = self
            .dice
            .pick(&[IntCC::NotEqual, IntCC::NotEqual, IntCC::Equal]);
        let when = flag.cast(I32, false).compare_with(cc, 0);
        vec![Stmt::Leave(Some(when), Exit::Fail(self.failure()))]
    }
}
