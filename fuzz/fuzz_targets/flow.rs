//! The pass on arbitrary valid control flow.

#![no_main]

use clif_loopopt_check::Family;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| clif_loopopt_fuzz::check_pass(Family::Flow, bytes));
