//! Walks the blocks of one iteration, and lifts their branches into `If`s, exits and conditions.

use super::Lifter;
use super::paths::is_failure;
use crate::form::{Affine, Imm, Item, Merge, Node, Way};
use crate::{Reason, Transform};
use clif_scev::Loop;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Block, BlockCall, Inst, InstructionData, Opcode};
use smallvec::{SmallVec, smallvec};

/// A block and the arguments that it is entered with.
pub(super) type Edge = (Block, Vec<Node>);

/// How a walk treats the exits of its loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Any iteration.
    Iterate,
    /// The part of the last iteration that comes before the counted exit.
    Finish,
    /// One known iteration, on which the counted exit's condition is a constant.
    Simulate,
}

/// The counted exit that a walk met last.
pub(super) struct CountedExit {
    pub margin: Affine,
    /// The margin is a distance that has to reach zero exactly.
    pub by_equality: bool,
    pub cond: Node,
    pub when: bool,
    pub branch: Inst,
    pub successor: usize,
    pub edge: Edge,
    /// How many items and conditions came before it.
    pub items: usize,
    pub mark: usize,
    /// The branch is the back edge too.
    pub is_latch: bool,
}

/// One walk through the blocks of one loop.
pub(super) struct Walk {
    pub l: Loop,
    pub mode: Mode,
    pub exit: Option<CountedExit>,
    pub in_arm: bool,
}

impl Walk {
    pub fn new(l: Loop, mode: Mode) -> Walk {
        Walk {
            l,
            mode,
            exit: None,
            in_arm: false,
        }
    }
}

/// How a walk ended.
pub(super) enum Flow {
    /// At the block where it was to stop, with these arguments.
    Arrived(Vec<Node>),
    /// In the parent loop.
    Broke(Edge),
    /// Outside the nest; the last item is the exit.
    Left,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Stay,
    /// Into the parent loop, within the nest.
    Break,
    /// Out of the nest.
    Leave,
    /// To a block that only the original has.
    Rare,
}

impl Lifter<'_, '_> {
    /// Lifts one iteration of the loop of `walk`, whose header receives `args`.
    pub(super) fn iteration(
        &mut self,
        walk: &mut Walk,
        args: Vec<Node>,
        items: &mut Vec<Item>,
    ) -> Result<Flow, Reason> {
        let header = self.cx.loops.header(walk.l);
        match self.block(walk, (header, args), items)? {
            Ok(edge) => self.region(walk, edge, header, items),
            Err(flow) => Ok(flow),
        }
    }

    pub(super) fn region(
        &mut self,
        walk: &mut Walk,
        mut edge: Edge,
        stop: Block,
        items: &mut Vec<Item>,
    ) -> Result<Flow, Reason> {
        while edge.0 != stop {
            edge = match self
                .cx
                .loops
                .innermost(edge.0)
                .filter(|&inner| inner != walk.l)
            {
                Some(inner) => self.nested(|lifter| lifter.inner_loop(inner, edge.1, items))?,
                None => match self.block(walk, edge, items)? {
                    Ok(next) => next,
                    Err(flow) => return Ok(flow),
                },
            };
        }
        Ok(Flow::Arrived(edge.1))
    }

    /// Lifts a block, and gives the edge by which the walk goes on or the way in which it ends.
    fn block(
        &mut self,
        walk: &mut Walk,
        (block, args): Edge,
        items: &mut Vec<Item>,
    ) -> Result<Result<Edge, Flow>, Reason> {
        let func = self.cx.func;
        self.values
            .extend(func.dfg.block_params(block).iter().copied().zip(args));
        for inst in func.layout.block_insts(block) {
            self.weigh(inst)?;
            match func.dfg.insts[inst] {
                InstructionData::Jump { destination, .. } => return Ok(Ok(self.edge(destination))),
                InstructionData::Brif { arg, blocks, .. } => {
                    let cond = self.value(arg);
                    return self.branch(walk, inst, self.nest.form.condition(cond), blocks, items);
                }
                InstructionData::BranchTable { arg, table, .. } => {
                    return self.fuse_table(walk, inst, (arg, table), items).map(Ok);
                }
                _ => self.instruction(inst, items)?,
            }
        }
        Err(Reason::TooLarge)
    }

    pub(super) fn edge(&mut self, call: BlockCall) -> Edge {
        let pool = &self.cx.func.dfg.value_lists;
        (
            call.block(pool),
            call.args(pool)
                .filter_map(|arg| Some(self.value(arg.as_value()?)))
                .collect(),
        )
    }

    /// Whether a branch to `target` stays on the hot paths of `l`.
    pub(super) fn stays(&self, l: Loop, target: Block) -> bool {
        self.kind(l, target) == Ok(Kind::Stay)
    }

    fn kind(&self, l: Loop, target: Block) -> Result<Kind, Reason> {
        let loops = self.cx.loops;
        let hot_in = |l| target == loops.header(l) || self.cx.paths.is_hot(target);
        Ok(match loops.parent(l) {
            _ if !loops.contains(self.root, target) => Kind::Leave,
            _ if loops.contains(l, target) && hot_in(l) => Kind::Stay,
            _ if loops.contains(l, target) => Kind::Rare,
            Some(parent) if loops.contains(parent, target) && hot_in(parent) => Kind::Break,
            _ => return Err(Reason::IrregularNest),
        })
    }

    fn branch(
        &mut self,
        walk: &mut Walk,
        inst: Inst,
        cond: Node,
        calls: [BlockCall; 2],
        items: &mut Vec<Item>,
    ) -> Result<Result<Edge, Flow>, Reason> {
        let [yes, no] = calls.map(|call| self.edge(call));
        let kinds = [self.kind(walk.l, yes.0)?, self.kind(walk.l, no.0)?];
        let cond = self.settled_by_case(cond);
        let known = self.nest.form.as_const(cond).map(|c| c != 0);
        if kinds == [Kind::Stay; 2] {
            if known.is_none()
                && self.may_fuse(walk.l)
                && let Some(pattern) = self.pattern(walk.l, inst, cond)
            {
                return self
                    .nested(|lifter| lifter.fuse(walk, &pattern, (cond, calls), items))
                    .map(Ok);
            }
            return match known.or_else(|| self.settled_branch(walk.l, inst, cond, [yes.0, no.0])) {
                Some(outcome) => Ok(Ok(if outcome { yes } else { no })),
                None => self
                    .nested(|lifter| lifter.diamond(walk, inst, cond, [yes, no], items))
                    .map(Ok),
            };
        }
        let when = kinds[0] != Kind::Stay;
        let (successor, stay, exit) = if when { (0, no, yes) } else { (1, yes, no) };
        let kind = kinds[successor];
        match known {
            Some(outcome) if outcome != when => return Ok(Ok(stay)),
            Some(_) if walk.mode == Mode::Simulate && !walk.in_arm && kind == Kind::Break => {
                return Ok(Err(Flow::Broke(exit)));
            }
            Some(_)
                if walk.mode == Mode::Simulate
                    && !walk.in_arm
                    && kind == Kind::Leave
                    && walk.l == self.root =>
            {
                items.push(Item::Exit {
                    cond,
                    when,
                    way: Way::Edge(inst, successor),
                    args: exit.1,
                });
                return Ok(Err(Flow::Left));
            }
            _ => {}
        }
        if walk.mode == Mode::Finish && kind == Kind::Break && !walk.in_arm {
            // The count is exact if the counter has not wrapped on its way to this last test, which
            // then fails. An equality fails even if it has.
            let by_equality = self
                .affine_comparison(cond, !when)
                .is_some_and(|comparison| comparison.0 == IntCC::NotEqual);
            if known.is_none() && !by_equality {
                let (margin, _) = self.margin(cond, when).ok_or(Reason::IrregularNest)?;
                self.nest.guard.require(&self.nest.form, margin);
            }
            return Ok(Err(Flow::Broke(exit)));
        }
        let failure = kind == Kind::Leave && is_failure(self.cx.func, exit.0);
        let ends = kind == Kind::Break || kind == Kind::Leave && !failure && walk.l == self.root;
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
            let (items, mark, is_latch) = (
                items.len(),
                self.nest.guard.mark(),
                stay.0 == self.cx.loops.header(walk.l),
            );
            walk.exit = Some(CountedExit {
                margin,
                by_equality,
                cond,
                when,
                branch: inst,
                successor,
                edge: exit,
                items,
                mark,
                is_latch,
            });
            return Ok(Ok(stay));
        } else if kind == Kind::Break {
            return Err(Reason::IrregularNest);
        }
        let unproved = self.unproved(cond, !when, failure);
        let (way, args) = if kind == Kind::Rare {
            // Only the original can take the path, so the iteration has to start again there.
            let header = self.cx.loops.header(walk.l);
            let can_restart =
                !self.has_effect && walk.l == self.root && self.cx.func.layout.is_cold(exit.0);
            if !unproved.is_empty() && !can_restart || self.options.unroll_root {
                return Err(self
                    .cx
                    .paths
                    .obstacle(header, exit.0)
                    .map_or(Reason::Cold, |inst| self.blame(inst)));
            }
            self.nest.reenters = true;
            (Way::Resume, self.nest.state.clone())
        } else {
            (Way::Edge(inst, successor), exit.1)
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
        Ok(Ok(stay))
    }

    /// Lifts both arms of a branch, as far as the block where they meet.
    fn diamond(
        &mut self,
        walk: &mut Walk,
        inst: Inst,
        cond: Node,
        edges: [Edge; 2],
        items: &mut Vec<Item>,
    ) -> Result<Edge, Reason> {
        let join = self.join(walk.l, inst);
        let (was_certain, was_in_arm) = (self.certain, std::mem::replace(&mut walk.in_arm, true));
        let (mut arms, mut arrivals) = ([Vec::new(), Vec::new()], Vec::new());
        let (mark, deciders) = (self.nest.guard.mark(), self.deciders.len());
        for ((arm, edge), outcome) in arms.iter_mut().zip(edges).zip([true, false]) {
            self.certain = false;
            self.enclosing.push((cond, outcome));
            match self.region(walk, edge, join, arm)? {
                Flow::Arrived(args) => arrivals.push(args),
                _ => return Err(Reason::IrregularNest),
            }
            self.enclosing.pop();
        }
        walk.in_arm = was_in_arm;
        let leaves = arms
            .iter()
            .flatten()
            .any(|item| item.any(&Item::is_barrier));
        self.certain = was_certain && !leaves;
        if leaves || self.deciders.len() > deciders {
            self.deciders.push(cond);
        }
        // The guard asks for what an arm needs even of the iterations that do not run it.
        self.nest.fragile |= self.nest.guard.mark() != mark;
        let mut merges = Vec::new();
        let merged = arrivals[0].iter().zip(&arrivals[1]).map(|(&a, &b)| {
            if a == b {
                return a;
            }
            let result = self.nest.form.result(self.nest.form.ty(a), self.open);
            merges.push(Merge {
                result,
                values: [a, b],
            });
            result
        });
        let args = merged.collect();
        items.push(Item::If { cond, arms, merges });
        Ok((join, args))
    }

    /// Where the arms of the branch `inst` meet.
    pub(super) fn join(&self, l: Loop, inst: Inst) -> Block {
        let header = self.cx.loops.header(l);
        self.cx
            .func
            .layout
            .inst_block(inst)
            .map_or(header, |block| self.cx.paths.join(header, block))
    }

    /// The comparison that holds when `cond != 0` equals `want`.
    pub(super) fn affine_comparison(
        &mut self,
        cond: Node,
        want: bool,
    ) -> Option<(IntCC, Affine, Affine)> {
        let form = &mut self.nest.form;
        let (cc, a, b) = match form.comparison(cond) {
            Some(comparison) => comparison,
            None => (
                IntCC::NotEqual,
                cond,
                form.affine(cond).map(|_| form.int(form.ty(cond), 0))?,
            ),
        };
        Some((
            if want { cc } else { cc.complement() },
            form.affine(a)?,
            form.affine(b)?,
        ))
    }

    /// Like [`Lifter::margin`], for a counted exit. In a case of a fusion the count is known, and
    /// this is only the wrapping difference of two integers that have to meet.
    fn exit_margin(&mut self, cond: Node, want: bool) -> Option<(Affine, bool)> {
        if self.fusion.is_none() {
            return self.margin(cond, want);
        }
        let (cc, a, b) = self.affine_comparison(cond, want)?;
        (cc == IntCC::NotEqual).then(|| (b.sub(&mut self.nest.form.exprs, &a), true))
    }

    /// The margin by which `cond != 0` equals `want`, and whether it comes from a `!=`.
    fn margin(&mut self, cond: Node, want: bool) -> Option<(Affine, bool)> {
        let (cc, a, b) = self.affine_comparison(cond, want)?;
        let mark = self.nest.guard.mark();
        let margin = self.nest.guard.margin(&mut self.nest.form, cc, &a, &b);
        if margin.is_none() {
            self.nest.guard.rollback(mark);
        }
        margin.map(|margin| (margin, cc == IntCC::NotEqual))
    }

    /// Makes the guard prove what it can of `cond != 0` being `want`, and returns the other
    /// conjuncts. `is_check` says that the loop fails otherwise.
    pub(super) fn unproved(
        &mut self,
        cond: Node,
        want: bool,
        is_check: bool,
    ) -> SmallVec<[(Node, bool); 2]> {
        let mut rest = SmallVec::new();
        for (cond, want) in self.conjuncts(cond, want) {
            let form = &self.nest.form;
            let is_bound = is_check
                && form
                    .comparison(cond)
                    .is_some_and(|(cc, ..)| cc.unsigned() == cc && cc.swap_args() != cc);
            let flag = form
                .as_op(cond)
                .filter(|op| op.imm == Imm::Nth(1) && !want)
                .cloned();
            let invariant = form.varies(cond) == 0;
            let mut proved = !is_check || self.removes_checks();
            if form.as_const(cond).is_some_and(|c| (c != 0) == want) {
                continue;
            } else if proved
                && is_bound
                && self.options.unroll_root
                && let Some((margin, _)) = self.margin(cond, want)
            {
                self.nest.guard.require(&self.nest.form, margin);
            } else if proved && invariant && self.nest.form.as_const(cond).is_none() {
                self.nest.guard.test(cond, want);
            } else if proved && let Some(op) = flag {
                proved = self.no_overflow(op.opcode, &op.args);
            } else if proved
                && !invariant
                && let Some((margin, _)) = self.margin(cond, want)
            {
                if is_check {
                    self.nest.guard.require(&self.nest.form, margin)
                } else {
                    self.nest.guard.require_exit(margin)
                }
            } else {
                proved = false;
            }
            if (invariant || !proved) && !is_bound {
                self.deciders.push(cond);
            }
            if !proved {
                rest.push((cond, want));
            } else if is_check {
                self.nest.transforms.insert(Transform::RemoveChecks);
            }
        }
        rest
    }

    /// Conditions that all have to be as wanted for `cond != 0` to be `want`.
    pub(super) fn conjuncts(&self, cond: Node, want: bool) -> SmallVec<[(Node, bool); 2]> {
        let form = &self.nest.form;
        let (mut parts, mut work): (SmallVec<[_; 2]>, SmallVec<[_; 4]>) =
            (SmallVec::new(), smallvec![cond]);
        while let Some(cond) = work.pop() {
            let cond = form.condition(cond);
            // A flag that is compared with zero is a condition by itself.
            if let Some((cc @ (IntCC::Equal | IntCC::NotEqual), flag, zero)) = form.comparison(cond)
                && form.as_const(zero) == Some(0)
                && form
                    .as_op(form.condition(flag))
                    .is_some_and(|op| op.imm == Imm::Nth(1))
            {
                parts.push((form.condition(flag), want == (cc == IntCC::NotEqual)));
                continue;
            }
            match form.args_of(cond, if want { Opcode::Band } else { Opcode::Bor }) {
                Some([a, b])
                    if form.is_bool(a) && form.is_bool(b) && parts.len() + work.len() < 8 =>
                {
                    work.extend([b, a])
                }
                _ => parts.push((cond, want)),
            }
        }
        parts
    }
}
