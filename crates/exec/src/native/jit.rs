//! Executable memory that is given back when it is dropped.

use anyhow::Result;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_jit::{ArenaMemoryProvider, JITBuilder, JITModule};
use cranelift_module::{FuncId, Module, default_libcall_names};

/// Loaded code.
pub struct Jit {
    module: Option<JITModule>,
    /// Where each function starts. They dangle once `self` is dropped.
    pub addresses: Vec<u64>,
}

impl Jit {
    /// Loads what `define` puts in a module, which is at most `room` bytes.
    pub fn load(
        host: OwnedTargetIsa,
        room: usize,
        define: impl FnOnce(&mut dyn Module) -> Result<Vec<FuncId>>,
    ) -> Result<Jit> {
        let mut builder = JITBuilder::with_isa(host, default_libcall_names());
        builder.symbols(super::libcalls::symbols());
        // One arena keeps colocated references in range. Code and data each start a page of it.
        let arena = ArenaMemoryProvider::new_with_size(2 * room + 4 * super::page_size())?;
        builder.memory_provider(Box::new(arena));
        let mut jit = Jit {
            module: None,
            addresses: Vec::new(),
        };
        let module = jit.module.insert(JITModule::new(builder));
        let ids = define(module)?;
        crate::catch_panic(|| module.finalize_definitions().map_err(anyhow::Error::from))??;
        jit.addresses = ids
            .iter()
            .map(|&id| module.get_finalized_function(id) as u64)
            .collect();
        Ok(jit)
    }
}

impl Drop for Jit {
    fn drop(&mut self) {
        if let Some(module) = self.module.take() {
            // SAFETY: whoever calls one of `addresses` keeps `self` alive until the call ends.
            unsafe { module.free_memory() }
        }
    }
}
