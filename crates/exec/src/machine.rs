//! Chooses where a target's code runs, and runs jobs there.

use crate::emulated::{self, Emulated};
use crate::job::{BUFFER_STRIDE, Job, MAX_BUFFERS, Outcome};
use crate::native::{self, Native};
use crate::program::Program;
use crate::unavailable::Unavailable;
use anyhow::{Result, bail};
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use std::path::Path;
use std::time::Duration;

/// How many jobs share one start of an emulator. It bounds the code and memory held at once.
const JOBS_PER_PROCESS: usize = 250;

/// Something that runs code for one target. Use one per thread.
///
/// It catches traps and faults, but is no sandbox. Code that stores through a wild pointer can
/// damage the process that it runs in, which is this one unless the machine is
/// [contained](Machine::contained) or emulated.
pub struct Machine {
    isa: OwnedTargetIsa,
    place: Place,
    time_limit: Duration,
    /// The functions of linked objects, as CLIF spells them.
    imports: Vec<String>,
}

enum Place {
    Native(Native),
    Emulated(Emulated),
}

impl Machine {
    /// A machine for `isa`: the host if it can run the code, otherwise an emulator.
    pub fn new(isa: OwnedTargetIsa) -> Result<Machine, Unavailable> {
        match native::can_run(&*isa) {
            Ok(()) => match Native::new() {
                Ok(native) => Ok(Machine::at(Place::Native(native), isa)),
                Err(cause) => Err(Unavailable::Failed(format!("{cause:#}"))),
            },
            Err(_) if emulated::knows(&*isa) => Machine::emulated(isa),
            Err(lack) => Err(Unavailable::Unsupported(lack)),
        }
    }

    /// Like [`Machine::new`], for code that may write anywhere: each job runs in another process,
    /// and is an error if that dies. On the host this costs a `fork` for each job.
    pub fn contained(isa: OwnedTargetIsa) -> Result<Machine, Unavailable> {
        let mut machine = Machine::new(isa)?;
        if let Place::Native(native) = &mut machine.place {
            native.is_contained = true;
        }
        Ok(machine)
    }

    /// A machine for aarch64 or riscv64 under `qemu-user`, whatever the host is.
    pub fn emulated(isa: OwnedTargetIsa) -> Result<Machine, Unavailable> {
        Ok(Machine::at(Place::Emulated(Emulated::new(&*isa)?), isa))
    }

    fn at(place: Place, isa: OwnedTargetIsa) -> Machine {
        Machine {
            isa,
            place,
            time_limit: Duration::from_secs(10),
            imports: Vec::new(),
        }
    }

    /// The target that it compiles for.
    pub fn isa(&self) -> &dyn TargetIsa {
        &*self.isa
    }

    /// Sets the CPU time that each call may use, emulation included. At first it is 10 seconds.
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
        let first = match &self.place {
            Place::Native(native) => native.first_buffer(),
            Place::Emulated(_) => emulated::FIRST_BUFFER,
        };
        first + buffer as u64 * BUFFER_STRIDE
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
        let mut results = Vec::new();
        for jobs in jobs.chunks(JOBS_PER_PROCESS) {
            let programs = jobs
                .iter()
                .map(|job| Program::compile(job, &*self.isa, &self.imports));
            match &mut self.place {
                Place::Native(native) => {
                    results.extend(programs.map(|program| native.run(&program?, self.time_limit)));
                }
                Place::Emulated(emulated) => {
                    results.extend(emulated.run_each(programs.collect(), self.time_limit)?);
                }
            }
        }
        Ok(results)
    }

    /// [`Machine::run`], with the number of instructions that each call executes, from the
    /// function's first to its return. The machine must be [emulated](Machine::emulated), and every
    /// call must return.
    pub fn count_instructions(&mut self, job: &Job) -> Result<Vec<(Outcome, u64)>> {
        let program = Program::compile(job, &*self.isa, &self.imports)?;
        match &self.place {
            Place::Emulated(emulated) => emulated.count(&program, self.time_limit),
            Place::Native(_) => bail!("only an emulator counts instructions"),
        }
    }

    /// Lets later jobs call these `functions` of an ELF object file as `%name`, so that another
    /// compiler's code can be counted too. The machine must be [emulated](Machine::emulated).
    pub fn link_object(&mut self, object: &Path, functions: &[&str]) -> Result<()> {
        let Place::Emulated(emulated) = &mut self.place else {
            bail!("only an emulator links objects");
        };
        emulated.objects.push(std::path::absolute(object)?);
        self.imports
            .extend(functions.iter().map(|name| format!("%{name}")));
        Ok(())
    }
}
