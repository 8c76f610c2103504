//! The `clif-loopopt` command: runs the subcommand that the arguments name.

#![forbid(unsafe_code)]

mod args;
mod dot;
mod remarks;
mod test;

use anyhow::{Context, Result, ensure};
use args::{Command, Input};
use clap::Parser;
use clif_loopopt_exec::{Machine, catch_panic};
use clif_loopopt_filetests::{File, MachineCode, Optimized, Unit, execute};
use cranelift_codegen::isa::OwnedTargetIsa;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    let out = &mut io::stdout();
    let result = match Command::parse() {
        Command::Opt { input } => opt(&input, out),
        Command::Analyze { file, dot } => analyze(&file, dot, out),
        Command::Compile { input, disasm } => compile(&input, disasm, out),
        Command::Run { input } => run(&input, out),
        Command::Test(args) => test::run(&args, out),
    };
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    // A reader that has seen enough, as `head` does, needs no message.
    if error
        .downcast_ref::<io::Error>()
        .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
    {
        eprintln!("error: {error:#}");
    }
    ExitCode::FAILURE
}

fn read(path: &Path) -> Result<File> {
    let (name, text) = if path == Path::new("-") {
        ("<stdin>".to_owned(), io::read_to_string(io::stdin()))
    } else {
        (path.display().to_string(), std::fs::read_to_string(path))
    };
    let file = File::parse(&name, &text.with_context(|| format!("cannot read {name}"))?)?;
    if file.units().is_empty() {
        eprintln!("warning: {name} holds no function");
    }
    Ok(file)
}

/// Reads the file, runs the pass and prints the remarks.
fn optimize(input: &Input) -> Result<(File, OwnedTargetIsa, Vec<Optimized>)> {
    let file = read(&input.file)?;
    let isa = file.isa(input.target.as_deref(), &input.settings)?;
    let functions = input.pass.pass().run(&file, &*isa)?;
    if let Some(format) = input.remarks {
        remarks::write(&mut io::stderr().lock(), format, &file, &functions)?;
    }
    Ok((file, isa, functions))
}

fn opt(input: &Input, out: &mut dyn Write) -> Result<()> {
    let (file, isa, functions) = optimize(input)?;
    Ok(out.write_all(file.rewritten(&functions, &*isa)?.as_bytes())?)
}

fn analyze(path: &Path, dot: bool, out: &mut dyn Write) -> Result<()> {
    let file = read(path)?;
    file.verify()?;
    if dot {
        let functions: Vec<_> = file.units().iter().map(Unit::func).collect();
        let graph = catch_panic(|| dot::graph(&functions).to_string());
        return Ok(write!(
            out,
            "{}",
            graph.with_context(|| file.name().to_owned())?
        )?);
    }
    for unit in file.units() {
        let report = catch_panic(|| clif_scev::report(unit.func()).to_string());
        write!(out, "{}", report.with_context(|| file.at(unit.line()))?)?;
    }
    Ok(())
}

fn compile(input: &Input, disasm: bool, out: &mut dyn Write) -> Result<()> {
    let (file, isa, functions) = optimize(input)?;
    for (unit, optimized) in file.units().iter().zip(&functions) {
        let code = MachineCode::new(optimized, &*isa).with_context(|| file.at(unit.line()))?;
        writeln!(
            out,
            "function {}: {} bytes",
            optimized.func.name,
            code.size()
        )?;
        if disasm {
            writeln!(out, "{}", code.disassembly())?;
        }
    }
    Ok(())
}

fn run(input: &Input, out: &mut dyn Write) -> Result<()> {
    let (file, isa, functions) = optimize(input)?;
    let answers = execute(&file, functions, &mut Machine::new(isa)?)?;
    let (calls, mut failed) = (answers.len(), 0);
    for answer in answers {
        match answer {
            Ok(Some(text)) => writeln!(out, "{text}")?,
            Ok(None) => {}
            Err(error) => {
                failed += 1;
                eprintln!("{error:#}");
            }
        }
    }
    ensure!(failed == 0, "{failed} of {calls} calls failed");
    if calls == 0 {
        eprintln!(
            "{}: no `; run:`, `; print:` or `; trap:` line to execute",
            file.name()
        );
    }
    Ok(())
}
