//! Compares a batch of generated modules, and counts what it exercised.

use crate::compare::{Agreement, Case, End};
use crate::generate::{self, Generated, Generator};
use crate::observe::{Compiled, Seen, Watch};
use crate::spectre::{self, Bound};
use crate::worker::{self, Worker};
use anyhow::{Context, Result, ensure};
use clif_loopopt::Outcome;
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, mpsc};
use std::{env, fs, thread};

const EXCUSED: &str =
    "a trap's offset is excused, since Cranelift names another or none without the pass";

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
    /// Stop after this many failures
    #[arg(long, value_name = "COUNT", default_value = "10")]
    max_failures: NonZero<usize>,
    /// How many processes run modules [default: one for each core]
    #[arg(long, value_name = "COUNT")]
    jobs: Option<NonZero<usize>>,
    /// Be one of those processes
    #[arg(long, hide = true)]
    worker: bool,
}

/// What one module exercised.
type Tags = BTreeSet<String>;

/// Fails if any module behaves differently with the pass.
pub fn run(args: &Args) -> Result<()> {
    let dir = args.failures.clone();
    let dir = dir.unwrap_or_else(|| xtask::work_dir().join("failures"));
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    if args.worker {
        return worker::serve(|seed| {
            let tags = check(&generate::module(seed.parse()?, args.generator)?, &dir)?;
            Ok(Vec::from_iter(tags).join("\n"))
        });
    }
    let end = args.seed.checked_add(args.count);
    let seeds = &Mutex::new(args.seed..end.context("the last seed does not fit in 64 bits")?);
    let jobs = args.jobs.map_or_else(thread::available_parallelism, Ok)?;
    let program = env::current_exe()?;

    let (mut totals, mut agreed, mut failed) = (BTreeMap::<String, u64>::new(), 0, 0);
    thread::scope(|scope| {
        let (sender, answers) = mpsc::channel();
        for _ in 0..jobs.get() {
            let mut command = Command::new(&program);
            command.args(env::args_os().skip(1)).arg("--worker");
            let (mut worker, sender) = (Worker::new(command), sender.clone());
            scope.spawn(move || {
                std::iter::from_fn(|| seeds.lock().ok()?.next())
                    .try_for_each(|seed| sender.send((seed, worker.ask(&seed.to_string()))))
            });
        }
        drop(sender);
        for (seed, answer) in answers {
            match answer {
                Ok(tags) => {
                    agreed += 1;
                    for tag in tags.lines() {
                        *totals.entry(tag.into()).or_default() += 1;
                    }
                }
                Err(error) => {
                    failed += 1;
                    println!("seed {seed}: {error:#}\n");
                }
            }
            if failed == args.max_failures.get() {
                break;
            }
        }
    });
    let excused = totals.remove(EXCUSED).unwrap_or(0);
    for (tag, count) in totals {
        println!("{count:>8}  {tag}");
    }
    println!("{agreed} modules agree, {failed} fail");
    println!("in {excused} of those that agree, {EXCUSED}");
    ensure!(failed == 0, "the failing modules are in {}", dir.display());
    Ok(())
}

/// Fails if the module behaves differently with the pass, and then leaves it and its CLIF in `dir`.
pub fn check(generated: &Generated, dir: &Path) -> Result<Tags> {
    let Generated { name, case, .. } = generated;
    // Written first, so that a crash or a hang leaves them behind.
    let extension = if case.wasm.starts_with(b"\0asm") {
        "wasm"
    } else {
        "wat"
    };
    let path = dir.join(format!("{name}.{extension}"));
    fs::write(&path, &case.wasm).with_context(|| format!("cannot write {}", path.display()))?;
    let on = case.compile(Watch::Clif)?;
    crate::dump::write(&on, dir, name)?;
    let tags = examine(generated, &on).with_context(|| format!("{name} with {}", case.options))?;
    fs::remove_file(path)?;
    crate::dump::paths(dir, name)
        .iter()
        .try_for_each(fs::remove_file)?;
    Ok(tags)
}

fn examine(generated: &Generated, on: &Compiled) -> Result<Tags> {
    let mut tags = generated.tags.clone();
    let Agreement { ends, excused } = generated.case.compare(on)?;
    if excused > 0 {
        tags.insert(EXCUSED.into());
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
