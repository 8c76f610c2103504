//! Pointers that a loop loads again and again, and that cannot change: the base of a heap.

use cranelift_codegen::ir::{
    AliasRegion, InstructionData, MemFlagsData, Opcode, StackSlot, Type, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Access;
use crate::{Expr, Kind, Loop, Scev};

/// Two loads that agree in all of this read the same bytes in the same way.
type Source = (MemFlagsData, Option<StackSlot>, Option<Value>, Expr, Type);

pub(super) struct Pointers {
    /// The regions that the loop writes. `None` stands for all of them.
    written: FxHashSet<Option<AliasRegion>>,
    by_source: FxHashMap<Source, Value>,
    /// For each unchanging load, the first that gives the same.
    first: FxHashMap<Value, Value>,
}

impl Pointers {
    pub fn new(scev: &Scev, l: Loop) -> Self {
        let func = scev.func();
        let insts = (scev.loops().blocks(l).iter()).flat_map(|&b| func.layout.block_insts(b));
        let written = insts.filter_map(|inst| match &func.dfg.insts[inst] {
            InstructionData::Load { .. } => None,
            data @ InstructionData::Store { .. } => Some(data.alias_region(&func.dfg)),
            // A call can write anything, and a barrier lets another thread's writes be seen.
            data => {
                let op = data.opcode();
                let is_barrier = matches!(
                    op,
                    Opcode::Fence | Opcode::Debugtrap | Opcode::SequencePoint
                );
                (is_barrier || op.is_call() || op.can_load() || op.can_store()).then_some(None)
            }
        });
        Self {
            written: written.collect(),
            by_source: FxHashMap::default(),
            first: FxHashMap::default(),
        }
    }

    /// Notes `access` if it loads the same value every time.
    pub fn record(&mut self, scev: &Scev, access: &Access) {
        let (dfg, flags) = (&scev.func().dfg, access.origin.flags);
        let is_written = match flags.alias_region() {
            None => !self.written.is_empty(),
            region => self.written.contains(&region) || self.written.contains(&None),
        };
        if let Ok(pattern) = &access.pattern
            && dfg.insts[access.inst].opcode() == Opcode::Load
            && (flags.readonly() || !is_written)
            && pattern.assumptions.is_empty()
            && (pattern.value.levels.iter()).all(|l| scev.exprs.as_const(l.stride) == Some(0))
        {
            let value = dfg.first_result(access.inst);
            let (slot, ty) = (access.origin.slot, dfg.value_type(value));
            let source = (flags, slot, access.pointer, pattern.value.base, ty);
            self.first
                .insert(value, *self.by_source.entry(source).or_insert(value));
        }
    }

    /// A noted pointer that `e` adds, and the rest of `e`.
    pub fn split(&self, scev: &mut Scev, e: Expr) -> Option<(Value, Expr)> {
        let noted = |(c, term)| match scev.exprs.kind(term) {
            Kind::Value(value) if c == 1 => Some((*self.first.get(&value)?, term)),
            _ => None,
        };
        let (pointer, term) = scev.exprs.terms(e).find_map(noted)?;
        Some((pointer, scev.exprs.sub(e, term)))
    }
}
