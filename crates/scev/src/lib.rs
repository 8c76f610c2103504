//! Scalar evolution for Cranelift IR.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod expr;
mod int;
mod loops;

pub use expr::{BinOp, Cond, Expr, Exprs, Kind, Leaf, Scaling};
pub use loops::{Loop, LoopForest};
