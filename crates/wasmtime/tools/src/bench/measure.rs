//! Compiles, checks and times one benchmark.

use super::{Benchmark, Group};
use crate::compare::{Call, End, Running};
use crate::dump::function_names;
use crate::observe::{self, Watch};
use crate::options::Checks;
use anyhow::{Result, bail, ensure};
use clif_loopopt::Remark;
use std::time::{Duration, Instant};
use wasmtime::{Module, TypedFunc};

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
    pub compile: [f64; 2],
    /// The part of compiling that was spent in the pass.
    pub pass: f64,
    pub bytes: [usize; 2],
    /// With the index of their function.
    pub remarks: Vec<(usize, Remark)>,
}

struct Side {
    running: Running,
    run: TypedFunc<u32, u64>,
}

impl Side {
    fn new(module: &Module) -> Result<Self> {
        let mut running = Running::new(module)?;
        if module.get_export("_initialize").is_some() {
            let end = running.call(&Call::new("_initialize", &[]))?;
            ensure!(end == End::Returned(Vec::new()), "`_initialize`: {end:?}");
        }
        let run = running.instance.get_typed_func(&mut running.store, "run")?;
        Ok(Side { running, run })
    }

    fn time(&mut self, times: u32) -> Result<(u64, Duration)> {
        let start = Instant::now();
        let hash = self.run.call(&mut self.running.store, times)?;
        Ok((hash, start.elapsed()))
    }
}

pub fn row(benchmark: &Benchmark, checks: Checks, rounds: u32) -> Result<Row> {
    let wasm = benchmark.wasm()?;
    let mut row = Row {
        name: benchmark.name.clone(),
        group: benchmark.group,
        checks,
        run: [0.0; 2],
        compile: [f64::MAX; 2],
        pass: f64::MAX,
        bytes: [0; 2],
        remarks: Vec::new(),
    };
    let mut compile = |on: bool| {
        let (engine, side) = (checks.options().pass(on).engine()?, usize::from(on));
        let (first, mut done) = (Instant::now(), 0);
        let compiled = loop {
            let start = Instant::now();
            let compiled = observe::compile(&engine, &wasm, Watch::Remarks);
            row.compile[side] = row.compile[side].min(start.elapsed().as_secs_f64());
            if on {
                row.pass = row.pass.min(
                    compiled
                        .functions
                        .iter()
                        .map(|f| f.time.as_secs_f64())
                        .sum(),
                );
            }
            done += 1;
            if done >= COMPILATIONS && first.elapsed() > COMPILING {
                break compiled;
            }
        };
        let module = compiled.module?;
        let counts: Vec<_> = function_names(&module)
            .iter()
            .map(|name| benchmark.counts(name))
            .collect();
        let counted = module
            .functions()
            .zip(&counts)
            .filter(|(_, counts)| **counts);
        row.bytes[side] = counted.map(|(function, _)| function.len).sum();
        ensure!(
            row.bytes[side] > 0,
            "the module lacks the kernel's function"
        );
        for seen in compiled
            .functions
            .into_iter()
            .filter(|seen| counts[seen.index])
        {
            row.remarks
                .extend(seen.remarks.into_iter().map(|remark| (seen.index, remark)));
        }
        Side::new(&module)
    };
    let mut sides = [compile(false)?, compile(true)?];
    row.run = time(&mut sides, rounds)?;
    Ok(row)
}

/// The best time of one repetition on each side. Both get the same calls, so they have to agree.
fn time([off, on]: &mut [Side; 2], rounds: u32) -> Result<[f64; 2]> {
    let mut both = |times| {
        let ((expected, off), (hash, on)) = (off.time(times)?, on.time(times)?);
        ensure!(
            hash == expected,
            "`run({times})` gives {hash:#x}, not {expected:#x}"
        );
        Ok([off, on])
    };
    let mut best = |times, rounds| {
        (0..rounds).try_fold([Duration::MAX; 2], |[off, on], _| {
            both(times).map(|new| [off.min(new[0]), on.min(new[1])])
        })
    };
    // What `run` spends on its input and its hash is taken off, and has to be the smaller part.
    let overhead = best(0, rounds + 1)?;
    let is_enough = |[off, on]: [Duration; 2]| off >= overhead[0] + SAMPLE && on >= overhead[1] * 2;
    for times in (0..32).map(|log| 1 << log) {
        // Tested again on the best times, since one sample may just have been slow.
        if is_enough(best(times, 1)?)
            && let total = best(times, rounds)?
            && is_enough(total)
        {
            on.running.matches(&mut off.running)?;
            return Ok(
                [0, 1].map(|side| (total[side] - overhead[side]).as_secs_f64() / f64::from(times))
            );
        }
    }
    bail!("the work takes no measurable time")
}

/// Each remark with its function's name, and how often its block runs in one repetition.
pub fn hottest(benchmark: &Benchmark, checks: Checks) -> Result<Vec<(u64, String, Remark)>> {
    let compiled = observe::compile(
        &checks.options().engine()?,
        &benchmark.wasm()?,
        Watch::Counts,
    );
    let module = compiled.module?;
    let (names, mut side) = (function_names(&module), Side::new(&module)?);
    let functions = || {
        compiled
            .functions
            .iter()
            .filter(|seen| benchmark.counts(&names[seen.index]))
    };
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
            (after - before, names[index].clone(), remark.clone())
        })
        .collect();
    loops.sort_by_key(|entry| std::cmp::Reverse(entry.0));
    Ok(loops)
}
