//! Checks the rules that every pass may rely on.

use super::{Def, Form, Item, Level, Levels, Node, NodeSet, Phi, Way};

type Verdict = Result<(), String>;

impl Form {
    /// Says which rule `items` break, if any. A result that varies has to be defined before it is
    /// used, unless it is one of the `given`. An invariant one is defined by the guard.
    pub fn verify(&self, items: &[Item], given: &[Node]) -> Verdict {
        let mut scope = Scope::default();
        scope.defined.extend(given.iter().copied());
        // Whether a build has these checks must not change what the budget allows.
        let left = self.exprs.meter.left();
        let verdict = scope.items(self, items);
        self.exprs.meter.refund(left - self.exprs.meter.left());
        verdict
    }
}

/// What an item may name.
#[derive(Clone, Default)]
struct Scope<'a> {
    defined: NodeSet,
    checked: NodeSet,
    open: Levels,
    /// The results of the loop around it, if a break can end that.
    results: Option<&'a [Node]>,
}

fn ensure(holds: bool, complaint: impl FnOnce() -> String) -> Verdict {
    holds.then_some(()).ok_or_else(complaint)
}

fn same_type(form: &Form, a: Node, b: Node) -> Verdict {
    ensure(form.ty(a) == form.ty(b), || {
        format!("{a} and {b} differ in type")
    })
}

impl<'a> Scope<'a> {
    fn uses(&mut self, form: &Form, node: Node) -> Verdict {
        let mut missing = None;
        form.reach(node, &mut self.checked, &mut |node| {
            let is_at_hand = match form.def(node) {
                Def::Result => form.varies(node) == 0 || self.defined.contains(node),
                Def::Affine(a) => a.levels() & !self.open == 0,
                _ => true,
            };
            missing = missing.or((!is_at_hand).then_some(node));
        });
        missing.map_or(Ok(()), |node| {
            Err(format!("{node} is used where it has no value"))
        })
    }

    fn items(&mut self, form: &Form, items: &'a [Item]) -> Verdict {
        for item in items {
            self.item(form, item)?;
            item.each_result(&mut |result| _ = self.defined.insert(result));
        }
        Ok(())
    }

    fn item(&mut self, form: &Form, item: &'a Item) -> Verdict {
        match *item {
            Item::If {
                cond,
                ref arms,
                ref merges,
                ..
            } => {
                self.uses(form, cond)?;
                return arms.iter().enumerate().try_for_each(|(i, arm)| {
                    let mut inside = self.clone();
                    inside.items(form, arm)?;
                    merges.iter().try_for_each(|merge| {
                        inside.uses(form, merge.values[i])?;
                        same_type(form, merge.result, merge.values[i])
                    })
                });
            }
            Item::Repeat(ref r) => {
                return self.body(form, r.level, &r.phis, &r.body, Some(&r.results));
            }
            Item::Loop(ref l) => {
                self.uses(form, l.count)?;
                return self.body(form, l.level, &l.phis, &l.body, None);
            }
            Item::Load {
                result: value,
                access,
            }
            | Item::Store { value, access } => ensure(form.ty(value) == access.ty, || {
                format!("{value} is no {}", access.ty)
            })?,
            Item::Exit {
                way: Way::Break,
                ref args,
                ..
            } => {
                let results = self.results.filter(|results| results.len() == args.len());
                let mut pairs = results.ok_or("a break fits no loop")?.iter().zip(args);
                pairs.try_for_each(|(&result, &arg)| same_type(form, result, arg))?
            }
            _ => {}
        }
        let mut verdict = Ok(());
        item.each_input(&mut |node| verdict = verdict.clone().and(self.uses(form, node)));
        verdict
    }

    fn body(
        &mut self,
        form: &Form,
        level: Level,
        phis: &[Phi],
        body: &'a [Item],
        results: Option<&'a [Node]>,
    ) -> Verdict {
        ensure(self.open < level.bit(), || {
            format!("level {} is inside a later one", level.0)
        })?;
        phis.iter().try_for_each(|phi| self.uses(form, phi.init))?;
        let mut inside = Scope {
            open: self.open | level.bit(),
            results,
            ..self.clone()
        };
        inside.defined.extend(phis.iter().map(|phi| phi.node));
        inside.items(form, body)?;
        phis.iter().try_for_each(|phi| {
            inside.uses(form, phi.next)?;
            [phi.init, phi.next, phi.last]
                .into_iter()
                .try_for_each(|n| same_type(form, phi.node, n))
        })
    }
}
