//! The kernel language: a subset of Rust's syntax, lowered to one small form that both emitters print.
//!
//! Loop spelling and bounds checks are settled here, so CLIF and C cannot differ in meaning.

mod exprs;
mod loops;
mod parse;
pub(crate) mod program;
mod scope;
mod stmts;

pub(crate) use parse::parse;
