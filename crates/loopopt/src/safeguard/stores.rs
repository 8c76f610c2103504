//! Keeps the stores that may fault.
//!
//! Cranelift deletes a store of the value that was loaded from its place, though the place may be
//! read-only. It also deletes a store that the next one overwrites, which then gets the fault.
//! Whether it finds them depends on all that its e-graph can fold, so every candidate is kept.

use super::place::{Field, is_same_place, locate};
use super::{Access, change_flags, insert_barrier, respelt};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    AliasRegion, DataFlowGraph, Endianness, Function, Inst, InstBuilder, MemFlagsData, Opcode,
    TrapCode, types,
};
use rustc_hash::FxHashMap;

/// The byte orders that the loads of some field and region state: none, little and big.
type Spellings = [bool; 3];

fn spelling(order: Option<Endianness>) -> usize {
    order.map_or(0, |order| 1 + usize::from(order == Endianness::Big))
}

/// The spellings of a function's loads.
#[derive(Default)]
struct Loads {
    by_region: FxHashMap<(Field, Option<AliasRegion>), Spellings>,
    all: FxHashMap<Field, Spellings>,
}

impl Loads {
    fn new(dfg: &DataFlowGraph, accesses: &[Access]) -> Loads {
        let mut loads = Loads::default();
        for &Access { inst, flags, .. } in accesses {
            if dfg.insts[inst].opcode() == Opcode::Load {
                let (field, order) = (locate(dfg, inst).1, spelling(flags.explicit_endianness()));
                loads
                    .by_region
                    .entry((field, flags.alias_region()))
                    .or_default()[order] = true;
                loads.all.entry(field).or_default()[order] = true;
            }
        }
        loads
    }

    /// Whether a load with this byte order may read what a store to `field` in `region` writes.
    fn has(&self, field: Field, region: Option<AliasRegion>, order: Option<Endianness>) -> bool {
        let found = match region {
            None => [self.all.get(&field), None],
            Some(_) => [region, None].map(|region| self.by_region.get(&(field, region))),
        };
        found.into_iter().flatten().any(|s| s[spelling(order)])
    }
}

pub(super) fn keep_traps(
    func: &mut Function,
    accesses: &[Access],
    faulting: &EntitySet<Inst>,
    native: Option<Endianness>,
) {
    let mut loads = None;
    for (
        at,
        &Access {
            inst,
            flags,
            is_store,
        },
    ) in accesses.iter().enumerate().rev()
    {
        if !is_store || !faulting.contains(inst) {
            continue;
        }
        let later = &accesses[at + 1..];
        keep_overwritten(func, inst, later);
        let loads = loads.get_or_insert_with(|| Loads::new(&func.dfg, accesses));
        let field = locate(&func.dfg, inst).1;
        let matches = |order| loads.has(field, flags.alias_region(), order);
        if func.dfg.insts[inst].opcode() != Opcode::Store || !matches(flags.explicit_endianness()) {
            continue;
        }
        match other_spelling(flags, native).filter(|&order| !matches(order)) {
            Some(order) => respell(func, inst, later, order),
            None => insert_barrier(func, inst),
        }
    }
}

/// The native byte order can be stated or left out, and Cranelift never matches the two.
fn other_spelling(flags: MemFlagsData, native: Option<Endianness>) -> Option<Option<Endianness>> {
    match flags.explicit_endianness() {
        None => native.map(Some),
        order => (order == native).then_some(None),
    }
}

/// Gives `order` to `store`, and to the loads just after it, so that they still get its value.
/// A store that matches one of those cannot fault.
fn respell(func: &mut Function, store: Inst, later: &[Access], order: Option<Endianness>) {
    let before = func.dfg.insts[store].memflags_data(&func.dfg);
    let before = before.and_then(MemFlagsData::explicit_endianness);
    let (block, place) = (func.layout.inst_block(store), locate(&func.dfg, store));
    let readers = later.iter().take_while(|access| !access.is_store);
    for &Access { inst, flags, .. } in readers {
        if func.layout.inst_block(inst) != block {
            break;
        } else if flags.explicit_endianness() == before && locate(&func.dfg, inst) == place {
            change_flags(func, inst, |flags| respelt(flags, order));
        }
    }
    change_flags(func, store, |flags| respelt(flags, order));
}

/// Keeps `store` if a store with another source location overwrites it. A check that cannot fail
/// counts as a reader of all memory, and the e-graph removes it.
fn keep_overwritten(func: &mut Function, store: Inst, later: &[Access]) {
    // Stores to other regions may lie between the two.
    let mut stores = later.iter().filter(|access| access.is_store).take(4);
    if stores.any(|&Access { inst, .. }| {
        func.srcloc(inst) != func.srcloc(store) && is_same_place(&func.dfg, store, inst)
    }) {
        let mut pos = FuncCursor::new(func).after_inst(store);
        let zero = pos.ins().iconst(types::I8, 0);
        pos.ins().trapnz(zero, TrapCode::HEAP_OUT_OF_BOUNDS);
    }
}
