//! A function under test, what its embedder says of it, and the inputs that it runs on.

use crate::context::{self, Cell};
use clif_loopopt::{Embedder, Extent};
use clif_loopopt_exec::Machine;
use cranelift_codegen::ir::{
    Function, GlobalValue, Inst, InstructionData, MemFlags, MemFlagsData, Opcode, Value,
};
use std::ops::Range;

/// The size of the buffer that holds every array.
pub const DATA_SIZE: usize = 16384;

/// A function whose first parameter is the context.
#[derive(Clone, Debug)]
pub struct Subject {
    pub func: Function,
    pub facts: Facts,
}

impl Subject {
    /// Whether it has a Spectre guard on every access outside the context.
    pub fn is_guarded(&self) -> bool {
        let func = &self.func;
        let guards = instructions(func)
            .filter(|&inst| func.dfg.insts[inst].opcode() == Opcode::SelectSpectreGuard);
        let accesses = instructions(func)
            .filter(|&inst| address(func, inst).is_some() && field(func, inst).is_none());
        guards.count() == accesses.count()
    }
}

/// What the pass is told about a [`Subject`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    /// The bytes of `%table`.
    pub table: Vec<u8>,
    /// Positions among [`Input::args`] of a pointer and of its extent in bytes.
    pub extents: Vec<(usize, usize)>,
    /// The heap has as many bytes as the context says.
    pub heap_is_vouched: bool,
    /// The heap is the whole data buffer.
    pub heap_is_fixed: bool,
    pub never_faults: bool,
    pub volatile: bool,
    pub describes_context: bool,
}

/// Where a machine puts the two buffers.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub context: u64,
    pub data: u64,
    pub page_size: usize,
}

impl Addresses {
    pub fn of(machine: &Machine) -> Addresses {
        Addresses {
            context: machine.address(0),
            data: machine.address(1),
            page_size: machine.page_size(),
        }
    }
}

/// The arguments after the context pointer, and the first contents of memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub args: Vec<u64>,
    pub context: [u8; context::SIZE],
    pub data: Vec<u8>,
}

impl Input {
    pub fn cell(&self, cell: Cell) -> u64 {
        u64::from_le_bytes(
            *self.context[cell.offset()..]
                .first_chunk()
                .expect("a field has 8 bytes"),
        )
    }

    pub fn set_cell(&mut self, cell: Cell, value: u64) {
        self.context[cell.offset()..][..8].copy_from_slice(&value.to_le_bytes());
    }
}

impl Facts {
    /// The parts of the data buffer that these facts call accessible; `None` if they claim more.
    pub fn vouched(&self, input: &Input, at: Addresses) -> Option<Vec<Range<usize>>> {
        let mut claims: Vec<_> = self
            .extents
            .iter()
            .map(|&(base, bytes)| (input.args[base], input.args[bytes]))
            .collect();
        let (base, length, drift) = (
            input.cell(Cell::HeapBase),
            input.cell(Cell::HeapLength),
            input.cell(Cell::Drift),
        );
        if self.heap_is_vouched {
            let moved = if self.heap_is_fixed {
                DATA_SIZE as u64
            } else {
                length.wrapping_sub(drift)
            };
            claims.extend([(base, length), (base.wrapping_add(drift), moved)]);
        }
        let range = |(base, bytes): (u64, u64)| {
            let start = base.wrapping_sub(at.data);
            let end = start
                .checked_add(bytes)
                .filter(|&end| end <= DATA_SIZE as u64)?;
            Some(start as usize..end as usize)
        };
        claims
            .into_iter()
            .filter(|&(_, bytes)| bytes != 0)
            .map(range)
            .collect()
    }
}

/// The instructions of `func` in layout order.
pub fn instructions(func: &Function) -> impl Iterator<Item = Inst> {
    func.layout
        .blocks()
        .flat_map(|block| func.layout.block_insts(block))
}

fn parameters(func: &Function) -> &[Value] {
    func.dfg
        .block_params(func.layout.entry_block().expect("a subject has a body"))
}

/// The address operand and the immediate offset of a load or a store.
pub fn address(func: &Function, inst: Inst) -> Option<(Value, i32)> {
    let offset = func.dfg.insts[inst].load_store_offset()?;
    Some((
        func.dfg.resolve_aliases(*func.dfg.inst_args(inst).last()?),
        offset,
    ))
}

/// The offset of the context's field that `inst` loads or stores.
fn field(func: &Function, inst: Inst) -> Option<usize> {
    let (address, offset) = address(func, inst)?;
    (address == parameters(func)[0]).then_some(offset as usize)
}

/// The flags with which `func` loads the heap's length.
fn length_flags(func: &Function, base: MemFlags) -> Option<MemFlags> {
    let region = func.dfg.alias_regions.get(Cell::HeapLength.offset() as u32);
    let flags = MemFlagsData::trusted();
    func.dfg
        .mem_flags
        .get(flags.with_alias_region(func.dfg.mem_flags[base].alias_region().and(region)))
}

// The answers go by shape, not by number, so that they hold for what the pass has copied too.
impl Embedder for Facts {
    fn constant_data(&self, _: &Function, _: GlobalValue) -> Option<&[u8]> {
        Some(&self.table)
    }

    fn extent(&self, func: &Function, base: Value) -> Option<Extent> {
        let base = func.dfg.resolve_aliases(base);
        let (&context, params) = parameters(func).split_first()?;
        if let Some(&(_, bytes)) = self
            .extents
            .iter()
            .find(|&&(pointer, _)| params[pointer] == base)
        {
            return Some(Extent::Value(params[bytes]));
        }
        let load = func.dfg.value_def(base).inst()?;
        let InstructionData::Load { flags, .. } = func.dfg.insts[load] else {
            return None;
        };
        if !self.heap_is_vouched || field(func, load) != Some(Cell::HeapBase.offset()) {
            return None;
        }
        Some(match self.heap_is_fixed {
            true => Extent::Bytes(DATA_SIZE as u64),
            false => Extent::Loaded {
                address: context,
                offset: Cell::HeapLength.offset() as i32,
                flags: length_flags(func, flags)?,
                at_most: 1 << 32,
            },
        })
    }

    fn never_faults(&self, _: &Function, _: Inst) -> bool {
        self.never_faults
    }

    fn always_accessible(&self, func: &Function, load: Inst) -> bool {
        self.describes_context && field(func, load).is_some()
    }

    fn is_volatile(&self, func: &Function, access: Inst) -> bool {
        self.volatile && field(func, access).is_none()
    }

    fn is_poll(&self, func: &Function, load: Inst) -> bool {
        self.describes_context
            && [Cell::Epoch, Cell::Stop]
                .iter()
                .any(|cell| field(func, load) == Some(cell.offset()))
    }
}
