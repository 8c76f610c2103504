//! Generates addresses from differences of pointers. Such a sum names one object and points into
//! another.

use super::Generator;
use super::statement::ring;
use crate::ast::{Array, Expr, Home, Op, Regions, Role, Stmt};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::types::I64;

/// The elements of a stack slot that a loop walks through.
const SLOT_LENGTH: i64 = 44;

impl Generator<'_> {
    /// `value`, by an operation that no compiler can see through.
    pub(super) fn hidden(&mut self, value: Expr) -> Expr {
        let zero = self.param(value.ty, Role::Between(0, 0));
        value.binary(self.dice.pick(&[Bxor, Bor, Umax, Ushr]), zero)
    }

    /// `pointer`, as a sum that mentions a stack slot or another array.
    pub(super) fn rebased(&mut self, pointer: Expr) -> Expr {
        let count = self.program.arrays.len();
        let anchor = match self.dice.below(6) {
            0 if count > 0 => {
                let other = self.dice.below(count);
                self.base(other).cast(I64, false)
            }
            1 => Expr::new(I64, Op::Anchor(0), []),
            _ => Expr::new(I64, Op::Anchor(count), []),
        };
        let sum = if self.dice.flip() {
            let end = anchor.plus(self.dice.range(0, 16));
            pointer.binary(Iadd, end.clone().binary(Isub, self.hidden(end)))
        } else {
            let distance = self.hidden(pointer.binary(Isub, anchor.clone()));
            anchor.binary(Iadd, distance)
        };
        self.computed_once(sum)
    }

    /// Walks through a stack slot both by its name and by a pointer that has escaped from it.
    pub(super) fn escaped_slot(&mut self) -> Vec<Stmt> {
        let (ty, memory) = (self.lane, &mut self.program.memory);
        if memory.regions == Regions::Distinct {
            memory.regions = Regions::Shared;
        }
        let slot = self.table_in(true, ty, SLOT_LENGTH);
        let lead = self
            .param(I64, Role::Between(0, 3))
            .with(Imul, ty.bytes().into());
        let mut pointer = self.hidden(self.base(slot)).binary(Iadd, lead);
        if self.dice.percent(70) {
            pointer = self.rebased(pointer);
        }
        self.program.arrays.push(Array {
            home: Home::Pointer(pointer),
            ..self.program.arrays[slot].clone()
        });
        let (source, target) = self.dice.pick(&[(slot, slot + 1), (slot + 1, slot)]);
        let count = self.count(SLOT_LENGTH - 4);
        let mut out = self.counted_loop(count, &mut |g| {
            let value = g.unit_stride(source, 0).binary(ring(ty).0, g.invariant(ty));
            vec![Stmt::Store(g.unit_stride(target, 0), value)]
        });
        for _ in 0..3 {
            let (seen, at) = (self.var(ty), self.dice.range(0, SLOT_LENGTH / 2));
            self.observe(seen);
            out.push(seen.set(self.element(slot, Expr::constant(I64, at), 0)));
        }
        out
    }
}
