//! Rebuilds one item for all lanes: chooses how an access is made, and joins the lanes' exits.

use super::{Id, Parts, Replicator, vector_of};
use crate::Reason;
use crate::form::{Access, Item, Merge, Node, Way};
use crate::replicate::Sequence;
use cranelift_codegen::ir::{Endianness, Opcode, types};

impl Replicator<'_> {
    /// Rebuilds `items[at]` for all lanes.
    pub(in crate::replicate) fn vector_item(
        &mut self,
        id: Id,
        items: &[Item],
        at: usize,
        out: &mut Sequence,
    ) -> Result<(), Reason> {
        match &items[at] {
            Item::Load { access, .. } if is_movable(access) && !self.diverges(access.addr) => {
                self.scalar_item(id, &items[at], out)
            }
            Item::Load { result, access } => {
                self.check_stream(access, Opcode::Load)?;
                let parts = self.vector_load(id, access, items, at, out)?;
                self.bind_vector(id, *result, parts);
                Ok(())
            }
            Item::Store { access, .. } => {
                self.check_stream(access, Opcode::Store)?;
                self.vector_store(id, items, at, out)
            }
            &Item::Exit { cond, when, .. } => self.vector_exit(id, cond, when, out),
            Item::Trap { op, inst, .. } => Err(Reason::Instruction(*inst, op.opcode)),
            Item::If { cond, merges, .. } if items[at].is_choice() => match self.diverges(*cond) {
                true => self.vector_choice(id, *cond, merges, out),
                false => self.branch(&items[at], &[id], out),
            },
            _ => Err(Reason::Branch),
        }
    }

    /// Computes the first values of `merges` only if `cond` holds in some lane.
    fn vector_choice(
        &mut self,
        id: Id,
        cond: Node,
        merges: &[Merge],
        out: &mut Sequence,
    ) -> Result<(), Reason> {
        let mut merged = Vec::new();
        for &Merge { result, values } in merges {
            let (chosen, ty) = (
                self.form.select(cond, values[0], values[1]),
                self.form.ty(result),
            );
            self.track(chosen);
            let (some, none) = (
                self.vector(id, chosen, ty)?,
                self.vector(id, values[1], ty)?,
            );
            let first = merged.len();
            merged.extend(some.into_iter().zip(none).map(|(some, none)| Merge {
                result: self.form.result(self.form.ty(some), self.open),
                values: [some, none],
            }));
            self.bind_vector(
                id,
                result,
                merged[first..].iter().map(|m| m.result).collect(),
            );
        }
        out.push(Item::If {
            cond: self.any_lane(id, cond, true)?,
            arms: Default::default(),
            merges: merged,
            site: None,
        });
        Ok(())
    }

    /// Whether `cond != 0` equals `when` in some lane.
    fn any_lane(&mut self, id: Id, cond: Node, when: bool) -> Result<Node, Reason> {
        let bits = self.floor(cond).max(128 / self.lanes().count).min(64);
        let mut taken = self.mask(id, cond, bits)?;
        if !when {
            taken = self.partwise(Opcode::Bnot, &[taken])?;
        }
        let taken = self.tree(Opcode::Bor, taken.to_vec())?;
        self.make(Opcode::VanyTrue, types::I8, &[taken])
    }

    /// Checks that the lanes of `access` are a stride apart, and that a vector can hold them.
    fn check_stream(&mut self, access: &Access, opcode: Opcode) -> Result<(), Reason> {
        if !is_movable(access) {
            return Err(Reason::FixedAccess(access.inst));
        } else if !self.diverges(access.addr) || self.form.affine(access.addr).is_none() {
            return Err(Reason::Instruction(access.inst, opcode));
        }
        vector_of(access.ty).map(|_| ())
    }

    fn vector_load(
        &mut self,
        id: Id,
        access: &Access,
        items: &[Item],
        at: usize,
        out: &mut Sequence,
    ) -> Result<Parts, Reason> {
        if let Some(record) = self.record(items, at) {
            self.load_field(id, &record, at, out)
        } else if let Some(parts) = self.transposed(id, access, items, out)? {
            Ok(parts)
        } else {
            self.gather(id, access, out)
        }
    }

    /// Stores that belong together are all made where the last of them is.
    fn vector_store(
        &mut self,
        id: Id,
        items: &[Item],
        at: usize,
        out: &mut Sequence,
    ) -> Result<(), Reason> {
        let serial = &self.apart.serial;
        let is_serial = |item: &Item| {
            item.access()
                .is_some_and(|access| serial.contains(&access.id))
        };
        if is_serial(&items[at]) {
            if items.get(at + 1).is_some_and(is_serial) {
                return Ok(());
            }
            let run = items[..=at]
                .iter()
                .rev()
                .take_while(|item| is_serial(item))
                .count();
            return self.scatter(id, &items[at + 1 - run..=at], out);
        }
        match self.record(items, at) {
            Some(record) if at < record.last() => Ok(()),
            Some(record) => self.store_record(id, &record, out),
            None => self.scatter(id, &items[at..=at], out),
        }
    }

    /// Leaves the iterations to the original if any of them takes the exit.
    fn vector_exit(
        &mut self,
        id: Id,
        cond: Node,
        when: bool,
        out: &mut Sequence,
    ) -> Result<(), Reason> {
        let cond = self.any_lane(id, cond, when)?;
        let state = self.state;
        if state
            .iter()
            .any(|&param| self.form.varies(param) != 0 && self.form.affine(param).is_none())
        {
            return Err(Reason::Recurrence);
        }
        let args = state.iter().map(|&param| self.scalar(id, param)).collect();
        out.push(Item::Exit {
            cond,
            when: true,
            way: Way::Resume,
            args,
        });
        Ok(())
    }
}

/// Whether `access` may change its width and its place.
fn is_movable(access: &Access) -> bool {
    access.is_plain() && access.flags.endianness(Endianness::Little) == Endianness::Little
}
