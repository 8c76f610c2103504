//! Generates loops that their producer has unrolled, with their remainders.

use super::Generator;
use crate::ast::{Edge, Expr, Node, Op, Stmt, Tested, Var};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;

impl Generator<'_> {
    /// Copies of `body` in one loop and the remainder in another, as an optimising producer writes them.
    pub(super) fn unrolled(
        &mut self,
        index: Var,
        trips: Expr,
        end: Expr,
        body: Vec<Stmt>,
    ) -> Vec<Stmt> {
        let copies = self.dice.pick(&[2, 2, 3, 4, 4, 5]);
        let (first, limit) = (self.var(index.ty), self.var(index.ty));
        let whole = match copies {
            2 | 4 => trips.with(Band, -copies),
            _ => trips.clone().binary(Isub, trips.with(Urem, copies)),
        };
        let add = if copies % 2 == 0 && self.dice.percent(25) {
            Bor
        } else {
            Iadd
        };
        let copy = |n| {
            let at = if n == 0 {
                first.get()
            } else {
                first.get().with(add, n)
            };
            [vec![index.set(at)], body.clone()].concat()
        };
        let main = (0..copies).flat_map(copy).collect();
        let step = vec![first.set(first.get().plus(copies))];
        let next = vec![index.set(index.get().plus(1))];
        vec![
            first.set(index.get()),
            limit.set(index.get().binary(Iadd, whole)),
            self.tested(
                &[Tested::Guarded],
                first.get().compare(IntCC::NotEqual, limit),
                main,
                step,
            ),
            index.set(first.get()),
            self.tested(
                &[Tested::Guarded],
                index.get().compare(IntCC::NotEqual, end),
                body,
                next,
            ),
        ]
    }

    /// Like `unrolled`, with the tests and counters of LLVM's run-time unrolling. Now and then one
    /// of them is off by one.
    pub(super) fn unrolled_by_llvm(
        &mut self,
        index: Var,
        trips: Expr,
        body: Vec<Stmt>,
    ) -> Vec<Stmt> {
        let has_table = index.ty == I32 && self.dice.percent(35);
        let copies = match has_table {
            true => 2,
            false => self.dice.pick(&[2, 2, 4, 4, 4, 8]),
        };
        let slip = self.dice.below(40);
        let off = |which| i64::from(slip == which);
        let (count, left) = (self.var(index.ty), self.var(index.ty));
        let hoists = self.is_fixed(&trips) && self.dice.flip();
        let mut out = vec![count.set(trips)];
        if hoists {
            self.prologue.append(&mut out);
        }
        let copy = [body, vec![index.set(index.get().plus(1))]].concat();
        let mut repeat = |times: i64, mask: i64| {
            let body = (0..times).flat_map(|_| copy.clone()).collect();
            let step = vec![left.set(left.get().plus(-times))];
            let repeat = self.tested(&[Tested::Bottom], left.get(), body, step);
            vec![
                left.set(self.hoisted(hoists, count.get().with(Band, mask))),
                repeat,
            ]
        };
        let whole = repeat(copies, -copies);
        let rest = match copies + off(0) {
            2 => copy.clone(),
            _ if slip == 1 => [copy.clone(), repeat(1, copies - 1)].concat(),
            _ => repeat(1, copies - 1),
        };
        let least = copies + off(2);
        let is_long = match least {
            2 => count.get().compare_with(IntCC::NotEqual, 1),
            _ if self.dice.flip() => count
                .get()
                .compare_with(IntCC::UnsignedGreaterThan, least - 1),
            _ => count
                .get()
                .compare_with(IntCC::UnsignedGreaterThanOrEqual, least),
        };
        let is_uneven = count.get().with(Band, (copies - 1) >> off(3));
        let [is_long, is_uneven] = [is_long, is_uneven].map(|test| self.hoisted(hoists, test));
        if has_table {
            // One table stands for the tests for no iteration and for just one.
            let node = |body, edge, targets| Node {
                body,
                edge,
                targets,
            };
            out.push(Stmt::Graph(vec![
                node(
                    vec![],
                    Edge::Table(count.get()),
                    vec![1, 4, 2 + usize::from(slip == 4)],
                ),
                node(whole, Edge::Jump, vec![2]),
                node(vec![], Edge::Branch(is_uneven), vec![3, 4]),
                node(rest, Edge::Jump, vec![4]),
            ]));
            return out;
        }
        let mut parts = [Stmt::when(is_long, whole), Stmt::when(is_uneven, rest)];
        if self.dice.percent(40) {
            parts.reverse();
        }
        [out, parts.into()].concat()
    }

    /// `value`, which if `hoists` is computed once, at the function's start.
    fn hoisted(&mut self, hoists: bool, value: Expr) -> Expr {
        if !hoists {
            return value;
        }
        let var = self.var(value.ty);
        self.prologue.push(var.set(value));
        var.get()
    }

    /// Whether `value` depends on parameters alone.
    fn is_fixed(&self, value: &Expr) -> bool {
        match value.op {
            Op::Get(var) => self.program.params.iter().any(|param| param.0 == var),
            Op::Const(_) | Op::Plain(_) => value.args.iter().all(|arg| self.is_fixed(arg)),
            _ => false,
        }
    }
}
