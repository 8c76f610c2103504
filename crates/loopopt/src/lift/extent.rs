//! Has the guard show that an access stays in a stack slot, or in a memory that the embedder knows.

use super::Lifter;
use crate::Extent;
use crate::form::{Access, Affine, Def, Imm, Item, Node, Range};
use cranelift_codegen::ir::{Inst, MemFlagsData, Opcode, StackSlot, Type, Value, types};
use smallvec::SmallVec;

impl Lifter<'_, '_> {
    /// Makes the guard test that a `ty` at `addr` is accessible on every iteration, if it can, and
    /// gives the stack slot that it then lies in. Addresses carry no provenance, so nothing else
    /// shows that. The embedder's memories are tried only if `is_wanted`.
    pub(super) fn require_accessible(
        &mut self,
        inst: Inst,
        addr: Node,
        ty: Type,
        is_wanted: bool,
    ) -> Option<Option<StackSlot>> {
        (is_wanted || self.nest.form.has_slots()).then_some(())?;
        let address = self.nest.form.affine(addr)?;
        let form = &self.nest.form;
        let bases: SmallVec<[_; 4]> = form
            .exprs
            .terms(address.base)
            .filter(|term| term.0 == 1)
            .filter_map(|term| Some((term.1, form.symbol_node(term.1)?)))
            .collect();
        let (base, slot, length) = bases.into_iter().find_map(|(base, node)| {
            let slot = match self.nest.form.as_op(node).map(|op| op.imm) {
                Some(Imm::Slot(slot)) => Some(slot),
                _ => is_wanted.then_some(None)?,
            };
            Some((base, slot, self.length(inst, node, slot)?))
        })?;
        let (form, guard) = (&mut self.nest.form, &mut self.nest.guard);
        let index = address.sub(&mut form.exprs, &Affine::invariant(base));
        let length = form.affine(length)?;
        let mark = guard.mark();
        let margin = guard.widen(form, &index, false).and_then(|index| {
            let room = guard
                .widen(form, &length, false)?
                .sub(&mut form.exprs, &index);
            Some(room.offset(&mut form.exprs, -i64::from(ty.bytes())))
        });
        match margin.filter(|margin| guard.range(form, margin.base).hi >= 0) {
            Some(margin) => guard.require(form, margin),
            None => {
                guard.rollback(mark);
                return None;
            }
        }
        Some(slot)
    }

    /// How many bytes are accessible from `base` on, as an `i64`. It is the address of any `slot`.
    fn length(&mut self, inst: Inst, base: Node, slot: Option<StackSlot>) -> Option<Node> {
        let func = self.cx.func;
        let extent = match slot {
            Some(slot) => Extent::Bytes(func.sized_stack_slots[slot].size.into()),
            None => self.cx.embedder.extent(func, self.original_value(base)?)?,
        };
        match extent {
            Extent::Bytes(bytes) => Some(self.nest.form.int(types::I64, bytes.min(1 << 48) as i64)),
            Extent::Value(length) => {
                let length = self.invariant_value(length)?;
                Some(self.nest.form.resize(length, types::I64, false))
            }
            Extent::Loaded {
                address,
                offset,
                flags,
                at_most,
            } => {
                let address = self.invariant_value(address)?;
                let addr = self
                    .nest
                    .form
                    .binary_imm(Opcode::Iadd, address, offset.into());
                let result = self.load_length(inst, addr, func.dfg.mem_flags[flags]);
                if at_most <= i64::MAX as u64 {
                    self.nest.form.narrow(result, Range::new(0, at_most));
                }
                Some(result)
            }
        }
    }

    /// The `i64` at `addr`, which the guard loads once.
    fn load_length(&mut self, inst: Inst, addr: Node, flags: MemFlagsData) -> Node {
        let ty = types::I64;
        let mut loaded = self.lengths.iter().chain(&self.nest.hoisted);
        let order = |flags: MemFlagsData| flags.endianness(self.cx.target.endianness);
        let is_length =
            |load: &Access| (load.addr, load.ty, order(load.flags)) == (addr, ty, order(flags));
        if let Some(&(result, _)) = loaded.find(|(_, load)| is_length(load)) {
            return result;
        }
        let result = self.nest.form.result(ty, 0);
        let access = Access {
            id: 0,
            inst,
            addr,
            ty,
            flags,
            faults: false,
            speculable: true,
            slot: None,
            spectre: None,
        };
        self.nest.guard.hoist(Item::Load { result, access });
        self.lengths.push((result, access));
        result
    }

    /// The value of the original that the leaf `node` stands for.
    fn original_value(&self, node: Node) -> Option<Value> {
        let dfg = &self.cx.func.dfg;
        match *self.nest.form.def(node) {
            Def::Outer(value) => Some(value),
            Def::Op(_) => self.nest.known.iter().find(|k| k.0 == node).map(|k| k.1),
            _ => self
                .nest
                .hoisted
                .iter()
                .find(|h| h.0 == node)
                .map(|h| dfg.first_result(h.1.inst)),
        }
    }

    /// The node for a value that the embedder names, if it is an invariant integer at hand.
    fn invariant_value(&mut self, value: Value) -> Option<Node> {
        let value = self.cx.func.dfg.resolve_aliases(value);
        // An earlier stage may have removed a value that only the embedder names.
        self.cx.func.dfg.value_is_attached(value).then_some(())?;
        let node = (self.may_name(value) || self.values.contains_key(&value))
            .then(|| self.value(value))?;
        self.nest
            .form
            .affine(node)
            .filter(Affine::is_invariant)
            .map(|_| node)
    }
}
