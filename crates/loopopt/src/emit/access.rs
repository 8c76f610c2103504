//! Emits loads and stores, with their Spectre guards.

use super::Emitter;
use crate::form::{Access, Def, Form, Item, Node, Spectre};
use cranelift_codegen::ir::{Inst, InstBuilder, MemFlagsData, Opcode, Value, types};
use rustc_hash::FxHashMap;

/// For each load in `items`, one extension of its result.
pub(super) fn extensions(form: &Form, items: &[Item]) -> FxHashMap<Node, Node> {
    let extension = |node| {
        let [loaded] = form
            .args_of(node, Opcode::Uextend)
            .or(form.args_of(node, Opcode::Sextend))?;
        (*form.def(loaded) == Def::Result && form.ty(node).bits() <= 64).then_some((loaded, node))
    };
    form.inputs(items)
        .into_iter()
        .filter_map(extension)
        .collect()
}

/// The flags of the instruction that makes `access`: only those that are true of any copy, at any
/// width and place. `aligned`, `readonly` and `can_move` are claims about the original's address
/// and operands, and gain a fast loop nothing. The region is that of every byte whose value is used,
/// and an access without a trap code is only made where the original's is, or is known accessible.
fn flags(access: &Access) -> MemFlagsData {
    let flags = MemFlagsData::new()
        .with_alias_region(access.flags.alias_region())
        .with_trap_code(access.flags.trap_code());
    let order = access.flags.explicit_endianness();
    order.map_or(flags, |order| flags.with_endianness(order))
}

impl Emitter<'_> {
    /// Records that `inst` makes `access`.
    fn note(&mut self, inst: Inst, access: &Access) {
        self.locate(inst, access.inst);
        (self.emitted.constant).extend(access.flags.readonly().then_some(inst));
        self.emitted
            .accessible
            .extend((!access.faults).then_some(inst));
    }

    /// `rest` are the items from this one on.
    pub(super) fn load(&mut self, result: Node, access: &Access, rest: &[Item]) {
        let (pointer, offset) = self.address(access, rest);
        let flags = self.pos.func.dfg.mem_flags.insert_unchecked(flags(access));
        let extension = self.extensions.get(&result).copied();
        let opcode = match (
            extension.map(|e| self.form.args_of::<1>(e, Opcode::Sextend).is_some()),
            access.ty,
        ) {
            (Some(false), types::I8) => Opcode::Uload8,
            (Some(true), types::I8) => Opcode::Sload8,
            (Some(false), types::I16) => Opcode::Uload16,
            (Some(true), types::I16) => Opcode::Sload16,
            (Some(false), _) => Opcode::Uload32,
            (Some(true), _) => Opcode::Sload32,
            (None, _) => Opcode::Load,
        };
        let as_integers = self.target.loads_floats_as_integers
            && access.ty.is_vector()
            && access.ty.lane_type().is_float();
        let ty = extension.map_or(
            if as_integers {
                access.ty.as_int()
            } else {
                access.ty
            },
            |e| self.form.ty(e),
        );
        let (inst, dfg) = self
            .pos
            .ins()
            .Load(opcode, ty, flags, offset.into(), pointer);
        let mut value = dfg.first_result(inst);
        self.note(inst, access);
        if let Some(extension) = extension {
            self.bind(extension, value);
            value = self.pos.ins().ireduce(access.ty, value);
        } else if as_integers {
            value = self
                .pos
                .ins()
                .bitcast(access.ty, MemFlagsData::new(), value);
        }
        self.bind(result, value);
    }

    pub(super) fn store(&mut self, value: Node, access: &Access, rest: &[Item]) {
        let value = self.value(value);
        let (pointer, offset) = self.address(access, rest);
        let inst = self.pos.ins().store(flags(access), value, pointer, offset);
        self.note(inst, access);
    }

    fn address(&mut self, access: &Access, rest: &[Item]) -> (Value, i32) {
        if let Some(own) = access.spectre {
            return self.guarded_address(own, access, rest);
        }
        let Def::Affine(addr) = self.form.def(access.addr).clone() else {
            return (self.value(access.addr), 0);
        };
        let (base, offset) = self.split_offset(&addr);
        // Cranelift's interpreter misreads a negative offset, and the back ends fold the sum anyway.
        if offset < 0 {
            (self.value(access.addr), 0)
        } else {
            (self.affine_value(base), offset)
        }
    }

    /// One guard serves all the accesses of a pass that lie within a page after it. It may be that
    /// of any access in `rest`, so all of theirs must be known to pass.
    fn guarded_address(&mut self, own: Spectre, access: &Access, rest: &[Item]) -> (Value, i32) {
        let emitted = self.guards.iter().find_map(|(guard, pointer)| {
            guard.lead(self.form, &own)?;
            Some((*pointer, guard.offset(self.form, access)?))
        });
        if let Some((pointer, offset)) = emitted {
            return (pointer, offset as i32);
        }
        let later = rest.iter().filter_map(|item| item.access()?.spectre);
        let leading = later
            .chain([own])
            .filter_map(|guard| Some((guard.lead(self.form, &own)?, guard)));
        let mut leading = Vec::from_iter(leading);
        leading.sort_by_key(|found| found.0);
        let mut guards = leading.into_iter().rev().map(|found| found.1);
        let lowest = guards.find_map(|guard| Some((guard, guard.offset(self.form, access)?)));
        let (guard, offset) = lowest.expect("an access is within reach of its own guard");
        let [index, bound, base] =
            [guard.index, guard.bound, guard.base].map(|node| self.value(node));
        let outside = self.pos.ins().icmp(guard.cc, index, bound);
        let scaled = self.times(index, guard.scale);
        let (inside, null) = (
            self.pos.ins().iadd(base, scaled),
            self.pos.ins().iconst(types::I64, 0),
        );
        let pointer = self.pos.ins().select_spectre_guard(outside, null, inside);
        self.guards.push((guard, pointer));
        (pointer, offset as i32)
    }
}
