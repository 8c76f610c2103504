//! Generates what a vectoriser has to know by its meaning: the many spellings of a choice, of a
//! saturating conversion, of a quotient and of a selection. Each comes with near misses.

use super::Generator;
use crate::ast::{Expr, Op, Stmt, Var};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64};

/// The ends of the ranges that floats are clamped to.
const RANGES: [(f64, f64); 7] = [
    (0.0, 255.0),
    (0.0, 255.0),
    (-128.0, 127.0),
    (-32768.0, 32767.0),
    (0.0, 65535.0),
    (-2147483648.0, 2147483647.0),
    (0.0, 4294967295.0),
];

pub fn float(ty: Type, value: f64) -> Expr {
    let bits = match ty {
        F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    };
    Expr::constant(ty, bits as i64)
}

pub fn compare_floats(a: Expr, cc: FloatCC, b: Expr) -> Expr {
    Expr::new(I8, Op::Fcmp(cc), [a, b])
}

impl Generator<'_> {
    pub(super) fn respelt(&mut self) -> Vec<Stmt> {
        let mut out = Vec::new();
        let value = match self.dice.below(12) {
            0..2 => self.choice_by_sign(&mut out),
            2..6 => self.truncation(&mut out),
            6..8 => self.narrow_quotient(&mut out),
            8 => {
                let (from, to) = (
                    self.dice.pick(&[I8, I16, I32, I32]),
                    self.dice.pick(&[F32, F64, F64]),
                );
                self.place(from, false).cast(to, self.dice.flip())
            }
            _ => return self.selection(),
        };
        let ty = match value.ty.is_int() {
            true => self.dice.pick(&[I8, I16, value.ty, value.ty, I64]),
            false => value.ty,
        };
        out.push(Stmt::Store(
            self.place(ty, true),
            value.cast(ty, self.dice.flip()),
        ));
        out
    }

    /// A variable that `out` sets to `value`.
    fn named(&mut self, out: &mut Vec<Stmt>, value: Expr) -> Var {
        let var = self.var(value.ty);
        out.push(var.set(value));
        var
    }

    /// Mostly 0, and else 1 or -1.
    pub(super) fn slip(&mut self) -> i64 {
        self.dice.pick(&[0, 0, 0, 0, 0, 0, 0, 0, 1, -1])
    }

    /// Absolute values, limits at zero and sign extensions.
    fn choice_by_sign(&mut self, out: &mut Vec<Stmt>) -> Expr {
        let (narrow, ty) =
            self.dice
                .pick(&[(I8, I8), (I8, I32), (I16, I32), (I32, I32), (I32, I64)]);
        let [a, b] = [(); 2].map(|()| {
            let loaded = self.place(narrow, false);
            self.named(out, loaded).get()
        });
        let signed = self.dice.flip();
        let (p, q) = (a.clone().cast(ty, signed), b.cast(ty, signed));
        let difference = p.clone().binary(Isub, q.clone());
        let x = if self.dice.flip() {
            difference.clone()
        } else {
            a.clone().cast(ty, true)
        };
        let top = i64::from(self.dice.pick(&[ty, ty, narrow]).bits()) - 1 + self.slip();
        let (sign, zero) = (x.clone().with(Sshr, top), Expr::constant(ty, 0));
        let cc = self.dice.pick(IntCC::all());
        match self.dice.below(10) {
            0 => x.binary(Bxor, sign.clone()).binary(Isub, sign),
            1 => p.binary(Bxor, sign.clone()).binary(Isub, sign),
            2 => sign.clone().binary(Bxor, x.binary(Iadd, sign)),
            3 => x
                .clone()
                .binary(self.dice.pick(&[Smax, Smax, Umax]), x.unary(Ineg)),
            4 => x.binary(Band, self.dice.pick(&[sign.clone(), sign.unary(Bnot)])),
            5 => {
                let test = x.clone().compare_with(cc, self.dice.range(-1, 1));
                let other = self.dice.pick(&[x.clone().unary(Ineg), zero]);
                test.select(x, other)
            }
            6 => p.compare(cc, q).select(difference, zero),
            7 => difference.clone().compare(cc, p).select(zero, difference),
            _ => {
                let by = i64::from(ty.bits()) - self.dice.pick(&[8, 8, 16, 12]);
                self.place(ty, false)
                    .with(Ishl, by)
                    .with(Sshr, by + self.slip())
            }
        }
    }

    /// `when ? then : otherwise`, as a select or as a branch.
    fn either(&mut self, out: &mut Vec<Stmt>, when: Expr, then: Expr, otherwise: Expr) -> Expr {
        if self.dice.flip() {
            return self.named(out, when.select(then, otherwise)).get();
        }
        let var = self.var(then.ty);
        out.push(Stmt::If {
            when,
            then: vec![var.set(then)],
            otherwise: vec![var.set(otherwise)],
            cold: false,
        });
        var.get()
    }

    /// `limit` where `x` is beyond `end`, and else `inside`. The spellings differ at NaN.
    fn beyond(&mut self, out: &mut Vec<Stmt>, x: &Expr, end: (f64, FloatCC), inside: Expr) -> Expr {
        let (at, strict) = end;
        let limit = at + self.slip() as f64;
        let limit = match inside.ty.is_float() {
            true => float(x.ty, limit),
            false => Expr::constant(inside.ty, limit as i64),
        };
        let loose = match strict {
            FloatCC::LessThan => FloatCC::LessThanOrEqual,
            _ => FloatCC::GreaterThanOrEqual,
        };
        let (cc, at) = (
            self.dice.pick(&[strict, loose]),
            float(x.ty, at + self.slip() as f64 * 1.5),
        );
        if self.dice.flip() {
            let test = self.float_test(x, cc, at);
            self.either(out, test, limit, inside)
        } else {
            let test = self.float_test(x, cc.swap_args(), at);
            self.either(out, test, inside, limit)
        }
    }

    /// `x cc bound`, or a test that differs from it only at NaN or at the bound.
    fn float_test(&mut self, x: &Expr, cc: FloatCC, bound: Expr) -> Expr {
        use FloatCC::*;
        let of_x = |cc, other: &Expr| compare_floats(x.clone(), cc, other.clone());
        match self.dice.below(10) {
            0 => compare_floats(bound, cc.swap_args(), x.clone()),
            1 => of_x(cc.swap_args(), &bound).compare_with(IntCC::Equal, 0),
            2 => of_x(cc, &bound).binary(Bor, of_x(self.dice.pick(&[Unordered, NotEqual]), x)),
            3 => of_x(cc, &bound).binary(Band, of_x(self.dice.pick(&[Ordered, Equal]), x)),
            _ => of_x(cc, &bound),
        }
    }

    /// A float converted to an integer, with clamps before or after.
    fn truncation(&mut self, out: &mut Vec<Stmt>) -> Expr {
        let (ty, (low, high)) = (self.dice.pick(&[F32, F32, F64]), self.dice.pick(&RANGES));
        let (to, signed) = (
            self.dice.pick(&[I32, I32, I32, I32, I64]),
            low < 0.0 || self.dice.percent(30),
        );
        let mut loaded = self.place(ty, false);
        if self.dice.flip() {
            // Many values then lie on the ends and beside them.
            let near = self
                .place(I8, false)
                .with(Sshr, 4)
                .cast(ty, true)
                .binary(Fmul, float(ty, 0.5));
            loaded = near.binary(Fadd, float(ty, self.dice.pick(&[low, high])));
        } else if self.dice.flip() {
            loaded = loaded.binary(Fdiv, self.place(I8, false).with(Sshr, 6).cast(ty, true));
        }
        let mut x = self.named(out, loaded).get();
        let mut after = Vec::new();
        let mut ends = [(low, FloatCC::LessThan), (high, FloatCC::GreaterThan)];
        ends.rotate_left(self.dice.below(2));
        for end in ends {
            match self.dice.below(8) {
                0..2 => x = self.beyond(out, &x.clone(), end, x),
                2 => x = x.binary(if end.0 == low { Fmax } else { Fmin }, float(ty, end.0)),
                3..6 => after.push(end),
                _ => {}
            }
        }
        let mut result = x.clone().cast(to, signed);
        if self.dice.percent(40) {
            let limit = float(ty, 2f64.powi(32 - i32::from(signed) + self.slip() as i32));
            let fits = match signed {
                true => compare_floats(x.clone().unary(Fabs), FloatCC::LessThan, limit),
                false => compare_floats(x.clone(), FloatCC::LessThan, limit).binary(
                    Band,
                    compare_floats(x.clone(), FloatCC::GreaterThanOrEqual, float(ty, 0.0)),
                ),
            };
            let otherwise = Expr::constant(to, if signed { i32::MIN.into() } else { self.slip() });
            result = self.either(out, fits, result, otherwise);
        }
        for end in after {
            result = self.beyond(out, &x, end, result);
        }
        result
    }

    /// A quotient or a remainder of a value whose range is small, often of a blend.
    fn narrow_quotient(&mut self, out: &mut Vec<Stmt>) -> Expr {
        let (narrow, signed) = (self.dice.pick(&[I8, I8, I8, I16]), self.dice.percent(30));
        let [p, q, weight] =
            [(narrow, signed), (narrow, signed), (I8, false)].map(|(ty, signed)| {
                let loaded = self.place(ty, false).cast(I32, signed);
                self.named(out, loaded).get()
            });
        let whole = Expr::constant(I32, 255 + self.slip());
        let rest = whole.binary(self.dice.pick(&[Isub, Bxor]), weight.clone());
        let dividend = match self.dice.below(5) {
            0 => p,
            1 => p.binary(Iadd, q),
            2 => p.binary(Imul, weight),
            _ => p.binary(Imul, weight).binary(Iadd, rest.binary(Imul, q)),
        };
        let any = self.dice.range(2, 1000);
        let opcode = self.dice.pick(&[Udiv, Udiv, Sdiv, Sdiv, Urem, Srem]);
        dividend
            .plus(self.dice.pick(&[0, 0, 127, 510, 511]))
            .with(opcode, self.dice.pick(&[255, 255, 3, 7, 10, any]))
    }

    /// Keeps an index or a value where a test passes, which is often that a record is beaten.
    fn selection(&mut self) -> Vec<Stmt> {
        let (ty, mut out, mut taken) = (self.integer_type(), Vec::new(), Vec::new());
        // Few distinct values make many ties.
        let loaded = self
            .place(ty, false)
            .with(Band, self.dice.pick(&[-1, -1, 3, -0x7d]));
        let challenger = self.named(&mut out, loaded).get();
        let mut rival = self.invariant(ty);
        if self.dice.percent(65) {
            let (wide, signed) = (self.dice.pick(&[ty, ty, I32, I64]), self.dice.flip());
            let wide = if wide.bits() < ty.bits() { ty } else { wide };
            let record = self.carried(rival.cast(wide, signed));
            self.observe(record);
            taken.push((record, challenger.clone().cast(wide, signed)));
            rival = match wide.bits() > ty.bits() && ty.bits() <= 16 && !signed {
                true => record.get().with(Band, (1 << ty.bits()) - 1),
                false => record.get().cast(ty, signed).cast(wide, signed),
            };
        }
        let challenger = taken.first().map_or(challenger, |(_, value)| value.clone());
        let test = match self.dice.flip() {
            true => self.comparison(challenger, rival.clone()),
            false => self.comparison(rival.clone(), challenger),
        };
        let test = self.named(&mut out, test).get();
        let records = taken.len();
        for _ in 0..self.dice.range(1, 2) {
            let kept = self.dice.pick(&[self.counter, self.counter, ty]);
            let value = match self.dice.below(5) {
                0 => self.load(kept),
                1 => self.value(kept, 1),
                _ => self
                    .index_as(kept)
                    .with(Imul, self.dice.pick(&[1, 1, -3]))
                    .plus(self.slip()),
            };
            let first = self.invariant(kept);
            let var = self.carried(first);
            self.observe(var);
            taken.push((var, self.named(&mut out, value).get()));
        }
        if self.dice.percent(30) {
            let sets = taken.into_iter().map(|(var, value)| var.set(value));
            out.push(Stmt::when(test, sets.collect()));
            return out;
        }
        let is_inverted = self.dice.percent(25);
        for (i, (var, value)) in taken.into_iter().enumerate() {
            let old = if i < records {
                rival.clone()
            } else {
                var.get()
            };
            let (then, otherwise) = if is_inverted {
                (old, value)
            } else {
                (value, old)
            };
            out.push(var.set(test.clone().select(then, otherwise)));
        }
        out
    }
}
