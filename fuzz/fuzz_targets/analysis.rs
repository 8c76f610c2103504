//! The analysis against execution, with the pass left out.

#![no_main]

use clif_loopopt_check::{Checker, Family};
use std::sync::Arc;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    clif_loopopt_fuzz::check(bytes, |choice, isa| {
        let mut checker = Checker::of_pass(isa, Arc::new(|_, _, _| Vec::new()));
        checker.family = [Family::Arithmetic, Family::Mixed][choice % 2];
        checker.always_analyzes = true;
        (checker, String::new())
    })
});
