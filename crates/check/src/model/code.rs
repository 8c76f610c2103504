//! A function in the form that the model runs.

use super::memory::Memory;
use super::movable;
use crate::subject;
use clif_loopopt::Embedder;
use clif_loopopt_exec::{Data, symbol_name};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::types::{F16, F128, INVALID};
use cranelift_codegen::ir::{
    Block, Endianness, FuncRef, Function, GlobalValue, GlobalValueData, Inst, InstructionData,
    Opcode, Type, Value,
};

pub struct Code {
    pub func: Function,
    pub blocks: SecondaryMap<Block, Vec<Step>>,
    /// How many values a run needs: the function's own, then the padding and the early results.
    pub registers: usize,
    /// The index of each callee in the program.
    pub callees: SecondaryMap<FuncRef, Option<usize>>,
    /// The address of each symbol of read-only data.
    pub symbols: SecondaryMap<GlobalValue, Option<u64>>,
    /// Whether a `can_move` load waits for more than the function's arguments.
    pub has_held_loads: bool,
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
    pub has_two_results: bool,
    pub from: Type,
    pub to: Type,
    /// Its last operand is a Spectre guard's result, plus a small constant at most.
    pub guarded: bool,
    /// The embedder says that this access never faults.
    pub never_faults: bool,
    /// It has a type or a byte order that the model lacks.
    pub is_exotic: bool,
    /// It is a copy that tries a `can_move` load ahead of its place.
    pub is_early: bool,
}

impl Code {
    /// `names` are those of the program's functions.
    pub fn new(func: &Function, names: &[String], data: &[Data], embedder: &dyn Embedder) -> Code {
        let mut func = func.clone();
        func.dfg.resolve_all_aliases();
        let mut blocks = SecondaryMap::new();
        for block in func.layout.blocks() {
            let insts = func.layout.block_insts(block);
            blocks[block] = insts.map(|inst| Step::new(&func, inst, embedder)).collect();
        }
        let (mut callees, mut symbols) = (SecondaryMap::new(), SecondaryMap::new());
        for (callee, import) in &func.dfg.ext_funcs {
            let name = symbol_name(&func, &import.name);
            callees[callee] = names.iter().position(|it| *it == name);
        }
        for (symbol, value) in &func.global_values {
            if let GlobalValueData::Symbol { name, offset, .. } = value {
                let name = symbol_name(&func, name);
                symbols[symbol] = (data.iter().position(|it| it.name == name))
                    .map(|n| Memory::data_address(n).wrapping_add_signed(offset.bits()));
            }
        }
        let mut code = Code {
            registers: func.dfg.num_values() + 2,
            func,
            blocks,
            callees,
            symbols,
            has_held_loads: false,
        };
        movable::add_early_loads(&mut code);
        code
    }
}

impl Step {
    fn new(func: &Function, inst: Inst, embedder: &dyn Embedder) -> Step {
        let (dfg, data) = (&func.dfg, func.dfg.insts[inst]);
        let zero = dfg.num_values() as u32;
        let (args, results) = (dfg.inst_args(inst), dfg.inst_results(inst));
        let [from, to] =
            [args, results].map(|values| values.first().map_or(INVALID, |&it| dfg.value_type(it)));
        let address = subject::address(func, inst);
        let byte_order = (data.memflags_data(dfg)).and_then(|flags| flags.explicit_endianness());
        Step {
            inst,
            data,
            args: std::array::from_fn(|n| args.get(n).map_or(zero, |value| value.as_u32())),
            results: std::array::from_fn(|n| {
                results.get(n).map_or(zero + 1, |value| value.as_u32())
            }),
            has_two_results: results.len() == 2,
            from,
            to,
            guarded: address.is_some_and(|(base, offset)| is_guarded(func, base, offset.into())),
            never_faults: address.is_some() && embedder.never_faults(func, inst),
            is_exotic: byte_order == Some(Endianness::Big) || is_exotic(from) || is_exotic(to),
            is_early: false,
        }
    }
}

fn is_exotic(ty: Type) -> bool {
    ty.is_dynamic_vector() || ty.bits() > 128 || [F16, F128].contains(&ty.lane_type())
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
