//! Keeps the source location of a load that may fault.
//!
//! A back end folds a load into its only user if no other effect lies between them, and a fault
//! then has that user's location, or none. A second user prevents it, even one that is dead. Every
//! such load gets one, unless the input and the output both invite the same fold.

use super::place::{incremented, place};
use super::{Access, accesses};
use crate::ssa::{constant, is_pure};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    Function, Inst, InstBuilder, MemFlagsData, Opcode, SourceLoc, Value, types,
};
use cranelift_codegen::packed_option::PackedOption;
use rustc_hash::FxHashMap;

/// The most instructions from a load to the effect that needs it, and between the two.
pub(super) const MAX_CHAIN: usize = 16;

/// How a load stands where it can be folded.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Fold {
    user: Inst,
    /// The next effect, which alone needs the user's result.
    root: Inst,
}

/// The only user of each value that has just one.
struct Users(SecondaryMap<Value, (u8, PackedOption<Inst>)>);

impl Users {
    fn new(func: &Function) -> Users {
        let (dfg, mut users) = (&func.dfg, SecondaryMap::<_, (u8, _)>::new());
        users.resize(dfg.num_values());
        for inst in (func.layout.blocks()).flat_map(|block| func.layout.block_insts(block)) {
            let mut note = |value| {
                let entry = &mut users[dfg.resolve_aliases(value)];
                *entry = (entry.0.saturating_add(1), inst.into());
            };
            match dfg.insts[inst].opcode().is_branch() {
                true => dfg.inst_values(inst).for_each(note),
                false => dfg.inst_args(inst).iter().for_each(|&arg| note(arg)),
            }
        }
        Users(users)
    }

    fn of(&self, func: &Function, inst: Inst) -> Option<Inst> {
        let &[result] = func.dfg.inst_results(inst) else {
            return None;
        };
        self.0[result].1.expand().filter(|_| self.0[result].0 == 1)
    }

    /// A user with a constant does not count: the e-graph may copy it without its location.
    /// An increment in memory has the location of its store.
    fn fold(&self, func: &Function, load: Inst) -> Option<Fold> {
        let (dfg, user) = (&func.dfg, self.of(func, load)?);
        let has_constant = (dfg.inst_args(user).iter()).any(|&arg| constant(dfg, arg).is_some());
        let is_effect = |&inst: &Inst| !is_pure(dfg, inst);
        let chain = std::iter::successors(Some(user), |&inst| self.of(func, inst));
        let following = std::iter::successors(func.layout.next_inst(load), |&inst| {
            func.layout.next_inst(inst)
        });
        let root = following.take(MAX_CHAIN).find(is_effect)?;
        let is_root = chain.take(MAX_CHAIN).find(is_effect) == Some(root);
        (is_root && (!has_constant || incremented(func, root) == Some(load)))
            .then_some(Fold { user, root })
    }
}

/// The loads of the input that stand where they can be folded.
#[derive(Default)]
pub(super) struct Folds {
    by_load: FxHashMap<Inst, Fold>,
    /// By a load's location, the opcode and the location of a user that x86-64 is sure to fold it
    /// into. There is none where several loads have one location.
    by_location: FxHashMap<SourceLoc, Option<(Opcode, SourceLoc)>>,
}

impl Folds {
    pub fn new(func: &Function) -> Folds {
        let mut folds = Folds::default();
        let (dfg, users, all) = (&func.dfg, Users::new(func), accesses(func));
        // A later load that Cranelift merges away is a second user.
        let mut readers = FxHashMap::<u64, u32>::default();
        let loads = all.iter().filter(|a| !a.is_store && !a.flags.notrap());
        for load in loads.clone() {
            *readers.entry(place(dfg, load.inst)).or_default() += 1;
        }
        for &Access { inst: load, .. } in loads {
            let fold = users.fold(func, load).filter(|fold| {
                let own = place(dfg, load);
                let stored = is_store(func, fold.root).then(|| place(dfg, fold.root));
                readers[&own] == 1
                    && stored.is_none_or(|at| at == own || !readers.contains_key(&at))
            });
            folds.by_load.extend(fold.map(|fold| (load, fold)));
            let user = fold.and_then(|fold| sure_user(func, load, fold));
            let user = user.map(|user| (dfg.insts[user].opcode(), func.srcloc(user)));
            (folds.by_location.entry(func.srcloc(load)))
                .and_modify(|user| *user = None)
                .or_insert(user);
        }
        folds
    }

    /// Lets each of `loads` fault where the input does, or else at its own location. Without the
    /// stores that are `kept`, the input may have had no user to fold a load into.
    pub fn keep_locations(
        &self,
        func: &mut Function,
        loads: &[Inst],
        kept: &EntitySet<Inst>,
        is_new: impl Fn(Inst) -> bool,
    ) {
        let users = Users::new(func);
        let folds = Vec::from_iter(loads.iter().map(|&load| users.fold(func, load)));
        for (&load, fold) in loads.iter().zip(folds) {
            if fold.is_some_and(|fold| !kept.contains(fold.root))
                && self.by_load.get(&load) == fold.as_ref()
            {
                continue;
            }
            let before = self.by_location.get(&func.srcloc(load)).copied().flatten();
            let now = fold.and_then(|fold| sure_user(func, load, fold));
            match before.zip(now).filter(|&(_, user)| is_new(user)) {
                Some(((opcode, location), user)) if func.dfg.insts[user].opcode() == opcode => {
                    func.set_srcloc(user, location)
                }
                _ => add_dead_user(func, load, func.dfg.first_result(load)),
            }
        }
    }
}

fn is_store(func: &Function, inst: Inst) -> bool {
    func.dfg.insts[inst].opcode() == Opcode::Store
}

/// The user, if it is an increment in memory, or a commutative operation on whole registers whose
/// result is stored elsewhere.
fn sure_user(func: &Function, load: Inst, Fold { user, root }: Fold) -> Option<Inst> {
    use Opcode::*;
    let dfg = &func.dfg;
    let is_sure = dfg.insts[load].opcode() == Load
        && matches!(dfg.ctrl_typevar(load), types::I32 | types::I64)
        && is_store(func, root)
        // What goes to a slot is often forwarded to a second user, and then nothing is folded.
        && dfg.insts[root].memflags_data(dfg).is_some_and(|flags| !flags.notrap())
        && dfg.inst_results(user) == [dfg.resolve_aliases(dfg.inst_args(root)[0])];
    let is_sure = is_sure
        && match incremented(func, root) {
            Some(_) => dfg.insts[load].memflags_data(dfg) == dfg.insts[root].memflags_data(dfg),
            None => {
                matches!(dfg.insts[user].opcode(), Iadd | Imul | Band | Bor | Bxor)
                    && place(dfg, root) != place(dfg, load)
            }
        };
    is_sure.then_some(user)
}

/// Keeps the e-graph from sinking those of `values` that are still in `func`.
pub(super) fn pin_values(func: &mut Function, values: &[Value]) {
    for &value in values {
        let def = func
            .dfg
            .value_is_real(value)
            .then(|| func.dfg.value_def(value).inst());
        if let Some(def) = def
            .flatten()
            .filter(|&def| func.layout.inst_block(def).is_some())
        {
            add_dead_user(func, def, value);
        }
    }
}

/// The e-graph keeps an instruction with two results, and lowering skips one that is unused.
fn add_dead_user(func: &mut Function, def: Inst, mut value: Value) {
    let ty = func.dfg.value_type(value);
    if ty.is_dynamic_vector() {
        return;
    }
    let mut pos = FuncCursor::new(func).after_inst(def);
    if ty.lane_type().is_float() {
        value = pos.ins().bitcast(ty.as_int(), MemFlagsData::new(), value);
    }
    if ty.is_vector() {
        value = pos.ins().extractlane(value, 0);
    }
    pos.ins().uadd_overflow(value, value);
}
