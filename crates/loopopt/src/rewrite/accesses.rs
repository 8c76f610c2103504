//! Sees through the Spectre guards of accesses, and assumes that their bytes are accessible.

use super::nest::Step;
use super::walk::{Rule, Walk};
use crate::Transform;
use crate::form::{Access, Affine, Def, Form, Item, Node, Spectre, Why};
use clif_scev::Kind;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Opcode, types};

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    walk.run(&mut Accesses)
}

pub(super) struct Accesses;

impl Rule for Accesses {
    fn item(&mut self, walk: &mut Walk, item: &Item) -> Step {
        let mut changed = item.access().map(|_| item.clone());
        let Some(Item::Load { access, .. } | Item::Store { access, .. }) = &mut changed else {
            return walk.item(self, item);
        };
        walk.see_through_spectre(access)
            .ok_or_else(|| walk.cx.blame(access.inst))?;
        walk.assume(Why::Check);
        let is_wanted = access.faults || !walk.is_certain() && !access.anywhere;
        if !access.speculable
            && let Some(slot) = walk.require_accessible(access, is_wanted)
        {
            (access.faults, access.speculable, access.slot) = (false, true, slot);
            walk.assume(Why::Access);
            walk.changed = true;
        }
        changed.into_iter().for_each(|item| walk.push(item));
        Ok(())
    }
}

impl Walk<'_, '_> {
    /// Gives `access` the pointer behind its Spectre guard, if that can be assumed to pass. `None`
    /// if the fast loop could not tie the condition to the address.
    fn see_through_spectre(&mut self, access: &mut Access) -> Option<()> {
        let form = &mut self.nest.form;
        let (pointer, offset) = split_offset(form, access.addr);
        let Some([cond, a, b]) = form.args_of(pointer, Opcode::SelectSpectreGuard) else {
            return Some(());
        };
        let null_if = form.as_const(a) == Some(0);
        let (null, inner) = if null_if { (a, b) } else { (b, a) };
        let Some(address) = form.affine(inner) else {
            return Some(());
        };
        if address.is_invariant() && form.comparison(form.condition(cond)).is_none() {
            return Some(());
        }
        (form.as_const(null) == Some(0)
            && (0..=Spectre::REACH - i64::from(access.ty.bytes())).contains(&offset))
        .then_some(())?;
        let cond = form.condition(cond);
        let (cc, index, bound) = match form.affine_comparison(cond, null_if)? {
            (cc @ (IntCC::UnsignedGreaterThan | IntCC::UnsignedGreaterThanOrEqual), a, b) => {
                (cc, a, b)
            }
            (cc @ (IntCC::UnsignedLessThan | IntCC::UnsignedLessThanOrEqual), a, b) => {
                (cc.swap_args(), b, a)
            }
            _ => return None,
        };
        bound.is_invariant().then_some(())?;
        let (form, guard) = (&mut self.nest.form, &mut self.nest.proof.guard);
        let margin = guard.margin(form, cc.complement(), &index, &bound)?;
        guard.require(form, margin);
        let index = guard.widen(form, &index, false)?;
        let x = &mut form.exprs;
        let bound = x.zext(bound.base, types::I64);
        let (scale, base) = [1, 2, 4, 8, 16].into_iter().find_map(|scale| {
            let scaled = index.scale(x, scale);
            let base = address.sub(x, &scaled);
            // An extension left in the base would be a part of the index that nothing checks.
            let clean = x
                .terms(base.base)
                .all(|(_, term)| !matches!(x.kind(term), Kind::Zext(_) | Kind::Sext(_)));
            (base.is_invariant() && clean).then_some((scale, base))
        })?;
        let removes = self.cx.config.allows(Transform::RemoveChecks);
        self.nest
            .transforms
            .extend(removes.then_some(Transform::RemoveChecks));
        let (index, bound, base) = (form.node(index), form.invariant(bound), form.node(base));
        access.addr = form.binary_imm(Opcode::Iadd, inner, offset);
        access.spectre = Some(Spectre {
            cc,
            index,
            bound,
            base,
            scale,
        });
        Some(())
    }
}

/// `addr` as a pointer and a constant.
fn split_offset(form: &mut Form, addr: Node) -> (Node, i64) {
    if let Some([pointer, offset]) = form.args_of(addr, Opcode::Iadd)
        && let Some(offset) = form.as_const(offset)
    {
        return (pointer, offset);
    }
    match *form.def(addr) {
        Def::Affine(Affine { base, .. }) if form.varies(addr) == 0 => {
            let (pointer, offset) = form.exprs.split_constant(base);
            (form.symbol_node(pointer).unwrap_or(addr), offset)
        }
        _ => (addr, 0),
    }
}
