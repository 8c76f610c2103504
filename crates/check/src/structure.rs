//! What must hold of the pass's output without running it.

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Function, Inst};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::verify_function;
use std::collections::HashMap;

/// What is wrong with `optimised`, which the pass made from `original`.
pub fn flaw(original: &Function, optimised: &Function, isa: &dyn TargetIsa) -> Option<String> {
    if let Err(errors) = verify_function(optimised, isa) {
        return Some(format!(
            "the verifier rejects it: {}",
            errors.to_string().trim_end()
        ));
    }
    if !is_reducible(optimised) && is_reducible(original) {
        return Some("it is irreducible, and the original is not".into());
    }
    let before: HashMap<_, _> = calls(original)
        .map(|call| (original.srcloc(call), call))
        .collect();
    calls(optimised).find_map(|call| {
        let Some(&source) = before.get(&optimised.srcloc(call)) else {
            return Some(format!(
                "{call} has the source location of no call of the original"
            ));
        };
        let is_kept = original.dfg.user_stack_map_entries(source)
            == optimised.dfg.user_stack_map_entries(call);
        (!is_kept).then(|| format!("{call} lacks the stack map of {source}"))
    })
}

fn calls(func: &Function) -> impl Iterator<Item = Inst> {
    let insts = func
        .layout
        .blocks()
        .flat_map(|block| func.layout.block_insts(block));
    insts.filter(|&inst| func.dfg.insts[inst].opcode().is_call())
}

/// Whether every edge that goes back in a depth-first order goes to a dominator.
fn is_reducible(func: &Function) -> bool {
    let cfg = ControlFlowGraph::with_function(func);
    let tree = DominatorTree::with_function(func, &cfg);
    let mut finished = SecondaryMap::new();
    tree.cfg_postorder().iter().all(|&block| {
        finished[block] = true;
        cfg.succ_iter(block)
            .all(|next| finished[next] || tree.block_dominates(next, block))
    })
}
