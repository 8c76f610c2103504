//! Lifts an unrolled inner loop, its remainder and the tests around them as one loop.
//!
//! ```text
//! if n >= 4 { do { B(i); B(i + 1); B(i + 2); B(i + 3); i += 4 } while i != n & -4 }
//! if n & 3 != 0 { do { B(i); i += 1 } while --left != 0 }
//!     =>    for i in 0..n { B(i) }
//! ```
//!
//! The code is lifted once for each [`Case`]: whole passes only, both, and a remainder only. In a
//! case the tests fold, and what is left has to be the iterations from 0 to `n` of the one `B`
//! that the first case gave. All that a case asks of the guard is asked for every position that
//! its code can have, so no case has to be told from another at run time.

mod case;
mod pattern;

use super::Lifter;
use super::branch::{Edge, Flow, Walk};
use crate::form::{self, Affine, Item, Level, Node, Phi, Range};
use crate::rewrite::reroll::{Equality, Rebuild, Rolled, choices, multiple, roll};
use crate::{Reason, Transform};
use case::{COUNT_BITS, Case, Length, SPLIT};
use clif_scev::Loop;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{BlockCall, Inst, JumpTable, Value};
use pattern::Pattern;

/// A counter that moves further than this in one iteration could wrap within the count's limit.
const MAX_STEP: u64 = 8;

/// Consecutive iterations that one loop, or one lone copy, has to run.
struct Segment {
    start: Affine,
    length: Length,
    /// The iterations in one pass.
    copies: i64,
}

/// The loop that is being put together, in one case.
pub(super) struct Fusion {
    level: Level,
    /// The iterations in all, as an `i64`.
    count: Affine,
    case: Case,
    /// What is still to run, last first.
    segments: Vec<Segment>,
    /// The iteration, once the first case has met its loop.
    rolled: Option<(Rolled, Equality)>,
    /// What its phis hold at this point.
    state: Vec<Node>,
    /// How many branches are around the code.
    enclosing: usize,
}

/// What one case leaves.
struct Outcome {
    state: Vec<Node>,
    /// The arguments of the block after the code, then the values that are defined on the way.
    outputs: Vec<Node>,
}

const IRREGULAR: Reason = Reason::IrregularNest;

impl Lifter<'_, '_> {
    /// Whether a loop and its remainder may become one here, inside `l`.
    pub(super) fn may_fuse(&self, l: Loop) -> bool {
        self.fusion.is_none()
            && !self.cx.loops.children(l).is_empty()
            && self.cx.config.allows(Transform::Reroll)
    }

    /// Whether this point is in a case, but in none of its loops.
    pub(super) fn between_segments(&self) -> bool {
        let fusion = self.fusion.as_ref();
        fusion.is_some_and(|fusion| self.open & fusion.level.bit() == 0)
    }

    /// `cond`, as a constant if the case settles it.
    pub(super) fn settled_by_case(&mut self, cond: Node) -> Node {
        if !self.between_segments() || !form::is_word(self.nest.form.ty(cond)) {
            return cond;
        }
        let test = self.nest.form.compare_imm(IntCC::NotEqual, cond, 0);
        let test = self.in_case(test);
        self.nest.form.as_const(test).map_or(cond, |_| test)
    }

    /// Lifts the code from `inst` on, a `br_table` on `index` with two entries.
    pub(super) fn fuse_table(
        &mut self,
        walk: &mut Walk,
        inst: Inst,
        (index, table): (Value, JumpTable),
        items: &mut Vec<Item>,
    ) -> Result<Edge, Reason> {
        let dfg = &self.cx.func.dfg;
        let (&[default, _, one], true) =
            (dfg.jump_tables[table].all_branches(), self.may_fuse(walk.l))
        else {
            return Err(self.blame(inst));
        };
        let [one_block, default_block] = [one, default].map(|call| call.block(&dfg.value_lists));
        if !self.stays(walk.l, one_block) || !self.stays(walk.l, default_block) {
            return Err(self.blame(inst));
        }
        let count = self.value(index);
        let pattern = self.table_pattern(walk.l, inst, count, one_block);
        let pattern = pattern.ok_or_else(|| self.blame(inst))?;
        // The guard keeps the count from being 0, which leaves two ways.
        let is_one = self.nest.form.compare_imm(IntCC::Equal, count, 1);
        self.nest.fragile = true;
        self.nested(|lifter| lifter.fuse(walk, &pattern, (is_one, [one, default]), items))
    }

    /// Lifts the code of `pattern`, which starts with a branch on `cond` to one of `calls`.
    pub(super) fn fuse(
        &mut self,
        walk: &mut Walk,
        pattern: &Pattern,
        (cond, calls): (Node, [BlockCall; 2]),
        items: &mut Vec<Item>,
    ) -> Result<Edge, Reason> {
        let level = self.new_level()?;
        // A lone copy that is all there is has a constant index, which hides what it is a copy of.
        let least = if pattern.copies == 2 && pattern.count.is_invariant() {
            2
        } else {
            1
        };
        let count = self.fused_count(&pattern.count, least).ok_or(IRREGULAR)?;
        let defined = self.defined_in(pattern);
        let (was_certain, was_in_arm) = (self.certain, std::mem::replace(&mut walk.in_arm, true));
        let (mut rolled, mut outcomes, mut cost) = (None, Vec::new(), None);
        let cases = [[true, false], [true, true], [false, true]];
        for parts in cases.into_iter().filter(|parts| parts[0] || least == 1) {
            let instructions = self.instructions;
            self.certain = false;
            self.fusion = Some(self.begin_case(pattern, level, &count, parts, rolled));
            let outputs = self.walk_case(walk, pattern, (cond, calls), &defined)?;
            let fusion = self.fusion.take().ok_or(IRREGULAR)?;
            self.close_split(pattern, &fusion)?;
            rolled = fusion.rolled;
            outcomes.push(Outcome {
                state: fusion.state,
                outputs,
            });
            cost.get_or_insert_with(|| (self.nest.weights.clone(), self.instructions));
            self.instructions = instructions;
        }
        (self.certain, walk.in_arm) = (was_certain, was_in_arm);
        (self.nest.weights, self.instructions) = cost.ok_or(IRREGULAR)?;
        self.nest.rerolled(level, pattern.copies);
        let (rolled, mut equality) = rolled.ok_or(IRREGULAR)?;
        let mut args = self.outputs(&rolled.phis, &mut equality, &outcomes);
        let values = args.split_off(args.len() - defined.len());
        self.values.extend(defined.into_iter().zip(values));
        let fused = Item::Loop(form::Loop {
            level,
            count: self.nest.form.node(count),
            width: 1,
            after: None,
            runs: true,
            phis: rolled.phis,
            body: rolled.body,
        });
        let form = &self.nest.form;
        let inputs = form.inputs(std::slice::from_ref(&fused));
        if inputs.iter().any(|&n| form.varies(n) & SPLIT.bit() != 0) {
            return Err(IRREGULAR);
        }
        items.push(fused);
        Ok((pattern.end, args))
    }

    /// The `i64` count, which the guard keeps from `least` to below 2^`COUNT_BITS` at this point.
    fn fused_count(&mut self, narrow: &Affine, least: i64) -> Option<Affine> {
        let count = self.nest.guard.widen(&mut self.nest.form, narrow, false)?;
        let is_tested = least == 1 && self.is_known_nonzero(&count);
        let (form, guard) = (&mut self.nest.form, &mut self.nest.guard);
        let x = &mut form.exprs;
        let above = count.offset(x, if is_tested { 0 } else { -least });
        let below = count.scale(x, -1).offset(x, (1 << COUNT_BITS) - 1);
        guard.require(form, above);
        guard.require(form, below);
        self.nest.fragile |= !count.is_invariant();
        Some(count)
    }

    /// The values that are defined between the two tests, which later code may name.
    fn defined_in(&self, pattern: &Pattern) -> Vec<Value> {
        let (dfg, layout) = (&self.cx.func.dfg, &self.cx.func.layout);
        let values = pattern.between.iter().flat_map(|&block| {
            let results = layout.block_insts(block).flat_map(|i| dfg.inst_results(i));
            dfg.block_params(block).iter().chain(results)
        });
        values.copied().collect()
    }

    fn begin_case(
        &mut self,
        pattern: &Pattern,
        level: Level,
        count: &Affine,
        parts: [bool; 2],
        rolled: Option<(Rolled, Equality)>,
    ) -> Fusion {
        let form = &mut self.nest.form;
        let case = Case::new(form, count, pattern.copies, pattern.is_prologue, parts);
        let mut order = [(&case.whole, pattern.copies), (&case.rest, 1)];
        if pattern.is_prologue {
            order.reverse();
        }
        let starts = [multiple(form, SPLIT, 0), order[0].0.value(form)];
        let segments = order.into_iter().zip(starts).rev();
        let segments = segments.map(|((length, copies), start)| Segment {
            start,
            length: length.clone(),
            copies,
        });
        let phis = rolled.iter().flat_map(|(rolled, _)| &rolled.phis);
        Fusion {
            level,
            count: count.clone(),
            segments: segments.filter(|s| s.length.range.hi > 0).collect(),
            case,
            state: phis.map(|phi| phi.init).collect(),
            rolled,
            enclosing: self.enclosing.len(),
        }
    }

    /// Walks the code in the case that has begun, and gives its outputs.
    fn walk_case(
        &mut self,
        walk: &mut Walk,
        pattern: &Pattern,
        (cond, calls): (Node, [BlockCall; 2]),
        defined: &[Value],
    ) -> Result<Vec<Node>, Reason> {
        let cond = self.in_case(cond);
        let cond = self.settled_by_case(cond);
        let outcome = self.nest.form.as_const(cond).ok_or(IRREGULAR)?;
        let (edge, mut items) = (self.edge(calls[usize::from(outcome == 0)]), Vec::new());
        let Flow::Arrived(mut outputs) = self.region(walk, edge, pattern.end, &mut items)? else {
            return Err(IRREGULAR);
        };
        let fusion = self.fusion.as_mut().ok_or(IRREGULAR)?;
        let is_complete = fusion.lone_copy(&mut self.nest.form, &mut items).is_some();
        if !is_complete || !fusion.segments.is_empty() {
            return Err(IRREGULAR);
        }
        outputs.extend(defined.iter().map(|&value| self.value(value)));
        Ok(outputs)
    }

    /// Requires what depends on the point of the split for all that it can be.
    fn close_split(&mut self, pattern: &Pattern, fusion: &Fusion) -> Result<(), Reason> {
        let (form, guard) = (&mut self.nest.form, &mut self.nest.guard);
        let (divisor, after) = match pattern.is_prologue {
            true => (1, &fusion.case.whole),
            false => (pattern.copies, &fusion.case.rest),
        };
        let points = fusion
            .count
            .offset(&mut form.exprs, 1 - after.range.lo as i64);
        let position = multiple(form, SPLIT, 1);
        guard.renumber(form, SPLIT, &position, divisor)?;
        guard.close(form, SPLIT, &points)
    }

    /// Lifts the loop `l` as the next segment of the case, which takes `items` along.
    pub(super) fn segment(
        &mut self,
        l: Loop,
        inits: &[Node],
        items: &mut Vec<Item>,
    ) -> Result<Edge, Reason> {
        let is_straight = self.between_segments();
        let fusion = self.fusion.as_mut().ok_or(IRREGULAR)?;
        let level = fusion.level;
        (is_straight && fusion.enclosing == self.enclosing.len())
            .then(|| fusion.lone_copy(&mut self.nest.form, items))
            .flatten()
            .ok_or(IRREGULAR)?;
        let mut lifted = self.body(l, level, inits)?;
        let exit = lifted.exit.take().filter(|_| lifted.bottom_tested);
        let (form, guard) = (&mut self.nest.form, &mut self.nest.guard);
        let fusion = self.fusion.as_mut().ok_or(IRREGULAR)?;
        let (exit, segment) = exit.zip(fusion.segments.pop()).ok_or(IRREGULAR)?;
        let copies = segment.copies;
        // The distance to the exit is zero on the last pass, and too short to have wrapped.
        let last = segment.length.value(form).offset(&mut form.exprs, -copies);
        let step = exit.margin.const_stride(&form.exprs, level).unwrap_or(0);
        let at_last = exit
            .margin
            .at_fraction(&mut form.exprs, level, &last, copies);
        if !(1..=MAX_STEP * copies as u64).contains(&step.unsigned_abs())
            || form.exprs.ty(exit.margin.base).bits() < 32
            || at_last.and_then(|a| fusion.case.range(form, &a)) != Some(Range::new(0, 0))
        {
            return Err(IRREGULAR);
        }
        let position = multiple(form, level, 1).sub(&mut form.exprs, &segment.start);
        let passes = fusion.count.offset(&mut form.exprs, 1 - copies);
        guard.renumber(form, level, &position, copies)?;
        guard.close(form, level, &passes)?;
        let mut after = Rebuild::new(level, last, copies, u32::MAX);
        for phi in &lifted.phis {
            after.bind(phi.next, phi.last);
        }
        let Item::Loop(lifted) = lifted.into_item(guard.count, true) else {
            return Err(IRREGULAR);
        };
        fusion.passes(form, &segment, &lifted).ok_or(IRREGULAR)?;
        let arg = |&arg: &Node| {
            let known = after.node(&mut self.nest.form, arg);
            known.unwrap_or_else(|| self.lost(arg))
        };
        let (target, args) = exit.departure.edge;
        Ok((target, args.iter().map(arg).collect()))
    }

    /// Each output as a value that the fused loop leaves, or as one that all cases agree on.
    fn outputs(&mut self, phis: &[Phi], equality: &mut Equality, cases: &[Outcome]) -> Vec<Node> {
        let output = |(i, &node): (usize, &Node)| {
            let form = &mut self.nest.form;
            if form.varies(node) & SPLIT.bit() == 0 && cases.iter().all(|c| c.outputs[i] == node) {
                return node;
            }
            let mut is_state = |j: usize| {
                let mut agrees =
                    |case: &Outcome| equality.holds(form, case.state[j], case.outputs[i]);
                cases.iter().all(&mut agrees)
            };
            match (0..phis.len()).find(|&j| is_state(j)) {
                Some(j) => phis[j].last,
                None => self.lost(node),
            }
        };
        cases[0].outputs.iter().enumerate().map(output).collect()
    }

    /// A stand-in for a value like `node` that the fused loop does not compute. The nest is
    /// declined if it turns out to be needed.
    fn lost(&mut self, node: Node) -> Node {
        let lost = self.nest.form.result(self.nest.form.ty(node), self.open);
        self.lost.push(lost);
        lost
    }
}

impl Fusion {
    /// Takes `items`, which are in no loop. If there are any, they have to be the one iteration
    /// of the next segment.
    fn lone_copy(&mut self, form: &mut form::Form, items: &mut Vec<Item>) -> Option<()> {
        let items = std::mem::take(items);
        if !items.is_empty() {
            let segment = self.segments.pop_if(|s| s.length.range.hi == 1)?;
            let (rolled, equality) = self.rolled.as_mut()?;
            self.state = rolled.covers(form, equality, &segment.start, 1, &self.state, &items)?;
        }
        Some(())
    }

    /// Takes `l`, whose passes have to be those of `segment`.
    fn passes(&mut self, form: &mut form::Form, segment: &Segment, l: &form::Loop) -> Option<()> {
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
