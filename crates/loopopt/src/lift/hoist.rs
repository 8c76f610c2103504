//! Moves invariant loads to the guard.

use super::Lifter;
use crate::form::{Access, Def, Form, Item, Node};
use crate::memory::{known_overlap, may_alias, origin};
use crate::ssa::defining_block;
use crate::{Reason, Transform};
use clif_scev::Origin;
use cranelift_codegen::ir::{Inst, Opcode};

/// Invariant loads that have to stay in the loop.
#[derive(Clone, Default)]
pub(crate) struct Pins {
    pub loads: Vec<Inst>,
    /// Where the nest stores at addresses that no guard can test.
    scattered: Vec<Origin>,
}

impl Pins {
    fn holds(&self, load: &Access) -> bool {
        let reaches = |store: &Origin| store.independence(origin(load)).is_none();
        self.loads.contains(&load.inst) || self.scattered.iter().any(reaches)
    }

    pub(super) fn is_scattered(&self) -> bool {
        !self.scattered.is_empty()
    }

    /// Says whether there are any `more`.
    pub(super) fn add(&mut self, more: Pins) -> bool {
        let any = !more.loads.is_empty() || !more.scattered.is_empty();
        self.loads.extend(more.loads);
        self.scattered.extend(more.scattered);
        any
    }
}

/// Whether no guard could keep `store` away from the invariant `load`.
fn overwrites(form: &mut Form, store: &Access, load: &Access) -> bool {
    may_alias(store, load)
        && (form.affine(store.addr).is_none() || known_overlap(form, store, load) == Some(true))
}

impl Lifter<'_, '_> {
    /// Ends the walk if `store` overwrites what has been hoisted, so that the next can do better.
    pub(super) fn pin_overwritten(&mut self, store: &Access) -> Result<(), Reason> {
        let form = &mut self.nest.form;
        let loads = self.nest.hoisted.iter().map(|(_, load)| load);
        let overwritten = loads.filter(|load| overwrites(form, store, load));
        self.pins.loads.extend(overwritten.map(|load| load.inst));
        let Some(&load) = self.pins.loads.first() else {
            return Ok(());
        };
        if form.affine(store.addr).is_none() {
            self.pins.scattered.push(origin(store));
        }
        Err(Reason::Dependence(load, store.inst))
    }

    /// Moves an invariant load to the guard, on the assumption that no store changes it.
    pub(super) fn hoist(&mut self, access: Access) -> Result<Option<Node>, Reason> {
        let func = self.cx.func;
        // Once the root is unrolled all its addresses are invariant, but most loads gain nothing.
        let pointer = func.dfg.resolve_aliases(func.dfg.inst_args(access.inst)[0]);
        let is_stream = self.options.unroll_root
            && defining_block(func, pointer)
                .is_some_and(|block| self.cx.loops.contains(self.root, block));
        if self.nest.form.varies(access.addr) != 0
            || is_stream
            || self.options.pinned.holds(&access)
            || !self.cx.config.allows(Transform::Hoist)
        {
            return Ok(None);
        }
        let form = &mut self.nest.form;
        if self
            .stores
            .iter()
            .any(|store| overwrites(form, store, &access))
        {
            return Ok(None);
        }
        let same = |(_, other): &&(Node, Access)| other.same_place(&access);
        let (hoisted, length) = (
            self.nest.hoisted.iter().find(same),
            self.lengths.iter().find(same),
        );
        let (domtree, header) = (self.cx.scev.domtree(), self.cx.loops.header(self.root));
        let anywhere = access.spectre.is_none()
            && self.cx.anchors.is_safe_before(domtree, access.inst, header);
        let result = match hoisted.or(length) {
            Some(&(result, _)) => result,
            None => {
                let result = self.nest.form.result(access.ty, 0);
                let load = Item::Load { result, access };
                // A lone copy's address may be fixed only because it is the first iteration's.
                if self.between_segments() {
                    return Ok(None);
                } else if !self.tentative && anywhere && self.is_verbatim(&access) {
                    self.nest.guard.hoist(load);
                } else if !self.tentative
                    && (self.certain || access.speculable)
                    && !(access.faults && self.has_stored())
                {
                    let open_exits = if access.speculable {
                        &[]
                    } else {
                        &self.open_exits[..]
                    };
                    self.nest
                        .guard
                        .hoist_reached(&mut self.nest.form, load, open_exits)?;
                } else if self.in_inner() && access.ty.is_int() && !access.faults {
                    // It may be a bound, which a fast loop of the inner loop alone could hoist.
                    return Err(Reason::IrregularNest);
                } else {
                    return Ok(None);
                }
                result
            }
        };
        self.tentative |= self.stores.iter().any(|store| may_alias(store, &access));
        self.nest.hoisted.push((result, access));
        self.nest.transforms.insert(Transform::Hoist);
        Ok(Some(result))
    }

    /// Whether `load` is at the original's address whatever the guard says: a value plus a constant.
    fn is_verbatim(&mut self, load: &Access) -> bool {
        let form = &mut self.nest.form;
        let Some(addr) = form.affine(load.addr) else {
            return false;
        };
        let base = form.exprs.split_constant(addr.base).0;
        let is_leaf = |&node: &Node| matches!(form.def(node), Def::Outer(_) | Def::Result);
        let Some(base) = form.symbol_node(base).filter(is_leaf) else {
            return false;
        };
        let dfg = &self.cx.func.dfg;
        let pointer = |load: Inst| dfg.resolve_aliases(dfg.inst_args(load)[0]);
        let is_outer = |value| matches!(self.values.get(&value).map(|&n| self.nest.form.def(n)), Some(&Def::Outer(v)) if v == value);
        // The original names a value from before the nest, or loads the pointer through one.
        let named = pointer(load.inst);
        let through = dfg
            .value_def(named)
            .inst()
            .filter(|&inst| dfg.insts[inst].opcode() == Opcode::Load);
        let is_named = self.values.get(&named) == Some(&base)
            && (is_outer(named) || through.is_some_and(|inst| is_outer(pointer(inst))));
        let assumes = self.nest.transforms.contains(Transform::Version)
            || self.nest.fragile
            || self.fusion.is_some();
        is_named || !assumes
    }
}
