//! The rules on overlap that need no analysis: by flags and stack slots, and at a fixed distance.

use std::fmt;
use std::ops::RangeInclusive;

use cranelift_codegen::ir::{MemFlagsData, StackSlot};

/// Why the order of two accesses does not matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Independence {
    /// Neither writes.
    NoWrite,
    /// One reads memory that nothing writes.
    Readonly,
    /// They are in different alias regions.
    Regions,
    /// They are in different stack slots.
    Slots,
    /// Their strides step over each other's bytes.
    Gcd,
    /// The loops end before they meet.
    Bounds,
    /// They are one instruction, which touches other bytes each time.
    NeverRepeats,
}

impl fmt::Display for Independence {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::NoWrite => "neither writes",
            Self::Readonly => "readonly",
            Self::Regions => "alias regions",
            Self::Slots => "stack slots",
            Self::Gcd => "GCD",
            Self::Bounds => "bounds",
            Self::NeverRepeats => "never repeats",
        })
    }
}

/// What memory an access is in, whatever its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// Its flags, with the alias region.
    pub flags: MemFlagsData,
    /// The stack slot from whose address its own is computed. [`Origin::independence`] takes it to
    /// stay inside, which its caller has to show.
    pub slot: Option<StackSlot>,
}

impl Origin {
    /// Why no byte that one of the two writes is touched by the other, if their origins show it.
    #[inline]
    pub fn independence(self, other: Self) -> Option<Independence> {
        fn differ<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
            a.zip(b).is_some_and(|(a, b)| a != b)
        }
        if self.flags.readonly() != other.flags.readonly() {
            Some(Independence::Readonly)
        } else if differ(self.flags.alias_region(), other.flags.alias_region()) {
            Some(Independence::Regions)
        } else {
            differ(self.slot, other.slot).then_some(Independence::Slots)
        }
    }
}

/// Each `d` in `among` for which `bytes[0]` bytes at 0 overlap `bytes[1]` bytes at
/// `distance + stride * d`. The sum is over the integers: the caller rules out a wrap.
///
/// ```
/// // Eight bytes at `p + 4*i - 6` meet the four at `p + 4*i` from 0 to 2 iterations later.
/// assert_eq!(clif_scev::overlapping_distances(4, -6, [4, 8], -9..=9), Some(0..=2));
/// assert_eq!(clif_scev::overlapping_distances(8, 4, [4, 4], -9..=9), None);
/// ```
pub fn overlapping_distances(
    stride: i64,
    distance: i64,
    bytes: [i64; 2],
    among: RangeInclusive<i64>,
) -> Option<RangeInclusive<i64>> {
    let (low, high) = window(bytes);
    let distance = i128::from(distance);
    let among = ((*among.start()).into(), (*among.end()).into());
    let (first, last) = factors_within(stride.into(), (low - distance, high - distance), among)?;
    Some(first as i64..=last as i64)
}

/// How far the second of two accesses of these sizes can start after the first, and overlap it.
pub(super) fn window(bytes: [i64; 2]) -> (i128, i128) {
    (1 - i128::from(bytes[1]), i128::from(bytes[0]) - 1)
}

/// The least and the greatest `d` in `among` with `low <= step * d <= high`.
pub(super) fn factors_within(
    step: i128,
    (low, high): (i128, i128),
    among: (i128, i128),
) -> Option<(i128, i128)> {
    let (low, high) = if step < 0 { (-high, -low) } else { (low, high) };
    let (first, last) = match step.abs() {
        0 => (low <= 0 && 0 <= high).then_some(among)?,
        step => (
            among.0.max(-(-low).div_euclid(step)),
            among.1.min(high.div_euclid(step)),
        ),
    };
    (first <= last).then_some((first, last))
}
