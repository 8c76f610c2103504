//! Generates invariant loads that only some iterations reach.

use super::Generator;
use super::statement::ring;
use crate::ast::{Exit, Expr, Role, Stmt};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::IntCC;

impl Generator<'_> {
    /// An invariant load in an arm or after a check, and a use of it.
    pub(super) fn guarded_invariant(&mut self) -> Vec<Stmt> {
        let (ty, mut index) = (self.data_type(), self.fixed_index());
        let when = match self.dice.below(5) {
            0 | 1 => {
                // The address is far from the array unless the condition holds.
                let away = self.param(index.ty, Role::Between(-3, 1)).with(Smax, 0);
                index = index.binary(Iadd, away.clone().with(Ishl, 26));
                away.compare_with(IntCC::Equal, 0)
            }
            2 => {
                let limit = self.param(index.ty, Role::Between(0, 30));
                index.clone().compare(IntCC::UnsignedLessThan, limit)
            }
            _ => self.condition(),
        };
        let (array, value) = (self.array(ty, false), self.var(ty));
        let load = value.set(self.element(array, index, 0));
        let operand = self.load(ty).binary(ring(ty).0, value);
        let user = match self.dice.percent(65) {
            true => Stmt::Store(self.place(ty, true), operand),
            false => {
                let total = self.carried(Expr::constant(ty, 0));
                self.observe(total);
                total.set(total.get().binary(ring(ty).0, operand))
            }
        };
        let exit = match self.dice.below(6) {
            0 => return vec![Stmt::when(when, vec![load, user])],
            1 | 2 => {
                let otherwise = vec![value.set(self.invariant(ty))];
                let choice = Stmt::If {
                    when,
                    then: vec![load],
                    otherwise,
                    cold: false,
                };
                return vec![choice, user];
            }
            3 => Exit::Break(self.dice.below(self.levels.len())),
            _ => Exit::Fail(self.failure()),
        };
        let check = Stmt::Leave(Some(when.compare_with(IntCC::Equal, 0)), exit);
        let earlier = match self.dice.percent(30) {
            true => self.map(),
            false => Vec::new(),
        };
        [earlier, vec![check, load, user]].concat()
    }

    /// An index that the innermost loop does not change.
    fn fixed_index(&mut self) -> Expr {
        let (ty, outer) = (self.counter, self.levels.len() - 1);
        match self.dice.below(6) {
            0..3 if outer > 0 => {
                let level = &self.levels[self.dice.below(outer)];
                level.index.get().cast(ty, level.signed)
            }
            0 | 3 => Expr::constant(ty, self.dice.range(0, 5)),
            4 => {
                let indices = self.new_array(ty);
                self.element(indices, Expr::constant(ty, 0), 0)
                    .with(Band, 7)
            }
            _ => self.param(ty, Role::Between(0, 9)),
        }
    }
}
