//! The source of every random choice: a seed, or a fuzzer's bytes.

use cranelift_codegen::ir::{Type, types};

/// A reproducible stream of choices.
#[derive(Clone, Debug)]
pub struct Dice {
    /// Choices still to come from the fuzzer, last first.
    script: Vec<u8>,
    rng: fastrand::Rng,
}

impl Dice {
    /// The stream that `seed` names.
    pub fn from_seed(seed: u64) -> Self {
        Dice {
            script: Vec::new(),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// A stream in which each byte decides one choice, so that a fuzzer's small mutation makes a
    /// small change. After the last byte it goes on at random.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Dice {
            script: bytes.iter().rev().copied().collect(),
            ..Dice::from_seed(0)
        }
    }

    /// A number in `0..n`.
    pub(crate) fn below(&mut self, n: usize) -> usize {
        match self.script.pop_if(|_| n <= 256) {
            Some(byte) => usize::from(byte) % n,
            None => self.rng.u64(..n as u64) as usize,
        }
    }

    /// A number in `low..=high`.
    pub(crate) fn range(&mut self, low: i64, high: i64) -> i64 {
        low + self.below((high - low + 1) as usize) as i64
    }

    pub(crate) fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    pub(crate) fn flip(&mut self) -> bool {
        self.percent(50)
    }

    pub(crate) fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub(crate) fn bits(&mut self) -> u64 {
        self.rng.u64(..)
    }

    /// An integer at most `within` away from where `ty` wraps, signed or unsigned.
    pub(crate) fn edge(&mut self, ty: Type, within: i64) -> i64 {
        let edge = self.pick(&[0, 1i64 << (ty.lane_bits().min(64) - 1)]);
        edge.wrapping_add(self.range(-within, within))
    }

    /// The bits of one lane of `ty`, often of a value that compilers get wrong.
    pub(crate) fn datum(&mut self, ty: Type) -> u64 {
        if ty.lane_type().is_float() {
            let special = self.percent(15);
            return self.float(ty, special);
        }
        (match self.below(8) {
            0..=2 => self.range(-4, 12),
            3 => self.range(-300, 300),
            4 => self.edge(ty, 2),
            5 => {
                (1i64 << self.below(ty.lane_bits().min(64) as usize)).wrapping_sub(self.range(0, 1))
            }
            _ => self.bits() as i64,
        }) as u64
    }

    /// The bits of a float. Ordinary ones have full mantissas, so that a reordered sum differs.
    pub(crate) fn float(&mut self, ty: Type, special: bool) -> u64 {
        let single = ty.lane_type() == types::F32;
        let encode = |x: f64| {
            if single {
                u64::from((x as f32).to_bits())
            } else {
                x.to_bits()
            }
        };
        if !special {
            return encode(self.bits() as i64 as f64 / (1u64 << 59) as f64);
        }
        let sign = (self.below(2) as u64) << (ty.lane_bits() - 1);
        sign | match self.below(8) {
            0..=2 => 0,
            3 => encode(f64::INFINITY) | self.range(1, 99) as u64,
            4 => encode(f64::NAN) | self.range(0, 1) as u64,
            5 => self.range(1, 3) as u64,
            _ => encode(self.pick(&[
                f64::INFINITY,
                1.0,
                0.5,
                2.5,
                2147483648.0,
                4294967296.0,
                1e19,
                3e38,
            ])),
        }
    }
}
