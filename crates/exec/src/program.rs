//! A job, checked and compiled: the part of running it that is the same on every machine.

use crate::code::Code;
use crate::glue;
use crate::job::{BUFFER_STRIDE, Call, End, Job, MAX_BUFFERS};
use anyhow::{Context, Result, ensure};
use cranelift_codegen::isa::TargetIsa;
use cranelift_module::{DataDescription, FuncId, Linkage, Module, ModuleRelocTarget};
use std::collections::{HashMap, HashSet};
use std::fmt;

/// The signal that ends a call whose CPU time is used up.
pub const TIMEOUT_SIGNAL: i32 = libc::SIGVTALRM;

/// The signals that end a call.
pub const SIGNALS: [i32; 6] = [
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGSEGV,
    TIMEOUT_SIGNAL,
];

/// Why a process that makes calls can die, although it catches their faults.
pub const DAMAGE: &str = "the code probably wrote outside its buffers and stack slots";

/// The error for a job that refers to a function or to data that it does not hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Undefined(pub String);

impl fmt::Display for Undefined {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} is not defined", self.0)
    }
}

impl std::error::Error for Undefined {}

/// A compiled job.
pub struct Program<'a> {
    job: &'a Job,
    /// The job's functions, then a trampoline for each signature that is called.
    code: Vec<Code>,
    /// One for each of the job's calls.
    pub entries: Vec<Entry<'a>>,
}

/// A call that is ready to be made.
pub struct Entry<'a> {
    pub call: &'a Call,
    /// An index into what [`Program::define`] returns, as `call.function` is.
    pub trampoline: usize,
    pub slots: Vec<u8>,
}

/// Where a call stopped. The signal is 0 if it returned.
#[derive(Clone, Copy)]
pub struct Stop {
    pub signal: i32,
    pub pc: u64,
}

impl<'a> Program<'a> {
    /// Compiles `job`, which may also call `imports`.
    ///
    /// Every fault of the job shows here, before it can spoil a shared module.
    pub fn compile(job: &'a Job, isa: &dyn TargetIsa, imports: &[String]) -> Result<Self> {
        let compile = |func: &_| Code::compile(Clone::clone(func), isa);
        let mut code: Vec<_> = job.functions.iter().map(compile).collect::<Result<_>>()?;
        let known: HashSet<_> = names(job).chain(imports.iter().cloned()).collect();
        if let Some(name) = code
            .iter()
            .flat_map(Code::symbols)
            .find(|name| !known.contains(*name))
        {
            return Err(Undefined(name.to_owned()).into());
        }

        let mut trampolines = HashMap::new();
        let mut entries = Vec::new();
        for call in &job.calls {
            let func = (job.functions.get(call.function))
                .with_context(|| format!("the job has no function {}", call.function))?;
            ensure!(
                call.memory.len() <= MAX_BUFFERS,
                "more than {MAX_BUFFERS} buffers"
            );
            let fits = |buffer: &Vec<u8>| buffer.len() as u64 <= BUFFER_STRIDE / 2;
            ensure!(
                call.memory.iter().all(fits),
                "a buffer is larger than 8 GiB"
            );
            let slots = glue::pack(&func.signature, &call.args)
                .with_context(|| format!("cannot call {}", func.name))?;
            let trampoline = *trampolines.entry(&func.signature).or_insert(code.len());
            if trampoline == code.len() {
                code.push(glue::trampoline(&func.signature, isa)?);
            }
            entries.push(Entry {
                call,
                trampoline,
                slots,
            });
        }
        Ok(Program { job, code, entries })
    }

    /// How many functions and trampolines there are.
    pub fn functions(&self) -> usize {
        self.code.len()
    }

    /// The size of one of them, in bytes.
    pub fn size_of(&self, function: usize) -> u64 {
        self.code[function].size()
    }

    /// An upper bound on the bytes of code and data.
    pub fn room(&self) -> usize {
        let data = self.job.data.iter().map(|data| data.bytes.len() + 32);
        self.code.iter().map(Code::room).chain(data).sum()
    }

    /// Adds the code and data to `module`, and returns the ids of the functions and trampolines.
    pub fn define(&self, module: &mut dyn Module) -> Result<Vec<FuncId>> {
        let signature = module.make_signature();
        let mut ids = Vec::new();
        for _ in &self.code {
            ids.push(module.declare_anonymous_function(&signature)?);
        }
        let functions = &ids[..self.job.functions.len()];
        let mut targets: Vec<ModuleRelocTarget> = functions.iter().map(|&id| id.into()).collect();
        for data in &self.job.data {
            let id = module.declare_anonymous_data(false, false)?;
            let mut description = DataDescription::new();
            description.define(data.bytes.as_slice().into());
            description.set_align(16);
            module.define_data(id, &description)?;
            targets.push(id.into());
        }
        let mut symbols = HashMap::new();
        for (name, target) in names(self.job).zip(targets) {
            symbols.entry(name).or_insert(target);
        }
        for (code, &id) in self.code.iter().zip(&ids) {
            code.define(module, id, |module, name| match symbols.get(name) {
                Some(target) => Ok(target.clone()),
                None => Ok(glue::declare(module, name, Linkage::Import)?.into()),
            })?;
        }
        Ok(ids)
    }

    /// How `call` ended, given the address of each function that [`Program::define`] returned.
    pub fn end(&self, call: &Call, stop: Stop, slots: &[u8], addresses: &[u64]) -> End {
        match stop.signal {
            0 => End::Returned(glue::unpack(
                &self.job.functions[call.function].signature,
                slots,
            )),
            TIMEOUT_SIGNAL => End::TimedOut,
            signal => (self.code.iter().zip(addresses))
                .find_map(|(code, start)| code.trap_at(stop.pc.checked_sub(*start)?))
                .map_or(End::Crashed(signal), |(code, srcloc)| End::Trapped {
                    code,
                    srcloc,
                }),
        }
    }
}

/// The names of the job's functions, then of its data.
fn names(job: &Job) -> impl Iterator<Item = String> {
    let functions = job.functions.iter().map(|func| func.name.to_string());
    functions.chain(job.data.iter().map(|data| data.name.clone()))
}
