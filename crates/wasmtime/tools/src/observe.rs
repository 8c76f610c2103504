//! Compiles a module and records what the pass got, said and made.

use anyhow::{Result, anyhow};
use clif_loopopt::{Config, Outcome, Remark};
use clif_loopopt_wasmtime::Pass;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{
    AliasRegion, AliasRegionData, Block, Function, InstBuilder, MemFlagsData, Opcode, types,
};
use cranelift_codegen::isa::TargetIsa;
use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use wasmtime::{Engine, Module};
use wasmtime_environ::Tunables;
use wasmtime_internal_cranelift::loop_pass::{self, HeapData, LoopPass};

/// What to record besides the remarks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    /// Nothing.
    Remarks,
    /// Each function before and after the pass.
    Clif,
    /// How often each remark's loop runs. This adds counters to the code.
    Counts,
    /// Nothing, but each trap reports the source location that its instruction has in CLIF.
    ExactTraps {
        /// Whether to run the pass first.
        pass: bool,
    },
}

/// What became of one function.
#[derive(Default)]
pub struct Seen {
    /// Its place among the functions that the module defines.
    pub index: usize,
    /// What Wasmtime told the pass.
    pub memories: Vec<(HeapData, AliasRegion)>,
    /// What the pass got, under [`Watch::Clif`].
    pub before: Option<Function>,
    /// What the pass made, under [`Watch::Clif`].
    pub after: Option<Function>,
    /// What the pass said.
    pub remarks: Vec<Remark>,
    /// How long the pass took.
    pub time: Duration,
    counters: Vec<&'static AtomicU64>,
}

impl Seen {
    /// Whether the pass says that it made new code.
    pub fn was_optimized(&self) -> bool {
        self.remarks
            .iter()
            .any(|remark| matches!(remark.outcome, Outcome::Applied { .. }))
    }

    /// Under [`Watch::Counts`], each remark and how often its block has run: the new code's if
    /// something was applied, else the original header.
    pub fn counts(&self) -> impl Iterator<Item = (&Remark, u64)> {
        let counts = self.counters.iter().map(|c| c.load(Ordering::Relaxed));
        self.remarks.iter().zip(counts)
    }
}

/// The result of [`compile`].
pub struct Compiled {
    /// An error also if the compiler panicked.
    pub module: Result<Module>,
    /// The functions that reached the pass.
    pub functions: Vec<Seen>,
}

thread_local! {
    static LOG: RefCell<Option<(Watch, Vec<Seen>)>> = const { RefCell::new(None) };
}

/// Installs the observed pass, unless that has been done.
pub fn install(config: Config) {
    static OBSERVER: std::sync::OnceLock<Observer> = std::sync::OnceLock::new();
    loop_pass::set(OBSERVER.get_or_init(|| Observer(Pass::new(config))));
}

/// Compiles `wasm`, binary or text, with an engine from [`Options`](crate::options::Options).
pub fn compile(engine: &Engine, wasm: &[u8], watch: Watch) -> Compiled {
    let compile = AssertUnwindSafe(|| Module::new(engine, wasm));
    let (module, functions) = record(watch, || panic::catch_unwind(compile));
    let module = match module {
        Ok(module) => module.map_err(Into::into),
        Err(_) => Err(anyhow!("the compiler panicked")),
    };
    Compiled { module, functions }
}

/// Records the functions that `work` compiles on this thread.
pub fn record<T>(watch: Watch, work: impl FnOnce() -> T) -> (T, Vec<Seen>) {
    LOG.set(Some((watch, Vec::new())));
    let result = work();
    (result, LOG.take().map(|log| log.1).unwrap_or_default())
}

struct Observer(Pass);

impl LoopPass for Observer {
    fn version(&self) -> &str {
        self.0.version()
    }

    fn run(
        &self,
        func: &mut Function,
        isa: &dyn TargetIsa,
        memories: &[(HeapData, AliasRegion)],
        tunables: &Tunables,
    ) {
        LOG.with_borrow_mut(|log| {
            let Some((watch, functions)) = log else {
                return self.0.run(func, isa, memories, tunables);
            };
            // Recorded first, so that the input outlives a panic.
            let seen = functions.push_mut(Seen {
                index: func.name.get_user().map_or(0, |name| name.index as usize),
                memories: memories.to_vec(),
                before: (*watch == Watch::Clif).then(|| func.clone()),
                ..Seen::default()
            });
            let start = Instant::now();
            if *watch != (Watch::ExactTraps { pass: false }) {
                seen.remarks = self.0.optimize(func, isa, memories, tunables);
            }
            seen.time = start.elapsed();
            match watch {
                Watch::Remarks => {}
                Watch::Clif => seen.after = Some(func.clone()),
                Watch::ExactTraps { .. } => isolate_traps(func),
                Watch::Counts => {
                    let blocks = seen.remarks.iter().map(|remark| match remark.outcome {
                        Outcome::Applied { block, .. } => block,
                        Outcome::Declined { .. } => remark.header,
                    });
                    seen.counters = blocks.map(|block| count(func, isa, block)).collect();
                }
            }
        });
    }
}

/// Cranelift folds a load into the instruction that uses it, and a `trap` into the branch to it,
/// and drops a store that the next one overwrites. It then reports the other instruction's
/// location. A sequence point between the two prevents it.
fn isolate_traps(func: &mut Function) {
    let mut at = FuncCursor::new(func);
    while at.next_block().is_some() {
        let mut follows_access = false;
        while let Some(inst) = at.next_inst() {
            let (dfg, data) = (&at.func.dfg, at.func.dfg.insts[inst]);
            let may_fault = data
                .memflags()
                .is_some_and(|flags| !dfg.mem_flags[flags].notrap());
            if follows_access || data.opcode() == Opcode::Trap {
                at.ins().sequence_point();
            }
            follows_access = may_fault;
        }
    }
}

/// Makes `block` count its executions.
fn count(func: &mut Function, isa: &dyn TargetIsa, block: Block) -> &'static AtomicU64 {
    // Leaked, since the code holds its address.
    let counter: &AtomicU64 = Box::leak(Box::default());
    if func.layout.is_block_inserted(block) {
        let region = func.dfg.alias_regions.insert(AliasRegionData {
            user_id: u32::MAX,
            description: "counters".into(),
        });
        let flags = MemFlagsData::trusted().with_alias_region(Some(region));
        let mut at = FuncCursor::new(func).at_first_insertion_point(block);
        let address = counter.as_ptr().expose_provenance() as i64;
        let address = at.ins().iconst(isa.pointer_type(), address);
        let old = at.ins().load(types::I64, flags, address, 0);
        let new = at.ins().iadd_imm_s(old, 1);
        at.ins().store(flags, new, address, 0);
    }
    counter
}
