//! Runs one function with and without the pass on generated inputs, up to the first difference.

use super::slots::{MARGINS, OVERRUN, add_margins};
use super::tally::Tally;
use crate::args::Check;
use anyhow::{Context, Result, ensure};
use clif_loopopt::Embedder;
use clif_loopopt_check::{Interpreted, Params, Prediction, Sample, interpret};
use clif_loopopt_exec::{End, Job, Machine, Outcome};
use std::time::Duration;

/// Inputs run in batches, which end at this many inputs or bytes of buffers.
const BATCH_INPUTS: usize = 500;
const BATCH_BYTES: usize = 32 << 20;

/// How many times the original's time limit the optimised function gets, so that noise is no
/// difference.
const PATIENCE: u32 = 20;

/// The time limit for an input that came to its end on the model. Only wrong code takes so long.
const AMPLE: Duration = Duration::from_secs(10);

pub enum Verdict {
    Agree(Tally),
    /// The input, and what differs.
    Differ(Sample, String),
}

/// An input that is to run as machine code.
struct Input {
    sample: Sample,
    /// What the model made of it, or why it made nothing.
    prediction: Result<Prediction, String>,
}

/// Compares function 0 of the original job with that of the optimised one. Neither has calls yet.
pub fn compare(
    args: &Check,
    params: &Params,
    embedder: &dyn Embedder,
    jobs: [Job; 2],
    machine: &mut Machine,
) -> Result<Verdict> {
    let limit = Duration::from_millis(args.time_limit.into());
    let mut tally = Tally::default();
    let mut seeds = (0..args.count).map(|n| args.seed.wrapping_add(n));
    loop {
        let batch = next_batch(&mut seeds, params, machine, &mut tally);
        if batch.is_empty() {
            ensure!(tally.compared > 0, "{tally}");
            return Ok(Verdict::Agree(tally));
        }
        let verdicts = interpret(&jobs, embedder, &batch, machine);
        let (mut predicted, mut unknown) = (Vec::new(), Vec::new());
        for (sample, verdict) in batch.into_iter().zip(verdicts) {
            match verdict {
                Interpreted::Wrong(how) => return Ok(Verdict::Differ(sample, how)),
                Interpreted::Discarded(cause) => tally.discard(&format!("for {cause}")),
                Interpreted::Endless => tally.endless += 1,
                Interpreted::Ends(prediction) => predicted.push(Input {
                    sample,
                    prediction: Ok(prediction),
                }),
                Interpreted::Beyond(cause) => unknown.push(Input {
                    sample,
                    prediction: Err(cause),
                }),
            }
        }
        for (inputs, limits) in [
            (predicted, [AMPLE; 2]),
            (unknown, [limit, limit * PATIENCE]),
        ] {
            if let Some((sample, how)) = on_machine(&jobs, inputs, limits, machine, &mut tally)? {
                return Ok(Verdict::Differ(sample, how));
            }
        }
    }
}

/// The first of `inputs` on which the jobs differ as machine code. Each has its own time limit.
fn on_machine(
    jobs: &[Job; 2],
    inputs: Vec<Input>,
    limits: [Duration; 2],
    machine: &mut Machine,
    tally: &mut Tally,
) -> Result<Option<(Sample, String)>> {
    machine.set_time_limit(limits[0]);
    let inputs = keep_to_slots(&jobs[0], inputs, machine, tally)?;
    let outcomes = run(&jobs[0], &inputs, machine)?;
    let (mut kept, mut expected) = (Vec::new(), Vec::new());
    for (input, outcome) in inputs.into_iter().zip(outcomes) {
        let prediction = input.prediction.as_ref().ok();
        if prediction.is_some_and(|it| it.is_spoiled(&outcome)) {
            tally.discard("for an `aligned` access that is misaligned");
        } else if let Some(cause) = failure(&outcome) {
            tally.discard(cause);
        } else if let Some(how) = prediction.and_then(Prediction::fault).map(str::to_owned) {
            return Ok(Some((input.sample, how)));
        } else {
            tally.compare(&input.sample, &outcome, input.prediction.as_ref().err());
            kept.push(input);
            expected.push(outcome);
        }
    }

    machine.set_time_limit(limits[1]);
    let actual = run(&jobs[1], &kept, machine).context("after the pass")?;
    let (suspects, differences): (Vec<_>, Vec<_>) = (kept.into_iter())
        .zip(expected.iter().zip(&actual))
        .filter_map(|(input, (a, b))| difference(&input, a, b).map(|how| (input, how)))
        .unzip();
    let excused = agree_but_for_nans(jobs, &suspects, machine)?;
    for ((input, how), is_excused) in suspects.into_iter().zip(differences).zip(excused) {
        if !is_excused {
            return Ok(Some((input.sample, how)));
        }
        tally.nan_bits += 1;
    }
    Ok(None)
}

/// Why an input with this outcome of the original is discarded.
fn failure(outcome: &Outcome) -> Option<&'static str> {
    match outcome.end {
        End::Crashed(_) => Some("for a fault outside a trap site"),
        End::TimedOut => Some("at the time limit"),
        End::Returned(_) | End::Trapped { .. } => None,
    }
}

fn next_batch(
    seeds: &mut impl Iterator<Item = u64>,
    params: &Params,
    machine: &Machine,
    tally: &mut Tally,
) -> Vec<Sample> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < BATCH_INPUTS
        && bytes < BATCH_BYTES
        && let Some(seed) = seeds.next()
    {
        match params.sample(seed, machine) {
            Some(sample) => {
                bytes += sample.call.memory.iter().map(Vec::len).sum::<usize>();
                batch.push(sample);
            }
            None => tally.discard("for an empty range or a bad length"),
        }
    }
    batch
}

fn run(job: &Job, inputs: &[Input], machine: &mut Machine) -> Result<Vec<Outcome>> {
    if inputs.is_empty() {
        return Ok(Vec::new());
    }
    machine.run(&Job {
        calls: inputs.iter().map(|it| it.sample.call.clone()).collect(),
        ..job.clone()
    })
}

/// The inputs on which `job` stays inside its stack slots, reads only what it wrote there, and lets
/// none of their addresses out. What it does on the others depends on the layout of its frames, so
/// they must never run without margins: a return address with a byte or two changed leads anywhere.
fn keep_to_slots(
    job: &Job,
    inputs: Vec<Input>,
    machine: &mut Machine,
    tally: &mut Tally,
) -> Result<Vec<Input>> {
    if job.functions.iter().all(|f| f.sized_stack_slots.is_empty()) {
        return Ok(inputs);
    }
    let [a, b] = MARGINS.map(|margin| {
        let mut job = job.clone();
        for func in &mut job.functions {
            add_margins(func, margin, machine.isa());
        }
        run(&job, &inputs, machine)
    });
    let mut kept = Vec::new();
    for (input, (a, b)) in inputs.into_iter().zip(a?.into_iter().zip(b?)) {
        let overran = matches!(a.end, End::Trapped { code: OVERRUN, .. });
        match failure(&a).or(failure(&b)) {
            Some(cause) => tally.discard(cause),
            None if overran || a != b => tally.discard("for misusing a stack slot"),
            None => kept.push(input),
        }
    }
    Ok(kept)
}

/// For each input, whether the jobs agree on it once arithmetic makes only canonical NaNs.
/// Cranelift leaves the sign and payload of those NaNs open, so two right answers can differ there.
fn agree_but_for_nans(
    jobs: &[Job; 2],
    inputs: &[Input],
    machine: &mut Machine,
) -> Result<Vec<bool>> {
    if inputs.is_empty() {
        return Ok(Vec::new());
    }
    let mut canonical = jobs.clone();
    for func in canonical.iter_mut().flat_map(|job| &mut job.functions) {
        let mut context = cranelift_codegen::Context::for_function(func.clone());
        context.canonicalize_nans(machine.isa())?;
        *func = context.func;
    }
    if canonical[0].functions == jobs[0].functions {
        return Ok(vec![false; inputs.len()]);
    }
    let expected = run(&canonical[0], inputs, machine)?;
    let actual = run(&canonical[1], inputs, machine)?;
    let outcomes = inputs.iter().zip(expected.iter().zip(&actual));
    Ok(outcomes
        .map(|(input, (a, b))| difference(input, a, b).is_none())
        .collect())
}

fn difference(input: &Input, expected: &Outcome, actual: &Outcome) -> Option<String> {
    let Input { sample, prediction } = input;
    let with_location = (prediction.as_ref()).is_ok_and(|it| it.binds_location(&expected.end));
    let ends_agree = match (&expected.end, &actual.end) {
        (End::Trapped { code: a, .. }, End::Trapped { code: b, .. }) if !with_location => a == b,
        (a, b) => a == b,
    };
    if !ends_agree {
        let (a, b) = (&expected.end, &actual.end);
        return Some(format!("it gives {b}, where the original gives {a}"));
    }
    let mut areas = expected.memory.iter().zip(&actual.memory).enumerate();
    areas.find_map(|(area, (a, b))| {
        let byte = a.iter().zip(b).position(|(a, b)| a != b)?;
        let (place, a, b) = (sample.name_of(area, byte), a[byte], b[byte]);
        Some(format!(
            "it leaves {b:#04x} at {place}, where the original leaves {a:#04x}"
        ))
    })
}
