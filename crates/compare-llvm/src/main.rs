//! Puts the same questions about the same loops to `clif-scev` and to LLVM, and tabulates who
//! answers.

#![forbid(unsafe_code)]

mod answers;
mod translate;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clif_scev_compare_llvm::{Case, compile, corpus};

use answers::Question;

/// Compares clif-scev with LLVM's ScalarEvolution. Fails if LLVM answers something that
/// clif-scev does not.
#[derive(Parser)]
struct Options {
    /// LLVM's `opt`.
    #[arg(long, default_value = "opt-19")]
    opt: PathBuf,
    /// Print both analyses of each program whose text contains this.
    #[arg(long, value_name = "TEXT")]
    show: Option<String>,
}

/// How many of some questions or loops there are, and who answers them.
#[derive(Clone, Copy, Default)]
struct Tally {
    all: usize,
    llvm: usize,
    ours: usize,
    only_llvm: usize,
    only_ours: usize,
}

impl Tally {
    fn add(&mut self, llvm: bool, ours: bool) {
        self.all += 1;
        self.llvm += usize::from(llvm);
        self.ours += usize::from(ours);
        self.only_llvm += usize::from(llvm && !ours);
        self.only_ours += usize::from(ours && !llvm);
    }
}

#[derive(Default)]
struct Totals {
    questions: BTreeMap<Question, Tally>,
    /// Loops, by whether each side has an exact count or a closed form that the other lacks.
    families: BTreeMap<&'static str, Tally>,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let mut totals = Totals::default();
    for case in corpus() {
        compare(&options, &case, &mut totals).with_context(|| format!("in {}", case.source))?;
    }
    println!(
        "| Question | Asked | LLVM | clif-scev | Only LLVM | Only clif-scev |\n|---|--:|--:|--:|--:|--:|"
    );
    for (question, t) in &totals.questions {
        let name = match question {
            Question::ExactCount => "Exact trip count",
            Question::GuardedCount => "Trip count, assumptions allowed",
            Question::ClosedForm => "Closed form of a value",
            Question::ExitValue => "Exit value",
        };
        println!(
            "| {name} | {} | {} | {} | {} | {} |",
            t.all, t.llvm, t.ours, t.only_llvm, t.only_ours
        );
    }
    println!("\n| Family | Loops | LLVM has more | clif-scev has more |\n|---|--:|--:|--:|");
    for (family, t) in &totals.families {
        println!("| {family} | {} | {} | {} |", t.all, t.llvm, t.ours);
    }
    let sum = |field: fn(&Tally) -> usize| totals.families.values().map(field).sum::<usize>();
    println!(
        "| all | {} | {} | {} |",
        sum(|t| t.all),
        sum(|t| t.llvm),
        sum(|t| t.ours)
    );
    Ok(ExitCode::from(u8::from(
        totals.questions.values().any(|t| t.only_llvm > 0),
    )))
}

fn compare(options: &Options, case: &Case, totals: &mut Totals) -> Result<()> {
    let func = compile(case.ty, &case.source)?.func;
    let output = run_opt(&options.opt, &translate::to_llvm(&func)?)?;
    if options
        .show
        .as_ref()
        .is_some_and(|text| case.source.contains(text))
    {
        println!(
            "{} {}\n{func}{}{output}",
            case.ty,
            case.source,
            clif_scev::report(&func)
        );
    }
    let ours = answers::ours(&func, &output);
    let theirs = answers::llvm(&output, &ours.loops);
    for item in &ours.asked {
        totals
            .questions
            .entry(item.0)
            .or_default()
            .add(theirs.contains(item), ours.answered.contains(item));
    }
    for (question, subject) in theirs.difference(&ours.answered) {
        eprintln!(
            "only LLVM: {question:?} of {subject} in {} {}",
            case.ty, case.source
        );
    }
    for (header, values) in &ours.loops {
        let counts = |(question, subject): &(Question, String)| match question {
            Question::ExactCount => subject == header,
            Question::ClosedForm => values.contains(subject),
            _ => false,
        };
        let (llvm, we) = (
            theirs.difference(&ours.answered).any(counts),
            ours.answered.difference(&theirs).any(counts),
        );
        totals
            .families
            .entry(case.family)
            .or_default()
            .add(llvm, we);
    }
    Ok(())
}

fn run_opt(opt: &Path, module: &str) -> Result<String> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(module.as_bytes())?;
    // LLVM's analysis expects a preheader and a single latch.
    let output = Command::new(opt)
        .args([
            "-disable-output",
            "-passes=loop-simplify,print<scalar-evolution>",
        ])
        .arg(file.path())
        .output()
        .with_context(|| {
            format!(
                "cannot run `{}`; install LLVM 19 or pass --opt",
                opt.display()
            )
        })?;
    let text = String::from_utf8_lossy(&output.stderr).into_owned();
    ensure!(
        output.status.success(),
        "`{}` failed:\n{text}",
        opt.display()
    );
    ensure!(
        text.contains("Determining loop execution counts"),
        "`{}` printed no analysis",
        opt.display()
    );
    Ok(text)
}
