//! Guesses how long a loop runs from the few instructions that its exits test.
//!
//! Only the choice of loops rests on a guess, never a transform, so wrapping is ignored.

use crate::ssa::{Structure, block_of, constant, defining_block};
use clif_scev::Loop;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value, ValueDef};
use smallvec::{SmallVec, smallvec};

/// A test that is computed from more values of its loop than this is taken to depend on data.
const MAX_SLICE: usize = 32;
/// Only so many instructions of a nest are searched for addresses.
const MAX_INSTRUCTIONS: usize = 400;
/// Only so many parameters of a block are followed to their arguments.
const MAX_PARAMS: usize = 256;
/// What is masked with at most this is the remainder of a loop that its producer unrolled.
const MAX_REMAINDER: u64 = 7;

/// What ends a loop at one exit. The variants that say more come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trips {
    /// A counter, after what is left over from a division by a small power of two.
    Remainder,
    /// A counter, after about this many iterations.
    About(u64),
    /// A counter, at a bound that is known only at run time.
    Counted,
    /// What the loop loads, or arithmetic that is no counter.
    Data,
}

/// One loop of a function.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub func: &'a Function,
    pub structure: &'a Structure,
    pub l: Loop,
}

impl Subject<'_> {
    /// What makes `branch` leave the loop.
    pub fn trips(self, branch: Inst) -> Trips {
        let dfg = &self.func.dfg;
        let &[test] = dfg.inst_args(branch) else {
            return Trips::Data;
        };
        let test = self.stem(test).0;
        let sides = match self.definition(test) {
            Some((Opcode::Icmp, &[a, b])) => [Some(a), Some(b)],
            _ => [Some(test), None],
        };
        let guess = |counter: Option<Value>, bound: Option<Value>| {
            let (start, step) = self.counter(self.stem(counter?).0)?;
            let value = |end: Option<Value>| end.map_or(Some(0), |v| self.signed(v));
            Some(match (value(Some(start)), value(bound)) {
                (Some(start), Some(bound)) => {
                    Trips::About(start.abs_diff(bound) / step.unsigned_abs())
                }
                (None, Some(_)) if self.is_remainder(start) => Trips::Remainder,
                (_, None) if self.is_erratic(bound?, &[]) => Trips::Data,
                (Some(_), None) if self.is_remainder(bound?) => Trips::Remainder,
                _ => Trips::Counted,
            })
        };
        guess(sides[0], sides[1])
            .or_else(|| guess(sides[1], sides[0]))
            .unwrap_or_else(|| match self.is_erratic(test, &[]) {
                true => Trips::Data,
                false => Trips::Counted,
            })
    }

    /// Whether the count that `branch` tests comes from nothing but an array of lengths or offsets, which the
    /// loop around this one walks.
    pub fn is_ragged(self, branch: Inst) -> bool {
        let (dfg, loops) = (&self.func.dfg, &self.structure.loops);
        let Some(around) = loops.parent(self.l).map(|l| Subject { l, ..self }) else {
            return false;
        };
        let mut pending: SmallVec<[Value; MAX_SLICE]> = dfg.inst_args(branch).into();
        let mut is_loaded = false;
        for at in 0..MAX_SLICE {
            let Some(&value) = pending.get(at) else {
                return is_loaded;
            };
            let is_inside =
                defining_block(self.func, value).is_some_and(|home| loops.contains(around.l, home));
            match self.definition(value) {
                Some((Opcode::Iconst, _)) => {}
                Some((opcode, _)) if opcode.can_load() && around.is_erratic(value, &[]) => {
                    is_loaded = true
                }
                Some((opcode, args)) if is_inside && !opcode.is_call() && !opcode.can_load() => {
                    pending.extend_from_slice(args)
                }
                None if let Some(start) = self.argument(value, false) => pending.push(start),
                _ => break,
            }
        }
        false
    }

    /// Whether `branch` stays in the loop while two values that change in it are equal.
    pub fn stays_while_equal(self, branch: Inst) -> bool {
        let (dfg, loops) = (&self.func.dfg, &self.structure.loops);
        let InstructionData::Brif { arg, blocks, .. } = dfg.insts[branch] else {
            return false;
        };
        let test = dfg
            .value_def(self.stem(arg).0)
            .inst()
            .map(|test| dfg.insts[test]);
        let Some(InstructionData::IntCompare { cond, args, .. }) = test else {
            return false;
        };
        let is_inside = |block| loops.contains(self.l, block);
        let changes = |&value: &Value| {
            constant(dfg, value).is_none()
                && defining_block(self.func, value).is_some_and(is_inside)
        };
        let stays_if = match is_inside(blocks[0].block(&dfg.value_lists)) {
            true => cond,
            false => cond.complement(),
        };
        stays_if == IntCC::Equal && args.iter().all(changes)
    }

    /// The least constant by which a parameter of the header moves in each iteration.
    pub fn least_step(self) -> Option<u64> {
        let params = self.func.dfg.block_params(self.header()).iter();
        params
            .filter_map(|&p| self.step(p))
            .map(i64::unsigned_abs)
            .min()
    }

    /// Whether all addresses in the nest move in steps, as vectors need them to.
    pub fn streams(self) -> bool {
        let (dfg, blocks) = (&self.func.dfg, self.structure.loops.blocks(self.l));
        let insts = blocks.iter().flat_map(|&b| self.func.layout.block_insts(b));
        let mut addresses = insts
            .take(MAX_INSTRUCTIONS)
            .filter_map(|inst| match dfg.insts[inst] {
                InstructionData::Load { arg, .. }
                | InstructionData::Store { args: [_, arg], .. } => Some(arg),
                _ => None,
            });
        !addresses.any(|address| self.is_erratic(address, &[Opcode::Band]))
    }

    fn header(self) -> Block {
        self.structure.loops.header(self.l)
    }

    fn definition(&self, value: Value) -> Option<(Opcode, &[Value])> {
        let dfg = &self.func.dfg;
        let inst = dfg.value_def(value).inst()?;
        Some((dfg.insts[inst].opcode(), dfg.inst_args(inst)))
    }

    fn signed(self, value: Value) -> Option<i64> {
        let (stem, offset) = self.stem(value);
        let unused = 64 - self.func.dfg.value_type(stem).bits().min(64);
        let bits = constant(&self.func.dfg, stem)? as i64;
        Some((bits << unused >> unused).wrapping_add(offset))
    }

    /// `value` as another value plus a constant, whatever their widths.
    fn stem(self, mut value: Value) -> (Value, i64) {
        let dfg = &self.func.dfg;
        let small = |v| constant(dfg, v).map(|bits| i64::from(bits as i32));
        let mut offset = 0;
        for _ in 0..MAX_SLICE {
            value = dfg.resolve_aliases(value);
            let inner = match self.definition(value) {
                Some((Opcode::Uextend | Opcode::Sextend | Opcode::Ireduce, &[x])) => Some((x, 0)),
                Some((Opcode::Iadd, &[a, b])) => {
                    (small(b).map(|c| (a, c))).or_else(|| small(a).map(|c| (b, c)))
                }
                Some((Opcode::Isub, &[a, b])) => small(b).map(|c| (a, -c)),
                _ => None,
            };
            let Some((x, c)) = inner else { break };
            (value, offset) = (x, offset + c);
        }
        (value, offset)
    }

    /// What the edges pass for the parameter `index` of `block`, each with the block it leaves.
    fn arguments(self, block: Block, index: usize) -> impl Iterator<Item = (Block, Value)> {
        let Structure { cfg, entries, .. } = self.structure;
        let most = if index < MAX_PARAMS { MAX_SLICE } else { 0 };
        let all = entries
            .arguments(&self.func.dfg, cfg, block, index)
            .take(most);
        all.filter_map(|(from, arg)| Some((from, arg?)))
    }

    /// What an edge from `inside` the loop, or from outside, passes for a parameter of its header.
    fn argument(self, param: Value, inside: bool) -> Option<Value> {
        let ValueDef::Param(block, index) = self.func.dfg.value_def(param) else {
            return None;
        };
        let mut all = self.arguments(block, index);
        let found = all.find(|&(from, _)| self.structure.loops.contains(self.l, from) == inside);
        found.filter(|_| block == self.header()).map(|arg| arg.1)
    }

    fn is_unchanged(self, param: Value) -> bool {
        let next = self.argument(param, true);
        next.map(|next| self.func.dfg.resolve_aliases(next)) == Some(param)
    }

    fn step(self, param: Value) -> Option<i64> {
        let (stem, step) = self.stem(self.argument(param, true)?);
        (stem == param && step != 0).then_some(step)
    }

    /// The first value and the step of a parameter of the header.
    fn counter(self, param: Value) -> Option<(Value, i64)> {
        Some((self.argument(param, false)?, self.step(param)?))
    }

    fn is_remainder(self, value: Value) -> bool {
        let dfg = &self.func.dfg;
        let is_small = |&mask: &Value| constant(dfg, mask).is_some_and(|m| m <= MAX_REMAINDER);
        let is_masked = |value| matches!(self.definition(self.stem(value).0), Some((Opcode::Band, args)) if args.iter().any(is_small));
        match self.definition(self.stem(value).0) {
            // It counts bytes, or up to zero.
            Some((Opcode::Ishl | Opcode::Imul, &[x, by])) => {
                constant(dfg, by).is_some() && is_masked(x)
            }
            Some((Opcode::Isub, &[from, x])) => constant(dfg, from).is_some() && is_masked(x),
            _ => is_masked(value),
        }
    }

    /// Whether `value` depends on a call, or on a load, a division or one of `also` whose operands
    /// change in the loop.
    fn is_erratic(self, value: Value, also: &[Opcode]) -> bool {
        use Opcode::*;
        let dfg = &self.func.dfg;
        // Each definition, and whether it has to be invariant.
        let mut slice: SmallVec<[(ValueDef, bool); MAX_SLICE]> = smallvec![];
        let include = |slice: &mut SmallVec<_>, value, is_fixed| {
            let def = dfg.value_def(value);
            if block_of(self.func, def)
                .is_some_and(|home| self.structure.loops.contains(self.l, home))
                && def
                    .inst()
                    .is_none_or(|inst| dfg.insts[inst].opcode() != Iconst)
                && !slice.contains(&(def, is_fixed))
            {
                slice.push((def, is_fixed));
            }
        };
        include(&mut slice, value, false);
        for done in 0..MAX_SLICE {
            let Some(&(def, is_fixed)) = slice.get(done) else {
                return false;
            };
            match def {
                ValueDef::Result(inst, _) => {
                    let opcode = dfg.insts[inst].opcode();
                    if opcode.is_call() {
                        return true;
                    }
                    let is_fixed = is_fixed
                        || opcode.can_load()
                        || matches!(opcode, Ushr | Sshr | Udiv | Sdiv | Urem | Srem)
                        || also.contains(&opcode);
                    // A Spectre guard's condition does not move an address that is in bounds.
                    let skipped = usize::from(opcode == SelectSpectreGuard);
                    for &arg in &dfg.inst_args(inst)[skipped..] {
                        include(&mut slice, arg, is_fixed);
                    }
                }
                ValueDef::Param(block, index) if !is_fixed => {
                    for (_, arg) in self.arguments(block, index) {
                        include(&mut slice, arg, false);
                    }
                }
                ValueDef::Param(block, index)
                    if self.is_unchanged(dfg.block_params(block)[index]) => {}
                _ => return true,
            }
        }
        true
    }
}
