//! Loads, stores and exits for all lanes at once.
//!
//! A wide load never reaches beyond the first and the last byte that the lanes' iterations access
//! themselves. With a stride of at most 16 bytes, each aligned 16-byte block in between holds one
//! of their bytes, so the gaps are accessible too. A wide store has no gaps.

use super::{Id, Parts, Replicator, vector_of};
use crate::form::{Access, Item, Level, Node, Way, copy_flags};
use crate::memory::may_alias;
use crate::replicate::Sequence;
use crate::target::Shuffle;
use crate::{Reason, Shape};
use cranelift_codegen::ir::{Endianness, Opcode, Type, types};
use smallvec::{SmallVec, smallvec};

/// The most fields in a record that is taken apart by shuffles.
const MAX_FIELDS: i64 = 4;

/// The accesses of one kind to the fields of one record.
struct Record<'a> {
    /// Each with its field's number and its place among the items; lowest field first.
    fields: SmallVec<[(usize, usize, &'a Item); 4]>,
    /// How many fields fit in the stride.
    width: usize,
    /// The first lane has the highest address.
    descends: bool,
}

impl Replicator<'_> {
    /// Rebuilds `item`, which is `items[at]`, for all lanes.
    pub(in crate::replicate) fn vector_item(
        &mut self,
        id: Id,
        item: &Item,
        items: &[Item],
        at: usize,
        out: &mut Sequence,
    ) -> Result<(), Reason> {
        let access = match item {
            Item::Load { access, .. } | Item::Store { access, .. } => access,
            &Item::Exit { cond, when, .. } => return self.vector_exit(id, cond, when, out),
            Item::Trap { op, inst, .. } => return Err(Reason::Instruction(*inst, op.opcode)),
            _ => return Err(Reason::Branch),
        };
        let opcode = if matches!(item, Item::Load { .. }) {
            Opcode::Load
        } else {
            Opcode::Store
        };
        if !access.is_plain() || access.flags.endianness(Endianness::Little) != Endianness::Little {
            return Err(Reason::FixedAccess(access.inst));
        } else if !self.diverges(access.addr) && opcode == Opcode::Load {
            return self.scalar_item(id, item, out);
        } else if self.form.affine(access.addr).is_none() || !self.diverges(access.addr) {
            return Err(Reason::Instruction(access.inst, opcode));
        }
        vector_of(access.ty)?;
        if self.apart.serial.contains(&access.id) {
            let is_serial = |item: &&Item| {
                item.access()
                    .is_some_and(|access| self.apart.serial.contains(&access.id))
            };
            if items.get(at + 1).filter(is_serial).is_some() {
                return Ok(());
            }
            let first = at + 1 - items[..=at].iter().rev().take_while(is_serial).count();
            return self.scatter(id, &items[first..=at], out);
        }
        match (item, self.record(items, at)) {
            (&Item::Load { result, .. }, record) => {
                let parts = match record {
                    Some(record) => self.load_field(id, &record, at, out)?,
                    None => match self.transposed(id, access, items, out)? {
                        Some(parts) => parts,
                        None => self.gather(id, access, out)?,
                    },
                };
                self.bind_vector(id, result, parts);
            }
            (_, Some(record)) if record.fields.iter().any(|field| field.1 > at) => {}
            (_, Some(record)) => self.store_record(id, &record, out)?,
            (_, None) => self.scatter(id, &items[at..=at], out)?,
        }
        Ok(())
    }

    /// Leaves the iterations to the original if any of them takes the exit.
    fn vector_exit(
        &mut self,
        id: Id,
        cond: Node,
        when: bool,
        out: &mut Sequence,
    ) -> Result<(), Reason> {
        let bits = self.floor(cond).max(128 / self.lanes().count).min(64);
        let mut taken = self.mask(id, cond, bits)?;
        if !when {
            taken = self.partwise(Opcode::Bnot, &[taken])?;
        }
        let taken = self.tree(Opcode::Bor, taken.to_vec())?;
        let cond = self.make(Opcode::VanyTrue, types::I8, &[taken])?;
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

    /// The record that `items[at]` accesses, if whole vectors can be used for it.
    fn record<'i>(&mut self, items: &'i [Item], at: usize) -> Option<Record<'i>> {
        let access = items[at].access()?;
        let (addr, size) = (self.form.affine(access.addr)?, access.bytes());
        let stride = addr
            .const_stride(&self.form.exprs, self.lanes().level)
            .filter(|s| s.unsigned_abs() <= 32)?;
        let (width, descends) = (stride.abs() / size, (stride < 0) != self.lanes().reversed);
        if stride % size != 0 || width > MAX_FIELDS {
            return None;
        } else if width == 1 {
            return Some(Record {
                fields: smallvec![(0, at, &items[at])],
                width: 1,
                descends,
            });
        }
        let is_store = |item: &Item| matches!(item, Item::Store { .. });
        let mut kin: SmallVec<[(i64, usize); 8]> = SmallVec::new();
        for (i, item) in items
            .iter()
            .enumerate()
            .filter(|(_, item)| is_store(item) == is_store(&items[at]))
        {
            let alike = |other: &&Access| {
                other.ty == access.ty && other.flags == access.flags && other.is_plain()
            };
            let distance = item
                .access()
                .filter(alike)
                .and_then(|other| addr.distance_from(self.form, other.addr));
            kin.extend(distance.filter(|d| d % size == 0).map(|d| (-d / size, i)));
        }
        kin.sort_unstable();
        // Records are counted from the lowest access, so that all members agree on them.
        let (lowest, own) = (kin[0].0, (-kin[0].0).div_euclid(width));
        kin.retain(|k| (k.0 - lowest).div_euclid(width) == own);
        let fields: SmallVec<[_; 4]> = kin
            .iter()
            .map(|k| ((k.0 - kin[0].0) as usize, k.1, &items[k.1]))
            .collect();
        let complete = fields.iter().map(|field| field.0).eq(0..width as usize);
        let bytes = i64::from(self.lanes().count) * stride.abs();
        let fits = if is_store(&items[at]) {
            complete && self.may_wait(items, &fields)
        } else {
            complete || stride.abs() <= 16 && bytes > 16
        };
        (fits && bytes % 16 == 0).then_some(Record {
            fields,
            width: width as usize,
            descends,
        })
    }

    /// Whether the stores to `fields` may all be made where the last of them is.
    fn may_wait(&self, items: &[Item], fields: &[(usize, usize, &Item)]) -> bool {
        let last = fields.iter().map(|field| field.1).max().unwrap_or(0);
        fields
            .iter()
            .filter_map(|&(_, at, item)| Some((at, item.access()?)))
            .all(|(at, store)| {
                let mut between =
                    (at + 1..last).filter(|&i| fields.iter().all(|field| field.1 != i));
                !self.apart.serial.contains(&store.id)
                    && between.all(|i| {
                        items[i]
                            .access()
                            .is_some_and(|later| self.apart.may_pass(self.form, store, later))
                    })
            })
    }

    /// `access` on the iteration of `lane`.
    fn lane_access(&mut self, id: Id, access: &Access, lane: u32) -> Access {
        let (level, iteration) = (self.lanes().level, self.lanes().iteration(lane));
        self.access(id, access).map(|node| {
            self.form
                .map_affine(node, |x, a| a.shift(x, level, iteration))
        })
    }

    /// An access of type `ty`, `offset` bytes after the lowest address of `record`.
    fn window(&mut self, id: Id, record: &Record, offset: i64, ty: Type) -> Result<Access, Reason> {
        let first = record.fields[0].2.access().ok_or(Reason::Branch)?;
        let lowest = self.lane_access(
            id,
            first,
            if record.descends {
                self.lanes().count - 1
            } else {
                0
            },
        );
        let addr = self.form.binary_imm(Opcode::Iadd, lowest.addr, offset);
        let window = Access {
            addr,
            ty,
            flags: copy_flags(lowest.flags, false),
            ..lowest
        };
        match lowest.spectre {
            Some(spectre) if spectre.offset(self.form, &window).is_none() => {
                Err(Reason::FixedAccess(first.inst))
            }
            _ => Ok(window),
        }
    }

    /// The scalar type in which a value of less than a vector is loaded and stored.
    fn carrier(bytes: i64) -> Type {
        match bytes {
            8 => types::F64,
            4 => types::F32,
            _ => types::I16,
        }
    }

    fn load_field(
        &mut self,
        id: Id,
        record: &Record,
        at: usize,
        out: &mut Sequence,
    ) -> Result<Parts, Reason> {
        let own = record
            .fields
            .iter()
            .find(|field| field.1 == at)
            .ok_or(Reason::Branch)?;
        let access = own.2.access().ok_or(Reason::Branch)?;
        let (ty, size, width) = (vector_of(access.ty)?, access.bytes(), record.width);
        let total = i64::from(self.lanes().count) * size * width as i64;
        let gap = (width - 1 - record.fields[record.fields.len() - 1].0) as i64 * size;
        let mut windows = Parts::new();
        for offset in (0..total).step_by(16) {
            let early = if offset + 16 == total { gap } else { 0 };
            let window = self.window(
                id,
                record,
                offset - early,
                if total < 16 { Self::carrier(total) } else { ty },
            )?;
            // What is known of one field's overlaps does not hold for a window over several.
            let window = Access {
                id: if width == 1 { access.id } else { u32::MAX },
                ..window
            };
            let mut loaded = out.load(self.form, self.apart, window, self.open);
            if total < 16 {
                loaded = self.first_lane(loaded)?;
            }
            let loaded = self.cast(loaded, ty);
            windows.push(self.shuffle(
                loaded,
                loaded,
                Shuffle::mask(1, |i| (i + early as usize) % 16),
            )?);
        }
        let parts = self.deinterleave(windows, width, own.0)?;
        if record.descends {
            self.reverse(parts)
        } else {
            Ok(parts)
        }
    }

    fn store_record(&mut self, id: Id, record: &Record, out: &mut Sequence) -> Result<(), Reason> {
        let mut fields = Vec::new();
        for field in &record.fields {
            if let Item::Store { value, access } = field.2 {
                let parts = self.vector(id, *value, access.ty)?;
                fields.push(if record.descends {
                    self.reverse(parts)?
                } else {
                    parts
                });
            }
        }
        let ty = self.form.ty(fields[0][0]);
        let total = i64::from(self.lanes().count * ty.lane_type().bytes()) * record.width as i64;
        let mut windows = Vec::new();
        for part in 0..fields[0].len() {
            windows.extend(
                self.interleave(&fields.iter().map(|field| field[part]).collect::<Parts>())?,
            );
        }
        for (offset, mut value) in (0..total).step_by(16).zip(windows) {
            if total < 16 {
                let carried = self.cast(value, vector_of(Self::carrier(total))?);
                value = self.extract(carried, 0)?;
            }
            let window = self.window(id, record, offset, self.form.ty(value))?;
            out.store(
                self.form,
                self.apart,
                Access {
                    id: if record.width == 1 {
                        window.id
                    } else {
                        u32::MAX
                    },
                    ..window
                },
                value,
            );
        }
        Ok(())
    }

    /// Loads each lane by itself.
    fn gather(&mut self, id: Id, access: &Access, out: &mut Sequence) -> Result<Parts, Reason> {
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
    fn transposed(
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
                !self.apart.contains(access, store) && may_alias(self.form, access, store)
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
        let column = self.instances[id]
            .shifts
            .iter()
            .find(|s| s.0 == inner)
            .map_or(0, |s| s.1)
            % i64::from(side);
        let mut rows = Parts::new();
        for lane in 0..self.lanes().count {
            let row = self.lane_access(id, access, lane).map(|node| {
                self.form
                    .map_affine(node, |x, a| a.shift(x, inner, -column))
            });
            let row = Access {
                ty,
                flags: copy_flags(row.flags, false),
                ..row
            };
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
    fn scatter(&mut self, id: Id, stores: &[Item], out: &mut Sequence) -> Result<(), Reason> {
        for iteration in 0..self.lanes().count {
            let lane = self.lanes().iteration(iteration) as u32;
            for store in stores {
                if let Item::Store { value, access } = store {
                    let (parts, per_part) =
                        (self.vector(id, *value, access.ty)?, 16 / access.ty.bytes());
                    let (value, access) = (
                        self.extract(parts[(lane / per_part) as usize], lane % per_part)?,
                        self.lane_access(id, access, lane),
                    );
                    out.store(self.form, self.apart, access, value);
                }
            }
        }
        Ok(())
    }
}
