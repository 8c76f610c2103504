//! Gives a phi the narrow type that its loop reads it in.
//!
//! ```text
//! m: i32; for i { m = max(sext(m as i16), sext(a[i])) }    =>    m: i16; for i { m = max(m, a[i]) }
//! ```
//!
//! Wasm has no narrow locals, so this is how a `short` accumulator arrives. An unsigned one is
//! masked instead.

use super::nest::Step;
use super::walk::Walk;
use crate::form::{Form, Item, Loop, Node, Phi, Range, each_item};
use cranelift_codegen::ir::{Opcode, Type, types};

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    Ok(narrow(&mut walk.nest.form, &mut walk.nest.body))
}

/// Narrows the phis in `items`, and says whether there were any.
fn narrow(form: &mut Form, items: &mut [Item]) -> bool {
    let mut changed = false;
    for item in items {
        for child in item.children_mut() {
            changed |= narrow(form, child);
        }
        let Item::Loop(l) = item else { continue };
        for i in 0..l.phis.len() {
            if let Some((ty, signed)) = narrow_type(form, l, l.phis[i]) {
                l.phis[i] = narrowed(form, l.phis[i], ty, signed);
                changed = true;
            }
        }
    }
    changed
}

/// The type to which every use cuts `phi`, and whether its next value is one of that type,
/// extended as signed.
fn narrow_type(form: &Form, l: &Loop, phi: Phi) -> Option<(Type, bool)> {
    let fits = |range| form.range(phi.next).within(range);
    // After no pass at all, the high bits of the start would show.
    (l.runs && (fits(Range::signed(16)) || fits(Range::unsigned(16)))).then_some(())?;
    let whole = [Item::Loop(l.clone())];
    let mut is_named = false;
    each_item(&whole, &mut |item| {
        item.each_input(&mut |n| is_named |= n == phi.node)
    });
    let uses = |&node: &Node| {
        form.as_op(node)
            .is_some_and(|op| op.args.contains(&phi.node))
    };
    let users: Vec<Node> = form.inputs(&whole).into_iter().filter(uses).collect();
    let (&[cut], false) = (&users[..], is_named) else {
        return None;
    };
    let (ty, may_be_signed) = match masked(form, cut) {
        Some((_, ty)) => (ty, false),
        None => (
            form.args_of::<1>(cut, Opcode::Ireduce)
                .map(|_| form.ty(cut))?,
            true,
        ),
    };
    let signed = may_be_signed && fits(Range::signed(ty.bits()));
    (signed || fits(Range::unsigned(ty.bits()))).then_some((ty, signed))
}

/// The value whose low byte or half `node` keeps by a mask, and the type of that part.
fn masked(form: &Form, node: Node) -> Option<(Node, Type)> {
    let [x, mask] = form.args_of(node, Opcode::Band)?;
    match form.as_const(mask)? {
        0xff => Some((x, types::I8)),
        0xffff => Some((x, types::I16)),
        _ => None,
    }
}

/// The value of type `ty` that `node` is the `extension` of.
fn unextended(form: &mut Form, node: Node, extension: Opcode, ty: Type) -> Option<Node> {
    match masked(form, node) {
        Some((x, kept)) if kept == ty && extension == Opcode::Uextend => {
            Some(form.resize(x, ty, false))
        }
        _ => form
            .args_of(node, extension)
            .map(|[x]| x)
            .filter(|&x| form.ty(x) == ty),
    }
}

fn narrowed(form: &mut Form, phi: Phi, ty: Type, signed: bool) -> Phi {
    let [node, last] = [phi.node, phi.last].map(|wide| {
        let narrow = form.result(ty, form.varies(wide));
        let extended = form.resize(narrow, form.ty(wide), signed);
        form.define(wide, extended);
        narrow
    });
    Phi {
        node,
        init: form.resize(phi.init, ty, signed),
        next: narrow_extremum(form, phi.next, ty)
            .unwrap_or_else(|| form.resize(phi.next, ty, signed)),
        last,
    }
}

/// The minimum or maximum `node` in the type `ty`, if both operands are extended from that.
fn narrow_extremum(form: &mut Form, node: Node, ty: Type) -> Option<Node> {
    use Opcode::*;
    let op = form
        .as_op(node)
        .filter(|op| matches!(op.opcode, Smin | Smax | Umin | Umax))?
        .clone();
    let mut extended = |extension| {
        unextended(form, op.args[0], extension, ty).zip(unextended(form, op.args[1], extension, ty))
    };
    let (opcode, (a, b)) = match (op.opcode, extended(Uextend)) {
        (Smin | Umin, Some(operands)) => (Umin, operands),
        (_, Some(operands)) => (Umax, operands),
        (opcode, None) => (opcode, extended(Sextend)?),
    };
    Some(form.binary(opcode, a, b))
}
