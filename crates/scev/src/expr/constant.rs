//! The results of scalar integer instructions on constants.

use cranelift_codegen::ir::{InstructionData, Opcode, Type};

use super::BinOp;
use crate::int;

/// Whether [`result`] knows this opcode. A Spectre guard is never folded.
pub(crate) fn is_foldable(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(
        opcode,
        Iconst
            | Iadd
            | Isub
            | Imul
            | Ineg
            | Iabs
            | Umulhi
            | Smulhi
            | Icmp
            | Select
            | Bitselect
            | Bmask
            | Band
            | Bor
            | Bxor
            | Bnot
            | Rotl
            | Rotr
            | Bitrev
            | Bswap
            | Clz
            | Cls
            | Ctz
            | Popcnt
            | Uextend
            | Sextend
            | Ireduce
            | UaddOverflowTrap
            | UaddOverflow
            | SaddOverflow
            | UsubOverflow
            | SsubOverflow
            | UmulOverflow
            | SmulOverflow
            | UaddOverflowCin
            | SaddOverflowCin
            | UsubOverflowBin
            | SsubOverflowBin
    ) || BinOp::from_opcode(opcode).is_some()
}

/// The first result, of type `ty`, on sign-extended operands of which the first has type `from`.
/// `None` for a trap or an opcode that is not foldable.
pub(crate) fn result(data: &InstructionData, ty: Type, from: Type, args: &[i64]) -> Option<i64> {
    use Opcode::*;
    let bits = ty.bits();
    let unsigned = |x| int::unsigned(from, x);
    let rotate_left = |x, by: i64| {
        let by = by as u32 & (bits - 1);
        (unsigned(x) << by | unsigned(x) >> ((bits - by) % bits)) as i64
    };
    let value = match (data.opcode(), args) {
        (Iconst, []) => match *data {
            InstructionData::UnaryImm { imm, .. } => imm.bits(),
            _ => return None,
        },
        (Ineg, &[a]) => a.wrapping_neg(),
        (Iabs, &[a]) => a.wrapping_abs(),
        (Bnot, &[a]) => !a,
        (Bmask, &[a]) => -i64::from(a != 0),
        (Bitrev, &[a]) => a.reverse_bits() >> (64 - bits),
        (Bswap, &[a]) => a.swap_bytes() >> (64 - bits),
        (Clz, &[a]) => int::leading_zeros(ty, a).into(),
        (Cls, &[a]) => i64::from(int::leading_zeros(ty, a ^ (a >> 63))) - 1,
        (Ctz, &[a]) => int::trailing_zeros(ty, a).into(),
        (Popcnt, &[a]) => unsigned(a).count_ones().into(),
        (Uextend, &[a]) => unsigned(a) as i64,
        (Sextend | Ireduce, &[a]) => a,
        (Iadd | UaddOverflow | SaddOverflow, &[a, b]) => a.wrapping_add(b),
        (Isub | UsubOverflow | SsubOverflow, &[a, b]) => a.wrapping_sub(b),
        (Imul | UmulOverflow | SmulOverflow, &[a, b]) => a.wrapping_mul(b),
        (UaddOverflowTrap, &[a, b]) => unsigned(a)
            .checked_add(unsigned(b))
            .filter(|&sum| sum <= int::umax(ty))? as i64,
        (Umulhi, &[a, b]) => ((u128::from(unsigned(a)) * u128::from(unsigned(b))) >> bits) as i64,
        (Smulhi, &[a, b]) => ((i128::from(a) * i128::from(b)) >> bits) as i64,
        (Icmp, &[a, b]) => int::compare(data.cond_code()?, a, b).into(),
        (Band, &[a, b]) => a & b,
        (Bor, &[a, b]) => a | b,
        (Bxor, &[a, b]) => a ^ b,
        (Rotl, &[a, b]) => rotate_left(a, b),
        (Rotr, &[a, b]) => rotate_left(a, b.wrapping_neg()),
        (opcode, &[a, b]) => BinOp::from_opcode(opcode)?.apply(ty, a, b)?,
        (Select, &[c, a, b]) => {
            if c != 0 {
                a
            } else {
                b
            }
        }
        (Bitselect, &[c, a, b]) => (c & a) | (!c & b),
        (UaddOverflowCin | SaddOverflowCin, &[a, b, c]) => {
            a.wrapping_add(b).wrapping_add((c != 0).into())
        }
        (UsubOverflowBin | SsubOverflowBin, &[a, b, c]) => {
            a.wrapping_sub(b).wrapping_sub((c != 0).into())
        }
        _ => return None,
    };
    Some(int::wrap(ty, value))
}
