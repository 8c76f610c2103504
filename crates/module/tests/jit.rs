//! Functions defined through the wrapper, run as native code.

use clif_loopopt_module::LoopOptModule;
use cranelift_codegen::{CodegenError, Context};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{
    DataDescription, DataId, FuncId, Linkage, Module, ModuleError, default_libcall_names,
};

/// The sum of `x * table[i]` over the four bytes of data object 0.
const WEIGH: &str = "
function u0:0(i64) -> i64 {
    gv0 = symbol colocated u1:0
block0(v0: i64):
    v1 = symbol_value.i64 gv0
    v2 = iconst.i64 0
    jump block1(v2, v2)
block1(v3: i64, v4: i64):
    v5 = iadd v1, v3
    v6 = uload8.i64 notrap v5
    v7 = imul v6, v0
    v8 = iadd v4, v7
    v9 = iconst.i64 1
    v10 = iadd v3, v9
    v11 = iconst.i64 4
    v12 = icmp ult v10, v11
    brif v12, block1(v10, v8), block2
block2:
    return v8
}";

struct Jit {
    module: LoopOptModule<JITModule>,
    table: DataId,
    func: FuncId,
    ctx: Context,
}

impl Jit {
    fn new(writable: bool, text: &str) -> Self {
        let flags = [("opt_level", "speed")];
        let builder = JITBuilder::with_flags(&flags, default_libcall_names()).unwrap();
        let mut module = LoopOptModule::new(JITModule::new(builder));
        let table = module.declare_data("table", Linkage::Local, writable, false);
        let mut func = cranelift_reader::parse_functions(text).unwrap().remove(0);
        func.signature.call_conv = module.isa().default_call_conv();
        Jit {
            table: table.unwrap(),
            func: module.declare_anonymous_function(&func.signature).unwrap(),
            ctx: Context::for_function(func),
            module,
        }
    }

    fn define_table(&mut self) {
        let mut data = DataDescription::new();
        data.define([1, 2, 3, 4].into());
        self.module.define_data(self.table, &data).unwrap();
    }

    fn define_function(&mut self) {
        let result = self.module.define_function(self.func, &mut self.ctx);
        result.unwrap();
    }

    fn call(&mut self, x: i64) -> i64 {
        self.module.finalize_definitions().unwrap();
        let code = self.module.get_finalized_function(self.func);
        // SAFETY: the function has this signature, and reads only its table.
        unsafe { std::mem::transmute::<*const u8, extern "C" fn(i64) -> i64>(code)(x) }
    }
}

#[test]
fn a_constant_table_is_folded_and_stays_constant() {
    let mut jit = Jit::new(false, WEIGH);
    jit.define_table();
    jit.define_function();
    let func = &jit.ctx.func;
    let mut insts = func
        .layout
        .blocks()
        .flat_map(|b| func.layout.block_insts(b));
    assert!(
        !insts.any(|inst| func.dfg.insts[inst].opcode().can_load()),
        "{func}"
    );
    let writable = jit
        .module
        .declare_data("table", Linkage::Local, true, false);
    assert!(matches!(
        writable,
        Err(ModuleError::IncompatibleDeclaration(_))
    ));
    assert_eq!(jit.call(7), 70);
}

#[test]
fn a_table_may_follow_its_function() {
    let mut jit = Jit::new(false, WEIGH);
    jit.define_function();
    jit.define_table();
    assert_eq!(jit.call(7), 70);
}

#[test]
fn a_writable_table_is_read_at_run_time() {
    let mut jit = Jit::new(true, WEIGH);
    jit.define_table();
    jit.define_function();
    assert_eq!(jit.call(7), 70);
    let (bytes, _) = jit.module.get_finalized_data(jit.table);
    // SAFETY: the object is writable and four bytes long, and no code is running.
    unsafe { bytes.cast_mut().write(11) };
    assert_eq!(jit.call(7), 140);
}

#[test]
fn the_context_may_hold_analyses() {
    let mut jit = Jit::new(false, WEIGH);
    jit.define_table();
    jit.ctx.flowgraph();
    jit.define_function();
    assert_eq!(jit.call(7), 70);
}

#[test]
fn an_invalid_function_is_the_verifiers_error() {
    let mut jit = Jit::new(false, &WEIGH.replace("block1(v10, v8)", "block1(v10)"));
    let result = jit.module.define_function(jit.func, &mut jit.ctx);
    assert!(matches!(
        result,
        Err(ModuleError::Compilation(CodegenError::Verifier(_)))
    ));
}
