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
                if match which {
                    Flatten::Cheap => {
                        arms.iter().all(Vec::is_empty) && is_cheap(form, cond, &merges)
                    }
                    Flatten::All => may_both_run(&arms, &reached),
                } =>
            {
                run_both(form, cond, &arms, &merges, items);
                changed = true;
            }
            item => items.push(item),
        }
    }
    changed
}

/// The loads that `arm` starts with, and the rest.
fn split_loads(arm: &[Item]) -> (&[Item], &[Item]) {
    let is_load = |item: &&Item| matches!(item, Item::Load { .. });
    arm.split_at(arm.iter().take_while(is_load).count())
}

/// Appends to `out` the loads of both arms, and one store for each pair of theirs.
fn run_both(
    form: &mut Form,
    cond: Node,
    arms: &[Vec<Item>; 2],
    merges: &[Merge],
    out: &mut Vec<Item>,
) {
    let (first_loads, first_stores) = split_loads(&arms[0]);
    let (second_loads, second_stores) = split_loads(&arms[1]);
    out.extend(first_loads.iter().chain(second_loads).cloned());
    for pair in first_stores.iter().zip(second_stores) {
        if let (&Item::Store { value, access }, &Item::Store { value: other, .. }) = pair {
            let value = form.select(cond, value, other);
            out.push(Item::Store { value, access });
        }
    }
    for merge in merges {
        let chosen = form.select(cond, merge.values[0], merge.values[1]);
        form.define(merge.result, chosen);
    }
}

/// Whether scalar code is better off computing both sides of `merges`.
fn is_cheap(form: &Form, cond: Node, merges: &[Merge]) -> bool {
    let values = || merges.iter().flat_map(|merge| merge.values);
    let (mut seen, mut operations, mut slow) = (NodeSet::default(), 0, false);
    form.reach(cond, &mut seen, &mut |_| {});
    for value in values() {
        form.reach(value, &mut seen, &mut |n| {
            let op = form.as_op(n).filter(|_| form.varies(n) != 0);
            operations += usize::from(op.is_some());
            slow |= op.is_some_and(|op| !is_word(form.ty(n)) || op.opcode.can_trap());
        });
    }
    // A branch that keeps a record and its place is seldom taken. As selects, each iteration
    // would wait for the comparison of the one before.
    let keeps_record = merges.len() > 1 && values().any(|value| form.uses(cond, value));
    !keeps_record
        && merges.iter().all(|merge| is_word(form.ty(merge.result)))
        && operations + merges.len() <= CHEAP_ARMS + 1
        && !slow
}

/// Whether each arm is loads that are safe without the branch, and then stores that the other
/// arm makes too.
fn may_both_run(arms: &[Vec<Item>; 2], reached: &[Access]) -> bool {
    let (first_loads, first_stores) = split_loads(&arms[0]);
    let (second_loads, second_stores) = split_loads(&arms[1]);
    let are_safe = |loads: &[Item], other_arm: &[Item]| {
        loads.iter().filter_map(Item::access).all(|load| {
            let mut certain = other_arm.iter().filter_map(Item::access).chain(reached);
            let covers = |other: &Access| {
                other.is_plain() && other.addr == load.addr && other.bytes() >= load.bytes()
            };
            load.is_plain() && (load.speculable || certain.any(covers))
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
        && are_safe(first_loads, &arms[1])
        && are_safe(second_loads, &arms[0])
}
