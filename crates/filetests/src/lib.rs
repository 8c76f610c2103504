//! CLIF files for clif-loopopt: reads them, writes them back optimised, and runs them as tests in
//! the format of Cranelift's `clif-util`.
//!
//! This crate is a part of the `clif-loopopt` command, and has no stable API.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod execute;
mod file;
mod interpretable;
mod machine_code;
mod pass;
mod rewrite;
mod runner;

pub use execute::{Answer, execute};
pub use file::{File, Unit};
pub use machine_code::MachineCode;
pub use pass::{Optimized, Pass};
pub use runner::{Options, Report, Verdict, find_tests, test_file};
