//! Runs clif-loopopt inside a Wasmtime that carries the patches beside this crate.
//!
//! ```no_run
//! clif_loopopt_wasmtime::install(Default::default())?;
//! // Every `wasmtime::Engine` made from here on optimises loops.
//! # Ok::<(), clif_loopopt_wasmtime::TooLate>(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod facts;

pub use clif_loopopt::{Config, Effort, Remark};
pub use facts::{Facts, RegionKind};

use cranelift_codegen::ir::{AliasRegion, Function};
use cranelift_codegen::isa::TargetIsa;
use std::fmt;
use wasmtime_environ::{Inlining, Tunables};
use wasmtime_internal_cranelift::loop_pass::{self, HeapData, LoopPass};

/// Turns the pass on for every engine of this process. Call it once, before making an engine.
///
/// An engine opts out with the Cranelift setting `loopopt=false`, or with `OptLevel::None`.
pub fn install(config: Config) -> Result<(), TooLate> {
    let installed = loop_pass::set(Box::leak(Box::new(Pass::new(config))));
    installed.then_some(()).ok_or(TooLate)
}

/// The error of [`install`]: an engine was already made, or a pass already installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLate;

impl fmt::Display for TooLate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the loop pass has to be installed once, before the first engine is made")
    }
}

impl std::error::Error for TooLate {}

/// What [`install`] installs. Wrap it in a `LoopPass` of your own to see its remarks.
#[derive(Debug)]
pub struct Pass {
    config: Config,
    version: String,
}

impl Pass {
    /// The pass with these options.
    pub fn new(config: Config) -> Self {
        let version = format!("clif-loopopt {} {config:?}", env!("SOURCE_HASH"));
        Pass { config, version }
    }

    /// Does what [`LoopPass::run`] does, and returns the remarks.
    pub fn optimize(
        &self,
        func: &mut Function,
        isa: &dyn TargetIsa,
        memories: &[(HeapData, AliasRegion)],
        tunables: &Tunables,
    ) -> Vec<Remark> {
        let mut facts = Facts::new(func, memories);
        if tunables.inlining == Inlining::No {
            facts = facts.without_inlining();
        }
        clif_loopopt::optimize_with(func, isa, &self.config, &facts)
    }
}

impl LoopPass for Pass {
    fn version(&self) -> &str {
        &self.version
    }

    fn run(
        &self,
        func: &mut Function,
        isa: &dyn TargetIsa,
        memories: &[(HeapData, AliasRegion)],
        tunables: &Tunables,
    ) {
        self.optimize(func, isa, memories, tunables);
    }
}
