//! Holds the patterns, extents and dependences of one loop's accesses against a run of the model.

use super::watch::Iterations;
use crate::STEP_LIMIT;
use crate::model::{Bits, Model, Observer, Role};
use crate::subject::Input;
use clif_scev::{Access, Assuming, Dependence, Distance, Expr, Extent, Leaf, Loop, Scev, Unknown};
use cranelift_codegen::ir::{Block, Inst, StackSlot, Value};
use std::collections::HashMap;

/// All pairs are asked about and compared, so only so many accesses count, and so many runs of them.
const MAX_ACCESSES: usize = 8;
const MAX_EVENTS: usize = 200;

type Answer<T> = Result<Assuming<T>, Unknown>;

/// What the analysis says of the accesses in `root`.
pub struct Claims {
    root: Loop,
    accesses: Vec<Access>,
    extents: Vec<Answer<Extent>>,
    /// For each access, its dependence on each.
    dependences: Vec<Vec<Answer<Dependence>>>,
}

/// One run of one access.
struct Event {
    access: usize,
    address: u64,
    iterations: Iterations,
}

struct Watcher<'a> {
    scev: &'a Scev<'a>,
    claims: &'a Claims,
    iterations: Iterations,
    /// Of the latest access, which may yet trap.
    address: u64,
    /// Since the root was entered.
    events: Vec<Event>,
    /// The addresses that patterns leave out, as the first access through each has shown them.
    bases: HashMap<(Option<StackSlot>, Option<Value>), u64>,
    result: Result<usize, String>,
}

impl Claims {
    pub fn new(scev: &mut Scev, root: Loop) -> Claims {
        let mut accesses = scev.accesses(root);
        accesses.truncate(MAX_ACCESSES);
        let extents = accesses.iter().map(|a| scev.extent(a)).collect();
        let dependences = (accesses.iter())
            .map(|a| accesses.iter().map(|b| scev.dependence(a, b)).collect())
            .collect();
        Claims {
            root,
            accesses,
            extents,
            dependences,
        }
    }

    /// How many runs of an access were compared, or the first claim that was false.
    pub fn run(&self, scev: &Scev, model: &Model, input: &Input) -> Result<usize, String> {
        let mut watcher = Watcher {
            scev,
            claims: self,
            iterations: Iterations::default(),
            address: 0,
            events: Vec::new(),
            bases: HashMap::new(),
            result: Ok(0),
        };
        if !self.accesses.is_empty() {
            model.run(input, Role::Original, STEP_LIMIT, &mut watcher);
        }
        watcher.result
    }
}

impl Observer for Watcher<'_> {
    fn enter(&mut self, block: Block, _: &[Bits]) {
        let (loops, root) = (self.scev.loops(), self.claims.root);
        self.iterations.enter(loops, block);
        if block == loops.header(root) && self.iterations.of(root) == 0 {
            self.events.clear();
            self.bases.clear();
        }
    }

    fn access(&mut self, _: Inst, address: u64, _: usize) {
        self.address = address;
    }

    fn execute(&mut self, inst: Inst, values: &[Bits]) {
        let access = self.claims.accesses.iter().position(|a| a.inst == inst);
        let (Some(access), Ok(compared), ..MAX_EVENTS) = (access, &self.result, self.events.len())
        else {
            return;
        };
        let compared = compared + 1;
        let event = Event {
            access,
            address: self.address,
            iterations: self.iterations.clone(),
        };
        let moment = Moment {
            scev: self.scev,
            values,
            event: &event,
        };
        let refutation = (self.misplacement(moment)).or_else(|| {
            let mut earlier = self.events.iter();
            earlier.find_map(|earlier| self.conflict(earlier, moment))
        });
        let header = self.scev.loops().header(self.claims.root);
        self.result = match refutation {
            Some(refutation) => Err(format!("in {header}, {inst} {refutation}")),
            None => Ok(compared),
        };
        self.events.push(event);
    }
}

/// An access that has just run.
#[derive(Clone, Copy)]
struct Moment<'a> {
    scev: &'a Scev<'a>,
    values: &'a [Bits],
    event: &'a Event,
}

impl Moment<'_> {
    fn leaf(self, leaf: Leaf) -> Option<i64> {
        self.event.iterations.leaf(leaf, self.values)
    }

    fn evaluate(self, e: Expr) -> Option<u64> {
        let value = self.scev.exprs.evaluate(e, &|leaf| self.leaf(leaf))?;
        Some(value as u64)
    }

    /// The answer, if its assumptions hold.
    fn granted<T>(self, answer: &Assuming<T>) -> Option<&T> {
        let holds = |&cond| self.scev.exprs.evaluate_cond(cond, &|leaf| self.leaf(leaf));
        let mut assumptions = answer.assumptions.iter();
        (assumptions.all(|cond| holds(cond) == Some(true))).then_some(&answer.value)
    }
}

impl Watcher<'_> {
    /// How the address contradicts its pattern or its extent, if it does.
    fn misplacement(&mut self, now: Moment) -> Option<String> {
        let access = &self.claims.accesses[now.event.access];
        let pattern = now.granted(access.pattern.as_ref().ok()?)?;
        let mut offset = now.evaluate(pattern.base)?;
        for level in &pattern.levels {
            let iteration = now.event.iterations.of(level.l);
            offset = offset.wrapping_add(now.evaluate(level.stride)?.wrapping_mul(iteration));
            let last = level.last.as_ref().and_then(|last| now.granted(last));
            if let Some(last) = last.and_then(|&last| now.evaluate(last))
                && iteration > last
            {
                return Some(format!(
                    "runs on iteration {iteration}, but `last` is {last}"
                ));
            }
        }
        let seen = now.event.address.wrapping_sub(offset);
        let base = match (access.origin.slot, access.pointer) {
            (None, None) => 0,
            key => *self.bases.entry(key).or_insert(seen),
        };
        if seen != base {
            let error = seen.wrapping_sub(base) as i64;
            return Some(format!("is {error} bytes from where its `pattern` says"));
        }
        let extent = now.granted(self.claims.extents[now.event.access].as_ref().ok()?)?;
        let (start, bytes) = (now.evaluate(extent.start)?, now.evaluate(extent.bytes)?);
        let end = u128::from(offset.wrapping_sub(start)) + u128::from(access.bytes);
        (end > bytes.into()).then(|| format!("reaches byte {end} of an `extent` of {bytes}"))
    }

    /// How it contradicts their dependence that both touch one byte, if it does.
    fn conflict(&self, earlier: &Event, now: Moment) -> Option<String> {
        let [a, b] = [earlier, now.event].map(|event| &self.claims.accesses[event.access]);
        let gap = now.event.address.wrapping_sub(earlier.address) as i64;
        let overlaps = -i64::from(b.bytes) < gap && gap < i64::from(a.bytes);
        (overlaps && (a.writes || b.writes)).then_some(())?;
        let answer = &self.claims.dependences[earlier.access][now.event.access];
        let dependence = now.granted(answer.as_ref().ok()?)?;
        let allows = |&(l, distance): &(Loop, Distance)| {
            let seen = now.event.iterations.of(l) as i64 - earlier.iterations.of(l) as i64;
            match distance {
                Distance::Exactly(e) => now.evaluate(e).is_none_or(|exact| exact as i64 == seen),
                Distance::Direction {
                    less,
                    equal,
                    greater,
                } => [greater, equal, less][(seen.signum() + 1) as usize],
            }
        };
        let holds = matches!(dependence, Dependence::Distances(all) if all.iter().all(allows));
        (!holds).then(|| format!("meets {}, but `dependence` says {dependence:?}", a.inst))
    }
}
