//! From wrapping integers and their comparisons to conditions over the integers.

use super::Guard;
use super::exact::SUM_BITS;
use crate::form::{Affine, Form, Node, Range};
use clif_scev::{Expr, Exprs};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Opcode, Type, types};
use smallvec::SmallVec;

/// Starts that are at most this far apart share one extension, so that they stay a constant apart.
const ANCHOR_REACH: u64 = 1 << 12;

/// `rest + offset` was extended as a whole, and gave `wide`.
#[derive(Clone)]
pub(super) struct Anchor {
    rest: Expr,
    signed: bool,
    offset: i64,
    wide: Expr,
}

fn extend(x: &mut Exprs, e: Expr, signed: bool) -> Expr {
    if signed {
        x.sext(e, types::I64)
    } else {
        x.zext(e, types::I64)
    }
}

/// The values of `ty`, as far as the guard can compute with them.
fn limits(ty: Type, signed: bool) -> Range {
    let bits = ty.bits().min(SUM_BITS - 1);
    if signed {
        Range::signed(bits)
    } else {
        Range::unsigned(bits)
    }
}

impl Guard {
    /// An `i64` that equals `a`, read as signed or unsigned, on every iteration.
    ///
    /// Any polynomial that is congruent to `a` will do, because the guard then requires it to stay
    /// in the range of the type. The choice only decides how often the guard passes.
    pub fn widen(&mut self, form: &mut Form, a: &Affine, signed: bool) -> Option<Affine> {
        let ty = form.exprs.ty(a.base);
        if ty.bits() < 32 && a.is_invariant() {
            return Some(Affine::invariant(extend(&mut form.exprs, a.base, signed)));
        }
        let wide = if ty == types::I64 {
            a.clone()
        } else {
            self.representative(form, a, signed)
        };
        if signed && ty == types::I64 && !a.is_invariant() {
            self.allow_negative(form, wide.base);
        }
        let mut bounded = |e| {
            self.fit(form, e)
                .filter(|r| r.within(Range::signed(SUM_BITS - 2)))
        };
        let mut steps = Range::new(0, 0);
        for &(_, stride) in &wide.strides {
            steps = steps.hull(bounded(stride)?);
        }
        let (start, limits) = (bounded(wide.base)?, limits(ty, signed));
        if start.lo < limits.lo || steps.lo < 0 {
            self.require_at_least(form, &wide, limits.lo);
        }
        if start.hi > limits.hi || steps.hi > 0 {
            self.require_at_most(form, &wide, limits.hi);
        }
        Some(wide)
    }

    fn require_at_least(&mut self, form: &mut Form, wide: &Affine, least: i128) {
        let above = wide.offset(&mut form.exprs, -least as i64);
        self.require(form, above);
    }

    fn require_at_most(&mut self, form: &mut Form, wide: &Affine, most: i128) {
        let x = &mut form.exprs;
        let below = wide.subtracted_from(x, most as i64);
        self.require(form, below);
    }

    /// An `i64` whose low bits are `a`.
    fn representative(&mut self, form: &mut Form, a: &Affine, signed: bool) -> Affine {
        let x = &mut form.exprs;
        // Row lengths are extended one by one, in the strides and in the base alike, so that
        // `(i + 1) * n` stays one stride from `i * n`.
        let terms = a.strides.iter().flat_map(|s| x.terms(s.1));
        let lengths: SmallVec<[Expr; 4]> = terms.map(|term| term.1).collect();
        // The narrow rest of `e`, and its wide multiples of the lengths.
        let split = |x: &mut Exprs, e: Expr| {
            let terms: SmallVec<[_; 4]> = x
                .terms(e)
                .filter(|term| lengths.contains(&term.1))
                .collect();
            terms.into_iter().fold(
                (e, x.constant(types::I64, 0)),
                |(rest, wide), (coefficient, length)| {
                    let (narrow, length) =
                        (x.scale(length, coefficient), x.zext(length, types::I64));
                    let term = x.scale(length, coefficient);
                    (x.sub(rest, narrow), x.add(wide, term))
                },
            )
        };
        let (rest, rows) = split(x, a.base);
        let start = match x.as_const(rest) {
            Some(c) if x.as_const(rows).is_none() => x.constant(types::I64, c),
            Some(_) => extend(x, rest, signed),
            None => self.anchored(x, rest, signed),
        };
        a.strides.iter().fold(
            Affine::invariant(x.add(start, rows)),
            |wide, &(level, stride)| {
                let (constant, lengths) = split(x, stride);
                let constant = x.sext(constant, types::I64);
                let stride = x.add(constant, lengths);
                wide.with_stride(x, level, stride)
            },
        )
    }

    /// An `i64` whose low bits are `e`, a constant away from those for starts near it.
    fn anchored(&mut self, x: &mut Exprs, e: Expr, signed: bool) -> Expr {
        let (rest, c) = x.split_constant(e);
        let near = |a: &&Anchor| {
            a.rest == rest && a.signed == signed && a.offset.abs_diff(c) <= ANCHOR_REACH
        };
        if let Some(anchor) = self.anchors.iter().find(near) {
            return x.offset(anchor.wide, c - anchor.offset);
        }
        // `n - 1` is rarely a small number whose `n` has wrapped, but `i + 1` may well be one.
        let offset = if c.unsigned_abs() <= ANCHOR_REACH && (signed || c < 0) {
            0
        } else {
            c
        };
        let narrow = x.offset(rest, offset);
        let wide = extend(x, narrow, signed);
        self.anchors.push(Anchor {
            rest,
            signed,
            offset,
            wide,
        });
        x.offset(wide, c - offset)
    }

    /// The margin by which `a cc b` holds: it is negative exactly where the comparison fails.
    pub fn margin(&mut self, form: &mut Form, cc: IntCC, a: &Affine, b: &Affine) -> Option<Affine> {
        use IntCC::*;
        let strict = match cc {
            Equal => return None,
            NotEqual => return self.margin_to_meeting(form, a, b),
            SignedLessThan | UnsignedLessThan => true,
            SignedLessThanOrEqual | UnsignedLessThanOrEqual => false,
            _ => return self.margin(form, cc.swap_args(), b, a),
        };
        let signed = cc.unsigned() != cc;
        let (a, b) = (self.widen(form, a, signed)?, self.widen(form, b, signed)?);
        Some(
            b.sub(&mut form.exprs, &a)
                .offset(&mut form.exprs, -i64::from(strict)),
        )
    }

    /// The margin by which `cond != 0` equals `want`, and whether it comes from a `!=`.
    pub fn margin_of(&mut self, form: &mut Form, cond: Node, want: bool) -> Option<(Affine, bool)> {
        let ((cc, a, b), mark) = (form.affine_comparison(cond, want)?, self.mark());
        let margin = self.margin(form, cc, &a, &b);
        if margin.is_none() {
            self.rollback(mark);
        }
        margin.map(|margin| (margin, cc == IntCC::NotEqual))
    }

    /// The margin of `a != b`: the distance still to go, less one. The guard requires that the two
    /// do not pass each other. Either way round is right, so the direction is a guess.
    fn margin_to_meeting(&mut self, form: &mut Form, a: &Affine, b: &Affine) -> Option<Affine> {
        let x = &mut form.exprs;
        let distance = b.sub(x, a);
        let stride = distance.strides.last()?.1;
        let grows = x
            .as_const(stride)
            .map_or_else(|| x.terms(stride).any(|term| term.0 > 0), |c| c > 0);
        // Two 64-bit values that are known to move apart never meet.
        let apart = x
            .as_const(distance.base)
            .is_some_and(|start| start != 0 && (start > 0) == grows)
            && x.ty(stride) == types::I64;
        let distance = distance.scale(x, if grows != apart { -1 } else { 1 });
        let distance = self.widen(form, &distance, false)?;
        Some(distance.offset(&mut form.exprs, -1))
    }

    /// Requires that the sum, difference or product of `a` and `b` does not overflow.
    pub fn require_no_overflow(
        &mut self,
        form: &mut Form,
        opcode: Opcode,
        signed: bool,
        a: &Affine,
        b: &Affine,
    ) -> Option<()> {
        let ty = form.exprs.ty(a.base);
        let (a, b) = (self.widen(form, a, signed)?, self.widen(form, b, signed)?);
        let exact = match opcode {
            Opcode::Iadd => a.add(&mut form.exprs, &b),
            Opcode::Isub => a.sub(&mut form.exprs, &b),
            _ => {
                let (a, factor) = if b.is_invariant() { (a, b) } else { (b, a) };
                factor.is_invariant().then_some(())?;
                self.product(form, factor.base, &a)?
            }
        };
        let limits = limits(ty, signed);
        self.require_at_least(form, &exact, limits.lo);
        self.require_at_most(form, &exact, limits.hi);
        Some(())
    }
}
