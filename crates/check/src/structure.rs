//! What must hold of the pass's output without running it.

use crate::subject::instructions;
use clif_loopopt_exec::catch_panic;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Function, Inst};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::verify_function;

/// What is wrong with `optimised`, which the pass made from `original`.
pub fn flaw(original: &Function, optimised: &Function, isa: &dyn TargetIsa) -> Option<String> {
    if let Some(errors) = invalidity(optimised, isa) {
        return Some(format!("the verifier rejects it: {errors}"));
    }
    if !is_reducible(optimised) && is_reducible(original) {
        return Some("it is irreducible, and the original is not".into());
    }
    let is_copy = |call, source| {
        original.srcloc(source) == optimised.srcloc(call)
            && original.dfg.insts[source].opcode() == optimised.dfg.insts[call].opcode()
            && original.debug_tags.get(source) == optimised.debug_tags.get(call)
            && original.dfg.user_stack_map_entries(source)
                == optimised.dfg.user_stack_map_entries(call)
    };
    let stray =
        calls(optimised).find(|&call| !calls(original).any(|source| is_copy(call, source)))?;
    Some(format!(
        "{stray} has lost its stack map, its handlers, its debug tags or its source location"
    ))
}

/// The verifier's objections. On some ill-typed instructions it panics.
pub fn invalidity(func: &Function, isa: &dyn TargetIsa) -> Option<String> {
    let errors = || {
        verify_function(func, isa)
            .err()
            .map(|errors| errors.to_string().trim_end().to_owned())
    };
    catch_panic(errors).unwrap_or_else(|panic| Some(panic.to_string()))
}

fn calls(func: &Function) -> impl Iterator<Item = Inst> {
    instructions(func).filter(|&inst| func.dfg.insts[inst].opcode().is_call())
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
