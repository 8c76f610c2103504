//! Replaces a loop by its iterations, if running it shows that they are few.

use super::nest::{Fate, Step, Stop};
use super::walk::{Move, Rule, Walk};
use crate::form::{Affine, Form, Item, Level, Node, Repeat, Way};
use crate::lift::MAX_INSTRUCTIONS;
use crate::{Reason, Transform};
use cranelift_codegen::ir::types;

/// The most iterations that replace a loop.
pub(crate) const MAX_UNROLLED: u32 = 32;
/// The most items and nodes that they may come to.
const MAX_SIZE: usize = 2 * MAX_INSTRUCTIONS;

pub(super) fn inner(walk: &mut Walk) -> Step<bool> {
    let is_wanted = walk.options.unroll_inner > 0 && walk.nest.is_nest();
    walk.run_if(&mut Unroll::new(walk), |_, _| is_wanted)
}

/// Unrolls the root if the options ask for that, and else notes whether it could.
pub(super) fn root(walk: &mut Walk) -> Step<bool> {
    let Some(Item::Repeat(root)) = walk.nest.body.last().cloned() else {
        return Ok(false);
    };
    let trips = walk.scoped(|walk| trips(walk, &root, MAX_UNROLLED));
    *walk.nest.fate(Level::ROOT) = trips.map_or(Fate::Kept, Fate::Brief);
    if !walk.options.unroll_root {
        return Ok(false);
    }
    let (trips, mut rule) = (trips.ok_or(Reason::NoCountedExit)?, Unroll::new(walk));
    let (copies, ()) = walk.apart(|walk| rule.unroll(walk, &root, trips).map(drop))?;
    walk.nest.body.pop();
    walk.nest.body.extend(copies);
    Ok(true)
}

/// The condition of `item`, if it can be what ends `r` in the normal course of things.
fn ending(r: &Repeat, item: &Item) -> Option<(Node, bool)> {
    match *item {
        Item::Exit {
            cond,
            when,
            way: Way::Break,
            ..
        } => Some((cond, when)),
        Item::Exit {
            cond,
            when,
            way: Way::Edge(..),
            ..
        } if r.level == Level::ROOT => Some((cond, when)),
        _ => None,
    }
}

fn iteration(walk: &mut Walk, r: &Repeat, t: u32) -> Move {
    let t = walk.nest.form.exprs.constant(types::I64, t.into());
    Move::At(r.level, Affine::invariant(t))
}

/// Whether `cond` compares two values that are a constant apart, and so may fold once they meet.
fn is_closing(form: &mut Form, cond: Node) -> bool {
    let sides = form.affine_comparison(cond, true);
    sides.is_some_and(|(_, a, b)| a.distance(&form.exprs, &b).is_some())
}

/// How often the header of `r` runs, if constants alone show that to be at most `most`.
fn trips(walk: &mut Walk, r: &Repeat, most: u32) -> Option<u32> {
    let mut state = Vec::from_iter(r.phis.iter().map(|phi| (phi, walk.node(&mut (), phi.init))));
    (1..=most).find_map(|trips| {
        state.retain(|&(_, value)| walk.nest.form.as_const(value).is_some());
        let how = iteration(walk, r, trips - 1);
        walk.copying(how, |walk| {
            state
                .iter()
                .for_each(|&(phi, value)| walk.bind(phi.node, value));
            let mut may_end = false;
            for (cond, when) in r.body.iter().filter_map(|item| ending(r, item)) {
                let cond = walk.node(&mut (), cond);
                match walk.nest.form.as_const(cond) {
                    Some(c) if (c != 0) == when => return Some(Some(trips)),
                    known => may_end |= known.is_some() || is_closing(&mut walk.nest.form, cond),
                }
            }
            if !may_end {
                return Some(None);
            }
            state
                .iter_mut()
                .for_each(|(phi, value)| *value = walk.node(&mut (), phi.next));
            None
        })
    })?
}

struct Unroll {
    /// How many nodes the form may come to, less the items that have been copied.
    room: usize,
}

impl Rule for Unroll {
    fn item(&mut self, walk: &mut Walk, item: &Item) -> Step {
        let is_copy = walk.place.is_copy;
        self.room = self.room.saturating_sub(is_copy.into());
        match item {
            _ if is_copy && walk.nest.form.len() > self.room => Err(Reason::TooLarge.into()),
            Item::Repeat(r) if r.level != Level::ROOT => {
                let before = (walk.out.len(), walk.nest.fates, walk.nest.transforms);
                let trips =
                    trips(walk, r, walk.options.unroll_inner).ok_or(Reason::IrregularNest.into());
                match trips.and_then(|trips| self.unroll(walk, r, trips)) {
                    Ok(values) => {
                        r.results
                            .iter()
                            .zip(values)
                            .for_each(|(&result, value)| walk.bind(result, value));
                        walk.changed = true;
                        Ok(())
                    }
                    Err(Stop::Declined(Reason::IrregularNest | Reason::TooLarge)) if !is_copy => {
                        walk.out.truncate(before.0);
                        (walk.nest.fates, walk.nest.transforms) = (before.1, before.2);
                        walk.item(self, item)
                    }
                    Err(stop) => Err(stop),
                }
            }
            _ => {
                let before = walk.out.len();
                walk.item(self, item)?;
                match walk.out[before..].last() {
                    Some(Item::Exit {
                        way: Way::Break, ..
                    }) if is_copy => Err(Reason::IrregularNest.into()),
                    _ => Ok(()),
                }
            }
        }
    }
}

impl Unroll {
    fn new(walk: &Walk) -> Unroll {
        Unroll {
            room: walk.nest.form.len() + MAX_SIZE,
        }
    }

    /// Adds the iterations of `r`, and gives what its break passes. The root ends in its exit.
    fn unroll(&mut self, walk: &mut Walk, r: &Repeat, trips: u32) -> Step<Vec<Node>> {
        let mut state: Vec<Node> = walk.nodes(self, r.phis.iter().map(|phi| phi.init));
        for t in 0..trips {
            let how = iteration(walk, r, t);
            let has_ended = walk.copying(how, |walk| -> Step<bool> {
                r.phis
                    .iter()
                    .zip(&state)
                    .for_each(|(phi, &value)| walk.bind(phi.node, value));
                for item in &r.body {
                    let is_taken = ending(r, item).is_some_and(|(cond, when)| {
                        let cond = walk.node(self, cond);
                        walk.nest
                            .form
                            .as_const(cond)
                            .is_some_and(|c| (c != 0) == when)
                    });
                    if let (
                        Item::Exit {
                            way: Way::Break,
                            args,
                            ..
                        },
                        true,
                    ) = (item, is_taken)
                    {
                        state = walk.nodes(self, args.iter().copied());
                    } else {
                        self.item(walk, item)?;
                    }
                    if is_taken {
                        return Ok(true);
                    }
                }
                state = walk.nodes(self, r.phis.iter().map(|phi| phi.next));
                Ok(false)
            })?;
            if has_ended {
                walk.nest.transforms.insert(Transform::FullUnroll);
                let fate = walk.nest.fate(r.level);
                // The copies of a triangular nest run this loop for different counts.
                if !matches!(*fate, Fate::Unrolled(more) if more > t) {
                    *fate = Fate::Unrolled(t + 1);
                }
                return Ok(state);
            }
        }
        Err(Reason::IrregularNest.into())
    }
}
