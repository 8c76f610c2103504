//! Chooses the lanes and copies of a loop that has loops inside.

use super::{Scheduler, WORTHWHILE, power_below, scalar};
use crate::form::{Affine, Item, Level, Loop, each_item};
use crate::memory::{Proof, Site};
use crate::plan::cost::{self, Work, loops_in};
use crate::replicate::{Schedule, Steps, natural_lanes};
use crate::{Reason, Shape, Transform};
use cranelift_codegen::ir::types;
use smallvec::smallvec;

/// The most instructions in a pass through a jammed loop.
const JAMMED_PASS: u32 = 160;

/// How an outer loop and its neighbours are widened together.
#[derive(Clone, Copy)]
struct Tile {
    shape: Shape,
    /// The copies of its parent.
    rows: u32,
    /// The copies of the innermost loops, where it has lanes.
    inner: u32,
}

impl Scheduler<'_> {
    /// Offers lanes to `l`, and copies too if the loops `below` it are all innermost.
    pub(super) fn outer(
        &mut self,
        l: &Loop,
        parent: Option<&Loop>,
        below: &[&Loop],
        is_parent: bool,
    ) {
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
        let Ok(mut best) = self.price(top, &schedule, &proof, cost::cycles) else {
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
        self.price(top, schedule, proof, cost::cycles)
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
    pub(super) fn jumps(&self, l: &Loop) -> bool {
        self.deepest(l.level)
            .any(|site| !site.is_dense(self.form, l.level))
    }
}
