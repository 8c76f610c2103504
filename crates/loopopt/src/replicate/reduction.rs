//! Finds the phis that only collect values with one associative integer operation.

use crate::form::{Form, Loop, Node, NodeSet, Range, is_word};
use cranelift_codegen::ir::{Opcode, Type};

/// A phi whose next value is `phi opcode operand`, and that nothing else in the loop reads.
#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    pub opcode: Opcode,
    pub operand: Node,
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
    let reduction = |(i, phi): (usize, &crate::form::Phi)| {
        let others = l
            .phis
            .iter()
            .enumerate()
            .any(|(j, other)| i != j && form.uses(other.next, phi.node));
        if others || read.contains(&phi.node) || !is_word(form.ty(phi.node)) {
            return None;
        }
        let (mut nodes, mut chain) = (Vec::new(), NodeSet::new());
        form.reach(phi.next, &mut NodeSet::new(), &mut |n| nodes.push(n));
        nodes.sort_unstable();
        for node in nodes {
            if node == phi.node
                || form
                    .as_op(node)
                    .is_some_and(|op| op.args.iter().any(|&a| chain.contains(a)))
            {
                chain.insert(node);
            }
        }
        let mut found = Chain {
            form,
            phi: phi.node,
            nodes: chain,
            opcode: None,
            budget: 64,
        };
        let operand = found.operand(phi.next)??;
        Some(Reduction {
            opcode: found.opcode?,
            operand,
        })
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

impl Chain<'_> {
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
