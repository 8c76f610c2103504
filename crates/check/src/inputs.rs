//! Chooses inputs for a program.
//!
//! The scalars come first. A probe run then shows which bytes each array needs for them, so that
//! arrays can be laid exactly against each other, against their bounds or against an unmapped page.

use crate::Dice;
use crate::ast::{Array, Expr, Home, Op, Program, Regions, Role, Test};
use crate::context::{self, ARRAYS, Cell};
use crate::generate::MOST_TRIPS;
use crate::lower::Lowered;
use crate::model::{self, Model, Observer, Stop, ops};
use crate::subject::{Addresses, DATA_SIZE, Input};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, Type};

const SIZE: i64 = DATA_SIZE as i64;
/// How many sets of scalars a program gets, and how many layouts each set gets.
const SCALAR_SETS: usize = 5;
const LAYOUTS: usize = 2;
/// After this many instructions in probes, a program gets no further scalars.
const PROBE_BUDGET: usize = 30_000;

/// The bytes of one array that a run touches, as offsets from its base.
#[derive(Clone, Copy, Default)]
struct Footprint {
    first: i64,
    low: i64,
    high: i64,
}

/// Where the arrays lie, as offsets in the data buffer, and the lengths that checks see.
struct Layout {
    bases: Vec<i64>,
    lengths: Vec<i64>,
    heap_start: i64,
    heap_length: i64,
}

struct Probe<'a> {
    sites: &'a SecondaryMap<Inst, Option<usize>>,
    bases: Vec<u64>,
    in_heap: bool,
    footprints: Vec<Option<Footprint>>,
}

impl Observer for Probe<'_> {
    fn access(&mut self, inst: Inst, address: u64, size: usize) {
        let Some(array) = self.sites[inst].filter(|_| address >= 1 << 16) else {
            return;
        };
        let offset = address.wrapping_sub(self.bases[array]) as i64;
        let offset = if self.in_heap {
            i64::from(offset as i32)
        } else {
            offset
        };
        let seen = self.footprints[array].get_or_insert(Footprint {
            first: offset,
            low: offset,
            high: offset,
        });
        if offset.abs_diff(seen.first) < DATA_SIZE as u64 / 2 {
            seen.low = seen.low.min(offset);
            seen.high = seen.high.max(offset.saturating_add(size as i64));
        }
    }
}

struct Chooser<'a> {
    dice: &'a mut Dice,
    program: &'a Program,
    at: Addresses,
}

/// Inputs for `program`. Some may make a flag untruthful; the model discards those.
pub fn choose(
    dice: &mut Dice,
    program: &Program,
    lowered: &Lowered,
    model: &Model,
    at: Addresses,
) -> Vec<Input> {
    let mut sites = SecondaryMap::new();
    for &(inst, array) in &lowered.sites {
        sites[inst] = Some(array).filter(|&array| is_placed(&program.arrays[array]));
    }
    let mut c = Chooser { dice, program, at };
    let (mut inputs, mut spent) = (Vec::new(), 0);
    for set in 0..SCALAR_SETS {
        let scalars = c.scalars();
        if lowered.sites.is_empty() {
            inputs.extend([scalars, c.scalars()].map(|scalars| c.scalar_input(scalars)));
            continue;
        }
        let (input, layout) = c.probe_input(&scalars);
        let bases = layout
            .bases
            .iter()
            .map(|&base| at.data.wrapping_add_signed(base))
            .collect();
        let mut probe = Probe {
            sites: &sites,
            bases,
            in_heap: program.memory.heap.is_some(),
            footprints: vec![None; program.arrays.len()],
        };
        let run = model.run(&input, model::Role::Probe, crate::STEP_LIMIT, &mut probe);
        // A bound that the probe had lifted may still end the loop.
        let layouts = if run.end == Err(Stop::OutOfSteps) {
            1
        } else {
            LAYOUTS
        };
        let sane = |f: &Footprint| f.first.unsigned_abs() < 1 << 60;
        let footprints: Vec<_> = probe
            .footprints
            .into_iter()
            .map(|f| f.filter(sane).unwrap_or_default())
            .collect();
        for _ in 0..layouts {
            let layout = c.layout(&footprints);
            inputs.push(c.input(&scalars, &layout, &footprints));
        }
        spent += run.steps;
        if spent > PROBE_BUDGET && set >= 2 {
            break;
        }
    }
    inputs
}

fn is_placed(array: &Array) -> bool {
    matches!(array.home, Home::Pointer(_) | Home::Heap(_))
}

impl Chooser<'_> {
    /// An argument for each parameter, with zero for those that describe memory.
    fn scalars(&mut self) -> Vec<u64> {
        let mut args: Vec<u64> = Vec::new();
        for (var, role) in &self.program.params {
            let known = |e: &Expr| match e.op {
                Op::Const(bits) => Some(bits as i64),
                _ => Some(
                    args[self
                        .program
                        .params
                        .iter()
                        .position(|(var, _)| var.get() == *e)?] as i64,
                ),
            };
            let dice = &mut *self.dice;
            let value = match role {
                Role::Data => dice.datum(var.ty) as i64,
                Role::Count(_) if dice.percent(2) => dice.edge(var.ty, 2),
                Role::Count(most) => trips(dice, *most),
                Role::Between(low, high) => dice.range(*low, *high),
                Role::Start => match dice.below(4) {
                    0 => dice.range(-3, 9),
                    1 => dice.edge(var.ty, 3),
                    2 => dice.edge(var.ty, 120),
                    _ => dice.datum(var.ty) as i64,
                },
                Role::Bound { start, step, most } => {
                    let (start, step) = (known(start).unwrap_or(0), known(step).unwrap_or(1));
                    let end = start.wrapping_add(step.wrapping_mul(trips(dice, *most)));
                    match dice.below(10) {
                        0..2 => end.wrapping_add(dice.range(-2, 2)),
                        2 => dice.edge(var.ty, 2),
                        _ => end,
                    }
                }
                Role::Divisor if dice.percent(25) => dice.datum(var.ty) as i64,
                Role::Divisor => dice.range(1, 12) * dice.pick(&[1, 1, 1, 1, 5, -1]),
                Role::Pitch(_) if dice.percent(15) => dice.range(-3, 8),
                Role::Pitch(count) => known(count)
                    .unwrap_or(24)
                    .wrapping_add(dice.pick(&[0, 0, 1, 2, 3, 7, -1])),
                Role::Base(_) | Role::Length(_) | Role::Extent(_) => 0,
            };
            args.push(value as u64 & ops::ones(var.ty.bits()) as u64);
        }
        args
    }

    /// An input with these arguments and a fresh context.
    fn scalar_input(&mut self, args: Vec<u64>) -> Input {
        let mut input = Input {
            args,
            context: [0; context::SIZE],
            data: vec![0; DATA_SIZE],
        };
        input.set_cell(Cell::HeapBase, self.at.data);
        input.set_cell(Cell::HeapLength, DATA_SIZE as u64);
        input.set_cell(Cell::Victim, self.at.data);
        input.set_cell(
            Cell::Fuel,
            -self.dice.pick(&[0, 30, 300, 700, 100_000]) as u64,
        );
        input.set_cell(Cell::Deadline, self.dice.pick(&[0, 1, 1, 5]));
        input.set_cell(Cell::Stop, self.dice.percent(5).into());
        input
    }

    /// An input whose checks all pass.
    fn probe_input(&mut self, scalars: &[u64]) -> (Input, Layout) {
        let arrays = &self.program.arrays;
        let longest = |array: &Array| match array.check {
            Some((Test::Signed, _)) => ops::ones(array.length.ty.bits() - 1) as i64,
            _ => ops::ones(array.length.ty.bits().min(40)) as i64,
        };
        let layout = Layout {
            bases: (0..arrays.len() as i64)
                .map(|n| (1024 + 1536 * n) % (SIZE - 1024))
                .collect(),
            lengths: arrays.iter().map(longest).collect(),
            heap_start: 0,
            heap_length: 1 << 33,
        };
        let guess = |array: &Array| Footprint {
            high: i64::from(array.holds_indices) * 1280,
            ..Footprint::default()
        };
        let footprints: Vec<_> = arrays.iter().map(guess).collect();
        (self.input(scalars, &layout, &footprints), layout)
    }

    fn layout(&mut self, footprints: &[Footprint]) -> Layout {
        let (dice, arrays, heap) = (
            &mut *self.dice,
            &self.program.arrays,
            self.program.memory.heap,
        );
        let count = arrays.len();
        let heap_start = if heap.is_some_and(|heap| !heap.fixed) {
            dice.pick(&[0, 0, 64])
        } else {
            0
        };
        let size = |n: usize| i64::from(arrays[n].element.bytes());

        let (mut bases, mut next) = (vec![0; count], heap_start + dice.pick(&[0, 128, 128]));
        let (first, is_aligned) = (dice.below(count), dice.percent(60));
        let order = (0..count).map(|n| (first + n) % count);
        let mut last = first;
        for n in order.filter(|&n| is_placed(&arrays[n])) {
            let Footprint { low, high, .. } = footprints[n];
            if next + high - low > SIZE {
                next = heap_start;
            }
            let padding = if is_aligned || arrays[n].aligned {
                (low - next).rem_euclid(size(n))
            } else {
                0
            };
            bases[n] = next + padding - low;
            next = bases[n] + high + dice.pick(&[0, 1, 7, 64, 100, 203]);
            last = n;
        }

        let may_fault =
            heap.is_some() || (!arrays[last].notrap && !self.program.memory.never_faults);
        let mut cut = None;
        match dice.below(20) {
            0..7 if count > 1 && self.program.memory.regions != Regions::Distinct => {
                let a = dice.below(count);
                let b = (a + 1 + dice.below(count - 1)) % count;
                let distance = match dice.below(10) {
                    0 | 1 => 0,
                    2 => dice.range(-160, 160),
                    _ => dice.range(-32, 32),
                };
                let distance = if arrays[b].aligned || dice.percent(40) {
                    distance / size(b) * size(b)
                } else {
                    distance
                };
                bases[b] = bases[a]
                    + distance
                    + match dice.below(6) {
                        0 => footprints[a].high - footprints[b].low,
                        1 => footprints[a].low - footprints[b].low + dice.range(0, 30) * size(b),
                        _ => footprints[a].first - footprints[b].first,
                    };
            }
            7..13 => {
                let Footprint { first, low, high } = footprints[last];
                let is_cut = may_fault && dice.percent(60);
                let mut excess = if is_cut {
                    (high - low) * dice.range(0, 99) / 120 + 1
                } else {
                    0
                };
                if arrays[last].aligned || dice.percent(70) {
                    excess = (excess + size(last) - 1) / size(last) * size(last);
                }
                let descends = first - low > high - first;
                bases[last] = if descends && dice.flip() {
                    heap_start - low - excess
                } else {
                    SIZE - high + excess
                };
            }
            13..18 => cut = Some(dice.below(count)),
            _ => {}
        }

        let needed = |n: usize| (footprints[n].high + size(n) - 1).div_euclid(size(n));
        let mut lengths: Vec<_> = (0..count)
            .map(|n| needed(n) + dice.pick(&[0, 0, 0, 1, 50]))
            .collect();
        let mut heap_length = SIZE - heap_start;
        if let Some(n) = cut {
            let missing = match dice.below(3) {
                0 => dice.range(1, 3),
                _ => (footprints[n].high - footprints[n].low) / size(n) * dice.range(0, 100) / 100,
            };
            lengths[n] = needed(n) - missing;
            let end = bases[last] + footprints[last].high - missing * size(last)
                + dice.pick(&[0, 0, 1, -1]);
            heap_length = (end - heap_start).clamp(64, heap_length);
        }
        Layout {
            bases,
            lengths,
            heap_start,
            heap_length,
        }
    }

    fn input(&mut self, scalars: &[u64], layout: &Layout, footprints: &[Footprint]) -> Input {
        let (program, data) = (self.program, self.at.data);
        let heap = program.memory.heap;
        let mut input = self.scalar_input(scalars.to_vec());
        for (arg, (var, role)) in input.args.iter_mut().zip(&program.params) {
            let value = match *role {
                Role::Base(n) if heap.is_some() => (layout.bases[n] - layout.heap_start) as u64,
                Role::Base(n) => data.wrapping_add_signed(layout.bases[n]),
                Role::Length(n) => layout.lengths[n] as u64,
                Role::Extent(n) if (0..SIZE).contains(&layout.bases[n]) => {
                    let wanted = self.dice.pick(&[
                        footprints[n].high,
                        footprints[n].high,
                        footprints[n].high / 2,
                        SIZE,
                    ]);
                    wanted.clamp(0, SIZE - layout.bases[n]) as u64
                }
                _ => continue,
            };
            *arg = value & ops::ones(var.ty.bits()) as u64;
        }
        for (n, (&base, &length)) in layout
            .bases
            .iter()
            .zip(&layout.lengths)
            .enumerate()
            .take(ARRAYS)
        {
            if program.arrays[n].home == Home::Pointer(Expr::cell(Cell::Base(n))) {
                input.set_cell(Cell::Base(n), data.wrapping_add_signed(base));
                input.set_cell(Cell::Length(n), length as u64);
            }
        }
        input.set_cell(Cell::HeapBase, data + layout.heap_start as u64);
        if !heap.is_some_and(|heap| heap.fixed) {
            input.set_cell(Cell::HeapLength, layout.heap_length as u64);
        }
        if !heap.is_some_and(|heap| heap.fixed || heap.pinned) && self.dice.percent(30) {
            input.set_cell(
                Cell::Drift,
                if layout.heap_start > 0 {
                    -16i64 as u64
                } else {
                    16
                },
            );
        }
        fastrand::Rng::with_seed(self.dice.bits()).fill(&mut input.data);
        for (n, array) in program
            .arrays
            .iter()
            .enumerate()
            .filter(|(_, array)| is_placed(array))
        {
            let (low, high) = (
                layout.bases[n] + footprints[n].low,
                layout.bases[n] + footprints[n].high,
            );
            let (low, high) = (
                if low < 0 {
                    low.rem_euclid(16)
                } else {
                    low.min(SIZE)
                },
                high.clamp(0, SIZE),
            );
            if low < high {
                self.fill(&mut input.data[low as usize..high as usize], array, scalars);
                if !array.readonly && self.dice.flip() {
                    input.set_cell(
                        Cell::Victim,
                        data + (low + (high - low - 1) * self.dice.range(0, 99) / 99) as u64,
                    );
                }
            }
        }
        input
    }

    /// Gives `bytes`, which are random, contents that suit `array`.
    fn fill(&mut self, bytes: &mut [u8], array: &Array, scalars: &[u64]) {
        let ty: Type = array.element.lane_type();
        let dice = &mut Dice::from_seed(self.dice.bits());
        let (style, rarity) = (dice.below(8), dice.pick(&[1, 2, 30]));
        let data = self
            .program
            .params
            .iter()
            .zip(scalars)
            .filter(|((var, role), _)| var.ty == ty && *role == Role::Data);
        let outliers: Vec<_> = data.map(|(_, &arg)| arg).chain([dice.datum(ty)]).collect();
        for element in bytes.chunks_exact_mut(ty.bytes() as usize) {
            let is_rare = dice.percent(rarity);
            let bits = match style {
                _ if array.holds_indices => dice.below(64) as u64,
                0 | 1 if is_rare => dice.pick(&outliers),
                0 => 1,
                _ if ty.is_float() => dice.float(ty, style > 4 && is_rare),
                2 => dice.range(-2, 20) as u64,
                3 | 4 => dice.datum(ty),
                _ => continue,
            };
            element
                .iter_mut()
                .zip(bits.to_le_bytes())
                .for_each(|(byte, new)| *byte = new);
        }
    }
}

/// A trip count that is usually enough for a fast loop.
fn trips(dice: &mut Dice, most: i64) -> i64 {
    match dice.below(10) {
        0 => dice.range(0, 2),
        // Enough to overflow a narrow partial sum, or to use up a bounded fast loop.
        3 if most == MOST_TRIPS && dice.percent(20) => dice.range(250, 1300),
        1 | 2 => dice.range(0, most.min(20)),
        _ => dice.range(most / 4, most),
    }
}
