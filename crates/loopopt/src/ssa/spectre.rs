//! The values from which the conditions of Spectre guards are computed.
//!
//! An equal value will not do for one of these: equalities rest on branches, which a processor
//! that speculates does not respect.

use super::Passed;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Function, Opcode, Value, ValueDef};

/// Each guard's condition, and what instructions compute it from. A flag is followed through
/// block parameters as far as its comparison; the parameters that are compared end the search.
pub(crate) fn guard_conditions(func: &Function, cfg: &ControlFlowGraph) -> EntitySet<Value> {
    let (dfg, mut passed) = (&func.dfg, Passed::new(&func.dfg, cfg));
    let insts = (func.layout.blocks()).flat_map(|block| func.layout.block_insts(block));
    let guards = insts.filter(|&inst| dfg.insts[inst].opcode() == Opcode::SelectSpectreGuard);
    let mut pending: Vec<_> = guards.map(|g| (dfg.inst_args(g)[0], true)).collect();
    let (mut found, mut flags) = (EntitySet::new(), EntitySet::new());
    while let Some((value, is_flag)) = pending.pop() {
        let value = dfg.resolve_aliases(value);
        if !(found.insert(value) | (is_flag && flags.insert(value))) {
            continue;
        }
        match dfg.value_def(value) {
            ValueDef::Result(inst, _) => {
                let opcode = dfg.insts[inst].opcode();
                if !opcode.can_load() && !opcode.is_call() {
                    let is_flag = is_flag && opcode != Opcode::Icmp;
                    pending.extend(dfg.inst_args(inst).iter().map(|&arg| (arg, is_flag)));
                }
            }
            ValueDef::Param(block, index) if is_flag => {
                pending.extend(passed.to(block, index).map(|arg| (arg, true)));
            }
            _ => {}
        }
    }
    found
}
