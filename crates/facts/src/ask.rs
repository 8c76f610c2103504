//! Asks an embedder everything that it knows about a function.

use crate::{Facts, Hint, Mark};
use clif_loopopt::Embedder;
use cranelift_codegen::ir::{Function, GlobalValueData, Opcode};

/// The text of `func`, with comments from which the pass learns what `embedder` would tell it.
pub fn with_facts(func: &Function, embedder: &dyn Embedder) -> String {
    let mut facts = Facts::default();
    for (symbol, data) in &func.global_values {
        if let GlobalValueData::Symbol { offset, .. } = data
            && let Ok(offset) = usize::try_from(offset.bits())
            && let Some(bytes) = embedder.constant_data(func, symbol)
        {
            // A comment gives the bytes from the symbol's start.
            (facts.constants).insert(symbol, [&vec![0; offset], bytes].concat());
        }
    }
    for block in &func.layout {
        if embedder.skips_loop(func, block) {
            facts.marks.insert((block.into(), Mark::Skip));
        }
        let branch = func
            .layout
            .last_inst(block)
            .filter(|&inst| func.dfg.insts[inst].opcode() == Opcode::Brif);
        let bias = branch.map(|inst| (inst.into(), Hint::Bias, embedder.branch_bias(func, inst)));
        let hints = [
            (block.into(), Hint::Trips, embedder.trip_count(func, block)),
            (
                block.into(),
                Hint::Frequency,
                embedder.frequency(func, block),
            ),
        ];
        let given = hints
            .into_iter()
            .chain(bias)
            .filter_map(|(entity, hint, value)| {
                Some(((entity, hint), value.filter(|&value| hint.allows(value))?))
            });
        facts.hints.extend(given);
        let mut values = func.dfg.block_params(block).to_vec();
        for inst in func.layout.block_insts(block) {
            values.extend(func.dfg.inst_results(inst));
            let holds = |&mark: &Mark| match mark {
                _ if !mark.fits(func, inst.into()).0 => false,
                Mark::NeverFaults => embedder.never_faults(func, inst),
                Mark::AlwaysAccessible => embedder.always_accessible(func, inst),
                Mark::Volatile => embedder.is_volatile(func, inst),
                Mark::Poll => embedder.is_poll(func, inst),
                Mark::Skip => false,
            };
            let marks = Mark::NAMES.into_iter().map(|it| it.0).filter(holds);
            facts.marks.extend(marks.map(|mark| (inst.into(), mark)));
        }
        let extent = |base| Some((base, embedder.extent(func, base)?));
        facts.extents.extend(values.into_iter().filter_map(extent));
    }
    facts.write(func)
}
