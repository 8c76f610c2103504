//! Runs blocks and instructions.

use super::code::{Code, Step};
use super::memory::{self, Access, Memory};
use super::ops::{self, Refusal, gather, lane, ones, signed};
use super::{Bits, Observer, Role, Run, Stop, exact, loose, mix};
use crate::context::HOST;
use crate::subject::DATA_SIZE;
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::types::{I8, I8X16, I16, I32, INVALID};
use cranelift_codegen::ir::{
    AtomicRmwOp, Block, BlockArg, BlockCall, GlobalValueData, InstructionData, MemFlags, Opcode,
    Type,
};
use std::sync::LazyLock;

static HOST_CODE: LazyLock<Code> = LazyLock::new(|| Code::new(&HOST));

pub struct Interpreter {
    pub run: Run,
    pub role: Role,
    pub limit: usize,
    pub data: u64,
    pub in_host: bool,
}

impl Interpreter {
    pub fn function(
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
