//! The effects of the input, any of which may be all that keeps Cranelift from a merge.

use super::insert_observer;
use crate::ssa::is_pure;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode};

/// The instructions of the input that are not pure.
pub(super) struct Effects {
    all: Vec<(Inst, Opcode)>,
    /// The `trap`s that have a source location, and another effect in their block.
    traps: Vec<Inst>,
}

impl Effects {
    pub fn new(func: &Function, blocks: &[Block]) -> Effects {
        let (mut all, mut traps) = (Vec::new(), Vec::new());
        for &block in blocks {
            let first = all.len();
            for inst in func.layout.block_insts(block) {
                let opcode = func.dfg.insts[inst].opcode();
                if opcode == Opcode::Trap && all.len() > first && !func.srcloc(inst).is_default() {
                    traps.push(inst);
                }
                // A division by a constant and a check of one are pure, but Cranelift sees them first.
                if opcode.can_trap() || opcode != Opcode::Jump && !is_pure(&func.dfg, inst) {
                    all.push((inst, opcode));
                }
            }
        }
        Effects { all, traps }
    }

    /// Whether `func` has lost one, or has a jump for a branch.
    pub fn is_any_gone(&self, func: &Function) -> bool {
        self.all.iter().any(|&(inst, opcode)| {
            func.layout.inst_block(inst).is_none() || func.dfg.insts[inst].opcode() != opcode
        })
    }

    /// Keeps each trap in its block. Cranelift folds a block that does nothing else into the branch
    /// to it, at that branch's source location.
    pub fn keep_traps(&self, func: &mut Function) {
        for &trap in &self.traps {
            if func.layout.inst_block(trap).is_some() {
                insert_observer(func, trap);
            }
        }
    }
}
