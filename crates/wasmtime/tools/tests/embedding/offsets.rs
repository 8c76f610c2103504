//! The Wasm offset of a trap that a fast loop raises itself.

use crate::{agreed, call, case, is_out_of_bounds};
use clap::ValueEnum;
use clif_loopopt_wasm::compare::End;
use clif_loopopt_wasm::options::Checks;
use wasmtime::Trap;

/// The address that the table holds at `$p`. Its entry 20 is out of bounds.
const ENTRY: &str = "(i32.load (local.get $p))";

fn module(body: &str) -> String {
    format!(
        r#"(module
          (memory 1)
          (func (export "f") (param $p i32) (param $n i32)
            (loop
              {body}
              (local.set $p (i32.add (local.get $p) (i32.const 4)))
              (br_if 0 (local.tee $n (i32.sub (local.get $n) (i32.const 1))))))
          (data (i32.const 80) "\00\00\00\10"))"#
    )
}

#[test]
fn an_indirect_load_that_feeds_a_sum_keeps_an_offset() {
    let sum = format!("(i32.add (local.get $n) (i32.load {ENTRY}))");
    let text = module(&format!("(i32.store offset=4096 (local.get $p) {sum})"));
    for checks in Checks::value_variants() {
        let ends = agreed(&case(&text, checks.options(), [call("f", &[0, 100])]));
        // Without the pass, x86-64 folds the load at 0x30 into the sum at 0x33.
        let at = |offset| [End::Trapped(Trap::MemoryOutOfBounds, vec![Some(offset)])];
        assert!(ends == at(0x30) || ends == at(0x33), "{checks}: {ends:x?}");
    }
}

#[test]
fn so_do_indirect_accesses_of_other_widths_and_with_other_uses() {
    let n = "(local.get $n)";
    let store =
        |ty: &str, value: String| format!("({ty}.store offset=4096 (local.get $p) {value})");
    let bodies = [
        store("i32", format!("(i32.sub {n} (i32.load {ENTRY}))")),
        store("i32", format!("(i32.mul (i32.load {ENTRY}) {n})")),
        store("i32", format!("(i32.lt_u {n} (i32.load {ENTRY}))")),
        store("i32", format!("(i32.xor {n} (i32.load16_u {ENTRY}))")),
        store("i64", format!("(i64.extend_i32_s (i32.load {ENTRY}))")),
        store(
            "i64",
            format!("(i64.and (i64.extend_i32_u {n}) (i64.load {ENTRY}))"),
        ),
        store(
            "f32",
            format!("(f32.add (f32.convert_i32_s {n}) (f32.load {ENTRY}))"),
        ),
        store("f64", format!("(f64.promote_f32 (f32.load {ENTRY}))")),
        store(
            "v128",
            format!("(i32x4.add (i32x4.splat {n}) (v128.load {ENTRY}))"),
        ),
        format!("(i32.store offset=4096 {ENTRY} {n})"),
        format!("(i32.store offset=4096 {ENTRY} (i32.add {n} (i32.load offset=4096 {ENTRY})))"),
    ];
    for body in bodies {
        // The trap falls in each copy of an unrolled body.
        let calls = (0..8).map(|skipped| call("f", &[4 * skipped, 100]));
        for checks in Checks::value_variants() {
            let ends = agreed(&case(&module(&body), checks.options(), calls.clone()));
            assert!(ends.iter().all(is_out_of_bounds), "{checks}: {body}");
        }
    }
}
