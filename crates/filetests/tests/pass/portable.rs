//! Whatever took a function before the pass takes it afterwards: Cranelift's interpreter, and the
//! back ends whose code nothing here executes.

use crate::support::{TARGETS, corpus, filetests, isa, optimized};
use anyhow::{Context as _, Error};
use clif_loopopt_exec::catch_panic;
use clif_loopopt_filetests::{File, Pass};
use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use cranelift_interpreter::environment::FunctionStore;
use cranelift_interpreter::interpreter::{Interpreter, InterpreterState};
use cranelift_interpreter::step::ControlFlow;

fn compile(func: &Function, isa: &dyn TargetIsa) -> anyhow::Result<()> {
    clif_loopopt_exec::compile(&mut Context::for_function(func.clone()), isa)
}

/// Whether each `run` line of `text` whose number is `wanted` holds in the interpreter, as `clif-util`
/// would call it.
fn interpret(text: &str, wanted: impl Fn(usize) -> bool) -> Vec<anyhow::Result<()>> {
    let parsed = cranelift_reader::parse_test(text, Default::default()).unwrap();
    let mut store = FunctionStore::default();
    for (func, _) in &parsed.functions {
        store.add(func.name.to_string(), func);
    }
    let mut verdicts = Vec::new();
    for (func, details) in &parsed.functions {
        let call = |_: &str, args: &[_]| {
            let state = InterpreterState::default().with_function_store(store.clone());
            match Interpreter::new(state).call_by_name(&func.name.to_string(), args) {
                Ok(ControlFlow::Return(values)) => Ok(values.to_vec()),
                other => Err(format!("{other:?}")),
            }
        };
        let comments = details.comments.iter().map(|comment| comment.text);
        for text in comments.filter(|text| text.starts_with("; run:")) {
            if !wanted(verdicts.len()) {
                verdicts.push(Ok(()));
                continue;
            }
            let command = cranelift_reader::parse_run_command(text, &func.signature);
            let verdict = catch_panic(|| command.unwrap().unwrap().run(call).map_err(Error::msg));
            verdicts.push(verdict.flatten().context(text.to_owned()));
        }
    }
    verdicts
}

/// A file that does not say `test interpret` gets the line, and on the first target keeps the calls
/// that held before.
#[test]
fn a_rewritten_interpreter_test_runs_in_the_interpreter_and_still_compiles() {
    let mut calls = 0;
    for (path, text) in filetests().filter(|(_, text)| text.contains("; run:")) {
        let (has_line, lines) = (
            text.contains("test interpret"),
            interpret(&text, |_| false).len(),
        );
        let file = File::parse("input", &format!("test interpret\n{text}")).unwrap();
        for &target in &TARGETS[..if has_line { TARGETS.len() } else { 1 }] {
            let title = format!("{} for {target}", path.display());
            let isa = file.isa(Some(target), &[]).unwrap();
            let functions = Pass::default().run(&file, &*isa).unwrap();
            let output = file.rewritten(&functions, &*isa).unwrap();
            let after = interpret(&output, |_| true);
            assert_eq!(lines, after.len(), "{title}");
            // The original is slow to interpret, and matters only as an excuse.
            let before = interpret(&text, |line| !has_line && after[line].is_err());
            for (_, after) in (before.iter().zip(after)).filter(|it| it.0.is_ok()) {
                after.unwrap_or_else(|error| panic!("{title}: {error:#}"));
                calls += 1;
            }
            let respelled = cranelift_reader::parse_functions(&output).unwrap();
            for (func, optimized) in respelled.iter().zip(&functions) {
                if let Err(error) = compile(func, &*isa) {
                    assert!(
                        compile(&optimized.func, &*isa).is_err(),
                        "{title}: {error:#}"
                    );
                }
            }
        }
    }
    assert!(calls > 0);
}

#[test]
fn only_an_interpreter_test_loses_the_conversion_of_x86() {
    let text = include_str!("../../../../filetests/vector/conversions.clif");
    let file = File::parse("input", &text.replace("test interpret", "")).unwrap();
    let isa = isa("x86_64 haswell");
    let functions = Pass::default().run(&file, &*isa).unwrap();
    let output = file.rewritten(&functions, &*isa).unwrap();
    assert!(output.contains("x86_cvtt2dq"));
}

#[test]
fn what_compiles_for_pulley_or_s390x_still_does() {
    let functions = corpus();
    for target in ["pulley32", "pulley64", "pulley64be", "s390x"] {
        let isa = isa(target);
        let is_valid = |func: &&Function| cranelift_codegen::verify_function(func, &*isa).is_ok();
        let mut changed = 0;
        for func in functions.iter().filter(is_valid) {
            let (output, _) = optimized(func, &*isa, &());
            if output == *func {
                continue;
            }
            match compile(&output, &*isa) {
                Ok(()) => changed += 1,
                Err(error) => assert!(compile(func, &*isa).is_err(), "{error:#}\n{func}"),
            }
        }
        assert!(changed > 0, "{target}");
    }
}
