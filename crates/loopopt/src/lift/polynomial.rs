//! Spells the pointers of the loops around a nest by those loops' counters.
//!
//! LLVM steps one pointer for a row and computes `a + i * n` for an element of the same row. Only
//! as polynomials are the two seen to be a known distance apart, or in one array.

use super::Inputs;
use crate::context::Context;
use crate::form::{Form, Node};
use clif_scev::{Expr, Kind, Loop};
use cranelift_codegen::ir::{Block, Opcode, Value, types};

impl Inputs {
    /// The node for `param` of `header`, if that is a 32-bit recurrence of a loop around the nest,
    /// other than a counter.
    pub(super) fn outer_recurrence(
        &mut self,
        cx: &mut Context,
        form: &mut Form,
        header: Block,
        param: Value,
        depth: u32,
    ) -> Option<Node> {
        let loops = cx.loops;
        let l = loops
            .innermost(header)
            .filter(|&l| loops.header(l) == header)?;
        let is_around = l != self.root && loops.contains(l, loops.header(self.root));
        (is_around && cx.estimate.pays_for_more() && cx.func.dfg.value_type(param) == types::I32)
            .then_some(())?;
        let e = cx.scev.expr(param)?;
        let x = &cx.scev.exprs;
        let counts =
            |(c, term): (i64, Expr)| c.unsigned_abs() == 1 && x.kind(term) == Kind::Iteration(l);
        (x.kind(e) != Kind::Value(param) && !x.terms(e).any(counts)).then_some(())?;
        self.polynomial(cx, form, e, depth)
    }

    /// The node for the analysis's `e`, if that is a polynomial in what the nest may name.
    fn polynomial(
        &mut self,
        cx: &mut Context,
        form: &mut Form,
        e: Expr,
        depth: u32,
    ) -> Option<Node> {
        let x = &cx.scev.exprs;
        let (constant, terms): (_, Vec<_>) = (x.constant_term(e), x.terms(e).collect());
        let mut sum = form.int(types::I32, constant);
        for (coefficient, monomial) in terms {
            let x = &cx.scev.exprs;
            let atoms: Vec<Expr> = match x.kind(monomial) {
                Kind::Product(_) => x.operands(monomial).collect(),
                _ => vec![monomial],
            };
            let mut term = form.int(types::I32, coefficient);
            for atom in atoms {
                let factor = match cx.scev.exprs.kind(atom) {
                    Kind::Value(value) if self.may_name(cx, value) => {
                        self.within(cx, form, value, depth)
                    }
                    Kind::Iteration(l) => self.counter(cx, form, l, atom, depth)?,
                    _ => return None,
                };
                term = form.binary(Opcode::Imul, term, factor);
            }
            sum = form.binary(Opcode::Iadd, sum, term);
        }
        Some(sum)
    }

    /// The node for `iteration`, the iteration number of `l`, from a parameter that counts with it.
    fn counter(
        &mut self,
        cx: &mut Context,
        form: &mut Form,
        l: Loop,
        iteration: Expr,
        depth: u32,
    ) -> Option<Node> {
        let (func, loops) = (cx.func, cx.loops);
        loops.contains(l, loops.header(self.root)).then_some(())?;
        func.dfg
            .block_params(loops.header(l))
            .iter()
            .find_map(|&param| {
                let e = cx.scev.expr(param)?;
                let x = &cx.scev.exprs;
                let start =
                    (x.ty(e) == types::I32).then(|| x.constant_difference(e, iteration))??;
                let param = self.within(cx, form, param, depth);
                Some(form.binary_imm(Opcode::Isub, param, start))
            })
    }
}
