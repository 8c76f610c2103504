//! Loop optimisation for Cranelift IR.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod config;
mod embedder;
#[allow(dead_code, unused_imports)]
mod expand;
mod remark;
#[allow(dead_code, unused_imports)]
mod ssa;
#[cfg(test)]
mod testing;

pub use config::{Config, Transform, Transforms};
pub use embedder::{Embedder, Extent};
pub use remark::{Outcome, Reason, Remark, Shape};

use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;

/// Optimises the loops of `func` for `isa`, and says what was done to each.
pub fn optimize(func: &mut Function, isa: &dyn TargetIsa, config: &Config) -> Vec<Remark> {
    optimize_with(func, isa, config, &())
}

/// Like [`optimize`], with the facts that `embedder` supplies.
pub fn optimize_with(
    _func: &mut Function,
    _isa: &dyn TargetIsa,
    _config: &Config,
    _embedder: &dyn Embedder,
) -> Vec<Remark> {
    Vec::new()
}
