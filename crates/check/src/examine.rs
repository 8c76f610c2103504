//! Puts one function through every check: first those that need no machine, then the machine's.

use crate::compare::{self, Observed};
use crate::context::HOST;
use crate::fault::{Fault, Kind};
use crate::model::Model;
use crate::oracle::{Case, Oracle, Trial};
use crate::subject::{Addresses, Facts, Input, Subject};
use crate::{Pass, STEP_LIMIT, predict, structure};
use clif_loopopt::{Outcome, Remark, Transforms};
use clif_loopopt_exec::{Call, Data, Job, Machine, catch_panic};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::{Builder as IsaBuilder, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};

/// For how many instructions of each program's runs the analysis's claims are checked.
const WATCH_BUDGET: usize = 4000;

/// Up to this many values, asking the analysis everything costs little.
const SMALL: usize = 60;

/// How much of the costlier checking a program gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// The analysis is checked only if the function is small.
    Quick,
    /// The analysis is checked, and the pass runs twice to see that its output is the same.
    Careful,
    /// That, with ranges asked for at every place.
    Exhaustive,
}

/// What a program that passed has exercised.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    pub applied: Transforms,
    pub executed: Transforms,
    pub compared: usize,
    pub trapped: usize,
    pub endless: usize,
    pub discarded: usize,
    pub predictions: usize,
    /// Why stock Cranelift cannot compile it for this target. Then only the model ran it.
    pub unsupported: Option<String>,
}

/// A function that has passed on the model, and awaits the machine.
pub struct Pending {
    /// The original is function 0, and the output is function 1 if it differs. Each trial has a call
    /// of the first, then one of the second unless the model has found it wrong.
    pub job: Job,
    is_changed: bool,
    trials: Vec<(Input, Trial)>,
    coverage: Coverage,
}

/// `isa`, with Cranelift not verifying each function again after each of its passes.
pub fn without_verifier(isa: &dyn TargetIsa) -> anyhow::Result<OwnedTargetIsa> {
    let mut flags = settings::builder();
    for flag in isa.flags().iter() {
        flags.set(flag.name, &flag.value_string())?;
    }
    flags.set("enable_verifier", "false")?;
    Ok(IsaBuilder::from_target_isa(isa).finish(settings::Flags::new(flags))?)
}

/// The output of the pass and its remarks, or its panic.
pub fn optimise(
    pass: &Pass,
    subject: &Subject,
    machine: &Machine,
) -> Result<(Function, Vec<Remark>), String> {
    let mut func = subject.func.clone();
    let remarks = catch_panic(|| pass(&mut func, machine.isa(), &subject.facts));
    Ok((
        func,
        remarks.map_err(|panic| panic.to_string().replace('\n', " "))?,
    ))
}

/// Runs the pass, and compares its output with the original on the model.
pub fn on_model(
    pass: &Pass,
    subject: &Subject,
    model: &Model,
    inputs: Vec<Input>,
    machine: &Machine,
    effort: Effort,
) -> Result<Pending, Box<Fault>> {
    let (isa, at) = (machine.isa(), Addresses::of(machine));
    if let Some(errors) = structure::invalidity(&subject.func, isa) {
        return Err(Fault::new(
            Kind::Stock,
            format!("the verifier rejects the original: {errors}"),
            None,
        ));
    }
    let (func, remarks) =
        optimise(pass, subject, machine).map_err(|panic| Fault::new(Kind::Panic, panic, None))?;
    let is_changed = func != subject.func;
    if is_changed && let Some(flaw) = structure::flaw(&subject.func, &func, isa) {
        return Err(Fault::new(Kind::Malformed, flaw, None));
    }
    if effort != Effort::Quick
        && !optimise(pass, subject, machine)
            .is_ok_and(|again| again.0.to_string() == func.to_string() && again.1 == remarks)
    {
        return Err(Fault::new(
            Kind::Unstable,
            "a second run of the pass gives other output".into(),
            None,
        ));
    }

    let output = is_changed.then(|| Model::new(subject, &func, at).program);
    // The pass has to keep a stop flag's loads alive even if nobody names them.
    let facts = Facts {
        describes_context: true,
        ..subject.facts.clone()
    };
    let oracle = Oracle::new(
        &model.program,
        output.as_ref(),
        &facts,
        subject.is_guarded(),
        STEP_LIMIT,
    );
    let (mut coverage, mut trials) = (Coverage::default(), Vec::new());
    let applied = || {
        remarks.iter().filter_map(|remark| match remark.outcome {
            Outcome::Applied {
                transforms, block, ..
            } => Some((transforms, block)),
            Outcome::Declined { .. } => None,
        })
    };
    coverage.applied = applied()
        .flat_map(|(transforms, _)| transforms.iter())
        .collect();
    for input in inputs {
        let trial = subject.facts.vouched(&input, at).and_then(|vouched| {
            let (start, name) = (model.start(&input), &place);
            oracle
                .judge(&Case {
                    start,
                    vouched,
                    name,
                })
                .ok()
        });
        // No machine can show that an endless run survives a false `aligned`.
        let Some(trial) = trial.filter(|it| !(it.is_endless() && it.is_provisional())) else {
            coverage.discarded += 1;
            continue;
        };
        if let Some((kind, detail)) = trial.fault.clone().filter(|_| !trial.is_provisional()) {
            return Err(Fault::new(kind, detail, Some(&input)));
        }
        if trial.is_endless() {
            coverage.endless += 1;
            continue;
        }
        let executed = applied().filter(|&(_, block)| trial.visited[block]);
        coverage
            .executed
            .extend(executed.flat_map(|(transforms, _)| transforms.iter()));
        trials.push((input, trial));
    }

    if effort != Effort::Quick || subject.func.dfg.num_values() <= SMALL {
        let watched = within_budget(&trials);
        coverage.predictions =
            predict::check(&subject.func, model, effort == Effort::Exhaustive, watched)?;
    }

    let mut calls = Vec::new();
    for (input, trial) in &trials {
        calls.push(call(subject, 0, input, at));
        calls.extend((is_changed && trial.fault.is_none()).then(|| call(subject, 1, input, at)));
    }
    let mut functions = vec![subject.func.clone()];
    functions.extend(is_changed.then_some(func));
    functions.extend((!subject.func.dfg.ext_funcs.is_empty()).then(|| HOST.clone()));
    let table = Some(&subject.facts.table).filter(|table| !table.is_empty());
    let data = table
        .map(|table| Data {
            name: "%table".into(),
            bytes: table.clone(),
        })
        .into_iter()
        .collect();
    Ok(Pending {
        job: Job {
            functions,
            data,
            calls,
        },
        is_changed,
        trials,
        coverage,
    })
}

/// The first input, and as many others as fit in [`WATCH_BUDGET`].
fn within_budget(trials: &[(Input, Trial)]) -> impl Iterator<Item = &Input> {
    let mut spent = 0;
    let fitting = trials.iter().filter(move |(_, trial)| {
        let run = &trial.original;
        let fits = spent == 0 || spent + run.steps <= WATCH_BUDGET;
        spent += if fits { run.steps } else { 0 };
        fits
    });
    fitting.map(|(input, _)| input)
}

fn place(buffer: usize, byte: usize) -> String {
    format!("{}+{byte}", ["data", "context"][buffer])
}

fn call(subject: &Subject, function: usize, input: &Input, at: Addresses) -> Call {
    let args = [at.context]
        .into_iter()
        .chain(input.args.iter().copied())
        .zip(&subject.func.signature.params);
    let args = args
        .map(|(bits, param)| DataValue::read_from_slice_le(&bits.to_le_bytes(), param.value_type));
    Call {
        function,
        args: args.collect(),
        memory: vec![input.context.to_vec(), input.data.clone()],
    }
}

/// What a machine made of one job: the outcome of each call, or why it did not compile.
pub type Outcomes = Result<Vec<clif_loopopt_exec::Outcome>, String>;

/// Runs `jobs`, where a panic of Cranelift's is a fault of the one job that causes it.
pub fn execute(machine: &mut Machine, jobs: &[Job]) -> anyhow::Result<Vec<Outcomes>> {
    match catch_panic(|| machine.run_batch(jobs)) {
        Ok(all) => Ok(all?
            .into_iter()
            .map(|one| one.map_err(|error| format!("{error:#}")))
            .collect()),
        Err(panic) if jobs.len() == 1 => Ok(vec![Err(panic.to_string())]),
        Err(_) => {
            let (first, second) = jobs.split_at(jobs.len() / 2);
            Ok([execute(machine, first)?, execute(machine, second)?].concat())
        }
    }
}

/// Compares what `machine` did for `job`, which is `pending`'s.
pub fn on_machine(
    pending: &Pending,
    job: &Job,
    outcomes: Outcomes,
    machine: &Machine,
) -> Result<Coverage, Box<Fault>> {
    let (source, mut coverage) = (&job.functions[0], pending.coverage.clone());
    let count = |coverage: &mut Coverage, trial: &Trial| {
        coverage.compared += 1;
        coverage.trapped += usize::from(trial.original.end.is_err());
    };
    let outcomes = match outcomes {
        Ok(outcomes) => outcomes,
        Err(error) => {
            let error = error.lines().take(3).collect::<Vec<_>>().join(" ");
            let mut context = cranelift_codegen::Context::for_function(source.clone());
            if clif_loopopt_exec::compile(&mut context, machine.isa()).is_err() {
                for (_, trial) in &pending.trials {
                    match trial.is_provisional() {
                        true => coverage.discarded += 1,
                        false => count(&mut coverage, trial),
                    }
                }
                coverage.unsupported = Some(error);
                return Ok(coverage);
            }
            return Err(Fault::new(Kind::Uncompilable, error, None));
        }
    };
    let mut outcomes = outcomes.iter();
    for (input, trial) in &pending.trials {
        let fault = |kind, detail| Err(Fault::new(kind, detail, Some(input)));
        let stock = outcomes.next().expect("each call has an outcome");
        let output = (pending.is_changed && trial.fault.is_none()).then(|| outcomes.next());
        let (original, expected) = (&trial.original, observe(stock));
        match compare::difference(original, &original.into(), &expected, false, &place) {
            Some(_) if trial.is_provisional() => {
                coverage.discarded += 1;
                continue;
            }
            Some(how) => {
                return fault(
                    Kind::Stock,
                    format!("compiled without the pass, {how} on the model"),
                );
            }
            None => count(&mut coverage, trial),
        }
        if let Some((kind, detail)) = trial.fault.clone() {
            return fault(kind, detail);
        }
        let with_location = compare::binds_location(original, &stock.end);
        if let Some(actual) = output.flatten().map(observe)
            && let Some(how) =
                compare::difference(original, &expected, &actual, with_location, &place)
        {
            return fault(Kind::Machine, how);
        }
    }
    Ok(coverage)
}

/// A machine has the context ahead of the data, and the model behind it.
fn observe(outcome: &clif_loopopt_exec::Outcome) -> Observed<'_> {
    let mut observed = Observed::from(outcome);
    observed.buffers.reverse();
    observed
}

/// Every check of `subject` on one input, or on none.
pub fn alone(
    pass: &Pass,
    subject: &Subject,
    input: Option<&Input>,
    machine: &mut Machine,
) -> anyhow::Result<Result<Coverage, Box<Fault>>> {
    let model = Model::new(subject, &subject.func, Addresses::of(machine));
    let pending = match on_model(
        pass,
        subject,
        &model,
        input.cloned().into_iter().collect(),
        machine,
        Effort::Exhaustive,
    ) {
        Ok(pending) => pending,
        Err(fault) => return Ok(Err(fault)),
    };
    let outcomes = execute(machine, std::slice::from_ref(&pending.job))?.remove(0);
    Ok(on_machine(&pending, &pending.job, outcomes, machine))
}
