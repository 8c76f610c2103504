//! Fuel is exact, and an epoch deadline stops every loop.

use crate::{agreed, call, case, copy_module};
use clif_loopopt_wasm::compare::{Call, End, Running};
use clif_loopopt_wasm::options::Checks;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;
use wasmtime::{Engine, Module, Trap, UpdateDeadline};

#[test]
fn fuel_runs_out_at_the_same_store() {
    for checks in Checks::MAIN {
        let calls = (0..1200).map(|fuel| Call {
            fuel,
            ..call("copy", &[4096 + fuel as i32, 0, 50])
        });
        let ends = agreed(&case(
            &copy_module("1"),
            checks.options().with("-Wfuel=1"),
            calls,
        ));
        assert!(matches!(ends[300], End::Trapped(Trap::OutOfFuel, _)));
        assert_eq!(ends[1199], End::Returned(Vec::new()));
    }
}

#[test]
fn a_loop_with_no_effects_still_burns_fuel() {
    let text = r#"(module (func (export "spin") (param i32)
      (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))))"#;
    let calls = [1000, 0].map(|count| Call {
        fuel: 100_000,
        ..call("spin", &[count])
    });
    let ends = agreed(&case(
        text,
        Checks::GuardPages.options().with("-Wfuel=1"),
        calls,
    ));
    assert!(matches!(
        ends[..],
        [End::Returned(_), End::Trapped(Trap::OutOfFuel, _)]
    ));
}

/// Bodies that would run for years or for ever.
const ENDLESS: [&str; 4] = [
    "(loop (br 0))",
    "(loop (i32.store (i32.const 0) (i32.add (i32.load (i32.const 0)) (i32.const 1))) (br 0))",
    "(loop
       (local.set $x (i64.add (i64.mul (local.get $x) (local.get $x)) (local.get $i)))
       (br_if 0 (i64.ne (local.tee $i (i64.add (local.get $i) (i64.const 1))) (i64.const -1))))",
    "(loop
       (local.set $at (i32.const 0))
       (loop
         (i32.store (local.get $at) (i32.add (i32.load (local.get $at)) (i32.const 1)))
         (br_if 0 (i32.ne (local.tee $at (i32.add (local.get $at) (i32.const 4))) (i32.const 4000))))
       (br_if 0 (i64.ne (local.tee $i (i64.add (local.get $i) (i64.const 1))) (i64.const -1))))",
];

fn with_epochs(checks: Checks, text: &str) -> (Engine, Running) {
    let engine = checks
        .options()
        .with("-Wepoch-interruption")
        .engine()
        .unwrap();
    let running = Running::new(&Module::new(&engine, text).unwrap()).unwrap();
    (engine, running)
}

#[test]
fn a_deadline_from_another_thread_stops_a_running_loop() {
    for checks in Checks::MAIN {
        for body in ENDLESS {
            let text = format!(
                r#"(module (memory 1)
                  (func (export "spin") (result i64) (local $i i64) (local $x i64) (local $at i32)
                    {body} (local.get $x)))"#
            );
            let (engine, mut running) = with_epochs(checks, &text);
            // Several ticks have to be noticed, so all but the first arrive inside the loop.
            let mut ticks = 0;
            running.store.epoch_deadline_callback(move |_| {
                ticks += 1;
                Ok(if ticks < 5 {
                    UpdateDeadline::Continue(1)
                } else {
                    UpdateDeadline::Interrupt
                })
            });
            let (sender, receiver) = mpsc::channel();
            thread::spawn(move || sender.send(running.call(&call("spin", &[])).unwrap()));
            // The limit only turns a hang into a failure.
            let end = (0..30_000).find_map(|_| {
                engine.increment_epoch();
                receiver.recv_timeout(Duration::from_millis(2)).ok()
            });
            assert!(
                matches!(end, Some(End::Trapped(Trap::Interrupt, _))),
                "{body}: {end:?}"
            );
        }
    }
}

/// Each tick lets one more stretch of the loop run, and the bytes written show how long it was.
#[test]
fn polls_are_a_bounded_number_of_iterations_apart() {
    const BYTES: usize = 64 << 20;
    const STRETCH: usize = 1 << 20;
    let text = format!(
        r#"(module (memory (export "io") 1024)
          (func (export "fill") (local $at i32)
            (loop
              (i32.store8 (local.get $at) (i32.const 1))
              (br_if 0 (i32.ne (local.tee $at (i32.add (local.get $at) (i32.const 1))) (i32.const {BYTES}))))))"#
    );
    for checks in Checks::MAIN {
        let (_, mut running) = with_epochs(checks, &text);
        let io = running
            .instance
            .get_memory(&mut running.store, "io")
            .unwrap();
        // A deadline that has always just passed makes each poll call back.
        running.store.set_epoch_deadline(0);
        let mut filled = 0;
        running.store.epoch_deadline_callback(move |store| {
            let bytes = &io.data(&store)[filled..];
            let stretch = bytes.iter().take_while(|&&byte| byte == 1).count();
            assert!(stretch <= STRETCH, "{stretch} iterations without a poll");
            filled += stretch;
            Ok(if filled < 50_000 {
                UpdateDeadline::Continue(0)
            } else {
                UpdateDeadline::Interrupt
            })
        });
        let end = running.call(&call("fill", &[])).unwrap();
        assert!(matches!(end, End::Trapped(Trap::Interrupt, _)), "{end:?}");
    }
}
