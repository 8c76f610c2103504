//! Makes a call that a trap, a fault or a timer can cut short.

use super::jit::Jit;
use crate::glue;
use crate::program::{SIGNALS, Stop, TIMEOUT_SIGNAL};
use anyhow::{Context, Result, anyhow};
use libc::{c_int, c_void};
use std::cell::Cell;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;
use std::{io, mem, ptr};

/// What `%guard` and the handler share during a call.
#[repr(C, align(64))]
struct Frame {
    running: u64,
    stop: Stop,
    jump: JumpBuffer,
}

/// Larger than any `jmp_buf`. Its alignment puts it at the offset that `%guard` expects.
#[repr(C, align(64))]
struct JumpBuffer([u8; 1024]);

thread_local! {
    static FRAME: Cell<*mut Frame> = const { Cell::new(ptr::null_mut()) };
}

/// The actions that ours replaced, in the order of [`SIGNALS`].
static PREVIOUS: OnceLock<[libc::sigaction; SIGNALS.len()]> = OnceLock::new();

static GUARD_ADDRESS: LazyLock<Result<u64>> = LazyLock::new(load_guard);

unsafe extern "C" {
    fn _longjmp(buffer: *mut JumpBuffer, value: c_int) -> !;
}

/// The address of `%guard`, in a process whose handlers are installed.
#[derive(Clone, Copy)]
pub struct Guard(u64);

impl Guard {
    /// Sets up the process, once. That takes locks, so it has to come before a fork.
    pub fn get() -> Result<Guard> {
        PREVIOUS.get_or_init(|| SIGNALS.map(install));
        let address = GUARD_ADDRESS.as_ref();
        Ok(Guard(*address.map_err(|cause| anyhow!("{cause:#}"))?))
    }

    /// Runs `trampoline(callee, slots)` until it returns, raises a signal or has used `limit` of CPU
    /// time.
    ///
    /// # Safety
    /// Both addresses are live code. The trampoline is for the callee's signature, and so are the
    /// slots.
    pub unsafe fn call(
        self,
        trampoline: u64,
        callee: u64,
        slots: &mut [u8],
        limit: Duration,
    ) -> Result<Stop> {
        let mut frame = Frame {
            running: 0,
            stop: Stop { signal: 0, pc: 0 },
            jump: JumpBuffer([0; 1024]),
        };
        let _timer = Timer::start(limit).context("cannot start a timer")?;
        let shared = &raw mut frame;
        FRAME.set(shared);
        // SAFETY: this is the signature of `%guard`, which is never unloaded. It returns once,
        // whatever happens, and the frames that it abandons are generated code or libc's, with
        // nothing to drop.
        unsafe {
            let guard: extern "C" fn(*mut Frame, u64, u64, *mut u8) =
                mem::transmute(self.0 as *const u8);
            guard(shared, trampoline, callee, slots.as_mut_ptr());
        }
        FRAME.set(ptr::null_mut());
        Ok(frame.stop)
    }
}

fn load_guard() -> Result<u64> {
    let host = crate::isa(None, &[])?;
    let jit = Jit::load(host, super::page_size(), |module| {
        Ok(vec![glue::define_support(module, "", &[])?])
    })?;
    Ok(mem::ManuallyDrop::new(jit).addresses[0])
}

/// Installs [`handle`] for `signal`, and returns the action that it replaces.
fn install(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and `handle` has the type that `SA_SIGINFO` asks for.
    unsafe {
        let [mut action, mut previous]: [libc::sigaction; 2] = mem::zeroed();
        action.sa_sigaction = handle as *const () as usize;
        // `_longjmp` does not restore the signal mask, so the handler must not change it.
        action.sa_flags = libc::SA_SIGINFO | libc::SA_NODEFER | libc::SA_ONSTACK | libc::SA_RESTART;
        libc::sigaction(signal, &action, &mut previous);
        previous
    }
}

unsafe extern "C" fn handle(signal: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    let frame = FRAME.get();
    // SAFETY: `FRAME` is null or points into `call` on this thread. While `running` is set, the
    // jump buffer is filled and its `%guard` has not returned. The kernel passes a `ucontext_t`.
    unsafe {
        if !frame.is_null() && (&raw mut (*frame).running).replace(0) != 0 {
            (*frame).stop = Stop {
                signal,
                pc: pc(&*context.cast()),
            };
            _longjmp(&raw mut (*frame).jump, 1);
        }
        // A late timer means nothing. A fault of the program itself happens again when this
        // returns, and then goes where it would have gone without us.
        if signal != TIMEOUT_SIGNAL {
            let index = SIGNALS.iter().position(|&ours| ours == signal);
            if let Some((previous, index)) = PREVIOUS.get().zip(index) {
                libc::sigaction(signal, &previous[index], ptr::null_mut());
            }
        }
    }
}

fn pc(context: &libc::ucontext_t) -> u64 {
    #[cfg(target_arch = "x86_64")]
    return context.uc_mcontext.gregs[libc::REG_RIP as usize] as u64;
    #[cfg(target_arch = "aarch64")]
    return context.uc_mcontext.pc;
    #[cfg(target_arch = "riscv64")]
    return context.uc_mcontext.__gregs[0];
}

/// Signals this thread each time it has used another period of CPU time, until dropped.
struct Timer(libc::timer_t);

impl Timer {
    fn start(period: Duration) -> io::Result<Timer> {
        let period = libc::timespec {
            tv_sec: period.as_secs().try_into().unwrap_or(i64::MAX),
            tv_nsec: period.subsec_nanos().into(),
        };
        // It repeats because the first signal may come before the call has begun.
        let schedule = libc::itimerspec {
            it_interval: period,
            it_value: period,
        };
        // SAFETY: all zeros is a valid `sigevent`, and each pointer is to a live local.
        unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = TIMEOUT_SIGNAL;
            event.sigev_notify_thread_id = libc::gettid();
            let mut id = ptr::null_mut();
            if libc::timer_create(libc::CLOCK_THREAD_CPUTIME_ID, &mut event, &mut id) != 0 {
                return Err(io::Error::last_os_error());
            }
            let timer = Timer(id);
            if libc::timer_settime(id, 0, &schedule, ptr::null_mut()) != 0 {
                return Err(io::Error::last_os_error());
            }
            Ok(timer)
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the timer exists, and only `self` names it.
        unsafe { libc::timer_delete(self.0) };
    }
}
