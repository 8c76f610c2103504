//! The mode for emulated targets, where time means nothing: instructions executed.

use crate::options::Options;
use crate::progress::{Failures, Phase};
use crate::report::{self, Row};
use anyhow::Result;
use clif_loopopt_bench::{Input, count};
use clif_loopopt_exec::Machine;

pub fn run(options: &Options, out: &mut String) -> Result<()> {
    let (isa, config, kernels) = (options.isa()?, options.config(), options.kernels()?);
    // A missing emulator is one error, rather than one for each kernel.
    Machine::emulated(isa.clone())?;
    let clang = options.clang();

    let (mut rows, mut failures) = (Vec::new(), Failures::default());
    let phase = Phase::new("counting");
    for kernel in kernels {
        phase.step(&kernel.name);
        for size in options.sizes(kernel) {
            let input = Input::new(kernel, size)?;
            for &style in options.styles() {
                let counts = count(&input, style, &isa, &config, clang.as_ref());
                if let Some(counts) = failures.note(kernel.symbol(style), counts) {
                    let costs = counts
                        .instructions
                        .iter()
                        .map(|&(contender, count)| (contender, count as f64));
                    rows.push(Row::new(
                        (kernel, style, size),
                        &counts.remarks,
                        costs.collect(),
                    ));
                }
            }
        }
    }
    drop(phase);
    if !rows.is_empty() {
        let title = format!(
            "Times fewer instructions on {} than stock Cranelift",
            isa.name()
        );
        report::write(out, &rows, options, &title, "insts")?;
    }
    failures.into_result()
}
