//! The structured programs that the checker generates, lowers and shrinks.
//!
//! Any well-typed tree lowers to valid CLIF: variables start at zero, and a `break` outside a loop
//! returns. Whether its flags are truthful for an input is for the model to say, so neither the
//! generator nor the shrinker has to prove it.

use crate::context::Cell;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{Opcode, Type};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    /// The parameters that follow the context pointer.
    pub params: Vec<(Var, Role)>,
    pub arrays: Vec<Array>,
    pub body: Vec<Stmt>,
    /// Live at every return. The first is returned if it is a scalar; the rest go to the context.
    pub results: Vec<Var>,
    /// Variables that need stack maps. With any, calls also get debug tags.
    pub traced: Vec<Var>,
    /// Variables that [`Spelling::in_slots`] leaves out.
    pub unslotted: Vec<Var>,
    /// Variables that are in stack slots even without [`Spelling::in_slots`].
    pub slotted: Vec<Var>,
    pub memory: Memory,
    pub spelling: Spelling,
}

/// A mutable variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Var {
    pub id: u32,
    pub ty: Type,
}

/// What a parameter means, which decides the arguments worth passing.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Data,
    /// A trip count up to this.
    Count(i64),
    /// A number in this inclusive range.
    Between(i64, i64),
    /// A counter's first value, often where its type wraps.
    Start,
    /// About `start + trips * step` for up to `most` trips. Both are constants or earlier parameters.
    Bound {
        start: Expr,
        step: Expr,
        most: i64,
    },
    Divisor,
    /// A row length: usually this count or a little more.
    Pitch(Expr),
    /// Where this array starts.
    Base(usize),
    /// The length against which this array's indices are checked.
    Length(usize),
    /// How many bytes the embedder vouches for behind this array's base.
    Extent(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub element: Type,
    pub home: Home,
    /// How an index is compared with `length`. Heap arrays use [`Heap::check`] instead.
    pub check: Option<(Test, Failure)>,
    pub length: Expr,
    pub notrap: bool,
    pub aligned: bool,
    pub readonly: bool,
    /// Its elements are small, to serve as indices.
    pub holds_indices: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    /// Behind this pointer, which is evaluated at each access.
    Pointer(Expr),
    /// At this offset in the heap.
    Heap(Expr),
    /// In a stack slot with these first contents.
    Stack(Vec<Expr>),
    /// In the program's read-only data.
    Table,
}

/// The comparison in a bounds check.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    /// `index < length`.
    Below,
    /// `index <= length - size`.
    Room,
    /// `index <= length`, which leaves the rest to a guard page.
    Loose,
    /// `uadd_overflow_trap(index, size) <= length`.
    End,
    /// `index >= 0`, then `index < length`, both signed.
    Signed,
}

/// How a check stops the program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    Trapz,
    Trapnz,
    BranchToTrap,
    /// A cold block calls the host, then traps.
    BranchToCall,
    Return,
    /// The address becomes null. A check with no address uses `trapnz`.
    Spectre,
}

/// What holds for all of a program's memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    pub heap: Option<Heap>,
    pub regions: Regions,
    /// The bytes of [`Home::Table`].
    pub table: Vec<u8>,
    /// The embedder says that no access faults.
    pub never_faults: bool,
    /// The embedder says that every access outside the context is volatile.
    pub volatile: bool,
    /// The embedder names the polls and the context's fields.
    pub describes_context: bool,
    /// Most inputs lay an array against an end of the memory, or across it.
    pub seeks_edges: bool,
    /// Which flags the accesses get wherever the inputs leave them true.
    pub strongest: Strongest,
    /// Fields of the context that are loaded as `readonly can_move`.
    pub constant_cells: Vec<Cell>,
}

/// The kinds of flag that are learnt from runs of a program.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Strongest {
    pub aligned: bool,
    pub notrap: bool,
    pub readonly: bool,
    pub can_move: bool,
    pub regions: bool,
    /// The percentage of accesses that get no region at all.
    pub without_region: usize,
}

impl Memory {
    /// The type of an [`Op::Base`] of a placed array.
    pub fn word(&self) -> Type {
        self.heap.map_or(I64, |heap| heap.index)
    }

    /// Whether flags will say that arrays do not overlap.
    pub fn keeps_arrays_apart(&self) -> bool {
        self.regions == Regions::Distinct || self.strongest.regions
    }
}

/// A Wasm-style heap, addressed as `base + index + offset`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Heap {
    /// `i32`, which is extended, or `i64`.
    pub index: Type,
    /// With none, only guard pages stop an access.
    pub check: Option<(Test, Failure)>,
    /// Its base is `readonly`.
    pub pinned: bool,
    /// Its length is a constant.
    pub fixed: bool,
    /// The embedder gives its extent.
    pub vouched: bool,
}

/// Which alias regions accesses carry.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Regions {
    #[default]
    None,
    /// One for each field of the context, and one for all arrays.
    Shared,
    /// One for each field and each array.
    Distinct,
}

/// Ways to write the same program. The default is the plainest.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spelling {
    /// Branch on `uextend(icmp)`.
    pub wide_conditions: bool,
    /// Branch on the complement.
    pub inverted: bool,
    /// Put empty blocks on edges.
    pub forwarding: bool,
    /// Scale indices with `ishl`.
    pub shifts: bool,
    /// Scale 32-bit indices before extending them.
    pub narrow_scaling: bool,
    /// Use `uload8`, `istore16` and their kin.
    pub fused_accesses: bool,
    /// Keep variables in stack slots.
    pub in_slots: bool,
    /// Varies how each variable is kept there.
    pub slot_style: usize,
    /// Give the values of variables labels, as for a debugger.
    pub labelled: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stmt {
    Set(Var, Expr),
    /// The place, as an [`Op::Load`] or [`Op::Cell`], and the value.
    Store(Expr, Expr),
    If {
        when: Expr,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
        cold: bool,
    },
    Loop(Loop),
    /// Takes the exit if the condition holds, or always.
    Leave(Option<Expr>, Exit),
    /// Unstructured control flow, entered at the first node.
    Graph(Vec<Node>),
}

/// A node of a [`Stmt::Graph`].
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub body: Vec<Stmt>,
    pub edge: Edge,
    /// Its successors. A number past the last node leaves the graph.
    pub targets: Vec<usize>,
}

/// How a node chooses among its targets.
#[derive(Clone, Debug, PartialEq)]
pub enum Edge {
    Jump,
    Branch(Expr),
    Table(Expr),
    /// Calls the host with the variable and sets it. The second target is the handler.
    TryCall(Var),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    /// Out of the innermost loop and this many more.
    Break(usize),
    /// To the next iteration, through a latch of its own.
    Continue,
    Fail(Failure),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    pub tested: Tested,
    /// The loop goes on while this is not zero.
    pub proceed: Expr,
    pub body: Vec<Stmt>,
    /// Run by every latch.
    pub step: Vec<Stmt>,
    /// Passed as parameters of the header even if they never change.
    pub carried: Vec<Var>,
}

/// Where a loop tests its condition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tested {
    Top,
    /// After this many statements.
    Middle(usize),
    /// At the bottom, on the values before the step.
    BeforeStep,
    Bottom,
    /// At the bottom, and once ahead of the loop.
    Guarded,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub ty: Type,
    pub op: Op,
    pub args: Vec<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    /// These bits in each lane.
    Const(u64),
    Get(Var),
    /// A field of the context. An argument is added to its address.
    Cell(Cell),
    /// The address of an array: an offset if it is in the heap.
    Base(usize),
    /// The address of a stack slot that is never accessed.
    Anchor(usize),
    /// The argument is the index or the pointer.
    Load(Access),
    /// An instruction with no immediate.
    Plain(Opcode),
    Icmp(IntCC),
    Fcmp(FloatCC),
    /// The flag of an `*_overflow` instruction.
    Overflows(Opcode),
    /// The value of an `*_overflow` instruction, which must not overflow.
    Checked(Opcode, Failure),
    Lane(u8),
    /// A `vconst` of these bytes, or with two arguments a `shuffle` by them.
    Bytes([u8; 16]),
    /// A call of the host with one `i64`.
    Call,
    /// The argument, then a `fence`, a `sequence_point` or an `atomic_rmw` of the context.
    Barrier(Opcode),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Access {
    pub array: usize,
    pub addressing: Addressing,
    /// Elements added as the instruction's immediate offset.
    pub displacement: i32,
    pub claims: Claims,
}

/// The flags that one access has beyond those of its array.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Claims {
    /// Tells the accesses apart while their flags are learnt.
    pub site: usize,
    pub aligned: bool,
    pub notrap: bool,
    /// A store ignores this.
    pub readonly: bool,
    /// A store ignores this too.
    pub can_move: bool,
    pub region: Region,
}

/// The alias region of one access.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Region {
    /// As [`Regions`] says.
    #[default]
    OfArray,
    None,
    Numbered(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Addressing {
    Unsigned,
    Signed,
    Pointer,
}

impl Expr {
    pub fn new(ty: Type, op: Op, args: impl Into<Vec<Expr>>) -> Expr {
        Expr {
            ty,
            op,
            args: args.into(),
        }
    }

    pub fn constant(ty: Type, bits: i64) -> Expr {
        Expr::new(
            ty,
            Op::Const(bits as u64 & (u64::MAX >> (64 - ty.lane_bits().min(64)))),
            [],
        )
    }

    pub fn cell(cell: Cell) -> Expr {
        Expr::new(I64, Op::Cell(cell), [])
    }

    /// The load or the place `self`, with its claims changed.
    pub fn claiming(mut self, change: impl FnOnce(&mut Claims)) -> Expr {
        if let Op::Load(access) = &mut self.op {
            change(&mut access.claims);
        }
        self
    }

    pub fn convert(self, opcode: Opcode, ty: Type) -> Expr {
        Expr::new(ty, Op::Plain(opcode), [self])
    }

    pub fn unary(self, opcode: Opcode) -> Expr {
        let ty = self.ty;
        self.convert(opcode, ty)
    }

    pub fn binary(self, opcode: Opcode, other: impl Into<Expr>) -> Expr {
        Expr::new(self.ty, Op::Plain(opcode), [self, other.into()])
    }

    pub fn with(self, opcode: Opcode, bits: i64) -> Expr {
        let other = Expr::constant(self.ty, bits);
        self.binary(opcode, other)
    }

    /// `self + n`, with no instruction for zero.
    pub fn plus(self, n: i64) -> Expr {
        if n == 0 {
            self
        } else {
            self.with(Opcode::Iadd, n)
        }
    }

    pub fn compare(self, cc: IntCC, other: impl Into<Expr>) -> Expr {
        let ty = if self.ty.is_vector() { self.ty } else { I8 };
        Expr::new(ty, Op::Icmp(cc), [self, other.into()])
    }

    pub fn compare_with(self, cc: IntCC, bits: i64) -> Expr {
        let other = Expr::constant(self.ty, bits);
        self.compare(cc, other)
    }

    pub fn select(self, then: Expr, otherwise: Expr) -> Expr {
        Expr::new(then.ty, Op::Plain(Opcode::Select), [self, then, otherwise])
    }

    /// The scalar's value in `ty`, by conversions that never trap.
    pub fn cast(self, ty: Type, signed: bool) -> Expr {
        use Opcode::*;
        let wider = ty.bits() > self.ty.bits();
        let either = |s, u| if signed { s } else { u };
        match (self.ty.is_float(), ty.is_float()) {
            _ if self.ty == ty => self,
            (false, false) if wider => self.convert(either(Sextend, Uextend), ty),
            (false, false) => self.convert(Ireduce, ty),
            (true, true) => self.convert(if wider { Fpromote } else { Fdemote }, ty),
            (false, true) => self.convert(either(FcvtFromSint, FcvtFromUint), ty),
            (true, false) if ty.bits() < 32 => self.cast(I32, signed).cast(ty, signed),
            (true, false) => self.convert(either(FcvtToSintSat, FcvtToUintSat), ty),
        }
    }

    /// Calls `visit` on this expression, then on those below it.
    pub fn walk(&mut self, visit: &mut impl FnMut(&mut Expr)) {
        visit(self);
        self.args.iter_mut().for_each(|arg| arg.walk(visit));
    }
}

impl Var {
    pub fn get(self) -> Expr {
        Expr::new(self.ty, Op::Get(self), [])
    }

    pub fn set(self, value: Expr) -> Stmt {
        Stmt::Set(self, value)
    }
}

impl From<Var> for Expr {
    fn from(var: Var) -> Expr {
        var.get()
    }
}

impl Stmt {
    pub fn when(when: Expr, then: Vec<Stmt>) -> Stmt {
        Stmt::If {
            when,
            then,
            otherwise: Vec::new(),
            cold: false,
        }
    }

    /// The expressions and the statement lists directly inside.
    pub fn parts(&mut self) -> (Vec<&mut Expr>, Vec<&mut Vec<Stmt>>) {
        match self {
            Stmt::Set(_, value) => (vec![value], vec![]),
            Stmt::Store(place, value) => (place.args.iter_mut().chain([value]).collect(), vec![]),
            Stmt::If {
                when,
                then,
                otherwise,
                ..
            } => (vec![when], vec![then, otherwise]),
            Stmt::Loop(l) => (vec![&mut l.proceed], vec![&mut l.body, &mut l.step]),
            Stmt::Leave(when, _) => (when.iter_mut().collect(), vec![]),
            Stmt::Graph(nodes) => {
                let (mut exprs, mut lists) = (vec![], vec![]);
                for node in nodes {
                    lists.push(&mut node.body);
                    if let Edge::Branch(e) | Edge::Table(e) = &mut node.edge {
                        exprs.push(e);
                    }
                }
                (exprs, lists)
            }
        }
    }
}

/// Calls `visit` on `list`, then on every statement list inside it.
pub fn walk_lists(list: &mut Vec<Stmt>, visit: &mut impl FnMut(&mut Vec<Stmt>)) {
    visit(list);
    for stmt in list {
        stmt.parts()
            .1
            .into_iter()
            .for_each(|inner| walk_lists(inner, visit));
    }
}

/// Calls `visit` on every expression in `list`, except the places stored to.
pub fn walk_exprs(list: &mut Vec<Stmt>, visit: &mut impl FnMut(&mut Expr)) {
    walk_lists(list, &mut |list| {
        list.iter_mut()
            .flat_map(|stmt| stmt.parts().0)
            .for_each(|e| e.walk(visit));
    });
}

/// Calls `visit` on the claims of every load and store in `list`.
pub fn walk_claims(list: &mut Vec<Stmt>, visit: &mut impl FnMut(&mut Claims)) {
    let mut visit = |e: &mut Expr| {
        if let Op::Load(access) = &mut e.op {
            visit(&mut access.claims);
        }
    };
    walk_exprs(list, &mut visit);
    walk_lists(list, &mut |list| {
        for stmt in list {
            if let Stmt::Store(place, _) = stmt {
                visit(place);
            }
        }
    });
}
