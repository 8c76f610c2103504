//! The operations on `v128`.

use super::address::Place;
use super::program::Builder;

const INTEGER_OPERATORS: [&str; 20] = [
    "i8x16.add",
    "i8x16.max_u",
    "i8x16.sub_sat_s",
    "i8x16.avgr_u",
    "i8x16.eq",
    "i8x16.narrow_i16x8_u",
    "i8x16.swizzle",
    "i8x16.shuffle 0 16 1 17 2 18 3 19 4 20 5 21 6 22 7 23",
    "i16x8.mul",
    "i16x8.min_s",
    "i16x8.extmul_low_i8x16_u",
    "i32x4.add",
    "i32x4.sub",
    "i32x4.gt_s",
    "i32x4.dot_i16x8_s",
    "i64x2.add",
    "i64x2.mul",
    "v128.and",
    "v128.andnot",
    "v128.xor",
];

const FLOAT_OPERATORS: [&str; 6] = [
    "f32x4.add",
    "f32x4.mul",
    "f32x4.lt",
    "f32x4.pmin",
    "f64x2.sub",
    "f64x2.max",
];

const UNARY_OPERATORS: [&str; 6] = [
    "v128.not",
    "i8x16.popcnt",
    "i16x8.abs",
    "i16x8.extend_high_i8x16_s",
    "i32x4.trunc_sat_f32x4_s",
    "f32x4.convert_i32x4_s",
];

impl Builder {
    /// An operation on two vectors.
    pub fn vector_operator(&mut self) -> &'static str {
        self.features.insert("SIMD");
        if self.one_in(5) {
            self.has_floats = true;
            return self.pick(&FLOAT_OPERATORS);
        }
        self.pick(&INTEGER_OPERATORS)
    }

    /// An operation of another form on the vector `x`.
    pub fn vector_operation(&mut self, place: &Place, x: &str) -> String {
        match self.dice.roll().u8(..4) {
            0 => {
                let op = self.pick(&["i8x16.shl", "i16x8.shr_u", "i32x4.shr_s", "i64x2.shl"]);
                format!("({op} {x} {})", self.expression(place, "i32", 0))
            }
            1 => {
                let [y, mask] = [(); 2].map(|()| self.expression(place, "v128", 0));
                format!("(v128.bitselect {x} {y} {mask})")
            }
            2 => {
                let lane = self.expression(place, "i32", 0);
                format!("(i16x8.replace_lane 5 {x} {lane})")
            }
            _ => format!("({} {x})", self.pick(&UNARY_OPERATORS)),
        }
    }
}
