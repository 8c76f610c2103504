//! Decides which fast loops go ahead of a loop. A plan is plain data; nothing here edits the function.

mod cost;
mod schedule;
mod version;

use crate::form::{Form, Item, Node};
use crate::lift::{Context, Options};
use crate::{Reason, Shape, Transform, Transforms};
use clif_scev::Loop;
use cranelift_codegen::ir::Value;
use version::{Planned, Role, version};

/// A loop of at most this many iterations may be replaced by them.
const MAX_UNROLLED_ROOT: u64 = 32;
/// The same for a loop inside a nest.
const MAX_UNROLLED_INNER: u64 = 16;
/// An inner loop this short is unrolled without a look at the alternative.
const ALWAYS_UNROLLED: u64 = 4;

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
    /// What it leaves goes straight to the original, so the versions after it start afresh.
    pub skips_others: bool,
    /// The guard may fail while the inner loops have work to do, so they want their own.
    pub fragile: bool,
    /// The estimate for one iteration of the root, or for all if they are unrolled.
    cycles: f32,
    /// About how many instructions it adds.
    pub size: usize,
}

/// The fast loops for the nest at `root`, in the order in which they run.
pub(crate) fn plan(cx: &mut Context, root: Loop) -> Result<Vec<Version>, Reason> {
    let unrolls = cx.config.allows(Transform::FullUnroll);
    let trips = cx
        .constant_trips(root)
        .filter(|&trips| unrolls && trips <= MAX_UNROLLED_ROOT);
    let options = Options {
        unroll_inner: if unrolls { MAX_UNROLLED_INNER } else { 0 },
        ..Options::default()
    };
    let unrolled = trips.and_then(|_| {
        version(
            cx,
            root,
            &Options {
                unroll_root: true,
                ..options.clone()
            },
            Role::Unrolled,
        )
        .ok()
    });
    let Some((trips, unrolled)) = trips.zip(unrolled) else {
        return looping(cx, root, options);
    };
    let looping = (trips > ALWAYS_UNROLLED)
        .then(|| looping(cx, root, options).ok())
        .flatten();
    // A loop has its set-up to pay for.
    let faster = |versions: &Vec<Version>| {
        versions
            .iter()
            .all(|v| v.cycles * trips as f32 + 3.0 < unrolled.version.cycles)
    };
    Ok(looping
        .filter(faster)
        .unwrap_or_else(|| vec![unrolled.version]))
}

/// The fast loops that keep `root` a loop.
fn looping(cx: &mut Context, root: Loop, mut options: Options) -> Result<Vec<Version>, Reason> {
    cx.unrolled = 0;
    let mut main = version(cx, root, &options, Role::Main);
    let unrolled = cx.unrolled;
    if unrolled > if main.is_ok() { ALWAYS_UNROLLED } else { 0 } {
        let rolled = Options {
            unroll_inner: if unrolled > ALWAYS_UNROLLED {
                ALWAYS_UNROLLED
            } else {
                0
            },
            ..options.clone()
        };
        match (version(cx, root, &rolled, Role::Main), &main) {
            (Ok(other), Ok(main)) if other.version.cycles >= main.version.cycles => {}
            (Ok(other), _) => (main, options) = (Ok(other), rolled),
            (Err(_), _) => {}
        }
    }
    let mut main = main?;
    let mut versions = Vec::new();
    // A plan that does not start where the loop does was only a trial.
    if main.splits.peel > 0 || main.alignment.is_some() || main.version.reenters {
        if !main.version.reenters {
            let (peel, role) = main
                .alignment
                .filter(|_| main.splits.peel <= 0)
                .map_or((main.splits.peel, Role::Peel), |load| {
                    (15, Role::Align(load))
                });
            let first = version(
                cx,
                root,
                &Options {
                    peel: Some(peel),
                    ..options.clone()
                },
                role,
            )?
            .version;
            versions.push(Version {
                reenters: false,
                ..first
            });
        }
        (options.resumed, options.splits) = (true, main.splits);
        main = version(cx, root, &options, Role::Main)?;
    }
    let reenters = main.version.reenters;
    if reenters && !versions.is_empty() {
        return Err(Reason::Poll);
    }
    versions.push(main.version);
    if let Some(splits) = main.splits.second() {
        let options = Options {
            resumed: options.resumed || splits.in_sequence,
            splits,
            ..options
        };
        let second = version(cx, root, &options, Role::Second).ok();
        let second = second.filter(|second| {
            (options.resumed || second.splits.peel <= 0) && (reenters || !second.version.reenters)
        });
        versions.extend(second.map(|second| second.version));
    } else if main.stops && !reenters {
        let options = Options {
            resumed: true,
            splits: main.splits.clone(),
            ..options
        };
        let one = version(
            cx,
            root,
            &Options {
                peel: Some(1),
                ..options.clone()
            },
            Role::Peel,
        );
        let rest = one.and_then(|one| {
            Ok([
                one.version,
                version(cx, root, &options, Role::Second)?.version,
            ])
        });
        versions.extend(
            rest.into_iter()
                .filter(|rest| rest.iter().all(|version| !version.reenters))
                .flatten(),
        );
    } else if !reenters
        && cx.loops.children(root).is_empty()
        && (main.tests_overlap
            || cx.loops.parent(root).is_some()
                && !options.resumed
                && cx
                    .constant_trips(root)
                    .is_none_or(|trips| trips > MAX_UNROLLED_ROOT))
    {
        // Here the original would run often: where arrays overlap, or for short counts.
        let (role, at) = if main.tests_overlap {
            (Role::Plain, versions.len())
        } else {
            (Role::Short, 0)
        };
        let options = Options {
            resumed: role == Role::Plain,
            splits: main.splits,
            ..options
        };
        let attempts = [false, true].into_iter().map(|keeps_checks| Options {
            keeps_checks,
            ..options.clone()
        });
        let mut plain = attempts.filter_map(|options| version(cx, root, &options, role).ok());
        let sound = |plain: &Planned| {
            !plain.version.reenters && (options.resumed || plain.splits.peel <= 0)
        };
        versions.splice(at..at, plain.find(sound).map(|plain| plain.version));
    }
    Ok(versions)
}
