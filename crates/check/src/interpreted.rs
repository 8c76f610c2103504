//! Runs a user's own function on the model, with and without the pass.

use crate::compare::{self, Observed};
use crate::model::{Buffer, Program, Start, Stop, Undefined};
use crate::oracle::{Case, Discard, Oracle, Trial};
use crate::subject::instructions;
use crate::{Kind, Sample};
use clif_loopopt::Embedder;
use clif_loopopt_exec::{End, Job, Machine, Outcome};
use cranelift_codegen::ir::Function;

/// The model gives up on an input on which the original runs more instructions than this.
const LONGEST_RUN: usize = 100_000;

/// What the model makes of one input.
pub enum Interpreted {
    /// The input is not allowed, because the original has this.
    Discarded(String),
    /// Only machine code can be compared, for this reason.
    Beyond(String),
    /// Neither function ever ends.
    Endless,
    /// The output is wrong in this way.
    Wrong(String),
    /// Machine code has the last word.
    Ends(Prediction),
}

/// A run of the original on the model that came to an end.
pub struct Prediction(Box<Trial>);

impl Prediction {
    /// Whether the original has a false `aligned`, which spoiled its machine code's `outcome`.
    pub fn is_spoiled(&self, outcome: &Outcome) -> bool {
        let (run, actual) = (&self.0.original, Observed::from(outcome));
        self.0.is_provisional()
            && compare::difference(run, &run.into(), &actual, false, &|_, _| String::new())
                .is_some()
    }

    /// How the output is wrong, unless the original [is spoiled](Prediction::is_spoiled).
    pub fn fault(&self) -> Option<&str> {
        self.0.fault.as_ref().map(|(_, how)| &how[..])
    }

    /// Whether the output's machine code has to trap with the source location of the original's.
    pub fn binds_location(&self, end: &End) -> bool {
        compare::binds_location(&self.0.original, end)
    }
}

/// Runs function 0 of the original job and of the optimised one on each of `samples`. `embedder`
/// speaks of that function.
pub fn interpret(
    jobs: &[Job; 2],
    embedder: &dyn Embedder,
    samples: &[Sample],
    machine: &Machine,
) -> Vec<Interpreted> {
    let program = |job: &Job| Program::new(&job.functions, &job.data, embedder);
    let original = program(&jobs[0]);
    let output = (jobs[0].functions != jobs[1].functions).then(|| program(&jobs[1]));
    let is_guarded = original.guards_every_access();
    let oracle = Oracle::new(
        &original,
        output.as_ref(),
        embedder,
        is_guarded,
        LONGEST_RUN,
    );
    let vouches = vouches(original.func(), embedder);
    let judge = |sample: &Sample| {
        oracle.judge(&Case {
            start: start(sample, machine),
            vouched: vouches.then_some(0..usize::MAX).into_iter().collect(),
            name: &|area, byte| sample.name_of(area, byte),
        })
    };
    samples.iter().map(judge).map(explain).collect()
}

/// Whether the embedder calls any bytes accessible. Which ones is not worked out.
fn vouches(func: &Function, embedder: &dyn Embedder) -> bool {
    let mut loads = instructions(func).filter(|&inst| func.dfg.insts[inst].opcode().can_load());
    loads.any(|load| embedder.always_accessible(func, load))
        || (func.dfg.values()).any(|base| embedder.extent(func, base).is_some())
}

fn start<'a>(sample: &'a Sample, machine: &Machine) -> Start<'a> {
    let buffer = |(area, bytes): (usize, &'a Vec<u8>)| Buffer {
        address: machine.address(area),
        bytes,
        is_context: false,
    };
    Start {
        args: sample.call.args.iter().map(compare::bits).collect(),
        buffers: sample.call.memory.iter().enumerate().map(buffer).collect(),
        page_size: machine.page_size(),
    }
}

fn explain(judgement: Result<Trial, Discard>) -> Interpreted {
    use Interpreted::*;
    use Undefined::{ForeignMemory, UnspecifiedBits};
    match judgement {
        Ok(trial) => match trial.fault.clone() {
            Some((Kind::Stock, how)) => Beyond(how),
            Some((_, how)) if !trial.is_provisional() => Wrong(how),
            _ if trial.is_endless() => Endless,
            _ => Ends(Prediction(Box::new(trial))),
        },
        Err(Discard::Merged) => Discarded("an outcome that Cranelift's mid-end changes".into()),
        Err(Discard::Stopped(stop)) => match stop {
            Stop::Undefined(what @ (ForeignMemory | UnspecifiedBits)) => {
                Beyond(format!("it has {what}"))
            }
            Stop::Undefined(what) => Discarded(what.to_string()),
            Stop::Unknown(opcode) => Beyond(format!("the model lacks its `{opcode}`")),
            Stop::UnknownCallee => Beyond("the model cannot follow a call".into()),
            Stop::OutOfSteps => Beyond("it runs too long for the model".into()),
            Stop::Trap(_) | Stop::Endless => unreachable!("the original may end so"),
        },
    }
}
