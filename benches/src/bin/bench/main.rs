//! The benchmark command: picks a mode and runs it.

mod chart;
mod export;
mod host;
mod instructions;
mod options;
mod overhead;
mod progress;
mod report;
mod show;
mod speed;

use anyhow::Result;
use clap::Parser;
use options::Options;
use std::io::{self, Write};
use std::process::ExitCode;

fn main() -> ExitCode {
    let mut out = String::new();
    let result = run(&Options::parse(), &mut out);
    // What was measured is worth printing even if a kernel failed.
    let result = match io::stdout().write_all(out.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => result,
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options, out: &mut String) -> Result<()> {
    if let Some(name) = &options.show {
        show::run(options, name, out)
    } else if let Some(directory) = &options.emit {
        export::run(options, directory)
    } else if options.build_clang {
        host::build_clang(options)
    } else if options.target.is_some() {
        instructions::run(options, out)
    } else if options.short || options.overlap {
        overhead::run(options, out)
    } else {
        speed::run(options, out)
    }
}
