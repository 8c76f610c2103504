//! A [`Module`] that optimises the loops of each function before another module compiles it.
//!
//! ```
//! use clif_loopopt_module::LoopOptModule;
//! use cranelift_jit::{JITBuilder, JITModule};
//! use cranelift_module::default_libcall_names;
//!
//! let builder = JITBuilder::with_flags(&[("opt_level", "speed")], default_libcall_names())?;
//! let mut module = LoopOptModule::new(JITModule::new(builder));
//! // Declare and define as before. The inner module's own methods are still in reach:
//! module.finalize_definitions()?;
//! # anyhow::Ok(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod constants;

// Every type that an argument or a result holds, so that one dependency is enough.
pub use clif_loopopt::{
    Config, Effort, Embedder, Extent, Outcome, Reason, Remark, Shape, Transform, Transforms,
    UnknownName,
};

use constants::{Constants, Facts};
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{FuncRef, Function, GlobalValue, Signature};
use cranelift_codegen::isa::TargetIsa;
use cranelift_module::{
    DataDescription, DataId, FuncId, FuncOrDataId, Linkage, Module, ModuleDeclarations,
    ModuleError, ModuleReloc, ModuleResult,
};
use std::ops::{Deref, DerefMut};

/// The module `M`, with the loop pass in front of its compiler.
///
/// The pass may fold loads from the data objects that were defined through this wrapper, if
/// they are read-only, final and not thread-local. Once it has read an object, declaring that
/// object writable or preemptible fails with [`ModuleError::IncompatibleDeclaration`].
///
/// It dereferences to `M`. Calling a method of [`Module`] on `M` itself bypasses both the pass
/// and that check.
pub struct LoopOptModule<M, E = ()> {
    inner: M,
    config: Config,
    embedder: E,
    constants: Constants,
    remarks: Vec<Remark>,
}

impl<M: Module> LoopOptModule<M> {
    /// Wraps `inner`, with the default configuration.
    pub fn new(inner: M) -> Self {
        Self::with(inner, Config::default(), ())
    }
}

impl<M: Module, E: Embedder> LoopOptModule<M, E> {
    /// Wraps `inner`, with options and with facts of your own about every function.
    ///
    /// ```
    /// use clif_loopopt_module::{Config, Effort, Embedder, LoopOptModule};
    /// use cranelift_codegen::ir::{Function, Inst};
    /// use cranelift_jit::{JITBuilder, JITModule};
    ///
    /// /// This JIT has no fault handler, so a correct program never faults.
    /// struct NoFaults;
    ///
    /// impl Embedder for NoFaults {
    ///     fn never_faults(&self, _: &Function, _: Inst) -> bool {
    ///         true
    ///     }
    /// }
    ///
    /// let names = cranelift_module::default_libcall_names();
    /// let inner = JITModule::new(JITBuilder::with_flags(&[("opt_level", "speed")], names)?);
    /// let module = LoopOptModule::with(inner, Config::default().with_effort(Effort::Full), NoFaults);
    /// assert!(module.remarks().is_empty());
    /// # anyhow::Ok(())
    /// ```
    pub fn with(inner: M, config: Config, embedder: E) -> Self {
        LoopOptModule {
            inner,
            config,
            embedder,
            constants: Constants::default(),
            remarks: Vec::new(),
        }
    }

    /// What was done to the loops of the function that was defined last.
    pub fn remarks(&self) -> &[Remark] {
        &self.remarks
    }

    /// The inner module, for methods that consume it, such as `ObjectModule::finish`.
    pub fn into_inner(self) -> M {
        self.inner
    }
}

impl<M, E> Deref for LoopOptModule<M, E> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.inner
    }
}

impl<M, E> DerefMut for LoopOptModule<M, E> {
    fn deref_mut(&mut self) -> &mut M {
        &mut self.inner
    }
}

impl<M: Module, E: Embedder> Module for LoopOptModule<M, E> {
    fn define_function_with_control_plane(
        &mut self,
        func: FuncId,
        ctx: &mut Context,
        ctrl_plane: &mut ControlPlane,
    ) -> ModuleResult<()> {
        self.remarks.clear();
        let isa = self.inner.isa();
        // The pass takes valid input, and the errors should name what the caller wrote.
        ctx.verify_if(isa)?;
        let facts = Facts {
            constants: &self.constants,
            declarations: self.inner.declarations(),
            user: &self.embedder,
        };
        self.remarks = clif_loopopt::optimize_with(&mut ctx.func, isa, &self.config, &facts);
        // Analyses that the caller left in the context describe the function as it was.
        ctx.cfg.clear();
        ctx.domtree.clear();
        ctx.loop_analysis.clear();
        self.inner
            .define_function_with_control_plane(func, ctx, ctrl_plane)
    }

    fn define_function_bytes(
        &mut self,
        func: FuncId,
        alignment: u64,
        bytes: &[u8],
        relocs: &[ModuleReloc],
    ) -> ModuleResult<()> {
        self.remarks.clear();
        self.inner
            .define_function_bytes(func, alignment, bytes, relocs)
    }

    fn declare_data(
        &mut self,
        name: &str,
        linkage: Linkage,
        writable: bool,
        tls: bool,
    ) -> ModuleResult<DataId> {
        if (writable || linkage == Linkage::Preemptible)
            && let Some(FuncOrDataId::Data(id)) = self.inner.get_name(name)
            && self.constants.was_read(id)
        {
            return Err(ModuleError::IncompatibleDeclaration(name.to_owned()));
        }
        self.inner.declare_data(name, linkage, writable, tls)
    }

    fn define_data(&mut self, id: DataId, data: &DataDescription) -> ModuleResult<()> {
        self.inner.define_data(id, data)?;
        self.constants.record(self.inner.declarations(), id, data);
        Ok(())
    }

    fn isa(&self) -> &dyn TargetIsa {
        self.inner.isa()
    }

    fn declarations(&self) -> &ModuleDeclarations {
        self.inner.declarations()
    }

    fn get_name(&self, name: &str) -> Option<FuncOrDataId> {
        self.inner.get_name(name)
    }

    fn make_context(&self) -> Context {
        self.inner.make_context()
    }

    fn clear_context(&self, ctx: &mut Context) {
        self.inner.clear_context(ctx);
    }

    fn make_signature(&self) -> Signature {
        self.inner.make_signature()
    }

    fn clear_signature(&self, signature: &mut Signature) {
        self.inner.clear_signature(signature);
    }

    fn declare_function(
        &mut self,
        name: &str,
        linkage: Linkage,
        signature: &Signature,
    ) -> ModuleResult<FuncId> {
        self.inner.declare_function(name, linkage, signature)
    }

    fn declare_anonymous_function(&mut self, signature: &Signature) -> ModuleResult<FuncId> {
        self.inner.declare_anonymous_function(signature)
    }

    fn declare_anonymous_data(&mut self, writable: bool, tls: bool) -> ModuleResult<DataId> {
        self.inner.declare_anonymous_data(writable, tls)
    }

    fn declare_func_in_func(&mut self, id: FuncId, func: &mut Function) -> FuncRef {
        self.inner.declare_func_in_func(id, func)
    }

    fn declare_data_in_func(&self, id: DataId, func: &mut Function) -> GlobalValue {
        self.inner.declare_data_in_func(id, func)
    }

    fn declare_func_in_data(&self, id: FuncId, data: &mut DataDescription) -> FuncRef {
        self.inner.declare_func_in_data(id, data)
    }

    fn declare_data_in_data(&self, id: DataId, data: &mut DataDescription) -> GlobalValue {
        self.inner.declare_data_in_data(id, data)
    }
}

#[cfg(test)]
mod tests;
