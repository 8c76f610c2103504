//! Prints the benchmarks' tables.

use super::measure::Row;
use crate::options::Checks;
use clif_loopopt::{Outcome, Remark};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub fn heading(checks: Checks) {
    println!(
        "\n{checks:<24} {:>9} {:>9} {:>8} {:>11} {:>9} {:>9} {:>9} {:>9} {:>7}",
        "run off", "on", "speed-up", "compile off", "on", "the pass", "bytes off", "on", "growth"
    );
}

fn time(seconds: f64) -> String {
    format!("{:.1?}", Duration::from_secs_f64(seconds))
}

fn speed_up(row: &Row) -> f64 {
    row.run[0] / row.run[1]
}

fn growth(row: &Row) -> f64 {
    row.bytes[1] as f64 / row.bytes[0] as f64
}

pub fn row(row: &Row) {
    let ([run_off, run_on], [compile_off, compile_on]) = (row.run.map(time), row.compile.map(time));
    println!(
        "{:<24} {run_off:>9} {run_on:>9} {:>7.2}x {compile_off:>11} {compile_on:>9} {:>9} {:>9} {:>9} {:>+6.1}%",
        row.name,
        speed_up(row),
        time(row.pass),
        row.bytes[0],
        row.bytes[1],
        (growth(row) - 1.0) * 100.0
    );
}

pub fn summary(rows: &[Row]) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        groups.entry((row.checks, row.group)).or_default().push(row);
    }
    for ((checks, group), rows) in &groups {
        println!("\n{group} under {checks}:");
        means(rows);
        reasons(rows);
    }
}

fn means(rows: &[&Row]) {
    let mean = |ratio: fn(&Row) -> f64| {
        let logs: f64 = rows.iter().map(|row| ratio(row).ln()).sum();
        (logs / rows.len() as f64).exp()
    };
    if let Some(worst) = rows
        .iter()
        .min_by(|x, y| speed_up(x).total_cmp(&speed_up(y)))
    {
        println!(
            "  geometric means of {}: speed-up {:.2}x (least {:.2}x, {}), compile time {:.2}x, code size {:.2}x",
            rows.len(),
            mean(speed_up),
            speed_up(worst),
            worst.name,
            mean(|row| row.compile[1] / row.compile[0]),
            mean(growth),
        );
    }
}

/// For each transform and each reason to decline one, the number of loops.
fn reasons(rows: &[&Row]) {
    let mut loops = BTreeMap::<_, BTreeSet<_>>::new();
    for row in rows {
        for (function, remark) in &row.remarks {
            let outcomes = match &remark.outcome {
                Outcome::Applied { transforms, .. } => {
                    transforms.iter().map(|t| (false, t.to_string())).collect()
                }
                Outcome::Declined { transform, reason } => {
                    vec![(true, format!("no {transform}: {}", reason.summary()))]
                }
            };
            for outcome in outcomes {
                loops
                    .entry(outcome)
                    .or_default()
                    .insert((&row.name, function, remark.header));
            }
        }
    }
    let mut counts: Vec<_> = loops
        .into_iter()
        .map(|(outcome, loops)| (outcome, loops.len()))
        .collect();
    counts.sort_by_key(|&((declined, _), count)| (declined, std::cmp::Reverse(count)));
    for ((_, outcome), count) in counts {
        println!("{count:>8}  {outcome}");
    }
}

pub fn hottest(name: &str, checks: Checks, loops: &[(u64, String, Remark)], limit: usize) {
    println!("{name} under {checks}:");
    for (count, function, remark) in loops.iter().take(limit).filter(|entry| entry.0 > 0) {
        println!("{count:>12}  {function} {remark}");
    }
}
