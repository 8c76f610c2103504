//! x86-64, from SSE2 to AVX-512. Cranelift uses 128-bit registers at every level.

use super::{CONSERVATIVE, Shuffle, Target, Vectors};
use crate::form::{Form, Imm, Op};
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{Opcode, Type};

const SSSE3: u8 = 1;
const SSE41: u8 = 2;
const SSE42: u8 = 3;
const FMA: u8 = 4;
const AVX512: u8 = 5;

pub(super) fn describe(has: &dyn Fn(&str) -> bool) -> Target {
    let levels: [&[&str]; 5] = [
        &["has_ssse3"],
        &["has_sse41"],
        &["has_sse42"],
        &["has_avx", "has_fma"],
        &["has_avx512vl", "has_avx512dq", "has_avx512f"],
    ];
    let level = levels
        .iter()
        .take_while(|features| features.iter().all(|feature| has(feature)))
        .count() as u8;
    Target {
        registers: 14,
        vector_registers: 16,
        max_scale: 8,
        fuses_products: true,
        converts_as_x86: true,
        loads_floats_as_integers: !has("has_avx"),
        max_offset: 1 << 30,
        vectors: Some(Vectors {
            level,
            operation,
            shuffle,
            fused,
        }),
        ..CONSERVATIVE
    }
}

fn operation(level: u8, opcode: Opcode, ty: Type) -> Option<u32> {
    use Opcode::*;
    let with = |needed, cost, otherwise| if level >= needed { cost } else { otherwise };
    Some(match (opcode, ty.lane_bits()) {
        (Imul, 16) => 1,
        (Imul, 32) => with(SSE41, 1, 6),
        (Imul, 64) => with(AVX512, 1, 8),
        (Ineg | Bnot | Fneg | Fabs | Splat, _) => 2,
        (Ishl | Ushr, 8) => 2,
        (Sshr, 8) => 5,
        (Sshr, 64) => with(AVX512, 1, 5),
        (Ishl | Ushr | Sshr, _) => 1,
        (Icmp, 64) => with(SSE42, 2, 9),
        (Icmp | Fcmp, _) => 1,
        (Bitselect, _) => with(SSE41, 1, 3),
        (Umin | Umax, 8) | (Smin | Smax, 16) => 1,
        (Smin | Smax | Umin | Umax, 64) => with(SSE42, 3, 12),
        (Smin | Smax | Umin | Umax, _) => with(SSE41, 1, 5),
        (Iabs, 64) => with(AVX512, 1, 5),
        (Iabs, _) => with(SSSE3, 1, 3),
        (UaddSat | SaddSat | UsubSat | SsubSat | AvgRound | Snarrow, 8 | 16) | (Unarrow, 8) => 1,
        (Unarrow, 16) => with(SSE41, 1, 12),
        (UwidenLow | SwidenLow, _) => with(SSE41, 1, 2),
        (UwidenHigh | SwidenHigh, _) => 2,
        (IaddPairwise, 16 | 32) if level >= SSSE3 => 1,
        (Popcnt, 8) if level >= SSSE3 => 6,
        (Fma, _) if level >= FMA => 1,
        (Fmin | Fmax, _) => 8,
        (Ceil | Floor | Trunc | Nearest, _) if level >= SSE41 => 1,
        (FcvtFromSint | X86Cvtt2dq, 32) | (FvpromoteLow | Fvdemote, _) => 1,
        (FcvtFromSint, 64) => 3,
        (FcvtFromUint, 32) => 8,
        (FcvtFromUint, 64) => 6,
        (FcvtToUintSat, 32) => with(SSE41, 13, 17),
        (FcvtToSintSat, 32) => 7,
        (Extractlane | Insertlane, _) => with(SSE41, 2, 4),
        (VanyTrue, _) => with(SSE41, 2, 4),
        _ => return None,
    })
}

fn fused(form: &Form, op: &Op, ty: Type) -> Option<u32> {
    use Opcode::*;
    let operand = form.as_op(*op.args.first()?)?;
    match (op.opcode, operand.opcode, ty.lane_bits()) {
        (FcvtFromSint, SwidenLow, 64) | (Snarrow, X86Cvtt2dq, 32) => Some(0),
        (FcvtFromUint, UwidenLow, 64) => Some(1),
        // `a < b ? a : b` and `a < b ? b : a`.
        (Bitselect, Bitcast, _) => {
            let test = form.as_op(operand.args[0])?;
            let chooses = |a, b| op.args[1..] == [a, b] || op.args[1..] == [b, a];
            (test.imm == Imm::Float(FloatCC::LessThan) && chooses(test.args[0], test.args[1]))
                .then_some(0)
        }
        _ => None,
    }
}

fn shuffle(level: u8, kind: Shuffle) -> Option<u32> {
    match kind {
        Shuffle::Zip | Shuffle::Unzip(4..) | Shuffle::Permute(4..) => Some(1),
        // Without `pshufb` the rest is a library call.
        _ if level < SSSE3 => None,
        Shuffle::Window | Shuffle::Permute(_) => Some(1),
        Shuffle::Unzip(_) | Shuffle::Mix => Some(3),
    }
}
