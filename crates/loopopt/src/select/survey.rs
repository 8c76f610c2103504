//! Describes each loop by what one look at its instructions shows.

use super::trips::{Subject, Trips};
use crate::ssa::{Structure, constant, edges, is_failure};
use clif_scev::Loop;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, types};

/// A call counts as this many instructions.
const CALL: f32 = 100.0;
/// Only this many latches of a loop are looked at, and this many exits of a search.
const MAX_EXITS: u32 = 8;
/// A regular loop has at most so many forks besides those that guard its inner loops.
const MAX_FORKS: u32 = 6;
const FORKS_PER_INNER_LOOP: u32 = 3;

/// The blocks directly in one loop, or outside all. Those that report a failure are left out.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Own {
    pub instructions: u32,
    /// Those that one iteration is taken to run, with the work of its calls.
    pub work: f32,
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
    /// The ways out that have been looked at.
    exits: u32,
    /// What its most telling exit says.
    pub trips: Option<Trips>,
    /// The branch of the first exit with a count that is no constant.
    pub counted_exit: Option<Inst>,
    /// Whether what it loads can end it.
    pub searches: bool,
    /// Whether it compares two sequences, which mostly differ at once.
    pub matches: bool,
}

impl Own {
    /// Whether it holds much control flow besides what guards its `inner_loops`.
    pub fn is_branchy(&self, inner_loops: usize) -> bool {
        (self.forks.saturating_sub(MAX_FORKS) / FORKS_PER_INNER_LOOP) as usize > inner_loops
    }

    /// Whether a counter ends the loop, if nothing else does first.
    pub fn is_counted(&self) -> bool {
        self.trips.is_some_and(|trips| trips != Trips::Data)
    }
}

/// Describes each loop, and the code outside all loops. `shares` say how often the blocks run.
pub(super) fn survey(
    func: &Function,
    structure: &Structure,
    shares: &SecondaryMap<Block, f32>,
) -> (SecondaryMap<Loop, Own>, Own) {
    let loops = &structure.loops;
    let (mut all, mut outside) = (SecondaryMap::<Loop, Own>::new(), Own::default());
    all.resize(loops.loops().len());
    let mut exits = Vec::new();
    for &block in loops.all_blocks() {
        let home = loops.innermost(block);
        if func.layout.is_cold(block) || home.is_none() && is_failure(func, block) {
            continue;
        }
        let own = home.map_or(&mut outside, |l| &mut all[l]);
        let before = *own;
        let call = own.add_instructions(func, block);
        let share = if loops.headed_by(block).is_some() {
            1.0
        } else {
            shares[block]
        };
        own.work += share
            * ((own.instructions - before.instructions) as f32
                + (own.calls - before.calls) as f32 * CALL);
        if call.is_some() && refuels(func, structure, block) {
            *own = Own {
                forks: before.forks.saturating_sub(1),
                ..before
            };
        } else if let Some(l) = home {
            let exit = own.add_branch(Subject { func, structure, l }, block, call);
            exits.extend(exit.map(|branch| (l, branch)));
        }
    }
    for (l, branch) in exits {
        all[l].add_exit(Subject { func, structure, l }, branch);
    }
    (all, outside)
}

/// Whether `block` is a detour that is taken when a 64-bit counter reaches zero, as it does when
/// fuel runs out.
fn refuels(func: &Function, structure: &Structure, block: Block) -> bool {
    let dfg = &func.dfg;
    let test = || {
        let fork = func.layout.last_inst(structure.domtree.idom(block)?)?;
        let InstructionData::Brif { arg, .. } = dfg.insts[fork] else {
            return None;
        };
        Some(dfg.insts[dfg.value_def(arg).inst()?])
    };
    let rejoins = |last| dfg.insts[last].opcode() == Opcode::Jump;
    func.layout.last_inst(block).is_some_and(rejoins)
        && matches!(test(), Some(InstructionData::IntCompare { cond, args: [fuel, limit], .. })
            if cond.unsigned() != cond
                && dfg.value_type(fuel) == types::I64
                && constant(dfg, limit) == Some(0))
}

impl Own {
    /// Counts the instructions of `block`, and gives its first call.
    fn add_instructions(&mut self, func: &Function, block: Block) -> Option<Inst> {
        use Opcode::*;
        let (dfg, mut call) = (&func.dfg, None);
        for inst in func.layout.block_insts(block) {
            match dfg.insts[inst].opcode() {
                Iconst | Jump | Nop => continue,
                Fadd | Fsub | Fmul | Fdiv | Fma | Sqrt | Fmin | Fmax | Fcmp => self.floats = true,
                Imul => {
                    let mut factors = dfg.inst_args(inst).iter();
                    self.products |= factors.all(|&v| constant(dfg, v).is_none());
                }
                Trapz | Trapnz | SelectSpectreGuard | UaddOverflowTrap => self.checks = true,
                opcode if opcode.is_call() => {
                    (self.calls, call) = (self.calls + 1, call.or(Some(inst)))
                }
                opcode => self.stores |= opcode.can_store(),
            }
            self.instructions += 1;
        }
        call
    }

    /// Notes where `block`, which makes `call`, leads. Gives its branch if that leaves the loop.
    fn add_branch(&mut self, subject: Subject, block: Block, call: Option<Inst>) -> Option<Inst> {
        let Subject { func, structure, l } = subject;
        let (dfg, loops) = (&func.dfg, &structure.loops);
        let is_certain = || {
            let mut latches = loops.latches(l).iter();
            latches.len() <= MAX_EXITS as usize
                && latches.all(|&latch| structure.domtree.block_dominates(block, latch))
        };
        self.certain_call = self.certain_call.or_else(|| call.filter(|_| is_certain()));
        let branch = func.layout.last_inst(block)?;
        let (mut stays, mut leaves) = (0, false);
        for target in edges(dfg, branch).iter().map(|e| e.block(&dfg.value_lists)) {
            match loops.contains(l, target) {
                true => stays += u32::from(!func.layout.is_cold(target)),
                false if is_failure(func, target) => self.checks = true,
                false => leaves = true,
            }
        }
        self.forks += stays.saturating_sub(1);
        leaves.then_some(branch)
    }

    /// Notes what makes `branch` leave the loop, unless nothing could come of it.
    fn add_exit(&mut self, subject: Subject, branch: Inst) {
        let inner_loops = subject.structure.loops.children(subject.l).len();
        // A loop that calls gets no fast loop, but its count says how often those inside it run.
        let is_hopeless = self.certain_call.is_some() && inner_loops == 0
            || self.calls > 0 && self.is_branchy(inner_loops);
        if is_hopeless || self.searches && (self.is_counted() || self.exits >= MAX_EXITS) {
            return;
        }
        let trips = subject.trips(branch);
        self.exits += 1;
        self.counted_exit = self
            .counted_exit
            .or((trips == Trips::Counted).then_some(branch));
        self.searches |= trips == Trips::Data;
        self.matches |= trips == Trips::Data && subject.stays_while_equal(branch);
        self.trips = Some(self.trips.map_or(trips, |other| other.min(trips)));
    }
}
