//! Turns panics into errors. Cranelift has some for input that it does not support.

use anyhow::{Result, anyhow};
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    static CAUSE: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Runs `work`. If it panics, nothing is printed, and the error holds the message and its origin.
///
/// Discard whatever `work` was changing at the time.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !CATCHING.get() {
                return previous(info);
            }
            let message = info.payload_as_str().unwrap_or("internal error");
            CAUSE.set(match info.location() {
                Some(origin) => format!("{message} ({origin})"),
                None => message.to_owned(),
            });
        }));
    });
    let outer = CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    result.map_err(|_| anyhow!(CAUSE.take()))
}
