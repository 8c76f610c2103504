//! The ways to write one counted loop, and a builder that writes in one of them.

use clif_loopopt_exec::isa;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{
    AbiParam, Block, Function, InstBuilder, Opcode, Type, UserFuncName, Value,
};
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};

pub const TYPES: [Type; 4] = [I8, I16, I32, I64];

pub fn host() -> OwnedTargetIsa {
    isa(None, &[]).unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    Signed,
    Unsigned,
    Unequal,
}

#[derive(Clone, Copy, Debug)]
pub struct Spelling {
    /// The type of what the loop computes.
    pub data: Type,
    pub counter: Type,
    pub test: Test,
    /// The test ends the body, and a copy of it stands ahead of a loop that may not run.
    pub at_bottom: bool,
    pub down: bool,
    /// Comparisons, sums and products have their operands the other way round.
    pub swapped: bool,
    /// A branch tests for leaving, and a constant limit is inclusive.
    pub inverted: bool,
}

impl Spelling {
    pub fn all() -> impl Iterator<Item = Spelling> {
        (0..4 * 4 * 16 * 3).map(|n| Spelling {
            swapped: n & 1 != 0,
            inverted: n & 2 != 0,
            down: n & 4 != 0,
            at_bottom: n & 8 != 0,
            data: TYPES[n >> 4 & 3],
            counter: TYPES[n >> 6 & 3],
            test: [Test::Signed, Test::Unsigned, Test::Unequal][n >> 8],
        })
    }

    pub fn is_signed(self) -> bool {
        self.test == Test::Signed
    }

    /// A function that returns what `body` gives.
    pub fn function(
        self,
        isa: &dyn TargetIsa,
        params: &[Type],
        body: impl FnOnce(&mut Writer, &[Value]) -> Value,
    ) -> Function {
        let (mut func, mut context) = (Function::new(), FunctionBuilderContext::new());
        func.name = UserFuncName::testcase("spelled");
        func.signature.call_conv = isa.default_call_conv();
        func.signature.params = params.iter().copied().map(AbiParam::new).collect();
        let mut b = FunctionBuilder::new(&mut func, &mut context);
        let entry = b.create_block();
        b.append_block_params_for_function_params(entry);
        b.switch_to_block(entry);
        let params = b.block_params(entry).to_vec();
        let mut w = Writer { b, spelling: self };
        let result = body(&mut w, &params);
        let ty = w.ty(result);
        w.b.func.signature.returns.push(AbiParam::new(ty));
        w.b.ins().return_(&[result]);
        w.b.seal_all_blocks();
        w.b.finalize(isa.frontend_config());
        func
    }
}

pub struct Writer<'a> {
    pub b: FunctionBuilder<'a>,
    spelling: Spelling,
}

impl Writer<'_> {
    fn ty(&self, value: Value) -> Type {
        self.b.func.dfg.value_type(value)
    }

    pub fn int(&mut self, ty: Type, c: i64) -> Value {
        let bits = c as u64 & u64::MAX >> (64 - ty.bits());
        self.b.ins().iconst(ty, bits as i64)
    }

    /// A commutative operation.
    pub fn op(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        let (ty, (a, b)) = (self.ty(a), self.in_order(a, b));
        let (inst, dfg) = self.b.ins().Binary(opcode, ty, a, b);
        dfg.first_result(inst)
    }

    pub fn op_int(&mut self, opcode: Opcode, a: Value, c: i64) -> Value {
        let c = self.int(self.ty(a), c);
        self.op(opcode, a, c)
    }

    fn in_order(&self, a: Value, b: Value) -> (Value, Value) {
        if self.spelling.swapped {
            (b, a)
        } else {
            (a, b)
        }
    }

    pub fn resize(&mut self, x: Value, to: Type) -> Value {
        match self.ty(x) {
            from if from == to => x,
            from if from.bits() > to.bits() => self.b.ins().ireduce(to, x),
            _ if self.spelling.is_signed() => self.b.ins().sextend(to, x),
            _ => self.b.ins().uextend(to, x),
        }
    }

    pub fn variable(&mut self, start: Value) -> Variable {
        let variable = self.b.declare_var(self.ty(start));
        self.b.def_var(variable, start);
        variable
    }

    pub fn zero(&mut self) -> Variable {
        let zero = self.int(self.spelling.data, 0);
        self.variable(zero)
    }

    pub fn add_to(&mut self, variable: Variable, x: Value) {
        let old = self.b.use_var(variable);
        let new = self.op(Opcode::Iadd, old, x);
        self.b.def_var(variable, new);
    }

    /// Goes to the first block if `a cc b`, where `cc` is read as the spelling says.
    fn branch(&mut self, cc: IntCC, a: Value, b: Value, to: [Block; 2]) {
        let s = self.spelling;
        let cc = if s.is_signed() { cc } else { cc.unsigned() };
        let cc = if s.swapped { cc.swap_args() } else { cc };
        let (cc, [then, otherwise]) = match s.inverted {
            true => (cc.complement(), [to[1], to[0]]),
            false => (cc, to),
        };
        let (a, b) = self.in_order(a, b);
        let test = self.b.ins().icmp(cc, a, b);
        self.b.ins().brif(test, then, &[], otherwise, &[]);
    }

    pub fn when(&mut self, cc: IntCC, a: Value, b: Value, body: impl FnOnce(&mut Self)) {
        let (then, after) = (self.b.create_block(), self.b.create_block());
        self.branch(cc, a, b, [then, after]);
        self.b.switch_to_block(then);
        body(self);
        self.b.ins().jump(after, &[]);
        self.b.switch_to_block(after);
    }

    /// Runs `body` on each number below `n`, which is positive.
    pub fn times(&mut self, n: i64, body: impl FnOnce(&mut Self, Value)) {
        let limit = self.int(self.spelling.counter, n);
        self.repeat(None, limit, Some(n), body);
    }

    /// Runs `body` on each number from 0 to below `n`.
    pub fn below(&mut self, n: Value, body: impl FnOnce(&mut Self, Value)) {
        self.repeat(None, n, None, body);
    }

    /// Runs `body` on each number from `from` to below `to`. The spelling must count up.
    pub fn between(&mut self, from: Value, to: Value, body: impl FnOnce(&mut Self, Value)) {
        self.repeat(Some(from), to, None, body);
    }

    fn repeat(
        &mut self,
        from: Option<Value>,
        n: Value,
        known: Option<i64>,
        body: impl FnOnce(&mut Self, Value),
    ) {
        let (s, ty) = (self.spelling, self.ty(n));
        let zero = self.int(ty, 0);
        let counter = self.variable(if s.down { n } else { from.unwrap_or(zero) });
        let (cc, limit) = match (s.test, s.down, s.inverted, known) {
            (Test::Unequal, true, ..) => (IntCC::NotEqual, zero),
            (Test::Unequal, false, ..) => (IntCC::NotEqual, n),
            (_, true, true, _) => (IntCC::SignedGreaterThanOrEqual, self.int(ty, 1)),
            (_, true, false, _) => (IntCC::SignedGreaterThan, zero),
            (_, false, true, Some(n)) => (IntCC::SignedLessThanOrEqual, self.int(ty, n - 1)),
            (_, false, ..) => (IntCC::SignedLessThan, n),
        };
        let [top, inside, after] = [(); 3].map(|()| self.b.create_block());
        let test = |w: &mut Self| {
            let now = w.b.use_var(counter);
            w.branch(cc, now, limit, [inside, after]);
        };
        self.b.ins().jump(top, &[]);
        self.b.switch_to_block(top);
        if s.at_bottom && known.is_some() {
            self.b.ins().jump(inside, &[]);
        } else {
            test(self);
        }
        self.b.switch_to_block(inside);
        let now = self.b.use_var(counter);
        let next = self.op_int(Opcode::Iadd, now, if s.down { -1 } else { 1 });
        body(self, if s.down { next } else { now });
        self.b.def_var(counter, next);
        if s.at_bottom {
            test(self);
        } else {
            self.b.ins().jump(top, &[]);
        }
        self.b.switch_to_block(after);
    }
}
