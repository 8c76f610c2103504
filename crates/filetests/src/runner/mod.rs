//! Runs the `test` lines of a filetest.

mod directive;
mod expect;
mod interpret;

use crate::file::Target;
use crate::{Answer, File, Pass, execute};
use anyhow::{Context, Result, anyhow, bail, ensure};
use clif_loopopt_exec::{Machine, Undefined};
use cranelift_codegen::isa::OwnedTargetIsa;
use directive::{Directive, Listing};
use expect::Expectations;
use std::path::{Path, PathBuf};

/// How to run tests.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Keeps only the `target` lines with this architecture. `"TRIPLE FEATURE..."` also adds those
    /// features to `test run`.
    pub target: Option<String>,
    /// `KEY=VALUE` settings that `test run` applies after the file's own.
    pub settings: Vec<String>,
    /// What stands in front of Cranelift.
    pub pass: Pass,
    /// Whether to rewrite `precise-output` expectations, where they would fail.
    pub bless: bool,
}

impl Options {
    /// Whether the environment asks for blessing, as it would ask `clif-util`.
    pub fn bless_is_set() -> bool {
        std::env::var_os("CRANELIFT_TEST_BLESS").is_some_and(|value| value == "1")
    }
}

/// What came of one `test` line on one target.
pub struct Report {
    /// The directive and the target: `run x86_64 has_avx`.
    pub test: String,
    /// The result.
    pub verdict: Verdict,
}

/// The result of a test.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It passed, and its `print` lines gave these.
    Passed(Vec<String>),
    /// It cannot run here, for this reason.
    Skipped(String),
    /// It failed. The text names the file and the line.
    Failed(String),
}

/// `path` if it is a file, otherwise the `*.clif` files below it, sorted. There is at least one.
pub fn find_tests(path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(path)
        .follow_links(true)
        .sort_by_file_name()
    {
        let entry = entry.map_err(|cause| anyhow!("{cause}"))?;
        let is_clif = entry
            .path()
            .extension()
            .is_some_and(|extension| extension == "clif");
        if !entry.file_type().is_dir() && (is_clif || entry.depth() == 0) {
            files.push(entry.into_path());
        }
    }
    ensure!(!files.is_empty(), "{} holds no *.clif file", path.display());
    Ok(files)
}

/// Runs every test of the file at `path`. There is at least one report.
pub fn test_file(path: &Path, options: &Options) -> Vec<Report> {
    try_file(path, options).unwrap_or_else(|error| vec![Report::new(String::new(), Err(error))])
}

impl Report {
    fn new(test: String, verdict: Result<Verdict>) -> Report {
        let verdict = verdict.unwrap_or_else(|error| Verdict::Failed(format!("{error:#}")));
        Report { test, verdict }
    }

    fn skipped(test: &str, reason: String) -> Report {
        Report::new(test.to_owned(), Ok(Verdict::Skipped(reason)))
    }
}

fn try_file(path: &Path, options: &Options) -> Result<Vec<Report>> {
    let name = path.display().to_string();
    let text = std::fs::read_to_string(path).with_context(|| name.clone())?;
    let file = File::parse(&name, &text)?;
    if file.header.tests.is_empty() {
        file.verify()?;
        return Ok(vec![Report::skipped(
            "",
            "the file has no `test` line".to_owned(),
        )]);
    }
    let mut expectations = Expectations::read(&file)?;
    let targets = chosen_targets(&file, options)?;
    let mut reports = Vec::new();
    for test in &file.header.tests {
        let name = &test.name;
        let label = |target: &Target| format!("{name} {}", target.words);
        match Directive::parse(name, &test.options).with_context(|| file.at(test.line))? {
            Directive::Foreign => {
                let line = [std::slice::from_ref(name), &test.options]
                    .concat()
                    .join(" ");
                reports.push(Report::skipped(
                    name,
                    format!("`test {line}` is only for clif-util"),
                ));
            }
            Directive::Interpret => {
                let answers = interpret::test(&file, &targets, &options.pass);
                reports.push(Report::new(name.clone(), answers));
            }
            Directive::List {
                listing: Listing::Analysis,
                precise,
            } => {
                let verdict = expectations.test(Listing::Analysis, precise, None, options);
                reports.push(Report::new(name.clone(), verdict));
            }
            Directive::Run if file.header.targets.is_empty() => {
                let isa = file.isa(options.target.as_deref(), &options.settings)?;
                reports.push(Report::new(name.clone(), run(&file, isa, &options.pass)));
            }
            _ if file.header.targets.is_empty() => {
                bail!(file.error(test.line, format!("`test {name}` needs a `target` line")));
            }
            _ if targets.is_empty() => {
                let reason = "the file has no `target` line for the chosen architecture";
                reports.push(Report::skipped(name, reason.to_owned()));
            }
            Directive::Run => {
                let features = options
                    .target
                    .iter()
                    .flat_map(|words| words.split_whitespace().skip(1));
                let extra: Vec<_> = features
                    .chain(options.settings.iter().map(String::as_str))
                    .collect();
                for target in &targets {
                    let verdict =
                        isa_of(target, &extra).and_then(|isa| run(&file, isa, &options.pass));
                    reports.push(Report::new(label(target), verdict));
                }
            }
            Directive::List { listing, precise } => {
                for target in &targets {
                    let verdict = expectations.test(listing, precise, Some(target), options);
                    reports.push(Report::new(label(target), verdict));
                }
            }
        }
    }
    expectations
        .save(path)
        .with_context(|| format!("cannot bless {name}"))?;
    Ok(reports)
}

fn chosen_targets<'a>(file: &'a File, options: &Options) -> Result<Vec<&'a Target>> {
    let mut targets: Vec<_> = file.header.targets.iter().collect();
    if let Some(words) = &options.target {
        let chosen = clif_loopopt_exec::isa(Some(words), &[])?;
        targets.retain(|target| target.is_like(&*chosen));
    }
    Ok(targets)
}

/// The target as `clif-util` would build it, then with the `extra` settings.
fn isa_of(target: &Target, extra: &[&str]) -> Result<OwnedTargetIsa> {
    let mut settings = vec!["opt_level=none", "unwind_info=false"];
    settings.extend(target.settings.iter().map(String::as_str));
    settings.extend(extra);
    clif_loopopt_exec::isa(Some(&target.words), &settings)
}

fn run(file: &File, isa: OwnedTargetIsa, pass: &Pass) -> Result<Verdict> {
    let mut machine = match Machine::contained(isa) {
        Ok(machine) => machine,
        Err(cause) => {
            ensure!(!cause.fails_tests(), "{}: {cause}", file.name());
            file.verify()?;
            return Ok(Verdict::Skipped(cause.to_string()));
        }
    };
    let functions = pass.run(file, machine.isa())?;
    match execute(file, functions, &mut machine) {
        Err(error) if error.downcast_ref() == Some(&Undefined("%__cranelift_throw".to_owned())) => {
            Ok(Verdict::Skipped(
                "throwing an exception needs clif-util's unwinder".to_owned(),
            ))
        }
        answers => Ok(verdict(answers?)),
    }
}

fn verdict(answers: Vec<Answer>) -> Verdict {
    if answers.is_empty() {
        return Verdict::Skipped("the file has no `run` line".to_owned());
    }
    let (mut printed, mut failures) = (Vec::new(), Vec::new());
    for answer in answers {
        match answer {
            Ok(text) => printed.extend(text),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    if failures.is_empty() {
        Verdict::Passed(printed)
    } else {
        Verdict::Failed(failures.join("\n"))
    }
}
