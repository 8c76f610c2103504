//! Eliminates the levels from the conditions, which leaves limits and facts.

use super::{Condition, Guard};
use crate::Reason;
use crate::form::{Affine, Form, Level, Range};
use cranelift_codegen::ir::types;

/// The count of a loop that nothing else bounds. The original takes over after it.
const ENDLESS: i64 = 1 << 44;
/// No loop of a fast nest runs more iterations, so that the emitter's pointers cannot come round.
pub(crate) const MAX_COUNT: i64 = 1 << 54;

impl Guard {
    /// Replaces each condition by those at the ends of `level`, which runs `count` times.
    pub fn close(&mut self, form: &mut Form, level: Level, count: &Affine) -> Result<(), Reason> {
        for Condition { value, is_exit } in self.strongest(form) {
            let Some(stride) = value.stride(level) else {
                self.conditions.push(Condition { value, is_exit });
                continue;
            };
            let stride = self.range(form, stride);
            // A stride that is no constant can still be zero throughout, and then one end stays.
            let (may_fall, may_rise) = (stride.lo < 0, stride.hi > 0);
            if may_fall {
                let last = self
                    .at_last(form, &value, level, count)
                    .ok_or(Reason::TooLarge)?;
                self.require(form, last);
            }
            if may_rise || !may_fall {
                self.require(form, value.first(level));
            }
        }
        Ok(())
    }

    /// Puts `position / divisor` for the iteration number of `level` in each condition.
    pub fn renumber(
        &mut self,
        form: &mut Form,
        level: Level,
        position: &Affine,
        divisor: i64,
    ) -> Result<(), Reason> {
        for Condition { value, .. } in &mut self.conditions {
            let renumbered = value.at_fraction(&mut form.exprs, level, position, divisor);
            *value = renumbered.ok_or(Reason::IrregularNest)?;
        }
        Ok(())
    }

    /// Takes the conditions, without those that another one implies.
    fn strongest(&mut self, form: &Form) -> Vec<Condition> {
        // Most repeat an earlier one but for a constant, and need no ranges.
        let mut distinct: Vec<Condition> = Vec::new();
        for new in std::mem::take(&mut self.conditions) {
            let repeats = |old: &Condition| new.value.distance(&form.exprs, &old.value);
            match distinct
                .iter_mut()
                .find_map(|old| Some((repeats(old)?, old)))
            {
                Some((excess, old)) => {
                    old.is_exit |= new.is_exit;
                    if excess < 0 {
                        old.value = new.value;
                    }
                }
                None => distinct.push(new),
            }
        }
        let mut kept: Vec<Condition> = Vec::new();
        for new in distinct {
            let implies = |a: &Condition, b: &Condition| {
                a.value.strides == b.value.strides && self.at_most(form, a.value.base, b.value.base)
            };
            if let Some(old) = kept.iter_mut().find(|old| implies(old, &new)) {
                old.is_exit |= new.is_exit;
            } else {
                let weaker = kept.extract_if(.., |old| implies(&new, old));
                let is_exit = weaker.fold(new.is_exit, |is_exit, old| is_exit || old.is_exit);
                kept.push(Condition { is_exit, ..new });
            }
        }
        kept
    }

    /// Turns the conditions, which have no inner level left, into limits and facts. Returns
    /// whether one of the loop's own exits is among the limits.
    pub fn solve(&mut self, form: &mut Form, at_most: Option<i64>) -> Result<bool, Reason> {
        let mut conditions = self.strongest(form);
        conditions.sort_by_key(|c| !c.is_exit);
        let mut counted = false;
        for condition in conditions {
            let Condition { value, is_exit } = &condition;
            let stride = value.stride(Level::ROOT);
            let limit = match (stride, value.const_stride(&form.exprs, Level::ROOT)) {
                (_, Some(step @ ..0)) => self
                    .passes(form, value.base, -step)
                    .ok_or(Reason::TooLarge)?,
                (Some(stride), None) if *is_exit && self.ascends(form, stride) == Some(false) => {
                    let fall = form.exprs.neg(stride);
                    self.passes_by_division(form, value.base, fall)?
                }
                _ => {
                    self.conditions.push(condition);
                    continue;
                }
            };
            counted |= is_exit;
            self.limit(form, limit);
        }
        let most = at_most.unwrap_or(if counted { MAX_COUNT } else { ENDLESS });
        let most = form.exprs.constant(types::I64, most);
        self.limit(form, most);
        let count = self.count(form);
        self.assumed
            .insert(count.base, Range::new(1, self.most(form).max(1)));
        self.settle(form)?;
        Ok(counted)
    }

    /// Turns the conditions into facts, given the root's count.
    pub(super) fn settle(&mut self, form: &mut Form) -> Result<(), Reason> {
        let count = self.count(form);
        self.close(form, Level::ROOT, &count)?;
        std::mem::take(&mut self.conditions)
            .into_iter()
            .try_for_each(|c| self.fact(form, c.value.base))
    }
}
