//! Compiles one kernel with Cranelift, with and without the pass.

use crate::{Kernel, Style};
use anyhow::{Result, anyhow, ensure};
use clif_loopopt::{Config, Remark};
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use cranelift_codegen::print_errors::{pretty_error, pretty_verifier_error};
use cranelift_codegen::{CompiledCode, Context, verify_function};
use std::time::{Duration, Instant};

/// The target `"TRIPLE FEATURE..."`, or the host, set up as in production: no verifier.
pub fn target(words: Option<&str>) -> Result<OwnedTargetIsa> {
    clif_loopopt_exec::isa(words, &["enable_verifier=false"])
}

/// How long each step took.
#[derive(Clone, Copy, Debug)]
pub struct CompileTimes {
    /// Cranelift on the kernel as it was written.
    pub stock: Duration,
    /// The pass alone.
    pub pass: Duration,
    /// Cranelift on the output of the pass.
    pub after_pass: Duration,
}

/// A kernel before and after the pass.
pub struct Compiled {
    /// The kernel as it was written.
    pub input: Function,
    /// The output of the pass, verified.
    pub output: Function,
    /// What the pass said.
    pub remarks: Vec<Remark>,
    /// The machine code of `input`.
    pub stock: CompiledCode,
    /// The machine code of `output`.
    pub ours: CompiledCode,
    /// How long it took.
    pub times: CompileTimes,
}

impl Compiled {
    /// Compiles `kernel` both ways.
    pub fn new(
        kernel: &Kernel,
        style: Style,
        isa: &dyn TargetIsa,
        config: &Config,
    ) -> Result<Compiled> {
        let input = kernel.clif(style, isa);
        let (stock, stock_time) = machine_code(&input, isa)?;

        let mut output = input.clone();
        let start = Instant::now();
        let remarks = clif_loopopt::optimize(&mut output, isa, config);
        let pass = start.elapsed();
        verify_function(&output, isa).map_err(|errors| {
            anyhow!(
                "the pass made invalid CLIF:\n{}",
                pretty_verifier_error(&output, None, errors)
            )
        })?;

        let (ours, after_pass) = machine_code(&output, isa)?;
        let times = CompileTimes {
            stock: stock_time,
            pass,
            after_pass,
        };
        Ok(Compiled {
            input,
            output,
            remarks,
            stock,
            ours,
            times,
        })
    }
}

/// Code that runs wherever it is copied to, and the time that Cranelift took.
pub(crate) fn machine_code(
    func: &Function,
    isa: &dyn TargetIsa,
) -> Result<(CompiledCode, Duration)> {
    let mut context = Context::for_function(func.clone());
    let start = Instant::now();
    if let Err(error) = context.compile(isa, &mut ControlPlane::default()) {
        return Err(anyhow!(
            "Cranelift failed: {}",
            pretty_error(error.func, error.inner)
        ));
    }
    let time = start.elapsed();
    let code = context.take_compiled_code().expect("just compiled");
    ensure!(
        code.buffer.relocs().is_empty(),
        "the code needs a relocation"
    );
    Ok((code, time))
}
