//! Writes out the CLIF that the pass gets and makes.

use crate::observe::{Compiled, Seen};
use anyhow::{Context, Result};
use clif_loopopt::{Embedder, Extent};
use clif_loopopt_wasmtime::Facts;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, Value};
use cranelift_codegen::write::{FuncWriter, PlainWriter, decorate_function};
use std::collections::HashMap;
use std::fmt::{self, Write};
use std::fs;
use std::path::Path;

/// The name of each function that the module defines, or its index where it has none.
pub fn function_names(module: &wasmtime::Module) -> Vec<String> {
    let functions = module.functions().enumerate();
    let names = functions.map(|(index, f)| f.name.unwrap_or_else(|| index.to_string()));
    names.collect()
}

/// Writes `STEM.before.clif`, and `STEM.after.clif` with the remarks, into `dir`.
pub fn write(compiled: &Compiled, dir: &Path, stem: &str) -> Result<()> {
    let names = compiled
        .module
        .as_ref()
        .map(function_names)
        .unwrap_or_default();
    let (mut before, mut after) = (String::new(), String::new());
    let mut functions: Vec<&Seen> = compiled.functions.iter().collect();
    functions.sort_by_key(|seen| seen.index);
    for seen in functions {
        // Escaped, so that a name cannot end the comment.
        let title = names.get(seen.index).map(|name| format!(";; {name:?}\n"));
        let title = title.unwrap_or_default();
        if let Some(func) = &seen.before {
            before += &format!("{title}{}\n", with_facts(func, seen)?);
        }
        if let Some(func) = &seen.after {
            let remarks: String = seen.remarks.iter().map(|r| format!(";; {r}\n")).collect();
            after += &format!("{title}{remarks}{}\n", func.display());
        }
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    for (suffix, text) in [("before", before), ("after", after)] {
        let path = dir.join(format!("{stem}.{suffix}.clif"));
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// The function with Wasmtime's facts as `; embedder:` comments, which `clif-loopopt` reads.
fn with_facts(func: &Function, seen: &Seen) -> Result<String> {
    let mut func = func.clone();
    let facts = Facts::new(&mut func, &seen.memories);
    let mut comments = Comments::default();
    let mut lengths = HashMap::new();
    let mut at = FuncCursor::new(&mut func);
    while at.next_block().is_some() {
        while let Some(inst) = at.next_inst() {
            let opcode = at.func.dfg.insts[inst].opcode();
            let marks = [
                ("volatile", facts.is_volatile(at.func, inst)),
                ("poll", opcode.can_load() && facts.is_poll(at.func, inst)),
                ("always-accessible", facts.always_accessible(at.func, inst)),
            ];
            comments.0[inst].extend(marks.iter().filter(|mark| mark.1).map(|mark| mark.0.into()));
            let &[base] = at.func.dfg.inst_results(inst) else {
                continue;
            };
            let extent = match facts.extent(at.func, base) {
                None => continue,
                Some(Extent::Bytes(bytes)) => bytes.to_string(),
                Some(Extent::Value(value)) => value.to_string(),
                // A comment can only point at a load of the length, so add one that nothing uses.
                Some(Extent::Loaded {
                    address,
                    offset,
                    flags,
                    at_most,
                }) => {
                    let (ty, flags) = (at.func.dfg.value_type(base), at.func.dfg.mem_flags[flags]);
                    let length = lengths.entry((address, offset));
                    let length =
                        length.or_insert_with(|| at.ins().load(ty, flags, address, offset));
                    format!("like {length} max {at_most}")
                }
            };
            comments.0[inst].push(format!("extent {base} = {extent}"));
        }
    }
    let mut text = String::new();
    decorate_function(&mut comments, &mut text, &func)?;
    Ok(text)
}

#[derive(Default)]
struct Comments(SecondaryMap<Inst, Vec<String>>);

impl FuncWriter for Comments {
    fn write_block_header(
        &mut self,
        w: &mut dyn Write,
        func: &Function,
        block: Block,
        indent: usize,
    ) -> fmt::Result {
        PlainWriter.write_block_header(w, func, block, indent)
    }

    fn write_instruction(
        &mut self,
        w: &mut dyn Write,
        func: &Function,
        aliases: &SecondaryMap<Value, Vec<Value>>,
        inst: Inst,
        indent: usize,
    ) -> fmt::Result {
        PlainWriter.write_instruction(w, func, aliases, inst, indent)?;
        self.0[inst]
            .iter()
            .try_for_each(|fact| writeln!(w, "{:indent$}; embedder: {fact}", ""))
    }
}
