//! Modules from wasm-smith, with a call of each exported function.

use super::dice::Dice;
use super::number;
use crate::compare::Call;
use crate::options::Options;
use anyhow::Result;
use arbitrary::Unstructured;
use fastrand::Rng;
use wasmtime::{ExternType, Module, Val, ValType};

pub fn generate(mut dice: Dice, options: &Options) -> Result<(Vec<u8>, Vec<Call>)> {
    let config = wasm_smith::Config {
        canonicalize_nans: true,
        disallow_traps: dice.roll().bool(),
        export_everything: true,
        gc_enabled: dice.roll().u8(..4) == 0,
        limit_arrays_in_const_exprs: true,
        max_data_segments: 1,
        max_element_segments: 1,
        max_funcs: 4,
        max_globals: 8,
        max_imports: 0,
        max_instructions: 400,
        max_memories: 2,
        max_memory32_bytes: 1 << 20,
        max_memory64_bytes: 1 << 20,
        max_table_elements: 100,
        max_tags: 3,
        max_types: 8,
        memory_max_size_required: true,
        min_funcs: 1,
        min_memories: 1,
        min_types: 2,
        // Its results may differ by design, and `memory.atomic.wait` may never return.
        relaxed_simd_enabled: false,
        threads_enabled: false,
        ..Default::default()
    };
    let entropy = dice.bytes(1 << 14);
    let mut module = wasm_smith::Module::new(config, &mut Unstructured::new(&entropy))?;
    module.ensure_termination(2000)?;
    let wasm = module.to_bytes();

    // Compiled only for the types of its exports.
    let quick = options.clone().with("-Oopt-level=0");
    let compiled = Module::new(&quick.engine()?, &wasm)?;
    let calls = compiled.exports().filter_map(|export| {
        let ExternType::Func(ty) = export.ty() else {
            return None;
        };
        let args: Option<Vec<_>> = ty.params().map(|ty| argument(dice.roll(), &ty)).collect();
        Some(Call::new(export.name(), &args?))
    });
    Ok((wasm.clone(), calls.collect()))
}

/// `None` for a reference that cannot be null.
fn argument(rng: &mut Rng, ty: &ValType) -> Option<Val> {
    let number = number(rng);
    match ty {
        ValType::I32 => Some(Val::I32(number as i32)),
        ValType::I64 => Some(Val::I64(number)),
        ValType::F32 => Some((number as f32).into()),
        ValType::F64 => Some((number as f64).into()),
        ValType::V128 => Some(Val::V128(rng.u128(..).into())),
        ValType::Ref(_) => Val::default_for_ty(ty),
    }
}
