//! What the unit tests share.

use cranelift_codegen::ir::Function;
use cranelift_codegen::settings::{self, Flags};

/// The first function in `text`.
pub(crate) fn parse(text: &str) -> Function {
    let parsed = cranelift_reader::parse_functions(text);
    parsed.unwrap_or_else(|e| panic!("{e}\n{text}")).remove(0)
}

/// Panics unless Cranelift's verifier accepts `func`.
pub(crate) fn verify(func: &Function) {
    let verdict = cranelift_codegen::verify_function(func, &Flags::new(settings::builder()));
    verdict.unwrap_or_else(|errors| panic!("{errors}\n{func}"));
}
