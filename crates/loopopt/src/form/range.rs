//! Intervals for nodes and for the form's expressions.

use super::{Affine, Form, Imm, Op, is_word};
use clif_scev::{Expr, Kind};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, Type};

/// The integers from `lo` to `hi`. Arithmetic saturates far beyond 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Range {
    pub lo: i128,
    pub hi: i128,
}

impl Range {
    pub fn new(lo: impl Into<i128>, hi: impl Into<i128>) -> Range {
        Range {
            lo: lo.into(),
            hi: hi.into(),
        }
    }

    pub fn signed(bits: u32) -> Range {
        Range::new(-(1i128 << (bits - 1)), (1i128 << (bits - 1)) - 1)
    }

    pub fn unsigned(bits: u32) -> Range {
        Range::new(0, (1i128 << bits) - 1)
    }

    /// Every value of `ty`, read as signed.
    pub fn of(ty: Type) -> Range {
        Range::signed(if is_word(ty) { ty.bits() } else { 127 })
    }

    pub fn within(self, other: Range) -> bool {
        other.lo <= self.lo && self.hi <= other.hi
    }

    pub fn meet(self, other: Range) -> Range {
        Range::new(self.lo.max(other.lo), self.hi.min(other.hi))
    }

    pub fn hull(self, other: Range) -> Range {
        Range::new(self.lo.min(other.lo), self.hi.max(other.hi))
    }

    pub fn add(self, other: Range) -> Range {
        Range::new(
            self.lo.saturating_add(other.lo),
            self.hi.saturating_add(other.hi),
        )
    }

    pub fn scale(self, factor: i64) -> Range {
        match factor {
            1 => self,
            _ => Range::new(factor, factor).mul(self),
        }
    }

    pub fn mul(self, other: Range) -> Range {
        // The usual case cannot saturate, and takes one instruction.
        let times = |a: i128, b: i128| match (i64::try_from(a), i64::try_from(b)) {
            (Ok(a), Ok(b)) => i128::from(a) * i128::from(b),
            _ => a.saturating_mul(b),
        };
        let row = |a: i128| {
            let (p, q) = (times(a, other.lo), times(a, other.hi));
            Range::new(p.min(q), p.max(q))
        };
        if self.lo == self.hi {
            row(self.lo)
        } else {
            row(self.lo).hull(row(self.hi))
        }
    }

    fn neg(self) -> Range {
        Range::new(-self.hi, -self.lo)
    }

    /// The signed readings of these integers once they are cut to `ty`.
    pub fn wrap(self, ty: Type) -> Range {
        if self.within(Range::of(ty)) {
            self
        } else {
            Range::of(ty)
        }
    }

    /// The unsigned readings of these values of `ty`.
    pub fn as_unsigned(self, ty: Type) -> Range {
        let modulus = 1i128 << ty.bits();
        match (self.lo < 0, self.hi < 0) {
            (false, _) => self,
            (true, true) => self.add(Range::new(modulus, modulus)),
            (true, false) => Range::unsigned(ty.bits()),
        }
    }
}

impl Form {
    /// The range of the polynomial `e` over the integers, with each atom read as signed.
    /// `assumed` may know more about an atom.
    pub fn polynomial_range(&self, e: Expr, assumed: &impl Fn(Expr) -> Option<Range>) -> Range {
        self.sum_range(self.exprs.constant_term(e), self.exprs.terms(e), assumed)
    }

    /// The same for a polynomial that is given by its terms.
    pub fn sum_range(
        &self,
        constant: i64,
        terms: impl Iterator<Item = (i64, Expr)>,
        assumed: &impl Fn(Expr) -> Option<Range>,
    ) -> Range {
        let range = |atom| assumed(atom).unwrap_or_else(|| self.atom_range(atom));
        let mut sum = Range::new(constant, constant);
        for (coefficient, monomial) in terms {
            sum = sum.add(match self.exprs.kind(monomial) {
                Kind::Product(atoms) => atoms
                    .iter()
                    .map(|&atom| range(atom))
                    .fold(Range::new(coefficient, coefficient), Range::mul),
                _ => range(monomial).scale(coefficient),
            });
        }
        sum
    }

    /// The factors of a monomial.
    pub fn atoms(&self, monomial: Expr) -> impl Iterator<Item = Expr> {
        let (factors, itself) = match self.exprs.kind(monomial) {
            Kind::Product(factors) => (factors, None),
            _ => (&[][..], Some(monomial)),
        };
        factors.iter().copied().chain(itself)
    }

    pub fn atom_range(&self, atom: Expr) -> Range {
        let ty = self.exprs.ty(atom);
        match self.exprs.kind(atom) {
            Kind::Zext(x) => self.expr_range(x).as_unsigned(self.exprs.ty(x)),
            Kind::Sext(x) | Kind::Trunc(x) => self.expr_range(x).wrap(ty),
            _ => self
                .symbol_node(atom)
                .map_or(Range::of(ty), |node| self.range(node)),
        }
    }

    fn expr_range(&self, e: Expr) -> Range {
        self.polynomial_range(e, &|_| None).wrap(self.exprs.ty(e))
    }

    pub(super) fn affine_range(&self, a: &Affine) -> Range {
        if a.is_invariant() {
            self.expr_range(a.base)
        } else {
            Range::of(self.exprs.ty(a.base))
        }
    }

    pub(super) fn op_range(&self, op: &Op, ty: Type) -> Range {
        use Opcode::*;
        let all = Range::of(ty);
        if !is_word(ty) {
            return all;
        }
        let r = |i: usize| self.range(op.args[i]);
        let u = |i: usize| r(i).as_unsigned(self.ty(op.args[i]));
        let shift = || {
            self.as_const(op.args[1])
                .map(|c| c as u32 & (ty.bits() - 1))
        };
        let ones = |r: Range| Range::unsigned(128 - r.hi.leading_zeros());
        let range = match op.opcode {
            Icmp | Fcmp | VanyTrue | VallTrue => Range::new(0, 1),
            UaddOverflow | SaddOverflow | UsubOverflow | SsubOverflow | UmulOverflow
            | SmulOverflow
                if op.imm == Imm::Nth(1) =>
            {
                Range::new(0, 1)
            }
            Bmask => Range::new(-1, 0),
            Uextend => u(0),
            Sextend | Ireduce => r(0),
            Iadd => self.blend_range(op).unwrap_or_else(|| r(0).add(r(1))),
            Isub => r(0).add(r(1).neg()),
            Imul => r(0).mul(r(1)),
            Ineg => r(0).neg(),
            Iabs => Range::new(0, r(0).hull(r(0).neg()).hi),
            Band => Range::new(0, u(0).hi.min(u(1).hi)),
            Bor | Bxor => ones(u(0).hull(u(1))),
            Ishl => shift().map_or(all, |c| r(0).mul(Range::new(1i128 << c, 1i128 << c))),
            Ushr => shift().map_or(Range::new(0, u(0).hi), |c| {
                Range::new(u(0).lo >> c, u(0).hi >> c)
            }),
            Sshr => shift().map_or(r(0).hull(Range::new(-1, 0)), |c| {
                Range::new(r(0).lo >> c, r(0).hi >> c)
            }),
            Smin => Range::new(r(0).lo.min(r(1).lo), r(0).hi.min(r(1).hi)),
            Smax => Range::new(r(0).lo.max(r(1).lo), r(0).hi.max(r(1).hi)),
            Umin => Range::new(u(0).lo.min(u(1).lo), u(0).hi.min(u(1).hi)),
            Umax => Range::new(u(0).lo.max(u(1).lo), u(0).hi.max(u(1).hi)),
            Udiv => Range::new(0, u(0).hi / u(1).lo.max(1)),
            Urem => Range::new(0, u(0).hi.min((u(1).hi - 1).max(0))),
            Sdiv if r(1).lo > 0 => Range::new(r(0).lo.min(0) / r(1).lo, r(0).hi.max(0) / r(1).lo),
            Popcnt | Clz | Ctz => Range::new(0, ty.bits()),
            Select => r(1).hull(r(2)),
            _ => all,
        };
        range.wrap(ty)
    }

    /// The range of `p * w + q * (whole - w)`, which is half of what its terms' ranges allow.
    fn blend_range(&self, sum: &Op) -> Option<Range> {
        let [a, b] = self.args_of(sum.args[0], Opcode::Imul)?;
        let [c, d] = self.args_of(sum.args[1], Opcode::Imul)?;
        let blend = |[p, weight]: [super::Node; 2], [q, rest]: [super::Node; 2]| {
            let whole = match self.args_of(rest, Opcode::Isub) {
                Some([whole, w]) => self.as_const(whole).filter(|_| w == weight)?,
                None => self
                    .as_const(self.other_arg(rest, Opcode::Bxor, weight)?)
                    .filter(|ones| ones & ones.wrapping_add(1) == 0)?,
            };
            let is_share = self.range(weight).within(Range::new(0, whole));
            is_share.then(|| self.range(p).hull(self.range(q)).scale(whole))
        };
        let mut pairs = [[a, b], [b, a]]
            .into_iter()
            .flat_map(|x| [(x, [c, d]), (x, [d, c])]);
        pairs.find_map(|(x, y)| blend(x, y).or_else(|| blend(y, x)))
    }

    /// The outcome of a comparison, if the ranges settle it.
    pub(super) fn decide(&self, cc: IntCC, a: super::Node, b: super::Node) -> Option<bool> {
        use cranelift_codegen::ir::condcodes::CondCode;
        let (mut x, mut y) = (self.range(a), self.range(b));
        if cc.unsigned() == cc && !matches!(cc, IntCC::Equal | IntCC::NotEqual) {
            (x, y) = (x.as_unsigned(self.ty(a)), y.as_unsigned(self.ty(b)));
        }
        let holds = |cc: IntCC| match cc.unsigned() {
            IntCC::UnsignedLessThan => x.hi < y.lo,
            IntCC::UnsignedLessThanOrEqual => x.hi <= y.lo,
            IntCC::UnsignedGreaterThan => x.lo > y.hi,
            IntCC::UnsignedGreaterThanOrEqual => x.lo >= y.hi,
            IntCC::NotEqual => x.hi < y.lo || x.lo > y.hi,
            _ => a == b,
        };
        holds(cc)
            .then_some(true)
            .or_else(|| holds(cc.complement()).then_some(false))
    }
}
