//! Removes the block parameters that only ever hold one value.
//!
//! SSA construction leaves them at the headers of nested loops, where each feeds the other. So all
//! are first taken to be redundant, and those that two values reach are struck off.

use super::{Structure, edges, edges_mut, unshare_tables};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, BlockCall, Function, Value};
use cranelift_codegen::packed_option::PackedOption;

/// A function whose answer has not settled after this many sweeps keeps its parameters.
const MAX_SWEEPS: usize = 12;

/// Prunes the parameters of `blocks`, which are reachable, and in the order of control flow.
/// Says whether any went.
pub(crate) fn prune_params(
    func: &mut Function,
    structure: &Structure,
    blocks: impl Iterator<Item = Block>,
) -> bool {
    let has_own = |&block: &Block| {
        func.dfg.num_block_params(block) > 0 && Some(block) != func.layout.entry_block()
    };
    let blocks: Vec<Block> = blocks.filter(has_own).collect();
    let Some(holds) = solve(func, structure, &blocks) else {
        return false;
    };
    let held = |param| holds[param].expand().filter(|&held| held != param);
    let (mut shrinking, mut aliases) = (EntitySet::new(), Vec::new());
    for block in blocks {
        for &param in func.dfg.block_params(block).iter().rev() {
            if let Some(held) = held(param) {
                shrinking.insert(block);
                aliases.push((param, held));
            }
        }
    }
    if aliases.is_empty() {
        return false;
    }
    unshare_tables(func);
    remove_params(func, &shrinking, |param| held(param).is_some());
    for (param, held) in aliases {
        func.dfg.change_to_alias(param, held);
    }
    true
}

/// Removes the parameters of `blocks` that are `unwanted`, with their arguments. No table may be
/// shared.
pub(super) fn remove_params(
    func: &mut Function,
    blocks: &EntitySet<Block>,
    unwanted: impl Fn(Value) -> bool,
) {
    if blocks.is_empty() {
        return;
    }
    let func = &mut func.stencil;
    let (dfg, layout, mut kept) = (&mut func.dfg, &func.layout, Vec::new());
    for inst in layout.blocks().filter_map(|block| layout.last_inst(block)) {
        for index in 0..edges(dfg, inst).len() {
            let edge = edges(dfg, inst)[index];
            let target = edge.block(&dfg.value_lists);
            if blocks.contains(target) {
                let pairs = edge.args(&dfg.value_lists).zip(dfg.block_params(target));
                kept.extend(pairs.filter_map(|(arg, &p)| (!unwanted(p)).then_some(arg)));
                let (edges, pool) = edges_mut(dfg, inst);
                edges[index] = BlockCall::new(target, kept.drain(..), pool);
            }
        }
    }
    for block in blocks.iter() {
        let params = dfg.detach_block_params(block);
        for param in params.as_slice(&dfg.value_lists).to_vec() {
            if !unwanted(param) {
                dfg.attach_block_param(block, param);
            }
        }
    }
}

/// The value that each parameter of `blocks` holds, which is itself if it is needed.
fn solve(
    func: &Function,
    Structure {
        cfg,
        domtree,
        entries,
        ..
    }: &Structure,
    blocks: &[Block],
) -> Option<SecondaryMap<Value, PackedOption<Value>>> {
    let dfg = &func.dfg;
    let mut is_param = SecondaryMap::<Value, bool>::new();
    let mut holds = SecondaryMap::<Value, PackedOption<Value>>::new();
    is_param.resize(dfg.num_values());
    holds.resize(dfg.num_values());
    // The arguments of all edges, and for each parameter the first, the step and the end of its own.
    let (mut args, mut open) = (Vec::new(), Vec::new());
    for &block in blocks {
        let (params, start) = (dfg.block_params(block), args.len());
        for pred in cfg
            .pred_iter(block)
            .filter(|pred| domtree.is_reachable(pred.block))
        {
            for at in entries.positions(dfg, pred.inst, block) {
                let values = edges(dfg, pred.inst)[at].args(&dfg.value_lists);
                args.extend(values.map(|arg| Some(dfg.resolve_aliases(arg.as_value()?))));
            }
        }
        for (index, &param) in params.iter().enumerate() {
            is_param[param] = true;
            open.push((param, start + index, params.len(), args.len()));
        }
    }
    for _ in 0..MAX_SWEEPS {
        let mut changed = false;
        open.retain(|&(param, first, step, end)| {
            let own = args[first..end].iter().step_by(step);
            // A parameter that has not been reached yet holds nothing.
            let mut values = own.filter_map(|&arg| match arg {
                None => Some(param),
                Some(arg) if arg == param => None,
                Some(arg) if is_param[arg] => holds[arg].expand(),
                arg => arg,
            });
            let first = values.next();
            let held = if values.all(|value| Some(value) == first) {
                first
            } else {
                Some(param)
            };
            changed |= std::mem::replace(&mut holds[param], held.into()).expand() != held;
            held != Some(param)
        });
        if !changed {
            return Some(holds);
        }
    }
    None
}
