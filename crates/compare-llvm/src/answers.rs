//! Which questions about a function each analysis answers.

use std::collections::BTreeSet;

use clif_scev::{Kind, LoopForest, Scev};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function, Opcode, Value};

/// What can be asked of a loop or of a value in one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    /// The exact number of back edges, with no assumption.
    ExactCount,
    /// The same, with or without assumptions (LLVM's predicates).
    GuardedCount,
    /// A value in terms of the iteration number and invariants alone.
    ClosedForm,
    /// A value on the last iteration, in terms of invariants alone.
    ExitValue,
}

/// A question, and the header or value that it is about.
pub type Answers = BTreeSet<(Question, String)>;

/// The questions that `func` raises, those that `clif-scev` answers, and the header of each loop
/// with the values directly in it.
pub struct Ours {
    pub asked: Answers,
    pub answered: Answers,
    pub loops: Vec<(String, Vec<String>)>,
}

/// Leaves out the values that `output`, from LLVM, does not list: it deletes the parameters that
/// never change, and that must not count against it.
pub fn ours(func: &Function, output: &str) -> Ours {
    let cfg = ControlFlowGraph::with_function(func);
    let domtree = DominatorTree::with_function(func, &cfg);
    let loops = LoopForest::new(func, &cfg, &domtree);
    let mut scev = Scev::new(func, &cfg, &domtree, &loops);
    let mut ours = Ours {
        asked: Answers::new(),
        answered: Answers::new(),
        loops: Vec::new(),
    };
    let opcode = |inst| func.dfg.insts[inst].opcode();
    for l in loops.loops() {
        let mut record = |question, subject: &str, answered| {
            ours.asked.insert((question, subject.into()));
            if answered {
                ours.answered.insert((question, subject.into()));
            }
        };
        // LLVM sees a `trapnz` as an exit, and a division as none.
        let checks = scev
            .exits(l)
            .iter()
            .any(|exit| opcode(exit.inst) == Opcode::Trapnz);
        let count = if checks {
            scev.backedges_with_traps(l)
        } else {
            scev.backedges(l)
        };
        let header = loops.header(l).to_string();
        record(Question::GuardedCount, &header, count.is_ok());
        record(
            Question::ExactCount,
            &header,
            count.is_ok_and(|count| count.assumptions.is_empty()),
        );
        let mut names = Vec::new();
        for &block in loops
            .blocks(l)
            .iter()
            .filter(|&&block| loops.innermost(block) == Some(l))
        {
            for value in numbers(func, block) {
                let name = value.to_string();
                if !output.contains(&format!("%{name} = ")) {
                    continue;
                }
                let is_closed = scev.closed_form(value).is_some_and(|e| {
                    scev.exprs.all(e, &mut |part| match scev.exprs.kind(part) {
                        Kind::Iteration(m) if m == l => true,
                        Kind::Iteration(_) | Kind::Value(_) => scev.is_invariant(part, l),
                        _ => true,
                    })
                });
                record(Question::ClosedForm, &name, is_closed);
                record(
                    Question::ExitValue,
                    &name,
                    scev.exit_value(l, value).is_some(),
                );
                names.push(name);
            }
        }
        ours.loops.push((header, names));
    }
    ours
}

/// The values of `block`, without constants and conditions.
fn numbers(func: &Function, block: Block) -> Vec<Value> {
    let dfg = &func.dfg;
    let is_number = |&inst: &_| match dfg.insts[inst].opcode() {
        Opcode::Iconst | Opcode::Icmp => false,
        Opcode::Band | Opcode::Bor => {
            let is_test = |&arg: &_| {
                dfg.value_def(arg)
                    .inst()
                    .is_some_and(|def| dfg.insts[def].opcode() == Opcode::Icmp)
            };
            !dfg.inst_args(inst).iter().all(is_test)
        }
        _ => true,
    };
    let results = func
        .layout
        .block_insts(block)
        .filter(is_number)
        .flat_map(|inst| dfg.inst_results(inst));
    dfg.block_params(block)
        .iter()
        .chain(results)
        .copied()
        .collect()
}

/// Reads the output of LLVM's `print<scalar-evolution>`.
pub fn llvm(output: &str, loops: &[(String, Vec<String>)]) -> Answers {
    let mut answers = Answers::new();
    let lines: Vec<&str> = output.lines().map(str::trim).collect();
    for (header, values) in loops {
        let prefix = format!("Loop %{header}: ");
        for line in lines.iter().filter_map(|line| line.strip_prefix(&prefix)) {
            let line = line.trim_start_matches("<multiple exits> ");
            let exact = line.starts_with("backedge-taken count is");
            if exact {
                answers.insert((Question::ExactCount, header.clone()));
            }
            if exact || line.starts_with("Predicated backedge-taken count is") {
                answers.insert((Question::GuardedCount, header.clone()));
            }
        }
        for value in values {
            let definition = format!("%{value} = ");
            let Some(&[_, line]) = lines
                .windows(2)
                .find(|pair| pair[0].starts_with(&definition))
            else {
                continue;
            };
            if ["Computable", "Invariant"]
                .iter()
                .any(|kind| line.contains(&format!("%{header}: {kind}")))
            {
                answers.insert((Question::ClosedForm, value.clone()));
            }
            if line.contains("Exits: ") && !line.contains("Exits: <<Unknown>>") {
                answers.insert((Question::ExitValue, value.clone()));
            }
        }
    }
    answers
}
