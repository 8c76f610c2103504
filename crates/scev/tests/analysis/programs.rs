//! Whole programs, run against their analysis.

use clif_loopopt_check::Tested;
use clif_scev_compare_llvm::corpus;
use fastrand::Rng;

use crate::generate;
use crate::support::{compile, run};

fn check_seeds(seeds: std::ops::Range<u64>) {
    let mut tested = Tested::default();
    for seed in seeds.clone() {
        let (ty, source) = generate::program(seed);
        let func = compile(ty, &source).func;
        let check = std::panic::AssertUnwindSafe(|| {
            run(&func, &mut Rng::with_seed(seed), 12, 300, &mut tested)
        });
        assert!(
            std::panic::catch_unwind(check).is_ok(),
            "seed {seed}: {ty} {source}"
        );
    }
    let Tested {
        recurrences,
        counts,
        assumed_counts,
        exit_values,
        no_wraps,
        ..
    } = tested;
    let rarest = [recurrences, counts, assumed_counts, exit_values, no_wraps]
        .into_iter()
        .min();
    assert!(rarest > Some(seeds.count()), "{tested:?}");
}

sweep!(random_programs, 4);
fn random_programs(stride: usize) {
    check_seeds(0..1500 / stride as u64);
}

#[test]
#[ignore = "takes minutes"]
fn many_random_programs() {
    check_seeds(0..30_000);
}

sweep!(the_loops_compared_with_llvm, 5);
fn the_loops_compared_with_llvm(stride: usize) {
    let (mut rng, mut tested) = (Rng::with_seed(1), Tested::default());
    for case in corpus() {
        run(
            &compile(case.ty, &case.source).func,
            &mut rng,
            25 / stride,
            2500,
            &mut tested,
        );
    }
    assert!(
        tested.counts > 5000 / stride && tested.exit_values > 5000 / stride,
        "{tested:?}"
    );
}
