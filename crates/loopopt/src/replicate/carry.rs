//! Carries a loop's phis through its copies, its lanes and its steps.

use super::reduction::{Reduction, identity, reductions};
use super::vector::Parts;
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
    /// By outer instance, then by phi.
    held: Vec<Vec<Held>>,
}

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
        is_wide: bool,
    ) -> Result<Carry, Reason> {
        let found = if is_wide && self.lanes.is_none() {
            reductions(self.form, l)
        } else {
            vec![None; l.phis.len()]
        };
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
            held,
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
        // For each outer instance and phi: the new phis, and what the copies have made of them.
        let mut phis: Vec<Vec<SmallVec<[Phi; 2]>>> = Vec::new();
        for held in &mut carry.held {
            let mut row = Vec::new();
            for (held, &reduction) in held.iter_mut().zip(&carry.reductions) {
                let inits = self.entry_values(held, reduction, shape.lanes)?;
                let phi = |&init: &Node| {
                    let (node, last) = (
                        self.form.result(self.form.ty(init), self.open),
                        self.form.result(self.form.ty(init), outside),
                    );
                    Phi {
                        node,
                        init,
                        next: node,
                        last,
                    }
                };
                row.push(inits.iter().map(phi).collect());
            }
            phis.push(row);
        }
        let mut copies: Vec<Vec<Id>> = vec![Vec::new(); outer.len()];
        let shift = |copy: u32| i64::from(copy * shape.lanes);
        if jams {
            for (&parent, copies) in outer.iter().zip(&mut copies) {
                copies
                    .extend((0..shape.copies).map(|copy| self.fork(parent, l.level, shift(copy))));
            }
            self.items(&l.body, &copies.concat(), body)?;
        }
        for copy in (0..shape.copies).filter(|_| !jams) {
            let ids: Vec<Id> = outer
                .iter()
                .map(|&parent| self.fork(parent, l.level, shift(copy)))
                .collect();
            let chained = || {
                l.phis
                    .iter()
                    .enumerate()
                    .filter(|&(i, _)| carry.reductions[i].is_none())
            };
            for ((&id, row), (i, phi)) in ids
                .iter()
                .zip(&phis)
                .flat_map(|pair| chained().map(move |phi| (pair, phi)))
            {
                let current: Parts = row[i].iter().map(|new| new.next).collect();
                if shape.lanes > 1 {
                    self.bind_previous(id, phi, current[0])
                } else {
                    self.bind_whole(id, phi.node, phi.node, &current)
                }
            }
            self.items(&l.body, &ids, body)?;
            for ((&id, row), copies) in ids.iter().zip(&mut phis).zip(&mut copies) {
                for (i, phi) in chained() {
                    let next = self.whole(id, phi.next, phi.node)?;
                    row[i]
                        .iter_mut()
                        .rev()
                        .zip(next.iter().rev())
                        .for_each(|(new, &next)| new.next = next);
                }
                copies.push(id);
            }
        }
        for ((row, held), copies) in phis.iter_mut().zip(&mut carry.held).zip(&copies) {
            for ((new, held), &reduction) in row.iter_mut().zip(held).zip(&carry.reductions) {
                self.exit_values(new, held, reduction, shape.lanes, copies)?;
            }
        }
        Ok(phis.into_iter().flatten().flatten().collect())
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
        if let Some(
            reduction @ Reduction {
                opcode, operand, ..
            },
        ) = reduction
        {
            let mut operands = Vec::new();
            for (later, &id) in copies.iter().rev().enumerate() {
                let later = later as u32 * lanes;
                if lanes == 1 {
                    let operand = self.scalar(id, operand);
                    operands.push(self.form.binary_imm(
                        Opcode::Imul,
                        operand,
                        reduction.weight(later),
                    ));
                } else if reduction.factor == 1 {
                    operands.extend(self.reduced(id, opcode, operand)?);
                } else {
                    operands.extend(self.weighted(id, reduction, later)?);
                }
            }
            operands.reverse();
            // One accumulator is enough, since the copies meet in a tree before they reach it.
            let negated: Option<Vec<Node>> = operands
                .iter()
                .map(|&n| self.form.args_of(n, Opcode::Ineg).map(|[n]| n))
                .collect();
            let negated = negated.filter(|_| opcode == Opcode::Iadd);
            let last = if negated.is_some() {
                Opcode::Isub
            } else {
                opcode
            };
            let collected = self.tree(opcode, negated.unwrap_or(operands))?;
            let mut so_far = new[0].node;
            if reduction.factor != 1 {
                let weight = self.form.int(
                    self.form.ty(operand),
                    reduction.weight(lanes * copies.len() as u32),
                );
                let weight = if lanes == 1 {
                    weight
                } else {
                    self.splat(weight)?
                };
                so_far = self.combine(Opcode::Imul, so_far, weight)?;
            }
            new[0].next = self.combine(last, so_far, collected)?;
        }
        match (lanes, reduction) {
            (1, _) => held.value = new.iter().map(|phi| phi.last).collect(),
            (_, Some(_)) => held.partial = Some(new[0].last),
            (_, None) => held.value = smallvec![self.last_lane(new[0].last)?],
        }
        Ok(())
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
