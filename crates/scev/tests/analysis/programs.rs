//! Whole programs, run against their analysis.

use clif_scev_compare_llvm::corpus;
use fastrand::Rng;

use crate::generate;
use crate::oracle::{self, Tested};
use crate::support::compile;

fn check_seeds(seeds: std::ops::Range<u64>) {
    let mut tested = Tested::default();
    for seed in seeds.clone() {
        let (ty, source) = generate::program(seed);
        let func = compile(ty, &source).func;
        let run = std::panic::AssertUnwindSafe(|| {
            oracle::check(&func, &mut Rng::with_seed(seed), 12, 300, &mut tested)
        });
        assert!(
            std::panic::catch_unwind(run).is_ok(),
            "seed {seed}: {ty} {source}"
        );
    }
    let Tested {
        recurrences,
        counts,
        assumed_counts,
        exit_values,
        no_wraps,
    } = tested;
    let rarest = [recurrences, counts, assumed_counts, exit_values, no_wraps]
        .into_iter()
        .min();
    assert!(rarest > Some(seeds.count()), "{tested:?}");
}

#[test]
fn random_programs() {
    check_seeds(0..1500);
}

#[test]
#[ignore = "takes minutes"]
fn many_random_programs() {
    check_seeds(0..30_000);
}

#[test]
fn the_loops_compared_with_llvm() {
    let (mut rng, mut tested) = (Rng::with_seed(1), Tested::default());
    for case in corpus() {
        oracle::check(
            &compile(case.ty, &case.source).func,
            &mut rng,
            25,
            2500,
            &mut tested,
        );
    }
    assert!(
        tested.counts > 5000 && tested.exit_values > 5000,
        "{tested:?}"
    );
}
