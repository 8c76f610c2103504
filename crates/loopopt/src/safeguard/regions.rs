//! Keeps a load without an alias region in order with the stores that have one.
//!
//! Cranelift merges two such loads of one address whatever those stores do in between. The input
//! may have only one, where the output has its copies. A store without a region is seen by all.

use super::{Access, change_flags};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, Inst};

/// Takes their regions from the stores if some load has none, unless it is `readonly` or among the
/// `constant` ones. Says whether there were any.
pub(super) fn order_stores(
    func: &mut Function,
    accesses: &[Access],
    constant: &EntitySet<Inst>,
) -> bool {
    let is_unordered = |access: &Access| {
        let is_constant = access.flags.readonly() || constant.contains(access.inst);
        !access.is_store && access.flags.alias_region().is_none() && !is_constant
    };
    let stores = accesses
        .iter()
        .filter(|a| a.is_store && a.flags.alias_region().is_some());
    let is_mixed = stores.clone().next().is_some() && accesses.iter().any(is_unordered);
    for store in stores.filter(|_| is_mixed) {
        change_flags(func, store.inst, |flags| flags.with_alias_region(None));
    }
    is_mixed
}
