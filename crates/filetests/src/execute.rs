//! Makes the calls that a file's comments ask for, as machine code.

use crate::file::CallLine;
use crate::{File, Optimized};
use anyhow::{Context, Result};
use clif_loopopt_exec::{Call, Job, Machine, Undefined};

/// What came of one call: an error if it failed, and the text to print for a `print` line.
pub type Answer = Result<Option<String>>;

/// Each call of `file`, with the index of its function.
pub(crate) fn calls(file: &File) -> impl Iterator<Item = (usize, &CallLine)> {
    let units = file.units.iter().enumerate();
    units.flat_map(|(index, unit)| unit.calls.iter().map(move |call| (index, call)))
}

/// Compiles `functions`, which stand for those of `file`, and makes each of its calls in turn.
pub fn execute(
    file: &File,
    functions: Vec<Optimized>,
    machine: &mut Machine,
) -> Result<Vec<Answer>> {
    let call = |(function, line): (usize, &CallLine)| Call {
        function,
        args: line.args.clone(),
        memory: Vec::new(),
    };
    let job = Job {
        functions: functions
            .into_iter()
            .map(|optimized| optimized.func)
            .collect(),
        data: file.data(),
        calls: calls(file).map(call).collect(),
    };
    let outcomes = match machine.run(&job) {
        // The functions have compiled, and only a call would need what they refer to.
        Err(error) if job.calls.is_empty() && error.is::<Undefined>() => Vec::new(),
        outcomes => outcomes.with_context(|| file.name().to_owned())?,
    };
    let answers = calls(file).zip(outcomes).map(|((_, call), outcome)| {
        call.judge(&outcome.end, true)
            .with_context(|| file.at(call.line))
    });
    Ok(answers.collect())
}
