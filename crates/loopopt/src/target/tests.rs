//! Cranelift lowers all that a description allows, without calling a library.

use super::{Shuffle, Target, VECTOR_COMPARISONS};
use crate::testing::{parse, verify};
use crate::{Config, Outcome};
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, Opcode, Type, types::*};
use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable, Flags};
use std::panic::{AssertUnwindSafe, catch_unwind};

const VECTORS: [Type; 6] = [I8X16, I16X8, I32X4, I64X2, F32X4, F64X2];

fn isa(name: &str, features: &str) -> OwnedTargetIsa {
    let (mut specific, mut shared) = (isa::lookup_by_name(name).unwrap(), settings::builder());
    for feature in features.split_whitespace() {
        specific.enable(feature).unwrap();
    }
    shared.set("opt_level", "speed").unwrap();
    specific.finish(Flags::new(shared)).unwrap()
}

/// Whether `func` compiles to code that needs nothing from outside.
fn compiles_alone(func: Function, isa: &dyn TargetIsa) -> bool {
    let compile = || {
        let mut context = Context::for_function(func);
        let code = context.compile(isa, &mut ControlPlane::default());
        code.is_ok_and(|code| {
            code.buffer.relocs().is_empty() && code.buffer.call_sites().next().is_none()
        })
    };
    catch_unwind(AssertUnwindSafe(compile)).unwrap_or(false)
}

/// Each way to write `opcode` where a description names it by `ty`: the type of its operands `v1`
/// to `v3`, and its text. `v4` is one of their lanes and `v5` an `i32`.
fn spellings(opcode: Opcode, ty: Type) -> Vec<(Type, String)> {
    use Opcode::*;
    let (int, float) = (ty.lane_type().is_int(), ty.lane_type().is_float());
    let is_of_floats = || {
        matches!(opcode, Sqrt | Ceil | Floor | Trunc | Nearest)
            || opcode.to_string().starts_with('f')
    };
    let from = |operand: Option<Type>, rest: &str| {
        Vec::from_iter(operand.map(|operand| (operand, format!("{opcode}{rest}"))))
    };
    let when = |applies: bool, rest: &str| from(applies.then_some(ty), rest);
    let each = |rests: Vec<String>| Vec::from_iter(rests.iter().flat_map(|rest| when(true, rest)));
    let lanes = 0..ty.lane_count();
    let like = |lane: fn(Type) -> bool| {
        let mut vectors = VECTORS.into_iter();
        vectors.find(|it| it.lane_bits() == ty.lane_bits() && lane(it.lane_type()))
    };
    let compare = |cc: &dyn std::fmt::Display| format!(" {cc} v1, v2");
    match opcode {
        Icmp if int => each(IntCC::all().iter().map(|cc| compare(cc)).collect()),
        Fcmp if float => each(VECTOR_COMPARISONS.iter().map(|cc| compare(cc)).collect()),
        Icmp | Fcmp => Vec::new(),
        Extractlane => each(lanes.map(|lane| format!(" v1, {lane}")).collect()),
        Insertlane => each(lanes.map(|lane| format!(" v1, v4, {lane}")).collect()),
        Splat => when(true, &format!(".{ty} v4")),
        // Narrow lanes are splatted instead.
        ScalarToVector => when(ty.lane_bits() >= 32, &format!(".{ty} v4")),
        Vconst => when(true, &format!(".{ty} 0x0102030405060708090a0b0c0d0e0f10")),
        Bitcast => VECTORS
            .map(|it| (it, format!("bitcast.{ty} little v1")))
            .into(),
        Ishl | Ushr | Sshr if int => each(vec![" v1, v5".into(), " v1, v6".into()]),
        Ishl | Ushr | Sshr => Vec::new(),
        UwidenLow | UwidenHigh | SwidenLow | SwidenHigh => {
            from(ty.split_lanes().filter(|_| int), " v1")
        }
        Snarrow | Unarrow => from(ty.merge_lanes().filter(|_| int), " v1, v2"),
        FvpromoteLow => from((ty == F64X2).then_some(F32X4), " v1"),
        Fvdemote => from((ty == F32X4).then_some(F64X2), " v1"),
        FcvtFromSint | FcvtFromUint => {
            from(like(Type::is_int).filter(|_| float), &format!(".{ty} v1"))
        }
        FcvtToSintSat | FcvtToUintSat | X86Cvtt2dq => {
            from(like(Type::is_float).filter(|_| int), &format!(".{ty} v1"))
        }
        Band | Bor | Bxor => when(true, " v1, v2"),
        Bnot => when(true, " v1"),
        Bitselect => when(true, " v1, v2, v3"),
        _ => {
            let count = opcode.constraints().num_fixed_value_arguments();
            let operands = ["v1", "v2", "v3"][..count].join(", ");
            when(is_of_floats() == float, &format!(" {operands}"))
        }
    }
}

/// Masks of every kind, at every size of element.
fn masks() -> Vec<[u8; 16]> {
    let mut masks = Vec::from_iter((1..16).map(|by| Shuffle::mask(1, |i| i + by)));
    let mut random = fastrand::Rng::with_seed(1);
    for size in [1, 2, 4, 8] {
        let lanes = 16 / size;
        masks.extend([false, true].map(|high| Shuffle::zip(size, high)));
        masks.extend([false, true].map(|odd| Shuffle::unzip(size, odd)));
        masks.push(Shuffle::mask(size, |i| lanes - 1 - i));
        masks.extend((0..lanes).map(|lane| Shuffle::mask(size, |_| lane)));
        for sources in [lanes, 2 * lanes].repeat(8) {
            let picks: [usize; 16] = std::array::from_fn(|_| random.usize(..sources));
            masks.push(Shuffle::mask(size, |i| picks[i]));
        }
    }
    masks
}

fn assert_all_lower(name: &str, features: &str) {
    let isa = isa(name, features);
    let target = Target::of(&*isa);
    let mut operations = Vec::new();
    for (&opcode, ty) in Opcode::all()
        .iter()
        .flat_map(|it| VECTORS.map(|ty| (it, ty)))
    {
        if target.vector_cost(opcode, ty).is_some() {
            operations.extend(spellings(opcode, ty));
        }
    }
    for mask in masks()
        .iter()
        .filter(|it| target.shuffle_cost(it).is_some())
    {
        let mask = u128::from_le_bytes(*mask);
        operations.push((I8X16, format!("shuffle v1, v2, {mask:#034x}")));
    }
    assert!(operations.len() > 250, "only {}", operations.len());
    operations.retain(|(ty, operation)| {
        let func = parse(&format!(
            "function %f(i64) {{
             block0(v0: i64):
                 v1 = load.{ty} v0
                 v2 = load.{ty} v0+16
                 v3 = load.{ty} v0+32
                 v4 = load.{} v0+48
                 v5 = load.i32 v0+64
                 v6 = iconst.i32 3
                 v7 = {operation}
                 store v7, v0
                 return
             }}",
            ty.lane_type()
        ));
        verify(&func);
        !compiles_alone(func, &*isa)
    });
    assert_eq!(operations, [], "{name} {features}");
}

#[test]
fn x86_64_at_each_level() {
    for features in [
        "",
        "has_sse3 has_ssse3",
        "has_sse3 has_ssse3 has_sse41",
        "nehalem",
        "haswell",
        "haswell has_avx512f has_avx512vl has_avx512dq",
    ] {
        assert_all_lower("x86_64", features);
    }
}

#[test]
fn neon() {
    assert_all_lower("aarch64", "");
}

#[test]
fn riscv64_with_vectors() {
    assert_all_lower("riscv64", "has_v");
}

#[test]
fn targets_without_vectors_get_a_scalar_fast_loop() {
    for name in ["riscv64", "s390x", "pulley64", "pulley64be"] {
        let isa = isa(name, "");
        assert!(!Target::of(&*isa).has_vectors(), "{name}");
        let mut func = parse(
            "function %scale(i64, i32, i32, i32) {
             block0(v0: i64, v1: i32, v2: i32, v3: i32):
                 v4 = iconst.i32 0
                 jump block1(v4)
             block1(v5: i32):
                 v6 = icmp ult v5, v2
                 trapz v6, user1
                 v7 = uextend.i64 v5
                 v8 = iconst.i64 4
                 v9 = imul v7, v8
                 v10 = iadd v0, v9
                 v11 = load.i32 notrap v10
                 v12 = udiv v11, v3
                 store notrap v12, v10
                 v13 = iconst.i32 1
                 v14 = iadd v5, v13
                 v15 = icmp ult v14, v1
                 brif v15, block1(v14), block2
             block2:
                 return
             }",
        );
        let remarks = crate::optimize(&mut func, &*isa, &Config::default());
        let is_fast = remarks.iter().any(|remark| {
            matches!(&remark.outcome, Outcome::Applied { levels, .. } if !levels.is_empty())
        });
        assert!(is_fast, "{name}: {remarks:?}");
        verify(&func);
        assert!(compiles_alone(func, &*isa), "{name}");
    }
}
