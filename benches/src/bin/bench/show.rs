//! Prints one kernel at each stage.

use crate::options::Options;
use anyhow::{Context, Result, anyhow};
use clif_loopopt_bench::{Compiled, kernel};
use std::fmt::Write;

pub fn run(options: &Options, name: &str, out: &mut String) -> Result<()> {
    let kernel = kernel(name).with_context(|| format!("no kernel is called `{name}`"))?;
    let isa = options.isa()?;
    let disassembler = isa
        .to_capstone()
        .map_err(|cause| anyhow!("no disassembler: {cause}"))?;
    for &style in options.styles() {
        let symbol = kernel.symbol(style);
        writeln!(out, ";; {symbol}: input\n{}", kernel.clif(style, &*isa))?;
        let compiled = Compiled::new(kernel, style, &*isa, &options.config())?;
        writeln!(out, ";; {symbol}: remarks")?;
        compiled
            .remarks
            .iter()
            .try_for_each(|remark| writeln!(out, "{remark}"))?;
        writeln!(out, "\n;; {symbol}: output\n{}", compiled.output)?;
        writeln!(
            out,
            ";; {symbol}: machine code\n{}",
            compiled.ours.disassemble(None, &disassembler)?
        )?;
    }
    Ok(())
}
