//! Buffers at fixed addresses, with inaccessible memory between them.

use crate::job::{BUFFER_STRIDE, MAX_BUFFERS};
use anyhow::{Context, Result};
use std::{io, ptr, slice};

/// A stride for each buffer, and one more in front.
const RESERVED: usize = (MAX_BUFFERS + 1) * BUFFER_STRIDE as usize;

/// The host's page size.
pub fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// A reservation of address space, in which only the buffers are accessible.
pub struct Buffers {
    base: usize,
    /// How many bytes are accessible from the start of each buffer.
    lengths: [usize; MAX_BUFFERS],
}

impl Buffers {
    pub fn reserve() -> Result<Buffers> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let base = unsafe { libc::mmap(ptr::null_mut(), RESERVED, libc::PROT_NONE, flags, -1, 0) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error())
                .context("cannot reserve address space for buffers");
        }
        Ok(Buffers {
            base: base as usize,
            lengths: [0; MAX_BUFFERS],
        })
    }

    pub fn start(&self, buffer: usize) -> *mut u8 {
        (self.base + (buffer + 1) * BUFFER_STRIDE as usize) as *mut u8
    }

    /// Makes exactly these buffers accessible, with these contents.
    pub fn fill(&mut self, contents: &[Vec<u8>]) -> Result<()> {
        for buffer in 0..MAX_BUFFERS {
            let bytes = contents.get(buffer).map_or(&[][..], Vec::as_slice);
            self.resize(buffer, bytes.len().next_multiple_of(page_size()))?;
            // SAFETY: that many bytes are accessible, and no reference to them exists.
            let pages =
                unsafe { slice::from_raw_parts_mut(self.start(buffer), self.lengths[buffer]) };
            let (used, padding) = pages.split_at_mut(bytes.len());
            used.copy_from_slice(bytes);
            padding.fill(0);
        }
        Ok(())
    }

    /// Copies of the first `count` buffers.
    pub fn read(&self, count: usize) -> Vec<Vec<u8>> {
        // SAFETY: that many bytes are accessible, and no call is running.
        let pages = |i| unsafe { slice::from_raw_parts(self.start(i), self.lengths[i]) };
        (0..count).map(|buffer| pages(buffer).to_vec()).collect()
    }

    fn resize(&mut self, buffer: usize, new: usize) -> Result<()> {
        assert!(new <= BUFFER_STRIDE as usize);
        let old = self.lengths[buffer];
        if new != old {
            let access = if new > old {
                libc::PROT_READ | libc::PROT_WRITE
            } else {
                libc::PROT_NONE
            };
            let from = self.start(buffer).wrapping_add(old.min(new));
            // SAFETY: the range lies in this buffer's part of the reservation.
            if unsafe { libc::mprotect(from.cast(), old.abs_diff(new), access) } != 0 {
                return Err(io::Error::last_os_error()).context("cannot map a buffer");
            }
            self.lengths[buffer] = new;
        }
        Ok(())
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: the reservation is ours, and no reference into it outlives a method.
        unsafe { libc::munmap(self.base as *mut _, RESERVED) };
    }
}
