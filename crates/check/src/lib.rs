//! The differential checker of `clif-loopopt`.
//!
//! It generates loop programs from seeds, runs each with and without the pass, and shrinks any that
//! differ. `docs/checker.md` says what is generated and what is compared.
//!
//! This crate is a part of the `clif-loopopt` command, and has no stable API.
//!
//! ```
//! use clif_loopopt_check::Checker;
//!
//! let checker = Checker::new(clif_loopopt_exec::isa(None, &[])?, Default::default());
//! let tally = checker.run(0..5, |_| {})?;
//! assert_eq!((tally.programs, tally.failures.len()), (5, 0));
//! # anyhow::Ok(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod ast;
mod casefile;
mod checker;
mod compare;
mod context;
mod dice;
mod examine;
mod fault;
mod generate;
mod inputs;
mod interpreted;
mod learn;
mod lower;
mod model;
mod oracle;
mod params;
mod predict;
mod shrink;
mod structure;
mod subject;
mod tally;
mod watched;

pub use checker::Checker;
pub use dice::Dice;
pub use fault::{Failure, Fault, Kind};
pub use generate::Family;
pub use inputs::described::Sample;
pub use interpreted::{Interpreted, Prediction, interpret};
pub use params::Params;
pub use predict::{Tested, check_analysis};
pub use tally::Tally;

use clif_loopopt::{Embedder, Remark};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;

/// A pass under test.
pub type Pass = dyn Fn(&mut Function, &dyn TargetIsa, &dyn Embedder) -> Vec<Remark> + Send + Sync;

/// An input on which the original runs more instructions than this is discarded.
const STEP_LIMIT: usize = 40_000;
