//! What each `test` line asks for, and the text that it checks.

use crate::{File, MachineCode, Pass, Unit};
use anyhow::{Context, Result, anyhow, bail};
use clif_loopopt_exec::catch_panic;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::TargetIsa;

/// The tests of `clif-util` that have nothing to do with the pass.
const FOREIGN: [&str; 10] = [
    "alias-analysis",
    "cat",
    "domtree",
    "inline",
    "legalizer",
    "print-cfg",
    "safepoint",
    "stack_maps",
    "unwind",
    "verifier",
];

pub enum Directive {
    Run,
    Interpret,
    /// Compares a listing of each function with its comments: line by line, or by filecheck.
    List {
        listing: Listing,
        precise: bool,
    },
    Foreign,
}

/// A text made from one function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    /// What `clif_scev` finds.
    Analysis,
    /// Each nest after each pass on it.
    Form,
    /// The remarks, then the output of the pass.
    Pass,
    /// The function after the pass and the e-graph.
    Optimize,
    /// The machine code.
    Compile,
    /// The machine code of the fast loops.
    FastLoop,
}

impl Directive {
    pub fn parse(name: &str, options: &[String]) -> Result<Directive> {
        let options: Vec<_> = options.iter().map(String::as_str).collect();
        Ok(match (name, Listing::named(name), &options[..]) {
            ("run", _, []) => Directive::Run,
            ("interpret", _, []) => Directive::Interpret,
            ("compile", _, ["expect-fail"]) => Directive::Foreign,
            (_, Some(listing), []) => Directive::List {
                listing,
                precise: false,
            },
            (_, Some(listing), ["precise-output"]) => Directive::List {
                listing,
                precise: true,
            },
            ("run" | "interpret", ..) | (_, Some(_), _) => {
                bail!("`test {name}` does not take `{}`", options.join(" "))
            }
            _ if FOREIGN.contains(&name) => Directive::Foreign,
            _ => {
                let listings = Listing::ALL.map(Listing::name).join(", ");
                bail!("unknown test `{name}`; there are run, interpret, {listings}")
            }
        })
    }
}

impl Listing {
    const ALL: [Listing; 6] = [
        Listing::Analysis,
        Listing::Form,
        Listing::Pass,
        Listing::Optimize,
        Listing::Compile,
        Listing::FastLoop,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Listing::Analysis => "analyze",
            Listing::Form => "form",
            Listing::Pass => "loopopt",
            Listing::Optimize => "optimize",
            Listing::Compile => "compile",
            Listing::FastLoop => "fast-loop",
        }
    }

    pub fn named(name: &str) -> Option<Listing> {
        Listing::ALL
            .into_iter()
            .find(|listing| listing.name() == name)
    }

    /// Whether `clif-util` has this test too, and so decides its format.
    pub fn is_stock(self) -> bool {
        matches!(self, Listing::Optimize | Listing::Compile)
    }

    /// The listing of `unit`. Only the analysis goes without a target.
    pub fn of(
        self,
        file: &File,
        unit: &Unit,
        isa: Option<&dyn TargetIsa>,
        pass: &Pass,
        precise: bool,
    ) -> Result<String> {
        let place = || file.at(unit.line());
        let Some(isa) = isa else {
            return catch_panic(|| clif_scev::report(&unit.func).to_string()).with_context(place);
        };
        if self == Listing::Form {
            return pass.forms(file, unit, isa);
        }
        let optimized = pass.run_on(file, unit, isa, isa.into())?;
        let text = catch_panic(|| match self {
            Listing::Analysis | Listing::Form | Listing::Pass => {
                let remarks: String = optimized
                    .remarks
                    .iter()
                    .map(|remark| format!("{remark}\n"))
                    .collect();
                Ok(format!("{remarks}{}", optimized.func))
            }
            Listing::Optimize => {
                let mut context = cranelift_codegen::Context::for_function(optimized.func);
                context
                    .optimize(isa, &mut ControlPlane::default())
                    .map_err(|cause| anyhow!("{cause:?}"))?;
                Ok(context.func.to_string())
            }
            Listing::Compile => {
                let code = MachineCode::new(&optimized, isa)?;
                Ok(match precise {
                    true => format!(
                        "VCode:\n{}\nDisassembled:\n{}",
                        code.vcode(),
                        code.disassembly()
                    ),
                    false => code.vcode().to_owned(),
                })
            }
            Listing::FastLoop => MachineCode::new(&optimized, isa)?.fast_loops(),
        });
        text.flatten().with_context(place)
    }
}
