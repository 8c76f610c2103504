//! Drives the checks: from seeds to programs, across threads, and from a failure to its report.

use crate::ast::Program;
use crate::examine::{self, Coverage, Effort, Pending};
use crate::fault::{Failure, Fault, Kind};
use crate::generate::{Family, generate};
use crate::lower::lower;
use crate::model::{Model, Role, Run};
use crate::shrink::{Case, shrink};
use crate::subject::{Addresses, Input, Subject};
use crate::{Dice, Pass, STEP_LIMIT, Tally, casefile, inputs, learn};
use anyhow::Result;
use clif_loopopt::Config;
use clif_loopopt_exec::Machine;
use cranelift_codegen::isa::OwnedTargetIsa;
use std::ops::Range;
use std::sync::{Arc, Mutex};

/// How many programs go to a machine at once. An emulator starts once for each batch.
const BATCH: usize = 50;
/// One program in this many gets [`Effort::Careful`].
const CAREFUL_EVERY: usize = 16;

/// Checks a pass on generated programs.
#[derive(Clone)]
pub struct Checker {
    isa: OwnedTargetIsa,
    /// Seeds take these in turn.
    variants: Vec<Variant>,
    /// Which programs to generate.
    pub family: Family,
    /// How many threads to use.
    pub jobs: usize,
    /// A run takes no new seeds after this many failures.
    pub max_failures: usize,
    /// Whether the analysis is checked on every program, where it would be on a sample.
    pub always_analyzes: bool,
}

/// A pass, and what a report says to tell it from the others.
#[derive(Clone)]
struct Variant {
    pass: Arc<Pass>,
    note: String,
}

impl Variant {
    fn new(config: Config, note: String) -> Variant {
        let pass: Arc<Pass> = Arc::new(move |func, isa, facts| {
            clif_loopopt::optimize_with(func, isa, &config, facts)
        });
        Variant { pass, note }
    }
}

impl Checker {
    /// A checker of `clif_loopopt` under `config`.
    pub fn new(isa: OwnedTargetIsa, config: Config) -> Checker {
        Checker::of_variants(isa, vec![Variant::new(config, String::new())])
    }

    /// A checker of `clif_loopopt` under `config`, in which each seed has the next level of effort.
    pub fn of_every_effort(isa: OwnedTargetIsa, config: Config) -> Checker {
        let variant = |effort| {
            let note = format!(" at effort {effort}");
            Variant::new(config.clone().with_effort(effort), note)
        };
        Checker::of_variants(isa, clif_loopopt::Effort::all().map(variant).collect())
    }

    /// A checker of any pass.
    pub fn of_pass(isa: OwnedTargetIsa, pass: Arc<Pass>) -> Checker {
        let note = String::new();
        Checker::of_variants(isa, vec![Variant { pass, note }])
    }

    fn of_variants(isa: OwnedTargetIsa, variants: Vec<Variant>) -> Checker {
        Checker {
            isa,
            variants,
            family: Family::Mixed,
            jobs: 1,
            max_failures: 10,
            always_analyzes: false,
        }
    }

    /// A machine for the target. The error is an [`Unavailable`](clif_loopopt_exec::Unavailable).
    pub fn machine(&self) -> Result<Machine> {
        Ok(Machine::new(examine::without_verifier(&*self.isa)?)?)
    }

    /// Checks the program of each seed, and calls `progress` after each batch.
    pub fn run(&self, seeds: Range<u64>, progress: impl Fn(&Tally) + Sync) -> Result<Tally> {
        let (seeds, tally) = (Mutex::new(seeds), Mutex::new(Tally::default()));
        let is_full = |tally: &Tally| tally.failures.len() >= self.max_failures;
        let work = || -> Result<()> {
            let mut machine = self.machine()?;
            loop {
                let batch: Vec<_> = seeds
                    .lock()
                    .expect("no holder panics")
                    .by_ref()
                    .take(BATCH)
                    .collect();
                if batch.is_empty() {
                    return Ok(());
                }
                let results = self.batch(
                    batch.iter().map(|&seed| (seed, Dice::from_seed(seed))),
                    &mut machine,
                )?;
                for (seed, result) in batch.into_iter().zip(results) {
                    if is_full(&tally.lock().expect("no holder panics")) {
                        return Ok(());
                    }
                    let result = result.map_err(|fault| {
                        self.explain(seed, Dice::from_seed(seed), *fault, &mut machine)
                    });
                    tally.lock().expect("no holder panics").add(result);
                }
                progress(&tally.lock().expect("no holder panics"));
            }
        };
        std::thread::scope(|scope| {
            let workers: Vec<_> = (0..self.jobs).map(|_| scope.spawn(work)).collect();
            workers.into_iter().try_for_each(|worker| {
                worker
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })?;
        Ok(tally.into_inner().expect("no holder panics"))
    }

    /// Checks the one program that `dice` gives.
    pub fn check(&self, dice: Dice, machine: &mut Machine) -> Result<Option<Failure>> {
        let result = self
            .batch([(0, dice.clone())].into_iter(), machine)?
            .remove(0);
        Ok(result
            .err()
            .map(|fault| self.explain(0, dice, *fault, machine)))
    }

    /// The program of `seed` before and after the pass, the remarks and any input that fails, as
    /// text; and the fault, if there is one.
    pub fn show(&self, seed: u64) -> Result<(String, Option<Fault>)> {
        let mut machine = self.machine()?;
        let (_, subject, _) = self.draw(&mut Dice::from_seed(seed), Addresses::of(&machine));
        let result = self
            .batch([(seed, Dice::from_seed(seed))].into_iter(), &mut machine)?
            .remove(0);
        Ok(self.variant(seed).transcript(&subject, result, &machine))
    }

    /// [`Checker::show`] for a [`Failure::filetest`], at the first level of effort that fails.
    pub fn replay(&self, filetest: &str) -> Result<(String, Option<Fault>)> {
        let mut machine = self.machine()?;
        let (subject, input) = casefile::read(filetest, Addresses::of(&machine))?;
        cranelift_codegen::verify_function(&subject.func, &*self.isa)?;
        let mut shown = (String::new(), None);
        for variant in &self.variants {
            let result = examine::alone(&*variant.pass, &subject, input.as_ref(), &mut machine)?;
            anyhow::ensure!(
                !result.as_ref().is_ok_and(|coverage| coverage.discarded > 0),
                "the original has no defined result for this input"
            );
            shown = variant.transcript(&subject, result, &machine);
            if shown.1.is_some() {
                break;
            }
        }
        Ok(shown)
    }

    fn variant(&self, seed: u64) -> &Variant {
        &self.variants[(seed % self.variants.len() as u64) as usize]
    }

    /// The program that `dice` gives, with the flags that its inputs allow, and those inputs.
    fn draw(&self, dice: &mut Dice, at: Addresses) -> (Program, Subject, Vec<Input>) {
        let mut program = generate(dice, self.family);
        learn::number_sites(&mut program);
        let lowered = lower(&program, &*self.isa);
        let model = Model::new(&lowered.subject, &lowered.subject.func, at);
        let inputs = inputs::choose(dice, &program, &lowered, &model, at);
        if program.memory.strongest == Default::default() {
            return (program, lowered.subject, inputs);
        }
        learn::strengthen(dice, &mut program, &lowered, &model, &inputs, at);
        let subject = lower(&program, &*self.isa).subject;
        (program, subject, inputs)
    }

    fn batch(
        &self,
        seeds: impl Iterator<Item = (u64, Dice)>,
        machine: &mut Machine,
    ) -> Result<Vec<Result<Coverage, Box<Fault>>>> {
        let mut pending: Vec<_> = seeds
            .map(|(seed, dice)| self.prepare(seed, dice, machine))
            .collect();
        let jobs: Vec<_> = pending
            .iter_mut()
            .flatten()
            .map(|pending| std::mem::take(&mut pending.job))
            .collect();
        let mut outcomes = examine::execute(machine, &jobs)?.into_iter().zip(&jobs);
        let mut judge = |pending: Pending| {
            let (outcomes, job) = outcomes.next().expect("each job has a result");
            examine::on_machine(&pending, job, outcomes, machine)
        };
        Ok(pending
            .into_iter()
            .map(|pending| pending.and_then(&mut judge))
            .collect())
    }

    fn prepare(&self, seed: u64, mut dice: Dice, machine: &Machine) -> Result<Pending, Box<Fault>> {
        let at = Addresses::of(machine);
        let (_, subject, inputs) = self.draw(&mut dice, at);
        examine::on_model(
            &*self.variant(seed).pass,
            &subject,
            &Model::new(&subject, &subject.func, at),
            inputs,
            machine,
            if dice.below(CAREFUL_EVERY) == 0 || self.always_analyzes {
                Effort::Careful
            } else {
                Effort::Quick
            },
        )
    }

    /// Shrinks the program that `dice` gives, which has `fault`.
    fn explain(
        &self,
        seed: u64,
        mut dice: Dice,
        mut fault: Fault,
        machine: &mut Machine,
    ) -> Failure {
        let (at, kind) = (Addresses::of(machine), fault.kind);
        let Variant { pass, note } = self.variant(seed);
        let case = Case {
            program: self.draw(&mut dice, at).0,
            input: fault.input.clone(),
        };
        let mut most_steps = usize::MAX;
        let mut fails = |case: &Case| {
            let subject = lower(&case.program, &*self.isa).subject;
            // A loop that loses its test and runs on to a fault is shorter, but harder to follow.
            let steps = case
                .input
                .as_ref()
                .map_or(0, |input| run_original(&subject, input, at).steps);
            if steps > most_steps {
                return false;
            }
            match examine::alone(&**pass, &subject, case.input.as_ref(), machine) {
                // Two panics are the same fault only if they come from the same place.
                Ok(Err(new))
                    if new.kind == kind
                        && (kind != Kind::Panic || origin(&new) == origin(&fault)) =>
                {
                    fault = *new
                }
                _ => return false,
            }
            most_steps = 2 * steps;
            true
        };
        fails(&case);
        let mut case = shrink(case, &mut fails);
        let subject = lower(&case.program, &*self.isa).subject;
        let tidy = Case {
            input: case
                .input
                .as_ref()
                .map(|input| without_unused_data(&subject, input, at)),
            ..case.clone()
        };
        if fails(&tidy) {
            case = tidy;
        }
        let filetest = casefile::write(
            &format!("Shrunk from seed {seed}{note}.\n{fault}"),
            &subject,
            case.input.as_ref(),
            &*self.isa,
            at,
        );
        Failure {
            seed,
            fault,
            filetest,
        }
    }
}

impl Variant {
    fn transcript(
        &self,
        subject: &Subject,
        result: Result<Coverage, Box<Fault>>,
        machine: &Machine,
    ) -> (String, Option<Fault>) {
        let mut lines = vec![format!("; original\n{}", subject.func)];
        if let Ok((func, remarks)) = examine::optimise(&*self.pass, subject, machine) {
            lines.push(format!("; optimised{}\n{func}", self.note));
            lines.extend(remarks.iter().map(|remark| format!("; remark: {remark}")));
        }
        let at = Addresses::of(machine);
        let input = result.as_ref().err().and_then(|fault| fault.input.as_ref());
        let input = input.map(|input| without_unused_data(subject, input, at));
        lines.extend(casefile::describe(subject, input.as_ref(), at));
        match &result {
            Ok(coverage) => {
                lines.extend(
                    coverage
                        .unsupported
                        .iter()
                        .map(|cause| format!("; on the model only: {cause}")),
                );
                lines.push(format!(
                    "; agrees on {} inputs, with {} discarded",
                    coverage.compared, coverage.discarded
                ));
            }
            Err(fault) => lines.push(format!("; {fault}")),
        }
        (lines.join("\n"), result.err().map(|fault| *fault))
    }
}

/// The place in the source, which ends a panic's message.
fn origin(panic: &Fault) -> Option<&str> {
    panic.detail.rsplit(" (").next()
}

fn run_original(subject: &Subject, input: &Input, at: Addresses) -> Run {
    Model::new(subject, &subject.func, at).run(input, Role::Original, STEP_LIMIT, &mut ())
}

/// `input` with zeros in the data that the original does not touch.
fn without_unused_data(subject: &Subject, input: &Input, at: Addresses) -> Input {
    let run = run_original(subject, input, at);
    let data = input
        .data
        .iter()
        .zip(&run.memory.usage)
        .map(|(&byte, &usage)| if usage == 0 { 0 } else { byte });
    Input {
        data: data.collect(),
        ..input.clone()
    }
}
