//! Seeding the expander with what the function has already computed.

use super::{Available, Expander};
use crate::ssa::blocks_above;
use clif_scev::{Exprs, Kind, Scev};
use cranelift_codegen::ir::{Block, Opcode, Value};

/// How far back to look.
const MAX_INSTS: usize = 48;

impl Expander {
    /// Learns the nearest `usable` values that dominate the entry of `block`.
    pub(crate) fn seed(&mut self, scev: &mut Scev, block: Block, usable: Available) {
        let (func, domtree) = (scev.func(), scev.domtree());
        let above = blocks_above(domtree, block);
        let insts = above.clone().flat_map(|b| func.layout.block_insts(b).rev());
        let computed = insts.take(MAX_INSTS).filter(|&inst| {
            let opcode = func.dfg.insts[inst].opcode();
            opcode != Opcode::Iconst && Exprs::understands(opcode)
        });
        let params = above.flat_map(|b| func.dfg.block_params(b).iter().copied());
        let results = computed.map(|inst| func.dfg.first_result(inst));
        for value in results.chain(params.take(MAX_INSTS)) {
            if usable(value) {
                self.know_value(scev, value);
            }
        }
    }

    /// Learns `value`, which dominates everything emitted from now on, unless an equal is known.
    pub(crate) fn know_value(&mut self, scev: &mut Scev, value: Value) {
        if let Some(e) = scev.expr(value)
            && !matches!(scev.exprs.kind(e), Kind::Value(_))
            && self.known.value(e).is_none()
        {
            self.know(&mut scev.exprs, e, value);
        }
    }
}
