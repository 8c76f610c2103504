//! The analysis against execution, on recurrences and counters at the edges of their types.

#![no_main]

use clif_loopopt_check::Family;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| clif_loopopt_fuzz::check(Family::Arithmetic, bytes));
