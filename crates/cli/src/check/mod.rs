//! The `check` subcommand: chooses the functions, reads their descriptions and prints the verdicts.

mod compare;
mod slots;
mod tally;

use crate::args::Check;
use crate::output::say;
use anyhow::{Context, Result, bail, ensure};
use clif_loopopt_check::Params;
use clif_loopopt_exec::{Job, Machine, catch_panic, symbol_name};
use clif_loopopt_filetests::{File, Optimized, Unit};
use compare::{Verdict, compare};
use cranelift_codegen::ir::{Function, GlobalValueData};
use std::collections::{HashMap, HashSet};
use std::io::Write;

/// Compares the functions of `file` with `optimized`, which is what the pass made of them.
pub fn run(
    args: &Check,
    file: &File,
    optimized: &[Optimized],
    machine: &mut Machine,
    out: &mut dyn Write,
) -> Result<()> {
    let units = file.units();
    let (mut chosen, mut by_name) = (Vec::new(), HashMap::new());
    for (index, unit) in units.iter().enumerate() {
        let name = unit.func().name.to_string();
        if args.function.as_ref().is_none_or(|wanted| *wanted == name) {
            chosen.push((index, params(args, file, unit)?));
        }
        by_name.entry(name).or_insert(index);
    }
    if chosen.is_empty() {
        let name = args.function.as_deref().unwrap_or("to check");
        bail!("{} holds no function {name}", file.name());
    }

    let (data, mut failed) = (file.data(), 0);
    for (index, params) in &chosen {
        let func = units[*index].func();
        let title = format!("{}: {}", file.at(units[*index].line()), func.name);
        if !params.has_buffers() && accesses_memory(func) {
            say(format_args!(
                "warning: {title} accesses memory, but no `; param:` describes a buffer"
            ));
        }
        let needed = with_callees(*index, units, &by_name);
        let is_unchanged = |&n: &usize| *units[n].func() == optimized[n].func;
        let job = |functions| Job {
            functions,
            data: data.clone(),
            calls: Vec::new(),
        };
        let jobs = [
            job(needed.iter().map(|&n| units[n].func().clone()).collect()),
            job(needed.iter().map(|&n| optimized[n].func.clone()).collect()),
        ];
        let facts = units[*index].facts();
        let verdict = catch_panic(|| compare(args, params, facts, jobs, machine)).flatten();
        failed += usize::from(!matches!(verdict, Ok(Verdict::Agree(_))));
        match verdict {
            Ok(Verdict::Agree(tally)) if needed.iter().all(is_unchanged) => {
                writeln!(out, "{title} agrees, and the pass leaves it alone: {tally}")?;
            }
            Ok(Verdict::Agree(tally)) => writeln!(out, "{title} agrees: {tally}")?,
            Ok(Verdict::Differ(sample, how)) => {
                let seed = sample.seed;
                writeln!(out, "{title} differs with --seed {seed}: {how}")?;
                write!(out, "{sample}")?;
                if sample.overlaps() {
                    writeln!(
                        out,
                        "  Buffers overlap. Describe those that never do as `apart`."
                    )?;
                }
            }
            Err(cause) => say(format_args!("{title} cannot be checked: {cause:#}")),
        }
    }
    ensure!(failed == 0, "{failed} of {} functions failed", chosen.len());
    Ok(())
}

/// What the function's comments and then the options say of its parameters.
fn params(args: &Check, file: &File, unit: &Unit) -> Result<Params> {
    let mut params = Params::new(unit.func());
    for (line, text) in unit.param_comments() {
        params.describe(text).with_context(|| file.at(line))?;
    }
    for text in &args.params {
        let place = || format!("{}: --param `{text}`", file.at(unit.line()));
        params.describe(text).with_context(place)?;
    }
    Ok(params)
}

fn accesses_memory(func: &Function) -> bool {
    let blocks = func.layout.blocks();
    let mut insts = blocks.flat_map(|block| func.layout.block_insts(block));
    insts.any(|inst| {
        let opcode = func.dfg.insts[inst].opcode();
        opcode.can_load() || opcode.can_store()
    })
}

/// `root`, then every function that it can reach. One that cannot run then spoils only its callers.
fn with_callees(root: usize, units: &[Unit], by_name: &HashMap<String, usize>) -> Vec<usize> {
    let (mut found, mut seen, mut next) = (vec![root], HashSet::from([root]), 0);
    while let Some(&index) = found.get(next) {
        let func = units[index].func();
        let symbols = func.global_values.values().filter_map(|data| match data {
            GlobalValueData::Symbol { name, .. } => Some(name),
            _ => None,
        });
        let names = (func.dfg.ext_funcs.values().map(|callee| &callee.name)).chain(symbols);
        let callees = names.filter_map(|name| by_name.get(&symbol_name(func, name)).copied());
        found.extend(callees.filter(|&callee| seen.insert(callee)));
        next += 1;
    }
    found
}
