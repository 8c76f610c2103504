//! A function with its callees and its read-only data, and the state in which a call of it starts.

use super::code::Code;
use super::interpret::Interpreter;
use super::memory::Memory;
use super::ops::ones;
use super::{Observer, Role, Run, exact, midend};
use clif_loopopt::Embedder;
use clif_loopopt_exec::Data;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Function;

/// Functions made ready to run many times. A run calls the first.
pub struct Program {
    functions: Vec<Code>,
    data: Vec<Data>,
}

/// The arguments of a call, and the memory that it can write.
pub struct Start<'a> {
    pub args: Vec<u128>,
    pub buffers: Vec<Buffer<'a>>,
    pub page_size: usize,
}

/// Bytes at the start of a page, with inaccessible memory around their pages.
pub struct Buffer<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
    /// It is a runtime's own: all of it may be loaded, without a Spectre guard, and none is volatile.
    pub is_context: bool,
}

impl Program {
    /// `embedder` speaks of the first function.
    pub fn new<'a>(
        functions: impl IntoIterator<Item = &'a Function>,
        data: &[Data],
        embedder: &dyn Embedder,
    ) -> Program {
        let functions: Vec<_> = functions.into_iter().collect();
        let names: Vec<_> = functions.iter().map(|func| func.name.to_string()).collect();
        let code = (functions.iter().enumerate())
            .map(|(n, func)| Code::new(func, &names, data, if n == 0 { embedder } else { &() }));
        Program {
            functions: code.collect(),
            data: data.to_vec(),
        }
    }

    pub fn func(&self) -> &Function {
        &self.functions[0].func
    }

    /// Whether a `can_move` load of the function waits for more than the function's arguments.
    pub fn has_held_loads(&self) -> bool {
        self.functions[0].has_held_loads
    }

    /// Whether each load and store of the function has a Spectre guard.
    pub fn guards_every_access(&self) -> bool {
        let mut steps = self.functions[0].blocks.values().flatten();
        steps.all(|step| step.guarded || step.data.load_store_offset().is_none())
    }

    /// The program with its function as Cranelift's mid-end leaves it.
    pub fn after_midend(&self, embedder: &dyn Embedder) -> Program {
        let func = midend::optimize(self.func());
        let callees = self.functions[1..].iter().map(|code| &code.func);
        Program::new([&func].into_iter().chain(callees), &self.data, embedder)
    }

    /// Runs for about `limit` instructions at most.
    pub fn run(
        &self,
        start: &Start,
        role: Role,
        limit: usize,
        observer: &mut impl Observer,
    ) -> Run {
        self.run_in(Memory::new(start, &self.data, role), start, limit, observer)
    }

    /// Repeats `earlier`, with wrong values for the bytes that it loaded through one alias region and
    /// stored through another.
    pub fn run_garbled(&self, start: &Start, earlier: &Run) -> Run {
        let mut memory = Memory::new(start, &self.data, earlier.memory.role);
        memory.garble_foreign_loads(&earlier.memory);
        self.run_in(
            memory,
            start,
            2 * earlier.steps + crate::STEP_LIMIT,
            &mut (),
        )
    }

    fn run_in(
        &self,
        memory: Memory,
        start: &Start,
        limit: usize,
        observer: &mut impl Observer,
    ) -> Run {
        let role = memory.role;
        let mut interpreter = Interpreter {
            run: Run {
                end: Ok(Vec::new()),
                site: None,
                memory,
                barriers: Vec::new(),
                misaligned: Vec::new(),
                steps: 0,
                visited: SecondaryMap::new(),
            },
            functions: &self.functions,
            role,
            limit,
            depth: 0,
        };
        let args = (start.args.iter().zip(&self.func().signature.params))
            .map(|(arg, param)| exact(arg & ones(param.value_type.bits())));
        interpreter.run.end = interpreter.function(&self.functions[0], args.collect(), observer);
        interpreter.run
    }
}
