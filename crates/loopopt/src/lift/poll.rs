//! Finds the loads that watch for a change from outside, though the embedder does not name them.
//!
//! A fast loop hoists such a load, or lets Cranelift do so, and therefore has to end soon.

use super::Lifter;
use crate::form::{Access, Args, Item, Node, NodeSet, each_item};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

impl Lifter<'_, '_> {
    /// Whether a load of a fixed address decides if the loop goes on, as a stop flag does. In a
    /// bounds check that is neither the bound, nor an index that an address is computed from.
    pub(super) fn polls(&self) -> bool {
        if self.deciders.is_empty() && self.indices.is_empty() {
            return false;
        }
        let (form, mut loads) = (&self.nest.form, self.nest.hoisted.clone());
        let mut addresses: Vec<Node> = loads.iter().map(|(_, load)| load.addr).collect();
        let mut feeds: FxHashMap<Node, Args> = FxHashMap::default();
        each_item(&self.nest.body, &mut |item| {
            addresses.extend(item.access().map(|access| access.addr));
            match item {
                &Item::Load { result, access } => loads.push((result, access)),
                Item::Trap { op, result, .. } => {
                    feeds.extend(result.map(|result| (result, op.args.clone())))
                }
                Item::If { cond, merges, .. } => {
                    feeds.extend(
                        merges
                            .iter()
                            .map(|m| (m.result, smallvec![*cond, m.values[0], m.values[1]])),
                    );
                }
                Item::Loop(l) => {
                    for phi in &l.phis {
                        feeds.extend(
                            [phi.node, phi.last].map(|node| (node, smallvec![phi.init, phi.next])),
                        );
                    }
                }
                _ => {}
            }
        });
        let sources = |nodes: &[Node]| {
            let (mut seen, mut work) = (NodeSet::default(), nodes.to_vec());
            while let Some(node) = work.pop() {
                form.reach(node, &mut seen, &mut |n| {
                    work.extend(feeds.get(&n).into_iter().flatten())
                });
            }
            seen
        };
        let (deciding, checked) = (sources(&self.deciders), sources(&self.indices));
        let can_change = |load: &Access| form.varies(load.addr) == 0 && !load.flags.readonly();
        loads.iter().any(|(node, load)| {
            can_change(load)
                && (deciding.contains(*node)
                    || checked.contains(*node) && !sources(&addresses).contains(*node))
        })
    }
}
