//! The source of every random choice: a seed, or a fuzzer's bytes.

use fastrand::Rng;

/// A reproducible stream of choices.
#[derive(Clone)]
pub struct Dice {
    /// Choices still to come from the fuzzer, last first.
    script: Vec<u8>,
    rng: Rng,
}

impl Dice {
    /// Each byte of `script` decides one choice, so that a small mutation makes a small change.
    pub fn new(seed: u64, script: &[u8]) -> Self {
        Dice {
            script: script.iter().rev().copied().collect(),
            rng: Rng::with_seed(seed),
        }
    }

    /// The generator for the next choice.
    pub fn roll(&mut self) -> &mut Rng {
        if let Some(byte) = self.script.pop() {
            self.rng.seed(byte.into());
        }
        &mut self.rng
    }

    /// The rest of the script, then random bytes up to `length`.
    pub fn bytes(&mut self, length: usize) -> Vec<u8> {
        let random = std::iter::repeat_with(|| self.rng.u8(..));
        let all = self.script.drain(..).rev().chain(random);
        all.take(length).collect()
    }
}
