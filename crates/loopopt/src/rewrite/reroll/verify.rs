//! Proves that a list of items does what some iterations of a rolled loop do.
//!
//! Each access of those iterations, in their order, claims the item that makes it. An item may be
//! claimed ahead of others only if it is independent of them, so the list is the iterations with
//! independent neighbours swapped, and with some loads left out whose value is at hand.

use super::{Equality, Rebuild};
use crate::form::{Access, Affine, Form, Item, Level, Merge, Node, Phi, each_item};
use crate::memory::{known_overlap, may_alias};

/// One iteration of a loop. Nothing in it traps or leaves.
pub(crate) struct Rolled {
    pub level: Level,
    pub phis: Vec<Phi>,
    pub body: Vec<Item>,
}

/// The items that are being claimed.
struct Claims<'a> {
    left: Vec<&'a Item>,
    /// What memory holds after those that are claimed.
    known: Vec<(Access, Node)>,
}

struct Verifier<'a> {
    form: &'a mut Form,
    equality: &'a mut Equality,
    /// The iteration's nodes, in terms of the items' results.
    copy: Rebuild,
}

impl Rolled {
    /// If `items` are the `copies` iterations from number `first` on, what these make of `state`,
    /// the values of the phis.
    pub fn covers(
        &self,
        form: &mut Form,
        equality: &mut Equality,
        first: &Affine,
        copies: i64,
        state: &[Node],
        items: &[Item],
    ) -> Option<Vec<Node>> {
        if items
            .iter()
            .any(|item| item.has_loop() || item.any(&Item::is_barrier))
        {
            return None;
        }
        let (mut state, mut claims) = (state.to_vec(), Claims::new(items, Vec::new()));
        for n in 0..copies {
            let position = first.offset(&mut form.exprs, n);
            let mut copy = Rebuild::new(self.level, position, 1, equality.ceiling);
            for (phi, &value) in self.phis.iter().zip(&state) {
                copy.bind(phi.node, value);
            }
            let mut verifier = Verifier {
                form,
                equality,
                copy,
            };
            verifier.claim_all(&self.body, &mut claims)?;
            for (phi, value) in self.phis.iter().zip(&mut state) {
                *value = verifier.copy.node(verifier.form, phi.next)?;
            }
        }
        claims.is_done().then_some(state)
    }

    /// Whether each pass through `body` is the `copies` iterations from number `first` on, with
    /// their state in `phis`.
    pub fn repeats(
        &self,
        form: &mut Form,
        equality: &mut Equality,
        first: &Affine,
        copies: i64,
        phis: &[Phi],
        body: &[Item],
    ) -> bool {
        let before: Vec<Node> = phis.iter().map(|phi| phi.node).collect();
        let after = self.covers(form, equality, first, copies, &before, body);
        after.is_some_and(|after| {
            let mut pairs = after.into_iter().zip(phis);
            pairs.all(|(node, phi)| equality.holds(form, node, phi.next))
        })
    }
}

pub(super) fn stores(item: &Item) -> bool {
    item.any(&|item| matches!(item, Item::Store { .. }))
}

fn may_overlap(form: &mut Form, a: &Access, b: &Access) -> bool {
    may_alias(a, b) && known_overlap(form, a, b) != Some(false)
}

/// Whether the order of the two can matter.
fn depends(form: &mut Form, a: &Item, b: &Item) -> bool {
    let [a, b] = [a, b].map(|item| {
        let mut accesses = Vec::new();
        each_item(std::slice::from_ref(item), &mut |item| {
            accesses.extend(item.access().map(|access| (access, stores(item))))
        });
        accesses
    });
    a.iter().any(|a| {
        b.iter()
            .any(|b| (a.1 || b.1) && may_overlap(form, a.0, b.0))
    })
}

/// An access of the iteration.
struct Wanted {
    access: Access,
    /// The index of its Spectre guard grows from one iteration to the next. The first copy has that
    /// very guard, so the index is never negative.
    ascends: bool,
}

/// Whether all that `wanted` says of itself follows from the guard's proof for `made`.
fn is_made_by(form: &mut Form, wanted: &Wanted, made: &Access) -> bool {
    let Wanted {
        access: wanted,
        ascends,
    } = wanted;
    wanted.same_place(made)
        && (made.speculable || !wanted.speculable)
        && made.slot == wanted.slot
        && match (wanted.spectre, made.spectre) {
            (None, None) => true,
            // A copy may keep its distance from the first in the bound, and not in the index.
            (Some(wanted), Some(made)) => {
                let [index, bound] = [(wanted.index, made.index), (wanted.bound, made.bound)]
                    .map(|(a, b)| form.affine(a)?.distance_from(form, b));
                wanted.cc == made.cc
                    && index.is_some_and(|by| by >= 0 || *ascends)
                    && bound >= index
            }
            _ => false,
        }
}

impl<'a> Claims<'a> {
    fn new(items: &'a [Item], known: Vec<(Access, Node)>) -> Claims<'a> {
        Claims {
            left: items.iter().collect(),
            known,
        }
    }

    /// Whether no effect is left. A load that is left is one that nothing compared has read.
    fn is_done(&self) -> bool {
        !self.left.iter().any(|item| stores(item))
    }

    /// Takes the first item that `fits`, if it can go first.
    fn take(
        &mut self,
        form: &mut Form,
        mut fits: impl FnMut(&mut Form, &Item) -> bool,
    ) -> Option<&'a Item> {
        let at = self.left.iter().position(|item| fits(form, item))?;
        let passed = &self.left[..at];
        (!passed.iter().any(|item| depends(form, item, self.left[at])))
            .then(|| self.left.remove(at))
    }
}

impl Verifier<'_> {
    fn claim_all(&mut self, wanted: &[Item], claims: &mut Claims) -> Option<()> {
        wanted.iter().try_for_each(|item| match item {
            Item::Load { result, access } => {
                let value = self.load(access, claims)?;
                self.copy.bind(*result, value);
                Some(())
            }
            Item::Store { value, access } => self.store(*value, access, claims),
            Item::If {
                cond, arms, merges, ..
            } => self.branch(*cond, arms, merges, claims),
            _ => None,
        })
    }

    fn wanted(&mut self, access: &Access) -> Option<Wanted> {
        let index = access
            .spectre
            .and_then(|spectre| self.form.affine(spectre.index));
        let step = index.and_then(|index| index.const_stride(&self.form.exprs, self.copy.level));
        Some(Wanted {
            access: self.copy.access(self.form, access)?,
            ascends: step.is_some_and(|step| step >= 0),
        })
    }

    fn load(&mut self, access: &Access, claims: &mut Claims) -> Option<Node> {
        let wanted = self.wanted(access)?;
        let fits = |form: &mut Form, item: &Item| matches!(item, Item::Load { access, .. } if is_made_by(form, &wanted, access));
        if let Some(&Item::Load { result, access }) = claims.take(self.form, fits) {
            claims.known.push((access, result));
            return Some(result);
        }
        let mut known = claims.known.iter().rev();
        known
            .find(|(made, _)| is_made_by(self.form, &wanted, made))
            .map(|&(_, value)| value)
    }

    fn store(&mut self, value: Node, access: &Access, claims: &mut Claims) -> Option<()> {
        let wanted = self.wanted(access)?;
        let fits = |form: &mut Form, item: &Item| matches!(item, Item::Store { access, .. } if is_made_by(form, &wanted, access));
        let &Item::Store {
            value: stored,
            access,
        } = claims.take(self.form, fits)?
        else {
            return None;
        };
        claims
            .known
            .retain(|(other, _)| !may_overlap(self.form, other, &access));
        claims.known.push((access, stored));
        self.agrees(value, stored).then_some(())
    }

    fn branch(
        &mut self,
        cond: Node,
        arms: &[Vec<Item>; 2],
        merges: &[Merge],
        claims: &mut Claims,
    ) -> Option<()> {
        let cond = self.copy.node(self.form, cond)?;
        let fits = |form: &mut Form, item: &Item| matches!(item, Item::If { cond: other, .. } if self.equality.holds(form, cond, *other));
        let item = claims.take(self.form, fits)?;
        let Item::If {
            merges: made_merges,
            arms: made_arms,
            ..
        } = item
        else {
            return None;
        };
        for (arm, made) in arms.iter().zip(made_arms) {
            let mut inside = Claims::new(made, claims.known.clone());
            self.claim_all(arm, &mut inside)?;
            inside.is_done().then_some(())?;
        }
        if stores(item) {
            claims.known.clear();
        }
        for merge in merges {
            let agrees =
                |made: &&Merge| (0..2).all(|i| self.agrees(merge.values[i], made.values[i]));
            let made = made_merges.iter().find(agrees)?;
            self.copy.bind(merge.result, made.result);
        }
        Some(())
    }

    /// Whether the iteration's `node` equals the items' `made`.
    fn agrees(&mut self, node: Node, made: Node) -> bool {
        let node = self.copy.node(self.form, node);
        node.is_some_and(|node| self.equality.holds(self.form, node, made))
    }
}
