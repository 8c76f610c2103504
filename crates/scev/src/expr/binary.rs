//! Minimum, maximum, division, remainder, shifts and bit counts.
//!
//! A division that can trap always stays a node, so that its expression says so.

use cranelift_codegen::ir::{Opcode, Type};

use super::{Expr, Exprs, Kind, Scaling};
use crate::int;

/// An operation that means what the CLIF instruction of the same name does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinOp {
    /// Signed minimum.
    Smin,
    /// Signed maximum.
    Smax,
    /// Unsigned minimum.
    Umin,
    /// Unsigned maximum.
    Umax,
    /// Unsigned quotient. A logical right shift by a constant is one too.
    Udiv,
    /// Unsigned remainder. A mask of low bits is one too, unless it keeps a whole narrower type.
    Urem,
    /// Signed quotient, rounded toward zero.
    Sdiv,
    /// Signed remainder, with the sign of the dividend.
    Srem,
    /// Left shift by a variable, masked amount. In a node it shifts 1: `x << n` is `x * (1 << n)`.
    Shl,
    /// Logical right shift by a variable, masked amount.
    Ushr,
    /// Arithmetic right shift by a masked amount.
    Sshr,
}

impl BinOp {
    const ALL: [Self; 11] = [
        Self::Smin,
        Self::Smax,
        Self::Umin,
        Self::Umax,
        Self::Udiv,
        Self::Urem,
        Self::Sdiv,
        Self::Srem,
        Self::Shl,
        Self::Ushr,
        Self::Sshr,
    ];

    /// The instruction that computes it.
    pub fn opcode(self) -> Opcode {
        match self {
            Self::Smin => Opcode::Smin,
            Self::Smax => Opcode::Smax,
            Self::Umin => Opcode::Umin,
            Self::Umax => Opcode::Umax,
            Self::Udiv => Opcode::Udiv,
            Self::Urem => Opcode::Urem,
            Self::Sdiv => Opcode::Sdiv,
            Self::Srem => Opcode::Srem,
            Self::Shl => Opcode::Ishl,
            Self::Ushr => Opcode::Ushr,
            Self::Sshr => Opcode::Sshr,
        }
    }

    /// The operation that `opcode` computes.
    pub fn from_opcode(opcode: Opcode) -> Option<Self> {
        Self::ALL.into_iter().find(|op| op.opcode() == opcode)
    }

    /// Whether it is a quotient or a remainder.
    pub fn is_division(self) -> bool {
        matches!(self, Self::Udiv | Self::Urem | Self::Sdiv | Self::Srem)
    }

    pub(crate) fn is_min_or_max(self) -> bool {
        matches!(self, Self::Smin | Self::Smax | Self::Umin | Self::Umax)
    }

    pub(crate) fn min(signed: bool) -> Self {
        if signed { Self::Smin } else { Self::Umin }
    }

    pub(crate) fn max(signed: bool) -> Self {
        if signed { Self::Smax } else { Self::Umax }
    }

    /// The result on sign-extended constants, or `None` for a trap.
    pub(crate) fn apply(self, ty: Type, a: i64, b: i64) -> Option<i64> {
        let (ua, ub) = (int::unsigned(ty, a), int::unsigned(ty, b));
        let amount = b as u32 & (ty.bits() - 1);
        let result = match self {
            Self::Smin => a.min(b),
            Self::Smax => a.max(b),
            Self::Umin => ua.min(ub) as i64,
            Self::Umax => ua.max(ub) as i64,
            Self::Udiv => ua.checked_div(ub)? as i64,
            Self::Urem => ua.checked_rem(ub)? as i64,
            Self::Sdiv => a.checked_div(b).filter(|&q| q <= int::smax(ty))?,
            Self::Srem => (b != 0).then(|| a.wrapping_rem(b))?,
            Self::Shl => a << amount,
            Self::Ushr => (ua >> amount) as i64,
            Self::Sshr => a >> amount,
        };
        Some(int::wrap(ty, result))
    }
}

impl Exprs {
    /// The signed minimum.
    pub fn smin(&mut self, a: Expr, b: Expr) -> Expr {
        self.binary(BinOp::Smin, a, b)
    }

    /// The signed maximum.
    pub fn smax(&mut self, a: Expr, b: Expr) -> Expr {
        self.binary(BinOp::Smax, a, b)
    }

    /// The unsigned minimum.
    pub fn umin(&mut self, a: Expr, b: Expr) -> Expr {
        self.binary(BinOp::Umin, a, b)
    }

    /// The unsigned maximum.
    pub fn umax(&mut self, a: Expr, b: Expr) -> Expr {
        self.binary(BinOp::Umax, a, b)
    }

    /// The unsigned quotient.
    pub fn udiv(&mut self, a: Expr, b: Expr) -> Expr {
        self.binary(BinOp::Udiv, a, b)
    }

    /// The unsigned remainder.
    pub fn urem(&mut self, a: Expr, b: Expr) -> Expr {
        self.binary(BinOp::Urem, a, b)
    }

    /// The signed quotient.
    pub fn sdiv(&mut self, a: Expr, b: Expr) -> Expr {
        self.binary(BinOp::Sdiv, a, b)
    }

    /// The signed remainder.
    pub fn srem(&mut self, a: Expr, b: Expr) -> Expr {
        self.binary(BinOp::Srem, a, b)
    }

    /// `op` of `a` and `b`. The amount of a shift may have any type.
    pub fn binary(&mut self, op: BinOp, a: Expr, b: Expr) -> Expr {
        let ty = self.ty(a);
        debug_assert!(self.ty(b) == ty || !(op.is_division() || op.is_min_or_max()));
        let b = self.resize(b, ty);
        let folded = match (self.as_const(a), self.as_const(b)) {
            (Some(x), Some(y)) => op.apply(ty, x, y).map(|c| self.constant(ty, c)),
            _ if op.is_min_or_max() => Some(self.min_or_max(op, a, b)),
            _ if let Some(scaled) = self.scale_start(op, a, b) => Some(scaled),
            (_, Some(c)) => self.by_constant(op, a, c),
            (x, None) if op == BinOp::Shl && x != Some(1) => {
                let one = self.constant(ty, 1);
                let power = self.plain(ty, Kind::Binary(op, one, b));
                Some(self.mul(a, power))
            }
            _ => None,
        };
        folded.unwrap_or_else(|| self.plain(ty, Kind::Binary(op, a, b)))
    }

    /// The number of leading zeros.
    pub fn clz(&mut self, e: Expr) -> Expr {
        let ty = self.ty(e);
        match self.as_const(e) {
            Some(c) => self.constant(ty, int::leading_zeros(ty, c).into()),
            None => self.plain(ty, Kind::Clz(e)),
        }
    }

    /// The number of trailing zeros.
    pub fn ctz(&mut self, e: Expr) -> Expr {
        let ty = self.ty(e);
        match self.as_const(e) {
            Some(c) => self.constant(ty, int::trailing_zeros(ty, c).into()),
            None => self.plain(ty, Kind::Ctz(e)),
        }
    }

    pub(crate) fn with_constant(&mut self, op: BinOp, a: Expr, c: i64) -> Expr {
        let c = self.constant(self.ty(a), c);
        self.binary(op, a, c)
    }

    /// Whether `op` itself can trap on these operands, judged by their structure.
    pub fn division_can_trap(&self, op: BinOp, a: Expr, b: Expr) -> bool {
        if !op.is_division() {
            return false;
        }
        let (nonzero, not_minus_one) = match self.kind(b) {
            Kind::Const(c) => (c != 0, c != -1),
            Kind::Binary(BinOp::Umax, _, floor) => {
                (self.as_const(floor).is_some_and(|c| c != 0), false)
            }
            Kind::Binary(BinOp::Smax, _, floor) => {
                let positive = self.as_const(floor).is_some_and(|c| c > 0);
                (positive, positive)
            }
            _ => (false, false),
        };
        let not_min = self.leading_zeros(a) > 0
            || self.as_const(a).is_some_and(|c| c != int::smin(self.ty(a)));
        !nonzero || (op == BinOp::Sdiv && !not_minus_one && !not_min)
    }

    fn min_or_max(&mut self, op: BinOp, a: Expr, b: Expr) -> Expr {
        let ty = self.ty(a);
        // Constants rank last.
        let (a, b) = if self.rank(a) <= self.rank(b) {
            (a, b)
        } else {
            (b, a)
        };
        let absorbs = |outer, inner| matches!(self.kind(outer), Kind::Binary(o, x, y) if o == op && (x == inner || y == inner));
        if a == b || absorbs(a, b) {
            return a;
        }
        if absorbs(b, a) {
            return b;
        }
        if let Some(c) = self.as_const(b) {
            // If the constant wins against both ends of what `a` can be, or loses, it always does.
            let ends = match (self.leading_zeros(a), op) {
                (0, BinOp::Smin | BinOp::Smax) => [int::smin(ty), int::smax(ty)],
                (0, _) => [0, -1],
                (zeros, _) => [0, int::smax(ty) >> (zeros - 1)],
            };
            if ends.iter().all(|&end| op.apply(ty, end, c) == Some(c)) {
                return b;
            }
            if ends.iter().all(|&end| op.apply(ty, end, c) == Some(end)) {
                return a;
            }
            if let Kind::Binary(inner, x, d) = self.kind(a)
                && inner == op
                && self.as_const(d).is_some()
            {
                let tighter = self.binary(op, b, d);
                return self.binary(op, x, tighter);
            }
        }
        self.plain(ty, Kind::Binary(op, a, b))
    }

    /// Divisions that round down commute, so a further one can be applied to a geometric
    /// sequence's start. That keeps `x >> 1` a recurrence when `x` is one.
    fn scale_start(&mut self, op: BinOp, a: Expr, b: Expr) -> Option<Expr> {
        let Kind::Geometric {
            op: scaling,
            start,
            by,
            times,
        } = self.kind(a)
        else {
            return None;
        };
        let commutes = match scaling {
            Scaling::Udiv | Scaling::Ushr => matches!(op, BinOp::Udiv | BinOp::Ushr),
            Scaling::Sshr => op == BinOp::Sshr,
            Scaling::Mul => false,
        };
        let is_step = b == by || self.as_const(b).is_some();
        (commutes && is_step && !self.is_oversized(a) && !self.division_can_trap(op, a, b)).then(
            || {
                let start = self.binary(op, start, b);
                self.geometric(scaling, start, by, times)
            },
        )
    }

    fn by_constant(&mut self, op: BinOp, a: Expr, c: i64) -> Option<Expr> {
        let ty = self.ty(a);
        let amount = c as u32 & (ty.bits() - 1);
        match (op, c) {
            (BinOp::Shl, _) => Some(self.scale(a, 1 << amount)),
            (BinOp::Ushr, _) => Some(self.with_constant(BinOp::Udiv, a, 1 << amount)),
            (BinOp::Sshr, _) => Some(self.sshr_by(a, amount)),
            (_, 0) => None,
            (BinOp::Udiv | BinOp::Sdiv, 1) => Some(a),
            (BinOp::Urem | BinOp::Srem, 1) | (BinOp::Srem, -1) => Some(self.constant(ty, 0)),
            (BinOp::Sdiv, 2..) if self.leading_zeros(a) > 0 => {
                Some(self.with_constant(BinOp::Udiv, a, c))
            }
            (BinOp::Srem, 2..) if self.leading_zeros(a) > 0 => {
                Some(self.with_constant(BinOp::Urem, a, c))
            }
            (BinOp::Udiv, _) => self.udiv_by(a, int::unsigned(ty, c)),
            (BinOp::Urem, _) => match int::exact_log2(ty, c) {
                Some(k) => Some(self.keep_low_bits(a, k)),
                None => (self.structural_max(a) < int::unsigned(ty, c)).then_some(a),
            },
            _ => None,
        }
    }

    fn udiv_by(&mut self, a: Expr, divisor: u64) -> Option<Expr> {
        let ty = self.ty(a);
        if self.structural_max(a) < divisor {
            return Some(self.constant(ty, 0));
        }
        if let Kind::Binary(BinOp::Udiv, x, inner) = self.kind(a)
            && let Some(inner @ 1..) = self.as_unsigned(inner)
        {
            return Some(
                match inner
                    .checked_mul(divisor)
                    .filter(|&both| both <= int::umax(ty))
                {
                    Some(both) => self.with_constant(BinOp::Udiv, x, both as i64),
                    None => self.constant(ty, 0),
                },
            );
        }
        // The product has lost its high bits, and only a power of two says which.
        let k = int::exact_log2(ty, divisor as i64)?;
        let x = self.without_twos(a, k)?;
        Some(self.keep_low_bits(x, ty.bits() - k))
    }

    fn sshr_by(&mut self, mut a: Expr, mut amount: u32) -> Expr {
        let ty = self.ty(a);
        if amount == 0 {
            return a;
        }
        if self.leading_zeros(a) > 0 {
            return self.with_constant(BinOp::Udiv, a, 1 << amount);
        }
        if let Some(narrow) = Type::int((ty.bits() - amount) as u16)
            && let Some(x) = self.without_twos(a, amount)
        {
            let low = self.trunc(x, narrow);
            return self.sext(low, ty);
        }
        if let Kind::Binary(BinOp::Sshr, x, inner) = self.kind(a)
            && let Some(inner) = self.as_const(inner)
        {
            (a, amount) = (x, (amount + inner as u32).min(ty.bits() - 1));
        }
        let amount = self.constant(ty, amount.into());
        self.plain(ty, Kind::Binary(BinOp::Sshr, a, amount))
    }

    /// An unsigned upper bound from the structure of `e`.
    pub(super) fn structural_max(&self, e: Expr) -> u64 {
        let by_zeros = || {
            int::umax(self.ty(e))
                .checked_shr(self.leading_zeros(e))
                .unwrap_or(0)
        };
        self.as_unsigned(e).unwrap_or_else(by_zeros)
    }
}
