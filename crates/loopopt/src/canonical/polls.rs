//! Finds the loops whose stores keep a poll alive.
//!
//! Cranelift merges a load with an earlier one once no call or store lies between them. So
//! `while !*stop { turns += 1 }` may see the flag change only because `turns` is in memory.

use crate::Embedder;
use crate::ssa::{defining_block, edges};
use clif_scev::{Loop, LoopForest};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value};

/// What a value in a loop is computed from.
#[derive(Clone, Copy, Default)]
struct Origin {
    /// A parameter of a block in its innermost loop.
    moves: bool,
    /// A parameter of a block in any loop.
    is_index: bool,
    /// A load, in this loop, of an address that is fixed there.
    flag_of: Option<Loop>,
}

struct Search<'a> {
    func: &'a Function,
    loops: &'a LoopForest,
    origins: SecondaryMap<Value, Origin>,
    polling: EntitySet<Loop>,
}

/// The loops that may poll and make no call, and the loops inside them.
pub(super) fn polling_loops(
    func: &Function,
    loops: &LoopForest,
    embedder: &dyn Embedder,
) -> EntitySet<Loop> {
    let mut search = Search {
        func,
        loops,
        origins: SecondaryMap::new(),
        polling: EntitySet::new(),
    };
    let mut calling = EntitySet::new();
    for &block in loops.all_blocks() {
        let Some(l) = loops.innermost(block) else {
            continue;
        };
        for &param in func.dfg.block_params(block) {
            let origin = &mut search.origins[param];
            (origin.moves, origin.is_index) = (true, true);
        }
        for inst in func.layout.block_insts(block) {
            let opcode = func.dfg.insts[inst].opcode();
            let is_named = || embedder.is_poll(func, inst) || embedder.is_volatile(func, inst);
            if opcode.is_call() {
                calling.insert(l);
            } else if opcode.can_load() && is_named() {
                search.polling.insert(l);
            }
            search.results(l, inst);
            search.decisions(l, inst);
        }
    }
    let mut found = EntitySet::new();
    for l in loops.loops() {
        let is_inside = loops.parent(l).is_some_and(|outer| found.contains(outer));
        if is_inside || search.polling.contains(l) && !calling.contains(l) {
            found.insert(l);
        }
    }
    found
}

impl Search<'_> {
    fn origin(&self, value: Value) -> Origin {
        self.origins[self.func.dfg.resolve_aliases(value)]
    }

    fn results(&mut self, l: Loop, inst: Inst) {
        let (dfg, mut origin) = (&self.func.dfg, Origin::default());
        for &arg in dfg.inst_args(inst) {
            let is_inside = |block: Block| self.loops.contains(l, block);
            let of_arg = self.origin(arg);
            origin.moves |= of_arg.moves && defining_block(self.func, arg).is_some_and(is_inside);
            origin.is_index |= of_arg.is_index;
            origin.flag_of = origin.flag_of.max(of_arg.flag_of);
        }
        let data = dfg.insts[inst];
        let joins_conditions = matches!(data.opcode(), Opcode::Band | Opcode::Bor | Opcode::Select);
        if let InstructionData::Load { flags, .. } = data
            && !origin.moves
            && !dfg.mem_flags[flags].readonly()
        {
            (origin.flag_of, origin.is_index) = (Some(l), false);
        } else if origin.is_index && !joins_conditions {
            // What is compared with an index, or added to one, is a bound or a base.
            origin.flag_of = None;
        }
        for &result in dfg.inst_results(inst) {
            self.origins[result] = origin;
        }
    }

    /// Notes the flags by which `inst` leaves `l`, or that it hands to later blocks.
    fn decisions(&mut self, l: Loop, inst: Inst) {
        let (dfg, pool) = (&self.func.dfg, &self.func.dfg.value_lists);
        let mut leaves = matches!(dfg.insts[inst].opcode(), Opcode::Trapz | Opcode::Trapnz);
        for edge in edges(dfg, inst) {
            let target = edge.block(pool);
            leaves |= !self.loops.contains(l, target);
            for (arg, &param) in edge.args(pool).zip(dfg.block_params(target)) {
                let flag_of = arg.as_value().and_then(|arg| self.origin(arg).flag_of);
                if target == self.loops.header(l) {
                    // The next iteration may test it.
                    self.polling.extend(flag_of);
                } else {
                    self.origins[param].flag_of = self.origins[param].flag_of.max(flag_of);
                }
            }
        }
        if let Some(&condition) = dfg.inst_args(inst).first().filter(|_| leaves) {
            self.polling.extend(self.origin(condition).flag_of);
        }
    }
}
