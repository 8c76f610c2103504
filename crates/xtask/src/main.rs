//! `cargo xtask`: builds Wasmtime with the pass in it, and runs the tools that need that build.

#![forbid(unsafe_code)]

mod sources;

use anyhow::{Context, Result};
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  wasmtime              Build Wasmtime with the pass, and print the binary's path
  wasm ARGS...          Run spec tests, generated modules or benchmarks on it; try `wasm --help`
  wasm-test [ARGS...]   Run the tests of the embedding; ARGS go to `cargo test`
  wasm-clippy           Lint the embedding and its tools
  wasm-sources          Fetch and patch Wasmtime, without building it";

/// Part of every build, because its manifest chooses Wasmtime's features.
const TOOLS: &str = "--package=clif-loopopt-wasm";

fn main() -> ExitCode {
    let args: Vec<_> = env::args_os().skip(1).collect();
    run(&args).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(args: &[OsString]) -> Result<ExitCode> {
    let rest = args.get(1..).unwrap_or_default();
    match (args.first().and_then(|arg| arg.to_str()), rest) {
        (Some("wasmtime"), []) => println!("{}", build("wasmtime")?.display()),
        (Some("wasm"), _) => {
            // Only the spec tests start the command; the rest link Wasmtime as a library.
            if rest.first().is_some_and(|arg| arg == "spec") {
                build("wasmtime")?;
            }
            return finish(Command::new(build("clif-loopopt-wasm")?).args(rest));
        }
        (Some("wasm-test"), _) => {
            build("wasmtime")?;
            let tests = [TOOLS, "--test=embedding"];
            return finish(in_workspace("test")?.args(tests).args(rest));
        }
        (Some("wasm-clippy"), []) => {
            let lint = ["--workspace", "--all-targets", "--", "-D", "warnings"];
            return finish(in_workspace("clippy")?.args(lint));
        }
        (Some("wasm-sources"), []) => sources::prepare()?,
        (Some("help" | "--help" | "-h"), _) => println!("{USAGE}"),
        _ => {
            eprintln!("{USAGE}");
            return Ok(ExitCode::from(2));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A Cargo command in the workspace `crates/wasmtime`, with the patched sources in place.
fn in_workspace(subcommand: &str) -> Result<Command> {
    sources::prepare()?;
    let mut cargo = xtask::cargo();
    cargo
        .args([subcommand, "--release", "--manifest-path"])
        .arg(xtask::root().join("crates/wasmtime/Cargo.toml"))
        .arg("--target-dir")
        .arg(xtask::work_dir());
    Ok(cargo)
}

/// Builds one binary and returns its path.
fn build(binary: &str) -> Result<PathBuf> {
    let format = "--message-format=json-render-diagnostics";
    let args = [TOOLS, "--package=wasmtime-cli", "--bin", binary, format];
    let messages = xtask::output(in_workspace("build")?.args(args))?;
    serde_json::Deserializer::from_slice(&messages)
        .into_iter::<serde_json::Value>()
        .find_map(|message| Some(message.ok()?["executable"].as_str()?.into()))
        .with_context(|| format!("Cargo built no `{binary}`"))
}

fn finish(command: &mut Command) -> Result<ExitCode> {
    let status = command
        .status()
        .with_context(|| format!("cannot run {command:?}"))?;
    let code = status
        .code()
        .with_context(|| format!("{command:?}: {status}"))?;
    Ok(u8::try_from(code).map_or(ExitCode::FAILURE, ExitCode::from))
}
