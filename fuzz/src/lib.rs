//! What the targets that generate CLIF share: a fuzzer's bytes as a configuration and a program.

use clif_loopopt::{Config, Effort, Transform};
use clif_loopopt_check::{Checker, Dice, Family};
use clif_loopopt_exec::{Machine, isa};
use cranelift_codegen::isa::OwnedTargetIsa;
use std::cell::RefCell;

thread_local! {
    static TARGET: RefCell<(OwnedTargetIsa, Machine)> = {
        let target = std::env::var("CLIF_LOOPOPT_TARGET").ok();
        let isa = isa(target.as_deref(), &[]).expect("CLIF_LOOPOPT_TARGET names a target");
        let machine = Machine::new(isa.clone()).expect("the target runs here");
        RefCell::new((isa, machine))
    };
}

/// Checks the program that `bytes` choose, and panics with the shrunk case if it fails.
///
/// `set_up` turns the first byte into a checker, and the options that `--replay` needs to match it.
pub fn check(bytes: &[u8], set_up: impl FnOnce(usize, OwnedTargetIsa) -> (Checker, String)) {
    let Some((&first, bytes)) = bytes.split_first() else {
        return;
    };
    TARGET.with_borrow_mut(|(isa, machine)| {
        let (checker, options) = set_up(first.into(), isa.clone());
        let failure = checker
            .check(Dice::from_bytes(bytes), machine)
            .expect("the machine works");
        if let Some(failure) = failure {
            panic!(
                "clif-loopopt-check --replay FILE{options}\n{}",
                failure.filetest
            );
        }
    });
}

/// Checks the pass on a program of `family`, mostly at full effort and with every transform.
pub fn check_pass(family: Family, bytes: &[u8]) {
    check(bytes, |choice, isa| {
        let effort = Effort::all().nth(choice % 16).unwrap_or(Effort::Full);
        let mut config = Config::default().with_effort(effort);
        let mut options = format!(" --effort {effort}");
        if let Some(transform) = Transform::all().nth(choice / 4) {
            config = config.without(transform);
            options += &format!(" --disable {transform}");
        }
        let mut checker = Checker::new(isa, config);
        checker.family = family;
        (checker, options)
    })
}
