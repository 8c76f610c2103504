//! The native benchmark's kernels, built from their C.

use super::{Args, Benchmark, Entry, Group, Source, clang};
use anyhow::{Context, Result};
use rayon::prelude::*;
use std::fs;
use std::path::PathBuf;

/// What the kernels' C needs to mean what their CLIF means.
const FLAGS: [&str; 3] = ["-fwrapv", "-ffp-contract=off", "-fno-math-errno"];

pub fn build(args: &Args) -> Result<Vec<Source>> {
    let nests = export(args, Some("nests"))?;
    let mut selected = Vec::new();
    for path in export(args, None)? {
        // Those with a driver are called SYMBOL.SIZE.c.
        let stem = path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let Some((symbol, size)) = stem.split_once('.') else {
            continue;
        };
        let is_nest = nests
            .iter()
            .any(|nest| nest.file_name() == path.file_name());
        let group = if is_nest {
            Group::Nests
        } else {
            Group::Kernels
        };
        let mut name = symbol.trim_end_matches("_unchecked").to_owned();
        if size != "L1" {
            name += &format!(".{size}");
        }
        if args.selects(group, &name) {
            let benchmark = Benchmark {
                name,
                group,
                subject: Some(symbol.into()),
                entry: Entry::Run,
            };
            selected.push((path, benchmark));
        }
    }
    selected.sort_by_key(|(_, benchmark)| benchmark.group);
    let compile = |(path, benchmark): (PathBuf, Benchmark)| {
        Ok(Source {
            modules: clang::build_each(&benchmark.name, &[path], &FLAGS, args.builds())?,
            benchmarks: vec![benchmark],
        })
    };
    selected.into_par_iter().map(compile).collect()
}

/// The files that the native benchmark writes for `group`. They are kept until its source
/// changes, since running it would compile the pass a second time.
fn export(args: &Args, group: Option<&str>) -> Result<Vec<PathBuf>> {
    let mut options = vec!["--style", "unchecked", "--sizes", &args.sizes];
    options.extend(
        args.held_out
            .then_some("--held-out")
            .into_iter()
            .chain(group),
    );
    let source = xtask::files_under(&xtask::root().join("benches"))?;
    let dir = clang::keyed_path("kernels", &options, &source)?;
    if !dir.exists() {
        let partial = tempfile::tempdir_in(xtask::work_dir())?;
        let mut cargo = xtask::cargo();
        cargo
            .args(["run", "--quiet", "--bin", "bench", "--"])
            .args(options);
        cargo
            .arg("--emit")
            .arg(partial.path())
            .current_dir(xtask::root());
        xtask::output(&mut cargo).context("cannot get the kernels' C")?;
        fs::rename(partial.path(), &dir)?;
    }
    xtask::files_under(&dir)
}
