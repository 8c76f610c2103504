//! Tracks the bits that Cranelift leaves unspecified: the sign of a NaN that arithmetic made, and
//! its payload unless every NaN that went in was canonical.

use super::ops::{self, canonical_nan, gather, lane, ones};
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::Type;

fn is_arithmetic(opcode: Opcode) -> bool {
    matches!(
        opcode,
        Fadd | Fsub
            | Fmul
            | Fdiv
            | Sqrt
            | Fma
            | Fmin
            | Fmax
            | Ceil
            | Floor
            | Trunc
            | Nearest
            | Fpromote
            | Fdemote
            | FvpromoteLow
            | Fvdemote
    )
}

/// The loose bits of `result`, given the operands and theirs. `None` if more than a NaN's sign and
/// payload could depend on them.
pub fn propagate(
    opcode: Opcode,
    from: Type,
    to: Type,
    args: [u128; 3],
    loose: [u128; 3],
    result: u128,
) -> Option<u128> {
    let is_exact = loose == [0; 3];
    if is_exact && !is_arithmetic(opcode) {
        return Some(0);
    }
    let bits = from.lane_bits();
    let lanes = |n| (0..3).map(move |arg| (lane(args[arg], bits, n), lane(loose[arg], bits, n)));
    let only_nans = || {
        let quiet = canonical_nan(bits);
        (0..from.lane_count())
            .flat_map(lanes)
            .all(|(x, loose)| loose == 0 || x & !loose & quiet == quiet)
    };
    match opcode {
        Select if loose[0] == 0 => Some(if args[0] != 0 { loose[1] } else { loose[2] }),
        Fneg => Some(loose[0]),
        Bitcast | Splat | Fabs | Fcopysign | Uextend | Ireduce => {
            ops::evaluate(opcode, from, to, loose).ok()
        }
        Fcmp | FcvtToSintSat | FcvtToUintSat | X86Cvtt2dq if only_nans() => Some(0),
        _ if is_arithmetic(opcode) && only_nans() => Some(gather(to, |n| {
            let (sign, quiet) = (1 << (to.lane_bits() - 1), canonical_nan(to.lane_bits()));
            let is_odd = |(x, loose): (u128, u128)| {
                ops::float(x, bits).is_nan() && (x | loose) & ones(bits - 1) != canonical_nan(bits)
            };
            match lane(result, to.lane_bits(), n) == quiet {
                false => 0,
                // Where rounding is a library call, a signalling NaN can come back as it went in.
                true if matches!(opcode, Ceil | Floor | Trunc | Nearest)
                    && lane(args[0], bits, n) & quiet != quiet =>
                {
                    !quiet | quiet & quiet.wrapping_neg()
                }
                true if lanes(n).any(is_odd) => !quiet,
                true => sign,
            }
        })),
        _ => None,
    }
}
