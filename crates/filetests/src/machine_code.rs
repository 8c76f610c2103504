//! A compiled function as text: all of it, or only its fast loops.

use crate::Optimized;
use anyhow::{Result, anyhow};
use clif_loopopt::Outcome;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function, InstBuilder, JumpTableData, SourceLoc, types};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::loop_analysis::{Loop, LoopAnalysis};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{CompiledCode, Context};
use std::collections::{BTreeMap, HashSet};

/// Follows the branches of a fast loop through Cranelift, which renumbers and reorders blocks.
const FAST: u32 = 0x7fa5_7000;

/// A function that Cranelift has compiled.
pub struct MachineCode {
    context: Context,
    disassembly: Result<String>,
}

impl MachineCode {
    /// Compiles `optimized` for `isa`.
    pub fn new(optimized: &Optimized, isa: &dyn TargetIsa) -> Result<MachineCode> {
        let mut shared = settings::builder();
        for flag in isa.flags().iter() {
            shared.set(flag.name, &flag.value_string())?;
        }
        shared.enable("machine_code_cfg_info")?;
        let isa = cranelift_codegen::isa::Builder::from_target_isa(isa)
            .finish(settings::Flags::new(shared))?;

        let mut context = Context::for_function(with_fast_loops_marked(optimized));
        context.set_disasm(true);
        clif_loopopt_exec::compile(&mut context, &*isa)?;
        let code = context.compiled_code().expect("just compiled");
        let disassembly = (isa.to_capstone())
            .map_err(|cause| anyhow!("cannot disassemble {}: {cause}", isa.triple()))
            .and_then(|capstone| code.disassemble(Some(&context.func.params), &capstone));
        Ok(MachineCode {
            context,
            disassembly,
        })
    }

    fn code(&self) -> &CompiledCode {
        self.context.compiled_code().expect("compiled in `new`")
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.code().code_buffer().len()
    }

    /// Cranelift's own listing, from before branches are simplified and pseudo-instructions expanded.
    pub fn vcode(&self) -> &str {
        self.code().vcode.as_deref().unwrap_or_default()
    }

    /// The disassembly, or [`MachineCode::vcode`] for a target without a disassembler.
    pub fn disassembly(&self) -> &str {
        self.disassembly.as_deref().unwrap_or(self.vcode())
    }

    /// The disassembly of the innermost loops that the pass made, or of all if it made none.
    ///
    /// Branch targets are left out, so that the text does not depend on the code around a loop.
    pub fn fast_loops(&self) -> Result<String> {
        let disassembly = self
            .disassembly
            .as_ref()
            .map_err(|cause| anyhow!("{cause}"))?;
        let blocks = split_blocks(disassembly);
        let starts: Vec<_> = blocks.iter().map(|&(start, _)| start).collect();
        let block_at = |offset| starts.partition_point(|&start| start <= offset) - 1;
        let edges = self
            .code()
            .bb_edges
            .iter()
            .map(|&(from, to)| (block_at(from), block_at(to)));
        // The prologue is listed as a block, but Cranelift reports no edge from it.
        let prologue = self
            .code()
            .bb_starts
            .first()
            .filter(|&&start| start != 0)
            .map(|_| (0, 1));
        let mut loops = innermost_loops(&skeleton(blocks.len(), edges.chain(prologue)));

        let spans = self.code().buffer.get_srclocs_sorted().iter();
        let marked = spans.filter(|span| span.loc.bits() == FAST && span.start < span.end);
        let marked: HashSet<_> = marked
            .map(|span| Block::new(block_at(span.start)))
            .collect();
        let is_fast = |body: &Vec<Block>| body.iter().any(|block| marked.contains(block));
        let mut title = "original loop:\n";
        if loops.iter().any(is_fast) {
            title = "fast loop:\n";
            loops.retain(is_fast);
        }

        let mut text = String::new();
        for body in &loops {
            text += title;
            for block in body {
                for line in &blocks[block.index()].1 {
                    let branch = direct_branch(line);
                    text += &branch.map_or(format!("{line}\n"), |head| format!("{head} <label>\n"));
                    // Trap stubs and constants follow the function's last jump.
                    let jumps = branch.is_some_and(|head| ["jmp", "b", "j"].contains(&head.trim()));
                    if jumps && block.index() + 1 == blocks.len() {
                        break;
                    }
                }
            }
        }
        Ok(if loops.is_empty() {
            "no loop\n".to_owned()
        } else {
            text
        })
    }
}

fn with_fast_loops_marked(optimized: &Optimized) -> Function {
    let mut func = optimized.func.clone();
    let loops = loops_of(&func);
    let fast = optimized
        .remarks
        .iter()
        .filter_map(|remark| match &remark.outcome {
            Outcome::Applied { block, levels, .. } if !levels.is_empty() => {
                loops.innermost_loop(*block)
            }
            _ => None,
        });
    let fast: HashSet<Loop> = fast.collect();
    for block in optimized.func.layout.blocks() {
        let mut nest =
            std::iter::successors(loops.innermost_loop(block), |&lp| loops.loop_parent(lp));
        if let Some(branch) = func.layout.last_inst(block)
            && nest.any(|lp| fast.contains(&lp))
        {
            func.set_srcloc(branch, SourceLoc::new(FAST));
        }
    }
    func
}

fn loops_of(func: &Function) -> LoopAnalysis {
    let cfg = ControlFlowGraph::with_function(func);
    let mut loops = LoopAnalysis::new();
    loops.compute(func, &cfg, &DominatorTree::with_function(func, &cfg));
    loops
}

/// The blocks of each loop that holds no other. Both are in layout order.
fn innermost_loops(func: &Function) -> Vec<Vec<Block>> {
    let loops = loops_of(func);
    let outer: HashSet<_> = loops
        .loops()
        .filter_map(|lp| loops.loop_parent(lp))
        .collect();
    let mut bodies = BTreeMap::<_, Vec<_>>::new();
    for block in func.layout.blocks() {
        if let Some(lp) = loops.innermost_loop(block).filter(|lp| !outer.contains(lp)) {
            bodies.entry(loops.loop_header(lp)).or_default().push(block);
        }
    }
    bodies.into_values().collect()
}

/// A function with just this control flow, so that Cranelift's loop analysis can read it.
fn skeleton(blocks: usize, edges: impl Iterator<Item = (usize, usize)>) -> Function {
    let mut func = Function::new();
    let mut successors = vec![Vec::new(); blocks];
    for _ in 0..blocks {
        let block = func.dfg.make_block();
        func.layout.append_block(block);
    }
    for (from, to) in edges {
        successors[from].push(func.dfg.block_call(Block::new(to), &[]));
    }
    for (block, successors) in successors.iter().enumerate() {
        let mut cursor = FuncCursor::new(&mut func).at_bottom(Block::new(block));
        if let Some((&first, rest)) = successors.split_first() {
            let table = cursor
                .func
                .create_jump_table(JumpTableData::new(first, rest));
            let index = cursor.ins().iconst(types::I32, 0);
            cursor.ins().br_table(index, table);
        } else {
            cursor.ins().return_(&[]);
        }
    }
    func
}

/// The offset and the instructions of each block of a disassembly.
fn split_blocks(disassembly: &str) -> Vec<(u32, Vec<&str>)> {
    let mut blocks: Vec<(u32, Vec<&str>)> = Vec::new();
    for line in disassembly.lines() {
        let offset = line
            .split_once(": ; offset 0x")
            .map(|(_, hex)| u32::from_str_radix(hex, 16));
        match (offset, blocks.last_mut()) {
            (Some(Ok(offset)), _) => blocks.push((offset, Vec::new())),
            (_, Some((_, lines))) => lines.push(line),
            _ => {}
        }
    }
    blocks
}

/// `line` without its target, if it is a branch to a fixed place on any architecture.
fn direct_branch(line: &str) -> Option<&str> {
    const BRANCHES: [&str; 12] = [
        "j", "b ", "b.", "cb", "tbz", "tbnz", "beq", "bne", "blt", "ble", "bgt", "bge",
    ];
    let (head, target) = line.rsplit_once(' ')?;
    let is_branch = BRANCHES
        .iter()
        .any(|name| line.trim_start().starts_with(name));
    let is_number = target
        .trim_start_matches(['#', '-'])
        .starts_with(|c: char| c.is_ascii_digit());
    (is_branch && is_number && !target.contains('(')).then_some(head)
}
