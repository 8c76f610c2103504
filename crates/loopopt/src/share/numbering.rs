//! Value numbering across guards: which of their values are one function of the input's values.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::entity::{EntityRef, PrimaryMap, entity_impl};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    Function, InstBuilderBase, InstructionData, Opcode, Type, Value, ValueListPool,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The most instructions between a numbered value and its leaves.
const MAX_DEPTH: u32 = 12;

/// Stands for values that are equal wherever two of them are defined.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Number(u32);
entity_impl!(Number);

/// An instruction whose operands are numbers, with its controlling type.
type Operation = (Type, InstructionData);

#[derive(Clone, Copy)]
enum Def {
    Leaf(Value),
    Operation(Operation, u32),
}

pub(super) struct Numbering {
    /// How many values the function had before it was given fast loops.
    originals: usize,
    defs: PrimaryMap<Number, Def>,
    of_value: FxHashMap<Value, Option<Number>>,
    of_operation: FxHashMap<Operation, Number>,
}

/// Whether `opcode` is safe anywhere, and keeps its operands in its own data.
fn is_movable(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Iconst | Uextend | Sextend | Ireduce | Icmp) || is_arithmetic(opcode)
}

fn is_arithmetic(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(
        opcode,
        Iadd | Isub | Imul | Ineg | Ishl | Ushr | Sshr | Band | Bor | Bxor
    ) || matches!(opcode, Smin | Smax | Umin | Umax | Select)
}

fn operands(mut data: InstructionData) -> SmallVec<[Number; 3]> {
    let mut pool = ValueListPool::new();
    let args = data.arguments_mut(&mut pool).iter();
    args.map(|arg| Number::new(arg.index())).collect()
}

impl Numbering {
    pub fn new(originals: usize) -> Self {
        Numbering {
            originals,
            defs: PrimaryMap::new(),
            of_value: FxHashMap::default(),
            of_operation: FxHashMap::default(),
        }
    }

    /// `None` if `value` depends on a load or a block parameter of a fast loop's.
    pub fn number(&mut self, func: &Function, value: Value) -> Option<Number> {
        self.within(func, value, MAX_DEPTH)
    }

    fn within(&mut self, func: &Function, value: Value, room: u32) -> Option<Number> {
        let value = func.dfg.resolve_aliases(value);
        if let Some(&number) = self.of_value.get(&value) {
            return number;
        }
        let number = self
            .operation(func, value, room)
            .or_else(|| (value.index() < self.originals).then(|| self.defs.push(Def::Leaf(value))));
        self.of_value.insert(value, number);
        number
    }

    fn operation(&mut self, func: &Function, value: Value, room: u32) -> Option<Number> {
        let inst = func.dfg.value_def(value).inst()?;
        let (mut data, mut depth) = (func.dfg.insts[inst], 1);
        (room > 0 && is_movable(data.opcode()) && crate::form::is_word(func.dfg.value_type(value)))
            .then_some(())?;
        for arg in data.arguments_mut(&mut ValueListPool::new()) {
            let number = self.within(func, *arg, room - 1)?;
            if let Def::Operation(_, below) = self.defs[number] {
                depth = depth.max(below + 1);
            }
            *arg = Value::new(number.index());
        }
        let operation = (func.dfg.ctrl_typevar(inst), data);
        let define = || self.defs.push(Def::Operation(operation, depth));
        (depth <= MAX_DEPTH).then(|| *self.of_operation.entry(operation).or_insert_with(define))
    }

    /// Whether `number` is worth a register. Cranelift computes most operations with a constant
    /// anew in each block, and an extension or a comparison is usually a part of its user.
    pub fn is_worth_keeping(&self, number: Number) -> bool {
        let Def::Operation((_, data), _) = self.defs[number] else {
            return false;
        };
        let is_constant = |&operand: &Number| matches!(self.defs[operand], Def::Operation((_, data), _) if data.opcode() == Opcode::Iconst);
        let is_cheap = matches!(
            data.opcode(),
            Opcode::Iadd | Opcode::Isub | Opcode::Band | Opcode::Bor | Opcode::Bxor
        );
        is_arithmetic(data.opcode()) && !(is_cheap && operands(data).iter().any(is_constant))
    }

    /// The `x` for which `test` is `x >= c`, with a positive constant.
    pub fn tested_count(&self, test: Number) -> Option<Number> {
        let Def::Operation((ty, data @ InstructionData::IntCompare { cond, .. }), _) =
            self.defs[test]
        else {
            return None;
        };
        let args = operands(data);
        let is_positive = matches!(self.defs[args[1]], Def::Operation((_, InstructionData::UnaryImm { imm, .. }), _) if imm.bits() > 0);
        (ty == I64 && cond == IntCC::SignedGreaterThanOrEqual && is_positive).then_some(args[0])
    }

    /// `number` and all that it is computed from, each once.
    fn parts(&self, number: Number) -> Vec<Number> {
        let (mut parts, mut next) = (vec![number], 0);
        while let Some(&part) = parts.get(next) {
            if let Def::Operation((_, data), _) = self.defs[part] {
                for operand in operands(data) {
                    if !parts.contains(&operand) {
                        parts.push(operand);
                    }
                }
            }
            next += 1;
        }
        parts
    }

    /// The input's values that `number` is computed from.
    pub fn leaves(&self, number: Number) -> impl Iterator<Item = Value> {
        let parts = self.parts(number).into_iter();
        parts.filter_map(|part| match self.defs[part] {
            Def::Leaf(value) => Some(value),
            Def::Operation(..) => None,
        })
    }

    /// Computes `number` at `pos`, which its leaves and the values in `made` dominate.
    pub fn emit(
        &self,
        pos: &mut FuncCursor,
        made: &mut FxHashMap<Number, Value>,
        number: Number,
    ) -> Value {
        let (ty, mut data) = match (made.get(&number), self.defs[number]) {
            (Some(&value), _) | (_, Def::Leaf(value)) => return value,
            (None, Def::Operation(operation, _)) => operation,
        };
        for arg in data.arguments_mut(&mut ValueListPool::new()) {
            *arg = self.emit(pos, made, Number::new(arg.index()));
        }
        let (inst, dfg) = pos.ins().build(data, ty);
        *made.entry(number).or_insert(dfg.first_result(inst))
    }
}
