//! Lifts a nest into the form, by walking its hot paths once.
//!
//! Whatever the guard can prove is left out on the way: counted exits, checks, the wrapping of
//! indices, repeated invariant loads. The function is in loop-closed form, so a value leaves a
//! loop only as the argument of an exit.

mod branch;
mod condition;
mod constants;
mod convert;
mod divide;
mod entry;
mod induction;
mod inst;
mod level;
mod memory;
mod outer;
mod paths;
mod remainder;
mod split;

pub(crate) use constants::SlotContents;
pub(crate) use inst::checked_arithmetic;
pub(crate) use memory::narrow_access;
pub(crate) use paths::{Paths, is_failure, is_supported};
pub(crate) use split::Splits;

use crate::form::{Access, Form, Item, Level, Levels, Node};
use crate::guard::Guard;
use crate::rewrite::reroll::reroll;
use crate::target::Target;
use crate::{Config, Embedder, Reason, Transform, Transforms};
use clif_scev::{Expr, Loop, LoopForest, Scev};
use cranelift_codegen::ir::{Function, Inst, Value};
use rustc_hash::FxHashMap;

/// The most instructions that one nest may hold, with small inner loops unrolled.
pub(crate) const MAX_INSTRUCTIONS: usize = 800;
/// The longest chain of dependent pure operations.
pub(crate) const MAX_CHAIN: u32 = 100;
/// The most branches and loops inside one another.
const MAX_NESTING: usize = 12;

/// What all the loops of one function are lifted and planned with.
pub(crate) struct Context<'a> {
    pub func: &'a Function,
    pub loops: &'a LoopForest,
    pub scev: Scev<'a>,
    pub paths: &'a Paths,
    pub slots: SlotContents,
    pub embedder: &'a dyn Embedder,
    pub target: &'a Target,
    pub config: &'a Config,
    /// Whether to ask for the trip counts of the root and of the loops before it, which is dear.
    pub thorough: bool,
    /// The most iterations of an inner loop that a lift has unrolled, whether or not it succeeded.
    pub unrolled: u64,
}

impl Context<'_> {
    /// How often the header of `l` runs, at most, if one of its exits has a constant count.
    pub fn constant_trips(&mut self, l: Loop) -> Option<u64> {
        self.scev.max_backedges(l)?.checked_add(1)
    }
}

/// How to lift a nest.
#[derive(Clone, Default)]
pub(crate) struct Options {
    /// Invariant loads that have to stay in the loop.
    pub pinned: Vec<Inst>,
    /// Inner loops of at most this many iterations are replaced by them.
    pub unroll_inner: u64,
    /// The root is replaced by its iterations.
    pub unroll_root: bool,
    /// Iterations may have run already, so nothing is known of the header's parameters.
    pub resumed: bool,
    /// Run at most this many iterations and assume nothing of their branches.
    pub peel: Option<i64>,
    /// Leave checks and the extensions of indices in the loop, so that the guard has little to do.
    pub keeps_checks: bool,
    /// Which way branches were assumed to go by an earlier lift.
    pub splits: Splits,
}

/// A lifted nest.
pub(crate) struct Nest {
    pub form: Form,
    pub guard: Guard,
    /// The root loop and the exits after it, the last of which is always taken.
    pub body: Vec<Item>,
    /// The parameters of the root's header on any iteration.
    pub state: Vec<Node>,
    /// Loads that the guard runs on the assumption that no store changes them.
    pub hoisted: Vec<(Node, Access)>,
    /// Nodes that the function has computed before the nest.
    pub known: Vec<(Node, Value)>,
    pub transforms: Transforms,
    pub splits: Splits,
    /// The fast loop stops early as a matter of course, so the original has to come back to it.
    pub reenters: bool,
    /// One of the root's own exits bounds the count.
    pub counted: bool,
    /// The guard can fail on inputs where inner loops have much work to do.
    pub fragile: bool,
    /// An inner loop has a branch that a fast loop of its own could split its range at.
    pub has_ranges: bool,
    /// What one iteration of each level costs in the original, in instructions.
    pub weights: Vec<u32>,
}

impl Nest {
    /// Whether the lift found that iterations have to run before the fast loop, after it had taken
    /// its starts from the loop's entry. Such a nest is good only for its `splits`.
    pub fn is_trial(&self, options: &Options) -> bool {
        !options.resumed && options.peel.is_none() && (self.splits.peel > 0 || self.reenters)
    }
}

impl Nest {
    /// Notes that one pass through the original's loop of `level` is now `copies` iterations.
    pub fn rerolled(&mut self, level: Level, copies: i64) {
        let weight = &mut self.weights[usize::from(level.0)];
        *weight = weight.div_ceil(copies as u32);
        self.transforms.insert(Transform::Reroll);
    }
}

struct Lifter<'c, 'a> {
    cx: &'c mut Context<'a>,
    options: &'c Options,
    root: Loop,
    nest: Nest,
    values: FxHashMap<Value, Node>,
    /// The levels around the instruction being lifted.
    open: Levels,
    /// The first margins of the inner loops' exits that lie before this point.
    open_exits: Vec<Expr>,
    /// The branches around this point, each with its outcome.
    enclosing: Vec<(Node, bool)>,
    /// If the guard passes, the original reaches this point on its first iteration.
    certain: bool,
    /// The root's iteration has stored, or made a volatile access.
    has_effect: bool,
    /// The stores before this point.
    stores: Vec<Access>,
    /// One of them may have changed a hoisted load. Overlap is tested last, so the guard may be
    /// working with a stale value, and can load nothing more.
    tentative: bool,
    /// Conditions that decide whether the loop goes on, other than counted ones and bounds checks.
    deciders: Vec<Node>,
    /// The lengths of the embedder's memories.
    lengths: Vec<(Node, Access)>,
    /// Set while an unrolled inner loop and its remainder are being lifted.
    fusion: Option<remainder::Fusion>,
    /// Stand-ins for values that such a loop does not compute any more.
    lost: Vec<Node>,
    accesses: u32,
    instructions: usize,
    nesting: usize,
}

/// Lifts the nest at `root`.
pub(crate) fn lift(cx: &mut Context, root: Loop, options: &Options) -> Result<Nest, Reason> {
    let mut form = Form::default();
    let guard = Guard::new(&mut form);
    let nest = Nest {
        form,
        guard,
        body: Vec::new(),
        state: Vec::new(),
        hoisted: Vec::new(),
        known: Vec::with_capacity(32),
        transforms: Transforms::default(),
        splits: options.splits.clone(),
        reenters: false,
        counted: true,
        fragile: false,
        has_ranges: false,
        weights: vec![0],
    };
    let mut lifter = Lifter {
        cx,
        options,
        root,
        nest,
        values: FxHashMap::with_capacity_and_hasher(100, Default::default()),
        open: Level::ROOT.bit(),
        open_exits: Vec::new(),
        enclosing: Vec::new(),
        certain: true,
        has_effect: false,
        stores: Vec::new(),
        tentative: false,
        deciders: Vec::new(),
        lengths: Vec::new(),
        fusion: None,
        lost: Vec::new(),
        accesses: 0,
        instructions: 0,
        nesting: 0,
    };
    lifter.root_loop()?;
    if !lifter.stores.is_empty() {
        lifter.note_neighbours();
    }
    lifter.nest.form.sweep(&mut lifter.nest.body);
    if !lifter.lost.is_empty() {
        let inputs = lifter.nest.form.inputs(&lifter.nest.body);
        if inputs.iter().any(|node| lifter.lost.contains(node)) {
            return Err(Reason::IrregularNest);
        }
    }
    if lifter.cx.config.allows(Transform::Reroll) {
        reroll(&mut lifter.nest);
    }
    Ok(lifter.nest)
}

impl Lifter<'_, '_> {
    /// The reason that names `inst`.
    fn blame(&self, inst: Inst) -> Reason {
        Reason::Instruction(inst, self.cx.func.dfg.insts[inst].opcode())
    }

    /// Whether the instruction being lifted is in an inner loop.
    fn in_inner(&self) -> bool {
        self.open.count_ones() > 1
    }

    /// Runs `f` one branch or loop deeper.
    fn nested<T>(&mut self, f: impl FnOnce(&mut Self) -> Result<T, Reason>) -> Result<T, Reason> {
        if self.nesting == MAX_NESTING {
            return Err(Reason::TooLarge);
        }
        self.nesting += 1;
        let result = f(self);
        self.nesting -= 1;
        result
    }
}
