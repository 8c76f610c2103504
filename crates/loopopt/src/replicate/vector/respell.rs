//! Rewrites the operations that vectors lack, or do slowly, in those that they have.

use super::Replicator;
use super::divide::quotient;
use super::resize::bits_for;
use crate::form::{Form, Node, Op};
use cranelift_codegen::ir::Opcode::*;

impl Replicator<'_> {
    /// Another node with the value of `op`, if that suits vectors better.
    pub(super) fn respelt(&mut self, op: &Op) -> Option<Node> {
        if op.opcode == Select {
            return masked_operand(self.form, op).map(|other| self.track(other));
        }
        let (x, c) = (*op.args.first()?, self.form.as_const(*op.args.get(1)?)?);
        let other = match op.opcode {
            Rotl => rotated_left(self.form, x, c),
            Rotr => rotated_left(self.form, x, c.wrapping_neg()),
            Urem | Srem => {
                let divide = if op.opcode == Urem { Udiv } else { Sdiv };
                let quotient = self.form.binary(divide, x, op.args[1]);
                let covered = self.form.binary(Imul, quotient, op.args[1]);
                self.form.binary(Isub, x, covered)
            }
            Udiv | Sdiv => {
                let narrowest = self.floor(x);
                quotient(self.form, x, c, op.opcode == Sdiv, narrowest)?
            }
            _ => return None,
        };
        Some(self.track(other))
    }
}

fn rotated_left(form: &mut Form, x: Node, by: i64) -> Node {
    let mask = i64::from(form.ty(x).bits()) - 1;
    let high = form.binary_imm(Ishl, x, by & mask);
    let low = form.binary_imm(Ushr, x, by.wrapping_neg() & mask);
    form.binary(Bor, high, low)
}

/// `c ? x + y : x` as `x + (c ? y : 0)`, which takes one mask where a blend takes three.
fn masked_operand(form: &mut Form, select: &Op) -> Option<Node> {
    [1, 2].into_iter().find_map(|changed| {
        let (plain, op) = (
            select.args[3 - changed],
            form.as_op(select.args[changed])?.clone(),
        );
        let zero = form.int(form.ty(plain), 0);
        (matches!(op.opcode, Iadd | Isub | Bor | Bxor) && op.args[0] == plain && plain != zero)
            .then_some(())?;
        let masked = if changed == 1 {
            form.select(select.args[0], op.args[1], zero)
        } else {
            form.select(select.args[0], zero, op.args[1])
        };
        let other = form.binary(op.opcode, plain, masked);
        let range = form.range(plain).hull(form.range(select.args[changed]));
        (bits_for(form.range(other)) <= bits_for(range)).then_some(other)
    })
}
