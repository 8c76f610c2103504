//! An interpreter of CLIF that sees what native execution cannot: whether an input keeps the
//! function's flags truthful, which bits are unspecified, which bytes are touched, which blocks run.

mod loose;
pub mod memory;
pub mod ops;

use crate::context::HOST;
use crate::subject::{self, Addresses, DATA_SIZE, Input, Subject};
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::types::{I8, I8X16, I16, I32, INVALID};
use cranelift_codegen::ir::{
    AtomicRmwOp, Block, BlockArg, BlockCall, Function, GlobalValueData, Inst, InstructionData,
    MemFlags, Opcode, SourceLoc, TrapCode, Type, Value,
};
use memory::{Access, Memory};
use ops::{Refusal, gather, lane, ones, signed};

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

struct Code {
    func: Function,
    blocks: SecondaryMap<Block, Vec<Step>>,
}

/// An instruction with what would otherwise be looked up each time that it runs.
#[derive(Clone)]
struct Step {
    inst: Inst,
    data: InstructionData,
    /// The first three operands, padded with a value that is always zero.
    args: [u32; 3],
    /// The first two results, padded with a value that is never read.
    results: [u32; 2],
    from: Type,
    to: Type,
    /// Its last operand is a Spectre guard's result, plus a small constant at most.
    guarded: bool,
}

static HOST_CODE: std::sync::LazyLock<Code> = std::sync::LazyLock::new(|| Code::new(&HOST));

fn mix(hash: u64, word: u64) -> u64 {
    let x = (hash.rotate_left(23) ^ word)
        .wrapping_add(1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (x ^ x >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) | 1
}

impl Code {
    fn new(func: &Function) -> Code {
        let mut func = func.clone();
        func.dfg.resolve_all_aliases();
        let dfg = &func.dfg;
        let zero = dfg.num_values() as u32;
        let type_of = |values: &[Value]| {
            values
                .first()
                .map_or(INVALID, |&value| dfg.value_type(value))
        };
        let step = |inst| {
            let (args, results) = (dfg.inst_args(inst), dfg.inst_results(inst));
            Step {
                inst,
                data: dfg.insts[inst],
                args: std::array::from_fn(|n| args.get(n).map_or(zero, |value| value.as_u32())),
                results: std::array::from_fn(|n| {
                    results.get(n).map_or(zero + 1, |value| value.as_u32())
                }),
                from: type_of(args),
                to: type_of(results),
                guarded: subject::address(&func, inst)
                    .is_some_and(|(base, offset)| is_guarded(&func, base, offset.into())),
            }
        };
        let mut blocks = SecondaryMap::new();
        for block in func.layout.blocks() {
            blocks[block] = func.layout.block_insts(block).map(step).collect();
        }
        Code { func, blocks }
    }
}

fn is_guarded(func: &Function, mut address: Value, mut offset: i64) -> bool {
    let definition = |value| {
        func.dfg
            .value_def(value)
            .inst()
            .map(|inst| func.dfg.insts[inst])
    };
    while let Some(InstructionData::Binary {
        opcode: Opcode::Iadd,
        args,
    }) = definition(address)
        && let Some(InstructionData::UnaryImm { imm, .. }) = definition(args[1])
        && (1..4096).contains(&imm.bits())
        && offset < 4096
    {
        (address, offset) = (args[0], offset + imm.bits());
    }
    (0..4096).contains(&offset)
        && definition(address).is_some_and(|data| data.opcode() == Opcode::SelectSpectreGuard)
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

struct Interpreter {
    run: Run,
    role: Role,
    limit: usize,
    data: u64,
    in_host: bool,
}

impl Interpreter {
    fn function(
        &mut self,
        code: &Code,
        mut args: Vec<Bits>,
        observer: &mut impl Observer,
    ) -> Result<Vec<Bits>, Stop> {
        let dfg = &code.func.dfg;
        let mut values = vec![Bits::default(); dfg.num_values() + 2];
        let mut block = code
            .func
            .layout
            .entry_block()
            .expect("a subject has a body");
        let mut snapshot: Option<(Block, u64, Vec<Bits>)> = None;
        loop {
            for (param, arg) in dfg.block_params(block).iter().zip(args.drain(..)) {
                values[param.index()] = arg;
            }
            observer.enter(block, &values);
            let (branch, body) = code.blocks[block]
                .split_last()
                .expect("a block ends in a terminator");
            if !self.in_host {
                self.run.visited[block] = true;
                self.run.steps += body.len() + 1;
                let digest = self.run.memory.digest ^ self.run.memory.slot_digest;
                match &snapshot {
                    Some((b, d, v)) if (*b, *d) == (block, digest) && *v == values => {
                        return Err(Stop::Endless);
                    }
                    None if self.run.steps > self.limit / 2 => {
                        snapshot = Some((block, digest, values.clone()))
                    }
                    _ if self.run.steps > self.limit => return Err(Stop::OutOfSteps),
                    _ => {}
                }
            }
            for step in body {
                if let Err(stop) = self.step(code, step, &mut values, observer) {
                    self.stopped_at(step);
                    if matches!(stop, Stop::Trap(_)) {
                        observer.trap(step.inst, &values);
                    }
                    return Err(stop);
                }
                observer.execute(step.inst, &values);
            }
            self.stopped_at(branch);
            let mut answer = Bits::default();
            let edge: BlockCall = match branch.data {
                InstructionData::Jump { destination, .. } => destination,
                InstructionData::Brif { blocks, arg, .. } => {
                    blocks[usize::from(self.defined(values[arg.index()])? == 0)]
                }
                InstructionData::BranchTable { table, arg, .. } => {
                    let (table, index) =
                        (&dfg.jump_tables[table], self.defined(values[arg.index()])?);
                    table
                        .as_slice()
                        .get(index as usize)
                        .copied()
                        .unwrap_or(table.default_block())
                }
                InstructionData::TryCall { exception, .. } => {
                    answer = self.call(branch, &values)?;
                    *dfg.exception_tables[exception].normal_return()
                }
                InstructionData::Trap { code, .. } => return Err(Stop::Trap(code)),
                InstructionData::MultiAry {
                    opcode: Opcode::Return,
                    ..
                } => {
                    return Ok(dfg
                        .inst_args(branch.inst)
                        .iter()
                        .map(|value| values[value.index()])
                        .collect());
                }
                other => return Err(Stop::Unknown(other.opcode())),
            };
            let next = edge.block(&dfg.value_lists);
            observer.branch(block, next, &values);
            block = next;
            args.extend(edge.args(&dfg.value_lists).map(|arg| match arg {
                BlockArg::Value(value) => values[value.index()],
                _ => answer,
            }));
        }
    }

    fn stopped_at(&mut self, step: &Step) {
        if !self.in_host {
            self.run.last.0 = step.inst;
        }
    }

    /// The value, which decides something. Only the original has to keep loose bits out of that.
    fn defined(&self, bits: Bits) -> Result<u128, Stop> {
        match bits.loose != 0 && self.role == Role::Original {
            true => Err(Stop::Undefined("a use of unspecified bits")),
            false => Ok(bits.value),
        }
    }

    fn call(&mut self, step: &Step, values: &[Bits]) -> Result<Bits, Stop> {
        let args: Vec<_> = step.args[..2]
            .iter()
            .map(|&arg| values[arg as usize])
            .collect();
        self.run
            .barriers
            .push(mix(self.run.memory.digest, self.defined(args[1])? as u64));
        self.in_host = true;
        let results = self.function(&HOST_CODE, args, &mut ());
        self.in_host = false;
        Ok(results?[0])
    }

    #[inline]
    fn step(
        &mut self,
        code: &Code,
        step: &Step,
        values: &mut [Bits],
        observer: &mut impl Observer,
    ) -> Result<(), Stop> {
        use InstructionData as Data;
        let Step { data, from, to, .. } = *step;
        let (dfg, opcode) = (&code.func.dfg, data.opcode());
        let operands = step.args.map(|arg| values[arg as usize]);
        let args @ [a, b, _] = operands.map(|bits| bits.value);
        let bytes = |constant: &[u8]| {
            constant
                .iter()
                .rfold(0, |all, &byte| all << 8 | u128::from(byte))
        };
        let result = &mut values[step.results[0] as usize];
        let value = match data {
            Data::UnaryImm { imm, .. } => imm.bits() as u128 & ones(to.bits()),
            Data::UnaryIeee32 { imm, .. } => imm.bits().into(),
            Data::UnaryIeee64 { imm, .. } => imm.bits().into(),
            Data::UnaryConst {
                constant_handle, ..
            } => bytes(dfg.constants.get(constant_handle).as_slice()),
            Data::StackAddr {
                stack_slot, offset, ..
            } => Memory::slot_address(stack_slot)
                .wrapping_add_signed(offset.into())
                .into(),
            Data::UnaryGlobalValue { global_value, .. } => {
                match code.func.global_values[global_value] {
                    GlobalValueData::Symbol { offset, .. } => {
                        memory::TABLE.wrapping_add_signed(offset.bits()).into()
                    }
                    _ => return Err(Stop::Unknown(opcode)),
                }
            }
            Data::IntCompare { cond, .. } => {
                ops::compare(from, a, b, |a, b, bits| ops::icmp(cond, a, b, bits))
            }
            Data::FloatCompare { cond, .. } => {
                ops::compare(from, a, b, |a, b, bits| ops::fcmp(cond, a, b, bits))
            }
            Data::BinaryImm8 { imm, .. } => {
                let pick = |x| lane(x, to.bits(), imm.into());
                *result = Bits {
                    value: pick(a),
                    loose: pick(operands[0].loose),
                };
                return Ok(());
            }
            Data::TernaryImm8 { imm, .. } => gather(to, |n| {
                if n == imm.into() {
                    b
                } else {
                    lane(a, to.lane_bits(), n)
                }
            }),
            Data::Shuffle { imm, .. } => gather(I8X16, |n| {
                let source = dfg.immediates[imm].as_slice()[n as usize];
                lane(
                    args[usize::from(source / 16).min(2)],
                    8,
                    (source % 16).into(),
                )
            }),
            Data::Load { flags, offset, .. } => {
                let (narrow, is_signed) = narrow_lane(opcode);
                let stored = narrow.unwrap_or(to.lane_type()).bits();
                let access = self.access(
                    code,
                    step,
                    operands[0],
                    offset.into(),
                    flags,
                    stored * to.lane_count(),
                    observer,
                )?;
                let (value, loose) = self.run.memory.load(access)?;
                let widen = |x| match narrow {
                    None => x,
                    Some(_) if is_signed => {
                        gather(to, |n| signed(lane(x, stored, n), stored) as u128)
                    }
                    Some(_) => gather(to, |n| lane(x, stored, n)),
                };
                *result = Bits {
                    value: widen(value),
                    loose: widen(loose),
                };
                return Ok(());
            }
            Data::Store { flags, offset, .. } => {
                let bits = narrow_lane(opcode).0.unwrap_or(from).bits();
                let access = self.access(
                    code,
                    step,
                    operands[1],
                    offset.into(),
                    flags,
                    bits,
                    observer,
                )?;
                return self.run.memory.store(access, a, operands[0].loose);
            }
            Data::CondTrap { code, .. } => {
                let traps = (self.defined(operands[0])? == 0) == (opcode == Opcode::Trapz);
                return if traps { Err(Stop::Trap(code)) } else { Ok(()) };
            }
            Data::Call { .. } => {
                values[step.results[0] as usize] = self.call(step, values)?;
                return Ok(());
            }
            Data::NullAry {
                opcode: Opcode::Nop,
            } => return Ok(()),
            Data::NullAry {
                opcode: Opcode::Fence | Opcode::SequencePoint,
            } => {
                self.run.barriers.push(self.run.memory.digest);
                return Ok(());
            }
            Data::AtomicRmw {
                op: AtomicRmwOp::Add,
                flags,
                ..
            } => {
                self.run.barriers.push(self.run.memory.digest);
                let access = self.access(code, step, operands[0], 0, flags, to.bits(), observer)?;
                let (old, _) = self.run.memory.load(access)?;
                self.run.memory.store(access, old + b, 0)?;
                old
            }
            Data::IntAddTrap { code, .. } => match ops::overflowing(opcode, a, b, to.bits()) {
                Some((sum, false)) => sum,
                _ => {
                    operands
                        .into_iter()
                        .try_for_each(|bits| self.defined(bits).map(drop))?;
                    return Err(Stop::Trap(code));
                }
            },
            _ if dfg.inst_results(step.inst).len() == 2 => {
                let halves = (opcode == Opcode::Isplit)
                    .then(|| (lane(a, to.bits(), 0), lane(a, to.bits(), 1)));
                let flagged = || {
                    ops::overflowing(opcode, a, b, to.bits())
                        .map(|(value, flag)| (value, flag.into()))
                };
                let (first, second) = halves.or_else(flagged).ok_or(Stop::Unknown(opcode))?;
                values[step.results[1] as usize] = exact(second);
                first
            }
            _ if to == INVALID || from == INVALID => return Err(Stop::Unknown(opcode)),
            _ => match ops::evaluate(opcode, from, to, args) {
                Ok(value) => value,
                Err(Refusal::Unknown) => return Err(Stop::Unknown(opcode)),
                Err(Refusal::Trap(code)) => {
                    operands
                        .into_iter()
                        .try_for_each(|bits| self.defined(bits).map(drop))?;
                    return Err(Stop::Trap(code));
                }
            },
        };
        let loose = match self.role {
            Role::Original => loose::propagate(
                opcode,
                from,
                to,
                args,
                operands.map(|bits| bits.loose),
                value,
            )
            .ok_or(Stop::Undefined("a use of unspecified bits"))?,
            _ => 0,
        };
        values[step.results[0] as usize] = Bits { value, loose };
        Ok(())
    }

    #[expect(
        clippy::too_many_arguments,
        reason = "they are the fields of a load or a store"
    )]
    fn access(
        &mut self,
        code: &Code,
        step: &Step,
        base: Bits,
        offset: i64,
        flags: MemFlags,
        bits: u32,
        observer: &mut impl Observer,
    ) -> Result<Access, Stop> {
        let (address, size) = (
            (self.defined(base)? as u64).wrapping_add_signed(offset),
            bits as usize / 8,
        );
        observer.access(step.inst, address, size);
        if address.wrapping_sub(self.data) < DATA_SIZE as u64 {
            self.run.accesses = mix(
                self.run.accesses,
                address << 8 | (size as u64) << 1 | u64::from(step.to == INVALID),
            );
        }
        Ok(Access {
            address,
            size,
            flags: code.func.dfg.mem_flags[flags],
            guarded: step.guarded,
            by_host: self.in_host,
        })
    }
}

/// The lane in memory of an extending load or a narrowing store, and whether it is signed.
fn narrow_lane(opcode: Opcode) -> (Option<Type>, bool) {
    use Opcode::*;
    let ty = match opcode {
        Uload8 | Sload8 | Istore8 | Uload8x8 | Sload8x8 => Some(I8),
        Uload16 | Sload16 | Istore16 | Uload16x4 | Sload16x4 => Some(I16),
        Uload32 | Sload32 | Istore32 | Uload32x2 | Sload32x2 => Some(I32),
        _ => None,
    };
    (
        ty,
        matches!(
            opcode,
            Sload8 | Sload16 | Sload32 | Sload8x8 | Sload16x4 | Sload32x2
        ),
    )
}
