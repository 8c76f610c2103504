//! The vectors that a reduction collects. Their lanes may come in any order, so a sum of narrow
//! values adds neighbours as it widens.

use super::resize::bits_for;
use super::{Id, Parts, Replicator, int_lane, vector_of};
use crate::Reason;
use crate::form::{Node, Range};
use crate::replicate::reduction::{Reduction, identity};
use crate::target::Shuffle;
use cranelift_codegen::ir::{Opcode, types};
use smallvec::smallvec;

impl Replicator<'_> {
    /// Vectors of the type of `operand` whose lanes, all combined by `opcode`, give what the
    /// instance's iterations contribute.
    pub(in crate::replicate) fn reduced(
        &mut self,
        id: Id,
        opcode: Opcode,
        operand: Node,
    ) -> Result<Parts, Reason> {
        let ty = self.form.ty(operand);
        if opcode == Opcode::Iadd
            && self.diverges(operand)
            && let Some(sums) = self.narrow_sums(id, operand)?
        {
            return Ok(sums);
        }
        let (parts, count) = (self.vector(id, operand, ty)?, self.lanes().count as usize);
        if count as u32 * ty.bits() >= 128 {
            return Ok(parts);
        }
        let used = self.lane_constants(ty, |i| if i < count { -1 } else { 0 })?;
        let nothing = self.lane_constants(ty, |_| identity(opcode, ty))?;
        Ok(smallvec![
            self.lanewise(Opcode::Bitselect, &[used, parts[0], nothing])?
        ])
    }

    /// The same for a polynomial, when `later` iterations of the pass follow the instance's.
    pub(in crate::replicate) fn weighted(
        &mut self,
        id: Id,
        reduction: Reduction,
        later: u32,
    ) -> Result<Parts, Reason> {
        let (ty, count) = (self.form.ty(reduction.operand), self.lanes().count);
        let weight = |lane| {
            if lane < count {
                reduction.weight(later + count - 1 - self.lanes().iteration(lane) as u32)
            } else {
                0
            }
        };
        let weights: Vec<i64> = (0..count.max(16)).map(weight).collect();
        let parts = self.vector(id, reduction.operand, ty)?;
        let weigh = |(&part, weights): (&Node, &[i64])| {
            let weights = self.lane_constants(ty, |i| weights[i])?;
            self.lanewise(Opcode::Imul, &[part, weights])
        };
        parts
            .iter()
            .zip(weights.chunks(16 / ty.bytes() as usize))
            .map(weigh)
            .collect()
    }

    /// Each lane's operand combined with all before it, given the last part of the pass before.
    pub(super) fn scan(
        &mut self,
        id: Id,
        Reduction {
            opcode, operand, ..
        }: Reduction,
        mut before: Node,
    ) -> Result<Parts, Reason> {
        let ty = self.form.ty(operand);
        let (size, per_part) = (ty.bytes() as usize, 16 / ty.bytes() as usize);
        let used = per_part.min(self.lanes().count as usize);
        let nothing = self.lane_constants(ty, |_| identity(opcode, ty))?;
        let mut parts = self.vector(id, operand, ty)?;
        for part in &mut parts {
            for distance in (0..used.ilog2()).map(|step| 1 << step) {
                let earlier = self.shuffle(
                    nothing,
                    *part,
                    Shuffle::mask(size, |i| per_part + i - distance),
                )?;
                *part = self.lanewise(opcode, &[*part, earlier])?;
            }
            let carried = self.shuffle(before, before, Shuffle::mask(size, |_| used - 1))?;
            before = self.lanewise(opcode, &[*part, carried])?;
            *part = before;
        }
        Ok(parts)
    }

    fn narrow_sums(&mut self, id: Id, operand: Node) -> Result<Option<Parts>, Reason> {
        let (full, count) = (self.form.ty(operand).bits(), self.lanes().count);
        let mut range = self.form.range(operand);
        let extended = self
            .form
            .args_of(operand, Opcode::Sextend)
            .map_or(operand, |[inner]| inner);
        let product = [operand, extended]
            .into_iter()
            .find_map(|n| self.form.args_of(n, Opcode::Imul));
        let mut parts: Parts = match product {
            // The sum of two products of halves wraps only for the most negative ones.
            Some([a, b])
                if count >= 8
                    && full >= 32
                    && self.form.ty(a).bits() >= 32
                    && self.has(Opcode::IaddPairwise, types::I32)
                    && bits_for(range) > 8
                    && self.is_half(a)
                    && self.is_half(b)
                    && (full == 32 || range.hi < 1 << 30) =>
            {
                range = range.add(range);
                let (a, b) = (self.ints(id, a, 16)?, self.ints(id, b, 16)?);
                a.iter()
                    .zip(&b)
                    .map(|(&a, &b)| self.dot(a, b))
                    .collect::<Result<_, _>>()?
            }
            _ => {
                let bits = bits_for(range).max(self.floor(operand));
                if bits >= full || count * bits < 128 {
                    return Ok(None);
                }
                self.ints(id, operand, bits)?
            }
        };
        loop {
            let bits = self.form.ty(parts[0]).lane_bits();
            if bits == full {
                return Ok(Some(parts));
            } else if parts.len() > 1 && bits_for(range.add(range)) <= bits {
                parts = self.pairwise(&parts, |this, a, b| this.lanewise(Opcode::Iadd, &[a, b]))?;
            } else {
                // Signed pairs are the cheaper ones to add.
                let signed = range.lo < 0 || bits == 16 && range.within(Range::signed(bits));
                parts = parts
                    .iter()
                    .map(|&part| self.add_pairs(part, signed))
                    .collect::<Result<_, _>>()?;
            }
            range = range.add(range);
        }
    }

    fn halves(&mut self, vector: Node, signed: bool) -> Result<[Node; 2], Reason> {
        let ty = vector_of(int_lane(2 * self.form.ty(vector).lane_bits()))?;
        let [low, high] = if signed {
            [Opcode::SwidenLow, Opcode::SwidenHigh]
        } else {
            [Opcode::UwidenLow, Opcode::UwidenHigh]
        };
        Ok([
            self.make(low, ty, &[vector])?,
            self.make(high, ty, &[vector])?,
        ])
    }

    /// The sum of each two neighbouring lanes, in lanes of twice the width.
    pub(super) fn add_pairs(&mut self, vector: Node, signed: bool) -> Result<Node, Reason> {
        let bits = self.form.ty(vector).lane_bits();
        let wide = int_lane(2 * bits);
        if self.has(Opcode::IaddPairwise, wide) {
            let halves = self.halves(vector, signed)?;
            return self.lanewise(Opcode::IaddPairwise, &halves);
        }
        let pairs = self.cast(vector, vector_of(wide)?);
        let right = if signed { Opcode::Sshr } else { Opcode::Ushr };
        let low = self.extend_low(pairs, bits, signed)?;
        let high = self.shift(right, pairs, bits)?;
        self.lanewise(Opcode::Iadd, &[low, high])
    }

    /// The sum of each two neighbouring products of halves.
    pub(super) fn dot(&mut self, a: Node, b: Node) -> Result<Node, Reason> {
        let (a, b) = (self.halves(a, true)?, self.halves(b, true)?);
        let products = [
            self.lanewise(Opcode::Imul, &[a[0], b[0]])?,
            self.lanewise(Opcode::Imul, &[a[1], b[1]])?,
        ];
        self.lanewise(Opcode::IaddPairwise, &products)
    }

    /// All lanes of `vector`, combined by `opcode`.
    pub(in crate::replicate) fn fold_lanes(
        &mut self,
        opcode: Opcode,
        mut vector: Node,
    ) -> Result<Node, Reason> {
        let ty = self.form.ty(vector);
        let mut bytes = 8;
        while bytes >= ty.lane_type().bytes() {
            let upper = if bytes >= 4 {
                self.shuffle(vector, vector, Shuffle::mask(bytes as usize, |i| i ^ 1))?
            } else {
                let words = self.cast(vector, types::I32X4);
                let shifted = self.shift(Opcode::Ushr, words, 8 * bytes)?;
                self.cast(shifted, ty)
            };
            vector = self.lanewise(opcode, &[vector, upper])?;
            bytes /= 2;
        }
        self.extract(vector, 0)
    }
}
