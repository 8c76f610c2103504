//! Removing a check that the branches and checks above it imply.
//!
//! A check is a conditional trap, or a branch to a block that traps or is cold. A Spectre guard
//! is none: it is there for the case that the branches above it were not respected.

use super::Edit;
use crate::ssa::constant;
use clif_scev::{Cond, Expr, Kind, Scev, Scope};
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode};
use smallvec::SmallVec;

/// How many of the nearest tests a check is compared with.
const WINDOW: usize = 24;

/// What a test compares, without constants and extensions.
type Stems = SmallVec<[Expr; 2]>;

/// The conditional branches and traps that dominate the walk, with their stems once those are read.
#[derive(Default)]
pub(super) struct Checks(Vec<(Inst, Option<Stems>)>);

impl Checks {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    /// Notes `inst` if it tests something. Given an `edit`, removes it if it never fails.
    pub fn visit(&mut self, scev: &mut Scev, edit: Option<&mut Edit>, block: Block, inst: Inst) {
        use Opcode::*;
        let data = scev.func().dfg.insts[inst];
        if !matches!(data.opcode(), Brif | Trapz | Trapnz | UaddOverflowTrap) {
            return;
        }
        match edit.filter(|_| self.never_fails(scev, block, inst) == Some(true)) {
            None => self.0.push((inst, None)),
            Some(edit) => remove(edit.change(block), scev.func(), inst),
        }
    }

    fn never_fails(&mut self, scev: &mut Scev, block: Block, inst: Inst) -> Option<bool> {
        let passes_if = match scev.func().dfg.insts[inst].opcode() {
            Opcode::Brif => failing_edge(scev.func(), inst)? == 1,
            _ => false,
        };
        let mut tests = self.0.iter_mut().rev().take(WINDOW).peekable();
        tests.peek()?;
        let cond = condition(scev, inst)?;
        // A proof is costly, and all but hopeless for something that no test above has mentioned.
        let mut unmentioned = stems(scev, cond);
        for (test, mentioned) in tests {
            let mentioned = mentioned.get_or_insert_with(|| {
                condition(scev, *test).map_or(Stems::new(), |cond| stems(scev, cond))
            });
            unmentioned.retain(|stem| !mentioned.contains(stem));
            if unmentioned.is_empty() {
                let scope = Scope::before(block, inst);
                return Some(scev.is_known(cond.with_outcome(passes_if), &scope));
            }
        }
        None
    }
}

/// When `inst` traps, or takes its first edge.
fn condition(scev: &mut Scev, inst: Inst) -> Option<Cond> {
    let dfg = &scev.func().dfg;
    let args = dfg.inst_args(inst).iter().map(|&arg| scev.expr(arg));
    let args: SmallVec<[Expr; 2]> = args.collect::<Option<_>>()?;
    match dfg.insts[inst].opcode() {
        Opcode::Brif => Some(scev.exprs.truth(args[0])),
        opcode => scev.exprs.trap_condition(opcode, &args),
    }
}

fn stems(scev: &mut Scev, cond: Cond) -> Stems {
    let exprs = &mut scev.exprs;
    let stem = |side| {
        let stem = exprs.split_constant(side).0;
        match exprs.kind(stem) {
            Kind::Const(_) => None,
            Kind::Zext(narrow) | Kind::Sext(narrow) => Some(exprs.split_constant(narrow).0),
            _ => Some(stem),
        }
    };
    [cond.lhs, cond.rhs].into_iter().filter_map(stem).collect()
}

/// The edge of a `brif` that leads to a failure, if just one does.
fn failing_edge(func: &Function, inst: Inst) -> Option<usize> {
    let InstructionData::Brif { arg, blocks, .. } = func.dfg.insts[inst] else {
        return None;
    };
    let fails = blocks.map(|edge| func.is_effectively_cold(edge.block(&func.dfg.value_lists)));
    (fails[0] != fails[1] && constant(&func.dfg, arg).is_none()).then_some(usize::from(fails[1]))
}

fn remove(func: &mut Function, original: &Function, inst: Inst) {
    match (func.dfg.insts[inst], failing_edge(original, inst)) {
        (InstructionData::Brif { blocks, .. }, Some(failing)) => {
            let (opcode, destination) = (Opcode::Jump, blocks[1 - failing]);
            func.dfg.insts[inst] = InstructionData::Jump {
                opcode,
                destination,
            };
        }
        (InstructionData::IntAddTrap { args, .. }, _) => {
            let opcode = Opcode::Iadd;
            func.dfg.insts[inst] = InstructionData::Binary { opcode, args };
        }
        _ => func.layout.remove_inst(inst),
    }
}
