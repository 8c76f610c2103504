//! Prints remarks, one per line, as text or JSON.

use crate::args::RemarkFormat;
use clif_loopopt::{Outcome, Remark, Transform};
use clif_loopopt_filetests::{File, Optimized, Unit};
use serde_json::{Value, json};
use std::io::{self, Write};

/// Writes the remarks of `functions`, which are those of `file` after the pass.
pub fn write(
    out: &mut dyn Write,
    format: RemarkFormat,
    file: &File,
    functions: &[Optimized],
) -> io::Result<()> {
    for (unit, optimized) in file.units().iter().zip(functions) {
        for remark in &optimized.remarks {
            let line = match format {
                RemarkFormat::Json => object(file, unit, remark).to_string(),
                RemarkFormat::Text => {
                    format!(
                        "{}: {} {remark}",
                        file.at(unit.line_of(remark.header)),
                        unit.func().name
                    )
                }
            };
            writeln!(out, "{line}")?;
        }
    }
    Ok(())
}

fn object(file: &File, unit: &Unit, remark: &Remark) -> Value {
    let mut object = match &remark.outcome {
        Outcome::Applied {
            transforms,
            block,
            levels,
        } => {
            let levels = levels
                .iter()
                .map(|shape| json!({ "lanes": shape.lanes, "copies": shape.copies }));
            json!({
                "outcome": "applied",
                "transforms": transforms.iter().map(Transform::name).collect::<Value>(),
                "block": block.to_string(),
                "levels": levels.collect::<Value>(),
            })
        }
        Outcome::Declined { transform, reason } => json!({
            "outcome": "declined",
            "transform": transform.name(),
            "reason": reason.summary(),
        }),
    };
    object["file"] = file.name().into();
    object["line"] = unit.line_of(remark.header).into();
    object["function"] = unit.func().name.to_string().into();
    object["header"] = remark.header.to_string().into();
    object["srcloc"] = (!remark.srcloc.is_default())
        .then_some(remark.srcloc.bits())
        .into();
    object["message"] = remark.to_string().into();
    object
}
