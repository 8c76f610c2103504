//! Takes the loads of invariant addresses to be invariants.
//!
//! Such a load stays where it is, with a result that does not vary, until `guard` moves it. If that
//! is not safe, or a store may change it, the load is pinned and the passes start over.

use super::nest::{Nest, Step, Stop};
use super::walk::{Rule, Walk};
use crate::form::{Access, Item};
use crate::memory::Memory;

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    // Once the root is unrolled all its addresses are invariant, but those loads gain nothing.
    let is_loop = matches!(walk.nest.body.last(), Some(Item::Repeat(_)));
    let pinned = walk.options.pinned.clone();
    let is_candidate = |nest: &Nest, item: &Item| {
        matches!(item, Item::Load { access, .. }
            if nest.form.varies(access.addr) == 0 && !pinned.contains(&access.inst))
            && !nest.form.is_hoisted(item)
    };
    walk.run_if(&mut Hoist::default(), |nest, item| {
        is_loop && is_candidate(nest, item)
    })
}

#[derive(Default)]
struct Hoist {
    /// How many branches are around the innermost loop so far, if that has loops inside.
    branches: Option<usize>,
}

impl Rule for Hoist {
    fn item(&mut self, walk: &mut Walk, item: &Item) -> Step {
        if let Item::Repeat(r) = item {
            let inside = r
                .body
                .iter()
                .any(Item::has_loop)
                .then_some(walk.enclosing.len());
            let outside = std::mem::replace(&mut self.branches, inside);
            walk.item(self, item)?;
            self.branches = outside;
            return Ok(());
        } else if let Item::Load { result, access } = item
            && !walk.nest.form.is_hoisted(item)
            && let access = walk.access(self, access)
            && walk.nest.form.varies(access.addr) == 0
            && !walk.options.pinned.contains(&access.inst)
        {
            let Nest {
                form, invariants, ..
            } = &mut *walk.nest;
            let same = invariants
                .iter()
                .find(|(_, other)| other.same_place(&access));
            // It may be in the lone copy after an unrolled loop, which `remainder` has to find whole.
            let is_beside_loop = self.branches.is_some_and(|n| n < walk.enclosing.len());
            if same.is_some() || access.anywhere || !is_beside_loop {
                let invariant = same.map_or_else(|| form.result(access.ty, 0), |same| same.0);
                invariants.push((invariant, access));
                walk.bind(*result, invariant);
                // A repeat of what no store can change tells the guard nothing.
                if !access.flags.readonly() || !walk.loaded.iter().any(|load| load.0 == invariant) {
                    walk.push(Item::Load {
                        result: invariant,
                        access,
                    });
                }
                walk.changed = true;
                return Ok(());
            }
        }
        walk.item(self, item)
    }
}

/// Has the guard test that no store overlaps a hoisted load, and pins those for which it cannot.
pub(super) fn separate(walk: &mut Walk) -> Step<bool> {
    let Nest {
        form,
        proof,
        body,
        invariants,
        ..
    } = &mut *walk.nest;
    let loads = invariants
        .iter()
        .filter(|(_, load)| load.id != Access::LENGTH);
    let hoisted = Vec::from_iter(loads.copied());
    if hoisted.is_empty() {
        return Ok(false);
    }
    let (memory, pinned) = (Memory::new(form, &hoisted, body), walk.options.pinned.len());
    let (loads, others) = memory.sites.split_at(hoisted.len());
    for load in loads {
        let mut is_apart = |other| {
            !load.depends(other)
                || !walk.options.skips_overlap && memory.separate(form, proof, load, other).is_ok()
        };
        if !others.iter().all(&mut is_apart) {
            walk.options.pinned.push(load.access.inst);
        }
    }
    (walk.options.pinned.len() == pinned)
        .then_some(false)
        .ok_or(Stop::Again)
}
