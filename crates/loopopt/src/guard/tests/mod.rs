//! The guard's code against brute force: it passes only where all that was required holds, and in
//! plain cases it gives every iteration that it can.

mod arithmetic;
mod counts;
mod nests;

use fastrand::Rng;

/// Mostly a small number, else one next to a power of two of at most `bits` bits.
fn interesting(rng: &mut Rng, bits: u32) -> i64 {
    let power = match rng.u32(..10) {
        0..=3 => return rng.i64(0..40),
        4 => return rng.i64(-12..0),
        5 | 6 => 1i64 << (bits - 1),
        _ => 1 << rng.u32(..bits),
    };
    let signed = if rng.u32(..4) == 0 {
        power.wrapping_neg()
    } else {
        power
    };
    signed.wrapping_add(rng.i64(-9..=9) / rng.i64(1..=8))
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
