//! Keeps memory in registers across the iterations of an innermost loop.
//!
//! ```text
//! for k { c[i] += a[k] }               =>    s = c[i]; for k { s += a[k] }; c[i] = s
//! for i { a[i] = a[i - 1] + b[i] }     =>    s = a[0]; for i { s += b[i]; a[i] = s }
//! ```
//!
//! The loop has no way out but its end, so each access that it makes unconditionally is certain.

use super::nest::{Nest, Step};
use super::walk::Walk;
use crate::form::{Access, Form, Item, Level, Levels, Loop, Merge, Node, Phi};
use crate::memory::{Memory, Proof, Site};
use crate::{Config, Transform, Transforms};

struct Promoter<'a> {
    form: &'a mut Form,
    memory: &'a Memory,
    proof: &'a mut Proof,
    config: &'a Config,
    done: Transforms,
}

/// Where the items around a loop go.
#[derive(Default)]
struct Around {
    before: Vec<Item>,
    after: Vec<Item>,
}

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    let Nest {
        form,
        body,
        proof,
        transforms,
        ..
    } = &mut *walk.nest;
    let mut promoter = Promoter {
        memory: &Memory::new(form, &[], body),
        form,
        proof,
        config: walk.cx.config,
        done: Transforms::default(),
    };
    promoter.items(body, Level::ROOT.bit());
    transforms.extend(promoter.done.iter());
    Ok(promoter.done != Transforms::default())
}

impl Promoter<'_> {
    fn items(&mut self, items: &mut Vec<Item>, open: Levels) {
        for mut item in std::mem::take(items) {
            let mut around = Around::default();
            let stops = item.any(&Item::is_barrier);
            match &mut item {
                Item::Loop(l) if l.body.iter().any(Item::has_loop) => {
                    self.items(&mut l.body, open | l.level.bit())
                }
                Item::Loop(l) if !stops => self.innermost(l, open, &mut around),
                Item::If { arms, .. } => arms.iter_mut().for_each(|arm| self.items(arm, open)),
                _ => {}
            }
            items.extend(around.before.into_iter().chain([item]).chain(around.after));
        }
    }

    fn innermost(&mut self, l: &mut Loop, open: Levels, around: &mut Around) {
        let memory = self.memory;
        let accesses: Vec<Access> = l.body.iter().filter_map(Item::access).copied().collect();
        for access in accesses {
            let sites = || memory.inside(l.level);
            let Some(site) = sites().find(|site| site.access.id == access.id) else {
                continue;
            };
            if !l
                .body
                .iter()
                .any(|item| item.access().is_some_and(|a| a.id == access.id))
                || self.form.constant(access.ty, 0).is_none()
            {
                continue;
            } else if self.form.varies(access.addr) & l.level.bit() == 0 {
                self.fixed_place(l, site, open, around);
            } else if !site.store && self.config.allows(Transform::Promote) {
                self.previous_store(l, site, open, around);
            }
        }
    }

    /// Whether the guard can keep each of `sites` apart from each of `others`.
    fn separate<'s>(
        &mut self,
        sites: &[&Site],
        mut others: impl Iterator<Item = &'s Site>,
    ) -> bool {
        let mut proof = self.proof.clone();
        let apart = others.all(|other| {
            sites.iter().all(|site| {
                self.memory
                    .separate(self.form, &mut proof, site, other)
                    .is_ok()
            })
        });
        if apart {
            *self.proof = proof;
        }
        apart
    }

    /// Keeps the place of `site`, which the loop does not move, in a register.
    fn fixed_place(&mut self, l: &mut Loop, site: &Site, open: Levels, around: &mut Around) {
        let here = |access: &Access| access.same_place(&site.access);
        let (same, others): (Vec<_>, Vec<_>) = self
            .memory
            .inside(l.level)
            .partition(|other| here(&other.access));
        let store = same.iter().find(|site| site.store).map(|site| site.access);
        let transform = if store.is_some() {
            Transform::Promote
        } else {
            Transform::Hoist
        };
        let conditional = l
            .body
            .iter()
            .filter_map(Item::access)
            .filter(|a| here(a))
            .count()
            < same.len();
        if conditional && store.is_some()
            || !self.config.allows(transform)
            || !self.separate(&same, others.into_iter())
        {
            return;
        }
        self.done.insert(transform);
        let ty = site.access.ty;
        let init = match self.form.constant(ty, 0).filter(|_| site.store) {
            Some(unused) => unused,
            None => self.load_before(l, site.access, open, around),
        };
        let node = if store.is_some() {
            self.form.result(ty, open | l.level.bit())
        } else {
            init
        };
        let mut current = node;
        l.body.retain(|item| {
            match *item {
                Item::Load { result, ref access } if here(access) => {
                    self.form.define(result, current)
                }
                Item::Store { value, ref access } if here(access) => current = value,
                _ => return true,
            }
            false
        });
        if let Some(access) = store {
            // A sum that the producer keeps in a register as well would not be a reduction twice.
            let twin = l.phis.iter().find(|phi| phi.next == current && site.store);
            let last = twin.map(|phi| phi.last).unwrap_or_else(|| {
                let last = self.form.result(ty, open);
                l.phis.push(Phi {
                    node,
                    init,
                    next: current,
                    last,
                });
                last
            });
            around.after.push(if_it_runs(
                l,
                Item::Store {
                    value: last,
                    access,
                },
                Vec::new(),
            ));
        }
    }

    /// Replaces the load `site` by what the iteration before stored there.
    fn previous_store(&mut self, l: &mut Loop, site: &Site, open: Levels, around: &mut Around) {
        let (level, load) = (l.level, site.access);
        if site.addr.is_none() {
            return;
        }
        let next = load.map(|n| self.form.map_affine(n, |x, a| a.shift(x, level, 1)));
        let Some(at) = l
            .body
            .iter()
            .position(|item| item.access().is_some_and(|a| a.id == load.id))
        else {
            return;
        };
        let stored = l.body[at..].iter().find_map(|item| match *item {
            Item::Store { value, ref access } if access.same_place(&next) => {
                Some((value, access.id))
            }
            _ => None,
        });
        let Some((value, id)) = stored else { return };
        if !self.separate(
            &[site],
            self.memory
                .inside(level)
                .filter(|other| other.access.id != id),
        ) {
            return;
        }
        self.done.insert(Transform::Promote);
        let first = load.map(|n| self.form.map_affine(n, |_, a| a.first(level)));
        let init = self.load_before(l, first, open, around);
        if let Item::Load { result, .. } = l.body.remove(at) {
            l.phis.push(Phi {
                node: result,
                init,
                next: value,
                last: self.form.result(load.ty, open),
            });
        }
    }

    fn load_before(&mut self, l: &Loop, access: Access, open: Levels, around: &mut Around) -> Node {
        let loaded = self.form.result(access.ty, open);
        let zero = self.form.constant(access.ty, 0).filter(|_| !l.runs);
        let merge = zero.map(|zero| Merge {
            result: self.form.result(access.ty, open),
            values: [loaded, zero],
        });
        around.before.push(if_it_runs(
            l,
            Item::Load {
                result: loaded,
                access,
            },
            merge.into_iter().collect(),
        ));
        merge.map_or(loaded, |merge| merge.result)
    }
}

/// `item`, under the condition that `l` has an iteration.
fn if_it_runs(l: &Loop, item: Item, merges: Vec<Merge>) -> Item {
    if l.runs {
        item
    } else {
        Item::If {
            cond: l.count,
            arms: [vec![item], Vec::new()],
            merges,
            site: None,
        }
    }
}
