//! Generates a small `br_table` whose arms meet again.

use super::Generator;
use crate::ast::{Edge, Exit, Failure, Node, Stmt};
use cranelift_codegen::ir::Opcode::Band;
use cranelift_codegen::ir::types::I32;

impl Generator<'_> {
    /// Most arms compute one variable, which is then stored.
    pub(super) fn switch(&mut self) -> Vec<Stmt> {
        let ty = self.data_type();
        let var = self.var(ty);
        let first = var.set(self.value(ty, 0));
        let index = match self.dice.below(4) {
            0 => self.index_as(I32),
            1 => self.invariant(I32).with(Band, 7),
            _ => self.value(I32, 0).with(Band, self.dice.pick(&[1, 3, 7])),
        };
        let index = index.plus(self.dice.pick(&[0, 0, -1, -2]));
        let end = self.dice.range(2, 4) as usize;
        let targets = (0..self.dice.range(1, 6)).map(|_| 1 + self.dice.below(end));
        let mut nodes = vec![Node {
            body: Vec::new(),
            targets: targets.collect(),
            edge: Edge::Table(index),
        }];
        for at in 1..end {
            let body = match self.dice.below(12) {
                0 => vec![Stmt::Leave(None, Exit::Fail(Failure::BranchToTrap))],
                1 => vec![Stmt::Leave(None, Exit::Break(0))],
                2 => self.map(),
                _ => vec![var.set(self.value(ty, 1))],
            };
            let falls_through = self.dice.percent(15);
            nodes.push(Node {
                body,
                edge: Edge::Jump,
                targets: vec![if falls_through { at + 1 } else { end }],
            });
        }
        let store = Stmt::Store(self.place(ty, true), var.get());
        vec![first, Stmt::Graph(nodes), store]
    }
}
