//! The model agrees with stock Cranelift on the instructions that only an optimiser writes.
//!
//! Every generated program tests the model on its own instructions. These would otherwise show a
//! mistake of the model's as a failure of the pass.

use clif_loopopt_check::Checker;
use std::sync::Arc;

const INTEGERS: &str = "i8x16 i16x8 i32x4 i64x2";
const NARROW: &str = "i8x16 i16x8";
const WIDENABLE: &str = "i8x16 i16x8 i32x4";
const FLOATS: &str = "f32x4 f64x2";

/// Opcodes, their operands, and the types of `v2` and `v3`. `v4` is an `i32` and `v1` points to data.
const INSTRUCTIONS: &[(&str, &str, &str)] = &[
    (
        "iadd isub band bor bxor smin smax umin umax",
        "v2, v3",
        INTEGERS,
    ),
    ("icmp", "slt v2, v3", INTEGERS),
    ("icmp", "uge v2, v3", INTEGERS),
    ("imul", "v2, v3", "i16x8 i32x4 i64x2"),
    (
        "ineg iabs bnot vany_true vall_true vhigh_bits.i32",
        "v2",
        INTEGERS,
    ),
    ("ishl ushr sshr", "v2, v4", INTEGERS),
    ("bitselect", "v2, v3, v2", INTEGERS),
    ("extractlane", "v2, 1", INTEGERS),
    ("insertlane", "v2, v4, 2", "i32x4"),
    ("splat.i32x4 scalar_to_vector.i32x4", "v4", "i32x4"),
    (
        "uadd_sat sadd_sat usub_sat ssub_sat avg_round",
        "v2, v3",
        NARROW,
    ),
    ("sqmul_round_sat", "v2, v3", "i16x8"),
    ("snarrow unarrow iadd_pairwise", "v2, v3", "i16x8 i32x4"),
    (
        "swiden_low swiden_high uwiden_low uwiden_high",
        "v2",
        WIDENABLE,
    ),
    ("popcnt", "v2", "i8x16"),
    ("swizzle", "v2, v3", "i8x16"),
    (
        "shuffle",
        "v2, v3, 0x1f000110021e0f0305170708131a0b0c",
        "i8x16",
    ),
    (
        "uload8x8 sload8x8 uload16x4 sload16x4 uload32x2 sload32x2",
        "v1",
        "i8x16",
    ),
    ("fcvt_from_sint.f32x4 fcvt_from_uint.f32x4", "v2", "i32x4"),
    ("fcvt_from_sint.f64x2 fcvt_from_uint.f64x2", "v2", "i64x2"),
    ("fadd fsub fmul fdiv fmin fmax", "v2, v3", FLOATS),
    ("fcmp", "lt v2, v3", FLOATS),
    ("fcmp", "ne v2, v3", FLOATS),
    ("fneg fabs sqrt ceil floor trunc nearest", "v2", FLOATS),
    (
        "fcvt_to_sint_sat.i32x4 fcvt_to_uint_sat.i32x4 fvpromote_low",
        "v2",
        "f32x4",
    ),
    ("fvdemote", "v2", "f64x2"),
];

#[test]
fn vector_instructions() {
    let checker = Checker::of_pass(
        clif_loopopt_exec::isa(None, &[]).unwrap(),
        Arc::new(|_, _, _| Vec::new()),
    );
    let mut rng = fastrand::Rng::with_seed(0);
    let mut byte = || [0, 1, 0x7f, 0x80, 0xff, 0x41, rng.u8(..), rng.u8(..16)][rng.usize(..8)];
    for (opcodes, operands, types) in INSTRUCTIONS {
        for (opcode, ty) in opcodes
            .split(' ')
            .flat_map(|opcode| types.split(' ').map(move |ty| (opcode, ty)))
        {
            let data: String = (0..1024).map(|_| format!(" {:02x}", byte())).collect();
            let case = format!(
                "function %subject(i64, i64, i64) system_v {{
                block0(v0: i64, v10: i64, v11: i64):
                    jump block1(v10)
                block1(v1: i64):
                    v2 = load.{ty} v1
                    v3 = load.{ty} v1+16
                    v4 = load.i32 v1+8
                    v5 = {opcode} {operands}
                    store v5, v1
                    v6 = iconst.i64 32
                    v7 = iadd v1, v6
                    v8 = icmp ult v7, v11
                    brif v8, block1(v7), block2
                block2:
                    return
                }}
                ; case args data+0 data+1024
                ; case data 0{data}"
            );
            let (transcript, _) = checker.replay(&case).unwrap();
            assert!(
                transcript.ends_with("agrees on 1 inputs, with 0 discarded"),
                "{transcript}"
            );
            assert!(!transcript.contains("on the model only"), "{transcript}");
        }
    }
}
