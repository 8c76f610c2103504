//! Runs the pass on a file's functions, with the verifier on both sides.

use crate::{File, Unit};
use anyhow::{Context, Result, anyhow};
use clif_loopopt::{Config, Remark, Stage};
use clif_loopopt_exec::catch_panic;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::print_errors::pretty_verifier_error;
use cranelift_codegen::settings::FlagsOrIsa;

/// What stands in front of Cranelift.
#[derive(Clone, Debug, Default)]
pub struct Pass {
    /// The configuration, to which a file adds its `disable` comments.
    pub config: Config,
    /// Whether to leave the pass out altogether.
    pub stock: bool,
    /// What to call with the text of what each stage and each pass leaves.
    pub show: Option<fn(&str)>,
}

/// A function after the pass.
pub struct Optimized {
    /// The function, which Cranelift's e-graph has not seen yet.
    pub func: Function,
    /// What was done to it.
    pub remarks: Vec<Remark>,
}

/// Prints what the stage called `name` has left of the function `unit`.
fn describe(unit: &Unit, name: &str, stage: Stage) -> String {
    match stage {
        Stage::Function(func) => format!("; {} after {name}\n{func}\n", func.name),
        Stage::Form { header, text } => {
            format!("; {} {header} after {name}\n{text}\n", unit.func.name)
        }
        _ => String::new(),
    }
}

impl Pass {
    /// Optimises each function of `file` for `isa`.
    pub fn run(&self, file: &File, isa: &dyn TargetIsa) -> Result<Vec<Optimized>> {
        file.units
            .iter()
            .map(|unit| self.run_on(file, unit, isa, isa.into()))
            .collect()
    }

    /// Optimises one function for `isa`, and verifies it before and after against `rules`.
    pub(crate) fn run_on(
        &self,
        file: &File,
        unit: &Unit,
        isa: &dyn TargetIsa,
        rules: FlagsOrIsa,
    ) -> Result<Optimized> {
        self.run_showing(file, unit, isa, rules, &mut |name, stage| {
            self.show
                .into_iter()
                .for_each(|show| show(&describe(unit, name, stage)))
        })
    }

    /// The text of each nest of one function after each pass on it.
    pub(crate) fn forms(&self, file: &File, unit: &Unit, isa: &dyn TargetIsa) -> Result<String> {
        let mut text = String::new();
        self.run_showing(file, unit, isa, isa.into(), &mut |name, stage| {
            if let Stage::Form { .. } = stage {
                text += &describe(unit, name, stage);
            }
        })?;
        Ok(text)
    }

    fn run_showing(
        &self,
        file: &File,
        unit: &Unit,
        isa: &dyn TargetIsa,
        rules: FlagsOrIsa,
        show: &mut dyn FnMut(&str, Stage),
    ) -> Result<Optimized> {
        file.verify_unit(unit, rules)?;
        let mut func = unit.func.clone();
        if self.stock {
            return Ok(Optimized {
                func,
                remarks: Vec::new(),
            });
        }
        let mut config = self.config.clone();
        config.disabled.extend(unit.disabled.iter().copied());
        let remarks = catch_panic(|| {
            let remarks = clif_loopopt::optimize_shown(&mut func, isa, &config, &unit.facts, show);
            match cranelift_codegen::verify_function(&func, rules) {
                Ok(()) => Ok(remarks),
                Err(errors) => Err(anyhow!(pretty_verifier_error(&func, None, errors))),
            }
        });
        let remarks = remarks.flatten().with_context(|| {
            format!(
                "{}: a bug in the pass broke {}",
                file.at(unit.line()),
                unit.func.name
            )
        })?;
        Ok(Optimized { func, remarks })
    }
}
