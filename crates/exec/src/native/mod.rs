//! Runs programs in this process.

mod buffers;
mod jit;
mod libcalls;
mod signals;

pub use buffers::page_size;

use crate::job::Outcome;
use crate::program::Program;
use anyhow::{Result, ensure};
use buffers::Buffers;
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use jit::Jit;
use std::time::Duration;

/// Whether the host's processor can run code for `isa`, or else what it lacks.
pub fn can_run(isa: &dyn TargetIsa) -> Result<(), String> {
    let host = crate::isa(None, &[]).map_err(|cause| cause.to_string())?;
    if isa.name() != host.name() {
        return Err(format!(
            "there is no way to run {} code here",
            isa.triple().architecture
        ));
    }
    for (wanted, present) in isa.isa_flags().iter().zip(host.isa_flags()) {
        let is_feature = wanted.name.starts_with("has_");
        if is_feature && wanted.as_bool() == Some(true) && present.as_bool() == Some(false) {
            return Err(format!("this processor lacks {}", wanted.name));
        }
    }
    Ok(())
}

/// The host, as a place to run programs.
pub struct Native {
    host: OwnedTargetIsa,
    /// Under a limit on address space there are none, and calls that need none still run.
    buffers: Result<Buffers>,
}

impl Native {
    pub fn new() -> Result<Native> {
        Ok(Native {
            host: crate::isa(None, &[])?,
            buffers: Buffers::reserve(),
        })
    }

    /// The address of buffer 0.
    pub fn first_buffer(&self) -> u64 {
        self.buffers
            .as_ref()
            .map_or(0, |buffers| buffers.start(0) as u64)
    }

    /// Makes each of the program's calls.
    pub fn run(&mut self, program: &Program, time_limit: Duration) -> Result<Vec<Outcome>> {
        let jit = Jit::load(self.host.clone(), program.room(), |module| {
            program.define(module)
        })?;
        let mut outcomes = Vec::new();
        for entry in &program.entries {
            let memory = &entry.call.memory;
            match &mut self.buffers {
                Ok(buffers) => buffers.fill(memory)?,
                Err(cause) => ensure!(memory.is_empty(), "{cause:#}"),
            }
            let mut slots = entry.slots.clone();
            let [trampoline, callee] =
                [entry.trampoline, entry.call.function].map(|i| jit.addresses[i]);
            // SAFETY: `jit` outlives the call, and `Program::compile` made the trampoline and the
            // slots for the callee's signature. What the callee does is its author's business, as
            // `Machine` says.
            let stop = unsafe { signals::call(trampoline, callee, &mut slots, time_limit)? };
            outcomes.push(Outcome {
                end: program.end(entry.call, stop, &slots, &jit.addresses),
                memory: self
                    .buffers
                    .as_ref()
                    .map_or(Vec::new(), |buffers| buffers.read(memory.len())),
            });
        }
        Ok(outcomes)
    }
}
