//! Loop optimisation for Cranelift IR.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod budget;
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
mod select;
mod simplify;
mod ssa;
mod target;
#[cfg(test)]
mod testing;

pub use config::{Config, Effort, Transform, Transforms};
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
    if !select::branches_back(func) {
        return remarks;
    }
    let mut structure = ssa::Structure::new(func);
    if structure.loops.is_empty() {
        return remarks;
    }
    let effort = config.effort_at(isa.flags().opt_level());
    let beyond_limit = select::beyond_limit(&structure, config.max_loops);
    let select = |func: &Function, structure: &ssa::Structure| {
        select::Selection::new(func, structure, effort, &beyond_limit, embedder)
    };
    let prepared = prepare::prepare(
        func,
        &mut structure,
        &select,
        config,
        embedder,
        &mut remarks,
    );
    if config.allows(Transform::FastLoop)
        && fast_loops::run(
            func,
            &structure,
            &prepared,
            isa,
            config,
            embedder,
            &mut remarks,
        )
    {
        ssa::clean(func);
    }
    remarks
}
