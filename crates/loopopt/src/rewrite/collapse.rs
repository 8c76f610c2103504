//! Makes one loop of two that together walk memory without a gap.
//!
//! ```text
//! for i in 0..m { for j in 0..n { a[i*n + j] += 1 } }    =>    for k in 0..m*n { a[k] += 1 }
//! ```
//!
//! The order of the iterations stays, so no dependence can object.

use super::nest::{Nest, Step};
use super::walk::Walk;
use crate::Transform;
use crate::form::{Def, Form, Item, Level, Loop, NodeSet, Phi, Renumbering};
use crate::guard::{Guard, MAX_COUNT};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types;

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    let Nest {
        form, body, proof, ..
    } = &mut *walk.nest;
    let renumbering = collapse(form, body, &mut proof.guard);
    super::renumber(walk, Transform::Collapse, renumbering)
}

/// Collapses innermost loops of `items` into their parents. Their nodes still name the old levels.
fn collapse(form: &mut Form, items: &mut [Item], guard: &mut Guard) -> Renumbering {
    let mut renumbering = Renumbering::new();
    for item in items {
        let merged = if let Item::Loop(l) = item {
            merge(form, l, guard)
        } else {
            None
        };
        match merged {
            Some([outer, inner]) => renumbering.extend([(outer, None), (inner, Some(outer))]),
            None => item
                .children_mut()
                .iter_mut()
                .for_each(|child| renumbering.extend(collapse(form, child, guard))),
        }
    }
    renumbering
}

/// Replaces `outer` by one loop over all iterations of its only item, and gives the two levels.
fn merge(form: &mut Form, outer: &mut Loop, guard: &mut Guard) -> Option<[Level; 2]> {
    let [Item::Loop(inner)] = &outer.body[..] else {
        return None;
    };
    let counts = [form.affine(outer.count)?, form.affine(inner.count)?];
    let regular = outer.runs && inner.runs && counts.iter().all(|count| count.is_invariant());
    (regular
        && !inner
            .body
            .iter()
            .any(|item| item.any(&|item| matches!(item, Item::Loop(_) | Item::Exit { .. })))
        && outer.phis.len() == inner.phis.len())
    .then_some(())?;
    // Each value has to pass straight from the end of one row to the start of the next.
    let through = |phi: &Phi| {
        let around = outer
            .phis
            .iter()
            .find(|around| around.node == phi.init && around.next == phi.last)?;
        Some(Phi {
            init: around.init,
            last: around.last,
            ..*phi
        })
    };
    let phis: Vec<Phi> = inner.phis.iter().map(through).collect::<Option<_>>()?;
    let (mut nodes, mut seen) = (form.inputs(&inner.body), NodeSet::default());
    phis.iter()
        .for_each(|phi| form.reach(phi.next, &mut seen, &mut |node| nodes.push(node)));
    let mut trial = guard.clone();
    for node in nodes {
        (!outer.phis.iter().any(|phi| phi.node == node)).then_some(())?;
        let Def::Affine(a) = form.def(node).clone() else {
            continue;
        };
        let x = &mut form.exprs;
        let zero = x.constant(x.ty(a.base), 0);
        let (row, step) = (
            a.stride(outer.level).unwrap_or(zero),
            a.stride(inner.level).unwrap_or(zero),
        );
        let length = x.trunc(counts[1].base, x.ty(step));
        let walked = x.mul(step, length);
        if walked != row {
            // A 32-bit length may have been extended in two ways.
            (x.ty(row) == types::I64 && x.trunc(walked, types::I32) == x.trunc(row, types::I32))
                .then_some(())?;
            let (walked, row) = (form.invariant(walked), form.invariant(row));
            let same = form.compare(IntCC::Equal, walked, row);
            (form.as_const(same) != Some(0)).then(|| trial.test(same, true))?;
        }
    }
    let count = trial.product(form, counts[0].base, &counts[1])?;
    trial
        .fit(form, count.base)
        .filter(|range| range.hi <= 4 * i128::from(MAX_COUNT))?;
    *guard = trial;
    let levels = [outer.level, inner.level];
    *outer = Loop {
        count: form.node(count),
        phis,
        body: inner.body.clone(),
        ..*outer
    };
    Some(levels)
}
