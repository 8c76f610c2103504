//! What was done to each loop, or why not.

use crate::ssa::Structure;
use crate::{Transform, Transforms};
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, SourceLoc, Type};
use std::fmt;

/// One statement about one loop. A loop can have several.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remark {
    /// The loop's header in the function as it was passed in.
    pub header: Block,
    /// The first source location in the header.
    pub srcloc: SourceLoc,
    /// What happened.
    pub outcome: Outcome,
}

impl Remark {
    pub(crate) fn new(func: &Function, header: Block, outcome: Outcome) -> Remark {
        let mut srclocs = func
            .layout
            .block_insts(header)
            .map(|inst| func.srcloc(inst));
        let srcloc = srclocs
            .find(|srcloc| !srcloc.is_default())
            .unwrap_or_default();
        Remark {
            header,
            srcloc,
            outcome,
        }
    }

    /// Declines every loop of `func`.
    pub(crate) fn for_each_loop(func: &Function, reason: Reason) -> Vec<Remark> {
        let (loops, transform) = (&Structure::new(func).loops, Transform::FastLoop);
        let remark = |l| {
            Remark::new(
                func,
                loops.header(l),
                Outcome::Declined { transform, reason },
            )
        };
        loops.loops().map(remark).collect()
    }
}

/// What happened to a loop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// New code stands in the function.
    Applied {
        /// What made it.
        transforms: Transforms,
        /// A block of the output that runs only if the new code does. For a fast loop, its header.
        block: Block,
        /// The shape of each level of the new loop, outermost first. Empty if it is no loop.
        levels: Vec<Shape>,
    },
    /// A transform did not apply.
    Declined {
        /// The transform that was tried.
        transform: Transform,
        /// What stopped it.
        reason: Reason,
    },
}

/// How many iterations one pass through a level of a fast loop runs: `lanes * copies`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Iterations side by side in vectors; 1 for scalar code.
    pub lanes: u32,
    /// Copies of the body.
    pub copies: u32,
}

/// Why a transform did not apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The embedder asked for that.
    Skipped,
    /// [`Config::max_loops`](crate::Config::max_loops) leaves it out.
    Limit,
    /// The loop is expected to run too few iterations to pay for a guard.
    Short,
    /// What the loop is expected to save does not pay for its code and its compile time.
    Minor,
    /// The loop is marked cold.
    Cold,
    /// It has a cold path that only the original can take, and cannot hand over to it there.
    SlowPath,
    /// The loop holds a cycle with more than one entry.
    Irreducible,
    /// Every iteration runs this instruction, which the transform cannot handle.
    Instruction(Inst, Opcode),
    /// No exit is known to stay untaken for a number of iterations.
    NoCountedExit,
    /// The loop is beyond a limit on size or depth.
    TooLarge,
    /// An inner loop has no count that the outer loops fix, or starts where they do not say.
    IrregularNest,
    /// The loop polls, and so has to come back to the original often.
    Poll,
    /// The guard could never pass.
    GuardFails,
    /// These two accesses may touch the same bytes in an order that matters.
    Dependence(Inst, Inst),
    /// A value depends on its own value in the iteration before, and not as an integer reduction.
    Recurrence,
    /// The embedder calls this access volatile.
    Volatile(Inst),
    /// This access may fault or is big-endian, so it keeps its width and its order.
    FixedAccess(Inst),
    /// A branch guards a store, or a load that is not known to be safe without it.
    Branch,
    /// An exit or a trap keeps later iterations from starting early.
    EarlyExit,
    /// The target has no such vector operation.
    NoVectorForm(Opcode, Type),
    /// The transform cannot hold a value of this type.
    Type(Type),
    /// The function has grown as much as it may.
    Growth,
    /// The pass has done as much work on the function as it may.
    Budget,
    /// The loop's values have debug labels, which new code would not.
    Labelled,
    /// The result would not be faster.
    Unprofitable,
    /// The trip count, or a value that is needed afterwards, has no closed form.
    NoClosedForm,
    /// The loop is not proved to end.
    MayNotEnd,
    /// The condition of a Spectre guard is computed from a value of the loop.
    SpectreGuard,
    /// The function has a stack limit, which the target cannot test once new code needs a frame.
    StackLimit,
}

impl Reason {
    /// The cause, without the instructions that it names.
    pub fn summary(&self) -> &'static str {
        match self {
            Reason::Skipped => "the embedder skips it",
            Reason::Limit => "it is past the limit on loops",
            Reason::Short => "it is likely to be short",
            Reason::Minor => "it would save too little for its size",
            Reason::Cold => "it is cold",
            Reason::SlowPath => "it cannot hand over to a slow path",
            Reason::Irreducible => "it holds an irreducible cycle",
            Reason::Instruction(..) => "an instruction is in the way",
            Reason::NoCountedExit => "no exit is counted",
            Reason::TooLarge => "it is too large",
            Reason::IrregularNest => "an inner loop is irregular",
            Reason::Poll => "it polls",
            Reason::GuardFails => "the guard would always fail",
            Reason::Dependence(..) => "two accesses depend on each other",
            Reason::Recurrence => "a value depends on the iteration before",
            Reason::Volatile(_) => "an access is volatile",
            Reason::FixedAccess(_) => "an access has to keep its width and order",
            Reason::Branch => "a branch cannot become a select",
            Reason::EarlyExit => "it can end early",
            Reason::NoVectorForm(..) => "the target lacks a vector operation",
            Reason::Type(_) => "a type is in the way",
            Reason::Growth => "the function has grown enough",
            Reason::Budget => "the function has taken enough work",
            Reason::Labelled => "its values have debug labels",
            Reason::Unprofitable => "it would not pay",
            Reason::NoClosedForm => "a value has no closed form",
            Reason::MayNotEnd => "it may not end",
            Reason::SpectreGuard => "a Spectre guard depends on it",
            Reason::StackLimit => "the target cannot test its function's stack limit",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.summary())?;
        match self {
            Reason::Instruction(inst, opcode) => write!(f, ": {opcode} ({inst})"),
            Reason::Dependence(a, b) => write!(f, ": {a} and {b}"),
            Reason::Volatile(inst) | Reason::FixedAccess(inst) => write!(f, ": {inst}"),
            Reason::NoVectorForm(opcode, ty) => write!(f, ": {opcode}.{ty}"),
            Reason::Type(ty) => write!(f, ": {ty}"),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.header)?;
        if !self.srcloc.is_default() {
            write!(f, " {}", self.srcloc)?;
        }
        match &self.outcome {
            Outcome::Declined { transform, reason } => write!(f, ": no {transform}: {reason}"),
            Outcome::Applied {
                transforms,
                block,
                levels,
            } => {
                let names: Vec<_> = transforms.iter().map(Transform::name).collect();
                write!(f, ": {} in {block}", names.join(", "))?;
                levels
                    .iter()
                    .try_for_each(|s| write!(f, " [lanes {}, copies {}]", s.lanes, s.copies))
            }
        }
    }
}
