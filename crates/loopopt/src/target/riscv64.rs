//! riscv64. An address is a register plus 12 bits; vectors need the V extension.

use super::{CONSERVATIVE, Shuffle, Target, Vectors};
use cranelift_codegen::ir::{Opcode, Type};

pub(super) fn describe(has: &dyn Fn(&str) -> bool) -> Target {
    Target {
        registers: 24,
        vector_registers: 31,
        max_offset: 2047,
        extend: if has("has_zba") { 1 } else { 2 },
        select: if has("has_zicond") { 3 } else { 4 },
        vectors: has("has_v").then_some(Vectors {
            level: 0,
            operation,
            shuffle,
            fused: |_, _, _| None,
        }),
        ..CONSERVATIVE
    }
}

fn operation(_: u8, opcode: Opcode, ty: Type) -> Option<u32> {
    use Opcode::*;
    Some(match (opcode, ty.lane_bits()) {
        (UaddSat | SaddSat | UsubSat | SsubSat, 8 | 16) => 1,
        (
            Imul | Ineg | Bnot | Ishl | Ushr | Sshr | Smin | Smax | Umin | Umax | Splat | Fneg
            | Fabs | Fma,
            _,
        ) => 1,
        (FcvtFromSint | FcvtFromUint, _) => 1,
        (Iabs | UwidenLow | SwidenLow | FvpromoteLow | Extractlane, _) => 2,
        (Icmp | Fcmp | Bitselect | UwidenHigh | SwidenHigh | Insertlane | VanyTrue, _) => 3,
        (FcvtToSintSat | FcvtToUintSat | Fvdemote, _) | (AvgRound, 8 | 16) => 4,
        (Snarrow | Unarrow, 8 | 16) | (Fmin | Fmax, _) => 6,
        _ => return None,
    })
}

fn shuffle(_: u8, _: Shuffle) -> Option<u32> {
    Some(6)
}
