//! Chooses the lanes and copies of an innermost loop.

use super::{Scheduler, WORTHWHILE, power_below, scalar};
use crate::form::{Item, Level, Loop, Node, each_item};
use crate::memory::Site;
use crate::plan::cost::{self, Work};
use crate::replicate::{Schedule, Steps, natural_lanes};
use crate::{Reason, Shape, Transform};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, Opcode};
use smallvec::smallvec;

/// A pass through a scalar loop grows to about this many instructions.
const SCALAR_PASS: u32 = 40;
/// The same for a vector loop, which leaves more iterations over.
const VECTOR_PASS: u32 = 36;
/// The cycles from a store to the end of a load that needs a part of it and a part of another.
const FORWARDING_STALL: f32 = 20.0;
/// The most fields of a record that shuffles take apart.
const MAX_FIELDS: u64 = 4;

/// The cycles for one original iteration, where each copy of `work` has `body` instructions.
fn cycles(work: Work, body: u32, shape: Shape) -> f32 {
    let instructions = body * shape.copies + 2;
    Work {
        instructions,
        ..work
    }
    .cycles()
        / shape.width() as f32
}

impl Scheduler<'_> {
    pub(super) fn innermost(&mut self, l: &Loop) {
        let work = cost::work(self.form, self.target, l);
        let unrolls = self.config.allows(Transform::Unroll);
        let most = if unrolls { self.most(l) } else { 1 };
        // The e-graph puts all the loads of a reduction ahead of its arithmetic.
        let room = if l.phis.is_empty() {
            self.target.registers * 2 / 3
        } else {
            self.target.registers / 2
        } / work.loads.clamp(1, 2);
        let branchy = l
            .body
            .iter()
            .any(|item| matches!(item, Item::If { .. } | Item::Exit { .. }));
        let limit = if self.steers_itself(l) {
            1
        } else if branchy || work.is_held_up() && work.latency > 1 {
            4
        } else {
            room.clamp(4, 8)
        };
        // Where each stream has a pointer to step, a single copy would do more than the original.
        let fewest = if self.target.max_scale == 0 && work.instructions <= SCALAR_PASS {
            2
        } else {
            1
        };
        let copies = power_below(
            (SCALAR_PASS / (work.instructions - 2).max(1))
                .max(fewest)
                .min(limit)
                .min(most),
        );
        self.set(l, smallvec![scalar(copies)]);
        if self.target.has_vectors() && self.config.allows(Transform::Vectorize) {
            let scalar_cycles = cycles(work, work.instructions - 2, scalar(copies));
            if let Err(reason) = self.vectorise(l, scalar_cycles, unrolls) {
                self.declined.push((Transform::Vectorize, reason));
            }
        }
    }

    /// Whether a branch of `l` stores, and decides what a later iteration tests, as in a sort. The predictor
    /// learns such a branch from its own history, and learns each copy of it worse.
    fn steers_itself(&self, l: &Loop) -> bool {
        let mut stores = Vec::new();
        for arm in l.body.iter().flat_map(Item::children) {
            each_item(arm, &mut |item| {
                if let Item::Store { access, .. } = item {
                    stores.push(access.id);
                }
            });
        }
        let is_carried = |item: &Item| matches!(*item, Item::If { cond, .. } if l.phis.iter().any(|phi| self.form.uses(cond, phi.node)));
        if !stores.is_empty() && l.body.iter().any(is_carried) {
            return true;
        }
        let (x, sites) = (&self.form.exprs, self.memory.inside(l.level));
        let is_behind = |store: &Site, load: &Site| {
            let (store, load) = (store.addr.as_ref()?, load.addr.as_ref()?);
            Some(store.distance(x, load)?.signum() * load.const_stride(x, l.level)?.signum() > 0)
        };
        let mut conditional = sites
            .clone()
            .filter(|site| stores.contains(&site.access.id));
        conditional.any(|store| {
            sites
                .clone()
                .any(|load| !load.store && is_behind(store, load) == Some(true))
        })
    }

    fn vectorise(&mut self, l: &Loop, scalar_cycles: f32, unrolls: bool) -> Result<(), Reason> {
        let natural = natural_lanes(self.form, l);
        let lanes = natural.min(power_below(self.most(l)));
        // Lane by lane, vectors seldom pay, and they take long to price.
        let is_sparse = |site: &Site| {
            let stride = site
                .addr
                .as_ref()
                .and_then(|addr| addr.const_stride(&self.form.exprs, l.level));
            stride.is_none_or(|stride| {
                stride.unsigned_abs() > MAX_FIELDS * site.access.bytes() as u64
            })
        };
        if lanes < natural.clamp(2, 4)
            || !self.pays_for_more && self.memory.inside(l.level).any(is_sparse)
        {
            return Err(Reason::Unprofitable);
        }
        let (mut proof, mut schedule) = (self.proof.clone(), Schedule::default());
        schedule.limit(l.level, self.most(l));
        let alignment = self.reading_ahead(l, lanes)?;
        let settled = (FORWARDING_STALL / scalar_cycles.max(1.0)) as u32;
        self.memory
            .allow_lanes(self.form, &mut proof, l.level, lanes, settled)?;
        let straddling = self.memory.straddling_distance(self.form, l.level, lanes);
        if straddling.is_some_and(|distance| (distance / lanes).max(1) * lanes < settled) {
            return Err(Reason::Unprofitable);
        }
        schedule.set(l.level, smallvec![Shape { lanes, copies: 1 }]);
        let work = self.price(l, &schedule, &proof, |form, target, l| {
            (!cost::spills_around_arm(form, target, l)).then(|| cost::work(form, target, l))
        });
        let work = work?.ok_or(Reason::Unprofitable)?;
        let body = (work.instructions - 2).max(1);
        let copies = if unrolls {
            power_below((VECTOR_PASS / body).min(4).min(self.most(l) / lanes).min(
                self.target.vector_registers
                    / 2
                    / if l.phis.is_empty() {
                        1
                    } else {
                        work.loads.max(1)
                    },
            ))
        } else {
            1
        };
        if cycles(work, body, Shape { lanes, copies }) > WORTHWHILE * scalar_cycles {
            return Err(Reason::Unprofitable);
        }
        let mut steps: Steps = smallvec![Shape { lanes, copies }, Shape { lanes, copies: 1 }];
        if lanes == 16 && self.pays_for_more && alignment.is_none() && body <= VECTOR_PASS {
            // Fewer lanes are as legal as more, but may need an operation that the target lacks.
            let narrow = Shape {
                lanes: 4,
                copies: 1,
            };
            schedule.set(l.level, smallvec![narrow]);
            steps.extend(self.price(l, &schedule, &proof, |_, _, _| narrow).ok());
        }
        if let Some((addr, _)) = alignment {
            let low = self.form.binary_imm(Opcode::Band, addr, 15);
            let aligned = self.form.compare_imm(IntCC::Equal, low, 0);
            proof.guard.test(aligned, true);
        }
        self.vector_sizes.push((l.level, body));
        self.schedule.limit(l.level, self.most(l));
        (self.proof, self.alignment) = (proof, alignment.map(|stream| stream.1));
        self.set(l, steps);
        Ok(())
    }

    /// Checks that the lanes may run up to the last exit of `l` before any of them is known to get
    /// there. Gives the first address and the load of a stream that has to be aligned for that.
    fn reading_ahead(&mut self, l: &Loop, lanes: u32) -> Result<Option<(Node, Inst)>, Reason> {
        let is_exit = |item: &Item| matches!(item, Item::Exit { .. });
        let Some(last) = l.body.iter().rposition(is_exit) else {
            return Ok(None);
        };
        if l.level != Level::ROOT {
            return Err(Reason::EarlyExit);
        }
        let (mut stream, mut past_exit) = (None, false);
        for item in &l.body[..last] {
            past_exit |= is_exit(item);
            let is_unsafe = |item: &Item| match item {
                Item::Load { access, .. } => !access.speculable,
                _ => matches!(item, Item::Store { .. }),
            };
            match item {
                Item::Load { access, .. } if !access.speculable => {
                    let addr = self.form.affine(access.addr).ok_or(Reason::EarlyExit)?;
                    let stride = addr
                        .const_stride(&self.form.exprs, l.level)
                        .filter(|&s| s == access.bytes() && s * i64::from(lanes) == 16);
                    let first = self.form.invariant(addr.base);
                    if stride.is_none()
                        || stream.map_or(past_exit, |(other, _)| other != first)
                        || !self.config.allows(Transform::Version)
                    {
                        return Err(Reason::EarlyExit);
                    }
                    stream = Some((first, access.inst));
                }
                // A branch on which the lanes agree stays, with all that is in its arms.
                _ if item.any(&is_unsafe) => return Err(Reason::EarlyExit),
                _ => {}
            }
        }
        Ok(stream)
    }
}
