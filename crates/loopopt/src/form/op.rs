//! Operations of the form, to and from Cranelift's instructions.

use super::Node;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::instructions::InstructionFormat;
use cranelift_codegen::ir::{
    DataFlowGraph, FuncRef, GlobalValue, Inst, InstructionData, MemFlagsData, Opcode, StackSlot,
    TrapCode, Value,
};
use smallvec::SmallVec;

pub(crate) type Args = SmallVec<[Node; 3]>;

/// An instruction without its place.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Op {
    pub opcode: Opcode,
    pub imm: Imm,
    pub args: Args,
}

/// What an instruction holds besides values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Imm {
    None,
    Int(IntCC),
    Float(FloatCC),
    Lane(u8),
    /// A float or vector constant, or a shuffle's mask. Little-endian.
    Bytes([u8; 16]),
    Flags(MemFlagsData),
    Code(TrapCode),
    Slot(StackSlot),
    Global(GlobalValue),
    Func(FuncRef),
    /// Which of several results is meant.
    Nth(u8),
}

impl Imm {
    pub fn bits(bits: u128) -> Imm {
        Imm::Bytes(bits.to_le_bytes())
    }

    /// The immediate of `inst`, or `None` if the form has no such operation.
    pub fn of(dfg: &DataFlowGraph, inst: Inst) -> Option<Imm> {
        use InstructionData as D;
        let data = dfg.insts[inst];
        let opcode = data.opcode();
        if opcode.can_load() || opcode.can_store() || opcode.other_side_effects() {
            return None;
        }
        Some(match data {
            D::Unary { .. } | D::Binary { .. } | D::Ternary { .. } => Imm::None,
            D::IntCompare { cond, .. } => Imm::Int(cond),
            D::FloatCompare { cond, .. } => Imm::Float(cond),
            D::BinaryImm8 { imm, .. } | D::TernaryImm8 { imm, .. } => Imm::Lane(imm),
            D::UnaryIeee32 { imm, .. } => Imm::bits(imm.bits().into()),
            D::UnaryIeee64 { imm, .. } => Imm::bits(imm.bits().into()),
            D::UnaryConst {
                constant_handle, ..
            } => Imm::Bytes(
                dfg.constants
                    .get(constant_handle)
                    .as_slice()
                    .try_into()
                    .ok()?,
            ),
            D::Shuffle { imm, .. } => Imm::Bytes(dfg.immediates[imm].as_slice().try_into().ok()?),
            D::LoadNoOffset { flags, .. } => Imm::Flags(dfg.mem_flags[flags]),
            D::CondTrap { code, .. } | D::IntAddTrap { code, .. } => Imm::Code(code),
            D::StackAddr { stack_slot, .. } => Imm::Slot(stack_slot),
            D::UnaryGlobalValue {
                opcode: Opcode::SymbolValue,
                global_value,
            } => Imm::Global(global_value),
            D::FuncAddr { func_ref, .. } => Imm::Func(func_ref),
            _ => return None,
        })
    }
}

/// A derived copy would go argument by argument.
impl Clone for Op {
    fn clone(&self) -> Op {
        Op::new(self.opcode, self.imm, &self.args)
    }
}

impl Op {
    pub fn new(opcode: Opcode, imm: Imm, args: &[Node]) -> Op {
        Op {
            opcode,
            imm,
            args: Args::from_slice(args),
        }
    }

    /// The instruction, if it needs no entry in a function's tables.
    pub fn plain_data(&self, v: &[Value]) -> Option<InstructionData> {
        use InstructionData as D;
        let opcode = self.opcode;
        Some(match (self.imm, v) {
            (Imm::None | Imm::Nth(_), &[arg]) => D::Unary { opcode, arg },
            (Imm::None | Imm::Nth(_), &[a, b]) => D::Binary {
                opcode,
                args: [a, b],
            },
            (Imm::None | Imm::Nth(_), &[a, b, c]) => D::Ternary {
                opcode,
                args: [a, b, c],
            },
            (Imm::Int(cond), &[a, b]) => D::IntCompare {
                opcode,
                args: [a, b],
                cond,
            },
            (Imm::Float(cond), &[a, b]) => D::FloatCompare {
                opcode,
                args: [a, b],
                cond,
            },
            (Imm::Lane(imm), &[arg]) => D::BinaryImm8 { opcode, arg, imm },
            (Imm::Lane(imm), &[a, b]) => D::TernaryImm8 {
                opcode,
                args: [a, b],
                imm,
            },
            (Imm::Code(code), &[arg]) => D::CondTrap { opcode, arg, code },
            (Imm::Code(code), &[a, b]) => D::IntAddTrap {
                opcode,
                args: [a, b],
                code,
            },
            (Imm::Slot(stack_slot), []) => D::StackAddr {
                opcode,
                stack_slot,
                offset: 0.into(),
            },
            (Imm::Global(global_value), []) => D::UnaryGlobalValue {
                opcode,
                global_value,
            },
            (Imm::Func(func_ref), []) => D::FuncAddr { opcode, func_ref },
            _ => return None,
        })
    }

    /// The instruction that applies this operation to `v`.
    pub fn data(&self, dfg: &mut DataFlowGraph, v: &[Value]) -> InstructionData {
        use InstructionData as D;
        let opcode = self.opcode;
        match self.imm {
            Imm::Flags(flags) => D::LoadNoOffset {
                opcode,
                arg: v[0],
                flags: dfg.mem_flags.insert_unchecked(flags),
            },
            Imm::Bytes(bytes) => {
                let bits = u128::from_le_bytes(bytes);
                match opcode.format() {
                    InstructionFormat::UnaryIeee32 => D::UnaryIeee32 {
                        opcode,
                        imm: Ieee32::with_bits(bits as u32),
                    },
                    InstructionFormat::UnaryIeee64 => D::UnaryIeee64 {
                        opcode,
                        imm: Ieee64::with_bits(bits as u64),
                    },
                    InstructionFormat::Shuffle => D::Shuffle {
                        opcode,
                        args: [v[0], v[1]],
                        imm: dfg.immediates.push(bytes[..].into()),
                    },
                    _ => D::UnaryConst {
                        opcode,
                        constant_handle: dfg.constants.insert(bytes[..].into()),
                    },
                }
            }
            _ => self
                .plain_data(v)
                .expect("an operation has its opcode's arguments"),
        }
    }
}

/// The wrapping operation behind one that reports overflow, and whether it is signed.
pub(crate) fn checked_arithmetic(opcode: Opcode) -> Option<(Opcode, bool)> {
    use Opcode::*;
    Some(match opcode {
        UaddOverflow | UaddOverflowTrap => (Iadd, false),
        SaddOverflow => (Iadd, true),
        UsubOverflow => (Isub, false),
        SsubOverflow => (Isub, true),
        UmulOverflow => (Imul, false),
        SmulOverflow => (Imul, true),
        _ => return None,
    })
}
