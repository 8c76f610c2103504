//! Loop optimisation for Cranelift IR.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod closed_form;
mod config;
mod embedder;
mod emit;
mod expand;
mod fast_loops;
mod form;
mod guard;
mod lift;
mod memory;
mod plan;
mod prepare;
mod remark;
mod replicate;
mod rewrite;
mod simplify;
mod ssa;
mod target;
#[cfg(test)]
mod testing;

pub use config::{Config, Transform, Transforms};
pub use embedder::{Embedder, Extent};
pub use remark::{Outcome, Reason, Remark, Shape};
pub use simplify::simplify;

use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;

/// Optimises the loops of `func` for `isa`, and says what was done to each.
pub fn optimize(func: &mut Function, isa: &dyn TargetIsa, config: &Config) -> Vec<Remark> {
    optimize_with(func, isa, config, &())
}

/// Like [`optimize`], with the facts that `embedder` supplies.
pub fn optimize_with(
    func: &mut Function,
    isa: &dyn TargetIsa,
    config: &Config,
    embedder: &dyn Embedder,
) -> Vec<Remark> {
    let mut remarks = Vec::new();
    let mut structure = ssa::Structure::new(func);
    let settled = prepare::prepare(func, &mut structure, config, embedder, &mut remarks);
    if !structure.loops.is_empty()
        && config.allows(Transform::FastLoop)
        && fast_loops::run(
            func,
            &structure,
            &settled,
            &target::Target::of(isa),
            config,
            embedder,
            &mut remarks,
        )
    {
        ssa::clean(func);
    }
    remarks
}
