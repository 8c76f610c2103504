//! Loads and stores whose lanes are too far apart for one vector.

use super::{Id, Parts, Replicator, vector_of};
use crate::form::{Access, Def, Item, Level, Node, Phi};
use crate::memory::may_alias;
use crate::replicate::Sequence;
use crate::{Reason, Shape};

impl Replicator<'_> {
    /// The affine or uniform `node`, `iterations` of `level` later.
    fn later(&mut self, node: Node, level: Level, iterations: i64) -> Node {
        self.form
            .map_affine(node, |x, a| a.shift(x, level, iterations))
    }

    /// `access` on the iteration of `lane`.
    pub(super) fn lane_access(&mut self, id: Id, access: &Access, lane: u32) -> Access {
        let (level, iteration) = (self.lanes().level, self.lanes().iteration(lane));
        self.access(id, access)
            .map(|node| self.later(node, level, iteration))
    }

    /// What `node` is on the iteration of `lane`.
    fn lane_value(&mut self, id: Id, node: Node, lane: u32) -> Result<Node, Reason> {
        if !self.diverges(node) {
            return Ok(self.scalar(id, node));
        } else if matches!(self.form.def(node), Def::Affine(_)) {
            let first = self.scalar(id, node);
            return Ok(self.later(first, self.lanes().level, self.lanes().iteration(lane)));
        }
        let ty = self.form.ty(node);
        let (parts, per_part) = (self.vector(id, node, ty)?, 16 / ty.bytes());
        self.extract(parts[(lane / per_part) as usize], lane % per_part)
    }

    /// Loads each lane by itself.
    pub(super) fn gather(
        &mut self,
        id: Id,
        access: &Access,
        out: &mut Sequence,
    ) -> Result<Parts, Reason> {
        let (ty, mut parts) = (vector_of(access.ty)?, Parts::new());
        for lane in 0..self.lanes().count {
            let access = self.lane_access(id, access, lane);
            let loaded = out.load(self.form, self.apart, access, self.open);
            let part = match (lane % ty.lane_count(), parts.last()) {
                (index @ 1.., Some(&part)) => {
                    parts.pop();
                    self.insert(part, loaded, index)?
                }
                _ => self.first_lane(loaded)?,
            };
            parts.push(part);
        }
        Ok(parts)
    }

    /// The lanes of a load whose lanes are rows, from a square block that the copies of another
    /// level share: each row is loaded whole, and the block is transposed.
    pub(super) fn transposed(
        &mut self,
        id: Id,
        access: &Access,
        items: &[Item],
        out: &mut Sequence,
    ) -> Result<Option<Parts>, Reason> {
        let (ty, size) = (vector_of(access.ty)?, access.bytes());
        let side = ty.lane_count();
        let addr = self
            .form
            .affine(access.addr)
            .filter(|_| side <= 4 && self.lanes().count.is_multiple_of(side));
        let along_rows = |&&(level, shape): &&(Level, Shape)| {
            shape.lanes == 1
                && shape.copies % side == 0
                && addr
                    .as_ref()
                    .and_then(|addr| addr.const_stride(&self.form.exprs, level))
                    == Some(size)
        };
        let clobbers = |item: &Item| match item {
            Item::Store { access: store, .. } => {
                !self.apart.contains(access, store) && may_alias(access, store)
            }
            _ => false,
        };
        let Some(&(inner, _)) = self
            .shapes
            .iter()
            .find(along_rows)
            .filter(|_| !items.iter().any(clobbers))
        else {
            return Ok(None);
        };
        let column = self.instances[id].shift(inner) % i64::from(side);
        let mut rows = Parts::new();
        for lane in 0..self.lanes().count {
            let row = self
                .lane_access(id, access, lane)
                .map(|node| self.later(node, inner, -column));
            let row = Access { ty, ..row };
            if row
                .spectre
                .is_some_and(|spectre| spectre.offset(self.form, &row).is_none())
            {
                return Ok(None);
            }
            rows.push(out.load(self.form, self.apart, row, self.open));
        }
        self.deinterleave(rows, side as usize, column as usize)
            .map(Some)
    }

    /// Makes `stores` for one iteration after the other.
    pub(super) fn scatter(
        &mut self,
        id: Id,
        stores: &[Item],
        out: &mut Sequence,
    ) -> Result<(), Reason> {
        self.lanes_mut().scatters = true;
        for iteration in 0..self.lanes().count {
            let lane = self.lanes().iteration(iteration) as u32;
            for store in stores {
                if let Item::Store { value, access } = store {
                    let value = self.lane_value(id, *value, lane)?;
                    let access = self.lane_access(id, access, lane);
                    out.store(self.form, self.apart, access, value);
                }
            }
        }
        Ok(())
    }

    /// Whether the step that has this `body` and these `phis` only stores lane by lane. That is
    /// unrolling, without the limits that keep its addresses in registers.
    pub(in crate::replicate) fn only_scatters(&self, body: &[Item], phis: &[Phi]) -> bool {
        let is_vector = |&node: &Node| self.form.ty(node).is_vector();
        self.lanes().scatters && phis.is_empty() && !self.form.inputs(body).iter().any(is_vector)
    }
}
