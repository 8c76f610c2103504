//! An interpreter of CLIF that sees what native execution cannot: whether a function's flags are
//! true, which bits are unspecified, which bytes are touched, which blocks run.

mod code;
mod generated;
mod interpret;
mod loose;
pub mod memory;
mod midend;
mod movable;
pub mod ops;
mod program;

pub use generated::Model;
pub use program::{Buffer, Program, Start};

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, Opcode, SourceLoc, TrapCode};
use memory::Memory;
use std::fmt;

/// Why a function is being run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// To see which addresses it wants. Every address but null is accessible.
    Probe,
    /// To see what it means, and whether the input is allowed.
    Original,
    /// To compare it with the original.
    Optimised,
    /// The same, with each `can_move` load only where it stands.
    Placed,
}

/// Why a run ended without returning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Trap(TrapCode),
    /// It did this, which has no meaning.
    Undefined(Undefined),
    /// The model does not know this instruction.
    Unknown(Opcode),
    /// It called a function that the program does not hold, or nested its calls too deeply.
    UnknownCallee,
    OutOfSteps,
    /// It came back to a state that it had been in.
    Endless,
}

/// What has no meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Undefined {
    FalseNotrap,
    FalseReadonly,
    FalseCanMove,
    FalseRegion,
    FalseNeverFaults,
    OutsideSlot,
    /// An access that may trap, to memory of which the model knows nothing.
    ForeignMemory,
    UnspecifiedBits,
}

impl Undefined {
    pub fn is_false_flag(self) -> bool {
        use Undefined::*;
        matches!(
            self,
            FalseNotrap | FalseReadonly | FalseCanMove | FalseRegion
        )
    }
}

impl fmt::Display for Undefined {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Undefined::FalseNotrap => "a `notrap` access that faults",
            Undefined::FalseReadonly => "a `readonly` load of a byte that is written",
            Undefined::FalseCanMove => "a `can_move` load that faults where its address is known",
            Undefined::FalseRegion => "alias regions that overlap",
            Undefined::FalseNeverFaults => "a `never-faults` access that faults",
            Undefined::OutsideSlot => "an access outside a stack slot",
            Undefined::ForeignMemory => "an access to memory that is not the program's",
            Undefined::UnspecifiedBits => "a use of unspecified bits",
        })
    }
}

/// A value and its unspecified bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bits {
    pub value: u128,
    pub loose: u128,
}

/// An instruction at which a run stopped.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub inst: Inst,
    pub opcode: Opcode,
    pub srcloc: SourceLoc,
}

/// What a run did.
#[derive(Clone)]
pub struct Run {
    pub end: Result<Vec<Bits>, Stop>,
    /// Where it stopped, which may be in a callee. There is none if it returned or ran out of steps.
    pub site: Option<Site>,
    pub memory: Memory,
    /// For each call, fence, sequence point and atomic, a hash of its arguments and of memory.
    pub barriers: Vec<u64>,
    /// The function's `aligned` accesses that were not. They do not stop a run, because Wasmtime
    /// makes such accesses and most machine code survives them.
    pub misaligned: Vec<Inst>,
    pub steps: usize,
    pub visited: SecondaryMap<Block, bool>,
}

/// Looks on while a function runs, but not its callees. `values` is indexed by value number.
pub trait Observer {
    /// `block` has got its arguments.
    fn enter(&mut self, _block: Block, _values: &[Bits]) {}
    /// `inst` is no branch, and has made its results.
    fn execute(&mut self, _inst: Inst, _values: &[Bits]) {}
    /// `inst` has trapped.
    fn trap(&mut self, _inst: Inst, _values: &[Bits]) {}
    /// A branch is about to pass its arguments.
    fn branch(&mut self, _from: Block, _to: Block, _values: &[Bits]) {}
    /// `inst` is about to access `size` bytes.
    fn access(&mut self, _inst: Inst, _address: u64, _size: usize) {}
    /// If the run ends in [`Stop::Endless`], then what follows repeats for ever.
    fn cycle(&mut self) {}
    /// Whether to end the run here, as if it were out of steps.
    fn has_seen_enough(&self) -> bool {
        false
    }
}

impl Observer for () {}

fn mix(hash: u64, word: u64) -> u64 {
    let x = (hash.rotate_left(23) ^ word)
        .wrapping_add(1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (x ^ x >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) | 1
}

fn exact(value: u128) -> Bits {
    Bits { value, loose: 0 }
}
