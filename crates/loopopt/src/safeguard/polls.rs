//! Keeps volatile accesses and polls from being merged.
//!
//! Cranelift merges a load with an earlier access of the same address once no call or store lies
//! between them. So `while !*stop { turns += 1 }` may see the flag change only because `turns` is
//! in memory, or because of a call on a branch that is never taken. The pass removes both.

use super::place::{locate, place};
use super::{Access, insert_barrier, repeated};
use crate::Embedder;
use crate::ssa::{Passed, Structure, defining_block, edges};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value, ValueDef};
use rustc_hash::FxHashSet;

/// Puts a barrier at each volatile access or poll that Cranelift may merge. `is_loose` says that
/// its e-graph may now find addresses to be equal that are spelt differently.
pub(super) fn keep_apart(
    func: &mut Function,
    accesses: &[Access],
    is_loose: bool,
    embedder: &dyn Embedder,
) {
    let mut fenced = exposed_polls(func, accesses, is_loose, embedder);
    let all = accesses.iter().map(|access| access.inst);
    let volatile = Vec::from_iter(all.clone().filter(|&inst| embedder.is_volatile(func, inst)));
    if !volatile.is_empty() {
        let places = repeated(all.map(|inst| place(&func.dfg, inst)));
        let may_merge = |&inst: &Inst| is_loose || places.contains(&place(&func.dfg, inst));
        fenced.extend(volatile.into_iter().filter(may_merge));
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

/// The polls of the loops that have no store or call to keep them alive: `all`, or one of each loop.
/// A flag that a loop tests several times counts each time, in any loop.
/// A poll is a load that the embedder names, or one of a fixed address that a branch depends on.
fn exposed_polls(
    func: &Function,
    accesses: &[Access],
    all: bool,
    embedder: &dyn Embedder,
) -> EntitySet<Inst> {
    let (dfg, structure) = (&func.dfg, Structure::new(func));
    let loops = &structure.loops;
    // A cycle that is no loop hides which addresses are fixed.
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
            if is_fence(data.opcode()) {
                written.extend(home.map(|l| (l, data.alias_region(dfg))));
            } else if let InstructionData::Load { flags, .. } = data
                && !moves
                && !dfg.mem_flags[flags].readonly()
            {
                loads.push((inst, home));
            }
        }
    }
    // A loop may test one flag several times. What is in a region that it writes is no such flag.
    let key = |&(load, home): &(Inst, _)| {
        let region = dfg.insts[load].alias_region(dfg);
        let is_data =
            region.is_some() && Option::is_some_and(home, |l| written.contains(&(l, region)));
        (!is_data).then(|| (place(dfg, load), home))
    };
    let twice = repeated(loads.iter().filter_map(key));
    let is_twice = |load: &_| key(load).is_some_and(|key| twice.contains(&key));
    loads.retain(|&(load, home)| {
        let regions = [None, dfg.insts[load].alias_region(dfg)];
        is_twice(&(load, home))
            || !home.is_some_and(|l| regions.iter().any(|&region| written.contains(&(l, region))))
    });
    let (mut exposed, mut served) = (EntitySet::new(), EntitySet::new());
    if loads.is_empty() {
        return exposed;
    }
    let fields = repeated(accesses.iter().map(|access| locate(dfg, access.inst).1));
    let deciding = deciding(func, &structure, &moving);
    for (load, home) in loads {
        if fields.contains(&locate(dfg, load).1)
            && (embedder.is_poll(func, load) || deciding.contains(dfg.first_result(load)))
            && (all || is_twice(&(load, home)) || home.is_none_or(|l| served.insert(l)))
        {
            exposed.insert(load);
        }
    }
    exposed
}

/// Whether Cranelift takes `opcode` to change memory.
fn is_fence(opcode: Opcode) -> bool {
    use Opcode::*;
    opcode.can_store()
        || opcode.is_call()
        || matches!(opcode, AtomicLoad | Fence | Debugtrap | SequencePoint)
}

/// All that branches and traps depend on, other than as the address of a load or as the bound of an
/// index that is `moving`.
fn deciding(func: &Function, structure: &Structure, moving: &EntitySet<Value>) -> EntitySet<Value> {
    use Opcode::*;
    let (dfg, blocks) = (&func.dfg, structure.loops.all_blocks().iter());
    let mut pending = Vec::new();
    for inst in blocks.flat_map(|&block| func.layout.block_insts(block)) {
        let opcode = dfg.insts[inst].opcode();
        if matches!(opcode, Brif | BrTable) || opcode.can_trap() {
            pending.extend_from_slice(dfg.inst_args(inst));
        }
    }
    let (mut found, mut passed) = (EntitySet::new(), Passed::new(dfg, &structure.cfg));
    while let Some(value) = pending.pop() {
        match dfg.value_def(value) {
            _ if !found.insert(dfg.resolve_aliases(value)) => {}
            ValueDef::Result(inst, _) if dfg.insts[inst].opcode().can_load() => {}
            ValueDef::Result(inst, _) => {
                let (data, args) = (dfg.insts[inst], dfg.inst_args(inst));
                let is_index = |&arg: &Value| moving.contains(dfg.resolve_aliases(arg));
                let is_order = |cc: IntCC| !matches!(cc, IntCC::Equal | IntCC::NotEqual);
                let is_bound = data.cond_code().is_some_and(is_order) && args.iter().any(is_index);
                let followed = &args[usize::from(data.opcode() == SelectSpectreGuard)..];
                pending.extend(followed.iter().filter(|&arg| !is_bound || is_index(arg)));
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
