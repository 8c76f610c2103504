//! Finds the stores that may keep a poll alive, where the embedder does not name it.
//!
//! Cranelift merges a load with an earlier access of the same address, offset and type once no call
//! or store lies between them. So `while !*stop { turns += 1 }` may see the flag change only because
//! `turns` is in memory.

use super::merges::{conditions, place, sources};
use crate::ssa::{Structure, arguments, defining_block};
use clif_scev::Loop;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// The loads of a fixed address in a loop that Cranelift might merge with an access outside it, each
/// with its loop. Those in a function with an irreducible cycle all count, and have no loop.
fn fixed_loads(
    func: &Function,
    structure: &Structure,
    private: &EntitySet<Inst>,
) -> Vec<(Inst, Option<Loop>)> {
    let (dfg, loops) = (&func.dfg, &structure.loops);
    let mut blocks = loops.all_blocks().iter();
    let is_reducible = blocks.all(|&b| !loops.closes_cycle(b) || loops.headed_by(b).is_some());
    // For each place, the loop of its first access, and whether another is elsewhere.
    let mut homes = FxHashMap::default();
    let (mut moving, mut fixed) = (EntitySet::new(), Vec::new());
    for &block in loops.all_blocks() {
        let home = loops.innermost(block).filter(|_| is_reducible);
        moving.extend(counters(func, structure, block));
        for inst in func.layout.block_insts(block) {
            let moves = |&arg: &Value| {
                let is_inside = |l| defining_block(func, arg).is_some_and(|b| loops.contains(l, b));
                moving.contains(dfg.resolve_aliases(arg)) && home.is_some_and(is_inside)
            };
            let moves = dfg.inst_args(inst).iter().any(moves);
            moving.extend(dfg.inst_results(inst).iter().copied().filter(|_| moves));
            let Some(place) = place(dfg, inst).filter(|_| !private.contains(inst)) else {
                continue;
            };
            (homes.entry(place))
                .and_modify(|(first, is_spread)| *is_spread |= *first != home || !is_reducible)
                .or_insert((home, false));
            let flags = dfg.insts[inst].memflags_data(dfg);
            if dfg.insts[inst].opcode().can_load()
                && !moves
                && flags.is_some_and(|flags| !flags.readonly())
                && (home.is_some() || !is_reducible)
            {
                fixed.push((inst, home, place));
            }
        }
    }
    let spread = fixed.into_iter().filter(|load| homes[&load.2].1);
    spread.map(|(inst, home, _)| (inst, home)).collect()
}

/// Whether a branch depends on a load of a fixed address, in a loop where no call or store that
/// every iteration runs keeps Cranelift from merging it. Any other can go when a branch is folded.
pub(super) fn may_lose_poll(
    func: &Function,
    structure: &Structure,
    private: &EntitySet<Inst>,
) -> bool {
    let (dfg, Structure { domtree, loops, .. }) = (&func.dfg, structure);
    let loads = fixed_loads(func, structure, private);
    if loads.is_empty() {
        return false;
    }
    // Each loop with the regions that it is certain to write. No region stands for all.
    let mut written = FxHashSet::default();
    for l in loops.loops() {
        let mut last = loops.latches(l)[0];
        for &latch in loops.latches(l) {
            while !domtree.block_dominates(last, latch) {
                last = domtree.idom(last).expect("the header dominates each latch");
            }
        }
        let above = |&block: &Block| {
            let inner = loops.innermost(block).filter(|&inner| inner != l);
            domtree.idom(inner.map_or(block, |inner| loops.header(inner)))
        };
        let certain = std::iter::successors(Some(last), above)
            .take_while(|&block| loops.contains(l, block))
            .filter(|&block| loops.innermost(block) == Some(l));
        for inst in certain.flat_map(|block| func.layout.block_insts(block)) {
            let data = dfg.insts[inst];
            if data.opcode().is_call() || data.opcode().can_store() {
                written.insert((l, data.alias_region(dfg)));
            }
        }
    }
    let deciding = sources(func, structure, conditions(func, structure), |_| true);
    loads.into_iter().any(|(load, home)| {
        let regions = [None, dfg.insts[load].alias_region(dfg)];
        let is_kept_apart = |l| regions.iter().any(|&region| written.contains(&(l, region)));
        deciding.contains(dfg.first_result(load)) && !home.is_some_and(is_kept_apart)
    })
}

/// The loops that have to keep their stores. `private` are the accesses of private slots.
pub(super) fn polling_loops(
    func: &Function,
    structure: &Structure,
    private: &EntitySet<Inst>,
) -> EntitySet<Loop> {
    let (loops, mut polling) = (&structure.loops, EntitySet::new());
    let loads = fixed_loads(func, structure, private);
    polling.extend(loads.into_iter().filter_map(|(_, home)| home));
    // The whole nest keeps its stores: up to its root, then down again.
    for l in loops.loops().rev() {
        polling.extend(loops.parent(l).filter(|_| polling.contains(l)));
    }
    for l in loops.loops() {
        if loops
            .parent(l)
            .is_some_and(|parent| polling.contains(parent))
        {
            polling.insert(l);
        }
    }
    polling
}

/// The parameters of `block` to which a back edge passes a sum or a difference.
fn counters(func: &Function, structure: &Structure, block: Block) -> impl Iterator<Item = Value> {
    let (dfg, Structure { cfg, loops, .. }) = (&func.dfg, structure);
    let l = loops.headed_by(block);
    let steps = move |(from, arg): (Block, Option<Value>)| {
        let step = arg.and_then(|arg| dfg.value_def(arg).inst());
        l.is_some_and(|l| loops.contains(l, from))
            && step
                .is_some_and(|inst| matches!(dfg.insts[inst].opcode(), Opcode::Iadd | Opcode::Isub))
    };
    let params = dfg.block_params(block).iter().enumerate();
    let counting = params
        .filter(move |&(index, _)| l.is_some() && arguments(dfg, cfg, block, index).any(steps));
    counting.map(|(_, &param)| param)
}
