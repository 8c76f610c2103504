//! Keeps the stores that Cranelift must not delete.
//!
//! It deletes a store of the value that was loaded from its place, though the place may be
//! read-only. It also deletes a store that a later one overwrites, which then gets the fault; and
//! if the first has no region, it overlooks a call that reads it on the way round a loop.
//! What it finds depends on all that its e-graph can fold, so every candidate is kept.

use super::folding::MAX_CHAIN;
use super::place::{Field, incremented, is_same_place, locate, place};
use super::{Access, change_flags, insert_barrier, insert_observer, repeated, respelt};
use crate::ssa::is_pure;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    AliasRegion, DataFlowGraph, Endianness, Function, Inst, MemFlagsData, Opcode,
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

/// Keeps the `faulting` stores that may write back what was loaded.
pub(super) fn keep_idempotent(
    func: &mut Function,
    accesses: &[Access],
    faulting: &EntitySet<Inst>,
    native: Option<Endianness>,
) {
    let mut loads = None;
    let stores = accesses
        .iter()
        .filter(|a| a.is_store && faulting.contains(a.inst));
    for &Access { inst, flags, .. } in stores.rev() {
        let loads = loads.get_or_insert_with(|| Loads::new(&func.dfg, accesses));
        let field = locate(&func.dfg, inst).1;
        let matches = |order| loads.has(field, flags.alias_region(), order);
        if func.dfg.insts[inst].opcode() != Opcode::Store
            || !matches(flags.explicit_endianness())
            || incremented(func, inst).is_some()
        {
            continue;
        }
        match other_spelling(flags, native).filter(|&order| !matches(order)) {
            Some(order) => respell(func, inst, flags, order),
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
fn respell(func: &mut Function, store: Inst, flags: MemFlagsData, order: Option<Endianness>) {
    let mut inst = store;
    while let Some(next) = func.layout.next_inst(inst) {
        inst = next;
        let data = func.dfg.insts[inst];
        if data.opcode().can_store() || data.opcode().is_call() {
            break;
        } else if data.opcode() == Opcode::Load
            && data
                .memflags_data(&func.dfg)
                .map(MemFlagsData::explicit_endianness)
                == Some(flags.explicit_endianness())
            && is_same_place(&func.dfg, store, inst)
        {
            change_flags(func, inst, |flags| respelt(flags, order));
        }
    }
    change_flags(func, store, |flags| respelt(flags, order));
}

/// Keeps those of the `exposed` stores that another may overwrite: any of the same field if the
/// store is `loose`, and else one of the same place. Gives the stores that it keeps.
pub(super) fn keep_overwritten(
    func: &mut Function,
    accesses: &[Access],
    exposed: impl Fn(&Function, Inst) -> bool,
    loose: impl Fn(Inst) -> bool,
) -> EntitySet<Inst> {
    let stores = accesses.iter().filter(|a| a.is_store).map(|a| a.inst);
    let fields = repeated(stores.clone().map(|store| locate(&func.dfg, store).1));
    let stores = stores.filter(|&store| fields.contains(&locate(&func.dfg, store).1));
    let stores = Vec::from_iter(stores.map(|store| {
        let field = locate(&func.dfg, store).1;
        let keys = [(field, None), (field, Some(place(&func.dfg, store)))];
        (store, keys, u32::from(!follows_load(func, store)))
    }));
    let mut overwriters = FxHashMap::<_, u32>::default();
    for &(_, keys, overwrites) in &stores {
        for key in keys {
            *overwriters.entry(key).or_default() += overwrites;
        }
    }
    let mut kept = EntitySet::new();
    for (store, [field, place], overwrites) in stores {
        let key = if loose(store) { field } else { place };
        if overwriters[&key] > overwrites && exposed(func, store) {
            let next = func.layout.next_inst(store).expect("a store ends no block");
            insert_observer(func, next);
            kept.insert(store);
        }
    }
    kept
}

/// Whether a load of its region comes just before `store`. Cranelift takes that load to read
/// whatever `store` could overwrite, even if it then removes the load.
fn follows_load(func: &Function, store: Inst) -> bool {
    let (dfg, previous) = (&func.dfg, |&inst: &Inst| func.layout.prev_inst(inst));
    let earlier = std::iter::successors(previous(&store), previous);
    let effect = earlier.take(MAX_CHAIN).find(|&inst| !is_pure(dfg, inst));
    effect.is_some_and(|load| {
        dfg.insts[load].opcode() == Opcode::Load
            && dfg.insts[load]
                .memflags_data(dfg)
                .is_some_and(|flags| !flags.readonly())
            && dfg.insts[load].alias_region(dfg) == dfg.insts[store].alias_region(dfg)
    })
}
