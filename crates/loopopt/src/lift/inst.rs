//! Lifts the instructions that do not branch.

use super::inclusive::settled_step;
use super::paths::inst_size;
use super::{Lifter, MAX_CHAIN, MAX_INSTRUCTIONS};
use crate::form::{Affine, Args, Def, Imm, Item, Level, Node, Op, is_word};
use crate::{Reason, Transform};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, types};

/// An index with a larger stride is a hash, which is meant to wrap.
const MAX_INDEX_STRIDE: u64 = 1 << 20;
/// The original runs all that follows the wrap of a masked index, so that has to be rare.
const MIN_PERIOD: i64 = 1 << 20;
/// The guard's arithmetic is exact on smaller masks.
const MAX_MASK: i64 = 1 << 48;

/// The wrapping operation behind one that reports overflow, and whether it is signed.
pub(crate) fn checked_arithmetic(opcode: Opcode) -> Option<(Opcode, bool)> {
    use Opcode::*;
    Some(match opcode {
        UaddOverflow | UaddOverflowTrap => (Iadd, false),
        SaddOverflow => (Iadd, true),
        UsubOverflow => (Isub, false),
        SsubOverflow => (Isub, true),
        UmulOverflow => (Imul, false),
        SmulOverflow => (Imul, true),
        _ => return None,
    })
}

impl Lifter<'_, '_> {
    /// The node for result `nth` of `inst` on `args`, if that needs neither the guard nor an item.
    /// An operation that traps on overflow gives its value where it does not.
    pub(super) fn pure(&mut self, inst: Inst, nth: usize, args: &[Node]) -> Option<Node> {
        let (dfg, form) = (&self.cx.func.dfg, &mut self.nest.form);
        let (data, results) = (dfg.insts[inst], dfg.inst_results(inst));
        let (opcode, ty) = (data.opcode(), dfg.value_type(*results.get(nth)?));
        if let InstructionData::UnaryImm { imm, .. } = data {
            return Some(form.int(ty, imm.bits()));
        }
        if opcode == Opcode::Iadd
            && let Some(step) = settled_step(self.cx, inst)
        {
            return Some(form.binary_imm(opcode, args[0], step));
        }
        if let Some((plain, _)) = checked_arithmetic(opcode)
            && nth == 0
        {
            return Some(form.apply(plain, ty, args));
        }
        let imm = Imm::of(dfg, inst).filter(|_| !opcode.can_trap())?;
        let node = form.op(
            Op::new(
                opcode,
                if results.len() > 1 {
                    Imm::Nth(nth as u8)
                } else {
                    imm
                },
                args,
            ),
            ty,
        );
        Some(match data {
            InstructionData::StackAddr { offset, .. } => {
                form.binary_imm(Opcode::Iadd, node, offset.into())
            }
            _ => node,
        })
    }

    /// Counts `inst` against the limits, and towards the cost of the original.
    pub(super) fn weigh(&mut self, inst: Inst) -> Result<(), Reason> {
        let level = self.open.ilog2() as usize;
        self.nest.weights[level] += self
            .cx
            .target
            .scalar_cost(self.cx.func.dfg.insts[inst].opcode());
        crate::budget::charge(&self.nest.form.exprs.meter, 2)?;
        self.instructions += inst_size(self.cx.func, inst);
        if self.instructions > MAX_INSTRUCTIONS || self.nest.form.depth() > MAX_CHAIN {
            return Err(Reason::TooLarge);
        }
        Ok(())
    }

    pub(super) fn instruction(&mut self, inst: Inst, items: &mut Vec<Item>) -> Result<(), Reason> {
        use Opcode::*;
        let dfg = &self.cx.func.dfg;
        let (opcode, results) = (dfg.insts[inst].opcode(), dfg.inst_results(inst));
        let args: Args = dfg
            .inst_args(inst)
            .iter()
            .map(|&arg| self.value(arg))
            .collect();
        let special = match opcode {
            _ if opcode.can_store() => return self.store(inst, &args, items),
            _ if opcode.can_load() => Some(self.load(inst, args[0], items)?),
            Trapz | Trapnz => {
                for (cond, want) in self.unproved(args[0], opcode == Trapz, true) {
                    let op = Op::new(if want { Trapz } else { Trapnz }, self.imm(inst)?, &[cond]);
                    self.trap(op, inst, items);
                }
                return Ok(());
            }
            UaddOverflowTrap if self.removes_checks() && self.no_overflow(opcode, &args) => None,
            Udiv | Sdiv | Urem | Srem
                if let Some(quotient) = self.divide(opcode, args[0], args[1]) =>
            {
                Some(quotient)
            }
            FcvtToSint | FcvtToUint
                if let Some(safe) =
                    self.convert(opcode == FcvtToSint, args[0], dfg.ctrl_typevar(inst)) =>
            {
                Some(safe)
            }
            _ if opcode.can_trap() => {
                self.trap(Op::new(opcode, self.imm(inst)?, &args), inst, items)
            }
            // Its condition has to be computed, even where ranges settle it.
            SelectSpectreGuard if self.nest.form.as_const(args[0]).is_some() => {
                return Err(self.blame(inst));
            }
            Band if !self.options.keeps_checks => self.mask_index(&args),
            Ushr | Sshr => self.shift_index(&args, opcode == Sshr),
            Uextend | Sextend if !self.options.keeps_checks => {
                self.extend_index(args[0], opcode == Sextend, inst)
            }
            Select | Smin | Smax | Umin | Umax => self.settled_choice(inst, opcode, &args),
            _ => None,
        };
        for (nth, &result) in results.iter().enumerate() {
            let node = special
                .or_else(|| self.pure(inst, nth, &args))
                .ok_or_else(|| self.blame(inst))?;
            self.check_row(node)?;
            self.values.insert(result, node);
        }
        Ok(())
    }

    fn imm(&self, inst: Inst) -> Result<Imm, Reason> {
        Imm::of(&self.cx.func.dfg, inst).ok_or_else(|| self.blame(inst))
    }

    fn trap(&mut self, op: Op, inst: Inst, items: &mut Vec<Item>) -> Option<Node> {
        let dfg = &self.cx.func.dfg;
        let result = dfg
            .inst_results(inst)
            .first()
            .map(|&r| self.nest.form.result(dfg.value_type(r), self.open));
        items.push(Item::Trap { op, result, inst });
        self.certain = false;
        result
    }

    pub(super) fn removes_checks(&self) -> bool {
        self.cx.config.allows(Transform::RemoveChecks) && !self.options.keeps_checks
    }

    /// Makes the guard prove that the checked operation `opcode` does not overflow, if it can.
    pub(super) fn no_overflow(&mut self, opcode: Opcode, args: &[Node]) -> bool {
        let (form, guard) = (&mut self.nest.form, &mut self.nest.guard);
        let mark = guard.mark();
        let mut prove = || {
            let (plain, signed) = checked_arithmetic(opcode)?;
            let (a, b) = (form.affine(args[0])?, form.affine(args[1])?);
            guard.require_no_overflow(form, plain, signed, &a, &b)
        };
        let proved = prove().is_some();
        if proved {
            self.nest.transforms.insert(Transform::RemoveChecks)
        } else {
            guard.rollback(mark)
        }
        proved
    }

    /// The extension of a 32-bit index, as a 64-bit recurrence.
    fn extend_index(&mut self, index: Node, signed: bool, inst: Inst) -> Option<Node> {
        let (dfg, form) = (&self.cx.func.dfg, &mut self.nest.form);
        let narrow = form
            .affine(index)
            .filter(|a| !a.is_invariant() || self.options.unroll_root)?;
        let small =
            |s: &(Level, _)| form.exprs.constant_term(s.1).unsigned_abs() <= MAX_INDEX_STRIDE;
        let is_index = form.ty(index) == types::I32
            && dfg.ctrl_typevar(inst) == types::I64
            && narrow.strides.iter().all(small);
        let wide = is_index.then(|| self.nest.guard.widen(form, &narrow, signed))??;
        Some(form.node(wide))
    }

    /// The low bits of an index, as a recurrence, if they take very long to come round.
    fn mask_index(&mut self, args: &[Node]) -> Option<Node> {
        let (form, guard) = (&mut self.nest.form, &mut self.nest.guard);
        let (mask, index) = (0..2).find_map(|i| Some((form.as_const(args[i])?, args[1 - i])))?;
        let is_low_bits = (MIN_PERIOD..MAX_MASK).contains(&mask) && mask & (mask + 1) == 0;
        let narrow = form
            .affine(index)
            .filter(|a| is_low_bits && !a.is_invariant())?;
        let start = form.invariant(narrow.base);
        let start = form.binary_imm(Opcode::Band, start, mask);
        let start = form.resize(start, types::I64, false);
        let mut wide = form.affine(start)?;
        let (ty, x) = (form.ty(index), &mut form.exprs);
        for &(level, stride) in &narrow.strides {
            let step = x
                .as_const(stride)
                .filter(|s| s.unsigned_abs() <= (mask / MIN_PERIOD) as u64)?;
            let step = x.constant(types::I64, step);
            wide = wide.with_stride(x, level, step);
        }
        let (room, masked) = (
            wide.subtracted_from(x, mask),
            wide.map(x, |x, e| x.trunc(e, ty)),
        );
        guard.require(form, room);
        guard.require(form, wide);
        Some(form.node(masked))
    }

    /// An index shifted right, as a recurrence, if each of its strides loses only zeros.
    fn shift_index(&mut self, args: &[Node], signed: bool) -> Option<Node> {
        let (form, guard) = (&mut self.nest.form, &mut self.nest.guard);
        let ty = form.ty(args[0]);
        let index = form
            .affine(args[0])
            .filter(|a| !a.is_invariant() && ty.bits() >= 32)?;
        let by = form.as_const(args[1])? & i64::from(ty.bits() - 1);
        let exact = |e| {
            form.exprs.as_const(e).is_some_and(|c| {
                c.unsigned_abs() <= MAX_INDEX_STRIDE && i64::from(c.trailing_zeros()) >= by
            })
        };
        index.strides.iter().all(|s| exact(s.1)).then_some(())?;
        let wide = guard.widen(form, &index, signed)?;
        let base = form.invariant(wide.base);
        let base = form.binary_imm(Opcode::Sshr, base, by);
        let (base, x) = (form.affine(base)?.base, &mut form.exprs);
        let strides = wide
            .map(x, |x, e| x.constant(types::I64, x.constant_term(e) >> by))
            .strides;
        let shifted = Affine { base, strides }.map(x, |x, e| x.trunc(e, ty));
        Some(form.node(shifted))
    }

    /// Declines the nest if `node` would be affine in a fast loop of the inner loop alone, as a
    /// row pointer that the outer loop loaded is.
    fn check_row(&self, node: Node) -> Result<(), Reason> {
        let form = &self.nest.form;
        let inner = 1 << self.open.ilog2();
        if self.in_inner()
            && let Some(op) = form.as_op(node)
            && matches!(op.opcode, Opcode::Iadd | Opcode::Isub | Opcode::Icmp)
            && is_word(form.ty(op.args[0]))
            && form.varies(node) & inner != 0
            && op
                .args
                .iter()
                .all(|&a| form.varies(a) & inner == 0 || matches!(form.def(a), Def::Affine(_)))
            && op
                .args
                .iter()
                .any(|&a| form.varies(a) != 0 && !matches!(form.def(a), Def::Affine(_)))
        {
            return Err(Reason::IrregularNest);
        }
        Ok(())
    }
}
