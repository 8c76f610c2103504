//! What only the embedder knows about a function.

use cranelift_codegen::ir::{Block, Function, GlobalValue, Inst, MemFlags, Value};

/// How many bytes from a base pointer on can be read and written without a fault.
///
/// The answer has to hold until the next call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// A fixed number of bytes.
    Bytes(u64),
    /// As many bytes as this unsigned integer says. It dominates the base pointer's uses.
    Value(Value),
    /// As many bytes as the pointer-sized integer at `address + offset` says.
    Loaded {
        /// A value that dominates the base pointer's uses.
        address: Value,
        /// Added to `address`.
        offset: i32,
        /// The flags, alias region included, with which the length is loaded.
        flags: MemFlags,
        /// The length never exceeds this.
        at_most: u64,
    },
}

/// Facts that the function does not state. Each default knows nothing, which is always safe.
///
/// The pass trusts these answers: a wrong one can make it miscompile.
pub trait Embedder {
    /// The bytes at the address of `symbol`, if they are final and read-only.
    fn constant_data(&self, _func: &Function, _symbol: GlobalValue) -> Option<&[u8]> {
        None
    }

    /// How far memory is accessible from `base` on.
    fn extent(&self, _func: &Function, _base: Value) -> Option<Extent> {
        None
    }

    /// Whether this load or store never faults where it stands, whatever its flags say.
    /// A JIT without a fault handler answers `true` for all.
    fn never_faults(&self, _func: &Function, _access: Inst) -> bool {
        false
    }

    /// Whether this load is safe wherever its address is defined, as a field of a runtime's
    /// context is.
    fn always_accessible(&self, _func: &Function, _load: Inst) -> bool {
        false
    }

    /// Whether this load or store must never be removed, merged, widened or reordered.
    /// Memory that other threads write without atomics counts.
    fn is_volatile(&self, _func: &Function, _access: Inst) -> bool {
        false
    }

    /// Whether this load watches for a change from outside, as an epoch counter's does.
    fn is_poll(&self, _func: &Function, _load: Inst) -> bool {
        false
    }

    /// Whether to leave the loop with this header alone.
    fn skips_loop(&self, _func: &Function, _header: Block) -> bool {
        false
    }
}

/// The embedder that knows nothing.
impl Embedder for () {}
