//! Loop optimisation for Cranelift IR.
//!
//! Call [`optimize`] on a function before Cranelift compiles it at `opt_level=speed`. It removes
//! checks from loops, and strength-reduces, unrolls, vectorises and jams them. Results, traps and
//! memory stay as they were.
//!
//! A [`Config`] sets the [`Effort`] and switches [`Transform`]s off. An [`Embedder`] supplies the
//! facts that the function does not state. Each [`Remark`] says what became of a loop, or why not.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod budget;
mod canonical;
mod closed_form;
mod config;
mod context;
mod embedder;
mod emit;
mod expand;
mod fast_loops;
mod form;
mod guard;
mod job;
mod lift;
mod memory;
mod plan;
mod prepare;
mod profit;
mod remark;
mod replicate;
mod rewrite;
mod safeguard;
mod select;
mod share;
mod simplify;
mod spare;
mod ssa;
mod target;
#[cfg(test)]
mod testing;

pub use config::{Config, Effort, Transform, Transforms, UnknownName};
pub use embedder::{Embedder, Extent};
pub use remark::{Outcome, Reason, Remark, Shape};
pub use simplify::simplify;

use cranelift_codegen::ir::{Block, Function};
use cranelift_codegen::isa::TargetIsa;
use job::Job;
use std::fmt::Display;

/// Optimises the loops of `func` for `isa`, and says what was done to each.
///
/// `func` must pass Cranelift's verifier.
///
/// ```
/// use clif_loopopt::{Config, Outcome, optimize};
/// use cranelift_codegen::settings::{self, Configurable};
/// use cranelift_codegen::{Context, isa};
///
/// let mut flags = settings::builder();
/// flags.set("opt_level", "speed")?;
/// let isa = isa::lookup_by_name("aarch64")?.finish(settings::Flags::new(flags))?;
/// let mut functions = cranelift_reader::parse_functions(
///     "function %fill(i64, i64, i8) {
///     block0(v0: i64, v1: i64, v2: i8):
///         jump block1(v0)
///     block1(v3: i64):
///         store notrap v2, v3
///         v4 = iconst.i64 1
///         v5 = iadd v3, v4
///         v6 = icmp ult v5, v1
///         brif v6, block1(v5), block2
///     block2:
///         return
///     }",
/// )?;
/// let mut context = Context::for_function(functions.remove(0));
///
/// let remarks = optimize(&mut context.func, &*isa, &Config::default());
/// assert!(remarks.iter().any(|remark| matches!(remark.outcome, Outcome::Applied { .. })));
/// context.compile(&*isa, &mut Default::default()).map_err(|error| error.inner)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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
    optimize_traced(func, isa, config, embedder, &mut |_, _| {})
}

/// Like [`optimize_with`], and gives `trace` the name and the result of each stage that changes the
/// function. It is for debugging: the stages may change, and only the last result has to verify.
pub fn optimize_traced(
    func: &mut Function,
    isa: &dyn TargetIsa,
    config: &Config,
    embedder: &dyn Embedder,
    trace: &mut dyn FnMut(&str, &Function),
) -> Vec<Remark> {
    optimize_shown(func, isa, config, embedder, &mut |name, stage| {
        if let Stage::Function(func) = stage {
            trace(name, func);
        }
    })
}

/// What a step of the pass has left.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Stage<'a> {
    /// The function, after a stage that has changed it.
    Function(&'a Function),
    /// One version of a nest, after a pass that has changed it. The version may yet be dropped.
    Form {
        /// The header of the nest's outermost loop.
        header: Block,
        /// The nest in the pass's own representation, which may change in any release.
        text: &'a dyn Display,
    },
}

/// Like [`optimize_traced`], and also gives `show` each nest after each pass on it.
pub fn optimize_shown(
    func: &mut Function,
    isa: &dyn TargetIsa,
    config: &Config,
    embedder: &dyn Embedder,
    show: &mut dyn FnMut(&str, Stage),
) -> Vec<Remark> {
    // Any change may need one more register, and so a frame.
    if target::forbids_frame(isa, func) {
        return Remark::for_each_loop(func, Reason::StackLimit);
    }
    let Some(mut job) = Job::new(func, isa, config, embedder, show) else {
        return Vec::new();
    };
    if !safeguard::has_room_for_flags(job.func) {
        return Remark::for_each_loop(job.func, Reason::TooLarge);
    }
    loop {
        run_stages(&mut job);
        if !job.is_changed || job.budget.fits(job.func) {
            return job.remarks;
        }
        let tighter = job.budget.tightened(job.func);
        job.restart();
        match tighter {
            Some(budget) => job.budget = budget,
            None => return Remark::for_each_loop(job.func, Reason::Growth),
        }
    }
}

/// One attempt at the function, which keeps to the budget's room by estimates.
fn run_stages(job: &mut Job) {
    let (isa, config, embedder) = (job.isa, job.config, job.embedder);
    let respelled = canonical::respell(job);
    let settled = prepare::prepare(job);
    let blocks = job.func.dfg.num_blocks();
    let has_fast_loops = config.allows(Transform::FastLoop) && fast_loops::run(job, &settled);
    if has_fast_loops {
        job.show("fast-loop");
    }
    if respelled.finish(job) || has_fast_loops {
        ssa::clean(job.func);
        // This takes a second analysis, and saves a few instructions for each entry to a nest.
        if has_fast_loops && job.effort == Effort::Full && config.allows(Transform::Simplify) {
            simplify::simplify_output(job.func, &job.budget.meter, &|func, header| {
                let is_original = (header.as_u32() as usize) < blocks;
                is_original
                    && (job.beyond_limit.contains(header) || embedder.skips_loop(func, header))
            });
        }
        job.show("clean");
    }
    let is_applied = |remark: &Remark| matches!(remark.outcome, Outcome::Applied { .. });
    if job.is_changed && !job.remarks.iter().any(is_applied) {
        // What only prepared for a transform is not worth its safeguards.
        *job.func = job.baseline().input.clone();
        job.is_changed = false;
    } else if job.is_changed {
        let native = Some(isa.endianness());
        (job.baseline()).safeguard(job.func, embedder, &job.emitted, native);
        job.show("safeguard");
    }
}
