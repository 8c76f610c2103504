//! Loads whose result is known: from the embedder's read-only data, and from stack slots that are
//! filled with constants and do not escape.

use super::nest::Step;
use super::walk::{Rule, Walk};
use crate::form::{Access, Imm, Item, Node, each_item};
use crate::lift::narrow_access;
use crate::ssa::{SlotUses, constant};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::ir::{Endianness, Function, Inst, InstructionData, StackSlot, Value};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A store of a constant to a fixed place in a slot, or of something else if `bits` is `None`.
struct SlotStore {
    inst: Inst,
    /// All that it may write.
    bytes: Range<i64>,
    /// The highest end of its bytes and those of the stores that are sorted before it.
    reach: i64,
    bits: Option<u64>,
}

/// What a function stores in its stack slots. It is worked out when first asked for.
#[derive(Default)]
pub(crate) struct SlotContents {
    /// Sorted by their first bytes. Has no entry for a slot that escapes.
    stores: Option<FxHashMap<StackSlot, Vec<SlotStore>>>,
}

/// The bits of an integer or float constant.
fn constant_bits(func: &Function, value: Value) -> Option<u64> {
    match func.dfg.insts[func.dfg.value_def(value).inst()?] {
        InstructionData::UnaryIeee32 { imm, .. } => Some(imm.bits().into()),
        InstructionData::UnaryIeee64 { imm, .. } => Some(imm.bits()),
        _ => constant(&func.dfg, value),
    }
}

fn slot_stores(
    func: &Function,
    domtree: &DominatorTree,
    native: Endianness,
) -> FxHashMap<StackSlot, Vec<SlotStore>> {
    let dfg = &func.dfg;
    let mut stores = FxHashMap::<_, Vec<_>>::default();
    for (inst, at) in SlotUses::new(func, domtree).private_accesses() {
        let InstructionData::Store {
            opcode,
            args: [value, _],
            flags,
            ..
        } = dfg.insts[inst]
        else {
            continue;
        };
        let ty = narrow_access(opcode).map_or(dfg.value_type(value), |narrow| narrow.0);
        let little = dfg.mem_flags[flags].endianness(native) == Endianness::Little;
        let bytes = at.offset.map(|at| at..at.saturating_add(ty.bytes().into()));
        stores.entry(at.slot).or_default().push(SlotStore {
            inst,
            reach: i64::MIN,
            bits: constant_bits(func, value).filter(|_| little && bytes.is_some()),
            bytes: bytes.unwrap_or(i64::MIN..i64::MAX),
        });
    }
    for stores in stores.values_mut() {
        stores.sort_by_key(|store| store.bytes.start);
        let mut reach = i64::MIN;
        for store in stores {
            reach = reach.max(store.bytes.end);
            store.reach = reach;
        }
    }
    stores
}

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    let mut fixed = Vec::new();
    each_item(&walk.nest.body, &mut |item| match item {
        Item::Load { access, .. } if walk.nest.form.varies(access.addr) == 0 => fixed.push(*access),
        _ => {}
    });
    let is_any = fixed.iter().any(|load| walk.constant_load(load).is_some());
    walk.run_if(&mut Constants, |_, _| is_any)
}

struct Constants;

impl Rule for Constants {
    fn item(&mut self, walk: &mut Walk, item: &Item) -> Step {
        if let Item::Load { result, access } = item
            && !walk.nest.form.is_hoisted(item)
            && let access = walk.access(self, access)
            && let Some(constant) = walk.constant_load(&access)
        {
            walk.bind(*result, constant);
            walk.changed = true;
            return Ok(());
        }
        walk.item(self, item)
    }
}

impl Walk<'_, '_> {
    /// The constant that `access` loads, if it is known.
    fn constant_load(&mut self, access: &Access) -> Option<Node> {
        let (func, native, form) = (self.cx.func, self.cx.target.endianness, &mut self.nest.form);
        let addr = form
            .affine(access.addr)
            .filter(|addr| addr.is_invariant())?;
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
        let all = self
            .cx
            .slots
            .stores
            .get_or_insert_with(|| slot_stores(func, domtree, native));
        // A byte that one store holds alone is mostly in the last that starts at or before it.
        let all = all.get(&slot)?;
        let (store, before) =
            all[..all.partition_point(|s| s.bytes.start <= offset)].split_last()?;
        (store.bytes.contains(&offset) && before.last().is_none_or(|s| s.reach <= offset))
            .then_some(())?;
        let (block, header) = (
            func.layout.inst_block(store.inst)?,
            self.cx.loops.header(self.nest.inputs.root),
        );
        (block != header && domtree.block_dominates(block, header))
            .then_some((store.bits? >> (8 * (offset - store.bytes.start))) as u8)
    }
}
