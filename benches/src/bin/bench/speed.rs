//! The default mode: speed-ups on the host, and compile times.

use crate::host::{self, Prepared};
use crate::options::Options;
use crate::progress::Failures;
use crate::report;
use anyhow::Result;
use clif_loopopt_bench::{CompileTimes, Input, Timer};
use std::fmt::Write;
use std::time::Duration;

pub fn run(options: &Options, out: &mut String) -> Result<()> {
    let mut failures = Failures::default();
    let prepared = host::prepare(options, options.clang().as_ref(), &mut failures, |kernel| {
        options
            .sizes(kernel)
            .into_iter()
            .map(|size| Input::new(kernel, size))
            .collect()
    })?;
    let rows = host::time(
        host::cases(&prepared),
        Timer {
            sweeps: options.sweeps,
            ..Timer::default()
        },
    );
    if !rows.is_empty() {
        report::write(out, &rows, options, "Speed-up over stock Cranelift", "ns")?;
        compile_times(out, &prepared)?;
    }
    failures.into_result()
}

fn compile_times(out: &mut String, prepared: &[Prepared]) -> Result<()> {
    let builds: Vec<_> = prepared.iter().flat_map(|kernel| &kernel.builds).collect();
    let mean = |total: Duration| total.as_secs_f64() * 1e6 / builds.len() as f64;
    let step = |step: fn(CompileTimes) -> Duration| {
        mean(
            builds
                .iter()
                .map(|(build, _)| step(build.compiled.times))
                .sum(),
        )
    };
    let (stock, ours) = (
        step(|times| times.stock),
        step(|times| times.pass + times.after_pass),
    );

    let profile = if cfg!(debug_assertions) {
        ", in the dev profile"
    } else {
        ""
    };
    writeln!(
        out,
        "\nCompile time, mean of {} functions{profile}",
        builds.len()
    )?;
    let mut line = |name, micros: f64| {
        write!(
            out,
            "\n{name:<20}{micros:>8.0} us {:>7.2}x stock",
            micros / stock
        )
    };
    line("stock", stock)?;
    line("pass alone", step(|times| times.pass))?;
    line("pass + Cranelift", ours)?;
    if let Some(total) = builds
        .iter()
        .map(|&&(_, clang)| clang)
        .sum::<Option<Duration>>()
    {
        line("clang -O3", mean(total))?;
        write!(
            out,
            ", {:.1}x pass + Cranelift (cached, without start-up)",
            mean(total) / ours
        )?;
    }
    let (before, after) = builds.iter().fold((0, 0), |(before, after), (build, _)| {
        (
            before + build.compiled.stock.code_buffer().len(),
            after + build.compiled.ours.code_buffer().len(),
        )
    });
    Ok(writeln!(
        out,
        "\n\nCode size: {before} bytes stock, {after} ours"
    )?)
}
