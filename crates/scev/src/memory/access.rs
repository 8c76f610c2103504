//! Each load and store of a loop, as a base, strides and an extent.

use std::iter::successors;

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, StackSlot, Value};
use rustc_hash::FxHashMap;

use super::levels::counted_exits;
use super::pointers::Pointers;
use super::premises::Premises;
use super::{Assuming, MAX_LEVELS, Origin, Unknown};
use crate::exits::spectre_guard;
use crate::{Count, Exit, Expr, Kind, Loop, Scev, Scope};

/// A load, a store or an atomic operation, during one run of a loop around it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    /// The instruction.
    pub inst: Inst,
    /// The loop that was asked about.
    pub root: Loop,
    /// Whether it reads memory.
    pub reads: bool,
    /// Whether it can write memory.
    pub writes: bool,
    /// How many bytes it touches. It is 0 for a dynamic vector, which has no pattern.
    pub bytes: u32,
    /// Its flags, alias region and stack slot.
    pub origin: Origin,
    /// A pointer that the root loads from one place which it does not write, such as the base of
    /// a heap. All loads of that place are named by the first.
    pub pointer: Option<Value>,
    /// Its address, less that of any stack slot and less any `pointer`. Behind a Spectre guard,
    /// this is the address where the guard passes.
    pub pattern: Result<Assuming<Pattern>, Unknown>,
    block: Block,
}

/// `base + Σ stride * iteration`, wrapped to the type of the address.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pattern {
    /// Invariant in the root. It includes the instruction's own offset.
    pub base: Expr,
    /// The loops from the root to the innermost one around the access.
    pub levels: Vec<Level>,
}

/// How an access moves in one loop.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Level {
    /// The loop.
    pub l: Loop,
    /// The bytes that each iteration adds, which may be 0. Invariant in the root.
    pub stride: Expr,
    /// The access runs on no later iteration. An unsigned `i64`, invariant in the root.
    pub last: Option<Assuming<Expr>>,
}

/// A range that holds every byte that an access touches while its root runs. It can wrap around
/// the end of the address space, and means nothing if the access never runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extent {
    /// The first byte, in the terms of [`Pattern::base`].
    pub start: Expr,
    /// The length, as an `i64`.
    pub bytes: Expr,
}

impl Access {
    pub(super) fn scope(&self) -> Scope {
        Scope::before(self.block, self.inst)
    }
}

/// The counted exits of the loops met so far.
type Counts = FxHashMap<Loop, Vec<(Exit, Count)>>;

impl Scev<'_> {
    /// The accesses in `l` and in the loops inside it, in the order of
    /// [`LoopForest::blocks`](crate::LoopForest::blocks). Calls are not among them.
    /// The answer is not remembered.
    pub fn accesses(&mut self, l: Loop) -> Vec<Access> {
        let (func, mut counts) = (self.func(), Counts::default());
        let mut pointers = Pointers::new(self, l);
        let blocks = self.loops().blocks(l).iter();
        blocks
            .flat_map(|&block| func.layout.block_insts(block))
            .filter_map(|inst| {
                let access = self.access(inst, l, &mut counts, &pointers)?;
                pointers.record(self, &access);
                Some(access)
            })
            .collect()
    }

    /// The bytes that `access` can cover. The assumptions include those of its pattern.
    pub fn extent(&mut self, access: &Access) -> Result<Assuming<Extent>, Unknown> {
        let pattern = access.pattern.as_ref().map_err(|&reason| reason)?;
        let scopes = [access.scope()];
        let mut premises = Premises::new(self, &scopes);
        premises.assume_all(&pattern.assumptions)?;
        let extent = premises.extent(&pattern.value, access.bytes)?;
        Ok(premises.conclude(extent))
    }

    fn access(
        &mut self,
        inst: Inst,
        root: Loop,
        counts: &mut Counts,
        pointers: &Pointers,
    ) -> Option<Access> {
        let func = self.func();
        let (dfg, block) = (&func.dfg, func.layout.inst_block(inst)?);
        let mut operand = address(func, inst)?;
        if let Some((_, null_if)) = spectre_guard(func, inst) {
            operand = dfg.inst_args(dfg.value_def(operand).inst()?)[1 + usize::from(null_if)];
        }
        let data = &dfg.insts[inst];
        let e = self.value_at(operand, block)?;
        let offset = data.load_store_offset().unwrap_or(0);
        let e = self.exprs.offset(e, offset.into());
        let (slot, e) = self.in_slot(e).map_or((None, e), |(s, e)| (Some(s), e));
        let (pointer, e) = pointers
            .split(self, e)
            .map_or((None, e), |(p, e)| (Some(p), e));
        let mut access = Access {
            inst,
            root,
            reads: data.opcode().can_load(),
            writes: data.opcode().can_store(),
            bytes: size(func, inst),
            origin: Origin {
                flags: data.memflags_data(dfg)?,
                slot,
            },
            pointer,
            pattern: Err(Unknown::NotAffine),
            block,
        };
        if access.bytes > 0 {
            access.pattern = self.pattern_of(&access, e, counts);
        }
        Some(access)
    }

    /// The one stack slot whose address `e` adds, and the offset of `e` in it.
    fn in_slot(&mut self, e: Expr) -> Option<(StackSlot, Expr)> {
        let dfg = &self.func().dfg;
        let slot_address = |(c, term)| {
            let Kind::Value(value) = self.exprs.kind(term) else {
                return None;
            };
            let data = &dfg.insts[dfg.value_def(value).inst()?];
            Some((c, term, data.stack_slot()?, data.load_store_offset()?))
        };
        let found: Vec<_> = self.exprs.terms(e).filter_map(slot_address).collect();
        let [(1, term, slot, offset)] = found[..] else {
            return None;
        };
        let rest = self.exprs.sub(e, term);
        Some((slot, self.exprs.offset(rest, offset.into())))
    }

    fn pattern_of(
        &mut self,
        access: &Access,
        e: Expr,
        counts: &mut Counts,
    ) -> Result<Assuming<Pattern>, Unknown> {
        let (loops, root) = (self.loops(), access.root);
        if loops.is_irreducible(root) {
            return Err(Unknown::Irreducible);
        }
        let path: Vec<Loop> = successors(loops.innermost(access.block), |&l| {
            loops.parent(l).filter(|_| l != root)
        })
        .take(MAX_LEVELS as usize)
        .collect();
        if path.last() != Some(&root) {
            return Err(Unknown::TooLarge);
        }
        let scopes = [access.scope()];
        let mut premises = Premises::new(self, &scopes);
        let mut levels = Vec::new();
        for &l in path.iter().rev() {
            let exits = counts
                .entry(l)
                .or_insert_with(|| counted_exits(premises.scev, l));
            let last = premises.last_iteration(access.inst, [root, l], &levels, exits);
            levels.push(Level { l, stride: e, last });
        }
        let e = premises.simplify(e);
        let pattern = premises.pattern(e, root, &levels)?;
        Ok(premises.conclude(pattern))
    }
}

impl Premises<'_, '_> {
    pub fn extent(&mut self, pattern: &Pattern, bytes: u32) -> Result<Extent, Unknown> {
        let [down, up] = self.travel(&pattern.levels)?;
        let exprs = self.exprs();
        let below = exprs.trunc(down, exprs.ty(pattern.base));
        let start = exprs.sub(pattern.base, below);
        let bytes = exprs.sum(I64, bytes.into(), [(1, down), (1, up)]);
        if exprs.is_oversized(start) || exprs.is_oversized(bytes) {
            return Err(Unknown::TooLarge);
        }
        Ok(Extent { start, bytes })
    }

    /// Assumes that `access` stays in the stack slot whose address it adds. An address carries no
    /// provenance: a difference of pointers can take it anywhere.
    pub fn assume_in_slot(&mut self, access: &Access) -> Result<(), Unknown> {
        let slot = access.origin.slot.filter(|_| access.pointer.is_none());
        let size = self.scev.func().sized_stack_slots[slot.ok_or(Unknown::UnrelatedBases)?].size;
        let pattern = access.pattern.as_ref().map_err(|&reason| reason)?;
        self.assume_all(&pattern.assumptions)?;
        let Extent { start, bytes } = self.extent(&pattern.value, access.bytes)?;
        let start = self.exprs().zext(start, I64);
        let end = self.exprs().add(start, bytes);
        self.limit(start, size.into())?;
        self.limit(end, size.into())
    }
}

/// The address operand of a load, a store or an atomic operation.
pub(crate) fn address(func: &Function, inst: Inst) -> Option<Value> {
    match func.dfg.insts[inst] {
        InstructionData::Load { arg, .. }
        | InstructionData::LoadNoOffset {
            opcode: Opcode::AtomicLoad,
            arg,
            ..
        } => Some(arg),
        InstructionData::Store { args, .. } | InstructionData::StoreNoOffset { args, .. } => {
            Some(args[1])
        }
        InstructionData::AtomicRmw { args, .. } => Some(args[0]),
        InstructionData::AtomicCas { args, .. } => Some(args[0]),
        _ => None,
    }
}

fn size(func: &Function, inst: Inst) -> u32 {
    use Opcode::*;
    let dfg = &func.dfg;
    match dfg.insts[inst].opcode() {
        Uload8 | Sload8 | Istore8 => 1,
        Uload16 | Sload16 | Istore16 => 2,
        Uload32 | Sload32 | Istore32 => 4,
        Uload8x8 | Sload8x8 | Uload16x4 | Sload16x4 | Uload32x2 | Sload32x2 => 8,
        Store | AtomicStore => dfg.value_type(dfg.inst_args(inst)[0]).bytes(),
        _ => dfg.value_type(dfg.first_result(inst)).bytes(),
    }
}
