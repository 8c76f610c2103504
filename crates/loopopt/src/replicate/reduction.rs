//! Finds the phis that only collect values with one associative integer operation.

use crate::form::{Form, Loop, Node, NodeSet, Op, Phi, Range, is_word};
use cranelift_codegen::ir::{Opcode, Type};

/// The most operations between a phi and its next value, with shared ones counted at each use.
const MAX_STEPS: u32 = 64;

/// A phi whose next value is `phi * factor` combined with `operand` by `opcode`.
#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    pub opcode: Opcode,
    pub operand: Node,
    /// Other than 1 only in a sum, which is then a polynomial, as many hashes are.
    pub factor: i64,
    /// The loop reads the values on the way, so that this is a scan.
    pub is_read: bool,
}

impl Reduction {
    /// What a value is multiplied by in `iterations`.
    pub fn weight(&self, iterations: u32) -> i64 {
        self.factor.wrapping_pow(iterations)
    }
}

/// The value that `opcode` ignores.
pub(super) fn identity(opcode: Opcode, ty: Type) -> i64 {
    match opcode {
        Opcode::Imul => 1,
        Opcode::Band | Opcode::Umin => -1,
        Opcode::Smin => Range::of(ty).hi as i64,
        Opcode::Smax => Range::of(ty).lo as i64,
        _ => 0,
    }
}

/// For each phi of `l`, how it is a reduction.
pub(crate) fn reductions(form: &mut Form, l: &Loop) -> Vec<Option<Reduction>> {
    if l.phis.is_empty() {
        return Vec::new();
    }
    let read = form.inputs(&l.body);
    let reduction = |(i, phi): (usize, &Phi)| {
        if !is_word(form.ty(phi.node)) {
            return None;
        }
        let feeds = |(j, other): (usize, &Phi)| i != j && form.uses(other.next, phi.node);
        let is_read = read.contains(&phi.node) || l.phis.iter().enumerate().any(feeds);
        Chain::of(form, phi).reduction(phi.next, is_read)
    };
    l.phis.iter().enumerate().map(reduction).collect()
}

/// The nodes between a phi and its next value.
struct Chain<'a> {
    form: &'a mut Form,
    phi: Node,
    nodes: NodeSet,
    opcode: Option<Opcode>,
    budget: u32,
}

impl<'a> Chain<'a> {
    fn of(form: &'a mut Form, phi: &Phi) -> Chain<'a> {
        let (mut below, mut nodes) = (Vec::new(), NodeSet::default());
        form.reach(phi.next, &mut NodeSet::default(), &mut |n| below.push(n));
        below.sort_unstable();
        for node in below {
            let continues = |op: &Op| op.args.iter().any(|&arg| nodes.contains(arg));
            if node == phi.node || form.as_op(node).is_some_and(continues) {
                nodes.insert(node);
            }
        }
        Chain {
            form,
            phi: phi.node,
            nodes,
            opcode: None,
            budget: MAX_STEPS,
        }
    }

    fn reduction(mut self, next: Node, is_read: bool) -> Option<Reduction> {
        let (opcode, factor, operand) = match self.operand(next).flatten() {
            Some(operand) => (self.opcode?, 1, operand),
            None if is_read => return None,
            None => {
                self.budget = MAX_STEPS;
                let (factor, operand) = self.linear(next)?;
                (Opcode::Iadd, factor, operand)
            }
        };
        Some(Reduction {
            opcode,
            operand,
            factor,
            is_read,
        })
    }

    /// `node` as a constant multiple of the phi plus a value that does not depend on it.
    fn linear(&mut self, node: Node) -> Option<(i64, Node)> {
        let ty = self.form.ty(node);
        if node == self.phi {
            return Some((1, self.form.int(ty, 0)));
        } else if !self.nodes.contains(node) {
            return Some((0, node));
        }
        self.budget = self.budget.checked_sub(1)?;
        let op = self
            .form
            .as_op(node)
            .filter(|op| op.args.len() == 2 && is_word(ty))?
            .clone();
        let by = self.form.as_const(op.args[1]);
        let scale = match op.opcode {
            Opcode::Imul => by?,
            Opcode::Ishl => 1 << (by? as u32 & (ty.bits() - 1)),
            Opcode::Iadd | Opcode::Isub => {
                let (a, b) = (self.linear(op.args[0])?, self.linear(op.args[1])?);
                let factor = if op.opcode == Opcode::Iadd {
                    a.0.wrapping_add(b.0)
                } else {
                    a.0.wrapping_sub(b.0)
                };
                return Some((factor, self.form.binary(op.opcode, a.1, b.1)));
            }
            _ => return None,
        };
        let (factor, rest) = self.linear(op.args[0])?;
        Some((
            factor.wrapping_mul(scale),
            self.form.binary_imm(Opcode::Imul, rest, scale),
        ))
    }

    /// What `node` combines with the phi: `Some(None)` if nothing, `None` if it is no such node.
    fn operand(&mut self, node: Node) -> Option<Option<Node>> {
        use Opcode::*;
        if node == self.phi {
            return Some(None);
        }
        self.budget = self.budget.checked_sub(1)?;
        let (op, ty) = (self.form.as_op(node)?.clone(), self.form.ty(node));
        let chained = |i: usize| self.nodes.contains(op.args[i]);
        let (opcode, inner, other) = match op.opcode {
            Select if !chained(0) && chained(1) && chained(2) => {
                let (a, b) = (self.operand(op.args[1])?, self.operand(op.args[2])?);
                let nothing = self.form.int(ty, identity(self.opcode?, ty));
                return Some(Some(self.form.select(
                    op.args[0],
                    a.unwrap_or(nothing),
                    b.unwrap_or(nothing),
                )));
            }
            Isub if chained(0) && !chained(1) => {
                (Iadd, op.args[0], self.form.apply(Ineg, ty, &[op.args[1]]))
            }
            Iadd | Imul | Band | Bor | Bxor | Smin | Smax | Umin | Umax
                if chained(0) != chained(1) =>
            {
                let inner = usize::from(chained(1));
                (op.opcode, op.args[inner], op.args[1 - inner])
            }
            _ => return None,
        };
        (*self.opcode.get_or_insert(opcode) == opcode).then_some(())?;
        Some(Some(self.operand(inner)?.map_or(other, |so_far| {
            self.form.binary(opcode, so_far, other)
        })))
    }
}
