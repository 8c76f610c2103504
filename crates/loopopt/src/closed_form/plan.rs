//! Deciding what to do to a loop. Nothing here changes the function.

use super::Round;
use super::body::{ASSUMED_TRIPS, Body, Effect, Recurrence, Use};
use crate::budget::charge;
use crate::ssa::{edges, is_light};
use crate::{Reason, Transform, Transforms};
use clif_scev::{Count, Exit, ExitKind, Expr, Scev};
use cranelift_codegen::ir::{Block, BlockCall, Opcode, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// Planning takes time in proportion to the exits times the uses, and the parameters squared.
const MAX_EXITS: usize = 64;
const MAX_PARAMS: usize = 256;

/// A longer loop that stays would hardly notice the loss of a recurrence.
const MAX_STAYING_INSTS: usize = 128;

pub(super) struct Plan {
    /// Uses after the loop, with what each reads instead.
    pub uses: Vec<(Use, Expr)>,
    pub fate: Fate,
    /// The price of the instructions that no longer run, over all iterations.
    pub saving: u64,
}

/// What becomes of the loop itself.
pub(super) enum Fate {
    Stays,
    /// Control goes straight to where this exit leads.
    Bypassed(Exit),
    /// The loop starts on its last iteration.
    Forwarded {
        /// The parameters of the header that matter, by index, with their values then.
        state: Vec<(usize, Expr)>,
        /// The blocks that can run, if that iteration is certain to be the last.
        last_path: Option<FxHashSet<Block>>,
    },
}

impl Plan {
    pub fn forms(&self) -> impl Iterator<Item = Expr> {
        let state = match &self.fate {
            Fate::Forwarded { state, .. } => &state[..],
            _ => &[],
        };
        let uses = self.uses.iter().map(|&(_, form)| form);
        uses.chain(state.iter().map(|&(_, form)| form))
    }

    /// Whether a loop remains, for the case that an assumption fails.
    pub fn settles(&self) -> bool {
        matches!(&self.fate, Fate::Forwarded { last_path, .. } if last_path.is_none())
    }

    pub fn transforms(&self) -> Transforms {
        let deletes = !matches!(self.fate, Fate::Stays) && !self.settles();
        let exit_values = self.forms().next().map(|_| Transform::ExitValues);
        (exit_values
            .into_iter()
            .chain(deletes.then_some(Transform::DeleteLoop)))
        .collect()
    }
}

impl Round<'_, '_> {
    /// `None` for a loop that plainly has work to do.
    pub fn plan_deletion(&mut self, body: &Body) -> Option<Result<Plan, Reason>> {
        if body.insts().any(|inst| body.effect(inst) == Effect::Other) {
            return None;
        }
        if body.params().len() > MAX_PARAMS {
            return Some(Err(Reason::TooLarge));
        }
        // Trip counts are costly, so the analysis is not asked about a search or a reduction.
        let dfg = &body.func.dfg;
        let is_clear = |scev: &mut Scev, value| body.recurrence(scev, value) != Recurrence::Opaque;
        // Without a formula, a count can still come from inner loops or from running the loop.
        let has_other_means = !body.loops.children(body.l).is_empty() || body.starts_constant();
        let (mut any, mut all) = (false, true);
        for test in body.exit_tests().take(MAX_EXITS) {
            let is_counted = dfg.inst_args(test).iter().all(|&v| is_clear(self.scev, v))
                && (has_other_means || body.tests_counters(self.scev, test));
            (any, all) = (any || is_counted, all && is_counted);
        }
        if !any || !(all || body.uses().is_empty()) {
            return None;
        }
        let mut results = FxHashSet::default();
        body.need(&mut results, body.uses().iter().map(|u| u.value), false);
        let mut carried = body.params().iter().filter(|param| results.contains(param));
        carried
            .all(|&param| is_clear(self.scev, param))
            .then(|| self.deletion(body))
    }

    fn deletion(&mut self, body: &Body) -> Result<Plan, Reason> {
        let l = body.l;
        let exits = self.scev.exits(l);
        if body.loops.is_irreducible(l) {
            return Err(Reason::Irreducible);
        }
        if exits.len() > MAX_EXITS {
            return Err(Reason::TooLarge);
        }
        if body
            .uses()
            .iter()
            .any(|u| self.feeds_spectre_guard(u.value))
        {
            return Err(Reason::SpectreGuard);
        }
        if !body
            .loops
            .children(l)
            .iter()
            .all(|&m| self.scev.is_finite(m))
        {
            return Err(Reason::MayNotEnd);
        }
        let (uses, kept) = self.exit_values(body, &exits, |_| true);
        let fate = match sole_way_out(body, &exits) {
            Some(exit) if kept.is_empty() && self.scev.is_finite(l) => Fate::Bypassed(exit),
            _ => self.forward(body, &exits, kept)?,
        };
        let skipped = self.trips(body) - u64::from(matches!(fate, Fate::Forwarded { .. }));
        let saving = body.price(|_| true).saturating_mul(skipped);
        let plan = Plan { uses, fate, saving };
        if plan.transforms() == Transforms::default() {
            return Err(Reason::MayNotEnd);
        }
        if plan.forms().next().is_some() && !self.config.allows(Transform::ExitValues) {
            return Err(Reason::NoClosedForm);
        }
        Ok(plan)
    }

    /// No iteration before the last leaves or traps, so only the state that they make matters.
    fn forward(&mut self, body: &Body, exits: &[Exit], kept: Vec<Value>) -> Result<Fate, Reason> {
        let count = self.scev.backedges_with_traps(body.l);
        let count = count.map_err(|_| match self.scev.is_finite(body.l) {
            true => Reason::NoClosedForm,
            false => Reason::MayNotEnd,
        })?;
        let is_exact = count.assumptions.is_empty();
        let last_path = is_exact.then(|| body.leading_to(exits.iter().map(|exit| exit.block)));

        let dfg = &body.func.dfg;
        let matters = |&inst: &_| {
            let block = body.func.layout.inst_block(inst);
            let on_path = |path: &FxHashSet<_>| block.is_some_and(|block| path.contains(&block));
            let is_open = |path| {
                let mut targets = edges(dfg, inst).iter().map(|e| e.block(&dfg.value_lists));
                dfg.insts[inst].opcode() != Opcode::Brif
                    || targets.all(|target| body.can_take(path, target))
            };
            // A load stays even if its result does not, so its address has to be right.
            let stays = body.effect(inst) != Effect::None || dfg.insts[inst].opcode().can_load();
            stays && last_path.as_ref().is_none_or(|p| on_path(p) && is_open(p))
        };
        let operands = body.insts().filter(matters).flat_map(|i| dfg.inst_args(i));
        let mut needed = FxHashSet::default();
        body.need(&mut needed, operands.copied().chain(kept), !is_exact);

        let params = body.params().iter().enumerate();
        let state = (params.filter(|(_, param)| needed.contains(param)))
            .map(|(index, &param)| Some((index, self.last_value(body, param, &count, exits)?)))
            .collect::<Option<_>>();
        let state = state.ok_or(Reason::NoClosedForm)?;
        Ok(Fate::Forwarded { state, last_path })
    }

    /// `param` on the last iteration, or on the first where an assumption of `count` fails.
    fn last_value(
        &mut self,
        body: &Body,
        param: Value,
        count: &Count,
        exits: &[Exit],
    ) -> Option<Expr> {
        let (scev, l) = (&mut *self.scev, body.l);
        let first = scev.exprs.constant(scev.exprs.ty(count.backedges), 0);
        let select = |n, &assumption| scev.exprs.select(assumption, n, first);
        let last = count.assumptions.iter().fold(count.backedges, select);
        let form = scev.closed_form(param)?;
        let form = scev.exprs.at_iteration(form, l, last);
        form.filter(|&e| scev.is_invariant(e, l)).or_else(|| {
            // The analysis can also run a short loop whose state has no formula.
            let same_count = count.assumptions.is_empty() && exits.iter().all(|e| e.is_branch());
            same_count.then(|| scev.exit_value(l, param))?
        })
    }

    /// `None` unless closed forms let the loop drop a recurrence. Cranelift itself moves any
    /// other computation out to its use, and the fast loop drops a plain counter.
    pub fn plan_exit_values(&mut self, body: &Body) -> Option<Result<Plan, Reason>> {
        let dfg = &body.func.dfg;
        let blocks = body.loops.blocks(body.l);
        if !is_light(body.func, blocks, MAX_STAYING_INSTS) || body.params().len() > MAX_PARAMS {
            return None;
        }
        let staying = body.insts().filter(|&inst| {
            body.effect(inst) != Effect::None || dfg.insts[inst].opcode().can_load()
        });
        let roots = staying.flat_map(|inst| dfg.inst_args(inst).iter().copied());
        let mut needed = FxHashSet::default();
        body.need(&mut needed, roots, true);
        let is_spare = |value: Value| !needed.contains(&value);
        let is_costly = |&param: &Value| {
            is_spare(param) && body.recurrence(self.scev, param) == Recurrence::Compound
        };
        let costly: Vec<Value> = body.params().iter().copied().filter(is_costly).collect();
        if costly.is_empty() || body.uses().is_empty() {
            return None;
        }

        let mut exits = self.scev.exits(body.l);
        exits.retain(|exit| exit.is_branch());
        let is_counted = |exit: &Exit| body.tests_counters(self.scev, exit.inst);
        if exits.len() > MAX_EXITS || !exits.iter().all(is_counted) {
            return None;
        }
        let (uses, kept) = self.exit_values(body, &exits, is_spare);
        body.need(&mut needed, kept, true);
        let mut before = needed.clone();
        body.need(&mut before, uses.iter().map(|(u, _)| u.value), true);
        let is_dropped = |value: &Value| before.contains(value) && !needed.contains(value);
        costly.iter().any(is_dropped).then(|| {
            let saving = body.price(|inst| dfg.inst_results(inst).iter().any(is_dropped));
            Ok(Plan {
                saving: saving.saturating_mul(self.trips(body)),
                fate: Fate::Stays,
                uses,
            })
        })
    }

    /// The uses of `wanted` values that have closed forms, and the values of all other uses.
    fn exit_values(
        &mut self,
        body: &Body,
        exits: &[Exit],
        wanted: impl Fn(Value) -> bool,
    ) -> (Vec<(Use, Expr)>, Vec<Value>) {
        let (mut replaced, mut kept) = (Vec::new(), Vec::new());
        let mut forms = FxHashMap::default();
        for &u in body.uses() {
            let exit = exits
                .iter()
                .copied()
                .find(|&exit| self.leads_to(body, exit, u));
            let is_spent = charge(&self.scev.exprs.meter, exits.len()).is_err();
            let form = *forms.entry((u.value, exit)).or_insert_with(|| {
                if is_spent
                    || !wanted(u.value)
                    || body.recurrence(self.scev, u.value) == Recurrence::Opaque
                {
                    return None;
                }
                match exit {
                    Some(exit) => self.scev.exit_value_through(body.l, exit, u.value),
                    None => self.scev.exit_value(body.l, u.value),
                }
            });
            match form {
                Some(form) if !self.feeds_spectre_guard(u.value) => replaced.push((u, form)),
                _ => kept.push(u.value),
            }
        }
        (replaced, kept)
    }

    /// Whether `exit` is the one that was taken whenever `u` is reached.
    fn leads_to(&self, body: &Body, exit: Exit, u: Use) -> bool {
        let ExitKind::Branch { index, target } = exit.kind else {
            return false;
        };
        (u.inst, u.edge) == (exit.inst, Some(index))
            || self.scev.domtree().block_dominates(target, u.block) && body.has_one_entry(target)
    }

    fn trips(&mut self, body: &Body) -> u64 {
        let count = self.scev.backedges(body.l).ok();
        let exact = count.and_then(|count| self.scev.exprs.as_unsigned(count.backedges));
        let at_most = self.scev.max_backedges(body.l).unwrap_or(u64::MAX);
        (exact.unwrap_or(ASSUMED_TRIPS - 1).min(at_most)).saturating_add(1)
    }
}

/// An exit that stands for all: there are no others, or it cannot be told which was taken.
fn sole_way_out(body: &Body, exits: &[Exit]) -> Option<Exit> {
    let pool = &body.func.dfg.value_lists;
    let edge = |exit: &Exit| match exit.kind {
        ExitKind::Branch { index, .. } => Some(edges(&body.func.dfg, exit.inst)[index as usize]),
        _ => None,
    };
    let (first, others) = exits.split_first()?;
    let way = edge(first)?;
    let is_alike = |other: BlockCall| {
        let mut values = other.args(pool).filter_map(|arg| arg.as_value());
        other.block(pool) == way.block(pool)
            && other.args(pool).eq(way.args(pool))
            && !values.any(|value| body.defines(value))
    };
    (others.iter().all(|other| edge(other).is_some_and(is_alike))).then_some(*first)
}
