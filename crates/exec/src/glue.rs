//! The generated code between the harness and the function under test.
//!
//! Arguments and results travel in an array of 16-byte slots, the first of each in slot 0.

use crate::code::Code;
use anyhow::{Result, ensure};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{AbiParam, Function, InstBuilder, MemFlagsData, Signature};
use cranelift_codegen::isa::TargetIsa;
use cranelift_module::{DataId, FuncId, Linkage, Module};

const SLOT: usize = 16;

/// `guard(frame, trampoline, callee, slots)` makes one call, which a signal handler can abandon
/// with `_longjmp(frame + 64)` while the word at `frame` is 1.
///
/// Rust cannot call a function that returns twice, so this is CLIF. No value is live on the second
/// return. A call that ends normally takes that way out too, which restores a pinned register.
///
/// During the call, 64 KiB of `ss0` are inaccessible. They lie between the callee's frame and ours,
/// so a loop that runs off the end of a stack slot faults before it reaches anything that we need.
const GUARD: &str = "
function %guard(i64, i64, i64, i64) system_v {
    ss0 = explicit_slot 0x2_0000
    sig0 = (i64, i64) system_v
    fn0 = %_setjmp(i64) -> i32 system_v
    fn1 = %_longjmp(i64, i32) system_v
    fn2 = %fence(i64, i32) system_v
block0(v0: i64, v1: i64, v2: i64, v3: i64):
    v4 = iconst.i64 64
    v5 = iadd v0, v4
    v6 = call fn0(v5)
    brif v6, block2, block1
block1:
    v10 = stack_addr.i64 ss0
    v11 = iconst.i32 0                      ; PROT_NONE
    call fn2(v10, v11)
    v7 = iconst.i64 1
    store notrap v7, v0
    call_indirect sig0, v1(v2, v3)
    v8 = iconst.i64 0
    store notrap v8, v0
    v9 = iconst.i32 1
    call fn1(v5, v9)
    return
block2:
    v12 = stack_addr.i64 ss0
    v13 = iconst.i32 3                      ; PROT_READ | PROT_WRITE
    call fn2(v12, v13)
    return
}

; (slot, access): sets the access to the first aligned 64 KiB after the slot's start.
function %fence(i64, i32) system_v {
    fn0 = %mprotect(i64, i64, i32) -> i32 system_v
block0(v0: i64, v1: i32):
    v2 = iconst.i64 0x1_0000
    v3 = iadd v0, v2
    v4 = ineg v2
    v5 = band v3, v4
    v6 = call fn0(v5, v2, v1)
    return
}";

/// Defines `%guard`, whose id it returns, and the functions in the text `more`.
///
/// They refer by name to each other, to `data` and to libc. Only `%main` is exported.
pub fn define_support(
    module: &mut dyn Module,
    more: &str,
    data: &[(&str, DataId)],
) -> Result<FuncId> {
    let mut compiled = Vec::new();
    for func in cranelift_reader::parse_functions(&[GUARD, more].concat())? {
        let name = func.name.to_string();
        let linkage = if name == "%main" {
            Linkage::Export
        } else {
            Linkage::Local
        };
        let id = declare(module, &name, linkage)?;
        compiled.push((id, Code::compile(func, module.isa())?));
    }
    for (id, code) in &compiled {
        code.define(module, *id, |module, name| {
            match data.iter().find(|data| data.0 == name) {
                Some(&(_, id)) => Ok(id.into()),
                None => Ok(declare(module, name, Linkage::Import)?.into()),
            }
        })?;
    }
    Ok(compiled[0].0)
}

/// Declares the function that CLIF calls `%name`. An import of a declared name is that function.
pub fn declare(module: &mut dyn Module, name: &str, linkage: Linkage) -> Result<FuncId> {
    // The module is given compiled code, so it has no use for real signatures.
    let signature = module.make_signature();
    Ok(module.declare_function(name.trim_start_matches('%'), linkage, &signature)?)
}

/// Compiles `trampoline(callee, slots)`, which calls a function of this `signature`.
pub fn trampoline(signature: &Signature, isa: &dyn TargetIsa) -> Result<Code> {
    let mut func = Function::new();
    func.signature = Signature::new(isa.default_call_conv());
    func.signature.params = vec![AbiParam::new(I64); 2];
    let block = func.dfg.make_block();
    func.layout.append_block(block);
    let [callee, slots] = [(); 2].map(|()| func.dfg.append_block_param(block, I64));
    let callee_signature = func.import_signature(signature.clone());

    let mut cursor = FuncCursor::new(&mut func).at_bottom(block);
    let flags = MemFlagsData::new().with_notrap();
    let offsets = || (0..).step_by(SLOT);
    let args: Vec<_> = (signature.params.iter().zip(offsets()))
        .map(|(param, offset)| cursor.ins().load(param.value_type, flags, slots, offset))
        .collect();
    let call = cursor.ins().call_indirect(callee_signature, callee, &args);
    let results = cursor.func.dfg.inst_results(call).to_vec();
    for (result, offset) in results.into_iter().zip(offsets()) {
        cursor.ins().store(flags, result, slots, offset);
    }
    cursor.ins().return_(&[]);
    Code::compile(func, isa)
}

/// The slots that pass `args`, with room for the results.
pub fn pack(signature: &Signature, args: &[DataValue]) -> Result<Vec<u8>> {
    for param in signature.params.iter().chain(&signature.returns) {
        let ty = param.value_type;
        let fits = !ty.is_dynamic_vector() && ty.bytes() as usize <= SLOT;
        ensure!(fits, "a value of type {ty} cannot be passed in or out");
    }
    let wanted = signature.params.len();
    ensure!(
        args.len() == wanted,
        "{} arguments for {wanted} parameters",
        args.len()
    );
    let mut slots = vec![0; SLOT * wanted.max(signature.returns.len())];
    for ((arg, param), slot) in args
        .iter()
        .zip(&signature.params)
        .zip(slots.chunks_mut(SLOT))
    {
        let ty = param.value_type;
        // A vector `DataValue` has a size but no lane type.
        let fits = arg.ty() == ty || (ty.is_vector() && arg.ty().bytes() == ty.bytes());
        ensure!(
            fits,
            "an argument of type {} for a parameter of type {ty}",
            arg.ty()
        );
        arg.write_to_slice_ne(slot);
    }
    Ok(slots)
}

/// The results that a call left in `slots`.
pub fn unpack(signature: &Signature, slots: &[u8]) -> Vec<DataValue> {
    (signature.returns.iter().zip(slots.chunks(SLOT)))
        .map(|(result, slot)| DataValue::read_from_slice_ne(slot, result.value_type))
        .collect()
}
