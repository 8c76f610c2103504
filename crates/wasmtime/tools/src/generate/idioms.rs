//! Statements that are each built around one way for a transform to go wrong.

use super::address::{Element, Place};
use super::body::convert;
use super::program::Builder;

/// A kind of statement that a program is rich in.
#[derive(Clone, Copy)]
pub enum Idiom {
    /// `memory.copy` and `memory.fill`. Wasmtime inlines the short ones, under flags of its own.
    Bulk,
    /// Accesses at fixed distances from `$c`, which can lie on both sides of an end of memory.
    Invariant,
    /// Loads through a table of addresses, of which a few are out of bounds.
    Indirect,
}

impl Builder {
    pub fn idiom(&mut self, idiom: Idiom, place: &Place) -> String {
        match idiom {
            Idiom::Bulk => self.bulk(place),
            Idiom::Invariant => {
                let count = self.pick(&[1, 2, 2, 3, 4]);
                (0..count).map(|_| self.invariant(place)).collect()
            }
            Idiom::Indirect => self.indirect(place),
        }
    }

    /// Writes some bytes of the first stream, and mostly loads them again.
    fn bulk(&mut self, place: &Place) -> String {
        let (word, target) = (self.word, &place.streams[0]);
        let Element { ty, bytes, .. } = target.element;
        let (to, memory) = (self.operand(place, target), target.memory);
        let length = match self.dice.roll().u8(..8) {
            0..5 => self.word_const(bytes as i64),
            5 | 6 => {
                let length = self.pick(&[0, 1, 2, 3, 4, 7, 8, 12, 16, 17, 24, 32, 48, 64]);
                self.word_const(length)
            }
            _ => {
                self.features.insert("bulk memory of variable length");
                let length = self.expression(place, word, 0);
                format!("({word}.and {length} {})", self.word_const(31))
            }
        };
        let text = if self.one_in(4) {
            self.features.insert("memory.fill");
            let byte = self.expression(place, "i32", 0);
            format!("(memory.fill $m{memory} {to} {byte} {length})")
        } else {
            self.features.insert("memory.copy");
            let source = place.streams.last().unwrap_or(target);
            let from = self.operand(place, source);
            format!(
                "(memory.copy $m{memory} $m{} {to} {from} {length})",
                source.memory
            )
        };
        let address = format!("$m{memory} {to}");
        let written = target.element.load(&address);
        text + &match self.dice.roll().u8(..5) {
            0 => String::new(),
            1 => self.consume(place, &written, ty),
            _ => {
                let updated = self.arithmetic(place, &written, ty);
                target.element.store(&address, &updated)
            }
        }
    }

    fn invariant(&mut self, place: &Place) -> String {
        self.features.insert("an invariant address");
        let (word, memory, element) = (self.word, self.memory_of[1], self.element());
        let distance = self.dice.roll().i64(-5..=4) * self.pick(&[8, 8, element.bytes as i64]);
        let address = if distance >= 0 && self.dice.roll().bool() {
            format!("$m{memory} offset={distance} (local.get $c)")
        } else {
            format!(
                "$m{memory} ({word}.add (local.get $c) {})",
                self.word_const(distance)
            )
        };
        let access = if self.one_in(8) {
            element.store(&address, &self.expression(place, element.ty, 0))
        } else {
            self.consume(place, &element.load(&address), element.ty)
        };
        let condition = match self.dice.roll().u8(..6) {
            0 | 1 => {
                let bit = self.pick(&[1, 2, 4]);
                format!("(i32.and (i32.wrap_i64 (local.get $x)) (i32.const {bit}))")
            }
            2 => self.rarely(place),
            _ => return access,
        };
        format!("(if {condition} (then {access}))")
    }

    fn indirect(&mut self, place: &Place) -> String {
        self.features
            .insert("an indirect load that feeds arithmetic");
        let (word, table, element) = (self.word, self.any_stream(place), self.element());
        let entry = format!("$m{} {}", table.memory, self.operand(place, &table));
        // In one page of random bytes, each of these leaves memory once in some dozens of loads.
        let address = match self.dice.roll().u8(..4) {
            0 => format!("({word}.add (local.get $c) ({word}.load8_s {entry}))"),
            1 => {
                let shift = self.word_const(8);
                format!("offset=1024 ({word}.shl ({word}.load8_u {entry}) {shift})")
            }
            _ => {
                let offset = self.pick(&[512, 2048, 4000]);
                format!("offset={offset} ({word}.load16_u {entry})")
            }
        };
        let loaded = element.load(&format!("$m{} {address}", self.memory_of[1]));
        let value = self.arithmetic(place, &loaded, element.ty);
        self.consume(place, &value, element.ty)
    }

    /// An operation on `value`, in either position.
    fn arithmetic(&mut self, place: &Place, value: &str, ty: &'static str) -> String {
        let other = if self.dice.roll().bool() {
            convert("(local.get $x)", "i64", ty, true)
        } else {
            self.expression(place, ty, 0)
        };
        let mut operands = [value, &other];
        self.dice.roll().shuffle(&mut operands);
        format!("({} {})", self.operator(ty), operands.join(" "))
    }

    /// Stores `value` in a stream, or combines it with a carried local.
    fn consume(&mut self, place: &Place, value: &str, ty: &'static str) -> String {
        let (stream, (local, carried)) = (&place.streams[0], &place.carried[0]);
        if self.one_in(3) {
            let (op, value) = (self.operator(carried), convert(value, ty, carried, true));
            return format!("(local.set {local} ({op} (local.get {local}) {value}))");
        }
        self.store(place, stream, &convert(value, ty, stream.element.ty, true))
    }
}
