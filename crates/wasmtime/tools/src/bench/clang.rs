//! Compiles C to Wasm, and keeps the result under a hash of what went in.

use anyhow::{Context, Result};
use rayon::prelude::*;
use std::ffi::OsString;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

const FLAGS: [&str; 5] = [
    "--target=wasm32-wasi",
    "-O2",
    "-mexec-model=reactor",
    "-Wl,--strip-debug",
    "-Wl,-z,stack-size=1048576",
];

/// One way to optimise C.
#[derive(Clone, Copy)]
pub struct Build {
    pub name: &'static str,
    /// These follow [`FLAGS`], and so override its level.
    flags: &'static [&'static str],
}

impl Build {
    pub const USUAL: Build = Build::new("O2", &["-O2"]);
    pub const ALL: [Build; 6] = [
        Build::new("O1", &["-O1"]),
        Build::USUAL,
        Build::new("O3", &["-O3"]),
        Build::new("Os", &["-Os"]),
        Build::new("no-unroll", &["-O2", "-fno-unroll-loops"]),
        Build::new("simd", &["-O3", "-msimd128"]),
    ];

    const fn new(name: &'static str, flags: &'static [&'static str]) -> Self {
        Build { name, flags }
    }
}

/// A path in the benchmarks' directory that is particular to `key` and to the bytes of `inputs`.
pub fn keyed_path(name: &str, key: impl Hash, inputs: &[PathBuf]) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    for input in inputs {
        let bytes = fs::read(input).with_context(|| format!("cannot read {}", input.display()))?;
        bytes.hash(&mut hasher);
    }
    let dir = xtask::work_dir().join("bench");
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    Ok(dir.join(format!("{name}-{:016x}", hasher.finish())))
}

/// Builds `sources`, our own files, into a module. `library` gives the arguments for the rest,
/// which `key` has to identify. It is called only if the module is not there yet.
pub fn build(
    name: &str,
    sources: &[PathBuf],
    key: impl Hash,
    library: impl FnOnce() -> Result<Vec<OsString>>,
) -> Result<PathBuf> {
    let module = keyed_path(name, (FLAGS, key), sources)?.with_added_extension("wasm");
    if !module.exists() {
        let c_files = sources.iter().filter(|path| is_c(path));
        let mut clang = Command::new("clang-19");
        clang.args(FLAGS).args(c_files).args(library()?);
        // The linker renames its output into place, so no run sees half a module.
        xtask::output(clang.arg("-o").arg(&module)).with_context(|| {
            format!("cannot build {name}; it needs clang-19, lld-19, wasi-libc and libclang-rt-19-dev-wasm32")
        })?;
    }
    Ok(module)
}

/// Builds `sources`, which need no library, in each of these ways.
pub fn build_each(
    name: &str,
    sources: &[PathBuf],
    flags: &[&str],
    builds: &[Build],
) -> Result<Vec<PathBuf>> {
    let one = |way: &Build| {
        let flags = [flags, way.flags].concat();
        let arguments = || Ok(flags.iter().map(Into::into).collect());
        build(&format!("{name}.{}", way.name), sources, &flags, arguments)
    };
    builds.par_iter().map(one).collect()
}

pub fn is_c(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "c")
}
