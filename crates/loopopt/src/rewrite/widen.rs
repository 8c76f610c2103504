//! Makes affines of the extensions, masks and shifts of an index, assuming that it does not wrap.

use super::nest::{Nest, Step};
use super::walk::{Nodes, Rule, Walk};
use crate::form::{Affine, Def, Node, Why};
use cranelift_codegen::ir::{Opcode, types};

/// An index with a larger stride is a hash, which is meant to wrap.
const MAX_INDEX_STRIDE: u64 = 1 << 20;
/// The original runs all that follows the wrap of a masked index, so that has to be rare.
const MIN_PERIOD: i64 = 1 << 20;
/// The guard's arithmetic is exact on smaller masks.
const MAX_MASK: i64 = 1 << 48;

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    walk.run(&mut Widen)
}

pub(super) struct Widen;

impl Rule for Widen {
    const NODES: Nodes = Nodes::Varying;

    fn node(&mut self, walk: &mut Walk, node: Node) -> Node {
        use Opcode::*;
        let (nest, may_assume) = (&mut *walk.nest, !walk.options.keeps_checks);
        let is_index =
            |&arg: &Node| matches!(nest.form.def(arg), Def::Affine(a) if !a.is_invariant());
        let Some(op) = nest
            .form
            .as_op(node)
            .filter(|op| op.args.iter().any(is_index))
            .cloned()
        else {
            return node;
        };
        let wide = match op.opcode {
            Band if may_assume => nest.mask_index(&op.args),
            Ushr | Sshr => nest.shift_index(&op.args, op.opcode == Sshr),
            Uextend | Sextend if may_assume && nest.form.ty(node) == types::I64 => {
                nest.extend_index(op.args[0], op.opcode == Sextend)
            }
            _ => None,
        };
        walk.assume(Why::Index);
        wide.unwrap_or(node)
    }
}

impl Nest {
    /// The extension of a 32-bit index, as a 64-bit recurrence.
    fn extend_index(&mut self, index: Node, signed: bool) -> Option<Node> {
        let form = &mut self.form;
        let narrow = form
            .affine(index)
            .filter(|_| form.ty(index) == types::I32)?;
        let mut steps = narrow.strides.iter().map(|s| form.exprs.constant_term(s.1));
        steps
            .all(|step| step.unsigned_abs() <= MAX_INDEX_STRIDE)
            .then_some(())?;
        let wide = self.proof.guard.widen(form, &narrow, signed)?;
        Some(form.node(wide))
    }

    /// The low bits of an index, as a recurrence, if they take very long to come round.
    fn mask_index(&mut self, args: &[Node]) -> Option<Node> {
        let (form, guard) = (&mut self.form, &mut self.proof.guard);
        let (mask, index) = (0..2).find_map(|i| Some((form.as_const(args[i])?, args[1 - i])))?;
        let is_low_bits = (MIN_PERIOD..MAX_MASK).contains(&mask) && mask & (mask + 1) == 0;
        let narrow = form
            .affine(index)
            .filter(|a| is_low_bits && !a.is_invariant())?;
        let start = form.invariant(narrow.base);
        let start = form.binary_imm(Opcode::Band, start, mask);
        let start = form.resize(start, types::I64, false);
        let mut wide = form.affine(start)?;
        let (ty, x) = (form.ty(index), &mut form.exprs);
        for &(level, stride) in &narrow.strides {
            let step = x
                .as_const(stride)
                .filter(|s| s.unsigned_abs() <= (mask / MIN_PERIOD) as u64)?;
            let step = x.constant(types::I64, step);
            wide = wide.with_stride(x, level, step);
        }
        let (room, masked) = (
            wide.subtracted_from(x, mask),
            wide.map(x, |x, e| x.trunc(e, ty)),
        );
        guard.require(form, room);
        guard.require(form, wide);
        Some(form.node(masked))
    }

    /// An index shifted right, as a recurrence, if each of its strides loses only zeros.
    fn shift_index(&mut self, args: &[Node], signed: bool) -> Option<Node> {
        let (form, guard) = (&mut self.form, &mut self.proof.guard);
        let ty = form.ty(args[0]);
        let index = form
            .affine(args[0])
            .filter(|a| !a.is_invariant() && ty.bits() >= 32)?;
        let by = form.as_const(args[1])? & i64::from(ty.bits() - 1);
        let exact = |e| {
            form.exprs.as_const(e).is_some_and(|c| {
                c.unsigned_abs() <= MAX_INDEX_STRIDE && i64::from(c.trailing_zeros()) >= by
            })
        };
        index.strides.iter().all(|s| exact(s.1)).then_some(())?;
        let wide = guard.widen(form, &index, signed)?;
        let base = form.invariant(wide.base);
        let base = form.binary_imm(Opcode::Sshr, base, by);
        let (base, x) = (form.affine(base)?.base, &mut form.exprs);
        let strides = wide
            .map(x, |x, e| x.constant(types::I64, x.constant_term(e) >> by))
            .strides;
        let shifted = Affine { base, strides }.map(x, |x, e| x.trunc(e, ty));
        Some(form.node(shifted))
    }
}
