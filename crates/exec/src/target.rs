//! Builds a `TargetIsa` from the words that name it.

use anyhow::{Context, Result, anyhow};
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable, SetError};
use target_lexicon::Triple;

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
            isa::lookup(triple).map_err(|_| anyhow!("Cranelift has no back end for `{name}`"))?
        }
    };
    let mut shared = settings::builder();
    shared.set("opt_level", "speed")?;
    for word in words.chain(settings.iter().copied()) {
        match apply(&mut shared, word) {
            Err(SetError::BadName(_)) => apply(&mut specific, word),
            other => other,
        }
        .with_context(|| format!("cannot apply `{word}` to {}", specific.triple()))?;
    }
    Ok(specific.finish(settings::Flags::new(shared))?)
}

fn apply(builder: &mut dyn Configurable, word: &str) -> Result<(), SetError> {
    match word.split_once('=') {
        Some((key, value)) => builder.set(key, value),
        None => builder.enable(word),
    }
}
