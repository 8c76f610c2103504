//! Which blocks of a loop a fast loop can hold, and where their branches meet again.

use crate::form::Imm;
use clif_scev::{Loop, LoopForest};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, types};

/// A block parameter counts as so many instructions, since planning compares each with the others.
const PARAM_SIZE: usize = 4;

/// What `inst` adds to the size of a nest.
pub(super) fn inst_size(func: &Function, inst: Inst) -> usize {
    usize::from(func.dfg.insts[inst].opcode() != Opcode::Iconst)
}

/// What is known of a block as a part of one loop. A child loop counts as its header.
#[derive(Clone, Copy, Default)]
struct Place {
    /// The back edge can be reached from here without passing an obstacle or a cold block.
    hot: bool,
    /// Its index in the loop's blocks.
    order: usize,
    /// The nearest block that every hot path from here passes. `None` is the back edge.
    join: Option<Block>,
    /// What keeps it from being hot.
    obstacle: Option<Inst>,
}

/// The hot paths through every loop of a function.
pub(crate) struct Paths {
    /// Each block in its innermost loop, and each header in the parent loop.
    places: SecondaryMap<Block, Place>,
    /// Each header in its own loop.
    headers: SecondaryMap<Block, Place>,
    /// The size of a loop's own hot blocks, by header.
    sizes: SecondaryMap<Block, usize>,
}

impl Paths {
    pub fn new(
        func: &Function,
        cfg: &ControlFlowGraph,
        loops: &LoopForest,
        wanted: &dyn Fn(Loop) -> bool,
    ) -> Paths {
        let mut paths = Paths {
            places: SecondaryMap::new(),
            headers: SecondaryMap::new(),
            sizes: SecondaryMap::new(),
        };
        let mut successors: Vec<Block> = Vec::new();
        for l in loops.loops().rev().filter(|&l| wanted(l)) {
            let header = loops.header(l);
            for (order, &block) in loops.blocks(l).iter().enumerate().rev() {
                let Some(inner) = loops.innermost(block) else {
                    continue;
                };
                let mut place = Place {
                    order,
                    ..Place::default()
                };
                let mut size = func.dfg.num_block_params(block) * PARAM_SIZE;
                if inner == l {
                    let mut insts = func
                        .layout
                        .block_insts(block)
                        .inspect(|&inst| size += inst_size(func, inst));
                    place.obstacle = insts
                        .find(|&inst| !is_supported(func, inst, !loops.children(l).is_empty()));
                    if place.obstacle.is_none() && !func.layout.is_cold(block) {
                        successors.extend(cfg.succ_iter(block));
                    }
                } else if loops.header(inner) == block && loops.parent(inner) == Some(l) {
                    place.obstacle = paths.headers[block].obstacle;
                    if paths.headers[block].hot {
                        let all = loops.blocks(inner).iter().flat_map(|&b| cfg.succ_iter(b));
                        successors.extend(all.filter(|&s| !loops.contains(inner, s)));
                    }
                } else {
                    continue;
                }
                for next in successors.drain(..).filter(|&s| loops.contains(l, s)) {
                    let next = (next != header).then_some(next);
                    match next.map(|b| paths.places[b]).filter(|p| !p.hot) {
                        Some(rare) => place.obstacle = place.obstacle.or(rare.obstacle),
                        None if place.hot => place.join = paths.meet(place.join, next),
                        None => (place.hot, place.join) = (true, next),
                    }
                }
                if place.hot && inner == l {
                    paths.sizes[header] += size;
                }
                *(if block == header {
                    &mut paths.headers[block]
                } else {
                    &mut paths.places[block]
                }) = place;
            }
        }
        paths
    }

    fn meet(&self, mut a: Option<Block>, mut b: Option<Block>) -> Option<Block> {
        while a != b {
            let (x, y) = (self.places[a?], self.places[b?]);
            if x.order < y.order {
                a = x.join
            } else {
                b = y.join
            }
        }
        a
    }

    /// Whether the loop with this header has a hot path around it.
    pub fn iterates(&self, header: Block) -> bool {
        self.headers[header].hot
    }

    /// The size of the hot paths of the loop with this header, without inner loops.
    pub fn size(&self, header: Block) -> usize {
        self.sizes[header]
    }

    /// Whether a branch to `block`, from inside the loop around it, stays on a hot path.
    pub fn is_hot(&self, block: Block) -> bool {
        self.places[block].hot
    }

    fn place(&self, header: Block, block: Block) -> Place {
        if block == header {
            self.headers[block]
        } else {
            self.places[block]
        }
    }

    /// Where the hot successors of `block` meet, in the loop with this header.
    pub fn join(&self, header: Block, block: Block) -> Block {
        self.place(header, block).join.unwrap_or(header)
    }

    /// An instruction that keeps `block` from being hot.
    pub fn obstacle(&self, header: Block, block: Block) -> Option<Inst> {
        self.place(header, block).obstacle
    }
}

/// Whether the form can hold `inst`, of a loop that `has_loops` in it or not.
pub(crate) fn is_supported(func: &Function, inst: Inst, has_loops: bool) -> bool {
    let dfg = &func.dfg;
    let mut values = dfg.inst_args(inst).iter().chain(dfg.inst_results(inst));
    if func.debug_tags.has(inst) || values.any(|&v| dfg.value_type(v).is_dynamic_vector()) {
        return false;
    }
    match dfg.insts[inst] {
        InstructionData::Jump { .. }
        | InstructionData::Brif { .. }
        | InstructionData::UnaryImm { .. } => true,
        // Only as the test ahead of an unrolled inner loop.
        InstructionData::BranchTable { table, .. } => {
            has_loops && dfg.jump_tables[table].as_slice().len() == 2
        }
        InstructionData::Load { arg: addr, .. }
        | InstructionData::Store {
            args: [_, addr], ..
        } => dfg.value_type(addr) == types::I64,
        data => data.opcode() == Opcode::Nop || Imm::of(dfg, inst).is_some(),
    }
}
