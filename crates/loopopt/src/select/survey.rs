//! Describes each loop by what one look at its instructions shows.

use super::trips::{Subject, Trips};
use crate::lift::is_failure;
use crate::ssa::{Structure, constant, edges};
use clif_scev::Loop;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, Inst, Opcode};

/// A call counts as this many instructions.
const CALL: f32 = 40.0;
/// Only this many exits of a loop are looked at.
const MAX_EXITS: u32 = 8;

/// The blocks directly in one loop, or outside all. Those that report a failure are left out.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Own {
    pub instructions: u32,
    pub calls: u32,
    /// A call that every iteration makes.
    pub certain_call: Option<Inst>,
    /// Whether it computes with floats.
    pub floats: bool,
    /// Whether it multiplies two integers that are not constants.
    pub products: bool,
    pub stores: bool,
    /// Whether it tests for a failure, as a bounds check does.
    pub checks: bool,
    /// The branches that choose between two ways round the loop.
    pub forks: u32,
    pub exits: u32,
    /// What its most telling exit says.
    pub trips: Option<Trips>,
    /// Whether what it loads can end it.
    pub searches: bool,
}

impl Own {
    /// The instructions, with the work of the calls.
    pub fn cost(&self) -> f32 {
        self.instructions as f32 + self.calls as f32 * CALL
    }

    /// Whether a counter ends the loop, if nothing else does first.
    pub fn is_counted(&self) -> bool {
        self.trips.is_some_and(|trips| trips != Trips::Data)
    }
}

/// Describes each loop, and the code outside all loops.
pub(super) fn survey(func: &Function, structure: &Structure) -> (SecondaryMap<Loop, Own>, Own) {
    let (dfg, loops) = (&func.dfg, &structure.loops);
    let (mut all, mut outside) = (SecondaryMap::<Loop, Own>::new(), Own::default());
    for &block in loops.all_blocks() {
        let home = loops.innermost(block);
        if func.layout.is_cold(block) || home.is_none() && is_failure(func, block) {
            continue;
        }
        let own = home.map_or(&mut outside, |l| &mut all[l]);
        let mut call = None;
        for inst in func.layout.block_insts(block) {
            use Opcode::*;
            match dfg.insts[inst].opcode() {
                Iconst | Jump | Nop => continue,
                Fadd | Fsub | Fmul | Fdiv | Fma | Sqrt | Fmin | Fmax | Fcmp => own.floats = true,
                Imul => {
                    own.products |= dfg
                        .inst_args(inst)
                        .iter()
                        .all(|&v| constant(dfg, v).is_none())
                }
                Trapz | Trapnz | SelectSpectreGuard | UaddOverflowTrap => own.checks = true,
                opcode if opcode.is_call() => {
                    (own.calls, call) = (own.calls + 1, call.or(Some(inst)))
                }
                opcode => own.stores |= opcode.can_store(),
            }
            own.instructions += 1;
        }
        let (Some(l), Some(branch)) = (home, func.layout.last_inst(block)) else {
            continue;
        };
        let is_certain = || {
            let mut latches = loops.latches(l).iter();
            latches.len() <= MAX_EXITS as usize
                && latches.all(|&latch| structure.domtree.block_dominates(block, latch))
        };
        own.certain_call = own.certain_call.or(call.filter(|_| is_certain()));
        let (mut stays, mut leaves, mut fails) = (0, false, false);
        for target in edges(dfg, branch).iter().map(|e| e.block(&dfg.value_lists)) {
            match loops.contains(l, target) {
                true => stays += u32::from(!func.layout.is_cold(target)),
                false if is_failure(func, target) => fails = true,
                false => leaves = true,
            }
        }
        own.forks += stays.saturating_sub(1);
        own.checks |= fails;
        own.exits += u32::from(leaves);
        let is_settled = own.certain_call.is_some() || own.searches && own.is_counted();
        if leaves && own.exits <= MAX_EXITS && !is_settled {
            let trips = Subject { func, structure, l }.trips(branch);
            own.searches |= trips == Trips::Data;
            own.trips = Some(own.trips.map_or(trips, |other| other.min(trips)));
        }
    }
    (all, outside)
}
