//! Draws a function's control-flow graph for Graphviz, with its loops, trip counts and recurrences.

use clif_scev::{Kind, Loop, LoopForest, Scev};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function, Value};
use std::fmt::{self, Display, Write};

/// One `digraph` with a box for each of `functions`, which must have passed the verifier.
pub fn graph(functions: &[&Function]) -> impl Display {
    fmt::from_fn(move |out| {
        writeln!(out, "digraph {{")?;
        writeln!(out, "graph [fontname=monospace, labeljust=l, newrank=true]")?;
        writeln!(
            out,
            "node [fontname=monospace, shape=box, style=filled, fillcolor=white]"
        )?;
        for (id, func) in functions.iter().enumerate() {
            write_function(out, id, func)?;
        }
        writeln!(out, "}}")
    })
}

fn write_function(out: &mut dyn Write, id: usize, func: &Function) -> fmt::Result {
    let cfg = ControlFlowGraph::with_function(func);
    let domtree = DominatorTree::with_function(func, &cfg);
    let loops = LoopForest::new(func, &cfg, &domtree);
    let mut scev = Scev::new(func, &cfg, &domtree, &loops);

    writeln!(
        out,
        "subgraph cluster_f{id} {{\nlabel={}",
        label(&[format!("function {}", func.name)])
    )?;
    let mut members = vec![Vec::new(); loops.loops().len()];
    for block in func.layout.blocks() {
        match loops.innermost(block) {
            Some(l) => members[l.as_u32() as usize].push(block),
            None => writeln!(
                out,
                "f{id}_{block} [label={}]",
                label(&block_lines(&mut scev, block))
            )?,
        }
    }
    // `None` closes the box of a loop.
    let mut work: Vec<_> = loops
        .loops()
        .rev()
        .filter(|&l| loops.parent(l).is_none())
        .map(Some)
        .collect();
    while let Some(item) = work.pop() {
        let Some(l) = item else {
            writeln!(out, "}}")?;
            continue;
        };
        writeln!(out, "subgraph cluster_f{id}_{} {{", loops.header(l))?;
        writeln!(
            out,
            "bgcolor=\"#3070c020\"\nlabel={}",
            label(&loop_lines(&mut scev, l))
        )?;
        for &block in &members[l.as_u32() as usize] {
            writeln!(
                out,
                "f{id}_{block} [label={}]",
                label(&block_lines(&mut scev, block))
            )?;
        }
        work.push(None);
        work.extend(loops.children(l).iter().rev().copied().map(Some));
    }
    for from in func.layout.blocks() {
        for to in cfg.succ_iter(from) {
            let is_back_edge = loops.headed_by(to).is_some_and(|l| loops.contains(l, from));
            let style = if is_back_edge {
                " [style=dashed, constraint=false]"
            } else {
                ""
            };
            writeln!(out, "f{id}_{from} -> f{id}_{to}{style}")?;
        }
    }
    writeln!(out, "}}")
}

fn loop_lines(scev: &mut Scev, l: Loop) -> Vec<String> {
    let mut lines = vec![format!("loop {}", scev.loops().header(l))];
    match scev.backedges(l) {
        Ok(count) => {
            lines.push(format!("back edges: {}", scev.display(count.backedges)));
            lines.extend(
                count
                    .assumptions
                    .iter()
                    .map(|&cond| format!("assuming {}", scev.display_cond(cond))),
            );
        }
        Err(reason) => lines.push(format!("back edges: not counted ({reason})")),
    }
    lines.extend(scev.max_backedges(l).map(|max| format!("at most {max}")));
    lines
}

/// The block's code. In a loop, a value that varies predictably is followed by its closed form.
fn block_lines(scev: &mut Scev, block: Block) -> Vec<String> {
    let (func, innermost) = (scev.func(), scev.loops().innermost(block));
    let mut forms = |values: &[Value]| -> Vec<String> {
        let form = |&value: &Value| {
            let (l, e) = (innermost?, scev.closed_form(value)?);
            let tells = scev.exprs.kind(e) != Kind::Value(value) && !scev.is_invariant(e, l);
            tells.then(|| format!("    ; {value} = {}", scev.display(e)))
        };
        values.iter().filter_map(form).collect()
    };
    let mut header = String::new();
    cranelift_codegen::write::write_block_header(&mut header, func, block, 4)
        .expect("a string has room");
    let mut lines = vec![header.trim_end().to_owned()];
    lines.extend(forms(func.dfg.block_params(block)));
    for inst in func.layout.block_insts(block) {
        let text = func.dfg.display_inst(inst).to_string();
        lines.push(format!(
            "  {}",
            text.split("  ;").next().unwrap_or_default()
        ));
        lines.extend(forms(func.dfg.inst_results(inst)));
    }
    lines
}

/// A quoted string of left-aligned lines, in which no character has a special meaning.
fn label(lines: &[String]) -> String {
    let escape = |line: &String| {
        line.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('&', "&amp;")
            + "\\l"
    };
    format!("\"{}\"", lines.iter().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_label_stays_text() {
        assert_eq!(
            super::label(&[r#"a"]\n&lt;"#.to_owned()]),
            r#""a\"]\\n&amp;lt;\l""#
        );
    }
}
