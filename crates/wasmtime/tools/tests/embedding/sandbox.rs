//! Loops at the edges of memory, under every kind of bounds check.

use crate::{PAGE, agreed, agreed_and_fast, call, case, copy_module, is_out_of_bounds};
use clap::ValueEnum;
use clif_loopopt_wasm::compare::{Call, End};
use clif_loopopt_wasm::options::Checks;
use wasmtime::{Trap, Val};

/// Copies of 100 elements whose source or target ends `past` bytes behind `end`, for each `past`
/// from -3 to 70. So the fault falls in each lane, and also within an element.
fn copies_over(end: i32) -> impl Iterator<Item = Call> {
    let starts = (-3..=70).map(move |past| end + past - 400);
    starts.flat_map(|start| {
        [
            call("copy", &[start, 0, 100]),
            call("copy", &[0, start, 100]),
        ]
    })
}

#[track_caller]
fn assert_traps_past_the_end(ends: &[End]) {
    let (inside, outside) = ends.split_at(8);
    assert!(inside.iter().all(|end| matches!(end, End::Returned(_))));
    assert!(outside.iter().all(is_out_of_bounds));
}

#[test]
fn a_loop_traps_at_the_first_access_past_the_end() {
    for checks in Checks::value_variants() {
        for (memory, end) in [
            ("1", PAGE),
            ("1 1", PAGE),
            ("1 2", PAGE),
            ("4001 (pagesize 1)", 4001),
        ] {
            let options = checks.options().with("-Wcustom-page-sizes");
            assert_traps_past_the_end(&agreed_and_fast(&case(
                &copy_module(memory),
                options,
                copies_over(end),
            )));
        }
    }
}

#[test]
fn a_trap_keeps_its_wasm_offset() {
    let text = copy_module("1");
    let wasm = wat::parse_str(&text).unwrap();
    // `i32.store`, with its alignment and offset.
    let store = wasm.windows(3).position(|bytes| bytes == [0x36, 2, 0]);
    assert!(store.is_some());
    for checks in Checks::value_variants() {
        let ends = agreed_and_fast(&case(
            &text,
            checks.options(),
            [call("copy", &[PAGE - 999, 0, 500])],
        ));
        assert_eq!(
            ends,
            [End::Trapped(Trap::MemoryOutOfBounds, vec![store])],
            "{checks}"
        );
    }
}

#[test]
fn a_loop_traps_at_the_end_of_a_shared_memory() {
    for checks in [Checks::GuardPages, Checks::Explicit, Checks::NoSpectre] {
        let options = checks.options().with("-Wshared-memory");
        assert_traps_past_the_end(&agreed(&case(
            &copy_module("1 2 shared"),
            options,
            copies_over(PAGE),
        )));
    }
}

#[test]
fn an_address_that_wraps_is_out_of_bounds_from_the_start() {
    for checks in Checks::value_variants() {
        let calls = [[-8, 64, 100], [64, -8, 100], [i32::MIN, 0, 100], [0, 64, 0]];
        let calls = calls.map(|args| call("copy", &args));
        assert!(
            agreed(&case(&copy_module("1"), checks.options(), calls))
                .iter()
                .all(is_out_of_bounds)
        );
    }
}

#[test]
fn each_memory_has_its_own_bound_and_64_bit_indices_do_not_wrap() {
    let text = r#"(module
      (memory $small (export "io") i64 1)
      (memory $large (export "large") i64 2)
      (func (export "copy") (param $to i64) (param $from i64) (local $i i64)
        (loop
          (i32.store8 $large (i64.add (local.get $to) (local.get $i))
            (i32.load8_u $small offset=16 (i64.add (local.get $from) (local.get $i))))
          (br_if 0 (i64.ne (local.tee $i (i64.add (local.get $i) (i64.const 1))) (i64.const 999))))))"#;
    let page = i64::from(PAGE);
    let inside = [[page, 0], [2 * page - 999, page - 999 - 16]];
    let outside = [
        [0, page - 999 - 15],
        [2 * page - 998, 0],
        [1 << 32, 0],
        [0, 1 << 32],
        [0, -16],
        [-1, 0],
    ];
    for checks in Checks::value_variants() {
        let calls = inside
            .iter()
            .chain(&outside)
            .map(|args| Call::new("copy", &args.map(Val::I64)));
        let ends = agreed_and_fast(&case(text, checks.options(), calls));
        let traps: Vec<_> = ends.iter().map(is_out_of_bounds).collect();
        assert_eq!(traps, [false, false, true, true, true, true, true, true]);
    }
}

#[test]
fn a_loop_follows_a_memory_that_grows_and_moves() {
    for grow in ["(drop (memory.grow (i32.const 1)))", "(call $grow)"] {
        let text = format!(
            r#"(module
              (memory (export "io") 1)
              (func $grow (drop (memory.grow (i32.const 1))))
              (func (export "fill") (param $at i32) (param $grow_at i32) (param $end i32)
                (loop
                  (if (i32.eq (local.get $at) (local.get $grow_at)) (then {grow}))
                  (i32.store (local.get $at) (local.get $at))
                  (br_if 0 (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 4))) (local.get $end))))))"#
        );
        // Growth early, just in time, and one element too late.
        let calls = [(PAGE, -400), (2 * PAGE, 0), (3 * PAGE, 4)];
        let calls =
            calls.map(|(end, grow_at)| call("fill", &[end - 800, end + grow_at, end + 800]));
        for checks in Checks::value_variants() {
            let ends = agreed(&case(&text, checks.options(), calls.clone()));
            assert_eq!(
                ends.iter().map(is_out_of_bounds).collect::<Vec<_>>(),
                [false, false, true]
            );
        }
    }
}

#[test]
fn an_inner_loop_sees_what_the_outer_one_grew() {
    let text = r#"(module
      (memory (export "io") 1 4)
      (func (export "fill") (local $at i32) (local $end i32)
        (loop
          (local.set $end (i32.add (local.get $at) (i32.const 65536)))
          (loop
            (i32.store (local.get $at) (local.get $at))
            (br_if 0 (i32.ne (local.tee $at (i32.add (local.get $at) (i32.const 4))) (local.get $end))))
          (drop (memory.grow (i32.const 1)))
          (br 0))))"#;
    for checks in Checks::value_variants() {
        assert!(is_out_of_bounds(
            &agreed_and_fast(&case(text, checks.options(), [call("fill", &[])]))[0]
        ));
    }
}
