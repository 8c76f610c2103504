//! What only the embedder knows about a function.

use cranelift_codegen::ir::{Block, Function, GlobalValue, Inst, MemFlags, Value};

/// How many bytes from a base pointer on can be read and written without a fault.
///
/// The answer has to hold from each entry to a loop that uses the pointer until the next call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// A fixed number of bytes.
    Bytes(u64),
    /// As many bytes as this unsigned integer says. It dominates the base pointer's uses.
    Value(Value),
    /// As many bytes as the pointer-sized integer at `address + offset` says.
    Loaded {
        /// A value that dominates the base pointer's uses. The length is loaded on entry to a loop,
        /// ahead of any test in the loop, even where the loop defines this.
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
///
/// ```
/// use clif_loopopt::Embedder;
/// use cranelift_codegen::ir::{Function, Inst};
///
/// /// A JIT without a fault handler, whose front end leaves the flags of accesses as they are.
/// struct NoFaults;
///
/// impl Embedder for NoFaults {
///     fn never_faults(&self, _: &Function, _: Inst) -> bool {
///         true
///     }
/// }
///
/// let isa = cranelift_codegen::isa::lookup_by_name("aarch64")?;
/// let isa = isa.finish(cranelift_codegen::settings::Flags::new(cranelift_codegen::settings::builder()))?;
/// let mut func = cranelift_reader::parse_functions(
///     "function %fill(i64, i64, i8) {
///     block0(v0: i64, v1: i64, v2: i8):
///         jump block1(v0)
///     block1(v3: i64):
///         store v2, v3
///         v4 = iconst.i64 1
///         v5 = iadd v3, v4
///         v6 = icmp ult v5, v1
///         brif v6, block1(v5), block2
///     block2:
///         return
///     }",
/// )?
/// .remove(0);
/// let remarks = clif_loopopt::optimize_with(&mut func, &*isa, &Default::default(), &NoFaults);
/// assert!(remarks[0].to_string().contains("vectorize in"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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
    /// Memory that other threads write without atomics counts. Its loop gets no fast loop.
    fn is_volatile(&self, _func: &Function, _access: Inst) -> bool {
        false
    }

    /// Whether this load watches for a change from outside, as an epoch counter's does.
    fn is_poll(&self, _func: &Function, _load: Inst) -> bool {
        false
    }

    /// How often the loop with this header usually runs it, each time that it is entered.
    ///
    /// This and the next two are hints, such as a profile gives. They only steer which loops get
    /// what, so a wrong one costs speed and nothing else.
    fn trip_count(&self, _func: &Function, _header: Block) -> Option<f32> {
        None
    }

    /// How often this loop header runs in an average call of the function.
    fn frequency(&self, _func: &Function, _header: Block) -> Option<f32> {
        None
    }

    /// The share of its runs on which this `brif` takes its first successor, from 0 to 1.
    fn branch_bias(&self, _func: &Function, _branch: Inst) -> Option<f32> {
        None
    }

    /// Whether to leave the loop with this header alone.
    fn skips_loop(&self, _func: &Function, _header: Block) -> bool {
        false
    }
}

/// The embedder that knows nothing.
impl Embedder for () {}
