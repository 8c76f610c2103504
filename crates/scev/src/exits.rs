//! The ways out of a loop, and the conditions on which branches and traps are taken.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value};

use crate::edges::destinations;
use crate::{Cond, Loop, Scev};

/// A way out of a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Exit {
    /// The block that holds `inst`.
    pub block: Block,
    /// The branch, the trapping instruction or the guarded access.
    pub inst: Inst,
    /// How it leaves.
    pub kind: ExitKind,
}

/// How an [`Exit`] leaves its loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ExitKind {
    /// An edge to a block outside the loop.
    Branch {
        /// Its position in the instruction's `branch_destination`.
        index: u32,
        /// Where it leads.
        target: Block,
    },
    /// `trapz`, `trapnz`, `uadd_overflow_trap`, or a division that can trap.
    Trap,
    /// An access that can fault, at an address that a `select_spectre_guard` can make null.
    /// Whether null faults is up to the embedder, so no fact or maximum rests on this.
    SpectreGuard,
}

impl Exit {
    /// Whether it is an edge, and not a trap or a fault.
    pub fn is_branch(self) -> bool {
        matches!(self.kind, ExitKind::Branch { .. })
    }
}

impl Scev<'_> {
    /// Every exit of `l`, those in nested loops too, in the order of its blocks. It looks at every
    /// instruction of `l`, and the answer is not remembered.
    pub fn exits(&self, l: Loop) -> Vec<Exit> {
        let mut exits = Vec::new();
        for &block in self.cx.loops.blocks(l) {
            self.exits_in(l, block, &mut exits);
        }
        exits
    }

    /// The condition on which `exit` is taken once it is reached, if that is a comparison.
    pub fn exit_condition(&mut self, exit: Exit) -> Option<Cond> {
        match exit.kind {
            ExitKind::Branch { index, .. } => self.edge_condition(exit.inst, index),
            ExitKind::Trap => self.trap_condition(exit.inst),
            ExitKind::SpectreGuard => {
                let (test, null_when) = spectre_guard(self.cx.func, exit.inst)?;
                let test = self.expr(test)?;
                Some(self.exprs.truth(test).with_outcome(null_when))
            }
        }
    }

    pub(crate) fn exits_in(&self, l: Loop, block: Block, exits: &mut Vec<Exit>) {
        let func = self.cx.func;
        for inst in func.layout.block_insts(block) {
            self.exprs.meter.spend(1);
            if is_conditional_trap(func, inst) {
                exits.push(Exit {
                    block,
                    inst,
                    kind: ExitKind::Trap,
                });
            } else if spectre_guard(func, inst).is_some() {
                exits.push(Exit {
                    block,
                    inst,
                    kind: ExitKind::SpectreGuard,
                });
            }
        }
        self.branches_in(l, block, exits);
    }

    pub(crate) fn branches_in(&self, l: Loop, block: Block, exits: &mut Vec<Exit>) {
        let func = self.cx.func;
        let Some(inst) = func.layout.last_inst(block) else {
            return;
        };
        self.exprs.meter.spend(destinations(func, inst).len());
        for (index, call) in (0..).zip(destinations(func, inst)) {
            let target = call.block(&func.dfg.value_lists);
            if !self.cx.loops.contains(l, target) {
                exits.push(Exit {
                    block,
                    inst,
                    kind: ExitKind::Branch { index, target },
                });
            }
        }
    }

    /// When the branch `inst` goes to its destination `index`.
    pub(crate) fn edge_condition(&mut self, inst: Inst, index: u32) -> Option<Cond> {
        match self.cx.func.dfg.insts[inst] {
            InstructionData::Brif { arg, .. } => {
                let test = self.expr(arg)?;
                Some(self.exprs.truth(test).with_outcome(index == 0))
            }
            InstructionData::BranchTable { arg, .. } => {
                // The default comes first.
                let (cc, after) = match index {
                    0 => (
                        IntCC::UnsignedGreaterThanOrEqual,
                        destinations(self.cx.func, inst).len() as i64,
                    ),
                    _ => (IntCC::Equal, index.into()),
                };
                let selector = self.expr(arg)?;
                let case = self.exprs.constant(self.exprs.ty(selector), after - 1);
                Some(Cond::new(cc, selector, case))
            }
            _ => None,
        }
    }

    pub(crate) fn trap_condition(&mut self, inst: Inst) -> Option<Cond> {
        let args = self.operand_exprs(inst)?;
        self.exprs
            .trap_condition(self.cx.func.dfg.insts[inst].opcode(), &args)
    }
}

/// Whether `inst` traps on some integer operands.
pub(crate) fn is_conditional_trap(func: &Function, inst: Inst) -> bool {
    match func.dfg.insts[inst].opcode() {
        Opcode::Trapz | Opcode::Trapnz | Opcode::UaddOverflowTrap => true,
        opcode @ (Opcode::Udiv | Opcode::Urem | Opcode::Sdiv | Opcode::Srem) => {
            let divisor = func.dfg.inst_args(inst)[1];
            literal(func, divisor).is_none_or(|c| c == 0 || (c == -1 && opcode == Opcode::Sdiv))
        }
        _ => false,
    }
}

/// The test that guards the address of a faulting access, and the outcome that makes it null.
pub(crate) fn spectre_guard(func: &Function, inst: Inst) -> Option<(Value, bool)> {
    let dfg = &func.dfg;
    let address = crate::memory::address(func, inst)?;
    dfg.insts[inst].memflags_trap_code(dfg)?;
    match dfg.insts[dfg.value_def(address).inst()?] {
        InstructionData::Ternary {
            opcode: Opcode::SelectSpectreGuard,
            args: [test, then, otherwise],
        } => {
            let null = [then, otherwise]
                .iter()
                .position(|&arm| literal(func, arm) == Some(0))?;
            Some((test, null == 0))
        }
        _ => None,
    }
}

/// The sign-extended value of an `iconst`.
pub(crate) fn literal(func: &Function, value: Value) -> Option<i64> {
    match func.dfg.insts[func.dfg.value_def(value).inst()?] {
        InstructionData::UnaryImm {
            opcode: Opcode::Iconst,
            imm,
        } => Some(crate::int::wrap(func.dfg.value_type(value), imm.bits())),
        _ => None,
    }
}
