//! Prints the time and the peak memory of the pass on huge functions, at a size and at ten times it.
//!
//! `cargo run --release --example cost`. Linux only.

#[path = "../tests/pass/huge.rs"]
mod huge;

use anyhow::{Context, Result, ensure};
use clif_loopopt::{Config, Effort};
use std::process::Command;
use std::time::Instant;

fn main() -> Result<()> {
    if let [_, family, size] = &Vec::from_iter(std::env::args())[..] {
        return measure(&huge::HUGE[family.parse::<usize>()?], size.parse()?);
    }
    println!("function                   size  instructions      after        ms  peak MiB");
    for (family, huge) in huge::HUGE.iter().enumerate() {
        // A process has only one peak, so each measurement gets its own.
        for size in [huge.size, 10 * huge.size] {
            let args = [family, size].map(|number| number.to_string());
            let status = Command::new(std::env::current_exe()?).args(args).status()?;
            ensure!(status.success(), "{} at {size}: {status}", huge.name);
        }
    }
    Ok(())
}

fn measure(huge: &huge::Huge, size: usize) -> Result<()> {
    let mut func = cranelift_reader::parse_functions(&(huge.text)(size))?.remove(0);
    let isa = clif_loopopt_exec::isa(None, &[])?;
    let (before, start) = (func.dfg.num_insts(), Instant::now());
    clif_loopopt::optimize(
        &mut func,
        &*isa,
        &Config::default().with_effort(Effort::Full),
    );
    let milliseconds = start.elapsed().as_secs_f64() * 1e3;
    let blocks = func.layout.blocks();
    let after = blocks.flat_map(|b| func.layout.block_insts(b)).count();
    let status = std::fs::read_to_string("/proc/self/status")?;
    let mut words = status.split_whitespace().skip_while(|&it| it != "VmHWM:");
    let peak = words.nth(1).context("no peak memory")?.parse::<f64>()? / 1024.0;
    let name = huge.name;
    println!("{name:22} {size:8} {before:13} {after:10} {milliseconds:9.1} {peak:9.1}");
    Ok(())
}
