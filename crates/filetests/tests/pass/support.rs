//! What these tests share: parsing, optimising, and comparing runs with and without the pass.

use clif_loopopt::{Config, Effort, Embedder, Outcome, Remark, Transform, Transforms};
use clif_loopopt_exec::{Call, Job, Machine};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{Function, Inst};
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use std::path::{Path, PathBuf};

/// One target of each architecture, each with vectors.
pub const TARGETS: [&str; 3] = ["x86_64 nehalem", "aarch64", "riscv64 has_v"];

pub fn isa(target: &str) -> OwnedTargetIsa {
    clif_loopopt_exec::isa(Some(target), &[]).unwrap()
}

pub fn parse(text: &str) -> Function {
    let parsed = cranelift_reader::parse_functions(text);
    parsed.unwrap_or_else(|e| panic!("{e}\n{text}")).remove(0)
}

/// The path and the text of each filetest.
pub fn filetests() -> impl Iterator<Item = (PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../filetests");
    let paths = clif_loopopt_filetests::find_tests(&root).unwrap();
    paths.into_iter().map(|path| {
        let text = std::fs::read_to_string(&path).unwrap();
        (path, text)
    })
}

/// Every function of the filetests.
pub fn corpus() -> Vec<Function> {
    let functions = |(_, text): (_, String)| cranelift_reader::parse_functions(&text).unwrap();
    filetests().flat_map(functions).collect()
}

pub fn instructions(func: &Function) -> impl Iterator<Item = Inst> {
    let blocks = func.layout.blocks();
    blocks.flat_map(|block| func.layout.block_insts(block))
}

/// The verified output of the pass, with every loop taken to be hot.
pub fn optimized(
    func: &Function,
    isa: &dyn TargetIsa,
    embedder: &dyn Embedder,
) -> (Function, Vec<Remark>) {
    let mut output = func.clone();
    let config = Config::default().with_effort(Effort::Full);
    let remarks = clif_loopopt::optimize_with(&mut output, isa, &config, embedder);
    let verdict = cranelift_codegen::verify_function(&output, isa);
    verdict.unwrap_or_else(|errors| panic!("{errors}\n{func}\n{output}"));
    (output, remarks)
}

pub fn applied(remarks: &[Remark]) -> Transforms {
    let each = remarks.iter().filter_map(|remark| match remark.outcome {
        Outcome::Applied { transforms, .. } => Some(transforms.iter()),
        Outcome::Declined { .. } => None,
    });
    each.flatten().collect()
}

/// The largest memory of a [`Sweep`]. It is whole pages everywhere, so the next byte faults.
pub const MEMORY: i64 = 65536;

/// A function whose first argument is the address of the memory, and values for the others.
pub struct Sweep {
    pub text: String,
    pub inputs: Vec<Vec<i64>>,
    /// The size of the memory, which is copied several times for each call.
    pub memory: i64,
}

/// Asserts that each call ends alike, with the same memory, with and without the pass, and that
/// `expected` applied to some function on each target.
pub fn agree(sweeps: &[Sweep], expected: Transform) {
    /// An emulator gets every so-manieth input.
    const EMULATED_STRIDE: usize = 13;
    let noise = (0..MEMORY as u32).map(|at| (at.wrapping_mul(0x9e37_79b1) >> 19) as u8);
    let noise: Vec<u8> = noise.collect();
    for target in TARGETS {
        let mut machine = match Machine::new(isa(target)) {
            Err(cause) if !cause.fails_tests() => {
                eprintln!("skipped {target}: {cause}");
                continue;
            }
            machine => machine.unwrap(),
        };
        let is_native = target.starts_with(std::env::consts::ARCH);
        let stride = if is_native { 1 } else { EMULATED_STRIDE };
        // One start of an emulator serves every sweep, while the host's many calls would fill memory.
        let batch = if is_native { 1 } else { sweeps.len() };
        let mut fired = false;
        for sweeps in sweeps.chunks(batch) {
            let mut jobs = Vec::new();
            for sweep in sweeps {
                let func = parse(&sweep.text);
                let (output, remarks) = optimized(&func, machine.isa(), &());
                fired |= applied(&remarks).contains(expected);
                let inputs = sweep.inputs.iter().step_by(stride);
                let memory = &noise[..sweep.memory as usize];
                jobs.push(side_by_side(&machine, [func, output], inputs, memory));
            }
            for (job, outcomes) in jobs.iter().zip(machine.run_batch(&jobs).unwrap()) {
                for (calls, pair) in job.calls.chunks(2).zip(outcomes.unwrap().chunks(2)) {
                    assert!(
                        pair[0] == pair[1],
                        "{target}, {:?}: {} became {}, or memory differs\n{}",
                        calls[0].args,
                        pair[0].end,
                        pair[1].end,
                        job.functions[0]
                    );
                }
            }
        }
        assert!(fired, "{target}: no {expected}\n{}", sweeps[0].text);
    }
}

/// Calls one function and then the other on each input.
fn side_by_side<'a>(
    machine: &Machine,
    functions: [Function; 2],
    inputs: impl Iterator<Item = &'a Vec<i64>>,
    memory: &[u8],
) -> Job {
    let (func, address) = (&functions[0], machine.address(0) as i64);
    let accesses =
        instructions(func).any(|inst| func.dfg.insts[inst].load_store_offset().is_some());
    let call = |input: &Vec<i64>, function| {
        let values = [&address].into_iter().chain(input);
        let args = values.zip(&func.signature.params).map(|(&value, param)| {
            DataValue::from_integer(value.into(), param.value_type).unwrap()
        });
        Call {
            function,
            args: args.collect(),
            memory: Vec::from_iter(accesses.then(|| memory.to_vec())),
        }
    };
    Job {
        calls: inputs.flat_map(|it| [call(it, 0), call(it, 1)]).collect(),
        functions: functions.into(),
        data: Vec::new(),
    }
}
