//! The kernels under criterion, as `GROUP/KERNEL/STYLE/SIZE/CONTENDER`. Held-out nests are left out.

use clif_loopopt::Config;
use clif_loopopt_bench::{Build, Case, Contender, Input, Style, kernels};
use criterion::{Criterion, criterion_group, criterion_main};
use std::cell::LazyCell;
use std::time::Duration;

fn all(criterion: &mut Criterion) {
    for kernel in kernels().iter().filter(|kernel| !kernel.held_out) {
        let mut group = criterion.benchmark_group(format!("{}/{}", kernel.group, kernel.name));
        for style in Style::ALL {
            // Lazy, so that what criterion's filter leaves out costs nothing.
            let build = LazyCell::new(|| Build::new(kernel, style, &Config::default()).unwrap());
            for &size in kernel.sizes() {
                let input = LazyCell::new(|| Input::new(kernel, size).unwrap());
                let mut case = None;
                for contender in [Contender::Stock, Contender::Ours] {
                    group.bench_function(format!("{style}/{size}/{contender}"), |bencher| {
                        let case = case.get_or_insert_with(|| {
                            let mut case = Case::new(&build, &input);
                            case.check().unwrap();
                            case
                        });
                        case.restore();
                        bencher.iter_custom(|times| case.time(contender, times));
                    });
                }
            }
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(500));
    targets = all
}
criterion_main!(benches);
