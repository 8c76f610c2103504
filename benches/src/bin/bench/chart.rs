//! Draws the geometric means as bars in SVG, one panel for each style.

use crate::report::Set;
use anyhow::Result;
use clif_loopopt_bench::{Contender, Style};
use std::fmt::Write;

const LEFT: usize = 120;
const TOP: usize = 84;
const PANEL: usize = 360;
/// The longest bar, which leaves room in the panel for its figure.
const LONGEST: f64 = 305.0;
const BAR: usize = 11;
const GAP: usize = 9;

fn colour(contender: Contender) -> &'static str {
    match contender {
        Contender::Ours => "#d9480f",
        Contender::Clang128 => "#4c6ef5",
        Contender::Stock | Contender::Clang => "#adb5bd",
    }
}

pub fn draw(title: &str, sets: &[Set], styles: &[Style]) -> Result<String> {
    let all: Vec<_> = sets
        .iter()
        .flat_map(|set| styles.iter().map(|&style| set.means(style)))
        .collect();
    let scale = LONGEST
        / all
            .iter()
            .flatten()
            .map(|&(_, mean)| mean)
            .fold(1.0, f64::max);
    let legend = all
        .iter()
        .max_by_key(|means| means.len())
        .map_or(&[][..], Vec::as_slice);
    let band = legend.len() * BAR + GAP;
    let (width, height) = (LEFT + styles.len() * PANEL, TOP + sets.len() * band + GAP);

    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="22" font-size="14" font-weight="bold">{title} (dashed), geometric means</text>
"#
    );
    for (nth, &(contender, _)) in legend.iter().enumerate() {
        let (x, fill) = (LEFT + nth * 100, colour(contender));
        writeln!(
            svg,
            r#"<rect x="{x}" y="36" width="{BAR}" height="{BAR}" fill="{fill}"/>"#
        )?;
        writeln!(
            svg,
            r#"<text x="{}" y="46">{contender}</text>"#,
            x + BAR + 5
        )?;
    }
    for (nth, set) in sets.iter().enumerate() {
        let (x, y) = (LEFT - 8, TOP + nth * band + band / 2);
        writeln!(
            svg,
            r#"<text x="{x}" y="{y}" text-anchor="end">{}</text>"#,
            set.name
        )?;
    }
    for (panel, &style) in styles.iter().enumerate() {
        let x = LEFT + panel * PANEL;
        writeln!(
            svg,
            r#"<text x="{x}" y="{}" font-weight="bold">{style}</text>"#,
            TOP - 10
        )?;
        for (nth, set) in sets.iter().enumerate() {
            for (bar, (contender, mean)) in set.means(style).into_iter().enumerate() {
                let (y, length, fill) = (
                    TOP + nth * band + bar * BAR,
                    mean * scale,
                    colour(contender),
                );
                writeln!(
                    svg,
                    r#"<rect x="{x}" y="{y}" width="{length:.1}" height="{}" fill="{fill}"/>"#,
                    BAR - 1
                )?;
                let end = x as f64 + length + 4.0;
                writeln!(
                    svg,
                    r#"<text x="{end:.1}" y="{}" font-size="10">{mean:.1}x</text>"#,
                    y + BAR - 2
                )?;
            }
        }
        let (stock, bottom) = (x as f64 + scale, height - GAP);
        writeln!(
            svg,
            r#"<path d="M{stock:.1} {TOP}V{bottom}" stroke="black" stroke-dasharray="3"/>"#
        )?;
    }
    Ok(svg + "</svg>\n")
}
