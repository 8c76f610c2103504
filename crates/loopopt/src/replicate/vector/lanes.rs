//! The lanes of a step: how many suit a loop, in which order, and which nodes differ between them.

use crate::form::{Def, Form, Item, Level, Loop, Merge, Node, NodeSet, each_item};
use crate::replicate::carry::Carry;
use crate::replicate::reduction::Reduction;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

/// The most parts that the widest value of a loop may take.
const MAX_PARTS: u32 = 4;

/// The level whose iterations are in lanes.
pub(in crate::replicate) struct Lanes {
    pub(super) level: Level,
    pub(super) count: u32,
    /// The first lane has the last iteration, which suits streams that run downwards.
    pub(super) reversed: bool,
    pub(super) divergent: NodeSet,
    /// What the items of the body define.
    pub(super) results: NodeSet,
    /// The next value of each phi that is not a reduction.
    pub(super) nexts: FxHashMap<Node, Node>,
    /// The next value of each scan, with its phi.
    pub(super) scans: FxHashMap<Node, (Node, Reduction)>,
    /// Phis whose lanes are being worked out. To meet one again is to find a recurrence.
    pub(super) pending: Vec<Node>,
    pub(super) floors: FxHashMap<Node, u32>,
    /// Some store is made lane by lane.
    pub(super) scatters: bool,
    pub(super) depth: u32,
}

/// The nodes of `l` that differ from one of its iterations to the next, given that no store of
/// one iteration reaches a load of another.
fn divergent(form: &Form, l: &Loop, extra: impl Iterator<Item = Node>) -> NodeSet {
    let mut feeds: Vec<(Node, SmallVec<[Node; 3]>)> = Vec::new();
    each_item(&l.body, &mut |item| match item {
        Item::Load { result, access } => feeds.push((*result, smallvec![access.addr])),
        Item::If { cond, merges, .. } => {
            let sources = |m: &Merge| (m.result, smallvec![*cond, m.values[0], m.values[1]]);
            feeds.extend(merges.iter().map(sources))
        }
        Item::Loop(inner) => feeds.extend(
            inner
                .phis
                .iter()
                .flat_map(|p| [p.node, p.last].map(|n| (n, smallvec![p.init, p.next]))),
        ),
        _ => {}
    });
    let (mut set, mut seen, mut nodes) =
        (NodeSet::default(), NodeSet::default(), form.inputs(&l.body));
    l.phis
        .iter()
        .map(|phi| phi.next)
        .chain(extra)
        .for_each(|n| form.reach(n, &mut seen, &mut |n| nodes.push(n)));
    set.extend(l.phis.iter().map(|phi| phi.node));
    for node in nodes {
        match form.def(node) {
            Def::Op(op) => feeds.push((node, op.args.clone())),
            Def::Affine(a) if a.stride(l.level).is_some() => set.extend([node]),
            _ => {}
        }
    }
    feeds.sort_unstable_by_key(|feed| feed.0);
    // Phis feed nodes that come before them, so one sweep may not be enough.
    let mut grew = true;
    while grew {
        grew = false;
        for (node, from) in &feeds {
            grew |= from.iter().any(|&n| set.contains(n)) && set.insert(*node);
        }
    }
    set
}

/// How many lanes suit the loop `l`: enough to fill a vector with its narrowest elements.
pub(crate) fn natural_lanes(form: &Form, l: &Loop) -> u32 {
    let varying = divergent(form, l, std::iter::empty());
    let (mut narrowest, mut widest) = (u32::MAX, 1);
    each_item(&l.body, &mut |item| {
        if let Some(access) = item.access().filter(|access| varying.contains(access.addr)) {
            (narrowest, widest) = (
                narrowest.min(access.ty.bytes()),
                widest.max(access.ty.bytes()),
            );
        }
    });
    if narrowest == u32::MAX {
        narrowest = l
            .phis
            .iter()
            .map(|phi| form.ty(phi.node).bytes())
            .max()
            .unwrap_or(16);
    }
    (16 / narrowest).min(16 * MAX_PARTS / widest)
}

impl Lanes {
    pub(in crate::replicate) fn new(form: &mut Form, l: &Loop, count: u32, carry: &Carry) -> Lanes {
        let chained = (0..l.phis.len()).filter(|&i| carry.is_chained(i, count));
        let nexts: FxHashMap<_, _> = chained.map(|i| (l.phis[i].node, l.phis[i].next)).collect();
        let (mut downwards, mut results) = (0, NodeSet::default());
        each_item(&l.body, &mut |item| {
            item.each_result(&mut |result| _ = results.insert(result));
            let addr = item.access().and_then(|access| form.affine(access.addr));
            downwards -= addr
                .and_then(|addr| addr.const_stride(&form.exprs, l.level))
                .map_or(0, i64::signum);
        });
        Lanes {
            level: l.level,
            count,
            reversed: downwards > 0 && nexts.is_empty(),
            divergent: divergent(
                form,
                l,
                carry
                    .reductions
                    .iter()
                    .chain(&carry.scans)
                    .flatten()
                    .map(|r| r.operand),
            ),
            results,
            nexts,
            scans: l
                .phis
                .iter()
                .zip(&carry.scans)
                .filter_map(|(phi, scan)| Some((phi.next, (phi.node, (*scan)?))))
                .collect(),
            pending: Vec::new(),
            floors: FxHashMap::default(),
            scatters: false,
            depth: 0,
        }
    }

    pub fn defines(&self, node: Node) -> bool {
        self.results.contains(node)
    }

    /// Which of the instance's iterations `lane` has.
    pub(super) fn iteration(&self, lane: u32) -> i64 {
        i64::from(if self.reversed {
            self.count - 1 - lane % self.count
        } else {
            lane
        })
    }
}
