//! A build together with data: runs it, and checks that its contenders agree.

use crate::jit::Entry;
use crate::language::program::FAILED;
use crate::layout::{Arg, PAGE};
use crate::{Build, Contender, Input, Kernel, Size, Style};
use anyhow::{Result, ensure};
use std::time::{Duration, Instant};

/// One kernel, in one style, on one input.
pub struct Case<'a> {
    build: &'a Build,
    input: &'a Input,
    args: Vec<Arg>,
    /// Holds the working copy of the input's memory, from its first page boundary on.
    storage: Vec<u8>,
    zero_floats: bool,
}

impl<'a> Case<'a> {
    /// # Panics
    /// If `build` and `input` are for different kernels.
    pub fn new(build: &'a Build, input: &'a Input) -> Case<'a> {
        assert_eq!(build.kernel.name, input.kernel.name);
        let storage = vec![0; input.memory.len() + PAGE];
        let args = input.layout.args(build.style);
        let mut case = Case {
            build,
            input,
            args,
            storage,
            zero_floats: false,
        };
        case.memory().copy_from_slice(&input.memory);
        case
    }

    /// The build that it runs.
    pub fn build(&self) -> &'a Build {
        self.build
    }

    /// Its kernel, style and size.
    pub fn key(&self) -> (&'static Kernel, Style, Size) {
        (self.build.kernel, self.build.style, self.input.size)
    }

    /// The block of memory that holds the arrays, as it is now.
    pub fn memory(&mut self) -> &mut [u8] {
        let start = self.storage.as_ptr().align_offset(PAGE);
        &mut self.storage[start..][..self.input.memory.len()]
    }

    /// From now on, sets the float arrays to zero. Where arrays overlap, other values feed back
    /// into themselves and end as denormals or infinities.
    pub fn zero_floats(&mut self) {
        self.zero_floats = true;
        self.restore();
    }

    /// Undoes what calls have written.
    pub fn restore(&mut self) {
        let (input, zero_floats) = (self.input, self.zero_floats);
        let memory = self.memory();
        for range in &input.layout.written {
            memory[range.clone()].copy_from_slice(&input.memory[range.clone()]);
        }
        for placed in &input.layout.arrays {
            if zero_floats && placed.array.element.is_float() {
                memory[placed.bytes.clone()].fill(0);
            }
        }
    }

    /// Calls each contender once, and fails unless result and memory agree with stock bit for bit.
    /// Returns that result.
    pub fn check(&mut self) -> Result<u64> {
        let mut expected: Option<(u64, Vec<u8>)> = None;
        let input = self.input;
        for contender in self.build.contenders() {
            self.memory().copy_from_slice(&input.memory);
            let (result, _) = self.call(self.entries(contender)[0], 1);
            let memory = self.memory();
            let (stock, stock_memory) = expected.get_or_insert_with(|| (result, memory.to_vec()));
            ensure!(
                result == *stock,
                "{contender} returns {result:#x}, and stock {stock:#x}"
            );
            input.compare(contender, memory, stock_memory)?;
        }
        let (result, _) = expected.expect("stock is always loaded");
        ensure!(result != FAILED, "a bounds check fails");
        Ok(result)
    }

    /// The time of `times` calls, spread over the contender's placements.
    pub fn time(&mut self, contender: Contender, times: u64) -> Duration {
        let entries = self.entries(contender);
        let count = entries.len() as u64;
        let shares = entries
            .into_iter()
            .zip(0..)
            .map(|(entry, nth)| (entry, (times + nth) / count));
        shares.map(|(entry, share)| self.repeat(entry, share)).sum()
    }

    /// The time of `times` calls. Restoring an input that the kernel consumes does not count.
    pub(crate) fn repeat(&mut self, entry: Entry, times: u64) -> Duration {
        if !self.build.kernel.consumes_input && times > 0 {
            return self.call(entry, times).1;
        }
        let once = |_| {
            self.restore();
            self.call(entry, 1).1
        };
        (0..times).map(once).sum()
    }

    fn entries(&self, contender: Contender) -> Vec<Entry> {
        let own = self
            .build
            .entries
            .iter()
            .filter(|entry| entry.0 == contender);
        own.map(|entry| entry.1).collect()
    }

    fn call(&mut self, entry: Entry, times: u64) -> (u64, Duration) {
        let (build, args) = (self.build, self.args.clone());
        let calls = build.caller.call(entry, &args, self.memory(), times);
        let start = Instant::now();
        (calls(), start.elapsed())
    }
}
