//! Removes the block parameters that only ever hold one value.
//!
//! SSA construction leaves them at the headers of nested loops, where each feeds the other. So all
//! are first taken to be redundant, and those that two values reach are struck off.

use super::{Structure, edges, edges_mut, unshare_tables};

use cranelift_codegen::entity::SecondaryMap;

use cranelift_codegen::ir::{Block, Function, Value};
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
    let mut is_changed = false;
    for block in blocks {
        for index in (0..func.dfg.num_block_params(block)).rev() {
            let param = func.dfg.block_params(block)[index];
            let Some(held) = holds[param].expand().filter(|&held| held != param) else {
                continue;
            };
            if !std::mem::replace(&mut is_changed, true) {
                unshare_tables(func);
            }
            for pred in structure.cfg.pred_iter(block) {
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
    is_changed
}

/// The value that each parameter of `blocks` holds, which is itself if it is needed.
fn solve(
    func: &Function,
    Structure { cfg, domtree, .. }: &Structure,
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
            for call in edges(dfg, pred.inst) {
                if call.block(&dfg.value_lists) == block {
                    let values = call.args(&dfg.value_lists).map(|arg| arg.as_value());
                    args.extend(values.map(|arg| Some(dfg.resolve_aliases(arg?))));
                }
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
