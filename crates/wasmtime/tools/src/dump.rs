//! Writes out the CLIF that the pass gets and makes.

use crate::observe::{Compiled, Seen};
use anyhow::{Context, Result};
use clif_loopopt_wasmtime::Facts;
use cranelift_codegen::ir::Function;
use std::fs;
use std::path::{Path, PathBuf};

/// The name of each function that the module defines, or its index where it has none.
pub fn function_names(module: &wasmtime::Module) -> Vec<String> {
    let functions = module.functions().enumerate();
    let names = functions.map(|(index, f)| f.name.unwrap_or_else(|| index.to_string()));
    names.collect()
}

/// The files that [`write`] writes: before the pass, and after it.
pub fn paths(dir: &Path, stem: &str) -> [PathBuf; 2] {
    ["before", "after"].map(|suffix| dir.join(format!("{stem}.{suffix}.clif")))
}

/// Writes `STEM.before.clif`, and `STEM.after.clif` with the remarks, into `dir`.
pub fn write(compiled: &Compiled, dir: &Path, stem: &str) -> Result<()> {
    write_only(compiled, dir, stem, None)
}

/// Like [`write`], but only the function of this name, if one is given.
pub fn write_only(compiled: &Compiled, dir: &Path, stem: &str, only: Option<&str>) -> Result<()> {
    let names = compiled
        .module
        .as_ref()
        .map(function_names)
        .unwrap_or_default();
    let (mut before, mut after) = (String::new(), String::new());
    let mut functions: Vec<&Seen> = compiled.functions.iter().collect();
    functions.retain(|seen| {
        only.is_none_or(|only| names.get(seen.index).is_none_or(|name| name == only))
    });
    functions.sort_by_key(|seen| seen.index);
    for seen in functions {
        // Escaped, so that a name cannot end the comment.
        let title = names.get(seen.index).map(|name| format!(";; {name:?}\n"));
        let title = title.unwrap_or_default();
        if let Some(func) = &seen.before {
            before += &format!("{title}{}\n", with_facts(func, seen));
        }
        if let Some(func) = &seen.after {
            let remarks: String = seen.remarks.iter().map(|r| format!(";; {r}\n")).collect();
            after += &format!("{title}{remarks}{}\n", func.display());
        }
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    for (path, text) in paths(dir, stem).into_iter().zip([before, after]) {
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// The function with Wasmtime's facts as `; embedder:` comments, which `clif-loopopt` reads.
fn with_facts(func: &Function, seen: &Seen) -> String {
    let mut func = func.clone();
    let facts = Facts::new(&mut func, &seen.memories);
    clif_loopopt_facts::with_facts(&func, &facts)
}
