//! The model's memory, which remembers how each byte was used.

use super::{Role, Start, Stop, Undefined};
use clif_loopopt_exec::Data;
use cranelift_codegen::ir::{Function, MemFlagsData, Opcode, StackSlot};
use std::ops::Range;

pub const LOADED: u8 = 1;
pub const STORED: u8 = 2;
/// Loaded as `readonly`.
const CONSTANT: u8 = 4;
/// Accessed through an address that no Spectre guard made.
pub const UNGUARDED: u8 = 8;
/// Accessed through more than one alias region.
const MIXED: u8 = 16;
const STORED_IN_REGION: u8 = 32;
const LOADED_WITHOUT_REGION: u8 = 64;

/// Where the model keeps read-only data and stack slots: far from anything that a machine maps.
/// Bits 48 to 55 of a slot's address are the depth of its call, and bits 32 to 47 its number.
const READ_ONLY: u64 = 0x10 << 56;
const SLOTS: u64 = 0x11 << 56;
/// Each lies in the middle of its 4 GiB, so that a stray address still says which was meant.
const MIDDLE: u64 = 1 << 31;

/// The most bytes of stack slots in one function.
const LARGEST_FRAME: u64 = 1 << 20;

/// How far around a buffer a machine is sure to fault.
const MOAT: u64 = 8 << 30;

/// The buffers, the read-only data and the stack slots, end to end.
#[derive(Clone)]
pub struct Memory {
    pub bytes: Vec<u8>,
    /// The unspecified bits of each byte.
    pub loose: Vec<u8>,
    /// `LOADED`, `STORED` and the rest, for each byte.
    pub usage: Vec<u8>,
    /// One more than the alias region of the stores, or else of the last load that had one.
    regions: Vec<u16>,
    /// If it is not empty, a load through any region but the one given here gets a wrong byte.
    owners: Vec<u16>,
    /// A hash of how the buffers differ from their first contents.
    pub digest: u64,
    /// The same for the stack slots.
    pub slot_digest: u64,
    /// Whether a load without an alias region and a store with one have shared a byte. Cranelift does
    /// not order those two.
    pub has_unordered_load: bool,
    /// Whether a load and a store have shared a byte through different regions. The output may make
    /// such a load, as in the gaps of a wide one, if it ignores the byte.
    pub has_foreign_load: bool,
    /// The address of each buffer, and its part of `bytes`.
    pub buffers: Vec<(u64, Range<usize>)>,
    read_only: Vec<Range<usize>>,
    /// The stack slots of each call that is running.
    frames: Vec<Vec<Range<usize>>>,
    page_size: usize,
    pub role: Role,
}

/// One load or store.
#[derive(Clone, Copy)]
pub struct Access {
    pub address: u64,
    pub size: usize,
    pub flags: MemFlagsData,
    pub guarded: bool,
    pub never_faults: bool,
    /// A callee's regions and `readonly` flags say nothing about its caller's accesses.
    pub by_callee: bool,
}

impl Access {
    /// One more than its alias region, or 0.
    fn region(&self) -> u16 {
        let region = self.flags.alias_region().filter(|_| !self.by_callee);
        region.map_or(0, |region| region.as_u32() as u16 + 1)
    }
}

impl Memory {
    pub fn new(start: &Start, data: &[Data], role: Role) -> Memory {
        let buffers = start.buffers.iter().map(|buffer| buffer.bytes);
        let parts: Vec<_> = buffers.chain(data.iter().map(|it| &it.bytes[..])).collect();
        let mut end = 0;
        let mut ranges = parts.iter().map(|part| {
            end += part.len();
            end - part.len()..end
        });
        let addresses = start.buffers.iter().map(|buffer| buffer.address);
        let (buffers, read_only) = (addresses.zip(&mut ranges).collect(), ranges.collect());
        Memory {
            bytes: parts.concat(),
            loose: vec![0; end],
            usage: vec![0; end],
            regions: vec![0; end],
            owners: Vec::new(),
            digest: 0,
            slot_digest: 0,
            has_unordered_load: false,
            has_foreign_load: false,
            buffers,
            read_only,
            frames: Vec::new(),
            page_size: start.page_size,
            role,
        }
    }

    /// Makes each byte that a region stored to in `earlier` look wrong from every other region.
    pub fn garble_foreign_loads(&mut self, earlier: &Memory) {
        let is_owned = |usage| u16::from(usage & STORED_IN_REGION != 0);
        let bytes = earlier.usage.iter().zip(&earlier.regions);
        self.owners = bytes
            .map(|(usage, region)| is_owned(usage) * region)
            .collect();
    }

    /// Frees all but the contents.
    pub fn forget_usage(&mut self) {
        (self.usage, self.regions) = Default::default();
    }

    pub fn data_address(index: usize) -> u64 {
        READ_ONLY + ((index as u64) << 32) + MIDDLE
    }

    pub fn slot_address(depth: usize, slot: StackSlot) -> u64 {
        SLOTS + ((depth as u64) << 48) + (u64::from(slot.as_u32()) << 32) + MIDDLE
    }

    /// The depth of the call and the number of the slot, if `address` is in a stack slot or near one.
    fn slot_near(address: u64) -> Option<(usize, u32)> {
        let (depth, slot) = ((address >> 48) as u8, (address >> 32) as u16);
        (address >> 56 == SLOTS >> 56).then_some((depth.into(), slot.into()))
    }

    /// Whether `address` is a multiple of `size` wherever a machine may put the slots of `func`.
    /// Cranelift aligns every slot to a word at least.
    pub fn is_aligned(func: &Function, address: u64, size: usize) -> bool {
        let slot = Memory::slot_near(address)
            .and_then(|(_, slot)| func.sized_stack_slots.get(StackSlot::from_u32(slot)));
        address.is_multiple_of(size as u64)
            && slot.is_none_or(|slot| size.ilog2() <= slot.align_shift.max(3).into())
    }

    /// Makes the stack slots of a call of `func`.
    pub fn push_frame(&mut self, func: &Function) -> Result<(), Stop> {
        let sizes = || func.sized_stack_slots.values().map(|slot| slot.size);
        if sizes().map(u64::from).sum::<u64>() > LARGEST_FRAME || sizes().len() > 1 << 16 {
            return Err(Stop::Unknown(Opcode::StackAddr));
        }
        let mut end = self.bytes.len();
        let slots = sizes().map(|size| {
            end += size as usize;
            end - size as usize..end
        });
        self.frames.push(slots.collect());
        self.resize(end);
        Ok(())
    }

    /// Ends a call. The slots of the outermost stay, so that they can be looked at.
    pub fn pop_frame(&mut self) {
        if let Some(first) = self.frames.pop().expect("a call is running").first()
            && !self.frames.is_empty()
        {
            self.resize(first.start);
        }
    }

    fn resize(&mut self, length: usize) {
        self.bytes.resize(length, 0xa5);
        self.loose.resize(length, 0xff);
        self.usage.resize(length, 0);
        self.regions.resize(length, 0);
    }

    /// The stack slot or read-only data around `address`, as a part of `bytes`, and whether it can be
    /// written.
    fn private_object(&self, address: u64) -> Option<(&Range<usize>, bool)> {
        match Memory::slot_near(address) {
            Some((depth, slot)) => Some((self.frames.get(depth)?.get(slot as usize)?, true)),
            None => {
                let index = address.checked_sub(READ_ONLY)? >> 32;
                Some((self.read_only.get(index as usize)?, false))
            }
        }
    }

    /// The bytes of `access`. A load of the optimised function may get fewer than it asks for: it
    /// may run past a slot or read-only data to the end of an aligned block.
    #[inline]
    fn locate(&mut self, access: &Access, stores: bool) -> Result<Range<usize>, Stop> {
        let Access { address, size, .. } = *access;
        for (base, range) in &self.buffers {
            let offset = address.wrapping_sub(*base) as usize;
            if offset < range.len() && offset + size <= range.len() {
                return Ok(range.start + offset..range.start + offset + size);
            }
        }
        let offset = (address as u32).wrapping_sub(MIDDLE as u32) as usize;
        if let Some((range, is_writable)) = self.private_object(address)
            && offset < range.len()
        {
            if stores && !is_writable {
                return Err(fault(access));
            }
            let room = match matches!(self.role, Role::Optimised | Role::Placed) && !stores {
                true => range.len().next_multiple_of(16),
                false => range.len(),
            };
            if offset + size <= room {
                return Ok(range.start + offset..range.end.min(range.start + offset + size));
            }
        }
        self.stray(access, stores)
    }

    /// What comes of an access that lies in no object.
    #[cold]
    fn stray(&mut self, access: &Access, stores: bool) -> Result<Range<usize>, Stop> {
        let Access { address, size, .. } = *access;
        if self.role == Role::Probe && address >= 1 << 16 {
            let (base, first) = &self.buffers[0];
            let start =
                (address.wrapping_sub(*base) as usize % first.len()).min(first.len() - size);
            return Ok(start..start + size);
        }
        if Memory::slot_near(address).is_some() {
            return Err(Stop::Undefined(Undefined::OutsideSlot));
        }
        let mut faults = address < 4096;
        for (base, range) in &self.buffers {
            let offset = address.wrapping_sub(*base);
            let mapped = range.len().next_multiple_of(self.page_size) as u64;
            faults |= offset < MOAT && offset + size as u64 > mapped;
            faults |= (1..MOAT).contains(&offset.wrapping_neg());
            // Some processors write the accessible part of a store that faults.
            let touched = (0..size as u64).map(|n| offset.wrapping_add(n) as usize);
            for n in touched.filter(|&n| stores && n < range.len()) {
                self.loose[range.start + n] = 0xff;
            }
        }
        match faults || access.flags.notrap() {
            true => Err(fault(access)),
            false => Err(Stop::Undefined(Undefined::ForeignMemory)),
        }
    }

    /// Records a use of `bytes`, and refuses it if it shows a flag to be false.
    #[inline]
    fn mark(&mut self, bytes: Range<usize>, access: &Access, mut usage: u8) -> Result<(), Stop> {
        if self.role == Role::Probe {
            return Ok(());
        }
        let region = access.region();
        if !access.by_callee {
            usage |= match (usage, region) {
                (STORED, 1..) => STORED_IN_REGION,
                (LOADED, 0) => LOADED_WITHOUT_REGION,
                _ => 0,
            };
            usage |= if access.flags.readonly() { CONSTANT } else { 0 };
            usage |= if access.guarded { 0 } else { UNGUARDED };
        }
        let regions = &mut self.regions[bytes.clone()];
        for (seen, last) in self.usage[bytes].iter_mut().zip(regions) {
            let before = *seen;
            *seen |= usage;
            if region != 0 && *last != region {
                *seen |= if *last != 0 { MIXED } else { 0 };
                if before & STORED_IN_REGION == 0 {
                    *last = region;
                } else if usage & STORED != 0 {
                    return Err(Stop::Undefined(Undefined::FalseRegion));
                }
            }
            if *seen == before {
                continue;
            }
            let has = |both| *seen & both == both;
            self.has_unordered_load |= has(STORED_IN_REGION | LOADED_WITHOUT_REGION);
            self.has_foreign_load |= has(STORED_IN_REGION | MIXED);
            if has(STORED | CONSTANT) {
                return Err(Stop::Undefined(Undefined::FalseReadonly));
            } else if self.has_foreign_load && self.role == Role::Original {
                return Err(Stop::Undefined(Undefined::FalseRegion));
            }
        }
        Ok(())
    }

    /// The value and its loose bits.
    pub fn load(&mut self, access: Access) -> Result<(u128, u128), Stop> {
        let bytes = self.locate(&access, false)?;
        self.mark(bytes.clone(), &access, LOADED)?;
        let read = |from: &[u8]| {
            from[bytes.clone()]
                .iter()
                .rfold(0, |all, &byte| all << 8 | u128::from(byte))
        };
        let (mut value, region) = (read(&self.bytes), access.region());
        for (n, &owner) in self
            .owners
            .get(bytes.clone())
            .into_iter()
            .flatten()
            .enumerate()
        {
            if owner != region && owner != 0 && region != 0 {
                value ^= u128::from(super::mix(access.address, n as u64) as u8) << (8 * n);
            }
        }
        Ok((value, read(&self.loose)))
    }

    pub fn store(&mut self, access: Access, value: u128, loose: u128) -> Result<(), Stop> {
        let bytes = self.locate(&access, true)?;
        self.mark(bytes.clone(), &access, STORED)?;
        let digest = match Memory::slot_near(access.address) {
            Some(_) => &mut self.slot_digest,
            None => &mut self.digest,
        };
        for (n, (byte, loose)) in
            bytes.zip(value.to_le_bytes().into_iter().zip(loose.to_le_bytes()))
        {
            let change = super::mix(0, n as u64)
                .wrapping_mul(u64::from(byte).wrapping_sub(self.bytes[n].into()));
            *digest = digest.wrapping_add(change);
            (self.bytes[n], self.loose[n]) = (byte, loose);
        }
        Ok(())
    }
}

/// What comes of an access that faults.
fn fault(access: &Access) -> Stop {
    match access.flags.trap_code() {
        None => Stop::Undefined(Undefined::FalseNotrap),
        Some(_) if access.never_faults => Stop::Undefined(Undefined::FalseNeverFaults),
        Some(code) => Stop::Trap(code),
    }
}
