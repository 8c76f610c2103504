//! Generated Wasm modules in Wasmtime, with the pass on and off.

#![no_main]

use clif_loopopt_wasm::{batch, generate};
use std::path::Path;

/// Where cargo-fuzz puts a failing input. The module and its CLIF go beside it.
const ARTIFACTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/artifacts/wasm");

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let module = generate::from_bytes(bytes).expect("any bytes give a module");
    batch::check(&module, Path::new(ARTIFACTS)).unwrap();
});
