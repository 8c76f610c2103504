//! Which accesses of a nest may touch the same bytes, and the guard's tests that they do not.

mod lockstep;
mod overlap;

pub(crate) use overlap::Apart;

use crate::Reason;
use crate::form::{Access, Affine, Def, Form, Imm, Item, Level, Node};
use crate::guard::Guard;
use clif_scev::{Expr, Kind, Origin};
use cranelift_codegen::ir::StackSlot;
use smallvec::SmallVec;

/// Accesses this close together are tested as one.
const GROUP_REACH: i64 = 256;
/// Addresses with the same base that are closer than this are taken to be in one array.
const ARRAY_REACH: u64 = 1024;

/// An access and where it stands.
#[derive(Clone)]
pub(crate) struct Site {
    pub access: Access,
    pub store: bool,
    pub addr: Option<Affine>,
    /// The loops around it, outermost first.
    pub path: SmallVec<[Level; 4]>,
    group: usize,
    /// Sites with the same number have no start or end of a loop or an arm between them.
    run: usize,
}

/// Accesses in one loop that are a constant apart.
struct Group {
    /// The lowest address.
    addr: Affine,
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

fn slot(form: &Form, addr: Node) -> Option<StackSlot> {
    let of = |node| match form.as_op(node)?.imm {
        Imm::Slot(slot) => Some(slot),
        _ => None,
    };
    let Def::Affine(a) = form.def(addr) else {
        return of(addr);
    };
    let mut slots = form
        .exprs
        .terms(a.base)
        .filter_map(|(c, term)| Some((c, of(form.symbol_node(term)?)?)));
    slots
        .next()
        .filter(|first| first.0 == 1 && slots.next().is_none())
        .map(|first| first.1)
}

/// Whether regions, stack slots and `readonly` leave it open that the two share a byte.
pub(crate) fn may_alias(form: &Form, a: &Access, b: &Access) -> bool {
    let origin = |access: &Access| Origin {
        flags: access.flags,
        slot: slot(form, access.addr),
    };
    origin(a).independence(origin(b)).is_none()
}

/// Whether `a` and `b` are a constant apart, and share a byte.
pub(crate) fn known_overlap(form: &mut Form, a: &Access, b: &Access) -> Option<bool> {
    let distance = form.affine(b.addr)?.distance_from(form, a.addr)?;
    Some(-b.bytes() < distance && distance < a.bytes())
}

impl Affine {
    /// The constant by which this address lies after `other`.
    pub fn distance_from(&self, form: &mut Form, other: Node) -> Option<i64> {
        let other = form.affine(other)?;
        self.distance(&form.exprs, &other)
    }
}

impl Site {
    /// The reason that names this pair.
    pub fn conflict(&self, other: &Site) -> Reason {
        Reason::Dependence(self.access.inst, other.access.inst)
    }

    /// Whether it stays in place or moves to the next element from one iteration of `level` to the next.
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
    pub fn depends(&self, form: &Form, other: &Site) -> bool {
        (self.store || other.store) && may_alias(form, &self.access, &other.access)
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
        let group = addr.as_ref().map_or(usize::MAX, |addr| {
            let near = |(i, g): (usize, &Group)| {
                Some((
                    i,
                    addr.distance(&form.exprs, &g.addr)
                        .filter(|d| d.abs() < GROUP_REACH && g.path[..] == *path)?,
                ))
            };
            let Some((i, distance)) = self.groups.iter().enumerate().find_map(near) else {
                self.groups.push(Group {
                    addr: addr.clone(),
                    bytes: access.bytes(),
                    path: path.into(),
                });
                return self.groups.len() - 1;
            };
            let group = &mut self.groups[i];
            group.bytes = group.bytes.max(distance + access.bytes()) - distance.min(0);
            if distance < 0 {
                group.addr = addr.clone();
            }
            i
        });
        self.sites.push(Site {
            access: *access,
            store,
            addr,
            path: path.into(),
            group,
            run: self.runs,
        });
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

/// Whether two addresses look like places in one array. This only picks the test to use.
fn same_array(form: &Form, a: &Affine, b: &Affine) -> bool {
    fn bases(form: &Form, e: Expr, out: &mut SmallVec<[Expr; 4]>, depth: u32) -> i64 {
        form.exprs.terms(e).filter(|term| term.0 == 1).fold(
            form.exprs.constant_term(e),
            |constant, (_, term)| {
                match form.exprs.kind(term) {
                    Kind::Zext(inner) if depth == 0 => {
                        return constant.wrapping_add(bases(form, inner, out, 1));
                    }
                    Kind::Symbol(_) => out.push(term),
                    _ => {}
                }
                constant
            },
        )
    }
    let (mut x, mut y) = (SmallVec::new(), SmallVec::new());
    let distance = bases(form, a.base, &mut x, 0).abs_diff(bases(form, b.base, &mut y, 0));
    // A lone 64-bit base may be a whole heap, where a constant names an array.
    let narrow = |bases: &[Expr]| bases.iter().any(|&e| form.exprs.ty(e).bits() < 64);
    distance < ARRAY_REACH
        && narrow(&x) == narrow(&y)
        && (x.iter().all(|e| y.contains(e)) || y.iter().all(|e| x.contains(e)))
}
