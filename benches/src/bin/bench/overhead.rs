//! What a call costs where the fast loop cannot help: with few trips, or overlapping arrays.

use crate::host;
use crate::options::Options;
use crate::progress::Failures;
use crate::report::Row;
use anyhow::Result;
use clif_loopopt_bench::{Case, Input, Size, Timer};
use std::fmt::Write;
use std::time::Duration;

const MOST_TRIPS: u32 = 8;
const ALLOWED_FACTOR: f64 = 1.05;
const ALLOWED_NANOS: f64 = 5.0;

/// By how many nanoseconds a call is over what is allowed.
fn excess(row: &Row) -> f64 {
    row.ours() - (row.stock() * ALLOWED_FACTOR + ALLOWED_NANOS)
}

pub fn run(options: &Options, out: &mut String) -> Result<()> {
    let mut failures = Failures::default();
    let prepared = host::prepare(options, None, &mut failures, |kernel| {
        if options.short {
            (0..=MOST_TRIPS)
                .map(|trips| Input::new(kernel, Size::Trips(trips)))
                .collect()
        } else {
            options
                .sizes(kernel)
                .into_iter()
                .filter_map(|size| Input::overlapping(kernel, size).transpose())
                .collect()
        }
    })?;
    let mut cases = host::cases(&prepared);
    let mut timer = Timer {
        sweeps: options.sweeps,
        ..Timer::default()
    };
    if options.short {
        timer.sample = Duration::from_micros(8);
    } else {
        cases.iter_mut().for_each(Case::zero_floats);
    }
    let rows = host::time(cases, timer);

    let limit = format!("{ALLOWED_FACTOR}x stock + {ALLOWED_NANOS} ns");
    writeln!(
        out,
        "Nanoseconds per call, stock>ours; ! marks more than {limit}"
    )?;
    for &style in options.styles() {
        let rows: Vec<_> = rows.iter().filter(|row| row.style == style).collect();
        table(out, &format!("\n{style:<26}"), &rows)?;
    }
    let within = rows.iter().filter(|row| excess(row) <= 0.0).count();
    writeln!(out, "\n{within} of {} calls are within {limit}", rows.len())?;
    if let Some(worst) = rows.iter().max_by(|a, b| excess(a).total_cmp(&excess(b))) {
        let (symbol, size) = (worst.kernel.symbol(worst.style), worst.size);
        writeln!(
            out,
            "Worst: {symbol} at {size}, {:.1} ns against {:.1}",
            worst.ours(),
            worst.stock()
        )?;
    }
    failures.into_result()
}

/// A line for each kernel, with a column for each size.
fn table(out: &mut String, corner: &str, rows: &[&Row]) -> Result<()> {
    let cell = |row: &Row| {
        let digits = usize::from(row.stock() < 100.0);
        let mark = if excess(row) > 0.0 { '!' } else { ' ' };
        format!("{:.digits$}>{:.digits$}{mark}", row.stock(), row.ours())
    };
    let width = rows
        .iter()
        .map(|row| cell(row).len() + 1)
        .max()
        .unwrap_or(0);
    let lines = || rows.chunk_by(|a, b| a.kernel.name == b.kernel.name);
    let longest = lines().max_by_key(|line| line.len()).unwrap_or(&[]);
    let sizes: String = longest
        .iter()
        .map(|row| format!("{:>width$}", format!("{} ", row.size)))
        .collect();
    writeln!(out, "{corner}{}", sizes.trim_end())?;
    for line in lines() {
        let cells: String = line
            .iter()
            .map(|row| format!("{:>width$}", cell(row)))
            .collect();
        writeln!(out, "  {:<24}{}", line[0].kernel.name, cells.trim_end())?;
    }
    Ok(())
}
