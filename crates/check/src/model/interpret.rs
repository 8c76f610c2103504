//! Runs blocks and instructions.

use super::code::{Code, Step};
use super::memory::{Access, Memory};
use super::ops::{self, Refusal, gather, lane, ones, signed};
use super::{Bits, Observer, Role, Run, Site, Stop, Undefined, exact, loose, mix};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::types::{I8, I8X16, I16, I32, INVALID};
use cranelift_codegen::ir::{
    AtomicRmwOp, Block, BlockArg, BlockCall, FuncRef, InstructionData, MemFlags, Opcode, Type,
};

/// How deeply calls may nest.
const DEEPEST: usize = 64;

pub struct Interpreter<'a> {
    pub run: Run,
    pub functions: &'a [Code],
    pub role: Role,
    pub limit: usize,
    /// How many calls lie between the function under test and the one that is running.
    pub depth: usize,
}

/// Where a function goes from the end of a block.
enum Next {
    /// Along this edge, with the results of a `try_call`.
    Edge(BlockCall, Vec<Bits>),
    Return(Vec<Bits>),
}

impl Interpreter<'_> {
    pub fn function(
        &mut self,
        code: &Code,
        mut args: Vec<Bits>,
        observer: &mut impl Observer,
    ) -> Result<Vec<Bits>, Stop> {
        let dfg = &code.func.dfg;
        let mut values = vec![Bits::default(); code.registers];
        let mut block = (code.func.layout.entry_block()).ok_or(Stop::UnknownCallee)?;
        let mut snapshot: Option<(Block, u64, Vec<Bits>)> = None;
        self.run.memory.push_frame(&code.func)?;
        loop {
            for (param, arg) in dfg.block_params(block).iter().zip(args.drain(..)) {
                values[param.index()] = arg;
            }
            observer.enter(block, &values);
            let (branch, body) = code.blocks[block]
                .split_last()
                .expect("a block ends in a terminator");
            self.run.steps += body.len() + 1;
            if self.depth == 0 {
                self.run.visited[block] = true;
                let digest = self.run.memory.digest ^ self.run.memory.slot_digest;
                match &snapshot {
                    Some((b, d, v)) if (*b, *d) == (block, digest) && *v == values => {
                        return Err(Stop::Endless);
                    }
                    None if self.run.steps > self.limit / 2 => {
                        snapshot = Some((block, digest, values.clone()));
                        observer.cycle();
                    }
                    _ => {}
                }
            }
            if self.run.steps > self.limit || observer.has_seen_enough() {
                return Err(Stop::OutOfSteps);
            }
            for step in body {
                if step.is_early {
                    self.early_step(code, step, &mut values)?;
                } else if let Err(stop) = self.step(code, step, &mut values, observer) {
                    if matches!(stop, Stop::Trap(_)) {
                        observer.trap(step.inst, &values);
                    }
                    return Err(self.stop_at(code, step, stop));
                } else {
                    observer.execute(step.inst, &values);
                }
            }
            let (edge, answers) = match self.terminator(code, branch, &values) {
                Ok(Next::Edge(edge, answers)) => (edge, answers),
                Ok(Next::Return(results)) => {
                    self.run.memory.pop_frame();
                    return Ok(results);
                }
                Err(stop) => return Err(self.stop_at(code, branch, stop)),
            };
            let next = edge.block(&dfg.value_lists);
            observer.branch(block, next, &values);
            block = next;
            args.extend(edge.args(&dfg.value_lists).map(|arg| match arg {
                BlockArg::Value(value) => values[value.index()],
                BlockArg::TryCallRet(n) => answers[n as usize],
                BlockArg::TryCallExn(_) => unreachable!("nothing throws"),
            }));
        }
    }

    #[inline]
    fn terminator(&mut self, code: &Code, step: &Step, values: &[Bits]) -> Result<Next, Stop> {
        let dfg = &code.func.dfg;
        let edge = match step.data {
            InstructionData::Jump { destination, .. } => destination,
            InstructionData::Brif { blocks, arg, .. } => {
                blocks[usize::from(self.defined(values[arg.index()])? == 0)]
            }
            InstructionData::BranchTable { table, arg, .. } => {
                let (table, index) = (&dfg.jump_tables[table], self.defined(values[arg.index()])?);
                let entry = table.as_slice().get(index as usize);
                entry.copied().unwrap_or(table.default_block())
            }
            InstructionData::TryCall {
                func_ref,
                exception,
                ..
            } => {
                let edge = *dfg.exception_tables[exception].normal_return();
                return Ok(Next::Edge(edge, self.call(code, step, func_ref, values)?));
            }
            InstructionData::Trap { code, .. } => return Err(Stop::Trap(code)),
            InstructionData::MultiAry {
                opcode: Opcode::Return,
                ..
            } => return Ok(Next::Return(operands(code, step, values))),
            other => return Err(Stop::Unknown(other.opcode())),
        };
        Ok(Next::Edge(edge, Vec::new()))
    }

    /// Notes where the run stopped, unless that was in a callee.
    #[cold]
    fn stop_at(&mut self, code: &Code, step: &Step, stop: Stop) -> Stop {
        self.run.site.get_or_insert(Site {
            inst: step.inst,
            opcode: step.data.opcode(),
            srcloc: code.func.srcloc(step.inst),
        });
        stop
    }

    /// The value, which decides something. Only the original has to keep loose bits out of that.
    fn defined(&self, bits: Bits) -> Result<u128, Stop> {
        match bits.loose != 0 && self.role == Role::Original {
            true => Err(Stop::Undefined(Undefined::UnspecifiedBits)),
            false => Ok(bits.value),
        }
    }

    fn call(
        &mut self,
        code: &Code,
        step: &Step,
        callee: FuncRef,
        values: &[Bits],
    ) -> Result<Vec<Bits>, Stop> {
        let index = code.callees[callee].filter(|_| self.depth < DEEPEST);
        let (index, args) = (
            index.ok_or(Stop::UnknownCallee)?,
            operands(code, step, values),
        );
        let (dfg, target) = (&code.func.dfg, &self.functions[index]);
        if dfg.signatures[dfg.ext_funcs[callee].signature] != target.func.signature {
            return Err(Stop::UnknownCallee);
        }
        let mut hash = mix(self.run.memory.digest, index as u64);
        for &arg in &args {
            let arg = self.defined(arg)?;
            hash = mix(mix(hash, arg as u64), (arg >> 64) as u64);
        }
        self.run.barriers.push(hash);
        self.depth += 1;
        let results = self.function(target, args, &mut ());
        self.depth -= 1;
        results
    }

    #[inline(never)]
    fn early_step(&mut self, code: &Code, step: &Step, values: &mut [Bits]) -> Result<(), Stop> {
        use Undefined::*;
        if matches!(self.role, Role::Probe | Role::Placed) {
            return Ok(());
        }
        let stop = match self.step(code, step, values, &mut ()) {
            Ok(()) => return Ok(()),
            Err(Stop::Trap(_))
            | Err(Stop::Undefined(FalseNotrap | FalseNeverFaults | OutsideSlot | ForeignMemory)) => {
                Stop::Undefined(FalseCanMove)
            }
            Err(other) => other,
        };
        Err(self.stop_at(code, step, stop))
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
        if step.is_exotic {
            return Err(Stop::Unknown(opcode));
        }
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
            } => Memory::slot_address(self.depth, stack_slot)
                .wrapping_add_signed(offset.into())
                .into(),
            Data::UnaryGlobalValue {
                opcode: Opcode::SymbolValue,
                global_value,
            } => (code.symbols[global_value].ok_or(Stop::Unknown(opcode))?).into(),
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
            Data::Call { func_ref, .. } => {
                let answers = self.call(code, step, func_ref, values)?;
                for (result, answer) in dfg.inst_results(step.inst).iter().zip(answers) {
                    values[result.index()] = answer;
                }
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
                self.run.memory.store(access, old.wrapping_add(b), 0)?;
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
            _ if step.has_two_results => {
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
            .ok_or(Stop::Undefined(Undefined::UnspecifiedBits))?,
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
        let flags = code.func.dfg.mem_flags[flags];
        if flags.aligned()
            && !Memory::is_aligned(&code.func, address, size)
            && self.depth == 0
            && !self.run.misaligned.contains(&step.inst)
        {
            self.run.misaligned.push(step.inst);
        }
        Ok(Access {
            address,
            size,
            flags,
            guarded: step.guarded,
            never_faults: step.never_faults,
            by_callee: self.depth > 0,
        })
    }
}

fn operands(code: &Code, step: &Step, values: &[Bits]) -> Vec<Bits> {
    let args = code.func.dfg.inst_args(step.inst).iter();
    args.map(|value| values[value.index()]).collect()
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
