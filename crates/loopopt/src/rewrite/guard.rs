//! Hands the assumptions and the invariant loads to the guard, in the order of the program.
//!
//! A load may need all that is assumed before it, so the guard tests that for the first iteration
//! before it makes the load. Overlap with the stores is tested last.

use super::nest::{Nest, Step, Stop};
use super::walk::{Rule, Walk};
use crate::form::{Access, Claim, Def, Form, Item, Level, Node, each_item, is_word};
use crate::memory::{known_overlap, may_alias};
use crate::{Reason, Transform};
use clif_scev::Expr;
use cranelift_codegen::ir::Opcode;

/// The most iterations that a fast loop runs before the original polls again.
const POLL_INTERVAL: i64 = 1 << 14;

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    // The condition of a Spectre guard has to be computed, even where ranges or branches settle it.
    let form = &walk.nest.form;
    let is_settled = |node| {
        form.args_of::<3>(node, Opcode::SelectSpectreGuard)
            .is_some_and(|[cond, ..]| form.as_const(cond).is_some())
    };
    if form.inputs(&walk.nest.body).into_iter().any(is_settled) {
        return Err(Reason::SpectreGuard.into());
    }
    let pinned = walk.options.pinned.len();
    pin_overwritten(walk);
    let mut rule = Collect::default();
    let collected = (walk.options.pinned.len() == pinned).then(|| walk.run(&mut rule));
    collected
        .filter(|_| walk.options.pinned.len() == pinned)
        .ok_or(Stop::Again)??;
    let (form, proof, body) = (
        &mut walk.nest.form,
        &mut walk.nest.proof,
        &mut walk.nest.body,
    );
    form.sweep(body);
    let is_irregular = |node| walk.nest.lost.contains(&node) || is_in_loaded_row(form, node);
    if form.inputs(body).into_iter().any(is_irregular) {
        return Err(Reason::IrregularNest.into());
    }
    let most = match walk.options.unroll_root {
        true => Some(1),
        false => (walk.options.peel).or(walk.nest.reenters.then_some(POLL_INTERVAL)),
    };
    walk.nest.counted = proof.guard.solve(form, most)? || walk.options.unroll_root;
    walk.nest.invariants = rule.hoisted;
    Ok(true)
}

/// Pins the invariant loads that no guard could keep a store away from.
fn pin_overwritten(walk: &mut Walk) {
    let Nest { form, body, .. } = &mut *walk.nest;
    let (mut loads, mut stores) = (Vec::new(), Vec::new());
    each_item(body, &mut |item| match item {
        Item::Store { access, .. } => stores.push(access),
        Item::Load { access, .. } if form.is_hoisted(item) && access.id != Access::LENGTH => {
            loads.push(access)
        }
        _ => {}
    });
    form.exprs.meter.spend(loads.len() * stores.len() / 4);
    for load in loads {
        let overwrites = |&store: &&Access| {
            may_alias(store, load)
                && (form.affine(store.addr).is_none()
                    || known_overlap(form, store, load) == Some(true))
        };
        if stores.iter().any(overwrites) {
            walk.options.pinned.push(load.inst);
        }
    }
}

/// Whether `node` would be affine in a fast loop of its inner loop alone, as an address in a row
/// whose pointer the outer loop has loaded is.
fn is_in_loaded_row(form: &Form, node: Node) -> bool {
    let Some(op) = form
        .as_op(node)
        .filter(|_| form.varies(node) > Level::ROOT.bit())
    else {
        return false;
    };
    let (inner, is_affine) = (1 << form.varies(node).ilog2(), |arg| {
        matches!(form.def(arg), Def::Affine(_))
    });
    matches!(op.opcode, Opcode::Iadd | Opcode::Isub | Opcode::Icmp)
        && is_word(form.ty(op.args[0]))
        && op
            .args
            .iter()
            .all(|&arg| form.varies(arg) & inner == 0 || is_affine(arg))
        && op
            .args
            .iter()
            .any(|&arg| form.varies(arg) != 0 && !is_affine(arg))
}

#[derive(Default)]
struct Collect {
    accesses: u32,
    /// What must not be negative for the inner loops around this point to get here.
    entered: Vec<Expr>,
    stores: Vec<Access>,
    hoisted: Vec<(Node, Access)>,
    /// A store may have changed a hoisted load, so the guard may be working with a stale value.
    may_be_stale: bool,
}

impl Rule for Collect {
    fn item(&mut self, walk: &mut Walk, item: &Item) -> Step {
        let Nest { form, proof, .. } = &mut *walk.nest;
        match *item {
            Item::Assume(Claim::Entered(margin), _) => self.entered.push(margin),
            Item::Assume(ref claim, why) => {
                let mark = proof.guard.mark();
                proof.guard.assume_claim(form, claim, why);
                // The guard asks for what an arm needs even of the iterations that do not run it.
                walk.nest.fragile |= proof.guard.mark() != mark && !walk.enclosing.is_empty();
            }
            Item::Load { result, access } => {
                let access = self.numbered(access);
                match form.is_hoisted(item) {
                    true => self.hoist(walk, result, access)?,
                    false => walk.push(Item::Load { result, access }),
                }
            }
            Item::Store { value, access } => {
                let access = self.numbered(access);
                self.stores.push(access);
                walk.push(Item::Store { value, access });
            }
            Item::Loop(ref l) if l.level != Level::ROOT => {
                let before = (self.entered.len(), self.hoisted.len(), self.stores.len());
                walk.item(self, item)?;
                self.entered.truncate(before.0);
                // A store late in one iteration comes before the loads of the next.
                let stores = &self.stores[before.2..];
                self.may_be_stale |= self.hoisted[before.1..]
                    .iter()
                    .any(|(_, load)| may_change(stores, load));
                let form = &mut walk.nest.form;
                let count = form.affine(l.count).ok_or(Reason::IrregularNest)?;
                walk.nest.proof.guard.close(form, l.level, &count)?;
            }
            _ => return walk.item(self, item),
        }
        Ok(())
    }
}

/// Whether one of `stores` may change what the invariant `load` gives.
pub(super) fn may_change(stores: &[Access], load: &Access) -> bool {
    load.id != Access::LENGTH && stores.iter().any(|store| may_alias(store, load))
}

impl Collect {
    fn numbered(&mut self, access: Access) -> Access {
        self.accesses += 1;
        Access {
            id: if access.id == Access::LENGTH {
                access.id
            } else {
                self.accesses
            },
            ..access
        }
    }

    /// Moves an invariant load to the guard, or pins it if that is not safe.
    fn hoist(&mut self, walk: &mut Walk, result: Node, access: Access) -> Result<(), Reason> {
        let (is_certain, is_inside) = (walk.is_certain(), walk.depth() > 1);
        let Nest {
            form,
            proof,
            transforms,
            ..
        } = &mut *walk.nest;
        let (guard, load) = (&mut proof.guard, Item::Load { result, access });
        let is_reached =
            (is_certain || access.speculable) && !(access.faults && walk.place.is_after_store);
        if guard.has_loaded(result) {
            // Only its overlap with the stores is left to test.
        } else if access.is_safe_anywhere() {
            guard.hoist(load);
        } else if is_reached && !self.may_be_stale {
            guard.hoist_reached(
                form,
                load,
                if access.speculable {
                    &[]
                } else {
                    &self.entered
                },
            )?;
        } else if is_inside && access.ty.is_int() && !access.faults {
            // It may be a bound, which a fast loop of the inner loop alone could hoist.
            return Err(Reason::IrregularNest);
        } else {
            walk.options.pinned.push(access.inst);
            walk.place.is_after_barrier |= access.faults;
            return Ok(());
        }
        self.may_be_stale |= may_change(&self.stores, &access);
        transforms.extend((access.id != Access::LENGTH).then_some(Transform::Hoist));
        self.hoisted.push((result, access));
        Ok(())
    }
}
