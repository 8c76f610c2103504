//! Arguments for a loop program: ranges that overlap, wrap or run off the end of memory.

use super::program::{POINTERS, Program};
use super::{number, one_in, pick};
use crate::compare::Call;
use fastrand::Rng;
use wasmtime::Val;

const CALLS: usize = 12;

pub fn generate(rng: &mut Rng, program: &Program) -> Vec<Call> {
    let mut calls = vec![Call::new("copy_in", &[])];
    for _ in 0..CALLS {
        let mut call = Call::new("f", &arguments(rng, program));
        if one_in(rng, 3) {
            let most = pick(rng, &[300, 5000]);
            call.fuel = rng.u64(..most);
        }
        calls.extend([call, Call::new("copy_out", &[])]);
    }
    calls
}

fn arguments(rng: &mut Rng, program: &Program) -> Vec<Val> {
    let longest = if program.nested { 70 } else { 70_000 };
    let most = pick(rng, &[10, 40, 70, 70, 300, 300, longest]).min(longest);
    let (n, m) = (rng.i64(0..most), rng.i64(0..40));
    let size = program.element_bytes as i64;
    let span = size * if program.nested { n * m } else { n };

    // In half the calls at most one pointer is awkward, so that guards also pass.
    let awkward = if rng.bool() {
        1 << rng.u8(..6)
    } else {
        rng.u8(..)
    };
    let mut pointers = [0; POINTERS];
    for index in 0..POINTERS {
        let end = program.ends[index] as i64;
        let apart = end.min(1 << 16) / 4 * (index as i64 + 1) - 1024;
        let jitter = rng.i64(-3..=3) * pick(rng, &[1, size, size]);
        pointers[index] = match rng.u8(..10) {
            _ if awkward >> index & 1 == 0 => apart + jitter,
            0..3 => pointers[0].max(apart * i64::from(index == 0)) + rng.i64(-33..=33),
            3..6 => end - span * pick(rng, &[1, 1, 1, 2]) + jitter,
            6 => end - rng.i64(0..=span),
            7 => pick(rng, &[0, span, span / 2]) + jitter,
            8 => -rng.i64(0..=span),
            _ => number(rng),
        };
    }
    let end = program.ends[1] as i64;
    let fixed = pick(rng, &[0, 0, 0, end, end, 512]) + rng.i64(-2..=6) * pick(rng, &[8, 8, -8, 1]);
    let words = [n, m, number(rng)]
        .into_iter()
        .chain(pointers)
        .chain([fixed]);
    let words = words.map(|word| {
        if program.wide {
            Val::I64(word)
        } else {
            Val::I32(word as i32)
        }
    });
    words.chain([Val::I64(number(rng))]).collect()
}
