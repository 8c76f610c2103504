//! Streams of accesses, and the ways in which compilers spell their addresses.

use super::pick;
use super::program::{Builder, POINTERS};
use fastrand::Rng;

/// What an access reads or writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Element {
    pub ty: &'static str,
    pub bytes: u64,
    load: &'static str,
    store: &'static str,
}

impl Element {
    pub fn any(rng: &mut Rng) -> Self {
        let (ty, bytes, load, store) = pick(
            rng,
            &[
                ("i32", 1, "load8_u", "store8"),
                ("i32", 1, "load8_s", "store8"),
                ("i32", 2, "load16_u", "store16"),
                ("i32", 2, "load16_s", "store16"),
                ("i32", 4, "load", "store"),
                ("i32", 4, "load", "store"),
                ("i32", 4, "load", "store"),
                ("i64", 1, "load8_u", "store8"),
                ("i64", 4, "load32_s", "store32"),
                ("i64", 8, "load", "store"),
                ("f32", 4, "load", "store"),
                ("f64", 8, "load", "store"),
                ("v128", 16, "load", "store"),
            ],
        );
        Element {
            ty,
            bytes,
            load,
            store,
        }
    }
}

/// Accesses that move by `stride` bytes in each iteration.
#[derive(Clone)]
pub struct Stream {
    pub element: Element,
    pub memory: usize,
    pub stride: i64,
    /// The address in the first iteration.
    pub first: String,
    /// The local that steps through the stream. Without one, addresses come from the index.
    pub pointer: Option<String>,
    /// Whether to put what is added into the instruction's offset, where it does not wrap.
    uses_offset: bool,
}

/// Where in a loop code is being written.
#[derive(Clone)]
pub struct Place {
    /// The local that counts iterations from 0.
    pub index: String,
    /// Which copy of an unrolled body this is.
    pub copy: i64,
    pub streams: Vec<Stream>,
    /// Locals that carry a value from one iteration to the next, and their types.
    pub carried: Vec<(String, &'static str)>,
}

impl Builder {
    pub fn word_const(&self, value: i64) -> String {
        constant(self.word, value)
    }

    /// `outer` is the index of the enclosing loop.
    pub fn stream(&mut self, pointer: usize, outer: Option<&str>) -> Stream {
        let word = self.word;
        let element = if self.one_in(5) {
            Element::any(self.dice.roll())
        } else {
            self.theme
        };
        let steps = if self.plain {
            &[1, 1, 1, 1, 1, 1, -1, 2][..]
        } else {
            &[1, 1, 1, -1, 2, 3, 4, 0, -2, 33]
        };
        let stride = self.pick(steps) * element.bytes as i64;
        let mut first = format!("(local.get $p{pointer})");
        if let Some(outer) = outer {
            let row = self.pick(&["(local.get $m)", "(local.get $m)", "0", "1", "16"]);
            let row = row.parse().map_or(row.into(), |row| self.word_const(row));
            let size = self.word_const(element.bytes as i64);
            first = format!(
                "({word}.add {first} ({word}.mul ({word}.mul (local.get {outer}) {row}) {size}))"
            );
        }
        Stream {
            element,
            memory: self.memory_of[pointer % POINTERS],
            stride,
            first,
            pointer: self.dice.roll().bool().then(|| self.local(word)),
            uses_offset: self.dice.roll().bool(),
        }
    }

    /// The immediates and the address operand of an access to `stream`.
    pub fn address(&mut self, place: &Place, stream: &Stream) -> String {
        let Stream {
            memory,
            stride,
            first,
            ..
        } = stream;
        let word = self.word;
        if !self.plain && self.one_in(16) {
            self.features.insert("an indirect access");
            let index = self.expression(place, word, 1);
            let mask = self.pick(&[0xfc, 0xfff, 0x1ffff]);
            return format!(
                "$m{memory} ({word}.add {first} ({word}.and {index} {}))",
                self.word_const(mask)
            );
        }
        let index = &place.index;
        let address = match &stream.pointer {
            Some(pointer) => format!("(local.get {pointer})"),
            None if stride.count_ones() == 1 => {
                let shift = self.word_const(stride.trailing_zeros().into());
                format!("({word}.add {first} ({word}.shl (local.get {index}) {shift}))")
            }
            None => format!(
                "({word}.add ({word}.mul (local.get {index}) {}) {first})",
                self.word_const(*stride)
            ),
        };
        let neighbour = self.pick(&[0, 0, 0, 0, 0, 0, 1, -1, 2]) * stream.element.bytes as i64;
        let far = if self.one_in(30) {
            self.pick(&[1024, 4096, 60_000, 70_000])
        } else {
            0
        };
        match neighbour + far + place.copy * stride {
            0 => format!("$m{memory} {address}"),
            offset @ 1.. if stream.uses_offset => format!("$m{memory} offset={offset} {address}"),
            added => format!(
                "$m{memory} ({word}.add {address} {})",
                self.word_const(added)
            ),
        }
    }

    pub fn load(&mut self, place: &Place, stream: &Stream) -> String {
        let Element { ty, load, .. } = stream.element;
        format!("({ty}.{load} {})", self.address(place, stream))
    }

    pub fn store(&mut self, place: &Place, stream: &Stream, value: &str) -> String {
        let Element { ty, store, .. } = stream.element;
        format!("({ty}.{store} {} {value})", self.address(place, stream))
    }
}

pub fn constant(ty: &str, value: i64) -> String {
    match ty {
        "i32" => format!("(i32.const {})", value as i32),
        "v128" => format!("(v128.const i64x2 {value} {value})"),
        _ => format!("({ty}.const {value})"),
    }
}
