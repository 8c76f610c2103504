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
    pub const VECTOR: Element = Element {
        ty: "v128",
        bytes: 16,
        load: "load",
        store: "store",
    };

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
                ("v128", 16, "load", "store"),
                ("v128", 8, "load8x8_s", "store64_lane"),
                ("v128", 8, "load64_zero", "store64_lane"),
                ("v128", 4, "load32_splat", "store32_lane"),
            ],
        );
        Element {
            ty,
            bytes,
            load,
            store,
        }
    }

    /// `address` is the immediates and the address operand.
    pub fn load(&self, address: &str) -> String {
        format!("({}.{} {address})", self.ty, self.load)
    }

    pub fn store(&self, address: &str, value: &str) -> String {
        let Element { ty, store, .. } = self;
        // A lane is the last of the immediates.
        let lane = if store.ends_with("_lane") { "1 (" } else { "(" };
        format!("({ty}.{store} {} {value})", address.replacen('(', lane, 1))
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

    /// Mostly the program's theme.
    pub fn element(&mut self) -> Element {
        let element = if self.one_in(5) {
            Element::any(self.dice.roll())
        } else {
            self.theme
        };
        self.has_floats |= element.ty.starts_with('f');
        element
    }

    /// `outer` is the index of the enclosing loop.
    pub fn stream(&mut self, pointer: usize, outer: Option<&str>) -> Stream {
        let word = self.word;
        let element = self.element();
        let steps = if self.idiom.is_some() && self.plain {
            &[1][..]
        } else if self.plain {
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

    /// Where `stream` is in the first copy of the body.
    fn start_of_pass(&self, place: &Place, stream: &Stream) -> String {
        let (word, index, Stream { stride, first, .. }) = (self.word, &place.index, stream);
        match &stream.pointer {
            Some(pointer) => format!("(local.get {pointer})"),
            None if stride.count_ones() == 1 => {
                let shift = self.word_const(stride.trailing_zeros().into());
                format!("({word}.add {first} ({word}.shl (local.get {index}) {shift}))")
            }
            None => format!(
                "({word}.add ({word}.mul (local.get {index}) {}) {first})",
                self.word_const(*stride)
            ),
        }
    }

    /// Where `stream` is in this copy, as an operand alone.
    pub fn operand(&self, place: &Place, stream: &Stream) -> String {
        let start = self.start_of_pass(place, stream);
        match place.copy * stream.stride {
            0 => start,
            added => format!("({}.add {start} {})", self.word, self.word_const(added)),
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
        let address = self.start_of_pass(place, stream);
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
        stream.element.load(&self.address(place, stream))
    }

    pub fn store(&mut self, place: &Place, stream: &Stream, value: &str) -> String {
        stream.element.store(&self.address(place, stream), value)
    }
}

pub fn constant(ty: &str, value: i64) -> String {
    match ty {
        "i32" => format!("(i32.const {})", value as i32),
        "v128" => format!("(v128.const i64x2 {value} {value})"),
        _ => format!("({ty}.const {value})"),
    }
}
