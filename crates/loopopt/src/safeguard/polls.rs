//! Keeps volatile accesses and polls from being merged.
//!
//! Cranelift merges a load with an earlier access of the same address once no call or store lies
//! between them. So `while !*stop { turns += 1 }` may see the flag change only because `turns` is
//! in memory, or because of a call on a branch that is never taken. The pass removes both.

use super::place::place;
use super::{Access, insert_barrier};
use crate::Embedder;
use crate::ssa::{Passed, Structure, defining_block, edges};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value, ValueDef};
use rustc_hash::FxHashSet;

/// The instructions of the input that may keep two accesses apart.
pub(super) struct Separators(Vec<(Inst, Opcode)>);

impl Separators {
    pub fn new(func: &Function, blocks: &[Block]) -> Separators {
        let insts = blocks.iter().flat_map(|&b| func.layout.block_insts(b));
        let all = insts.map(|inst| (inst, func.dfg.insts[inst].opcode()));
        let separates = |op: Opcode| writes(op) || matches!(op, Opcode::Brif | Opcode::BrTable);
        Separators(all.filter(|&(_, op)| separates(op)).collect())
    }

    /// Puts a barrier before each volatile access or poll that Cranelift may now merge.
    pub fn keep_apart(&self, func: &mut Function, accesses: &[Access], embedder: &dyn Embedder) {
        let is_gone = |&(inst, opcode): &(Inst, Opcode)| {
            func.layout.inst_block(inst).is_none() || func.dfg.insts[inst].opcode() != opcode
        };
        let any_gone = self.0.iter().any(is_gone);
        let mut fenced = exposed_volatiles(func, accesses, any_gone, embedder);
        let is_named = |access: &Access| !access.is_store && embedder.is_poll(func, access.inst);
        if any_gone || accesses.iter().any(is_named) {
            fenced.extend(exposed_polls(func, any_gone, embedder));
        }
        for access in accesses.iter().rev().filter(|a| fenced.contains(a.inst)) {
            // A store is merged with the accesses after it too.
            let after = func
                .layout
                .next_inst(access.inst)
                .filter(|_| access.is_store);
            (after.into_iter().chain([access.inst])).for_each(|inst| insert_barrier(func, inst));
        }
    }
}

/// The volatile accesses: `all` of them, or else the loads of a place that an earlier access has.
fn exposed_volatiles(
    func: &Function,
    accesses: &[Access],
    all: bool,
    embedder: &dyn Embedder,
) -> EntitySet<Inst> {
    let is_volatile = |access: &&Access| embedder.is_volatile(func, access.inst);
    let (mut exposed, mut seen) = (EntitySet::new(), FxHashSet::default());
    if accesses.iter().any(|access| is_volatile(&access)) {
        let mut repeats = |a: &Access| !seen.insert(place(&func.dfg, a.inst)) && !a.is_store;
        let candidates = accesses.iter().filter(|access| all || repeats(access));
        exposed.extend(candidates.filter(is_volatile).map(|access| access.inst));
    }
    exposed
}

/// The polls that no store or call of their own loop keeps alive. With `unnamed`, any load
/// that has a fixed address and that a branch depends on counts as one.
fn exposed_polls(func: &Function, unnamed: bool, embedder: &dyn Embedder) -> Vec<Inst> {
    let (dfg, structure) = (&func.dfg, Structure::new(func));
    let loops = &structure.loops;
    let mut blocks = loops.all_blocks().iter();
    let is_reducible = blocks.all(|&b| !loops.closes_cycle(b) || loops.headed_by(b).is_some());
    let (mut moving, mut written) = (EntitySet::new(), FxHashSet::default());
    let mut loads = Vec::new();
    for &block in loops.all_blocks() {
        let home = loops.innermost(block).filter(|_| is_reducible);
        if home.is_none() && is_reducible {
            continue;
        }
        moving.extend(counters(func, &structure, block));
        for inst in func.layout.block_insts(block) {
            let moves = |&arg: &Value| {
                let is_inside = |l| defining_block(func, arg).is_some_and(|b| loops.contains(l, b));
                moving.contains(dfg.resolve_aliases(arg)) && home.is_some_and(is_inside)
            };
            let (data, moves) = (dfg.insts[inst], dfg.inst_args(inst).iter().any(moves));
            moving.extend(dfg.inst_results(inst).iter().copied().filter(|_| moves));
            if writes(data.opcode()) {
                written.extend(home.map(|l| (l, data.alias_region(dfg))));
            } else if data.opcode().can_load()
                && !moves
                && data
                    .memflags_data(dfg)
                    .is_some_and(|flags| !flags.readonly())
            {
                loads.push((inst, home));
            }
        }
    }
    loads.retain(|&(load, home)| {
        let regions = [None, dfg.insts[load].alias_region(dfg)];
        !home.is_some_and(|l| regions.iter().any(|&region| written.contains(&(l, region))))
    });
    let deciding = (unnamed && !loads.is_empty()).then(|| deciding(func, &structure));
    let is_poll = |&load: &Inst| {
        let decides = |values: &EntitySet<Value>| values.contains(dfg.first_result(load));
        embedder.is_poll(func, load) || deciding.as_ref().is_some_and(decides)
    };
    loads
        .into_iter()
        .map(|load| load.0)
        .filter(is_poll)
        .collect()
}

fn writes(opcode: Opcode) -> bool {
    opcode.can_store() || opcode.is_call() || opcode.other_side_effects()
}

/// All that the tests of branches and traps are computed from, but for Spectre guards' bounds.
fn deciding(func: &Function, structure: &Structure) -> EntitySet<Value> {
    use Opcode::*;
    let (dfg, blocks) = (&func.dfg, structure.loops.all_blocks().iter());
    let insts = blocks.flat_map(|&block| func.layout.block_insts(block));
    let tests = insts.filter(|&i| matches!(dfg.insts[i].opcode(), Brif | BrTable | Trapz | Trapnz));
    let mut pending = Vec::from_iter(tests.map(|test| dfg.inst_args(test)[0]));
    let (mut found, mut passed) = (EntitySet::new(), Passed::new(dfg, &structure.cfg));
    while let Some(value) = pending.pop() {
        match dfg.value_def(value) {
            _ if !found.insert(dfg.resolve_aliases(value)) => {}
            ValueDef::Result(inst, _) => {
                let is_guard = dfg.insts[inst].opcode() == SelectSpectreGuard;
                pending.extend(&dfg.inst_args(inst)[usize::from(is_guard)..]);
            }
            ValueDef::Param(block, index) => pending.extend(passed.to(block, index)),
            ValueDef::Union(..) => {}
        }
    }
    found
}

/// The parameters of `block` to which a back edge passes a sum or a difference.
fn counters(func: &Function, structure: &Structure, block: Block) -> Vec<Value> {
    let (dfg, loops, mut found) = (&func.dfg, &structure.loops, Vec::new());
    let is_step = |inst| matches!(dfg.insts[inst].opcode(), Opcode::Iadd | Opcode::Isub);
    let latches = loops.headed_by(block).map_or(&[][..], |l| loops.latches(l));
    for branch in latches.iter().filter_map(|&b| func.layout.last_inst(b)) {
        for at in structure.entries.positions(dfg, branch, block) {
            let args = edges(dfg, branch)[at].args(&dfg.value_lists);
            found.extend(
                args.zip(dfg.block_params(block))
                    .filter_map(|(arg, &param)| {
                        is_step(dfg.value_def(arg.as_value()?).inst()?).then_some(param)
                    }),
            );
        }
    }
    found
}
