//! The last stage: keeps Cranelift from doing to the output what it could not do to the input.
//!
//! Cranelift moves, merges, deletes and folds accesses by how they are spelt. An equal function can
//! therefore compile to code that means something else. Each file here answers one such liberty,
//! for the whole function and whichever stage has changed it.

mod folding;
mod movable;
mod place;
mod polls;
mod regions;
mod stores;

use crate::Embedder;
use crate::ssa::Structure;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    Endianness, Function, Inst, InstBuilder, InstructionData, MemFlags, MemFlagsData, types,
};
use folding::Consumers;
pub(crate) use movable::Anchors;
use polls::Separators;

/// A function holds fewer than 2^16 distinct flags, and the pass derives up to eight from each.
const MAX_FLAGS: u32 = 7000;

/// Whether the table of flags of `func` has room for all that the pass may derive from them.
pub(crate) fn has_room_for_flags(func: &Function) -> bool {
    !func.dfg.mem_flags.is_valid(MemFlags::from_u32(MAX_FLAGS))
}

/// What Cranelift could do to the function as it was passed in.
pub(crate) struct Baseline {
    pub anchors: Anchors,
    consumers: Consumers,
    separators: Separators,
}

/// What the fast loops know of accesses that their flags do not say.
#[derive(Default)]
pub(crate) struct Emitted {
    /// New accesses whose bytes are accessible, though they have a trap code.
    pub accessible: EntitySet<Inst>,
    /// The original's loads that a guard makes too.
    pub hoisted: EntitySet<Inst>,
}

impl Baseline {
    pub fn new(func: &Function, structure: &Structure, embedder: &dyn Embedder) -> Baseline {
        Baseline {
            anchors: Anchors::new(func, structure, embedder),
            consumers: Consumers::new(func, &structure.domtree),
            separators: Separators::new(func, structure.loops.all_blocks()),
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
        let accesses = accesses(func);
        let may_fault = |access: &&Access| {
            !access.flags.notrap()
                && !emitted.accessible.contains(access.inst)
                && !embedder.never_faults(func, access.inst)
        };
        let mut faulting = EntitySet::new();
        faulting.extend(accesses.iter().filter(may_fault).map(|access| access.inst));
        self.consumers
            .isolate_loads(func, &accesses, &faulting, &emitted.hoisted);
        self.anchors.pin(func);
        stores::keep_traps(func, &accesses, &faulting, native);
        regions::order_stores(func, &accesses);
        self.separators.keep_apart(func, &accesses, embedder);
    }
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
}
