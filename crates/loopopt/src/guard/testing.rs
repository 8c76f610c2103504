//! Runs a guard's code on given inputs, for the tests of what it promises.

use crate::form::{Access, Affine, Def, Form, Imm, Item, Level, Node, Range};
use clif_scev::{Expr, Leaf};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, MemFlagsData, Opcode, Type, types};

/// The input with this index.
pub(crate) fn input(form: &mut Form, index: usize, ty: Type) -> Expr {
    let node = form.intern(Def::Start(index), ty);
    form.affine(node).unwrap().base
}

/// An input that is known to lie from `lo` to `hi`.
pub(crate) fn input_in(form: &mut Form, index: usize, ty: Type, lo: i64, hi: i64) -> Expr {
    let e = input(form, index, ty);
    form.narrow(form.symbol_node(e).unwrap(), Range::new(lo, hi));
    e
}

/// `base`, moving by `strides` on the levels from the root down.
pub(crate) fn affine(form: &mut Form, base: Expr, strides: &[Expr]) -> Affine {
    let levels = (0..).map(Level).zip(strides);
    levels.fold(Affine::invariant(base), |a, (level, &stride)| {
        a.with_stride(&mut form.exprs, level, stride)
    })
}

/// `base`, moving by `step` on the root.
pub(crate) fn counter(form: &mut Form, base: Expr, step: i64) -> Affine {
    let step = form.exprs.constant(form.exprs.ty(base), step);
    affine(form, base, &[step])
}

/// A plain access of `bytes` bytes.
pub(crate) fn access(id: u32, addr: Node, bytes: i64) -> Access {
    Access {
        id,
        inst: Inst::from_u32(id),
        addr,
        ty: Type::int_with_byte_size(bytes as u16).unwrap(),
        flags: MemFlagsData::new(),
        faults: false,
        speculable: false,
        anywhere: false,
        slot: None,
        spectre: None,
    }
}

/// The low bits of `x`, read as a signed or an unsigned `ty`.
pub(crate) fn read(ty: Type, x: i128, signed: bool) -> i128 {
    let spare = 128 - ty.bits();
    match signed {
        true => x << spare >> spare,
        false => ((x as u128) << spare >> spare) as i128,
    }
}

/// Whether `a cc b`, for values of `ty`.
pub(crate) fn compare(cc: IntCC, ty: Type, a: i128, b: i128) -> bool {
    let signed = cc.unsigned() != cc;
    let (a, b) = (read(ty, a, signed), read(ty, b, signed));
    match cc.unsigned() {
        IntCC::UnsignedLessThan => a < b,
        IntCC::UnsignedLessThanOrEqual => a <= b,
        IntCC::UnsignedGreaterThan => a > b,
        IntCC::UnsignedGreaterThanOrEqual => a >= b,
        IntCC::Equal => a == b,
        _ => a != b,
    }
}

/// One run of a guard. A load gives its own address.
pub(crate) struct Run<'a> {
    form: &'a Form,
    inputs: &'a [i64],
    pub loaded: Vec<(Node, i128)>,
    pub passed: bool,
}

impl<'a> Run<'a> {
    pub fn new(form: &'a Form, code: &[Item], inputs: &'a [i64]) -> Run<'a> {
        let mut run = Run {
            form,
            inputs,
            loaded: Vec::new(),
            passed: false,
        };
        run.passed = code.iter().all(|item| match item {
            Item::Exit { cond, when, .. } => (run.node(*cond) != 0) != *when,
            Item::Load { result, access } => {
                run.loaded.push((*result, run.node(access.addr)));
                true
            }
            _ => panic!("{item:?} is in a guard"),
        });
        run
    }

    /// The signed value of the invariant `node`, as a machine computes it.
    pub fn node(&self, node: Node) -> i128 {
        let value = match self.form.def(node) {
            Def::Start(index) => self.inputs[*index].into(),
            Def::Affine(a) if a.is_invariant() => self.expr(a.base),
            Def::Op(op) => {
                let ty = self.form.ty(op.args[0]);
                let (a, b) = (
                    self.node(op.args[0]),
                    op.args.get(1).map_or(0, |&b| self.node(b)),
                );
                let unsigned = |x| read(ty, x, false);
                match (op.opcode, op.imm) {
                    (Opcode::Nop, _) => a,
                    (Opcode::Band, _) => a & b,
                    (Opcode::Bor, _) => a | b,
                    (Opcode::Sshr, _) => a >> (b & 63),
                    (Opcode::Ushr, _) => unsigned(a) >> (b & 63),
                    (Opcode::Sdiv, _) => a / b,
                    (Opcode::Udiv, _) => unsigned(a) / unsigned(b),
                    (Opcode::Smin, _) => a.min(b),
                    (Opcode::Umin, _) => unsigned(a).min(unsigned(b)),
                    (Opcode::Umax, _) => unsigned(a).max(unsigned(b)),
                    (Opcode::Icmp, Imm::Int(cc)) => compare(cc, ty, a, b).into(),
                    _ => panic!("{op:?} is in a guard"),
                }
            }
            _ => {
                let load = self.loaded.iter().find(|load| load.0 == node);
                load.expect("a value is used after it is defined").1
            }
        };
        read(self.form.ty(node), value, true)
    }

    /// The signed value of `e`, as a machine computes it.
    pub fn expr(&self, e: Expr) -> i128 {
        let leaf = |leaf| match leaf {
            Leaf::Symbol(id) => Some(self.node(Node::from_u32(id)) as i64),
            _ => None,
        };
        self.form.exprs.evaluate(e, &leaf).unwrap().into()
    }

    /// The value of the `i64` polynomial `e` over the integers.
    pub fn exact(&self, e: Expr) -> i128 {
        let x = &self.form.exprs;
        x.terms(e).fold(x.constant_term(e).into(), |sum, (c, m)| {
            let atoms = self.form.atoms(m).map(|atom| self.expr(atom));
            sum.saturating_add(atoms.fold(c.into(), i128::saturating_mul))
        })
    }

    /// `a` on the given iteration of each level, as a machine computes it.
    pub fn at(&self, a: &Affine, iterations: &[i128]) -> i128 {
        let sum = a.strides.iter().fold(self.expr(a.base), |sum, s| {
            sum + self.expr(s.1) * iterations[usize::from(s.0.0)]
        });
        read(self.form.exprs.ty(a.base), sum, true)
    }
}

/// The count that `code` gives on `inputs`, unless it declines.
pub(crate) fn count_on(form: &Form, code: &[Item], count: Node, inputs: &[i64]) -> Option<i64> {
    let run = Run::new(form, code, inputs);
    run.passed.then(|| run.node(count) as i64)
}

/// The code of a solved guard that is content with any number of iterations.
pub(crate) fn finished(form: &mut Form, guard: &super::Guard) -> Option<Vec<Item>> {
    let one = form.int(types::I64, 1);
    guard.clone().finish(form, one, 1, None, 1).ok()
}
