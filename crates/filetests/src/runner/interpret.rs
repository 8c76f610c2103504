//! `test interpret`: makes a file's calls in Cranelift's interpreter.

use super::{Verdict, isa_of, verdict};
use crate::execute::calls;
use crate::file::{Target, any_target};
use crate::interpretable::interpretable;
use crate::{File, Pass, Unit};
use anyhow::{Context, Result, anyhow, bail};
use clif_loopopt_exec::{End, in_child};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{Endianness, Function, LibCall, SourceLoc};
use cranelift_interpreter::environment::FunctionStore;
use cranelift_interpreter::interpreter::{Interpreter, InterpreterState, LibCallValues};
use cranelift_interpreter::step::{ControlFlow, CraneliftTrap};

/// The instructions that one call may take.
const FUEL: u64 = 100_000_000;

/// Interprets what the pass makes of `file` for each of `targets`, or for the host.
pub fn test(file: &File, targets: &[&Target], pass: &Pass) -> Result<Verdict> {
    let mut isas: Vec<_> = targets
        .iter()
        .map(|target| isa_of(target, &[]))
        .collect::<Result<_>>()?;
    // The interpreter's memory is like the host's, and the pass may rely on the target's.
    isas.retain(|isa| isa.pointer_bits() == 64 && isa.endianness() == Endianness::Little);
    if isas.is_empty() {
        isas.push(file.isa(None, &[])?);
    }
    let mut versions = Vec::new();
    for isa in &isas {
        let optimize = |unit: &Unit| {
            let optimized = pass.run_on(file, unit, &**isa, any_target(&unit.func, &**isa))?;
            Ok(interpretable(&optimized.func))
        };
        let functions: Vec<_> = file.units.iter().map(optimize).collect::<Result<_>>()?;
        if !versions.contains(&functions) {
            versions.push(functions);
        }
    }
    let mut last = Verdict::Passed(Vec::new());
    for functions in versions {
        last = match interpret_apart(file, &functions) {
            Ok(failed @ Verdict::Failed(_)) => return Ok(failed),
            Ok(_) if matches!(last, Verdict::Skipped(_)) => last,
            Ok(verdict) => verdict,
            Err(cause) if cause.to_string().starts_with("not implemented") => Verdict::Skipped(
                "Cranelift's interpreter lacks an instruction or a symbol".to_owned(),
            ),
            Err(cause) => bail!("{}: Cranelift's interpreter gave up: {cause}", file.name()),
        };
    }
    Ok(last)
}

/// [`interpret_file`] in a child process. The interpreter recurses with each call and allocates each
/// stack slot, so a function can make it overflow our stack or exhaust memory.
fn interpret_apart(file: &File, functions: &[Function]) -> Result<Verdict> {
    let blame = "calls probably nest too deeply, or stack slots are too large";
    let bytes = in_child(blame, || {
        Ok(Vec::from(match interpret_file(file, functions) {
            Verdict::Passed(printed) => format!("P{}", printed.join("\n")),
            Verdict::Skipped(reason) => format!("S{reason}"),
            Verdict::Failed(cause) => format!("F{cause}"),
        }))
    })?;
    Ok(match String::from_utf8(bytes)?.split_at(1) {
        ("P", printed) => Verdict::Passed(printed.lines().map(str::to_owned).collect()),
        ("S", reason) => Verdict::Skipped(reason.to_owned()),
        (_, cause) => Verdict::Failed(cause.to_owned()),
    })
}

fn interpret_file(file: &File, functions: &[Function]) -> Verdict {
    let mut store = FunctionStore::default();
    for (index, func) in functions.iter().enumerate() {
        // Names can repeat, so calls from comments go by number.
        store.add(index.to_string(), func);
        if store.index_of(&func.name.to_string()).is_none() {
            store.add(func.name.to_string(), func);
        }
    }
    let answers = calls(file).map(|(index, call)| {
        let end = interpret(&store, index, &call.args);
        end.and_then(|end| call.judge(&end, false))
            .with_context(|| file.at(call.line))
    });
    verdict(answers.collect())
}

fn interpret(store: &FunctionStore, function: usize, args: &[DataValue]) -> Result<End> {
    let state = InterpreterState::default()
        .with_function_store(store.clone())
        .with_libcall_handler(libcall);
    match Interpreter::new(state)
        .with_fuel(Some(FUEL))
        .call_by_name(&function.to_string(), args)
    {
        Ok(ControlFlow::Return(values)) => Ok(End::Returned(values.to_vec())),
        Ok(ControlFlow::Trap(CraneliftTrap::User(code))) => Ok(End::Trapped {
            code,
            srcloc: SourceLoc::default(),
        }),
        Ok(other) => bail!("the interpreter stopped with {other:?}"),
        Err(cause) => Err(anyhow!(cause)),
    }
}

fn libcall(call: LibCall, args: LibCallValues) -> Result<LibCallValues, CraneliftTrap> {
    let result = match (call, &args[..]) {
        (LibCall::CeilF32, [DataValue::F32(x)]) => DataValue::F32(x.ceil()),
        (LibCall::CeilF64, [DataValue::F64(x)]) => DataValue::F64(x.ceil()),
        (LibCall::FloorF32, [DataValue::F32(x)]) => DataValue::F32(x.floor()),
        (LibCall::FloorF64, [DataValue::F64(x)]) => DataValue::F64(x.floor()),
        (LibCall::TruncF32, [DataValue::F32(x)]) => DataValue::F32(x.trunc()),
        (LibCall::TruncF64, [DataValue::F64(x)]) => DataValue::F64(x.trunc()),
        _ => return Err(CraneliftTrap::BadSignature),
    };
    Ok([result].into())
}
