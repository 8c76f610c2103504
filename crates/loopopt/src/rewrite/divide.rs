//! Division by an invariant, without a division in the loop.
//!
//! The guard computes `m = ⌊(2^64 - 1) / d⌋`. For `x` and `d` below 2^32, `⌊m (x + 1) / 2^64⌋` is
//! the quotient, and the low half of `(m + 1) x` is the fraction whose product with `d` has the
//! remainder in its high half (Lemire, Kaser and Kurz, "Faster remainder by direct computation").
//! When `x` is affine so is that fraction: it is a counter that wraps by itself. For any other
//! `x`, `⌊m x / 2^64⌋` is the quotient or one less.

use super::nest::Step;
use super::walk::{Rule, Walk};
use crate::Transform;
use crate::form::{Form, Item, Node, Why, is_word};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, types};

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    walk.run_if(&mut Divide, |_, item| division(item).is_some())
}

/// The opcode, the operands and the result of `item`, if it is a division.
fn division(item: &Item) -> Option<(Opcode, [Node; 2], Node)> {
    use Opcode::*;
    match *item {
        Item::Trap { ref op, result, .. } if matches!(op.opcode, Udiv | Sdiv | Urem | Srem) => {
            Some((op.opcode, [op.args[0], op.args[1]], result?))
        }
        _ => None,
    }
}

pub(super) struct Divide;

impl Rule for Divide {
    fn item(&mut self, walk: &mut Walk, item: &Item) -> Step {
        if let Some((opcode, args, result)) = division(item)
            && let [x, d] = args.map(|arg| walk.node(self, arg))
            && let Some(quotient) = walk.divide(opcode, x, d)
        {
            walk.assume(Why::Division);
            walk.bind(result, quotient);
            return Ok(());
        }
        walk.item(self, item)
    }
}

impl Walk<'_, '_> {
    /// A node for `x opcode d` that cannot trap, if the guard can see to that.
    fn divide(&mut self, opcode: Opcode, x: Node, d: Node) -> Option<Node> {
        let form = &mut self.nest.form;
        let ty = form.ty(x);
        let signed = matches!(opcode, Opcode::Sdiv | Opcode::Srem);
        let invariant = form.varies(x) == 0;
        let transform = if invariant {
            Transform::Hoist
        } else {
            Transform::Divide
        };
        match form.as_const(d) {
            Some(_) => return None,
            None if !is_word(ty) || form.varies(d) != 0 || !self.cx.config.allows(transform) => {
                return None;
            }
            None if !invariant && (self.options.unroll_root || self.options.peel.is_some()) => {
                return None;
            }
            None => self.nest.transforms.insert(transform),
        }
        // The divisor is forced safe too, so that the division may stand anywhere.
        let (safe, one) = (form.compare_imm(IntCC::NotEqual, d, 0), form.int(ty, 1));
        self.nest.proof.guard.test(safe, true);
        let nonzero = form.binary(Opcode::Umax, d, one);
        if signed {
            let safe = form.compare_imm(IntCC::NotEqual, d, -1);
            self.nest.proof.guard.test(safe, true);
            if invariant {
                let d = form.select(safe, nonzero, one);
                return Some(form.binary(opcode, x, d));
            }
        } else if invariant {
            return Some(form.binary(opcode, x, nonzero));
        }
        let wants_quotient = matches!(opcode, Opcode::Udiv | Opcode::Sdiv);
        let result = match self.small_index(x, d, signed) {
            Some((x, d)) => unsigned(&mut self.nest.form, x, d, true, wants_quotient),
            None => self.by_magnitudes(x, d, signed, wants_quotient),
        };
        Some(self.nest.form.resize(result, ty, false))
    }

    /// `x` and `d` in 64 bits, if `x` is an index and the guard can put both in `0..2^32`.
    fn small_index(&mut self, x: Node, d: Node, signed: bool) -> Option<(Node, Node)> {
        let (form, guard) = (&mut self.nest.form, &mut self.nest.proof.guard);
        let index = form.affine(x).filter(|_| form.ty(x).bits() >= 32)?;
        let small = |e| (0..=1 << 16).contains(&form.exprs.constant_term(e));
        let ascends = index
            .strides
            .iter()
            .all(|s| form.exprs.as_const(s.1).is_some() && small(s.1));
        (ascends && small(index.base)).then_some(())?;
        let mut widen = |node| {
            let narrow = form.affine(node)?;
            let wide = guard.widen(form, &narrow, false)?;
            let most = if signed {
                i32::MAX.into()
            } else {
                u32::MAX.into()
            };
            let room = wide
                .scale(&mut form.exprs, -1)
                .offset(&mut form.exprs, most);
            guard.require(form, room);
            Some(form.node(wide))
        };
        Some((widen(x)?, widen(d)?))
    }

    fn by_magnitudes(&mut self, x: Node, d: Node, signed: bool, wants_quotient: bool) -> Node {
        let form = &mut self.nest.form;
        let small = form.ty(x) != types::I64;
        let (x, d) = (
            form.resize(x, types::I64, signed),
            form.resize(d, types::I64, signed),
        );
        if !signed {
            return unsigned(form, x, d, small, wants_quotient);
        }
        let [x_sign, d_sign] = [x, d].map(|v| form.binary_imm(Opcode::Sshr, v, 63));
        let (x, d) = (negate_if(form, x, x_sign), negate_if(form, d, d_sign));
        let magnitude = unsigned(form, x, d, small, wants_quotient);
        let sign = if wants_quotient {
            form.binary(Opcode::Bxor, x_sign, d_sign)
        } else {
            x_sign
        };
        negate_if(form, magnitude, sign)
    }
}

/// `-x` if `sign` is all ones, `x` if it is zero.
fn negate_if(form: &mut Form, x: Node, sign: Node) -> Node {
    let flipped = form.binary(Opcode::Bxor, x, sign);
    form.binary(Opcode::Isub, flipped, sign)
}

/// The quotient or the remainder of two `i64`s. `small` says that both are below 2^32.
fn unsigned(form: &mut Form, x: Node, d: Node, small: bool, wants_quotient: bool) -> Node {
    let (ones, nonzero) = (
        form.int(types::I64, -1),
        form.binary_imm(Opcode::Umax, d, 1),
    );
    let m = form.binary(Opcode::Udiv, ones, nonzero);
    if small && wants_quotient {
        let next = form.binary_imm(Opcode::Iadd, x, 1);
        return form.binary(Opcode::Umulhi, m, next);
    } else if small {
        let above = form.binary_imm(Opcode::Iadd, m, 1);
        let fraction = form.binary(Opcode::Imul, x, above);
        return form.binary(Opcode::Umulhi, fraction, d);
    }
    let estimate = form.binary(Opcode::Umulhi, m, x);
    let covered = form.binary(Opcode::Imul, estimate, d);
    let rest = form.binary(Opcode::Isub, x, covered);
    if wants_quotient {
        let short = form.compare(IntCC::UnsignedGreaterThanOrEqual, rest, d);
        let short = form.resize(short, types::I64, false);
        form.binary(Opcode::Iadd, estimate, short)
    } else {
        let less = form.binary(Opcode::Isub, rest, d);
        form.binary(Opcode::Umin, rest, less)
    }
}
