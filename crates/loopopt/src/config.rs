//! What the user can switch on and off.

use cranelift_codegen::settings::OptLevel;
use std::fmt;
use std::str::FromStr;

/// One thing that the pass can do to a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Transform {
    /// Turn the variables that loops keep in stack slots into values.
    ForwardSlots,
    /// Replace a value used after a loop by its closed form.
    ExitValues,
    /// Delete a finite loop that has no effects.
    DeleteLoop,
    /// Replace a value by a cheaper equal, and drop checks that earlier ones imply.
    Simplify,
    /// Run a guarded, strength-reduced loop ahead of the original. The transforms below build on it.
    FastLoop,
    /// Turn a small `br_table` into comparisons in the fast loop.
    SplitTables,
    /// Prove checks in the guard, and leave them out of the fast loop.
    RemoveChecks,
    /// Move invariant loads and divisions out of the loop.
    Hoist,
    /// Run several iterations in each pass.
    Unroll,
    /// Replace a loop with a small constant trip count by its iterations.
    FullUnroll,
    /// Give each outcome of a branch its own fast loop: unswitching, range splitting and peeling.
    Version,
    /// Replace division by an invariant with counters or a reciprocal.
    Divide,
    /// Keep memory in registers from one iteration to the next.
    Promote,
    /// Turn a body that its producer unrolled back into one iteration.
    Reroll,
    /// Run one iteration in each lane of a vector.
    Vectorize,
    /// Guard a whole nest once, outside it.
    Nest,
    /// Run several iterations of an outer loop in one inner loop.
    Jam,
    /// Run one iteration of an outer loop in each lane of a vector.
    VectorizeOuter,
    /// Swap two loops of a nest.
    Interchange,
    /// Make one loop of two that together walk memory without a gap.
    Collapse,
}

const NAMES: [(Transform, &str); 20] = [
    (Transform::ForwardSlots, "forward-slots"),
    (Transform::ExitValues, "exit-values"),
    (Transform::DeleteLoop, "delete-loop"),
    (Transform::Simplify, "simplify"),
    (Transform::FastLoop, "fast-loop"),
    (Transform::SplitTables, "split-tables"),
    (Transform::RemoveChecks, "remove-checks"),
    (Transform::Hoist, "hoist"),
    (Transform::Unroll, "unroll"),
    (Transform::FullUnroll, "full-unroll"),
    (Transform::Version, "version"),
    (Transform::Divide, "divide"),
    (Transform::Promote, "promote"),
    (Transform::Reroll, "reroll"),
    (Transform::Vectorize, "vectorize"),
    (Transform::Nest, "nest"),
    (Transform::Jam, "jam"),
    (Transform::VectorizeOuter, "vectorize-outer"),
    (Transform::Interchange, "interchange"),
    (Transform::Collapse, "collapse"),
];

impl Transform {
    /// Every transform.
    pub fn all() -> impl Iterator<Item = Transform> {
        NAMES.iter().map(|&(transform, _)| transform)
    }

    /// The name that remarks print and [`FromStr`] reads.
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }
}

impl fmt::Display for Transform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Transform {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        named("transform", name, &NAMES)
    }
}

/// The error of parsing a [`Transform`] or an [`Effort`]. It prints the names that there are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownName(String);

impl fmt::Display for UnknownName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UnknownName {}

fn named<T: Copy>(kind: &str, name: &str, all: &[(T, &str)]) -> Result<T, UnknownName> {
    let found = all.iter().find(|entry| entry.1 == name);
    found.map(|entry| entry.0).ok_or_else(|| {
        let known = Vec::from_iter(all.iter().map(|entry| entry.1)).join(", ");
        UnknownName(format!("no {kind} is called `{name}`; there are {known}"))
    })
}

/// A set of [`Transform`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Transforms(u32);

impl Transforms {
    /// Whether `transform` is in the set.
    pub fn contains(self, transform: Transform) -> bool {
        self.0 & (1 << transform as u32) != 0
    }

    /// Adds `transform` to the set.
    pub fn insert(&mut self, transform: Transform) {
        self.0 |= 1 << transform as u32;
    }

    /// The members, in the order of [`Transform::all`].
    pub fn iter(self) -> impl Iterator<Item = Transform> {
        Transform::all().filter(move |&t| self.contains(t))
    }
}

impl Extend<Transform> for Transforms {
    fn extend<I: IntoIterator<Item = Transform>>(&mut self, transforms: I) {
        transforms.into_iter().for_each(|t| self.insert(t));
    }
}

impl FromIterator<Transform> for Transforms {
    fn from_iter<I: IntoIterator<Item = Transform>>(transforms: I) -> Self {
        let mut set = Transforms::default();
        set.extend(transforms);
        set
    }
}

/// How much compile time and code size the pass may spend for speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Effort {
    /// The loops of [`Balanced`](Self::Balanced), each with one copy of its body in each step.
    Small,
    /// The loops that are expected to save enough for their size.
    Balanced,
    /// Every loop that can gain, for code that is known to be hot.
    Full,
}

const EFFORTS: [(Effort, &str); 3] = [
    (Effort::Small, "small"),
    (Effort::Balanced, "balanced"),
    (Effort::Full, "full"),
];

impl Effort {
    /// Every level, the cheapest first.
    pub fn all() -> impl Iterator<Item = Effort> {
        EFFORTS.iter().map(|&(effort, _)| effort)
    }

    /// The name that [`FromStr`] reads.
    pub fn name(self) -> &'static str {
        EFFORTS[self as usize].1
    }
}

impl fmt::Display for Effort {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Effort {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        named("level of effort", name, &EFFORTS)
    }
}

/// Options of the pass. Every setting preserves the function's meaning.
///
/// ```
/// use clif_loopopt::{Config, Effort, Transform};
///
/// let config = Config::default().with_effort(Effort::Full).without("unroll".parse()?);
/// assert!(config.allows(Transform::Vectorize) && !config.allows(Transform::Unroll));
/// # Ok::<(), clif_loopopt::UnknownName>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Config {
    /// Transforms that are switched off.
    pub disabled: Transforms,
    /// `None` is [`Effort::Small`] under Cranelift's `opt_level=speed_and_size`, and
    /// [`Effort::Balanced`] otherwise.
    pub effort: Option<Effort>,
    /// Lets the pass change only this many loops of each function: the deepest first, and those of
    /// one depth in the order of control flow. Bisect on it to find the loop behind a problem.
    pub max_loops: Option<u32>,
}

impl Config {
    /// This configuration with `transform` switched off.
    #[must_use]
    pub fn without(mut self, transform: Transform) -> Self {
        self.disabled.insert(transform);
        self
    }

    /// This configuration at `effort`, whatever Cranelift's `opt_level` is.
    #[must_use]
    pub fn with_effort(mut self, effort: Effort) -> Self {
        self.effort = Some(effort);
        self
    }

    /// This configuration with [`max_loops`](Self::max_loops) set.
    #[must_use]
    pub fn with_max_loops(mut self, loops: u32) -> Self {
        self.max_loops = Some(loops);
        self
    }

    pub(crate) fn effort_at(&self, level: OptLevel) -> Effort {
        self.effort.unwrap_or(match level {
            OptLevel::SpeedAndSize => Effort::Small,
            _ => Effort::Balanced,
        })
    }

    /// Whether the pass may use `transform`.
    pub fn allows(&self, transform: Transform) -> bool {
        !self.disabled.contains(transform)
    }
}
