//! Scalar spellings of what vectors do in narrow lanes, in an instruction or a few.

use super::resize::{bits_for, lane_range};
use super::truncation::Truncation;
use super::{Id, Parts, Replicator, int_lane, vector_of};
use crate::Reason;
use crate::form::{Node, Range};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};

/// A node whose values fit the lanes of its operands.
#[derive(Clone, Copy)]
pub(super) enum Idiom {
    /// A saturating sum or difference, or a rounding average.
    Binary(Opcode, [Node; 2], u32),
    /// `|a - b|`, and whether the two are signed.
    Distance([Node; 2], u32, bool),
    /// A value clamped to the range of narrower lanes, and whether that is signed.
    Clamp(Node, u32, bool),
    /// A float converted to an integer.
    Truncation(Truncation),
}

impl Idiom {
    pub fn bits(self) -> u32 {
        match self {
            Idiom::Binary(_, _, bits) | Idiom::Distance(_, bits, _) | Idiom::Clamp(_, bits, _) => {
                bits
            }
            Idiom::Truncation(_) => 32,
        }
    }
}

impl Replicator<'_> {
    pub(super) fn idiom(&mut self, node: Node) -> Option<Idiom> {
        let idiom = self
            .clamp(node)
            .or_else(|| self.average(node))
            .or_else(|| self.distance(node))
            .or_else(|| self.truncation(node).map(Idiom::Truncation))?;
        match idiom {
            Idiom::Binary(opcode, args, bits) => (self.has(opcode, int_lane(bits))
                && args.iter().all(|&a| self.floor(a) <= bits))
            .then_some(idiom),
            Idiom::Truncation(_) => Some(idiom),
            // A value that fits the narrow lanes as it is need not be widened for a pack.
            Idiom::Clamp(x, bits, _) => (self.has(Opcode::Snarrow, int_lane(bits))
                && bits_for(self.form.range(x)).max(self.floor(x)) > bits)
                .then_some(idiom),
            Idiom::Distance(args, bits, _) => {
                args.iter().all(|&a| self.floor(a) <= bits).then_some(idiom)
            }
        }
    }

    fn both_within(&self, args: [Node; 2], range: Range) -> bool {
        args.iter().all(|&arg| self.form.range(arg).within(range))
    }

    fn clamp(&mut self, node: Node) -> Option<Idiom> {
        let form = &self.form;
        let (mut x, mut bounds) = (node, Range::of(form.ty(node)));
        while let Some(op) = form.as_op(x).filter(|op| op.args.len() == 2)
            && let Some(limit) = form
                .as_const(op.args[1])
                .map(i128::from)
                .filter(|&limit| bounds.lo <= limit && limit <= bounds.hi)
        {
            match op.opcode {
                Opcode::Smin => bounds.hi = limit,
                Opcode::Umin if limit >= 0 && form.range(op.args[0]).lo >= 0 => bounds.hi = limit,
                Opcode::Smax => bounds.lo = limit,
                _ => break,
            }
            x = op.args[0];
        }
        let (range, full) = (form.range(x), form.ty(x).bits());
        let candidates = [(8, false), (8, true), (16, false), (16, true)]
            .into_iter()
            .filter(|&(bits, _)| x != node && bits < full);
        let lanes = |(bits, signed)| lane_range(bits, signed);
        let (bits, signed) = candidates
            .into_iter()
            .find(|&c| lanes(c).meet(range) == bounds.meet(range) && !range.within(lanes(c)))?;
        let sums = [
            (Opcode::Iadd, Opcode::UaddSat, Opcode::SaddSat),
            (Opcode::Isub, Opcode::UsubSat, Opcode::SsubSat),
        ];
        for (plain, if_unsigned, if_signed) in sums {
            if let Some(args) = form
                .args_of(x, plain)
                .filter(|&args| self.both_within(args, lanes((bits, signed))))
            {
                return Some(Idiom::Binary(
                    if signed { if_signed } else { if_unsigned },
                    args,
                    bits,
                ));
            }
        }
        range
            .within(Range::signed(32))
            .then_some(Idiom::Clamp(x, bits, signed))
    }

    /// `(a + b + 1) >> 1`, however the sum is grouped.
    fn average(&self, node: Node) -> Option<Idiom> {
        let form = &self.form;
        let [sum, by] = form
            .args_of(node, Opcode::Ushr)
            .or(form.args_of(node, Opcode::Sshr))?;
        let [left, right] = form
            .args_of(sum, Opcode::Iadd)
            .filter(|_| form.as_const(by) == Some(1))?;
        let ([a, b], c) = form
            .args_of(left, Opcode::Iadd)
            .map(|pair| (pair, right))
            .or(form.args_of(right, Opcode::Iadd).map(|pair| (pair, left)))?;
        let args = if form.as_const(c) == Some(1) {
            [a, b]
        } else {
            (form.as_const(b) == Some(1)).then_some([a, c])?
        };
        let bits = [8, 16].into_iter().find(|&bits| {
            bits < form.ty(node).bits() && self.both_within(args, Range::unsigned(bits))
        })?;
        Some(Idiom::Binary(Opcode::AvgRound, args, bits))
    }

    /// `abs(a - b)`, or `a > b ? a - b : b - a`.
    fn distance(&self, node: Node) -> Option<Idiom> {
        let form = &self.form;
        let args = match form.args_of(node, Opcode::Iabs) {
            Some([difference]) => form.args_of(difference, Opcode::Isub)?,
            None => {
                let [cond, first, second] = form.args_of(node, Opcode::Select)?;
                let ([a, b], (cc, x, y)) =
                    (form.args_of(first, Opcode::Isub)?, form.comparison(cond)?);
                let cc = if (x, y) == (a, b) {
                    cc
                } else {
                    ((x, y) == (b, a)).then_some(cc.swap_args())?
                };
                let signed = cc.unsigned() != cc;
                (cc.unsigned().without_equal() == IntCC::UnsignedGreaterThan
                    && form.args_of(second, Opcode::Isub) == Some([b, a]))
                .then_some(())?;
                (signed || form.range(a).hull(form.range(b)).lo >= 0).then_some([a, b])?
            }
        };
        let range = form.range(args[0]).hull(form.range(args[1]));
        (bits_for(range) < form.ty(node).bits()).then_some(Idiom::Distance(
            args,
            bits_for(range),
            range.lo < 0,
        ))
    }

    /// The lanes of an idiom, and the range of its values.
    pub(super) fn build_idiom(&mut self, id: Id, idiom: Idiom) -> Result<(Parts, Range), Reason> {
        let lanes = |signed| lane_range(idiom.bits(), signed);
        match idiom {
            Idiom::Binary(opcode, [a, b], bits) => {
                let args = [self.ints(id, a, bits)?, self.ints(id, b, bits)?];
                Ok((
                    self.partwise(opcode, &args)?,
                    lanes(matches!(opcode, Opcode::SaddSat | Opcode::SsubSat)),
                ))
            }
            Idiom::Distance([a, b], bits, signed) => {
                let args = [self.ints(id, a, bits)?, self.ints(id, b, bits)?];
                let [max, min] = if signed {
                    [Opcode::Smax, Opcode::Smin]
                } else {
                    [Opcode::Umax, Opcode::Umin]
                };
                let ends = [self.partwise(max, &args)?, self.partwise(min, &args)?];
                Ok((self.partwise(Opcode::Isub, &ends)?, lanes(false)))
            }
            Idiom::Truncation(truncation) => self.truncate(id, truncation),
            Idiom::Clamp(x, bits, signed) => {
                let mut width = if self.form.range(x).within(Range::signed(16)) && bits == 8 {
                    16
                } else {
                    32
                };
                let mut parts = self.ints(id, x, width)?;
                while width > bits {
                    width /= 2;
                    let (opcode, ty) = (
                        if signed || width > bits {
                            Opcode::Snarrow
                        } else {
                            Opcode::Unarrow
                        },
                        vector_of(int_lane(width))?,
                    );
                    parts = self.pairwise(&parts, |this, a, b| this.make(opcode, ty, &[a, b]))?;
                }
                Ok((parts, lanes(signed)))
            }
        }
    }
}
