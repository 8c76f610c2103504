//! Seeded modules, each with a configuration to run under.

mod address;
mod body;
mod calls;
mod dice;
mod idioms;
mod loops;
mod program;
mod simd;
mod smith;

use crate::compare::Case;
use crate::options::Checks;
use anyhow::Result;
use clap::ValueEnum;
use dice::Dice;
use fastrand::Rng;
use std::collections::BTreeSet;

/// Where modules come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Generator {
    /// Countable loops in the forms that compilers emit, near the ends of memory.
    Loops,
    /// wasm-smith: any valid module.
    Smith,
}

/// One module.
pub struct Generated {
    /// The generator and the seed.
    pub name: String,
    /// The module and its calls.
    pub case: Case,
    /// The bounds checks among the case's options.
    pub checks: Checks,
    /// What is special about it, for the counts.
    pub tags: BTreeSet<String>,
}

/// The module for `seed`.
pub fn module(seed: u64, generator: Option<Generator>) -> Result<Generated> {
    generate(seed, &[], generator)
}

/// The module that a fuzzer's bytes choose.
pub fn from_bytes(bytes: &[u8]) -> Result<Generated> {
    let (seed, script) = bytes.split_first().unwrap_or((&0, &[]));
    generate((*seed).into(), script, None)
}

fn generate(seed: u64, script: &[u8], generator: Option<Generator>) -> Result<Generated> {
    let mut dice = Dice::new(seed, script);
    let mut tags = BTreeSet::new();

    let any = pick(dice.roll(), Checks::value_variants());
    let checks = pick(
        dice.roll(),
        &[Checks::GuardPages, Checks::Explicit, any, any],
    );
    tags.insert(format!("checks: {checks}"));
    let mut options = checks.options().with("-Wshared-memory,custom-page-sizes");
    for (odds, option) in [
        (4, "-Wfuel=1"),
        (5, "-Wepoch-interruption"),
        (6, "-Cinlining=y"),
    ] {
        if one_in(dice.roll(), odds) {
            tags.insert(format!("option: {option}"));
            options = options.with(option);
        }
    }

    // Without AVX, an instruction faults if its operand in memory is not aligned.
    if one_in(dice.roll(), 3) && cfg!(target_arch = "x86_64") {
        tags.insert("option: no AVX".into());
        options = options.without_avx();
    }

    let by_seed = if seed % 4 == 3 {
        Generator::Smith
    } else {
        Generator::Loops
    };
    let (name, wasm, calls) = match generator.unwrap_or(by_seed) {
        Generator::Loops => {
            let mut rng = dice.roll().fork();
            let program = program::generate(dice, checks);
            if program.has_floats {
                // Which NaN an operation gives depends on the order of its operands.
                options = options.with("-Wnan-canonicalization");
            }
            tags.extend(
                program
                    .features
                    .iter()
                    .map(|feature| format!("has: {feature}")),
            );
            let calls = calls::generate(&mut rng, &program);
            ("loops", program.text.into_bytes(), calls)
        }
        Generator::Smith => {
            let (wasm, calls) = smith::generate(dice, &options)?;
            ("smith", wasm, calls)
        }
    };
    tags.insert(format!("generator: {name}"));
    Ok(Generated {
        name: format!("{name}-{seed}"),
        case: Case {
            wasm,
            calls,
            options,
            seed,
        },
        checks,
        tags,
    })
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn one_in(rng: &mut Rng, odds: u32) -> bool {
    rng.u32(..odds) == 0
}

/// A small number, an edge of some width, or anything.
fn number(rng: &mut Rng) -> i64 {
    match rng.u8(..4) {
        0 | 1 => rng.i64(-2..10),
        2 => (1i64 << pick(rng, &[7, 8, 15, 16, 31, 32, 63])).wrapping_add(rng.i64(-20..3)),
        _ => rng.i64(..),
    }
}
