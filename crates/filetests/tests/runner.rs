//! The runner fails what is wrong, skips what cannot run, and blesses without losing anything.

use clif_loopopt_filetests::{Options, Verdict, test_file};

const DOUBLE: &str = "function %double(i32) -> i32 {
block0(v0: i32):
    @0004 trapz v0, user1
    v1 = iadd v0, v0
    return v1
}
";

/// The verdicts on a file that holds `text`, and what it holds afterwards.
fn test_with(text: &str, options: &Options) -> (Vec<Verdict>, String) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("t.clif");
    std::fs::write(&path, text).unwrap();
    let verdicts = test_file(&path, options)
        .into_iter()
        .map(|report| report.verdict)
        .collect();
    (verdicts, std::fs::read_to_string(&path).unwrap())
}

fn verdicts(text: &str) -> Vec<Verdict> {
    test_with(text, &Options::default()).0
}

fn blessed(text: &str) -> String {
    let (first, text) = test_with(
        text,
        &Options {
            bless: true,
            ..Options::default()
        },
    );
    for verdict in first.into_iter().chain(verdicts(&text)) {
        assert_eq!(verdict, Verdict::Passed(vec![]));
    }
    text
}

#[track_caller]
fn assert_fails(text: &str, cause: &str) {
    for verdict in verdicts(text) {
        let right = matches!(&verdict, Verdict::Failed(why) if why.contains(cause));
        assert!(right, "wanted a failure with `{cause}`, got {verdict:?}");
    }
}

#[test]
fn a_wrong_call_fails_at_its_line() {
    for (call, got) in [
        ("run: %double(2) == 5", "4"),
        ("run: %double(2) != 4", "4"),
        ("run: %double(0) == 0", "trap user1"),
        ("run: %double(0) != 1", "trap user1"),
        ("trap: %double(2) == user1", "4"),
        ("trap: %double(0) == user2", "trap user1"),
    ] {
        let text = format!("test run\ntest interpret\n{DOUBLE}; run: %double(1) == 2\n; {call}");
        assert_fails(&text, &format!("t.clif:10: `{call}` failed: got {got}"));
    }
    assert_fails(
        &format!("test run\n{DOUBLE}; trap: %double(0) == user1 @0005"),
        "got trap user1 @0004",
    );
    let zero = "test run\nfunction %f() -> i32 {\nblock0:\nv0 = iconst.i32 0\nreturn v0\n}\n; run";
    assert_fails(zero, "t.clif:7: `run` failed: got 0");
}

#[test]
fn print_lines_give_results_and_traps() {
    let text = format!("test run\n{DOUBLE}; print: %double(4)\n; print: %double(0)");
    let printed = ["%double(4) -> 8", "%double(0) -> trap user1 @0004"];
    assert_eq!(
        verdicts(&text),
        [Verdict::Passed(printed.map(String::from).into())]
    );
}

#[test]
fn a_malformed_directive_fails_at_its_line() {
    for (comment, cause) in [
        ("run: %double() == 1", "expected an i32"),
        ("trap: %double(0)", "expected `== TRAP_CODE`"),
        ("trap: %double(0) == boom", "`boom` is no trap code"),
        ("disable: unrol", "no transform is called `unrol`"),
        (
            "embedder: volatile",
            "`volatile` must follow a load or store",
        ),
        ("embedder: skip", "`skip` must follow a block header"),
        (
            "embedder: extent v9 = 4",
            "`v9` is no integer value of %double",
        ),
        (
            "embedder: extent v0 = like v1",
            "`v1` is not the result of a `load`",
        ),
        ("embedder: constant gv0 = i8 1", "`gv0` is no `symbol`"),
        ("embedder: pure", "unknown fact `pure`"),
        ("[compile]", "the file has no line `test compile`"),
        ("[loopopt aarch64]", "the file has no line `target aarch64`"),
    ] {
        let text = format!("test loopopt\ntarget x86_64\n{DOUBLE}; {comment}");
        assert_fails(&text, &format!("t.clif:9: {cause}"));
    }
    assert_fails(
        &format!("test rnu\n{DOUBLE}"),
        "t.clif:1: unknown test `rnu`",
    );
    assert_fails(
        &format!("test run fast\n{DOUBLE}"),
        "t.clif:1: `test run` does not take `fast`",
    );
    assert_fails(
        &format!("test compile\n{DOUBLE}"),
        "t.clif:1: `test compile` needs a `target`",
    );
    assert_fails(
        &format!("test run\n; run: %double(1) == 2\n{DOUBLE}"),
        "t.clif:2: this line belongs",
    );
}

#[test]
fn filecheck_has_to_match_and_to_be_there() {
    let file = |checks| format!("test loopopt\ntarget x86_64\n{DOUBLE}{checks}");
    assert_eq!(verdicts(&file("; check: iadd")), [Verdict::Passed(vec![])]);
    assert_fails(
        &file("; check: imul"),
        "t.clif:3: filecheck failed for %double",
    );
    assert_fails(&file("; [loopopt x86_64]\n; not: iadd"), "filecheck failed");
    assert_fails(&file(""), "no `check:` line applies");
}

#[test]
fn what_cannot_run_is_skipped_with_the_reason() {
    let text = format!("test run\ntest domtree\ntarget pulley64\n{DOUBLE}; run: %double(1) == 2");
    let reasons = [
        "there is no way to run pulley64 code here",
        "`test domtree` is only for clif-util",
    ];
    assert_eq!(
        verdicts(&text),
        reasons.map(|reason| Verdict::Skipped(reason.into()))
    );

    let options = Options {
        target: Some("aarch64".into()),
        ..Options::default()
    };
    let (verdicts, _) = test_with(&text, &options);
    assert!(
        matches!(&verdicts[0], Verdict::Skipped(reason) if reason.contains("chosen architecture"))
    );
}

#[test]
fn blessing_changes_only_the_expectation() {
    let head =
        format!("test loopopt precise-output\ntarget x86_64\n{DOUBLE}; run: %double(1) == 2\n");
    let empty = "function %empty() fast {\nblock0:\n    return\n}\n";
    let original = format!("{head}\n; About the next function.\n{empty}");
    assert_fails(&original, "set CRANELIFT_TEST_BLESS=1");

    let text = blessed(&original);
    assert!(
        text.starts_with(&format!("{head}\n; [loopopt]\n; function %double")),
        "{text}"
    );
    let tail = format!(
        "; }}\n\n; About the next function.\n{empty}\n; [loopopt]\n; function %empty() fast {{\n; block0:\n;     return\n; }}\n"
    );
    assert!(text.ends_with(&tail), "{text}");

    let stale = text.replace(";     return\n", ";     nop\n;     return\n");
    assert_fails(&stale, "expected `nop`, got `return`");
    assert_eq!(blessed(&stale), text);
    assert_eq!(
        blessed(&original.replace('\n', "\r\n")),
        text.replace('\n', "\r\n")
    );
}

#[test]
fn an_unlabelled_expectation_is_read_as_clif_util_writes_it() {
    let file = |body| {
        let function = "function %f() fast {\nblock0:\n    return\n}";
        format!(
            "test optimize precise-output\ntarget x86_64\n{function}\n\n; function %f() fast {{\n; block0:\n;     {body}\n; }}\n\n; Prose.\n"
        )
    };
    assert_fails(&file("nop"), "t.clif:10: expected `nop`");
    assert_eq!(blessed(&file("nop")), file("return"));
}

#[test]
fn line_endings_and_tabs_change_nothing() {
    let text = format!(
        "test run\ntest loopopt\ntarget aarch64\n{DOUBLE}; print: %double(1)\n; check: iadd\n"
    );
    let expected = verdicts(&text);
    assert!(
        !expected
            .iter()
            .any(|verdict| matches!(verdict, Verdict::Failed(_)))
    );
    for variant in [
        text.replace('\n', "\r\n"),
        text.replace(' ', "\t"),
        text.trim_end().to_owned(),
    ] {
        assert_eq!(verdicts(&variant), expected);
    }
}
