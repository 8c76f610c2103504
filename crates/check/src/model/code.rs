//! A function in the form that the model runs.

use crate::subject;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::types::INVALID;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Type, Value};

pub struct Code {
    pub func: Function,
    pub blocks: SecondaryMap<Block, Vec<Step>>,
}

/// An instruction with what would otherwise be looked up each time that it runs.
#[derive(Clone)]
pub struct Step {
    pub inst: Inst,
    pub data: InstructionData,
    /// The first three operands, padded with a value that is always zero.
    pub args: [u32; 3],
    /// The first two results, padded with a value that is never read.
    pub results: [u32; 2],
    pub from: Type,
    pub to: Type,
    /// Its last operand is a Spectre guard's result, plus a small constant at most.
    pub guarded: bool,
}

impl Code {
    pub fn new(func: &Function) -> Code {
        let mut func = func.clone();
        func.dfg.resolve_all_aliases();
        let dfg = &func.dfg;
        let zero = dfg.num_values() as u32;
        let type_of = |values: &[Value]| {
            values
                .first()
                .map_or(INVALID, |&value| dfg.value_type(value))
        };
        let step = |inst| {
            let (args, results) = (dfg.inst_args(inst), dfg.inst_results(inst));
            Step {
                inst,
                data: dfg.insts[inst],
                args: std::array::from_fn(|n| args.get(n).map_or(zero, |value| value.as_u32())),
                results: std::array::from_fn(|n| {
                    results.get(n).map_or(zero + 1, |value| value.as_u32())
                }),
                from: type_of(args),
                to: type_of(results),
                guarded: subject::address(&func, inst)
                    .is_some_and(|(base, offset)| is_guarded(&func, base, offset.into())),
            }
        };
        let mut blocks = SecondaryMap::new();
        for block in func.layout.blocks() {
            blocks[block] = func.layout.block_insts(block).map(step).collect();
        }
        Code { func, blocks }
    }
}

fn is_guarded(func: &Function, mut address: Value, mut offset: i64) -> bool {
    let definition = |value| {
        func.dfg
            .value_def(value)
            .inst()
            .map(|inst| func.dfg.insts[inst])
    };
    while let Some(InstructionData::Binary {
        opcode: Opcode::Iadd,
        args,
    }) = definition(address)
        && let Some(InstructionData::UnaryImm { imm, .. }) = definition(args[1])
        && (1..4096).contains(&imm.bits())
        && offset < 4096
    {
        (address, offset) = (args[0], offset + imm.bits());
    }
    (0..4096).contains(&offset)
        && definition(address).is_some_and(|data| data.opcode() == Opcode::SelectSpectreGuard)
}
