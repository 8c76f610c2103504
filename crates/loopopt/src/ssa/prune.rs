//! Removes the block parameters that only ever hold one value.
//!
//! SSA construction leaves them at the headers of nested loops, where each feeds the other. So all
//! are first taken to be redundant, and those that two values reach are struck off.

use super::{edges, edges_mut, unshare_tables};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Function, Value};
use cranelift_codegen::packed_option::PackedOption;

/// A function whose answer has not settled after this many sweeps keeps its parameters.
const MAX_SWEEPS: usize = 12;

pub(crate) fn prune_params(func: &mut Function, cfg: &ControlFlowGraph, domtree: &DominatorTree) {
    let dfg = &func.dfg;
    let blocks: Vec<_> = domtree
        .cfg_rpo()
        .copied()
        .skip(1)
        .filter(|&block| dfg.num_block_params(block) > 0)
        .collect();
    // The value that each parameter holds: itself if it is needed, and none before it is reached.
    let mut holds = SecondaryMap::<Value, PackedOption<Value>>::new();
    let mut is_param = cranelift_codegen::entity::EntitySet::new();
    is_param.extend(
        blocks
            .iter()
            .flat_map(|&block| dfg.block_params(block))
            .copied(),
    );
    let mut incoming: Vec<Option<Value>> = Vec::new();
    let settled = (0..MAX_SWEEPS).any(|_| {
        let mut changed = false;
        for &block in &blocks {
            let params = dfg.block_params(block);
            incoming.clear();
            incoming.resize(params.len(), None);
            for pred in cfg.pred_iter(block) {
                let reachable = domtree.is_reachable(pred.block);
                for call in edges(dfg, pred.inst)
                    .iter()
                    .filter(|call| reachable && call.block(&dfg.value_lists) == block)
                {
                    for ((arg, &param), so_far) in
                        call.args(&dfg.value_lists).zip(params).zip(&mut incoming)
                    {
                        let arg = arg.as_value().map(|arg| dfg.resolve_aliases(arg));
                        let held = arg.map_or(Some(param), |arg| {
                            if is_param.contains(arg) {
                                holds[arg].expand()
                            } else {
                                Some(arg)
                            }
                        });
                        if arg != Some(param) && held.is_some() && *so_far != held {
                            *so_far = if so_far.is_none() { held } else { Some(param) };
                        }
                    }
                }
            }
            for (&param, &held) in params.iter().zip(&incoming) {
                if holds[param].expand() != Some(param) && holds[param].expand() != held {
                    (holds[param], changed) = (held.into(), true);
                }
            }
        }
        !changed
    });
    let replacement = |param| {
        holds[param]
            .expand()
            .filter(|&held| settled && held != param)
    };
    if !is_param.keys().any(|param| replacement(param).is_some()) {
        return;
    }
    unshare_tables(func);
    for block in blocks {
        for index in (0..func.dfg.num_block_params(block)).rev() {
            let param = func.dfg.block_params(block)[index];
            let Some(held) = replacement(param) else {
                continue;
            };
            for pred in cfg.pred_iter(block) {
                let (calls, pool) = edges_mut(&mut func.dfg, pred.inst);
                for call in calls {
                    if call.block(pool) == block {
                        call.remove(index, pool);
                    }
                }
            }
            func.dfg.remove_block_param(param);
            func.dfg.change_to_alias(param, held);
        }
    }
}
