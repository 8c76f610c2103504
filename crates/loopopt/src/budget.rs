//! What the pass may spend on one function: steps of work, and growth.
//!
//! A stage may walk the whole function a fixed number of times for nothing. Whatever it does for
//! each loop, variable or exit is charged to the one meter here, which the arenas of expressions
//! share. The stages keep to the room that is left by their estimates, and the result is then
//! measured. If it has grown too much, the pass starts again from the input with less room.

use crate::ssa::edges;
use crate::{Effort, Reason};
use clif_scev::Meter;
use cranelift_codegen::ir::Function;

/// The steps of every function, and those for each of its instructions.
const BASE_STEPS: usize = 250_000;
const STEPS_PER_INSTRUCTION: usize = 400;
/// Each further attempt has half the steps of the one before.
const MAX_ATTEMPTS: u32 = 3;
/// So many block arguments count as one instruction.
const ARGUMENTS_PER_INSTRUCTION: usize = 8;

/// How much code there is.
#[derive(Clone, Copy, Default)]
struct Size {
    instructions: usize,
    arguments: usize,
}

impl Size {
    fn of(func: &Function) -> Size {
        let (dfg, mut size) = (&func.dfg, Size::default());
        for block in func.layout.blocks() {
            size.instructions += func.layout.block_insts(block).count();
            for edge in func
                .layout
                .last_inst(block)
                .map_or(&[][..], |it| edges(dfg, it))
            {
                size.arguments += edge.len(&dfg.value_lists);
            }
        }
        size
    }

    /// The growth from `before`, in instructions. Less of one kind does not pay for the other.
    fn beyond(self, before: Size) -> usize {
        let arguments = self.arguments.saturating_sub(before.arguments);
        self.instructions.saturating_sub(before.instructions)
            + arguments.div_ceil(ARGUMENTS_PER_INSTRUCTION)
    }
}

/// The budget of one function.
pub(crate) struct Budget {
    pub meter: Meter,
    /// The function as it was passed in.
    original: Size,
    /// The most that it may grow.
    cap: usize,
    /// What the stages may plan to add.
    target: usize,
    failed_attempts: u32,
}

impl Budget {
    pub fn new(func: &Function, effort: Effort) -> Budget {
        let original = Size::of(func);
        let cap = match effort {
            Effort::Small => 500 + original.instructions / 4,
            Effort::Balanced => 6000 + 3 * original.instructions,
            Effort::Full => 16000 + 8 * original.instructions,
        };
        Budget {
            meter: Meter::new(steps(original)),
            original,
            cap,
            target: cap,
            failed_attempts: 0,
        }
    }

    fn growth(&self, func: &Function) -> usize {
        Size::of(func).beyond(self.original)
    }

    /// Whether `func` is within the cap.
    pub fn fits(&self, func: &Function) -> bool {
        self.growth(func) <= self.cap
    }

    /// The budget for another attempt, if there is to be one, where `output` does not fit.
    pub fn tightened(&self, output: &Function) -> Option<Budget> {
        let failed_attempts = self.failed_attempts + 1;
        // The estimates are taken to be as wrong again, and on the last attempt much more so.
        let margin = if failed_attempts == 1 { 0.875 } else { 0.25 };
        let scale = margin * self.cap as f64 / self.growth(output) as f64;
        (failed_attempts < MAX_ATTEMPTS).then(|| Budget {
            meter: Meter::new(steps(self.original) >> failed_attempts),
            target: (self.target as f64 * scale) as usize,
            failed_attempts,
            ..*self
        })
    }

    /// How many more instructions `func` may get.
    pub fn room(&self, func: &Function) -> usize {
        self.target.saturating_sub(self.growth(func))
    }

    /// How many more block arguments it may get instead.
    pub fn room_for_arguments(&self, func: &Function) -> usize {
        let size = Size::of(func);
        let room = self.target.saturating_sub(size.beyond(self.original));
        room * ARGUMENTS_PER_INSTRUCTION + self.original.arguments.saturating_sub(size.arguments)
    }

    /// Keeps half of the steps for later stages, until the result is dropped.
    pub fn reserve_half(&self) -> Reserve {
        let (meter, steps) = (self.meter.clone(), self.meter.left() / 2);
        meter.spend(steps);
        Reserve { meter, steps }
    }
}

fn steps(size: Size) -> usize {
    (STEPS_PER_INSTRUCTION.saturating_mul(size.instructions)).saturating_add(BASE_STEPS)
}

/// Steps that are set aside.
pub(crate) struct Reserve {
    meter: Meter,
    steps: usize,
}

impl Drop for Reserve {
    fn drop(&mut self) {
        self.meter.refund(self.steps);
    }
}

/// Takes `steps` from `meter`, and says whether the work may go on.
#[inline]
pub(crate) fn charge(meter: &Meter, steps: usize) -> Result<(), Reason> {
    meter.spend(steps);
    (!meter.is_spent()).then_some(()).ok_or(Reason::Budget)
}
