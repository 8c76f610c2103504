//! Decides which fast loops go ahead of a loop. A plan is plain data; nothing here edits the function.

mod cost;
mod schedule;
mod version;

pub(crate) use cost::{load_runs, overflow};

use crate::context::Context;
use crate::form::{Form, Item, Node};
use crate::lift::{Lifted, MAX_LEVELS, lift};
use crate::rewrite::{Fate, MAX_UNROLLED, Options};
use crate::{Outcome, Reason, Shape, Stage, Transform, Transforms};
use clif_scev::Loop;
use cranelift_codegen::ir::{Block, Value};
use std::fmt::Display;
use version::{Planned, Role};

/// A loop inside a nest is replaced by its iterations if it has at most this many.
const MAX_UNROLLED_INNER: u32 = 16;
/// A loop this short is unrolled without a look at the alternative.
const ALWAYS_UNROLLED: u32 = 4;

/// One guarded fast loop.
pub(crate) struct Version {
    pub form: Form,
    /// The guard, then the loops, then the exits. The last exit is always taken.
    pub items: Vec<Item>,
    /// How many of `items` are the guard.
    pub guard: usize,
    /// Nodes that the function has computed before the loop.
    pub known: Vec<(Node, Value)>,
    pub transforms: Transforms,
    pub levels: Vec<Shape>,
    pub declined: Vec<(Transform, Reason)>,
    /// The original comes back to the fast loops after each of its iterations.
    pub reenters: bool,
    /// The original runs its first few iterations before it tries the fast loops.
    pub has_head_start: bool,
    /// What it leaves goes straight to the original, so the versions after it start afresh.
    pub skips_others: bool,
    /// The guard may fail while the inner loops have work to do, so they want their own.
    pub fragile: bool,
    /// The most iterations of the root that it runs.
    most: i64,
    /// The estimate for one iteration of the root, or for all if they are unrolled.
    cycles: f32,
    /// About how many instructions it adds.
    pub size: usize,
}

impl Version {
    /// What there is to say of it, once it stands at `block`.
    pub fn outcomes(self, block: Block) -> impl Iterator<Item = Outcome> {
        let Version {
            transforms,
            levels,
            declined,
            ..
        } = self;
        let missed = declined
            .into_iter()
            .filter(move |missed| !transforms.contains(missed.0));
        let missed = missed.map(|(transform, reason)| Outcome::Declined { transform, reason });
        std::iter::once(Outcome::Applied {
            transforms,
            block,
            levels,
        })
        .chain(missed)
    }
}

/// Makes the versions of one lifted nest.
struct Planner<'p, 'a> {
    cx: &'p mut Context<'a>,
    lifted: &'p Lifted,
    /// What became of each loop in the latest version, whether or not that succeeded.
    fates: [Fate; MAX_LEVELS],
}

/// The fast loops for the nest at `root`, in the order in which they run.
pub(crate) fn plan(cx: &mut Context, root: Loop) -> Result<Vec<Version>, Reason> {
    let lifted = &lift(cx, root)?;
    let text = &std::fmt::from_fn(|f| {
        lifted
            .form
            .display(&[Item::Repeat(lifted.root.clone())])
            .fmt(f)
    });
    (cx.show)(
        "lift",
        Stage::Form {
            header: cx.loops.header(root),
            text,
        },
    );
    let options = Options {
        unroll_inner: if cx.estimate.pays_for_more() {
            MAX_UNROLLED_INNER
        } else {
            ALWAYS_UNROLLED
        },
        ..Options::default()
    };
    let mut planner = Planner {
        cx,
        lifted,
        fates: Default::default(),
    };
    let has_head_start = planner.cx.estimate.may_end_at_once;
    let main = planner.main_version(Options {
        resumed: has_head_start,
        ..options.clone()
    });
    // A loop has its set-up to pay for, and a cycle for every four nodes of its guard.
    let is_faster = |trips: u32, unrolled: &Version| {
        let cycles = |version: &Version, trips: u32| {
            let guard = cost::size(&version.form, &version.items[..version.guard]);
            version.cycles * trips as f32 + guard as f32 / 4.0
        };
        trips > ALWAYS_UNROLLED
            && main
                .as_ref()
                .is_ok_and(|main| cycles(&main.version, trips) + 3.0 < cycles(unrolled, 1))
    };
    let options = Options {
        unroll_root: true,
        ..options
    };
    if let Fate::Brief(trips) = planner.fates[0]
        && let Ok(unrolled) = planner.version(&options, Role::Unrolled)
        && !is_faster(trips, &unrolled.version)
    {
        return Ok(vec![unrolled.version]);
    }
    let mut versions = planner.sequence(root, main?, has_head_start)?;
    versions
        .iter_mut()
        .for_each(|version| version.has_head_start = has_head_start);
    Ok(versions)
}

impl Planner<'_, '_> {
    /// The main version, with inner loops of a constant count unrolled if that is faster.
    fn main_version(&mut self, options: Options) -> Result<Planned, Reason> {
        let main = self.version(&options, Role::Main);
        let (fates, trips) = (self.fates, |fate| {
            if let Fate::Unrolled(trips) = fate {
                trips
            } else {
                0
            }
        });
        let longest = fates.map(trips).into_iter().fold(0, u32::max);
        if longest <= if main.is_ok() { ALWAYS_UNROLLED } else { 0 } {
            return main;
        }
        let unroll_inner = if longest > ALWAYS_UNROLLED {
            ALWAYS_UNROLLED
        } else {
            0
        };
        let rolled = self.version(
            &Options {
                unroll_inner,
                ..options
            },
            Role::Main,
        );
        self.fates[0] = if let Fate::Brief(_) = fates[0] {
            fates[0]
        } else {
            self.fates[0]
        };
        match (main, rolled) {
            (Ok(main), Ok(rolled)) if rolled.version.cycles < main.version.cycles => Ok(rolled),
            (Err(_), Ok(rolled)) => Ok(rolled),
            (main, _) => main,
        }
    }

    /// A version that runs the next few iterations as they are, once.
    fn peeled(&mut self, options: &Options, most: i64, role: Role) -> Result<Version, Reason> {
        let options = Options {
            peel: Some(most),
            ..options.clone()
        };
        Ok(Version {
            reenters: false,
            ..self.version(&options, role)?.version
        })
    }

    /// A version for after the main one, unless it alone would have the original come back.
    fn follower(&mut self, options: &Options, role: Role, reenters: bool) -> Option<Version> {
        let next = self.version(options, role).ok()?.version;
        (reenters || !next.reenters).then_some(next)
    }

    /// The `main` version, with those that have to run before it and those that are worth running
    /// after. The original has `resumed` before the first, or it has not.
    fn sequence(
        &mut self,
        root: Loop,
        mut main: Planned,
        resumed: bool,
    ) -> Result<Vec<Version>, Reason> {
        let (fresh, reenters) = (
            Options {
                resumed,
                ..main.options.clone()
            },
            main.version.reenters,
        );
        let mut versions = Vec::new();
        // If the original comes back to the fast loops, it can run the first iterations itself.
        if main.splits.peel > 0 && !reenters {
            versions.push(self.peeled(&fresh, main.splits.peel, Role::Peel)?);
        } else if let Some(load) = main.alignment.filter(|_| !reenters) {
            versions.push(self.peeled(&fresh, 15, Role::Align(load))?);
            main = self.version(
                &Options {
                    resumed: true,
                    ..main.options
                },
                Role::Main,
            )?;
            if main.version.reenters {
                return Err(Reason::Poll);
            }
        }
        let Planned {
            version: first,
            options,
            splits,
            stops,
            wants_plain,
            leaves_little,
            ..
        } = main;
        let (most, loops) = (first.most, self.cx.loops);
        versions.push(first);
        if splits.second.is_some() || stops && self.cx.config.allows(Transform::Version) {
            let options = Options {
                resumed: true,
                is_second: true,
                ..options
            };
            if let Some(second) = self.follower(&options, Role::Second, reenters) {
                let has_gap = (splits.has_gap || stops) && !reenters;
                versions.extend(
                    has_gap
                        .then(|| self.peeled(&options, 1, Role::Peel).ok())
                        .flatten(),
                );
                versions.push(second);
            }
        } else if !reenters && self.cx.estimate.pays_for_more() && loops.children(root).is_empty() {
            // The original would run often where arrays overlap, and for the short counts of a nest.
            let may_be_short =
                loops.parent(root).is_some() && !options.resumed && most > MAX_UNROLLED.into();
            let (role, at) = match (wants_plain, may_be_short) {
                (true, _) => (Role::Plain, versions.len()),
                (false, true) => (Role::Short, 0),
                _ => return Ok(versions),
            };
            let plain = [false, true].into_iter().find_map(|keeps_checks| {
                // If it runs only in the main loop's stead, the two have the same bounds.
                let instead = wants_plain && leaves_little && !keeps_checks;
                let resumed = if instead {
                    options.resumed
                } else {
                    wants_plain
                };
                let plain = self.follower(
                    &Options {
                        keeps_checks,
                        resumed,
                        ..options.clone()
                    },
                    role,
                    false,
                )?;
                versions.last_mut()?.skips_others = instead;
                Some(plain)
            });
            versions.splice(at..at, plain);
        }
        Ok(versions)
    }
}
