//! Does work in a copy of this process, so that whatever it damages is thrown away.

use crate::catch_panic;
use anyhow::{Context, Result, bail};
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// The exit code of a child whose output is the text of an error.
const FAILED: i32 = 3;

/// Runs `work` in a child process, and returns its bytes or the text of its error or panic. If the
/// child dies, the error says so, and gives `blame` as the likely cause.
///
/// The child has only the calling thread, so `work` must take no lock that another could hold.
pub fn in_child(blame: &str, work: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    // Another thread's child would inherit the pipe, and keep it open after ours has ended.
    static STARTING: Mutex<()> = Mutex::new(());
    // The first use installs a hook, under a lock.
    catch_panic(|| ())?;
    let starting = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: the child never returns from here, and libc's allocator stays usable in it.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()).context("cannot start a process"),
        0 => {
            drop(reader);
            serve(work, writer)
        }
        child => child,
    };
    drop((writer, starting));

    let mut bytes = Vec::new();
    let read = reader.read_to_end(&mut bytes);
    drop(reader);
    let status = wait(child)?;
    read?;
    match status.code() {
        Some(0) => Ok(bytes),
        Some(FAILED) => bail!("{}", String::from_utf8_lossy(&bytes)),
        _ => bail!("the process that ran it ended with {status}; {blame}"),
    }
}

/// How many seconds by the clock to wait for a call that may use `limit` of CPU time. Only a process
/// that the call has damaged takes so long.
pub(crate) fn patience(limit: Duration) -> u32 {
    (10.0 * limit.as_secs_f64() + 30.0) as u32
}

/// Ends this process after [`patience`], unless it is called again before.
pub(crate) fn set_alarm(limit: Duration) {
    // SAFETY: `alarm` has no preconditions.
    unsafe { libc::alarm(patience(limit)) };
}

fn serve(work: impl FnOnce() -> Result<Vec<u8>>, mut output: io::PipeWriter) -> ! {
    // The parent reports a death, so it needs neither a core dump nor last words.
    // SAFETY: neither call touches memory, and Rust's `stderr` allows for a closed descriptor.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::close(libc::STDERR_FILENO);
    }
    let (bytes, code) = match catch_panic(work).flatten() {
        Ok(bytes) => (bytes, 0),
        Err(error) => (format!("{error:#}").into_bytes(), FAILED),
    };
    let code = output.write_all(&bytes).map_or(1, |()| code);
    // SAFETY: `_exit` has no preconditions. It leaves the parent's buffers and files alone.
    unsafe { libc::_exit(code) }
}

fn wait(child: libc::pid_t) -> io::Result<ExitStatus> {
    let mut status = 0;
    // SAFETY: the pointer is to a live local.
    while unsafe { libc::waitpid(child, &mut status, 0) } == -1 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(ExitStatus::from_raw(status))
}
