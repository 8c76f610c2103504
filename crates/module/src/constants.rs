//! Which bytes of a module's data the pass may fold.

use clif_loopopt::{Embedder, Extent};
use cranelift_codegen::ir::{
    Block, ExternalName, Function, GlobalValue, GlobalValueData, Inst, Value,
};
use cranelift_module::{DataDescription, DataId, Init, ModuleDeclarations};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

/// The namespace of data objects in a function's user names.
const DATA_NAMESPACE: u32 = 1;

/// The most bytes that one relocation overwrites: a pointer.
const RELOCATION_SIZE: usize = 8;

/// A zero-filled object can be larger than our address space, so only its start is kept.
const MAX_ZEROS: usize = 1 << 16;

/// Copies of the read-only objects, since `Module` gives no bytes back.
#[derive(Default)]
pub(crate) struct Constants(HashMap<DataId, Object>);

struct Object {
    bytes: Box<[u8]>,
    /// Where each relocation starts, in ascending order.
    relocations: Vec<usize>,
    /// Whether the pass has seen the bytes. Atomic so that the wrapper is as `Sync` as its module.
    read: AtomicBool,
}

fn is_constant(declarations: &ModuleDeclarations, id: DataId) -> bool {
    let declaration = declarations.get_data_decl(id);
    declaration.linkage.is_final() && !declaration.writable && !declaration.tls
}

impl Constants {
    pub(crate) fn record(
        &mut self,
        declarations: &ModuleDeclarations,
        id: DataId,
        data: &DataDescription,
    ) {
        let bytes = match &data.init {
            _ if !is_constant(declarations, id) => return,
            Init::Uninitialized => return,
            Init::Zeros { size } => vec![0; MAX_ZEROS.min(*size)].into(),
            Init::Bytes { contents } => contents.clone(),
        };
        let to_functions = data.function_relocs.iter().map(|&(at, _)| at as usize);
        let to_data = data.data_relocs.iter().map(|&(at, ..)| at as usize);
        let mut relocations: Vec<_> = to_functions.chain(to_data).collect();
        relocations.sort_unstable();
        let object = Object {
            bytes,
            relocations,
            read: AtomicBool::new(false),
        };
        self.0.insert(id, object);
    }

    pub(crate) fn was_read(&self, id: DataId) -> bool {
        let object = self.0.get(&id);
        object.is_some_and(|object| object.read.load(Ordering::Relaxed))
    }
}

impl Object {
    /// The bytes from `start` up to the next relocation, unless there are none.
    fn plain_bytes(&self, start: usize) -> Option<&[u8]> {
        let ends_before = |&at: &usize| at + RELOCATION_SIZE <= start;
        let next = self.relocations.partition_point(ends_before);
        let end = self.relocations.get(next).copied().unwrap_or(usize::MAX);
        let bytes = self.bytes.get(start..end.min(self.bytes.len()))?;
        (!bytes.is_empty()).then_some(bytes)
    }
}

/// The module's constants, on top of what the user's embedder knows.
pub(crate) struct Facts<'a> {
    pub(crate) constants: &'a Constants,
    pub(crate) declarations: &'a ModuleDeclarations,
    pub(crate) user: &'a dyn Embedder,
}

impl Facts<'_> {
    fn module_data(&self, func: &Function, symbol: GlobalValue) -> Option<&[u8]> {
        let GlobalValueData::Symbol {
            name: ExternalName::User(name),
            offset,
            tls: false,
            ..
        } = func.global_values[symbol]
        else {
            return None;
        };
        let name = func.params.user_named_funcs().get(name)?;
        if name.namespace != DATA_NAMESPACE {
            return None;
        }
        let id = DataId::from_u32(name.index);
        let object = self.constants.0.get(&id)?;
        // A declaration since the definition may have changed that.
        if !is_constant(self.declarations, id) {
            return None;
        }
        let bytes = object.plain_bytes(offset.bits().try_into().ok()?)?;
        object.read.store(true, Ordering::Relaxed);
        Some(bytes)
    }
}

impl Embedder for Facts<'_> {
    fn constant_data(&self, func: &Function, symbol: GlobalValue) -> Option<&[u8]> {
        self.module_data(func, symbol)
            .or_else(|| self.user.constant_data(func, symbol))
    }

    fn extent(&self, func: &Function, base: Value) -> Option<Extent> {
        self.user.extent(func, base)
    }

    fn never_faults(&self, func: &Function, access: Inst) -> bool {
        self.user.never_faults(func, access)
    }

    fn always_accessible(&self, func: &Function, load: Inst) -> bool {
        self.user.always_accessible(func, load)
    }

    fn is_volatile(&self, func: &Function, access: Inst) -> bool {
        self.user.is_volatile(func, access)
    }

    fn is_poll(&self, func: &Function, load: Inst) -> bool {
        self.user.is_poll(func, load)
    }

    fn trip_count(&self, func: &Function, header: Block) -> Option<f32> {
        self.user.trip_count(func, header)
    }

    fn frequency(&self, func: &Function, header: Block) -> Option<f32> {
        self.user.frequency(func, header)
    }

    fn branch_bias(&self, func: &Function, branch: Inst) -> Option<f32> {
        self.user.branch_bias(func, branch)
    }

    fn skips_loop(&self, func: &Function, header: Block) -> bool {
        self.user.skips_loop(func, header)
    }
}
