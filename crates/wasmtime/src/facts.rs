//! What Wasmtime knows about a function's memories, as an `Embedder`.
//!
//! Every answer is read off the function as it stands, so it also holds for the instructions
//! that the pass has copied or moved.

use clif_loopopt::{Embedder, Extent};
use cranelift_codegen::ir::{
    AliasRegion, ArgumentPurpose, Function, Inst, InstructionData, MemFlagsData, Opcode, Value,
};
use std::cell::OnceCell;
use wasmtime_internal_cranelift::loop_pass::{HeapData, Load};

/// What Wasmtime keeps in an alias region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegionKind {
    /// The bytes of a linear memory.
    Memory,
    /// A linear memory's base address.
    Base,
    /// A linear memory's current length.
    Length,
    /// The engine's epoch counter.
    Epoch,
    /// Anything else.
    Other,
}

impl RegionKind {
    /// The kind of region that `inst` accesses.
    pub fn of(func: &Function, inst: Inst) -> Self {
        // Only the description says this after inlining, which brings in other modules' regions.
        let description = region(func, inst).map(|r| &*func.dfg.alias_regions[r].description);
        match description {
            Some("PublicMemory") => RegionKind::Memory,
            Some(name) if name.starts_with("DefinedMemory(") => RegionKind::Memory,
            Some("VMMemoryDefinition+0x0") => RegionKind::Base,
            Some("VMMemoryDefinition+0x4" | "VMMemoryDefinition+0x8") => RegionKind::Length,
            Some("EpochCounter+0x0") => RegionKind::Epoch,
            _ => RegionKind::Other,
        }
    }
}

/// The answers that the pass gets about one function.
pub struct Facts<'a> {
    memories: &'a [(HeapData, AliasRegion)],
    /// Found when first needed, which in most functions is never.
    foreign_memory: OnceCell<bool>,
}

impl<'a> Facts<'a> {
    /// The facts of `func`, whose module has `memories`.
    pub fn new(func: &mut Function, memories: &'a [(HeapData, AliasRegion)]) -> Self {
        // Under guard pages the function loads no length, so it has no handle for those flags.
        // If the set is full, `extent` finds none and gives no answer.
        for (heap, _) in memories {
            let _ = func.dfg.mem_flags.insert(length_load(heap).flags);
        }
        Facts {
            memories,
            foreign_memory: OnceCell::new(),
        }
    }

    /// These facts of a function that nothing was inlined into, which saves a look at all of it.
    pub(crate) fn without_inlining(self) -> Self {
        Facts {
            foreign_memory: false.into(),
            ..self
        }
    }

    /// Whether code inlined from another instance uses a memory that is not in `memories`, and
    /// that may be shared. The pass adds no such code, so the first answer stays safe.
    fn has_foreign_memory(&self, func: &Function) -> bool {
        *self.foreign_memory.get_or_init(|| {
            let layout = &func.layout;
            layout
                .blocks()
                .flat_map(|block| layout.block_insts(block))
                .filter(|&inst| func.dfg.insts[inst].opcode() == Opcode::Load)
                .filter(|&inst| RegionKind::of(func, inst) == RegionKind::Base)
                .any(|inst| self.heap_at(func, func.dfg.first_result(inst)).is_none())
        })
    }

    /// The memory whose base address is `base`.
    fn heap_at(&self, func: &Function, base: Value) -> Option<&'a HeapData> {
        self.heaps().find(|heap| is_chain(func, base, &heap.base.0))
    }

    fn heaps(&self) -> impl Iterator<Item = &'a HeapData> {
        self.memories.iter().map(|(heap, _)| heap)
    }
}

impl Embedder for Facts<'_> {
    fn extent(&self, func: &Function, base: Value) -> Option<Extent> {
        let heap = self.heap_at(func, base)?;
        // Wasmtime's own checks compare with a constant in this case.
        if let Some(bytes) = heap.memory.static_heap_size() {
            return Some(Extent::Bytes(bytes));
        }
        // The base and the length are fields of one structure. A memory never shrinks, and one
        // that another thread can grow never moves, so the answer holds until the next call.
        let length = length_load(heap);
        Some(Extent::Loaded {
            address: loaded_from(func, base)?.0,
            offset: length.offset.try_into().ok()?,
            flags: func.dfg.mem_flags.get(length.flags)?,
            at_most: heap.memory.maximum_byte_size().unwrap_or(u64::MAX),
        })
    }

    fn always_accessible(&self, func: &Function, load: Inst) -> bool {
        let &[value] = func.dfg.inst_results(load) else {
            return false;
        };
        loaded_from(func, value).is_some_and(|(address, _, flags)| {
            flags.notrap() && is_chain(func, address, &[])
                || self.heaps().any(|heap| {
                    is_chain(func, value, &heap.base.0) || is_chain(func, value, &heap.bound.0)
                })
        })
    }

    fn is_volatile(&self, func: &Function, access: Inst) -> bool {
        // Imported and exported memories have one region, so a shared one taints the others.
        let accessed = region(func, access);
        let mut memories = self.memories.iter();
        memories.any(|&(ref heap, region)| heap.memory.shared && accessed == Some(region))
            || self.has_foreign_memory(func) && RegionKind::of(func, access) == RegionKind::Memory
    }

    fn is_poll(&self, func: &Function, load: Inst) -> bool {
        RegionKind::of(func, load) == RegionKind::Epoch
    }
}

fn length_load(heap: &HeapData) -> &Load {
    heap.bound.0.last().expect("a chain is never empty")
}

fn region(func: &Function, inst: Inst) -> Option<AliasRegion> {
    func.dfg.mem_flags[func.dfg.insts[inst].memflags()?].alias_region()
}

/// The address, offset and flags of the plain load that defines `value`.
fn loaded_from(func: &Function, value: Value) -> Option<(Value, i32, MemFlagsData)> {
    let dfg = &func.dfg;
    match dfg.insts[dfg.value_def(dfg.resolve_aliases(value)).inst()?] {
        InstructionData::Load {
            opcode: Opcode::Load,
            arg,
            flags,
            offset,
        } => Some((
            dfg.resolve_aliases(arg),
            offset.into(),
            dfg.mem_flags[flags],
        )),
        _ => None,
    }
}

/// Whether `value` comes from following `chain` from this function's own context.
fn is_chain(func: &Function, value: Value, chain: &[Load]) -> bool {
    let root = chain.iter().rev().try_fold(value, |value, link| {
        let (address, offset, flags) = loaded_from(func, value)?;
        let same = u32::try_from(offset) == Ok(link.offset)
            && flags.alias_region() == link.flags.alias_region()
            && func.dfg.value_type(value) == link.ty;
        same.then_some(address)
    });
    root.is_some() && root == func.special_param(ArgumentPurpose::VMContext)
}
