//! Lifts the branches that leave the hot paths of a loop: counted exits, checks, searches and
//! slow paths.

use super::Lifter;
use super::branch::{Edge, Flow, Kind, Mode, Walk};
use crate::Reason;
use crate::form::{Affine, Item, Node, Way};
use crate::ssa::is_failure;
use cranelift_codegen::ir::Inst;

/// One successor of a branch, which is taken if `cond != 0` equals `when`.
pub(super) struct Departure {
    pub branch: Inst,
    pub successor: usize,
    pub cond: Node,
    pub when: bool,
    pub edge: Edge,
    /// The other successor is the back edge.
    pub is_latch: bool,
}

impl Departure {
    pub fn way(&self) -> Way {
        Way::Edge(self.branch, self.successor)
    }
}

/// The counted exit that a walk met last.
pub(super) struct CountedExit {
    pub departure: Departure,
    pub margin: Affine,
    /// The margin is a distance that has to reach zero exactly.
    pub by_equality: bool,
    /// How many items and conditions came before it.
    pub items: usize,
    pub mark: usize,
}

impl Lifter<'_, '_> {
    /// Lifts `exit`, and says how the walk ends if it is certain to be taken.
    pub(super) fn exit(
        &mut self,
        walk: &mut Walk,
        exit: Departure,
        kind: Kind,
        items: &mut Vec<Item>,
    ) -> Result<Option<Flow>, Reason> {
        let Departure { cond, when, .. } = exit;
        let is_known = self.nest.form.as_const(cond).is_some();
        let is_root = walk.l == self.root;
        match (walk.mode, kind) {
            _ if walk.in_arm => {}
            (Mode::Simulate, Kind::Break) if is_known => return Ok(Some(Flow::Broke(exit.edge))),
            (Mode::Simulate, Kind::Leave) if is_known && is_root => {
                items.push(Item::Exit {
                    cond,
                    when,
                    way: exit.way(),
                    args: exit.edge.1,
                });
                return Ok(Some(Flow::Left));
            }
            (Mode::Finish { by_equality }, Kind::Break) => {
                // The count is exact if the counter has not wrapped on its way to this last test,
                // which then fails. An equality fails even if it has.
                if !is_known && !by_equality {
                    self.require_taken(&exit)?;
                }
                return Ok(Some(Flow::Broke(exit.edge)));
            }
            _ => {}
        }
        let is_check = kind == Kind::Leave && is_failure(self.cx.func, exit.edge.0);
        let ends = kind == Kind::Break || kind == Kind::Leave && !is_check && is_root;
        if ends
            && self.nest.form.varies(cond) != 0
            && !walk.in_arm
            && walk.mode != Mode::Simulate
            && let Some((margin, by_equality)) = self.exit_margin(cond, !when)
        {
            if kind == Kind::Leave {
                self.nest.guard.require_exit(margin.clone());
            } else if walk.exit.is_some() {
                return Err(Reason::IrregularNest);
            } else if self.fusion.is_none() {
                self.open_exits.push(margin.base);
            }
            let (items, mark) = (items.len(), self.nest.guard.mark());
            walk.exit = Some(CountedExit {
                departure: exit,
                margin,
                by_equality,
                items,
                mark,
            });
        } else if kind == Kind::Break {
            return Err(Reason::IrregularNest);
        } else {
            self.side_exit(walk, exit, kind, is_check, items)?;
        }
        Ok(None)
    }

    fn require_taken(&mut self, &Departure { cond, when, .. }: &Departure) -> Result<(), Reason> {
        let form = &self.nest.form;
        // An invariant comparison that was extended is an affine, and has no margin.
        if form.comparison(cond).is_none() && form.varies(cond) == 0 {
            self.nest.guard.test(cond, when);
        } else {
            let (margin, _) = self.margin(cond, when).ok_or(Reason::IrregularNest)?;
            self.nest.guard.require(&self.nest.form, margin);
        }
        Ok(())
    }

    /// Leaves in the fast loop what the guard cannot rule out of an exit that has no count.
    fn side_exit(
        &mut self,
        walk: &Walk,
        exit: Departure,
        kind: Kind,
        is_check: bool,
        items: &mut Vec<Item>,
    ) -> Result<(), Reason> {
        let unproved = self.unproved(exit.cond, !exit.when, is_check);
        let (way, args) = if kind == Kind::Rare {
            // Only the original can take the path, so the iteration has to start again there.
            let (header, target) = (self.cx.loops.header(walk.l), exit.edge.0);
            let can_restart =
                !self.has_stored() && walk.l == self.root && self.cx.func.layout.is_cold(target);
            if !unproved.is_empty() && !can_restart || self.options.unroll_root {
                let obstacle = self.cx.paths.obstacle(header, target);
                return Err(obstacle.map_or(Reason::SlowPath, |inst| self.blame(inst)));
            }
            self.nest.reenters = true;
            (Way::Resume, self.nest.state.clone())
        } else {
            (exit.way(), exit.edge.1)
        };
        for (cond, want) in unproved {
            items.push(Item::Exit {
                cond,
                when: !want,
                way,
                args: args.clone(),
            });
            self.certain = false;
        }
        Ok(())
    }
}
