//! Conversions of floats to integers that the branch around them keeps from trapping.
//!
//! Wasm's conversions trap and C's do not, so LLVM writes `|x| < 2^31 ? trunc(x) : INT_MIN`.

use super::nest::Step;
use super::walk::{Rule, Walk};
use crate::form::{Form, Imm, Item, Node};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{Opcode, Type};

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    walk.run_if(&mut Convert, |_, item| conversion(item).is_some())
}

/// Whether `item` converts to a signed integer, its operand and its result, if it is a conversion.
fn conversion(item: &Item) -> Option<(bool, Node, Node)> {
    match *item {
        Item::Trap { ref op, result, .. }
            if matches!(op.opcode, Opcode::FcvtToSint | Opcode::FcvtToUint) =>
        {
            Some((op.opcode == Opcode::FcvtToSint, op.args[0], result?))
        }
        _ => None,
    }
}

pub(super) struct Convert;

impl Rule for Convert {
    fn item(&mut self, walk: &mut Walk, item: &Item) -> Step {
        if let Some((signed, x, result)) = conversion(item)
            && let x = walk.node(self, x)
            && let Some(safe) = walk.convert(signed, x, walk.nest.form.ty(result))
        {
            walk.bind(result, safe);
            walk.changed = true;
            return Ok(());
        }
        walk.item(self, item)
    }
}

impl Walk<'_, '_> {
    /// A node for converting `x` to `ty` that cannot trap, if the original's cannot here.
    fn convert(&mut self, signed: bool, x: Node, ty: Type) -> Option<Node> {
        let mut tests = Vec::new();
        for &(mut cond, mut outcome) in &self.enclosing {
            let form = &self.nest.form;
            if let Some((cc @ (IntCC::Equal | IntCC::NotEqual), a, b)) = form.comparison(cond)
                && form.as_const(b) == Some(0)
            {
                (cond, outcome) = (a, outcome == (cc == IntCC::NotEqual));
            }
            let holding = form
                .conjuncts(cond, outcome)
                .into_iter()
                .filter(|test| test.1);
            tests.extend(holding.filter_map(|test| against_constant(form, test.0)));
        }
        let form = &mut self.nest.form;
        let limit = 2f64.powi(ty.bits() as i32 - i32::from(signed));
        let is_below = |&(cc, value, bound): &(FloatCC, Node, f64)| {
            let is_magnitude = form.args_of(value, Opcode::Fabs) == Some([x]);
            cc == FloatCC::LessThan && bound <= limit && (is_magnitude || !signed && value == x)
        };
        let is_positive = |&(cc, value, bound): &(FloatCC, Node, f64)| {
            cc == FloatCC::GreaterThanOrEqual && value == x && bound >= 0.0
        };
        let fits = tests.iter().any(is_below) && (signed || tests.iter().any(is_positive));
        let opcode = if signed {
            Opcode::FcvtToSintSat
        } else {
            Opcode::FcvtToUintSat
        };
        (fits && matches!(ty.bits(), 32 | 64)).then(|| form.apply(opcode, ty, &[x]))
    }
}

/// The parts of `node`, if it compares a float with a constant.
fn against_constant(form: &Form, node: Node) -> Option<(FloatCC, Node, f64)> {
    let op = form.as_op(node)?;
    let Imm::Float(cc) = op.imm else { return None };
    Some((cc, op.args[0], form.as_float(op.args[1])?))
}
