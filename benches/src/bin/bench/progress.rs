//! Says on stderr what is going on, and which kernels failed.

use anyhow::{Result, ensure};
use std::fmt::Display;
use std::io::{IsTerminal, stderr};

/// One phase of a run. A terminal shows its current step; a log gets all steps on one line, so
/// that either way the last word names the kernel that crashed.
pub struct Phase(&'static str);

impl Phase {
    pub fn new(name: &'static str) -> Phase {
        eprint!("{name}:");
        Phase(name)
    }

    pub fn step(&self, step: impl Display) {
        if stderr().is_terminal() {
            eprint!("\r\x1b[K{}: {step}", self.0);
        } else {
            eprint!(" {step}");
        }
    }
}

impl Drop for Phase {
    fn drop(&mut self) {
        let erase = stderr().is_terminal() && !std::thread::panicking();
        eprint!("{}", if erase { "\r\x1b[K" } else { "\n" });
    }
}

/// What went wrong so far. One broken kernel does not keep the others from being measured.
#[derive(Default)]
pub struct Failures(Vec<String>);

impl Failures {
    /// The value of `result`, or `None` after noting its error.
    pub fn note<T>(&mut self, what: impl Display, result: Result<T>) -> Option<T> {
        result
            .map_err(|error| self.0.push(format!("{what}: {error:#}")))
            .ok()
    }

    pub fn into_result(self) -> Result<()> {
        ensure!(
            self.0.is_empty(),
            "these failed, and are left out of the figures:\n{}",
            self.0.join("\n")
        );
        Ok(())
    }
}
