//! Runs Cranelift functions, and reports their results, traps and memory.
//!
//! A [`Job`] is plain data, and runs alike on every [`Machine`]: on the host when it can run the
//! target's code, otherwise under `qemu-user`. Linux only.
//!
//! This crate is a part of the `clif-loopopt` command, and has no stable API.
//!
//! ```
//! use clif_loopopt_exec::{Call, End, Job, Machine, isa};
//! use cranelift_codegen::data_value::DataValue;
//!
//! let functions = cranelift_reader::parse_functions(
//!     "function %swap(i64, i8) -> i8 {
//!      block0(v0: i64, v1: i8):
//!          v2 = load.i8 v0
//!          store v1, v0
//!          return v2
//!      }",
//! )?;
//! let mut machine = Machine::new(isa(None, &[])?)?;
//! let call = Call {
//!     function: 0,
//!     args: vec![DataValue::I64(machine.address(0) as i64), DataValue::I8(9)],
//!     memory: vec![vec![7]],
//! };
//! let outcomes = machine.run(&Job { functions, data: vec![], calls: vec![call] })?;
//! assert_eq!(outcomes[0].end, End::Returned(vec![DataValue::I8(7)]));
//! assert_eq!(outcomes[0].memory[0][0], 9);
//! # anyhow::Ok(())
//! ```

#![warn(missing_docs)]

mod child;
mod code;
mod emulated;
mod glue;
mod job;
mod machine;
mod native;
mod panics;
mod program;
mod target;
mod unavailable;

pub use child::in_child;
pub use code::{compile, symbol_name};
pub use job::{Call, Data, End, Job, MAX_BUFFERS, Outcome};
pub use machine::Machine;
pub use panics::catch_panic;
pub use program::Undefined;
pub use target::{check_range, isa};
pub use unavailable::Unavailable;
