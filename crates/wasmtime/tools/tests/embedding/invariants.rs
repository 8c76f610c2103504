//! Accesses at fixed distances from one address, which lie on both sides of an end of memory.

use crate::{PAGE, agreed, case, is_out_of_bounds};
use clap::ValueEnum;
use clif_loopopt_wasm::compare::{Call, End};
use clif_loopopt_wasm::options::Checks;
use wasmtime::Val;

/// `f(c, m)` runs `first` and then `second` for each eighth `$a` from 4096, and `second` only if `m`
/// is not 0 where it is `conditional`. The byte at 8 is 42, and `peek` gives the word at 4096.
fn module(export: &str, first: &str, second: &str, conditional: bool) -> String {
    let second = match conditional {
        true => &format!("(if (i32.eqz (i64.eqz (local.get $m))) (then {second}))"),
        false => second,
    };
    format!(
        r#"(module
          (memory {export} i64 1)
          (data (i64.const 8) "\2a")
          (func (export "f") (param $a i64) (param $c i64) (param $m i64) (param $end i64)
            (loop
              {first}
              {second}
              (br_if 0 (i64.lt_u (local.tee $a (i64.add (local.get $a) (i64.const 8))) (local.get $end)))))
          (func (export "peek") (result i64) (i64.load (i64.const 4096))))"#
    )
}

fn f(c: i64, m: i64) -> Call {
    Call::new("f", &[4096, c, m, 4608].map(Val::I64))
}

fn near(distance: i64) -> String {
    format!("(i64.add (local.get $c) (i64.const {distance}))")
}

/// Copies from `distance` beside `$c` to `offset` above `$a`.
fn loaded(load: &str, distance: i64, offset: i64) -> String {
    format!(
        "(i64.store offset={offset} (local.get $a) (i64.{load} {}))",
        near(distance)
    )
}

/// How `f` ends when its second address is below 0, and whether its first store is made.
fn below_zero(conditional: bool, checks: Checks) -> End {
    let text = module(
        "",
        &loaded("load", -8, 0),
        &loaded("load", -32, 1024),
        conditional,
    );
    let calls = [f(16, 0), Call::new("peek", &[])];
    let mut ends = agreed(&case(&text, checks.options(), calls));
    assert_eq!(ends[1], End::Returned(vec![42]), "{checks}");
    ends.remove(0)
}

#[test]
fn a_load_that_never_runs_does_not_trap() {
    for &checks in Checks::value_variants() {
        assert_eq!(below_zero(true, checks), End::Returned(vec![]), "{checks}");
    }
}

#[test]
fn a_store_ahead_of_a_load_that_traps_is_made() {
    for &checks in Checks::value_variants() {
        assert!(is_out_of_bounds(&below_zero(false, checks)), "{checks}");
    }
}

#[test]
fn each_access_traps_for_its_own_address_at_both_ends() {
    let stored = |distance| format!("(i64.store {} (local.get $a))", near(distance));
    // Each access, with its distance and its size.
    let load = |load, distance, size, offset| (loaded(load, distance, offset), distance, size);
    let pairs = [
        [load("load", -8, 8, 0), load("load", -32, 8, 1024)],
        [load("load", -32, 8, 0), load("load", -8, 8, 1024)],
        [load("load", 0, 8, 0), load("load", 24, 8, 1024)],
        [load("load8_u", 8, 1, 0), load("load32_s", -8, 4, 1024)],
        [load("load16_u", -1, 2, 0), load("load8_s", -2, 1, 1024)],
        [load("load", -8, 8, 0), (stored(-32), -32, 8)],
        [(stored(-8), -8, 8), load("load", -32, 8, 1024)],
    ];
    let page = i64::from(PAGE);
    let places = [-8, 0, 1, 8, 16, 32]
        .into_iter()
        .flat_map(|c| [c, page - c]);
    let inputs: Vec<_> = places.flat_map(|c| [(c, 0), (c, 1)]).collect();
    for [first, second] in &pairs {
        for conditional in [false, true] {
            let text = module(r#"(export "io")"#, &first.0, &second.0, conditional);
            let expected = inputs.iter().map(|&(c, m)| {
                let is_outside = |&(_, distance, size): &(String, i64, i64)| {
                    !(0..=page - size).contains(&(c + distance))
                };
                is_outside(first) || (is_outside(second) && (m != 0 || !conditional))
            });
            let expected: Vec<_> = expected.collect();
            for checks in Checks::value_variants() {
                let calls = inputs.iter().map(|&(c, m)| f(c, m));
                let ends = agreed(&case(&text, checks.options(), calls));
                let traps: Vec<_> = ends.iter().map(is_out_of_bounds).collect();
                assert_eq!(traps, expected, "{checks}: {text}");
            }
        }
    }
}
