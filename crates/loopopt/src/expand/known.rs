//! What the expander can reuse, in tables that roll back.

use super::poly::Poly;
use clif_scev::{Expr, Exprs, Kind};
use cranelift_codegen::ir::{InstructionData, Type, Value};
use rustc_hash::FxHashMap;
use std::iter::successors;

/// How many of the latest sums and products that share an atom are tried.
const MAX_CANDIDATES: usize = 32;

/// A state of an [`Expander`](super::Expander).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark(usize);

/// A value that equals `poly + offset`, and may be a part of what is wanted.
pub(super) struct Part {
    /// Has no constant term.
    pub poly: Poly,
    pub offset: i64,
    pub value: Value,
    /// [`Poly::atom_bits`].
    pub atom_bits: u64,
    /// The previous part filed under the same atom.
    previous: Option<u32>,
}

/// An instruction with its controlling type.
pub(super) type Operation = (Type, InstructionData);

enum Change {
    Value(Expr, Option<Value>),
    Operation(Operation),
    Part(Expr),
}

#[derive(Default)]
pub(super) struct Known {
    values: FxHashMap<Expr, Value>,
    operations: FxHashMap<Operation, Value>,
    parts: Vec<Part>,
    latest_part: FxHashMap<Expr, u32>,
    trail: Vec<Change>,
}

impl Known {
    pub fn value(&self, e: Expr) -> Option<Value> {
        self.values.get(&e).copied()
    }

    pub fn operation(&self, operation: &Operation) -> Option<Value> {
        self.operations.get(operation).copied()
    }

    /// Different for each new operation until the next rollback.
    pub fn operation_count(&self) -> u32 {
        self.operations.len() as u32
    }

    /// The parts filed under `atom`, latest first. Each is filed under just one of its atoms.
    pub fn parts(&self, atom: Expr) -> impl Iterator<Item = &Part> {
        let part = |index: u32| &self.parts[index as usize];
        let latest = self.latest_part.get(&atom).copied().map(part);
        successors(latest, move |later| later.previous.map(part)).take(MAX_CANDIDATES)
    }

    pub fn learn(&mut self, exprs: &Exprs, e: Expr, value: Value) {
        match exprs.kind(e) {
            // A fresh constant costs no register.
            Kind::Const(_) => return,
            Kind::Sum { .. } | Kind::Product(_) => {
                let mut poly = Poly::of(exprs, e);
                let offset = poly.take_constant();
                self.add_part(exprs, poly, offset, value);
            }
            _ => {}
        }
        self.add_value(e, value);
    }

    pub fn add_value(&mut self, e: Expr, value: Value) {
        let old = self.values.insert(e, value);
        self.trail.push(Change::Value(e, old));
    }

    pub fn add_operation(&mut self, operation: Operation, value: Value) {
        self.operations.insert(operation, value);
        self.trail.push(Change::Operation(operation));
    }

    pub fn add_part(&mut self, exprs: &Exprs, poly: Poly, offset: i64, value: Value) {
        // What varies is what a search needs most, and the newest atom is the most particular.
        let key = poly
            .atoms()
            .max_by_key(|&a| (exprs.has_iteration(a), a.as_u32()));
        let Some(key) = key.filter(|_| poly.is_small()) else {
            return;
        };
        // One of the values that are a constant apart is enough, and none is better than no offset.
        let atom_bits = poly.atom_bits();
        let serves = |part: &Part| {
            part.atom_bits == atom_bits && (offset != 0 || part.offset == 0) && part.poly == poly
        };
        if self.parts(key).any(serves) {
            return;
        }
        let previous = self.latest_part.insert(key, self.parts.len() as u32);
        self.parts.push(Part {
            poly,
            offset,
            value,
            atom_bits,
            previous,
        });
        self.trail.push(Change::Part(key));
    }

    pub fn mark(&self) -> Mark {
        Mark(self.trail.len())
    }

    pub fn rollback(&mut self, mark: Mark) {
        for change in self.trail.drain(mark.0..).rev() {
            match change {
                Change::Value(e, Some(old)) => _ = self.values.insert(e, old),
                Change::Value(e, None) => _ = self.values.remove(&e),
                Change::Operation(operation) => _ = self.operations.remove(&operation),
                Change::Part(key) => match self.parts.pop().and_then(|part| part.previous) {
                    Some(previous) => _ = self.latest_part.insert(key, previous),
                    None => _ = self.latest_part.remove(&key),
                },
            }
        }
    }
}
