//! Holds the analysis's claims against one run of the model.

use super::{Claim, Claims, Statement};
use crate::STEP_LIMIT;
use crate::model::{Bits, Model, Observer, Role, ops};
use crate::subject::Input;
use clif_scev::{Count, Leaf, Loop, LoopForest, Scev};
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, Value};
use std::fmt::Display;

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

struct Watcher<'a> {
    scev: &'a Scev<'a>,
    claims: &'a Claims,
    iterations: Iterations,
    /// How many claims were compared, or the first that was false.
    result: Result<usize, String>,
}

/// How many claims were compared, or the first that was false.
pub fn run(scev: &Scev, claims: &Claims, model: &Model, input: &Input) -> Result<usize, String> {
    let mut watcher = Watcher {
        scev,
        claims,
        iterations: Iterations::default(),
        result: Ok(0),
    };
    model.run(input, Role::Original, STEP_LIMIT, &mut watcher);
    watcher.result
}

impl Observer for Watcher<'_> {
    fn enter(&mut self, block: Block, values: &[Bits]) {
        self.iterations.enter(self.scev.loops(), block);
        self.hold(
            &self.claims.on_entry[block],
            values,
            format_args!("on entry to {block}"),
        );
    }

    fn execute(&mut self, inst: Inst, values: &[Bits]) {
        let func = self.scev.func();
        self.hold(
            &self.claims.after[inst],
            values,
            format_args!("after {inst} {}", func.srcloc(inst)),
        );
    }

    fn trap(&mut self, inst: Inst, values: &[Bits]) {
        self.hold(
            &self.claims.on_trap[inst],
            values,
            format_args!("when {inst} traps"),
        );
    }

    fn branch(&mut self, from: Block, to: Block, values: &[Bits]) {
        let claims = self.claims.on_edge[from]
            .iter()
            .filter(|(target, _)| *target == to);
        self.hold(
            claims.map(|(_, claim)| claim),
            values,
            format_args!("from {from} to {to}"),
        );
    }
}

impl Watcher<'_> {
    fn hold<'c>(
        &mut self,
        claims: impl IntoIterator<Item = &'c Claim>,
        values: &[Bits],
        place: impl Display,
    ) {
        for claim in claims {
            if let Ok(compared) = self.result {
                self.result = match self.refutation(&claim.statement, values) {
                    None => Ok(compared + 1),
                    Some(refutation) => {
                        Err(format!("{place}, `{}` says that {refutation}", claim.query))
                    }
                };
            }
        }
    }

    /// The statement and what contradicts it, if anything does.
    fn refutation(&self, statement: &Statement, values: &[Bits]) -> Option<String> {
        let (scev, exprs, dfg) = (self.scev, &self.scev.exprs, &self.scev.func().dfg);
        let read = |value: Value, signed| match values[value.index()].value {
            bits if signed => ops::signed(bits, dfg.value_type(value).bits()),
            bits => bits as i128,
        };
        let leaf = &|leaf| self.iterations.leaf(leaf, values);
        let is_assumed = |count: &Count| {
            count.assumptions.iter().try_fold(true, |all, &cond| {
                Some(all && exprs.evaluate_cond(cond, leaf)?)
            })
        };
        let on = |l: Loop| {
            format!(
                "{} is on iteration {}",
                scev.loops().header(l),
                self.iterations.of(l)
            )
        };
        match *statement {
            Statement::Equals(value, e) => {
                let (seen, predicted) = (read(value, true), exprs.evaluate(e, leaf));
                // A step may hold a division that the loop has not reached yet.
                predicted
                    .map_or(!exprs.can_trap(e), |predicted| predicted != seen as i64)
                    .then(|| {
                        format!(
                            "{value} is {} = {predicted:?}, but it is {seen}",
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
                    && exprs.evaluate_unsigned(until, leaf)? < self.iterations.of(l)
                {
                    return None;
                }
                let start: i128 = if signed {
                    exprs.evaluate(start, leaf)?.into()
                } else {
                    exprs.evaluate_unsigned(start, leaf)?.into()
                };
                let exact = start
                    + i128::from(exprs.evaluate(step, leaf)?) * i128::from(self.iterations.of(l));
                let seen = read(value, signed);
                (exact != seen).then(|| {
                    format!(
                        "{value} has not wrapped, but it is {seen} for {exact} when {}",
                        on(l)
                    )
                })
            }
            Statement::Reached(l, ref count) | Statement::NotPast(l, ref count) => {
                let is_exact = matches!(statement, Statement::Reached(..));
                if !is_assumed(count)? {
                    return (is_exact && count.never_otherwise)
                        .then(|| "this exit is never taken when an assumption fails".into());
                }
                let predicted = exprs.evaluate_unsigned(count.backedges, leaf)?;
                let holds = predicted == self.iterations.of(l)
                    || (predicted > self.iterations.of(l) && !is_exact);
                (!holds).then(|| {
                    format!(
                        "the count is {} = {predicted}, but {}",
                        scev.display(count.backedges),
                        on(l)
                    )
                })
            }
            Statement::AtMost(l, max) => (self.iterations.of(l) > max)
                .then(|| format!("the count is at most {max}, but {}", on(l))),
            Statement::Unreachable => Some("this exit is never taken".into()),
        }
    }
}
