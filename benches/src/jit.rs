//! Loads machine code into this process and calls it. Nothing that is loaded is ever unloaded.

use crate::compile::machine_code;
use crate::emit::clif::{c_signature, signature};
use crate::language::program::Program;
use crate::layout::{Arg, CACHE_LINE};
use anyhow::Result;
use cranelift_codegen::CompiledCode;
use cranelift_codegen::ir::{AbiParam, Function, InstBuilder, MemFlagsData, Signature, types};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use std::path::Path;

/// The address of a function.
#[derive(Clone, Copy)]
pub struct Entry(*const u8);

/// Copies `code` to each of these offsets from the start of a cache line.
pub fn place<const N: usize>(
    isa: &OwnedTargetIsa,
    code: &CompiledCode,
    offsets: [usize; N],
) -> Result<Vec<Entry>> {
    let mut module = JITModule::new(JITBuilder::with_isa(isa.clone(), default_libcall_names()));
    let mut copies = Vec::new();
    for offset in offsets {
        // Vector constants lie in the code, and have to stay aligned.
        let offset = offset.next_multiple_of(code.buffer.alignment as usize);
        let padded = [&vec![0; offset], code.code_buffer()].concat();
        let id = module.declare_anonymous_function(&module.make_signature())?;
        module.define_function_bytes(id, CACHE_LINE as u64, &padded, &[])?;
        copies.push((id, offset));
    }
    module.finalize_definitions()?;
    let entry = |(id, offset)| Entry(module.get_finalized_function(id).wrapping_add(offset));
    Ok(copies.into_iter().map(entry).collect())
}

/// The function `symbol` of a library that clang made from a kernel.
pub fn load(library: &Path, symbol: &str) -> Result<Entry> {
    // SAFETY: such a library has no initialisers, and the symbol is only read as an address.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(library)?));
        Ok(Entry(*library.get::<*const u8>(symbol.as_bytes())?))
    }
}

/// Calls functions with one program's signature, from a loop in machine code. So every contender
/// pays the same for a call, however this crate was compiled.
pub struct Caller(Entry);

impl Caller {
    pub fn new(program: &Program, isa: &OwnedTargetIsa) -> Result<Caller> {
        let (code, _) = machine_code(
            &call_loop(c_signature(signature(program, &**isa)), isa),
            &**isa,
        )?;
        Ok(Caller(place(isa, &code, [0])?[0]))
    }

    /// Prepares `times` calls of `callee`, at least one. The closure makes them, and returns the
    /// last result.
    ///
    /// `callee` must be a host build of this caller's program, and `args` and `memory` must come
    /// from one layout of its kernel.
    pub fn call(
        &self,
        callee: Entry,
        args: &[Arg],
        memory: &mut [u8],
        times: u64,
    ) -> impl FnOnce() -> u64 {
        let base = memory.as_mut_ptr();
        let slot = |arg: &Arg| match *arg {
            Arg::Bits(bits) => bits,
            Arg::Address(offset) => base.wrapping_add(offset) as u64,
        };
        let slots: Vec<u64> = args.iter().map(slot).collect();
        // SAFETY: `call_loop` has this signature and reads one slot for each parameter. A kernel
        // touches only its arrays, as its checked style shows, and those lie in `memory`, which
        // stays borrowed. That the compilers keep this true is what the benchmark relies on.
        move || unsafe {
            let call_loop: extern "C" fn(*const u8, *const u64, u64) -> u64 =
                std::mem::transmute(self.0.0);
            call_loop(callee.0, slots.as_ptr(), times.max(1))
        }
    }
}

/// `fn(callee, slots, times) -> u64`.
fn call_loop(callee_signature: Signature, isa: &OwnedTargetIsa) -> Function {
    let mut func = Function::new();
    func.signature = Signature::new(isa.default_call_conv());
    func.signature.params = vec![AbiParam::new(types::I64); 3];
    func.signature.returns = vec![AbiParam::new(types::I64)];
    let mut context = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut func, &mut context);
    let [entry, again, done] = [(); 3].map(|()| b.create_block());

    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    let [callee, slots, times] = [0, 1, 2].map(|nth| b.block_params(entry)[nth]);
    b.ins().jump(again, &[times.into()]);

    let left = b.append_block_param(again, types::I64);
    b.switch_to_block(again);
    let params = callee_signature.params.iter().zip((0..).step_by(8));
    let args: Vec<_> = params
        .map(|(param, offset)| {
            b.ins()
                .load(param.value_type, MemFlagsData::trusted(), slots, offset)
        })
        .collect();
    let callee_signature = b.import_signature(callee_signature);
    let call = b.ins().call_indirect(callee_signature, callee, &args);
    let result = b.inst_results(call)[0];
    let left = b.ins().iadd_imm_s(left, -1);
    b.ins().brif(left, again, &[left.into()], done, &[]);

    b.switch_to_block(done);
    b.ins().return_(&[result]);
    b.seal_all_blocks();
    b.finalize(isa.frontend_config());
    func
}
