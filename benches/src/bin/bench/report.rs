//! Prints costs as ratios to stock: for each kernel, and as geometric means.

use crate::chart;
use crate::options::Options;
use anyhow::{Context, Result};
use clif_loopopt::{Outcome, Remark, Shape};
use clif_loopopt_bench::{Contender, Kernel, NESTS, Size, Style};
use std::fmt::Write;
use std::fs;

const NAME_WIDTH: usize = 30;
const PLAN_WIDTH: usize = 13;

/// What one call costs.
pub struct Row {
    pub kernel: &'static Kernel,
    pub style: Style,
    pub size: Size,
    /// Lanes and copies of each level of the deepest new loop.
    plan: String,
    /// Stock, ours, then any others.
    costs: Vec<(Contender, f64)>,
}

impl Row {
    pub fn new(
        (kernel, style, size): (&'static Kernel, Style, Size),
        remarks: &[Remark],
        costs: Vec<(Contender, f64)>,
    ) -> Row {
        let loops = remarks.iter().filter_map(|remark| match &remark.outcome {
            Outcome::Applied { levels, .. } => Some(levels),
            Outcome::Declined { .. } => None,
        });
        let iterations = |levels: &[Shape]| {
            levels
                .iter()
                .map(|level| level.lanes * level.copies)
                .product::<u32>()
        };
        let plan = loops
            .max_by_key(|levels| (levels.len(), iterations(levels)))
            .map_or("-".into(), |levels| {
                let levels: Vec<_> = levels
                    .iter()
                    .map(|level| format!("{}x{}", level.lanes, level.copies))
                    .collect();
                levels.join("/")
            });
        Row {
            kernel,
            style,
            size,
            plan,
            costs,
        }
    }

    pub fn stock(&self) -> f64 {
        self.costs[0].1
    }

    pub fn ours(&self) -> f64 {
        self.costs[1].1
    }

    /// The kernel's name, with the size if it has several.
    pub fn label(&self) -> String {
        match self.kernel.sizes() {
            [_] => self.kernel.name.clone(),
            _ => format!("{} {}", self.kernel.name, self.size),
        }
    }

    fn group(&self) -> &'static str {
        if self.kernel.held_out {
            "held-out"
        } else {
            self.kernel.group
        }
    }

    fn ratios(&self) -> impl Iterator<Item = (Contender, f64)> {
        self.costs[1..]
            .iter()
            .map(|&(contender, cost)| (contender, self.stock() / cost))
    }
}

/// Some rows, under a name.
pub struct Set<'a> {
    pub name: String,
    rows: Vec<&'a Row>,
}

impl Set<'_> {
    /// The geometric mean of each contender's ratio to stock. Empty if no row has this style.
    pub fn means(&self, style: Style) -> Vec<(Contender, f64)> {
        let rows: Vec<Vec<_>> = self.of(style).map(|row| row.ratios().collect()).collect();
        let mean = |(nth, &(contender, _)): (usize, &(Contender, f64))| {
            let logs: f64 = rows.iter().map(|ratios| ratios[nth].1.ln()).sum();
            (contender, (logs / rows.len() as f64).exp())
        };
        rows.iter()
            .take(1)
            .flatten()
            .enumerate()
            .map(mean)
            .collect()
    }

    fn of(&self, style: Style) -> impl Iterator<Item = &Row> {
        self.rows
            .iter()
            .copied()
            .filter(move |row| row.style == style)
    }
}

/// Each group, the nests at each size, the whole, and apart from that the held-out nests.
fn sets(rows: &[Row]) -> Vec<Set<'_>> {
    let set = |name: &str, member: &dyn Fn(&Row) -> bool| Set {
        name: name.to_owned(),
        rows: rows.iter().filter(|row| member(row)).collect(),
    };
    let several_sizes = rows.iter().any(|row| row.size != rows[0].size);
    let (mut tuned, mut apart) = (Vec::new(), Vec::new());
    for run in rows.chunk_by(|a, b| a.group() == b.group()) {
        let (group, sets) = (
            run[0].group(),
            if run[0].kernel.held_out {
                &mut apart
            } else {
                &mut tuned
            },
        );
        for size in run[0]
            .kernel
            .sizes()
            .iter()
            .filter(|_| several_sizes && run[0].kernel.group == NESTS)
        {
            sets.push(set(&format!("{group} {size}"), &|row| {
                row.group() == group && row.size == *size
            }));
        }
        sets.push(set(group, &|row| row.group() == group));
    }
    if tuned.len() > 1 {
        tuned.push(set("all but nests", &|row| row.kernel.group != NESTS));
        tuned.push(set("all", &|row| !row.kernel.held_out));
    }
    tuned
        .into_iter()
        .chain(apart)
        .filter(|set| !set.rows.is_empty())
        .collect()
}

/// Prints `rows`, which are not empty, and draws the chart if one is asked for.
pub fn write(
    out: &mut String,
    rows: &[Row],
    options: &Options,
    title: &str,
    unit: &str,
) -> Result<()> {
    let (styles, sets) = (options.styles(), sets(rows));
    let names: String = rows[0]
        .ratios()
        .map(|(contender, _)| format!("{contender:>9}"))
        .collect();
    // One line of a table, with a cell for each style.
    let line = |name: &str, width: usize, cell: &dyn Fn(Style) -> Option<String>| {
        let cells = styles
            .iter()
            .map(|&style| format!(" | {:<width$}", cell(style).unwrap_or("failed".into())));
        format!("{name:<NAME_WIDTH$}{}", cells.collect::<String>())
            .trim_end()
            .to_owned()
            + "\n"
    };
    let heading = |name: &str, columns: &str| {
        line("", columns.len(), &|style| Some(style.to_string()))
            + &line(name, 0, &|_| Some(columns.to_owned()))
    };

    let columns = format!(
        "{:>11}{names}  {:<PLAN_WIDTH$}",
        format!("stock {unit}"),
        "plan"
    );
    write!(out, "{title}\n\n{}", heading("kernel", &columns))?;
    for group in rows.chunk_by(|a, b| a.group() == b.group()) {
        writeln!(out, "{}:", group[0].group())?;
        for same in group.chunk_by(|a, b| a.label() == b.label()) {
            *out += &line(&format!("  {}", same[0].label()), columns.len(), &|style| {
                let row = same.iter().find(|row| row.style == style)?;
                Some(format!(
                    "{:>11.0}{}  {}",
                    row.stock(),
                    figures(row.ratios()),
                    row.plan
                ))
            });
        }
    }

    let versus = rows[0]
        .ratios()
        .skip(1)
        .map(|(contender, _)| format!("{:>14}", format!("ours/{contender}")));
    let columns = names + &versus.collect::<String>();
    write!(out, "\n{}", heading("geometric mean", &columns))?;
    for set in &sets {
        *out += &line(&set.name, columns.len(), &|style| {
            let means = set.means(style);
            let (&(_, ours), others) = means.split_first()?;
            let versus: String = others
                .iter()
                .map(|(_, other)| format!("{:>14.2}", ours / other))
                .collect();
            Some(figures(means.into_iter()) + &versus)
        });
    }

    writeln!(out)?;
    for (held_out, name) in [(false, "Worst"), (true, "Worst held-out")] {
        for &style in styles {
            let ratio = |row: &Row| row.stock() / row.ours();
            let candidates = rows
                .iter()
                .filter(|row| row.style == style && row.kernel.held_out == held_out);
            if let Some(worst) = candidates.min_by(|a, b| ratio(a).total_cmp(&ratio(b))) {
                writeln!(
                    out,
                    "{name}, {style}: {} at {:.2}x",
                    worst.label(),
                    ratio(worst)
                )?;
            }
        }
    }

    if let Some(path) = &options.svg {
        let svg = chart::draw(title, &sets, styles)?;
        fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn figures(ratios: impl Iterator<Item = (Contender, f64)>) -> String {
    ratios.map(|(_, ratio)| format!("{ratio:>9.2}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use clif_loopopt_bench::kernel;

    #[test]
    fn means_are_geometric_and_leave_the_held_out_apart() {
        let rows =
            [("add_u8", 2.0), ("fir_f32", 8.0), ("cholesky_f64", 100.0)].map(|(name, stock)| {
                let costs = vec![(Contender::Stock, stock), (Contender::Ours, 1.0)];
                Row::new(
                    (kernel(name).unwrap(), Style::Checked, Size::L1),
                    &[],
                    costs,
                )
            });
        let mean = |set: &Set| format!("{} {:.1}", set.name, set.means(Style::Checked)[0].1);
        let means: Vec<_> = sets(&rows).iter().map(mean).collect();
        assert_eq!(
            means,
            [
                "maps 2.0",
                "nests 8.0",
                "all but nests 2.0",
                "all 4.0",
                "held-out 100.0"
            ]
        );
    }
}
