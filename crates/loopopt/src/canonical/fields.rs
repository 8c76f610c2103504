//! Finds the variables in stack slots: ranges of bytes that every store writes whole or not at all.

use crate::lift::narrow_access;
use crate::ssa::{SlotUses, Structure};
use crate::{Embedder, Extent};
use cranelift_codegen::ir::{
    Block, Endianness, Function, Inst, Opcode, StackSlot, Type, Value, types,
};
use std::ops::Range;

/// A load or a store of a private slot.
#[derive(Clone)]
pub(super) struct Access {
    pub inst: Inst,
    pub block: Block,
    /// Greater than that of each access that dominates it.
    pub order: usize,
    pub stores: bool,
    /// The type in memory, unless no value can stand for the bytes.
    pub ty: Option<Type>,
    slot: StackSlot,
    /// All that it may touch.
    bytes: Range<i64>,
}

/// A variable.
pub(super) struct Field {
    pub ty: Type,
    /// All its stores, and the loads of just its bytes, in their order.
    pub accesses: Vec<Access>,
    /// Other loads may read its bytes too, so they have to be in memory.
    pub is_shared: bool,
}

/// The variables that loops use.
pub(super) fn fields(
    func: &Function,
    structure: &Structure,
    native: Endianness,
    embedder: &dyn Embedder,
) -> Vec<Field> {
    let in_loop = |block| structure.loops.innermost(block).is_some();
    let mut uses = SlotUses::new(func, &structure.domtree);
    let block_of = |(inst, _)| func.layout.inst_block(inst);
    if !uses.private_accesses().filter_map(block_of).any(in_loop) {
        return Vec::new();
    }
    mark_watched(func, embedder, &mut uses);
    let mut accesses = Vec::new();
    for (order, (inst, at)) in uses.private_accesses().enumerate() {
        let size = i64::from(func.sized_stack_slots[at.slot].size);
        let exact = at.offset.zip(memory_type(func, inst, native));
        let exact = exact.filter(|&(at, ty)| (0..=size - i64::from(ty.bytes())).contains(&at));
        accesses.extend(func.layout.inst_block(inst).map(|block| Access {
            inst,
            block,
            order,
            stores: func.dfg.insts[inst].opcode().can_store(),
            ty: exact.map(|(_, ty)| ty),
            slot: at.slot,
            bytes: exact.map_or(0..size, |(at, ty)| at..at + i64::from(ty.bytes())),
        }));
    }
    // Not every target casts between a vector and an `i128`.
    let place = |a: &Access| {
        (
            a.slot,
            a.bytes.start,
            a.bytes.end,
            a.ty.map(Type::is_vector),
        )
    };
    accesses.sort_by_key(place);

    let mut fields = Vec::new();
    for slot in accesses.chunk_by(|a, b| a.slot == b.slot) {
        let groups = Vec::from_iter(slot.chunk_by(|a, b| place(a) == place(b)));
        let [written, read] = [true, false].map(|stores| overlapped(&groups, stores));
        for (n, group) in groups.into_iter().enumerate().filter(|&(n, _)| !written[n]) {
            // Casts then stand outside loops, unless the loops disagree.
            let typical = group.iter().find(|access| in_loop(access.block));
            fields.extend(typical.and_then(|access| access.ty).map(|ty| Field {
                ty,
                accesses: group.to_vec(),
                is_shared: read[n],
            }));
        }
    }
    fields
}

/// Makes the slots escape that the embedder has an eye on.
fn mark_watched(func: &Function, embedder: &dyn Embedder, uses: &mut SlotUses) {
    let dfg = &func.dfg;
    let is_watched = |&inst: &Inst| {
        embedder.is_volatile(func, inst)
            || dfg.insts[inst].opcode().can_load() && embedder.is_poll(func, inst)
    };
    let accesses = uses.private_accesses().map(|(inst, _)| inst);
    let watched = accesses.filter(is_watched);
    let mut addresses: Vec<Value> = watched
        .filter_map(|inst| dfg.inst_args(inst).last().copied())
        .collect();
    // A guard may load the length of a memory from where the embedder says.
    for block in func.layout.blocks() {
        let results = func.layout.block_insts(block).map(|i| dfg.inst_results(i));
        for &base in results.flatten().chain(dfg.block_params(block)) {
            if dfg.value_type(base) == types::I64
                && let Some(Extent::Loaded { address, .. }) = embedder.extent(func, base)
            {
                addresses.push(address);
            }
        }
    }
    for address in addresses {
        uses.escape(func, address);
    }
}

/// The type that `inst` moves to or from memory, if it does so in the native order, and every
/// target has constants and casts of that type.
fn memory_type(func: &Function, inst: Inst, native: Endianness) -> Option<Type> {
    let data = func.dfg.insts[inst];
    let ty = match data.opcode() {
        Opcode::Load | Opcode::Store => func.dfg.ctrl_typevar(inst),
        opcode => narrow_access(opcode)?.0,
    };
    let is_usual = match ty.lane_type() {
        types::F16 | types::F128 => false,
        _ => ty.is_int() || ty.is_float() || ty.is_vector() && ty.bits() == 128,
    };
    (is_usual && data.memflags_data(&func.dfg)?.endianness(native) == native).then_some(ty)
}

/// For each group, whether another that `stores`, or else loads, shares a byte with it. The groups
/// are sorted by their first bytes.
fn overlapped(groups: &[&[Access]], stores: bool) -> Vec<bool> {
    let counts = |group: &[Access]| group.iter().any(|access| access.stores == stores);
    let mut overlapped = vec![false; groups.len()];
    let (mut end_before, mut start_after) = (i64::MIN, i64::MAX);
    for (group, overlaps) in groups.iter().zip(&mut overlapped) {
        *overlaps = group[0].bytes.start < end_before;
        if counts(group) {
            end_before = end_before.max(group[0].bytes.end);
        }
    }
    for (group, overlaps) in groups.iter().zip(&mut overlapped).rev() {
        *overlaps |= start_after < group[0].bytes.end;
        if counts(group) {
            start_after = group[0].bytes.start;
        }
    }
    overlapped
}
