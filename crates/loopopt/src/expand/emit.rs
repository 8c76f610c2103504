//! Single instructions: emitted once, or only priced.

use super::Available;
use super::known::Known;
use clif_scev::Exprs;
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilderBase, InstructionData, Opcode, Type, Value};

/// A dry run numbers its values from here, above those of any function.
const FIRST_IMAGINARY: u32 = 1 << 31;

/// Cranelift turns a division by a constant into a multiplication and shifts.
const DIVISION_BY_CONSTANT: u32 = 6;

/// Roughly the cycles that an instruction takes. An addition costs 1.
pub(crate) fn price(opcode: Opcode) -> u32 {
    match opcode {
        Opcode::Iconst | Opcode::Ireduce => 0,
        Opcode::Smin | Opcode::Smax | Opcode::Umin | Opcode::Umax => 2,
        Opcode::Imul => 3,
        Opcode::Udiv | Opcode::Urem | Opcode::Sdiv | Opcode::Srem => 20,
        _ => 1,
    }
}

/// One expansion in progress.
pub(super) struct Expansion<'a, 'f> {
    pub known: &'a mut Known,
    pub exprs: &'a mut Exprs,
    /// `None` in a dry run.
    pos: Option<&'a mut FuncCursor<'f>>,
    pub available: Available<'a>,
    pub cost: u32,
    /// How many quotients and common factors are being expanded inside one another.
    pub nesting: u32,
}

impl<'a, 'f> Expansion<'a, 'f> {
    pub fn new(
        known: &'a mut Known,
        exprs: &'a mut Exprs,
        pos: Option<&'a mut FuncCursor<'f>>,
        available: Available<'a>,
    ) -> Self {
        Expansion {
            known,
            exprs,
            pos,
            available,
            cost: 0,
            nesting: 0,
        }
    }

    fn operation(&mut self, ty: Type, data: InstructionData, cost: u32) -> Value {
        if let Some(value) = self.known.operation(&(ty, data)) {
            return value;
        }
        self.cost = self.cost.saturating_add(cost);
        let value = match &mut self.pos {
            Some(pos) => {
                let (inst, dfg) = pos.ins().build(data, ty);
                dfg.first_result(inst)
            }
            None => Value::from_u32(FIRST_IMAGINARY + self.known.operation_count()),
        };
        self.known.add_operation((ty, data), value);
        value
    }

    pub fn constant(&mut self, ty: Type, c: i64) -> Value {
        let (opcode, imm) = (Opcode::Iconst, (unsigned(ty, c) as i64).into());
        self.operation(ty, InstructionData::UnaryImm { opcode, imm }, price(opcode))
    }

    /// `ty` is the result's type.
    pub fn unary(&mut self, opcode: Opcode, ty: Type, arg: Value) -> Value {
        self.operation(ty, InstructionData::Unary { opcode, arg }, price(opcode))
    }

    pub fn binary(&mut self, opcode: Opcode, ty: Type, a: Value, b: Value) -> Value {
        let commutes = matches!(opcode, Opcode::Iadd | Opcode::Imul);
        let args = if commutes && b < a { [b, a] } else { [a, b] };
        self.operation(ty, InstructionData::Binary { opcode, args }, price(opcode))
    }

    /// Multiplication, unsigned division and remainder by a power of two become shifts and masks.
    pub fn by_constant(&mut self, opcode: Opcode, ty: Type, a: Value, c: i64) -> Value {
        let log = i64::from(c.trailing_zeros());
        let (opcode, c) = match (opcode, unsigned(ty, c).is_power_of_two()) {
            (Opcode::Iadd, _) if c == 0 => return a,
            (Opcode::Imul, _) if c == 1 => return a,
            (Opcode::Imul, true) => (Opcode::Ishl, log),
            (Opcode::Udiv, true) => (Opcode::Ushr, log),
            (Opcode::Urem, true) => (Opcode::Band, c.wrapping_sub(1)),
            _ => (opcode, c),
        };
        let args = [a, self.constant(ty, c)];
        let cost = price(opcode).min(DIVISION_BY_CONSTANT);
        self.operation(ty, InstructionData::Binary { opcode, args }, cost)
    }

    /// `ty` is the operands' type.
    pub fn compare(&mut self, cond: IntCC, ty: Type, a: Value, b: Value) -> Value {
        let (opcode, args) = (Opcode::Icmp, [a, b]);
        let data = InstructionData::IntCompare { opcode, args, cond };
        self.operation(ty, data, price(opcode))
    }

    pub fn select(&mut self, ty: Type, test: Value, then: Value, otherwise: Value) -> Value {
        let (opcode, args) = (Opcode::Select, [test, then, otherwise]);
        self.operation(ty, InstructionData::Ternary { opcode, args }, price(opcode))
    }
}

/// The low bits of `x`, zero-extended.
pub(super) fn unsigned(ty: Type, x: i64) -> u64 {
    x as u64 & u64::MAX >> (64 - ty.bits())
}
