//! Arithmetic on the integers of a CLIF type, each held sign-extended in an `i64`.

use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::IntCC;

/// Whether expressions can have this type: `i8`, `i16`, `i32` or `i64`.
#[inline]
pub fn is_word(ty: Type) -> bool {
    ty.is_int() && ty.bits() <= 64
}

/// The low bits of `x`, read as signed.
#[inline]
pub fn wrap(ty: Type, x: i64) -> i64 {
    let spare = 64 - ty.bits();
    (x << spare) >> spare
}

/// The low bits of `x`, read as unsigned.
#[inline]
pub fn unsigned(ty: Type, x: i64) -> u64 {
    x as u64 & umax(ty)
}

/// The integer that `x` stands for in either reading.
pub fn read(ty: Type, x: i64, signed: bool) -> i128 {
    if signed {
        x.into()
    } else {
        unsigned(ty, x).into()
    }
}

#[inline]
pub fn umax(ty: Type) -> u64 {
    u64::MAX >> (64 - ty.bits())
}

pub fn smax(ty: Type) -> i64 {
    (umax(ty) >> 1) as i64
}

pub fn smin(ty: Type) -> i64 {
    !smax(ty)
}

pub fn leading_zeros(ty: Type, x: i64) -> u32 {
    unsigned(ty, x).leading_zeros() - (64 - ty.bits())
}

pub fn trailing_zeros(ty: Type, x: i64) -> u32 {
    x.trailing_zeros().min(ty.bits())
}

/// The `k` for which `x`, read as unsigned, is 2^k.
pub fn exact_log2(ty: Type, x: i64) -> Option<u32> {
    unsigned(ty, x)
        .is_power_of_two()
        .then(|| x.trailing_zeros())
}

/// The inverse of an odd number modulo 2^64.
pub fn inverse(odd: i64) -> i64 {
    // An odd number is its own inverse modulo 8, and each Newton step doubles the good bits.
    (0..5).fold(odd, |x, _| {
        x.wrapping_mul(2i64.wrapping_sub(odd.wrapping_mul(x)))
    })
}

/// `base` to the power `exponent`, modulo 2^64.
pub fn power(mut base: i64, mut exponent: u64) -> i64 {
    let mut result = 1i64;
    while exponent != 0 {
        if exponent & 1 == 1 {
            result = result.wrapping_mul(base);
        }
        base = base.wrapping_mul(base);
        exponent >>= 1;
    }
    result
}

/// The binomial coefficient C(n, k), modulo 2^64.
pub fn choose(n: u64, k: u32) -> i64 {
    if n < u64::from(k) {
        return 0;
    }
    // Two has no inverse, so its powers are counted apart from the odd parts.
    let (mut above, mut below, mut twos) = (1u64, 1u64, 0);
    for j in 0..u64::from(k) {
        let (up, down) = (n - j, j + 1);
        above = above.wrapping_mul(up >> up.trailing_zeros());
        below = below.wrapping_mul(down >> down.trailing_zeros());
        twos = twos + up.trailing_zeros() - down.trailing_zeros();
    }
    let odd = (above as i64).wrapping_mul(inverse(below as i64));
    odd.checked_shl(twos).unwrap_or(0)
}

/// The polynomial n(n - 1)...(n - k + 1) / k!, modulo 2^64.
pub fn signed_choose(n: i64, k: u32) -> i64 {
    if n >= 0 {
        return choose(n as u64, k);
    }
    let magnitude = choose(n.unsigned_abs() - 1 + u64::from(k), k);
    magnitude.wrapping_mul(if k.is_multiple_of(2) { 1 } else { -1 })
}

/// The binomial coefficient C(n, k) of a non-negative `n`, or `None` if it is far above 2^64.
pub fn exact_choose(n: i128, k: u32) -> Option<i128> {
    (0..i128::from(k)).try_fold(1i128, |c, j| Some(c.checked_mul((n - j).max(0))? / (j + 1)))
}

/// Sign extension keeps the unsigned order as well as the signed, so no type is needed.
pub fn compare(cc: IntCC, a: i64, b: i64) -> bool {
    let (ua, ub) = (a as u64, b as u64);
    match cc {
        IntCC::Equal => a == b,
        IntCC::NotEqual => a != b,
        IntCC::SignedLessThan => a < b,
        IntCC::SignedLessThanOrEqual => a <= b,
        IntCC::SignedGreaterThan => a > b,
        IntCC::SignedGreaterThanOrEqual => a >= b,
        IntCC::UnsignedLessThan => ua < ub,
        IntCC::UnsignedLessThanOrEqual => ua <= ub,
        IntCC::UnsignedGreaterThan => ua > ub,
        IntCC::UnsignedGreaterThanOrEqual => ua >= ub,
    }
}
