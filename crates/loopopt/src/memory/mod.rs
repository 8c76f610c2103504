//! Which accesses of a nest may touch the same bytes, and the guard's tests that they do not.

mod alias;
mod apart;
mod jam;
mod lanes;
mod overlap;
#[cfg(test)]
mod tests;

pub(crate) use alias::{known_overlap, may_alias};
pub(crate) use apart::Apart;

use crate::Reason;
use crate::form::{Access, Affine, Form, Item, Level, Node};
use crate::guard::Guard;
use smallvec::SmallVec;

/// Accesses this close together are tested as one.
const GROUP_REACH: i64 = 256;

/// An access and where it stands.
#[derive(Clone)]
pub(crate) struct Site {
    pub access: Access,
    pub store: bool,
    pub addr: Option<Affine>,
    /// The loops around it, outermost first.
    pub path: SmallVec<[Level; 4]>,
    /// Its index among the groups. It has none unless it has an `addr`.
    group: usize,
    /// Sites with the same number have no start or end of a loop or an arm between them.
    run: usize,
}

/// Accesses in one loop that are a constant apart.
struct Group {
    /// The lowest address.
    addr: Affine,
    /// From there to the end of the highest access.
    bytes: i64,
    path: SmallVec<[Level; 4]>,
}

/// The accesses of a nest, in the order of the program.
pub(crate) struct Memory {
    pub sites: Vec<Site>,
    groups: Vec<Group>,
    counts: Vec<(Level, Affine)>,
    runs: usize,
}

/// What a transform has asked of the guard so far.
#[derive(Clone)]
pub(crate) struct Proof {
    pub guard: Guard,
    pub apart: Apart,
}

impl Site {
    /// The reason that names this pair.
    pub fn conflict(&self, other: &Site) -> Reason {
        Reason::Dependence(self.access.inst, other.access.inst)
    }

    /// Whether each iteration of `level` leaves it in place or moves it to the next element.
    pub fn is_dense(&self, form: &Form, level: Level) -> bool {
        let stride = self
            .addr
            .as_ref()
            .and_then(|addr| addr.const_stride(&form.exprs, level));
        stride.is_some_and(|stride| {
            stride == 0 || stride.unsigned_abs() == self.access.bytes() as u64
        })
    }

    /// Whether the order of the two can matter.
    pub fn depends(&self, other: &Site) -> bool {
        (self.store || other.store) && may_alias(&self.access, &other.access)
    }
}

impl Memory {
    /// The sites of `hoisted`, which run in the guard, followed by those of `items`.
    pub fn new(form: &mut Form, hoisted: &[(Node, Access)], items: &[Item]) -> Memory {
        let mut memory = Memory {
            sites: Vec::new(),
            groups: Vec::new(),
            counts: Vec::new(),
            runs: 0,
        };
        hoisted
            .iter()
            .for_each(|(_, access)| memory.add(form, access, false, &[]));
        memory.collect(form, items, &mut Vec::new());
        memory
    }

    fn collect(&mut self, form: &mut Form, items: &[Item], path: &mut Vec<Level>) {
        for item in items {
            let outside = path.len();
            if let Item::Loop(l) = item {
                path.push(l.level);
                self.counts
                    .extend(form.affine(l.count).map(|count| (l.level, count)));
            } else if let Some(access) = item.access() {
                self.add(form, access, matches!(item, Item::Store { .. }), path);
            }
            for child in item.children() {
                self.runs += 1;
                self.collect(form, child, path);
                self.runs += 1;
            }
            path.truncate(outside);
        }
    }

    fn add(&mut self, form: &mut Form, access: &Access, store: bool, path: &[Level]) {
        let addr = form.affine(access.addr);
        let join = |addr| self.join_group(form, addr, access.bytes(), path);
        let group = addr.as_ref().map_or(usize::MAX, join);
        self.sites.push(Site {
            access: *access,
            store,
            addr,
            path: path.into(),
            group,
            run: self.runs,
        });
    }

    /// Extends a group over `bytes` at `addr`, or starts one, and gives its index.
    fn join_group(&mut self, form: &Form, addr: &Affine, bytes: i64, path: &[Level]) -> usize {
        for (i, group) in self.groups.iter_mut().enumerate() {
            if let Some(distance) = addr.distance(&form.exprs, &group.addr)
                && distance.abs() < GROUP_REACH
                && group.path[..] == *path
            {
                group.bytes = group.bytes.max(distance + bytes) - distance.min(0);
                if distance < 0 {
                    group.addr = addr.clone();
                }
                return i;
            }
        }
        self.groups.push(Group {
            addr: addr.clone(),
            bytes,
            path: path.into(),
        });
        self.groups.len() - 1
    }

    /// The sites inside the loop of `level`.
    pub fn inside(&self, level: Level) -> impl Iterator<Item = &Site> + Clone {
        self.sites
            .iter()
            .filter(move |site| site.path.contains(&level))
    }

    /// The count of `level`.
    pub fn count(&self, level: Level) -> Option<&Affine> {
        self.counts.iter().find(|c| c.0 == level).map(|c| &c.1)
    }
}
