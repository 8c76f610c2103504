//! Conversions of a float to an integer, together with the tests and clamps around them.
//!
//! ```text
//! x > 255.0 ? 255 : x >= 0.0 ? usat(x) : 0    =>    trunc(min(max(x, 0.0), 255.0))
//! ```
//!
//! Producers spell these in many ways, so they are told by their values. Between two of the
//! constants that `x` is compared with, such an expression is a constant or a clamped `trunc(x)`.
//! Two functions of that kind that agree at both ends of an interval agree inside it. So it is
//! enough to evaluate the expression on and beside each constant, at the infinities and at NaN.

use super::resize::bits_for;
use super::{Id, Parts, Replicator, vector_of};
use crate::Reason;
use crate::form::{Form, Imm, Node, Op, Range};
use crate::target::Shuffle;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{Opcode, Type, types};
use smallvec::SmallVec;

/// The most operations in an expression, with shared ones counted at each use.
const MAX_STEPS: u32 = 64;
/// The most choices that are looked through, on each side of the conversion.
const MAX_CHOICES: usize = 4;
/// What `x86_cvtt2dq` gives for NaN and for a float that is out of range.
const INDEFINITE: i64 = i32::MIN as i64;

/// An integer as a function of the float `source`.
#[derive(Clone, Copy)]
pub(super) struct Truncation {
    source: Node,
    /// With none, it is what `x86_cvtt2dq` gives.
    limits: Option<Limits>,
}

/// The results for the two infinities and for NaN.
#[derive(Clone, Copy)]
struct Limits {
    low: i64,
    high: i64,
    nan: i64,
}

impl Truncation {
    fn at(&self, x: f64) -> i64 {
        match self.limits {
            Some(limits) if x.is_nan() => limits.nan,
            Some(limits) => (x as i64).clamp(limits.low, limits.high),
            None if x.abs() < -INDEFINITE as f64 => x as i64,
            None => INDEFINITE,
        }
    }
}

/// `node`, and in turn what each chooses where it does not choose a constant.
fn choices(form: &Form, node: Node) -> impl Iterator<Item = Node> {
    let is_constant = |node| form.as_const(node).is_some() || form.as_float(node).is_some();
    let inner = move |&node: &Node| {
        let op = form.as_op(node)?;
        let [a, b] = match op.opcode {
            Opcode::Select => [op.args[1], op.args[2]],
            Opcode::Fmin | Opcode::Fmax => [op.args[0], op.args[1]],
            _ => return None,
        };
        is_constant(b).then_some(a).or(is_constant(a).then_some(b))
    };
    std::iter::successors(Some(node), inner).take(MAX_CHOICES + 1)
}

/// Evaluates an expression for one value of `source`.
struct Evaluation<'a> {
    form: &'a Form,
    source: Node,
    x: f64,
    steps: u32,
    /// The constants at which a comparison or a conversion that was met changes its ways.
    turns: &'a mut SmallVec<[f64; 8]>,
}

impl<'a> Evaluation<'a> {
    fn op(&mut self, node: Node) -> Option<&'a Op> {
        self.steps = self.steps.checked_sub(1)?;
        self.form.as_op(node)
    }

    fn turns_at(&mut self, constant: f64) {
        if !constant.is_nan() && !self.turns.contains(&constant) {
            self.turns.push(constant);
        }
    }

    /// The arm that the select `op` takes.
    fn chosen(&mut self, op: &Op) -> Option<Node> {
        Some(op.args[if self.truth(op.args[0])? { 1 } else { 2 }])
    }

    fn integer(&mut self, node: Node) -> Option<i128> {
        if let Some(constant) = self.form.as_const(node) {
            return Some(constant.into());
        }
        let (op, bits) = (self.op(node)?, self.form.ty(node).bits());
        let range = match op.opcode {
            Opcode::Select => return self.chosen(op).and_then(|arm| self.integer(arm)),
            Opcode::FcvtToSintSat => Range::signed(bits),
            Opcode::FcvtToUintSat => Range::unsigned(bits),
            _ => return None,
        };
        Some((self.float(op.args[0])? as i128).clamp(range.lo, range.hi))
    }

    fn float(&mut self, node: Node) -> Option<f64> {
        if node == self.source {
            return Some(self.x);
        }
        let op = self.op(node)?;
        match op.opcode {
            Opcode::Select => self.chosen(op).and_then(|arm| self.float(arm)),
            Opcode::Fmin | Opcode::Fmax => {
                let limit = op.args.iter().find_map(|&arg| self.form.as_float(arg))?;
                self.turns_at(limit);
                let (a, b) = (self.float(op.args[0])?, self.float(op.args[1])?);
                Some(match op.opcode {
                    _ if a.is_nan() || b.is_nan() => f64::NAN,
                    Opcode::Fmin => a.min(b),
                    _ => a.max(b),
                })
            }
            _ => self.form.as_float(node),
        }
    }

    fn truth(&mut self, node: Node) -> Option<bool> {
        let op = self.op(self.form.condition(node))?;
        let is_test_for_zero = || self.form.as_const(op.args[1]) == Some(0);
        let are_bits = || op.args.iter().all(|&arg| self.form.is_bool(arg));
        Some(match (op.opcode, op.imm) {
            (Opcode::Fcmp, Imm::Float(cc)) => self.compare(cc, op.args[0], op.args[1])?,
            (Opcode::Icmp, Imm::Int(IntCC::Equal)) if is_test_for_zero() => {
                !self.truth(op.args[0])?
            }
            (Opcode::Band, _) if are_bits() => self.truth(op.args[0])? & self.truth(op.args[1])?,
            (Opcode::Bor, _) if are_bits() => self.truth(op.args[0])? | self.truth(op.args[1])?,
            _ => return None,
        })
    }

    fn compare(&mut self, cc: FloatCC, a: Node, b: Node) -> Option<bool> {
        let (x, y) = match (self.form.as_float(a), self.form.as_float(b)) {
            (_, Some(constant)) => (self.compared(a, constant)?, constant),
            (Some(constant), _) => (constant, self.compared(b, constant)?),
            _ => self.float(a).filter(|_| a == b).map(|x| (x, x))?,
        };
        Some(match cc {
            FloatCC::Equal => x == y,
            FloatCC::NotEqual => x != y,
            FloatCC::LessThan => x < y,
            FloatCC::LessThanOrEqual => x <= y,
            FloatCC::GreaterThan => x > y,
            FloatCC::GreaterThanOrEqual => x >= y,
            FloatCC::Unordered => x.is_nan() || y.is_nan(),
            FloatCC::Ordered => !x.is_nan() && !y.is_nan(),
            _ => return None,
        })
    }

    /// The value of `node`, which is compared with `constant` and so may be a magnitude.
    fn compared(&mut self, node: Node, constant: f64) -> Option<f64> {
        self.turns_at(constant);
        match self.form.args_of(node, Opcode::Fabs) {
            Some([inner]) if node != self.source => {
                self.turns_at(-constant);
                self.float(inner).map(f64::abs)
            }
            _ => self.float(node),
        }
    }
}

/// The float of type `ty` that is nearest to `x`, between its two neighbours.
fn around(x: f64, ty: Type) -> [f64; 3] {
    let single = x as f32;
    match ty {
        types::F32 => [single.next_down(), single, single.next_up()].map(f64::from),
        _ => [x.next_down(), x, x.next_up()],
    }
}

/// The truncation of `source` that `node` is for every float, if it is one.
fn recognise(form: &Form, node: Node, source: Node) -> Option<Truncation> {
    let value_at = |x: f64, turns: &mut SmallVec<[f64; 8]>| {
        let mut evaluation = Evaluation {
            form,
            source,
            x,
            steps: MAX_STEPS,
            turns,
        };
        i64::try_from(evaluation.integer(node)?).ok()
    };
    let mut turns = SmallVec::new();
    let limits = Limits {
        low: value_at(f64::NEG_INFINITY, &mut turns)?,
        high: value_at(f64::INFINITY, &mut turns)?,
        nan: value_at(f64::NAN, &mut turns)?,
    };
    let limits = if limits.low < limits.high {
        Some(limits)
    } else if [limits.low, limits.high, limits.nan] == [INDEFINITE; 3] {
        turns.extend([INDEFINITE as f64, -INDEFINITE as f64]);
        None
    } else {
        return None;
    };
    let truncation = Truncation { source, limits };
    // A test that only an interval reaches is met at its ends, and adds its own constant.
    let mut checked = 0;
    while let Some(&turn) = turns.get(checked) {
        for x in around(turn, form.ty(source)) {
            (value_at(x, &mut turns)? == truncation.at(x)).then_some(())?;
        }
        checked += 1;
        (checked < MAX_STEPS as usize).then_some(())?;
    }
    Some(truncation)
}

impl Replicator<'_> {
    /// The truncation that `node` is, if the target does it faster than operation by operation.
    pub(super) fn truncation(&self, node: Node) -> Option<Truncation> {
        let form = &*self.form;
        let conversion = form.as_op(choices(form, node).last()?)?;
        if !matches!(
            conversion.opcode,
            Opcode::FcvtToSintSat | Opcode::FcvtToUintSat
        ) || !matches!(form.ty(node), types::I32 | types::I64)
            || !matches!(form.ty(conversion.args[0]), types::F32 | types::F64)
        {
            return None;
        }
        let sources: SmallVec<[Node; 5]> = choices(form, conversion.args[0]).collect();
        let mut found = sources
            .iter()
            .rev()
            .filter_map(|&source| recognise(form, node, source));
        found.find(|truncation| self.can_truncate(truncation))
    }

    fn can_truncate(&self, truncation: &Truncation) -> bool {
        let Some(Limits { low, high, nan }) = truncation.limits else {
            return self.target.converts_as_x86;
        };
        let (range, ty) = (Range::new(low, high), self.form.ty(truncation.source));
        let is_float = |limit: i64| around(limit as f64, ty)[1] as i64 == limit;
        let keeps_nan = (low..=high).contains(&nan) && is_float(nan);
        if range.within(Range::signed(32)) {
            is_float(low) && is_float(high) && (keeps_nan || nan == self.converted_nan())
        } else {
            ty == types::F64 && bits_for(range) == 32 && keeps_nan
        }
    }

    /// What the target's cheapest conversion makes of NaN.
    fn converted_nan(&self) -> i64 {
        if self.target.converts_as_x86 {
            INDEFINITE
        } else {
            0
        }
    }

    /// The results in lanes of 32 bits, and their range.
    pub(super) fn truncate(
        &mut self,
        id: Id,
        truncation: Truncation,
    ) -> Result<(Parts, Range), Reason> {
        let ty = self.form.ty(truncation.source);
        let mut floats = self.vector(id, truncation.source, ty)?;
        let mut range = Range::signed(32);
        if let Some(limits) = truncation.limits {
            range = Range::new(limits.low.min(limits.nan), limits.high.max(limits.nan));
            for part in &mut floats {
                *part = self.limited(*part, limits)?;
            }
        }
        let ints = match (self.target.converts_as_x86, ty) {
            (true, types::F64) => self.truncate_doubles_as_x86(&floats, range)?,
            (true, _) => self.each_part(Opcode::X86Cvtt2dq, types::I32X4, &floats)?,
            (false, _) => {
                self.each_part(Opcode::FcvtToSintSat, vector_of(ty.as_int())?, &floats)?
            }
        };
        Ok((self.narrow(ints, 32, range)?, range))
    }

    /// The floats of `vector`, moved to where a plain conversion gives what `limits` say.
    fn limited(
        &mut self,
        mut vector: Node,
        Limits { low, high, nan }: Limits,
    ) -> Result<Node, Reason> {
        let ty = self.form.ty(vector);
        let (least, greatest) = (self.float_splat(ty, low)?, self.float_splat(ty, high)?);
        let passes_nan = nan == self.converted_nan();
        if passes_nan && self.target.vector_cost(Opcode::Fmin, ty) == Some(1) {
            let raised = self.lanewise(Opcode::Fmax, &[vector, least])?;
            return self.lanewise(Opcode::Fmin, &[raised, greatest]);
        } else if !passes_nan && nan != low {
            let is_number = self.compare_floats(FloatCC::Equal, vector, vector)?;
            let is_number = self.cast(is_number, ty);
            vector = if nan == 0 {
                self.lanewise(Opcode::Band, &[vector, is_number])?
            } else {
                let instead = self.float_splat(ty, nan)?;
                self.lanewise(Opcode::Bitselect, &[is_number, vector, instead])?
            };
        }
        // On x86-64 each of these choices is one instruction. NaN takes the second value.
        if !passes_nan {
            vector = self.if_less([least, vector], vector, least)?;
        } else {
            vector = self.if_less([vector, least], least, vector)?;
        }
        self.if_less([greatest, vector], greatest, vector)
    }

    fn if_less(&mut self, [a, b]: [Node; 2], then: Node, otherwise: Node) -> Result<Node, Reason> {
        let is_less = self.compare_floats(FloatCC::LessThan, a, b)?;
        let is_less = self.cast(is_less, self.form.ty(a));
        self.lanewise(Opcode::Bitselect, &[is_less, then, otherwise])
    }

    fn float_splat(&mut self, ty: Type, value: i64) -> Result<Node, Reason> {
        let bits = match ty.lane_type() {
            types::F32 => (value as f32).to_bits().into(),
            _ => (value as f64).to_bits() as i64,
        };
        let ints = self.lane_constants(ty.lane_type().as_int(), |_| bits)?;
        Ok(self.cast(ints, ty))
    }

    /// Lanes of 32 or 64 bits whose low halves are the truncated `doubles`.
    fn truncate_doubles_as_x86(&mut self, doubles: &Parts, range: Range) -> Result<Parts, Reason> {
        let mut halves = Parts::new();
        if !range.within(Range::signed(32)) {
            // The low bits of 2^52 + n are n.
            let offset = self.float_splat(types::F64X2, 1 << 52)?;
            for &part in doubles {
                let whole = self.lanewise(Opcode::Trunc, &[part])?;
                let sum = self.lanewise(Opcode::Fadd, &[whole, offset])?;
                halves.push(self.cast(sum, types::I64X2));
            }
            return Ok(halves);
        }
        // Cranelift lowers the conversion only where it is narrowed beside zeros.
        let zeros = self.lane_constants(types::I64, |_| 0)?;
        for &part in doubles {
            let wide = self.form.apply(Opcode::X86Cvtt2dq, types::I64X2, &[part]);
            halves.push(self.make(Opcode::Snarrow, types::I32X4, &[wide, zeros])?);
        }
        self.pairwise(&halves, |this, a, b| {
            this.shuffle(a, b, Shuffle::zip(8, false))
        })
    }
}
