//! Replaces the phis that move by an invariant with affines.

use super::nest::Step;
use super::walk::{Rule, Walk};
use crate::form::{Form, Item, Level, Node, NodeSet, Phi, Repeat, Why, each_item, is_word};
use cranelift_codegen::ir::condcodes::IntCC;

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    walk.run_if(&mut Recurrences, |nest, item| {
        matches!(item, Item::Repeat(r) if r.phis.iter().any(|phi| may_be_solved(&nest.form, phi, r)))
    })
}

struct Recurrences;

impl Rule for Recurrences {
    fn item(&mut self, walk: &mut Walk, item: &Item) -> Step {
        let Item::Repeat(r) = item else {
            return walk.item(self, item);
        };
        let solve = |walk: &mut Walk, rule: &mut Self, inits: &[Node], level| {
            solve(walk, rule, r, inits, level)
        };
        let r = walk.repeat(self, r, solve)?;
        walk.push(Item::Repeat(r));
        Ok(())
    }
}

/// Whether `phi` keeps its value, or gets its next from no item of `r`. An invariant load counts:
/// the guard tests what comes before that without its value.
fn may_be_solved(form: &Form, phi: &Phi, r: &Repeat) -> bool {
    if phi.next == phi.node || phi.next == phi.init {
        return true;
    }
    let (mut is_pure, mut sources) = (is_word(form.ty(phi.node)), NodeSet::default());
    if is_pure {
        form.reach(phi.next, &mut sources, &mut |_| {});
        each_item(&r.body, &mut |item| {
            item.each_result(&mut |result| is_pure &= !sources.contains(result))
        });
        form.exprs.meter.spend(r.body.len() / 4);
    }
    is_pure
}

/// For each phi of `r`, what it is at `level` if that needs no phi. They start with `inits`.
pub(super) fn solve(
    walk: &mut Walk,
    rule: &mut impl Rule,
    r: &Repeat,
    inits: &[Node],
    level: Level,
) -> Vec<Option<Node>> {
    let (phis, mut solved) = (&r.phis, vec![None; r.phis.len()]);
    let is_candidate = |&i: &usize| may_be_solved(&walk.nest.form, &phis[i], r);
    let candidates = Vec::from_iter((0..phis.len()).filter(is_candidate));
    // A phi may follow from one that comes after it, which only the first round shows.
    let mut end = phis.len();
    for _ in 0..2 {
        for &i in candidates.iter().filter(|&&i| i < end) {
            if solved[i].is_some() {
                continue;
            }
            let form = &mut walk.nest.form;
            let unknown = form.result(form.ty(inits[i]), 0);
            form.exprs.meter.spend(phis.len() / 4);
            let next = walk.scoped(|walk| {
                for (phi, &value) in phis.iter().zip(&solved) {
                    value
                        .into_iter()
                        .for_each(|value| walk.bind(phi.node, value));
                }
                walk.bind(phis[i].node, unknown);
                walk.node(rule, phis[i].next)
            });
            solved[i] = recurrence(walk, level, unknown, inits[i], next);
            walk.changed |= solved[i].is_some();
        }
        end = solved.iter().rposition(Option::is_some).unwrap_or(0);
    }
    solved
}

/// The affine that starts at `init` and goes from `unknown` to `next` in each iteration.
fn recurrence(
    walk: &mut Walk,
    level: Level,
    unknown: Node,
    init: Node,
    next: Node,
) -> Option<Node> {
    let form = &mut walk.nest.form;
    if next == unknown || next == init {
        return Some(init);
    }
    let (start, now, later) = (
        form.affine(init)?,
        form.affine(unknown)?,
        form.affine(next)?,
    );
    if !form.uses(next, unknown) {
        // The previous iteration's value of an affine is affine, once the first is peeled.
        let previous = later.shift(&mut form.exprs, level, -1);
        if previous.first(level) != start {
            let first = form.invariant(previous.base);
            (level == Level::ROOT && walk.peel(1)).then_some(())?;
            let agrees = walk.nest.form.compare(IntCC::Equal, init, first);
            walk.nest.proof.guard.test(agrees, true);
            walk.assume(Why::Start);
        }
        return Some(walk.nest.form.node(previous));
    }
    let step = later.sub(&mut form.exprs, &now);
    let step_node = form.node(step.clone());
    (step.is_invariant() && !form.uses(step_node, unknown)).then_some(())?;
    let recurrence = start.with_stride(&mut form.exprs, level, step.base);
    Some(form.node(recurrence))
}
