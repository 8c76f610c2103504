//! A quick seeded run of the pass on each target and at each level of effort, and the cases that once failed.

use clif_loopopt::{Config, Effort, Transform};
use clif_loopopt_check::{Checker, Dice, Tally};
use clif_loopopt_exec::{Unavailable, isa};
use std::ops::Range;

/// Makes two tests of a function that takes one in so many of its seeds: a sample, and the whole sweep.
macro_rules! sweep {
    ($name:ident) => {
        mod $name {
            #[test]
            fn sample() {
                super::$name(4);
            }

            #[test]
            #[ignore = "a whole sweep"]
            fn whole() {
                super::$name(1);
            }
        }
    };
}

fn seeds(first: u64, count: u64, share: u64) -> Range<u64> {
    first..first + count / share
}

/// The tally of a run with no failure, or `None` if the target cannot run here.
fn agree(target: Option<&str>, seeds: Range<u64>) -> Option<Tally> {
    let mut checker = Checker::of_every_effort(isa(target, &[]).unwrap(), Config::default());
    checker.max_failures = 1;
    let tally = match checker.run(seeds, |_| {}) {
        Ok(tally) => tally,
        Err(error) => {
            let is_skipped = error
                .downcast_ref::<Unavailable>()
                .is_some_and(|cause| !cause.fails_tests());
            assert!(is_skipped, "{error:#}");
            eprintln!("skipped: {error}");
            return None;
        }
    };
    assert!(tally.failures.is_empty(), "{}", tally.failures[0].filetest);
    // A generator whose inputs were all discarded would agree with anything.
    assert!(
        tally.compared > 7 * tally.programs && tally.trapped > tally.programs,
        "{tally}"
    );
    assert!(
        tally.unsupported + tally.unexercised < tally.programs / 10,
        "{tally}"
    );
    assert!(tally.predictions > 100 * tally.programs, "{tally}");
    for case in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).unwrap() {
        let path = case.unwrap().path();
        let (transcript, fault) = checker
            .replay(&std::fs::read_to_string(&path).unwrap())
            .unwrap();
        assert!(fault.is_none(), "{}\n{transcript}", path.display());
    }
    Some(tally)
}

sweep!(host);
fn host(share: u64) {
    let tally = agree(None, seeds(0, 1500, share)).expect("the host runs its own code");
    assert!(
        tally.share(Transform::FastLoop) > 50.0 && tally.share(Transform::Vectorize) > 25.0,
        "{tally}"
    );
    assert!(
        tally.share(Transform::ForwardSlots) > 5.0 && tally.share(Transform::SplitTables) > 0.5,
        "{tally}"
    );
    // Some guards fail on every input, and those programs must not count.
    assert!(
        tally.executed[&Transform::Vectorize] < tally.applied[&Transform::Vectorize],
        "{tally}"
    );
}

sweep!(each_transform_switched_off);
fn each_transform_switched_off(share: u64) {
    for (n, transform) in (0..).zip(Transform::all()) {
        let checker = Checker::of_every_effort(
            isa(None, &[]).unwrap(),
            Config::default().without(transform),
        );
        let tally = checker
            .run(seeds(10_000 + 60 * n, 60, share), |_| {})
            .unwrap();
        assert!(
            tally.failures.is_empty(),
            "without {transform}: {}",
            tally.failures[0].filetest
        );
        assert!(
            !tally.applied.contains_key(&transform),
            "{transform} is applied though it is off"
        );
    }
}

#[test]
fn bytes_of_a_fuzzer() {
    let checker = Checker::new(
        isa(None, &[]).unwrap(),
        Config::default().with_effort(Effort::Full),
    );
    let mut machine = checker.machine().unwrap();
    // A constant stream makes the same choice again and again, which must not nest without end.
    for byte in 0..=255 {
        let failure = checker
            .check(Dice::from_bytes(&[byte; 400]), &mut machine)
            .unwrap();
        assert!(failure.is_none(), "{byte}: {}", failure.unwrap().filetest);
    }
}

sweep!(x86_64_sse2);
fn x86_64_sse2(share: u64) {
    agree(Some("x86_64"), seeds(2000, 500, share));
}

sweep!(x86_64_sse42);
fn x86_64_sse42(share: u64) {
    agree(
        Some("x86_64 has_sse3 has_ssse3 has_sse41 has_sse42 has_popcnt"),
        seeds(3000, 500, share),
    );
}

sweep!(aarch64);
fn aarch64(share: u64) {
    agree(Some("aarch64"), seeds(4000, 200, share.min(2)));
}

sweep!(riscv64);
fn riscv64(share: u64) {
    agree(Some("riscv64"), seeds(5000, 200, share.min(2)));
}

sweep!(riscv64_with_vectors);
fn riscv64_with_vectors(share: u64) {
    agree(
        Some("riscv64 has_v has_zba has_zbb"),
        seeds(6000, 200, share.min(2)),
    );
}
