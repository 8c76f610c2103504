//! Rules out the loops that cannot be the root of a nest, as far as their blocks tell.

use super::Reasons;
use crate::Reason;
use crate::job::Job;
use crate::lift::{MAX_INSTRUCTIONS, Paths};
use crate::ssa::Structure;
use clif_scev::LoopForest;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Function, types};

/// The most loops inside one another that are lifted together.
pub(super) const MAX_HEIGHT: u32 = 6;
/// The most blocks in a nest, rare ones included.
const MAX_BLOCKS: usize = 400;

/// Why each loop cannot be a root, and the paths through those that are roots or lie in one.
pub(super) fn screen(job: &Job, settled: &EntitySet<Block>) -> (Reasons, Paths) {
    let (func, estimates, pointer) = (&*job.func, job.estimates(), job.isa.pointer_type());
    let Structure { cfg, loops, .. } = &job.structure;
    let (mut reasons, mut covered) = (by_shape(func, loops, settled), EntitySet::new());
    for l in loops.loops() {
        let is_inside = loops
            .parent(l)
            .is_some_and(|parent| covered.contains(parent));
        if reasons[l].is_none() && (is_inside || estimates.verdict(l).is_ok()) {
            covered.insert(l);
        }
        reasons[l] = match estimates.verdict(l) {
            _ if pointer != types::I64 => Some(Reason::Type(pointer)),
            Err(reason) if estimates.is_barred(l) => Some(reason),
            verdict => reasons[l].or(verdict.err()),
        };
    }
    let paths = Paths::new(func, cfg, loops, &|l| covered.contains(l));
    for l in loops.loops() {
        let header = loops.header(l);
        reasons[l] = reasons[l].or_else(|| {
            // An edge from a later loop closes a cycle with two entries, and neither loop could be
            // edited after the other.
            let mut sources = cfg
                .pred_iter(header)
                .filter_map(|pred| loops.innermost(pred.block));
            if sources.any(|source| source > l && !loops.contains(l, loops.header(source))) {
                Some(Reason::Irreducible)
            } else if !paths.iterates(header) {
                let blame = |inst| Reason::Instruction(inst, func.dfg.insts[inst].opcode());
                Some(paths.obstacle(header, header).map_or(Reason::Cold, blame))
            } else {
                (paths.size(header) > MAX_INSTRUCTIONS).then_some(Reason::TooLarge)
            }
        });
    }
    (reasons, paths)
}

/// What keeps each loop, or one inside it, from being lifted.
fn by_shape(func: &Function, loops: &LoopForest, settled: &EntitySet<Block>) -> Reasons {
    let mut reasons = Reasons::new();
    reasons.resize(loops.loops().len());

    for l in loops.loops().rev() {
        let (header, children) = (loops.header(l), loops.children(l).iter());
        let is_large = loops.height(l) > MAX_HEIGHT || loops.blocks(l).len() > MAX_BLOCKS;
        let checks = [
            (func.layout.is_cold(header), Reason::Cold),
            (settled.contains(header), Reason::Unprofitable),
            (loops.is_irreducible(l), Reason::Irreducible),
            (is_large, Reason::TooLarge),
        ];
        let own = checks
            .into_iter()
            .filter_map(|(fails, reason)| fails.then_some(reason));
        let inside = children
            .filter_map(|&inner| reasons[inner])
            .filter(|&reason| reason != Reason::Cold);
        reasons[l] = own.chain(inside).next();
    }
    reasons
}
