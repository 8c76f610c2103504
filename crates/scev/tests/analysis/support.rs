//! Building functions and analyses, and picking operands.

use clif_loopopt_check::{Tested, check_analysis};
use clif_scev::{Expr, Leaf, Loop, LoopForest, Scev};
use clif_scev_compare_llvm::Program;
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{Function, Type, Value};
use cranelift_codegen::settings;
use fastrand::Rng;

use crate::reference::Int;

pub const TYPES: [Type; 4] = [I8, I16, I32, I64];
pub const COMPARISONS: [&str; 10] = [
    "eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge",
];
/// The 8-bit values at which behaviour tends to change.
pub const EDGES: [i64; 12] = [0, 1, 2, 3, 4, 7, 50, 127, -128, -3, -2, -1];

/// One 8-bit value in `stride`, and all of [`EDGES`].
pub fn some_bytes(stride: usize) -> impl Iterator<Item = i64> + Clone {
    (-128..128).filter(move |c| c % stride as i64 == 0 || EDGES.contains(c))
}

pub fn compile(ty: Type, source: &str) -> Program {
    let program = clif_scev_compare_llvm::compile(ty, source)
        .unwrap_or_else(|error| panic!("{error} in {source}"));
    verify(&program.func);
    program
}

pub fn parse(text: &str) -> Function {
    let func = cranelift_reader::parse_functions(text).unwrap().remove(0);
    verify(&func);
    func
}

fn verify(func: &Function) {
    let flags = settings::Flags::new(settings::builder());
    cranelift_codegen::verify_function(func, &flags)
        .unwrap_or_else(|error| panic!("{error}\n{func}"));
}

pub fn analyze<T>(func: &Function, ask: impl FnOnce(&mut Scev) -> T) -> T {
    let cfg = ControlFlowGraph::with_function(func);
    let domtree = DominatorTree::with_function(func, &cfg);
    let loops = LoopForest::new(func, &cfg, &domtree);
    ask(&mut Scev::new(func, &cfg, &domtree, &loops))
}

/// Checks the analysis of `func` against a run on each of `inputs`, cut off after `fuel` blocks.
pub fn run_on(
    func: &Function,
    inputs: impl IntoIterator<Item = Vec<i64>>,
    fuel: usize,
    tested: &mut Tested,
) {
    check_analysis(func, inputs, fuel, tested)
        .unwrap_or_else(|error| panic!("{func}{}{error}", clif_scev::report(func)));
}

/// The same on random arguments.
pub fn run(func: &Function, rng: &mut Rng, runs: usize, fuel: usize, tested: &mut Tested) {
    let types = func.signature.params.iter().map(|param| param.value_type);
    let inputs = (0..runs).map(|_| {
        types
            .clone()
            .map(|ty| interesting(rng, ty).bits())
            .collect()
    });
    run_on(func, inputs, fuel, tested);
}

pub fn first_loop(scev: &Scev) -> Loop {
    scev.loops().loops().next().unwrap()
}

pub fn v(number: u32) -> Value {
    Value::from_u32(number)
}

/// Gives the function's parameters, which are numbered from 0, the values `args`.
pub fn arguments(args: &[i64]) -> impl Fn(Leaf) -> Option<i64> {
    |leaf| match leaf {
        Leaf::Value(value) => args.get(value.as_u32() as usize).copied(),
        _ => None,
    }
}

/// The closed form of each `(show E)` in `source`, where it stands.
pub fn shown(ty: Type, source: &str) -> Vec<String> {
    let program = compile(ty, source);
    analyze(&program.func, |scev| {
        let forms: Vec<Expr> = program
            .shown
            .iter()
            .map(|&(value, block)| scev.value_at(value, block).unwrap())
            .collect();
        forms
            .into_iter()
            .map(|e| scev.display(e).to_string())
            .collect()
    })
}

/// Mostly small numbers, the ends of the type, and the neighbours of powers of two.
pub fn interesting(rng: &mut Rng, ty: Type) -> Int {
    let near = rng.i128(-3..=3);
    Int::new(
        ty,
        match rng.u32(..10) {
            0..=3 => rng.i128(0..12),
            4 => rng.i128(-12..0),
            5 => rng.i128(-130..260),
            6 => (1 << (ty.bits() - 1)) + near,
            7 => (1 << rng.u32(..ty.bits())) + near / 2,
            8 => -(1 << rng.u32(..ty.bits())) + near / 2,
            _ => rng.i128(..),
        },
    )
}
