//! Whether two nodes are equal but for the order and grouping of their operands.

use crate::form::{Affine, Form, Imm, Node, is_word};
use cranelift_codegen::ir::condcodes::CondCode;
use cranelift_codegen::ir::{Opcode, Type};
use rustc_hash::FxHashMap;

/// The most operands of one sum or product that are regrouped.
const MAX_TERMS: usize = 64;
/// How much deeper than the form's own nodes an equal one can sensibly be.
const EXTRA_DEPTH: u32 = 8;

/// An operand, and whether it is subtracted.
pub(super) type Term<T> = (T, bool);

/// An operation, with the numbers of its operands.
type Computation = (Opcode, Imm, Type, Vec<Term<Node>>);

/// Numbers nodes so that equal numbers mean equal values.
pub(crate) struct Equality {
    /// The depth beyond which a node is not worth building, since it equals no other.
    pub ceiling: u32,
    /// Each node's number, which is the first node that was found to have its value.
    numbers: FxHashMap<Node, Node>,
    shapes: FxHashMap<Computation, Node>,
}

/// The associative and commutative integer operation that `node` is, counting `-` as `+`.
fn family(form: &Form, node: Node) -> Option<Opcode> {
    use Opcode::*;
    let op = form.as_op(node).filter(|_| is_word(form.ty(node)))?;
    match op.opcode {
        Iadd | Isub | Ineg => Some(Iadd),
        Imul | Band | Bor | Bxor | Smin | Smax | Umin | Umax => Some(op.opcode),
        _ => None,
    }
}

/// The operation of `node` and all its operands, if it is associative and commutative.
pub(super) fn terms(form: &Form, node: Node) -> Option<(Opcode, Vec<Term<Node>>)> {
    let opcode = family(form, node)?;
    let (mut terms, mut work) = (Vec::new(), vec![(node, false)]);
    while let Some((node, negated)) = work.pop() {
        match form.as_op(node) {
            Some(op) if family(form, node) == Some(opcode) && form.varies(node) != 0 => {
                let flips = |i| matches!((op.opcode, i), (Opcode::Ineg, 0) | (Opcode::Isub, 1));
                let args = op.args.iter().enumerate().rev();
                work.extend(args.map(|(i, &arg)| (arg, negated != flips(i))));
            }
            _ => terms.push((node, negated)),
        }
        (terms.len() <= MAX_TERMS).then_some(())?;
    }
    Some((opcode, terms))
}

impl Equality {
    pub fn new(form: &Form) -> Equality {
        Equality {
            ceiling: form.depth() + EXTRA_DEPTH,
            numbers: FxHashMap::default(),
            shapes: FxHashMap::default(),
        }
    }

    pub fn holds(&mut self, form: &mut Form, a: Node, b: Node) -> bool {
        a == b || self.number(form, a) == self.number(form, b)
    }

    fn number(&mut self, form: &mut Form, node: Node) -> Node {
        let Some(op) = form.as_op(node).filter(|_| form.varies(node) != 0).cloned() else {
            return node;
        };
        if let Some(&number) = self.numbers.get(&node) {
            return number;
        }
        let regrouped = terms(form, node);
        let commutes = regrouped.is_some() || matches!(op.opcode, Opcode::Fadd | Opcode::Fmul);
        let (opcode, mut operands) =
            regrouped.unwrap_or_else(|| (op.opcode, op.args.iter().map(|&a| (a, false)).collect()));
        if commutes && opcode == Opcode::Iadd {
            add_affines(form, &mut operands);
        }
        for operand in &mut operands {
            operand.0 = self.number(form, operand.0);
        }
        let imm = match op.imm {
            Imm::Int(cc) if !operands.is_sorted() => Imm::Int(cc.swap_args()),
            Imm::Float(cc) if !operands.is_sorted() => Imm::Float(cc.swap_args()),
            imm => imm,
        };
        if commutes || matches!(imm, Imm::Int(_) | Imm::Float(_)) {
            operands.sort_unstable();
        }
        let number = match operands[..] {
            [(only, false)] if commutes => only,
            _ => *self
                .shapes
                .entry((opcode, imm, form.ty(node), operands))
                .or_insert(node),
        };
        self.numbers.insert(node, number);
        number
    }
}

/// Replaces the affine terms of a sum by their total, unless that is zero.
fn add_affines(form: &mut Form, terms: &mut Vec<Term<Node>>) {
    let mut total: Option<Affine> = None;
    terms.retain(|&(node, negated)| {
        let Some(a) = form.affine(node) else {
            return true;
        };
        let a = a.scale(&mut form.exprs, if negated { -1 } else { 1 });
        total = Some(match &total {
            Some(total) => total.add(&mut form.exprs, &a),
            None => a,
        });
        false
    });
    let total = total.map(|total| form.node(total));
    terms.extend(
        total
            .filter(|&total| form.as_const(total) != Some(0))
            .map(|total| (total, false)),
    );
}
