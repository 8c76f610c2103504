//! Turns branches into selects.
//!
//! ```text
//! if a[i] > 0 { b[i] = a[i] } else { b[i] = 0 }    =>    b[i] = select(a[i] > 0, a[i], 0)
//! ```
//!
//! Both arms then run, so a load has to be safe without its branch, and a store has to be one that
//! both arms make.

use crate::form::{Access, Form, Item, Merge, Node, NodeSet, is_word};

/// The most operations in the arms of a branch that scalar code is better off without.
const CHEAP_ARMS: usize = 4;

/// Which branches to remove.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flatten {
    /// Those that only pick between integers that cost little.
    Cheap,
    /// All that can be.
    All,
}

/// Flattens the branches in `items`, and says whether there were any.
pub(crate) fn flatten(form: &mut Form, items: &mut Vec<Item>, which: Flatten) -> bool {
    flatten_with(form, items, which, &[])
}

/// `reached` are accesses that the iteration is certain to make.
fn flatten_with(
    form: &mut Form,
    items: &mut Vec<Item>,
    which: Flatten,
    reached: &[Access],
) -> bool {
    let mut reached = reached.to_vec();
    reached.extend(
        items
            .iter()
            .take_while(|item| !item.any(&Item::is_barrier))
            .filter_map(Item::access),
    );
    let mut changed = false;
    for mut item in std::mem::take(items) {
        for child in item.children_mut() {
            changed |= flatten_with(form, child, which, &reached);
        }
        match item {
            Item::If { cond, arms, merges }
                if can_flatten(form, cond, &arms, &merges, which, &reached) =>
            {
                let [first, second] = arms.map(|arm| {
                    arm.into_iter()
                        .partition::<Vec<_>, _>(|item| matches!(item, Item::Load { .. }))
                });
                items.extend(first.0.into_iter().chain(second.0));
                for pair in first.1.into_iter().zip(second.1) {
                    if let (Item::Store { value, access }, Item::Store { value: other, .. }) = pair
                    {
                        items.push(Item::Store {
                            value: form.select(cond, value, other),
                            access,
                        });
                    }
                }
                for Merge {
                    result,
                    values: [a, b],
                } in merges
                {
                    let chosen = form.select(cond, a, b);
                    form.define(result, chosen);
                }
                changed = true;
            }
            item => items.push(item),
        }
    }
    changed
}

fn can_flatten(
    form: &Form,
    cond: Node,
    arms: &[Vec<Item>; 2],
    merges: &[Merge],
    which: Flatten,
    reached: &[Access],
) -> bool {
    if which == Flatten::Cheap {
        let (mut seen, mut operations) = (NodeSet::default(), 0);
        form.reach(cond, &mut seen, &mut |_| {});
        let mut slow = false;
        for value in merges.iter().flat_map(|m| m.values) {
            form.reach(value, &mut seen, &mut |n| {
                let op = form.as_op(n).filter(|_| form.varies(n) != 0);
                operations += usize::from(op.is_some());
                slow |= op.is_some_and(|op| !is_word(form.ty(n)) || op.opcode.can_trap());
            });
        }
        // A branch that keeps a record and its place is seldom taken. As selects, each iteration
        // would wait for the comparison of the one before.
        let keeps_record = merges.len() > 1
            && merges
                .iter()
                .flat_map(|m| m.values)
                .any(|value| form.uses(cond, value));
        return arms.iter().all(Vec::is_empty)
            && !keeps_record
            && merges.iter().all(|m| is_word(form.ty(m.result)))
            && operations + merges.len() <= CHEAP_ARMS + 1
            && !slow;
    }
    let loads = |arm: &[Item]| {
        arm.iter()
            .take_while(|item| matches!(item, Item::Load { .. }))
            .count()
    };
    let [(first_loads, first_stores), (second_loads, second_stores)] =
        [0, 1].map(|i| arms[i].split_at(loads(&arms[i])));
    let safe = |load: &Item, other: &[Item]| {
        let others = other.iter().filter_map(Item::access).chain(reached);
        load.access().is_some_and(|load| {
            load.is_plain()
                && (load.speculable
                    || others
                        .into_iter()
                        .any(|o| o.is_plain() && o.addr == load.addr && o.bytes() >= load.bytes()))
        })
    };
    let paired = |pair: (&Item, &Item)| match pair {
        (Item::Store { access: a, .. }, Item::Store { access: b, .. }) => {
            a.same_place(b) && a.is_plain() && b.is_plain()
        }
        _ => false,
    };
    first_stores.len() == second_stores.len()
        && first_stores.iter().zip(second_stores).all(paired)
        && first_loads.iter().all(|load| safe(load, &arms[1]))
        && second_loads.iter().all(|load| safe(load, &arms[0]))
}
