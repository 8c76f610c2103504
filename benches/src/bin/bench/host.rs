//! The steps that the modes which run on the host share: build, check, time.

use crate::options::Options;
use crate::progress::{Failures, Phase};
use crate::report::Row;
use anyhow::Result;
use clif_loopopt_bench::{Build, Case, Clang, Input, Kernel, Timer, Width, measure};
use std::time::Duration;

const WIDTHS: [Width; 2] = [Width::Bits128, Width::Unrestricted];

/// One kernel, ready to run.
pub struct Prepared {
    /// One for each style, with the time that unrestricted clang took.
    pub builds: Vec<(Build, Option<Duration>)>,
    inputs: Vec<Input>,
}

pub fn build_clang(options: &Options) -> Result<()> {
    let (clang, kernels) = (options.required_clang()?, options.kernels()?);
    let phase = Phase::new("clang");
    for kernel in kernels {
        phase.step(&kernel.name);
        for &style in options.styles() {
            WIDTHS
                .iter()
                .try_for_each(|&width| clang.for_host(kernel, style, width).map(drop))?;
        }
    }
    Ok(())
}

/// Builds each chosen kernel that `inputs` has any for, and checks it on those.
pub fn prepare(
    options: &Options,
    clang: Option<&Clang>,
    failures: &mut Failures,
    inputs: impl Fn(&'static Kernel) -> Result<Vec<Input>>,
) -> Result<Vec<Prepared>> {
    let (config, kernels) = (options.config(), options.kernels()?);
    let phase = Phase::new("checking");
    let mut prepared = Vec::new();
    for kernel in kernels {
        let inputs = inputs(kernel)?;
        if inputs.is_empty() {
            continue;
        }
        phase.step(&kernel.name);
        let checked = |style| {
            let mut build = Build::new(kernel, style, &config)?;
            let mut clang_time = None;
            if let Some(clang) = clang {
                build.add_clang(clang, Width::Bits128)?;
                clang_time = Some(build.add_clang(clang, Width::Unrestricted)?.time()?);
            }
            for input in &inputs {
                Case::new(&build, input)
                    .check()
                    .map_err(|error| error.context(input.size))?;
            }
            Ok((build, clang_time))
        };
        let builds = options
            .styles()
            .iter()
            .filter_map(|&style| failures.note(kernel.symbol(style), checked(style)));
        prepared.push(Prepared {
            builds: builds.collect(),
            inputs,
        });
    }
    Ok(prepared)
}

/// Every build on every one of its inputs, input by input.
pub fn cases(prepared: &[Prepared]) -> Vec<Case<'_>> {
    let mut cases = Vec::new();
    for Prepared { builds, inputs } in prepared {
        for input in inputs {
            cases.extend(builds.iter().map(|(build, _)| Case::new(build, input)));
        }
    }
    cases
}

/// The nanoseconds that one call takes in each case.
pub fn time(mut cases: Vec<Case>, timer: Timer) -> Vec<Row> {
    let phase = Phase::new("timing");
    let costs = measure(&mut cases, timer, |sweep| {
        phase.step(format!("{}/{}", sweep + 1, timer.sweeps))
    });
    let row =
        |(case, costs): (&Case, _)| Row::new(case.key(), &case.build().compiled.remarks, costs);
    cases.iter().zip(costs).map(row).collect()
}
