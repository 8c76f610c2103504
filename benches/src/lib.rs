//! Benchmarks of clif-loopopt beside stock Cranelift and clang.
//!
//! Each of the [`kernels`] is written once and comes out as CLIF and as C, in each [`Style`]. A
//! [`Build`] holds its machine code for the host, and a [`Case`] checks and times that on data.
//! For an emulated target, [`count`] gives the instructions executed.
//!
//! ```
//! use clif_loopopt_bench::{Size, Style, kernel};
//!
//! let c = kernel("dot_i32").unwrap().c_with_driver(Style::Unchecked, Size::L1);
//! assert!(c.contains("u64 run(u32 times)"));
//! ```

#![warn(missing_docs)]
#![deny(unsafe_code)]

mod build;
mod case;
mod clang;
mod compile;
mod count;
mod emit;
mod input;
#[allow(unsafe_code)]
mod jit;
mod kernel;
mod language;
mod layout;
mod timing;

pub use build::{Build, Contender};
pub use case::Case;
pub use clang::{Clang, ClangOutput, Width};
pub use compile::{CompileTimes, Compiled, target};
pub use count::{Counts, count};
pub use emit::c::C_FLAGS;
pub use input::Input;
pub use kernel::{Kernel, NESTS, Size, Style, kernel, kernels};
pub use timing::{Timer, measure};
