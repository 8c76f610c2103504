//! The passes from form to form, ahead of the schedule.
//!
//! A pass that needs something to hold leaves an assumption where it needs it. `guard` then collects
//! them in the order of the program, which is what makes it safe to load in between.

mod accesses;
mod checks;
mod collapse;
mod constants;
mod convert;
mod count;
mod divide;
mod extent;
mod flatten;
mod guard;
mod hoist;
mod interchange;
mod narrow;
mod nest;
mod poll;
mod promote;
mod recurrences;
mod remainder;
mod reroll;
mod split;
mod unroll;
mod unswitch;
mod walk;
mod widen;

pub(crate) use constants::SlotContents;
pub(crate) use flatten::Flatten;
pub(crate) use nest::{Fate, Nest, Options, Splits};
pub(crate) use unroll::MAX_UNROLLED;

use crate::context::Context;
use crate::form::{Item, MAX_CHAIN, Renumbering};
use crate::lift::Lifted;
use crate::replicate::{Schedule, replicate};
use crate::{Reason, Stage, Transform};
use nest::{Step, Stop};
use walk::Walk;

/// The most times that the passes start over for one version.
const MAX_ATTEMPTS: usize = 6;

/// The passes in their order. Of those that have work to do, the first runs next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Id {
    Constants,
    Hoist,
    Recurrences,
    Remainder,
    Unswitch,
    UnrollInner,
    Split,
    Widen,
    Divide,
    UnrollRoot,
    CountInner,
    Convert,
    CountRoot,
    Checks,
    Accesses,
    Guard,
    Reroll,
    Separate,
    Flatten,
    Narrow,
    Interchange,
    Collapse,
    Promote,
    Forward,
}

struct Pass {
    id: Id,
    name: &'static str,
    /// What switches it off.
    transform: Option<Transform>,
    /// Says whether it has changed the form.
    run: fn(&mut Walk) -> Step<bool>,
    /// It runs again after one of these has made a change.
    follows: &'static [Id],
}

const fn pass(
    id: Id,
    name: &'static str,
    transform: Option<Transform>,
    run: fn(&mut Walk) -> Step<bool>,
    follows: &'static [Id],
) -> Pass {
    Pass {
        id,
        name,
        transform,
        run,
        follows,
    }
}

/// Each comment says why the pass stands where it does.
#[rustfmt::skip]
const PASSES: [Pass; 24] = {
    use Id::*;
    use Transform as T;
    [
        // A known value is better than a hoisted one.
        pass(Constants, "constants", None, constants::run, &[UnrollInner, UnrollRoot]),
        // Bases, bounds and steps have to be invariant before anything is affine.
        pass(Hoist, "hoist", Some(T::Hoist), hoist::run, &[Unswitch, UnrollInner, Split, CountInner]),
        pass(Recurrences, "recurrences", None, recurrences::run, &[Hoist, Unswitch, UnrollInner, Split, Widen, Divide, CountInner]),
        // It needs the tests around a remainder, and indices that have not been widened.
        pass(Remainder, "remainder", Some(T::Reroll), remainder::run, &[]),
        // No assumption should be made for an arm that goes.
        pass(Unswitch, "unswitch", None, unswitch::run, &[Hoist, UnrollInner, Split, Divide, CountInner]),
        // An index that becomes a constant needs no assumption.
        pass(UnrollInner, "full-unroll", Some(T::FullUnroll), unroll::inner, &[Recurrences]),
        pass(Split, "split", Some(T::Version), split::run, &[Hoist, Recurrences, Unswitch, UnrollInner, Widen]),
        pass(Widen, "widen", None, widen::run, &[Constants, Hoist, Recurrences, Unswitch, UnrollInner, Split, Divide, CountInner]),
        // An affine dividend gets the cheaper sequence.
        pass(Divide, "divide", None, divide::run, &[Hoist, Unswitch, UnrollInner, UnrollRoot, CountInner]),
        // The copies share the root's widened indices.
        pass(UnrollRoot, "full-unroll", Some(T::FullUnroll), unroll::root, &[]),
        // A counted loop is no longer unrolled.
        pass(CountInner, "count", None, count::inner, &[Hoist, Recurrences, Unswitch, Widen, Divide]),
        pass(Convert, "convert", None, convert::run, &[]),
        // From here on no node changes until the guard is made.
        pass(CountRoot, "count", None, count::root, &[]),
        // It would take the root's exits for checks.
        pass(Checks, "checks", None, checks::run, &[]),
        // An access after a check that stays is not certain to be made.
        pass(Accesses, "accesses", None, accesses::run, &[]),
        pass(Guard, "guard", None, guard::run, &[]),
        // A body with a check or an assumption has no copies that are alike.
        pass(Reroll, "reroll", Some(T::Reroll), reroll::run, &[]),
        // It needs the root's count, and makes fewer tests of a rerolled body.
        pass(Separate, "separate", None, hoist::separate, &[]),
        // The rest only prepare for lanes and copies.
        pass(Flatten, "flatten", None, flatten::run, &[]),
        pass(Narrow, "narrow", None, narrow::run, &[]),
        pass(Interchange, "interchange", Some(T::Interchange), interchange::run, &[]),
        pass(Collapse, "collapse", Some(T::Collapse), collapse::run, &[]),
        // What it takes out of an inner loop would keep that from moving or merging.
        pass(Promote, "promote", None, promote::run, &[]),
        // These make results copies of other nodes, so what stands on them may fold.
        pass(Forward, "forward", None, forward, &[Flatten, Narrow, Promote]),
    ]
};

/// The passes that run whatever the others do.
const INITIAL: u32 = (1 << Id::Forward as u32) - 1;

/// Gives the version of `lifted` that `options` ask for its guard. An assumption that turns out
/// wrong is struck from `options`. The nest that comes with a reason says how far the passes got.
pub(crate) fn guarded(
    cx: &mut Context,
    lifted: &Lifted,
    options: &mut Options,
) -> (Nest, Result<(), Reason>) {
    options.resumed |= lifted.is_interrupted;
    let mut attempts = 0;
    loop {
        let mut nest = Nest::new(lifted, options);
        attempts += 1;
        match run(cx, &mut nest, options, Id::Separate) {
            Ok(()) => return (nest, Ok(())),
            Err(Stop::Declined(reason)) => return (nest, Err(reason)),
            Err(Stop::Again) if attempts == MAX_ATTEMPTS => return (nest, Err(Reason::TooLarge)),
            Err(Stop::Again) => {}
        }
    }
}

/// Runs the passes that are left on a guarded nest.
pub(crate) fn finish(cx: &mut Context, nest: &mut Nest, flatten: Flatten) -> Result<(), Reason> {
    let options = &mut Options {
        flatten,
        resumed: true,
        ..Options::default()
    };
    match run(cx, nest, options, Id::Forward) {
        Ok(()) if nest.form.depth() <= MAX_CHAIN => Ok(()),
        Err(Stop::Declined(reason)) => Err(reason),
        _ => Err(Reason::TooLarge),
    }
}

fn run(cx: &mut Context, nest: &mut Nest, options: &mut Options, last: Id) -> Step {
    let mut walk = Walk::new(cx, nest, options);
    while let Some(pass) = PASSES[..=last as usize].get(walk.nest.pending.trailing_zeros() as usize)
    {
        walk.nest.pending &= !(1 << pass.id as u32);
        if pass.transform.is_some_and(|t| !walk.cx.config.allows(t)) || !(pass.run)(&mut walk)? {
            continue;
        }
        let Walk {
            cx, nest, options, ..
        } = &mut walk;
        show(cx, nest, pass.name, &nest.body);
        let followers = PASSES
            .iter()
            .filter(|other| other.follows.contains(&pass.id));
        nest.pending = followers.fold(nest.pending, |all, other| all | 1 << other.id as u32);
        // Iterations will have run before this version, so it cannot start where the original does.
        if (nest.splits.peel > 0 || nest.reenters) && !options.resumed && options.peel.is_none() {
            options.resumed = true;
            return Err(Stop::Again);
        }
    }
    Ok(())
}

/// Shows the `items` that the pass called `name` has made of `nest`, and verifies them in a debug build.
pub(crate) fn show(cx: &mut Context, nest: &Nest, name: &str, items: &[Item]) {
    let (header, text) = (cx.loops.header(nest.inputs.root), &nest.form.display(items));
    (cx.show)(name, Stage::Form { header, text });
    if cfg!(debug_assertions)
        && let Err(fault) = nest.form.verify(items, &nest.lost)
    {
        panic!("after {name}, {fault}:\n{text}");
    }
}

/// Builds the body anew under `schedule`, without repeated loads and overwritten stores.
fn rebuild(walk: &mut Walk, schedule: &Schedule) -> Step<bool> {
    let Nest {
        form, proof, body, ..
    } = &mut *walk.nest;
    *body = replicate(form, walk.cx.target, &proof.apart, &[], schedule, body)?;
    Ok(true)
}

/// Builds the body anew if `transform` has given levels new numbers.
fn renumber(walk: &mut Walk, transform: Transform, renumbering: Renumbering) -> Step<bool> {
    if renumbering.is_empty() {
        return Ok(false);
    }
    walk.nest.transforms.insert(transform);
    rebuild(walk, &Schedule::renumbering(renumbering))
}

fn forward(walk: &mut Walk) -> Step<bool> {
    rebuild(walk, &Schedule::default())
}

#[test]
fn the_table_is_in_the_order_of_its_ids() {
    assert!(
        PASSES
            .iter()
            .enumerate()
            .all(|(i, pass)| pass.id as usize == i)
    );
}
