//! Has the guard show that an access stays in a stack slot, or in a memory that the embedder knows.

use super::walk::Walk;
use crate::Extent;
use crate::form::{Access, Affine, Args, Def, Imm, Item, Node, Range};
use crate::lift::pure;
use cranelift_codegen::ir::{Inst, MemFlagsData, Opcode, StackSlot, Value, types};
use smallvec::SmallVec;

/// The most instructions inside the nest from which a value that the embedder names is computed.
const MAX_DEPTH: u32 = 4;

impl Walk<'_, '_> {
    /// Makes the guard test that `access` is accessible on every iteration, if it can, and
    /// gives the stack slot that it then lies in. Addresses carry no provenance, so nothing else
    /// shows that. The embedder's memories are tried only if `is_wanted`.
    pub(super) fn require_accessible(
        &mut self,
        &Access { inst, addr, ty, .. }: &Access,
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
        let (form, guard) = (&mut self.nest.form, &mut self.nest.proof.guard);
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
                let length = self.invariant_value(length, false, MAX_DEPTH)?;
                Some(self.nest.form.resize(length, types::I64, false))
            }
            Extent::Loaded {
                address,
                offset,
                flags,
                at_most,
            } => {
                let address = self.invariant_value(address, true, MAX_DEPTH)?;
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
        let order = |flags: MemFlagsData| flags.endianness(self.cx.target.endianness);
        let is_length =
            |load: &Access| (load.addr, load.ty, order(load.flags)) == (addr, ty, order(flags));
        let loaded = self
            .nest
            .invariants
            .iter()
            .find(|(_, load)| is_length(load));
        let result = loaded.map_or_else(|| self.nest.form.result(ty, 0), |loaded| loaded.0);
        let access = Access {
            id: Access::LENGTH,
            inst,
            addr,
            ty,
            flags,
            faults: false,
            speculable: true,
            anywhere: true,
            slot: None,
            spectre: None,
        };
        self.nest
            .invariants
            .extend(loaded.is_none().then_some((result, access)));
        if !self.loaded.iter().any(|&(node, _)| node == result) {
            self.push(Item::Load { result, access });
        }
        result
    }

    /// The invariant loads on the way here that stand for every run of their instruction, each with
    /// its value in the original, and whether the guard has that value from its start.
    fn loads(&self) -> impl Iterator<Item = (Node, Value, bool)> {
        let own = self
            .loaded
            .iter()
            .rev()
            .filter(|(_, load)| load.id < Access::COPY);
        own.map(|(node, load)| {
            (
                *node,
                self.cx.func.dfg.first_result(load.inst),
                load.is_safe_anywhere() && load.flags.readonly(),
            )
        })
    }

    /// The value of the original that the leaf `node` stands for.
    fn original_value(&self, node: Node) -> Option<Value> {
        match *self.nest.form.def(node) {
            Def::Outer(value) => Some(value),
            Def::Op(_) => Some(
                self.nest
                    .inputs
                    .known
                    .iter()
                    .find(|known| known.0 == node)?
                    .1,
            ),
            _ => Some(self.loads().find(|load| load.0 == node)?.1),
        }
    }

    /// The node for a value that the embedder names, if it is an invariant integer at hand. The guard
    /// loads from one that `is_address` at once, so that must not be stale.
    fn invariant_value(&mut self, value: Value, is_address: bool, depth: u32) -> Option<Node> {
        let dfg = &self.cx.func.dfg;
        // An earlier stage may have removed a value that only the embedder names.
        let value =
            Some(dfg.resolve_aliases(value)).filter(|&value| dfg.value_is_attached(value))?;
        let node = if self.nest.inputs.may_name(self.cx, value) {
            self.nest.inputs.node(self.cx, &mut self.nest.form, value)
        } else if let Some((node, _, is_safe)) = self.loads().find(|load| load.1 == value) {
            (is_safe || !is_address).then_some(node)?
        } else {
            let inst = dfg
                .value_def(value)
                .inst()
                .filter(|&inst| dfg.inst_results(inst) == [value])?;
            let args = dfg.inst_args(inst).iter();
            let args: Option<Args> = args
                .map(|&arg| self.invariant_value(arg, is_address, depth.checked_sub(1)?))
                .collect();
            pure(dfg, &mut self.nest.form, inst, 0, &args?)?
        };
        let is_invariant = self
            .nest
            .form
            .affine(node)
            .is_some_and(|a| a.is_invariant());
        (is_invariant && self.nest.form.ty(node) == dfg.value_type(value)).then_some(node)
    }
}
