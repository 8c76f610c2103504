//! Chooses inputs for a user's own function, from the descriptions of its parameters.

use super::Footprint;
use super::layout::overlap;
use super::scalars::trips;
use crate::Dice;
use crate::generate::MOST_TRIPS;
use crate::model::ops;
use crate::params::{Bounds, Buffer, Domain, Params};
use clif_loopopt_exec::{Call, Machine};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{Type, Value};
use std::fmt;
use std::ops::Range;

/// The most bytes in one buffer.
const LARGEST_BUFFER: i128 = 16 << 20;

/// One input. It prints as its arguments, one to a line.
pub struct Sample {
    /// The seed that gives it.
    pub seed: u64,
    /// The call, to function 0.
    pub call: Call,
    names: Vec<Value>,
    places: Vec<Place>,
}

/// Where the buffer of a parameter lies.
struct Place {
    param: usize,
    /// An index into [`Call::memory`].
    area: usize,
    bytes: Range<i64>,
}

impl Params {
    /// The input that `seed` gives. There is none if a range is then empty or beyond its type, or a
    /// length is negative or above 16 MiB.
    pub fn sample(&self, seed: u64, machine: &Machine) -> Option<Sample> {
        let dice = &mut Dice::from_seed(seed);
        let mut args = self.scalars(dice)?;
        let mut places = self.places(dice, &args)?;
        let mut memory = areas(dice, &mut places, self, machine.page_size() as i64);
        for place in &places {
            let buffer = self.buffer_at(place);
            let bytes = place.bytes.start as usize..place.bytes.end as usize;
            fill(dice, &mut memory[place.area][bytes], buffer, &args)?;
            args[place.param] = (machine.address(place.area) + place.bytes.start as u64).into();
        }
        let args = (args.iter().zip(&self.0))
            .map(|(bits, param)| DataValue::read_from_slice_le(&bits.to_le_bytes(), param.ty));
        Some(Sample {
            seed,
            call: Call {
                function: 0,
                args: args.collect(),
                memory,
            },
            names: self.0.iter().map(|param| param.value).collect(),
            places,
        })
    }

    /// An argument for each parameter, with zero for the pointers.
    fn scalars(&self, dice: &mut Dice) -> Option<Vec<i128>> {
        let mut args = Vec::new();
        for (index, param) in self.0.iter().enumerate() {
            let ty = param.ty;
            args.push(match &param.domain {
                Domain::Pointer(_) => 0,
                Domain::Within(bounds) => within(dice, bounds, ty, &args)?,
                Domain::Any if self.is_named(index) || (ty.is_int() && dice.percent(60)) => {
                    i128::from(trips(dice, MOST_TRIPS)).min(ops::ones(ty.bits() - 1) as i128)
                }
                Domain::Any if ty.lane_bits() == 128 => {
                    i128::from(dice.datum(ty)) << 64 | i128::from(dice.datum(ty))
                }
                Domain::Any if ty.lane_bits() == 16 && ty.lane_type().is_float() => {
                    ops::gather(ty, |_| dice.bits().into()) as i128
                }
                Domain::Any => ops::gather(ty, |_| dice.datum(ty).into()) as i128,
            });
        }
        Some(args)
    }

    /// Gives each buffer an area of its own, then often moves some onto others.
    fn places(&self, dice: &mut Dice, args: &[i128]) -> Option<Vec<Place>> {
        let mut places: Vec<Place> = Vec::new();
        let may_overlap = dice.flip();
        for (param, buffer) in self.0.iter().map(|param| param.buffer()).enumerate() {
            let Some(buffer) = buffer else { continue };
            let size = i64::from(buffer.element.bytes());
            let length = buffer.length.at(args).saturating_mul(size.into());
            let length = (0..=LARGEST_BUFFER).contains(&length).then_some(length)? as i64;
            let others: Vec<_> = (places.iter())
                .filter(|place| !buffer.apart && !self.buffer_at(place).apart)
                .collect();
            let (mut area, mut start) = (places.len(), 0);
            if may_overlap && !others.is_empty() && dice.percent(70) {
                let other = dice.pick(&others);
                let [old, new] =
                    [other.bytes.end - other.bytes.start, length].map(|high| Footprint {
                        high,
                        ..Footprint::default()
                    });
                start = if dice.flip() {
                    other.bytes.start + overlap(dice, old, new, size)
                } else {
                    other.bytes.start - overlap(dice, new, old, size)
                };
                (area, start) = (other.area, start - start.rem_euclid(size));
            }
            let bytes = start..start + length;
            places.push(Place { param, area, bytes });
        }
        Some(places)
    }

    fn buffer_at(&self, place: &Place) -> &Buffer {
        self.0[place.param]
            .buffer()
            .expect("it is a pointer's place")
    }
}

/// Makes the areas, and moves the buffers of each together to its start, its end or in between.
/// Beyond either end, memory is inaccessible.
fn areas(dice: &mut Dice, places: &mut [Place], params: &Params, page: i64) -> Vec<Vec<u8>> {
    let mut memory = vec![Vec::new(); places.len()];
    for (area, bytes) in memory.iter_mut().enumerate() {
        let (mut low, mut high, mut align) = (0, 0, 1);
        for place in places.iter().filter(|place| place.area == area) {
            (low, high) = (low.min(place.bytes.start), high.max(place.bytes.end));
            align = align.max(params.buffer_at(place).element.bytes().into());
        }
        low -= low.rem_euclid(align);
        let spare = (low - high).rem_euclid(page);
        let anywhere = dice.range(0, spare);
        let shift = dice.pick(&[0, anywhere, spare, spare]) / align * align - low;
        for place in places.iter_mut().filter(|place| place.area == area) {
            place.bytes = place.bytes.start + shift..place.bytes.end + shift;
        }
        // Not zeros, so that a stray store of zero shows.
        bytes.resize((high - low + spare) as usize, 0xa5);
    }
    memory
}

fn fill(dice: &mut Dice, bytes: &mut [u8], buffer: &Buffer, args: &[i128]) -> Option<()> {
    let ty = buffer.element.lane_type();
    // One NaN or infinity would hide the rest of a sum, so most buffers have none.
    let is_plain = ty.is_float() && dice.percent(70);
    for lane in bytes.chunks_mut(ty.bytes() as usize) {
        let bits = match &buffer.contents {
            Some(bounds) => within(dice, bounds, ty, args)? as u64,
            None if is_plain => dice.float(ty, false),
            None => dice.datum(ty),
        };
        lane.copy_from_slice(&bits.to_le_bytes()[..lane.len()]);
    }
    Some(())
}

/// A value between the bounds, often close to one of them.
fn within(dice: &mut Dice, bounds: &Bounds, ty: Type, args: &[i128]) -> Option<i128> {
    let bits = ty.bits().min(64);
    let low = bounds.0.at(args).max(-1 << (bits - 1));
    let high = bounds.1.at(args).min((1 << bits) - 1);
    let choices = Some(high.checked_sub(low)? + 1).filter(|&choices| choices > 0)?;
    Some(match dice.below(8) {
        0 => high - i128::from(dice.range(0, 2)) % choices,
        1..4 => low + i128::from(trips(dice, MOST_TRIPS)) % choices,
        _ => low + i128::from(dice.bits()) % choices,
    })
}

impl Sample {
    /// Whether two of its buffers share a byte.
    pub fn overlaps(&self) -> bool {
        self.places.iter().enumerate().any(|(n, a)| {
            self.places[..n].iter().any(|b| {
                a.area == b.area && a.bytes.start.max(b.bytes.start) < a.bytes.end.min(b.bytes.end)
            })
        })
    }

    /// Names a byte of [`Call::memory`] by its distance from a pointer, as in `v0+12`.
    pub fn name_of(&self, area: usize, byte: usize) -> String {
        let byte = byte as i64;
        let places = self.places.iter().filter(|place| place.area == area);
        match places.min_by_key(|place| !place.bytes.contains(&byte)) {
            Some(place) => format!("{}{:+}", self.names[place.param], byte - place.bytes.start),
            None => format!("byte {byte} of area {area}"),
        }
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (param, (name, arg)) in self.names.iter().zip(&self.call.args).enumerate() {
            let Some(place) = self.places.iter().find(|place| place.param == param) else {
                writeln!(f, "  {name} = {arg}")?;
                continue;
            };
            let Range { start, end } = place.bytes;
            let bytes = &self.call.memory[place.area][start as usize..end as usize];
            write!(
                f,
                "  {name} = area{}+{start}, {} bytes:",
                place.area,
                bytes.len()
            )?;
            for byte in bytes.iter().take(16) {
                write!(f, " {byte:02x}")?;
            }
            writeln!(f, "{}", if bytes.len() > 16 { " ..." } else { "" })?;
        }
        Ok(())
    }
}
