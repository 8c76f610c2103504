//! Tests of the patched Wasmtime. Run them with `cargo xtask wasm-test`.

mod bulk;
mod checker;
mod command;
mod facts;
mod invariants;
mod metering;
mod offsets;
mod references;
mod sandbox;
mod spectre;

use clif_loopopt_wasm::batch::executed;
use clif_loopopt_wasm::compare::{Call, Case, End};
use clif_loopopt_wasm::observe::Watch;
use clif_loopopt_wasm::options::Options;
use wasmtime::{Trap, Val};

const PAGE: i32 = 1 << 16;

/// `copy(to, from, count)` sets `to[i] = from[i] + 1` for 32-bit elements, as clang spells it.
/// `memory` is the type of the memory.
fn copy_module(memory: &str) -> String {
    format!(
        r#"(module
          (memory (export "io") {memory})
          (func (export "copy") (param $to i32) (param $from i32) (param $count i32)
            (loop
              (i32.store (local.get $to) (i32.add (i32.load (local.get $from)) (i32.const 1)))
              (local.set $to (i32.add (local.get $to) (i32.const 4)))
              (local.set $from (i32.add (local.get $from) (i32.const 4)))
              (br_if 0 (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))))"#
    )
}

fn call(name: &str, args: &[i32]) -> Call {
    Call::new(name, &args.iter().map(|&x| Val::I32(x)).collect::<Vec<_>>())
}

fn case(text: &str, options: Options, calls: impl IntoIterator<Item = Call>) -> Case {
    Case {
        wasm: text.into(),
        calls: calls.into_iter().collect(),
        options,
        seed: 1,
    }
}

fn is_out_of_bounds(end: &End) -> bool {
    matches!(end, End::Trapped(Trap::MemoryOutOfBounds, _))
}

/// How each call ends, which has to be the same with and without the pass.
#[track_caller]
fn agreed(case: &Case) -> Vec<End> {
    let ends = case.compare(&case.compile(Watch::Remarks).unwrap());
    let ends = ends
        .unwrap_or_else(|error| panic!("with {}: {error:#}", case.options))
        .ends;
    assert_eq!(ends.len(), case.calls.len(), "with {}", case.options);
    ends
}

/// Like [`agreed`], where agreement would show nothing unless a fast loop ran.
#[track_caller]
fn agreed_and_fast(case: &Case) -> Vec<End> {
    let ends = agreed(case);
    let fast = executed(case).unwrap().contains("executed: fast-loop");
    assert!(fast, "no fast loop ran with {}", case.options);
    ends
}
