//! Runs a module with and without the pass, and compares all that its host can see.

use crate::observe::{self, Compiled, Watch};
use crate::options::Options;
use anyhow::{Context, Result, bail, ensure};
use std::sync::LazyLock;
use wasmtime::{
    Extern, ExternType, Instance, Memory, Module, SharedMemory, Store, StoreLimits,
    StoreLimitsBuilder, Trap, Val, WasmBacktrace,
};

/// Fuel that no test exhausts.
pub const PLENTY: u64 = 1 << 40;

/// One call of an export.
#[derive(Clone, Debug)]
pub struct Call {
    /// The export's name.
    pub name: String,
    /// Its arguments.
    pub args: Vec<Val>,
    /// The fuel that it starts with, if the engine meters.
    pub fuel: u64,
}

impl Call {
    /// A call that does not run out of fuel.
    pub fn new(name: &str, args: &[Val]) -> Self {
        Call {
            name: name.into(),
            args: args.into(),
            fuel: PLENTY,
        }
    }
}

/// How a call ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// With the bits of each result. A reference counts as 0 if null, else 1.
    Returned(Vec<u128>),
    /// With a trap, and the Wasm offset of each frame.
    Trapped(Trap, Vec<Option<usize>>),
    /// With an exception or a host's error.
    Failed(String),
}

impl End {
    /// Whether both are the same trap, at whatever offsets.
    fn is_same_trap(&self, other: &End) -> bool {
        matches!((self, other), (End::Trapped(x, _), End::Trapped(y, _)) if x == y)
    }

    fn offsets(&self) -> &[Option<usize>] {
        match self {
            End::Trapped(_, offsets) => offsets,
            _ => &[],
        }
    }

    fn of_error(error: &wasmtime::Error) -> Self {
        let frames = error.downcast_ref::<WasmBacktrace>().map(|b| b.frames());
        let offsets = frames.into_iter().flatten().map(|f| f.module_offset());
        match error.downcast_ref::<Trap>() {
            Some(&trap) => End::Trapped(trap, offsets.collect()),
            None => End::Failed(error.root_cause().to_string()),
        }
    }
}

fn bits(value: &Val) -> u128 {
    match *value {
        Val::I32(x) => x.cast_unsigned().into(),
        Val::I64(x) => x.cast_unsigned().into(),
        Val::F32(x) => x.into(),
        Val::F64(x) => x.into(),
        Val::V128(x) => x.into(),
        _ => value.ref_().is_some_and(|r| !r.is_null()).into(),
    }
}

/// An instance, with fresh memories for its imports.
pub struct Running {
    /// Its store.
    pub store: Store<StoreLimits>,
    /// The instance.
    pub instance: Instance,
}

impl Running {
    /// Instantiates `module`, which may import only memories.
    pub fn new(module: &Module) -> wasmtime::Result<Self> {
        let limits = StoreLimitsBuilder::new().table_elements(1 << 16).build();
        let mut store = Store::new(module.engine(), limits);
        store.limiter(|limits| limits);
        store.set_epoch_deadline(1);
        // This fails only where fuel is off.
        let _ = store.set_fuel(PLENTY);
        let mut imports = Vec::new();
        for import in module.imports() {
            imports.push(match import.ty() {
                ExternType::Memory(ty) if ty.is_shared() => {
                    SharedMemory::new(module.engine(), ty)?.into()
                }
                ExternType::Memory(ty) => Memory::new(&mut store, ty)?.into(),
                _ => wasmtime::bail!("the import `{}` is not a memory", import.name()),
            });
        }
        let instance = Instance::new(&mut store, module, &imports)?;
        Ok(Running { store, instance })
    }

    /// Fills the exported memory `io`, if there is one, with bytes that `seed` chooses.
    pub fn fill(&mut self, seed: u64) {
        // Random bytes, small bytes, and small 32-bit numbers.
        static PATTERNS: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
            let mut rng = fastrand::Rng::with_seed(0);
            [[255; 4], [7; 4], [63, 0, 0, 0]].map(|masks| {
                let masks = masks.into_iter().cycle().take(1 << 17);
                masks.map(|mask| rng.u8(..) & mask).collect()
            })
        });
        let Some(io) = self.instance.get_memory(&mut self.store, "io") else {
            return;
        };
        let mut rng = fastrand::Rng::with_seed(seed);
        let pattern = &PATTERNS[rng.usize(..4) % 3];
        for page in io.data_mut(&mut self.store).chunks_mut(1 << 16) {
            page.copy_from_slice(&pattern[4 * rng.usize(..1 << 14)..][..page.len()]);
        }
    }

    /// Makes the call.
    pub fn call(&mut self, call: &Call) -> Result<End> {
        let func = self.instance.get_func(&mut self.store, &call.name);
        let func = func.with_context(|| format!("no function `{}` is exported", call.name))?;
        let mut results = vec![Val::I32(0); func.ty(&self.store).results().len()];
        let _ = self.store.set_fuel(call.fuel);
        let end = match func.call(&mut self.store, &call.args, &mut results) {
            Ok(()) => End::Returned(results.iter().map(bits).collect()),
            Err(error) => End::of_error(&error),
        };
        self.store.take_pending_exception();
        Ok(end)
    }

    /// Fails unless fuel, exported globals and exported memories are as in `off`.
    pub fn matches(&mut self, off: &mut Running) -> Result<()> {
        let fuel = [&*off, &*self].map(|side| side.store.get_fuel().ok());
        ensure!(fuel[0] == fuel[1], "the fuel left, off and on, is {fuel:?}");
        for ((name, x), (_, y)) in off.exports().into_iter().zip(self.exports()) {
            match (x, y) {
                (Extern::Global(x), Extern::Global(y)) => {
                    let values = [bits(&x.get(&mut off.store)), bits(&y.get(&mut self.store))];
                    ensure!(
                        values[0] == values[1],
                        "global `{name}`, off and on, is {values:x?}"
                    );
                }
                (Extern::Memory(x), Extern::Memory(y)) => {
                    let (x, y) = (x.data(&off.store), y.data(&self.store));
                    if x != y {
                        let same = x.iter().zip(y).take_while(|(x, y)| x == y).count();
                        bail!("memory `{name}` differs at {same:#x}");
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn exports(&mut self) -> Vec<(String, Extern)> {
        let exports = self.instance.exports(&mut self.store);
        exports
            .map(|e| (e.name().into(), e.into_extern()))
            .collect()
    }
}

/// A module, and how to run it.
#[derive(Clone, Debug)]
pub struct Case {
    /// Binary or text.
    pub wasm: Vec<u8>,
    /// Made in order, on one instance.
    pub calls: Vec<Call>,
    /// Without the setting for the pass.
    pub options: Options,
    /// For [`Running::fill`].
    pub seed: u64,
}

/// The outcome of a [`Case`] that behaves alike with and without the pass.
#[derive(Debug, Default)]
pub struct Agreement {
    /// How each call ended. Empty if both sides fail to instantiate in the same way.
    pub ends: Vec<End>,
    /// How many traps have other Wasm offsets with the pass, where Cranelift without it already
    /// names no offset or that of another instruction.
    pub excused: usize,
}

/// How instantiation or a call ended on both sides, which differ at most in a trap's offsets.
struct Step {
    /// `None` for instantiation.
    call: Option<usize>,
    off: End,
    on: End,
}

impl Step {
    /// Whether each offset that the pass changes is one that folding has changed without it, and
    /// gives way to another, not to none. `unfolded` is the same step with folding prevented.
    fn is_excused(&self, unfolded: &Step) -> bool {
        let [off, on, own] = [&self.off, &self.on, &unfolded.off].map(End::offsets);
        let mut frames = off.iter().zip(on).zip(own);
        off.len() == on.len()
            && frames.all(|((off, on), own)| off == on || (off != own && on.is_some()))
    }
}

impl Case {
    /// Compiles the module with the pass, and with Cranelift's verifier.
    pub fn compile(&self, watch: Watch) -> Result<Compiled> {
        let options = self.options.pass(true).with("-Ccranelift-debug-verifier=y");
        Ok(observe::compile(&options.engine()?, &self.wasm, watch))
    }

    /// Runs `on` beside the module compiled without the pass. Fails if they differ.
    ///
    /// Cranelift can fold a trapping instruction into another, and then names that one's offset or
    /// none. Only where it does so without the pass may an offset differ, though not
    /// vanish. With folding prevented none may differ.
    pub fn compare(&self, on: &Compiled) -> Result<Agreement> {
        let off = Module::new(&self.options.pass(false).engine()?, &self.wasm);
        let off = off
            .map_err(anyhow::Error::from)
            .context("compiling without the pass")?;
        let on = match &on.module {
            Ok(module) => module,
            Err(error) => bail!("compiling with the pass: {error:#}"),
        };
        let steps = self.run_both(&off, on)?;
        let moved = |step: &&Step| step.off != step.on;
        let excused = steps.iter().filter(moved).count();
        if excused > 0 {
            let exact = |pass| self.compile(Watch::ExactTraps { pass })?.module;
            let unfolded = self.run_both(&exact(false)?, &exact(true)?)?;
            if let Some(step) = unfolded.iter().find(moved) {
                bail!(
                    "a trap has moved, with folding prevented, in {}",
                    self.describe(step)
                );
            }
            for step in steps.iter().filter(moved) {
                let twin = unfolded.iter().find(|twin| twin.call == step.call);
                ensure!(
                    twin.is_some_and(|twin| step.is_excused(twin)),
                    "a trap has lost its offset, in {}",
                    self.describe(step)
                );
            }
        }
        let calls = steps.into_iter().filter(|step| step.call.is_some());
        let ends = calls.map(|step| step.on).collect();
        Ok(Agreement { ends, excused })
    }

    fn describe(&self, Step { call, off, on }: &Step) -> String {
        let what = call.map_or("instantiation".into(), |nth| {
            format!("call {nth}, {:?}", self.calls[nth])
        });
        format!("{what}:\noff: {off:x?}\n on: {on:x?}")
    }

    fn step(&self, call: Option<usize>, off: End, on: End) -> Result<Step> {
        let step = Step { call, off, on };
        let is_alike = step.off == step.on || step.off.is_same_trap(&step.on);
        ensure!(is_alike, self.describe(&step));
        Ok(step)
    }

    fn run_both(&self, off: &Module, on: &Module) -> Result<Vec<Step>> {
        let (mut off, mut on) = match (Running::new(off), Running::new(on)) {
            (Ok(off), Ok(on)) => (off, on),
            (off, on) => {
                let [off, on] = [off, on].map(|side| match side {
                    Ok(_) => End::Returned(Vec::new()),
                    Err(error) => End::of_error(&error),
                });
                return Ok(vec![self.step(None, off, on)?]);
            }
        };
        off.fill(self.seed);
        on.fill(self.seed);
        let mut steps = Vec::new();
        for (nth, call) in self.calls.iter().enumerate() {
            let (expected, end) = (off.call(call)?, on.call(call)?);
            // The pass may change the size of a frame.
            let overflows = |end: &End| matches!(end, End::Trapped(Trap::StackOverflow, _));
            if overflows(&expected) || overflows(&end) {
                break;
            }
            steps.push(self.step(Some(nth), expected, end)?);
            on.matches(&mut off)
                .with_context(|| format!("after call {nth}, {call:?}"))?;
        }
        Ok(steps)
    }

    /// Makes the calls under [`Watch::Counts`].
    pub fn count(&self) -> Result<Vec<observe::Seen>> {
        let counted = self.compile(Watch::Counts)?;
        if let Ok(mut running) = Running::new(&counted.module?) {
            running.fill(self.seed);
            for call in &self.calls {
                running.call(call)?;
            }
        }
        Ok(counted.functions)
    }
}
