//! Carries a loop's phis through its copies, its lanes and its steps.

use super::reduction::{Reduction, identity, reductions};
use super::selection::{Selection, selections};
use super::vector::{LaneSelection, Parts};
use super::{Id, Replicator, Sequence};
use crate::form::{Item, Levels, Loop, Node, Phi};
use crate::{Reason, Shape};
use cranelift_codegen::ir::Opcode;
use smallvec::{SmallVec, smallvec};

/// What one phi holds in one outer instance, between two steps.
#[derive(Clone)]
struct Held {
    /// The value: one scalar, or vectors if the lanes of an outer level differ in it.
    value: Parts,
    /// What a reduction has collected besides, in the lanes of this level.
    partial: Option<Node>,
}

/// The phis of one loop.
pub(super) struct Carry {
    /// For each phi, how it is a reduction that nothing in the loop reads.
    pub reductions: Vec<Option<Reduction>>,
    /// For each phi, how it is one whose every value is needed.
    pub scans: Vec<Option<Reduction>>,
    selections: Vec<Selection>,
    /// By outer instance, then by phi.
    held: Vec<Vec<Held>>,
    /// By outer instance, then by selection, once a step has had lanes.
    lane_selections: Vec<Vec<LaneSelection>>,
}

impl Carry {
    fn is_selected(&self, phi: usize, lanes: u32) -> bool {
        lanes > 1
            && self
                .selections
                .iter()
                .flat_map(Selection::phis)
                .any(|i| i == phi)
    }

    /// Whether each iteration of a step with `lanes` takes this phi from the one before.
    pub fn is_chained(&self, phi: usize, lanes: u32) -> bool {
        self.reductions[phi].is_none() && !self.is_selected(phi, lanes)
    }
}

/// The new phis of one outer instance, for each phi of the original.
type Row = Vec<SmallVec<[Phi; 2]>>;

impl Replicator<'_> {
    /// `node` in the instance, as one scalar if all lanes agree in it.
    pub(super) fn whole(&mut self, id: Id, node: Node, like: Node) -> Result<Parts, Reason> {
        if self.diverges(like) {
            self.vector(id, node, self.form.ty(node))
        } else {
            Ok(smallvec![self.scalar(id, node)])
        }
    }

    pub(super) fn bind_whole(&mut self, id: Id, node: Node, like: Node, value: &Parts) {
        if self.diverges(like) {
            self.bind_vector(id, node, value.clone())
        } else {
            self.bind(id, node, value[0])
        }
    }

    pub(super) fn start_carry(
        &mut self,
        l: &Loop,
        outer: &[Id],
        widest: Shape,
    ) -> Result<Carry, Reason> {
        let mut found = if widest.width() > 1 && self.lanes.is_none() {
            reductions(self.form, l)
        } else {
            vec![None; l.phis.len()]
        };
        let selections = if widest.lanes > 1 {
            selections(self.form, l)
        } else {
            Vec::new()
        };
        for phi in selections.iter().flat_map(Selection::phis) {
            found[phi] = None;
        }
        let mut held = Vec::new();
        for &id in outer {
            let start = |phi: &Phi| {
                Ok(Held {
                    value: self.whole(id, phi.init, phi.node)?,
                    partial: None,
                })
            };
            held.push(l.phis.iter().map(start).collect::<Result<_, Reason>>()?);
        }
        let [reductions, scans] = [false, true].map(|is_read| {
            found
                .iter()
                .map(|r| r.filter(|r| r.is_read == is_read))
                .collect()
        });
        Ok(Carry {
            reductions,
            scans,
            selections,
            held,
            lane_selections: vec![Vec::new(); outer.len()],
        })
    }

    pub(super) fn end_carry(
        &mut self,
        l: &Loop,
        outer: &[Id],
        mut carry: Carry,
    ) -> Result<(), Reason> {
        for (&id, held) in outer.iter().zip(&mut carry.held) {
            for ((phi, held), reduction) in l.phis.iter().zip(held).zip(&carry.reductions) {
                self.settle(held, *reduction)?;
                self.bind_whole(id, phi.last, phi.node, &held.value);
            }
        }
        Ok(())
    }

    /// Folds the lanes of a reduction into its scalar.
    fn settle(&mut self, held: &mut Held, reduction: Option<Reduction>) -> Result<(), Reason> {
        if let Some((vector, Reduction { opcode, .. })) = held.partial.take().zip(reduction) {
            let folded = self.fold_lanes(opcode, vector)?;
            held.value[0] = self.form.binary(opcode, held.value[0], folded);
        }
        Ok(())
    }

    /// Rebuilds one pass of `l` in `shape`, and gives the phis of the new loop.
    pub(super) fn pass(
        &mut self,
        l: &Loop,
        outer: &[Id],
        shape: Shape,
        carry: &mut Carry,
        outside: Levels,
        body: &mut Sequence,
    ) -> Result<Vec<Phi>, Reason> {
        let jams = l.body.iter().any(Item::has_loop) && shape.width() > 1;
        if jams && carry.reductions.iter().any(Option::is_none) {
            return Err(Reason::Recurrence);
        }
        let mut rows = self.open_phis(carry, shape.lanes, outside)?;
        // For each outer instance, its copies.
        let mut copies: Vec<Vec<Id>> = vec![Vec::new(); outer.len()];
        let shift = |copy: u32| i64::from(copy * shape.lanes);
        if jams {
            for (&parent, copies) in outer.iter().zip(&mut copies) {
                copies
                    .extend((0..shape.copies).map(|copy| self.fork(parent, l.level, shift(copy))));
            }
            self.items(&l.body, &copies.concat(), body)?;
        }
        let chained: SmallVec<[usize; 4]> = (0..l.phis.len())
            .filter(|&i| carry.is_chained(i, shape.lanes))
            .collect();
        for copy in (0..shape.copies).filter(|_| !jams) {
            let ids: Vec<Id> = outer
                .iter()
                .map(|&parent| self.fork(parent, l.level, shift(copy)))
                .collect();
            for (&id, row) in ids.iter().zip(&rows) {
                for &i in &chained {
                    self.take_over(id, &l.phis[i], &row[i], shape.lanes);
                }
            }
            self.items(&l.body, &ids, body)?;
            for ((&id, row), copies) in ids.iter().zip(&mut rows).zip(&mut copies) {
                for &i in &chained {
                    self.hand_on(id, &l.phis[i], &mut row[i])?;
                }
                copies.push(id);
            }
        }
        let mut phis = Vec::new();
        for (instance, (row, copies)) in rows.into_iter().zip(&copies).enumerate() {
            for (i, mut new) in row
                .into_iter()
                .enumerate()
                .filter(|(_, new)| !new.is_empty())
            {
                let held = &mut carry.held[instance][i];
                self.exit_values(&mut new, held, carry.reductions[i], shape.lanes, copies)?;
                phis.extend(new);
            }
            if shape.lanes > 1 {
                let (held, lane_selections) = (
                    &mut carry.held[instance],
                    &mut carry.lane_selections[instance],
                );
                lane_selections.retain(|lane_selection| lane_selection.lanes == shape.lanes);
                for (i, selection) in carry.selections.iter().enumerate() {
                    if lane_selections.len() == i {
                        lane_selections.push(
                            self.start_lane_selection(l, selection, |phi| held[phi].value[0])?,
                        );
                    }
                    let lane_selection = &mut lane_selections[i];
                    phis.extend(self.run_lane_selection(lane_selection, copies, outside)?);
                    for (phi, value) in
                        self.decide_lane_selection(outer[instance], selection, lane_selection)?
                    {
                        held[phi].value = smallvec![value];
                    }
                }
            }
        }
        Ok(phis)
    }

    /// A phi of the open loop that starts as `init` and keeps it.
    pub(super) fn new_phi(&mut self, init: Node, outside: Levels) -> Phi {
        let ty = self.form.ty(init);
        let (node, last) = (
            self.form.result(ty, self.open),
            self.form.result(ty, outside),
        );
        Phi {
            node,
            init,
            next: node,
            last,
        }
    }

    /// The phis of a step, for each outer instance. A selection in lanes makes its own.
    fn open_phis(
        &mut self,
        carry: &mut Carry,
        lanes: u32,
        outside: Levels,
    ) -> Result<Vec<Row>, Reason> {
        let mut rows = vec![Row::new(); carry.held.len()];
        for (instance, row) in rows.iter_mut().enumerate() {
            for i in 0..carry.reductions.len() {
                let inits = match carry.is_selected(i, lanes) {
                    true => Parts::new(),
                    false => {
                        self.entry_values(&mut carry.held[instance][i], carry.reductions[i], lanes)?
                    }
                };
                row.push(
                    inits
                        .iter()
                        .map(|&init| self.new_phi(init, outside))
                        .collect(),
                );
            }
        }
        Ok(rows)
    }

    /// Gives the copy `id` what the copy before it has made of `phi`.
    fn take_over(&mut self, id: Id, phi: &Phi, new: &[Phi], lanes: u32) {
        let current: Parts = new.iter().map(|new| new.next).collect();
        if lanes > 1 {
            self.bind_previous(id, phi, current[0])
        } else {
            self.bind_whole(id, phi.node, phi.node, &current)
        }
    }

    /// Notes in `new` what the copy `id` makes of `phi`. Lanes pass on only their last part.
    fn hand_on(&mut self, id: Id, phi: &Phi, new: &mut [Phi]) -> Result<(), Reason> {
        let next = self.whole(id, phi.next, phi.node)?;
        for (new, &next) in new.iter_mut().rev().zip(next.iter().rev()) {
            new.next = next;
        }
        Ok(())
    }

    /// What the phis of a step start with.
    fn entry_values(
        &mut self,
        held: &mut Held,
        reduction: Option<Reduction>,
        lanes: u32,
    ) -> Result<Parts, Reason> {
        if lanes == 1 {
            self.settle(held, reduction)?;
        }
        Ok(match (reduction, held.partial) {
            _ if lanes == 1 => held.value.clone(),
            (None, _) => smallvec![self.splat(held.value[0])?],
            (Some(_), Some(vector)) => smallvec![vector],
            (Some(reduction), None) => {
                let ty = self.form.ty(held.value[0]);
                let nothing = self.lane_constants(ty, |_| identity(reduction.opcode, ty))?;
                // A polynomial multiplies its start too. Any other start waits outside the lanes, where
                // it does not hold up the loop.
                if reduction.factor == 1 {
                    return Ok(smallvec![nothing]);
                }
                let start = std::mem::replace(&mut held.value[0], self.form.int(ty, 0));
                smallvec![self.insert(nothing, start, 0)?]
            }
        })
    }

    /// Completes the phis of a step, and notes what they leave.
    fn exit_values(
        &mut self,
        new: &mut [Phi],
        held: &mut Held,
        reduction: Option<Reduction>,
        lanes: u32,
        copies: &[Id],
    ) -> Result<(), Reason> {
        if let Some(reduction) = reduction {
            new[0].next = self.collected(new[0].node, reduction, lanes, copies)?;
        }
        match (lanes, reduction) {
            (1, _) => held.value = new.iter().map(|phi| phi.last).collect(),
            (_, Some(_)) => held.partial = Some(new[0].last),
            (_, None) => held.value = smallvec![self.last_lane(new[0].last)?],
        }
        Ok(())
    }

    /// The reduction `so_far` after one pass through `copies`.
    fn collected(
        &mut self,
        mut so_far: Node,
        reduction: Reduction,
        lanes: u32,
        copies: &[Id],
    ) -> Result<Node, Reason> {
        let Reduction {
            opcode, operand, ..
        } = reduction;
        let mut operands = Vec::new();
        for (later, &id) in copies.iter().rev().enumerate() {
            let later = later as u32 * lanes;
            if lanes == 1 {
                let operand = self.scalar(id, operand);
                operands.push(
                    self.form
                        .binary_imm(Opcode::Imul, operand, reduction.weight(later)),
                );
            } else if reduction.factor == 1 {
                operands.extend(self.reduced(id, opcode, operand)?);
            } else {
                operands.extend(self.weighted(id, reduction, later)?);
            }
        }
        operands.reverse();
        let negation = |&n: &Node| self.form.args_of(n, Opcode::Ineg).map(|[n]| n);
        let (last, operands) = match operands.iter().map(negation).collect() {
            Some(subtracted) if opcode == Opcode::Iadd => (Opcode::Isub, subtracted),
            _ => (opcode, operands),
        };
        // One accumulator is enough, since the copies meet in a tree before they reach it.
        let collected = self.tree(opcode, operands)?;
        if reduction.factor != 1 {
            let weight = reduction.weight(lanes * copies.len() as u32);
            let weight = self.form.int(self.form.ty(operand), weight);
            let weight = if lanes == 1 {
                weight
            } else {
                self.splat(weight)?
            };
            so_far = self.combine(Opcode::Imul, so_far, weight)?;
        }
        self.combine(last, so_far, collected)
    }

    fn combine(&mut self, opcode: Opcode, a: Node, b: Node) -> Result<Node, Reason> {
        if self.form.ty(a).is_vector() {
            self.lanewise(opcode, &[a, b])
        } else {
            Ok(self.form.binary(opcode, a, b))
        }
    }

    pub(super) fn tree(&mut self, opcode: Opcode, mut nodes: Vec<Node>) -> Result<Node, Reason> {
        while nodes.len() > 1 {
            let pair = |pair: &[Node]| {
                pair.get(1)
                    .map_or(Ok(pair[0]), |&b| self.combine(opcode, pair[0], b))
            };
            nodes = nodes.chunks(2).map(pair).collect::<Result<_, _>>()?;
        }
        Ok(nodes[0])
    }
}
