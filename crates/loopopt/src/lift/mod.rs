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
mod exit;
mod extent;
mod hoist;
mod inclusive;
mod induction;
mod inst;
mod level;
mod memory;
mod outer;
mod paths;
mod poll;
mod remainder;
mod split;

pub(crate) use constants::SlotContents;
pub(crate) use hoist::Pins;
pub(crate) use inst::checked_arithmetic;
pub(crate) use memory::narrow_access;
pub(crate) use paths::{Paths, is_supported};
pub(crate) use split::Splits;

use crate::budget::charge;
use crate::form::{Access, Form, Item, Level, Levels, Node};
use crate::guard::Guard;
use crate::rewrite::reroll::reroll;
use crate::safeguard::Anchors;
use crate::select::{Guess, Selection};
use crate::ssa::Entries;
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
/// The most walks through one nest that end at a store to what was hoisted.
const MAX_ATTEMPTS: usize = 6;
/// The price of setting up a walk.
const ATTEMPT_STEPS: usize = 100;

/// What all the loops of one function are lifted and planned with.
pub(crate) struct Context<'a> {
    pub func: &'a Function,
    pub loops: &'a LoopForest,
    pub entries: &'a Entries,
    pub scev: Scev<'a>,
    pub paths: &'a Paths,
    pub selection: &'a Selection,
    pub slots: SlotContents,
    pub embedder: &'a dyn Embedder,
    pub anchors: &'a Anchors,
    pub target: &'a Target,
    pub config: &'a Config,
    /// What is guessed of the root.
    pub guess: Guess,
    /// The most iterations of an inner loop that a lift has unrolled, whether or not it succeeded.
    pub unrolled: u64,
}

impl Context<'_> {
    /// How often the header of `l` runs, at most, if one of its exits has a constant count.
    pub fn constant_trips(&mut self, l: Loop) -> Option<u64> {
        // The analysis is dear.
        (self.guess.is_hot || self.selection.guess(l).is_brief).then_some(())?;
        self.scev.max_backedges(l)?.checked_add(1)
    }
}

/// How to lift a nest.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub pinned: Pins,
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
    pub has_stores: bool,
    /// The guard loads the length of a memory.
    pub has_lengths: bool,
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
    /// Whether it has inner loops.
    pub fn is_nest(&self) -> bool {
        self.weights.len() > 1
    }

    /// Notes that one pass through the original's loop of `level` is now `copies` iterations.
    fn rerolled(&mut self, level: Level, copies: i64) {
        let weight = &mut self.weights[usize::from(level.0)];
        *weight = weight.div_ceil(copies as u32);
        self.transforms.insert(Transform::Reroll);
    }
}

struct Lifter<'c, 'a> {
    cx: &'c mut Context<'a>,
    options: &'c Options,
    /// The hoisted loads that the walk has found a store to.
    pins: &'c mut Pins,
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

    /// The stores before this point.
    stores: Vec<Access>,
    /// One of them may have changed a hoisted load. Overlap is tested last, so the guard may be
    /// working with a stale value, and can load nothing more.
    tentative: bool,
    /// Conditions that decide whether the loop goes on, other than counted ones and bounds checks.
    deciders: Vec<Node>,
    /// What bounds checks that are invariant, or that stay in the loop, take for an index.
    indices: Vec<Node>,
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

/// Lifts the nest at `root`, and pins the loads that its stores plainly change.
pub(crate) fn lift(cx: &mut Context, root: Loop, options: &mut Options) -> Result<Nest, Reason> {
    for _ in 0..MAX_ATTEMPTS {
        let mut pins = Pins::default();
        let nest = attempt(cx, root, options, &mut pins);
        // Such a loop was chosen for its strided addresses.
        if cx.guess.is_marginal && pins.is_scattered() || !options.pinned.add(pins) {
            return nest;
        }
    }
    Err(Reason::TooLarge)
}

/// One walk through the nest. It stops where it finds more to pin.
fn attempt(
    cx: &mut Context,
    root: Loop,
    options: &Options,
    pins: &mut Pins,
) -> Result<Nest, Reason> {
    charge(&cx.scev.exprs.meter, ATTEMPT_STEPS)?;
    let mut form = Form::default();
    form.exprs.meter = cx.scev.exprs.meter.clone();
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
        has_stores: false,
        has_lengths: false,
        fragile: false,
        has_ranges: false,
        weights: vec![0],
    };
    let mut lifter = Lifter {
        cx,
        options,
        pins,
        root,
        nest,
        values: FxHashMap::with_capacity_and_hasher(100, Default::default()),
        open: Level::ROOT.bit(),
        open_exits: Vec::new(),
        enclosing: Vec::new(),
        certain: true,

        stores: Vec::new(),
        tentative: false,
        deciders: Vec::new(),
        indices: Vec::new(),
        lengths: Vec::new(),
        fusion: None,
        lost: Vec::new(),
        accesses: 0,
        instructions: 0,
        nesting: 0,
    };
    lifter.root_loop()?;
    lifter.nest.has_stores = lifter.has_stored();
    lifter.nest.has_lengths = !lifter.lengths.is_empty();
    if lifter.nest.has_stores {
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
        let nest = &mut lifter.nest;
        for (level, copies) in reroll(&mut nest.form, &mut nest.guard, &mut nest.body) {
            nest.rerolled(level, copies);
        }
    }
    Ok(lifter.nest)
}

impl Lifter<'_, '_> {
    /// The reason that names `inst`.
    fn blame(&self, inst: Inst) -> Reason {
        Reason::Instruction(inst, self.cx.func.dfg.insts[inst].opcode())
    }

    fn has_stored(&self) -> bool {
        !self.stores.is_empty()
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
