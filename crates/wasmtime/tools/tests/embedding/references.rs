//! GC references and exceptions around and inside optimised loops.

use crate::{agreed, agreed_and_fast, call, case};
use clif_loopopt_wasm::compare::End;
use clif_loopopt_wasm::options::Checks;
use wasmtime::Trap;

/// Both functions keep `$kept` live across a loop that allocates enough to be collected.
/// `$litter` would overwrite an object that a missing stack map had let go.
const COLLECTED: &str = r#"(module
  (type $box (struct (field i32)))
  (type $ints (array (mut i32)))
  (memory (export "io") 1)
  (func $litter (drop (array.new $ints (i32.const -1) (i32.const 4000))))

  (func (export "rare") (param $n i32) (result i32) (local $kept (ref $box)) (local $i i32)
    (local.set $kept (struct.new $box (i32.const 0)))
    (loop
      (i32.store8 (local.get $i) (local.get $i))
      (if (i32.eqz (i32.and (local.get $i) (i32.const 63))) (then
        (call $litter)
        (local.set $kept (struct.new $box (i32.add (struct.get $box 0 (local.get $kept)) (i32.const 1))))
        (call $litter)))
      (br_if 0 (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 1))) (local.get $n))))
    (struct.get $box 0 (local.get $kept)))

  (func (export "nest") (param $n i32) (result i32) (local $kept (ref $box)) (local $i i32)
    (local.set $kept (struct.new $box (i32.const 77)))
    (loop
      (local.set $i (i32.const 0))
      (loop
        (i32.store8 (local.get $i) (local.get $n))
        (br_if 0 (i32.ne (local.tee $i (i32.add (local.get $i) (i32.const 1))) (i32.const 999))))
      (call $litter)
      (br_if 0 (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (struct.get $box 0 (local.get $kept)))

  (func (export "sum") (param $len i32) (param $n i32) (result i32)
    (local $ints (ref $ints)) (local $i i32) (local $sum i32)
    (local.set $ints (array.new $ints (i32.const 3) (local.get $len)))
    (loop
      (local.set $sum (i32.add (local.get $sum) (array.get $ints (local.get $ints) (local.get $i))))
      (br_if 0 (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 1))) (local.get $n))))
    (local.get $sum)))"#;

#[test]
fn references_survive_collections() {
    for collector in ["drc", "copying", "null"] {
        for checks in Checks::MAIN {
            let options = checks.options().with(&format!("-Ccollector={collector}"));
            let calls = [
                call("rare", &[6400]),
                call("nest", &[200]),
                call("sum", &[99, 99]),
                call("sum", &[99, 100]),
            ];
            let ends = agreed_and_fast(&case(COLLECTED, options, calls));
            assert_eq!(
                ends[..3],
                [100, 77, 297].map(|result| End::Returned(vec![result]))
            );
            assert!(matches!(ends[3], End::Trapped(Trap::ArrayOutOfBounds, _)));
        }
    }
}

/// Each function throws the index `$at` from a loop of 500 iterations, and catches it.
const THROWING: &str = r#"(module
  (tag $found (param i32))
  (memory (export "io") 1)
  (func $throw_if (param i32 i32) (if (local.get 0) (then (throw $found (local.get 1)))))

  (func (export "outside") (param $at i32) (result i32) (local $i i32)
    (try_table (catch $found 0)
      (loop
        (i32.store8 (local.get $i) (local.get $at))
        (if (i32.eq (local.get $i) (local.get $at)) (then (throw $found (local.get $i))))
        (br_if 0 (i32.ne (local.tee $i (i32.add (local.get $i) (i32.const 1))) (i32.const 500)))))
    (i32.const 999))

  (func (export "inside") (param $at i32) (result i32) (local $i i32) (local $caught i32)
    (local.set $caught (i32.const 999))
    (loop
      (local.set $caught (block (result i32)
        (try_table (catch $found 0)
          (call $throw_if (i32.eq (local.get $i) (local.get $at)) (local.get $i)))
        (local.get $caught)))
      (i32.store8 (local.get $i) (local.get $caught))
      (br_if 0 (i32.ne (local.tee $i (i32.add (local.get $i) (i32.const 1))) (i32.const 500))))
    (local.get $caught)))"#;

#[test]
fn an_exception_leaves_or_resumes_a_loop_at_its_iteration() {
    for checks in Checks::MAIN {
        for inlining in ["-Cinlining=n", "-Cinlining=y"] {
            let places = || (0..70).chain([499, 500]);
            let calls = places().flat_map(|at| [call("outside", &[at]), call("inside", &[at])]);
            let results = places().flat_map(|at| [if at < 500 { at as u128 } else { 999 }; 2]);
            let expected: Vec<_> = results.map(|result| End::Returned(vec![result])).collect();
            assert_eq!(
                agreed(&case(THROWING, checks.options().with(inlining), calls)),
                expected
            );
        }
    }
}
