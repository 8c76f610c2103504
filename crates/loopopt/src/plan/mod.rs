//! Decides which fast loops go ahead of a loop. A plan is plain data; nothing here edits the function.

mod cost;
mod draft;
mod schedule;
mod version;

pub(crate) use cost::{load_runs, overflow};

use crate::form::{Form, Item, Node};
use crate::lift::{Context, Options, Splits};
use crate::{Outcome, Reason, Shape, Transform, Transforms};
use clif_scev::Loop;
use cranelift_codegen::ir::{Block, Value};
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
    /// The original runs its first few iterations before it tries the fast loops.
    pub waits: bool,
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

/// The fast loops for the nest at `root`, in the order in which they run.
pub(crate) fn plan(cx: &mut Context, root: Loop) -> Result<Vec<Version>, Reason> {
    let unrolls = cx.config.allows(Transform::FullUnroll);
    let options = Options {
        unroll_inner: match (unrolls, cx.guess.is_marginal) {
            (false, _) => 0,
            (true, true) => ALWAYS_UNROLLED,
            (true, false) => MAX_UNROLLED_INNER,
        },
        ..Options::default()
    };
    // The analysis is dear, so it is asked for a count only once something suggests a small one.
    let mut loops = (!cx.guess.is_brief).then(|| looping(cx, root, &options));
    let may_be_brief = loops.as_ref().is_none_or(|loops| {
        let is_brief = |version: &Version| version.most <= MAX_UNROLLED_ROOT as i64;
        cx.guess.is_hot
            && loops
                .as_ref()
                .map_or(true, |versions| versions.iter().all(is_brief))
    });
    let unrolled = (unrolls && may_be_brief)
        .then(|| unrolled(cx, root, &options))
        .flatten();
    let mut loops = || loops.take().unwrap_or_else(|| looping(cx, root, &options));
    let Some((trips, unrolled)) = unrolled else {
        return loops();
    };
    // A loop has its set-up to pay for.
    let is_faster = |versions: &Vec<Version>| {
        let mut totals = versions.iter().map(|version| version.cycles * trips as f32);
        totals.all(|cycles| cycles + 3.0 < unrolled.cycles)
    };
    let loops = (trips > ALWAYS_UNROLLED).then(loops).and_then(Result::ok);
    Ok(loops.filter(is_faster).unwrap_or_else(|| vec![unrolled]))
}

/// The count of `root` and a version with all its iterations, if they are few.
fn unrolled(cx: &mut Context, root: Loop, options: &Options) -> Option<(u64, Version)> {
    let trips = cx
        .constant_trips(root)
        .filter(|&trips| trips <= MAX_UNROLLED_ROOT)?;
    let options = Options {
        unroll_root: true,
        ..options.clone()
    };
    Some((
        trips,
        version(cx, root, &options, Role::Unrolled).ok()?.version,
    ))
}

/// The main version, with inner loops of a constant count unrolled if that is faster.
fn main_version(cx: &mut Context, root: Loop, options: Options) -> Result<Planned, Reason> {
    cx.unrolled = 0;
    let main = version(cx, root, &options, Role::Main);
    if cx.unrolled <= if main.is_ok() { ALWAYS_UNROLLED } else { 0 } {
        return main;
    }
    let unroll_inner = if cx.unrolled > ALWAYS_UNROLLED {
        ALWAYS_UNROLLED
    } else {
        0
    };
    match (
        main,
        version(
            cx,
            root,
            &Options {
                unroll_inner,
                ..options
            },
            Role::Main,
        ),
    ) {
        (Ok(main), Ok(rolled)) if rolled.version.cycles < main.version.cycles => Ok(rolled),
        (Err(_), Ok(rolled)) => Ok(rolled),
        (main, _) => main,
    }
}

/// A version that runs the next few iterations as they are, once.
fn peeled(
    cx: &mut Context,
    root: Loop,
    options: &Options,
    most: i64,
    role: Role,
) -> Result<Version, Reason> {
    let options = Options {
        peel: Some(most),
        splits: Splits::default(),
        ..options.clone()
    };
    Ok(Version {
        reenters: false,
        ..version(cx, root, &options, role)?.version
    })
}

/// The fast loops that keep `root` a loop.
fn looping(cx: &mut Context, root: Loop, options: &Options) -> Result<Vec<Version>, Reason> {
    // A search that another loop repeats mostly ends at once, and then no guard is worth its cost.
    let waits =
        cx.guess.searches && cx.loops.parent(root).is_some() && cx.loops.children(root).is_empty();
    let options = Options {
        resumed: waits,
        ..options.clone()
    };
    let mut versions = sequence(cx, root, options)?;
    versions
        .iter_mut()
        .for_each(|version| version.waits = waits);
    Ok(versions)
}

/// The main version, with those that have to run before it and those that are worth running after.
fn sequence(cx: &mut Context, root: Loop, first: Options) -> Result<Vec<Version>, Reason> {
    let resumed = first.resumed;
    let mut main = main_version(cx, root, first)?;
    let fresh = Options {
        resumed,
        ..main.options.clone()
    };
    let reenters = main.version.reenters;
    let mut versions = Vec::new();
    // If the original comes back to the fast loops, it can run the first iterations itself.
    if main.options.splits.peel > 0 && !reenters {
        versions.push(peeled(
            cx,
            root,
            &fresh,
            main.options.splits.peel,
            Role::Peel,
        )?);
    } else if let Some(load) = main.alignment.filter(|_| !reenters) {
        versions.push(peeled(cx, root, &fresh, 15, Role::Align(load))?);
        main = version(
            cx,
            root,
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
        stops,
        wants_plain,
        leaves_little,
        ..
    } = main;
    let most = first.most;
    versions.push(first);
    let follows = |cx: &mut Context, options: &Options, role| {
        version(cx, root, options, role)
            .ok()
            .map(|next| next.version)
            .filter(|next| reenters || !next.reenters)
    };
    let second = options.splits.second();
    if second.is_some() || stops && cx.config.allows(Transform::Version) {
        let has_gap = options.splits.has_gap || stops;
        let options = Options {
            resumed: true,
            splits: second.unwrap_or_else(|| options.splits.clone()),
            ..options
        };
        if let Some(second) = follows(cx, &options, Role::Second) {
            versions.extend(
                (has_gap && !reenters)
                    .then(|| peeled(cx, root, &options, 1, Role::Peel).ok())
                    .flatten(),
            );
            versions.push(second);
        }
    } else if !reenters && !cx.guess.is_marginal && cx.loops.children(root).is_empty() {
        // The original would run often where arrays overlap, and for the short counts of a nest.
        let may_be_short =
            cx.loops.parent(root).is_some() && !options.resumed && most > MAX_UNROLLED_ROOT as i64;
        if wants_plain || may_be_short {
            let (role, at) = if wants_plain {
                (Role::Plain, versions.len())
            } else {
                (Role::Short, 0)
            };
            let plain = |keeps_checks: bool| {
                // If it runs only in the main loop's stead, the two have the same bounds.
                let instead = wants_plain && leaves_little && !keeps_checks;
                let options = Options {
                    keeps_checks,
                    resumed: if instead {
                        options.resumed
                    } else {
                        wants_plain
                    },
                    ..options.clone()
                };
                let plain = follows(cx, &options, role)?;
                versions.last_mut()?.skips_others = instead;
                Some(plain)
            };
            let plain = [false, true].into_iter().find_map(plain);
            versions.splice(at..at, plain);
        }
    }
    Ok(versions)
}
