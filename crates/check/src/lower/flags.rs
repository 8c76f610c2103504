//! Gives each load and store its memory flags.

use super::Lowering;
use crate::ast::{Access, Claims, Region, Regions};
use crate::context::{self, Cell};
use cranelift_codegen::ir::{AliasRegion, AliasRegionData, Endianness, MemFlagsData};

/// The id of the first [`Region::Numbered`]. The fields of the context and the arrays come before.
const NUMBERED: usize = 1 << 16;

impl Lowering<'_> {
    pub(super) fn cell_flags(&mut self, cell: Cell) -> MemFlagsData {
        let region = self.usual_region(cell.offset(), || format!("{cell:?}"));
        MemFlagsData::trusted().with_alias_region(region)
    }

    pub(super) fn cell_load_flags(&mut self, cell: Cell) -> MemFlagsData {
        let (flags, memory) = (self.cell_flags(cell), &self.program.memory);
        let heap = memory.heap.filter(|_| cell == Cell::HeapBase);
        if heap.is_some_and(|heap| heap.pinned) || memory.constant_cells.contains(&cell) {
            flags.with_can_move().with_readonly()
        } else if heap.is_some() {
            flags.with_can_move()
        } else {
            flags
        }
    }

    pub(super) fn load_flags(&mut self, access: Access) -> MemFlagsData {
        let mut flags = self.array_flags(access.array, access.claims);
        if access.claims.readonly || self.program.arrays[access.array].readonly {
            flags.set_readonly();
        }
        if access.claims.can_move && flags.notrap() {
            flags.set_can_move();
        }
        flags
    }

    /// The flags that suit a load or a store.
    pub(super) fn array_flags(&mut self, id: usize, claims: Claims) -> MemFlagsData {
        let (array, memory) = (&self.program.arrays[id], &self.program.memory);
        let which = if memory.regions == Regions::Distinct {
            id
        } else {
            0
        };
        let mut flags = MemFlagsData::new().with_alias_region(match claims.region {
            Region::OfArray => {
                self.usual_region(context::SIZE + which, || format!("Array({which})"))
            }
            Region::None => None,
            Region::Numbered(n) => Some(self.region(NUMBERED + n, || format!("Numbered({n})"))),
        });
        if array.notrap || claims.notrap {
            flags.set_notrap();
        }
        if array.aligned || claims.aligned {
            flags.set_aligned();
        }
        if memory.heap.is_some() {
            flags.set_endianness(Endianness::Little);
        }
        flags
    }

    /// The region, if the program has regions.
    fn usual_region(&mut self, id: usize, name: impl FnOnce() -> String) -> Option<AliasRegion> {
        (self.program.memory.regions != Regions::None).then(|| self.region(id, name))
    }

    fn region(&mut self, id: usize, name: impl FnOnce() -> String) -> AliasRegion {
        let (regions, user_id) = (&mut self.b.func.dfg.alias_regions, id as u32);
        regions.get(user_id).unwrap_or_else(|| {
            regions.insert(AliasRegionData {
                user_id,
                description: name().into(),
            })
        })
    }
}
