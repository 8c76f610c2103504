//! After Cranelift's e-graph, no kernel's innermost fast loop holds an index multiply, a recomputed
//! limit or a dead induction variable.

use clif_loopopt::{Config, Outcome};
use clif_loopopt_bench::{Style, kernels, target};
use clif_loopopt_filetests::{MachineCode, Optimized};
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value};
use std::collections::HashSet;

/// One innermost loop.
struct Body<'a> {
    func: &'a Function,
    header: Block,
    insts: Vec<Inst>,
}

impl Body<'_> {
    fn opcode(&self, inst: Inst) -> Opcode {
        self.func.dfg.insts[inst].opcode()
    }

    /// The instruction of the loop that defines `value`.
    fn definition(&self, value: Value) -> Option<Inst> {
        let inst = self.func.dfg.value_def(value).inst();
        inst.filter(|inst| self.insts.contains(inst))
    }

    fn is_invariant(&self, value: Value) -> bool {
        let dfg = &self.func.dfg;
        match (self.definition(value), dfg.value_def(value).inst()) {
            (Some(inst), _) => {
                let mut args = dfg.inst_args(inst).iter();
                !self.opcode(inst).can_load() && args.all(|&arg| self.is_invariant(arg))
            }
            (None, Some(_)) => true,
            (None, None) => self.insts.iter().all(|&inst| {
                let block = self.func.layout.inst_block(inst).unwrap();
                !dfg.block_params(block).contains(&value)
            }),
        }
    }

    /// Each parameter of the header that moves by an invariant, with the instruction that moves it.
    fn induction_variables(&self) -> Vec<(Value, Inst)> {
        let dfg = &self.func.dfg;
        let branches = self.insts.iter().map(|&inst| &dfg.insts[inst]);
        let edges =
            branches.flat_map(|it| it.branch_destination(&dfg.jump_tables, &dfg.exception_tables));
        let back = edges.filter(|edge| edge.block(&dfg.value_lists) == self.header);
        let passed = back.flat_map(|edge| {
            dfg.block_params(self.header)
                .iter()
                .zip(edge.args(&dfg.value_lists))
        });
        let stepped = passed.filter_map(|(&param, next)| {
            let inst = self.definition(next.as_value()?)?;
            let args = dfg.inst_args(inst);
            let steps = matches!(self.opcode(inst), Opcode::Iadd | Opcode::Isub)
                && args.contains(&param)
                && args.iter().any(|&arg| self.is_invariant(arg));
            steps.then_some((param, inst))
        });
        stepped.collect()
    }

    /// The instructions of the loop that compute `value` by affine operations, and the values from
    /// which they start.
    fn affine_slice(&self, value: Value) -> (Vec<Inst>, Vec<Value>) {
        use Opcode::*;
        let (mut insts, mut leaves, mut stack) = (Vec::new(), Vec::new(), vec![value]);
        while let Some(value) = stack.pop() {
            match self.definition(value).map(|inst| (inst, self.opcode(inst))) {
                Some((inst, Iadd | Isub | Ineg | Imul | Ishl | Uextend | Sextend | Ireduce)) => {
                    insts.push(inst);
                    stack.extend(self.func.dfg.inst_args(inst));
                }
                _ => leaves.push(value),
            }
        }
        (insts, leaves)
    }

    /// The multiplications of induction variables on the way to an address.
    fn index_multiplies(&self) -> Vec<Inst> {
        let (dfg, variables) = (&self.func.dfg, self.induction_variables());
        let accesses = self
            .insts
            .iter()
            .filter(|&&inst| dfg.insts[inst].load_store_offset().is_some());
        let slices =
            accesses.flat_map(|&inst| self.affine_slice(*dfg.inst_args(inst).last().unwrap()).0);
        let multiplies = slices.filter(|&inst| {
            let is_index =
                |&leaf: &Value| self.is_invariant(leaf) || variables.iter().any(|it| it.0 == leaf);
            self.opcode(inst) == Opcode::Imul
                && self
                    .affine_slice(dfg.first_result(inst))
                    .1
                    .iter()
                    .all(is_index)
        });
        multiplies.collect()
    }

    /// The instructions of the loop that compute an invariant for a branch to compare with.
    fn recomputed_limits(&self) -> Vec<Inst> {
        let dfg = &self.func.dfg;
        let branches = self
            .insts
            .iter()
            .filter(|&&inst| self.opcode(inst) == Opcode::Brif);
        let tests = branches.filter_map(|&inst| self.definition(dfg.inst_args(inst)[0]));
        let operands = tests.flat_map(|test| dfg.inst_args(test));
        let limits = operands.filter(|&&value| self.is_invariant(value));
        let computed = limits.filter_map(|&value| self.definition(value));
        computed
            .filter(|&inst| !dfg.inst_args(inst).is_empty())
            .collect()
    }

    /// The steps of the induction variables that nothing else in the loop reads.
    fn dead_variables(&self) -> Vec<Inst> {
        let dfg = &self.func.dfg;
        let dead = self
            .induction_variables()
            .into_iter()
            .filter(|&(param, step)| {
                let others = self.insts.iter().filter(|&&inst| inst != step);
                let read = others.clone().flat_map(|&inst| dfg.inst_args(inst));
                // Only the back edge passes the next value on, so an edge that passes this one uses it.
                let mut passed = others.flat_map(|&inst| dfg.inst_values(inst));
                !passed.any(|value| value == param)
                    && !read.into_iter().any(|&v| v == dfg.first_result(step))
            });
        dead.map(|(_, step)| step).collect()
    }
}

/// The innermost loops at or inside those with these `headers`.
fn innermost<'a>(context: &'a Context, headers: &[Block]) -> Vec<Body<'a>> {
    let (func, loops) = (&context.func, &context.loop_analysis);
    let outer: HashSet<_> = loops.loops().filter_map(|l| loops.loop_parent(l)).collect();
    let is_fast = |&l: &_| {
        let mut nest = std::iter::successors(Some(l), |&l| loops.loop_parent(l));
        !outer.contains(&l) && nest.any(|l| headers.contains(&loops.loop_header(l)))
    };
    let body = |l| {
        let blocks = func
            .layout
            .blocks()
            .filter(|&block| loops.is_in_loop(block, l));
        let insts = blocks.flat_map(|block| func.layout.block_insts(block));
        Body {
            func,
            header: loops.loop_header(l),
            insts: insts.collect(),
        }
    };
    loops.loops().filter(is_fast).map(body).collect()
}

/// Whether a line of disassembly multiplies general registers.
fn multiplies(line: &str) -> bool {
    let mut words = line.split_whitespace();
    let (name, operand) = (words.next().unwrap_or(""), words.next().unwrap_or(""));
    name.starts_with("imul")
        || ["mul", "mulw", "madd", "msub"].contains(&name) && !operand.starts_with('v')
}

fn assert_lean(words: &str) -> anyhow::Result<()> {
    let isa = target(Some(words))?;
    let (mut faults, mut seen) = (Vec::new(), 0);
    for (kernel, style) in kernels()
        .iter()
        .flat_map(|it| Style::ALL.map(|style| (it, style)))
    {
        let name = kernel.symbol(style);
        let mut func = kernel.clif(style, &*isa);
        let remarks = clif_loopopt::optimize(&mut func, &*isa, &Config::default());
        let headers = Vec::from_iter(remarks.iter().filter_map(|remark| match &remark.outcome {
            Outcome::Applied { block, levels, .. } if !levels.is_empty() => Some(*block),
            _ => None,
        }));
        let mut context = Context::for_function(func.clone());
        context.optimize(&*isa, &mut ControlPlane::default())?;
        context.flowgraph();
        context.compute_loop_analysis();
        let bodies = innermost(&context, &headers);
        seen += usize::from(!bodies.is_empty());
        let mut has_products = false;
        for body in &bodies {
            for (what, insts) in [
                ("index multiply", body.index_multiplies()),
                ("recomputed limit", body.recomputed_limits()),
                ("dead induction variable", body.dead_variables()),
            ] {
                let show = |&inst: &Inst| {
                    format!(
                        "{name}, {}: {what}: {}",
                        body.header,
                        body.func.dfg.display_inst(inst)
                    )
                };
                faults.extend(insts.first().map(show));
            }
            has_products |= body.insts.iter().any(|&inst| {
                use Opcode::*;
                matches!(body.opcode(inst), Imul | Umulhi | Smulhi | Urem | Srem)
            });
        }
        if !bodies.is_empty() && !has_products {
            let code = MachineCode::new(&Optimized { func, remarks }, &*isa)?.fast_loops()?;
            let found = code.lines().find(|line| multiplies(line));
            faults.extend(found.map(|line| format!("{name}: machine code: {line}")));
        }
    }
    assert!(faults.is_empty(), "{words}:\n{}", faults.join("\n"));
    assert!(seen > kernels().len(), "only {seen} have a fast loop");
    Ok(())
}

#[test]
fn x86_64() -> anyhow::Result<()> {
    assert_lean("x86_64 haswell")
}

#[test]
fn aarch64() -> anyhow::Result<()> {
    assert_lean("aarch64")
}

#[test]
fn riscv64() -> anyhow::Result<()> {
    assert_lean("riscv64")
}
