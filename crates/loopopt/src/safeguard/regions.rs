//! Keeps a load without an alias region in order with the stores that have one.
//!
//! Cranelift merges two such loads of one address whatever those stores do in between. The input
//! may have only one, where the output has its copies. A store without a region is seen by all.

use super::{Access, change_flags};
use cranelift_codegen::ir::Function;

/// Takes their regions from the stores, if some load of memory that can change has none.
pub(super) fn order_stores(func: &mut Function, accesses: &[Access]) {
    let has_region = |access: &&Access| access.flags.alias_region().is_some();
    let mut loads = accesses.iter().filter(|access| !access.is_store);
    if loads.any(|load| !has_region(&load) && !load.flags.readonly()) {
        for store in accesses.iter().filter(has_region).filter(|a| a.is_store) {
            change_flags(func, store.inst, |flags| flags.with_alias_region(None));
        }
    }
}
