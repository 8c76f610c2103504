//! Finds the loads that watch for a change from outside, whether or not the embedder names them.
//!
//! A fast loop hoists such a load, or lets Cranelift do so, and therefore has to end soon.

use super::nest::Nest;
use crate::context::Context;
use crate::form::{Access, Args, Item, Node, NodeSet, any_item, each_item};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

/// What decides whether a loop goes on, besides its counted exits.
#[derive(Clone, Default)]
pub(super) struct Deciders {
    /// Conditions other than bounds checks.
    pub conditions: Vec<Node>,
    /// What bounds checks that are invariant, or that stay in the loop, take for an index.
    pub indices: Vec<Node>,
}

impl Deciders {
    /// Whether a load of a fixed address decides if the loop goes on, as a stop flag does. In a
    /// bounds check that is neither the bound, nor an index that an address is computed from.
    pub fn poll(&self, cx: &Context, nest: &Nest) -> bool {
        let is_named = |item: &Item| matches!(item, Item::Load { access, .. } if cx.embedder.is_poll(cx.func, access.inst));
        if any_item(&nest.body, is_named) {
            return true;
        } else if self.conditions.is_empty() && self.indices.is_empty() {
            return false;
        }
        let (form, mut loads) = (&nest.form, Vec::new());
        let mut addresses = Vec::new();
        let mut feeds: FxHashMap<Node, Args> = FxHashMap::default();
        each_item(&nest.body, &mut |item| {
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
        let (deciding, checked) = (sources(&self.conditions), sources(&self.indices));
        let can_change = |load: &Access| form.varies(load.addr) == 0 && !load.flags.readonly();
        loads.iter().any(|(node, load)| {
            can_change(load)
                && (deciding.contains(*node)
                    || checked.contains(*node) && !sources(&addresses).contains(*node))
        })
    }
}
