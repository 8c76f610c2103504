//! The statements and expressions of a loop's body.

use super::address::{Place, Stream, constant};
use super::number;
use super::program::Builder;

/// `value`, of type `from`, as type `to`. It never traps.
pub fn convert(value: &str, from: &str, to: &str, signed: bool) -> String {
    let sign = if signed { "s" } else { "u" };
    let op = match (from, to) {
        _ if from == to => return value.into(),
        ("v128", _) => {
            return convert(
                &format!("(i32x4.extract_lane 1 {value})"),
                "i32",
                to,
                signed,
            );
        }
        (_, "v128") => return format!("(i32x4.splat {})", convert(value, from, "i32", signed)),
        ("i64", "i32") => "wrap_i64".into(),
        ("i32", "i64") => format!("extend_i32_{sign}"),
        ("f32", "f64") => "promote_f32".into(),
        ("f64", "f32") => "demote_f64".into(),
        ("f32" | "f64", _) => format!("trunc_sat_{from}_{sign}"),
        _ => format!("convert_{from}_{sign}"),
    };
    format!("({to}.{op} {value})")
}

impl Builder {
    pub fn any_stream(&mut self, place: &Place) -> Stream {
        place.streams[self.dice.roll().usize(..place.streams.len())].clone()
    }

    pub fn operator(&mut self, ty: &str) -> String {
        let op = match ty {
            "v128" => return self.vector_operator().into(),
            "f32" | "f64" => self.pick(&["add", "add", "sub", "mul", "div", "min", "max"]),
            _ if !self.plain && self.one_in(8) => {
                self.pick(&["div_u", "div_s", "rem_u", "rem_s", "rotl"])
            }
            _ => self.pick(&["add", "add", "add", "sub", "mul", "and", "or", "xor"]),
        };
        format!("{ty}.{op}")
    }

    fn leaf(&mut self, place: &Place, ty: &'static str) -> String {
        let word = self.word;
        let (value, from) = match self.dice.roll().u8(..12) {
            0 | 1 => (constant(ty, number(self.dice.roll())), ty),
            2 => ("(local.get $x)".into(), "i64"),
            3 => {
                let copy = self.word_const(place.copy);
                (
                    format!("({word}.add (local.get {}) {copy})", place.index),
                    word,
                )
            }
            4 if !self.plain => {
                let (local, ty) = &place.carried[self.dice.roll().usize(..place.carried.len())];
                (format!("(local.get {local})"), *ty)
            }
            _ => {
                let stream = self.any_stream(place);
                (self.load(place, &stream), stream.element.ty)
            }
        };
        self.has_floats |= from.starts_with('f');
        convert(&value, from, ty, self.dice.roll().bool())
    }

    pub fn expression(&mut self, place: &Place, ty: &'static str, depth: u32) -> String {
        self.has_floats |= ty.starts_with('f');
        if depth == 0 || self.one_in(4) {
            return self.leaf(place, ty);
        }
        let x = self.expression(place, ty, depth - 1);
        match (self.dice.roll().u8(..8), ty) {
            (0, "i32" | "i64") => {
                let (op, count) = (
                    self.pick(&["shl", "shr_u", "shr_s"]),
                    self.dice.roll().i64(..) & 71,
                );
                format!("({ty}.{op} {x} {})", constant(ty, count))
            }
            (0 | 2, "v128") => self.vector_operation(place, &x),
            (1, _) => {
                let y = self.expression(place, ty, depth - 1);
                format!("(select {x} {y} {})", self.condition(place))
            }
            _ => format!(
                "({} {x} {})",
                self.operator(ty),
                self.expression(place, ty, depth - 1)
            ),
        }
    }

    fn condition(&mut self, place: &Place) -> String {
        let ty = if self.theme.ty == "v128" {
            "i32"
        } else {
            self.theme.ty
        };
        let op = match ty {
            "f32" | "f64" => self.pick(&["lt", "ge", "ne"]),
            _ => self.pick(&["eq", "ne", "lt_s", "lt_u", "gt_s", "ge_u"]),
        };
        format!(
            "({ty}.{op} {} {})",
            self.expression(place, ty, 0),
            self.expression(place, ty, 0)
        )
    }

    /// A condition that holds in few iterations.
    pub fn rarely(&mut self, place: &Place) -> String {
        let word = self.word;
        if self.dice.roll().bool() {
            let (op, at) = (
                self.pick(&["eq", "ge_u", "gt_s"]),
                self.dice.roll().i64(0..80),
            );
            format!(
                "({word}.{op} (local.get {}) {})",
                place.index,
                self.word_const(at)
            )
        } else {
            let (value, mask) = (self.expression(place, "i32", 0), self.pick(&[7, 63, 255]));
            format!("(i32.eq (i32.and {value} (i32.const {mask})) (i32.const 5))")
        }
    }

    pub fn statement(&mut self, place: &Place) -> String {
        if let Some(idiom) = self.idiom
            && !self.one_in(4)
        {
            return self.idiom(idiom, place);
        }
        let (local, ty) = place.carried[self.dice.roll().usize(..place.carried.len())].clone();
        match self.dice.roll().u8(..if self.plain { 9 } else { 14 }) {
            0..5 => {
                // Mostly the first stream, so that the others are only read.
                let stream = if self.one_in(4) {
                    self.any_stream(place)
                } else {
                    place.streams[0].clone()
                };
                let value = self.expression(place, stream.element.ty, 2);
                self.store(place, &stream, &value)
            }
            5..8 => {
                let (op, value) = (self.operator(ty), self.expression(place, ty, 1));
                format!("(local.set {local} ({op} (local.get {local}) {value}))")
            }
            8 => format!(
                "(if {} (then {}))",
                self.condition(place),
                self.statement(place)
            ),
            9 => format!("(local.set {local} {})", self.expression(place, ty, 1)),
            10 => format!("(br_if $done {})", self.rarely(place)),
            11 => format!("(if {} (then unreachable))", self.rarely(place)),
            _ => self.obstacle(place),
        }
    }

    /// A statement that the pass has to leave in order.
    fn obstacle(&mut self, place: &Place) -> String {
        let value = self.expression(place, "i32", 0);
        let (memory, one) = (self.memory_of[0], self.word_const(1));
        let (feature, text) = match self.dice.roll().u8(..6) {
            0 => (
                "memory.grow under a loop",
                format!("(if {} (then (call $grow)))", self.rarely(place)),
            ),
            1 => {
                let size = format!("(memory.size $m{memory})");
                let small = format!("({}.lt_u {size} {})", self.word, self.word_const(3));
                let when = format!("(i32.and {small} {})", self.rarely(place));
                (
                    "memory.grow in a loop",
                    format!("(if {when} (then (drop (memory.grow $m{memory} {one}))))"),
                )
            }
            2 => ("a call", format!("(global.set $g (call $mix {value}))")),
            3 => {
                let stream = self.any_stream(place);
                let address = self.address(place, &stream);
                (
                    "an atomic",
                    format!("(drop (i32.atomic.rmw8.add_u {address} {value}))"),
                )
            }
            _ => (
                "a global",
                format!("(global.set $g (i32.add (global.get $g) {value}))"),
            ),
        };
        self.features.insert(feature);
        text
    }
}
