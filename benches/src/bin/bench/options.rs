//! The command line.

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Parser, ValueEnum};
use clif_loopopt::{Config, Effort, Transform};
use clif_loopopt_bench::{Clang, Kernel, Size, Style, Timer, kernels, target};
use cranelift_codegen::isa::OwnedTargetIsa;
use std::env;
use std::path::PathBuf;

/// Checks that the kernels give the same results with and without the pass, and prints their
/// speed-up over stock Cranelift beside clang's.
#[derive(Parser)]
#[command(group = ArgGroup::new("mode").args(["show", "emit", "build_clang", "short", "overlap", "svg"]))]
pub struct Options {
    /// Run only the group with this name, or else the kernels whose name contains it
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Run only one style
    #[arg(long)]
    style: Option<StyleName>,
    /// The sizes to run; only the textbook nests have more than l1
    #[arg(long, value_delimiter = ',', default_value = "l1")]
    sizes: Vec<SizeName>,
    /// Also run the nests that are kept out of tuning
    #[arg(long)]
    held_out: bool,
    /// Switch transforms off
    #[arg(long, value_name = "TRANSFORM", value_delimiter = ',')]
    disable: Vec<Transform>,
    /// The pass's level of effort: small, balanced or full
    #[arg(long, value_name = "LEVEL")]
    effort: Option<Effort>,
    /// Switch off vectorize and vectorize-outer
    #[arg(long)]
    scalar: bool,
    /// Leave clang out
    #[arg(long, conflicts_with = "build_clang")]
    no_clang: bool,
    /// How often to go through all kernels; more is steadier
    #[arg(long, default_value_t = Timer::default().sweeps, value_parser = clap::value_parser!(u32).range(1..))]
    pub sweeps: u32,
    /// Also draw the means as a chart
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
    /// Count instructions on aarch64 or riscv64 under qemu, in place of timing the host
    #[arg(long, value_name = "TRIPLE FEATURE...", conflicts_with_all = ["short", "overlap", "sweeps", "build_clang"])]
    pub target: Option<String>,
    /// Time calls with 0 to 8 trips, beside stock
    #[arg(long, conflicts_with = "sizes")]
    pub short: bool,
    /// Time calls whose arrays overlap, beside stock
    #[arg(long)]
    pub overlap: bool,
    /// Print a kernel's CLIF, the remarks, the CLIF after the pass and its machine code
    #[arg(long, value_name = "KERNEL", conflicts_with = "filters")]
    pub show: Option<String>,
    /// Write the kernels to this directory as CLIF, as C, and as C with a driver
    #[arg(long, value_name = "DIRECTORY")]
    pub emit: Option<PathBuf>,
    /// Only fill the cache of clang's outputs
    #[arg(long)]
    pub build_clang: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum StyleName {
    Unchecked,
    Checked,
}

#[derive(Clone, Copy, ValueEnum)]
enum SizeName {
    L1,
    L2,
    Beyond,
    All,
}

impl Options {
    pub fn config(&self) -> Config {
        let vectors = [Transform::Vectorize, Transform::VectorizeOuter];
        let mut config = Config::default();
        config.effort = self.effort;
        config.disabled.extend(self.disable.iter().copied());
        config
            .disabled
            .extend(vectors.into_iter().filter(|_| self.scalar));
        config
    }

    pub fn isa(&self) -> Result<OwnedTargetIsa> {
        target(self.target.as_deref())
    }

    pub fn styles(&self) -> &'static [Style] {
        match self.style {
            Some(StyleName::Unchecked) => &[Style::Unchecked],
            Some(StyleName::Checked) => &[Style::Checked],
            None => &Style::ALL,
        }
    }

    /// The chosen sizes that `kernel` has.
    pub fn sizes(&self, kernel: &Kernel) -> Vec<Size> {
        let chosen = |&size: &Size| {
            self.sizes.iter().any(|name| match name {
                SizeName::L1 => size == Size::L1,
                SizeName::L2 => size == Size::L2,
                SizeName::Beyond => size == Size::Beyond,
                SizeName::All => true,
            })
        };
        kernel.sizes().iter().copied().filter(chosen).collect()
    }

    /// The chosen kernels. A filter that chooses none is an error.
    pub fn kernels(&self) -> Result<Vec<&'static Kernel>> {
        let matches = |kernel: &Kernel, filter: &String| match kernels()
            .iter()
            .any(|any| any.group == filter)
        {
            true => kernel.group == filter,
            false => kernel.name.contains(filter),
        };
        let allowed = |kernel: &&Kernel| {
            (self.held_out || !kernel.held_out) && !self.sizes(kernel).is_empty()
        };
        let mut chosen: Vec<_> = kernels().iter().filter(allowed).collect();
        for filter in &self.filters {
            ensure!(
                chosen.iter().any(|kernel| matches(kernel, filter)),
                "`{filter}` matches no kernel at these sizes; held-out ones need --held-out"
            );
        }
        chosen.retain(|kernel| {
            self.filters.is_empty() || self.filters.iter().any(|filter| matches(kernel, filter))
        });
        Ok(chosen)
    }

    /// clang, caching beside this program's profile in the target directory.
    pub fn required_clang(&self) -> Result<Clang> {
        let program = env::current_exe()?;
        let target = program
            .ancestors()
            .nth(2)
            .context("cannot find the target directory")?;
        Clang::find(&target.join("bench-clang"))
    }

    /// clang, unless it is unwanted or missing.
    pub fn clang(&self) -> Option<Clang> {
        if self.no_clang {
            return None;
        }
        self.required_clang()
            .inspect_err(|error| eprintln!("skipping clang: {error:#}"))
            .ok()
    }
}
