//! The analyses of control flow that every stage starts from.

use clif_scev::{LoopForest, Scev};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::Function;

/// True of a function until one of its edges changes.
pub(crate) struct Structure {
    pub cfg: ControlFlowGraph,
    pub domtree: DominatorTree,
    pub loops: LoopForest,
}

impl Structure {
    pub(crate) fn new(func: &Function) -> Structure {
        let cfg = ControlFlowGraph::with_function(func);
        let domtree = DominatorTree::with_function(func, &cfg);
        let loops = LoopForest::new(func, &cfg, &domtree);
        Structure {
            cfg,
            domtree,
            loops,
        }
    }

    pub(crate) fn scev<'f>(&'f self, func: &'f Function) -> Scev<'f> {
        Scev::new(func, &self.cfg, &self.domtree, &self.loops)
    }
}
