//! The model's memory, which remembers how each byte was used.

use super::{Role, Stop};
use crate::context;
use crate::subject::{Addresses, DATA_SIZE, Input, Subject};
use cranelift_codegen::ir::{Function, MemFlagsData, StackSlot};
use std::ops::Range;

pub const LOADED: u8 = 1;
pub const STORED: u8 = 2;
/// Loaded as `readonly`.
const CONSTANT: u8 = 4;
/// Accessed through an address that no Spectre guard made.
pub const UNGUARDED: u8 = 8;
/// Accessed through more than one alias region.
const MIXED: u8 = 16;

/// Where the model keeps the table and the stack slots: far from anything that a machine maps.
pub const TABLE: u64 = 0x10 << 56;
const SLOTS: u64 = 0x11 << 56;

/// How far around the data buffer a machine is sure to fault.
const MOAT: u64 = 8 << 30;

pub const DATA: Range<usize> = 0..DATA_SIZE;
pub const CONTEXT: Range<usize> = DATA_SIZE..DATA_SIZE + context::SIZE;

/// The data buffer, the context, the table and the stack slots, end to end.
#[derive(Clone)]
pub struct Memory {
    pub bytes: Vec<u8>,
    /// The unspecified bits of each byte.
    pub loose: Vec<u8>,
    /// `LOADED`, `STORED` and the rest, for each byte.
    pub usage: Vec<u8>,
    /// One more than the alias region of the last access; 0 before the first.
    regions: Vec<u8>,
    /// A hash of how the two buffers differ from their first contents.
    pub digest: u64,
    /// The same for the stack slots.
    pub slot_digest: u64,
    at: Addresses,
    table: Range<usize>,
    slots: Vec<Range<usize>>,
    role: Role,
    never_faults: bool,
}

/// One load or store.
#[derive(Clone, Copy)]
pub struct Access {
    pub address: u64,
    pub size: usize,
    pub flags: MemFlagsData,
    pub guarded: bool,
    /// The host's accesses are ordered by the call, whatever their region.
    pub by_host: bool,
}

impl Memory {
    pub fn new(
        subject: &Subject,
        func: &Function,
        input: &Input,
        at: Addresses,
        role: Role,
    ) -> Memory {
        let mut bytes = [&input.data[..], &input.context, &subject.facts.table].concat();
        let table = CONTEXT.end..bytes.len();
        let mut loose = vec![0; bytes.len()];
        let mut slots = Vec::new();
        for slot in func.sized_stack_slots.values() {
            slots.push(bytes.len()..bytes.len() + slot.size as usize);
            bytes.resize(bytes.len() + slot.size as usize, 0xa5);
        }
        loose.resize(bytes.len(), 0xff);
        let (usage, regions) = (vec![0; bytes.len()], vec![0; bytes.len()]);
        Memory {
            bytes,
            loose,
            usage,
            regions,
            digest: 0,
            slot_digest: 0,
            at,
            table,
            slots,
            role,
            never_faults: subject.facts.never_faults,
        }
    }

    pub fn slot_address(slot: StackSlot) -> u64 {
        SLOTS + (u64::from(slot.as_u32()) << 32)
    }

    /// The part of `bytes` that holds the object around `address`, and the offset in it.
    fn object(&self, address: u64) -> Option<(Range<usize>, u64)> {
        let within = |start: u64, range: &Range<usize>| {
            let offset = address.wrapping_sub(start);
            (offset < range.len() as u64).then(|| (range.clone(), offset))
        };
        (within(self.at.data, &DATA).or_else(|| within(self.at.context, &CONTEXT)))
            .or_else(|| within(TABLE, &self.table))
            .or_else(|| {
                within(
                    address & !0xffff_ffff,
                    self.slots
                        .get((address.checked_sub(SLOTS)? >> 32) as usize)?,
                )
            })
    }

    /// The bytes of `access`. A load of the optimised function may get fewer than it asks for: it
    /// may run past a slot or the table to the end of an aligned block.
    fn locate(&mut self, access: Access, stores: bool) -> Result<Range<usize>, Stop> {
        let Access {
            address,
            size,
            flags,
            ..
        } = access;
        let object = self.object(address);
        if let Some((range, offset)) = &object {
            let start = range.start + *offset as usize;
            let spare = if self.role == Role::Optimised && !stores {
                range.len().next_multiple_of(16) - range.len()
            } else {
                0
            };
            if stores && *range == self.table {
                return Err(Stop::Undefined("a store to read-only data"));
            }
            if flags.aligned() && address % size as u64 != 0 && self.role != Role::Probe {
                return Err(Stop::Undefined("a misaligned `aligned` access"));
            }
            if start + size <= range.end + spare {
                return Ok(start..range.end.min(start + size));
            }
        }
        let offset = address.wrapping_sub(self.at.data);
        if self.role == Role::Probe && address >= 1 << 16 {
            let start = (offset % DATA_SIZE as u64).min((DATA_SIZE - size) as u64) as usize;
            return Ok(start..start + size);
        }
        let mapped = DATA_SIZE.next_multiple_of(self.at.page_size) as u64;
        let is_beyond = offset < MOAT && offset + size as u64 > mapped;
        let faults = address < 4096 || is_beyond || (1..MOAT).contains(&offset.wrapping_neg());
        match flags.trap_code() {
            Some(code) if faults && !self.never_faults => {
                // Some processors write the accessible part of a store that faults.
                let touched = (0..size as u64)
                    .map(|n| offset.wrapping_add(n))
                    .filter(|&n| stores && n < DATA_SIZE as u64);
                touched.for_each(|n| self.loose[n as usize] = 0xff);
                Err(Stop::Trap(code))
            }
            Some(_) => Err(Stop::Undefined(
                "an access to memory that is not the program's",
            )),
            None => Err(Stop::Undefined("a `notrap` access to inaccessible memory")),
        }
    }

    /// Records a use of `bytes`, and refuses it if it shows a flag to be false.
    fn mark(&mut self, bytes: Range<usize>, access: Access, mut usage: u8) -> Result<(), Stop> {
        if access.flags.readonly() {
            usage |= CONSTANT;
        }
        if !access.guarded && !access.by_host {
            usage |= UNGUARDED;
        }
        let region = access
            .flags
            .alias_region()
            .map_or(u8::MAX, |region| region.as_u32() as u8 + 1);
        let (mut is_written_constant, mut is_written_mix) = (false, false);
        for (seen, last) in self.usage[bytes.clone()]
            .iter_mut()
            .zip(&mut self.regions[bytes])
        {
            *seen |= usage;
            if !access.by_host {
                *seen |= if *last != 0 && *last != region {
                    MIXED
                } else {
                    0
                };
                *last = region;
            }
            is_written_constant |= *seen & (STORED | CONSTANT) == STORED | CONSTANT;
            is_written_mix |= *seen & (STORED | MIXED) == STORED | MIXED;
        }
        // The optimised function may read ahead into any byte, as long as it ignores the value.
        match self.role {
            Role::Original if is_written_constant => {
                Err(Stop::Undefined("a store to `readonly` memory"))
            }
            Role::Original if is_written_mix => Err(Stop::Undefined("alias regions that overlap")),
            _ => Ok(()),
        }
    }

    /// The value and its loose bits.
    pub fn load(&mut self, access: Access) -> Result<(u128, u128), Stop> {
        let bytes = self.locate(access, false)?;
        self.mark(bytes.clone(), access, LOADED)?;
        let read = |from: &[u8]| {
            from[bytes.clone()]
                .iter()
                .rfold(0, |all, &byte| all << 8 | u128::from(byte))
        };
        Ok((read(&self.bytes), read(&self.loose)))
    }

    pub fn store(&mut self, access: Access, value: u128, loose: u128) -> Result<(), Stop> {
        let bytes = self.locate(access, true)?;
        self.mark(bytes.clone(), access, STORED)?;
        for (n, (byte, loose)) in
            bytes.zip(value.to_le_bytes().into_iter().zip(loose.to_le_bytes()))
        {
            let change = super::mix(0, n as u64)
                .wrapping_mul(u64::from(byte).wrapping_sub(self.bytes[n].into()));
            let digest = if n < CONTEXT.end {
                &mut self.digest
            } else {
                &mut self.slot_digest
            };
            *digest = digest.wrapping_add(change);
            (self.bytes[n], self.loose[n]) = (byte, loose);
        }
        Ok(())
    }
}
