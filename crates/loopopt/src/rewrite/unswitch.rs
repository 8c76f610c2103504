//! Assumes that an invariant branch goes one way.
//!
//! The test that keeps an inner loop from running when it has nothing to do is taken to pass. Of
//! the others, the first gets a version for each way.

use super::nest::Step;
use super::walk::{Rule, Walk};
use crate::Transform;
use crate::form::{Item, Node, Why};
use cranelift_codegen::ir::types;

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    walk.run_if(
        &mut Unswitch,
        |nest, item| matches!(*item, Item::If { cond, .. } if nest.form.varies(cond) == 0),
    )
}

struct Unswitch;

impl Rule for Unswitch {
    fn branch(&mut self, walk: &mut Walk, cond: Node, arms: &[Vec<Item>; 2]) -> Node {
        let form = &walk.nest.form;
        if form.varies(cond) != 0 || form.as_const(cond).is_some() {
            return cond;
        }
        let [first, second] = [0, 1].map(|arm| arms[arm].iter().any(Item::has_loop));
        let outcome = if first != second && walk.options.peel.is_none() {
            walk.nest.fragile = true;
            first
        } else if walk.may_split() && *walk.nest.splits.second.get_or_insert(cond) == cond {
            walk.nest.transforms.insert(Transform::Version);
            !walk.options.is_second
        } else {
            return cond;
        };
        walk.nest.proof.guard.test(cond, outcome);
        walk.assume(Why::Branch);
        walk.nest.form.int(types::I8, outcome.into())
    }
}
