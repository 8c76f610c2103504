//! Rebuilds the form with lanes and copies at each level.
//!
//! An *instance* is one copy of the code being rebuilt, for one combination of iterations. An
//! innermost loop runs its instances one after the other, which is unrolling. A loop with loops
//! inside hands all its instances to them, which is unroll-and-jam. At one level an instance may
//! stand for several iterations, one in each lane. Scalar code is the case of one lane, and the
//! plain form the case of one copy.
//!
//! Nothing here asks whether a schedule is legal: `memory` does.

mod carry;
mod forward;
mod reduction;
mod schedule;
mod selection;
mod vector;

pub(crate) use schedule::{Schedule, Steps};
pub(crate) use vector::natural_lanes;

use crate::form::{Access, Def, Form, Item, Level, Levels, Loop, Merge, Node, Op};
use crate::memory::Apart;
use crate::target::Target;
use crate::{Reason, Shape};
use forward::Sequence;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use vector::{Lanes, Parts, Want};

/// An index into [`Replicator::instances`].
type Id = usize;

#[derive(Default)]
struct Instance {
    parent: Option<Id>,
    /// How many iterations of each level it comes after the first of the pass.
    shifts: SmallVec<[(Level, i64); 4]>,
    scalars: FxHashMap<Node, Node>,
    vectors: FxHashMap<(Node, Want), Parts>,
}

impl Instance {
    fn shift(&self, level: Level) -> i64 {
        let own = self.shifts.iter().find(|&&(shifted, _)| shifted == level);
        own.map_or(0, |&(_, by)| by)
    }
}

struct Replicator<'a> {
    form: &'a mut Form,
    target: &'a Target,
    apart: &'a Apart,
    schedule: &'a Schedule,
    /// The root's parameters, with which a vector's exit resumes.
    state: &'a [Node],
    instances: Vec<Instance>,
    /// Set inside a step that has lanes.
    lanes: Option<Lanes>,
    open: Levels,
    /// Inside a step for what a wider one left over, where jamming would only add code.
    leftover: bool,
    /// The shape of each loop around the item being rebuilt.
    shapes: Vec<(Level, Shape)>,
    /// The lanes of a phi have asked for a result before the item that defines it.
    premature: bool,
}

/// `items` under `schedule`.
pub(crate) fn replicate(
    form: &mut Form,
    target: &Target,
    apart: &Apart,
    state: &[Node],
    schedule: &Schedule,
    items: &[Item],
) -> Result<Vec<Item>, Reason> {
    let instances = vec![Instance::default()];
    let mut replicator = Replicator {
        form,
        target,
        apart,
        schedule,
        state,
        instances,
        lanes: None,
        open: Level::ROOT.bit(),
        leftover: false,
        shapes: Vec::new(),
        premature: false,
    };
    let mut out = Sequence::default();
    replicator.items(items, &[0], &mut out)?;
    if replicator.premature {
        return Err(Reason::Recurrence);
    }
    let mut items = out.finish();
    form.sweep(&mut items);
    Ok(items)
}

impl Replicator<'_> {
    /// A copy of `parent` for the iteration `shift` of `level`.
    fn fork(&mut self, parent: Id, level: Level, shift: i64) -> Id {
        let mut shifts = self.instances[parent].shifts.clone();
        shifts.extend((shift != 0).then_some((level, shift)));
        self.instances.push(Instance {
            parent: Some(parent),
            shifts,
            ..Instance::default()
        });
        self.instances.len() - 1
    }

    fn ancestry(&self, id: Id) -> impl Iterator<Item = &Instance> {
        std::iter::successors(Some(&self.instances[id]), |instance| {
            Some(&self.instances[instance.parent?])
        })
    }

    fn bind(&mut self, id: Id, node: Node, value: Node) {
        self.instances[id].scalars.insert(node, value);
    }

    /// A new result that `node` stands for in the instance.
    fn fresh(&mut self, id: Id, node: Node) -> Node {
        let result = self.form.result(self.form.ty(node), self.open);
        self.bind(id, node, result);
        result
    }

    /// What `root` is in the instance; with lanes, in the first iteration that it stands for.
    fn scalar(&mut self, id: Id, root: Node) -> Node {
        let known = |this: &Self, node| match this.form.varies(node) {
            0 => Some(node),
            _ => this.instances[id].scalars.get(&node).copied(),
        };
        let mut stack: SmallVec<[Node; 16]> = smallvec![root];
        while let Some(&node) = stack.last() {
            if known(self, node).is_some() {
                stack.pop();
                continue;
            }
            let copy = match self.form.def(node) {
                Def::Op(op) => {
                    if let Some(&arg) = op.args.iter().find(|&&arg| known(self, arg).is_none()) {
                        stack.push(arg);
                        continue;
                    }
                    let op = Op {
                        args: op.args.iter().filter_map(|&arg| known(self, arg)).collect(),
                        ..*op
                    };
                    self.form.op(op, self.form.ty(node))
                }
                Def::Result => {
                    let bound = self
                        .ancestry(id)
                        .find_map(|instance| instance.scalars.get(&node))
                        .copied();
                    let is_awaited = |lanes: &Lanes| bound.is_none() && lanes.defines(node);
                    self.premature |= self.lanes.as_ref().is_some_and(is_awaited);
                    bound.unwrap_or(node)
                }
                _ => {
                    let (shifts, renumbering) =
                        (&self.instances[id].shifts, &self.schedule.renumbering);
                    self.form.map_affine(node, |x, a| {
                        shifts
                            .iter()
                            .fold(a.renumbered(renumbering), |a, &(level, by)| {
                                a.shift(x, level, by)
                            })
                    })
                }
            };
            self.bind(id, node, copy);
        }
        known(self, root).unwrap_or(root)
    }

    fn access(&mut self, id: Id, access: &Access) -> Access {
        access.map(|node| self.scalar(id, node))
    }

    /// Rebuilds `items` for all of `ids`, which share each loop, and each branch on which they agree.
    fn items(&mut self, items: &[Item], ids: &[Id], out: &mut Sequence) -> Result<(), Reason> {
        let widened = self
            .shapes
            .iter()
            .filter(|open| open.1 != Shape::PLAIN)
            .fold(0, |levels, open| levels | open.0.bit());
        let is_shared = |this: &Self, item: &Item| match item {
            Item::If { cond, .. } => {
                this.form.varies(*cond) & widened == 0
                    && (item.has_loop() || this.lanes.is_some() && !item.any(&Item::is_barrier))
            }
            _ => matches!(item, Item::Loop(_)),
        };
        let mut rest = items;
        while !rest.is_empty() {
            let (straight, after) = rest.split_at(
                rest.iter()
                    .position(|item| is_shared(self, item))
                    .unwrap_or(rest.len()),
            );
            rest = after.get(1..).unwrap_or_default();
            for &id in ids {
                for (i, item) in straight.iter().enumerate() {
                    crate::budget::charge(&self.form.exprs.meter, 4)?;
                    match self.lanes {
                        Some(_) => self.vector_item(id, straight, i, out)?,
                        None => self.scalar_item(id, item, out)?,
                    }
                }
            }
            match after.first() {
                Some(Item::Loop(l)) => self.level(l, ids, out)?,
                Some(item @ Item::If { .. }) => self.branch(item, ids, out)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn scalar_item(&mut self, id: Id, item: &Item, out: &mut Sequence) -> Result<(), Reason> {
        match item {
            Item::Load { result, access } => {
                let access = self.access(id, access);
                let loaded = out.load(self.form, self.apart, access, self.open);
                self.bind(id, *result, loaded);
            }
            Item::Store { value, access } => {
                let (value, access) = (self.scalar(id, *value), self.access(id, access));
                out.store(self.form, self.apart, access, value);
            }
            Item::Trap { op, result, inst } => {
                let op = Op {
                    args: op.args.iter().map(|&arg| self.scalar(id, arg)).collect(),
                    ..*op
                };
                out.push(Item::Trap {
                    op,
                    result: result.map(|result| self.fresh(id, result)),
                    inst: *inst,
                });
            }
            &Item::Exit {
                cond,
                when,
                way,
                ref args,
            } => {
                let (cond, args) = (
                    self.scalar(id, cond),
                    args.iter().map(|&arg| self.scalar(id, arg)).collect(),
                );
                out.push(Item::Exit {
                    cond,
                    when,
                    way,
                    args,
                });
            }
            Item::If { .. } => self.branch(item, &[id], out)?,
            Item::Loop(l) => self.level(l, &[id], out)?,
            Item::Repeat(_) | Item::Assume(..) => unreachable!("the guard has replaced these"),
        }
        Ok(())
    }

    /// Rebuilds a branch that all of `ids`, and all their lanes, take the same way.
    fn branch(&mut self, item: &Item, ids: &[Id], out: &mut Sequence) -> Result<(), Reason> {
        let &Item::If {
            cond,
            ref arms,
            ref merges,
            site,
        } = item
        else {
            unreachable!("{item:?} is a branch")
        };
        let cond = self.scalar(ids[0], cond);
        let mut copies = [out.arm(), out.arm()];
        for (arm, copy) in arms.iter().zip(&mut copies) {
            self.items(arm, ids, copy)?;
        }
        let mut merged = Vec::new();
        for (&id, merge) in ids
            .iter()
            .flat_map(|id| merges.iter().map(move |merge| (id, merge)))
        {
            let [a, b] = merge
                .values
                .map(|value| self.whole(id, value, merge.result));
            let mut results = Parts::new();
            for (a, b) in a?.into_iter().zip(b?) {
                let result = self.form.result(self.form.ty(a), self.open);
                merged.push(Merge {
                    result,
                    values: [a, b],
                });
                results.push(result);
            }
            self.bind_whole(id, merge.result, merge.result, &results);
        }
        out.push(Item::If {
            cond,
            arms: copies.map(Sequence::finish),
            merges: merged,
            site,
        });
        Ok(())
    }

    /// Rebuilds `l` as one loop for each of its steps.
    fn level(&mut self, l: &Loop, outer: &[Id], out: &mut Sequence) -> Result<(), Reason> {
        let count = self.scalar(outer[0], l.count);
        let has_loops = l.body.iter().any(Item::has_loop);
        let mut steps = Steps::from(self.schedule.steps(l.level));
        if self.leftover && has_loops && steps[0].lanes == 1 {
            steps = smallvec![Shape::PLAIN];
        }
        let mut carry = self.start_carry(l, outer, steps[0])?;
        let (was_open, was_leftover, mut after) = (self.open, self.leftover, None);
        for shape in steps {
            let width = shape.width();
            let left = self
                .form
                .as_const(count)
                .map(|count| after.map_or(count, |wider| count % i64::from(wider)));
            if left.is_some_and(|left| left < width.into()) {
                continue;
            }
            if shape.lanes > 1 {
                self.lanes = Some(Lanes::new(self.form, l, shape.lanes, &carry));
            }
            self.leftover |= after.is_some() && shape.lanes == 1;
            self.open |= l.level.bit();
            self.shapes.push((l.level, shape));
            let mut body = Sequence::default();
            let phis = self.pass(l, outer, shape, &mut carry, was_open, &mut body)?;
            (self.open, self.leftover) = (was_open, was_leftover);
            self.shapes.pop();
            let body = body.finish();
            if shape.lanes > 1 {
                if self.only_scatters(&body, &phis) {
                    return Err(Reason::Unprofitable);
                }
                self.lanes = None;
            }
            let runs = left.is_some() || after.is_none() && l.runs && width == 1;
            out.push_loop(
                self.apart,
                Loop {
                    level: l.level,
                    count,
                    width,
                    after,
                    runs,
                    phis,
                    body,
                },
            );
            after = Some(width);
        }
        self.end_carry(l, outer, carry)
    }
}
