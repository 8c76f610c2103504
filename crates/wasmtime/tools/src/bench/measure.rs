//! Compiles, checks and times the benchmarks.

use super::clang::Build;
use super::{Benchmark, Entry, Group};
use crate::compare::{Call, End, Running};
use crate::dump::function_names;
use crate::observe::{self, Seen, Watch};
use crate::options::Checks;
use anyhow::{Context, Result, bail, ensure};
use clif_loopopt::Remark;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};
use wasmtime::{Engine, Module, TypedFunc};

/// The least work that is timed at once.
const SAMPLE: Duration = Duration::from_millis(1);

/// Compilation is repeated, for its best time, at least so often and for so long.
const COMPILATIONS: u32 = 5;
const COMPILING: Duration = Duration::from_millis(8);

/// Each pair is without the pass, then with it. Times are in seconds.
pub struct Row {
    pub name: String,
    pub group: Group,
    pub checks: Checks,
    pub run: [f64; 2],
    /// Of the whole module, even if it holds other benchmarks.
    pub compile: [f64; 2],
    /// The part of compiling that was spent in the pass.
    pub pass: f64,
    pub bytes: [usize; 2],
    /// With the index of their function.
    pub remarks: Vec<(usize, Remark)>,
}

/// One benchmark with the pass on, in each of [`Build::ALL`].
pub struct Spread {
    pub name: String,
    pub group: Group,
    pub checks: Checks,
    /// In seconds.
    pub run: Vec<f64>,
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// A compiled module, and what it took.
pub struct Compilation {
    module: Module,
    names: Vec<String>,
    functions: Vec<Seen>,
    time: Duration,
    /// The part of `time` that was spent in the pass.
    pass: Duration,
}

impl Compilation {
    fn new(engine: &Engine, path: &Path, watch: Watch) -> Result<Self> {
        let wasm = read(path)?;
        let start = Instant::now();
        let compiled = observe::compile(engine, &wasm, watch);
        let time = start.elapsed();
        let module = compiled
            .module
            .with_context(|| path.display().to_string())?;
        Ok(Compilation {
            names: function_names(&module),
            module,
            time,
            pass: compiled.functions.iter().map(|seen| seen.time).sum(),
            functions: compiled.functions,
        })
    }

    /// With the pass on.
    pub fn once(path: &Path, checks: Checks, watch: Watch) -> Result<Self> {
        Self::new(&checks.options().engine()?, path, watch)
    }

    /// With the best times of several.
    pub fn best(path: &Path, checks: Checks, on: bool) -> Result<Self> {
        let engine = checks.options().pass(on).engine()?;
        let (start, mut done) = (Instant::now(), 1);
        let mut best = Self::new(&engine, path, Watch::Remarks)?;
        while done < COMPILATIONS || start.elapsed() <= COMPILING {
            let next = Self::new(&engine, path, Watch::Remarks)?;
            (best.time, best.pass) = (best.time.min(next.time), best.pass.min(next.pass));
            done += 1;
        }
        Ok(best)
    }

    fn counted(&self, benchmark: &Benchmark) -> impl Iterator<Item = &Seen> {
        let functions = self.functions.iter();
        functions.filter(|seen| benchmark.counts(&self.names[seen.index]))
    }

    fn bytes(&self, benchmark: &Benchmark) -> Result<usize> {
        let functions = self.module.functions().zip(&self.names);
        let counted = functions.filter(|(_, name)| benchmark.counts(name));
        let bytes = counted.map(|(function, _)| function.len).sum();
        ensure!(bytes > 0, "the module lacks the kernel's function");
        Ok(bytes)
    }
}

/// The argument of an [`Entry::Job`].
enum Step {
    Prepare,
    Work,
    Hash,
}

/// An instance that runs one benchmark.
struct Side {
    label: &'static str,
    running: Running,
    entry: Entry,
    export: TypedFunc<u32, u64>,
}

impl Side {
    fn new(label: &'static str, benchmark: &Benchmark, compiled: &Compilation) -> Result<Self> {
        let mut running = Running::new(&compiled.module)?;
        if compiled.module.get_export("_initialize").is_some() {
            let end = running.call(&Call::new("_initialize", &[]))?;
            ensure!(end == End::Returned(Vec::new()), "`_initialize`: {end:?}");
        }
        let name = match benchmark.entry {
            Entry::Run => "run".into(),
            Entry::Job => format!("job {}", benchmark.name),
        };
        let export = running.instance.get_typed_func(&mut running.store, &name)?;
        Ok(Side {
            label,
            running,
            entry: benchmark.entry,
            export,
        })
    }

    fn call(&mut self, argument: u32) -> Result<(u64, Duration)> {
        let start = Instant::now();
        let result = self.export.call(&mut self.running.store, argument)?;
        Ok((result, start.elapsed()))
    }

    /// The hash of the output and the time, for so many repetitions.
    fn time(&mut self, times: u32) -> Result<(u64, Duration)> {
        if self.entry == Entry::Run {
            return self.call(times);
        }
        let mut total = Duration::ZERO;
        for _ in 0..times {
            self.call(Step::Prepare as u32)?;
            total += self.call(Step::Work as u32)?.1;
        }
        Ok((self.call(Step::Hash as u32)?.0, total))
    }
}

pub fn row(
    benchmark: &Benchmark,
    [off, on]: &[Compilation; 2],
    checks: Checks,
    rounds: u32,
) -> Result<Row> {
    let mut sides = [
        Side::new("stock", benchmark, off)?,
        Side::new("the pass", benchmark, on)?,
    ];
    let run = time(&mut sides, rounds)?;
    let [stock, optimized] = &mut sides;
    optimized.running.matches(&mut stock.running)?;
    let remarks = on.counted(benchmark).flat_map(|seen| {
        seen.remarks
            .iter()
            .map(|remark| (seen.index, remark.clone()))
    });
    Ok(Row {
        name: benchmark.name.clone(),
        group: benchmark.group,
        checks,
        run: [run[0], run[1]],
        compile: [off, on].map(|side| side.time.as_secs_f64()),
        pass: on.pass.as_secs_f64(),
        bytes: [off.bytes(benchmark)?, on.bytes(benchmark)?],
        remarks: remarks.collect(),
    })
}

/// Only the hashes are compared, since each build lays its memory out in its own way.
pub fn spread(
    benchmark: &Benchmark,
    builds: &[Compilation],
    checks: Checks,
    rounds: u32,
) -> Result<Spread> {
    let sides = Build::ALL.iter().zip(builds);
    let sides = sides.map(|(build, compiled)| Side::new(build.name, benchmark, compiled));
    Ok(Spread {
        name: benchmark.name.clone(),
        group: benchmark.group,
        checks,
        run: time(&mut sides.collect::<Result<Vec<_>>>()?, rounds)?,
    })
}

/// The best time of one repetition on each side. All get the same calls, so they have to agree.
fn time(sides: &mut [Side], rounds: u32) -> Result<Vec<f64>> {
    let mut best = |times, rounds| {
        let mut best = vec![Duration::MAX; sides.len()];
        for _ in 0..rounds {
            let mut first = None;
            for (side, best) in sides.iter_mut().zip(&mut best) {
                let (hash, time) = side.time(times)?;
                let (label, expected) = *first.get_or_insert((side.label, hash));
                ensure!(
                    hash == expected,
                    "{times} repetitions give {hash:#x} with {}, but {expected:#x} with {label}",
                    side.label
                );
                *best = time.min(*best);
            }
        }
        Ok(best)
    };
    // What `run` spends on its input and its hash is taken off, and has to be the smaller part.
    let overhead = best(0, rounds + 1)?;
    let is_enough = |total: &[Duration]| {
        let pairs = || total.iter().zip(&overhead);
        pairs().any(|(&total, &overhead)| total >= overhead + SAMPLE)
            && pairs().all(|(&total, &overhead)| total >= overhead * 2)
    };
    for times in (0..32).map(|log| 1 << log) {
        // Tested again on the best times, since one sample may just have been slow.
        if is_enough(&best(times, 1)?)
            && let total = best(times, rounds)?
            && is_enough(&total)
        {
            let work = total
                .iter()
                .zip(&overhead)
                .map(|(&total, &overhead)| total - overhead);
            return Ok(work
                .map(|work| work.as_secs_f64() / f64::from(times))
                .collect());
        }
    }
    bail!("the work takes no measurable time")
}

/// Each remark with its function's name, and how often its block runs in one repetition.
/// `compiled` has to be under [`Watch::Counts`].
pub fn hottest(
    benchmark: &Benchmark,
    compiled: &Compilation,
) -> Result<Vec<(u64, String, Remark)>> {
    let mut side = Side::new("the pass", benchmark, compiled)?;
    let functions = || compiled.counted(benchmark);
    side.time(0)?;
    let before: Vec<_> = functions()
        .flat_map(|seen| seen.counts())
        .map(|(_, count)| count)
        .collect();
    side.time(1)?;
    let after = functions().flat_map(|seen| seen.counts().map(|count| (seen.index, count)));
    let mut loops: Vec<_> = after
        .zip(before)
        .map(|((index, (remark, after)), before)| {
            (
                after - before,
                compiled.names[index].clone(),
                remark.clone(),
            )
        })
        .collect();
    loops.sort_by_key(|entry| std::cmp::Reverse(entry.0));
    Ok(loops)
}
