//! Runs programs under `qemu-user`, many to a process.

mod driver;
mod ledger;
mod tools;
mod trace;

use crate::job::{End, Outcome};
use crate::program::{DAMAGE, Program};
use crate::unavailable::Unavailable;
use anyhow::{Context, Result, anyhow, bail, ensure};
use cranelift_codegen::isa::TargetIsa;
use ledger::Ledger;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use tools::Tools;

pub use tools::knows;

/// The address of buffer 0. The buffers lie above the driver and below where either guest's kernel
/// maps anything.
pub const FIRST_BUFFER: u64 = 64 << 30;

/// An emulator, as a place to run programs.
pub struct Emulated {
    tools: Tools,
    /// Object files to link with every batch.
    pub objects: Vec<PathBuf>,
}

impl Emulated {
    pub fn new(isa: &dyn TargetIsa) -> Result<Emulated, Unavailable> {
        Ok(Emulated {
            tools: Tools::find(isa)?,
            objects: Vec::new(),
        })
    }

    /// Makes each call of each program that compiled.
    pub fn run_each(
        &self,
        programs: Vec<Result<Program>>,
        time_limit: Duration,
    ) -> Result<Vec<Result<Vec<Outcome>>>> {
        let compiled: Vec<_> = programs.iter().flatten().collect();
        // If the process dies, the machine is at fault when it cannot even run nothing. Otherwise
        // each program runs again alone, so that the right one takes the blame.
        let shared = self
            .run(&compiled, time_limit)
            .or_else(|_| self.run(&[], time_limit));
        let mut shared = shared?.into_iter();
        let outcomes = |program: Result<Program>| {
            let program = program?;
            shared
                .next()
                .map_or_else(|| Ok(self.run(&[&program], time_limit)?.remove(0)), Ok)
        };
        Ok(programs.into_iter().map(outcomes).collect())
    }

    /// Makes each call of each program, in one process.
    fn run(&self, programs: &[&Program], time_limit: Duration) -> Result<Vec<Vec<Outcome>>> {
        let directory = tempfile::tempdir()?;
        let driver = self.link(programs, directory.path())?;
        Ok(self
            .run_linked(&driver, programs, time_limit)?
            .outcomes(programs))
    }

    /// Makes each call of `program`, and counts its instructions.
    pub fn count(&self, program: &Program, time_limit: Duration) -> Result<Vec<(Outcome, u64)>> {
        let directory = tempfile::tempdir()?;
        let driver = self.link(&[program], directory.path())?;
        // A plain run comes first. It gives the addresses, and shows that the calls end.
        let ledger = self.run_linked(&driver, &[program], time_limit)?;
        let outcomes = ledger.outcomes(&[program]).remove(0);
        if let Some(outcome) = outcomes
            .iter()
            .find(|outcome| !matches!(outcome.end, End::Returned(_)))
        {
            bail!(
                "only a call that returns can be counted, and one gave {}",
                outcome.end
            );
        }
        let addresses = ledger.addresses();
        let spans: Vec<_> = (program.entries.iter())
            .map(|entry| {
                let trampoline = addresses[entry.trampoline];
                (
                    addresses[entry.call.function],
                    trampoline..trampoline + program.size_of(entry.trampoline),
                )
            })
            .collect();

        let mut command = self.tools.emulator(&driver, &["-d", trace::ITEMS]);
        command
            .stdin(Ledger::new(&[program], Duration::ZERO).to_file()?)
            .stderr(Stdio::piped());
        let mut emulator = command.spawn()?;
        let log = emulator.stderr.take().context("no log")?;
        let counts = trace::count(BufReader::with_capacity(1 << 16, log), &spans);
        let status = emulator.wait()?;
        let counts = counts?;
        ensure!(status.success(), "the emulator ended with {status}");
        Ok(outcomes.into_iter().zip(counts).collect())
    }

    fn link(&self, programs: &[&Program], directory: &Path) -> Result<PathBuf> {
        let object = crate::catch_panic(|| driver::object(self.tools.guest, programs))??;
        self.tools.link(&object, &self.objects, directory)
    }

    fn run_linked(
        &self,
        driver: &Path,
        programs: &[&Program],
        time_limit: Duration,
    ) -> Result<Ledger> {
        let mut ledger = Ledger::new(programs, time_limit);
        let file = ledger.to_file()?;
        tools::succeed(self.tools.emulator(driver, &[]).stdin(file.try_clone()?)).map_err(
            |death| match programs {
                [] => death,
                _ => anyhow!("{death}; {DAMAGE}"),
            },
        )?;
        ledger.reload(&file)?;
        Ok(ledger)
    }
}
