//! A list of items under construction that drops repeated loads and overwritten stores.

use crate::form::{Access, Form, Item, Levels, Loop, Node, each_item};
use crate::memory::{Apart, known_overlap, may_alias};

/// How many accesses back a value is looked for. More would only spill.
const WINDOW: usize = 24;

#[derive(Default)]
pub(super) struct Sequence {
    /// `None` is a store that was overwritten.
    items: Vec<Option<Item>>,
    /// What memory is known to hold.
    known: Vec<(Access, Node)>,
    /// Stores that nothing has been able to see yet, and where they are.
    unseen: Vec<(Access, usize)>,
}

fn independent(form: &mut Form, apart: &Apart, a: &Access, b: &Access) -> bool {
    apart.contains(a, b) || !may_alias(a, b) || known_overlap(form, a, b) == Some(false)
}

impl Sequence {
    /// A sequence for an arm of a branch that comes next.
    pub fn arm(&self) -> Sequence {
        Sequence {
            known: self.known.clone(),
            ..Sequence::default()
        }
    }

    pub fn load(&mut self, form: &mut Form, apart: &Apart, access: Access, open: Levels) -> Node {
        if let Some(&(_, value)) = self
            .known
            .iter()
            .find(|(other, _)| other.same_place(&access))
        {
            return value;
        }
        let result = form.result(access.ty, open);
        self.unseen
            .retain(|(store, _)| access.is_plain() && independent(form, apart, store, &access));
        self.items.push(Some(Item::Load { result, access }));
        self.remember(access, result);
        result
    }

    pub fn store(&mut self, form: &mut Form, apart: &Apart, access: Access, value: Node) {
        self.known
            .retain(|(other, _)| independent(form, apart, other, &access));
        if !access.is_plain() {
            self.unseen.clear();
        } else {
            if let Some(i) = self
                .unseen
                .iter()
                .position(|(other, _)| other.same_place(&access))
            {
                self.items[self.unseen.remove(i).1] = None;
            } else if self.unseen.len() == WINDOW {
                self.unseen.remove(0);
            }
            self.unseen.push((access, self.items.len()));
        }
        self.items.push(Some(Item::Store { value, access }));
        self.remember(access, value);
    }

    fn remember(&mut self, access: Access, value: Node) {
        if self.known.len() == WINDOW {
            self.known.remove(0);
        }
        self.known.push((access, value));
    }

    /// Appends a loop. Stores that it cannot read stay unseen.
    pub fn push_loop(&mut self, apart: &Apart, l: Loop) {
        each_item(&l.body, &mut |item| {
            if item.is_barrier() {
                self.unseen.clear();
            }
            if let Some(access) = item.access() {
                let untouched =
                    |other: &Access| apart.contains(access, other) || !may_alias(access, other);
                self.unseen.retain(|(store, _)| untouched(store));
                // A load costs less than a register that is held through the loop.
                self.known.clear();
            }
        });
        self.items.push(Some(Item::Loop(l)));
    }

    /// Appends an item that is no access itself.
    pub fn push(&mut self, item: Item) {
        if item.any(&|item| matches!(item, Item::Store { .. } | Item::Loop(_))) {
            self.known.clear();
        }
        self.unseen.clear();
        self.items.push(Some(item));
    }

    pub fn finish(self) -> Vec<Item> {
        self.items.into_iter().flatten().collect()
    }
}
