//! Short copies and fills, which Wasmtime inlines as accesses that it calls aligned at any address.

use crate::{PAGE, agreed, call, case, is_out_of_bounds};
use clap::ValueEnum;
use clif_loopopt_wasm::compare::End;
use clif_loopopt_wasm::options::{Checks, Options};

/// `options`, and on x86-64 also without AVX, where a false claim of alignment faults.
fn on_each_processor(options: Options) -> impl Iterator<Item = Options> {
    let older = cfg!(target_arch = "x86_64").then(|| options.clone().without_avx());
    [options].into_iter().chain(older)
}

/// Runs `body` for `$n` steps of `step` bytes from `$d` and `$s`, and returns the byte at 8200.
fn module(export: &str, step: i32, body: &str) -> String {
    format!(
        r#"(module
          (memory {export} 1)
          (func (export "f") (param $d i32) (param $s i32) (param $n i32) (result i32)
            (local $k v128)
            (local.set $k (i8x16.splat (local.get $n)))
            (loop
              {body}
              (local.set $d (i32.add (local.get $d) (i32.const {step})))
              (local.set $s (i32.add (local.get $s) (i32.const {step})))
              (br_if 0 (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
            (i32.load8_u (i32.const 8200))))"#
    )
}

fn copy(length: i32) -> String {
    format!("(memory.copy (local.get $d) (local.get $s) (i32.const {length}))")
}

const ADD_IN_PLACE: &str =
    "(v128.store (local.get $d) (i8x16.add (local.get $k) (v128.load (local.get $d))))";

#[test]
fn a_copy_from_an_odd_address_is_loaded_again() {
    let text = module("", 16, &(copy(16) + ADD_IN_PLACE));
    for checks in Checks::value_variants() {
        for options in on_each_processor(checks.options()) {
            let ends = agreed(&case(&text, options, [call("f", &[8192, 1, 100])]));
            assert_eq!(ends, [End::Returned(vec![100])]);
        }
    }
}

#[test]
fn copies_and_fills_of_each_width_work_at_any_alignment() {
    let fill = |length| format!("(memory.fill (local.get $d) (i32.const 7) (i32.const {length}))");
    let update = |ty: &str, suffix: &str, load_suffix: &str, op: &str| {
        let old = format!("({ty}.load{load_suffix} (local.get $d))");
        format!("({ty}.store{suffix} (local.get $d) ({ty}.{op} ({ty}.const 3) {old}))")
    };
    let high_half = ADD_IN_PLACE.replace(" (local.get $d)", " offset=16 (local.get $d)");
    let sum = "(local.set $k (i32x4.add (local.get $k) (v128.load (local.get $d))))
        (v128.store (local.get $d) (local.get $k))";
    let bodies = [
        (2, copy(2) + &update("i32", "16", "16_u", "add")),
        (4, copy(4) + &update("i32", "", "", "xor")),
        (4, copy(4) + &update("f32", "", "", "copysign")),
        (8, copy(8) + &update("i64", "", "", "add")),
        (16, copy(16)),
        (16, copy(16) + sum),
        (24, copy(24) + ADD_IN_PLACE),
        (32, copy(32) + ADD_IN_PLACE + &high_half),
        (4, fill(4) + &update("i32", "", "", "add")),
        (16, fill(16) + ADD_IN_PLACE),
    ];
    for (step, body) in bodies {
        let text = module(r#"(export "io")"#, step, &body);
        let last = PAGE - 99 * step - 1;
        let starts = [
            [8192, 1],
            [8193, 0],
            [8200, 8],
            [8195, 8192],
            [last, 1],
            [1, last],
        ];
        let calls = starts.map(|[to, from]| call("f", &[to, from, 100]));
        for checks in Checks::MAIN {
            for options in on_each_processor(checks.options()) {
                let ends = agreed(&case(&text, options, calls.clone()));
                let traps: Vec<_> = ends.iter().map(is_out_of_bounds).collect();
                let copies = body.contains("memory.copy");
                assert_eq!(traps, [false, false, false, false, true, copies], "{body}");
            }
        }
    }
}
