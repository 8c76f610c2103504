//! Writes the kernels out as files.

use crate::options::Options;
use anyhow::{Context, Result};
use std::fs;
use std::path::Path;

pub fn run(options: &Options, directory: &Path) -> Result<()> {
    let (isa, kernels) = (options.isa()?, options.kernels()?);
    fs::create_dir_all(directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;
    let write = |name: String, text: String| {
        let path = directory.join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
    };
    for &kernel in &kernels {
        for &style in options.styles() {
            let symbol = kernel.symbol(style);
            write(
                format!("{symbol}.clif"),
                kernel.clif(style, &*isa).to_string(),
            )?;
            write(format!("{symbol}.c"), kernel.c(style))?;
            for size in options.sizes(kernel) {
                write(
                    format!("{symbol}.{size}.c"),
                    kernel.c_with_driver(style, size),
                )?;
            }
        }
    }
    eprintln!("wrote {} kernels to {}", kernels.len(), directory.display());
    Ok(())
}
