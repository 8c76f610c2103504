//! What the cost model knows of a target. Nothing else in the pass names an architecture.

mod aarch64;
mod riscv64;
mod shuffle;
#[cfg(test)]
mod tests;
mod x86_64;

pub(crate) use shuffle::Shuffle;

use crate::form::{Form, Imm, Op};
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{Endianness, Function, Opcode, Type};
use cranelift_codegen::isa::TargetIsa;

/// The description of one target with one set of features. Costs are in instructions.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub endianness: Endianness,
    /// Allocatable general registers.
    pub registers: u32,
    /// Allocatable float and vector registers.
    pub vector_registers: u32,
    /// The largest `scale` for which `base + index * scale + offset` is one address; 0 if none is.
    pub max_scale: i64,
    /// The largest offset that an address holds.
    pub max_offset: i64,
    /// Float vectors have to be loaded as integers. Cranelift would fold the load into a comparison
    /// that faults unless the address is aligned.
    pub loads_floats_as_integers: bool,
    /// A pairwise sum of widened lanes, or of their products, is one instruction.
    pub fuses_products: bool,
    /// Floats become `i32` lanes by `x86_cvtt2dq`, and only the low half of a vector of `i32`
    /// becomes `f64` lanes in one instruction.
    pub converts_as_x86: bool,
    pub extend: u32,
    pub multiply: u32,
    pub divide: u32,
    pub select: u32,
    vectors: Option<Vectors>,
}

/// The 128-bit operations of a target.
#[derive(Clone, Copy)]
struct Vectors {
    /// Which optional instruction sets there are, in the description's own terms.
    level: u8,
    /// The cost of an opcode that is named by the type of its result, or for a comparison or a
    /// test of lanes by the type of its operand.
    operation: fn(u8, Opcode, Type) -> Option<u32>,
    shuffle: fn(u8, Shuffle) -> Option<u32>,
    fused: fn(&Form, &Op, Type) -> Option<u32>,
}

/// The comparisons of float vectors that every target with vectors has.
const VECTOR_COMPARISONS: [FloatCC; 4] = [
    FloatCC::Equal,
    FloatCC::NotEqual,
    FloatCC::LessThan,
    FloatCC::LessThanOrEqual,
];

/// A target of which nothing is known: few registers, plain addresses, no vectors.
const CONSERVATIVE: Target = Target {
    endianness: Endianness::Little,
    registers: 12,
    vector_registers: 16,
    max_scale: 0,
    max_offset: 255,
    loads_floats_as_integers: false,
    fuses_products: false,
    converts_as_x86: false,
    extend: 1,
    multiply: 1,
    divide: 20,
    select: 1,
    vectors: None,
};

/// Whether `func` compiles only as long as it needs no stack frame. Pulley cannot test a stack
/// limit, and Cranelift leaves the test out just where there is no frame.
pub(crate) fn forbids_frame(isa: &dyn TargetIsa, func: &Function) -> bool {
    func.stack_limit.is_some() && isa.name().starts_with("pulley")
}

impl Target {
    pub fn of(isa: &dyn TargetIsa) -> Target {
        let flags = isa.isa_flags();
        let has = |name: &str| {
            flags
                .iter()
                .any(|flag| flag.name == name && flag.as_bool() == Some(true))
        };
        let described = match isa.name() {
            "x64" => x86_64::describe(&has),
            "aarch64" => aarch64::describe(),
            "riscv64" => riscv64::describe(&has),
            _ => CONSERVATIVE,
        };
        let endianness = isa.endianness();
        let vectors = described
            .vectors
            .filter(|_| endianness == Endianness::Little);
        Target {
            endianness,
            vectors,
            ..described
        }
    }

    pub fn has_vectors(&self) -> bool {
        self.vectors.is_some()
    }

    pub fn scalar_cost(&self, opcode: Opcode) -> u32 {
        use Opcode::*;
        match opcode {
            Nop | Iconst | Ireduce | Jump | Icmp => 0,
            Uextend | Sextend => self.extend,
            Imul => self.multiply,
            Umulhi | Smulhi => self.multiply + 1,
            Udiv | Sdiv | Urem | Srem | Fdiv | Sqrt => self.divide,
            Select | SelectSpectreGuard | Smin | Smax | Umin | Umax | Iabs => self.select + 1,
            Fmin | Fmax | FcvtToSint | FcvtToUint | FcvtToSintSat | FcvtToUintSat => 4,
            _ => 1,
        }
    }

    /// The cycles from an operation's operands to its result.
    pub fn latency(&self, opcode: Opcode, ty: Type) -> u32 {
        use Opcode::*;
        match opcode {
            Nop | Ireduce | Uextend | Bitcast => 0,
            Load => 4,
            Imul | Umulhi | Smulhi | Fadd | Fsub | Fmul => 3,
            Fma | Fmin | Fmax => 4,
            Udiv | Sdiv | Urem | Srem | Fdiv | Sqrt => 12,
            Smin | Smax | Umin | Umax if !ty.is_vector() => 2,
            _ => 1,
        }
    }

    /// The cost of a vector operation, if the target has it. `ty` is the type of the result, or
    /// for a comparison or a test of lanes that of the operand.
    pub fn vector_cost(&self, opcode: Opcode, ty: Type) -> Option<u32> {
        use Opcode::*;
        let vectors = self.vectors?;
        match opcode {
            Bitcast | Vconst | ScalarToVector => Some(0),
            Band | Bor | Bxor | Iadd | Isub | Fadd | Fsub | Fmul => Some(1),
            Fdiv | Sqrt => Some(self.divide),
            _ => (vectors.operation)(vectors.level, opcode, ty),
        }
    }

    /// The cost of `op`, whose result has type `ty`, if the target has it.
    pub fn op_cost(&self, form: &Form, op: &Op, ty: Type) -> Option<u32> {
        let operand = op
            .args
            .first()
            .map(|&arg| form.ty(arg))
            .filter(|operand| operand.is_vector());
        match (op.opcode, op.imm) {
            (_, Imm::Float(cc)) if operand.is_some() && !VECTOR_COMPARISONS.contains(&cc) => None,
            (Opcode::Shuffle, Imm::Bytes(mask)) => self.shuffle_cost(&mask),
            (Opcode::Icmp | Opcode::Fcmp | Opcode::Extractlane | Opcode::VanyTrue, _)
                if let Some(ty) = operand =>
            {
                self.vector_cost(op.opcode, ty)
            }
            _ if ty.is_vector()
                && let Some(rest) = self.fused_cost(form, op, ty) =>
            {
                Some(rest)
            }
            _ if ty.is_vector() => self.vector_cost(op.opcode, ty),
            // Cranelift multiplies instead.
            (Opcode::Udiv | Opcode::Sdiv | Opcode::Urem | Opcode::Srem, _)
                if form.as_const(op.args[1]).is_some() =>
            {
                Some(4)
            }
            _ => Some(self.scalar_cost(op.opcode)),
        }
    }

    /// What the vector operation `op` adds to its operand, if Cranelift lowers the two as one.
    fn fused_cost(&self, form: &Form, op: &Op, ty: Type) -> Option<u32> {
        (self.vectors?.fused)(form, op, ty)
    }

    /// The cost of a shuffle of two vectors by `mask`, if the target has it.
    pub fn shuffle_cost(&self, mask: &[u8; 16]) -> Option<u32> {
        self.vectors
            .and_then(|vectors| (vectors.shuffle)(vectors.level, Shuffle::classify(mask)))
    }
}
