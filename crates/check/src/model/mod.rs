//! An interpreter of CLIF that sees what native execution cannot: whether an input keeps the
//! function's flags truthful, which bits are unspecified, which bytes are touched, which blocks run.

mod code;
mod interpret;
mod loose;
pub mod memory;
pub mod ops;

use crate::subject::{Addresses, Input, Subject};
use code::Code;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, SourceLoc, TrapCode};
use interpret::Interpreter;
use memory::Memory;
use ops::ones;

/// Why a function is being run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// To see which addresses it wants. Every address but null is accessible.
    Probe,
    /// To see what it means, and whether the input is allowed.
    Original,
    /// To compare it with the original.
    Optimised,
}

/// Why a run ended without returning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Trap(TrapCode),
    /// It did this, which has no meaning.
    Undefined(&'static str),
    /// The model does not know this instruction.
    Unknown(Opcode),
    OutOfSteps,
    /// It came back to a state that it had been in.
    Endless,
}

/// A value and its unspecified bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bits {
    pub value: u128,
    pub loose: u128,
}

/// What a run did.
#[derive(Clone)]
pub struct Run {
    pub end: Result<Vec<Bits>, Stop>,
    /// The last instruction of the function itself that ran, and its source location.
    pub last: (Inst, SourceLoc),
    pub memory: Memory,
    /// For each call, fence, sequence point and atomic, a hash of its arguments and of memory.
    pub barriers: Vec<u64>,
    /// A hash of the sequence of accesses to the data buffer.
    pub accesses: u64,
    pub steps: usize,
    pub visited: SecondaryMap<Block, bool>,
}

/// Looks on while a function runs. `values` is indexed by value number.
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
}

impl Observer for () {}

/// A function made ready to run many times.
pub struct Model<'a> {
    subject: &'a Subject,
    code: Code,
    at: Addresses,
}

fn mix(hash: u64, word: u64) -> u64 {
    let x = (hash.rotate_left(23) ^ word)
        .wrapping_add(1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (x ^ x >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) | 1
}

impl<'a> Model<'a> {
    /// The model of `func`, which is `subject`'s function or what the pass made of it.
    pub fn new(subject: &'a Subject, func: &Function, at: Addresses) -> Model<'a> {
        Model {
            subject,
            code: Code::new(func),
            at,
        }
    }

    /// Runs for about `limit` instructions at most.
    pub fn run(
        &self,
        input: &Input,
        role: Role,
        limit: usize,
        observer: &mut impl Observer,
    ) -> Run {
        let func = &self.code.func;
        let run = Run {
            end: Ok(Vec::new()),
            last: (Inst::new(0), SourceLoc::default()),
            memory: Memory::new(self.subject, func, input, self.at, role),
            barriers: Vec::new(),
            accesses: 0,
            steps: 0,
            visited: SecondaryMap::new(),
        };
        let args = [self.at.context]
            .into_iter()
            .chain(input.args.iter().copied())
            .zip(&func.signature.params);
        let args = args.map(|(arg, param)| exact(u128::from(arg) & ones(param.value_type.bits())));
        let mut machine = Interpreter {
            run,
            role,
            limit,
            data: self.at.data,
            in_host: false,
        };
        machine.run.end = machine.function(&self.code, args.collect(), observer);
        machine.run.last.1 = func.srcloc(machine.run.last.0);
        machine.run
    }
}

fn exact(value: u128) -> Bits {
    Bits { value, loose: 0 }
}
