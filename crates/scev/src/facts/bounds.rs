//! The range of an expression: from its structure, narrowed by the facts about each part.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, Type, Value};
use smallvec::SmallVec;

use super::range::{self, Interval, Range};
use super::{FUEL, Fact, Knowledge};
use crate::exits::literal;
use crate::expr::{Factors, Terms};
use crate::{BinOp, Cond, Expr, Kind, Scaling, int};

/// How many facts in a row may lead from an expression to a constant: `i < n`, `n <= m`, `m < 9`.
const MAX_HOPS: u32 = 2;

impl Knowledge<'_> {
    pub fn range(&mut self, e: Expr) -> Range {
        self.fuel = FUEL;
        self.range_within(e, MAX_HOPS)
    }

    pub(super) fn range_within(&mut self, e: Expr, hops: u32) -> Range {
        let ty = self.exprs.ty(e);
        if let Some(c) = self.exprs.as_const(e) {
            return Range::wrapping(ty, (c.into(), c.into()));
        }
        if let Some(&range) = self.ranges.get(&(e, hops)) {
            return range;
        }
        if self.exprs.is_oversized(e) || !self.burn() {
            return Range::full(ty);
        }
        let structural = self.structural_range(e, hops).unwrap_or(Range::full(ty));
        let range = self
            .narrowed(e, structural, hops)
            .aligned(self.exprs.trailing_zeros(e));
        self.ranges.insert((e, hops), range);
        range
    }

    fn narrowed(&mut self, e: Expr, mut range: Range, hops: u32) -> Range {
        if self.facts.is_empty() {
            return range;
        }
        let ty = self.exprs.ty(e);
        let (stem, c) = self.exprs.split_constant(e);
        // `!=` only trims an end, so it waits for the facts that set the ends. One trim can allow
        // another, so they go there and back.
        let mut unequal: SmallVec<[(Cond, Range); 2]> = SmallVec::new();
        let apply = |range: Range, offset: i64, cond, other| {
            let ahead = offset.wrapping_sub(c);
            if ahead == 0 {
                return range.satisfying(cond, other);
            }
            range.meet(
                range
                    .moved(ahead, ty)
                    .satisfying(cond, other)
                    .moved(ahead.wrapping_neg(), ty),
            )
        };
        for index in 0..self.facts.len() {
            let Fact { cond, stems, gap } = self.facts[index];
            let about = if stems[0] == stem {
                self.bound_from(cond, hops)
            } else if stems[1] == stem {
                self.bound_from(cond.swapped(), hops)
            } else if let Some((gap, _)) = gap.filter(|gap| gap.1 == stem) {
                Some(self.bound_on_gap(cond, gap, hops))
            } else {
                continue;
            };
            match about {
                Some((cond, other)) if cond.cc == IntCC::NotEqual => unequal.push((cond, other)),
                Some((cond, other)) => {
                    range = apply(range, self.exprs.constant_term(cond.lhs), cond, other)
                }
                None => {}
            }
        }
        unequal
            .iter()
            .chain(unequal.iter().rev().skip(1))
            .fold(range, |range, &(cond, other)| {
                apply(range, self.exprs.constant_term(cond.lhs), cond, other)
            })
    }

    /// `cond` with the range of its right side.
    fn bound_from(&mut self, cond: Cond, hops: u32) -> Option<(Cond, Range)> {
        let other = match (self.exprs.as_const(cond.rhs), hops) {
            (None, _) if cond.cc == IntCC::NotEqual => return None,
            (None, 0) if !cond.is_strict() => return None,
            (None, 0) => Range::full(self.exprs.ty(cond.rhs)),
            _ => self.range_within(cond.rhs, hops.saturating_sub(1)),
        };
        Some((cond, other))
    }

    /// What `cond` says of `gap`, the difference of its sides. Only the left of the returned
    /// comparison is meaningful; the range stands for its right.
    fn bound_on_gap(&mut self, cond: Cond, gap: Expr, hops: u32) -> (Cond, Range) {
        let ty = self.exprs.ty(gap);
        if cond.is_equality() {
            return (Cond::new(cond.cc, gap, gap), Range::wrapping(ty, (0, 0)));
        }
        let mut side = |e| {
            if hops == 0 {
                Range::full(ty)
            } else {
                self.range_within(e, hops - 1)
            }
        };
        let widest =
            side(cond.rhs).bounds(cond.is_signed()).1 - side(cond.lhs).bounds(cond.is_signed()).0;
        (
            Cond::new(IntCC::Equal, gap, gap),
            Range::wrapping(ty, (cond.is_strict().into(), widest)),
        )
    }

    fn structural_range(&mut self, e: Expr, hops: u32) -> Option<Range> {
        let ty = self.exprs.ty(e);
        let bounds = match self.exprs.kind(e) {
            Kind::Const(_) | Kind::Symbol(_) => return None,
            Kind::Value(value) => self.opaque_bounds(ty, value)?,
            Kind::Iteration(l) => {
                let (max, block) = self.summary(l)?.max?;
                (
                    0,
                    max.saturating_sub(self.has_passed(l, block).into()).into(),
                )
            }
            Kind::Sum {
                constant,
                terms: &[(1, x)],
            } => return Some(self.range_within(x, hops).moved(constant, ty)),
            Kind::Sum { constant, terms } => Terms::from_slice(terms).into_iter().try_fold(
                (constant.into(), constant.into()),
                |sum, (c, x)| {
                    range::add(
                        sum,
                        range::multiply(
                            (c.into(), c.into()),
                            self.range_within(x, hops).tightest(),
                        )?,
                    )
                },
            )?,
            Kind::Product(factors) => Factors::from_slice(factors)
                .into_iter()
                .try_fold((1, 1), |product, x| {
                    range::multiply(product, self.range_within(x, hops).tightest())
                })?,
            Kind::Zext(x) => self.range_within(x, hops).bounds(false),
            Kind::Sext(x) => self.range_within(x, hops).bounds(true),
            Kind::Trunc(x) => return Some(self.range_within(x, hops).moved(0, ty)),
            Kind::Binary(op, a, b) => {
                return Some(
                    self.range_within(a, hops)
                        .binary(op, self.range_within(b, hops)),
                );
            }
            Kind::Clz(x) => {
                let (low, high) = self.range_within(x, hops).bounds(false);
                (
                    int::leading_zeros(ty, high as i64).into(),
                    int::leading_zeros(ty, low as i64).into(),
                )
            }
            Kind::Ctz(x) => (
                0,
                i128::from(ty.bits()) - self.range_within(x, hops).bounds(false).0.min(1),
            ),
            Kind::Select {
                then, otherwise, ..
            } => {
                return Some(
                    self.range_within(then, hops)
                        .join(self.range_within(otherwise, hops)),
                );
            }
            Kind::Choose(n, k) => {
                let (low, high) = self.range_within(n, hops).bounds(false);
                (int::exact_choose(low, k)?, int::exact_choose(high, k)?)
            }
            Kind::Geometric {
                op: Scaling::Mul,
                by,
                times,
                ..
            } => {
                let (least, most) = self.range_within(by, hops).bounds(false);
                let times = u32::try_from(self.range_within(times, hops).bounds(false).1).ok()?;
                (least.min(1), most.max(1).checked_pow(times)?)
            }
            Kind::Geometric { op, start, .. } => {
                let (low, high) = self.range_within(start, hops).bounds(op == Scaling::Sshr);
                (low.min(0), high.max(-1))
            }
        };
        Some(Range::wrapping(ty, bounds))
    }

    /// What the instruction that defines an opaque value says about it.
    fn opaque_bounds(&self, ty: Type, value: Value) -> Option<Interval> {
        let func = self.cx.func;
        let inst = func.dfg.value_def(value).inst()?;
        let narrow = |bits, signed| Some(Range::limits(Type::int(bits)?, signed));
        match func.dfg.insts[inst].opcode() {
            Opcode::Uload8 => narrow(8, false),
            Opcode::Sload8 => narrow(8, true),
            Opcode::Uload16 => narrow(16, false),
            Opcode::Sload16 => narrow(16, true),
            Opcode::Uload32 => narrow(32, false),
            Opcode::Sload32 => narrow(32, true),
            Opcode::Icmp | Opcode::Fcmp | Opcode::VanyTrue | Opcode::VallTrue => Some((0, 1)),
            Opcode::Popcnt | Opcode::Cls => Some((0, ty.bits().into())),
            opcode @ (Opcode::Band | Opcode::Bor) => {
                let mask = func
                    .dfg
                    .inst_args(inst)
                    .iter()
                    .find_map(|&arg| literal(func, arg))?;
                let mask = int::unsigned(ty, mask).into();
                Some(if opcode == Opcode::Band {
                    (0, mask)
                } else {
                    (mask, int::umax(ty).into())
                })
            }
            _ => None,
        }
    }

    /// Whether `op` of `a` and `b` is the same read as signed and as unsigned.
    pub(super) fn as_unsigned_op(&mut self, op: BinOp, a: Expr, b: Expr) -> Option<BinOp> {
        let unsigned = match op {
            BinOp::Sdiv => BinOp::Udiv,
            BinOp::Srem => BinOp::Urem,
            BinOp::Sshr => BinOp::Ushr,
            _ => return None,
        };
        (self.range(a).is_non_negative() && self.range(b).is_non_negative()).then_some(unsigned)
    }
}
