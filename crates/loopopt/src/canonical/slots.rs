//! Turns the variables that loops keep in stack slots into values.
//!
//! ```text
//! block1:                                     block1(v1):
//!     v1 = load ss0; store v1 + 1, ss0   =>       jump block1(v1 + 1)
//!     jump block1
//! ```
//!
//! An access within a slot cannot fault, whatever its trap code.

use super::fields::{Access, Field, fields};
use super::reaching::{Reaching, Source, Wiring};
use crate::budget::Budget;
use crate::job::Job;
use crate::lift::narrow_access;
use crate::select::Estimates;
use crate::ssa::{Structure, clean, unshare_tables};
use crate::{Outcome, Reason, Remark, Transform};
use clif_scev::LoopForest;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    Block, Endianness, Function, Inst, InstBuilder, MemFlagsData, Type, Value, types,
};
use rustc_hash::FxHashMap;

/// Once a variable is a value, a slot whose address or index it held can follow.
const MAX_ROUNDS: usize = 3;
/// Cranelift takes quadratic time over the parameters of a block.
const MAX_PARAMS: usize = 256;

/// What happened to the variables of each loop, by header: `Ok` if any became a value.
type Verdicts = SecondaryMap<Block, Option<Result<(), Reason>>>;

/// Runs the transform, and gives its remarks.
pub(super) fn forward_slots(job: &mut Job) -> Vec<Remark> {
    if job.func.sized_stack_slots.is_empty() {
        return Vec::new();
    }
    let (native, embedder, mut verdicts) = (job.isa.endianness(), job.embedder, Verdicts::new());
    let loops = &job.structure.loops;
    let header_remarks = Vec::from_iter(loops.loops().map(|l| {
        let header = loops.header(l);
        let outcome = Outcome::Applied {
            transforms: [Transform::ForwardSlots].into_iter().collect(),
            block: header,
            levels: Vec::new(),
        };
        Remark::new(job.func, header, outcome)
    }));
    let reserve = job.budget.reserve_half();
    for _ in 0..MAX_ROUNDS {
        let structure = &job.structure;
        let fields = fields(job.func, structure, native, embedder);
        if fields.is_empty() {
            break;
        }
        // A labelled value may be an address, a load, or alive only because it is stored.
        if job.func.dfg.values_labels.iter().flatten().next().is_some() {
            for access in fields.iter().flat_map(|field| &field.accesses) {
                note(
                    &mut verdicts,
                    &structure.loops,
                    access,
                    Err(Reason::Labelled),
                );
            }
            break;
        }
        job.baseline();
        let estimates = job.estimates();
        let round = Round {
            structure,
            estimates: &estimates,
            budget: &job.budget,
            native,
        };
        if !round.run(job.func, &fields, &mut verdicts) {
            break;
        }
        // This also drops the unreachable blocks, which pass no arguments to the new parameters.
        clean(job.func);
        job.changed(Transform::ForwardSlots.name());
    }
    drop(reserve);
    Vec::from_iter(header_remarks.into_iter().filter_map(|mut remark| {
        if let Err(reason) = verdicts[remark.header]? {
            let transform = Transform::ForwardSlots;
            remark.outcome = Outcome::Declined { transform, reason };
        }
        Some(remark)
    }))
}

struct Round<'a> {
    structure: &'a Structure,
    estimates: &'a Estimates,
    budget: &'a Budget,
    native: Endianness,
}

impl Round<'_> {
    /// Says whether it changed `func`.
    fn run(&self, func: &mut Function, fields: &[Field], verdicts: &mut Verdicts) -> bool {
        let loops = &self.structure.loops;
        let room = self.budget.room_for_arguments(func) / 2;
        let mut reaching = Reaching::new(func, self.structure, &self.budget.meter, room);
        let (mut loads, mut stores) = (Vec::new(), Vec::<&Access>::new());
        let mut is_unshared = false;
        for field in fields {
            let all = field.accesses.iter();
            let wired = Vec::from_iter(all.filter(|a| a.stores || !self.is_barred(a.block)));
            let has_room = |(block, _): &(Block, _)| func.dfg.num_block_params(*block) < MAX_PARAMS;
            let wiring = reaching
                .as_mut()
                .map_err(|reason| *reason)
                .and_then(|reaching| {
                    let wiring = reaching.wire(&wired)?;
                    let fits = wiring.params.iter().all(has_room);
                    fits.then_some(wiring).ok_or(Reason::TooLarge)
                });
            let wiring = match wiring {
                Ok(wiring) => wiring,
                Err(reason) => {
                    for access in wired.iter().filter(|a| !self.is_barred(a.block)) {
                        note(verdicts, loops, access, Err(reason));
                    }
                    continue;
                }
            };
            if self.changes_barred_loop(&wiring) {
                continue;
            }
            if !wiring.params.is_empty() && !std::mem::replace(&mut is_unshared, true) {
                unshare_tables(func);
            }
            loads.extend(self.connect(func, field.ty, wiring));
            if !field.is_shared && wired.len() == field.accesses.len() {
                stores.extend(
                    wired
                        .iter()
                        .filter(|a| a.stores && !self.is_barred(a.block)),
                );
            }
        }
        // In this order no alias leads to another.
        loads.sort_by_key(|(load, _)| load.order);
        for &(load, value) in &loads {
            self.replace_load(func, load, value);
            note(verdicts, loops, load, Ok(()));
        }
        for store in &stores {
            func.layout.remove_inst(store.inst);
            note(verdicts, loops, store, Ok(()));
        }
        !loads.is_empty() || !stores.is_empty()
    }

    fn is_barred(&self, block: Block) -> bool {
        let home = self.structure.loops.innermost(block);
        home.is_some_and(|l| self.estimates.is_barred(l))
    }

    /// As for a fast loop, an edge into a loop counts as part of that, not of the one around it.
    fn changes_barred_loop(&self, wiring: &Wiring) -> bool {
        let loops = &self.structure.loops;
        wiring.params.iter().any(|(block, arguments)| {
            let mut homes = arguments.iter().filter_map(|a| loops.innermost(a.0.block));
            self.is_barred(*block)
                || homes.any(|l| self.estimates.is_barred(l) && !loops.contains(l, *block))
        })
    }

    /// Adds the parameters and arguments for a variable of type `ty`, and gives each load its value.
    fn connect<'f>(
        &self,
        func: &mut Function,
        ty: Type,
        wiring: Wiring<'f>,
    ) -> Vec<(&'f Access, Value)> {
        let mut values = FxHashMap::default();
        let mut value = |func: &mut Function, source| {
            *values.entry(source).or_insert_with(|| match source {
                Source::Unset => zero(func, ty),
                Source::Store(store) => self.stored(func, store, ty),
                Source::Param(block) => func.dfg.append_block_param(block, ty),
            })
        };
        for (block, arguments) in wiring.params {
            value(func, Source::Param(block));
            for (pred, source) in arguments {
                let argument = value(func, source);
                (self.structure.entries).edit(&mut func.dfg, pred.inst, block, |edge, pool| {
                    edge.append_argument(argument, pool);
                });
            }
        }
        let loads = wiring.loads.into_iter();
        loads
            .map(|(load, from)| (load, value(func, from)))
            .collect()
    }

    /// What `store` writes, as a `ty`.
    fn stored(&self, func: &mut Function, store: Inst, ty: Type) -> Value {
        let narrow = narrow_access(func.dfg.insts[store].opcode());
        let value = func.dfg.inst_args(store)[0];
        let mut at = ahead_of(func, store);
        let value = narrow.map_or(value, |(narrow, _)| at.ins().ireduce(narrow, value));
        self.cast(&mut at, value, ty)
    }

    /// Removes `load`, whose variable holds `value`.
    fn replace_load(&self, func: &mut Function, load: &Access, mut value: Value) {
        let result = func.dfg.first_result(load.inst);
        let ty = func.dfg.value_type(result);
        let narrow = narrow_access(func.dfg.insts[load.inst].opcode());
        let mut at = ahead_of(func, load.inst);
        value = self.cast(&mut at, value, narrow.map_or(ty, |(narrow, _)| narrow));
        value = match narrow {
            Some((_, true)) => at.ins().sextend(ty, value),
            Some((_, false)) => at.ins().uextend(ty, value),
            None => value,
        };
        func.layout.remove_inst(load.inst);
        func.dfg.clear_results(load.inst);
        func.dfg.change_to_alias(result, value);
    }

    /// What a load of type `to` finds after a store of `value`.
    fn cast(&self, at: &mut FuncCursor, value: Value, to: Type) -> Value {
        let flags = MemFlagsData::new();
        match at.func.dfg.value_type(value) {
            from if from == to => value,
            from if from.lane_count() == to.lane_count() => at.ins().bitcast(to, flags, value),
            _ => at
                .ins()
                .bitcast(to, flags.with_endianness(self.native), value),
        }
    }
}

fn note(verdicts: &mut Verdicts, loops: &LoopForest, access: &Access, verdict: Result<(), Reason>) {
    if let Some(l) = loops.innermost(access.block)
        && verdicts[loops.header(l)] != Some(Ok(()))
    {
        verdicts[loops.header(l)] = Some(verdict);
    }
}

fn ahead_of(func: &mut Function, inst: Inst) -> FuncCursor<'_> {
    let srcloc = func.srcloc(inst);
    FuncCursor::new(func).at_inst(inst).with_srcloc(srcloc)
}

/// What a variable holds before its first store. Any value would be right.
fn zero(func: &mut Function, ty: Type) -> Value {
    let mut at = FuncCursor::new(func);
    at.next_block();
    at.next_inst();
    match ty {
        types::F32 => at.ins().f32const(0.0),
        types::F64 => at.ins().f64const(0.0),
        types::I128 => {
            let half = at.ins().iconst(types::I64, 0);
            at.ins().uextend(ty, half)
        }
        _ if ty.is_vector() => {
            let bytes = at.func.dfg.constants.insert(vec![0; 16].into());
            at.ins().vconst(ty, bytes)
        }
        _ => at.ins().iconst(ty, 0),
    }
}
