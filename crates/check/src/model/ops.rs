//! What each pure instruction computes. A value is its bits, with lane 0 lowest.

use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{TrapCode, Type};

/// Why an instruction has no value.
pub enum Refusal {
    Trap(TrapCode),
    Unknown,
}

pub fn ones(bits: u32) -> u128 {
    u128::MAX >> (128 - bits)
}

pub fn signed(x: u128, bits: u32) -> i128 {
    (x << (128 - bits)) as i128 >> (128 - bits)
}

pub fn lane(x: u128, bits: u32, n: u32) -> u128 {
    x.checked_shr(bits * n).unwrap_or(0) & ones(bits)
}

/// The value of type `ty` whose lane `n` is `f(n)`.
pub fn gather(ty: Type, mut f: impl FnMut(u32) -> u128) -> u128 {
    let bits = ty.lane_bits();
    (0..ty.lane_count()).fold(0, |all, n| all | (f(n) & ones(bits)) << (bits * n))
}

/// The quiet NaN with no sign and no payload.
pub fn canonical_nan(bits: u32) -> u128 {
    if bits == 32 {
        0x7fc0_0000
    } else {
        0x7ff8 << 48
    }
}

/// Every `f32` is an `f64`, and rounding twice is harmless for `+ - * /` and `sqrt`.
pub fn float(x: u128, bits: u32) -> f64 {
    if bits == 32 {
        f32::from_bits(x as u32).into()
    } else {
        f64::from_bits(x as u64)
    }
}

fn float_bits(x: f64, bits: u32) -> u128 {
    match bits {
        _ if x.is_nan() => canonical_nan(bits),
        32 => (x as f32).to_bits().into(),
        _ => x.to_bits().into(),
    }
}

/// One or zero for scalars; all bits or none in each lane for vectors.
pub fn compare(ty: Type, a: u128, b: u128, holds: impl Fn(u128, u128, u32) -> bool) -> u128 {
    let bits = ty.lane_bits();
    match ty.is_vector() {
        true => gather(ty, |n| {
            u128::from(holds(lane(a, bits, n), lane(b, bits, n), bits)).wrapping_neg()
        }),
        false => holds(a, b, bits).into(),
    }
}

pub fn icmp(cc: IntCC, a: u128, b: u128, bits: u32) -> bool {
    use IntCC::*;
    let order = if cc == cc.unsigned() {
        a.cmp(&b)
    } else {
        signed(a, bits).cmp(&signed(b, bits))
    };
    match cc {
        Equal => order.is_eq(),
        NotEqual => order.is_ne(),
        SignedLessThan | UnsignedLessThan => order.is_lt(),
        SignedLessThanOrEqual | UnsignedLessThanOrEqual => order.is_le(),
        SignedGreaterThan | UnsignedGreaterThan => order.is_gt(),
        SignedGreaterThanOrEqual | UnsignedGreaterThanOrEqual => order.is_ge(),
    }
}

pub fn fcmp(cc: FloatCC, a: u128, b: u128, bits: u32) -> bool {
    use FloatCC::*;
    let order = float(a, bits).partial_cmp(&float(b, bits));
    match cc {
        Ordered => order.is_some(),
        Unordered => order.is_none(),
        Equal => order.is_some_and(|o| o.is_eq()),
        OrderedNotEqual => order.is_some_and(|o| o.is_ne()),
        LessThan => order.is_some_and(|o| o.is_lt()),
        LessThanOrEqual => order.is_some_and(|o| o.is_le()),
        GreaterThan => order.is_some_and(|o| o.is_gt()),
        GreaterThanOrEqual => order.is_some_and(|o| o.is_ge()),
        NotEqual => order.is_none_or(|o| o.is_ne()),
        UnorderedOrEqual => order.is_none_or(|o| o.is_eq()),
        UnorderedOrLessThan => order.is_none_or(|o| o.is_lt()),
        UnorderedOrLessThanOrEqual => order.is_none_or(|o| o.is_le()),
        UnorderedOrGreaterThan => order.is_none_or(|o| o.is_gt()),
        UnorderedOrGreaterThanOrEqual => order.is_none_or(|o| o.is_ge()),
    }
}

/// The value and the flag of an `*_overflow` instruction. Only `uadd_overflow` can have 128 bits.
pub fn overflowing(opcode: Opcode, a: u128, b: u128, bits: u32) -> Option<(u128, bool)> {
    let is_signed = matches!(opcode, SaddOverflow | SsubOverflow | SmulOverflow);
    let read = |x: u128| {
        if is_signed {
            signed(x, bits)
        } else {
            x as i128
        }
    };
    let exact = match opcode {
        UaddOverflow if bits == 128 => return Some(a.overflowing_add(b)),
        _ if bits > 64 => return None,
        UaddOverflow | SaddOverflow | UaddOverflowTrap => read(a) + read(b),
        UsubOverflow | SsubOverflow => read(a) - read(b),
        UmulOverflow | SmulOverflow => read(a).wrapping_mul(read(b)),
        _ => return None,
    };
    let value = exact as u128 & ones(bits);
    Some((value, read(value) != exact))
}

/// The result, of type `to`, of an instruction whose first operand has type `from`.
#[inline]
pub fn evaluate(
    opcode: Opcode,
    from: Type,
    to: Type,
    [a, b, c]: [u128; 3],
) -> Result<u128, Refusal> {
    let (narrow, bits) = (from.lane_bits(), to.lane_bits());
    let half = to.lane_count() / 2;
    // Lane `n` of the operands laid end to end.
    let joined = |n| {
        if n < from.lane_count() {
            lane(a, narrow, n)
        } else {
            lane(b, narrow, n - from.lane_count())
        }
    };
    Ok(match opcode {
        Select | SelectSpectreGuard => {
            if a != 0 {
                b
            } else {
                c
            }
        }
        Bitcast | ScalarToVector => a,
        Bitselect => a & b | !a & c,
        Iconcat => a | b << narrow,
        Splat => gather(to, |_| a),
        Swizzle => gather(to, |n| lane(a, 8, lane(b, 8, n) as u32)),
        VanyTrue => (a != 0).into(),
        VallTrue => (0..from.lane_count()).all(|n| joined(n) != 0).into(),
        VhighBits => {
            (0..from.lane_count()).fold(0, |all, n| all | joined(n) >> (narrow - 1) << n)
                & ones(bits)
        }
        UwidenLow => gather(to, joined),
        UwidenHigh => gather(to, |n| joined(n + to.lane_count())),
        SwidenLow => gather(to, |n| signed(joined(n), narrow) as u128),
        SwidenHigh => gather(to, |n| signed(joined(n + to.lane_count()), narrow) as u128),
        Snarrow => gather(to, |n| saturate(signed(joined(n), narrow), bits, true)),
        Unarrow => gather(to, |n| saturate(signed(joined(n), narrow), bits, false)),
        Uunarrow => gather(to, |n| joined(n).min(ones(bits))),
        IaddPairwise => gather(to, |n| joined(2 * n) + joined(2 * n + 1)),
        FvpromoteLow => gather(to, |n| float_bits(float(joined(n), 32), 64)),
        Fvdemote => gather(to, |n| {
            if n < half {
                float_bits(float(joined(n), 64), 32)
            } else {
                0
            }
        }),
        _ if !to.is_vector() => scalar(opcode, narrow, bits, [a, b, c])? & ones(bits),
        _ => {
            let shifts = matches!(opcode, Ishl | Ushr | Sshr | Rotl | Rotr);
            let mut all = 0;
            for n in 0..to.lane_count() {
                let operands = [
                    lane(a, narrow, n),
                    if shifts { b } else { lane(b, narrow, n) },
                    lane(c, narrow, n),
                ];
                all |= (scalar(opcode, narrow, bits, operands)? & ones(bits)) << (bits * n);
            }
            all
        }
    })
}

fn saturate(x: i128, bits: u32, is_signed: bool) -> u128 {
    let low = if is_signed { -1 << (bits - 1) } else { 0 };
    x.clamp(low, low + ones(bits) as i128) as u128
}

/// One lane of `to` bits from lanes of `from` bits. Higher bits of the result are arbitrary.
#[inline]
fn scalar(opcode: Opcode, from: u32, to: u32, [a, b, c]: [u128; 3]) -> Result<u128, Refusal> {
    let s = |x| signed(x, from);
    let amount = b as u32 & (from - 1);
    let back = (from - amount) & (from - 1);
    Ok(match opcode {
        Iadd => a.wrapping_add(b),
        Isub => a.wrapping_sub(b),
        Imul => a.wrapping_mul(b),
        Ineg => a.wrapping_neg(),
        Iabs => s(a).unsigned_abs(),
        Umulhi if from <= 64 => (a * b) >> from,
        Smulhi if from <= 64 => ((s(a) * s(b)) >> from) as u128,
        Udiv | Urem | Sdiv | Srem if b == 0 => {
            return Err(Refusal::Trap(TrapCode::INTEGER_DIVISION_BY_ZERO));
        }
        Sdiv if a == 1 << (from - 1) && s(b) == -1 => {
            return Err(Refusal::Trap(TrapCode::INTEGER_OVERFLOW));
        }
        Udiv => a / b,
        Urem => a % b,
        Sdiv => (s(a) / s(b)) as u128,
        Srem => s(a).wrapping_rem(s(b)) as u128,
        Umin => a.min(b),
        Umax => a.max(b),
        Smin => s(a).min(s(b)) as u128,
        Smax => s(a).max(s(b)) as u128,
        AvgRound => (a + b + 1) >> 1,
        UaddSat => (a + b).min(ones(to)),
        UsubSat => a.saturating_sub(b),
        SaddSat => saturate(s(a) + s(b), to, true),
        SsubSat => saturate(s(a) - s(b), to, true),
        SqmulRoundSat => saturate((s(a) * s(b) + (1 << (to - 2))) >> (to - 1), to, true),
        Band => a & b,
        Bor => a | b,
        Bxor => a ^ b,
        Bnot => !a,
        Bmask => u128::from(a != 0).wrapping_neg(),
        Ishl => a << amount,
        Ushr => a >> amount,
        Sshr => (s(a) >> amount) as u128,
        Rotl => a << amount | a >> back,
        Rotr => a >> amount | a << back,
        Clz => (a.leading_zeros() - (128 - from)).into(),
        Cls => ((s(a) ^ (s(a) >> 127)).leading_zeros() - (129 - from)).into(),
        Ctz => a.trailing_zeros().min(from).into(),
        Popcnt => a.count_ones().into(),
        Bitrev => a.reverse_bits() >> (128 - from),
        Bswap => a.swap_bytes() >> (128 - from),
        Uextend | Ireduce => a,
        Sextend => s(a) as u128,
        FcvtFromSint if to == 32 => (s(a) as f32).to_bits().into(),
        FcvtFromSint => (s(a) as f64).to_bits().into(),
        FcvtFromUint if to == 32 => (a as f32).to_bits().into(),
        FcvtFromUint => (a as f64).to_bits().into(),
        Fneg => a ^ 1 << (from - 1),
        Fabs => a & ones(from - 1),
        Fcopysign => a & ones(from - 1) | b & 1 << (from - 1),
        _ => return floating(opcode, to, [a, b, c].map(|x| float(x, from))),
    })
}

fn floating(opcode: Opcode, to: u32, [a, b, c]: [f64; 3]) -> Result<u128, Refusal> {
    let result = match opcode {
        FcvtToSintSat | FcvtToUintSat => {
            return Ok(saturate(a as i128, to, opcode == FcvtToSintSat));
        }
        // What does not fit 32 bits gives the least `i32`, in a lane of any width.
        X86Cvtt2dq if a.abs() < 2f64.powi(31) => return Ok(a as i128 as u128),
        X86Cvtt2dq => return Ok(i128::from(i32::MIN) as u128),
        FcvtToSint | FcvtToUint => {
            return match saturate(a as i128, to, opcode == FcvtToSint) {
                _ if a.is_nan() => Err(Refusal::Trap(TrapCode::BAD_CONVERSION_TO_INTEGER)),
                value if value as i128 != a as i128 => {
                    Err(Refusal::Trap(TrapCode::INTEGER_OVERFLOW))
                }
                value => Ok(value),
            };
        }
        Fadd => a + b,
        Fsub => a - b,
        Fmul => a * b,
        Fdiv => a / b,
        Sqrt => a.sqrt(),
        Fma if to == 32 => (a as f32).mul_add(b as f32, c as f32).into(),
        Fma => a.mul_add(b, c),
        Fmin | Fmax if a.is_nan() || b.is_nan() => f64::NAN,
        Fmin => std::cmp::min_by(a, b, f64::total_cmp),
        Fmax => std::cmp::max_by(a, b, f64::total_cmp),
        Ceil => a.ceil(),
        Floor => a.floor(),
        Trunc => a.trunc(),
        Nearest => a.round_ties_even(),
        Fpromote | Fdemote => a,
        _ => return Err(Refusal::Unknown),
    };
    Ok(float_bits(result, to))
}
