//! Turns branches into selects: if-conversion.
//!
//! ```text
//! if a[i] > 0 { b[i] = a[i] } else { b[i] = 0 }    =>    b[i] = select(a[i] > 0, a[i], 0)
//! ```
//!
//! Both arms then run, so a load has to be safe without its branch, and a store has to be one that
//! both arms make. An arm may be as rare as it is costly. Such an arm keeps a branch around its
//! arithmetic alone, which vector code takes if any lane does.

use super::nest::Step;
use super::walk::Walk;
use crate::form::{Access, Form, Item, Level, Levels, Merge, Node, NodeSet, Phi, is_word};
use crate::target::Target;
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;

/// The most operations in the arms of a branch that scalar code is better off without.
const CHEAP_ARMS: usize = 4;
/// The instructions that any iteration has besides its arithmetic: accesses, a branch, a counter.
const LEAST_ITERATION: u32 = 4;

/// Which branches to remove.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Flatten {
    /// Those that only pick between integers that cost little.
    #[default]
    Cheap,
    /// All that can be.
    All,
}

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    let mut flattener = Flattener {
        form: &mut walk.nest.form,
        target: walk.cx.target,
        which: walk.options.flatten,
        open: Level::ROOT.bit(),
    };
    Ok(flattener.items(&mut walk.nest.body, &[], &[]))
}

struct Flattener<'a> {
    form: &'a mut Form,
    target: &'a Target,
    which: Flatten,
    /// The levels around the items being flattened.
    open: Levels,
}

impl Flattener<'_> {
    /// `reached` are accesses that the iteration is certain to make, and `phis` those of its loop.
    fn items(&mut self, items: &mut Vec<Item>, reached: &[Access], phis: &[Phi]) -> bool {
        let mut reached = reached.to_vec();
        reached.extend(
            items
                .iter()
                .take_while(|item| !item.any(&Item::is_barrier))
                .filter_map(Item::access),
        );
        let mut changed = false;
        for mut item in std::mem::take(items) {
            if let Item::Loop(l) = &mut item {
                let outside = self.open;
                self.open |= l.level.bit();
                changed |= self.items(&mut l.body, &reached, &l.phis);
                self.open = outside;
            } else {
                for arm in item.children_mut() {
                    changed |= self.items(arm, &reached, phis);
                }
            }
            match item {
                Item::If {
                    cond, arms, merges, ..
                } if match self.which {
                    Flatten::Cheap => {
                        arms.iter().all(Vec::is_empty) && is_cheap(self.form, cond, &merges)
                    }
                    Flatten::All => may_both_run(&arms, &reached),
                } =>
                {
                    self.run_both(cond, &arms, merges, phis, items);
                    changed = true;
                }
                item => items.push(item),
            }
        }
        changed
    }

    /// Appends to `out` the loads of both arms, and one store for each pair of theirs.
    fn run_both(
        &mut self,
        cond: Node,
        arms: &[Vec<Item>; 2],
        mut merges: Vec<Merge>,
        phis: &[Phi],
        out: &mut Vec<Item>,
    ) {
        let [first, second] = [0, 1].map(|arm| split_stores(&arms[arm]));
        for (arm, items) in [first.0, second.0].into_iter().enumerate() {
            for mut item in items.iter().cloned() {
                // What a costly arm inside this one gives is of no use unless this one runs.
                if let Item::If { cond: inner, .. } = &mut item {
                    let outer = self.takes(cond, arm);
                    *inner = self.form.binary(Opcode::Band, *inner, outer);
                }
                out.push(item);
            }
        }
        let mut stores = Vec::new();
        for pair in first.1.iter().zip(second.1) {
            if let (&Item::Store { value, access }, &Item::Store { value: other, .. }) = pair {
                let (result, values) = (self.form.result(access.ty, self.open), [value, other]);
                merges.push(Merge { result, values });
                stores.push(Item::Store {
                    value: result,
                    access,
                });
            }
        }
        if let Some(arm) = self.costly_arm(cond, &merges) {
            let mut skipped = Vec::new();
            merges.retain(|&merge| match self.without_phis(merge, phis) {
                Some(Merge { result, values }) => {
                    let values = [values[arm], values[1 - arm]];
                    skipped.push(Merge { result, values });
                    false
                }
                None => true,
            });
            out.extend((!skipped.is_empty()).then(|| Item::If {
                cond: self.takes(cond, arm),
                arms: Default::default(),
                merges: skipped,
                site: None,
            }));
        }
        for Merge { result, values } in merges {
            let chosen = self.form.select(cond, values[0], values[1]);
            match stores.iter_mut().find_map(|store| match store {
                Item::Store { value, .. } if *value == result => Some(value),
                _ => None,
            }) {
                Some(value) => *value = chosen,
                None => self.form.define(result, chosen),
            }
        }
        out.extend(stores);
    }

    /// 1 if a branch on `cond` takes `arm`, else 0.
    fn takes(&mut self, cond: Node, arm: usize) -> Node {
        if let Some((IntCC::Equal, truth, zero)) = self.form.comparison(cond)
            && self.form.as_const(zero) == Some(0)
        {
            return self.takes(self.form.condition(truth), 1 - arm);
        }
        match (arm, self.form.as_op(cond).map(|op| op.opcode)) {
            (0, Some(Opcode::Icmp | Opcode::Fcmp)) => cond,
            (0, _) => self.form.compare_imm(IntCC::NotEqual, cond, 0),
            _ => self.form.compare_imm(IntCC::Equal, cond, 0),
        }
    }

    /// The arm that would make vectors slower than a scalar loop which never takes it.
    fn costly_arm(&self, cond: Node, merges: &[Merge]) -> Option<usize> {
        let (form, target) = (&*self.form, self.target);
        let widest = merges.iter().map(|m| form.ty(m.result).bytes()).max()?;
        let lanes = (16 / widest).max(2);
        let cost = |roots: &mut dyn Iterator<Item = Node>, seen: &mut NodeSet| {
            let mut total = 0;
            for root in roots {
                form.reach(root, seen, &mut |node| {
                    let op = form.as_op(node).filter(|_| form.varies(node) != 0);
                    total +=
                        op.map_or(0, |op| target.op_cost(form, op, form.ty(node)).unwrap_or(1));
                });
            }
            total
        };
        let is_costly = |&arm: &usize| {
            let (side, seen) = (
                |arm| merges.iter().map(move |m| m.values[arm]),
                &mut NodeSet::default(),
            );
            let rest = LEAST_ITERATION + cost(&mut side(1 - arm).chain([cond]), seen);
            cost(&mut side(arm), seen) > (lanes - 1) * rest
        };
        (0..2)
            .find(is_costly)
            .filter(|_| self.which == Flatten::All)
    }

    /// A merge that can stand for `merge` behind a branch. That would hide an integer reduction,
    /// so `c ? s + x : s` becomes `s + (c ? x : 0)`, and any other has none.
    fn without_phis(&mut self, merge: Merge, phis: &[Phi]) -> Option<Merge> {
        use Opcode::*;
        let (ty, form) = (self.form.ty(merge.result), &mut *self.form);
        let is_carried = |form: &Form, node| phis.iter().any(|phi| form.uses(node, phi.node));
        if !is_word(ty) || !merge.values.iter().any(|&value| is_carried(form, value)) {
            return Some(merge);
        }
        let (arm, opcode, term) = (0..2).find_map(|arm| {
            let mut opcodes = [Iadd, Bor, Bxor].into_iter();
            opcodes.find_map(|opcode| {
                let term = form.other_arg(merge.values[arm], opcode, merge.values[1 - arm])?;
                (!is_carried(form, term)).then_some((arm, opcode, term))
            })
        })?;
        let (result, mut values) = (
            form.result(ty, form.varies(merge.result)),
            [form.int(ty, 0); 2],
        );
        values[arm] = term;
        let total = form.binary(opcode, merge.values[1 - arm], result);
        form.define(merge.result, total);
        Some(Merge { result, values })
    }
}

/// The loads and the branches around arithmetic that `arm` starts with, and the rest.
fn split_stores(arm: &[Item]) -> (&[Item], &[Item]) {
    let is_free = |item: &&Item| matches!(item, Item::Load { .. }) || item.is_choice();
    arm.split_at(arm.iter().take_while(is_free).count())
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
    let (first_loads, first_stores) = split_stores(&arms[0]);
    let (second_loads, second_stores) = split_stores(&arms[1]);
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
