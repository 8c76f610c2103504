//! Float operations and conversions. Each lane computes what the scalar would, bit for bit.

use super::resize::bits_for;
use super::{Id, Parts, Replicator, vector_of};
use crate::Reason;
use crate::form::{Imm, Node, Op};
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
        let (from, range) = (self.form.ty(x), self.form.range(x));
        vector_of(from)?;
        let (opcode, source) = match op.opcode {
            Bitcast => {
                return Ok(self
                    .vector(id, x, from)?
                    .iter()
                    .map(|&part| self.cast(part, ty))
                    .collect());
            }
            FcvtToSintSat | FcvtToUintSat if from.bits() == lane.bits() => {
                (op.opcode, self.vector(id, x, from)?)
            }
            FcvtFromSint | FcvtFromUint => {
                let signed = op.opcode == FcvtFromSint;
                let range = if signed {
                    range
                } else {
                    range.as_unsigned(from)
                };
                let fits_signed = range.within(crate::form::Range::signed(lane.bits()));
                if bits_for(range) > lane.bits() {
                    return Err(Reason::NoVectorForm(op.opcode, ty));
                }
                let narrow = self.ints(id, x, from.bits().min(lane.bits()))?;
                (
                    if fits_signed {
                        FcvtFromSint
                    } else {
                        FcvtFromUint
                    },
                    self.widen(narrow, lane.bits(), signed)?,
                )
            }
            Fpromote if from == types::F32 && lane == types::F64 => {
                let parts = self.vector(id, x, from)?;
                let half = |this: &mut Self, i: usize| {
                    this.shuffle(
                        parts[i / 2],
                        parts[i / 2],
                        target::Shuffle::mask(8, |j| if i.is_multiple_of(2) { j } else { 1 }),
                    )
                };
                (
                    FvpromoteLow,
                    (0..self.parts(64))
                        .map(|i| half(self, i))
                        .collect::<Result<_, _>>()?,
                )
            }
            Fdemote if from == types::F64 && lane == types::F32 => {
                let halves: Parts = self
                    .vector(id, x, from)?
                    .iter()
                    .map(|&part| self.make(Fvdemote, ty, &[part]))
                    .collect::<Result<_, _>>()?;
                return self.pairwise(&halves, |this, a, b| {
                    this.shuffle(a, b, target::Shuffle::zip(8, false))
                });
            }
            _ => return Err(Reason::NoVectorForm(op.opcode, ty)),
        };
        source
            .iter()
            .map(|&part| self.make(opcode, ty, &[part]))
            .collect()
    }
}
