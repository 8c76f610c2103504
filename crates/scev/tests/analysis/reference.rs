//! The meaning of integer instructions, written apart from the library's own and in another
//! style: on unbounded integers, and bit by bit.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{InstructionData, Opcode, Type};

/// A value of a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Int {
    pub ty: Type,
    pub unsigned: i128,
}

impl Int {
    #[inline]
    pub fn new(ty: Type, x: impl Into<i128>) -> Self {
        Self {
            ty,
            unsigned: x.into() & (2 * top_bit(ty) - 1),
        }
    }

    #[inline]
    pub fn signed(self) -> i128 {
        self.unsigned - ((self.unsigned & top_bit(self.ty)) << 1)
    }

    #[inline]
    pub fn read(self, signed: bool) -> i128 {
        if signed { self.signed() } else { self.unsigned }
    }

    /// As the library holds it.
    #[inline]
    pub fn bits(self) -> i64 {
        self.signed() as i64
    }
}

/// The sweeps call this and the methods of [`Int`] billions of times, and [`Type::bits`] is slow.
#[inline]
fn top_bit(ty: Type) -> i128 {
    match ty {
        I8 => 1 << 7,
        I16 => 1 << 15,
        I32 => 1 << 31,
        I64 => 1 << 63,
        _ => unreachable!(),
    }
}

#[inline]
pub fn compare(cc: IntCC, a: Int, b: Int) -> bool {
    match cc {
        IntCC::Equal => a == b,
        IntCC::NotEqual => a != b,
        IntCC::SignedLessThan => a.signed() < b.signed(),
        IntCC::SignedLessThanOrEqual => a.signed() <= b.signed(),
        IntCC::SignedGreaterThan => a.signed() > b.signed(),
        IntCC::SignedGreaterThanOrEqual => a.signed() >= b.signed(),
        IntCC::UnsignedLessThan => a.unsigned < b.unsigned,
        IntCC::UnsignedLessThanOrEqual => a.unsigned <= b.unsigned,
        IntCC::UnsignedGreaterThan => a.unsigned > b.unsigned,
        IntCC::UnsignedGreaterThanOrEqual => a.unsigned >= b.unsigned,
    }
}

/// The first result, and whether the operation overflowed. `None` for a trap.
pub fn execute(data: &InstructionData, ty: Type, args: &[Int]) -> Option<(Int, bool)> {
    use Opcode::*;
    let (opcode, width) = (data.opcode(), i128::from(ty.bits()));
    let signed = matches!(
        opcode,
        Smin | Smax
            | Sdiv
            | Srem
            | Sshr
            | Smulhi
            | Sextend
            | Iabs
            | SaddOverflow
            | SsubOverflow
            | SmulOverflow
    );
    let [a, b, c] = [0, 1, 2].map(|k| args.get(k).map_or(0, |arg| arg.read(signed)));
    let bit = |k: i128| a >> k & 1;
    let gather = |source: &dyn Fn(i128) -> i128| (0..width).map(|k| bit(source(k)) << k).sum();
    let run = |bits: &mut dyn Iterator<Item = i128>, of| {
        bits.take_while(|&k| bit(k) == of).count() as i128
    };
    let exact = match opcode {
        Iconst => match data {
            InstructionData::UnaryImm { imm, .. } => imm.bits().into(),
            _ => unreachable!(),
        },
        Iadd | UaddOverflow | SaddOverflow | UaddOverflowTrap => a + b,
        Isub | UsubOverflow | SsubOverflow => a - b,
        // A product that passes 2^127 turns negative, which is still out of range.
        Imul | UmulOverflow | SmulOverflow => a.wrapping_mul(b),
        Umulhi | Smulhi => a.wrapping_mul(b) >> width,
        Udiv | Sdiv => a.checked_div(b)?,
        Urem | Srem => a.checked_rem(b)?,
        Smin | Umin => a.min(b),
        Smax | Umax => a.max(b),
        Ineg => -a,
        Iabs => a.abs(),
        Bnot => !a,
        Band => a & b,
        Bor => a | b,
        Bxor => a ^ b,
        Ishl => a << b.rem_euclid(width),
        Ushr | Sshr => a >> b.rem_euclid(width),
        Rotl => gather(&|k| (k - b).rem_euclid(width)),
        Rotr => gather(&|k| (k + b) % width),
        Bitrev => gather(&|k| width - 1 - k),
        Bswap => gather(&|k| width - 8 - k / 8 * 8 + k % 8),
        Clz => run(&mut (0..width).rev(), 0),
        Cls => run(&mut (0..width - 1).rev(), bit(width - 1)),
        Ctz => run(&mut (0..width), 0),
        Popcnt => (0..width).map(bit).sum(),
        Uextend | Sextend | Ireduce => a,
        Bmask => -i128::from(a != 0),
        Icmp => compare(data.cond_code().unwrap(), args[0], args[1]).into(),
        Select | SelectSpectreGuard => {
            if a != 0 {
                b
            } else {
                c
            }
        }
        Bitselect => c ^ (a & (b ^ c)),
        _ => panic!("no reference for {opcode}"),
    };
    let result = Int::new(ty, exact);
    let overflowed = result.read(signed) != exact;
    (!(overflowed && matches!(opcode, Sdiv | UaddOverflowTrap))).then_some((result, overflowed))
}
