//! Moves what the cases assume, and their invariant loads, ahead of the one loop.

use super::IRREGULAR;
use super::case::{Case, SPLIT};
use super::copy::CaseCopy;
use super::fusion::Segment;
use super::pattern::Pattern;
use crate::Reason;
use crate::form::{Access, Affine, Item, Level, Node, Why, each_item};
use crate::rewrite::guard::may_change;
use crate::rewrite::nest::{Step, Stop};
use crate::rewrite::reroll::multiple;
use crate::rewrite::walk::Walk;

pub(super) struct Assumptions<'a> {
    count: &'a Affine,
    pattern: &'a Pattern,
    /// The loads that have moved.
    pub loaded: Vec<(Node, Access)>,
    stores: Vec<Access>,
    /// One of those may change a load that has moved.
    may_be_stale: bool,
}

impl<'a> Assumptions<'a> {
    /// For the `items` of `pattern`, which run `count` iterations.
    pub fn new(count: &'a Affine, pattern: &'a Pattern, items: &[Item]) -> Self {
        let mut stores = Vec::new();
        each_item(items, &mut |item| {
            if let Item::Store { access, .. } = item {
                stores.push(*access);
            }
        });
        Assumptions {
            count,
            pattern,
            loaded: Vec::new(),
            stores,
            may_be_stale: false,
        }
    }

    /// Takes them out of the `items` that `copy` has made.
    pub fn take(&mut self, walk: &mut Walk, copy: &CaseCopy, items: &mut Vec<Item>) -> Step {
        let mut segments = copy.loops.iter();
        for mut item in std::mem::take(items) {
            let within = match &item {
                Item::Loop(l) => Some((l.level, segments.next().ok_or(IRREGULAR)?)),
                _ => None,
            };
            if self.strip(walk, &copy.case, within, &mut item)? {
                items.push(item);
            }
            self.close(walk, &copy.case, within)?;
        }
        Ok(())
    }

    /// Takes them out of `item`, which is in the loop `within`, and says whether the item stays.
    fn strip(
        &mut self,
        walk: &mut Walk,
        case: &Case,
        within: Option<(Level, &Segment)>,
        item: &mut Item,
    ) -> Step<bool> {
        match *item {
            Item::Assume(ref claim, why) => {
                walk.nest
                    .proof
                    .guard
                    .assume_claim(&walk.nest.form, claim, why)
            }
            Item::Load { result, access } if walk.nest.form.is_hoisted(item) => {
                let is_length = |load: &Access| load.id == Access::LENGTH;
                let is_same = |(node, load): &(Node, Access)| {
                    *node == result && is_length(load) == is_length(&access)
                };
                if !self.loaded.iter().any(is_same) {
                    // Whether the original makes it depends on the case.
                    if !access.is_safe_anywhere() && (!access.speculable || self.may_be_stale) {
                        walk.options.pinned.push(access.inst);
                        return Err(Stop::Again);
                    }
                    self.may_be_stale |= may_change(&self.stores, &access);
                    self.loaded.push((result, access));
                    self.close(walk, case, within)?;
                    walk.push(item.clone());
                }
            }
            _ => {
                for list in item.children_mut() {
                    for mut inner in std::mem::take(list) {
                        if self.strip(walk, case, within, &mut inner)? {
                            list.push(inner);
                        }
                    }
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Assumes what has been taken out for every position that its code can have.
    fn close(
        &self,
        walk: &mut Walk,
        case: &Case,
        within: Option<(Level, &Segment)>,
    ) -> Result<(), Reason> {
        let (form, guard) = (&mut walk.nest.form, &mut walk.nest.proof.guard);
        if guard.mark() > 0 {
            if let Some((level, segment)) = within {
                let position = multiple(form, level, 1).sub(&mut form.exprs, &segment.start);
                let passes = self.count.offset(&mut form.exprs, 1 - segment.copies);
                guard.renumber(form, level, &position, segment.copies)?;
                guard.close(form, level, &passes)?;
            }
            let (divisor, after) = match self.pattern.is_prologue {
                true => (1, &case.whole),
                false => (self.pattern.copies, &case.rest),
            };
            let points = self
                .count
                .offset(&mut form.exprs, 1 - after.range.lo as i64);
            let position = multiple(form, SPLIT, 1);
            guard.renumber(form, SPLIT, &position, divisor)?;
            guard.close(form, SPLIT, &points)?;
        }
        walk.assume(Why::Count);
        Ok(())
    }
}
