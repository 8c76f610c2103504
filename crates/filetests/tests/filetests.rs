//! Runs `filetests/`, one test per file.

use clif_loopopt_filetests::{Options, Verdict, find_tests, test_file};
use libtest_mimic::{Arguments, Failed, Trial};
use std::path::Path;

fn main() -> anyhow::Result<std::process::ExitCode> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../filetests")
        .canonicalize()?;
    let mut trials = Vec::new();
    for path in find_tests(&root)? {
        let name = path.strip_prefix(&root)?.display().to_string();
        trials.push(Trial::test(name, move || run(&path)));
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn run(path: &Path) -> Result<(), Failed> {
    let options = Options {
        bless: Options::bless_is_set(),
        ..Options::default()
    };
    let mut failures = Vec::new();
    for report in test_file(path, &options) {
        match report.verdict {
            Verdict::Passed(_) => {}
            Verdict::Skipped(reason) => {
                eprintln!("{}: skipped {}: {reason}", path.display(), report.test)
            }
            Verdict::Failed(cause) => failures.push(format!("[{}] {cause}", report.test)),
        }
    }
    if failures.is_empty() {
        Ok(())
    } else {
        Err(failures.join("\n").into())
    }
}
