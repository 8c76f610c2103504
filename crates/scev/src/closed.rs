//! Closed forms: exit values, the joins that choose among them, and the outer recurrences and
//! trip counts that they make solvable.
//!
//! Each of these is a goal that depends only on what comes before it or inside it. An attempt
//! notes the goals that it lacks and is repeated after them, so no recursion follows the input.

use std::rc::Rc;

use cranelift_codegen::ir::{Block, Value, ValueDef};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::edges::{Edge, Edges};
use crate::recurrence::{Carried, MAX_PERIOD};
use crate::simulate::MAX_ITERATIONS;
use crate::{Cond, Count, Exit, ExitKind, Expr, Kind, Loop, NoCount, Scev, Scope};

/// The most rounds of substitution into one expression: two for each loop that is left at once.
const MAX_ROUNDS: usize = 16;
/// The most edges that a select is made of, and the most exits searched for the one taken.
const MAX_EDGES: usize = 8;
/// The furthest up the dominator tree that the branch deciding a join is looked for.
const MAX_CLIMB: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Goal {
    /// A parameter of a block that heads no loop.
    Join(Value),
    /// The parameters of a header that plain recurrences left unsolved.
    Header(Loop),
    /// The count of one exit, or of all the branches out.
    Count(Loop, Option<Exit>),
}

#[derive(Default)]
pub(crate) struct ClosedForms {
    /// Whether each goal that was started is finished.
    finished: FxHashMap<Goal, bool>,
    missing: Vec<Goal>,
    /// Over the parameters of the enclosing headers, which stay leaves.
    params: FxHashMap<Value, Expr>,
    counts: FxHashMap<(Loop, Option<Exit>), Result<Count, NoCount>>,
    branches: FxHashMap<Loop, Result<Rc<[Exit]>, NoCount>>,
}

/// Where an expression is wanted.
#[derive(Clone, Copy)]
struct Point {
    /// The last block that control is known to have been in.
    block: Block,
    /// How it left that block, if it did.
    through: Option<Exit>,
    /// The innermost loop that is still running.
    within: Option<Loop>,
}

impl Scev<'_> {
    /// The most that is known of `value` wherever it is available: [`expr`](Self::expr), with
    /// finished loops replaced by their exit values, joins by selects, the recurrences that this
    /// makes solvable, and the folds of [`simplify`](Self::simplify).
    pub fn closed_form(&mut self, value: Value) -> Option<Expr> {
        match self.cx.home(value) {
            Some(block) => self.value_at(value, block),
            None => self.expr(value),
        }
    }

    /// The [`closed_form`](Self::closed_form) of `value` as seen from `block`, which its
    /// definition must dominate. After its loop, that is its exit value.
    pub fn value_at(&mut self, value: Value, block: Block) -> Option<Expr> {
        self.fully_closed(value, self.point_in(block))
    }

    /// What `value` holds when `l` is left by a branch, if that is invariant in `l`. It needs no
    /// assumption. The definition of `value` must dominate the branch that is taken.
    pub fn exit_value(&mut self, l: Loop, value: Value) -> Option<Expr> {
        let point = Point {
            block: self.cx.loops.header(l),
            through: None,
            within: self.cx.loops.parent(l),
        };
        self.fully_closed(value, point)
            .filter(|&e| self.is_invariant(e, l))
    }

    /// Like [`exit_value`](Self::exit_value), for one exit. The others need not have counts.
    pub fn exit_value_through(&mut self, l: Loop, exit: Exit, value: Value) -> Option<Expr> {
        let point = Point {
            block: exit.block,
            through: Some(exit),
            within: self.cx.loops.parent(l),
        };
        self.fully_closed(value, point)
            .filter(|&e| self.is_invariant(e, l))
    }

    /// Repeats `attempt` until it lacks no goal.
    pub(crate) fn settle<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> T) -> T {
        loop {
            let result = attempt(self);
            let mut stack = std::mem::take(&mut self.closed.missing);
            if stack.is_empty() {
                return result;
            }
            while let Some(&goal) = stack.last() {
                if !*self.closed.finished.entry(goal).or_default() {
                    self.pursue(goal);
                }
                if self.closed.missing.is_empty() {
                    self.closed.finished.insert(goal, true);
                    stack.pop();
                }
                stack.append(&mut self.closed.missing);
            }
        }
    }

    /// The count of `exit` or of the whole loop. Meaningless if it leaves a goal missing.
    pub(crate) fn try_count(&mut self, l: Loop, exit: Option<Exit>) -> Result<Count, NoCount> {
        if self.has(Goal::Count(l, exit)) {
            self.closed.counts[&(l, exit)].clone()
        } else {
            Err(NoCount::NoFormula)
        }
    }

    /// Whether `goal` is finished; otherwise asks for it.
    fn has(&mut self, goal: Goal) -> bool {
        let finished = self.closed.finished.get(&goal).copied();
        debug_assert_ne!(finished, Some(false), "a goal depends on itself");
        if finished.is_none() {
            self.closed.missing.push(goal);
        }
        finished == Some(true)
    }

    fn pursue(&mut self, goal: Goal) {
        match goal {
            Goal::Join(param) => {
                let form = self.join(param).filter(|_| self.closed.missing.is_empty());
                self.closed.params.extend(form.map(|e| (param, e)));
            }
            Goal::Header(l) => self.close_header(l),
            Goal::Count(l, exit) => {
                let count = match exit {
                    Some(exit) => self.close_count(l, exit),
                    None => self.branches(l).and_then(|branches| {
                        let count = |&exit| self.try_count(l, Some(exit));
                        let counts: Vec<_> = branches.iter().map(count).collect();
                        Count::first_of(&mut self.exprs, counts)
                    }),
                };
                self.closed.counts.insert((l, exit), count);
            }
        }
    }

    fn point_in(&self, block: Block) -> Point {
        Point {
            block,
            through: None,
            within: self.cx.loops.innermost(block),
        }
    }

    fn branches(&mut self, l: Loop) -> Result<Rc<[Exit]>, NoCount> {
        if !self.closed.branches.contains_key(&l) {
            let exits = self.all_exits(l, false).map(Rc::from);
            self.closed.branches.insert(l, exits);
        }
        self.closed.branches[&l].clone()
    }

    fn fully_closed(&mut self, value: Value, point: Point) -> Option<Expr> {
        let e = self.expr(value)?;
        Some(self.settle(|scev| scev.close(e, point, &|_| true)))
    }

    /// `e` at `point`. Of the loops that are still running, only the headers for which
    /// `solve_running` holds have their parameters replaced.
    fn close(&mut self, mut e: Expr, point: Point, solve_running: &dyn Fn(Loop) -> bool) -> Expr {
        for _ in 0..MAX_ROUNDS {
            match self.replace_leaves(e, |scev, leaf| scev.close_leaf(leaf, point, solve_running)) {
                Some(next) if next != e => e = next,
                _ => break,
            }
        }
        if !self.closed.missing.is_empty() {
            return e;
        }
        let scope = match point.through {
            Some(exit) => Scope::before(exit.block, exit.inst),
            None => Scope::at(point.block),
        };
        self.simplify(e, &scope)
    }

    fn close_leaf(
        &mut self,
        leaf: Expr,
        point: Point,
        solve_running: &dyn Fn(Loop) -> bool,
    ) -> Option<Expr> {
        let (loops, ty) = (self.cx.loops, self.exprs.ty(leaf));
        let is_running = |l| {
            point
                .within
                .is_some_and(|within| loops.contains(l, loops.header(within)))
        };
        let value = match self.exprs.kind(leaf) {
            Kind::Value(value) => value,
            Kind::Iteration(l) if !is_running(l) => {
                let last = self.last_iteration(l, point)?;
                return Some(self.exprs.resize(last, ty));
            }
            _ => return None,
        };
        let home = self.cx.home(value)?;
        if let ValueDef::Param(..) = self.cx.func.dfg.value_def(value) {
            let goal = match loops.headed_by(home) {
                Some(l) if is_running(l) && !solve_running(l) => return None,
                Some(l) => Goal::Header(l),
                None => Goal::Join(value),
            };
            self.has(goal).then_some(())?;
            if let Some(&form) = self.closed.params.get(&value) {
                return Some(form);
            }
        }
        let l = loops.innermost(home).filter(|&l| !is_running(l))?;
        let mut simulation = self.simulate(l, value)?;
        let last = self.last_iteration(l, point)?;
        let last = self
            .exprs
            .as_unsigned(last)
            .filter(|&last| last <= MAX_ITERATIONS)?;
        let result = (0..=last).try_fold(0, |_, _| simulation.advance())?;
        Some(self.exprs.constant(ty, result))
    }

    /// The iteration on which `l` was left, on the way to `point`.
    fn last_iteration(&mut self, l: Loop, point: Point) -> Option<Expr> {
        let (edges, domtree) = (self.edges(), self.cx.domtree);
        let leads_here = |exit: &Exit| match exit.kind {
            ExitKind::Branch { target, .. } => {
                edges
                    .sole_entry(target)
                    .is_some_and(|entry| entry.inst == exit.inst)
                    && domtree.block_dominates(target, point.block)
            }
            _ => false,
        };
        let exit = match point
            .through
            .filter(|exit| self.cx.loops.contains(l, exit.block))
        {
            Some(exit) => Some(exit),
            None => self
                .branches(l)
                .ok()?
                .iter()
                .take(MAX_EDGES)
                .copied()
                .find(leads_here),
        };
        self.try_count(l, exit)
            .ok()
            .filter(|count| count.never_otherwise)
            .map(|count| count.backedges)
    }

    fn close_count(&mut self, l: Loop, exit: Exit) -> Result<Count, NoCount> {
        match self.outcome(l, exit).count {
            Err(reason @ (NoCount::DependsOn(_) | NoCount::DependsOnInnerLoop))
                if self.cx.loops.innermost(exit.block) == Some(l) =>
            {
                let taken = self.exit_condition(exit).ok_or(reason)?;
                let [lhs, rhs] = [taken.lhs, taken.rhs]
                    .map(|side| self.close(side, self.point_in(exit.block), &|m| m == l));
                if !self.closed.missing.is_empty() || (lhs, rhs) == (taken.lhs, taken.rhs) {
                    return Err(reason);
                }
                self.first_failure(l, Cond::new(taken.cc, lhs, rhs).negated())
                    .0
                    .count
            }
            count => count,
        }
    }

    fn join(&mut self, param: Value) -> Option<Expr> {
        let ValueDef::Param(block, index) = self.cx.func.dfg.value_def(param) else {
            return None;
        };
        let edges = self.edges();
        self.entry_value(&edges, block, edges.entering(block), index)
    }

    /// What `incoming` pass to parameter `index` of `block`, over leaves from above `block`.
    fn entry_value(
        &mut self,
        edges: &Edges,
        block: Block,
        incoming: &[Edge],
        index: usize,
    ) -> Option<Expr> {
        let cx = self.cx;
        if incoming.len() > MAX_EDGES
            || incoming
                .iter()
                .any(|edge| !cx.loops.comes_before(edge.from, block))
        {
            return None;
        }
        let e = self.merge(edges, incoming, index)?;
        let is_above = |home| home != block && cx.domtree.block_dominates(home, block);
        self.exprs
            .all(e, &mut |part| {
                cx.leaf_home(self.exprs.kind(part)).is_none_or(is_above)
            })
            .then_some(e)
    }

    /// What `incoming`, all edges to one block, pass to parameter `index`: a select on the
    /// branches that tell them apart.
    fn merge(&mut self, edges: &Edges, incoming: &[Edge], index: usize) -> Option<Expr> {
        let first = incoming.first().filter(|_| incoming.len() <= MAX_EDGES)?;
        let within = self.cx.loops.innermost(first.to);
        let mut arms: SmallVec<[(Edge, Expr); 2]> = SmallVec::new();
        for edge in incoming {
            let arg = self.expr(edges.arg(edge, index)?)?;
            let kind = ExitKind::Branch {
                index: edge.index,
                target: edge.to,
            };
            let through = Some(Exit {
                block: edge.from,
                inst: edge.inst,
                kind,
            });
            arms.push((
                *edge,
                self.close(
                    arg,
                    Point {
                        block: edge.from,
                        through,
                        within,
                    },
                    &|_| false,
                ),
            ));
        }
        self.choose_among(edges, &arms, within)
    }

    fn choose_among(
        &mut self,
        edges: &Edges,
        arms: &[(Edge, Expr)],
        within: Option<Loop>,
    ) -> Option<Expr> {
        let (domtree, &(first, e)) = (self.cx.domtree, arms.first()?);
        if arms.iter().all(|arm| arm.1 == e) {
            return Some(e);
        }
        let above = std::iter::successors(Some(first.from), |&block| domtree.idom(block));
        let fork = above.take(MAX_CLIMB).find(|&block| {
            arms.iter()
                .all(|arm| domtree.block_dominates(block, arm.0.from))
        })?;
        let branch = self.cx.func.layout.last_inst(fork)?;
        let &[then, otherwise] = crate::edges::destinations(self.cx.func, branch) else {
            return None;
        };
        // An edge belongs to a side if every path to it leaves the fork that way.
        let side = |index, target: Block| -> SmallVec<[(Edge, Expr); 2]> {
            let exclusive = edges
                .sole_entry(target)
                .is_some_and(|entry| entry.from == fork);
            let on_side = |edge: Edge| match edge.from == fork {
                true => edge.index == index,
                false => exclusive && domtree.block_dominates(target, edge.from),
            };
            arms.iter().copied().filter(|arm| on_side(arm.0)).collect()
        };
        let lists = &self.cx.func.dfg.value_lists;
        let (then, otherwise) = (side(0, then.block(lists)), side(1, otherwise.block(lists)));
        if then.is_empty() || otherwise.is_empty() || then.len() + otherwise.len() != arms.len() {
            return None;
        }
        let cond = self.edge_condition(branch, 0)?;
        let [lhs, rhs] = [cond.lhs, cond.rhs].map(|e| {
            self.close(
                e,
                Point {
                    block: fork,
                    through: None,
                    within,
                },
                &|_| false,
            )
        });
        let (then, otherwise) = (
            self.choose_among(edges, &then, within)?,
            self.choose_among(edges, &otherwise, within)?,
        );
        Some(
            self.exprs
                .select(Cond::new(cond.cc, lhs, rhs), then, otherwise),
        )
        .filter(|&e| !self.exprs.is_oversized(e))
    }

    fn close_header(&mut self, l: Loop) {
        let (edges, header) = (self.edges(), self.cx.loops.header(l));
        let (entries, latches) = edges.entries_and_latches(header);
        let (mut carried, mut solutions) = (Vec::new(), FxHashMap::default());
        for (index, &param) in self.cx.func.dfg.block_params(header).iter().enumerate() {
            if self
                .expr(param)
                .is_none_or(|e| self.exprs.kind(e) != Kind::Value(param))
            {
                continue;
            }
            if let Some(cycle) = self.short_cycle(l, param) {
                solutions.insert(param, cycle);
            } else if let Some(start) = self.entry_value(&edges, header, entries, index)
                && let Some(next) = self.merge(&edges, latches, index)
            {
                carried.push(Carried { param, start, next });
            }
        }
        if self.closed.missing.is_empty() {
            let scope = match latches {
                [latch] => Scope::before(latch.from, latch.inst),
                _ => Scope::at(header),
            };
            self.solve(l, carried, Some(&scope), &mut solutions);
            self.closed.params.extend(solutions);
        }
    }

    /// The periodic recurrence of a parameter that runs through a few constants and starts over.
    fn short_cycle(&mut self, l: Loop, param: Value) -> Option<Expr> {
        let mut simulation = self.simulate(l, param)?;
        let (ty, first, mut values) = (
            self.cx.func.dfg.value_type(param),
            simulation.state(),
            Vec::new(),
        );
        while values.len() < MAX_PERIOD {
            values.push(self.exprs.constant(ty, simulation.advance()?));
            if simulation.state() == first {
                return self.periodic(l, &values);
            }
        }
        None
    }
}
