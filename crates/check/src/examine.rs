//! Puts one function through every check: first those that need no machine, then the machine's.

use crate::compare::{self, Observed};
use crate::context::HOST;
use crate::fault::{Fault, Kind};
use crate::model::{Model, Role, Run, Stop};
use crate::subject::{self, Addresses, Input, Subject};
use crate::{Pass, STEP_LIMIT, predict, structure};
use clif_loopopt::{Outcome, Remark, Transforms};
use clif_loopopt_exec::{Call, Data, Job, Machine, catch_panic};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::Function;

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
    /// The original is function 0 and the output function 1. Calls alternate between them.
    pub job: Job,
    trials: Vec<(Input, Run)>,
    coverage: Coverage,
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
    if let Some(flaw) = structure::flaw(&subject.func, &func, isa) {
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

    let output = Model::new(subject, &func, at);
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
        let original = model.run(&input, Role::Original, STEP_LIMIT, &mut ());
        let (Some(vouched), Ok(_) | Err(Stop::Trap(_) | Stop::Endless)) =
            (subject.facts.vouched(&input, at), &original.end)
        else {
            coverage.discarded += 1;
            continue;
        };
        let fault = |kind, detail| Fault::new(kind, detail, Some(&input));
        if original.end == Err(Stop::Endless) {
            let run = output.run(&input, Role::Optimised, original.steps, &mut ());
            if !matches!(run.end, Err(Stop::Endless | Stop::OutOfSteps)) {
                return Err(fault(
                    Kind::Differs,
                    "it ends, where the original never does".into(),
                ));
            }
            coverage.endless += 1;
            continue;
        }
        // Vectors and unrolled copies never take this many more instructions.
        let run = output.run(
            &input,
            Role::Optimised,
            10 * original.steps + STEP_LIMIT,
            &mut (),
        );
        if let Some(detail) =
            compare::difference(&original, &(&original).into(), &(&run).into(), true)
        {
            return Err(fault(Kind::Differs, detail));
        }
        if let Some(detail) = compare::breach(subject, &vouched, &original, &run) {
            return Err(fault(Kind::Forbidden, detail));
        }
        let executed = applied().filter(|&(_, block)| run.visited[block]);
        coverage
            .executed
            .extend(executed.flat_map(|(transforms, _)| transforms.iter()));
        coverage.compared += 1;
        coverage.trapped += usize::from(original.end.is_err());
        trials.push((input, original));
    }

    if effort != Effort::Quick || subject.func.dfg.num_values() <= SMALL {
        let watched = within_budget(&trials);
        coverage.predictions =
            predict::check(&subject.func, model, effort == Effort::Exhaustive, watched)?;
    }

    let calls = trials
        .iter()
        .flat_map(|(input, _)| [0, 1].map(|function| call(subject, function, input, at)))
        .collect();
    let mut functions = vec![subject.func.clone(), func];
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
        trials,
        coverage,
    })
}

/// The first input, and as many others as fit in [`WATCH_BUDGET`].
fn within_budget(trials: &[(Input, Run)]) -> impl Iterator<Item = &Input> {
    let mut spent = 0;
    let fitting = trials.iter().filter(move |(_, run)| {
        let fits = spent == 0 || spent + run.steps <= WATCH_BUDGET;
        spent += if fits { run.steps } else { 0 };
        fits
    });
    fitting.map(|(input, _)| input)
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
    let source = &job.functions[0];
    let outcomes = match outcomes {
        Ok(outcomes) => outcomes,
        Err(error) => {
            let error = error.lines().take(3).collect::<Vec<_>>().join(" ");
            let mut context = cranelift_codegen::Context::for_function(source.clone());
            if clif_loopopt_exec::compile(&mut context, machine.isa()).is_err() {
                return Ok(Coverage {
                    unsupported: Some(error),
                    ..pending.coverage.clone()
                });
            }
            return Err(Fault::new(Kind::Uncompilable, error, None));
        }
    };
    for ((input, original), pair) in pending.trials.iter().zip(outcomes.chunks(2)) {
        let [stock, optimised] = [&pair[0], &pair[1]].map(Observed::from);
        // Cranelift may fold a load into its user, or drop a store that the next overwrites. The
        // trap then has the other's location. The model has compared the exact one.
        let with_location = subject::address(source, original.last.0).is_none();
        if let Some(detail) = compare::difference(original, &original.into(), &stock, false) {
            return Err(Fault::new(
                Kind::Stock,
                format!("compiled without the pass, {detail} on the model"),
                Some(input),
            ));
        }
        if let Some(detail) = compare::difference(original, &stock, &optimised, with_location) {
            return Err(Fault::new(Kind::Machine, detail, Some(input)));
        }
    }
    Ok(pending.coverage.clone())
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
