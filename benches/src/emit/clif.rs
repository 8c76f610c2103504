//! Builds a program with cranelift-frontend, one instruction after the other, optimising nothing.

use crate::language::program::{
    Binary, Compare, Expr, FAILED, Failure, Kind, Program, Stmt, Type, Unary,
};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{
    self, AbiParam, Block, Function, InstBuilder, MemFlagsData, Signature, TrapCode, UserFuncName,
    Value, types,
};
use cranelift_codegen::isa::TargetIsa;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use std::cmp::Ordering;

const ACCESS: MemFlagsData = MemFlagsData::new().with_notrap();

pub fn signature(program: &Program, isa: &dyn TargetIsa) -> Signature {
    let mut signature = Signature::new(isa.default_call_conv());
    let params = program
        .params()
        .iter()
        .map(|param| AbiParam::new(clif_type(param.ty)));
    signature.params.extend(params);
    signature.returns.push(AbiParam::new(types::I64));
    signature
}

/// How to call C code that has `signature`: riscv64 wants every 32-bit argument sign-extended.
pub fn c_signature(mut signature: Signature) -> Signature {
    for param in &mut signature.params {
        if param.value_type == types::I32 {
            *param = param.sext();
        }
    }
    signature
}

pub fn function(program: &Program, isa: &dyn TargetIsa) -> Function {
    let name = UserFuncName::testcase(&program.name);
    let mut func = Function::with_name_signature(name, signature(program, isa));
    let mut context = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut func, &mut context);
    let vars: Vec<_> = program
        .locals
        .iter()
        .map(|local| b.declare_var(clif_type(local.ty)))
        .collect();
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    for (&var, value) in vars.iter().zip(b.block_params(entry).to_vec()) {
        b.def_var(var, value);
    }

    let mut emitter = Emitter {
        b,
        program,
        vars,
        failing: None,
    };
    emitter.stmts(&program.body);
    let Emitter { mut b, failing, .. } = emitter;
    if let Some(failing) = failing {
        b.set_cold_block(failing);
        b.switch_to_block(failing);
        let failed = b.ins().iconst(types::I64, FAILED as i64);
        b.ins().return_(&[failed]);
    }
    b.seal_all_blocks();
    b.finalize(isa.frontend_config());
    func
}

pub fn clif_type(ty: Type) -> ir::Type {
    match ty {
        Type::Float { bits: 32 } => types::F32,
        Type::Float { .. } => types::F64,
        _ => ir::Type::int(ty.bits() as u16).expect("integers have 8 to 64 bits"),
    }
}

struct Emitter<'a> {
    b: FunctionBuilder<'a>,
    program: &'a Program,
    vars: Vec<Variable>,
    /// The block that all failed checks branch to.
    failing: Option<Block>,
}

impl Emitter<'_> {
    /// Emits `stmts`, and says whether control runs off their end.
    fn stmts(&mut self, stmts: &[Stmt]) -> bool {
        stmts.iter().all(|stmt| {
            self.stmt(stmt);
            !matches!(stmt, Stmt::Return(_))
        })
    }

    /// Fills `block` with `stmts` and a jump to `next`.
    fn arm(&mut self, block: Block, stmts: &[Stmt], next: Block) {
        self.b.switch_to_block(block);
        if self.stmts(stmts) {
            self.b.ins().jump(next, &[]);
        }
    }

    fn branch(&mut self, cond: &Expr, then: Block, otherwise: Block) {
        let cond = self.expr(cond);
        self.b.ins().brif(cond, then, &[], otherwise, &[]);
    }

    /// Starts a loop's header.
    fn header(&mut self) -> Block {
        let header = self.b.create_block();
        self.b.ins().jump(header, &[]);
        self.b.switch_to_block(header);
        header
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::Set(var, value) => {
                let value = self.expr(value);
                self.b.def_var(self.vars[*var], value);
            }
            Stmt::FailIf(cond, Failure::Trap) => {
                let cond = self.expr(cond);
                self.b.ins().trapnz(cond, TrapCode::HEAP_OUT_OF_BOUNDS);
            }
            Stmt::FailIf(cond, Failure::Branch) => {
                let failing = *self.failing.get_or_insert_with(|| self.b.create_block());
                let next = self.b.create_block();
                self.branch(cond, failing, next);
                self.b.switch_to_block(next);
            }
            Stmt::Load { into, address } => {
                let address = self.expr(address);
                let ty = clif_type(self.program.locals[*into].ty);
                let value = self.b.ins().load(ty, ACCESS, address, 0);
                self.b.def_var(self.vars[*into], value);
            }
            Stmt::Store { address, value } => {
                let (value, address) = (self.expr(value), self.expr(address));
                self.b.ins().store(ACCESS, value, address, 0);
            }
            Stmt::If {
                cond,
                then,
                otherwise,
            } => {
                let yes = self.b.create_block();
                let no = (!otherwise.is_empty()).then(|| self.b.create_block());
                let join = self.b.create_block();
                self.branch(cond, yes, no.unwrap_or(join));
                self.arm(yes, then, join);
                if let Some(no) = no {
                    self.arm(no, otherwise, join);
                }
                self.b.switch_to_block(join);
            }
            Stmt::While { head, cond, body } => {
                let header = self.header();
                self.stmts(head);
                let (inside, exit) = (self.b.create_block(), self.b.create_block());
                self.branch(cond, inside, exit);
                self.arm(inside, body, header);
                self.b.switch_to_block(exit);
            }
            Stmt::DoWhile { body, cond } => {
                let header = self.header();
                let exit = self.b.create_block();
                if self.stmts(body) {
                    self.branch(cond, header, exit);
                }
                self.b.switch_to_block(exit);
            }
            Stmt::Return(result) => {
                let mut value = self.expr(result);
                let mut ty = result.ty;
                if let Type::Float { bits } = ty {
                    ty = Type::Int {
                        bits,
                        signed: false,
                    };
                    value = self
                        .b
                        .ins()
                        .bitcast(clif_type(ty), MemFlagsData::new(), value);
                }
                let value = self.cast(value, ty, Type::U64);
                self.b.ins().return_(&[value]);
            }
        }
    }

    fn expr(&mut self, expr: &Expr) -> Value {
        match &expr.kind {
            Kind::Const(bits) => match clif_type(expr.ty) {
                types::F32 => self.b.ins().f32const(f32::from_bits(*bits as u32)),
                types::F64 => self.b.ins().f64const(f64::from_bits(*bits)),
                ty => self.b.ins().iconst(ty, *bits as i64),
            },
            Kind::Var(var) => self.b.use_var(self.vars[*var]),
            Kind::Unary(op, operand) => {
                let x = self.expr(operand);
                let ins = self.b.ins();
                match (op, expr.ty.is_float()) {
                    (Unary::Neg, true) => ins.fneg(x),
                    (Unary::Neg, false) => ins.ineg(x),
                    (Unary::Abs, true) => ins.fabs(x),
                    (Unary::Abs, false) => ins.iabs(x),
                    (Unary::Sqrt, _) => ins.sqrt(x),
                    (Unary::CountOnes, _) => ins.popcnt(x),
                }
            }
            Kind::Binary(op, operands) => {
                let [x, y] = operands.each_ref().map(|operand| self.expr(operand));
                self.binary(*op, expr.ty, x, y)
            }
            Kind::Compare(op, operands) => {
                let [x, y] = operands.each_ref().map(|operand| self.expr(operand));
                let (float, signed) = conditions(*op);
                match operands[0].ty {
                    Type::Float { .. } => self.b.ins().fcmp(float, x, y),
                    ty if ty.is_signed() => self.b.ins().icmp(signed, x, y),
                    _ => self.b.ins().icmp(signed.unsigned(), x, y),
                }
            }
            Kind::Select(operands) => {
                let [cond, x, y] = operands.each_ref().map(|operand| self.expr(operand));
                self.b.ins().select(cond, x, y)
            }
            Kind::Cast(operand) => {
                let value = self.expr(operand);
                self.cast(value, operand.ty, expr.ty)
            }
            Kind::Offset(pointer, index) => {
                let element = self.program.locals[*pointer].element;
                let size = element.expect("offsets are from pointers").bytes() as u64;
                let offset = match index.constant() {
                    Some(count) if count < 1 << 31 => Expr::int(Type::U64, count * size),
                    _ => (**index).clone().cast(Type::U64).with(Binary::Mul, size),
                };
                let (base, offset) = (self.b.use_var(self.vars[*pointer]), self.expr(&offset));
                self.b.ins().iadd(base, offset)
            }
        }
    }

    fn binary(&mut self, op: Binary, ty: Type, x: Value, y: Value) -> Value {
        let (ins, float, signed) = (self.b.ins(), ty.is_float(), ty.is_signed());
        match op {
            Binary::Add if float => ins.fadd(x, y),
            Binary::Add => ins.iadd(x, y),
            Binary::Sub if float => ins.fsub(x, y),
            Binary::Sub => ins.isub(x, y),
            Binary::Mul if float => ins.fmul(x, y),
            Binary::Mul => ins.imul(x, y),
            Binary::Div if float => ins.fdiv(x, y),
            Binary::Div if signed => ins.sdiv(x, y),
            Binary::Div => ins.udiv(x, y),
            Binary::Rem if signed => ins.srem(x, y),
            Binary::Rem => ins.urem(x, y),
            Binary::And => ins.band(x, y),
            Binary::Or => ins.bor(x, y),
            Binary::Xor => ins.bxor(x, y),
            Binary::Shl => ins.ishl(x, y),
            Binary::Shr if signed => ins.sshr(x, y),
            Binary::Shr => ins.ushr(x, y),
            Binary::Min if signed => ins.smin(x, y),
            Binary::Min => ins.umin(x, y),
            Binary::Max if signed => ins.smax(x, y),
            Binary::Max => ins.umax(x, y),
        }
    }

    fn cast(&mut self, x: Value, from: Type, to: Type) -> Value {
        let (ins, ty) = (self.b.ins(), clif_type(to));
        match (from.is_float(), to.is_float(), to.bits().cmp(&from.bits())) {
            (false, true, _) if from.is_signed() => ins.fcvt_from_sint(ty, x),
            (false, true, _) => ins.fcvt_from_uint(ty, x),
            (true, false, _) if to.is_signed() => ins.fcvt_to_sint_sat(ty, x),
            (true, false, _) => ins.fcvt_to_uint_sat(ty, x),
            (_, _, Ordering::Equal) => x,
            (true, _, Ordering::Greater) => ins.fpromote(ty, x),
            (true, _, Ordering::Less) => ins.fdemote(ty, x),
            (false, _, Ordering::Greater) if from.is_signed() => ins.sextend(ty, x),
            (false, _, Ordering::Greater) => ins.uextend(ty, x),
            (false, _, Ordering::Less) => ins.ireduce(ty, x),
        }
    }
}

/// The float and the signed condition for `op`.
fn conditions(op: Compare) -> (FloatCC, IntCC) {
    match op {
        Compare::Eq => (FloatCC::Equal, IntCC::Equal),
        Compare::Ne => (FloatCC::NotEqual, IntCC::NotEqual),
        Compare::Lt => (FloatCC::LessThan, IntCC::SignedLessThan),
        Compare::Le => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
        Compare::Gt => (FloatCC::GreaterThan, IntCC::SignedGreaterThan),
        Compare::Ge => (FloatCC::GreaterThanOrEqual, IntCC::SignedGreaterThanOrEqual),
    }
}
