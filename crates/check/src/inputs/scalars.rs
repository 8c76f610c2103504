//! Chooses the arguments that are not about memory.

use super::Chooser;
use crate::Dice;
use crate::ast::{Expr, Op, Role};
use crate::generate::MOST_TRIPS;
use crate::model::ops;

impl Chooser<'_> {
    /// An argument for each parameter, with zero for those that describe memory.
    pub(super) fn scalars(&mut self) -> Vec<u64> {
        let mut args: Vec<u64> = Vec::new();
        for (var, role) in &self.program.params {
            let known = |e: &Expr| match e.op {
                Op::Const(bits) => Some(bits as i64),
                _ => Some(
                    args[self
                        .program
                        .params
                        .iter()
                        .position(|(var, _)| var.get() == *e)?] as i64,
                ),
            };
            let dice = &mut *self.dice;
            let value = match role {
                Role::Data => dice.datum(var.ty) as i64,
                Role::Count(_) if dice.percent(2) => dice.edge(var.ty, 2),
                Role::Count(most) => trips(dice, *most),
                Role::Between(low, high) => dice.range(*low, *high),
                Role::Start => match dice.below(4) {
                    0 => dice.range(-3, 9),
                    1 => dice.edge(var.ty, 3),
                    2 => dice.edge(var.ty, 120),
                    _ => dice.datum(var.ty) as i64,
                },
                Role::Bound { start, step, most } => {
                    let (start, step) = (known(start).unwrap_or(0), known(step).unwrap_or(1));
                    let end = start.wrapping_add(step.wrapping_mul(trips(dice, *most)));
                    match dice.below(10) {
                        0..2 => end.wrapping_add(dice.range(-2, 2)),
                        2 => dice.edge(var.ty, 2),
                        _ => end,
                    }
                }
                Role::Divisor if dice.percent(25) => dice.datum(var.ty) as i64,
                Role::Divisor => dice.range(1, 12) * dice.pick(&[1, 1, 1, 1, 5, -1]),
                // Rows that overlap within one group of lanes or copies, or just do not.
                Role::Pitch(_) if dice.percent(30) => {
                    dice.pick(&[-3, -1, 0, 1, 1, 2, 3, 3, 3, 4, 7, 7, 8, 15, 16])
                }
                Role::Pitch(count) => known(count)
                    .unwrap_or(24)
                    .wrapping_add(dice.pick(&[0, 0, 1, 2, 4, 5, 7, -1, -1, -2])),
                Role::Base(_) | Role::Length(_) | Role::Extent(_) => 0,
            };
            args.push(value as u64 & ops::ones(var.ty.bits()) as u64);
        }
        args
    }
}

/// A trip count that is usually enough for a fast loop.
pub(super) fn trips(dice: &mut Dice, most: i64) -> i64 {
    match dice.below(10) {
        0 => dice.range(0, 2),
        // Enough to overflow a narrow partial sum, or to use up a bounded fast loop.
        3 if most == MOST_TRIPS && dice.percent(20) => dice.range(250, 1300),
        1 | 2 => dice.range(0, most.min(20)),
        // The fast loop may then run every iteration, and touch an array's very last byte.
        4 | 5 => {
            let group = dice.pick(&[4, 8, 16, 32]);
            (dice.range(0, most) / group * group).max(group.min(most) / 4 * 4)
        }
        _ => dice.range(most / 4, most),
    }
}
