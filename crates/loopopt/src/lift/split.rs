//! Branches whose outcome the guard can fix: unswitching, range splitting and peeling.
//!
//! A comparison of affines has one outcome on the early iterations and the other on the late ones.
//! A fast loop assumes one phase. If the early one is short it is peeled; otherwise each phase
//! gets a fast loop, one after the other.

use super::Lifter;
use crate::Transform;
use crate::form::{Level, Node};
use clif_scev::Loop;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Inst, Opcode};

/// An early phase of at most this many iterations is peeled.
const MAX_PEEL: i64 = 3;

/// The iterations that a fast loop covers. For an invariant condition, true counts as early.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Early,
    Late,
}

/// An instruction, and which part of its condition: 1 is the whole, and the operands of part `n`
/// are `2n` and `2n + 1`.
type Test = (Inst, u8);

/// What the lifts of one loop assume.
#[derive(Clone, Default)]
pub(crate) struct Splits {
    phases: Vec<(Test, Phase)>,
    /// How many iterations have to run first.
    pub peel: i64,
    /// The branch whose late phase deserves a fast loop too.
    second: Option<Test>,
    /// That branch changes its way during the loop.
    pub in_sequence: bool,
    /// One iteration between its phases belongs to neither.
    pub has_gap: bool,
}

impl Splits {
    /// The assumptions for the second fast loop, if there is one.
    pub fn second(&self) -> Option<Splits> {
        let mut second = self.clone();
        second
            .phases
            .iter_mut()
            .find(|(test, _)| Some(*test) == self.second)?
            .1 = Phase::Late;
        Some(second)
    }

    fn phase(&self, test: Test) -> Option<Phase> {
        self.phases.iter().find(|p| p.0 == test).map(|p| p.1)
    }
}

impl Lifter<'_, '_> {
    fn may_split(&self) -> bool {
        self.cx.config.allows(Transform::Version)
            && self.options.peel.is_none()
            && !self.options.unroll_root
    }

    /// Asks for `iterations` to run before the fast loop, and says whether they will.
    pub(super) fn peel(&mut self, iterations: i64) -> bool {
        let peels = self.may_split() && self.cx.loops.children(self.root).is_empty();
        if peels {
            self.nest.splits.peel = self.nest.splits.peel.max(iterations);
            self.nest.transforms.insert(Transform::Version);
        }
        peels
    }

    /// Whether the arm of the branch `inst` of `l` that starts at `target` holds a loop.
    pub(super) fn leads_to_loop(&self, l: Loop, inst: Inst, target: Block) -> bool {
        let (loops, domtree) = (self.cx.loops, self.cx.scev.domtree());
        let is_behind = |&inner: &Loop| domtree.block_dominates(target, loops.header(inner));
        target != self.join(l, inst) && loops.children(l).iter().any(is_behind)
    }

    /// The way that the guard makes the branch `inst` of `l` go, if it can.
    pub(super) fn settled_branch(
        &mut self,
        l: Loop,
        inst: Inst,
        cond: Node,
        targets: [Block; 2],
    ) -> Option<bool> {
        let test = (inst, 1);
        let cond = self.settled_parts(test, cond);
        if self.nest.form.varies(cond) != 0 || self.nest.form.as_const(cond).is_some() {
            return self.nest.form.as_const(cond).map(|c| c != 0);
        }
        let leads_to_loop = |target| self.leads_to_loop(l, inst, target);
        let splits = &self.nest.splits;
        let outcome = match (targets.map(leads_to_loop), splits.phase(test)) {
            // The test that keeps a bottom-tested loop from running when it has nothing to do.
            ([first, second], _) if first != second && self.options.peel.is_none() => first,
            _ if !self.may_split() => return None,
            (_, Some(phase)) => phase == Phase::Early,
            _ if splits.second.is_some() => return None,
            _ => {
                self.nest.splits.phases.push((test, Phase::Early));
                self.nest.splits.second = Some(test);
                true
            }
        };
        if self.nest.splits.second == Some(test) {
            self.nest.transforms.insert(Transform::Version);
        } else {
            self.nest.fragile = true;
        }
        self.nest.guard.test(cond, outcome);
        self.deciders.push(cond);
        Some(outcome)
    }

    /// The operand that a `select`, minimum or maximum picks, if the guard can fix that.
    pub(super) fn settled_choice(
        &mut self,
        inst: Inst,
        opcode: Opcode,
        args: &[Node],
    ) -> Option<Node> {
        let form = &mut self.nest.form;
        let cc = match opcode {
            Opcode::Select => {
                let cond = form.condition(args[0]);
                let cond = self.settled_parts((inst, 1), cond);
                return Some(self.nest.form.select(cond, args[1], args[2]));
            }
            Opcode::Smin => IntCC::SignedLessThanOrEqual,
            Opcode::Smax => IntCC::SignedGreaterThanOrEqual,
            Opcode::Umin => IntCC::UnsignedLessThanOrEqual,
            _ => IntCC::UnsignedGreaterThanOrEqual,
        };
        form.affine(args[0]).and(form.affine(args[1]))?;
        let cond = form.compare(cc, args[0], args[1]);
        self.settled_range((inst, 1), cond)
            .map(|first| args[usize::from(!first)])
    }

    /// `cond`, with a constant for each comparison in it whose outcome the guard can fix.
    fn settled_parts(&mut self, (inst, part): Test, cond: Node) -> Node {
        let form = &self.nest.form;
        let joined = [Opcode::Band, Opcode::Bor]
            .into_iter()
            .find_map(|opcode| Some((opcode, form.args_of::<2>(cond, opcode)?)));
        let Some((opcode, args)) =
            joined.filter(|(_, args)| part < 32 && args.iter().all(|&arg| form.is_bool(arg)))
        else {
            let outcome = self.settled_range((inst, part), form.condition(cond));
            return outcome.map_or(cond, |outcome| {
                self.nest.form.int(self.nest.form.ty(cond), outcome.into())
            });
        };
        let [a, b] = [0, 1].map(|i| self.settled_parts((inst, 2 * part + i), args[usize::from(i)]));
        let form = &mut self.nest.form;
        match [a, b]
            .into_iter()
            .find(|&arg| form.as_const(arg) == Some(1))
        {
            Some(one) if opcode == Opcode::Bor => one,
            Some(one) => {
                if one == a {
                    b
                } else {
                    a
                }
            }
            None => form.binary(opcode, a, b),
        }
    }

    /// The outcome of `cond` in the phase that this fast loop covers.
    fn settled_range(&mut self, test: Test, cond: Node) -> Option<bool> {
        if !self.may_split() || self.nest.form.varies(cond) == 0 {
            return None;
        } else if !self.cx.loops.children(self.root).is_empty() {
            self.nest.has_ranges |= self.in_inner() && self.affine_comparison(cond, true).is_some();
            return None;
        }
        let mark = self.nest.guard.mark();
        let outcome = self.assume_phase(test, cond);
        match outcome {
            Some(_) => self.nest.transforms.insert(Transform::Version),
            None => self.nest.guard.rollback(mark),
        }
        outcome
    }

    fn assume_phase(&mut self, test: Test, cond: Node) -> Option<bool> {
        let (cc, a, b) = self.affine_comparison(cond, true)?;
        let (form, guard) = (&mut self.nest.form, &mut self.nest.guard);
        let equality = matches!(cc, IntCC::Equal | IntCC::NotEqual);
        let margin = guard.margin(
            form,
            if equality { IntCC::SignedLessThan } else { cc },
            &a,
            &b,
        )?;
        let x = &mut form.exprs;
        let step = margin
            .const_stride(x, Level::ROOT)
            .filter(|step| (1..=64).contains(&step.abs()))?;
        // Where an inequality fails; for an equality, where the operands are the other way round.
        let opposite = margin
            .scale(x, -1)
            .offset(x, if equality { -2 } else { -1 });
        let (early, late) = if step < 0 {
            (margin, opposite)
        } else {
            (opposite, margin)
        };
        let short = x
            .as_const(late.base)
            .map(|start| (step.abs() - 1 - start).div_euclid(step.abs()))
            .filter(|&n| n <= MAX_PEEL);
        let near_exit = guard.is_near_exit(form, &early);
        let phase = match (self.nest.splits.phase(test), short) {
            (Some(phase), _) => phase,
            (None, Some(iterations)) => {
                self.peel(iterations);
                Phase::Late
            }
            (None, None) if near_exit => Phase::Early,
            (None, None) if self.nest.splits.second.is_some() => return None,
            (None, None) => {
                (self.nest.splits.second, self.nest.splits.in_sequence) = (Some(test), true);
                self.nest.splits.has_gap = equality;
                Phase::Early
            }
        };
        if self.nest.splits.phase(test).is_none() {
            self.nest.splits.phases.push((test, phase));
        }
        // The lift that finds a need to peel is only a trial: it starts too early for its guard.
        if self.options.resumed || self.nest.splits.peel <= 0 {
            self.nest.guard.require(
                &self.nest.form,
                if phase == Phase::Early { early } else { late },
            );
        }
        Some(if equality {
            cc == IntCC::NotEqual
        } else {
            (phase == Phase::Early) == (step < 0)
        })
    }
}
