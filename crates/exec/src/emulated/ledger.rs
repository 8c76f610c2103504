//! The file through which calls reach the driver and outcomes come back.
//!
//! The driver maps it, and maps each buffer straight from it, so that it copies nothing. Fields are
//! 64-bit words, and positions are offsets into the file.
//!
//! | Part | Fields |
//! |---|---|
//! | Header | the first record, or 0; an `itimerval`; the size of the addresses; the seconds after which a call's process is given up, or 0 |
//! | Addresses | of every function, which the driver fills in |
//! | Record | the next record, or 0; the slots; where the addresses of the trampoline and the callee are; the signal and the program counter, which the driver fills in; buffers, until address 0 |
//! | Buffer | its address; its length; its contents, which start a page |

use super::FIRST_BUFFER;
use crate::child::patience;
use crate::job::{BUFFER_STRIDE, Outcome};
use crate::native::page_size;
use crate::program::{Program, Stop};
use anyhow::Result;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

const ADDRESSES: usize = 56;
const SIGNAL: usize = 32;
const PC: usize = 40;

pub struct Ledger {
    bytes: Vec<u8>,
    functions: usize,
    /// Where the parts of each call lie.
    calls: Vec<Places>,
}

struct Places {
    record: usize,
    slots: Range<usize>,
    buffers: Vec<Range<usize>>,
}

impl Ledger {
    /// The ledger for each call of each program. A time limit of zero is none.
    pub fn new(programs: &[&Program], time_limit: Duration) -> Ledger {
        let functions = programs.iter().map(|program| program.functions()).sum();
        let mut ledger = Ledger {
            bytes: Vec::new(),
            functions,
            calls: Vec::new(),
        };
        let (seconds, micros) = (
            time_limit.as_secs().min(1 << 30),
            time_limit.subsec_micros().into(),
        );
        ledger.push_words(&[0, seconds, micros, seconds, micros, 8 * functions as u64]);
        ledger.push_words(&[match time_limit {
            Duration::ZERO => 0,
            limit => patience(limit).into(),
        }]);
        ledger.push_words(&vec![0; functions]);

        let (mut link, mut addresses) = (0, ADDRESSES);
        for program in programs {
            for entry in &program.entries {
                let buffers: Vec<_> = entry
                    .call
                    .memory
                    .iter()
                    .map(|bytes| ledger.push(bytes, page_size()))
                    .collect();
                let slots = ledger.push(&entry.slots, 16);
                let [trampoline, callee] =
                    [entry.trampoline, entry.call.function].map(|i| (addresses + 8 * i) as u64);
                let record = ledger.push_words(&[0, slots.start as u64, trampoline, callee, 0, 0]);
                for (i, buffer) in (0..).zip(&buffers).filter(|(_, buffer)| !buffer.is_empty()) {
                    ledger.push_words(&[
                        FIRST_BUFFER + i * BUFFER_STRIDE,
                        buffer.len() as u64,
                        buffer.start as u64,
                    ]);
                }
                ledger.push_words(&[0]);
                ledger.bytes[link..link + 8].copy_from_slice(&(record as u64).to_le_bytes());
                link = record;
                ledger.calls.push(Places {
                    record,
                    slots,
                    buffers,
                });
            }
            addresses += 8 * program.functions();
        }
        ledger
    }

    /// A new file that holds the ledger.
    pub fn to_file(&self) -> Result<File> {
        let file = tempfile::tempfile()?;
        file.write_all_at(&self.bytes, 0)?;
        Ok(file)
    }

    /// Takes in what the driver wrote to `file`.
    pub fn reload(&mut self, file: &File) -> Result<()> {
        Ok(file.read_exact_at(&mut self.bytes, 0)?)
    }

    /// The address of each function of each program.
    pub fn addresses(&self) -> Vec<u64> {
        (0..self.functions)
            .map(|i| self.word(ADDRESSES + 8 * i))
            .collect()
    }

    /// The outcome of each call of each of the programs that the ledger was made for.
    pub fn outcomes(&self, programs: &[&Program]) -> Vec<Vec<Outcome>> {
        let addresses = self.addresses();
        let (mut addresses, mut calls) = (&addresses[..], self.calls.iter());
        let mut all = Vec::new();
        for program in programs {
            let outcomes = program
                .entries
                .iter()
                .zip(&mut calls)
                .map(|(entry, places)| {
                    let stop = Stop {
                        signal: self.word(places.record + SIGNAL) as i32,
                        pc: self.word(places.record + PC),
                    };
                    Outcome {
                        end: program.end(
                            entry.call,
                            stop,
                            &self.bytes[places.slots.clone()],
                            addresses,
                        ),
                        memory: places
                            .buffers
                            .iter()
                            .map(|buffer| self.bytes[buffer.clone()].to_vec())
                            .collect(),
                    }
                });
            all.push(outcomes.collect());
            addresses = &addresses[program.functions()..];
        }
        all
    }

    /// Appends `bytes`, padded at both ends to a multiple of `alignment`.
    fn push(&mut self, bytes: &[u8], alignment: usize) -> Range<usize> {
        let start = self.bytes.len().next_multiple_of(alignment);
        self.bytes.resize(start, 0);
        self.bytes.extend(bytes);
        self.bytes
            .resize(self.bytes.len().next_multiple_of(alignment), 0);
        start..self.bytes.len()
    }

    fn push_words(&mut self, words: &[u64]) -> usize {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.push(&bytes, 8).start
    }

    fn word(&self, at: usize) -> u64 {
        u64::from_le_bytes(self.bytes[at..at + 8].try_into().expect("8 bytes"))
    }
}
