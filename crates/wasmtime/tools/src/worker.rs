//! A process that answers requests one at a time, so that a crash or a hang spoils only one.
//!
//! A request is a line. An answer is `+` and a text, or `-` and an error, up to a zero byte.

use anyhow::{Context, Result, anyhow, bail};
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

/// A module takes milliseconds, so after this long without an answer it is taken to hang.
const PATIENCE: Duration = Duration::from_secs(180);

/// Answers each line of standard input. This is the worker's side.
pub fn serve(answer: impl Fn(&str) -> Result<String>) -> Result<()> {
    for request in io::stdin().lines() {
        let text = match answer(&request?) {
            Ok(text) => format!("+{text}"),
            Err(error) => format!("-{error:#}"),
        };
        write!(io::stdout(), "{}\0", text.replace('\0', "\\0"))?;
        io::stdout().flush()?;
    }
    Ok(())
}

/// A command that calls [`serve`]. It is started when it is needed, and again after it has died.
pub struct Worker {
    command: Command,
    process: Option<Process>,
}

impl Worker {
    /// Starts nothing yet.
    pub fn new(command: Command) -> Worker {
        Worker {
            command,
            process: None,
        }
    }

    /// The answer to `request`. It is an error also if the process dies or hangs over it.
    pub fn ask(&mut self, request: &str) -> Result<String> {
        let mut process = match self.process.take() {
            Some(process) => process,
            None => Process::start(&mut self.command)?,
        };
        writeln!(process.requests, "{request}")?;
        let answer = match process.answers.recv_timeout(PATIENCE) {
            Ok(answer) => answer?,
            Err(RecvTimeoutError::Timeout) => bail!("the process that ran it hangs"),
            Err(RecvTimeoutError::Disconnected) => {
                bail!(
                    "the process that ran it ended with {}",
                    process.child.wait()?
                )
            }
        };
        self.process = Some(process);
        match String::from_utf8_lossy(&answer).split_at_checked(1) {
            Some(("+", text)) => Ok(text.into()),
            other => Err(anyhow!("{}", other.unwrap_or_default().1)),
        }
    }
}

struct Process {
    child: Child,
    requests: ChildStdin,
    answers: Receiver<io::Result<Vec<u8>>>,
}

impl Process {
    fn start(command: &mut Command) -> Result<Process> {
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = started.with_context(|| format!("cannot run {command:?}"))?;
        let requests = child.stdin.take().context("no standard input")?;
        let output = BufReader::new(child.stdout.take().context("no standard output")?);
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || output.split(0).try_for_each(|answer| sender.send(answer)));
        Ok(Process {
            child,
            requests,
            answers,
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
