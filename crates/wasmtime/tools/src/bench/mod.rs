//! Times real programs, the benchmark's kernels and loops in C as Wasm, with and without the pass.
//!
//! Each is in a module that imports nothing, and is called as its [`Entry`] says.

mod clang;
mod kernels;
mod loops;
mod measure;
mod programs;
mod report;

use crate::observe::{self, Watch};
use crate::options::Checks;
use anyhow::{Context, Result, ensure};
use clang::Build;
use clap::ValueEnum;
use rayon::prelude::*;
use std::fmt;
use std::path::PathBuf;

/// Options of [`run`].
#[derive(clap::Args)]
pub struct Args {
    /// Run only these groups (programs, kernels, nests, loops) and the names that contain one of these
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
    /// Compare six builds by clang of each kernel, all with the pass on. Leaves out the programs
    #[arg(long)]
    builds: bool,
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
    fn builds(&self) -> &'static [Build] {
        if self.builds {
            &Build::ALL
        } else {
            &[Build::USUAL]
        }
    }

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
    Loops,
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
    entry: Entry,
}

/// The export that runs a benchmark.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    /// `run(times: i32) -> i64` prepares the input, does the work `times` times and returns a hash
    /// of the output.
    Run,
    /// `job NAME(step: i32) -> i64` does one of those three, for work that uses its input up. The
    /// module holds other jobs too.
    Job,
}

/// The benchmarks that are built together.
struct Source {
    /// One for each of [`Args::builds`].
    modules: Vec<PathBuf>,
    benchmarks: Vec<Benchmark>,
}

impl Source {
    /// Does `work` for each benchmark, and names the one that fails.
    fn each(&self, mut work: impl FnMut(&Benchmark) -> Result<()>) -> Result<()> {
        self.benchmarks
            .iter()
            .try_for_each(|benchmark| work(benchmark).with_context(|| benchmark.name.clone()))
    }
}

impl Benchmark {
    fn counts(&self, function: &str) -> bool {
        self.subject
            .as_ref()
            .is_none_or(|subject| subject == function)
    }
}

/// Fails if a module's output differs with the pass, or from one build to another.
pub fn run(args: &Args) -> Result<()> {
    let sources = build(args)?;
    if args.build_only {
        for module in sources.iter().flat_map(|source| &source.modules) {
            println!("{}", module.display());
        }
        return Ok(());
    }
    let (mut rows, mut spreads) = (Vec::new(), Vec::new());
    let inspects = args.hot.is_some() || args.dump.is_some();
    for &checks in &args.checks {
        match (inspects, args.builds) {
            (true, _) => {}
            (false, true) => report::builds_heading(checks),
            (false, false) => report::heading(checks),
        }
        for source in &sources {
            let result = match (inspects, args.builds) {
                (true, _) => inspect(args, source, checks),
                (false, true) => compare_builds(source, checks, args.rounds, &mut spreads),
                (false, false) => compare_with_stock(source, checks, args.rounds, &mut rows),
            };
            result.with_context(|| format!("under {checks}"))?;
        }
    }
    report::summary(&rows);
    report::builds_summary(&spreads);
    Ok(())
}

fn compare_with_stock(
    source: &Source,
    checks: Checks,
    rounds: u32,
    rows: &mut Vec<measure::Row>,
) -> Result<()> {
    let compile = |on| measure::Compilation::best(&source.modules[0], checks, on);
    let sides = [compile(false)?, compile(true)?];
    source.each(|benchmark| {
        report::row(rows.push_mut(measure::row(benchmark, &sides, checks, rounds)?));
        Ok(())
    })
}

fn compare_builds(
    source: &Source,
    checks: Checks,
    rounds: u32,
    spreads: &mut Vec<measure::Spread>,
) -> Result<()> {
    let compile = |path: &PathBuf| measure::Compilation::once(path, checks, Watch::Remarks);
    let builds: Vec<_> = source.modules.iter().map(compile).collect::<Result<_>>()?;
    source.each(|benchmark| {
        report::spread(spreads.push_mut(measure::spread(benchmark, &builds, checks, rounds)?));
        Ok(())
    })
}

/// Does `--hot` or `--dump` for each build.
fn inspect(args: &Args, source: &Source, checks: Checks) -> Result<()> {
    for (build, path) in args.builds().iter().zip(&source.modules) {
        let name = |benchmark: &Benchmark| match args.builds {
            true => format!("{}.{}", benchmark.name, build.name),
            false => benchmark.name.clone(),
        };
        if let Some(count) = args.hot {
            let compiled = measure::Compilation::once(path, checks, Watch::Counts)?;
            source.each(|benchmark| {
                let loops = measure::hottest(benchmark, &compiled)?;
                report::hottest(&name(benchmark), checks, &loops, count);
                Ok(())
            })?;
        } else if let Some(dir) = &args.dump {
            // Written also if the compilation fails, which is when it is most wanted.
            let compiled = observe::compile(
                &checks.options().engine()?,
                &measure::read(path)?,
                Watch::Clif,
            );
            source.each(|benchmark| {
                let only = benchmark
                    .subject
                    .as_deref()
                    .filter(|_| benchmark.entry == Entry::Job);
                let stem = format!("{}.{checks}", name(benchmark));
                crate::dump::write_only(&compiled, dir, &stem, only)
            })?;
            compiled
                .module
                .with_context(|| path.display().to_string())?;
        }
    }
    Ok(())
}

/// Builds what `args` selects, unless it is built already.
fn build(args: &Args) -> Result<Vec<Source>> {
    let programs =
        programs::names().filter(|name| !args.builds && args.selects(Group::Programs, name));
    let programs: Vec<_> = programs.collect();
    let built: Vec<_> = programs
        .par_iter()
        .map(|name| programs::build(name))
        .collect::<Result<_>>()?;
    let mut sources: Vec<_> = built.into_iter().flatten().collect();

    // Listing the kernels takes a build of the native benchmark.
    let loops = loops::select(args)?;
    let names_no_kernel = |filter: &String| {
        let mut jobs = loops.iter().flat_map(|(_, jobs)| jobs);
        matches!(
            Group::from_str(filter, false),
            Ok(Group::Programs | Group::Loops)
        ) || programs::names().any(|name| name == filter)
            || jobs.any(|job| job.name == *filter)
    };
    if args.filters.is_empty() || !args.filters.iter().all(names_no_kernel) {
        sources.extend(kernels::build(args)?);
    }
    let loops = loops
        .into_par_iter()
        .map(|(path, jobs)| loops::build(args, path, jobs));
    sources.extend(loops.collect::<Result<Vec<_>>>()?);

    for filter in &args.filters {
        let mut benchmarks = sources.iter().flat_map(|source| &source.benchmarks);
        let found = benchmarks.any(|b| matches(filter, b.group, &b.name));
        ensure!(found, "`{filter}` matches no benchmark that can be built");
    }
    Ok(sources)
}
