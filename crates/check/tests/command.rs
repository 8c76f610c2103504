//! The command, as a user runs it.

use std::process::Command;

/// The exit code, and stdout followed by stderr.
fn run(args: &[&str]) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_clif-loopopt-check"))
        .args(args)
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn replay(text: &str) -> (i32, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    run(&["--replay", file.path().to_str().unwrap()])
}

const CASE: &str = "function %subject(i64, i64) -> i8 system_v {
block0(v0: i64, v1: i64):
    v2 = load.i8 notrap v1
    return v2
}
; case args data+3
; case data 2 01 02
";

#[test]
fn threads_do_not_change_the_tally() {
    let tally = |jobs| {
        let (code, text) = run(&["--seed", "7", "--count", "120", "--jobs", jobs]);
        assert!(
            code == 0 && text.starts_with("programs: 120 (0 failed"),
            "{text}"
        );
        text.lines()
            .filter(|line| !line.contains("per second"))
            .collect::<String>()
    };
    assert_eq!(tally("1"), tally("3"));
}

#[test]
fn one_seed_is_shown_alike_each_time() {
    let (code, text) = run(&["--show", "--seed", "3"]);
    assert!(
        code == 0
            && ["; original", "; optimised", "; agrees"]
                .iter()
                .all(|part| text.contains(part)),
        "{text}"
    );
    assert_eq!(run(&["--show", "--seed", "3"]).1, text);
}

#[test]
fn seeds_take_the_efforts_in_turn() {
    for (seed, effort) in [("3", "small"), ("4", "balanced"), ("5", "full")] {
        let (_, by_seed) = run(&["--show", "--seed", seed]);
        let (_, named) = run(&["--show", "--seed", seed, "--effort", effort]);
        let note = format!(" at effort {effort}");
        assert!(by_seed.contains(&note), "{by_seed}");
        assert_eq!(by_seed.replace(&note, ""), named);
    }
}

#[test]
fn a_case_keeps_its_labels() {
    let (code, text) = replay(&format!("{CASE}; case label v2\n"));
    assert!(code == 0 && text.contains("; case label v2"), "{text}");
}

#[test]
fn line_endings_and_tabs_do_not_matter() {
    let clean = replay(CASE);
    assert!(
        clean.0 == 0 && clean.1.contains("agrees on 1"),
        "{}",
        clean.1
    );
    assert_eq!(
        replay(CASE.replace('\n', "\r\n").replace(' ', "\t").trim_end()),
        clean
    );
}

#[test]
fn bad_input_is_named() {
    let errors = [
        (
            run(&["--disable", "vectorise"]),
            "no transform is called `vectorise`",
        ),
        (run(&["--target", "vax"]), "unknown target `vax`"),
        (run(&["--seed", "18446744073709551615"]), "does not fit"),
        (run(&["--replay", "absent.clif"]), "absent.clif"),
        (
            replay(&CASE.replace("data+3", "1 2")),
            ": 6: bad `case args`",
        ),
        (
            replay(&CASE.replace("data 2", "data 16383")),
            ": 7: bad `case data`",
        ),
        (
            replay(&format!("{CASE}; case label v9")),
            ": 8: bad `case label`",
        ),
        (replay(&CASE.replace("load.i8", "lode.i8")), ": 3: "),
        (
            replay(&CASE.replace("data+3", "data-1")),
            "no defined result",
        ),
    ];
    for ((code, text), expected) in errors {
        assert!(code == 2 && text.contains(expected), "{text}");
    }
}
