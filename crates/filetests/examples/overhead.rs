//! Prints the time of the pass as a share of Cranelift's, for functions with and without loops.
//!
//! `cargo run --release --example overhead FILE.clif...`

use anyhow::{Context as _, Result};
use clif_loopopt_filetests::File;
use cranelift_codegen::Context;
use std::time::{Duration, Instant};

/// The best of so many runs counts for each function.
const ROUNDS: usize = 5;

fn main() -> Result<()> {
    println!("file, then the pass over Cranelift: without loops, with loops, all");
    for path in std::env::args().skip(1) {
        let text = std::fs::read_to_string(&path).with_context(|| path.clone())?;
        let file = File::parse(&path, &text)?;
        file.verify()?;
        let isa = file.isa(None, &["enable_verifier=false".into()])?;
        let mut sums = [[Duration::ZERO; 2]; 3];
        for unit in file.units() {
            let (mut best, mut has_loops) = ([Duration::MAX; 2], false);
            for _ in 0..ROUNDS {
                let mut func = unit.func().clone();
                let mut stock = Context::for_function(func.clone());
                let start = Instant::now();
                let config = Default::default();
                let remarks = clif_loopopt::optimize_with(&mut func, &*isa, &config, unit.facts());
                let pass = start.elapsed();
                let compiled = stock.compile(&*isa, &mut Default::default());
                compiled.map_err(|error| error.inner)?;
                best = [best[0].min(pass), best[1].min(start.elapsed() - pass)];
                has_loops = !remarks.is_empty();
            }
            for row in [usize::from(has_loops), 2] {
                sums[row] = [0, 1].map(|side| sums[row][side] + best[side]);
            }
        }
        let [without, with, all] = sums.map(|[pass, stock]| 100.0 * pass.div_duration_f64(stock));
        println!("{path}: {without:.2}%, {with:.1}%, {all:.1}%");
    }
    Ok(())
}
