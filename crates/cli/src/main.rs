//! The `clif-loopopt` command: runs the subcommand that the arguments name.

#![forbid(unsafe_code)]
// These macros panic if the stream is full or closed.
#![deny(clippy::print_stderr, clippy::print_stdout)]

mod args;
mod check;
mod dot;
mod output;
mod remarks;
mod test;

use anyhow::{Context, Result, ensure};
use args::{Check, Command, Input};
use clap::Parser;
use clif_loopopt_exec::{Machine, catch_panic};
use clif_loopopt_filetests::{File, MachineCode, Optimized, Pass, Unit, execute};
use cranelift_codegen::isa::OwnedTargetIsa;
use output::say;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    let out = &mut output::Stdout;
    let result = match Command::try_parse() {
        Ok(command) => dispatch(command, out),
        Err(misuse) if misuse.use_stderr() => misuse.exit(),
        Err(help) => help.print().map_err(|error| output::named(error).into()),
    };
    let Err(error) = result.and_then(|()| Ok(out.flush()?)) else {
        return ExitCode::SUCCESS;
    };
    // A reader that has seen enough, as `head` does, needs no message.
    if error
        .downcast_ref::<io::Error>()
        .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
    {
        say(format_args!("error: {error:#}"));
    }
    ExitCode::FAILURE
}

fn dispatch(command: Command, out: &mut dyn Write) -> Result<()> {
    match command {
        Command::Opt {
            input,
            print_stages,
        } => opt(&input, print_stages, out),
        Command::Analyze { file, dot } => analyze(&file, dot, out),
        Command::Compile { input, disasm } => compile(&input, disasm, out),
        Command::Run { input } => run(&input, out),
        Command::Check(args) => check(&args, out),
        Command::Test(args) => test::run(&args, out),
    }
}

fn read(path: &Path) -> Result<File> {
    let (name, text) = if path == Path::new("-") {
        ("<stdin>".to_owned(), io::read_to_string(io::stdin()))
    } else {
        (path.display().to_string(), std::fs::read_to_string(path))
    };
    let file = File::parse(&name, &text.with_context(|| format!("cannot read {name}"))?)?;
    if file.units().is_empty() {
        say(format_args!("warning: {name} holds no function"));
    }
    Ok(file)
}

/// Reads the file, runs the pass and prints the remarks.
fn optimize(input: &Input, pass: &Pass) -> Result<(File, OwnedTargetIsa, Vec<Optimized>)> {
    let file = read(&input.file)?;
    let isa = file.isa(input.target.as_deref(), &input.settings)?;
    let functions = pass.run(&file, &*isa)?;
    if let Some(format) = input.remarks {
        remarks::write(&mut io::stderr().lock(), format, &file, &functions)?;
    }
    Ok((file, isa, functions))
}

fn opt(input: &Input, print_stages: bool, out: &mut dyn Write) -> Result<()> {
    let mut pass = input.pass.pass();
    pass.show =
        print_stages.then_some(|text| say(format_args!("{}", text.trim_end_matches("\n\n"))));
    let (file, isa, functions) = optimize(input, &pass)?;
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
    let (file, isa, functions) = optimize(input, &input.pass.pass())?;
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
    let (file, isa, functions) = optimize(input, &input.pass.pass())?;
    let answers = execute(&file, functions, &mut Machine::contained(isa)?)?;
    let (calls, mut failed) = (answers.len(), 0);
    for answer in answers {
        match answer {
            Ok(Some(text)) => writeln!(out, "{text}")?,
            Ok(None) => {}
            Err(error) => {
                failed += 1;
                say(format_args!("{error:#}"));
            }
        }
    }
    ensure!(failed == 0, "{failed} of {calls} calls failed");
    if calls == 0 {
        say(format_args!(
            "{}: no `; run:`, `; print:` or `; trap:` line to execute",
            file.name()
        ));
    }
    Ok(())
}

fn check(args: &Check, out: &mut dyn Write) -> Result<()> {
    let (file, isa, functions) = optimize(&args.input, &args.input.pass.pass())?;
    check::run(args, &file, &functions, &mut Machine::contained(isa)?, out)
}
