//! Float operations and conversions. Each lane computes what the scalar would, bit for bit.

use super::resize::bits_for;
use super::{Id, Parts, Replicator, vector_of};
use crate::Reason;
use crate::form::{Imm, Node, Op, Range};
use crate::target;
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC};
use cranelift_codegen::ir::{Opcode, Type, types};

impl Replicator<'_> {
    pub(super) fn float(&mut self, id: Id, op: &Op, lane: Type) -> Result<Parts, Reason> {
        use Opcode::*;
        match op.opcode {
            Select => self.choose(id, op, lane),
            Fadd | Fsub | Fmul | Fdiv | Sqrt | Fma | Fneg | Fabs | Fmin | Fmax | Ceil | Floor
            | Trunc | Nearest => {
                let args = op
                    .args
                    .iter()
                    .map(|&arg| self.vector(id, arg, lane))
                    .collect::<Result<Vec<_>, _>>()?;
                self.partwise(op.opcode, &args)
            }
            Fcopysign => {
                let sign = self.lane_constants(lane.as_int(), |_| 1 << (lane.bits() - 1))?;
                let sign = self.cast(sign, vector_of(lane)?);
                let (magnitudes, signs) = (
                    self.vector(id, op.args[0], lane)?,
                    self.vector(id, op.args[1], lane)?,
                );
                magnitudes
                    .iter()
                    .zip(&signs)
                    .map(|(&m, &s)| self.lanewise(Bitselect, &[sign, s, m]))
                    .collect()
            }
            _ => self.convert(id, op, lane),
        }
    }

    /// `a cc b`, from the four comparisons that all targets have. Cranelift also finds minima and
    /// maxima only behind `<`.
    pub(super) fn compare_floats(&mut self, cc: FloatCC, a: Node, b: Node) -> Result<Node, Reason> {
        use FloatCC::*;
        let (opcode, parts) = match cc {
            Equal | NotEqual | LessThan | LessThanOrEqual => {
                return self.checked(
                    Op::new(Opcode::Fcmp, Imm::Float(cc), &[a, b]),
                    self.form.ty(a).as_int(),
                );
            }
            GreaterThan | GreaterThanOrEqual => return self.compare_floats(cc.swap_args(), b, a),
            Ordered => (
                Opcode::Band,
                vec![
                    self.compare_floats(Equal, a, a)?,
                    self.compare_floats(Equal, b, b)?,
                ],
            ),
            OrderedNotEqual => (
                Opcode::Bor,
                vec![
                    self.compare_floats(LessThan, a, b)?,
                    self.compare_floats(LessThan, b, a)?,
                ],
            ),
            _ => (
                Opcode::Bnot,
                vec![self.compare_floats(cc.complement(), a, b)?],
            ),
        };
        self.lanewise(opcode, &parts)
    }

    /// A conversion whose result has the type `lane`.
    pub(super) fn convert(&mut self, id: Id, op: &Op, lane: Type) -> Result<Parts, Reason> {
        use Opcode::*;
        let (x, ty) = (op.args[0], vector_of(lane)?);
        let from = self.form.ty(x);
        vector_of(from)?;
        let (opcode, source) = match op.opcode {
            Bitcast => {
                let parts = self.vector(id, x, from)?;
                return Ok(parts.iter().map(|&part| self.cast(part, ty)).collect());
            }
            FcvtToSintSat | FcvtToUintSat if from.bits() == lane.bits() => {
                (op.opcode, self.vector(id, x, from)?)
            }
            FcvtFromSint | FcvtFromUint => return self.integers_to_floats(id, op, ty),
            Fpromote if from == types::F32 && lane == types::F64 => {
                let singles = self.vector(id, x, from)?;
                (FvpromoteLow, self.low_halves(&singles)?)
            }
            Fdemote if from == types::F64 && lane == types::F32 => {
                let doubles = self.vector(id, x, from)?;
                let halves = self.each_part(Fvdemote, ty, &doubles)?;
                return self.pairwise(&halves, |this, a, b| {
                    this.shuffle(a, b, target::Shuffle::zip(8, false))
                });
            }
            _ => return Err(Reason::NoVectorForm(op.opcode, ty)),
        };
        self.each_part(opcode, ty, &source)
    }

    fn integers_to_floats(&mut self, id: Id, op: &Op, ty: Type) -> Result<Parts, Reason> {
        let (x, signed, bits) = (
            op.args[0],
            op.opcode == Opcode::FcvtFromSint,
            ty.lane_bits(),
        );
        let (from, mut range) = (self.form.ty(x), self.form.range(x));
        if !signed {
            range = range.as_unsigned(from);
        }
        if bits_for(range) > bits {
            return Err(Reason::NoVectorForm(op.opcode, ty));
        }
        let by_halves = bits == 64 && self.target.converts_as_x86 && bits_for(range) <= 32;
        let width = if by_halves { 32 } else { bits };
        let narrow = self.ints(id, x, from.bits().min(width))?;
        let mut ints = self.widen(narrow, width, signed)?;
        let (widen, opcode) = if range.within(Range::signed(width)) {
            (Opcode::SwidenLow, Opcode::FcvtFromSint)
        } else {
            (Opcode::UwidenLow, Opcode::FcvtFromUint)
        };
        if by_halves {
            let halves = self.low_halves(&ints)?;
            ints = self.each_part(widen, types::I64X2, &halves)?;
        }
        self.each_part(opcode, ty, &ints)
    }

    /// For each two lanes of 32 bits in `parts`, a vector that starts with them.
    fn low_halves(&mut self, parts: &Parts) -> Result<Parts, Reason> {
        let half = |i: usize| {
            let mask = target::Shuffle::mask(8, |j| if i.is_multiple_of(2) { j } else { 1 });
            (parts[i / 2], mask)
        };
        (0..self.parts(64))
            .map(half)
            .map(|(part, mask)| self.shuffle(part, part, mask))
            .collect()
    }
}
