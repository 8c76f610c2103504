//! Follows the address of each stack slot to its loads and stores, and finds where it escapes.

use super::constant;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{DebugTag, Function, Inst, InstructionData, Opcode, StackSlot, Value};
use rustc_hash::FxHashMap;

/// An address in a stack slot.
#[derive(Clone, Copy)]
pub(crate) struct SlotAddress {
    pub slot: StackSlot,
    /// `None` if it is known only at run time.
    pub offset: Option<i64>,
}

impl SlotAddress {
    fn plus(self, distance: Option<i64>) -> SlotAddress {
        let offset = self.offset.zip(distance);
        SlotAddress {
            offset: offset.and_then(|(offset, distance)| offset.checked_add(distance)),
            ..self
        }
    }
}

/// What the reachable blocks of a function do with its stack slots.
#[derive(Default)]
pub(crate) struct SlotUses {
    addresses: FxHashMap<Value, SlotAddress>,
    /// Each comes after those that dominate it.
    accesses: Vec<(Inst, SlotAddress)>,
    escaped: EntitySet<StackSlot>,
}

impl SlotUses {
    pub(crate) fn new(func: &Function, domtree: &DominatorTree) -> SlotUses {
        let mut uses = SlotUses::default();
        // A key, a tag or a stack map shows the slot to a debugger or a collector.
        let keyed = func.sized_stack_slots.iter();
        let keyed = keyed.filter_map(|(slot, data)| data.key.map(|_| slot));
        uses.escaped.extend(keyed);
        for inst in domtree.cfg_rpo().flat_map(|&b| func.layout.block_insts(b)) {
            let mapped = func.dfg.user_stack_map_entries(inst).unwrap_or_default();
            uses.escaped.extend(mapped.iter().map(|entry| entry.slot));
            for tag in func.debug_tags.get(inst) {
                if let DebugTag::StackSlot(slot) = *tag {
                    uses.escaped.insert(slot);
                }
            }
            uses.follow(func, inst);
        }
        uses
    }

    /// Every access of the slots that nothing else can read or write, dominators first.
    pub(crate) fn private_accesses(&self) -> impl Iterator<Item = (Inst, SlotAddress)> {
        let all = self.accesses.iter().copied();
        all.filter(|(_, at)| !self.escaped.contains(at.slot))
    }

    /// Notes that `value` is used in an unknown way, which matters if it is a slot's address.
    pub(crate) fn escape(&mut self, func: &Function, value: Value) {
        self.escaped
            .extend(self.address(func, value).map(|at| at.slot));
    }

    fn address(&self, func: &Function, value: Value) -> Option<SlotAddress> {
        let value = func.dfg.resolve_aliases(value);
        self.addresses.get(&value).copied()
    }

    fn follow(&mut self, func: &Function, inst: Inst) {
        let dfg = &func.dfg;
        let (pointer, offset) = match dfg.insts[inst] {
            InstructionData::StackAddr {
                stack_slot: slot,
                offset,
                ..
            } => {
                let offset = Some(offset.into());
                self.addresses
                    .insert(dfg.first_result(inst), SlotAddress { slot, offset });
                return;
            }
            InstructionData::Binary {
                opcode: Opcode::Iadd,
                args,
            } => {
                let (base, distance) = match args.map(|arg| self.address(func, arg)) {
                    [Some(base), None] => (base, args[1]),
                    [None, Some(base)] => (base, args[0]),
                    _ => return args.into_iter().for_each(|arg| self.escape(func, arg)),
                };
                let sum = base.plus(constant(dfg, distance).map(|bits| bits as i64));
                self.addresses.insert(dfg.first_result(inst), sum);
                return;
            }
            InstructionData::Load { arg, offset, .. } => (arg, offset),
            InstructionData::Store { args, offset, .. } => {
                self.escape(func, args[0]);
                (args[1], offset)
            }
            _ => return dfg.inst_values(inst).for_each(|v| self.escape(func, v)),
        };
        if let Some(base) = self.address(func, pointer) {
            self.accesses.push((inst, base.plus(Some(offset.into()))));
        }
    }
}
