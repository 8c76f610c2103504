//! Loops as people write them in C. Each file in `loops/` is one module, with an export for each job.

use super::{Args, Benchmark, Entry, Group, Source, clang};
use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};

fn dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("loops")
}

/// Each file with the jobs in it that `args` selects, if there are any.
pub fn select(args: &Args) -> Result<Vec<(PathBuf, Vec<Benchmark>)>> {
    let mut selected = Vec::new();
    for path in xtask::files_under(&dir())? {
        if !clang::is_c(&path) {
            continue;
        }
        let text =
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let jobs: Vec<_> = text
            .lines()
            .filter_map(|line| Some(line.strip_prefix("JOB(")?.split_once(',')?.0))
            .filter(|name| args.selects(Group::Loops, name))
            .map(|name| Benchmark {
                name: name.into(),
                group: Group::Loops,
                subject: name.split('.').next().map(Into::into),
                entry: Entry::Job,
            })
            .collect();
        if !jobs.is_empty() {
            selected.push((path, jobs));
        }
    }
    Ok(selected)
}

pub fn build(args: &Args, path: PathBuf, benchmarks: Vec<Benchmark>) -> Result<Source> {
    let files = [path, dir().join("jobs.h")];
    let name = files[0].file_stem().unwrap_or_default().to_string_lossy();
    Ok(Source {
        modules: clang::build_each(&name, &files, &[], args.builds())?,
        benchmarks,
    })
}
