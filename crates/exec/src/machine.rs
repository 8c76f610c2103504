//! Chooses where a target's code runs, and runs jobs there.

use crate::job::{BUFFER_STRIDE, Job, MAX_BUFFERS, Outcome};
use crate::native::{self, Native};
use crate::program::Program;
use anyhow::Result;
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use std::fmt;
use std::time::Duration;

/// Why a target's code cannot run here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unavailable {
    /// A program is not installed. The text says what to install.
    NotInstalled(String),
    /// Installing something would not help.
    Unsupported(String),
}

impl Unavailable {
    /// Whether a test has to fail rather than be skipped: a program is missing and `CI` is set.
    pub fn fails_tests(&self) -> bool {
        matches!(self, Unavailable::NotInstalled(_)) && std::env::var_os("CI").is_some()
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Unavailable::NotInstalled(cause) | Unavailable::Unsupported(cause)) = self;
        f.write_str(cause)
    }
}

impl std::error::Error for Unavailable {}

/// Something that runs code for one target. Use one per thread.
///
/// It catches traps and faults, but is no sandbox: code that stores through a wild pointer can
/// damage the process that it runs in.
pub struct Machine {
    isa: OwnedTargetIsa,
    native: Native,
    time_limit: Duration,
}

impl Machine {
    /// A machine for `isa`, with a time limit of 10 seconds.
    pub fn new(isa: OwnedTargetIsa) -> Result<Machine, Unavailable> {
        native::can_run(&*isa).map_err(Unavailable::Unsupported)?;
        let native =
            Native::new().map_err(|cause| Unavailable::Unsupported(format!("{cause:#}")))?;
        Ok(Machine {
            isa,
            native,
            time_limit: Duration::from_secs(10),
        })
    }

    /// The target that it compiles for.
    pub fn isa(&self) -> &dyn TargetIsa {
        &*self.isa
    }

    /// Sets the CPU time that each call may use.
    pub fn set_time_limit(&mut self, limit: Duration) {
        // A timer takes zero to mean never.
        self.time_limit = limit.max(Duration::from_micros(1));
    }

    /// Where `buffer` of [`Call::memory`](crate::Call::memory) starts, in every call on this
    /// machine. It is the start of a page.
    ///
    /// # Panics
    /// If `buffer` is not below [`MAX_BUFFERS`].
    pub fn address(&self, buffer: usize) -> u64 {
        assert!(buffer < MAX_BUFFERS, "there is no buffer {buffer}");
        self.native.first_buffer() + buffer as u64 * BUFFER_STRIDE
    }

    /// The size of a page. A buffer whose length is a multiple of it ends at an inaccessible byte.
    pub fn page_size(&self) -> usize {
        native::page_size()
    }

    /// Compiles `job` with stock Cranelift, and returns the outcome of each of its calls.
    pub fn run(&mut self, job: &Job) -> Result<Vec<Outcome>> {
        self.run_batch(std::slice::from_ref(job))?.remove(0)
    }

    /// [`Machine::run`] for each job. An emulator starts once for many jobs, so give it hundreds.
    ///
    /// The outer error is a failure of the machine; an inner one is a fault of that job.
    pub fn run_batch(&mut self, jobs: &[Job]) -> Result<Vec<Result<Vec<Outcome>>>> {
        let run = |job| {
            let program = Program::compile(job, &*self.isa)?;
            self.native.run(&program, self.time_limit)
        };
        Ok(jobs.iter().map(run).collect())
    }
}
