//! Times real programs and the benchmark's kernels as Wasm, with and without the pass.
//!
//! Each is a module that imports nothing and exports `run(times: i32) -> i64`, which prepares its
//! input, does its work `times` times and returns a hash of the output.

mod clang;
mod kernels;
mod measure;
mod programs;
mod report;

use crate::observe::{self, Watch};
use crate::options::Checks;
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rayon::prelude::*;
use std::path::PathBuf;
use std::{fmt, fs};

/// Options of [`run`].
#[derive(clap::Args)]
pub struct Args {
    /// Run only these groups (programs, kernels, nests) and the names that contain one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// How accesses are kept in bounds
    #[arg(long, value_delimiter = ',', default_values_t = Checks::MAIN)]
    checks: Vec<Checks>,
    /// The sizes of the nests: l1, l2, beyond or all
    #[arg(long, default_value = "l1")]
    sizes: String,
    /// Also run the nests that are kept out of tuning
    #[arg(long)]
    held_out: bool,
    /// How often to time each; the best time counts
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Only build the modules, and print their paths
    #[arg(long, group = "mode")]
    build_only: bool,
    /// Only print the remarks on the loops that run most often, this many for each module
    #[arg(long, group = "mode", value_name = "COUNT")]
    hot: Option<usize>,
    /// Only write the CLIF that the pass gets and makes to this directory
    #[arg(long, group = "mode", value_name = "DIR")]
    dump: Option<PathBuf>,
}

impl Args {
    fn selects(&self, group: Group, name: &str) -> bool {
        self.filters.is_empty()
            || self
                .filters
                .iter()
                .any(|filter| matches(filter, group, name))
    }
}

fn matches(filter: &str, group: Group, name: &str) -> bool {
    Group::from_str(filter, false).map_or(name.contains(filter), |named| named == group)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Group {
    Programs,
    Kernels,
    Nests,
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

struct Benchmark {
    name: String,
    group: Group,
    /// The one function whose size and remarks count, where the rest only drives it.
    subject: Option<String>,
    path: PathBuf,
}

impl Benchmark {
    fn wasm(&self) -> Result<Vec<u8>> {
        fs::read(&self.path).with_context(|| format!("cannot read {}", self.path.display()))
    }

    fn counts(&self, function: &str) -> bool {
        self.subject
            .as_ref()
            .is_none_or(|subject| subject == function)
    }
}

/// Fails if a module's output differs with the pass.
pub fn run(args: &Args) -> Result<()> {
    let benchmarks = build(args)?;
    if args.build_only {
        for benchmark in &benchmarks {
            println!("{}", benchmark.path.display());
        }
        return Ok(());
    }
    let mut rows = Vec::new();
    for &checks in &args.checks {
        if args.hot.is_none() && args.dump.is_none() {
            report::heading(checks);
        }
        for benchmark in &benchmarks {
            let name = &benchmark.name;
            let result = if let Some(count) = args.hot {
                measure::hottest(benchmark, checks)
                    .map(|loops| report::hottest(name, checks, &loops, count))
            } else if let Some(dir) = &args.dump {
                let compiled =
                    observe::compile(&checks.options().engine()?, &benchmark.wasm()?, Watch::Clif);
                crate::dump::write(&compiled, dir, &format!("{name}.{checks}"))
                    .and(compiled.module.map(drop))
            } else {
                measure::row(benchmark, checks, args.rounds)
                    .map(|row| report::row(rows.push_mut(row)))
            };
            result.with_context(|| format!("{name} under {checks}"))?;
        }
    }
    report::summary(&rows);
    Ok(())
}

/// Builds what `args` selects, unless it is built already.
fn build(args: &Args) -> Result<Vec<Benchmark>> {
    let programs = programs::names().filter(|name| args.selects(Group::Programs, name));
    let programs: Vec<_> = programs.collect();
    let built: Vec<_> = programs
        .par_iter()
        .map(|name| programs::build(name))
        .collect::<Result<_>>()?;
    let mut benchmarks: Vec<_> = built.into_iter().flatten().collect();

    // Listing the kernels takes a build of the native benchmark.
    let is_program =
        |filter: &String| filter == "programs" || programs::names().any(|name| name == filter);
    if args.filters.is_empty() || !args.filters.iter().all(is_program) {
        benchmarks.extend(kernels::build(args)?);
    }
    for filter in &args.filters {
        let found = benchmarks.iter().any(|b| matches(filter, b.group, &b.name));
        ensure!(found, "`{filter}` matches no benchmark that can be built");
    }
    Ok(benchmarks)
}
