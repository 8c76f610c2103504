//! `wasm check` itself: what it excuses, and what it survives.

use crate::{PAGE, call, case};
use clif_loopopt_wasm::compare::Agreement;
use clif_loopopt_wasm::observe::Watch;
use clif_loopopt_wasm::options::Options;
use clif_loopopt_wasm::worker::Worker;
use std::process::Command;

/// Compares a function that traps in `body` with one that has every offset moved, as if the pass
/// had done that and preventing folds undid it.
fn compare_with_moved(body: &str) -> anyhow::Result<Agreement> {
    let case = |padding| {
        let text = format!(
            r#"(module (memory 1) (func (export "f") (param i32) (result i32) {padding} {body}))"#
        );
        case(&text, Options::default(), [call("f", &[PAGE])])
    };
    case("").compare(&case("nop").compile(Watch::Remarks)?)
}

#[test]
fn an_offset_that_is_right_without_the_pass_is_never_excused() {
    let error = compare_with_moved("(i32.load (local.get 0))").unwrap_err();
    assert!(error.to_string().contains("lost its offset"), "{error}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_offset_that_folding_has_changed_without_the_pass_is_excused() {
    let update = "(i32.store (local.get 0) (i32.add (i32.load (local.get 0)) (local.get 0)))";
    let agreement = compare_with_moved(&format!("{update} (local.get 0)")).unwrap();
    assert_eq!(agreement.excused, 1);
}

#[test]
fn a_worker_that_dies_fails_one_request() {
    let mut shell = Command::new("sh");
    let script =
        r#"while read word; do [ $word = die ] && kill -KILL $$; printf '%s\0' $word; done"#;
    shell.args(["-c", script]);
    let mut worker = Worker::new(shell);
    assert_eq!(worker.ask("+one").unwrap(), "one");
    let death = worker.ask("die").unwrap_err().to_string();
    assert!(death.contains("SIGKILL"), "{death}");
    assert_eq!(worker.ask("-wrong").unwrap_err().to_string(), "wrong");
    assert_eq!(worker.ask("+two").unwrap(), "two");
}

#[test]
fn a_batch_counts_its_modules_and_leaves_no_files() {
    let dir = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_clif-loopopt-wasm"));
    command.args(["check", "-n", "8", "--jobs", "2", "--failures"]);
    let output = command.arg(dir.path()).output().unwrap();
    let summary = String::from_utf8(output.stdout).unwrap();
    assert!(summary.contains("\n8 modules agree, 0 fail\n"), "{summary}");
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}
