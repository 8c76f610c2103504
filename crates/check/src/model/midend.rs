//! Cranelift's own mid-end, which says what it may make of a function's flags.
//!
//! Values and the instructions that stay in the skeleton keep their numbers.

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Function;
use cranelift_codegen::settings::{self, Configurable, Flags};
use std::sync::LazyLock;

const VERIFIED: &str = "only the verifier fails, and it is off";

static FLAGS: LazyLock<Flags> = LazyLock::new(|| {
    let mut flags = settings::builder();
    (flags.set("enable_verifier", "false")).expect("Cranelift has this setting");
    Flags::new(flags)
});

/// `func` as it goes to the back end at `opt_level=speed`.
pub fn optimize(func: &Function) -> Function {
    let mut context = without_constant_phis(func);
    context.func.dfg.resolve_all_aliases();
    (context.egraph_pass(&*FLAGS, &mut ControlPlane::default())).expect(VERIFIED);
    context.func
}

/// `func`, in which each constant block parameter has become an alias.
pub fn without_constant_phis(func: &Function) -> Context {
    let mut context = Context::for_function(func.clone());
    context.flowgraph();
    context.eliminate_unreachable_code(&*FLAGS).expect(VERIFIED);
    context.remove_constant_phis(&*FLAGS).expect(VERIFIED);
    context
}
