//! Lowers expressions.

use super::Lowering;
use crate::ast::{Expr, Op};
use crate::context::Cell;
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::types::{F32, F64, I64, I128, INVALID};
use cranelift_codegen::ir::{
    AtomicRmwOp, InstBuilder, MemFlagsData, Opcode, TrapCode, Type, Value,
};

impl Lowering<'_> {
    pub(super) fn value(&mut self, e: &Expr) -> Value {
        if let Some(value) = self.load(e) {
            return value;
        }
        let args: Vec<_> = e.args.iter().map(|arg| self.value(arg)).collect();
        self.locate();
        match e.op {
            Op::Const(bits) => self.constant(e.ty, bits),
            Op::Get(var) => self.get(var),
            Op::Cell(cell) => self.load_cell(cell, args.first().copied()),
            Op::Base(array) => self.base(array),
            Op::Anchor(n) => self.anchor(n),
            Op::Load(_) => unreachable!("lowered above"),
            Op::Icmp(cc) => self.b.ins().icmp(cc, args[0], args[1]),
            Op::Fcmp(cc) => self.b.ins().fcmp(cc, args[0], args[1]),
            Op::Lane(lane) => self.b.ins().extractlane(args[0], lane),
            Op::Bytes(bytes) if args.is_empty() => {
                let constant = self.b.func.dfg.constants.insert(bytes[..].into());
                self.b.ins().vconst(e.ty, constant)
            }
            Op::Bytes(bytes) => {
                let mask = self.b.func.dfg.immediates.push(bytes[..].into());
                self.b.ins().shuffle(args[0], args[1], mask)
            }
            Op::Call => self.call(args[0]),
            Op::Barrier(Opcode::AtomicRmw) => {
                let (flags, one) = (self.cell_flags(Cell::Log), self.constant(I64, 1));
                let log = self
                    .b
                    .ins()
                    .iadd_imm_u(self.context, Cell::Log.offset() as i64);
                self.b
                    .ins()
                    .atomic_rmw(I64, flags, AtomicRmwOp::Add, log, one);
                args[0]
            }
            Op::Barrier(opcode) => {
                self.b.ins().NullAry(opcode, INVALID);
                args[0]
            }
            Op::Plain(Opcode::Bitcast) => self.b.ins().bitcast(e.ty, MemFlagsData::new(), args[0]),
            Op::Plain(Opcode::UaddOverflowTrap) => {
                self.b
                    .ins()
                    .uadd_overflow_trap(args[0], args[1], TrapCode::unwrap_user(2))
            }
            Op::Plain(opcode) => self.plain(opcode, e.ty, &args)[0],
            Op::Overflows(opcode) => self.plain(opcode, e.args[0].ty, &args)[1],
            Op::Checked(opcode, failure) => {
                let results = self.plain(opcode, e.ty, &args).to_vec();
                self.check(results[1], false, failure, TrapCode::unwrap_user(3));
                results[0]
            }
        }
    }

    fn plain(&mut self, opcode: Opcode, result: Type, args: &[Value]) -> &[Value] {
        let by_operand = opcode.constraints().requires_typevar_operand();
        let ty = if by_operand {
            self.b.func.dfg.value_type(args[0])
        } else {
            result
        };
        let inst = match *args {
            [a] => self.b.ins().Unary(opcode, ty, a).0,
            [a, b] => self.b.ins().Binary(opcode, ty, a, b).0,
            [a, b, c] => self.b.ins().Ternary(opcode, ty, a, b, c).0,
            _ => unreachable!("{opcode} with {} operands", args.len()),
        };
        self.b.inst_results(inst)
    }

    pub(super) fn constant(&mut self, ty: Type, bits: u64) -> Value {
        match ty {
            F32 => self.b.ins().f32const(Ieee32::with_bits(bits as u32)),
            F64 => self.b.ins().f64const(Ieee64::with_bits(bits)),
            I128 => {
                let low = self.constant(I64, bits);
                self.b.ins().sextend(ty, low)
            }
            _ if ty.is_vector() => {
                let lane = self.constant(ty.lane_type(), bits);
                self.b.ins().splat(ty, lane)
            }
            _ => self
                .b
                .ins()
                .iconst(ty, (bits & (u64::MAX >> (64 - ty.bits()))) as i64),
        }
    }

    /// The integer `value` in `ty`.
    pub(super) fn resize(&mut self, value: Value, ty: Type, signed: bool) -> Value {
        match self.b.func.dfg.value_type(value).bits() {
            bits if bits == ty.bits() => value,
            bits if bits > ty.bits() => self.b.ins().ireduce(ty, value),
            _ if signed => self.b.ins().sextend(ty, value),
            _ => self.b.ins().uextend(ty, value),
        }
    }
}
