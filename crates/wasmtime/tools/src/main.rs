//! `cargo xtask wasm`: the command line of the Wasm tools.

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use clif_loopopt::{Config, Effort, Transform};
use clif_loopopt_wasm::observe::{self, Watch};
use clif_loopopt_wasm::options::Checks;
use clif_loopopt_wasm::{batch, bench, dump, spec};
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

/// Tests and benchmarks of clif-loopopt in the patched Wasmtime
#[derive(Parser)]
#[command(bin_name = "cargo xtask wasm")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Switch these transforms off (not for `spec`, which runs the `wasmtime` binary)
    #[arg(long, global = true, value_delimiter = ',', value_name = "TRANSFORM")]
    without: Vec<Transform>,
    /// The pass's level of effort: small, balanced or full [default: balanced, but full for `check`]
    #[arg(long, global = true, value_name = "LEVEL")]
    effort: Option<Effort>,
    /// Change only this many loops of each function
    #[arg(long, global = true, value_name = "COUNT")]
    max_loops: Option<u32>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the WebAssembly spec tests, under guard pages and under explicit checks
    Spec(spec::Args),
    /// Run generated modules with and without the pass, and compare
    Check(batch::Args),
    /// Time real programs, kernels and loops with and without the pass
    Bench(bench::Args),
    /// Write the CLIF that the pass gets and makes, as NAME.before.clif and NAME.after.clif
    Dump {
        /// A module, binary or text
        file: PathBuf,
        /// The directory to write to
        dir: PathBuf,
        /// How accesses are kept in bounds
        #[arg(long, default_value_t = Checks::GuardPages)]
        checks: Checks,
        /// More options for Wasmtime, such as `-- -Wfuel=1`
        #[arg(last = true)]
        options: Vec<String>,
    },
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let mut config = Config::default();
    config.disabled.extend(cli.without);
    let most_loops = matches!(cli.command, Command::Check(_)).then_some(Effort::Full);
    (config.effort, config.max_loops) = (cli.effort.or(most_loops), cli.max_loops);
    observe::install(config);
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Spec(args) => spec::run(&args),
        Command::Check(args) => batch::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Dump {
            file,
            dir,
            checks,
            options,
        } => {
            let wasm =
                fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            let options = options
                .iter()
                .fold(checks.options(), |all, one| all.with(one));
            let compiled = observe::compile(&options.engine()?, &wasm, Watch::Clif);
            if compiled.module.is_ok() || !compiled.functions.is_empty() {
                dump::write(
                    &compiled,
                    &dir,
                    &file.file_stem().unwrap_or_default().to_string_lossy(),
                )?;
            }
            compiled
                .module
                .map(drop)
                .with_context(|| file.display().to_string())
        }
    }
}
