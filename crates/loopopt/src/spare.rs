//! Hands the buffers of one function to the next on the same thread.
//!
//! They are emptied before they are used, so nothing of one function can show in another.

use std::cell::RefCell;
use std::thread::LocalKey;

/// The most buffers of one kind that a thread keeps.
const KEPT: usize = 4;

/// Buffers of one kind that are not in use.
pub(crate) type Spares<T> = RefCell<Vec<T>>;

pub(crate) fn take<T>(spares: &'static LocalKey<Spares<T>>) -> Option<T> {
    spares.try_with(|spares| spares.borrow_mut().pop()).ok()?
}

/// Keeps `buffers`, unless there are enough or the thread is ending.
pub(crate) fn keep<T>(spares: &'static LocalKey<Spares<T>>, buffers: T) {
    _ = spares.try_with(|spares| {
        let mut spares = spares.borrow_mut();
        if spares.len() < KEPT {
            spares.push(buffers);
        }
    });
}
