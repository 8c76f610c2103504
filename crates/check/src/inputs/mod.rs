//! Chooses inputs for a program.
//!
//! The scalars come first. A probe run then shows which bytes each array needs for them, so that
//! arrays can be laid exactly against each other, against their bounds or against an unmapped page.

pub mod described;
mod layout;
mod scalars;

use crate::Dice;
use crate::ast::{Array, Expr, Home, Program, Role, Test};
use crate::context::{self, ARRAYS, Cell};
use crate::lower::Lowered;
use crate::model::{self, Model, Observer, Stop, ops};
use crate::subject::{Addresses, DATA_SIZE, Input};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, Inst, Type};

const SIZE: i64 = DATA_SIZE as i64;
/// How many sets of scalars a program gets, and how many layouts each set gets.
const SCALAR_SETS: usize = 5;
const LAYOUTS: usize = 2;
/// How many more layouts with overlapping arrays a set gets, while they run this many instructions.
const OVERLAPS: usize = 3;
const OVERLAP_BUDGET: usize = 5000;
/// After this many instructions in probes, a program gets no further scalars.
const PROBE_BUDGET: usize = 30_000;

/// The bytes of one array that a run touches, as offsets from its base.
#[derive(Clone, Copy, Default)]
struct Footprint {
    first: i64,
    low: i64,
    high: i64,
    is_written: bool,
}

/// Where the arrays lie, as offsets in the data buffer, and the lengths that checks see.
struct Layout {
    bases: Vec<i64>,
    lengths: Vec<i64>,
    heap_start: i64,
    heap_length: i64,
}

struct Probe<'a> {
    func: &'a Function,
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
            is_written: false,
        });
        seen.is_written |= self.func.dfg.insts[inst].opcode().can_store();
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
    for &(inst, access) in &lowered.sites {
        sites[inst] = Some(access.array).filter(|&array| is_placed(&program.arrays[array]));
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
            func: &lowered.subject.func,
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
        let may_overlap = !program.memory.keeps_arrays_apart()
            && footprints.len() > 1
            && footprints.iter().any(|f| f.is_written);
        let overlaps = if may_overlap {
            (OVERLAP_BUDGET / run.steps).min(OVERLAPS)
        } else {
            0
        };
        for n in 0..layouts + overlaps {
            let layout = c.layout(&footprints, n >= layouts);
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
