//! Holds the analysis's claims against one run of the model.

use super::{Claim, Claims, Statement, Tested, destinations};
use crate::model::{Bits, Observer, ops};
use clif_scev::{Count, Expr, Leaf, Loop, LoopForest, Scev};
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, InstructionData, Value};
use std::fmt::{self, Display};

/// The iteration that each loop is on.
#[derive(Clone, Default)]
pub struct Iterations {
    previous: Option<Block>,
    counts: SecondaryMap<Loop, u64>,
}

impl Iterations {
    pub fn enter(&mut self, loops: &LoopForest, block: Block) {
        if let Some(l) = loops.headed_by(block) {
            let is_back_edge = self.previous.is_some_and(|from| loops.contains(l, from));
            self.counts[l] = if is_back_edge { self.counts[l] + 1 } else { 0 };
        }
        self.previous = Some(block);
    }

    pub fn of(&self, l: Loop) -> u64 {
        self.counts[l]
    }

    /// What `leaf` is at this point.
    pub fn leaf(&self, leaf: Leaf, values: &[Bits]) -> Option<i64> {
        match leaf {
            Leaf::Value(value) => Some(values[value.index()].value as i64),
            Leaf::Iteration(l) => Some(self.of(l) as i64),
            Leaf::Symbol(_) => None,
        }
    }
}

pub struct Watcher<'a> {
    scev: &'a Scev<'a>,
    claims: &'a Claims,
    iterations: Iterations,
    /// No claim may rest on a value that the run has yet to define.
    is_defined: Vec<bool>,
    /// How many more blocks may be entered.
    blocks: usize,
    tested: &'a mut Tested,
    /// The error is the first claim that was false.
    pub verdict: Result<(), String>,
}

impl Observer for Watcher<'_> {
    fn enter(&mut self, block: Block, values: &[Bits]) {
        self.iterations.enter(self.scev.loops(), block);
        self.blocks -= 1;
        self.define(self.scev.func().dfg.block_params(block));
        self.hold(
            &self.claims.on_entry[block],
            values,
            format_args!("on entry to {block}"),
        );
    }

    fn execute(&mut self, inst: Inst, values: &[Bits]) {
        let func = self.scev.func();
        self.define(func.dfg.inst_results(inst));
        let passed = self.claims.ways[inst].iter().flat_map(|way| &way.passed);
        self.hold(
            self.claims.after[inst].iter().chain(passed),
            values,
            fmt::from_fn(|f| write!(f, "after {inst} {}", func.srcloc(inst))),
        );
    }

    fn trap(&mut self, inst: Inst, values: &[Bits]) {
        let taken = self.claims.ways[inst].iter().flat_map(|way| &way.taken);
        self.hold(taken, values, format_args!("when {inst} traps"));
    }

    fn branch(&mut self, from: Block, to: Block, values: &[Bits]) {
        let (func, dfg) = (self.scev.func(), &self.scev.func().dfg);
        let inst = func.layout.last_inst(from).expect("it has branched");
        let (edges, read) = (destinations(func, inst), |arg| {
            values[dfg.resolve_aliases(arg).index()].value
        });
        // Several edges may lead to one block. The default of a table is the first, and the return of a
        // `try_call` the last.
        let edge = match dfg.insts[inst] {
            InstructionData::Brif { arg, .. } => usize::from(read(arg) == 0),
            InstructionData::BranchTable { arg, .. } => Some(read(arg) as usize + 1)
                .filter(|&case| case < edges.len())
                .unwrap_or(0),
            _ => edges.len() - 1,
        };
        assert_eq!(edges[edge].block(&dfg.value_lists), to);
        for way in &self.claims.ways[inst] {
            let claims = match way.edge == Some(edge as u32) {
                true => &way.taken,
                false => &way.passed,
            };
            self.hold(claims, values, format_args!("from {from} to {to}"));
        }
    }

    fn has_seen_enough(&self) -> bool {
        self.blocks == 0 || self.verdict.is_err()
    }
}

impl<'a> Watcher<'a> {
    /// It watches the run go through so many `blocks`.
    pub fn new(
        scev: &'a Scev<'a>,
        claims: &'a Claims,
        blocks: usize,
        tested: &'a mut Tested,
    ) -> Self {
        Watcher {
            scev,
            claims,
            iterations: Iterations::default(),
            is_defined: vec![false; scev.func().dfg.num_values()],
            blocks: blocks.saturating_add(1),
            tested,
            verdict: Ok(()),
        }
    }

    fn define(&mut self, values: &[Value]) {
        values
            .iter()
            .for_each(|value| self.is_defined[value.index()] = true);
    }

    fn hold<'c>(
        &mut self,
        claims: impl IntoIterator<Item = &'c Claim>,
        values: &[Bits],
        place: impl Display,
    ) {
        for claim in claims {
            self.tested.claims += 1;
            if let Err(refutation) = self.test(claim, values)
                && self.verdict.is_ok()
            {
                self.verdict = Err(format!("{place}, `{}` says that {refutation}", claim.query));
            }
        }
    }

    /// The error is the statement and what contradicts it.
    fn test(&mut self, claim: &Claim, values: &[Bits]) -> Result<(), String> {
        let (scev, exprs, dfg) = (self.scev, &self.scev.exprs, &self.scev.func().dfg);
        let read = |value: Value, signed| match values[value.index()].value {
            bits if signed => ops::signed(bits, dfg.value_type(value).bits()),
            bits => bits as i128,
        };
        let leaf = &|leaf| match leaf {
            Leaf::Value(value) if !self.is_defined[value.index()] => None,
            _ => self.iterations.leaf(leaf, values),
        };
        let valueless = |e| format!("{} has a value, but it has none yet", scev.display(e));
        let signed_value = |e: Expr| exprs.evaluate(e, leaf).ok_or_else(|| valueless(e));
        let unsigned_value = |e: Expr| exprs.evaluate_unsigned(e, leaf).ok_or_else(|| valueless(e));
        let is_assumed = |count: &Count| {
            let holds = |all, &cond| Some(exprs.evaluate_cond(cond, leaf)? && all);
            (count.assumptions.iter().try_fold(true, holds))
                .ok_or("its assumptions can be tested, but they have no value yet")
        };
        let on = |l: Loop| {
            format!(
                "{} is on iteration {}",
                scev.loops().header(l),
                self.iterations.of(l)
            )
        };
        let refutation = match claim.statement {
            Statement::Equals(value, e) => {
                self.tested.recurrences += usize::from(exprs.has_iteration(e));
                self.tested.exit_values += usize::from(claim.query.starts_with("exit_value"));
                let (seen, predicted) = (read(value, true), signed_value(e)?);
                (predicted != seen as i64).then(|| {
                    format!(
                        "{value} is {} = {predicted}, but it is {seen}",
                        scev.display(e)
                    )
                })
            }
            Statement::Within {
                value,
                signed,
                low,
                high,
            } => {
                let seen = read(value, signed);
                (seen < low || seen > high)
                    .then(|| format!("{value} is in {low}..={high}, but it is {seen}"))
            }
            Statement::NoWrap {
                value,
                signed,
                l,
                start,
                step,
                until,
            } => {
                if let Some(until) = until
                    && exprs
                        .evaluate_unsigned(until, leaf)
                        .is_none_or(|last| last < self.iterations.of(l))
                {
                    return Ok(());
                }
                self.tested.no_wraps += usize::from(until.is_none());
                let start: i128 = match signed {
                    true => signed_value(start)?.into(),
                    false => unsigned_value(start)?.into(),
                };
                let exact =
                    start + i128::from(signed_value(step)?) * i128::from(self.iterations.of(l));
                let seen = read(value, signed);
                (exact != seen).then(|| {
                    format!(
                        "{value} has not wrapped, but it is {seen} for {exact} when {}",
                        on(l)
                    )
                })
            }
            Statement::Steps { param, next, step } => {
                let bits = dfg.value_type(param).bits();
                let seen = (read(next, false) - read(param, false)) as u128 & ops::ones(bits);
                let predicted = unsigned_value(step)?;
                (seen != predicted.into()).then(|| {
                    format!(
                        "{param} grows by {} = {predicted}, but it grows by {seen}",
                        scev.display(step)
                    )
                })
            }
            Statement::Before(l, ref count)
            | Statement::Reached(l, ref count)
            | Statement::NotPast(l, ref count) => {
                let is_leaving = matches!(claim.statement, Statement::Reached(..));
                let predicted = unsigned_value(count.backedges)?;
                if is_assumed(count)? {
                    self.tested.counts += usize::from(is_leaving);
                    self.tested.assumed_counts +=
                        usize::from(is_leaving && !count.assumptions.is_empty());
                    let holds = match claim.statement {
                        Statement::Before(..) => self.iterations.of(l) < predicted,
                        Statement::Reached(..) => self.iterations.of(l) == predicted,
                        _ => self.iterations.of(l) <= predicted,
                    };
                    (!holds).then(|| {
                        format!(
                            "the count is {} = {predicted}, but {}",
                            scev.display(count.backedges),
                            on(l)
                        )
                    })
                } else {
                    (is_leaving && count.never_otherwise)
                        .then(|| "this exit is never taken when an assumption fails".into())
                }
            }
            Statement::AtMost(l, max) => (self.iterations.of(l) > max)
                .then(|| format!("the count is at most {max}, but {}", on(l))),
            Statement::Unreachable => Some("this exit is never taken".into()),
        };
        refutation.map_or(Ok(()), Err)
    }
}
