//! Runs the pass on every spelling of a case, and compares the code with the original's.

use crate::spelling::{Spelling, host};
use clif_loopopt::{Config, Embedder, Remark};
use clif_loopopt_exec::{Call, Data, End, Job, Machine};
use clif_scev::{LoopForest, Scev};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Function, GlobalValue, Inst, Opcode};
use cranelift_codegen::isa::TargetIsa;

/// One spelling of a case.
pub struct Case {
    pub func: Function,
    /// The arguments of each call, which are cut to their types.
    pub calls: Vec<Vec<i64>>,
    /// The read-only data `%table`.
    pub table: Vec<u8>,
    /// How many of the first arguments are offsets into one buffer.
    pub pointers: usize,
    pub config: Config,
}

impl Case {
    pub fn new<const N: usize>(func: Function, calls: &[[i64; N]]) -> Case {
        Case {
            func,
            calls: calls.iter().map(Vec::from).collect(),
            table: Vec::new(),
            pointers: 0,
            config: Config::default(),
        }
    }
}

impl Embedder for Case {
    fn constant_data(&self, _: &Function, _: GlobalValue) -> Option<&[u8]> {
        Some(&self.table)
    }
}

/// A function before and after the pass.
pub struct Output<'a> {
    pub spelling: Spelling,
    pub input: &'a Function,
    pub func: &'a Function,
    pub remarks: &'a [Remark],
}

impl Output<'_> {
    pub fn loops(&self) -> usize {
        analyze(self.func, |scev| scev.loops().loops().count())
    }
}

pub fn insts(func: &Function, opcode: Opcode) -> impl Iterator<Item = Inst> {
    let all = func
        .layout
        .blocks()
        .flat_map(|b| func.layout.block_insts(b));
    all.filter(move |&inst| func.dfg.insts[inst].opcode() == opcode)
}

pub fn analyze<T>(func: &Function, ask: impl FnOnce(&mut Scev) -> T) -> T {
    let cfg = ControlFlowGraph::with_function(func);
    let domtree = DominatorTree::with_function(func, &cfg);
    let loops = LoopForest::new(func, &cfg, &domtree);
    ask(&mut Scev::new(func, &cfg, &domtree, &loops))
}

/// Panics unless `wanted` holds of each spelling that `spell` gives, and its calls end as they did.
/// It tries one spelling in `stride`.
pub fn sweep(
    stride: usize,
    spell: impl Fn(Spelling, &dyn TargetIsa) -> Option<Case>,
    wanted: impl Fn(&Output) -> bool,
) {
    let (isa, mut machine) = (host(), Machine::new(host()).unwrap());
    let (mut tried, mut misses, mut first) = (0, String::new(), None);
    for spelling in Spelling::all().step_by(stride) {
        let Some(case) = spell(spelling, &*isa) else {
            continue;
        };
        let mut func = case.func.clone();
        let remarks = clif_loopopt::optimize_with(&mut func, &*isa, &case.config, &case);
        let output = Output {
            spelling,
            input: &case.func,
            func: &func,
            remarks: &remarks,
        };
        tried += 1;
        if !wanted(&output) {
            misses += &format!("{spelling:?}\n");
            first.get_or_insert_with(|| format!("{}\n{func}\n{remarks:?}", case.func));
        }
        agree(&mut machine, &case, func);
    }
    assert!(tried >= 48 / stride, "only {tried} spellings");
    if let Some(first) = first {
        let count = misses.lines().count();
        panic!("{count} of {tried} spellings miss:\n{misses}The first:\n{first}");
    }
}

fn agree(machine: &mut Machine, case: &Case, optimized: Function) {
    let base = machine.address(0) as i64;
    let call = |function, args: &Vec<i64>| {
        let mut args = args.clone();
        args[..case.pointers].iter_mut().for_each(|x| *x += base);
        let buffer = (case.pointers > 0).then(|| (0..1024).map(|i| (i % 251) as u8).collect());
        let typed = args.iter().zip(&case.func.signature.params);
        let args = typed.map(|(&x, p)| DataValue::from_integer(x.into(), p.value_type).unwrap());
        Call {
            function,
            args: args.collect(),
            memory: Vec::from_iter(buffer),
        }
    };
    let calls = case.calls.iter();
    let job = Job {
        functions: vec![case.func.clone(), optimized],
        data: vec![Data {
            name: "%table".into(),
            bytes: case.table.clone(),
        }],
        calls: calls.flat_map(|a| [call(0, a), call(1, a)]).collect(),
    };
    let outcomes = machine.run(&job).unwrap();
    for (args, pair) in case.calls.iter().zip(outcomes.chunks(2)) {
        let ends = matches!(pair[0].end, End::Returned(_) | End::Trapped { .. });
        assert!(
            ends && pair[0] == pair[1],
            "{args:?} gives {} and {} in\n{}\n{}",
            pair[0].end,
            pair[1].end,
            job.functions[0],
            job.functions[1]
        );
    }
}
