//! Each node of an instance as vectors.
//!
//! A value of `count` lanes takes as many 128-bit *parts* as it needs. If it needs less than one,
//! the lanes past `count` hold anything. An integer may be held in lanes narrower than its type,
//! which then have its low bits.

mod divide;
mod float;
mod gather;
mod idiom;
mod integer;
mod item;
mod lane_selection;
mod lanes;
mod ops;
mod permute;
mod products;
mod record;
mod reduce;
mod resize;
mod respell;

mod truncation;

pub(super) use lane_selection::LaneSelection;
pub(super) use lanes::Lanes;
pub(crate) use lanes::natural_lanes;

use super::{Id, Replicator};
use crate::Reason;
use crate::form::{Def, Node, NodeSet, Phi, is_word};
use crate::target::Shuffle;
use cranelift_codegen::ir::{Opcode, Type, types};

use smallvec::{SmallVec, smallvec};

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
        let shift = self.instances[id].shift(level);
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
