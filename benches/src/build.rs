//! One kernel in one style, loaded on the host as each contender compiled it.

use crate::jit::{self, Caller, Entry};
use crate::{Clang, ClangOutput, Compiled, Kernel, Style, Width, target};
use anyhow::Result;
use clif_loopopt::Config;
use std::fmt;

/// Cranelift aligns no loop, so a loop's speed depends on where its function happens to start.
/// Each offset comes twice, since branch prediction depends on the higher address bits too.
const PLACEMENTS: [usize; 8] = [0, 16, 32, 48, 0, 16, 32, 48];

/// Who compiled a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    /// Cranelift at `opt_level=speed`.
    Stock,
    /// The pass, then Cranelift.
    Ours,
    /// clang, with no vector wider than 128 bits.
    Clang128,
    /// clang, unrestricted.
    Clang,
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Contender::Stock => "stock",
            Contender::Ours => "ours",
            Contender::Clang128 => "clang128",
            Contender::Clang => "clang",
        })
    }
}

/// A kernel that is ready to be called.
pub struct Build {
    pub(crate) kernel: &'static Kernel,
    pub(crate) style: Style,
    /// What Cranelift and the pass made of it.
    pub compiled: Compiled,
    pub(crate) caller: Caller,
    /// Stock comes first. Cranelift's contenders have one entry for each placement.
    pub(crate) entries: Vec<(Contender, Entry)>,
}

impl Build {
    /// Loads `kernel` as stock Cranelift compiles it, and after the pass.
    pub fn new(kernel: &'static Kernel, style: Style, config: &Config) -> Result<Build> {
        let isa = target(None)?;
        // Once in vain, or the step that comes first would pay for warming the caches.
        Compiled::new(kernel, style, &*isa, config)?;
        let compiled = Compiled::new(kernel, style, &*isa, config)?;
        let mut entries = Vec::new();
        for (contender, code) in [
            (Contender::Stock, &compiled.stock),
            (Contender::Ours, &compiled.ours),
        ] {
            let placed = jit::place(&isa, code, PLACEMENTS)?;
            entries.extend(placed.into_iter().map(|entry| (contender, entry)));
        }
        let caller = Caller::new(kernel.program(style), &isa)?;
        Ok(Build {
            kernel,
            style,
            compiled,
            caller,
            entries,
        })
    }

    /// Loads what `clang` makes of the kernel too, and returns that.
    pub fn add_clang(&mut self, clang: &Clang, width: Width) -> Result<ClangOutput> {
        let output = clang.for_host(self.kernel, self.style, width)?;
        let contender = match width {
            Width::Bits128 => Contender::Clang128,
            Width::Unrestricted => Contender::Clang,
        };
        self.entries.push((
            contender,
            jit::load(&output.library(), self.kernel.symbol(self.style))?,
        ));
        Ok(output)
    }

    /// Those whose code is loaded, stock first.
    pub fn contenders(&self) -> Vec<Contender> {
        let mut contenders: Vec<_> = self
            .entries
            .iter()
            .map(|&(contender, _)| contender)
            .collect();
        contenders.dedup();
        contenders
    }
}
