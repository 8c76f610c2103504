//! The ordered part of the form: accesses, traps, exits, branches and loops.

use super::{Affine, Form, Level, Node, Op};
use clif_scev::Expr;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, MemFlagsData, Opcode, StackSlot, Type};

/// Something that happens, in order.
#[derive(Clone, Debug)]
pub(crate) enum Item {
    Load {
        result: Node,
        access: Access,
    },
    Store {
        value: Node,
        access: Access,
    },
    /// An operation that may trap, at the source location of `inst`.
    Trap {
        op: Op,
        result: Option<Node>,
        inst: Inst,
    },
    /// Leaves the fast loop if `cond != 0` equals `when`.
    Exit {
        cond: Node,
        when: bool,
        way: Way,
        args: Vec<Node>,
    },
    /// Runs the first arm if `cond` is not zero, else the second.
    If {
        cond: Node,
        arms: [Vec<Item>; 2],
        merges: Vec<Merge>,
        /// The original's branch, by which [`Form::bias`] knows it.
        site: Option<Inst>,
    },
    Repeat(Repeat),
    Loop(Loop),
    /// What follows is right only where the claim holds. The guard has to see to that.
    Assume(Claim, Why),
}

/// What an [`Item::Assume`] takes to be true.
#[derive(Clone, Debug)]
pub(crate) enum Claim {
    /// This `i64` is not negative, read over the integers.
    NotNegative(Affine),
    /// Whether this invariant is other than zero.
    Test(Node, bool),
    /// The inner loop around it gets this far on its first iteration, unless this is negative.
    /// Only a load that moves to the guard from later in that loop needs it.
    Entered(Expr),
}

/// What an assumption is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Why {
    /// An exit that ends the loop in the normal course of things is not taken.
    Exit,
    /// A check passes.
    Check,
    /// A branch goes one way.
    Branch,
    /// An index does not wrap.
    Index,
    /// An access stays in its memory.
    Access,
    /// A division cannot trap.
    Division,
    /// The formula for an inner loop's count holds.
    Count,
    /// A recurrence has its first value.
    Start,
}

/// Where an exit leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    /// To the original's header, with the state on entry.
    Decline,
    /// To the original's header, with the exit's arguments.
    Resume,
    /// Where this successor of this branch of the original leads.
    Edge(Inst, usize),
    /// The same, where that block reports a failure.
    Fail(Inst, usize),
    /// The same, where that block is in the loop, on a path that only the original has.
    Slow(Inst, usize),
    /// Out of the [`Repeat`] around it, whose results become the arguments.
    Break,
}

/// A value that depends on which arm of an `If` ran.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Merge {
    pub result: Node,
    pub values: [Node; 2],
}

/// A value that is carried from one pass through a loop to the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Phi {
    pub node: Node,
    pub init: Node,
    pub next: Node,
    /// The value after the loop: the last `next`, or `init` if no pass ran.
    pub last: Node,
}

/// A loop as it was lifted, which runs until an exit leaves it.
#[derive(Clone, Debug)]
pub(crate) struct Repeat {
    pub level: Level,
    pub phis: Vec<Phi>,
    pub body: Vec<Item>,
    /// For the root, the parameters of the original's header on any iteration.
    pub params: Vec<Node>,
    pub results: Vec<Node>,
}

impl Repeat {
    /// The loop that runs the body `count` times.
    pub fn counted(self, count: Node, runs: bool) -> Loop {
        Loop {
            level: self.level,
            count,
            width: 1,
            after: None,
            runs,
            phis: self.phis,
            body: self.body,
        }
    }
}

/// A counted loop. Several in a row may share a level, each narrower than the one before.
#[derive(Clone, Debug)]
pub(crate) struct Loop {
    pub level: Level,
    /// The iterations of the level in all: an `i64` that is not negative.
    pub count: Node,
    /// The iterations in one pass, a power of two. The body sees the number of the first.
    pub width: u32,
    /// The width of the loop before this one, which has done all that it could.
    pub after: Option<u32>,
    /// Whether at least one pass is certain to run.
    pub runs: bool,
    pub phis: Vec<Phi>,
    pub body: Vec<Item>,
}

/// A load's or a store's place in memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    /// The same for all copies of one lifted access.
    pub id: u32,
    pub inst: Inst,
    pub addr: Node,
    pub ty: Type,
    /// The original's, which speak of the bytes that it uses. The emitter derives its own.
    pub flags: MemFlagsData,
    /// It may fault, so it keeps its width and its order.
    pub faults: bool,
    /// Its bytes are accessible on every iteration, whether or not the original reaches it.
    pub speculable: bool,
    /// It is a load that is safe ahead of the nest, whatever the guard has tested.
    pub anywhere: bool,
    /// The stack slot that the guard tests it to stay in.
    pub slot: Option<StackSlot>,
    pub spectre: Option<Spectre>,
}

impl Access {
    /// The id of a load of a memory's length, which the original does not make.
    pub const LENGTH: u32 = u32::MAX;
    /// Until the guard numbers them, that of a copy, which may load something else than the others.
    pub const COPY: u32 = u32::MAX - 1;

    pub fn bytes(&self) -> i64 {
        self.ty.bytes().into()
    }

    /// This access with `f` applied to each node of its address.
    pub fn map(&self, mut f: impl FnMut(Node) -> Node) -> Access {
        let spectre = self.spectre.map(|s| Spectre {
            index: f(s.index),
            ..s
        });
        Access {
            addr: f(self.addr),
            spectre,
            ..*self
        }
    }

    /// Whether the two are of the same bytes, read in the same way.
    pub fn same_place(&self, other: &Access) -> bool {
        self.addr == other.addr && self.same_kind(other)
    }

    /// Whether the two move one type in one way, and in one kind of memory. That includes
    /// `readonly`: a wide or speculated load may cover bytes that change, as long as it ignores them.
    pub fn same_kind(&self, other: &Access) -> bool {
        let kind = |&Access { ty, flags, .. }: &Access| {
            (
                ty,
                flags.explicit_endianness(),
                flags.alias_region(),
                flags.readonly(),
            )
        };
        kind(self) == kind(other)
    }

    /// Whether the guard may make it before it has tested anything.
    pub fn is_safe_anywhere(&self) -> bool {
        self.anywhere && self.spectre.is_none()
    }

    /// Whether it may be widened, merged or moved.
    pub fn is_plain(&self) -> bool {
        !self.faults
    }
}

/// A Spectre guard that is proved to pass, but has to be computed all the same.
///
/// The guarded pointer is null if `index cc bound`, and else `base + index · scale`. The access is
/// at a constant from 0 to under a page after that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spectre {
    pub cc: IntCC,
    pub index: Node,
    pub bound: Node,
    pub base: Node,
    pub scale: i64,
}

impl Spectre {
    /// How far past a guarded pointer an access may end.
    pub const REACH: i64 = 4096;

    /// The guarded pointer, as it is when the guard passes.
    pub fn pointer(&self, form: &mut Form) -> Node {
        let scaled = form.binary_imm(Opcode::Imul, self.index, self.scale);
        form.binary(Opcode::Iadd, self.base, scaled)
    }

    /// By how much the index of this guard is below that of `other`, if that is a constant.
    pub fn lead(&self, form: &mut Form, other: &Spectre) -> Option<i64> {
        form.affine(other.index)?.distance_from(form, self.index)
    }

    /// How far after the guarded pointer `access` starts, if it may go through this guard.
    pub fn offset(&self, form: &mut Form, access: &Access) -> Option<i64> {
        let pointer = self.pointer(form);
        let offset = form.affine(access.addr)?.distance_from(form, pointer)?;
        (access.spectre?.base == self.base
            && offset >= 0
            && offset + access.bytes() <= Spectre::REACH)
            .then_some(offset)
    }
}
