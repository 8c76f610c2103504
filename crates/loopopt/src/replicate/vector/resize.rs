//! Changes the width of lanes.

use super::{Parts, Replicator, int_lane, vector_of};
use crate::Reason;
use crate::form::{Node, Range};
use crate::target::Shuffle;
use cranelift_codegen::ir::Opcode;

/// The narrowest lanes that hold every value of `range`, as signed or as unsigned numbers.
pub(super) fn bits_for(range: Range) -> u32 {
    [8, 16, 32]
        .into_iter()
        .find(|&bits| range.within(Range::unsigned(bits)) || range.within(Range::signed(bits)))
        .unwrap_or(64)
}

/// What lanes of `bits` hold.
pub(super) fn lane_range(bits: u32, signed: bool) -> Range {
    if signed {
        Range::signed(bits)
    } else {
        Range::unsigned(bits)
    }
}

impl Replicator<'_> {
    fn bits(&self, parts: &Parts) -> u32 {
        self.form.ty(parts[0]).lane_bits()
    }

    /// `parts`, whose lanes have the low bits of values in `range`, in lanes of `bits`. To be
    /// widened, the values have to fit the lanes that they are in.
    pub(super) fn resize(
        &mut self,
        parts: Parts,
        bits: u32,
        range: Range,
    ) -> Result<Parts, Reason> {
        if bits > self.bits(&parts) {
            self.widen(parts, bits, range.lo < 0)
        } else {
            self.narrow(parts, bits, range)
        }
    }

    pub(super) fn widen(
        &mut self,
        mut parts: Parts,
        bits: u32,
        signed: bool,
    ) -> Result<Parts, Reason> {
        let halves = if signed {
            [Opcode::SwidenLow, Opcode::SwidenHigh]
        } else {
            [Opcode::UwidenLow, Opcode::UwidenHigh]
        };
        while self.bits(&parts) < bits {
            let wider = 2 * self.bits(&parts);
            let (ty, count) = (vector_of(int_lane(wider))?, self.parts(wider));
            parts = (0..count)
                .map(|i| self.make(halves[i % 2], ty, &[parts[i / 2]]))
                .collect::<Result<_, _>>()?;
        }
        Ok(parts)
    }

    /// The low `bits` of each lane of `vector`, extended where they are.
    pub(super) fn extend_low(
        &mut self,
        vector: Node,
        bits: u32,
        signed: bool,
    ) -> Result<Node, Reason> {
        let lane = self.form.ty(vector).lane_type();
        if signed {
            let raised = self.shift(Opcode::Ishl, vector, lane.bits() - bits)?;
            self.shift(Opcode::Sshr, raised, lane.bits() - bits)
        } else {
            let mask = self.lane_constants(lane, |_| (1 << bits) - 1)?;
            self.lanewise(Opcode::Band, &[vector, mask])
        }
    }

    /// The low `bits` of each lane.
    pub(super) fn narrow(
        &mut self,
        mut parts: Parts,
        bits: u32,
        mut range: Range,
    ) -> Result<Parts, Reason> {
        while self.bits(&parts) > bits {
            let (from, half) = (self.bits(&parts), self.bits(&parts) / 2);
            let ty = vector_of(int_lane(half))?;
            let unzip = Shuffle::unzip(half as usize / 8, false);
            let packs = self
                .target
                .vector_cost(Opcode::Snarrow, ty)
                .is_some_and(|pack| {
                    self.target
                        .shuffle_cost(&unzip)
                        .is_none_or(|shuffle| pack < shuffle)
                });
            if packs && bits_for(range) > half {
                let mask = self.lane_constants(int_lane(from), |_| (1 << bits) - 1)?;
                parts = parts
                    .iter()
                    .map(|&part| self.lanewise(Opcode::Band, &[part, mask]))
                    .collect::<Result<_, _>>()?;
                range = Range::unsigned(bits);
            }
            parts = self.pairwise(&parts, |this, a, b| match packs {
                true => this.make(
                    if range.within(Range::signed(half)) {
                        Opcode::Snarrow
                    } else {
                        Opcode::Unarrow
                    },
                    ty,
                    &[a, b],
                ),
                false => this.shuffle(a, b, unzip).map(|low| this.cast(low, ty)),
            })?;
        }
        Ok(parts)
    }

    /// Joins each two parts into one. A lone part is joined with itself.
    pub(super) fn pairwise(
        &mut self,
        parts: &[Node],
        mut join: impl FnMut(&mut Self, Node, Node) -> Result<Node, Reason>,
    ) -> Result<Parts, Reason> {
        parts
            .chunks(2)
            .map(|pair| join(self, pair[0], pair[pair.len() - 1]))
            .collect()
    }
}
