//! How a walk rebuilds each kind of item.

use super::{Move, Rule, Walk};
use crate::Reason;
use crate::budget::charge;
use crate::form::{
    Access, Affine, Claim, Item, Level, Loop, MAX_CHAIN, Merge, Node, Op, Phi, Repeat,
};
use crate::rewrite::nest::{Nest, Step};

impl Walk<'_, '_> {
    /// Adds `item`, with `rule` applied to all that is in it.
    pub fn item(&mut self, rule: &mut impl Rule, item: &Item) -> Step {
        charge(&self.nest.form.exprs.meter, 1)?;
        if self.nest.form.depth() > MAX_CHAIN {
            return Err(Reason::TooLarge.into());
        }
        let rebuilt = match *item {
            Item::Load { .. } if self.nest.form.is_hoisted(item) => item.clone(),
            Item::Load { result, ref access } => {
                let id = if self.place.is_copy {
                    Access::COPY
                } else {
                    access.id
                };
                let access = Access {
                    id,
                    ..self.access(rule, access)
                };
                Item::Load {
                    result: self.define(result),
                    access,
                }
            }
            Item::Store { value, ref access } => Item::Store {
                access: self.access(rule, access),
                value: self.node(rule, value),
            },
            Item::Trap {
                ref op,
                result,
                inst,
            } => {
                let op = Op {
                    args: self.nodes(rule, op.args.iter().copied()),
                    ..*op
                };
                if let Some((result, quotient)) = result.zip(self.nest.form.safe_division(&op)) {
                    self.bind(result, quotient);
                    return Ok(());
                }
                Item::Trap {
                    op,
                    result: result.map(|result| self.define(result)),
                    inst,
                }
            }
            Item::Exit {
                cond,
                when,
                way,
                ref args,
            } => {
                let cond = self.node(rule, cond);
                let cond = self.nest.form.condition(cond);
                if self
                    .nest
                    .form
                    .as_const(cond)
                    .is_some_and(|c| (c != 0) != when)
                {
                    return Ok(());
                }
                Item::Exit {
                    cond,
                    when,
                    way,
                    args: self.nodes(rule, args.iter().copied()),
                }
            }
            Item::If { .. } => return self.branch(rule, item),
            Item::Repeat(ref r) => Item::Repeat(self.repeat(rule, r, |_, _, _, _| Vec::new())?),
            // Its copies would share a level.
            Item::Loop(_) if self.place.is_copy => return Err(Reason::IrregularNest.into()),
            Item::Loop(ref l) => {
                let inits: Vec<_> = self.nodes(rule, l.phis.iter().map(|phi| phi.init));
                let Repeat { phis, body, .. } =
                    self.body(rule, l.level, (&l.phis, &inits, &[]), &l.body, &[])?;
                Item::Loop(Loop { phis, body, ..*l })
            }
            Item::Assume(Claim::NotNegative(ref value), why) => {
                Item::Assume(Claim::NotNegative(self.exactly(value)?), why)
            }
            Item::Assume(..) => item.clone(),
        };
        self.push(rebuilt);
        Ok(())
    }

    /// `value` in the copy that is being made, over the integers.
    fn exactly(&mut self, value: &Affine) -> Result<Affine, Reason> {
        let Nest { form, proof, .. } = &mut *self.nest;
        let moved = self
            .moves
            .iter()
            .try_fold(value.clone(), |a, how| match *how {
                Move::At(level, ref t) => {
                    let count = t.offset(&mut form.exprs, 1);
                    proof.guard.at_last(form, &a, level, &count)
                }
                Move::Rename(old, new) => Some(a.renumbered(&vec![(old, Some(new))])),
            });
        moved.ok_or(Reason::TooLarge)
    }

    fn branch(&mut self, rule: &mut impl Rule, item: &Item) -> Step {
        let &Item::If {
            cond,
            ref arms,
            ref merges,
            site,
        } = item
        else {
            unreachable!("{item:?} is a branch")
        };
        let rebuilt = self.node(rule, cond);
        let rebuilt = self.nest.form.condition(rebuilt);
        let cond = rule.branch(self, rebuilt, arms);
        self.changed |= cond != rebuilt;
        if let Some(arm) = self.nest.form.as_const(cond).map(|c| usize::from(c == 0)) {
            if let Some(site) = site.filter(|_| !self.place.is_copy) {
                self.nest.form.set_bias(site, (1 - arm) as f32);
            }
            rule.items(self, &arms[arm])?;
            for merge in merges {
                let value = self.node(rule, merge.values[arm]);
                self.bind(merge.result, value);
            }
            return Ok(());
        }
        let mut arm = |i: usize| {
            self.enclosing.push((cond, i == 0));
            let built = self.list(|walk| {
                rule.items(walk, &arms[i])?;
                Ok(walk.nodes::<Vec<_>>(rule, merges.iter().map(|merge| merge.values[i])))
            });
            self.enclosing.pop();
            built
        };
        let ((first, a), (second, b), mut kept) = (arm(0)?, arm(1)?, Vec::new());
        for (merge, (a, b)) in merges.iter().zip(a.into_iter().zip(b)) {
            // Both arms have made the assumptions that it needs, and one of them stays.
            match a == b {
                true => self.bind(merge.result, a),
                false => kept.push(Merge {
                    result: self.define(merge.result),
                    values: [a, b],
                }),
            }
        }
        self.push(Item::If {
            cond,
            arms: [first, second],
            merges: kept,
            site,
        });
        Ok(())
    }

    /// Rebuilds `r`. `solve` gets the first values of its phis and its level, and may give what
    /// stands for some of them.
    pub fn repeat<R: Rule>(
        &mut self,
        rule: &mut R,
        r: &Repeat,
        solve: impl FnOnce(&mut Self, &mut R, &[Node], Level) -> Vec<Option<Node>>,
    ) -> Step<Repeat> {
        let level = match self.moves.last() {
            Some(&Move::Rename(old, new)) if old == r.level => new,
            _ => r.level,
        };
        let inits: Vec<_> = self.nodes(rule, r.phis.iter().map(|phi| phi.init));
        let solved = solve(self, rule, &inits, level);
        let rebuilt = self.body(rule, level, (&r.phis, &inits, &solved), &r.body, &r.params)?;
        let results = r
            .results
            .iter()
            .map(|&result| self.define(result))
            .collect();
        Ok(Repeat { results, ..rebuilt })
    }

    /// Rebuilds a loop's `body`, the phis that are not `solved`, and `params`.
    fn body(
        &mut self,
        rule: &mut impl Rule,
        level: Level,
        (phis, inits, solved): (&[Phi], &[Node], &[Option<Node>]),
        body: &[Item],
        params: &[Node],
    ) -> Step<Repeat> {
        let (outside, mut kept) = (self.place.open, Vec::new());
        let solution = |i: usize| solved.get(i).copied().flatten();
        for (i, phi) in phis
            .iter()
            .enumerate()
            .filter(|&(i, _)| solution(i).is_none())
        {
            let last = if self.place.is_copy {
                self.result(phi.last)
            } else {
                phi.last
            };
            kept.push(Phi {
                init: inits[i],
                last,
                ..*phi
            });
        }
        self.place.open |= level.bit();
        let built = self.list(|walk| {
            for (i, phi) in phis.iter().enumerate() {
                solution(i)
                    .into_iter()
                    .for_each(|value| walk.bind(phi.node, value));
            }
            kept.iter_mut()
                .for_each(|phi| phi.node = walk.define(phi.node));
            let params = walk.nodes(rule, params.iter().copied());
            rule.items(walk, body)?;
            kept.iter_mut()
                .for_each(|phi| phi.next = walk.node(rule, phi.next));
            Ok((kept, params))
        });
        self.place.open = outside;
        let (body, (phis, params)) = built?;
        Ok(Repeat {
            level,
            phis,
            body,
            params,
            results: Vec::new(),
        })
    }
}
