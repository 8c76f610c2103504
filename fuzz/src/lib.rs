//! What the fuzz targets share: one checker and one machine for the whole process.

use clif_loopopt_check::{Checker, Dice, Family};
use clif_loopopt_exec::{Machine, isa};
use std::cell::RefCell;

thread_local! {
    static STATE: RefCell<(Checker, Machine)> = {
        let target = std::env::var("CLIF_LOOPOPT_TARGET").ok();
        let isa = isa(target.as_deref(), &[]).expect("CLIF_LOOPOPT_TARGET names a target");
        let checker = Checker::new(isa, Default::default());
        let machine = checker.machine().expect("the target runs here");
        RefCell::new((checker, machine))
    };
}

/// Checks the program of `family` that `bytes` choose, and panics with the shrunk case if it fails.
pub fn check(family: Family, bytes: &[u8]) {
    STATE.with_borrow_mut(|(checker, machine)| {
        checker.family = family;
        let failure = checker
            .check(Dice::from_bytes(bytes), machine)
            .expect("the machine works");
        if let Some(failure) = failure {
            panic!("{}", failure.filetest);
        }
    });
}
