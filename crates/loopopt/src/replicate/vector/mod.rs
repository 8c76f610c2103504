//! The lanes of an instance: which nodes differ between them, and each node as vectors.
//!
//! A value of `count` lanes takes as many 128-bit *parts* as it needs. If it needs less than one,
//! the lanes past `count` hold anything. An integer may be held in lanes narrower than its type,
//! which then have its low bits.

mod access;
mod float;
mod idiom;
mod integer;
mod ops;
mod permute;
mod reduce;
mod resize;

use super::carry::Carry;
use super::reduction::Reduction;
use super::{Id, Replicator};
use crate::Reason;
use crate::form::{Def, Form, Item, Level, Loop, Node, NodeSet, Phi, each_item, is_word};
use crate::target::Shuffle;
use cranelift_codegen::ir::{Opcode, Type, types};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

/// The most parts that the widest value of a loop may take.
const MAX_PARTS: u32 = 4;

pub(super) type Parts = SmallVec<[Node; 4]>;

/// The shape in which a node is asked for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Want {
    /// Its value, in lanes of this type.
    Value(Type),
    /// All ones where it is not zero, in lanes of this type.
    Mask(Type),
    /// For a phi: the last part of its next value on the pass before.
    Before,
}

/// The level whose iterations are in lanes.
pub(super) struct Lanes {
    level: Level,
    count: u32,
    /// The first lane has the last iteration, which suits streams that run downwards.
    reversed: bool,
    divergent: NodeSet,
    /// What the items of the body define.
    results: NodeSet,
    /// The next value of each phi that is not a reduction.
    nexts: FxHashMap<Node, Node>,
    /// The next value of each scan, with its phi.
    scans: FxHashMap<Node, (Node, Reduction)>,
    /// Phis whose lanes are being worked out. To meet one again is to find a recurrence.
    pending: Vec<Node>,
    floors: FxHashMap<Node, u32>,
    depth: u32,
}

/// The nodes of `l` that differ from one of its iterations to the next, given that no store of
/// one iteration reaches a load of another.
fn divergent(form: &Form, l: &Loop, extra: impl Iterator<Item = Node>) -> NodeSet {
    let mut feeds: Vec<(Node, SmallVec<[Node; 3]>)> = Vec::new();
    each_item(&l.body, &mut |item| match item {
        Item::Load { result, access } => feeds.push((*result, smallvec![access.addr])),
        Item::If { merges, .. } => {
            feeds.extend(merges.iter().map(|m| (m.result, m.values[..].into())))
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
    while feeds
        .iter()
        .filter(|(node, from)| from.iter().any(|&n| set.contains(n)) && set.insert(*node))
        .count()
        > 0
    {}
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
    pub fn new(form: &mut Form, l: &Loop, count: u32, carry: &Carry) -> Lanes {
        let chained = l
            .phis
            .iter()
            .zip(&carry.reductions)
            .filter(|(_, reduction)| reduction.is_none());
        let nexts: FxHashMap<_, _> = chained.map(|(phi, _)| (phi.node, phi.next)).collect();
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
            depth: 0,
        }
    }

    pub fn defines(&self, node: Node) -> bool {
        self.results.contains(node)
    }

    /// Which of the instance's iterations `lane` has.
    fn iteration(&self, lane: u32) -> i64 {
        i64::from(if self.reversed {
            self.count - 1 - lane % self.count
        } else {
            lane
        })
    }
}

/// The 128-bit vector of `lane`.
fn vector_of(lane: Type) -> Result<Type, Reason> {
    let exists = is_word(lane) || lane == types::F32 || lane == types::F64;
    exists
        .then(|| lane.by(128 / lane.bits()))
        .flatten()
        .ok_or(Reason::Type(lane))
}

fn int_lane(bits: u32) -> Type {
    Type::int(bits as u16).unwrap_or(types::I64)
}

impl Replicator<'_> {
    fn lanes(&self) -> &Lanes {
        self.lanes
            .as_ref()
            .expect("vectors are built only in a step with lanes")
    }

    fn lanes_mut(&mut self) -> &mut Lanes {
        self.lanes
            .as_mut()
            .expect("vectors are built only in a step with lanes")
    }

    pub(super) fn diverges(&self, node: Node) -> bool {
        self.lanes
            .as_ref()
            .is_some_and(|lanes| lanes.divergent.contains(node))
    }

    /// Notes that the new `nodes` differ between lanes if what they are computed from does.
    fn track(&mut self, root: Node) -> Node {
        let mut nodes = Vec::new();
        self.form
            .reach(root, &mut NodeSet::default(), &mut |n| nodes.push(n));
        nodes.sort_unstable();
        for node in nodes {
            let differs = match self.form.def(node) {
                Def::Op(op) => op.args.iter().any(|&arg| self.diverges(arg)),
                Def::Affine(a) => a.stride(self.lanes().level).is_some(),
                _ => false,
            };
            if differs {
                self.lanes_mut().divergent.insert(node);
            }
        }
        root
    }

    /// How many parts hold all lanes at `bits` each.
    fn parts(&self, bits: u32) -> usize {
        (self.lanes().count * bits).div_ceil(128) as usize
    }

    pub(super) fn bind_vector(&mut self, id: Id, node: Node, parts: Parts) {
        self.instances[id]
            .vectors
            .insert((node, Want::Value(self.form.ty(node))), parts);
    }

    /// Lets `phi` be the value that its `next` had one iteration earlier. The last lane in use of
    /// `before` has it for the first.
    pub(super) fn bind_previous(&mut self, id: Id, phi: &Phi, before: Node) {
        self.instances[id]
            .vectors
            .insert((phi.node, Want::Before), smallvec![before]);
    }

    /// Builds what `build` gives for `key`, once in each instance.
    fn memoised(
        &mut self,
        id: Id,
        key: (Node, Want),
        build: impl FnOnce(&mut Self) -> Result<Parts, Reason>,
    ) -> Result<Parts, Reason> {
        const MAX_DEPTH: u32 = 64;
        if let Some(parts) = self.instances[id].vectors.get(&key) {
            return Ok(parts.clone());
        } else if self.lanes().depth == MAX_DEPTH {
            return Err(Reason::TooLarge);
        }
        self.lanes_mut().depth += 1;
        let parts = build(self)?;
        self.lanes_mut().depth -= 1;
        self.instances[id].vectors.insert(key, parts.clone());
        Ok(parts)
    }

    /// `node` in lanes of type `lane`: its own type, or for an integer a narrower one.
    pub(super) fn vector(&mut self, id: Id, node: Node, lane: Type) -> Result<Parts, Reason> {
        vector_of(self.form.ty(node))?;
        self.memoised(id, (node, Want::Value(lane)), |this| {
            if !this.diverges(node) {
                let scalar = this.scalar(id, node);
                let scalar = if lane.is_int() {
                    this.form.resize(scalar, lane, false)
                } else {
                    scalar
                };
                return Ok(smallvec![this.splat(scalar)?; this.parts(lane.bits())]);
            }
            match this.form.def(node).clone() {
                Def::Affine(_) => this.counter(id, node, lane),
                Def::Op(_)
                    if this.lanes().scans.contains_key(&node) && lane == this.form.ty(node) =>
                {
                    let (phi, scan) = this.lanes().scans[&node];
                    let before = this.instances[id]
                        .vectors
                        .get(&(phi, Want::Before))
                        .ok_or(Reason::Recurrence)?;
                    this.scan(id, scan, before[0])
                }
                Def::Op(op) if lane.is_int() && !this.lanes().scans.contains_key(&node) => {
                    this.integer(id, node, &op, lane.bits())
                }
                Def::Op(op) if lane.is_float() => this.float(id, &op, lane),
                _ if lane == this.form.ty(node) => this.result(id, node),
                _ => {
                    let whole = this.vector(id, node, this.form.ty(node))?;
                    this.narrow(whole, lane.bits(), this.form.range(node))
                }
            }
        })
    }

    /// The lanes of a node that an item or a loop defines.
    fn result(&mut self, id: Id, node: Node) -> Result<Parts, Reason> {
        let ty = self.form.ty(node);
        let find = |want| {
            self.ancestry(id)
                .find_map(|instance| instance.vectors.get(&(node, want)))
                .cloned()
        };
        if let Some(parts) = find(Want::Value(ty)) {
            return Ok(parts);
        }
        let (before, &next) = find(Want::Before)
            .zip(self.lanes().nexts.get(&node))
            .ok_or(Reason::Recurrence)?;
        // A next value that needs this phi, or a load that is still to come, is a true recurrence.
        if self.lanes().pending.contains(&node) {
            return Err(Reason::Recurrence);
        }
        self.lanes_mut().pending.push(node);
        let next = self.vector(id, next, ty)?;
        self.lanes_mut().pending.pop();
        let (size, per_part) = (ty.bytes() as usize, 16 / ty.bytes() as usize);
        let last = per_part.min(self.lanes().count as usize) - 1;
        let mask = Shuffle::mask(size, |i| if i == 0 { last } else { per_part + i - 1 });
        before
            .iter()
            .chain(&next)
            .zip(&next)
            .map(|(&earlier, &part)| self.shuffle(earlier, part, mask))
            .collect()
    }

    /// The lanes of an affine: one value for the whole pass, plus a constant for each.
    fn counter(&mut self, id: Id, node: Node, lane: Type) -> Result<Parts, Reason> {
        let (level, per_part) = (self.lanes().level, 128 / lane.bits());
        let shift = self.instances[id]
            .shifts
            .iter()
            .find(|s| s.0 == level)
            .map_or(0, |s| s.1);
        let first = self.scalar(id, node);
        let first = self
            .form
            .map_affine(first, |x, a| a.shift(x, level, -shift));
        let first = self.form.resize(first, lane, false);
        let stride = self.form.affine(first).and_then(|a| a.stride(level));
        let first = self.splat(first)?;
        let Some(stride) = stride else {
            return Ok(smallvec![first; self.parts(lane.bits())]);
        };
        let (constant, parts) = (
            self.form.exprs.as_const(stride),
            self.parts(lane.bits()) as u32,
        );
        let part = |part: u32| {
            let steps: SmallVec<[i64; 16]> = (0..per_part)
                .map(|i| shift + self.lanes().iteration(part * per_part + i))
                .collect();
            let mut offsets =
                self.lane_constants(lane, |i| steps[i].wrapping_mul(constant.unwrap_or(1)))?;
            if constant.is_none() {
                let stride = self.form.invariant(stride);
                let stride = self.splat(stride)?;
                offsets = self.lanewise(Opcode::Imul, &[offsets, stride])?;
            }
            self.lanewise(Opcode::Iadd, &[first, offsets])
        };
        (0..parts).map(part).collect()
    }
}
