//! The loops on which `clif-scev` is compared with LLVM, and the language they are written in.
//! The tests of `clif-scev` use both.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod corpus;
mod lower;
mod syntax;

pub use corpus::{Case, corpus};
pub use lower::{Program, compile};
pub use syntax::{Form, parse};
