//! Generates arbitrary control flow: irreducible cycles, tables, handlers and unreachable blocks.

use super::{Generator, Level};
use crate::ast::{Edge, Exit, Expr, Failure, Node, Op, Stmt, Var};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64, I128};

impl Generator<'_> {
    /// A graph on its own or inside a counted loop, or a counted loop with unusual values.
    pub(super) fn tangle(&mut self) -> Vec<Stmt> {
        match self.dice.below(6) {
            0 => self.simple_loop(3, Generator::unusual),
            1 | 2 => {
                let count = self.count(12);
                self.counted_loop(count, &mut |g| [g.graph(12), g.lanewise()].concat())
            }
            _ => self.graph(60),
        }
    }

    /// Every backward edge counts towards `most`, which makes the graph end.
    fn graph(&mut self, most: i64) -> Vec<Stmt> {
        let count = self.count(most);
        let index = self.var(count.ty);
        self.observe(index);
        let (before, after_each) = (vec![index.set(Expr::constant(index.ty, 0))], Vec::new());
        self.levels.push(Level {
            index,
            signed: false,
            count: count.clone(),
            before,
            after_each,
            walkers: None,
        });
        let size = self.dice.range(2, 9) as usize;
        let nodes = (0..size)
            .map(|at| self.node(at, size, index, &count))
            .collect();
        let level = self.levels.pop().expect("pushed above");
        [level.before, vec![Stmt::Graph(nodes)]].concat()
    }

    fn node(&mut self, at: usize, size: usize, index: Var, count: &Expr) -> Node {
        let mut body = match self.dice.below(12) {
            0..5 => Vec::new(),
            5 => self.inner_loop(6, &mut Generator::lanewise),
            6 | 7 => self.unusual(),
            8 | 9 => self.recurrence(),
            _ => self.statement(),
        };
        let (edge, successors) = match self.dice.below(10) {
            0..2 => (Edge::Jump, 1),
            2 => (Edge::TryCall(self.traced()), 2),
            3 | 4 => (
                Edge::Table(self.value(I32, 0).with(Band, 3)),
                self.dice.range(1, 5),
            ),
            _ => (Edge::Branch(self.condition()), 2),
        };
        let mut target = |_| match self.dice.below(3) {
            0 => at + 1,
            _ => self.dice.below(size + 1),
        };
        let targets: Vec<_> = (0..successors).map(&mut target).collect();
        if targets.iter().any(|&target| target <= at) {
            let spent = index
                .get()
                .compare(IntCC::UnsignedGreaterThanOrEqual, count.clone());
            body.splice(
                0..0,
                [
                    Stmt::Leave(Some(spent), Exit::Fail(Failure::Return)),
                    index.set(index.get().plus(1)),
                ],
            );
        }
        Node {
            body,
            edge,
            targets,
        }
    }

    /// A variable that is in a stack map at every call.
    fn traced(&mut self) -> Var {
        let first = self.invariant(I64);
        let var = self.carried(first);
        self.program.traced.push(var);
        self.observe(var);
        var
    }

    /// A statement with values or effects that loop optimisers seldom meet.
    fn unusual(&mut self) -> Vec<Stmt> {
        match self.dice.below(6) {
            0 => self.vector_code(),
            1 => {
                let (kept, answer) = (self.traced(), self.var(I64));
                let call = answer.set(Expr::new(I64, Op::Call, [kept.get()]));
                vec![
                    Stmt::when(self.condition(), vec![call]),
                    kept.set(kept.get().binary(Iadd, answer)),
                ]
            }
            2 => {
                let ty = self.data_type();
                let barrier = Op::Barrier(self.dice.pick(&[Fence, SequencePoint, AtomicRmw]));
                let value = Expr::new(ty, barrier, [self.value(ty, 1)]);
                vec![Stmt::Store(self.place(ty, true), value)]
            }
            _ => {
                let first = self.invariant(I64).cast(I128, true);
                let total = self.carried(first);
                self.observe(total);
                let term = if self.dice.flip() {
                    self.place(I128, false)
                } else {
                    self.value(I64, 0).cast(I128, self.dice.flip())
                };
                let next = total.set(
                    total
                        .get()
                        .binary(self.dice.pick(&[Iadd, Iadd, Isub, Imul, Bxor]), term),
                );
                match self.dice.below(3) {
                    0 => vec![next, Stmt::Store(self.place(I128, true), total.get())],
                    1 => {
                        let limit = self.invariant(I64).cast(I128, true);
                        vec![
                            next,
                            Stmt::Leave(Some(self.comparison(total.get(), limit)), Exit::Break(0)),
                        ]
                    }
                    _ => vec![next],
                }
            }
        }
    }
}
