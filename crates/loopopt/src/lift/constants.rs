//! Loads whose result is known: from the embedder's read-only data, and from stack slots that are
//! filled with constants and do not escape.

use super::Lifter;
use crate::form::{Access, Imm, Node};
use cranelift_codegen::ir::{
    Endianness, Function, Inst, InstructionData, Opcode, StackSlot, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// A store of a constant to a fixed place in a slot, or of something else if `bits` is `None`.
struct SlotStore {
    inst: Inst,
    offset: i64,
    len: i64,
    bits: Option<u64>,
}

/// What a function stores in its stack slots. It is worked out when first asked for.
#[derive(Default)]
pub(crate) struct SlotContents {
    /// Has no entry for a slot that escapes or that is written at an unknown offset.
    stores: Option<FxHashMap<StackSlot, Vec<SlotStore>>>,
}

fn constant_bits(func: &Function, value: Value) -> Option<u64> {
    match func.dfg.insts[func.dfg.value_def(value).inst()?] {
        InstructionData::UnaryImm { imm, .. } => Some(imm.bits() as u64),
        InstructionData::UnaryIeee32 { imm, .. } => Some(imm.bits().into()),
        InstructionData::UnaryIeee64 { imm, .. } => Some(imm.bits()),
        _ => None,
    }
}

/// Follows each slot's address through additions, in `order`, where definitions come before uses.
fn slot_stores(
    func: &Function,
    order: impl Iterator<Item = Inst>,
    native: Endianness,
) -> FxHashMap<StackSlot, Vec<SlotStore>> {
    let dfg = &func.dfg;
    let mut pointers: FxHashMap<Value, (StackSlot, Option<i64>)> = FxHashMap::default();
    let (mut stores, mut spoilt) = (FxHashMap::<_, Vec<_>>::default(), FxHashSet::default());
    for inst in order {
        let data = dfg.insts[inst];
        let pointer = |value| pointers.get(&dfg.resolve_aliases(value)).copied();
        spoilt.extend(
            dfg.user_stack_map_entries(inst)
                .into_iter()
                .flatten()
                .map(|entry| entry.slot),
        );
        let derived = match data {
            InstructionData::StackAddr {
                stack_slot, offset, ..
            } => Some((stack_slot, Some(offset.into()))),
            InstructionData::Load { .. } => None,
            InstructionData::Binary {
                opcode: Opcode::Iadd,
                args: [a, b],
            } if pointer(a).is_some() != pointer(b).is_some() => {
                let (base, distance) = if pointer(a).is_some() { (a, b) } else { (b, a) };
                let distance = constant_bits(func, distance);
                pointer(base).map(|(slot, offset)| {
                    (
                        slot,
                        offset
                            .zip(distance)
                            .and_then(|(o, d)| o.checked_add(d as i64)),
                    )
                })
            }
            InstructionData::Store {
                opcode,
                args: [value, addr],
                flags,
                offset,
            } if pointer(value).is_none() => {
                match pointer(addr) {
                    Some((slot, Some(at))) => {
                        let len = super::memory::narrow_access(opcode)
                            .map_or(dfg.value_type(value), |narrow| narrow.0)
                            .bytes()
                            .into();
                        let little = dfg.mem_flags[flags].endianness(native) == Endianness::Little;
                        let bits = constant_bits(func, value).filter(|_| little);
                        stores.entry(slot).or_default().push(SlotStore {
                            inst,
                            offset: at.saturating_add(offset.into()),
                            len,
                            bits,
                        });
                    }
                    Some((slot, None)) => drop(spoilt.insert(slot)),
                    None => {}
                }
                None
            }
            _ => {
                spoilt.extend(dfg.inst_values(inst).filter_map(pointer).map(|p| p.0));
                None
            }
        };
        pointers.extend(derived.map(|pointer| (dfg.first_result(inst), pointer)));
    }
    stores.retain(|slot, _| !spoilt.contains(slot));
    stores
}

impl Lifter<'_, '_> {
    /// The constant that `access` loads, if it is known.
    pub(super) fn constant_load(&mut self, access: &Access) -> Option<Node> {
        let (func, native, form) = (self.cx.func, self.cx.target.endianness, &mut self.nest.form);
        let addr = form
            .affine(access.addr)
            .filter(|addr| addr.is_invariant() && !access.volatile)?;
        let (base, offset) = form.exprs.split_constant(addr.base);
        let (start, len) = (usize::try_from(offset).ok()?, access.ty.bytes() as usize);
        let mut bytes = match form.as_op(form.symbol_node(base)?)?.imm {
            Imm::Global(symbol) => self
                .cx
                .embedder
                .constant_data(func, symbol)?
                .get(start..)?
                .get(..len)?
                .to_vec(),
            Imm::Slot(slot) => (offset..offset.checked_add(len as i64)?)
                .map(|at| self.slot_byte(slot, at))
                .collect::<Option<_>>()?,
            _ => return None,
        };
        if access.flags.endianness(native) == Endianness::Big {
            (!access.ty.is_vector()).then_some(())?;
            bytes.reverse();
        }
        let bits = bytes
            .iter()
            .rev()
            .fold(0, |bits, &byte| bits << 8 | u128::from(byte));
        self.nest.form.constant(access.ty, bits)
    }

    /// The byte at `offset` in `slot`, if its one store is of a constant and comes before the nest.
    fn slot_byte(&mut self, slot: StackSlot, offset: i64) -> Option<u8> {
        let (func, domtree, native) = (
            self.cx.func,
            self.cx.scev.domtree(),
            self.cx.target.endianness,
        );
        let all = self.cx.slots.stores.get_or_insert_with(|| {
            slot_stores(
                func,
                domtree
                    .cfg_rpo()
                    .flat_map(|&block| func.layout.block_insts(block)),
                native,
            )
        });
        let mut stores = all
            .get(&slot)?
            .iter()
            .filter(|s| s.offset <= offset && offset < s.offset.saturating_add(s.len));
        let store = stores.next().filter(|_| stores.next().is_none())?;
        let (block, header) = (
            func.layout.inst_block(store.inst)?,
            self.cx.loops.header(self.root),
        );
        (block != header && domtree.block_dominates(block, header))
            .then_some((store.bits? >> (8 * (offset - store.offset))) as u8)
    }
}
