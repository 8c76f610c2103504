//! The kernels agree with and without the pass, and are what the method says they are.

use anyhow::Result;
use clif_loopopt::{Config, Effort, Transform};
use clif_loopopt_bench::{
    Build, C_FLAGS, Case, Clang, Contender, Input, NESTS, Size, Style, count, kernel, kernels,
    target,
};
use clif_loopopt_exec::{End, Job, Machine};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{Function, TrapCode};
use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Command;

/// Each kernel gives the same result and memory in both styles, with and without the pass. Since
/// one style is checked, this also shows that no kernel leaves its arrays.
fn agree(words: Option<&str>, config: &Config) -> Result<()> {
    let Some(mut machine) = machine(words)? else {
        return Ok(());
    };
    let contenders = Style::ALL.map(|style| [(style, Contender::Stock), (style, Contender::Ours)]);
    let contenders = contenders.as_flattened();
    let (mut jobs, mut all_inputs) = (Vec::new(), Vec::new());
    for kernel in kernels() {
        let sizes = (0..=9)
            .chain([16, 17, 33])
            .map(Size::Trips)
            .chain([Size::L1]);
        let mut inputs = sizes
            .map(|size| Input::new(kernel, size))
            .collect::<Result<Vec<_>>>()?;
        inputs.extend(Input::overlapping(kernel, Size::L1)?);

        let mut job = Job::default();
        for (nth, &(style, contender)) in contenders.iter().enumerate() {
            let mut func = kernel.clif(style, machine.isa());
            if contender == Contender::Ours {
                clif_loopopt::optimize(&mut func, machine.isa(), config);
            }
            job.functions.push(func);
            job.calls
                .extend(inputs.iter().map(|input| input.call(&machine, style, nth)));
        }
        jobs.push(job);
        all_inputs.push(inputs);
    }

    for (inputs, outcomes) in all_inputs.iter().zip(machine.run_batch(&jobs)?) {
        let outcomes = outcomes?;
        for (&(style, contender), found) in contenders.iter().zip(outcomes.chunks(inputs.len())) {
            for ((input, found), expected) in inputs.iter().zip(found).zip(&outcomes) {
                let what = format!("{} at {}", input.kernel.symbol(style), input.size);
                assert!(
                    matches!(found.end, End::Returned(_)),
                    "{what}, {contender}: {}",
                    found.end
                );
                assert_eq!(found.end, expected.end, "{what}, {contender}");
                input
                    .compare(contender, &found.memory[0], &expected.memory[0])
                    .expect(&what);
            }
        }
    }
    Ok(())
}

/// A machine for the target, or `None` if its tests may be skipped here.
fn machine(words: Option<&str>) -> Result<Option<Machine>> {
    match Machine::new(clif_loopopt_exec::isa(words, &[])?) {
        Err(cause) if !cause.fails_tests() => {
            eprintln!("skipped: {cause}");
            Ok(None)
        }
        machine => Ok(Some(machine?)),
    }
}

#[test]
fn all_agree_with_and_without_the_pass() -> Result<()> {
    agree(None, &Config::default())
}

#[test]
fn all_agree_with_scalar_code_alone() -> Result<()> {
    agree(
        None,
        &Config::default()
            .without(Transform::Vectorize)
            .without(Transform::VectorizeOuter),
    )
}

#[test]
fn all_agree_on_aarch64() -> Result<()> {
    agree(Some("aarch64"), &Config::default())
}

#[test]
fn all_agree_on_riscv64() -> Result<()> {
    agree(Some("riscv64"), &Config::default())
}

#[test]
fn all_agree_on_riscv64_with_vectors() -> Result<()> {
    agree(Some("riscv64 has_v has_zba has_zbb"), &Config::default())
}

/// The detour through which clang's code is called would be more than 8 instructions by itself.
#[test]
fn counts_cover_just_the_kernel() -> Result<()> {
    let cache = tempfile::tempdir()?;
    let (Some(_), Some(clang)) = (machine(Some("riscv64"))?, clang(cache.path())) else {
        return Ok(());
    };
    let (isa, kernel) = (target(Some("riscv64"))?, kernel("sum_bytes").unwrap());
    let counts = |trips| -> Result<Vec<u64>> {
        let input = Input::new(kernel, Size::Trips(trips))?;
        let counts = count(
            &input,
            Style::Unchecked,
            &isa,
            &Config::default(),
            Some(&clang),
        )?;
        Ok(counts
            .instructions
            .iter()
            .map(|&(_, count)| count)
            .collect())
    };
    let (none, many) = (counts(0)?, counts(100)?);
    assert!((2..=8).contains(&none[2]), "{none:?}");
    // Each byte takes a load and an add at least.
    assert!(
        none.iter()
            .zip(&many)
            .all(|(none, many)| many - none >= 200),
        "{many:?}"
    );
    Ok(())
}

fn clang(cache: &Path) -> Option<Clang> {
    Clang::find(cache)
        .inspect_err(|cause| eprintln!("skipped: {cause:#}"))
        .ok()
}

#[test]
fn a_short_array_fails_its_check() -> Result<()> {
    let mut machine = Machine::new(target(None)?)?;
    let trap = End::Trapped {
        code: TrapCode::HEAP_OUT_OF_BOUNDS,
        srcloc: Default::default(),
    };
    for (name, expected) in [
        ("axpy_f32", trap),
        ("axpy_i32", End::Returned(vec![DataValue::I64(-1)])),
    ] {
        let kernel = kernel(name).unwrap();
        let mut call = Input::new(kernel, Size::Trips(5))?.call(&machine, Style::Checked, 0);
        *call.args.last_mut().unwrap() = DataValue::I32(4);
        let functions = vec![kernel.clif(Style::Checked, machine.isa())];
        let outcomes = machine.run(&Job {
            functions,
            calls: vec![call],
            ..Job::default()
        })?;
        assert_eq!(outcomes[0].end, expected, "{name}");
    }
    Ok(())
}

#[test]
fn searches_find_what_was_planted() -> Result<()> {
    for (name, position) in [
        ("find_byte", 3994),
        ("string_length", 4003),
        ("mismatch_i32", 1994),
        ("first_above_f32", 1994),
    ] {
        let kernel = kernel(name).unwrap();
        let build = Build::new(kernel, Style::Unchecked, &Config::default())?;
        assert_eq!(
            Case::new(&build, &Input::new(kernel, Size::L1)?).check()?,
            position,
            "{name}"
        );
    }
    Ok(())
}

#[test]
fn names_are_unique_and_sizes_fit_their_caches() -> Result<()> {
    let mut names = HashSet::new();
    for kernel in kernels() {
        assert!(names.insert(&kernel.name), "{} stands twice", kernel.name);
        assert_eq!(
            kernel.sizes().len() == 3,
            kernel.group == NESTS,
            "{}",
            kernel.name
        );
        for (&size, kib) in kernel.sizes().iter().zip([0..32, 128..512, 2048..16384]) {
            let found = Input::new(kernel, size)?.bytes() / 1024;
            assert!(
                kib.contains(&found),
                "{} has {found} KiB at {size}",
                kernel.name
            );
        }
    }
    Ok(())
}

#[test]
fn repeated_calls_keep_floats_normal() -> Result<()> {
    for kernel in kernels() {
        let build = Build::new(kernel, Style::Unchecked, &Config::default())?;
        let input = Input::new(kernel, Size::L1)?;
        let mut case = Case::new(&build, &input);
        case.time(Contender::Stock, 1000);
        assert!(input.floats_are_normal(case.memory()), "{}", kernel.name);
    }
    Ok(())
}

/// One kernel with a result, one that adds to its output, and one that consumes its input.
#[test]
fn the_c_driver_computes_what_the_clif_does() -> Result<()> {
    let directory = tempfile::tempdir()?;
    if clang(directory.path()).is_none() {
        return Ok(());
    }
    for (name, style) in [
        ("dot_f32", Style::Checked),
        ("axpy_i32", Style::Unchecked),
        ("lu_f64", Style::Checked),
    ] {
        let kernel = kernel(name).unwrap();
        let main = r#"int printf(const char*, ...); int main(void) { printf("%llu", (unsigned long long)run(3)); }"#;
        fs::write(
            directory.path().join("main.c"),
            kernel.c_with_driver(style, Size::L1) + main,
        )?;
        let mut clang = Command::new("clang-19");
        assert!(
            clang
                .current_dir(&directory)
                .args(C_FLAGS)
                .args(["-O2", "main.c"])
                .status()?
                .success()
        );
        let printed = String::from_utf8(
            Command::new(directory.path().join("a.out"))
                .output()?
                .stdout,
        )?;

        let (build, input) = (
            Build::new(kernel, style, &Config::default())?,
            Input::new(kernel, Size::L1)?,
        );
        let mut case = Case::new(&build, &input);
        let result = case.check()?;
        case.time(Contender::Stock, 2);
        let hash = case.memory().iter().fold(result, |hash, &byte| {
            hash.wrapping_mul(31).wrapping_add(byte.into())
        });
        assert_eq!(printed, hash.to_string(), "{name}");
    }
    Ok(())
}

#[test]
fn the_simplifier_finds_nothing_in_fast_loops_at_full_effort() -> Result<()> {
    let mut found = Vec::new();
    for words in ["x86_64 haswell", "aarch64", "riscv64"] {
        let isa = target(Some(words))?;
        for (kernel, style) in kernels().iter().flat_map(|k| Style::ALL.map(|s| (k, s))) {
            let mut func = kernel.clif(style, &*isa);
            let originals = func.dfg.num_blocks();
            let config = Config::default().with_effort(Effort::Full);
            // The last stage adds dead instructions on purpose.
            let mut input = func.clone();
            clif_loopopt::optimize_traced(&mut input, &*isa, &config, &(), &mut |stage, output| {
                if stage == "clean" {
                    func = output.clone();
                }
            });
            let new_code = |func: &Function| -> Vec<_> {
                let blocks = func.layout.blocks();
                let new = blocks.filter(|block| block.as_u32() as usize >= originals);
                new.flat_map(|block| func.layout.block_insts(block))
                    .collect()
            };
            let before = new_code(&func);
            if clif_loopopt::simplify(&mut func) > 0 && new_code(&func) != before {
                found.push(format!("{} on {words}", kernel.symbol(style)));
            }
        }
    }
    assert!(found.is_empty(), "{found:#?}");
    Ok(())
}
