//! Generates volatile loads and polls that Cranelift would merge, but for one call or store that
//! a pass may take for dead.

use super::Generator;
use crate::ast::{Exit, Expr, Op, Role, Stmt};
use crate::context::{Cell, RESULTS};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};

impl Generator<'_> {
    pub(super) fn watched_flag(&mut self) -> Vec<Stmt> {
        let flag = if self.dice.percent(60) {
            (self.program.memory.heap, self.program.memory.volatile) = (None, true);
            let array = self.new_array(I32);
            self.element(array, Expr::constant(self.counter, 0), 0)
        } else {
            self.program.memory.describes_context = true;
            Expr::cell(Cell::Stop)
        };
        let first = self.var(flag.ty);
        self.observe(first);
        let mut out = vec![first.set(flag.clone())];
        let count = self.count(20);
        out.extend(self.counted_loop(count, &mut |g| {
            let changed = flag.clone().compare(IntCC::NotEqual, first);
            let mut body = [
                vec![Stmt::Leave(Some(changed), Exit::Break(0))],
                g.separator(),
            ];
            body.rotate_left(g.dice.below(2));
            body.concat()
        }));
        if self.dice.percent(30) {
            let last = self.var(flag.ty);
            self.observe(last);
            out.push(last.set(flag));
        }
        out
    }

    /// A call or a store whose only effect may be to keep two loads apart.
    fn separator(&mut self) -> Vec<Stmt> {
        let turns = self.var(I64);
        let effect = match self.dice.below(4) {
            0 | 1 => turns.set(Expr::new(I64, Op::Call, [self.index_as(I64)])),
            2 => Stmt::Store(Expr::cell(Cell::Result(RESULTS - 1)), self.index_as(I64)),
            _ => {
                self.program.slotted.push(turns);
                let store = turns.set(self.index_as(I64));
                if self.dice.flip() {
                    return vec![store];
                }
                store
            }
        };
        if self.dice.percent(15) {
            let (zero, none) = (Expr::constant(I64, 0), self.never().cast(I64, false));
            return self.range_loop(zero, none, &mut |_| vec![effect.clone()]);
        }
        vec![Stmt::when(self.never(), vec![effect])]
    }

    /// A condition that is always false, which a pass may prove and Cranelift does not.
    pub(super) fn never(&mut self) -> Expr {
        match self.dice.below(5) {
            0..3 => {
                let off = self.var(I32);
                self.program.slotted.push(off);
                self.prologue.push(off.set(Expr::constant(I32, 0)));
                match self.dice.percent(70) {
                    true => off.get(),
                    false => off.get().compare_with(IntCC::NotEqual, 0),
                }
            }
            3 => {
                let small = self.param(I32, Role::Data).with(Urem, 5).plus(2);
                small.compare_with(IntCC::UnsignedGreaterThan, 9)
            }
            _ => {
                let even = self.carried(Expr::constant(I32, 0));
                let step = even.set(even.get().plus(2));
                self.level().after_each.push(step);
                even.get().with(Band, 1).compare_with(IntCC::NotEqual, 0)
            }
        }
    }
}
