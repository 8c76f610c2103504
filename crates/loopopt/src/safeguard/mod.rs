//! The last stage: keeps Cranelift from doing to the output what it could not do to the input.
//!
//! Cranelift moves, merges, deletes and folds accesses by how they are spelt. An equal function can
//! therefore compile to code that means something else. Each file here answers one such liberty,
//! for the whole function and whichever stage has changed it.

mod effects;
mod folding;
mod movable;
mod place;
mod polls;
mod regions;
mod stores;

use crate::Embedder;
use crate::ssa::Structure;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{
    Endianness, Function, Inst, InstBuilder, InstructionData, MemFlags, MemFlagsData, Opcode,
    TrapCode, Value, types,
};
use effects::Effects;
use folding::Folds;
pub(crate) use movable::Anchors;
use rustc_hash::FxHashSet;
use std::hash::Hash;

/// A function holds fewer than 2^16 distinct flags, and the pass derives up to eight from each.
const MAX_FLAGS: u32 = 7000;

/// Whether the table of flags of `func` has room for all that the pass may derive from them.
pub(crate) fn has_room_for_flags(func: &Function) -> bool {
    !func.dfg.mem_flags.is_valid(MemFlags::from_u32(MAX_FLAGS))
}

/// The function as it was passed in, and what Cranelift could do to it.
pub(crate) struct Baseline {
    pub input: Function,
    pub anchors: Anchors,
    effects: Effects,
}

/// What the fast loops know of accesses that their flags do not say.
#[derive(Default)]
pub(crate) struct Emitted {
    /// New accesses whose bytes are accessible, though they have a trap code.
    pub accessible: EntitySet<Inst>,
    /// New loads that use only bytes which never change, though they are not `readonly`.
    pub constant: EntitySet<Inst>,
    /// New values that have to be computed where they stand.
    pub pinned: Vec<Value>,
}

impl Baseline {
    pub fn new(func: &Function, structure: &Structure, embedder: &dyn Embedder) -> Baseline {
        Baseline {
            anchors: Anchors::new(func, structure, embedder),
            effects: Effects::new(func, structure.loops.all_blocks()),
            input: func.clone(),
        }
    }

    /// Runs the stage on `func`, which has changed. Nothing may clean the result: some of what is
    /// added here is dead code. `native` is the target's byte order, if that is known.
    pub fn safeguard(
        &self,
        func: &mut Function,
        embedder: &dyn Embedder,
        emitted: &Emitted,
        native: Option<Endianness>,
    ) {
        folding::pin_values(func, &emitted.pinned);
        let accesses = accesses(func);
        let may_fault = |access: &&Access| {
            !access.flags.notrap()
                && !emitted.accessible.contains(access.inst)
                && !embedder.never_faults(func, access.inst)
        };
        let mut faulting = EntitySet::new();
        faulting.extend(accesses.iter().filter(may_fault).map(|access| access.inst));
        let is_new = |inst: Inst| inst.index() >= self.input.dfg.num_insts();
        let mut located = EntitySet::new();
        located.extend(
            faulting
                .iter()
                .filter(|&inst| !func.srcloc(inst).is_default()),
        );
        let is_any_gone = self.effects.is_any_gone(func);
        if is_any_gone {
            self.effects.keep_traps(func);
        }

        // A load that is pinned no longer floats between a load and its user.
        let is_pinned = self.anchors.pin(func);
        let is_stripped = regions::order_stores(func, &accesses, &emitted.constant);
        // A store that has lost its region matches the loads of every region.
        let accesses = match is_stripped {
            true => self::accesses(func),
            false => accesses,
        };
        let is_exposed = |func: &Function, store| {
            located.contains(store) || func.dfg.insts[store].alias_region(&func.dfg).is_none()
        };
        let is_loose = |store| match is_new(store) {
            true => located.contains(store),
            false => is_any_gone || is_stripped,
        };
        let kept = stores::keep_overwritten(func, &accesses, is_exposed, is_loose);
        let loads = accesses
            .iter()
            .filter(|a| !a.is_store && located.contains(a.inst));
        let loads = Vec::from_iter(loads.map(|load| load.inst));
        if !loads.is_empty() {
            let folds = (!is_pinned).then(|| Folds::new(&self.input));
            folds
                .unwrap_or_default()
                .keep_locations(func, &loads, &kept, is_new);
        }

        stores::keep_idempotent(func, &accesses, &faulting, native);
        polls::keep_apart(func, &accesses, is_any_gone, embedder);
    }
}

/// The keys that come more than once.
fn repeated<K: Copy + Eq + Hash>(keys: impl Iterator<Item = K>) -> FxHashSet<K> {
    let mut seen = FxHashSet::default();
    keys.filter(|&key| !seen.insert(key)).collect()
}

/// A load or a store, as the stage found it.
struct Access {
    inst: Inst,
    is_store: bool,
    flags: MemFlagsData,
}

/// The loads and stores of `func`, in the order of its layout.
fn accesses(func: &Function) -> Vec<Access> {
    let insts = (func.layout.blocks()).flat_map(|block| func.layout.block_insts(block));
    let access = |inst| {
        let (flags, is_store) = match func.dfg.insts[inst] {
            InstructionData::Load { flags, .. } => (flags, false),
            InstructionData::Store { flags, .. } => (flags, true),
            _ => return None,
        };
        Some(Access {
            inst,
            is_store,
            flags: func.dfg.mem_flags[flags],
        })
    };
    insts.filter_map(access).collect()
}

/// Replaces the flags of the load or store `inst` by what `change` makes of them.
fn change_flags(
    func: &mut Function,
    inst: Inst,
    change: impl FnOnce(MemFlagsData) -> MemFlagsData,
) {
    let dfg = &mut func.stencil.dfg;
    if let InstructionData::Load { flags, .. } | InstructionData::Store { flags, .. } =
        &mut dfg.insts[inst]
    {
        *flags = dfg
            .mem_flags
            .insert_unchecked(change(dfg.mem_flags[*flags]));
    }
}

/// `flags` with this byte order, or with none stated, and without `can_move`. Cranelift can clear
/// neither.
fn respelt(flags: MemFlagsData, order: Option<Endianness>) -> MemFlagsData {
    let mut new = MemFlagsData::new()
        .with_alias_region(flags.alias_region())
        .with_trap_code(flags.trap_code());
    order
        .into_iter()
        .for_each(|order| new.set_endianness(order));
    if flags.readonly() {
        new.set_readonly();
    }
    if flags.aligned() {
        new.set_aligned();
    }
    new
}

/// Makes Cranelift take all memory to be read just before `inst`, at no cost in machine code: its
/// alias analysis sees a check, and its e-graph then finds that it cannot fail.
fn insert_observer(func: &mut Function, inst: Inst) {
    let mut pos = FuncCursor::new(func).at_inst(inst);
    let zero = pos.ins().iconst(types::I8, 0);
    pos.ins().trapnz(zero, TrapCode::INTEGER_OVERFLOW);
}

/// Makes Cranelift forget what memory holds just before `inst`, at no cost in machine code: its
/// alias analysis sees a fence on a branch that is never taken, and its e-graph then drops both.
/// This takes time for the rest of the block, so callers go backwards.
fn insert_barrier(func: &mut Function, inst: Inst) {
    let block = (func.layout.inst_block(inst)).expect("an access is in the layout");
    let (never, rest) = (func.dfg.make_block(), func.dfg.make_block());
    let mut pos = FuncCursor::new(func).at_inst(inst);
    let zero = pos.ins().iconst(types::I8, 0);
    pos.func.layout.split_block(rest, inst);
    pos.func.layout.insert_block(never, rest);
    pos.func.layout.set_cold(never);
    if pos.func.layout.is_cold(block) {
        pos.func.layout.set_cold(rest);
    }
    pos.goto_bottom(block);
    pos.ins().brif(zero, never, &[], rest, &[]);
    pos.goto_bottom(never);
    pos.ins().fence();
    pos.ins().jump(rest, &[]);
    // Cranelift would fold a block that only traps into the branch, which has no location.
    let last = func.layout.last_inst(rest);
    if let Some(trap) = last.filter(|&last| func.dfg.insts[last].opcode() == Opcode::Trap) {
        insert_observer(func, trap);
    }
}
