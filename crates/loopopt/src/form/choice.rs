//! The spellings of a choice between two values: selects, minima, maxima and absolute values.

use super::{Form, Node, Range};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Opcode, Type};

/// The minimum or maximum that `a cc b ? a : b` is, and whether `cc` fails for equal operands.
pub(crate) fn extremum_of(cc: IntCC) -> Option<(Opcode, bool)> {
    use IntCC::*;
    let opcode = match cc.without_equal() {
        SignedLessThan => Opcode::Smin,
        SignedGreaterThan => Opcode::Smax,
        UnsignedLessThan => Opcode::Umin,
        UnsignedGreaterThan => Opcode::Umax,
        _ => return None,
    };
    Some((opcode, cc == cc.without_equal()))
}

impl Form {
    pub(super) fn select_rewrite(&mut self, args: &[Node], ty: Type) -> Option<Node> {
        let (cond, a, b) = (self.condition(args[0]), args[1], args[2]);
        if a == b {
            return Some(a);
        } else if let Some(c) = self.as_const(cond) {
            return Some(if c != 0 { a } else { b });
        } else if cond != args[0] {
            return Some(self.select(cond, a, b));
        }
        let (cc, x, y) = self.comparison(cond)?;
        self.extremum(cc, x, y, a, b)
            .or_else(|| self.extremum(cc.complement(), x, y, b, a))
            .or_else(|| self.floored_difference(cc, x, y, a, b))
            .or_else(|| self.floored_difference(cc.complement(), x, y, b, a))
            .or_else(|| {
                (self.as_const(a) == Some(1) && self.as_const(b) == Some(0))
                    .then(|| self.resize(cond, ty, false))
            })
            .or_else(|| match cc {
                _ if self.as_const(y) != Some(0) || !self.is_bool(x) => None,
                IntCC::Equal => Some(self.select(x, b, a)),
                IntCC::NotEqual => Some(self.select(x, a, b)),
                _ => None,
            })
    }

    /// `x cc y ? a : b` as a minimum, maximum or absolute value.
    fn extremum(&mut self, cc: IntCC, x: Node, y: Node, a: Node, b: Node) -> Option<Node> {
        let (opcode, strict) = extremum_of(cc).filter(|_| self.ty(a) == self.ty(x))?;
        let less = matches!(opcode, Opcode::Smin | Opcode::Umin);
        // `x < 256 ? x : 255` and `x <= 255 ? x : 256` are minima too. Small constants do not wrap.
        let step = if less == strict { -1 } else { 1 };
        let neighbour = self.as_const(y).and_then(|y| {
            let next = y.checked_add(step)?;
            (opcode != Opcode::Umin && opcode != Opcode::Umax || (next < 0) == (y < 0))
                .then_some(next)
        });
        let is_limit = b == y || neighbour.is_some() && neighbour == self.as_const(b);
        if is_limit && (a == x || self.is_far_limit(a, x, b, opcode)) {
            return Some(self.binary(opcode, a, b));
        }
        let turns_at_zero = self.as_const(y) == Some(0) || neighbour == Some(0);
        (opcode == Opcode::Smin && b == x && turns_at_zero && self.negates(a, x))
            .then(|| self.apply(Opcode::Iabs, self.ty(x), &[x]))
    }

    /// Whether `node` limits `x` on the side that `opcode` with `near` leaves open, as the minimum
    /// does in `x > 0 ? min(x, 255) : 0`.
    fn is_far_limit(&self, node: Node, x: Node, near: Node, opcode: Opcode) -> bool {
        let other = match opcode {
            Opcode::Smin => Opcode::Smax,
            Opcode::Smax => Opcode::Smin,
            _ => return false,
        };
        let far = self.other_arg(node, other, x);
        far.and_then(|far| self.as_const(far).zip(self.as_const(near)))
            .is_some_and(|(far, near)| (far < near) == (opcode == Opcode::Smin))
    }

    /// `x cc y ? a : b`, if it is an unsigned difference that stops at zero: `p > q ? p - q : 0`,
    /// or `p - q <= p ? p - q : 0`.
    fn floored_difference(
        &mut self,
        cc: IntCC,
        x: Node,
        y: Node,
        a: Node,
        b: Node,
    ) -> Option<Node> {
        let [p, q] = self
            .args_of(a, Opcode::Isub)
            .filter(|_| self.as_const(b) == Some(0))?;
        let cc = if y == p { cc.swap_args() } else { cc };
        let other = if y == p { x } else { (x == p).then_some(y)? };
        let are_natural = self.range(p).hull(self.range(q)).lo >= 0;
        let stays_positive = if other == q {
            (if are_natural { cc.unsigned() } else { cc }).without_equal()
                == IntCC::UnsignedGreaterThan
        } else {
            other == a && cc == IntCC::UnsignedGreaterThanOrEqual
        };
        stays_positive.then(|| {
            if are_natural {
                return self.binary(Opcode::Smax, a, b);
            }
            let greater = self.binary(Opcode::Umax, p, q);
            self.binary(Opcode::Isub, greater, q)
        })
    }

    fn negates(&self, node: Node, x: Node) -> bool {
        self.args_of(node, Opcode::Ineg) == Some([x])
            || self
                .args_of(node, Opcode::Isub)
                .is_some_and(|[zero, v]| v == x && self.as_const(zero) == Some(0))
    }

    /// The value whose sign fills `node`.
    fn sign_source(&self, node: Node) -> Option<Node> {
        let [x, by] = self.args_of(node, Opcode::Sshr)?;
        let by = self.as_const(by)? as u32 & (self.ty(x).bits() - 1);
        self.range(x).within(Range::signed(by + 1)).then_some(x)
    }

    /// `a opcode b`, if it chooses by the sign of a value without comparing. With `s = x >> 31`,
    /// `(x ^ s) - s`, `(x + s) ^ s` and `max(x, -x)` are `|x|`, and `x & s` and `x & !s` limit it
    /// at zero.
    pub(super) fn by_sign(&mut self, opcode: Opcode, a: Node, b: Node) -> Option<Node> {
        use Opcode::*;
        let orders = if opcode == Isub { 1 } else { 2 };
        [(a, b), (b, a)][..orders]
            .iter()
            .find_map(|&(value, sign)| {
                let x = match opcode {
                    Smax => self.negates(sign, value).then_some(value)?,
                    Band => return self.limited_by_sign(value, sign),
                    _ => {
                        let x = self.sign_source(sign)?;
                        let inner = if opcode == Isub { Bxor } else { Iadd };
                        (self.other_arg(value, inner, sign)? == x).then_some(x)?
                    }
                };
                Some(self.apply(Iabs, self.ty(x), &[x]))
            })
    }

    /// The low bits of `node`, if they are the absolute value of a value of type `ty`. LLVM takes
    /// the sign from one extension of that, and applies it to the other.
    pub(super) fn narrow_magnitude(&mut self, node: Node, ty: Type) -> Option<Node> {
        let [flipped, sign] = self.args_of(node, Opcode::Isub)?;
        let [x] = self.args_of(self.sign_source(sign)?, Opcode::Sextend)?;
        let unsigned = self.other_arg(flipped, Opcode::Bxor, sign)?;
        (self.ty(x) == ty && self.args_of(unsigned, Opcode::Uextend) == Some([x]))
            .then(|| self.apply(Opcode::Iabs, ty, &[x]))
    }

    /// `x & mask`, if the mask is the sign of `x` or its complement.
    fn limited_by_sign(&mut self, x: Node, mask: Node) -> Option<Node> {
        let op = self.as_op(mask)?;
        let (opcode, sign) = match op.opcode {
            Opcode::Bnot => (Opcode::Smax, op.args[0]),
            Opcode::Bxor if self.as_const(op.args[1]) == Some(-1) => (Opcode::Smax, op.args[0]),
            _ => (Opcode::Smin, mask),
        };
        (self.sign_source(sign)? == x).then(|| self.binary_imm(opcode, x, 0))
    }
}
