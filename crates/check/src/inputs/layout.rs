//! Places a program's arrays in the data buffer.

use super::{Chooser, Footprint, Layout, SIZE, is_placed};
use crate::Dice;

impl Chooser<'_> {
    /// Lays the arrays apart, then often overlaps two, moves one to an edge or cuts a bound short.
    pub(super) fn layout(&mut self, footprints: &[Footprint], must_overlap: bool) -> Layout {
        let (dice, arrays, heap) = (
            &mut *self.dice,
            &self.program.arrays,
            self.program.memory.heap,
        );
        let count = arrays.len();
        let heap_start = if heap.is_some_and(|heap| !heap.fixed) {
            dice.pick(&[0, 0, 64])
        } else {
            0
        };
        let size = |n: usize| i64::from(arrays[n].element.bytes());

        let (mut bases, mut next) = (vec![0; count], heap_start + dice.pick(&[0, 128, 128]));
        let (first, is_aligned) = (dice.below(count), dice.percent(60));
        let order = (0..count).map(|n| (first + n) % count);
        let mut last = first;
        for n in order.filter(|&n| is_placed(&arrays[n])) {
            let Footprint { low, high, .. } = footprints[n];
            if next + high - low > SIZE {
                next = heap_start;
            }
            let padding = if is_aligned || arrays[n].aligned {
                (low - next).rem_euclid(size(n))
            } else {
                0
            };
            bases[n] = next + padding - low;
            next = bases[n] + high + dice.pick(&[0, 1, 7, 64, 100, 203]);
            last = n;
        }

        let may_fault =
            heap.is_some() || (!arrays[last].notrap && !self.program.memory.never_faults);
        let mut cut = None;
        let seeks_edge = self.program.memory.seeks_edges && dice.percent(60);
        let choice = dice.below(if must_overlap { 7 } else { 20 });
        match if seeks_edge { 7 } else { choice } {
            0..7 if count > 1 && !self.program.memory.keeps_arrays_apart() => {
                let written: Vec<_> = (0..count).filter(|&n| footprints[n].is_written).collect();
                let a = if written.is_empty() {
                    0
                } else {
                    dice.pick(&written)
                };
                let b = (a + 1 + dice.below(count - 1)) % count;
                let (a, b) = if dice.flip() { (a, b) } else { (b, a) };
                bases[b] = bases[a] + overlap(dice, footprints[a], footprints[b], size(b));
                if arrays[b].aligned {
                    bases[b] -= bases[b].rem_euclid(size(b));
                }
            }
            7..13 => {
                let Footprint {
                    first, low, high, ..
                } = footprints[last];
                let is_cut = may_fault && dice.percent(60);
                let mut excess = if is_cut {
                    (high - low) * dice.range(0, 99) / 120 + 1
                } else {
                    0
                };
                if arrays[last].aligned || dice.percent(70) {
                    excess = (excess + size(last) - 1) / size(last) * size(last);
                }
                let descends = first - low > high - first;
                bases[last] = if dice.percent(if descends || seeks_edge { 50 } else { 10 }) {
                    heap_start - low - excess
                } else {
                    SIZE - high + excess
                };
            }
            13..18 => cut = Some(dice.below(count)),
            _ => {}
        }

        let needed = |n: usize| (footprints[n].high + size(n) - 1).div_euclid(size(n));
        let mut lengths: Vec<_> = (0..count)
            .map(|n| needed(n) + dice.pick(&[0, 0, 0, 1, 50]))
            .collect();
        let mut heap_length = SIZE - heap_start;
        if let Some(n) = cut {
            let missing = match dice.below(3) {
                0 => dice.range(1, 3),
                _ => (footprints[n].high - footprints[n].low) / size(n) * dice.range(0, 100) / 100,
            };
            lengths[n] = needed(n) - missing;
            let end = bases[last] + footprints[last].high - missing * size(last)
                + dice.pick(&[0, 0, 1, -1]);
            heap_length = (end - heap_start).clamp(64, heap_length);
        }
        Layout {
            bases,
            lengths,
            heap_start,
            heap_length,
        }
    }
}

/// How far from `a`'s base to put that of `b`, whose elements have `size` bytes.
///
/// A wrong test of overlap is usually wrong by one byte or one element, so many distances lie that
/// close to where the answer changes: a whole number of vectors apart, or end to end.
pub(super) fn overlap(dice: &mut Dice, a: Footprint, b: Footprint, size: i64) -> i64 {
    let (in_step, near) = (
        a.first - b.first,
        dice.pick(&[1, 1, 1, size, size, size - 1, 0]),
    );
    match dice.below(20) {
        0 | 1 => in_step,
        2..6 => in_step + dice.range(-32, 32),
        6..9 => in_step + dice.range(-32, 32) / size * size,
        9..13 => {
            in_step
                + (dice.pick(&[2, 4, 8, 16, 16, 16, 32, 64, 4 * size]) - near) * dice.pick(&[1, -1])
        }
        13..18 => a.high - b.low - near,
        18 => in_step + dice.range(-160, 160),
        _ => a.low - b.low + dice.range(0, 30) * size,
    }
}
