//! The command `clif-loopopt-check`.

use anyhow::{Context, Result};
use clap::Parser;
use clif_loopopt::{Config, Effort, Transform};
use clif_loopopt_check::{Checker, Failure, Family};
use std::fs;
use std::io::{self, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

/// Runs generated loop programs with and without clif-loopopt, and shrinks any that differ.
///
/// Exits with 1 if a program fails, and with 2 if it cannot check.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The first seed. Each program has its own, counting up.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many programs to check.
    #[arg(long, default_value_t = 1000)]
    count: u64,
    /// The target, as "TRIPLE FEATURE...". The default is the host with its features.
    #[arg(long)]
    target: Option<String>,
    /// How many threads to use.
    #[arg(long, default_value = "1")]
    jobs: NonZeroUsize,
    /// Transforms to switch off.
    #[arg(long, value_delimiter = ',', value_name = "TRANSFORM")]
    disable: Vec<Transform>,
    /// The pass's level of effort: small, balanced or full. By default each seed has the next.
    #[arg(long, value_name = "LEVEL")]
    effort: Option<Effort>,
    /// Which programs to generate.
    #[arg(long, value_enum, default_value_t)]
    family: Family,
    /// Check the analysis on every program, not on a sample.
    #[arg(long)]
    analyze: bool,
    /// Stop after this many failures.
    #[arg(long, default_value = "10")]
    max_failures: NonZeroUsize,
    /// Where to write the shrunk failures.
    #[arg(long, default_value = "target/check-failures", value_name = "DIR")]
    out: PathBuf,
    /// Print the program of --seed, the pass's output, its remarks and any input that differs.
    #[arg(long, conflicts_with = "count")]
    show: bool,
    /// Like --show, for a failure that was written earlier. The default target is the file's.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["show", "seed", "count"])]
    replay: Option<PathBuf>,
}

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(agrees) => u8::from(!agrees).into(),
        Err(error) => {
            eprintln!("error: {error:#}");
            2.into()
        }
    }
}

fn run(options: Options) -> Result<bool> {
    let read =
        |path: &PathBuf| fs::read_to_string(path).with_context(|| path.display().to_string());
    let case = options.replay.as_ref().map(read).transpose()?;
    let own_target = case
        .iter()
        .flat_map(|case| case.lines())
        .find_map(|line| line.strip_prefix("target"));
    let isa = clif_loopopt_exec::isa(options.target.as_deref().or(own_target), &[])?;
    let config = (options.disable.into_iter()).fold(Config::default(), Config::without);
    let mut checker = match options.effort {
        Some(effort) => Checker::new(isa, config.with_effort(effort)),
        None => Checker::of_every_effort(isa, config),
    };
    (checker.family, checker.jobs) = (options.family, options.jobs.get());
    checker.always_analyzes = options.analyze;
    checker.max_failures = options.max_failures.get();
    let mut stdout = io::stdout();

    let shown = match options.replay.zip(case) {
        Some((path, case)) => Some(
            checker
                .replay(&case)
                .with_context(|| path.display().to_string())?,
        ),
        None => options
            .show
            .then(|| checker.show(options.seed))
            .transpose()?,
    };
    if let Some((transcript, fault)) = shown {
        writeln!(stdout, "{transcript}")?;
        return Ok(fault.is_none());
    }

    let end = options
        .seed
        .checked_add(options.count)
        .context("the last seed does not fit in 64 bits")?;
    let start = Instant::now();
    let tally = checker.run(options.seed..end, |tally| {
        if io::stderr().is_terminal() {
            eprint!(
                "{} of {} programs, {} failed\r",
                tally.programs,
                options.count,
                tally.failures.len()
            );
        }
    })?;
    writeln!(stdout, "{tally}")?;
    writeln!(
        stdout,
        "{:.0} programs per second",
        tally.programs as f64 / start.elapsed().as_secs_f64()
    )?;
    for failure in &tally.failures {
        writeln!(stdout, "seed {}: {}", failure.seed, failure.fault)?;
        let path = save(failure, &options.out)
            .with_context(|| format!("cannot write to {}", options.out.display()))?;
        writeln!(stdout, "  {}", path.display())?;
    }
    Ok(tally.failures.is_empty())
}

/// Writes `failure` to a file of its own. An earlier, different case of the same seed stays.
fn save(failure: &Failure, directory: &Path) -> Result<PathBuf> {
    fs::create_dir_all(directory)?;
    let mut path = directory.join(format!("seed-{}.clif", failure.seed));
    let mut copies = 1;
    while fs::read(&path).is_ok_and(|old| old != failure.filetest.as_bytes()) {
        copies += 1;
        path = directory.join(format!("seed-{}-{copies}.clif", failure.seed));
    }
    fs::write(&path, &failure.filetest)?;
    Ok(path)
}
