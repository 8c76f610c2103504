//! Builds a `TargetIsa` from the words that name it.

use crate::catch_panic;
use anyhow::{Context, Result, anyhow, ensure};
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable, SetError};
use std::ops::RangeInclusive;
use target_lexicon::Triple;

/// The settings that are exponents, and their ranges. Cranelift takes any byte, and then overflows,
/// runs out of memory, aligns to more than a page or probes between the words of the stack.
const EXPONENTS: [(&str, RangeInclusive<u8>); 3] = [
    ("bb_padding_log2_minus_one", 0..=21),
    ("log2_min_function_alignment", 0..=12),
    ("probestack_size_log2", 4..=30),
];

/// The target that `"TRIPLE FEATURE..."` names, or the host with all its features for `None`.
///
/// Each of `settings` is `KEY=VALUE` or the name of a flag to switch on. They apply in order,
/// after `opt_level=speed` and the features.
pub fn isa(target: Option<&str>, settings: &[&str]) -> Result<OwnedTargetIsa> {
    let mut words = target.unwrap_or_default().split_whitespace();
    let mut specific = match target {
        None => cranelift_native::builder().map_err(|cause| anyhow!(cause))?,
        Some(_) => {
            let name = words.next().context("the target is empty")?;
            let triple: Triple = name
                .parse()
                .map_err(|cause| anyhow!("unknown target `{name}`: {cause}"))?;
            // The back end for aarch64 panics on the other architectures of its family.
            let found = catch_panic(|| isa::lookup(triple).ok()).ok().flatten();
            found.with_context(|| format!("Cranelift has no back end for `{name}`"))?
        }
    };
    let mut shared = settings::builder();
    shared.set("opt_level", "speed")?;
    for word in words.chain(settings.iter().copied()) {
        check_range(word)?;
        match apply(&mut shared, word) {
            Err(SetError::BadName(_)) => apply(&mut specific, word),
            other => other,
        }
        .with_context(|| format!("cannot apply `{word}` to {}", specific.triple()))?;
    }
    Ok(specific.finish(settings::Flags::new(shared))?)
}

/// Fails if the setting `word` has a value that Cranelift accepts and cannot compile with.
pub fn check_range(word: &str) -> Result<()> {
    if let Some((key, value)) = word.split_once('=')
        && let Some((_, range)) = EXPONENTS.iter().find(|(name, _)| *name == key)
    {
        let (least, most) = (range.start(), range.end());
        ensure!(
            value.parse().is_ok_and(|value| range.contains(&value)),
            "cannot apply `{word}`: expected a number from {least} to {most}"
        );
    }
    Ok(())
}

fn apply(builder: &mut dyn Configurable, word: &str) -> Result<(), SetError> {
    match word.split_once('=') {
        Some((key, value)) => builder.set(key, value),
        None => builder.enable(word),
    }
}
