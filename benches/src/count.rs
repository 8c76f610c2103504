//! Runs a kernel under qemu, checks that its contenders agree, and counts their instructions.

use crate::emit::clif::c_signature;
use crate::{Clang, Compiled, Contender, Input, Size, Style};
use anyhow::{Result, ensure};
use clif_loopopt::{Config, Remark};
use clif_loopopt_exec::{Job, Machine};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{ExtFuncData, ExternalName, Function, InstBuilder, UserFuncName};
use cranelift_codegen::isa::OwnedTargetIsa;

/// What one call executed on an emulated target.
pub struct Counts {
    /// What the pass said for that target.
    pub remarks: Vec<Remark>,
    /// From each contender's first instruction to its return. Stock comes first.
    pub instructions: Vec<(Contender, u64)>,
}

/// Counts one call of `input`'s kernel on aarch64 or riscv64. Fails if the results differ.
pub fn count(
    input: &Input,
    style: Style,
    isa: &OwnedTargetIsa,
    config: &Config,
    clang: Option<&Clang>,
) -> Result<Counts> {
    let kernel = input.kernel;
    let mut machine = Machine::emulated(isa.clone())?;
    let compiled = Compiled::new(kernel, style, &**isa, config)?;
    let named = |name, mut func: Function| {
        func.name = UserFuncName::testcase(name);
        func
    };
    let mut contenders = vec![Contender::Stock, Contender::Ours];
    let mut functions = vec![
        named("stock", compiled.input),
        named("ours", compiled.output),
    ];
    let mut calls: Vec<_> = (0..2).map(|nth| input.call(&machine, style, nth)).collect();

    if let Some(clang) = clang {
        let symbol = kernel.symbol(style);
        machine.link_object(
            &clang.for_target(kernel, style, &**isa)?.object(),
            &[symbol],
        )?;
        contenders.push(Contender::Clang);
        // Only CLIF can call a linked function. The last two calls show what that detour costs.
        functions.extend([symbol, "stock"].map(|callee| forwarder(&functions[0], callee)));
        let empty = Input::new(kernel, Size::Trips(0))?;
        calls.extend(
            [(input, 2), (&empty, 3), (&empty, 0)]
                .map(|(input, nth)| input.call(&machine, style, nth)),
        );
    }
    let mut counted = machine.count_instructions(&Job {
        functions,
        calls,
        ..Job::default()
    })?;
    if let [.., (_, clang), (_, forwarded), (_, direct)] = &mut counted[..] {
        *clang -= *forwarded - *direct;
    }

    let stock = &counted[0].0;
    let mut instructions = Vec::new();
    for (contender, (outcome, count)) in contenders.into_iter().zip(&counted) {
        ensure!(
            outcome.end == stock.end,
            "{contender} returns {}, and stock {}",
            outcome.end,
            stock.end
        );
        input.compare(contender, &outcome.memory[0], &stock.memory[0])?;
        instructions.push((contender, *count));
    }
    Ok(Counts {
        remarks: compiled.remarks,
        instructions,
    })
}

/// A function with the signature of `like` that hands its arguments to `callee`.
fn forwarder(like: &Function, callee: &str) -> Function {
    let name = UserFuncName::testcase(format!("to_{callee}"));
    let mut func = Function::with_name_signature(name, like.signature.clone());
    let signature = func.import_signature(c_signature(like.signature.clone()));
    let callee = func.import_function(ExtFuncData {
        name: ExternalName::testcase(callee),
        signature,
        colocated: false,
        patchable: false,
    });
    let entry = func.dfg.make_block();
    let params = like.signature.params.iter();
    let args: Vec<_> = params
        .map(|param| func.dfg.append_block_param(entry, param.value_type))
        .collect();
    let mut cursor = FuncCursor::new(&mut func);
    cursor.insert_block(entry);
    let call = cursor.ins().call(callee, &args);
    let result = cursor.func.dfg.first_result(call);
    cursor.ins().return_(&[result]);
    func
}
