//! Tests and benchmarks of clif-loopopt in the patched Wasmtime.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod batch;
pub mod bench;
pub mod compare;
pub mod dump;
pub mod generate;
pub mod observe;
pub mod options;
pub mod spec;
pub mod spectre;
pub mod worker;
