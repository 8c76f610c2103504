//! Generates arbitrary control flow: irreducible cycles, tables, handlers and unreachable blocks.

use super::{Generator, Level, MOST_TRIPS};
use crate::ast::{Edge, Exit, Expr, Failure, Node, Op, Role, Stmt, Var};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64, I128};

impl Generator<'_> {
    /// A graph on its own or inside a counted loop, or a counted loop with unusual values.
    pub(super) fn tangle(&mut self) -> Vec<Stmt> {
        match self.dice.below(7) {
            6 => self.ring_of_loops(),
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
        self.graph_of(most, |g, index, count| {
            let size = g.dice.range(2, 9) as usize;
            (0..size).map(|at| g.node(at, size, index, count)).collect()
        })
    }

    /// Counted loops that each leave into the header of the next. The ring has two entries.
    fn ring_of_loops(&mut self) -> Vec<Stmt> {
        self.graph_of(MOST_TRIPS, |g, index, count| {
            let (size, lap) = (g.dice.range(2, 3) as usize, g.dice.range(20, 60));
            let limit = g.carried(Expr::constant(index.ty, lap));
            let mut nodes = vec![Node {
                body: Vec::new(),
                edge: Edge::Branch(g.param(I32, Role::Between(0, 1))),
                targets: vec![1, 3],
            }];
            for n in 0..size {
                let spent = index
                    .get()
                    .compare(IntCC::UnsignedGreaterThanOrEqual, count.clone());
                let mut body = vec![Stmt::Leave(Some(spent), Exit::Fail(Failure::Return))];
                if g.dice.percent(70) {
                    body.extend(g.runtime_checks());
                }
                body.extend(g.lanewise());
                body.push(index.set(index.get().plus(1)));
                nodes.push(Node {
                    body,
                    edge: Edge::Branch(index.get().compare(IntCC::UnsignedLessThan, limit)),
                    targets: vec![2 * n + 1, 2 * n + 2],
                });
                nodes.push(Node {
                    body: vec![limit.set(limit.get().plus(lap))],
                    edge: Edge::Jump,
                    targets: vec![2 * ((n + 1) % size) + 1],
                });
            }
            nodes
        })
    }

    /// A graph whose `nodes` are given an index that starts at zero, and a count up to `most`.
    fn graph_of(&mut self, most: i64, nodes: fn(&mut Self, Var, &Expr) -> Vec<Node>) -> Vec<Stmt> {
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
        let nodes = nodes(self, index, &count);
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
