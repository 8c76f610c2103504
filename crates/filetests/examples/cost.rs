//! Prints what the pass and the analysis cost on huge functions, at a size and at ten times it.
//!
//! `cargo run --release --example cost [NAME]`. Linux only.

#[path = "../tests/pass/huge.rs"]
mod huge;

use anyhow::{Context, Result, ensure};
use clif_loopopt::Config;
use cranelift_codegen::ir::Function;
use huge::{HUGE, Huge};
use std::fs;
use std::process::Command;
use std::time::Instant;

/// Runs its arguments with 2 GiB of address space.
const CAPPED: &str = r#"ulimit -v 2097152 && exec "$0" "$@""#;

/// The pass at each level of effort, and the analysis's report.
const SUBJECTS: [&str; 4] = ["small", "balanced", "full", "analysis"];

fn main() -> Result<()> {
    let args = Vec::from_iter(std::env::args().skip(1));
    if let [family, size, subject] = &args[..] {
        return measure(&HUGE[family.parse::<usize>()?], size.parse()?, subject);
    }
    println!(
        "| Function | Size | Instructions | `small`: ms | MiB | growth | `balanced`: ms | MiB | growth | `full`: ms | MiB | growth | Analysis: ms | MiB |"
    );
    println!("|---|{}", "--:|".repeat(13));
    for (family, huge) in HUGE.iter().enumerate() {
        if !args.iter().all(|word| huge.name.contains(word)) {
            continue;
        }
        for (name, size) in [(huge.name, huge.size), ("", 10 * huge.size)] {
            let mut row = format!(
                "| {name} | {size} | {} |",
                instructions(&parse(huge, size)?)
            );
            // A process has only one peak, so each measurement gets its own.
            for subject in SUBJECTS {
                let output = Command::new("sh")
                    .args(["-c", CAPPED])
                    .arg(std::env::current_exe()?)
                    .args([&family.to_string(), &size.to_string(), subject])
                    .output()?;
                let (status, said) = (output.status, String::from_utf8_lossy(&output.stderr));
                ensure!(
                    status.success(),
                    "{} at {size}, {subject}: {status}: {said}",
                    huge.name
                );
                row += str::from_utf8(&output.stdout)?;
            }
            println!("{row}");
        }
    }
    Ok(())
}

/// Prints the cells of one subject.
fn measure(huge: &Huge, size: usize, subject: &str) -> Result<()> {
    let mut func = parse(huge, size)?;
    let isa = clif_loopopt_exec::isa(None, &[])?;
    let config = (subject.parse().ok()).map(|effort| Config::default().with_effort(effort));
    let before = instructions(&func);
    // This resets the peak, which parsing has set.
    fs::write("/proc/self/clear_refs", "5")?;
    let (resident, start) = (peak_mib()?, Instant::now());
    huge::on_small_stack(huge.name, || match &config {
        Some(config) => drop(clif_loopopt::optimize(&mut func, &*isa, config)),
        None => drop(clif_scev::report(&func).to_string()),
    });
    let milliseconds = start.elapsed().as_secs_f64() * 1e3;
    print!(" {milliseconds:.1} | {:.0} |", peak_mib()? - resident);
    if config.is_some() {
        print!(" {:.2} |", instructions(&func) as f64 / before as f64);
    }
    Ok(())
}

fn parse(huge: &Huge, size: usize) -> Result<Function> {
    Ok(cranelift_reader::parse_functions(&(huge.text)(size))?.remove(0))
}

fn instructions(func: &Function) -> usize {
    let blocks = func.layout.blocks();
    blocks.flat_map(|b| func.layout.block_insts(b)).count()
}

fn peak_mib() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let mut words = status.split_whitespace().skip_while(|&it| it != "VmHWM:");
    Ok(words.nth(1).context("no peak memory")?.parse::<f64>()? / 1024.0)
}
