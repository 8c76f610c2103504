//! The forest of natural loops, built on Cranelift's dominator tree.
//!
//! Loops are found from the inside out by walking back from their latches, with finished loops
//! collapsed by union-find (Tarjan, "Testing flow graph reducibility").

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::{EntityRef, PrimaryMap, SecondaryMap, entity_impl};
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function};
use cranelift_codegen::packed_option::PackedOption;
use smallvec::SmallVec;

/// A natural loop. Parents are numbered before their children, and siblings in reverse postorder.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Loop(u32);
entity_impl!(Loop, "loop");

#[derive(Clone, Debug)]
struct LoopData {
    header: Block,
    parent: Option<Loop>,
    children: SmallVec<[Loop; 2]>,
    latches: SmallVec<[Block; 2]>,
    depth: u32,
    height: u32,
    /// The loop's blocks are `order[start..start + len]`.
    start: u32,
    len: u32,
    irreducible: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct BlockData {
    innermost: PackedOption<Loop>,
    /// One more than the index in `order`; 0 for an unreachable block.
    position: u32,
    closes_cycle: bool,
}

/// The natural loops of a function. Unreachable blocks belong to none.
///
/// ```
/// use clif_scev::LoopForest;
/// use cranelift_codegen::dominator_tree::DominatorTree;
/// use cranelift_codegen::flowgraph::ControlFlowGraph;
///
/// let functions = cranelift_reader::parse_functions(
///     "function %nest(i8) {
///     block0(v0: i8):
///         jump block1
///     block1:
///         jump block2
///     block2:
///         brif v0, block2, block1
///     }",
/// )?;
/// let cfg = ControlFlowGraph::with_function(&functions[0]);
/// let domtree = DominatorTree::with_function(&functions[0], &cfg);
/// let loops = LoopForest::new(&functions[0], &cfg, &domtree);
/// assert_eq!(Vec::from_iter(loops.loops().map(|l| loops.depth(l))), [1, 2]);
/// # Ok::<(), cranelift_reader::ParseError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct LoopForest {
    loops: PrimaryMap<Loop, LoopData>,
    blocks: SecondaryMap<Block, BlockData>,
    order: Vec<Block>,
}

impl LoopForest {
    /// Finds the loops of `func`, in time almost linear in its control-flow graph.
    pub fn new(func: &Function, cfg: &ControlFlowGraph, domtree: &DominatorTree) -> Self {
        let mut forest = Self::default();
        forest.blocks.resize(func.dfg.num_blocks());
        let irreducible_edges = forest.find_headers(cfg, domtree);
        forest.find_bodies(cfg, domtree);
        forest.lay_out(domtree);
        forest.renumber();
        for (from, to) in irreducible_edges {
            forest.mark_irreducible(from, to);
        }
        forest
    }

    /// Whether the function has no natural loop.
    pub fn is_empty(&self) -> bool {
        self.loops.is_empty()
    }

    /// Every loop, each before the loops that it contains.
    pub fn loops(&self) -> impl DoubleEndedIterator<Item = Loop> + ExactSizeIterator + use<> {
        self.loops.keys()
    }

    /// The block through which the loop is entered.
    pub fn header(&self, l: Loop) -> Block {
        self.loops[l].header
    }

    /// The loop that directly contains `l`.
    pub fn parent(&self, l: Loop) -> Option<Loop> {
        self.loops[l].parent
    }

    /// The loops directly inside `l`.
    pub fn children(&self, l: Loop) -> &[Loop] {
        &self.loops[l].children
    }

    /// The nesting depth, 1 for an outermost loop.
    pub fn depth(&self, l: Loop) -> u32 {
        self.loops[l].depth
    }

    /// The levels of `l` and of the loops in it, 1 for an innermost loop.
    pub fn height(&self, l: Loop) -> u32 {
        self.loops[l].height
    }

    /// The blocks of `l` and of the loops in it, header first, in a topological order of the
    /// forward edges. The blocks of each nested loop are adjacent.
    pub fn blocks(&self, l: Loop) -> &[Block] {
        let data = &self.loops[l];
        &self.order[data.start as usize..][..data.len as usize]
    }

    /// Every reachable block of the function, ordered as in [`blocks`](Self::blocks).
    pub fn all_blocks(&self) -> &[Block] {
        &self.order
    }

    /// The innermost loop that contains `block`.
    pub fn innermost(&self, block: Block) -> Option<Loop> {
        self.blocks[block].innermost.expand()
    }

    /// The loop whose header is `block`.
    pub fn headed_by(&self, block: Block) -> Option<Loop> {
        self.innermost(block).filter(|&l| self.header(l) == block)
    }

    /// Whether `block` is in `l`, at any depth. Takes constant time.
    pub fn contains(&self, l: Loop, block: Block) -> bool {
        let data = &self.loops[l];
        self.blocks[block].position.wrapping_sub(data.start + 1) < data.len
    }

    /// The blocks that branch back to the header, each once.
    pub fn latches(&self, l: Loop) -> &[Block] {
        &self.loops[l].latches
    }

    /// Whether `l` holds a cycle with several entries, at any depth.
    pub fn is_irreducible(&self, l: Loop) -> bool {
        self.loops[l].irreducible
    }

    /// Whether a retreating edge leads to `block`. Every cycle, natural or not, has such a block.
    pub fn closes_cycle(&self, block: Block) -> bool {
        self.blocks[block].closes_cycle
    }

    /// Whether `a` is ahead of `b` in [`all_blocks`](Self::all_blocks).
    pub(crate) fn comes_before(&self, a: Block, b: Block) -> bool {
        self.position(a) < self.position(b)
    }

    /// A number that grows along [`all_blocks`](Self::all_blocks).
    pub(crate) fn position(&self, block: Block) -> u32 {
        self.blocks[block].position
    }

    /// Creates the loops in reverse postorder, and returns the retreating edges that are no back
    /// edges.
    fn find_headers(
        &mut self,
        cfg: &ControlFlowGraph,
        domtree: &DominatorTree,
    ) -> Vec<(Block, Block)> {
        let mut irreducible_edges = Vec::new();
        for &block in domtree.cfg_rpo() {
            let mut latches = SmallVec::new();
            for pred in cfg.pred_iter(block).map(|pred| pred.block) {
                let seen = self.blocks[pred].position != 0;
                if seen || !domtree.is_reachable(pred) {
                    continue;
                }
                self.blocks[block].closes_cycle = true;
                if domtree.block_dominates(block, pred) {
                    latches.push(pred);
                } else {
                    irreducible_edges.push((pred, block));
                }
            }
            self.blocks[block].position = 1;
            if !latches.is_empty() {
                let l = self.loops.push(LoopData {
                    header: block,
                    parent: None,
                    children: SmallVec::new(),
                    latches,
                    depth: 1,
                    height: 1,
                    start: 0,
                    len: 1,
                    irreducible: false,
                });
                self.blocks[block].innermost = l.into();
            }
        }
        irreducible_edges
    }

    fn find_bodies(&mut self, cfg: &ControlFlowGraph, domtree: &DominatorTree) {
        let mut outermost: Vec<Loop> = self.loops().collect();
        let mut work = Vec::new();
        for l in self.loops().rev() {
            work.extend_from_slice(&self.loops[l].latches);
            while let Some(mut block) = work.pop() {
                if let Some(mut inner) = self.innermost(block) {
                    while outermost[inner.index()] != inner {
                        let above = outermost[outermost[inner.index()].index()];
                        outermost[inner.index()] = above;
                        inner = above;
                    }
                    if inner == l {
                        continue;
                    }
                    outermost[inner.index()] = l;
                    self.loops[inner].parent = Some(l);
                    self.loops[l].len += self.loops[inner].len;
                    self.loops[l].height = self.height(l).max(self.height(inner) + 1);
                    block = self.header(inner);
                } else {
                    self.blocks[block].innermost = l.into();
                    self.loops[l].len += 1;
                }
                let preds = cfg.pred_iter(block).map(|pred| pred.block);
                work.extend(preds.filter(|&pred| domtree.is_reachable(pred)));
            }
        }
    }

    /// Fills `order`: reverse postorder, except that a whole loop stands where its header does.
    fn lay_out(&mut self, domtree: &DominatorTree) {
        self.order = domtree.cfg_postorder().to_vec();
        // The next free position in each loop, and lastly outside all loops.
        let outside = self.loops.len();
        let mut next = vec![0; outside + 1];
        for &block in domtree.cfg_rpo() {
            if let Some(l) = self.headed_by(block) {
                let around = self.parent(l).map_or(outside, Loop::index);
                self.loops[l].start = next[around];
                next[l.index()] = next[around];
                next[around] += self.loops[l].len;
            }
            let cursor = &mut next[self.innermost(block).map_or(outside, Loop::index)];
            self.order[*cursor as usize] = block;
            *cursor += 1;
            self.blocks[block].position = *cursor;
        }
    }

    /// Numbers the loops in the order of their headers in `order`, which is a preorder.
    fn renumber(&mut self) {
        let mut renamed = vec![Loop(0); self.loops.len()];
        let mut loops: PrimaryMap<Loop, LoopData> = PrimaryMap::with_capacity(renamed.len());
        for &block in &self.order {
            let Some(old) = self.innermost(block) else {
                continue;
            };
            if self.header(old) == block {
                let mut data = self.loops[old].clone();
                renamed[old.index()] = loops.next_key();
                data.parent = data.parent.map(|parent| renamed[parent.index()]);
                if let Some(parent) = data.parent {
                    data.depth = loops[parent].depth + 1;
                    loops[parent].children.push(renamed[old.index()]);
                }
                loops.push(data);
            }
            self.blocks[block].innermost = renamed[old.index()].into();
        }
        self.loops = loops;
    }

    fn mark_irreducible(&mut self, from: Block, to: Block) {
        let mut around = self.innermost(to);
        while let Some(l) = around.filter(|&l| !self.is_irreducible(l)) {
            self.loops[l].irreducible = self.contains(l, from);
            around = self.parent(l);
        }
    }
}
