//! The step of a range that includes its end.
//!
//! So that the counter cannot wrap, rustc leaves the loop if `i >= n`, and then adds `i < n` to `i`.

use super::Context;
use crate::ssa::edges;
use clif_scev::is_word;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{DataFlowGraph, Inst, InstructionData, Opcode, Value};

/// The second operand of `sum`, if that is a comparison which the branch to its block has settled.
pub(super) fn settled_step(cx: &Context, sum: Inst) -> Option<i64> {
    let dfg = &cx.func.dfg;
    let (cc, operands) = comparison(dfg, dfg.inst_args(sum)[1])?;
    let block = cx.func.layout.inst_block(sum)?;
    let mut preds = cx.scev.cfg().pred_iter(block);
    let branch = preds.next().filter(|_| preds.next().is_none())?.inst;
    let InstructionData::Brif { arg, .. } = dfg.insts[branch] else {
        return None;
    };
    let (tested, _) = comparison(dfg, arg).filter(|tested| tested.1 == operands)?;
    let is_taken =
        |successor: usize| edges(dfg, branch)[successor].block(&dfg.value_lists) == block;
    let holds = match [0, 1].map(is_taken) {
        [true, false] => tested,
        [false, true] => tested.complement(),
        _ => return None,
    };
    (cc == holds).then_some(1)
}

/// The comparison that `value` is, or is the zero extension of.
fn comparison(dfg: &DataFlowGraph, value: Value) -> Option<(IntCC, [Value; 2])> {
    let data = |value| Some(dfg.insts[dfg.value_def(value).inst()?]);
    let test = match data(value)? {
        InstructionData::Unary {
            opcode: Opcode::Uextend,
            arg,
        } => data(arg)?,
        data => data,
    };
    match test {
        InstructionData::IntCompare { cond, args, .. } if is_word(dfg.value_type(value)) => {
            Some((cond, args.map(|arg| dfg.resolve_aliases(arg))))
        }
        _ => None,
    }
}
