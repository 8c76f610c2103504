//! The `; embedder:` comments, which state in CLIF text what an [`Embedder`] would know.
//!
//! This crate is a part of the `clif-loopopt` command, and has no stable API.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod ask;
mod read;
mod write;

pub use ask::with_facts;

use clif_loopopt::{Embedder, Extent};
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::{Block, Function, GlobalValue, GlobalValueData, Inst, Opcode, Value};
use std::collections::{BTreeMap, HashMap, HashSet};

/// What starts the body of such a comment.
pub const PREFIX: &str = "embedder:";

/// A fact about the access or the loop header that its comment follows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Mark {
    NeverFaults,
    AlwaysAccessible,
    Volatile,
    Poll,
    Skip,
}

impl Mark {
    const NAMES: [(Mark, &str); 5] = [
        (Mark::NeverFaults, "never-faults"),
        (Mark::AlwaysAccessible, "always-accessible"),
        (Mark::Volatile, "volatile"),
        (Mark::Poll, "poll"),
        (Mark::Skip, "skip"),
    ];

    /// Whether it can stand after `entity`, and what it has to follow.
    fn fits(self, func: &Function, entity: AnyEntity) -> (bool, &'static str) {
        let opcode = match entity {
            AnyEntity::Inst(inst) => func.dfg.insts[inst].opcode(),
            _ => Opcode::Nop,
        };
        match self {
            Mark::NeverFaults | Mark::Volatile => {
                (opcode.can_load() || opcode.can_store(), "a load or store")
            }
            Mark::AlwaysAccessible | Mark::Poll => (opcode.can_load(), "a load"),
            Mark::Skip => (matches!(entity, AnyEntity::Block(_)), "a block header"),
        }
    }
}

/// A number that is stated of the loop header or the branch that its comment follows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Hint {
    Trips,
    Frequency,
    Bias,
}

impl Hint {
    const NAMES: [(Hint, &str); 3] = [
        (Hint::Trips, "trips"),
        (Hint::Frequency, "frequency"),
        (Hint::Bias, "bias"),
    ];

    fn allows(self, value: f32) -> bool {
        (0.0..=if self == Hint::Bias { 1.0 } else { f32::MAX }).contains(&value)
    }
}

/// The facts about one function.
#[derive(Default)]
pub struct Facts {
    /// The bytes of each symbol, from its start.
    constants: BTreeMap<GlobalValue, Vec<u8>>,
    extents: BTreeMap<Value, Extent>,
    marks: HashSet<(AnyEntity, Mark)>,
    hints: HashMap<(AnyEntity, Hint), f32>,
}

impl Facts {
    /// Each symbol that is read-only data, with its bytes from its start.
    pub fn constants(&self) -> impl Iterator<Item = (GlobalValue, &[u8])> {
        (self.constants.iter()).map(|(&symbol, bytes)| (symbol, &bytes[..]))
    }

    /// The facts without which the function would mean something else. The others only give the
    /// pass more freedom.
    pub fn binding(&self) -> Facts {
        let binds = |(_, mark): &_| matches!(mark, Mark::Volatile | Mark::Poll | Mark::Skip);
        Facts {
            constants: self.constants.clone(),
            marks: self.marks.iter().copied().filter(binds).collect(),
            ..Facts::default()
        }
    }

    fn has(&self, entity: impl Into<AnyEntity>, mark: Mark) -> bool {
        self.marks.contains(&(entity.into(), mark))
    }
}

impl Embedder for Facts {
    fn constant_data(&self, func: &Function, symbol: GlobalValue) -> Option<&[u8]> {
        let GlobalValueData::Symbol { offset, .. } = &func.global_values[symbol] else {
            return None;
        };
        self.constants
            .get(&symbol)?
            .get(usize::try_from(offset.bits()).ok()?..)
    }

    fn extent(&self, _: &Function, base: Value) -> Option<Extent> {
        self.extents.get(&base).copied()
    }

    fn never_faults(&self, _: &Function, access: Inst) -> bool {
        self.has(AnyEntity::Function, Mark::NeverFaults) || self.has(access, Mark::NeverFaults)
    }

    fn always_accessible(&self, _: &Function, load: Inst) -> bool {
        self.has(load, Mark::AlwaysAccessible)
    }

    fn is_volatile(&self, _: &Function, access: Inst) -> bool {
        self.has(access, Mark::Volatile)
    }

    fn is_poll(&self, _: &Function, load: Inst) -> bool {
        self.has(load, Mark::Poll)
    }

    fn trip_count(&self, _: &Function, header: Block) -> Option<f32> {
        self.hints.get(&(header.into(), Hint::Trips)).copied()
    }

    fn frequency(&self, _: &Function, header: Block) -> Option<f32> {
        self.hints.get(&(header.into(), Hint::Frequency)).copied()
    }

    fn branch_bias(&self, _: &Function, branch: Inst) -> Option<f32> {
        self.hints.get(&(branch.into(), Hint::Bias)).copied()
    }

    fn skips_loop(&self, _: &Function, header: Block) -> bool {
        self.has(header, Mark::Skip)
    }
}
