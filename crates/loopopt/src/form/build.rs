//! Builds nodes in canonical form.
//!
//! Linear integer arithmetic becomes an [`Affine`], constants fold, and the spellings of one
//! comparison, extension or choice meet. Each rule holds for all inputs; what needs a guard
//! is a pass's business.

use super::{Affine, Def, Form, Imm, Node, Op, Range, is_word};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Opcode, Type, Value, types};
use smallvec::{SmallVec, smallvec};

impl Form {
    /// The node for `op`, whose result has type `ty`.
    pub fn op(&mut self, mut op: Op, ty: Type) -> Node {
        if op.opcode == Opcode::Nop {
            return op.args[0];
        } else if is_word(ty) && op.args.iter().all(|&a| is_word(self.ty(a))) {
            if is_commutative(op.opcode) && self.as_const(op.args[0]).is_some() {
                op.args.swap(0, 1);
            }
            if let Some(node) = self
                .fold(&op, ty)
                .or_else(|| self.linear(&op, ty))
                .or_else(|| self.rewrite(&op, ty))
            {
                return node;
            }
        } else if op.opcode == Opcode::Select
            && let Some(node) = self.select_rewrite(&op.args, ty)
        {
            return node;
        }
        self.intern(Def::Op(op), ty)
    }

    /// An operation without an immediate.
    pub fn apply(&mut self, opcode: Opcode, ty: Type, args: &[Node]) -> Node {
        self.op(Op::new(opcode, Imm::None, args), ty)
    }

    /// An operation whose result has the type of `a`.
    pub fn binary(&mut self, opcode: Opcode, a: Node, b: Node) -> Node {
        self.apply(opcode, self.ty(a), &[a, b])
    }

    pub fn binary_imm(&mut self, opcode: Opcode, a: Node, b: i64) -> Node {
        let b = self.int(self.ty(a), b);
        self.binary(opcode, a, b)
    }

    pub fn compare(&mut self, cc: IntCC, a: Node, b: Node) -> Node {
        self.op(Op::new(Opcode::Icmp, Imm::Int(cc), &[a, b]), types::I8)
    }

    pub fn compare_imm(&mut self, cc: IntCC, a: Node, b: i64) -> Node {
        let b = self.int(self.ty(a), b);
        self.compare(cc, a, b)
    }

    pub fn select(&mut self, cond: Node, a: Node, b: Node) -> Node {
        self.apply(Opcode::Select, self.ty(a), &[cond, a, b])
    }

    /// The integer `node`, extended or cut to `ty`.
    pub fn resize(&mut self, node: Node, ty: Type, signed: bool) -> Node {
        let opcode = match ty.bits().cmp(&self.ty(node).bits()) {
            std::cmp::Ordering::Equal => return node,
            std::cmp::Ordering::Less => Opcode::Ireduce,
            std::cmp::Ordering::Greater if signed => Opcode::Sextend,
            std::cmp::Ordering::Greater => Opcode::Uextend,
        };
        self.apply(opcode, ty, &[node])
    }

    /// The constant of type `ty` with these bits, if CLIF can spell it in one instruction.
    pub fn constant(&mut self, ty: Type, bits: u128) -> Option<Node> {
        let opcode = match ty {
            types::F32 => Opcode::F32const,
            types::F64 => Opcode::F64const,
            _ if ty.is_vector() && ty.bits() == 128 => Opcode::Vconst,
            _ => return is_word(ty).then(|| self.int(ty, bits as i64)),
        };
        Some(self.op(Op::new(opcode, Imm::bits(bits), &[]), ty))
    }

    /// The arguments of `node`, if it is an `opcode` with `N` of them.
    pub fn args_of<const N: usize>(&self, node: Node, opcode: Opcode) -> Option<[Node; N]> {
        self.as_op(node).filter(|op| op.opcode == opcode)?.args[..]
            .try_into()
            .ok()
    }

    /// The condition code and operands of `node`, if it is an integer comparison.
    pub fn comparison(&self, node: Node) -> Option<(IntCC, Node, Node)> {
        match self.as_op(node)? {
            Op {
                imm: Imm::Int(cc),
                args,
                ..
            } if is_word(self.ty(args[0])) => Some((*cc, args[0], args[1])),
            _ => None,
        }
    }

    /// The comparison of affines that holds when `cond != 0` equals `want`.
    pub fn affine_comparison(&mut self, cond: Node, want: bool) -> Option<(IntCC, Affine, Affine)> {
        let (cc, a, b) = match self.comparison(cond) {
            Some(comparison) => comparison,
            None => {
                self.affine(cond)?;
                (IntCC::NotEqual, cond, self.int(self.ty(cond), 0))
            }
        };
        let cc = if want { cc } else { cc.complement() };
        Some((cc, self.affine(a)?, self.affine(b)?))
    }

    /// The result of the division `op`, if its divisor is a constant that cannot make it trap.
    pub fn safe_division(&mut self, op: &Op) -> Option<Node> {
        use Opcode::*;
        (matches!(op.opcode, Udiv | Sdiv | Urem | Srem)).then_some(())?;
        self.as_const(op.args[1]).filter(|&d| d != 0 && d != -1)?;
        Some(self.binary(op.opcode, op.args[0], op.args[1]))
    }

    /// The value of `node`, if it is a float constant.
    pub fn as_float(&self, node: Node) -> Option<f64> {
        let op = self.as_op(node)?;
        let Imm::Bytes(bytes) = op.imm else {
            return None;
        };
        let bits = u128::from_le_bytes(bytes);
        match op.opcode {
            Opcode::F32const => Some(f32::from_bits(bits as u32).into()),
            Opcode::F64const => Some(f64::from_bits(bits as u64)),
            _ => None,
        }
    }

    /// The other operand, if `node` is the commutative `opcode` of `known` and that.
    pub fn other_arg(&self, node: Node, opcode: Opcode, known: Node) -> Option<Node> {
        let [a, b] = self.args_of(node, opcode)?;
        (a == known).then_some(b).or((b == known).then_some(a))
    }

    pub fn is_bool(&self, node: Node) -> bool {
        self.range(node).within(Range::new(0, 1))
    }

    /// The simplest node that is zero exactly when `node` is.
    pub fn condition(&self, mut node: Node) -> Node {
        while let Some(op) = self.as_op(node)
            && matches!(op.opcode, Opcode::Uextend | Opcode::Sextend | Opcode::Bmask)
        {
            node = op.args[0];
        }
        node
    }

    /// Conditions that all have to be as wanted for `cond != 0` to be `want`.
    pub fn conjuncts(&self, cond: Node, want: bool) -> SmallVec<[(Node, bool); 2]> {
        let (mut parts, mut work): (SmallVec<[_; 2]>, SmallVec<[_; 4]>) =
            (SmallVec::new(), smallvec![cond]);
        while let Some(cond) = work.pop() {
            let cond = self.condition(cond);
            // A flag that is compared with zero is a condition by itself.
            if let Some((cc @ (IntCC::Equal | IntCC::NotEqual), flag, zero)) = self.comparison(cond)
                && self.as_const(zero) == Some(0)
                && self
                    .as_op(self.condition(flag))
                    .is_some_and(|op| op.imm == Imm::Nth(1))
            {
                parts.push((self.condition(flag), want == (cc == IntCC::NotEqual)));
                continue;
            }
            match self.args_of(cond, if want { Opcode::Band } else { Opcode::Bor }) {
                Some([a, b])
                    if self.is_bool(a) && self.is_bool(b) && parts.len() + work.len() < 8 =>
                {
                    work.extend([b, a])
                }
                _ => parts.push((cond, want)),
            }
        }
        parts
    }

    fn fold(&mut self, op: &Op, ty: Type) -> Option<Node> {
        if op.opcode == Opcode::SelectSpectreGuard
            || matches!(op.imm, Imm::Nth(_))
            || op.args.is_empty()
        {
            return None;
        }
        let constant = |&a: &Node| match self.def(a) {
            Def::Affine(affine) => self.as_const(a).map(|_| affine.base),
            _ => None,
        };
        let args: SmallVec<[_; 3]> = op.args.iter().map(constant).collect::<Option<_>>()?;
        let data = op.plain_data(&[Value::from_u32(0); 3][..args.len()])?;
        let folded = self.exprs.instruction(&data, ty, &args)?;
        self.exprs.as_const(folded).map(|c| self.int(ty, c))
    }

    fn linear(&mut self, op: &Op, ty: Type) -> Option<Node> {
        use Opcode::*;
        if !matches!(
            op.opcode,
            Iadd | Isub | Imul | Ineg | Bnot | Ishl | Bor | Bxor | Ireduce | Uextend | Sextend
        ) {
            return None;
        }
        let a = self.affine(op.args[0])?;
        let b = match op.args.get(1) {
            Some(&b) => Some(self.affine(b)?),
            None => None,
        };
        let c = op.args.get(1).and_then(|&b| self.as_const(b));
        let x = &mut self.exprs;
        let result = match (op.opcode, b) {
            (Iadd, Some(b)) => a.add(x, &b),
            (Isub, Some(b)) => a.sub(x, &b),
            (Imul, Some(b)) if b.is_invariant() => a.mul(x, b.base),
            (Imul, Some(b)) if a.is_invariant() => b.mul(x, a.base),
            (Ineg, _) => a.scale(x, -1),
            (Bnot, _) => a.scale(x, -1).offset(x, -1),
            (Ishl, _) => a.scale(x, 1 << (c? as u32 & (ty.bits() - 1))),
            (Bor | Bxor, _) => {
                let zeros = a
                    .strides
                    .iter()
                    .map(|s| s.1)
                    .chain([a.base])
                    .map(|e| x.trailing_zeros(e))
                    .min()?;
                let is_apart = |c: i64| c >= 0 && 64 - c.leading_zeros() <= zeros;
                match c? {
                    c if is_apart(c) => a.offset(x, c),
                    c if is_apart(!c) && op.opcode == Bxor => a.scale(x, -1).offset(x, c),
                    _ => return None,
                }
            }
            (Ireduce, _) => a.map(x, |x, e| x.trunc(e, ty)),
            (Uextend, _) if a.is_invariant() => Affine::invariant(x.zext(a.base, ty)),
            (Sextend, _) if a.is_invariant() => Affine::invariant(x.sext(a.base, ty)),
            _ => return None,
        };
        // Expressions are walked as trees. As operations, repeated squares stay a graph.
        let mut parts = result.strides.iter().map(|s| s.1).chain([result.base]);
        let is_small = !parts.any(|e| self.exprs.is_oversized(e));
        is_small.then(|| self.node(result))
    }

    fn rewrite(&mut self, op: &Op, ty: Type) -> Option<Node> {
        use Opcode::*;
        let &a = op.args.first()?;
        let c = op.args.get(1).and_then(|&b| self.as_const(b));
        let power = c.filter(|c| *c > 0 && c.count_ones() == 1);
        match (op.opcode, c) {
            (Iadd | Isub | Bor | Bxor | Ishl | Ushr | Sshr, Some(0))
            | (Imul | Udiv | Sdiv, Some(1))
            | (Band, Some(-1)) => Some(a),
            (Imul | Band, Some(0)) => Some(op.args[1]),
            (Band, Some(c))
                if c > 0
                    && c & c.wrapping_add(1) == 0
                    && self.range(a).within(Range::new(0, c)) =>
            {
                Some(a)
            }
            (Imul, _) => Some(self.binary_imm(Ishl, a, power?.trailing_zeros().into())),
            (Udiv, _) => Some(self.binary_imm(Ushr, a, power?.trailing_zeros().into())),
            (Urem, _) => Some(self.binary_imm(Band, a, power? - 1)),
            (Sdiv, Some(1..)) if self.range(a).lo >= 0 => Some(self.binary(Udiv, a, op.args[1])),
            (Srem, Some(1..)) if self.range(a).lo >= 0 => Some(self.binary(Urem, a, op.args[1])),
            (Bxor, Some(1)) => {
                let (cc, x, y) = self
                    .comparison(self.condition(a))
                    .filter(|_| self.is_bool(a))?;
                let flipped = self.compare(cc.complement(), x, y);
                Some(self.resize(flipped, ty, false))
            }
            // LLVM clears the bits of a mask that the shift drops, which hides a complement.
            (Ishl, Some(shift @ 1..8)) => {
                let [x, mask] = self.args_of(a, Bxor)?;
                let dropped = 64 - i64::from(ty.bits()) + shift;
                let mask = self.as_const(mask).filter(|&mask| mask > 0)? << dropped >> dropped;
                (mask < 0).then_some(())?;
                let flipped = self.binary_imm(Bxor, x, mask);
                Some(self.binary(Ishl, flipped, op.args[1]))
            }
            (Sextend, _)
                if let Some([x]) = self.args_of(a, Ireduce)
                    && self.ty(x) == ty
                    && self.range(x).within(Range::of(self.ty(a))) =>
            {
                Some(x)
            }
            (Ireduce, _) if let Some(magnitude) = self.narrow_magnitude(a, ty) => Some(magnitude),
            (Ireduce | Uextend | Sextend, _) => {
                let inner = self.as_op(a)?;
                let signed = match (op.opcode, inner.opcode) {
                    (Ireduce, Ireduce) | (_, Uextend) => false,
                    (Ireduce | Sextend, Sextend) => true,
                    _ => return None,
                };
                let x = inner.args[0];
                is_word(self.ty(x)).then(|| self.resize(x, ty, signed))
            }
            (Icmp, _) => {
                let Imm::Int(cc) = op.imm else { return None };
                self.compare_rewrite(cc, a, op.args[1])
            }
            (Select, _) => self.select_rewrite(&op.args, ty),
            (Sshr, Some(by @ 1..64)) => {
                let [x, raised_by] = self.args_of(a, Ishl)?;
                let narrow = Type::int((ty.bits() as u16).checked_sub(by as u16)?)?;
                (self.as_const(raised_by) == Some(by)).then_some(())?;
                let low = self.resize(x, narrow, true);
                Some(self.resize(low, ty, true))
            }
            (Isub | Bxor | Band | Smax, None) => self.by_sign(op.opcode, a, op.args[1]),
            _ => None,
        }
    }

    fn compare_rewrite(&mut self, cc: IntCC, a: Node, b: Node) -> Option<Node> {
        if let Some(outcome) = self.decide(cc, a, b) {
            return Some(self.int(types::I8, outcome.into()));
        }
        if self.as_const(a).is_some() && self.as_const(b).is_none() {
            return Some(self.compare(cc.swap_args(), b, a));
        }
        if matches!(cc, IntCC::Equal | IntCC::NotEqual)
            && let Some(distance) = self.affine(a).and_then(|a| a.distance_from(self, b))
        {
            return Some(self.int(types::I8, ((distance == 0) == (cc == IntCC::Equal)).into()));
        }
        let (inner, x, y) = self
            .comparison(self.condition(a))
            .filter(|_| self.as_const(b) == Some(0))?;
        match cc {
            IntCC::NotEqual => Some(self.compare(inner, x, y)),
            IntCC::Equal => Some(self.compare(inner.complement(), x, y)),
            _ => None,
        }
    }
}

fn is_commutative(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(
        opcode,
        Iadd | Imul | Band | Bor | Bxor | Smin | Smax | Umin | Umax
    )
}
