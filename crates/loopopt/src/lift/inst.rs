//! Lifts the instructions that do not branch.

use super::paths::inst_size;
use super::{Lifter, MAX_INSTRUCTIONS};
use crate::Reason;
use crate::budget::charge;
use crate::form::{Access, Args, Form, Imm, Item, MAX_CHAIN, Node, Op, checked_arithmetic};
use cranelift_codegen::ir::condcodes::CondCode;
use cranelift_codegen::ir::{DataFlowGraph, Inst, InstructionData, Opcode, Type, Value, types};

/// The type in memory of an extending load or a truncating store, and whether it is signed.
pub(crate) fn narrow_access(opcode: Opcode) -> Option<(Type, bool)> {
    use Opcode::*;
    let ty = match opcode {
        Uload8 | Sload8 | Istore8 => types::I8,
        Uload16 | Sload16 | Istore16 => types::I16,
        Uload32 | Sload32 | Istore32 => types::I32,
        _ => return None,
    };
    Some((ty, matches!(opcode, Sload8 | Sload16 | Sload32)))
}

/// The node for result `nth` of `inst` on `args`, if that needs no item. An operation that traps
/// on overflow gives its value where it does not.
pub(crate) fn pure(
    dfg: &DataFlowGraph,
    form: &mut Form,
    inst: Inst,
    nth: usize,
    args: &[Node],
) -> Option<Node> {
    let (data, results) = (dfg.insts[inst], dfg.inst_results(inst));
    let (opcode, ty) = (data.opcode(), dfg.value_type(*results.get(nth)?));
    if let InstructionData::UnaryImm { imm, .. } = data {
        return Some(form.int(ty, imm.bits()));
    } else if let Some((plain, _)) = checked_arithmetic(opcode).filter(|_| nth == 0) {
        return Some(form.apply(plain, ty, args));
    }
    let imm = Imm::of(dfg, inst).filter(|_| !opcode.can_trap())?;
    let imm = if results.len() > 1 {
        Imm::Nth(nth as u8)
    } else {
        imm
    };
    let node = form.op(Op::new(opcode, imm, args), ty);
    Some(match data {
        InstructionData::StackAddr { offset, .. } => {
            form.binary_imm(Opcode::Iadd, node, offset.into())
        }
        _ => node,
    })
}

impl Lifter<'_, '_> {
    /// Counts `inst` against the limits.
    pub(super) fn count(&mut self, inst: Inst) -> Result<(), Reason> {
        charge(&self.form.exprs.meter, 2)?;
        self.instructions += inst_size(self.cx.func, inst);
        let fits = self.instructions <= MAX_INSTRUCTIONS && self.form.depth() <= MAX_CHAIN;
        fits.then_some(()).ok_or(Reason::TooLarge)
    }

    pub(super) fn instruction(&mut self, inst: Inst, items: &mut Vec<Item>) -> Result<(), Reason> {
        let dfg = &self.cx.func.dfg;
        let (opcode, results) = (dfg.insts[inst].opcode(), dfg.inst_results(inst));
        let args = Args::from_iter(dfg.inst_args(inst).iter().map(|&arg| self.value(arg)));
        let special = match opcode {
            _ if opcode.can_store() => return self.store(inst, &args, items),
            _ if opcode.can_load() => Some(self.load(inst, args[0], items)?),
            _ if opcode.can_trap() => self.trap(inst, &args, items)?,
            Opcode::SelectSpectreGuard if self.is_compound(dfg.inst_args(inst)[0]) => {
                return Err(Reason::SpectreGuard);
            }
            Opcode::Iadd if self.is_one(args[1]) => Some(self.form.binary_imm(opcode, args[0], 1)),
            _ => None,
        };
        for (nth, &result) in results.iter().enumerate() {
            let node = special.or_else(|| pure(dfg, &mut self.form, inst, nth, &args));
            self.values
                .insert(result, node.ok_or_else(|| self.cx.blame(inst))?);
        }
        Ok(())
    }

    /// Whether the nest combines `cond` from other conditions. What a branch or a guard has found
    /// could settle one of them, and a Spectre guard has to compute them all.
    fn is_compound(&self, cond: Value) -> bool {
        use Opcode::*;
        let dfg = &self.cx.func.dfg;
        let is_inside = self.values.contains_key(&dfg.resolve_aliases(cond));
        let def = dfg.value_def(cond).inst().filter(|_| is_inside);
        def.is_some_and(|def| match dfg.insts[def].opcode() {
            Band | Bor | Bxor | Select => true,
            Uextend | Sextend | Ireduce | Bnot => self.is_compound(dfg.inst_args(def)[0]),
            _ => false,
        })
    }

    /// Whether `step` is a comparison that the exit before it has found to hold. So that the counter
    /// of an inclusive range cannot wrap, rustc leaves the loop if `i >= n`, and then adds `i < n` to `i`.
    fn is_one(&self, step: Node) -> bool {
        let form = &self.form;
        let held = self.stayed.and_then(|(cond, outcome)| {
            let (cc, a, b) = form.comparison(cond)?;
            Some((if outcome { cc } else { cc.complement() }, a, b))
        });
        held.is_some() && form.is_bool(step) && form.comparison(form.condition(step)) == held
    }

    /// Gives the result, unless that is a pure node.
    fn trap(
        &mut self,
        inst: Inst,
        args: &[Node],
        items: &mut Vec<Item>,
    ) -> Result<Option<Node>, Reason> {
        let dfg = &self.cx.func.dfg;
        let imm = Imm::of(dfg, inst).ok_or_else(|| self.cx.blame(inst))?;
        let op = Op::new(dfg.insts[inst].opcode(), imm, args);
        if let Some(quotient) = self.form.safe_division(&op) {
            return Ok(Some(quotient));
        }
        let result = dfg
            .inst_results(inst)
            .first()
            .filter(|_| checked_arithmetic(op.opcode).is_none());
        let result = result.map(|&value| self.form.result(dfg.value_type(value), self.open));
        items.push(Item::Trap { op, result, inst });
        Ok(result)
    }

    fn store(&mut self, inst: Inst, args: &[Node], items: &mut Vec<Item>) -> Result<(), Reason> {
        let narrow = narrow_access(self.cx.func.dfg.insts[inst].opcode());
        let value = narrow.map_or(args[0], |(ty, _)| self.form.resize(args[0], ty, false));
        let access = self.access(inst, args[1], self.form.ty(value))?;
        items.push(Item::Store { value, access });
        Ok(())
    }

    fn load(&mut self, inst: Inst, pointer: Node, items: &mut Vec<Item>) -> Result<Node, Reason> {
        let dfg = &self.cx.func.dfg;
        let (opcode, ty) = (
            dfg.insts[inst].opcode(),
            dfg.value_type(dfg.first_result(inst)),
        );
        let (loaded, signed) = match narrow_access(opcode) {
            Some(narrow) => narrow,
            None if opcode == Opcode::Load => (ty, false),
            None => return Err(self.cx.blame(inst)),
        };
        let mut access = self.access(inst, pointer, loaded)?;
        let header = self.cx.loops.header(self.inputs.root);
        access.anywhere = self
            .cx
            .anchors
            .is_safe_before(self.cx.scev.domtree(), inst, header);
        self.is_interrupted |= self.cx.embedder.is_poll(self.cx.func, inst);
        let result = self.form.result(loaded, self.open);
        items.push(Item::Load { result, access });
        Ok(if loaded == ty {
            result
        } else {
            self.form.resize(result, ty, signed)
        })
    }

    fn access(&mut self, inst: Inst, pointer: Node, ty: Type) -> Result<Access, Reason> {
        let (func, embedder) = (self.cx.func, self.cx.embedder);
        // CLIF has no such flag, so Cranelift would merge the copies that a fast loop makes.
        if embedder.is_volatile(func, inst) {
            return Err(Reason::Volatile(inst));
        }
        let data = func.dfg.insts[inst];
        let flags = data
            .memflags_data(&func.dfg)
            .ok_or_else(|| self.cx.blame(inst))?;
        let offset = data.load_store_offset().unwrap_or(0).into();
        Ok(Access {
            id: 0,
            inst,
            addr: self.form.binary_imm(Opcode::Iadd, pointer, offset),
            ty,
            flags,
            faults: !flags.notrap() && !embedder.never_faults(func, inst),
            speculable: false,
            anywhere: false,
            slot: None,
            spectre: None,
        })
    }
}
