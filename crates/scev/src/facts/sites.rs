//! The places that establish facts, linked from each block up the dominator tree.
//!
//! A fact survives to every place that its site dominates: its leaves dominate the site, so none
//! of them can change without control passing through the site again.

use std::ops::Range;

use cranelift_codegen::entity::{EntityRef, PrimaryMap, SecondaryMap, entity_impl};
use cranelift_codegen::ir::{Block, Inst, Opcode};
use smallvec::SmallVec;

use super::{Fact, Scope};
use crate::exits::is_conditional_trap;
use crate::{Loop, Scev};

/// How many of the nearest sites a scope draws on.
const MAX_SITES: usize = 48;
/// How many of the nearest loops lend it their induction variables.
const MAX_LOOPS: usize = 6;
/// How many of the nearest loops that are over lend it the outcomes of their tests.
const MAX_FINISHED: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
struct SiteId(u32);
entity_impl!(SiteId);

#[derive(Clone, Copy)]
enum Source {
    Edge(Inst, u32),
    NoTrap(Inst),
    Header(Loop),
}

struct Site {
    source: Source,
    above: Option<SiteId>,
    /// Its part of `Sites::facts`, once that has been worked out.
    facts: Option<Range<usize>>,
}

#[derive(Clone, Copy, Default)]
struct BlockSites {
    /// The nearest site on entry.
    entry: Option<SiteId>,
    /// The sites of the block's own traps, which have consecutive numbers.
    traps: (usize, usize),
    /// The nearest loop whose header dominates the block.
    last_loop: Option<Loop>,
}

impl BlockSites {
    fn after_traps(self, count: usize) -> Option<SiteId> {
        if count == 0 {
            self.entry
        } else {
            Some(SiteId::new(self.traps.0 + count - 1))
        }
    }
}

#[derive(Default)]
pub(crate) struct Sites {
    sites: PrimaryMap<SiteId, Site>,
    blocks: SecondaryMap<Block, Option<BlockSites>>,
    facts: Vec<Fact>,
}

impl Sites {
    fn push(&mut self, source: Source, above: Option<SiteId>) -> Option<SiteId> {
        Some(self.sites.push(Site {
            source,
            above,
            facts: None,
        }))
    }
}

impl Scev<'_> {
    /// The facts from the nearest branches and traps above `scope`, the nearest loops above it,
    /// and the very nearest even if it is beyond those.
    pub(super) fn collect_facts(
        &mut self,
        scope: &Scope,
    ) -> (Vec<Fact>, SmallVec<[Loop; 4]>, Option<Loop>) {
        let block = self.block_sites(scope.block);
        let layout = &self.cx.func.layout;
        let traps = &self.sites.sites.values().as_slice()[block.traps.0..block.traps.1];
        let passed = traps.partition_point(|site| match (site.source, scope.before) {
            (Source::NoTrap(trap), Some(inst)) => layout.pp_cmp(trap, inst).is_lt(),
            _ => false,
        });
        let (mut facts, mut loops) = (Vec::with_capacity(MAX_SITES / 2), SmallVec::new());
        let (mut next, mut finished) = (block.after_traps(passed), 0);
        let forest = self.cx.loops;
        let is_over = |l| !forest.contains(l, scope.block);
        for _ in 0..MAX_SITES {
            let Some(id) = next else {
                break;
            };
            match self.sites.sites[id].source {
                Source::Header(l) => {
                    // Of the loops that are over, only the last is likely to have left a value in use.
                    if loops.len() < MAX_LOOPS && (!is_over(l) || finished == 0) {
                        loops.push(l);
                    }
                    finished += usize::from(is_over(l));
                }
                Source::Edge(inst, _) | Source::NoTrap(inst) => {
                    let home = || forest.innermost(layout.inst_block(inst)?);
                    if finished < MAX_FINISHED || !home().is_some_and(is_over) {
                        let range = self.site_facts(id);
                        facts.extend_from_slice(&self.sites.facts[range]);
                    }
                }
            }
            next = self.sites.sites[id].above;
        }
        (facts, loops, block.last_loop)
    }

    /// The nearest other loop whose header dominates that of `l`.
    pub(crate) fn loop_above(&mut self, l: Loop) -> Option<Loop> {
        let above = self.cx.domtree.idom(self.cx.loops.header(l))?;
        self.block_sites(above).last_loop
    }

    fn site_facts(&mut self, id: SiteId) -> Range<usize> {
        if let Some(range) = &self.sites.sites[id].facts {
            return range.clone();
        }
        let cond = match self.sites.sites[id].source {
            Source::Edge(inst, index) => self.edge_condition(inst, index),
            Source::NoTrap(inst) => self.trap_condition(inst).map(|cond| cond.negated()),
            Source::Header(_) => None,
        };
        let start = self.sites.facts.len();
        if let Some(cond) = cond {
            Fact::add(&mut self.exprs, cond, &mut self.sites.facts);
        }
        self.sites.sites[id]
            .facts
            .insert(start..self.sites.facts.len())
            .clone()
    }

    fn block_sites(&mut self, block: Block) -> BlockSites {
        let (func, edges) = (self.cx.func, self.edges());
        let mut unlinked = Vec::new();
        let mut next = Some(block).filter(|&block| self.cx.domtree.is_reachable(block));
        while let Some(block) = next.filter(|&block| self.sites.blocks[block].is_none()) {
            unlinked.push(block);
            next = self.cx.domtree.idom(block);
        }
        let mut sites = next
            .and_then(|block| self.sites.blocks[block])
            .unwrap_or_default();
        for block in unlinked.into_iter().rev() {
            let mut last = sites.after_traps(sites.traps.1 - sites.traps.0);
            if let Some(edge) = edges
                .sole_entry(block)
                .filter(|edge| func.dfg.insts[edge.inst].opcode() != Opcode::Jump)
            {
                last = self.sites.push(Source::Edge(edge.inst, edge.index), last);
            }
            if let Some(l) = self.cx.loops.headed_by(block) {
                last = self.sites.push(Source::Header(l), last);
                sites.last_loop = Some(l);
            }
            (sites.entry, sites.traps.0) = (last, self.sites.sites.len());
            for inst in func
                .layout
                .block_insts(block)
                .filter(|&inst| is_conditional_trap(func, inst))
            {
                last = self.sites.push(Source::NoTrap(inst), last);
            }
            sites.traps.1 = self.sites.sites.len();
            self.sites.blocks[block] = Some(sites);
        }
        sites
    }
}
