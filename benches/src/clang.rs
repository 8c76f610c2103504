//! Compiles the kernels' C with clang, and keeps the outputs under a hash of all that went in.

use crate::{C_FLAGS, Kernel, Style, target};
use anyhow::{Context, Result, bail, ensure};
use cranelift_codegen::isa::TargetIsa;

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

const PROGRAM: &str = "clang-19";

const NATIVE: &str = if cfg!(target_arch = "x86_64") {
    "-march=native"
} else {
    "-mcpu=native"
};

/// Without builtins, since the C library's `memset` and `memcpy` use the widest vectors there are.
const PREFER_128: [&str; 3] = [NATIVE, "-mprefer-vector-width=128", "-fno-builtin"];

/// The preference is no limit: interleaved and widening code still gets wider registers. These
/// take features away, as few as possible first, until it does not.
const FORCE_128: [&[&str]; 4] = [&[], &["-mno-avx512f"], &["-mno-avx2"], &["-mno-avx"]];

const LIBRARY: [&str; 4] = ["-shared", "-nostdlib", "-o", "kernel.so"];

/// How wide clang's vectors may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    /// As wide as Cranelift's.
    Bits128,
    /// As wide as clang likes on this CPU.
    Unrestricted,
}

/// The installed clang, with a cache.
pub struct Clang {
    cache: PathBuf,
    /// The compiler's version and the host's features.
    identity: String,
}

/// What clang made of one file.
pub struct ClangOutput {
    directory: PathBuf,
}

impl ClangOutput {
    /// The assembly code.
    pub fn assembly(&self) -> Result<String> {
        Ok(fs::read_to_string(self.directory.join("kernel.s"))?)
    }

    /// The CPU time from C to assembly, less start-up, when the output was made.
    pub fn time(&self) -> Result<Duration> {
        let micros = fs::read_to_string(self.directory.join("micros"))?;
        Ok(Duration::from_micros(micros.parse()?))
    }

    pub(crate) fn object(&self) -> PathBuf {
        self.directory.join("kernel.o")
    }

    pub(crate) fn library(&self) -> PathBuf {
        self.directory.join("kernel.so")
    }
}

impl Clang {
    /// Finds clang. Its outputs go to the directory `cache`.
    pub fn find(cache: &Path) -> Result<Clang> {
        let version = run(Command::new(PROGRAM).arg("--version"))?;
        let features: Vec<_> = target(None)?
            .isa_flags()
            .iter()
            .map(ToString::to_string)
            .collect();
        Ok(Clang {
            cache: cache.to_owned(),
            identity: version + &features.join(" "),
        })
    }

    /// Compiles `kernel` for this CPU.
    pub fn for_host(&self, kernel: &Kernel, style: Style, width: Width) -> Result<ClangOutput> {
        let (name, source) = (kernel.symbol(style), kernel.c(style));
        if width == Width::Unrestricted {
            return self.cached(name, &source, &[NATIVE], &LIBRARY);
        }
        for restriction in FORCE_128 {
            let output = self.cached(
                name,
                &source,
                &[&PREFER_128, restriction].concat(),
                &LIBRARY,
            )?;
            let assembly = output.assembly()?;
            if !assembly.contains("%ymm") && !assembly.contains("%zmm") {
                return Ok(output);
            }
        }
        bail!("{PROGRAM} keeps using vectors of more than 128 bits in {name}")
    }

    /// Compiles `kernel` for the features of an aarch64 or riscv64 `isa`.
    pub fn for_target(
        &self,
        kernel: &Kernel,
        style: Style,
        isa: &dyn TargetIsa,
    ) -> Result<ClangOutput> {
        let flags = [format!("--target={}-linux-gnu", isa.name()), march(isa)?];
        let flags = flags.each_ref().map(String::as_str);
        let assemble = [&flags[..], &["-c"]].concat();
        self.cached(kernel.symbol(style), &kernel.c(style), &flags, &assemble)
    }

    /// Compiles `source` to assembly under `flags`, and that to a binary under `assemble`.
    fn cached(
        &self,
        name: &str,
        source: &str,
        flags: &[&str],
        assemble: &[&str],
    ) -> Result<ClangOutput> {
        let flags = [&["-O3", "-fPIC"], &C_FLAGS[..], flags].concat();
        let mut hasher = DefaultHasher::new();
        (&self.identity, source, &flags).hash(&mut hasher);
        let directory = self.cache.join(format!("{name}-{:016x}", hasher.finish()));
        if !directory.exists() {
            fs::create_dir_all(&self.cache)
                .with_context(|| format!("cannot create {}", self.cache.display()))?;
            // Made aside and then renamed, so that an interrupted run leaves no half of an entry.
            let aside = tempfile::tempdir_in(&self.cache)?;
            // Measured each time, since it drifts by as much as a kernel takes.
            let start_up = compile(aside.path(), "int f(int x) { return x; }", &flags)?;
            let time = compile(aside.path(), source, &flags)?.saturating_sub(start_up);
            fs::write(aside.path().join("micros"), time.as_micros().to_string())?;
            run(Command::new(PROGRAM)
                .current_dir(&aside)
                .args(assemble)
                .arg("kernel.s"))?;
            // Another run may have got there first.
            fs::rename(&aside, &directory).or_else(|error| {
                if directory.exists() {
                    Ok(())
                } else {
                    Err(error)
                }
            })?;
        }
        Ok(ClangOutput { directory })
    }
}

/// The flag that gives clang the extensions that `isa` has.
fn march(isa: &dyn TargetIsa) -> Result<String> {
    let (base, separator) = match isa.name() {
        "aarch64" => ("armv8-a", "+"),
        "riscv64" => ("rv64i", "_"),
        other => bail!("{other} is not emulated"),
    };
    let flags = isa.isa_flags();
    let enabled = flags.iter().filter(|flag| flag.as_bool() == Some(true));
    let mut words = vec![base];
    words.extend(enabled.filter_map(|flag| flag.name.strip_prefix("has_")));
    Ok(format!("-march={}", words.join(separator)))
}

/// Makes `kernel.s` in `directory`, and returns the CPU time that clang reports for that.
fn compile(directory: &Path, source: &str, flags: &[&str]) -> Result<Duration> {
    fs::write(directory.join("kernel.c"), source)?;
    let args = ["-S", "kernel.c", "-fproc-stat-report=report.csv"];
    run(Command::new(PROGRAM)
        .current_dir(directory)
        .args(flags)
        .args(args))?;
    // Each run appends: program, output, total microseconds, user microseconds, memory.
    let report = fs::read_to_string(directory.join("report.csv"))?;
    let total = report.rsplit(',').nth(2).context("clang reports no time")?;
    Ok(Duration::from_micros(total.parse()?))
}

fn run(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {PROGRAM}"))?;
    ensure!(
        output.status.success(),
        "{command:?} failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
