//! Any text as a CLIF file: it gives a result, or an error that names a line.

#![no_main]

use clif_loopopt_check::Params;
use clif_loopopt_filetests::{File, Options, Pass, Verdict, test_file};
use libfuzzer_sys::{Corpus, fuzz_target};
use std::sync::LazyLock;
use tempfile::TempDir;

/// Errors about a file as a whole.
const WITHOUT_LINE: [&str; 2] = ["Cranelift's parser gave up", "no `check:` line applies"];

/// What an error says when it stands for a caught panic of ours, or for invalid output.
const OUR_FAULT: [&str; 4] = [
    "a bug in the pass broke",
    "crates/facts/src/",
    "crates/scev/src/",
    "crates/filetests/src/",
];

static DIR: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().expect("a temporary directory"));

fuzz_target!(|bytes: &[u8]| -> Corpus {
    let Ok(text) = str::from_utf8(bytes) else {
        return Corpus::Reject;
    };
    let path = DIR.path().join("input.clif");
    let name = path.display().to_string();
    let judge = |error: &str| {
        let has_line = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit());
        let is_located = error.split(&format!("{name}:")).skip(1).any(has_line);
        assert!(
            is_located || WITHOUT_LINE.iter().any(|cause| error.contains(cause)),
            "no line in: {error}"
        );
        let is_ours = |cause: &&str| error.contains(cause) && !text.contains(cause);
        assert!(!OUR_FAULT.iter().any(is_ours), "{error}");
    };

    if let Err(error) = optimize(&name, text) {
        judge(&format!("{error:#}"));
    }
    std::fs::write(&path, without_execution(text)).expect("the directory is writable");
    let options = Options {
        bless: bytes.len().is_multiple_of(2),
        ..Options::default()
    };
    for report in test_file(&path, &options) {
        if let Verdict::Failed(error) = report.verdict {
            judge(&error);
        }
    }
    Corpus::Keep
});

/// Reads the file as the commands `check` and `opt` do.
fn optimize(name: &str, text: &str) -> anyhow::Result<()> {
    let file = File::parse(name, text)?;
    for unit in file.units() {
        let mut params = Params::new(unit.func());
        for (_, description) in unit.param_comments() {
            // The caller adds the line.
            let _ = params.describe(description);
        }
    }
    let isa = file.isa(None, &[])?;
    let functions = Pass::default().run(&file, &*isa)?;
    file.data();
    file.rewritten(&functions, &*isa).map(drop)
}

/// `text` with its `test run` and `test interpret` lines changed to a test that is skipped.
/// Arbitrary code could loop for ever, or write anywhere in this process.
fn without_execution(text: &str) -> String {
    let lines = text
        .split_inclusive('\n')
        .map(|line| match line.split_whitespace().next() {
            Some("test") => line.replace("run", "cat").replace("interpret", "cat"),
            _ => line.to_owned(),
        });
    lines.collect()
}
