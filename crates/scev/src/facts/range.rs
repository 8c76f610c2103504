//! Sets of integers of one type, bounded both as signed and as unsigned numbers.

use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::IntCC;

use crate::{BinOp, Cond, int};

/// Inclusive bounds on a mathematical integer.
pub(crate) type Interval = (i128, i128);

/// The values that lie in both intervals. Neither is ever empty: where facts contradict each
/// other the place is unreachable, and any answer is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Range {
    ty: Type,
    signed: (i64, i64),
    unsigned: (u64, u64),
}

impl Range {
    /// The least and the greatest value of `ty`.
    pub fn limits(ty: Type, signed: bool) -> Interval {
        if signed {
            (int::smin(ty).into(), int::smax(ty).into())
        } else {
            (0, int::umax(ty).into())
        }
    }

    pub fn full(ty: Type) -> Self {
        Self {
            ty,
            signed: (int::smin(ty), int::smax(ty)),
            unsigned: (0, int::umax(ty)),
        }
    }

    /// The integers from `low` to `high`, each wrapped to `ty`.
    pub fn wrapping(ty: Type, (low, high): Interval) -> Self {
        let mut range = Self::full(ty);
        let Some(width) = high
            .checked_sub(low)
            .and_then(|width| u64::try_from(width).ok())
        else {
            return range;
        };
        let (signed, unsigned) = (int::wrap(ty, low as i64), int::unsigned(ty, low as i64));
        if let Some(end) = signed
            .checked_add_unsigned(width)
            .filter(|&end| end <= int::smax(ty))
        {
            range.signed = (signed, end);
        }
        if let Some(end) = unsigned
            .checked_add(width)
            .filter(|&end| end <= int::umax(ty))
        {
            range.unsigned = (unsigned, end);
        }
        range
    }

    pub fn bounds(self, signed: bool) -> Interval {
        if signed {
            (self.signed.0.into(), self.signed.1.into())
        } else {
            (self.unsigned.0.into(), self.unsigned.1.into())
        }
    }

    /// Whether the signed bounds are at least as close together as the unsigned ones.
    pub fn is_tighter_signed(self) -> bool {
        self.signed.1.abs_diff(self.signed.0) < self.unsigned.1 - self.unsigned.0
            || self.signed.1 < 0
    }

    pub fn tightest(self) -> Interval {
        self.bounds(self.is_tighter_signed())
    }

    pub fn as_const(self) -> Option<i64> {
        (self.signed.0 == self.signed.1).then_some(self.signed.0)
    }

    pub fn is_non_negative(self) -> bool {
        self.signed.0 >= 0
    }

    /// Whether adding `c` to each value stays inside the type.
    pub fn has_room_for(self, c: i128, signed: bool) -> bool {
        let ((low, high), (min, max)) = (self.bounds(signed), Self::limits(self.ty, signed));
        low + c >= min && high + c <= max
    }

    /// Each value plus `c`, wrapped to `to`, which is no wider.
    pub fn moved(self, c: i64, to: Type) -> Self {
        if c == 0 && to == self.ty {
            return self;
        }
        let view = |signed| {
            let (low, high) = self.bounds(signed);
            Self::wrapping(to, (low + i128::from(c), high + i128::from(c)))
        };
        view(true).meet(view(false))
    }

    pub fn join(self, other: Self) -> Self {
        Self {
            ty: self.ty,
            signed: (
                self.signed.0.min(other.signed.0),
                self.signed.1.max(other.signed.1),
            ),
            unsigned: (
                self.unsigned.0.min(other.unsigned.0),
                self.unsigned.1.max(other.unsigned.1),
            ),
        }
    }

    pub fn meet(self, other: Self) -> Self {
        let both = |signed| {
            let (a, b) = (self.bounds(signed), other.bounds(signed));
            (a.0.max(b.0), a.1.min(b.1))
        };
        let (signed, unsigned) = (both(true), both(false));
        // Most facts add nothing.
        if (signed, unsigned) == (self.bounds(true), self.bounds(false)) {
            return self;
        }
        // The two readings order each half of the type alike, so they can be met half by half.
        let half = |bias: i128| {
            let (low, high) = (
                signed.0.max(unsigned.0 - bias),
                signed.1.min(unsigned.1 - bias),
            );
            (low <= high).then(|| Self::wrapping(self.ty, (low, high)))
        };
        match (half(0), half(1 << self.ty.bits())) {
            (Some(positive), Some(negative)) => positive.join(negative),
            (positive, negative) => positive.or(negative).unwrap_or(self),
        }
    }

    /// The multiples of 2^`zeros` in the range.
    pub fn aligned(self, zeros: u32) -> Self {
        let mask = (1i128 << zeros) - 1;
        let view = |signed| {
            let (low, high) = self.bounds(signed);
            Self::wrapping(self.ty, ((low + mask) & !mask, high & !mask))
        };
        if zeros == 0 {
            self
        } else {
            self.meet(view(true)).meet(view(false))
        }
    }

    /// The values for which the comparison `cond` can hold against some value of `other`.
    pub fn satisfying(self, cond: Cond, other: Self) -> Self {
        let allowed = match cond.cc {
            IntCC::Equal => other,
            IntCC::NotEqual => {
                let trimmed = |signed| {
                    let ((low, high), (c, _)) = (self.bounds(signed), other.bounds(signed));
                    Self::wrapping(
                        self.ty,
                        (low + i128::from(low == c), high - i128::from(high == c)),
                    )
                };
                if other.as_const().is_none() {
                    self
                } else {
                    trimmed(true).meet(trimmed(false))
                }
            }
            _ => {
                let ((min, max), (low, high)) = (
                    Self::limits(self.ty, cond.is_signed()),
                    other.bounds(cond.is_signed()),
                );
                let gap = i128::from(cond.is_strict());
                Self::wrapping(
                    self.ty,
                    if cond.is_less() {
                        (min, high - gap)
                    } else {
                        (low + gap, max)
                    },
                )
            }
        };
        self.meet(allowed)
    }

    /// The results of `op` on values of `self` and `other`. A divisor of 0 acts as 1.
    pub fn binary(self, op: BinOp, other: Self) -> Self {
        let ty = self.ty;
        let signed = matches!(
            op,
            BinOp::Smin | BinOp::Smax | BinOp::Sdiv | BinOp::Srem | BinOp::Sshr
        );
        let ((low, high), (least, most)) = (self.bounds(signed), other.bounds(signed));
        let last_bit = i128::from(ty.bits()) - 1;
        let (fewest, furthest) = if least >= 0 && most <= last_bit {
            (least, most)
        } else {
            (0, last_bit)
        };
        let bounds = match op {
            BinOp::Smin | BinOp::Umin => (low.min(least), high.min(most)),
            BinOp::Smax | BinOp::Umax => (low.max(least), high.max(most)),
            BinOp::Udiv => (low / most.max(1), high / least.max(1)),
            BinOp::Urem if high < least => (low, high),
            BinOp::Urem => (0, high.min(most - 1)),
            BinOp::Sdiv => {
                let divisors = [least, most, -1, 1]
                    .into_iter()
                    .filter(|d| (least..=most).contains(d));
                let divisors = divisors.map(|d| if d == 0 { 1 } else { d });
                hull(divisors.flat_map(|d| [low / d, high / d]))
            }
            BinOp::Srem => {
                let largest = least.abs().max(most.abs()) - 1;
                (low.min(0).max(-largest), high.max(0).min(largest))
            }
            BinOp::Shl => (low << fewest, high << furthest),
            BinOp::Ushr | BinOp::Sshr => hull([
                low >> fewest,
                low >> furthest,
                high >> fewest,
                high >> furthest,
            ]),
        };
        let range = Self::wrapping(ty, bounds);
        if op.is_min_or_max() {
            range.meet(self.join(other))
        } else {
            range
        }
    }
}

/// The products of two intervals, unless one is too large to hold.
pub(crate) fn multiply(a: Interval, b: Interval) -> Option<Interval> {
    Some(hull([
        a.0.checked_mul(b.0)?,
        a.0.checked_mul(b.1)?,
        a.1.checked_mul(b.0)?,
        a.1.checked_mul(b.1)?,
    ]))
}

/// The sums of two intervals, unless one is too large to hold.
pub(crate) fn add(a: Interval, b: Interval) -> Option<Interval> {
    Some((a.0.checked_add(b.0)?, a.1.checked_add(b.1)?))
}

fn hull(points: impl IntoIterator<Item = i128>) -> Interval {
    points
        .into_iter()
        .fold((i128::MAX, i128::MIN), |(low, high), x| {
            (low.min(x), high.max(x))
        })
}
