//! Gives loops their counts, in place of the exits that compare affines.
//!
//! An inner loop's count is exact, and what it leaves follows from that. The root runs as many
//! iterations as the guard finds that none of those exits is taken in.

use super::nest::{Nest, Step};
use super::walk::{Move, Rule, Walk};
use crate::form::{
    Affine, Claim, Def, Form, Item, Level, Levels, Node, Op, Phi, Repeat, Way, Why, each_own,
};
use crate::guard::MAX_COUNT;
use crate::{Reason, Transform};
use cranelift_codegen::ir::{Opcode, types};
use rustc_hash::FxHashMap;

pub(super) fn inner(walk: &mut Walk) -> Step<bool> {
    let is_allowed = walk.cx.config.allows(Transform::Nest);
    walk.run_if(&mut Count, |_, item| {
        is_allowed && matches!(item, Item::Repeat(r) if r.level != Level::ROOT)
    })
}

/// An exit that has been taken out of its loop.
pub(super) struct Ending {
    pub cond: Node,
    pub when: bool,
    pub way: Way,
    pub args: Vec<Node>,
    /// Where it stood in the body.
    pub at: usize,
    /// Nothing follows it, so the iteration that takes it is a whole one.
    pub is_last: bool,
}

impl Ending {
    /// The item of `r` at `at`, if that is an exit whose condition varies.
    fn at(form: &Form, r: &Repeat, at: usize) -> Option<Ending> {
        let Item::Exit {
            cond,
            when,
            way,
            ref args,
        } = r.body[at]
        else {
            return None;
        };
        let is_empty = |items: &[Item]| items.iter().all(|item| matches!(item, Item::Assume(..)));
        // A body of arithmetic alone has no order, but its exit shows which values it was meant for.
        let passes_phi = || r.phis.iter().any(|phi| args.contains(&phi.node));
        let is_first = || {
            r.body[..at]
                .iter()
                .all(|item| matches!(item, Item::Assume(..)) || form.is_hoisted(item))
        };
        let is_last = is_empty(&r.body[at + 1..]) && !(is_first() && passes_phi());
        (form.varies(cond) != 0).then(|| Ending {
            cond,
            when,
            way,
            args: args.clone(),
            at,
            is_last,
        })
    }

    /// The only break of `r`, if every iteration gets to it.
    pub fn only_break(form: &Form, r: &Repeat) -> Option<Ending> {
        let (is_break, mut breaks) = (
            |item: &Item| {
                matches!(
                    item,
                    Item::Exit {
                        way: Way::Break,
                        ..
                    }
                )
            },
            0,
        );
        each_own(&r.body, &mut |item| breaks += usize::from(is_break(item)));
        Ending::at(
            form,
            r,
            r.body.iter().position(is_break).filter(|_| breaks == 1)?,
        )
    }
}

struct Count;

impl Rule for Count {
    fn item(&mut self, walk: &mut Walk, item: &Item) -> Step {
        let Item::Repeat(r) = item else {
            return walk.item(self, item);
        };
        let mut r = walk.repeat(self, r, |_, _, _, _| Vec::new())?;
        let Some((end, count, runs)) = exact_count(walk, &mut r) else {
            walk.nest.proof.guard.rollback(0);
            walk.push(Item::Repeat(r));
            return Ok(());
        };
        walk.changed = true;
        walk.nest.transforms.insert(Transform::Nest);
        walk.nest.fragile |= !count.is_invariant();
        let (results, count_node) = (
            std::mem::take(&mut r.results),
            walk.nest.form.node(count.clone()),
        );
        let values = if end.exit.is_last {
            let mut lasts = Lasts::new(&mut r, &count, walk.place.open);
            let values = lasts.all(&mut walk.nest.form, &end.exit.args)?;
            walk.push(Item::Loop(r.counted(count_node, runs)));
            values
        } else {
            walk.push(Item::Loop(r.clone().counted(count_node, runs)));
            walk.copying(Move::At(r.level, count), |walk| finish(walk, &r, &end))?
        };
        results
            .into_iter()
            .zip(values)
            .for_each(|(result, value)| walk.bind(result, value));
        Ok(())
    }
}

/// The break of a loop that has a count.
struct Break {
    exit: Ending,
    /// Its margin is a distance that has to reach zero exactly.
    by_equality: bool,
}

/// Replaces the break of the inner loop `r` by what its count assumes. Gives that count, and
/// whether it is at least one.
fn exact_count(walk: &mut Walk, r: &mut Repeat) -> Option<(Break, Affine, bool)> {
    let Nest { form, proof, .. } = &mut *walk.nest;
    let (exit, guard) = (Ending::only_break(form, r)?, &mut proof.guard);
    // A pointer that starts where no affine says would be affine in a fast loop of its own.
    let steps = |phi: &Phi| {
        form.args_of(phi.next, Opcode::Iadd)
            .is_some_and(|[a, step]| a == phi.node && form.as_const(step).is_some())
    };
    let is_copied_loop = !exit.is_last && r.body[..exit.at].iter().any(Item::has_loop);
    (!r.phis.iter().any(steps) && !is_copied_loop).then_some(())?;
    let (margin, by_equality) = guard.margin_of(form, exit.cond, !exit.when)?;
    let fall = -margin
        .const_stride(&form.exprs, r.level)
        .filter(|&step| step < 0)?;
    let first = margin.first(r.level);
    let mut count = Affine::invariant(guard.passes(form, first.base, fall)?);
    for &(level, stride) in &first.strides {
        (form.exprs.constant_term(stride) % fall == 0).then_some(())?;
        let stride = guard.divide_terms(form, stride, fall)?;
        count = count.with_stride(&mut form.exprs, level, stride);
    }
    if by_equality && fall > 1 {
        let (covered, distance) = (
            form.exprs.scale(count.base, fall),
            form.exprs.offset(first.base, 1),
        );
        let missed = form.exprs.sub(covered, distance);
        guard.test(form.invariant(missed), false);
    }
    let count = count.offset(&mut form.exprs, exit.is_last.into());
    // The least margin on the first test: below it, the formula for the count is wrong.
    let least = match exit.is_last {
        false if count.is_invariant() => 0,
        true if fall == 1 && walk.is_known_nonzero(&count) => -2,
        _ => -fall,
    };
    let Nest { form, proof, .. } = &mut *walk.nest;
    for spare in [
        first.offset(&mut form.exprs, -least),
        count.subtracted_from(&mut form.exprs, MAX_COUNT),
    ] {
        proof.guard.require(form, spare);
    }
    let entered = (!exit.is_last).then_some(Item::Assume(Claim::Entered(margin.base), Why::Count));
    r.body.splice(
        exit.at..=exit.at,
        proof.guard.take_assumptions(Why::Count).chain(entered),
    );
    let runs = exit.is_last || least == 0;
    Some((Break { exit, by_equality }, count, runs))
}

/// Adds the part of the last iteration of `r` that comes before its break, and gives what that passes.
fn finish(walk: &mut Walk, r: &Repeat, Break { exit, by_equality }: &Break) -> Step<Vec<Node>> {
    r.phis.iter().for_each(|phi| walk.bind(phi.node, phi.last));
    ().items(walk, &r.body[..exit.at])?;
    let cond = walk.node(&mut (), exit.cond);
    let Nest { form, proof, .. } = &mut *walk.nest;
    // The count is exact if the counter has not wrapped on its way to this last test, which then
    // fails. An equality fails even if it has.
    match form.as_const(cond) {
        Some(c) if (c != 0) != exit.when => return Err(Reason::IrregularNest.into()),
        Some(_) => {}
        None if *by_equality => {}
        // An invariant comparison that was extended is an affine, and has no margin.
        None if form.comparison(cond).is_none() && form.varies(cond) == 0 => {
            proof.guard.test(cond, exit.when)
        }
        None => {
            let (margin, _) = proof
                .guard
                .margin_of(form, cond, exit.when)
                .ok_or(Reason::IrregularNest)?;
            proof.guard.require(form, margin);
        }
    }
    walk.assume(Why::Count);
    Ok(walk.nodes(&mut (), exit.args.iter().copied()))
}

/// Replaces the root's counted exits by assumptions, and adds the exits that follow its loop.
pub(super) fn root(walk: &mut Walk) -> Step<bool> {
    let Nest {
        form,
        proof,
        body,
        state,
        ..
    } = &mut *walk.nest;
    let is_uncounted = |item: &Item| item.any(&|item| matches!(item, Item::Repeat(_)));
    if body
        .iter()
        .flat_map(Item::children)
        .flatten()
        .any(is_uncounted)
    {
        return Err(Reason::IrregularNest.into());
    }
    let Some(Item::Repeat(mut r)) = body.pop_if(|item| matches!(item, Item::Repeat(_))) else {
        return Ok(false);
    };
    let (guard, mut last) = (&mut proof.guard, None);
    let mut margins = Vec::new();
    for at in 0..r.body.len() {
        if let Some(exit) =
            Ending::at(form, &r, at).filter(|exit| matches!(exit.way, Way::Edge(..)))
            && let Some((margin, _)) = guard.margin_of(form, exit.cond, !exit.when)
        {
            // The fast loop also runs the iteration on which the last of its items is taken.
            guard.require_exit(margin.shift(&mut form.exprs, r.level, -i64::from(exit.is_last)));
            margins.push((at, Vec::from_iter(guard.take_assumptions(Why::Count))));
            last = exit.is_last.then_some(exit);
        }
    }
    for (at, assumptions) in margins.into_iter().rev() {
        r.body.splice(at..=at, assumptions);
    }
    *state = std::mem::take(&mut r.params);
    let (count, mut after) = (guard.count(form), Vec::new());
    let after_count = |&param: &Node| match r.phis.iter().find(|phi| phi.node == param) {
        Some(phi) => phi.last,
        None => form.map_affine(param, |x, a| a.at(x, r.level, &count)),
    };
    let finals = state.iter().map(after_count).collect();
    if let Some(Ending {
        cond,
        when,
        way,
        args,
        ..
    }) = last
    {
        let mut lasts = Lasts::new(&mut r, &count, Level::ROOT.bit());
        after.push(Item::Exit {
            cond: lasts.of(form, cond)?,
            when,
            way,
            args: lasts.all(form, &args)?,
        });
    }
    after.push(Item::Exit {
        cond: form.int(types::I8, 1),
        when: true,
        way: Way::Resume,
        args: finals,
    });
    body.push(Item::Loop(r.counted(guard.count, true)));
    body.extend(after);
    Ok(true)
}

/// What the nodes of a loop were on its last iteration, for use after it.
struct Lasts<'a> {
    r: &'a mut Repeat,
    count: &'a Affine,
    /// The levels around the loop.
    outside: Levels,
    known: FxHashMap<Node, Node>,
}

impl<'a> Lasts<'a> {
    fn new(r: &'a mut Repeat, count: &'a Affine, outside: Levels) -> Lasts<'a> {
        let known = r
            .phis
            .iter()
            .rev()
            .map(|phi| (phi.next, phi.last))
            .collect();
        Lasts {
            r,
            count,
            outside,
            known,
        }
    }

    fn all<T: FromIterator<Node>>(&mut self, form: &mut Form, nodes: &[Node]) -> Result<T, Reason> {
        nodes.iter().map(|&node| self.of(form, node)).collect()
    }

    fn of(&mut self, form: &mut Form, node: Node) -> Result<Node, Reason> {
        let (ty, level) = (form.ty(node), self.r.level);
        if form.varies(node) & level.bit() == 0 {
            return Ok(node);
        } else if let Some(&last) = self.known.get(&node) {
            return Ok(last);
        }
        let last = match form.def(node).clone() {
            Def::Affine(_) => {
                form.map_affine(node, |x, a| a.shift(x, level, -1).at(x, level, self.count))
            }
            Def::Op(op) => {
                let args = self.all(form, &op.args)?;
                form.op(Op { args, ..op }, ty)
            }
            _ => {
                let init = form.constant(ty, 0).ok_or(Reason::Type(ty))?;
                let [own, last] =
                    [form.varies(node), self.outside].map(|varies| form.result(ty, varies));
                self.r.phis.push(Phi {
                    node: own,
                    init,
                    next: node,
                    last,
                });
                last
            }
        };
        self.known.insert(node, last);
        Ok(last)
    }
}
