//! Runs a selection in lanes.
//!
//! Each lane selects among its own iterations, and notes the number of the one that it took last.
//! After the loop, the lanes that hold the extremum compete by those numbers: the earliest wins if a
//! tie leaves the extremum as it is, and else the latest.

use super::{Id, Parts, Replicator, int_lane};
use crate::Reason;
use crate::form::{Affine, Imm, Levels, Loop, Node, Op, Phi, Range};
use crate::replicate::reduction::identity;
use crate::replicate::selection::Selection;
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;
use smallvec::smallvec;

/// A value that each lane carries for itself.
#[derive(Clone)]
struct Track {
    /// What stands for it in the loop, before and after an iteration.
    node: Node,
    next: Node,
    parts: Parts,
}

/// The lanes of one selection in one outer instance. Steps with as many lanes go on with them.
#[derive(Clone)]
pub(in crate::replicate) struct LaneSelection {
    pub lanes: u32,
    /// The number of the iteration that was taken, counted from 1.
    taken: Track,
    extremum: Option<Track>,
    picks: Vec<Picked>,
}

/// How the value of a pick is found after the loop.
#[derive(Clone)]
enum Picked {
    Carried(Track),
    /// It follows from the number of the iteration, and is `start` if none was taken.
    Counted {
        value: Affine,
        start: Node,
    },
}

impl LaneSelection {
    fn tracks(&mut self) -> impl Iterator<Item = &mut Track> {
        let carried = self.picks.iter_mut().filter_map(|pick| match pick {
            Picked::Carried(track) => Some(track),
            Picked::Counted { .. } => None,
        });
        self.extremum
            .iter_mut()
            .chain([&mut self.taken])
            .chain(carried)
    }
}

impl Replicator<'_> {
    /// The lanes of `selection` at the start. `value_of` gives what a phi holds, by its index.
    pub(in crate::replicate) fn start_lane_selection(
        &mut self,
        l: &Loop,
        selection: &Selection,
        value_of: impl Fn(usize) -> Node,
    ) -> Result<LaneSelection, Reason> {
        let lanes = self.lanes().count;
        let carried = |this: &mut Self, phi: usize| {
            this.start_track(l.phis[phi].node, l.phis[phi].next, value_of(phi))
        };
        let extremum = selection
            .extremum
            .map(|extremum| carried(self, extremum.phi))
            .transpose()?;
        let mut picks = Vec::new();
        for pick in &selection.picks {
            picks.push(match self.form.affine(pick.value) {
                Some(value) => Picked::Counted {
                    value,
                    start: value_of(pick.phi),
                },
                None => Picked::Carried(carried(self, pick.phi)?),
            });
        }
        let is_short =
            self.schedule.is_short(l.level) || self.form.range(l.count).within(Range::unsigned(32));
        let ty = int_lane(if is_short && lanes >= 4 { 32 } else { 64 });
        let one = self.form.exprs.constant(ty, 1);
        let number = Affine::invariant(one).with_stride(&mut self.form.exprs, l.level, one);
        let (number, none) = (self.form.node(number), self.form.int(ty, 0));
        let node = self.form.result(ty, self.open);
        let next = match selection.when {
            true => self.form.select(selection.cond, number, node),
            false => self.form.select(selection.cond, node, number),
        };
        let taken = self.start_track(node, next, none)?;
        Ok(LaneSelection {
            lanes,
            taken,
            extremum,
            picks,
        })
    }

    fn start_track(&mut self, node: Node, next: Node, start: Node) -> Result<Track, Reason> {
        let bits = self.form.ty(node).bits();
        // Lanes that are not in use would compete too.
        if self.lanes().count * bits < 128 {
            return Err(Reason::Recurrence);
        }
        let parts = smallvec![self.splat(start)?; self.parts(bits)];
        Ok(Track { node, next, parts })
    }

    /// Runs `copies` one after the other in the lanes of `lane_selection`, and gives the phis for that.
    pub(in crate::replicate) fn run_lane_selection(
        &mut self,
        lane_selection: &mut LaneSelection,
        copies: &[Id],
        outside: Levels,
    ) -> Result<Vec<Phi>, Reason> {
        let mut phis = Vec::new();
        for track in lane_selection.tracks() {
            self.lanes_mut().divergent.insert(track.node);
            self.track(track.next);
            for part in &mut track.parts {
                let phi = self.new_phi(*part, outside);
                *part = phi.node;
                phis.push(phi);
            }
        }
        for &id in copies {
            for track in lane_selection.tracks() {
                self.bind_vector(id, track.node, track.parts.clone());
            }
            for track in lane_selection.tracks() {
                track.parts = self.vector(id, track.next, self.form.ty(track.node))?;
            }
        }
        for (part, phi) in lane_selection
            .tracks()
            .flat_map(|track| &mut track.parts)
            .zip(&mut phis)
        {
            phi.next = std::mem::replace(part, phi.last);
        }
        Ok(phis)
    }

    /// What each phi of `selection` holds in the instance `outer` after the step, with its index.
    pub(in crate::replicate) fn decide_lane_selection(
        &mut self,
        outer: Id,
        selection: &Selection,
        lane_selection: &LaneSelection,
    ) -> Result<Vec<(usize, Node)>, Reason> {
        let mut values = Vec::new();
        let (mut numbers, mut order) = (lane_selection.taken.parts.clone(), Opcode::Umax);
        if let Some((extremum, track)) = selection.extremum.zip(lane_selection.extremum.as_ref()) {
            let best = self.fold_parts(extremum.opcode, &track.parts)?;
            values.push((extremum.phi, best));
            // Only a lane that was taken can beat the start, so no 0 competes with a number.
            order = if extremum.is_strict {
                Opcode::Umin
            } else {
                Opcode::Umax
            };
            numbers = self.where_equal(&track.parts, best, &numbers, order)?;
        }
        let winner = self.fold_parts(order, &numbers)?;
        for (pick, picked) in selection.picks.iter().zip(&lane_selection.picks) {
            let value = match picked {
                Picked::Carried(track) => {
                    let own = self.where_equal(
                        &lane_selection.taken.parts,
                        winner,
                        &track.parts,
                        Opcode::Bor,
                    )?;
                    self.fold_parts(Opcode::Bor, &own)?
                }
                Picked::Counted { value, start } => {
                    let value = self.on_iteration(outer, value, winner);
                    self.form.select(winner, value, *start)
                }
            };
            values.push((pick.phi, value));
        }
        Ok(values)
    }

    fn fold_parts(&mut self, opcode: Opcode, parts: &Parts) -> Result<Node, Reason> {
        let joined = self.tree(opcode, parts.to_vec())?;
        self.fold_lanes(opcode, joined)
    }

    /// `values` in the lanes where `keys` have `wanted`, and in the others what `opcode` ignores.
    fn where_equal(
        &mut self,
        keys: &Parts,
        wanted: Node,
        values: &Parts,
        opcode: Opcode,
    ) -> Result<Parts, Reason> {
        let (wanted, lane) = (self.splat(wanted)?, self.form.ty(values[0]).lane_type());
        let mut masks = Parts::new();
        for &key in keys {
            let equal = Op::new(Opcode::Icmp, Imm::Int(IntCC::Equal), &[key, wanted]);
            masks.push(self.checked(equal, self.form.ty(key))?);
        }
        let masks = self.resize(masks, lane.bits(), Range::new(-1, 0))?;
        let nothing = self.lane_constants(lane, |_| identity(opcode, lane))?;
        self.partwise(
            Opcode::Bitselect,
            &[masks, values.clone(), smallvec![nothing; values.len()]],
        )
    }

    /// `value` on the iteration whose number, counted from 1, is `number`.
    fn on_iteration(&mut self, outer: Id, value: &Affine, number: Node) -> Node {
        let level = self.lanes().level;
        let before = value.shift(&mut self.form.exprs, level, -1).first(level);
        let before = self.form.node(before);
        let before = self.scalar(outer, before);
        let Some(stride) = value.stride(level) else {
            return before;
        };
        let stride = self.form.invariant(stride);
        let number = self.form.resize(number, self.form.ty(before), false);
        let distance = self.form.binary(Opcode::Imul, number, stride);
        self.form.binary(Opcode::Iadd, before, distance)
    }
}
