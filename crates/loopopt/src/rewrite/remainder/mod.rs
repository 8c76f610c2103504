//! Makes one loop of an unrolled inner loop, its remainder and the tests around them.
//!
//! ```text
//! if n >= 4 { do { B(i); B(i + 1); B(i + 2); B(i + 3); i += 4 } while i != n & -4 }
//! if n & 3 != 0 { do { B(i); i += 1 } while --left != 0 }
//!     =>    for i in 0..n { B(i) }
//! ```
//!
//! The code is copied once for each [`Case`]: whole passes only, both, and a remainder only. In a
//! case the tests fold, and what is left has to be the iterations from 0 to `n` of the one `B`
//! that the first case gave. All that a case assumes is assumed for every position that
//! its code can have, so no case has to be told from another at run time.

mod assumptions;
mod case;
mod copy;
mod fusion;
mod pattern;

use super::nest::{Nest, Step};
use super::walk::{Rule, Walk};
use crate::form::{Affine, Item, Loop, Node, Phi, Why};
use crate::rewrite::reroll::{Equality, multiple};
use crate::{Reason, Transform};
use assumptions::Assumptions;
use case::{COUNT_BITS, Case, SPLIT};
use copy::CaseCopy;
use fusion::{Fusion, Segment};
use pattern::Pattern;

const IRREGULAR: Reason = Reason::IrregularNest;

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    let is_allowed = walk.cx.config.allows(Transform::Nest) && !walk.options.unroll_root;
    walk.run_if(&mut Remainder, |_, item| {
        is_allowed && matches!(item, Item::If { .. }) && item.has_loop()
    })
}

struct Remainder;

impl Rule for Remainder {
    fn items(&mut self, walk: &mut Walk, mut items: &[Item]) -> Step {
        while let Some(item) = items.first() {
            let pattern = walk.apart(|walk| Ok(walk.pattern(items)))?.1;
            let taken = pattern.as_ref().map_or(1, |pattern| pattern.items);
            match pattern {
                Some(pattern) => fuse(walk, &pattern, &items[..taken])?,
                None => walk.item(self, item)?,
            }
            items = &items[taken..];
        }
        Ok(())
    }
}

/// What one case leaves.
struct Outcome {
    state: Vec<Node>,
    /// What stands for the results of the items.
    outputs: Vec<Node>,
}

fn fuse(walk: &mut Walk, pattern: &Pattern, items: &[Item]) -> Step {
    // A lone copy that is all there is has a constant index, which hides what it is a copy of.
    let least = 1 + i64::from(pattern.copies == 2 && pattern.count.is_invariant());
    let count = fused_count(walk, &pattern.count, least).ok_or(IRREGULAR)?;
    let (mut fusion, mut outcomes, mut results, mut level) =
        (Fusion::default(), Vec::new(), Vec::new(), None);
    let own = items.iter().filter(|item| !walk.nest.form.is_hoisted(item));
    own.for_each(|item| item.each_result(&mut |result| results.push(result)));
    let mut assumptions = Assumptions::new(&count, pattern, items);
    for parts in [[true, false], [true, true], [false, true]] {
        if !parts[0] && least > 1 {
            continue;
        }
        let case = Case::new(
            &mut walk.nest.form,
            &count,
            pattern.copies,
            pattern.is_prologue,
            parts,
        );
        fusion.segments = segments(walk.nest, pattern, &case);
        let phis = fusion.rolled.iter().flat_map(|(rolled, _)| &rolled.phis);
        fusion.state = phis.map(|phi| phi.init).collect();
        let mut copy = CaseCopy::new(case, fusion.segments.clone(), level);
        let (mut items, outputs) = copy.of(walk, items, &results)?;
        assumptions.take(walk, &copy, &mut items)?;
        covers(walk.nest, &mut fusion, &copy.loops, items).ok_or(IRREGULAR)?;
        outcomes.push(Outcome {
            state: std::mem::take(&mut fusion.state),
            outputs,
        });
        level = copy.level;
    }
    let (rolled, mut equality) = fusion.rolled.ok_or(IRREGULAR)?;
    for (i, result) in results.into_iter().enumerate() {
        let output = output(walk, &rolled.phis, &mut equality, &outcomes, i);
        walk.bind(result, output);
    }
    let Nest {
        form, transforms, ..
    } = &mut *walk.nest;
    let fused = Item::Loop(Loop {
        level: rolled.level,
        count: form.node(count.clone()),
        width: 1,
        after: None,
        runs: true,
        phis: rolled.phis,
        body: rolled.body,
    });
    let inputs = form.inputs(std::slice::from_ref(&fused));
    if inputs.iter().any(|&n| form.varies(n) & SPLIT.bit() != 0) {
        return Err(IRREGULAR.into());
    }
    transforms.insert(Transform::Nest);
    walk.nest.rerolled(rolled.level, pattern.copies);
    walk.push(fused);
    // The guard has to see that the loop's stores may come before these.
    for (result, access) in assumptions.loaded {
        walk.push(Item::Load { result, access });
    }
    walk.changed = true;
    Ok(())
}

/// The `i64` count, which is assumed to be from `least` to below 2^`COUNT_BITS` at this point.
fn fused_count(walk: &mut Walk, narrow: &Affine, least: i64) -> Option<Affine> {
    let count = walk
        .nest
        .proof
        .guard
        .widen(&mut walk.nest.form, narrow, false)?;
    let is_tested = least == 1 && walk.is_known_nonzero(&count);
    let Nest {
        form,
        proof,
        fragile,
        ..
    } = &mut *walk.nest;
    let above = count.offset(&mut form.exprs, if is_tested { 0 } else { -least });
    let below = count.subtracted_from(&mut form.exprs, (1 << COUNT_BITS) - 1);
    proof.guard.require(form, above);
    proof.guard.require(form, below);
    *fragile |= !count.is_invariant();
    walk.assume(Why::Count);
    Some(count)
}

/// What `case` has to run, last first.
fn segments(Nest { form, .. }: &mut Nest, pattern: &Pattern, case: &Case) -> Vec<Segment> {
    let mut order = [(&case.whole, pattern.copies), (&case.rest, 1)];
    if pattern.is_prologue {
        order.reverse();
    }
    let starts = [multiple(form, SPLIT, 0), order[0].0.value(form)];
    let segments = order.into_iter().zip(starts).rev();
    let segments = segments.map(|((length, copies), start)| Segment {
        start,
        length: length.clone(),
        copies,
    });
    segments.filter(|s| s.length.range.hi > 0).collect()
}

/// Proves that `items` run all the segments of `fusion`. Their `loops` have been counted for these.
fn covers(
    Nest { form, .. }: &mut Nest,
    fusion: &mut Fusion,
    loops: &[Segment],
    items: Vec<Item>,
) -> Option<()> {
    let (mut straight, mut loops) = (Vec::new(), loops.iter());
    for item in items {
        let Item::Loop(l) = item else {
            straight.push(item);
            continue;
        };
        fusion.lone_copy(form, &mut straight)?;
        let (segment, counted) = fusion.segments.pop().zip(loops.next())?;
        (segment.copies == counted.copies).then_some(())?;
        fusion.passes(form, &segment, &l)?;
    }
    fusion
        .lone_copy(form, &mut straight)
        .filter(|()| fusion.segments.is_empty())
}

/// Output `i` as a value that the fused loop leaves, or as one that all cases agree on.
fn output(
    walk: &mut Walk,
    phis: &[Phi],
    equality: &mut Equality,
    cases: &[Outcome],
    i: usize,
) -> Node {
    let (form, node) = (&mut walk.nest.form, cases[0].outputs[i]);
    if form.varies(node) & SPLIT.bit() == 0 && cases.iter().all(|c| c.outputs[i] == node) {
        return node;
    }
    let is_state = |&j: &usize| {
        cases
            .iter()
            .all(|case| equality.holds(form, case.state[j], case.outputs[i]))
    };
    match (0..phis.len()).find(is_state) {
        Some(j) => phis[j].last,
        None => lost(walk, node),
    }
}

/// A stand-in for a value like `node` that the fused loop does not compute. The nest is declined
/// if it turns out to be needed.
fn lost(walk: &mut Walk, node: Node) -> Node {
    let lost = walk.result(node);
    walk.nest.lost.push(lost);
    lost
}
