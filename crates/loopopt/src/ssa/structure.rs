//! The analyses of control flow that every stage starts from.

use super::Entries;
use crate::spare::{self, Spares};
use clif_scev::{LoopForest, Meter, Scev};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::Function;

/// The graphs of a function with more blocks than this are not kept for the next.
const MAX_SPARE_BLOCKS: usize = 4096;

thread_local! {
static SPARES: Spares<(ControlFlowGraph, DominatorTree)> = Spares::default();
}

/// True of a function until one of its edges changes.
pub(crate) struct Structure {
    pub cfg: ControlFlowGraph,
    pub domtree: DominatorTree,
    pub loops: LoopForest,
    pub entries: Entries,
    blocks: usize,
}

impl Structure {
    pub(crate) fn new(func: &Function) -> Structure {
        let fresh = || (ControlFlowGraph::new(), DominatorTree::new());
        let (mut cfg, mut domtree) = spare::take(&SPARES).unwrap_or_else(fresh);
        cfg.compute(func);
        domtree.compute(func, &cfg);
        let loops = LoopForest::new(func, &cfg, &domtree);
        Structure {
            cfg,
            domtree,
            loops,
            entries: Entries::default(),
            blocks: func.dfg.num_blocks(),
        }
    }

    /// An analysis whose work is charged to `meter`.
    pub(crate) fn scev<'f>(&'f self, func: &'f Function, meter: &Meter) -> Scev<'f> {
        let mut scev = Scev::new(func, &self.cfg, &self.domtree, &self.loops);
        scev.exprs.meter = meter.clone();
        scev
    }
}

impl Drop for Structure {
    fn drop(&mut self) {
        if self.blocks <= MAX_SPARE_BLOCKS {
            let cfg = std::mem::replace(&mut self.cfg, ControlFlowGraph::new());
            let domtree = std::mem::replace(&mut self.domtree, DominatorTree::new());
            spare::keep(&SPARES, (cfg, domtree));
        }
    }
}
