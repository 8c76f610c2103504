//! Estimates how often each block runs, where the embedder does not say.

use crate::Embedder;
use crate::ssa::{Structure, edges, is_failure};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Opcode};

/// A branch is so many times as likely to go towards a loop as to go round it.
const TOWARDS_A_LOOP: f32 = 8.0;

/// For each block, the share of the iterations of its innermost loop that run it, or of the calls
/// if it is in none. A header has the share with which its loop is entered.
pub(super) fn shares(
    func: &Function,
    structure: &Structure,
    embedder: &dyn Embedder,
) -> SecondaryMap<Block, f32> {
    let (dfg, Structure { loops, domtree, .. }) = (&func.dfg, structure);
    let (mut shares, approaches) = (SecondaryMap::<Block, f32>::new(), approaches(structure));
    shares.resize(dfg.num_blocks());
    let mut targets = Vec::new();
    for &block in loops.all_blocks() {
        let (home, is_header) = (loops.innermost(block), loops.headed_by(block).is_some());
        // Paths that meet again are no likelier than the block where they parted.
        let above = domtree
            .idom(block)
            .filter(|&above| loops.innermost(above) == home);
        let most = above
            .filter(|&above| loops.headed_by(above).is_none())
            .map_or(1.0, |above| shares[above]);
        shares[block] = if domtree.idom(block).is_none() {
            1.0
        } else {
            shares[block].min(most)
        };
        let Some(branch) = func.layout.last_inst(block) else {
            continue;
        };
        let bias = (dfg.insts[branch].opcode() == Opcode::Brif)
            .then(|| embedder.branch_bias(func, branch));
        for (i, target) in edges(dfg, branch)
            .iter()
            .map(|edge| edge.block(&dfg.value_lists))
            .enumerate()
        {
            match home.filter(|&l| !loops.contains(l, target)) {
                // A loop is left as often as it is entered, by whichever exit.
                Some(l) => shares[target] = shares[target].max(shares[loops.header(l)]),
                None => targets.push((
                    target,
                    match bias.flatten().and_then(probability) {
                        Some(first) => [first, 1.0 - first][i],
                        None if approaches.contains(target) && !func.layout.is_cold(target) => {
                            TOWARDS_A_LOOP
                        }
                        None if is_failure(func, target) => f32::EPSILON,
                        None => 1.0,
                    },
                )),
            }
        }
        let own = if is_header { 1.0 } else { shares[block] };
        let total: f32 = targets.iter().map(|target| target.1).sum();
        for (target, weight) in targets.drain(..) {
            if weight > 0.0 && home.is_none_or(|l| target != loops.header(l)) {
                shares[target] += own * weight / total;
            }
        }
    }
    shares
}

/// An embedder's `hint`, if it is a probability.
pub(crate) fn probability(hint: f32) -> Option<f32> {
    (0.0..=1.0).contains(&hint).then_some(hint)
}

/// The headers, and the blocks with one predecessor that every path to some header passes.
fn approaches(
    Structure {
        cfg,
        domtree,
        loops,
        ..
    }: &Structure,
) -> EntitySet<Block> {
    let (mut seen, mut approaches) = (EntitySet::new(), EntitySet::new());
    for header in loops.loops().map(|l| loops.header(l)) {
        approaches.insert(header);
        let above = std::iter::successors(domtree.idom(header), |&block| domtree.idom(block));
        let fresh = above.take_while(|&block| seen.insert(block));
        approaches.extend(fresh.filter(|&block| cfg.pred_iter(block).nth(1).is_none()));
    }
    approaches
}
