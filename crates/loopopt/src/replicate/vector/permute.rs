//! Reverses, interleaves and deinterleaves lanes.

use super::{Parts, Replicator, vector_of};
use crate::Reason;
use crate::form::{Node, Range};
use crate::target::Shuffle;
use cranelift_codegen::ir::Opcode;

impl Replicator<'_> {
    pub(super) fn reverse(&mut self, parts: Parts) -> Result<Parts, Reason> {
        let ty = self.form.ty(parts[0]);
        let used = ty.lane_count().min(self.lanes().count) as usize;
        let mask = Shuffle::mask(ty.lane_type().bytes() as usize, |i| used - 1 - i % used);
        parts
            .iter()
            .rev()
            .map(|&part| self.shuffle(part, part, mask))
            .collect()
    }

    /// Every `width`th lane of `windows`, from `field` on.
    pub(super) fn deinterleave(
        &mut self,
        windows: Parts,
        width: usize,
        field: usize,
    ) -> Result<Parts, Reason> {
        let ty = self.form.ty(windows[0]);
        let (size, per_part) = (ty.lane_type().bytes() as usize, ty.lane_count() as usize);
        if width == 1 {
            return Ok(windows);
        } else if width % 2 == 1 {
            return windows
                .chunks(width)
                .map(|sources| self.permute(sources, |i| i * width + field))
                .collect();
        }
        let unzip = Shuffle::unzip(size, field % 2 == 1);
        let half = if per_part <= 4 || self.target.shuffle_cost(&unzip) == Some(1) {
            self.pairwise(&windows, |this, a, b| this.shuffle(a, b, unzip))?
        } else {
            let (bits, wide) = (
                ty.lane_bits(),
                vector_of(super::int_lane(2 * ty.lane_bits()))?,
            );
            let mut pairs: Parts = windows
                .iter()
                .map(|&window| self.cast(window, wide))
                .collect();
            if field % 2 == 1 {
                pairs = pairs
                    .iter()
                    .map(|&pair| self.shift(Opcode::Ushr, pair, bits))
                    .collect::<Result<_, _>>()?;
            }
            self.narrow(
                pairs,
                bits,
                Range::unsigned(if field % 2 == 1 { bits } else { 2 * bits }),
            )?
        };
        self.deinterleave(half, width / 2, field / 2)
    }

    /// The vector whose lane `i` is lane `pick(i)` of all `sources` in a row.
    fn permute(&mut self, sources: &[Node], pick: impl Fn(usize) -> usize) -> Result<Node, Reason> {
        let ty = self.form.ty(sources[0]);
        let (size, per_part) = (ty.lane_type().bytes() as usize, ty.lane_count() as usize);
        let mut result = sources[0];
        for (n, &source) in sources.iter().enumerate().skip(1) {
            let lane = |i: usize| match pick(i) / per_part {
                from if from == n => per_part + pick(i) % per_part,
                0 if n == 1 => pick(i),
                _ => i,
            };
            result = self.shuffle(result, source, Shuffle::mask(size, lane))?;
        }
        Ok(result)
    }

    /// The lanes of `fields` in turn, in as many vectors.
    pub(super) fn interleave(&mut self, fields: &[Node]) -> Result<Parts, Reason> {
        let ty = self.form.ty(fields[0]);
        let (size, per_part, width) = (
            ty.lane_type().bytes() as usize,
            ty.lane_count() as usize,
            fields.len(),
        );
        if width == 1 {
            return Ok(fields.into());
        } else if width % 2 == 1 {
            let pick = |at: usize| at % width * per_part + at / width;
            return (0..width)
                .map(|n| self.permute(fields, |i| pick(n * per_part + i)))
                .collect();
        }
        let [even, odd] = [0, 1].map(|first| {
            fields
                .iter()
                .copied()
                .skip(first)
                .step_by(2)
                .collect::<Parts>()
        });
        let (even, odd) = (self.interleave(&even)?, self.interleave(&odd)?);
        (0..width)
            .map(|n| self.shuffle(even[n / 2], odd[n / 2], Shuffle::zip(size, n % 2 == 1)))
            .collect()
    }
}
