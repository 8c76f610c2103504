//! Loads and stores of whole vectors, over neighbouring elements or over the fields of records.
//!
//! A wide load never reaches beyond the first and the last byte that the lanes' iterations access
//! themselves. With a stride of at most 16 bytes, each aligned 16-byte block in between holds one
//! of their bytes, so the gaps are accessible too. A wide store has no gaps.

use super::{Id, Parts, Replicator, vector_of};
use crate::Reason;
use crate::form::{Access, Item, Node};
use crate::replicate::Sequence;
use crate::target::Shuffle;
use cranelift_codegen::ir::{Opcode, Type, types};
use smallvec::{SmallVec, smallvec};

/// The most fields in a record that is taken apart by shuffles.
const MAX_FIELDS: i64 = 4;

/// One access to a record.
struct Field<'a> {
    /// How many fields after the lowest it is.
    number: usize,
    /// Its place among the items.
    at: usize,
    access: &'a Access,
    /// What it stores, if it does.
    value: Option<Node>,
}

impl<'a> Field<'a> {
    fn new(number: usize, items: &'a [Item], at: usize) -> Option<Field<'a>> {
        let value = match items[at] {
            Item::Store { value, .. } => Some(value),
            _ => None,
        };
        Some(Field {
            number,
            at,
            access: items[at].access()?,
            value,
        })
    }
}

/// The accesses of one kind to the fields of one record.
pub(super) struct Record<'a> {
    /// Lowest first.
    fields: SmallVec<[Field<'a>; 4]>,
    /// How many fields fit in the stride.
    width: usize,
    /// The first lane has the highest address.
    descends: bool,
}

impl Record<'_> {
    /// The place among the items of the last access.
    pub fn last(&self) -> usize {
        self.fields.iter().map(|field| field.at).max().unwrap_or(0)
    }

    /// The number that a window over it goes by. What is known of one field's overlaps does not
    /// hold for a window over several.
    fn id(&self) -> u32 {
        if self.width == 1 {
            self.fields[0].access.id
        } else {
            u32::MAX
        }
    }
}

impl Replicator<'_> {
    /// The record that `items[at]` accesses, if whole vectors can be used for it.
    pub(super) fn record<'i>(&mut self, items: &'i [Item], at: usize) -> Option<Record<'i>> {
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
                fields: smallvec![Field::new(0, items, at)?],
                width: 1,
                descends,
            });
        }
        let record = Record {
            fields: self.fields(items, at, width)?,
            width: width as usize,
            descends,
        };
        let complete = record
            .fields
            .iter()
            .map(|field| field.number)
            .eq(0..record.width);
        let bytes = i64::from(self.lanes().count) * stride.abs();
        let fits = if matches!(items[at], Item::Store { .. }) {
            complete && self.may_wait(items, &record)
        } else {
            complete || stride.abs() <= 16 && bytes > 16
        };
        (fits && bytes % 16 == 0).then_some(record)
    }

    /// The accesses like `items[at]` to the record of `width` fields that it is in.
    fn fields<'i>(
        &mut self,
        items: &'i [Item],
        at: usize,
        width: i64,
    ) -> Option<SmallVec<[Field<'i>; 4]>> {
        let access = items[at].access()?;
        let (addr, size) = (self.form.affine(access.addr)?, access.bytes());
        let is_store = |item: &Item| matches!(item, Item::Store { .. });
        // How many elements after this one each access is, and its place among the items.
        let mut kin: SmallVec<[(i64, usize); 8]> = SmallVec::new();
        for (i, item) in items.iter().enumerate() {
            if let Some(other) = item.access()
                && is_store(item) == is_store(&items[at])
                && other.same_kind(access)
                && other.is_plain()
                && let Some(distance) = addr.distance_from(self.form, other.addr)
                && distance % size == 0
            {
                kin.push((-distance / size, i));
            }
        }
        kin.sort_unstable();
        // Records are counted from the lowest access, so that all members agree on them.
        let (lowest, _) = *kin.first()?;
        let record_of = |element: i64| (element - lowest).div_euclid(width);
        kin.retain(|&mut (element, _)| record_of(element) == record_of(0));
        let (first, _) = *kin.first()?;
        kin.iter()
            .map(|&(element, i)| Field::new((element - first) as usize, items, i))
            .collect()
    }

    /// Whether the stores to `record` may all be made where the last of them is.
    fn may_wait(&self, items: &[Item], record: &Record) -> bool {
        let is_other = |&at: &usize| record.fields.iter().all(|field| field.at != at);
        record.fields.iter().all(|store| {
            let may_pass = |later| self.apart.may_pass(store.access, later);
            let mut between = (store.at + 1..record.last()).filter(is_other);
            !self.apart.serial.contains(&store.access.id)
                && between.all(|at| items[at].access().is_some_and(may_pass))
        })
    }

    /// An access of type `ty`, `offset` bytes after the lowest address of `record`.
    fn window(&mut self, id: Id, record: &Record, offset: i64, ty: Type) -> Result<Access, Reason> {
        let first = record.fields[0].access;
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
            id: record.id(),
            addr,
            ty,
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

    pub(super) fn load_field(
        &mut self,
        id: Id,
        record: &Record,
        at: usize,
        out: &mut Sequence,
    ) -> Result<Parts, Reason> {
        let own = record
            .fields
            .iter()
            .find(|field| field.at == at)
            .ok_or(Reason::Branch)?;
        let access = own.access;
        let (ty, size, width) = (vector_of(access.ty)?, access.bytes(), record.width);
        let total = i64::from(self.lanes().count) * size * width as i64;
        let gap = (width - 1 - record.fields[record.fields.len() - 1].number) as i64 * size;
        let mut windows = Parts::new();
        for offset in (0..total).step_by(16) {
            let early = if offset + 16 == total { gap } else { 0 };
            let window = self.window(
                id,
                record,
                offset - early,
                if total < 16 { Self::carrier(total) } else { ty },
            )?;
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
        let parts = self.deinterleave(windows, width, own.number)?;
        if record.descends {
            self.reverse(parts)
        } else {
            Ok(parts)
        }
    }

    pub(super) fn store_record(
        &mut self,
        id: Id,
        record: &Record,
        out: &mut Sequence,
    ) -> Result<(), Reason> {
        let mut fields = Vec::new();
        for field in &record.fields {
            if let Some(value) = field.value {
                let parts = self.vector(id, value, field.access.ty)?;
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
            out.store(self.form, self.apart, window, value);
        }
        Ok(())
    }
}
