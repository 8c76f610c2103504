//! Lifts loads and stores, with their addresses and Spectre guards.

use super::Lifter;
use crate::form::{Access, Item, Node, Spectre};
use crate::{Reason, Transform};
use clif_scev::Kind;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Inst, Opcode, Type, types};

/// The type in memory of an extending load or a truncating store, and whether it is signed.
pub(crate) fn narrow_access(opcode: Opcode) -> Option<(Type, bool)> {
    use Opcode::*;
    let ty = match opcode {
        Uload8 | Sload8 | Istore8 => types::I8,
        Uload16 | Sload16 | Istore16 => types::I16,
        Uload32 | Sload32 | Istore32 => types::I32,
        _ => return None,
    };
    Some((ty, matches!(opcode, Sload8 | Sload16 | Sload32)))
}

impl Lifter<'_, '_> {
    pub(super) fn store(
        &mut self,
        inst: Inst,
        args: &[Node],
        items: &mut Vec<Item>,
    ) -> Result<(), Reason> {
        let narrow = narrow_access(self.cx.func.dfg.insts[inst].opcode());
        let value = narrow.map_or(args[0], |(ty, _)| self.nest.form.resize(args[0], ty, false));
        let access = self.access(inst, args[1], self.nest.form.ty(value))?;
        self.pin_overwritten(&access)?;
        items.push(Item::Store { value, access });

        self.stores.push(access);
        self.certain &= !access.faults;
        Ok(())
    }

    pub(super) fn load(
        &mut self,
        inst: Inst,
        addr: Node,
        items: &mut Vec<Item>,
    ) -> Result<Node, Reason> {
        let dfg = &self.cx.func.dfg;
        let (opcode, ty) = (
            dfg.insts[inst].opcode(),
            dfg.value_type(dfg.first_result(inst)),
        );
        let (loaded, signed) = match narrow_access(opcode) {
            Some(narrow) => narrow,
            None if opcode == Opcode::Load => (ty, false),
            None => return Err(self.blame(inst)),
        };
        let access = self.access(inst, addr, loaded)?;
        self.nest.reenters |= self.cx.embedder.is_poll(self.cx.func, inst);
        let result = match self.constant_load(&access) {
            Some(constant) => constant,
            None => match self.hoist(access)? {
                Some(hoisted) => hoisted,
                None => {
                    let result = self.nest.form.result(loaded, self.open);
                    items.push(Item::Load { result, access });

                    self.certain &= !access.faults;
                    result
                }
            },
        };
        Ok(if loaded == ty {
            result
        } else {
            self.nest.form.resize(result, ty, signed)
        })
    }

    fn access(&mut self, inst: Inst, pointer: Node, ty: Type) -> Result<Access, Reason> {
        let (func, embedder) = (self.cx.func, self.cx.embedder);
        // CLIF has no such flag, so Cranelift would merge the copies that a fast loop makes.
        if embedder.is_volatile(func, inst) {
            return Err(Reason::Volatile(inst));
        }
        let data = func.dfg.insts[inst];
        let flags = data
            .memflags_data(&func.dfg)
            .ok_or_else(|| self.blame(inst))?;
        let offset = data.load_store_offset().unwrap_or(0).into();
        let (pointer, spectre) = self
            .see_through_spectre(pointer, offset, ty)
            .ok_or_else(|| self.blame(inst))?;
        let addr = self.nest.form.binary_imm(Opcode::Iadd, pointer, offset);
        let faults = !flags.notrap() && !embedder.never_faults(func, inst);
        let is_wanted = faults || !self.certain;
        let within = self.require_accessible(inst, addr, ty, is_wanted);
        let speculable = within.is_some();
        self.accesses += 1;

        Ok(Access {
            id: self.accesses - 1,
            inst,
            addr,
            ty,
            flags,
            faults: faults && !speculable,
            speculable,
            slot: within.flatten(),
            spectre,
        })
    }

    /// The pointer behind a Spectre guard that the loop's guard can prove to pass. `None` if the
    /// fast loop could not tie the condition to the address.
    fn see_through_spectre(
        &mut self,
        pointer: Node,
        offset: i64,
        ty: Type,
    ) -> Option<(Node, Option<Spectre>)> {
        let form = &mut self.nest.form;
        let Some([cond, a, b]) = form.args_of(pointer, Opcode::SelectSpectreGuard) else {
            return Some((pointer, None));
        };
        let null_if = form.as_const(a) == Some(0);
        let (null, inner) = if null_if { (a, b) } else { (b, a) };
        let Some(address) = form.affine(inner) else {
            return Some((pointer, None));
        };
        if address.is_invariant() && form.comparison(form.condition(cond)).is_none() {
            return Some((pointer, None));
        }
        (form.as_const(null) == Some(0)
            && (0..=Spectre::REACH - i64::from(ty.bytes())).contains(&offset))
        .then_some(())?;
        let cond = form.condition(cond);
        let (cc, index, bound) = match self.affine_comparison(cond, null_if)? {
            (cc @ (IntCC::UnsignedGreaterThan | IntCC::UnsignedGreaterThanOrEqual), a, b) => {
                (cc, a, b)
            }
            (cc @ (IntCC::UnsignedLessThan | IntCC::UnsignedLessThanOrEqual), a, b) => {
                (cc.swap_args(), b, a)
            }
            _ => return None,
        };
        bound.is_invariant().then_some(())?;
        let (form, guard) = (&mut self.nest.form, &mut self.nest.guard);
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
        Some((
            inner,
            Some(Spectre {
                cc,
                index,
                bound,
                base,
                scale,
            }),
        ))
    }
}
