//! Emits nodes.

use super::Emitter;
use crate::form::{Def, Imm, Node, Op, checked_arithmetic};
use clif_scev::{Expr, Kind};
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{Inst, Opcode, Type, Value, types};
use smallvec::{SmallVec, smallvec};

impl Emitter<'_> {
    pub(super) fn bind(&mut self, node: Node, value: Value) {
        self.values[node] = value.into();
        self.bound.push(node);
    }

    /// Notes that the function has `node` in `value` already.
    pub(super) fn reuse(&mut self, node: Node, value: Value) {
        if self.values[node].is_none() && self.form.as_const(node).is_none() {
            self.bind(node, value);
            if let Def::Affine(a) = self.form.def(node) {
                let e = a.base;
                self.expander.know(&mut self.form.exprs, e, value);
            }
        }
    }

    pub(super) fn value(&mut self, root: Node) -> Value {
        let mut stack: SmallVec<[Node; 16]> = smallvec![root];
        while let Some(&node) = stack.last() {
            if self.values[node].is_some() {
                stack.pop();
                continue;
            }
            let value = match self.form.def(node).clone() {
                Def::Outer(value) => value,
                Def::Start(index) => self.starts[index],
                Def::Affine(a) => self.affine(&a),
                Def::Op(op) => {
                    if let Some(&arg) = op.args.iter().find(|&&arg| self.values[arg].is_none()) {
                        stack.push(arg);
                        continue;
                    }
                    self.operation(&op, self.form.ty(node))
                }
                Def::Result => unreachable!("{node} is used where its item does not dominate"),
            };
            self.bind(node, value);
        }
        self.values[root].unwrap()
    }

    fn operation(&mut self, op: &Op, ty: Type) -> Value {
        if op.opcode == Opcode::Nop {
            return self.value(op.args[0]);
        }
        let inst = self.instruction(op, Some(ty));
        self.note_sum(op, inst);
        let nth = if let Imm::Nth(n) = op.imm { n } else { 0 };
        self.pos.func.dfg.inst_results(inst)[usize::from(nth)]
    }

    /// An instruction that tests for overflow gives the sum too.
    pub(super) fn note_sum(&mut self, op: &Op, inst: Inst) {
        if let Some((plain, _)) = checked_arithmetic(op.opcode) {
            let sum = self.form.apply(plain, self.form.ty(op.args[0]), &op.args);
            if self.values[sum].is_none() && self.form.as_op(sum).is_some() {
                self.bind(sum, self.pos.func.dfg.first_result(inst));
            }
        }
    }

    /// Emits `op`, whose result has type `ty`.
    pub(super) fn instruction(&mut self, op: &Op, ty: Option<Type>) -> Inst {
        let args: SmallVec<[Value; 3]> = op.args.iter().map(|&arg| self.value(arg)).collect();
        let dfg = &mut self.pos.func.dfg;
        let data = op.data(dfg, &args);
        let operand = data
            .typevar_operand(&dfg.value_lists)
            .filter(|_| op.opcode.constraints().use_typevar_operand());
        let controlling = operand
            .map(|operand| dfg.value_type(operand))
            .or(ty)
            .unwrap_or(types::INVALID);
        let inst = dfg.make_inst(data);
        dfg.make_inst_results(inst, controlling);
        self.pos.insert_inst(inst);
        inst
    }

    /// Gives `made` the source location of the original's `inst`.
    pub(super) fn locate(&mut self, made: Inst, inst: Inst) {
        let srcloc = self.pos.func.srcloc(inst);
        if !srcloc.is_default() {
            self.pos.func.set_srcloc(made, srcloc);
        }
    }

    /// The invariant `e`, through the expander.
    pub(super) fn expand(&mut self, e: Expr) -> Value {
        if let Some(value) = self.expander.lookup(e) {
            return value;
        }
        let mut symbols: SmallVec<[(Expr, Node); 8]> = SmallVec::new();
        self.form
            .each_symbol(e, &mut |symbol, node| symbols.push((symbol, node)));
        for (symbol, node) in symbols {
            // A count that turned out to be one of the function's values has that value's products.
            if let Some([count]) = self.form.args_of(node, Opcode::Nop)
                && let Def::Affine(a) = self.form.def(count).clone()
                && a.is_invariant()
                && !matches!(
                    self.form.exprs.kind(a.base),
                    Kind::Sum { .. } | Kind::Product(_)
                )
                && let Some(plain) = self.form.exprs.replace(e, symbol, a.base)
            {
                return self.expand(plain);
            } else if self.expander.lookup(symbol).is_none() {
                let value = self.value(node);
                self.expander.know(&mut self.form.exprs, symbol, value);
            }
        }
        self.expander.expand(&mut self.form.exprs, &mut self.pos, e)
    }
}
