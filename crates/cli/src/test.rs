//! The `test` subcommand: runs files side by side, and sums up in their order.

use crate::args::Test;
use anyhow::{Result, ensure};
use clif_loopopt_filetests::{Options, Report, Verdict, find_tests, test_file};
use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

/// Cranelift's interpreter recurses once per call.
const STACK: usize = 64 << 20;

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
    skips: BTreeMap<String, usize>,
    /// Files in which a `test run` passed.
    executed_files: usize,
    failed_files: usize,
    skipped_files: usize,
}

pub fn run(args: &Test, out: &mut dyn Write) -> Result<()> {
    let options = Options {
        target: args.target.clone(),
        settings: args.settings.clone(),
        pass: args.pass.pass(),
        bless: args.bless || Options::bless_is_set(),
    };
    // A wrong option is one error, not one in every file.
    let settings: Vec<_> = args.settings.iter().map(String::as_str).collect();
    clif_loopopt_exec::isa(args.target.as_deref(), &settings)?;
    let mut files = Vec::new();
    for path in &args.paths {
        files.extend(find_tests(path)?);
    }
    let mut seen = HashSet::new();
    files.retain(|path| seen.insert(path.clone()));

    let mut tally = Tally::default();
    for_each_file(&files, &options, |path, reports| {
        tally.add(path, reports, args.verbose, out)
    })?;
    for (reason, count) in &tally.skips {
        writeln!(out, "skipped {count}: {reason}")?;
    }
    let Tally {
        passed,
        failed,
        executed_files,
        failed_files,
        skipped_files,
        ..
    } = tally;
    let skipped: usize = tally.skips.values().sum();
    let passed_files = files.len() - failed_files - skipped_files;
    writeln!(
        out,
        "tests: {passed} passed, {failed} failed, {skipped} skipped"
    )?;
    writeln!(
        out,
        "files: {passed_files} passed, {failed_files} failed, {skipped_files} skipped; {executed_files} executed as machine code"
    )?;
    ensure!(
        failed == 0,
        "{failed_files} of {} files failed",
        files.len()
    );
    Ok(())
}

/// Tests `files` on all cores, and hands over their reports in order.
fn for_each_file(
    files: &[PathBuf],
    options: &Options,
    mut take: impl FnMut(&Path, Vec<Report>) -> Result<()>,
) -> Result<()> {
    let next = &AtomicUsize::new(0);
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        for _ in 0..thread::available_parallelism()?.get().min(files.len()) {
            let sender = sender.clone();
            thread::Builder::new()
                .stack_size(STACK)
                .spawn_scoped(scope, move || {
                    loop {
                        let index = next.fetch_add(1, Ordering::Relaxed);
                        let Some(path) = files.get(index) else { break };
                        if sender.send((index, test_file(path, options))).is_err() {
                            break;
                        }
                    }
                })?;
        }
        drop(sender);
        let (mut waiting, mut due) = (BTreeMap::new(), 0);
        for (index, reports) in receiver {
            waiting.insert(index, reports);
            while let Some(reports) = waiting.remove(&due) {
                take(&files[due], reports)?;
                due += 1;
            }
        }
        Ok(())
    })
}

impl Tally {
    fn add(
        &mut self,
        path: &Path,
        reports: Vec<Report>,
        verbose: bool,
        out: &mut dyn Write,
    ) -> Result<()> {
        let before = (self.passed, self.failed);
        let mut executed = false;
        for Report { test, verdict } in reports {
            let mut name = path.display().to_string();
            if !test.is_empty() {
                name += &format!(" [{test}]");
            }
            match verdict {
                Verdict::Passed(printed) => {
                    self.passed += 1;
                    executed |= test.starts_with("run");
                    if verbose {
                        writeln!(out, "PASS {name}")?;
                    }
                    printed
                        .iter()
                        .try_for_each(|text| writeln!(out, "{name}: {text}"))?;
                }
                Verdict::Skipped(reason) => {
                    if verbose {
                        writeln!(out, "SKIP {name}: {reason}")?;
                    }
                    *self.skips.entry(reason).or_default() += 1;
                }
                Verdict::Failed(cause) => {
                    self.failed += 1;
                    writeln!(out, "FAIL {name}\n{}\n", cause.trim_end())?;
                }
            }
        }
        self.executed_files += usize::from(executed);
        self.failed_files += usize::from(self.failed > before.1);
        self.skipped_files += usize::from((self.passed, self.failed) == before);
        Ok(())
    }
}
