//! A nest on its way through the passes, and the choices that make one version of it.

use super::Flatten;
use super::poll::Deciders;
use crate::form::{Access, Form, Item, Level, Node, any_item};
use crate::guard::Guard;
use crate::lift::{Inputs, Lifted, MAX_LEVELS};
use crate::memory::{Apart, Proof};
use crate::{Reason, Transform, Transforms};
use cranelift_codegen::ir::Inst;

/// Which version of a nest the passes make.
#[derive(Clone, Default)]
pub(crate) struct Options {
    /// Invariant loads that have to stay in the loop.
    pub pinned: Vec<Inst>,
    /// The guard tests no overlap for a load that it would hoist.
    pub skips_overlap: bool,
    /// Inner loops of at most this many iterations are replaced by them.
    pub unroll_inner: u32,
    /// The root is replaced by its iterations.
    pub unroll_root: bool,
    /// Iterations may have run already, so nothing is known of the header's parameters.
    pub resumed: bool,
    /// Run at most this many iterations and assume nothing of their branches.
    pub peel: Option<i64>,
    /// Leave checks and the extensions of indices in the loop, so that the guard has little to do.
    pub keeps_checks: bool,
    /// The branch that gets two versions goes its second way.
    pub is_second: bool,
    pub flatten: Flatten,
}

/// What the passes have assumed of branches.
#[derive(Clone, Copy, Default)]
pub(crate) struct Splits {
    /// How many iterations have to run first.
    pub peel: i64,
    /// The condition whose other outcome deserves a version too.
    pub second: Option<Node>,
    /// That condition changes during the loop.
    pub in_sequence: bool,
    /// One iteration between its two ranges belongs to neither.
    pub has_gap: bool,
    /// An inner loop has a branch that a fast loop of its own could split its range at.
    pub is_wanted_inside: bool,
}

/// What has become of the iterations of one lifted loop.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Fate {
    #[default]
    Kept,
    /// It would run so many, which are few enough to unroll.
    Brief(u32),
    /// So many of them stand in its place.
    Unrolled(u32),
    /// Each is now so many.
    Rerolled(u32),
}

#[derive(Clone)]
pub(crate) struct Nest {
    pub form: Form,
    /// Once the root has a count: its loop and the exits after it, the last of which is always taken.
    pub body: Vec<Item>,
    pub proof: Proof,
    pub inputs: Inputs,
    /// What the root's parameters hold when the original first comes to the loop, where that is known.
    pub(super) entries: Vec<Option<Node>>,
    /// The parameters of the root's header on any iteration.
    pub state: Vec<Node>,
    /// The loads that are taken to give one value throughout.
    pub invariants: Vec<(Node, Access)>,
    pub transforms: Transforms,
    pub splits: Splits,
    pub fates: [Fate; MAX_LEVELS],
    /// The fast loop stops early as a matter of course, so the original has to come back to it.
    pub reenters: bool,
    /// One of the root's own exits bounds the count.
    pub counted: bool,
    /// The guard can fail on inputs where inner loops have much work to do.
    pub fragile: bool,
    /// Stand-ins for values that a rerolled loop does not compute any more.
    pub(super) lost: Vec<Node>,
    pub(super) deciders: Deciders,
    /// The passes that have yet to run, one bit each.
    pub(super) pending: u32,
}

impl Nest {
    pub(super) fn new(lifted: &Lifted, options: &Options) -> Nest {
        let (mut form, mut root) = (lifted.form.clone(), lifted.root.clone());
        form.exprs.meter.spend(form.len() / 2);
        if !options.resumed {
            for (phi, entry) in root.phis.iter_mut().zip(&lifted.entries) {
                phi.init = entry.unwrap_or(phi.init);
            }
        }
        Nest {
            proof: Proof {
                guard: Guard::new(&mut form),
                apart: Apart::default(),
            },
            form,
            body: vec![Item::Repeat(root)],
            inputs: lifted.inputs.clone(),
            entries: lifted.entries.clone(),
            state: Vec::new(),
            invariants: Vec::new(),
            transforms: Transforms::default(),
            splits: Splits::default(),
            fates: Default::default(),
            reenters: false,
            counted: true,
            fragile: false,
            lost: Vec::new(),
            deciders: Deciders::default(),
            pending: super::INITIAL,
        }
    }

    /// Whether a loop is inside the root.
    pub fn is_nest(&self) -> bool {
        let is_inner = |item: &Item| match item {
            Item::Repeat(r) => r.level != Level::ROOT,
            Item::Loop(l) => l.level != Level::ROOT,
            _ => false,
        };
        any_item(&self.body, is_inner)
    }

    pub(super) fn fate(&mut self, level: Level) -> &mut Fate {
        &mut self.fates[usize::from(level.0)]
    }

    /// Notes that one iteration of the original's loop of `level` is now `copies` of them.
    pub(super) fn rerolled(&mut self, level: Level, copies: i64) {
        let before = match *self.fate(level) {
            Fate::Rerolled(before) => before,
            _ => 1,
        };
        *self.fate(level) = Fate::Rerolled(before * copies as u32);
        self.transforms.insert(Transform::Reroll);
    }
}

/// Why the passes have stopped.
pub(super) enum Stop {
    Declined(Reason),
    /// An assumption has turned out to be wrong, and the options no longer make it.
    Again,
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Stop {
        Stop::Declined(reason)
    }
}

pub(super) type Step<T = ()> = Result<T, Stop>;
