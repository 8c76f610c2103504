//! The proof that what one case runs is the iterations of one rolled loop.

use super::case::Length;
use crate::form::{self, Affine, Item, Node, Phi};
use crate::rewrite::reroll::{Equality, Rolled, choices, multiple, roll};

/// Consecutive iterations that one loop, or one lone copy, has to run.
#[derive(Clone)]
pub(super) struct Segment {
    pub start: Affine,
    pub length: Length,
    /// The iterations in one pass.
    pub copies: i64,
}

/// The loop that is being put together.
#[derive(Default)]
pub(super) struct Fusion {
    /// What the case still has to run, last first.
    pub segments: Vec<Segment>,
    /// The iteration, once the first case has met its loop.
    pub rolled: Option<(Rolled, Equality)>,
    /// What its phis hold at this point.
    pub state: Vec<Node>,
}

impl Fusion {
    /// Takes `items`, which are in no loop. If there are any, they have to be the one iteration
    /// of the next segment.
    pub fn lone_copy(&mut self, form: &mut form::Form, items: &mut Vec<Item>) -> Option<()> {
        let items = std::mem::take(items);
        if !items.is_empty() {
            let segment = self.segments.pop_if(|s| s.length.range.hi == 1)?;
            let (rolled, equality) = self.rolled.as_mut()?;
            self.state = rolled.covers(form, equality, &segment.start, 1, &self.state, &items)?;
        }
        Some(())
    }

    /// Takes `l`, whose passes have to be those of `segment`.
    pub fn passes(
        &mut self,
        form: &mut form::Form,
        segment: &Segment,
        l: &form::Loop,
    ) -> Option<()> {
        let Some((rolled, equality)) = &mut self.rolled else {
            // The first case has this one segment, which starts at 0.
            let mut equality = Equality::new(form);
            self.rolled = Some((roll(form, &mut equality, l, segment.copies)?, equality));
            self.state = l.phis.iter().map(|phi| phi.last).collect();
            return Some(());
        };
        let first = multiple(form, l.level, segment.copies).add(&mut form.exprs, &segment.start);
        let carriers = |&value: &Node| {
            let phis = l.phis.iter().copied();
            phis.filter(|phi| equality.holds(form, phi.init, value))
                .collect()
        };
        let carriers: Vec<Vec<Phi>> = self.state.iter().map(carriers).collect();
        let mut ways = choices(&carriers);
        let phis = ways
            .find(|phis| rolled.repeats(form, equality, &first, segment.copies, phis, &l.body))?;
        self.state = phis.iter().map(|phi| phi.last).collect();
        Some(())
    }
}
