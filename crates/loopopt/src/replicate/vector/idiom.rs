//! Scalar spellings of what vectors do in one instruction, and of what they can only do otherwise.

use super::resize::bits_for;
use super::{Id, Parts, Replicator, int_lane, vector_of};
use crate::Reason;
use crate::form::{Node, Op, Range};
use crate::target::Shuffle;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Opcode, Type, types};

/// A node whose values fit the lanes of its operands.
#[derive(Clone, Copy)]
pub(super) enum Idiom {
    /// A saturating sum or difference, or a rounding average.
    Binary(Opcode, [Node; 2], u32),
    /// `|a - b|`, and whether the two are signed.
    Distance([Node; 2], u32, bool),
    /// A value clamped to the range of narrower lanes, and whether that is signed.
    Clamp(Node, u32, bool),
}

impl Idiom {
    pub fn bits(self) -> u32 {
        match self {
            Idiom::Binary(_, _, bits) | Idiom::Distance(_, bits, _) | Idiom::Clamp(_, bits, _) => {
                bits
            }
        }
    }
}

impl Replicator<'_> {
    pub(super) fn idiom(&mut self, node: Node) -> Option<Idiom> {
        let idiom = self
            .clamp(node)
            .or_else(|| self.average(node))
            .or_else(|| self.distance(node))?;
        match idiom {
            Idiom::Binary(opcode, args, bits) => (self.has(opcode, int_lane(bits))
                && args.iter().all(|&a| self.floor(a) <= bits))
            .then_some(idiom),
            Idiom::Clamp(_, bits, _) => self.has(Opcode::Snarrow, int_lane(bits)).then_some(idiom),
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
        let lanes = |(bits, signed)| {
            if signed {
                Range::signed(bits)
            } else {
                Range::unsigned(bits)
            }
        };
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
        let lanes = |signed| {
            if signed {
                Range::signed(idiom.bits())
            } else {
                Range::unsigned(idiom.bits())
            }
        };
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

    /// The low 32 bits of a sum with products of halves among its terms, as a filter's is. Each
    /// two products are interleaved, and then multiplied and added at once.
    pub(super) fn paired_products(&mut self, id: Id, sum: Node) -> Result<Option<Parts>, Reason> {
        const MAX_TERMS: usize = 64;
        let (mut work, mut products, mut others) = (vec![sum], Vec::new(), Vec::new());
        while let Some(term) = work.pop() {
            match (
                self.form.args_of::<2>(term, Opcode::Iadd),
                self.form.args_of(term, Opcode::Imul),
            ) {
                (Some(args), _)
                    if self.diverges(term)
                        && work.len() + products.len() + others.len() < MAX_TERMS =>
                {
                    work.extend(args)
                }
                (_, Some([a, b])) if self.diverges(term) && self.is_half(a) && self.is_half(b) => {
                    products.push((term, [a, b]))
                }
                _ => others.push(term),
            }
        }
        if products.len() < 2
            || !self.target.fuses_products
            || !self.has(Opcode::IaddPairwise, types::I32)
        {
            return Ok(None);
        }
        others.extend(
            products
                .chunks_exact(2)
                .remainder()
                .iter()
                .map(|product| product.0),
        );
        let mut terms = others
            .into_iter()
            .map(|term| self.ints(id, term, 32))
            .collect::<Result<Vec<_>, _>>()?;
        for pair in products.chunks_exact(2) {
            let mut zipped = |factor: usize| {
                let (a, b) = (
                    self.ints(id, pair[0].1[factor], 16)?,
                    self.ints(id, pair[1].1[factor], 16)?,
                );
                // Both halves of two splats zip to the same.
                let uniform = pair.iter().all(|product| !self.diverges(product.1[factor]));
                (0..self.parts(32))
                    .map(|i| {
                        self.shuffle(a[i / 2], b[i / 2], Shuffle::zip(2, i % 2 == 1 && !uniform))
                    })
                    .collect::<Result<Parts, _>>()
            };
            let (a, b) = (zipped(0)?, zipped(1)?);
            terms.push(
                a.iter()
                    .zip(&b)
                    .map(|(&a, &b)| self.dot(a, b))
                    .collect::<Result<_, _>>()?,
            );
        }
        let column = |i: usize| terms.iter().map(|parts| parts[i]).collect();
        (0..self.parts(32))
            .map(|i| self.tree(Opcode::Iadd, column(i)))
            .collect::<Result<_, _>>()
            .map(Some)
    }

    /// `c ? x + y : x` as `x + (c ? y : 0)`, which takes one mask where a blend takes three.
    fn masked_operand(&mut self, select: &Op) -> Option<Node> {
        use Opcode::*;
        let form = &mut *self.form;
        [1, 2].into_iter().find_map(|changed| {
            let (plain, op) = (
                select.args[3 - changed],
                form.as_op(select.args[changed])?.clone(),
            );
            let zero = form.int(form.ty(plain), 0);
            (matches!(op.opcode, Iadd | Isub | Bor | Bxor) && op.args[0] == plain && plain != zero)
                .then_some(())?;
            let masked = if changed == 1 {
                form.select(select.args[0], op.args[1], zero)
            } else {
                form.select(select.args[0], zero, op.args[1])
            };
            let other = form.binary(op.opcode, plain, masked);
            let range = form.range(plain).hull(form.range(select.args[changed]));
            (bits_for(form.range(other)) <= bits_for(range)).then_some(other)
        })
    }

    /// `node` in operations that vectors have, if `op` is none of them.
    pub(super) fn respelt(&mut self, node: Node, op: &Op) -> Option<Node> {
        use Opcode::*;
        let form = &mut *self.form;
        let (ty, x) = (form.ty(node), *op.args.first()?);
        if op.opcode == Select {
            return self.masked_operand(op).map(|other| self.track(other));
        }
        let (bits, c) = (i64::from(ty.bits()), form.as_const(*op.args.get(1)?)?);
        let other = match op.opcode {
            Rotl | Rotr => {
                let left = if op.opcode == Rotl {
                    c
                } else {
                    c.wrapping_neg()
                } & (bits - 1);
                let (high, low) = (
                    form.binary_imm(Ishl, x, left),
                    form.binary_imm(Ushr, x, (bits - left) & (bits - 1)),
                );
                form.binary(Bor, high, low)
            }
            Urem | Srem => {
                let quotient =
                    form.binary(if op.opcode == Urem { Udiv } else { Sdiv }, x, op.args[1]);
                let covered = form.binary(Imul, quotient, op.args[1]);
                form.binary(Isub, x, covered)
            }
            Sdiv if c > 1 && c.count_ones() == 1 => {
                let sign = form.binary_imm(Sshr, x, bits - 1);
                let bias = form.binary_imm(Band, sign, c - 1);
                let biased = form.binary(Iadd, x, bias);
                form.binary_imm(Sshr, biased, c.trailing_zeros().into())
            }
            Udiv | Sdiv if c > 1 && bits <= 32 => {
                // Rounding the reciprocal up is exact while the error stays below one part in `c`.
                let signed = op.opcode == Sdiv;
                let range = if signed {
                    form.range(x)
                } else {
                    form.range(x).as_unsigned(ty)
                };
                let (most, c) = (range.hi.max(-range.lo), i128::from(c));
                let factor = |shift: u32| (1i128 << shift) / c + 1;
                let shift = (0..64).find(|&s| (factor(s) * c - (1 << s)) * most < 1 << s)?;
                let fits = |wide: &Type| {
                    factor(shift) * most < 1 << (wide.bits() - u32::from(signed))
                        && shift < wide.bits()
                };
                let wide = form.resize(x, [types::I32, types::I64].into_iter().find(fits)?, signed);
                let product = form.binary_imm(Imul, wide, factor(shift) as i64);
                let floor =
                    form.binary_imm(if signed { Sshr } else { Ushr }, product, shift.into());
                let floor = form.resize(floor, ty, false);
                let sign = if signed {
                    form.binary_imm(Sshr, x, bits - 1)
                } else {
                    form.int(ty, 0)
                };
                form.binary(Isub, floor, sign)
            }
            _ => return None,
        };
        Some(self.track(other))
    }
}
