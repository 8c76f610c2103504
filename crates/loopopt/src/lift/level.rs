//! Lifts whole loops: the root, counted inner loops, and loops that are replaced by their iterations.

use super::Lifter;
use super::branch::{Edge, Flow, Mode, Walk};
use super::exit::CountedExit;
use crate::form::{self, Affine, Def, Item, Level, Node, Op, Phi, Way};
use crate::guard::MAX_COUNT;
use crate::memory::may_alias;
use crate::{Reason, Transform};
use clif_scev::Loop;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, types};
use rustc_hash::FxHashMap;

/// The most iterations that a fast loop runs before the original polls again.
const POLL_INTERVAL: i64 = 1 << 14;
/// The most loops in one nest.
const MAX_LEVELS: usize = 16;

/// A loop whose body has been lifted.
pub(super) struct Lifted {
    level: Level,
    /// The header's parameters.
    params: Vec<Node>,
    pub phis: Vec<Phi>,
    body: Vec<Item>,
    pub exit: Option<CountedExit>,
    /// Nothing follows the counted exit, so the iteration that takes it is a whole one.
    pub bottom_tested: bool,
    /// The levels around it.
    outside: form::Levels,
    lasts: FxHashMap<Node, Node>,
}

impl Lifter<'_, '_> {
    pub(super) fn root_loop(&mut self) -> Result<(), Reason> {
        let starts = self.starts();
        if self.options.unroll_root {
            let mut body = Vec::new();
            self.simulate(self.root, starts, &mut body)?;
            self.nest.body = body;
            if self.nest.reenters || self.polls() {
                return Err(Reason::Poll);
            }
            return self
                .nest
                .guard
                .solve(&mut self.nest.form, Some(1))
                .map(drop);
        }
        let mut lifted = self.body(self.root, Level::ROOT, &starts)?;
        let count = self.nest.guard.count(&mut self.nest.form);
        let mut after = Vec::new();
        if let Some(exit) = lifted.exit.take().filter(|_| lifted.bottom_tested) {
            let exit = exit.departure;
            self.nest.guard.include_exit(&mut self.nest.form);
            let cond = self.last(&mut lifted, &count, exit.cond)?;
            let args = exit
                .edge
                .1
                .iter()
                .map(|&arg| self.last(&mut lifted, &count, arg))
                .collect::<Result<_, _>>()?;
            after.push(Item::Exit {
                cond,
                when: exit.when,
                way: exit.way(),
                args,
            });
        }
        let args = self.finals(&lifted, &count);
        after.push(Item::Exit {
            cond: self.nest.form.int(types::I8, 1),
            when: true,
            way: Way::Resume,
            args,
        });
        self.nest
            .body
            .push(lifted.into_item(self.nest.guard.count, true));
        self.nest.body.extend(after);
        self.nest.reenters |= self.polls();
        if self.nest.reenters && self.nest.is_nest() {
            return Err(Reason::Poll);
        }
        if self.nest.is_trial(self.options) {
            return Ok(());
        }
        let at_most = self
            .options
            .peel
            .or(self.nest.reenters.then_some(POLL_INTERVAL));
        self.nest.counted = self.nest.guard.solve(&mut self.nest.form, at_most)?;
        Ok(())
    }

    /// Lifts the loop `l` inside the nest, and gives the edge by which it ends.
    pub(super) fn inner_loop(
        &mut self,
        l: Loop,
        inits: Vec<Node>,
        items: &mut Vec<Item>,
    ) -> Result<Edge, Reason> {
        if self.fusion.is_some() {
            return self.segment(l, &inits, items);
        } else if let Some(trips) = self
            .cx
            .constant_trips(l)
            .filter(|&n| n <= self.options.unroll_inner)
        {
            self.cx.unrolled = self.cx.unrolled.max(trips);
            return self.simulate(l, inits, items)?.ok_or(Reason::IrregularNest);
        }
        let level = self.new_level()?;
        let (open_exits, hoisted, stores) = (
            self.open_exits.len(),
            self.nest.hoisted.len(),
            self.stores.len(),
        );
        let mut lifted = self.body(l, level, &inits)?;
        self.open_exits.truncate(open_exits);
        // A store late in one iteration comes before the loads of the next.
        let stale = |(_, load): &(Node, _)| {
            self.stores[stores..]
                .iter()
                .any(|store| may_alias(store, load))
        };
        self.tentative |= self.nest.hoisted[hoisted..].iter().any(stale);
        // A pointer that starts where no affine says would be affine in a fast loop of its own.
        if lifted.phis.iter().any(|phi| self.steps_by_constant(phi)) {
            return Err(Reason::IrregularNest);
        }
        let exit = lifted.exit.take().ok_or(Reason::IrregularNest)?;
        let (count, runs) = self
            .inner_count(&lifted, &exit)
            .ok_or(Reason::IrregularNest)?;
        self.nest.guard.close(&mut self.nest.form, level, &count)?;
        let count_node = self.nest.form.node(count.clone());
        if lifted.bottom_tested {
            let exit = exit.departure;
            let args = exit
                .edge
                .1
                .iter()
                .map(|&arg| self.last(&mut lifted, &count, arg))
                .collect::<Result<_, _>>()?;
            items.push(lifted.into_item(count_node, runs));
            return Ok((exit.edge.0, args));
        }
        let finals = self.finals(&lifted, &count);
        items.push(lifted.into_item(count_node, runs));
        let by_equality = exit.by_equality;
        match self.iteration(
            &mut Walk::new(l, Mode::Finish { by_equality }),
            finals,
            items,
        )? {
            Flow::Broke(edge) => Ok(edge),
            _ => Err(Reason::IrregularNest),
        }
    }

    /// The level for one more inner loop.
    pub(super) fn new_level(&mut self) -> Result<Level, Reason> {
        if self.nest.weights.len() == MAX_LEVELS {
            return Err(Reason::TooLarge);
        } else if !self.cx.config.allows(Transform::Nest) || self.options.unroll_root {
            return Err(Reason::IrregularNest);
        }
        self.nest.transforms.insert(Transform::Nest);
        self.nest.weights.push(0);
        Ok(Level(self.nest.weights.len() as u8 - 1))
    }

    fn steps_by_constant(&self, phi: &Phi) -> bool {
        let form = &self.nest.form;
        form.args_of(phi.next, Opcode::Iadd)
            .is_some_and(|[a, step]| a == phi.node && form.as_const(step).is_some())
    }

    /// The exact count of an inner loop, and whether it is at least one.
    fn inner_count(&mut self, lifted: &Lifted, exit: &CountedExit) -> Option<(Affine, bool)> {
        let (form, guard) = (&mut self.nest.form, &mut self.nest.guard);
        let fall = -exit
            .margin
            .const_stride(&form.exprs, lifted.level)
            .filter(|&step| step < 0)?;
        let first = exit.margin.first(lifted.level);
        let mut count = Affine::invariant(guard.passes(form, first.base, fall)?);
        for &(level, stride) in &first.strides {
            (form.exprs.constant_term(stride) % fall == 0).then_some(())?;
            let stride = guard.divide_terms(form, stride, fall)?;
            count = count.with_stride(&mut form.exprs, level, stride);
        }
        if exit.by_equality && fall > 1 {
            let (covered, distance) = (
                form.exprs.scale(count.base, fall),
                form.exprs.offset(first.base, 1),
            );
            let missed = form.exprs.sub(covered, distance);
            guard.test(form.invariant(missed), false);
        }
        let count = count.offset(&mut form.exprs, lifted.bottom_tested.into());
        // The least margin on the first test: below it, the formula for the count is wrong.
        let least = match lifted.bottom_tested {
            false if count.is_invariant() => 0,
            true if fall == 1 && self.is_known_nonzero(&count) => -2,
            _ => -fall,
        };
        let spare = first.offset(&mut self.nest.form.exprs, -least);
        self.nest.guard.require(&self.nest.form, spare);
        let x = &mut self.nest.form.exprs;
        let room = count.scale(x, -1).offset(x, MAX_COUNT);
        self.nest.guard.require(&self.nest.form, room);
        self.nest.fragile |= !count.is_invariant();
        Some((count, lifted.bottom_tested || least == 0))
    }

    /// Whether a branch around this point has shown that `count` is not zero.
    pub(super) fn is_known_nonzero(&mut self, count: &Affine) -> bool {
        self.enclosing.clone().into_iter().any(|(cond, outcome)| {
            let Some((cc, a, b)) = self.affine_comparison(cond, outcome) else {
                return false;
            };
            let x = &mut self.nest.form.exprs;
            let ty = x.ty(a.base);
            let count = count.map(x, |x, e| x.trunc(e, ty));
            cc != IntCC::Equal
                && cc.without_equal() == cc
                && (a.sub(x, &b) == count || b.sub(x, &a) == count)
        })
    }

    /// Lifts any one iteration of `l` as `level`.
    pub(super) fn body(&mut self, l: Loop, level: Level, inits: &[Node]) -> Result<Lifted, Reason> {
        let outside = self.open;
        self.open |= level.bit();
        let inductions = self.inductions(l, level, inits);
        let form = &mut self.nest.form;
        let params: Vec<_> = inductions
            .iter()
            .zip(inits)
            .map(|(found, &init)| found.unwrap_or_else(|| form.result(form.ty(init), self.open)))
            .collect();
        if level == Level::ROOT {
            self.nest.state.clone_from(&params);
        }
        let (mut walk, mut body) = (Walk::new(l, Mode::Iterate), Vec::new());
        let Flow::Arrived(nexts) = self.iteration(&mut walk, params.clone(), &mut body)? else {
            return Err(Reason::NoCountedExit);
        };
        self.open = outside;
        let form = &mut self.nest.form;
        let carried = (0..params.len()).filter(|&i| inductions[i].is_none());
        let phis = carried
            .map(|i| Phi {
                node: params[i],
                init: inits[i],
                next: nexts[i],
                last: form.result(form.ty(inits[i]), outside),
            })
            .collect();
        let mark = self.nest.guard.mark();
        let bottom_tested = walk.exit.as_ref().is_some_and(|e| {
            e.items == body.len()
                && e.mark == mark
                && (e.departure.is_latch
                    || e.items > 0
                    || self.cx.func.layout.inst_block(e.departure.branch)
                        != Some(self.cx.loops.header(l)))
        });
        Ok(Lifted {
            level,
            params,
            phis,
            body,
            exit: walk.exit,
            bottom_tested,
            outside,
            lasts: FxHashMap::default(),
        })
    }

    /// The header's parameters after `count` iterations.
    fn finals(&mut self, lifted: &Lifted, count: &Affine) -> Vec<Node> {
        let form = &mut self.nest.form;
        let after = |&param: &Node| match (
            lifted.phis.iter().find(|phi| phi.node == param),
            form.def(param).clone(),
        ) {
            (Some(phi), _) => phi.last,
            (None, Def::Affine(a)) => {
                let after = a.at(&mut form.exprs, lifted.level, count);
                form.node(after)
            }
            (None, _) => param,
        };
        lifted.params.iter().map(after).collect()
    }

    /// What `node` was on the last of `count` iterations, for use after the loop.
    fn last(&mut self, lifted: &mut Lifted, count: &Affine, node: Node) -> Result<Node, Reason> {
        let form = &mut self.nest.form;
        let ty = form.ty(node);
        if form.varies(node) & lifted.level.bit() == 0 {
            return Ok(node);
        } else if let Some(last) = lifted
            .phis
            .iter()
            .find(|phi| phi.next == node)
            .map(|phi| phi.last)
            .or(lifted.lasts.get(&node).copied())
        {
            return Ok(last);
        }
        let last = match form.def(node).clone() {
            Def::Affine(a) => {
                let last = a.shift(&mut form.exprs, lifted.level, -1).at(
                    &mut form.exprs,
                    lifted.level,
                    count,
                );
                form.node(last)
            }
            Def::Op(op) => {
                let args = op
                    .args
                    .iter()
                    .map(|&arg| self.last(lifted, count, arg))
                    .collect::<Result<_, _>>()?;
                self.nest.form.op(Op { args, ..op }, ty)
            }
            _ => {
                let init = form.constant(ty, 0).ok_or(Reason::Type(ty))?;
                let last = form.result(ty, lifted.outside);
                lifted.phis.push(Phi {
                    node: form.result(ty, form.varies(node)),
                    init,
                    next: node,
                    last,
                });
                last
            }
        };
        lifted.lasts.insert(node, last);
        Ok(last)
    }

    /// Walks the iterations of `l` one by one, folding what becomes constant. Gives the edge by
    /// which it ends, unless that leaves the nest.
    fn simulate(
        &mut self,
        l: Loop,
        mut args: Vec<Node>,
        items: &mut Vec<Item>,
    ) -> Result<Option<Edge>, Reason> {
        self.nest.transforms.insert(Transform::FullUnroll);
        for _ in 0..self.cx.constant_trips(l).unwrap_or(0) {
            match self.iteration(&mut Walk::new(l, Mode::Simulate), args, items)? {
                Flow::Arrived(next) => args = next,
                Flow::Broke(edge) => return Ok(Some(edge)),
                Flow::Left => return Ok(None),
            }
        }
        Err(Reason::NoCountedExit)
    }
}

impl Lifted {
    pub(super) fn into_item(self, count: Node, runs: bool) -> Item {
        Item::Loop(form::Loop {
            level: self.level,
            count,
            width: 1,
            after: None,
            runs,
            phis: self.phis,
            body: self.body,
        })
    }
}
