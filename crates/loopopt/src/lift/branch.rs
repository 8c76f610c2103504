//! Walks the blocks of one iteration, and lifts the branches within it into `If`s.

use super::Lifter;
use super::exit::{CountedExit, Departure};
use crate::Reason;
use crate::form::{Item, Merge, Node};
use clif_scev::Loop;
use cranelift_codegen::ir::{Block, BlockCall, Inst, InstructionData};

/// A block and the arguments that it is entered with.
pub(super) type Edge = (Block, Vec<Node>);

/// How a walk treats the exits of its loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Any iteration.
    Iterate,
    /// The part of the last iteration that comes before the counted exit.
    Finish {
        /// As in that [`CountedExit`].
        by_equality: bool,
    },
    /// One known iteration, on which the counted exit's condition is a constant.
    Simulate,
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

/// Where an edge leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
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
        let (successor, stay, edge) = if when { (0, no, yes) } else { (1, yes, no) };
        if known != Some(!when) {
            let is_latch = stay.0 == self.cx.loops.header(walk.l);
            let exit = Departure {
                branch: inst,
                successor,
                cond,
                when,
                edge,
                is_latch,
            };
            if let Some(end) = self.exit(walk, exit, kinds[successor], items)? {
                return Ok(Err(end));
            }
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
}
