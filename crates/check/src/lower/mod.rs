//! Lowers a program to CLIF: the function's frame, and the state that the other parts share.

mod access;
mod control;
mod flags;
mod slots;
mod value;

use crate::ast::{Access, Home, Program, Role, Var};
use crate::context::{Cell, HOST};
use crate::subject::{Facts, Subject};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    AbiParam, Block, DebugTag, ExtFuncData, ExternalName, FuncRef, Function, Inst, InstBuilder,
    Signature, SourceLoc, StackSlot, UserFuncName, Value, ValueLabel,
};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use std::collections::{HashMap, HashSet};

/// A program as CLIF.
pub struct Lowered {
    pub subject: Subject,
    /// Each access of an array.
    pub sites: Vec<(Inst, Access)>,
}

struct Lowering<'a> {
    b: FunctionBuilder<'a>,
    program: &'a Program,
    context: Value,
    variables: HashMap<Var, Variable>,
    slots: HashMap<usize, StackSlot>,
    anchors: HashMap<usize, StackSlot>,
    locals: slots::Locals,
    host: Option<FuncRef>,
    loops: Vec<control::Frame<'a>>,
    /// The blocks that some branch goes to.
    reached: HashSet<Block>,
    /// Whether the current block still takes instructions.
    open: bool,
    locations: u32,
    sites: Vec<(Inst, Access)>,
}

pub fn lower(program: &Program, isa: &dyn TargetIsa) -> Lowered {
    let mut signature = Signature::new(CallConv::SystemV);
    let types = [I64]
        .into_iter()
        .chain(program.params.iter().map(|(var, _)| var.ty));
    signature.params.extend(types.map(AbiParam::new));
    signature
        .returns
        .extend(returned(program).map(|var| AbiParam::new(var.ty)));
    let mut func = Function::with_name_signature(UserFuncName::testcase("subject"), signature);
    if program.spelling.labelled {
        func.collect_debug_info();
    }
    let mut scratch = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut func, &mut scratch);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    let params = b.block_params(entry).to_vec();
    let mut l = Lowering {
        b,
        program,
        context: params[0],
        variables: HashMap::new(),
        slots: HashMap::new(),
        anchors: HashMap::new(),
        locals: slots::Locals::default(),
        host: None,
        loops: Vec::new(),
        reached: HashSet::new(),
        open: true,
        locations: 0,
        sites: Vec::new(),
    };
    l.locate();
    for ((var, _), &value) in program.params.iter().zip(&params[1..]) {
        l.set(*var, value);
    }
    if program.memory.heap.is_some() {
        // The embedder names these flags even if no check loads the length.
        let flags = l.cell_flags(Cell::HeapLength);
        l.b.func.dfg.mem_flags.insert_unchecked(flags);
    }
    for (id, array) in program.arrays.iter().enumerate() {
        if let Home::Stack(contents) = &array.home {
            l.fill_slot(id, contents);
        }
    }
    l.statements(&program.body);
    if l.open {
        l.finish();
    }
    l.b.seal_all_blocks();
    l.b.finalize(isa.frontend_config());
    let sites = l.sites;
    Lowered {
        subject: Subject {
            func,
            facts: facts(program),
        },
        sites,
    }
}

fn returned(program: &Program) -> Option<Var> {
    program
        .results
        .first()
        .copied()
        .filter(|var| var.ty.bits() <= 64)
}

fn facts(program: &Program) -> Facts {
    let position = |role| program.params.iter().position(|(_, r)| *r == role);
    let extent = |array| position(Role::Base(array)).zip(position(Role::Extent(array)));
    let memory = &program.memory;
    Facts {
        table: memory.table.clone(),
        extents: (0..program.arrays.len()).filter_map(extent).collect(),
        heap_is_vouched: memory.heap.is_some_and(|heap| heap.vouched),
        heap_is_fixed: memory.heap.is_some_and(|heap| heap.fixed),
        never_faults: memory.never_faults,
        volatile: memory.volatile,
        describes_context: memory.describes_context,
    }
}

impl Lowering<'_> {
    /// Starts a new source location, so that each trap site has its own.
    fn locate(&mut self) {
        self.locations += 1;
        self.b.set_srcloc(SourceLoc::new(self.locations));
    }

    fn variable(&mut self, var: Var) -> Variable {
        *self.variables.entry(var).or_insert_with(|| {
            let variable = self.b.declare_var(var.ty);
            if self.program.traced.contains(&var) {
                self.b.declare_var_needs_stack_map(variable);
            }
            variable
        })
    }

    fn get(&mut self, var: Var) -> Value {
        if self.is_in_slot(var) {
            return self.load_local(var);
        }
        let variable = self.variable(var);
        self.b.use_var(variable)
    }

    fn set(&mut self, var: Var, value: Value) {
        if self.is_in_slot(var) {
            return self.store_local(var, value);
        }
        let variable = self.variable(var);
        self.b.def_var(variable, value);
        // Labelling only some variables leaves loops for the pass, beside those that it must skip.
        if (var.id as usize + self.program.spelling.slot_style).is_multiple_of(3) {
            self.b.set_val_label(value, ValueLabel::from_u32(var.id));
        }
    }

    fn host(&mut self) -> FuncRef {
        *self.host.get_or_insert_with(|| {
            let signature = self.b.import_signature(HOST.signature.clone());
            let name = ExternalName::testcase("host");
            self.b.import_function(ExtFuncData {
                name,
                signature,
                colocated: false,
                patchable: false,
            })
        })
    }

    fn call(&mut self, argument: Value) -> Value {
        let host = self.host();
        let call = self.b.ins().call(host, &[self.context, argument]);
        if !self.program.traced.is_empty() {
            self.b
                .func
                .debug_tags
                .set(call, [DebugTag::User(self.locations)]);
        }
        self.b.inst_results(call)[0]
    }

    /// Returns, with every result.
    fn finish(&mut self) {
        let program = self.program;
        let first = returned(program);
        for (n, &var) in program.results.iter().enumerate().skip(first.iter().len()) {
            let value = self.get(var);
            self.store_cell(Cell::Result(n), None, value);
        }
        let value = first.map(|var| self.get(var));
        self.b.ins().return_(value.as_slice());
        self.open = false;
    }
}
