//! JIT-compiles one kernel with and without the pass, and shows what was done and both times.

use anyhow::{Context, Result};
use clif_loopopt::Config;
use clif_loopopt_bench::{Build, Case, Input, Size, Style, Timer, kernel, measure};

fn main() -> Result<()> {
    let kernel = kernel("axpy_f32").context("the kernel is missing")?;
    let build = Build::new(kernel, Style::Checked, &Config::default())?;
    println!("y[i] += a * x[i] on f32, with 32-bit indices and bounds checks:\n");
    println!("{}", build.compiled.input);
    println!("What the pass did:");
    for remark in &build.compiled.remarks {
        println!("  {remark}");
    }

    let input = Input::new(kernel, Size::L1)?;
    let mut case = Case::new(&build, &input);
    case.check()?;
    let times = measure(
        &mut [case],
        Timer {
            sweeps: 100,
            ..Timer::default()
        },
        |_| (),
    )
    .remove(0);
    let (stock, ours) = (times[0].1, times[1].1);
    println!(
        "\nThe results agree bit for bit. One call on {} bytes takes",
        input.bytes()
    );
    println!("  without the pass {stock:>7.0} ns");
    println!(
        "  with the pass    {ours:>7.0} ns, {:.1}x as fast",
        stock / ours
    );
    Ok(())
}
