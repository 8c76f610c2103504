//! Loads that are safe wherever their address is defined, and where the input defines it.
//!
//! Only its operands hold a `can_move` load behind a branch. The pass replaces values by equal
//! ones that exist earlier, so in the output they may not.

use super::{change_flags, respelt};
use crate::Embedder;
use crate::ssa::{Structure, defining_block, is_pure};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Value, ValueDef};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

/// An address that is computed from more values than this counts as defined at its load.
const MAX_OPERANDS: usize = 32;

/// The earliest point at which the input has the address of a load.
#[derive(Clone, Copy)]
enum Anchor {
    /// It is arithmetic on the function's parameters.
    Entry,
    /// The end of this block.
    Block(Block),
}

impl Anchor {
    /// Whether control has passed it when it reaches `header`. A stage may have removed the block.
    fn precedes(self, domtree: &DominatorTree, header: Block) -> bool {
        match self {
            Anchor::Entry => true,
            Anchor::Block(block) => {
                block != header
                    && domtree.is_reachable(block)
                    && domtree.block_dominates(block, header)
            }
        }
    }
}

/// The anchor of each load that may move, or that the embedder calls always accessible.
pub(crate) struct Anchors {
    /// Those that cannot fault at their anchor.
    safe: FxHashMap<Inst, Anchor>,
    /// The `can_move` loads that an operand holds back, each after those that dominate it.
    held: Vec<(Inst, Anchor)>,
}

impl Anchors {
    pub(super) fn new(func: &Function, structure: &Structure, embedder: &dyn Embedder) -> Anchors {
        let Structure { domtree, loops, .. } = structure;
        let (mut safe, mut held) = (FxHashMap::default(), Vec::new());
        for &block in loops.all_blocks() {
            let is_in_loop = loops.innermost(block).is_some();
            for inst in func.layout.block_insts(block) {
                let InstructionData::Load { arg, flags, .. } = func.dfg.insts[inst] else {
                    continue;
                };
                let flags = func.dfg.mem_flags[flags];
                let is_safe = is_in_loop
                    && (flags.can_move() && flags.notrap()
                        || embedder.always_accessible(func, inst));
                if is_safe || flags.can_move() {
                    let anchor = anchor(func, domtree, arg).unwrap_or(Anchor::Block(block));
                    safe.extend(is_safe.then_some((inst, anchor)));
                    if flags.can_move() && !matches!(anchor, Anchor::Entry) {
                        held.push((inst, anchor));
                    }
                }
            }
        }
        Anchors { safe, held }
    }

    /// Whether `load`, which is in the loop of `header`, is safe on entry to that loop.
    pub fn is_safe_before(&self, domtree: &DominatorTree, load: Inst, header: Block) -> bool {
        (self.safe.get(&load)).is_some_and(|anchor| anchor.precedes(domtree, header))
    }

    /// Takes `can_move` from the loads that an operand held back, and moves them out of the loops
    /// that Cranelift would have. Says whether there are any.
    pub(super) fn pin(&self, func: &mut Function) -> bool {
        let mut structure = None;
        for &(load, anchor) in &self.held {
            if func.layout.inst_block(load).is_none() {
                continue;
            }
            if is_pure(&func.dfg, load) {
                let structure = structure.get_or_insert_with(|| Structure::new(func));
                hoist(func, structure, load, anchor);
            }
            change_flags(func, load, |flags| {
                respelt(flags, flags.explicit_endianness())
            });
        }
        !self.held.is_empty()
    }
}

/// Where the latest value is defined that the e-graph cannot move and `address` is computed from.
fn anchor(func: &Function, domtree: &DominatorTree, address: Value) -> Option<Anchor> {
    let (dfg, mut latest) = (&func.dfg, Anchor::Entry);
    let mut pending: SmallVec<[Value; 8]> = smallvec![address];
    for _ in 0..MAX_OPERANDS {
        let Some(value) = pending.pop() else {
            return Some(latest);
        };
        match dfg.value_def(value) {
            ValueDef::Result(inst, _) if floats(func, inst) => {
                pending.extend_from_slice(dfg.inst_args(inst));
            }
            ValueDef::Param(block, _) if Some(block) == func.layout.entry_block() => {}
            _ => {
                let home = defining_block(func, value)?;
                if latest.precedes(domtree, home) {
                    latest = Anchor::Block(home);
                }
            }
        }
    }
    None
}

/// Whether the e-graph is certain to place `inst` by its operands alone.
fn floats(func: &Function, inst: Inst) -> bool {
    let dfg = &func.dfg;
    is_pure(dfg, inst) && !dfg.insts[inst].opcode().can_trap() && dfg.inst_results(inst).len() == 1
}

/// Moves `load` ahead of the loops that come after its anchor and its operand.
fn hoist(func: &mut Function, structure: &Structure, load: Inst, anchor: Anchor) {
    let Structure { domtree, loops, .. } = structure;
    let operand = defining_block(func, func.dfg.inst_args(load)[0]).map(Anchor::Block);
    let innermost = func
        .layout
        .inst_block(load)
        .and_then(|b| loops.innermost(b));
    let headers = std::iter::successors(innermost, |&l| loops.parent(l)).map(|l| loops.header(l));
    let is_after = |&header: &Block| {
        anchor.precedes(domtree, header) && operand.is_some_and(|o| o.precedes(domtree, header))
    };
    let outermost = headers.take(MAX_OPERANDS).take_while(is_after).last();
    if let Some(end) = outermost.and_then(|h| func.layout.last_inst(domtree.idom(h)?)) {
        func.layout.remove_inst(load);
        func.layout.insert_inst(load, end);
    }
}
