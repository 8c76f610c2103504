//! Wasmtime's configurations, spelt as its command takes them.

use anyhow::Result;
use clap::{Parser, ValueEnum};
use std::process::Command;
use std::{env, fmt};
use wasmtime::Engine;
use wasmtime_cli_flags::CommonOptions;

/// How accesses to linear memory are kept in bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Checks {
    /// No checks on 32-bit memories. Wasmtime's default.
    GuardPages,
    /// A check on each access, with Spectre mitigation.
    Explicit,
    /// Explicit, leaving small offsets to a guard region.
    SmallGuard,
    /// Explicit, against a reservation that the memory never leaves.
    Pinned,
    /// Explicit, without Spectre mitigation.
    NoSpectre,
    /// Explicit, calling the runtime in place of each fault.
    NoSignals,
}

impl Checks {
    /// The two that the spec tests and the benchmarks run under.
    pub const MAIN: [Checks; 2] = [Checks::GuardPages, Checks::Explicit];

    /// Whether each access is behind a `select_spectre_guard`.
    pub fn guards_speculation(self) -> bool {
        matches!(self, Checks::Explicit | Checks::SmallGuard | Checks::Pinned)
    }

    /// The options that select this.
    pub fn options(self) -> Options {
        // With no room to grow into, each `memory.grow` moves the memory.
        let moving =
            Options::default().with("-Omemory-reservation=0,memory-reservation-for-growth=0");
        let explicit = moving.clone().with("-Omemory-guard-size=0");
        match self {
            Checks::GuardPages => Options::default(),
            Checks::Explicit => explicit,
            Checks::SmallGuard => moving.with("-Omemory-guard-size=65536"),
            Checks::Pinned => Options::default()
                .with("-Omemory-reservation=16777216,memory-may-move=n,memory-guard-size=0"),
            Checks::NoSpectre => {
                explicit.with("-Ccranelift-enable-heap-access-spectre-mitigation=false")
            }
            Checks::NoSignals => explicit.with("-Osignals-based-traps=n"),
        }
    }
}

impl fmt::Display for Checks {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// Options of the `wasmtime` command.
#[derive(Clone, Debug, Default)]
pub struct Options(pub Vec<String>);

impl Options {
    /// These options and one more.
    #[must_use]
    pub fn with(mut self, option: &str) -> Self {
        self.0.push(option.into());
        self
    }

    /// These options, for an x86-64 processor that has only SSE.
    #[must_use]
    pub fn without_avx(self) -> Self {
        let features = [
            "avx",
            "avx2",
            "fma",
            "avx512f",
            "avx512vl",
            "avx512dq",
            "avx512bitalg",
            "avx512vbmi",
        ];
        features.iter().fold(self, |options, feature| {
            options.with(&format!("-Ccranelift-has_{feature}=false"))
        })
    }

    /// These options, with the pass on or off.
    #[must_use]
    pub fn pass(&self, on: bool) -> Self {
        self.clone().with(&format!("-Ccranelift-loopopt={on}"))
    }

    /// An engine that caches nothing and compiles on the calling thread, where it can be observed.
    pub fn engine(&self) -> Result<Engine> {
        crate::observe::install(Default::default());
        let fixed = ["wasmtime", "-Ccache=n,parallel-compilation=n"];
        let args = fixed.into_iter().chain(self.0.iter().map(String::as_str));
        let config = CommonOptions::try_parse_from(args)?.config(None)?;
        Ok(Engine::new(&config)?)
    }

    /// `wasmtime SUBCOMMAND` with these options, from the binary that `cargo xtask wasmtime` built.
    pub fn command(&self, subcommand: &str) -> Command {
        let name = format!("wasmtime{}", env::consts::EXE_SUFFIX);
        let mut command = Command::new(xtask::work_dir().join("release").join(name));
        command.arg(subcommand).args(&self.0);
        command
    }
}

impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.join(" "))
    }
}
