//! Chooses lanes and copies for each level of a nest.
//!
//! Innermost loops come first: vectors where they are legal and cheaper, then as many copies as
//! hide the loop's own overhead. Then each loop around them is offered lanes or jammed copies,
//! with its parent jammed too if that shares loads. Each choice is built and priced before it is
//! kept.

use super::cost::{self, Work, loops_in};
use crate::form::{Affine, Form, Item, Level, Loop, Node, each_item};
use crate::memory::{Memory, Proof, Site};
use crate::replicate::{Schedule, Steps, natural_lanes, replicate};
use crate::target::Target;
use crate::{Config, Reason, Shape, Transform};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, Opcode, types};
use smallvec::smallvec;

/// A pass through a scalar loop grows to about this many instructions.
const SCALAR_PASS: u32 = 40;
/// The same for a vector loop, which leaves more iterations over.
const VECTOR_PASS: u32 = 36;
/// The most instructions in a pass through a jammed loop.
const JAMMED_PASS: u32 = 160;
/// A more complex plan has to take at most this share of the time.
const WORTHWHILE: f32 = 0.9;

pub(super) struct Scheduler<'a> {
    pub form: &'a mut Form,
    pub target: &'a Target,
    pub config: &'a Config,
    pub memory: &'a Memory,
    pub state: &'a [Node],
    pub proof: Proof,
    pub schedule: Schedule,

    pub declined: Vec<(Transform, Reason)>,
    /// The load that has to be aligned for the vector loop to read ahead.
    pub alignment: Option<Inst>,
    /// The fast loop has to run all of the root's iterations that it may.
    pub complete: bool,
    /// The instructions in one copy of each innermost loop that has lanes.
    pub vector_sizes: Vec<(Level, u32)>,
}

/// How an outer loop and its neighbours are widened together.
#[derive(Clone, Copy)]
struct Tile {
    shape: Shape,
    /// The copies of its parent.
    rows: u32,
    /// The copies of the innermost loops, where it has lanes.
    inner: u32,
}

fn scalar(copies: u32) -> Shape {
    Shape { lanes: 1, copies }
}

/// The largest power of two up to `limit`, and at least 1.
fn power_below(limit: u32) -> u32 {
    1 << limit.max(1).ilog2()
}

impl Scheduler<'_> {
    /// Schedules `l` and the loops inside it.
    pub fn choose(&mut self, l: &Loop, parent: Option<&Loop>) {
        let inner = loops_in(&l.body);
        if inner.is_empty() {
            return self.innermost(l);
        }
        inner.iter().for_each(|inner| self.choose(inner, Some(l)));
        let mut below = Vec::new();
        each_item(&l.body, &mut |item| {
            below.extend(if let Item::Loop(inner) = item {
                Some(inner)
            } else {
                None
            })
        });
        let has_lanes = |inner: &&Loop| self.schedule.steps(inner.level)[0].lanes > 1;
        if below.len() == inner.len()
            || !self.jumps(l)
                && !below
                    .iter()
                    .any(|inner| has_lanes(inner) && !loops_in(&inner.body).is_empty())
        {
            self.outer(l, parent, &below, below.len() == inner.len());
        }
    }

    /// `l` under the widest steps of `schedule`: the work in its first loop, and the cycles for each iteration.
    fn price(
        &mut self,
        l: &Loop,
        schedule: &Schedule,
        proof: &Proof,
    ) -> Result<(Work, f32), Reason> {
        // What the loop leaves is kept alive by an exit that stands for its users.
        let (cond, args) = (l.count, l.phis.iter().map(|phi| phi.last).collect());
        let items = [
            Item::Loop(l.clone()),
            Item::Exit {
                cond,
                when: true,
                way: crate::form::Way::Resume,
                args,
            },
        ];
        let built = replicate(
            self.form,
            self.target,
            &proof.apart,
            self.state,
            &schedule.widest(),
            &items,
        )?;
        let built = *loops_in(&built).first().ok_or(Reason::Unprofitable)?;
        let work_of = |l: &Loop| cost::work(self.form, self.target, l);
        Ok((
            work_of(built),
            cost::per_iteration(self.form, built, &work_of),
        ))
    }

    /// The most iterations of `l`.
    fn most(&self, l: &Loop) -> u32 {
        let most = if l.count == self.proof.guard.count {
            self.proof.guard.most(self.form).into()
        } else {
            self.form.range(l.count).hi
        };
        most.clamp(1, u32::MAX.into()) as u32
    }

    fn set(&mut self, l: &Loop, mut steps: Steps) {
        let rest = self
            .proof
            .guard
            .constant_count(self.form)
            .is_some_and(|count| count % i64::from(steps[steps.len() - 1].width()) != 0);
        if l.level != Level::ROOT || self.complete || rest {
            steps.push(Shape::PLAIN);
        }
        self.schedule.set(l.level, steps);
    }

    fn innermost(&mut self, l: &Loop) {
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
        let limit = if branchy || work.is_held_up() && work.latency > 1 {
            4
        } else {
            room.clamp(4, 8)
        };
        let copies = power_below(
            (SCALAR_PASS / (work.instructions - 2).max(1))
                .min(limit)
                .min(most),
        );
        self.set(l, smallvec![scalar(copies)]);
        if self.target.has_vectors() && self.config.allows(Transform::Vectorize) {
            let scalar_cycles = Work {
                instructions: (work.instructions - 2) * copies + 2,
                latency: work.latency,
                ..work
            }
            .cycles()
                / copies as f32;
            if let Err(reason) = self.vectorise(l, scalar_cycles, unrolls) {
                self.declined.push((Transform::Vectorize, reason));
            }
        }
    }

    fn vectorise(&mut self, l: &Loop, scalar_cycles: f32, unrolls: bool) -> Result<(), Reason> {
        let natural = natural_lanes(self.form, l);
        let lanes = natural.min(power_below(self.most(l)));
        if lanes < natural.clamp(2, 4) {
            return Err(Reason::Unprofitable);
        }
        let (mut proof, mut schedule) = (self.proof.clone(), Schedule::default());
        let alignment = self.reading_ahead(l, lanes)?;
        self.memory
            .allow_lanes(self.form, &mut proof, l.level, lanes)?;
        schedule.set(l.level, smallvec![Shape { lanes, copies: 1 }]);
        let (work, _) = self.price(l, &schedule, &proof)?;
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
        if (Work {
            instructions: body * copies + 2,
            ..work
        })
        .cycles()
            / (lanes * copies) as f32
            > WORTHWHILE * scalar_cycles
        {
            return Err(Reason::Unprofitable);
        }
        let mut steps: Steps = smallvec![Shape { lanes, copies }, Shape { lanes, copies: 1 }];
        if lanes == 16 && alignment.is_none() && body <= VECTOR_PASS {
            // Fewer lanes are as legal as more, but may need an operation that the target lacks.
            schedule.set(
                l.level,
                smallvec![Shape {
                    lanes: 4,
                    copies: 1
                }],
            );
            steps.extend(self.price(l, &schedule, &proof).ok().map(|_| Shape {
                lanes: 4,
                copies: 1,
            }));
        }
        if let Some((addr, _)) = alignment {
            let low = self.form.binary_imm(Opcode::Band, addr, 15);
            let aligned = self.form.compare_imm(IntCC::Equal, low, 0);
            proof.guard.test(aligned, true);
        }
        self.vector_sizes.push((l.level, body));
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
            match item {
                Item::Store { .. } => return Err(Reason::EarlyExit),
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
                _ => {}
            }
        }
        Ok(stream)
    }

    /// Offers lanes to `l`, and copies too if the loops `below` it are all innermost.
    fn outer(&mut self, l: &Loop, parent: Option<&Loop>, below: &[&Loop], is_parent: bool) {
        if let Err(reason) = self.is_jammable(l) {
            return self.declined.push((Transform::Jam, reason));
        }
        let jam = self.config.allows(Transform::Jam);
        let top = parent.filter(|parent| {
            jam && is_parent
                && loops_in(&parent.body).len() == 1
                && self.shares_loads(parent.level)
                && self.is_jammable(parent).is_ok()
        });
        let top = top.unwrap_or(l);
        let works: Vec<Work> = below
            .iter()
            .map(|inner| cost::work(self.form, self.target, inner))
            .collect();
        let vector_sizes = self
            .vector_sizes
            .iter()
            .filter(|sized| below.iter().any(|inner| inner.level == sized.0));
        let size = works
            .iter()
            .map(|work| work.instructions - 2)
            .chain(vector_sizes.map(|sized| sized.1))
            .max()
            .unwrap_or(1)
            .max(1);
        let sums = below
            .iter()
            .map(|inner| inner.phis.len() as u32)
            .max()
            .unwrap_or(0)
            .max(1);
        let tile = if jam {
            power_below((JAMMED_PASS / size).min(self.target.vector_registers / 2 / sums))
        } else {
            1
        };
        let vector_inside = below
            .iter()
            .any(|inner| self.schedule.steps(inner.level)[0].lanes > 1);
        let (lanes, jumps, two_levels) = (
            natural_lanes(self.form, l),
            self.jumps(l),
            top.level != l.level,
        );
        // Of each kind, the first tile that is legal and pays is taken.
        let mut kinds: [(Transform, Vec<Tile>); 2] = [
            (Transform::VectorizeOuter, Vec::new()),
            (Transform::Jam, Vec::new()),
        ];
        if self.target.has_vectors()
            && self.config.allows(Transform::VectorizeOuter)
            && lanes > 1
            && !(vector_inside && jumps)
        {
            // Lanes that are rows are filled by transposing as many inner iterations.
            let (inner, most) = if jumps && lanes <= 4 && self.config.allows(Transform::Unroll) {
                (lanes, 8 / lanes)
            } else {
                (1, 4)
            };
            let across = if inner > 1 { most / 2 } else { tile / 4 };
            kinds[0].1.extend((two_levels && tile >= 4).then_some(Tile {
                shape: Shape {
                    lanes,
                    copies: across,
                },
                rows: 4,
                inner,
            }));
            kinds[0].1.push(Tile {
                shape: Shape {
                    lanes,
                    copies: tile.min(most),
                },
                rows: 1,
                inner,
            });
        }
        if is_parent
            && tile > 1
            && (self.shares_loads(l.level)
                || works
                    .iter()
                    .any(|work| work.is_held_up() && work.latency > 1))
        {
            kinds[1].1.extend((two_levels && tile >= 8).then_some(Tile {
                shape: scalar(4),
                rows: 2,
                inner: 1,
            }));
            kinds[1].1.push(Tile {
                shape: scalar(tile.min(4)),
                rows: 1,
                inner: 1,
            });
        }
        if kinds.iter().all(|kind| kind.1.is_empty()) {
            return;
        }
        let (schedule, proof) = (self.schedule.clone(), self.proof.clone());
        let Ok((_, mut best)) = self.price(top, &schedule, &proof) else {
            return;
        };
        for (transform, tiles) in kinds {
            for tile in tiles {
                let mut trial = (schedule.clone(), proof.clone());
                match self.try_tile(l, top, below, tile, &mut trial) {
                    Ok(cycles) if cycles < WORTHWHILE * best => {
                        (best, (self.schedule, self.proof)) = (cycles, trial);
                        if transform == Transform::VectorizeOuter && !jumps {
                            return;
                        }
                        break;
                    }
                    outcome => self
                        .declined
                        .push((transform, outcome.err().unwrap_or(Reason::Unprofitable))),
                }
            }
        }
    }

    /// Puts `tile` in the schedule of `l`, and prices `top`, which is `l` or its parent.
    fn try_tile(
        &mut self,
        l: &Loop,
        top: &Loop,
        below: &[&Loop],
        tile: Tile,
        (schedule, proof): &mut (Schedule, Proof),
    ) -> Result<f32, Reason> {
        let shape = Shape {
            copies: tile
                .shape
                .copies
                .min(power_below(self.most(l) / tile.shape.lanes)),
            ..tile.shape
        };
        if shape.width() > self.most(l) || tile.rows > self.most(top) || shape == Shape::PLAIN {
            return Err(Reason::Unprofitable);
        }
        for (level, shape) in [(l.level, shape), (top.level, scalar(tile.rows))]
            .into_iter()
            .filter(|pair| pair.1 != Shape::PLAIN)
        {
            let width =
                Affine::invariant(self.form.exprs.constant(types::I64, shape.width().into()));
            self.memory
                .allow_jam(self.form, proof, level, &width, tile.shape.lanes == 1)?;
            schedule.set(
                level,
                smallvec![shape, Shape { copies: 1, ..shape }, Shape::PLAIN],
            );
        }
        for inner in below {
            let steps = match shape.lanes {
                1 => schedule
                    .steps(inner.level)
                    .iter()
                    .map(|step| Shape { copies: 1, ..*step })
                    .collect(),
                _ if loops_in(&inner.body).is_empty() => {
                    smallvec![scalar(tile.inner), Shape::PLAIN]
                }
                _ => Steps::new(),
            };
            schedule.set(inner.level, steps);
        }
        self.price(top, schedule, proof).map(|priced| priced.1)
    }

    /// Whether the iterations of `l` all run the same inner loops to their end.
    fn is_jammable(&self, l: &Loop) -> Result<(), Reason> {
        let mut result = Ok(());
        each_item(&l.body, &mut |item| match item {
            Item::Load { access, .. } | Item::Store { access, .. } if !access.is_plain() => {
                result = Err(Reason::FixedAccess(access.inst))
            }
            Item::Trap { .. } | Item::Exit { .. } => result = Err(Reason::EarlyExit),
            Item::If { cond, .. }
                if item.has_loop() && self.form.varies(*cond) & l.level.bit() != 0 =>
            {
                result = Err(Reason::Branch)
            }
            Item::Loop(inner) if self.form.varies(inner.count) & l.level.bit() != 0 => {
                result = Err(Reason::IrregularNest)
            }
            _ => {}
        });
        result
    }

    /// The sites in the innermost loops inside `level`.
    fn deepest(&self, level: Level) -> impl Iterator<Item = &Site> + Clone {
        let depth = self.memory.inside(level).map(|site| site.path.len()).max();
        self.memory
            .inside(level)
            .filter(move |site| Some(site.path.len()) == depth)
    }

    /// Whether successive iterations of `level` access the same places in their inner loops.
    fn shares_loads(&mut self, level: Level) -> bool {
        let addrs: Vec<_> = self
            .deepest(level)
            .filter_map(|site| site.addr.clone())
            .collect();
        addrs
            .iter()
            .any(|addr| addrs.contains(&addr.shift(&mut self.form.exprs, level, 1)))
    }

    /// Whether some access inside `l` jumps from one iteration of `l` to the next.
    fn jumps(&self, l: &Loop) -> bool {
        self.deepest(l.level)
            .any(|site| !site.is_dense(self.form, l.level))
    }
}
