//! The meaning of integer instructions as expressions.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{InstructionData, Opcode, Type};
use smallvec::SmallVec;

use super::{BinOp, Cond, Expr, Exprs, constant};
use crate::int;

impl Exprs {
    /// Whether [`instruction`](Self::instruction) can ever give this opcode an expression.
    pub fn understands(opcode: Opcode) -> bool {
        constant::is_foldable(opcode)
    }

    /// The first result, of type `ty`, of the instruction `data` on the operands `args`.
    ///
    /// `None` if it is no expression (a load, most `bxor`s, any `select_spectre_guard`), would be
    /// oversized, or has constant operands on which it traps. For a division and for
    /// `uadd_overflow_trap` this is the result when there is no trap;
    /// [`trap_condition`](Self::trap_condition) says when there is one.
    pub fn instruction(&mut self, data: &InstructionData, ty: Type, args: &[Expr]) -> Option<Expr> {
        use Opcode::*;
        if !int::is_word(ty) {
            return None;
        }
        let constants: Option<SmallVec<[i64; 3]>> =
            args.iter().map(|&arg| self.as_const(arg)).collect();
        if let Some(constants) = constants {
            let from = args.first().map_or(ty, |&arg| self.ty(arg));
            return constant::result(data, ty, from, &constants).map(|c| self.constant(ty, c));
        }
        let e = match (data.opcode(), args) {
            (Iadd | UaddOverflow | SaddOverflow | UaddOverflowTrap, &[a, b]) => self.add(a, b),
            (Isub | UsubOverflow | SsubOverflow, &[a, b]) => self.sub(a, b),
            (Imul | UmulOverflow | SmulOverflow, &[a, b]) => self.mul(a, b),
            (Uextend, &[a]) => self.zext(a, ty),
            (Sextend, &[a]) => self.sext(a, ty),
            (Ireduce, &[a]) => self.trunc(a, ty),
            (Ineg, &[a]) => self.neg(a),
            (Bnot, &[a]) => self.not(a),
            (Clz, &[a]) => self.clz(a),
            (Ctz, &[a]) => self.ctz(a),
            (Iabs, &[a]) => {
                let negated = self.neg(a);
                self.smax(a, negated)
            }
            (Bmask, &[a]) => {
                let (cond, ones, zero) =
                    (self.truth(a), self.constant(ty, -1), self.constant(ty, 0));
                self.select(cond, ones, zero)
            }
            (Icmp, &[a, b]) => self.boolean(ty, Cond::new(data.cond_code()?, a, b)),
            (Select, &[c, a, b]) => {
                let cond = self.truth(c);
                self.select(cond, a, b)
            }
            (opcode @ (Band | Bor | Bxor), &[a, b]) if self.as_const(a).is_some() => {
                self.bitwise(opcode, b, a)?
            }
            (opcode @ (Band | Bor | Bxor), &[a, b]) => self.bitwise(opcode, a, b)?,
            (opcode, &[a, b]) => self.binary(BinOp::from_opcode(opcode)?, a, b),
            _ => return None,
        };
        (!self.is_oversized(e)).then_some(e)
    }

    /// When the addition, subtraction or multiplication `opcode` overflows: the second result
    /// of `uadd_overflow` and its kin, and the trap of `uadd_overflow_trap`.
    pub fn overflow_condition(&mut self, opcode: Opcode, a: Expr, b: Expr) -> Option<Cond> {
        use Opcode::*;
        let ty = self.ty(a);
        let commutes = !matches!(opcode, UsubOverflow | SsubOverflow);
        // What varies goes on the left, alone, where a trip count can be read from it.
        let swap = self.as_const(a).is_some() || (self.has_iteration(b) && !self.has_iteration(a));
        let (a, b) = if commutes && swap { (b, a) } else { (a, b) };
        Some(match opcode {
            UaddOverflow | UaddOverflowTrap => {
                Cond::new(IntCC::UnsignedGreaterThan, a, self.not(b))
            }
            UsubOverflow => Cond::new(IntCC::UnsignedLessThan, a, b),
            UmulOverflow => {
                let (max, divisor) = (self.constant(ty, -1), self.with_constant(BinOp::Umax, b, 1));
                Cond::new(IntCC::UnsignedGreaterThan, a, self.udiv(max, divisor))
            }
            SaddOverflow | SsubOverflow => {
                let sign = if commutes { -1 } else { 1 };
                let top = self.sum(ty, int::smax(ty), [(sign, b)]);
                let bottom = self.offset(top, 1);
                let above = self.boolean(I8, Cond::new(IntCC::SignedGreaterThan, a, top));
                let below = self.boolean(I8, Cond::new(IntCC::SignedLessThan, a, bottom));
                let negative = Cond::new(IntCC::SignedLessThan, b, self.constant(ty, 0));
                let flag = self.select(negative.with_outcome(commutes), below, above);
                self.truth(flag)
            }
            SmulOverflow => {
                let wide = ty.double_width().filter(|&wide| int::is_word(wide))?;
                let (wide_a, wide_b, product) =
                    (self.sext(a, wide), self.sext(b, wide), self.mul(a, b));
                Cond::new(
                    IntCC::NotEqual,
                    self.mul(wide_a, wide_b),
                    self.sext(product, wide),
                )
            }
            _ => return None,
        })
    }

    /// When a `trapz`, `trapnz`, `uadd_overflow_trap` or division traps on the operands `args`.
    pub fn trap_condition(&mut self, opcode: Opcode, args: &[Expr]) -> Option<Cond> {
        match (opcode, args) {
            (Opcode::Trapnz, &[x]) => Some(self.truth(x)),
            (Opcode::Trapz, &[x]) | (Opcode::Udiv | Opcode::Urem | Opcode::Srem, &[_, x]) => {
                Some(self.truth(x).negated())
            }
            (Opcode::UaddOverflowTrap, &[a, b]) => self.overflow_condition(opcode, a, b),
            (Opcode::Sdiv, &[a, b]) => {
                let ty = self.ty(a);
                let (min, minus_one) = (self.constant(ty, int::smin(ty)), self.constant(ty, -1));
                let is_min = self.boolean(I8, Cond::new(IntCC::Equal, a, min));
                let is_zero = self.truth(b).negated();
                let (yes, no) = (self.constant(I8, 1), self.constant(I8, 0));
                let overflows = self.select(Cond::new(IntCC::Equal, b, minus_one), is_min, no);
                let traps = self.select(is_zero, yes, overflows);
                Some(self.truth(traps))
            }
            _ => None,
        }
    }

    /// `band`, `bor` or `bxor`, with any constant in `b`.
    fn bitwise(&mut self, opcode: Opcode, a: Expr, b: Expr) -> Option<Expr> {
        let ty = self.ty(a);
        let below = |low, high| self.leading_zeros(low) + self.trailing_zeros(high) >= ty.bits();
        let disjoint = below(a, b) || below(b, a);
        let booleans = self.structural_max(a) <= 1 && self.structural_max(b) <= 1;
        Some(match (opcode, self.as_const(b)) {
            (Opcode::Band, _) if disjoint => self.constant(ty, 0),
            (_, _) if disjoint => self.add(a, b),
            (Opcode::Bxor, _) if a == b => self.constant(ty, 0),
            (_, _) if a == b => a,
            (Opcode::Band, Some(mask)) => self.masked(a, mask)?,
            (Opcode::Bor, Some(-1)) => b,
            (Opcode::Bxor, Some(-1)) => self.not(a),
            (Opcode::Bxor, Some(c)) if c == int::smin(ty) => self.add(a, b),
            (Opcode::Bxor, _) if booleans => self.boolean(ty, Cond::new(IntCC::NotEqual, a, b)),
            // Flipping every bit that can be set subtracts from the mask.
            (Opcode::Bxor, Some(c))
                if c & c.wrapping_add(1) == 0 && self.structural_max(a) <= c as u64 =>
            {
                self.sub(b, a)
            }
            (Opcode::Band, _) if booleans => {
                let (cond, zero) = (self.truth(a), self.constant(ty, 0));
                self.select(cond, b, zero)
            }
            (Opcode::Bor, _) if booleans => {
                let (cond, one) = (self.truth(a), self.constant(ty, 1));
                self.select(cond, one, b)
            }
            _ => return None,
        })
    }

    /// `a & mask`, if the mask is one run of ones where `a` can have any.
    fn masked(&mut self, a: Expr, mask: i64) -> Option<Expr> {
        let mask = int::unsigned(self.ty(a), mask) & self.structural_max(a);
        let (low, high) = (mask.trailing_zeros(), mask.checked_ilog2()? + 1);
        if mask.count_ones() != high - low {
            return None;
        }
        let kept = self.keep_low_bits(a, high);
        if self.trailing_zeros(kept) >= low {
            return Some(kept);
        }
        let quotient = self.with_constant(BinOp::Udiv, kept, 1 << low);
        Some(self.scale(quotient, 1 << low))
    }
}
