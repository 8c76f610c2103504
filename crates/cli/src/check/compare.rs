//! Runs one function with and without the pass on generated inputs, up to the first difference.

use super::slots::{OVERRUN, add_margins};
use crate::args::Check;
use anyhow::{Context, Result, ensure};
use clif_loopopt_check::{Params, Sample};
use clif_loopopt_exec::{End, Job, Machine, Outcome};
use std::fmt;
use std::time::Duration;

/// Inputs run in batches, which end at this many inputs or bytes of buffers.
const BATCH_INPUTS: usize = 500;
const BATCH_BYTES: usize = 32 << 20;

/// How many times the original's time limit the optimised function gets, so that noise is no
/// difference.
const PATIENCE: u32 = 20;

pub enum Verdict {
    Agree(Tally),
    /// The input, and what differs.
    Differ(Sample, String),
}

/// What became of the inputs.
#[derive(Default)]
pub struct Tally {
    compared: u64,
    trapped: u64,
    overlapping: u64,
    nan_bits: u64,
    crashed: u64,
    timed_out: u64,
    misused_slots: u64,
    impossible: u64,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} inputs compared", self.compared)?;
        let counts = [
            (self.trapped, "trap"),
            (self.overlapping, "overlap"),
            (self.nan_bits, "differ only in unspecified bits of NaNs"),
            (self.crashed, "discarded for a fault outside a trap site"),
            (self.misused_slots, "discarded for misusing a stack slot"),
            (self.timed_out, "discarded at the time limit"),
            (
                self.impossible,
                "discarded for an empty range or a bad length",
            ),
        ];
        let mut counts = counts.iter().filter(|(count, _)| *count > 0);
        counts.try_for_each(|(count, what)| write!(f, ", {count} {what}"))
    }
}

/// Compares function 0 of the original job with that of the optimised one. Neither has calls yet.
pub fn compare(
    args: &Check,
    params: &Params,
    jobs: [Job; 2],
    machine: &mut Machine,
) -> Result<Verdict> {
    let limit = Duration::from_millis(args.time_limit.into());
    let [original, optimized] = &jobs;
    let mut tally = Tally::default();
    let mut seeds = (0..args.count).map(|n| args.seed.wrapping_add(n));
    loop {
        let batch = next_batch(&mut seeds, params, machine, &mut tally);
        if batch.is_empty() {
            ensure!(tally.compared > 0, "{tally}");
            return Ok(Verdict::Agree(tally));
        }
        machine.set_time_limit(limit);
        let outcomes = run(original, &batch, machine)?;
        let mut ended = Vec::new();
        for (sample, outcome) in batch.into_iter().zip(outcomes) {
            match outcome.end {
                End::Crashed(_) => tally.crashed += 1,
                End::TimedOut => tally.timed_out += 1,
                End::Returned(_) | End::Trapped { .. } => ended.push((sample, outcome)),
            }
        }

        machine.set_time_limit(limit * PATIENCE);
        let (kept, expected) = keep_to_slots(original, ended, machine, &mut tally)?;
        for (sample, outcome) in kept.iter().zip(&expected) {
            tally.compared += 1;
            tally.trapped += u64::from(matches!(outcome.end, End::Trapped { .. }));
            tally.overlapping += u64::from(sample.overlaps());
        }
        let actual = run(optimized, &kept, machine).context("after the pass")?;
        let (suspects, differences): (Vec<_>, Vec<_>) = (kept.into_iter())
            .zip(expected.iter().zip(&actual))
            .filter_map(|(sample, (a, b))| difference(&sample, a, b).map(|how| (sample, how)))
            .unzip();
        let excused = agree_but_for_nans(&jobs, &suspects, machine)?;
        for ((sample, how), is_excused) in suspects.into_iter().zip(differences).zip(excused) {
            if !is_excused {
                return Ok(Verdict::Differ(sample, how));
            }
            tally.nan_bits += 1;
        }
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
            None => tally.impossible += 1,
        }
    }
    batch
}

fn run(job: &Job, samples: &[Sample], machine: &mut Machine) -> Result<Vec<Outcome>> {
    machine.run(&Job {
        calls: samples.iter().map(|sample| sample.call.clone()).collect(),
        ..job.clone()
    })
}

/// The inputs on which `job` stays inside its stack slots and reads only what it wrote there, with
/// their outcomes. What it does on the others depends on the layout of its frames.
fn keep_to_slots(
    job: &Job,
    inputs: Vec<(Sample, Outcome)>,
    machine: &mut Machine,
    tally: &mut Tally,
) -> Result<(Vec<Sample>, Vec<Outcome>)> {
    let (samples, expected): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
    if job.functions.iter().all(|f| f.sized_stack_slots.is_empty()) {
        return Ok((samples, expected));
    }
    // With two fillers, one differs from whatever is stored, and a load of them shows.
    let [a, b] = [0x00, 0xff].map(|filler| {
        let mut job = job.clone();
        for func in &mut job.functions {
            add_margins(func, filler, machine.isa());
        }
        run(&job, &samples, machine)
    });
    let overran = |it: &Outcome| matches!(it.end, End::Trapped { code: OVERRUN, .. });
    let is_sound = |(a, b): (Outcome, Outcome)| a == b && !overran(&a);
    let sound: Vec<_> = a?.into_iter().zip(b?).map(is_sound).collect();
    tally.misused_slots += sound.iter().filter(|&&is| !is).count() as u64;
    let all = samples.into_iter().zip(expected).zip(sound);
    Ok(all.filter_map(|(it, is)| is.then_some(it)).unzip())
}

/// For each sample, whether the jobs agree on it once arithmetic makes only canonical NaNs.
/// Cranelift leaves the sign and payload of those NaNs open, so two right answers can differ there.
fn agree_but_for_nans(
    jobs: &[Job; 2],
    samples: &[Sample],
    machine: &mut Machine,
) -> Result<Vec<bool>> {
    if samples.is_empty() {
        return Ok(Vec::new());
    }
    let mut canonical = jobs.clone();
    for func in canonical.iter_mut().flat_map(|job| &mut job.functions) {
        let mut context = cranelift_codegen::Context::for_function(func.clone());
        context.canonicalize_nans(machine.isa())?;
        *func = context.func;
    }
    if canonical[0].functions == jobs[0].functions {
        return Ok(vec![false; samples.len()]);
    }
    let expected = run(&canonical[0], samples, machine)?;
    let actual = run(&canonical[1], samples, machine)?;
    let outcomes = samples.iter().zip(expected.iter().zip(&actual));
    Ok(outcomes
        .map(|(sample, (a, b))| difference(sample, a, b).is_none())
        .collect())
}

fn difference(sample: &Sample, expected: &Outcome, actual: &Outcome) -> Option<String> {
    let ends_agree = match (&expected.end, &actual.end) {
        // Cranelift may fold a load into its user, whose source location the trap then has.
        (End::Trapped { code: a, .. }, End::Trapped { code: b, .. }) => a == b,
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
