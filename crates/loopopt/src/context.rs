//! What all the nests of one function are lifted and planned with.

use crate::lift::Paths;
use crate::profit::Estimate;
use crate::rewrite::SlotContents;
use crate::safeguard::Anchors;
use crate::ssa::Entries;
use crate::target::Target;
use crate::{Config, Embedder, Reason, Stage};
use clif_scev::{LoopForest, Scev};
use cranelift_codegen::ir::{Function, Inst};

pub(crate) struct Context<'a> {
    pub func: &'a Function,
    pub loops: &'a LoopForest,
    pub entries: &'a Entries,
    pub scev: Scev<'a>,
    pub paths: &'a Paths,
    pub slots: SlotContents,
    pub embedder: &'a dyn Embedder,
    pub anchors: &'a Anchors,
    pub target: &'a Target,
    pub config: &'a Config,
    /// What is expected of the root.
    pub estimate: Estimate,
    pub show: &'a mut dyn FnMut(&str, Stage),
}

impl Context<'_> {
    /// The reason that names `inst`.
    pub fn blame(&self, inst: Inst) -> Reason {
        Reason::Instruction(inst, self.func.dfg.insts[inst].opcode())
    }
}
