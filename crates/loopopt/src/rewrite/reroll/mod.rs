//! Turns a body that its producer unrolled back into one iteration.
//!
//! ```text
//! for i in 0..n { s += a[2i + 1] + a[2i] }    =>    for i in 0..2n { s += a[i] }
//! ```
//!
//! [`guess`] proposes the iteration, and may be wrong. [`Rolled::covers`] is the proof: it runs the
//! proposal once for each copy, and finds each of its accesses and results in the body. The copies
//! have source locations of their own, so a body that can still trap or leave stays as it is.

mod equal;
mod guess;
mod rebuild;
mod verify;

pub(crate) use equal::Equality;
pub(crate) use rebuild::Rebuild;
pub(crate) use verify::Rolled;

use super::nest::{Nest, Step};
use super::walk::Walk;
use crate::form::{Affine, Form, Item, Level, Loop};
use crate::memory::Proof;
use cranelift_codegen::ir::{Opcode, types};

/// The most copies in one body.
pub(crate) const MAX_COPIES: i64 = 8;
/// The most ways to carry a loop's phis that are tried.
const MAX_ATTEMPTS: usize = 16;

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    let Nest {
        form,
        body,
        proof: Proof { guard, .. },
        ..
    } = &mut *walk.nest;
    let mut done = Vec::new();
    each_innermost(body, &mut |l| {
        let mut equality = Equality::new(form);
        let mut counts = (2..=MAX_COPIES).rev();
        let Some((copies, rolled)) =
            counts.find_map(|copies| Some((copies, roll(form, &mut equality, l, copies)?)))
        else {
            return;
        };
        l.count = match l.level {
            Level::ROOT => guard.subdivide(form, copies),
            _ => form.binary_imm(Opcode::Imul, l.count, copies),
        };
        (l.phis, l.body) = (rolled.phis, rolled.body);
        done.push((l.level, copies));
    });
    for &(level, copies) in &done {
        walk.nest.rerolled(level, copies);
    }
    Ok(!done.is_empty())
}

fn each_innermost(items: &mut [Item], f: &mut impl FnMut(&mut Loop)) {
    for item in items {
        match item {
            Item::Loop(l) if !l.body.iter().any(Item::has_loop) => f(l),
            _ => item
                .children_mut()
                .iter_mut()
                .for_each(|child| each_innermost(child, f)),
        }
    }
}

/// The iteration of which the innermost loop `l` runs `copies` in each pass.
pub(crate) fn roll(
    form: &mut Form,
    equality: &mut Equality,
    l: &Loop,
    copies: i64,
) -> Option<Rolled> {
    if l.body.iter().any(|item| item.any(&Item::is_barrier)) {
        return None;
    }
    let guess = guess::guess(form, l, copies)?;
    let first = multiple(form, l.level, copies);
    let mut guesses = choices(&guess.nexts);
    guesses.find_map(|nexts| {
        let rolled = guess.with(form, l, &nexts, copies)?;
        let is_right = rolled.repeats(form, equality, &first, copies, &l.phis, &l.body);
        is_right.then_some(rolled)
    })
}

/// `factor` times the iteration number of `level`.
pub(crate) fn multiple(form: &mut Form, level: Level, factor: i64) -> Affine {
    let [zero, stride] = [0, factor].map(|c| form.exprs.constant(types::I64, c));
    Affine::invariant(zero).with_stride(&mut form.exprs, level, stride)
}

/// The first few ways to pick one of each list.
pub(crate) fn choices<T: Copy>(lists: &[Vec<T>]) -> impl Iterator<Item = Vec<T>> {
    let ways = lists
        .iter()
        .fold(1, |ways: usize, list| ways.saturating_mul(list.len()));
    (0..ways.min(MAX_ATTEMPTS)).map(move |mut way| {
        let pick = |list: &Vec<T>| {
            let picked = list[way % list.len()];
            way /= list.len();
            picked
        };
        lists.iter().map(pick).collect()
    })
}
