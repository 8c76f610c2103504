//! Division by a constant, as products and shifts in the narrowest lanes that keep it exact.
//!
//! Vectors have no high half of a product, so the whole of each product has to fit its lane.

use crate::form::{Form, Node};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::types;

/// `x / divisor`, in lanes of at least `narrowest` bits.
pub(super) fn quotient(
    form: &mut Form,
    x: Node,
    divisor: i64,
    signed: bool,
    narrowest: u32,
) -> Option<Node> {
    let ty = form.ty(x);
    let sign = match signed {
        _ if divisor <= 1 => return None,
        true => form.binary_imm(Sshr, x, i64::from(ty.bits()) - 1),
        false => form.int(ty, 0),
    };
    if signed && divisor.count_ones() == 1 {
        let bias = form.binary_imm(Band, sign, divisor - 1);
        let biased = form.binary(Iadd, x, bias);
        return Some(form.binary_imm(Sshr, biased, divisor.trailing_zeros().into()));
    } else if ty.bits() > 32 {
        return None;
    }
    let range = if signed {
        form.range(x)
    } else {
        form.range(x).as_unsigned(ty)
    };
    let most = range.hi.max(-range.lo);
    let (bits, reciprocal) = [16, 32, 64]
        .into_iter()
        .filter(|&bits| bits >= narrowest)
        .find_map(|bits| Some((bits, Reciprocal::find(divisor.into(), most, signed, bits)?)))?;
    // Ranges then find the lanes.
    let wide = form.resize(x, if bits == 64 { types::I64 } else { types::I32 }, signed);
    let floor = reciprocal.apply(form, wide, signed);
    let floor = form.resize(floor, ty, false);
    Some(form.binary(Isub, floor, sign))
}

/// `((x + bias) * factor) >> shift`, where the factor is `high · 2^split + low`.
///
/// Only the part of `x * low` from bit `split` up can reach the result, so the two products need
/// `split` bits fewer than the one.
#[derive(Clone, Copy, Debug)]
struct Reciprocal {
    bias: i64,
    high: i64,
    low: i64,
    split: u32,
    shift: u32,
}

impl Reciprocal {
    /// The cheapest one that divides magnitudes up to `most` in lanes of `bits`. For a negative
    /// dividend it gives one less than the quotient.
    fn find(divisor: i128, most: i128, signed: bool, bits: u32) -> Option<Reciprocal> {
        let room = 1i128 << (bits - u32::from(signed));
        // The factor is rounded up, or else rounded down and made up for by the bias. Either is
        // exact while the error stays below one part in `divisor`.
        let rounded = |bias: i64| {
            let factor = |shift: u32| (1i128 << shift) / divisor + 1 - i128::from(bias);
            let most = most + i128::from(bias);
            let is_exact = |&shift: &u32| {
                let error = (factor(shift) * divisor - (1 << shift)).abs();
                error > 0 && error * most < 1 << shift
            };
            let shift = (0..64).find(is_exact)?;
            let factor = factor(shift);
            (0..bits.min(shift + 1))
                .filter_map(move |split| {
                    let (high, low) = (factor >> split, factor % (1 << split));
                    let sum = most * high + ((most * low) >> split) + i128::from(signed && low > 0);
                    (most * low < room && sum < room && shift - split < bits).then_some(
                        Reciprocal {
                            bias,
                            high: high as i64,
                            low: low as i64,
                            split,
                            shift,
                        },
                    )
                })
                .min_by_key(Reciprocal::cost)
        };
        let biases = 0..=i64::from(!signed);
        biases.filter_map(rounded).min_by_key(Reciprocal::cost)
    }

    /// Its instructions, with a product counted twice.
    fn cost(&self) -> i64 {
        let product = |factor: i64| if factor > 1 { 2 } else { 0 };
        let low = if self.low > 0 {
            product(self.low) + 2
        } else {
            0
        };
        self.bias + product(self.high) + low
    }

    fn apply(self, form: &mut Form, x: Node, signed: bool) -> Node {
        let right = if signed { Sshr } else { Ushr };
        let x = form.binary_imm(Iadd, x, self.bias);
        let mut product = form.binary_imm(Imul, x, self.high);
        if self.low > 0 {
            let low = form.binary_imm(Imul, x, self.low);
            let carried = form.binary_imm(right, low, self.split.into());
            product = form.binary(Iadd, product, carried);
        }
        form.binary_imm(right, product, (self.shift - self.split).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replicate::vector::resize::lane_range;

    fn assert_exact(divisor: i128, most: i128, signed: bool, bits: u32) {
        let Some(r) = Reciprocal::find(divisor, most, signed, bits) else {
            return assert!(bits < 64, "{divisor} {most} {signed}");
        };
        let lane = lane_range(bits, signed);
        // The error is greatest at the ends.
        let dividends = (0..=most.min(600)).chain((most - 2 * divisor.min(600)).max(0)..=most);
        for x in dividends.flat_map(|x| [x, if signed { -x } else { x }]) {
            let biased = x + i128::from(r.bias);
            let low = biased * i128::from(r.low);
            let sum = biased * i128::from(r.high) + (low >> r.split);
            assert!([low, sum].iter().all(|n| (lane.lo..=lane.hi).contains(n)));
            let quotient = (sum >> (r.shift - r.split)) + i128::from(x < 0);
            assert_eq!(quotient, x / divisor, "{x} / {divisor} by {r:?}");
        }
    }

    #[test]
    fn reciprocals_are_exact_and_fit_their_lanes() {
        for divisor in (3..300i128).chain([641, 1000, 65535]) {
            for most in [0, 255, 765, 32768, 65025, 65535, 130_050, 1 << 24, 1 << 31] {
                for bits in [16, 32, 64]
                    .into_iter()
                    .filter(|_| divisor.count_ones() > 1)
                {
                    assert_exact(divisor, most, false, bits);
                    assert_exact(divisor, most, true, bits);
                }
            }
        }
    }

    #[test]
    fn a_product_of_bytes_is_divided_by_255_in_halves_without_multiplying() {
        let r = Reciprocal::find(255, 255 * 255, false, 16).unwrap();
        assert_eq!((r.high, r.low), (1, 1));
    }
}
