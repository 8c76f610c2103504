//! aarch64 with NEON. An address has an index or an offset, not both.

use super::{CONSERVATIVE, Shuffle, Target, Vectors};
use cranelift_codegen::ir::{Opcode, Type};

pub(super) fn describe() -> Target {
    Target {
        registers: 26,
        vector_registers: 32,
        max_offset: 4095,
        vectors: Some(Vectors {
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
        (Imul, 64) => 8,
        (Smin | Smax | Umin | Umax, 64) => 2,
        (Snarrow | Unarrow, 8 | 16) => 2,
        (Popcnt, 8)
        | (UaddSat | SaddSat | UsubSat | SsubSat | AvgRound, 8 | 16)
        | (IaddPairwise, 16 | 32) => 1,
        (
            Imul | Ineg | Bnot | Iabs | Ishl | Ushr | Sshr | Smin | Smax | Umin | Umax | Icmp
            | Bitselect,
            _,
        ) => 1,
        (UwidenLow | SwidenLow | UwidenHigh | SwidenHigh | Splat | Extractlane | Insertlane, _) => {
            1
        }
        (
            Fneg | Fabs | Fcmp | Fma | Fmin | Fmax | Ceil | Floor | Trunc | Nearest | FvpromoteLow
            | Fvdemote,
            _,
        ) => 1,
        (FcvtFromSint | FcvtFromUint | FcvtToSintSat | FcvtToUintSat, _) => 1,
        (VanyTrue, _) => 3,
        _ => return None,
    })
}

fn shuffle(_: u8, kind: Shuffle) -> Option<u32> {
    Some(match kind {
        Shuffle::Zip | Shuffle::Unzip(_) | Shuffle::Window => 1,
        Shuffle::Permute(_) | Shuffle::Mix => 3,
    })
}
