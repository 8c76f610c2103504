//! Expansion of everything but sums and products.

use super::emit::{Expansion, unsigned};
use super::poly::Poly;
use clif_scev::{BinOp, Cond, Expr, Kind, Scaling};
use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{Opcode, Type, Value};

impl Expansion<'_, '_> {
    /// Like [`value`](Self::value), for an expression of any depth.
    pub fn any_value(&mut self, e: Expr) -> Option<Value> {
        if !self.exprs.is_oversized(e) {
            return self.value(e);
        }
        // Operands first, so that the recursion meets only known or shallow expressions.
        let mut pending = vec![(e, false)];
        while let Some((part, operands_done)) = pending.pop() {
            if operands_done {
                self.value(part)?;
            } else if self.exprs.is_oversized(part) && self.known.value(part).is_none() {
                pending.push((part, true));
                pending.extend(self.exprs.operands(part).map(|operand| (operand, false)));
            }
        }
        self.value(e)
    }

    /// `None` if a leaf is missing.
    fn value(&mut self, e: Expr) -> Option<Value> {
        if let Some(value) = self.at_hand(e) {
            return Some(value);
        }
        if let Some(c) = self.exprs.as_const(e) {
            return Some(self.constant(self.exprs.ty(e), c));
        }
        // Even a lone atom may be a constant away from something known.
        let value = self.polynomial(Poly::of(self.exprs, e))?;
        self.known.add_value(e, value);
        Some(value)
    }

    /// The value of `e`, if it takes no instruction.
    pub fn at_hand(&self, e: Expr) -> Option<Value> {
        self.known.value(e).or_else(|| match self.exprs.kind(e) {
            Kind::Value(value) if (self.available)(value) => Some(value),
            _ => None,
        })
    }

    /// A factor of a term, from its operands.
    pub fn atom(&mut self, e: Expr) -> Option<Value> {
        if let Some(value) = self.at_hand(e) {
            return Some(value);
        }
        let ty = self.exprs.ty(e);
        let value = match self.exprs.kind(e) {
            Kind::Value(_) | Kind::Symbol(_) | Kind::Iteration(_) => None,
            Kind::Const(_) | Kind::Sum { .. } | Kind::Product(_) => return self.value(e),
            Kind::Zext(x) => self.applied(Opcode::Uextend, ty, x),
            Kind::Sext(x) => self.applied(Opcode::Sextend, ty, x),
            Kind::Trunc(x) => self.applied(Opcode::Ireduce, ty, x),
            Kind::Clz(x) => self.applied(Opcode::Clz, ty, x),
            Kind::Ctz(x) => self.applied(Opcode::Ctz, ty, x),
            Kind::Binary(op, a, b) => self.operator(op, a, b),
            Kind::Select {
                cond,
                then,
                otherwise,
            } => self.choice(cond, then, otherwise),
            Kind::Choose(n, k) => self.binomial(n, k),
            Kind::Geometric {
                op,
                start,
                by,
                times,
            } => self.geometric(op, start, by, times),
        }?;
        self.known.add_value(e, value);
        Some(value)
    }

    /// `value * factor`.
    pub fn times_atom(&mut self, value: Value, factor: Expr) -> Option<Value> {
        let (opcode, operand) = match self.exprs.kind(factor) {
            Kind::Binary(BinOp::Shl, _, amount) => (Opcode::Ishl, self.value(amount)?),
            _ => (Opcode::Imul, self.atom(factor)?),
        };
        Some(self.binary(opcode, self.exprs.ty(factor), value, operand))
    }

    /// The `x` and `mask` for which `scale * atom` is `x & mask`, if `atom` divides by `scale`.
    pub fn as_mask(&self, scale: i64, atom: Expr) -> Option<(Expr, i64)> {
        let power_of_two = |e| self.exprs.as_unsigned(e).filter(|c| c.is_power_of_two());
        let Kind::Binary(BinOp::Udiv, x, divisor) = self.exprs.kind(atom) else {
            return None;
        };
        if power_of_two(divisor)? != unsigned(self.exprs.ty(atom), scale) {
            return None;
        }
        Some(match self.exprs.kind(x) {
            Kind::Binary(BinOp::Urem, y, modulus) if let Some(m) = power_of_two(modulus) => {
                (y, (m - 1) as i64 & scale.wrapping_neg())
            }
            _ => (x, scale.wrapping_neg()),
        })
    }

    pub fn masked(&mut self, x: Expr, mask: i64) -> Option<Value> {
        let value = self.value(x)?;
        Some(self.by_constant(Opcode::Band, self.exprs.ty(x), value, mask))
    }

    /// `base` to the power `exponent`, which is not zero.
    pub fn power(&mut self, ty: Type, base: Value, exponent: u64) -> Value {
        (0..exponent.ilog2()).rev().fold(base, |power, bit| {
            let square = self.binary(Opcode::Imul, ty, power, power);
            match exponent >> bit & 1 {
                0 => square,
                _ => self.binary(Opcode::Imul, ty, square, base),
            }
        })
    }

    fn applied(&mut self, opcode: Opcode, ty: Type, x: Expr) -> Option<Value> {
        let arg = self.value(x)?;
        Some(self.unary(opcode, ty, arg))
    }

    fn operator(&mut self, op: BinOp, a: Expr, b: Expr) -> Option<Value> {
        let (ty, can_trap) = (self.exprs.ty(a), self.exprs.division_can_trap(op, a, b));
        let left = self.value(a)?;
        if let Some(c) = self.exprs.as_const(b).filter(|_| !can_trap) {
            return Some(self.by_constant(op.opcode(), ty, left, c));
        }
        let mut right = self.value(b)?;
        if can_trap {
            let divisor = right;
            right = self.by_constant(Opcode::Umax, ty, divisor, 1);
            if op == BinOp::Sdiv {
                // Zero only for the most negative number over -1.
                let not_min = self.by_constant(Opcode::Bxor, ty, left, 1 << (ty.bits() - 1));
                let not_minus_one = self.unary(Opcode::Bnot, ty, divisor);
                let fits = self.binary(Opcode::Bor, ty, not_min, not_minus_one);
                let one = self.constant(ty, 1);
                right = self.select(ty, fits, right, one);
            }
        }
        Some(self.binary(op.opcode(), ty, left, right))
    }

    fn choice(&mut self, cond: Cond, then: Expr, otherwise: Expr) -> Option<Value> {
        let ty = self.exprs.ty(then);
        let (cond, then, otherwise) = match self.exprs.as_const(then) {
            Some(0) => (cond.negated(), otherwise, then),
            _ => (cond, then, otherwise),
        };
        let (lhs, rhs) = (self.value(cond.lhs)?, self.value(cond.rhs)?);
        let test = self.compare(cond.cc, self.exprs.ty(cond.lhs), lhs, rhs);
        Some(match [then, otherwise].map(|e| self.exprs.as_const(e)) {
            [Some(1), Some(0)] if ty == I8 => test,
            [Some(1), Some(0)] => self.unary(Opcode::Uextend, ty, test),
            _ => {
                let (then, otherwise) = (self.value(then)?, self.value(otherwise)?);
                self.select(ty, test, then, otherwise)
            }
        })
    }

    fn binomial(&mut self, n: Expr, k: u32) -> Option<Value> {
        // The factors are written over `n`'s terms, and find its value among the known parts.
        self.value(n)?;
        let (ty, (scale, factors)) = (self.exprs.ty(n), self.exprs.choose_factors(n, k));
        let (&first, others) = factors.split_first()?;
        let mut product = self.any_value(first)?;
        for &factor in others {
            let factor = self.any_value(factor)?;
            product = self.binary(Opcode::Imul, ty, product, factor);
        }
        Some(self.by_constant(Opcode::Imul, ty, product, scale))
    }

    /// Takes 2^j steps at once for each bit j that is set in `times`.
    fn geometric(&mut self, op: Scaling, start: Expr, by: Expr, mut times: Expr) -> Option<Value> {
        let (ty, counter) = (self.exprs.ty(start), self.exprs.ty(times));
        if let (Scaling::Mul, Some(times @ 1..)) = (op, self.exprs.as_unsigned(times)) {
            let base = self.value(by)?;
            return Some(self.power(ty, base, times));
        }
        if op != Scaling::Mul {
            // Each step that changes anything drops a bit.
            let enough = self.exprs.constant(counter, ty.bits().into());
            times = self.exprs.umin(times, enough);
        }
        let (mut result, count) = (self.value(start)?, self.value(times)?);
        let (mut stride, mut divisor) = (self.value(by)?, self.exprs.as_unsigned(by));
        for bit in 0..counter.bits() - self.exprs.leading_zeros(times) {
            let stepped = match (op, divisor) {
                (Scaling::Mul, _) => {
                    if bit > 0 {
                        stride = self.binary(Opcode::Imul, ty, stride, stride);
                    }
                    self.binary(Opcode::Imul, ty, result, stride)
                }
                (Scaling::Udiv, Some(d)) => self.by_constant(Opcode::Udiv, ty, result, d as i64),
                (Scaling::Udiv, None) => self.constant(ty, 0),
                (Scaling::Ushr, _) => self.shifted(Opcode::Ushr, ty, result, stride, 1 << bit),
                (Scaling::Sshr, _) => self.shifted(Opcode::Sshr, ty, result, stride, 1 << bit),
            };
            divisor = divisor.and_then(|d| d.checked_mul(d).filter(|&d| d <= unsigned(ty, -1)));
            let is_set = self.by_constant(Opcode::Band, counter, count, 1 << bit);
            result = self.select(ty, is_set, stepped, result);
        }
        Some(result)
    }

    fn shifted(&mut self, opcode: Opcode, ty: Type, x: Value, by: Value, times: u32) -> Value {
        (0..times).fold(x, |x, _| self.binary(opcode, ty, x, by))
    }
}
