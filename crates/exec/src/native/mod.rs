//! Runs programs on the host, in this process or in a child.

mod buffers;
mod jit;
mod libcalls;
mod signals;

pub use buffers::page_size;

use crate::child::{in_child, set_alarm};
use crate::job::Outcome;
use crate::program::{DAMAGE, Entry, Program, Stop};
use anyhow::{Context, Result, ensure};
use buffers::Buffers;
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa, TargetIsa};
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
    let default = isa.default_call_conv();
    if [default, CallConv::for_libcall(isa.flags(), default)].contains(&CallConv::WindowsFastcall) {
        return Err(format!(
            "there is no way to run {} code here: it has the calling convention of Windows",
            isa.triple()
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
    /// Whether each program runs in a child process.
    pub is_contained: bool,
}

impl Native {
    pub fn new() -> Result<Native> {
        Ok(Native {
            host: crate::isa(None, &[])?,
            buffers: Buffers::reserve(),
            is_contained: false,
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
        let guard = signals::Guard::get()?;
        let is_contained = self.is_contained;
        let mut call = |entry: &Entry| self.call(guard, &jit, entry, time_limit);
        let outcome = |entry: &Entry, state: State| Outcome {
            end: program.end(entry.call, state.stop, &state.slots, &jit.addresses),
            memory: state.memory,
        };
        let entries = program.entries.iter();
        if !is_contained {
            return entries.map(|it| Ok(outcome(it, call(it)?))).collect();
        }
        let bytes = in_child(DAMAGE, || {
            let mut bytes = Vec::new();
            for entry in &program.entries {
                set_alarm(time_limit);
                call(entry)?.write(&mut bytes);
            }
            Ok(bytes)
        })?;
        let rest = &mut &bytes[..];
        let outcomes = entries.map(|it| Some(outcome(it, State::read(rest, it)?)));
        outcomes.collect::<Option<_>>().context(DAMAGE)
    }

    fn call(
        &mut self,
        guard: signals::Guard,
        jit: &Jit,
        entry: &Entry,
        time_limit: Duration,
    ) -> Result<State> {
        let memory = &entry.call.memory;
        match &mut self.buffers {
            Ok(buffers) => buffers.fill(memory)?,
            Err(cause) => ensure!(memory.is_empty(), "{cause:#}"),
        }
        let mut slots = entry.slots.clone();
        let [trampoline, callee] =
            [entry.trampoline, entry.call.function].map(|i| jit.addresses[i]);
        // SAFETY: `jit` outlives the call, and `Program::compile` made the trampoline and the slots
        // for the callee's signature. What the callee does is its author's business, as `Machine`
        // says.
        let stop = unsafe { guard.call(trampoline, callee, &mut slots, time_limit)? };
        let buffers = self.buffers.as_ref();
        Ok(State {
            stop,
            slots,
            memory: buffers.map_or(Vec::new(), |buffers| buffers.read(memory.len())),
        })
    }
}

/// What a call leaves behind.
struct State {
    stop: Stop,
    slots: Vec<u8>,
    memory: Vec<Vec<u8>>,
}

impl State {
    fn write(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self.stop.signal.to_ne_bytes());
        bytes.extend(self.stop.pc.to_ne_bytes());
        bytes.extend(&self.slots);
        self.memory.iter().for_each(|buffer| bytes.extend(buffer));
    }

    /// Takes what [`State::write`] wrote from the front of `bytes`. Every length comes from `entry`,
    /// since a damaged child can write anything.
    fn read(bytes: &mut &[u8], entry: &Entry) -> Option<State> {
        let mut take = |length| bytes.split_off(..length);
        let stop = Stop {
            signal: i32::from_ne_bytes(*take(4)?.first_chunk()?),
            pc: u64::from_ne_bytes(*take(8)?.first_chunk()?),
        };
        let slots = take(entry.slots.len())?.to_vec();
        let buffers = entry.call.memory.iter();
        let memory = buffers.map(|it| Some(take(it.len().next_multiple_of(page_size()))?.to_vec()));
        Some(State {
            stop,
            slots,
            memory: memory.collect::<Option<_>>()?,
        })
    }
}
