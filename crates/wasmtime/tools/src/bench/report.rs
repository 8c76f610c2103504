//! Prints the benchmarks' tables.

use super::clang::Build;
use super::measure::{Row, Spread};
use crate::options::Checks;
use clif_loopopt::{Outcome, Remark};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A speed-up below this is listed as a loss.
const LOSS: f64 = 0.95;

/// Builds count as alike if the slowest takes at most so many times as long as the fastest.
const ALIKE: f64 = 1.5;

pub fn heading(checks: Checks) {
    println!(
        "\n{checks:<30} {:>9} {:>9} {:>8} {:>11} {:>9} {:>9} {:>9} {:>9} {:>7}",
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
        "{:<30} {run_off:>9} {run_on:>9} {:>7.2}x {compile_off:>11} {compile_on:>9} {:>9} {:>9} {:>9} {:>+6.1}%",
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
        losses(rows);
        reasons(rows);
    }
}

fn losses(rows: &[&Row]) {
    let mut losses: Vec<_> = rows.iter().filter(|row| speed_up(row) < LOSS).collect();
    losses.sort_by(|x, y| speed_up(x).total_cmp(&speed_up(y)));
    for row in losses {
        println!("  below {LOSS}x: {:.2}x {}", speed_up(row), row.name);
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

pub fn builds_heading(checks: Checks) {
    let builds = Build::ALL.map(|build| format!("{:>9}", build.name));
    println!("\n{checks:<30} {} {:>8}", builds.join(" "), "ratio");
}

/// The time of the slowest build over that of the fastest.
fn ratio(spread: &Spread) -> f64 {
    let times = || spread.run.iter().copied();
    times().fold(0.0, f64::max) / times().fold(f64::MAX, f64::min)
}

pub fn spread(spread: &Spread) {
    let times: Vec<_> = spread
        .run
        .iter()
        .map(|&run| format!("{:>9}", time(run)))
        .collect();
    println!(
        "{:<30} {} {:>7.2}x",
        spread.name,
        times.join(" "),
        ratio(spread)
    );
}

/// The share of kernels whose builds are alike: in each group, and last in all.
pub fn builds_summary(spreads: &[Spread]) {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for spread in spreads {
        for group in [Some(spread.group), None] {
            let key = (group.is_none(), spread.checks, group);
            sets.entry(key).or_default().push(ratio(spread));
        }
    }
    if !sets.is_empty() {
        println!("\nThe slowest build is within {ALIKE}x of the fastest for:");
    }
    for ((_, checks, group), ratios) in sets {
        let alike = ratios.iter().filter(|&&ratio| ratio <= ALIKE).count();
        println!(
            "{:>7.0}%  {} under {checks} ({alike} of {})",
            100.0 * alike as f64 / ratios.len() as f64,
            group.map_or("all".into(), |group| group.to_string()),
            ratios.len(),
        );
    }
}

pub fn hottest(name: &str, checks: Checks, loops: &[(u64, String, Remark)], limit: usize) {
    println!("{name} under {checks}:");
    for (count, function, remark) in loops.iter().take(limit).filter(|entry| entry.0 > 0) {
        println!("{count:>12}  {function} {remark}");
    }
}
