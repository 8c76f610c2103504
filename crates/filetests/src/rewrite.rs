//! Writes a file out again with its functions optimised, as text that stock Cranelift reads.

use crate::interpretable::interpretable;
use crate::{File, Optimized, Unit};
use anyhow::{Context, Result};
use clif_loopopt_exec::catch_panic;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::settings;
use std::fmt::Write;

/// The tests that still hold once the functions have changed and their expectations are gone.
const LASTING_TESTS: [&str; 4] = ["run", "interpret", "compile", "optimize"];

impl File {
    /// The file with `functions` in place of its own, and its header narrowed to `isa`.
    ///
    /// Calls stay, and so do the facts that bind. Other comments describe the old functions.
    pub fn rewritten(&self, functions: &[Optimized], isa: &dyn TargetIsa) -> Result<String> {
        let mut parts = Vec::new();
        if !self.header.is_empty() {
            parts.push(self.narrowed_header(isa)?);
        }
        for (unit, optimized) in self.units.iter().zip(functions) {
            let mut text =
                catch_panic(|| self.function_text(unit, &optimized.func)).with_context(|| {
                    format!("{}: cannot print {}", self.at(unit.line()), unit.func.name)
                })?;
            for call in &unit.calls {
                writeln!(text, "; {}", call.text)?;
            }
            parts.push(text);
        }
        let text = parts.join("\n");
        // Cranelift's printer and its reader do not agree on everything.
        File::parse("output", &text)
            .and_then(|output| {
                output
                    .units
                    .iter()
                    .try_for_each(|unit| output.verify_unit(unit, isa.into()))
            })
            .with_context(|| format!("{}: the result would not read back", self.name()))?;
        Ok(text)
    }

    fn narrowed_header(&self, isa: &dyn TargetIsa) -> Result<String> {
        let mut text = String::new();
        for test in &self.header.tests {
            if LASTING_TESTS.contains(&test.name.as_str()) {
                writeln!(text, "test {}", test.name)?;
            }
        }
        // The short name is the one that filetests use. It stands for System V.
        let triple = isa.triple().to_string();
        let endings = ["-unknown-linux-gnu", "-unknown-unknown-elf"];
        let triple = endings
            .iter()
            .find_map(|ending| triple.strip_suffix(ending))
            .unwrap_or(&triple);
        let kept = self.header.settings_for(isa).iter().map(String::as_str);
        let implied: Vec<_> = ["opt_level=none"].into_iter().chain(kept.clone()).collect();
        let implied = clif_loopopt_exec::isa(Some(triple), &implied)?;
        for setting in kept
            .map(str::to_owned)
            .chain(changes(implied.flags().iter(), isa.flags().iter()))
        {
            writeln!(text, "set {setting}")?;
        }
        let mut words = vec![triple.to_owned()];
        words.extend(changes(implied.isa_flags(), isa.isa_flags()));
        writeln!(text, "target {}", words.join(" "))?;
        Ok(text)
    }

    fn function_text(&self, unit: &Unit, func: &Function) -> String {
        if !func.dfg.dynamic_types.is_empty() {
            // Cranelift cannot print these, so the function goes out as it came in.
            let lines = self
                .text
                .lines()
                .take(*unit.lines.end())
                .skip(unit.line() - 1);
            let code = lines.map(|line| line.split(';').next().unwrap_or_default().trim_end());
            return code.flat_map(|line| [line, "\n"]).collect();
        }
        let facts = unit.facts.binding();
        if (self.header.tests.iter()).any(|test| test.name == "interpret") {
            return facts.write(&interpretable(func));
        }
        facts.write(func)
    }
}

/// The words that turn the settings `from` into `to`.
fn changes(
    from: impl IntoIterator<Item = settings::Value>,
    to: impl IntoIterator<Item = settings::Value>,
) -> impl Iterator<Item = String> {
    let changed = from
        .into_iter()
        .zip(to)
        .filter(|(a, b)| a.value_string() != b.value_string());
    changed.map(|(_, to)| match to.as_bool() {
        Some(true) => to.name.to_owned(),
        _ => format!("{}={}", to.name, to.value_string()),
    })
}
