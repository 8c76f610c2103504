//! The pass against the original, on every kind of program.

#![no_main]

use clif_loopopt_check::Family;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| clif_loopopt_fuzz::check_pass(Family::Mixed, bytes));
