//! Where a kernel's arrays lie in one block of memory, and the arguments that follow from that.

use crate::kernel::{Array, Param};
use crate::{Kernel, Size, Style};
use std::ops::Range;

/// The alignment of the block.
pub const PAGE: usize = 4096;
pub const CACHE_LINE: usize = 64;

/// One argument of a call.
#[derive(Clone, Copy, Debug)]
pub enum Arg {
    Bits(u64),
    /// An offset into the block.
    Address(usize),
}

/// One array in the block.
pub struct Placed {
    pub array: &'static Array,
    pub bytes: Range<usize>,
}

pub struct Layout {
    /// The size of the block.
    pub bytes: usize,
    pub arrays: Vec<Placed>,
    /// The bytes that the kernel may change.
    pub written: Vec<Range<usize>>,
    /// For each parameter, its value; `None` for an array.
    scalars: Vec<Option<u64>>,
}

impl Layout {
    /// Disjoint arrays. They start evenly spread over a page, since a load waits for an earlier
    /// store whose address has the same low 12 bits.
    pub fn apart(kernel: &'static Kernel, size: Size) -> Layout {
        Layout::new(kernel, size, |_| None)
    }

    /// The arrays that are read start together, and each written one an element further on, so that
    /// every store feeds the next iteration. Arrays of indices stay apart.
    ///
    /// `None` if the kernel has no two arrays that could conflict.
    pub fn overlapping(kernel: &'static Kernel, size: Size) -> Option<Layout> {
        let movable = || arrays(kernel).filter(|array| !array.holds_indices);
        if movable().count() < 2 || !movable().any(|array| array.written) {
            return None;
        }
        let step = movable().map(|array| array.element.bytes()).max()?;
        let mut ahead = 0;
        Some(Layout::new(kernel, size, |array| match array {
            Array {
                holds_indices: true,
                ..
            } => None,
            Array { written: false, .. } => Some(0),
            Array { written: true, .. } => {
                ahead += step;
                Some(ahead)
            }
        }))
    }

    /// Puts each array at the offset that `fixed` gives it, and the others behind those.
    fn new(
        kernel: &'static Kernel,
        size: Size,
        fixed: impl FnMut(&Array) -> Option<usize>,
    ) -> Layout {
        let scalars: Vec<_> = kernel
            .params
            .iter()
            .map(|param| scalar(param, size))
            .collect();
        let values: Vec<_> = scalars.iter().map(|value| value.unwrap_or(0)).collect();
        let length = |array: &Array| {
            let count = array
                .length
                .evaluate(&values)
                .expect("the parser accepts only polynomials");
            count as usize * array.element.bytes()
        };
        let starts: Vec<_> = arrays(kernel).map(fixed).collect();
        let ends = arrays(kernel)
            .zip(&starts)
            .filter_map(|(array, start)| Some((*start)? + length(array)));
        let mut end = ends.max().unwrap_or(0);

        let mut placed = Vec::new();
        for (nth, (array, start)) in arrays(kernel).zip(&starts).enumerate() {
            let spread = nth * PAGE / starts.len() / CACHE_LINE * CACHE_LINE;
            let start = start.unwrap_or(end.next_multiple_of(PAGE) + spread);
            end = end.max(start + length(array));
            placed.push(Placed {
                array,
                bytes: start..start + length(array),
            });
        }
        let written = placed.iter().filter(|placed| placed.array.written);
        Layout {
            // The slack shows a store past the last array.
            bytes: end.next_multiple_of(CACHE_LINE) + CACHE_LINE,
            written: written.map(|placed| placed.bytes.clone()).collect(),
            arrays: placed,
            scalars,
        }
    }

    /// The arguments of the kernel in `style`.
    pub fn args(&self, style: Style) -> Vec<Arg> {
        let mut arrays = self.arrays.iter();
        let mut args = Vec::new();
        for scalar in &self.scalars {
            if let Some(bits) = scalar {
                args.push(Arg::Bits(*bits));
            } else if let Some(Placed { array, bytes }) = arrays.next() {
                args.push(Arg::Address(bytes.start));
                if style == Style::Checked {
                    args.push(Arg::Bits((bytes.len() / array.element.bytes()) as u64));
                }
            }
        }
        args
    }
}

fn arrays(kernel: &Kernel) -> impl Iterator<Item = &Array> {
    kernel.params.iter().filter_map(|param| match param {
        Param::Array(array) => Some(array),
        _ => None,
    })
}

fn scalar(param: &Param, size: Size) -> Option<u64> {
    match (param, size) {
        (Param::Array(_), _) => None,
        (Param::Scalar(bits), _) => Some(*bits),
        (Param::Size(_), Size::Trips(count)) => Some(count.into()),
        (Param::Size(values), Size::L1) => values.first().copied(),
        (Param::Size(values), Size::L2) => Some(values[values.len() / 2]),
        (Param::Size(values), Size::Beyond) => values.last().copied(),
    }
}
