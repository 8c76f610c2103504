//! Compares a batch of generated modules, and counts what it exercised.

use crate::compare::{Agreement, Case, End};
use crate::generate::{self, Generated, Generator};
use crate::observe::{Compiled, Seen, Watch};
use crate::spectre::{self, Bound};
use anyhow::{Context, Result, bail, ensure};
use clif_loopopt::Outcome;
use rayon::prelude::*;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

/// A module takes milliseconds, so after this long without a result one is taken to hang.
const PATIENCE: Duration = Duration::from_secs(180);

const MAX_FAILURES: usize = 10;

/// Options of [`run`].
#[derive(clap::Args)]
pub struct Args {
    /// How many modules to generate
    #[arg(long, short = 'n', default_value_t = 500)]
    count: u64,
    /// The first module's seed; the others follow it
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Use one generator only [default: wasm-smith for every fourth seed]
    #[arg(long)]
    generator: Option<Generator>,
    /// Where failing modules and their CLIF go [default: target/wasmtime/failures]
    #[arg(long, value_name = "DIR")]
    failures: Option<PathBuf>,
}

/// What one module exercised.
type Tags = BTreeSet<String>;

/// Fails if any module behaves differently with the pass.
pub fn run(args: &Args) -> Result<()> {
    let dir = args.failures.clone();
    let dir = dir.unwrap_or_else(|| xtask::work_dir().join("failures"));
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let end = args.seed.checked_add(args.count);
    let seeds = args.seed..end.context("the last seed does not fit in 64 bits")?;

    let (sender, results) = mpsc::channel();
    let (generator, workers_dir) = (args.generator, dir.clone());
    let workers = thread::spawn(move || {
        seeds.into_par_iter().try_for_each(|seed| {
            let result = check(&generate::module(seed, generator)?, &workers_dir);
            anyhow::Ok(sender.send(result.with_context(|| format!("seed {seed}")))?)
        })
    });

    let (mut totals, mut agreed, mut failed) = (BTreeMap::<_, u64>::new(), 0, 0);
    while failed < MAX_FAILURES {
        match results.recv_timeout(PATIENCE) {
            Ok(Ok(tags)) => {
                agreed += 1;
                for tag in tags {
                    *totals.entry(tag).or_default() += 1;
                }
            }
            Ok(Err(error)) => {
                failed += 1;
                println!("{error:#}\n");
            }
            Err(RecvTimeoutError::Timeout) => bail!("a module hangs; see {}", dir.display()),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    for (tag, count) in totals {
        println!("{count:>8}  {tag}");
    }
    println!("{agreed} modules agree, {failed} fail");
    ensure!(failed == 0, "the failing modules are in {}", dir.display());
    workers
        .join()
        .unwrap_or_else(|_| bail!("a worker panicked"))
}

/// Fails if the module behaves differently with the pass, and then leaves it and its CLIF in `dir`.
pub fn check(generated: &Generated, dir: &Path) -> Result<Tags> {
    let Generated { name, case, .. } = generated;
    // Written first, so that a crash or a hang leaves it behind.
    let extension = if case.wasm.starts_with(b"\0asm") {
        "wasm"
    } else {
        "wat"
    };
    let path = dir.join(format!("{name}.{extension}"));
    fs::write(&path, &case.wasm).with_context(|| format!("cannot write {}", path.display()))?;
    let on = case.compile(Watch::Clif)?;
    let tags = examine(generated, &on);
    if tags.is_ok() {
        fs::remove_file(path)?;
    } else {
        crate::dump::write(&on, dir, name)?;
    }
    tags.with_context(|| format!("{name} with {}", case.options))
}

fn examine(generated: &Generated, on: &Compiled) -> Result<Tags> {
    let mut tags = generated.tags.clone();
    let Agreement {
        ends,
        other_offsets,
    } = generated.case.compare(on)?;
    if other_offsets.is_some() {
        tags.insert("a trap's offsets agree only with Cranelift's folding prevented".into());
    }
    if ends.is_empty() {
        tags.insert("end: no call was made".into());
    }
    for end in ends {
        if let End::Trapped(trap, _) = end {
            tags.insert(format!("end: {trap:?}"));
        }
    }
    if generated.checks.guards_speculation() && obeys_spectre_rule(on)? {
        tags.insert("the Spectre rule was checked on optimised code".into());
    }
    if on.functions.iter().any(Seen::was_optimized) {
        tags.extend(executed(&generated.case)?);
    }
    Ok(tags)
}

/// Fails if the pass broke the rule in a function that obeyed it. Says whether one of those was
/// optimised.
pub fn obeys_spectre_rule(on: &Compiled) -> Result<bool> {
    let mut checked = false;
    for seen in &on.functions {
        let (Some(before), Some(after)) = (&seen.before, &seen.after) else {
            continue;
        };
        // Wasmtime leaves some accesses unguarded itself, such as those of a short `memory.copy`.
        let mut bounds = [Bound::Loaded, Bound::Constant].into_iter();
        if let Some(bound) = bounds.find(|&bound| spectre::check(before, bound).is_ok()) {
            // A memory whose size is fixed may have been told to the pass as a constant.
            let mut memories = seen.memories.iter();
            let fixed = memories.any(|(heap, _)| heap.memory.static_heap_size().is_some());
            let bound = if fixed { Bound::Constant } else { bound };
            let result = spectre::check(after, bound);
            let guarded =
                result.with_context(|| format!("{} breaks the Spectre rule", after.name))?;
            checked |= guarded > 0 && seen.was_optimized();
        }
    }
    Ok(checked)
}

/// The transforms whose code really ran.
pub fn executed(case: &Case) -> Result<Tags> {
    let mut tags = Tags::new();
    for seen in case.count()? {
        for (remark, count) in seen.counts() {
            if let (Outcome::Applied { transforms, .. }, 1..) = (&remark.outcome, count) {
                tags.extend(transforms.iter().map(|t| format!("executed: {t}")));
            }
        }
    }
    Ok(tags)
}
