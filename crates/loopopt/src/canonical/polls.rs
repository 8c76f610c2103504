//! Finds the stores that may keep a poll or a volatile access alive.
//!
//! Cranelift merges a load with an earlier access of the same address, offset and type once no call
//! or store lies between them. So `while !*stop { turns += 1 }` may see the flag change only because
//! `turns` is in memory. What the load decides is not asked, since that has too many spellings.

use crate::Embedder;
use crate::ssa::{Structure, arguments, defining_block};
use clif_scev::Loop;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value};
use rustc_hash::FxHashMap;

/// The loops that have to keep their stores, or `None` if the whole function has to. `variables`
/// are the accesses of private slots.
pub(super) fn polling_loops(
    func: &Function,
    structure: &Structure,
    variables: &EntitySet<Inst>,
    embedder: &dyn Embedder,
) -> Option<EntitySet<Loop>> {
    let (dfg, loops) = (&func.dfg, &structure.loops);
    // For each offset and type, the loop of its first access, and whether another is elsewhere.
    let mut homes = FxHashMap::default();
    let (mut moving, mut fixed_loads) = (EntitySet::new(), Vec::new());
    for &block in loops.all_blocks() {
        let home = loops.innermost(block);
        if loops.closes_cycle(block) && loops.headed_by(block).is_none() {
            return None;
        }
        moving.extend(counters(func, structure, block));
        for inst in func.layout.block_insts(block) {
            let data = dfg.insts[inst];
            let moves = |&arg: &Value| {
                let is_inside = |l| defining_block(func, arg).is_some_and(|b| loops.contains(l, b));
                moving.contains(dfg.resolve_aliases(arg)) && home.is_some_and(is_inside)
            };
            let moves = dfg.inst_args(inst).iter().any(moves);
            moving.extend(dfg.inst_results(inst).iter().copied().filter(|_| moves));
            let (value, offset) = match data {
                _ if variables.contains(inst) => continue,
                InstructionData::Load { offset, .. } => (dfg.first_result(inst), offset),
                InstructionData::Store { args, offset, .. } => (args[0], offset),
                _ => continue,
            };
            let is_load = data.opcode().can_load();
            if embedder.is_volatile(func, inst) || is_load && embedder.is_poll(func, inst) {
                return None;
            }
            let key = (offset, dfg.value_type(value));
            let (first, is_spread) = homes.entry(key).or_insert((home, false));
            *is_spread |= *first != home;
            if is_load
                && !moves
                && data
                    .memflags_data(dfg)
                    .is_some_and(|flags| !flags.readonly())
            {
                fixed_loads.extend(home.map(|l| (l, key)));
            }
        }
    }
    let mut polling = EntitySet::new();
    polling.extend(
        fixed_loads
            .iter()
            .filter(|(_, key)| homes[key].1)
            .map(|load| load.0),
    );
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
    Some(polling)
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
