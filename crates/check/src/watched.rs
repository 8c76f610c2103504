//! Follows the accesses through which a function sees other threads: volatile ones, and polls.

use crate::model::{Observer, Start};
use crate::subject::instructions;
use clif_loopopt::Embedder;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, Inst};

/// What the embedder says of each access of a function. Cranelift's mid-end keeps their numbers.
pub struct Marks(SecondaryMap<Inst, Option<Mark>>);

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    VolatileLoad,
    VolatileStore,
    Poll,
}

impl Marks {
    pub fn new(func: &Function, embedder: &dyn Embedder) -> Marks {
        let mut marks = SecondaryMap::new();
        for inst in instructions(func) {
            let opcode = func.dfg.insts[inst].opcode();
            marks[inst] = match () {
                () if opcode.can_store() => {
                    (embedder.is_volatile(func, inst)).then_some(Mark::VolatileStore)
                }
                () if !opcode.can_load() => None,
                () if embedder.is_volatile(func, inst) => Some(Mark::VolatileLoad),
                () => embedder.is_poll(func, inst).then_some(Mark::Poll),
            };
        }
        Marks(marks)
    }
}

/// The marked accesses of one run.
pub struct Log<'a> {
    marks: &'a Marks,
    start: &'a Start<'a>,
    volatile: Vec<(Mark, u64, usize)>,
    polls: Vec<Inst>,
    /// The addresses that this run or the original has polled, and how often they were accessed. A
    /// copy of a poll need not be marked.
    polled: Vec<u64>,
    looks: usize,
    /// Whether there was a volatile access or a look in the cycle of an endless run.
    watches_for_ever: bool,
}

impl<'a> Log<'a> {
    pub fn new(marks: &'a Marks, start: &'a Start, original: Option<&Log>) -> Log<'a> {
        Log {
            marks,
            start,
            volatile: Vec::new(),
            polls: Vec::new(),
            polled: original.map_or(Vec::new(), |log| log.polled.clone()),
            looks: 0,
            watches_for_ever: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.volatile.is_empty() && self.polls.is_empty()
    }

    pub fn has_same_volatiles(&self, other: &Log) -> bool {
        self.volatile == other.volatile
    }

    /// Whether this run makes the volatile accesses of `other`, in their order, and perhaps more.
    pub fn has_volatiles_of(&self, other: &Log) -> bool {
        let mut own = self.volatile.iter();
        (other.volatile.iter()).all(|access| own.any(|it| it == access))
    }

    /// Whether this run looks at what is polled as often as `other` runs the polls that `count`.
    pub fn has_polls_of(&self, other: &Log, count: impl Fn(Inst) -> bool) -> bool {
        self.looks >= other.polls.iter().filter(|&&poll| count(poll)).count()
    }

    /// Whether another thread could end this run, which is endless on its own.
    pub fn watches_for_ever(&self) -> bool {
        self.watches_for_ever
    }
}

impl Observer for Log<'_> {
    fn access(&mut self, inst: Inst, address: u64, size: usize) {
        match self.marks.0[inst] {
            Some(Mark::Poll) => {
                self.polls.push(inst);
                if !self.polled.contains(&address) {
                    self.polled.push(address);
                }
            }
            Some(mark) => {
                let mut shared = self.start.buffers.iter().filter(|it| !it.is_context);
                if shared.any(|it| address.wrapping_sub(it.address) < it.bytes.len() as u64) {
                    self.volatile.push((mark, address, size));
                    self.watches_for_ever = true;
                }
            }
            None => {}
        }
        if self.polled.contains(&address) {
            self.looks += 1;
            self.watches_for_ever = true;
        }
    }

    fn cycle(&mut self) {
        self.watches_for_ever = false;
    }
}
