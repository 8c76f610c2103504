//! The lanes and copies that each level is to get.

use crate::Shape;
use crate::form::{Level, Levels, Renumbering};
use smallvec::SmallVec;

/// The loops that one level becomes, widest first.
pub(crate) type Steps = SmallVec<[Shape; 4]>;

/// The steps of each level. A level without any is rebuilt as it is.
#[derive(Clone, Default)]
pub(crate) struct Schedule {
    levels: Vec<Steps>,
    /// The levels that affines still name by an old number.
    pub(super) renumbering: Renumbering,
    /// The levels with lanes that are known to have fewer than 2^32 iterations.
    short: Levels,
}

impl Shape {
    pub(crate) const PLAIN: Shape = Shape {
        lanes: 1,
        copies: 1,
    };

    pub(crate) fn width(self) -> u32 {
        self.lanes * self.copies
    }
}

impl Schedule {
    /// The plain schedule for loops that have moved.
    pub fn renumbering(renumbering: Renumbering) -> Schedule {
        Schedule {
            renumbering,
            ..Schedule::default()
        }
    }

    /// Notes that `level` has at most `most` iterations, where the greatest `u32` is no limit.
    pub fn limit(&mut self, level: Level, most: u32) {
        if most < u32::MAX {
            self.short |= level.bit();
        }
    }

    pub(super) fn is_short(&self, level: Level) -> bool {
        self.short & level.bit() != 0
    }

    pub fn steps(&self, level: Level) -> &[Shape] {
        self.levels
            .get(usize::from(level.0))
            .filter(|steps| !steps.is_empty())
            .map_or(&[Shape::PLAIN], |steps| steps)
    }

    pub fn set(&mut self, level: Level, mut steps: Steps) {
        steps.dedup();
        let index = usize::from(level.0);
        self.levels
            .resize(self.levels.len().max(index + 1), Steps::new());
        self.levels[index] = steps;
    }

    /// This schedule with only the widest step of each level, which is enough to price it.
    pub fn widest(&self) -> Schedule {
        Schedule {
            levels: self
                .levels
                .iter()
                .map(|steps| steps.iter().take(1).copied().collect())
                .collect(),
            renumbering: Vec::new(),
            short: self.short,
        }
    }
}
