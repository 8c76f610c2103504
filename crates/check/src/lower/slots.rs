//! Keeps variables in stack slots, as simple front ends do, each in one of several ways.

use super::Lowering;
use crate::ast::Var;
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I16X8, I32, I64};
use cranelift_codegen::ir::{
    Endianness, InstBuilder, MemFlagsData, StackSlot, StackSlotData, StackSlotKind, Value,
};
use std::collections::HashMap;

/// Room for a variable of any type.
const SIZE: u32 = 16;

/// How a variable is kept.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Value,
    OwnSlot,
    /// Beside others in one slot.
    Field,
    /// Stored as another type than it is loaded as, or by `istore8` and its kin.
    Punned,
    /// Reached through a pointer that is in a slot too.
    Indirect,
    /// Some loads are at an offset that is known only at run time.
    Indexed,
    /// Some stores are in two halves.
    Halved,
}

/// Where the variables are.
#[derive(Default)]
pub struct Locals {
    places: HashMap<Var, (StackSlot, u32)>,
    /// The slot of the fields.
    frame: Option<StackSlot>,
    accesses: u32,
}

impl Lowering<'_> {
    fn way(&self, var: Var) -> Way {
        use Way::*;
        if self.program.slotted.contains(&var) {
            return OwnSlot;
        }
        let ways = [
            OwnSlot, Field, Punned, Value, Field, Indirect, OwnSlot, Punned, Field, Indexed,
            OwnSlot, Field, Halved,
        ];
        ways[(var.id as usize + self.program.spelling.slot_style) % ways.len()]
    }

    pub(super) fn is_in_slot(&self, var: Var) -> bool {
        (self.program.spelling.in_slots || self.program.slotted.contains(&var))
            && !self.program.traced.contains(&var)
            && !self.program.unslotted.contains(&var)
            && self.way(var) != Way::Value
    }

    pub(super) fn load_local(&mut self, var: Var) -> Value {
        let (mut address, flags) = (self.local_address(var), MemFlagsData::trusted());
        if self.way(var) == Way::Indexed && self.now_and_then() {
            let zero = self.b.ins().bxor(self.context, self.context);
            address = self.b.ins().iadd(address, zero);
        }
        if self.way(var) == Way::Punned && [I8, I16, I32].contains(&var.ty) {
            let wide = match var.ty {
                I8 => self.b.ins().sload8(I32, flags, address, 0),
                I16 => self.b.ins().uload16(I64, flags, address, 0),
                _ => self.b.ins().sload32(flags, address, 0),
            };
            return self.b.ins().ireduce(var.ty, wide);
        }
        self.b.ins().load(var.ty, flags, address, 0)
    }

    pub(super) fn store_local(&mut self, var: Var, value: Value) {
        let (address, flags) = (self.local_address(var), MemFlagsData::trusted());
        match (self.way(var), var.ty, self.now_and_then()) {
            (Way::Punned, F32 | F64 | I32 | I64, true) => {
                let other = [F32, F64, I32, I64]
                    .into_iter()
                    .find(|ty| ty.bits() == var.ty.bits() && *ty != var.ty);
                let other = other.expect("each has a twin");
                let cast = self.b.ins().bitcast(other, MemFlagsData::new(), value);
                self.b.ins().store(flags, cast, address, 0)
            }
            (Way::Punned, ty, true) if ty.is_vector() => {
                let little = MemFlagsData::new().with_endianness(Endianness::Little);
                let cast = self.b.ins().bitcast(I16X8, little, value);
                self.b.ins().store(flags, cast, address, 0)
            }
            (Way::Punned, I8, _) => {
                let wide = self.b.ins().sextend(I64, value);
                self.b.ins().istore8(flags, wide, address, 0)
            }
            (Way::Halved, I32, true) => {
                let by = self.b.ins().iconst(I32, 16);
                let high = self.b.ins().ushr(value, by);
                self.b.ins().istore16(flags, high, address, 2);
                self.b.ins().istore16(flags, value, address, 0)
            }
            _ => self.b.ins().store(flags, value, address, 0),
        };
    }

    fn now_and_then(&mut self) -> bool {
        self.locals.accesses += 1;
        self.locals.accesses.is_multiple_of(3)
    }

    fn local_address(&mut self, var: Var) -> Value {
        let (slot, offset) = self.place_of(var);
        if self.now_and_then() {
            let base = self.b.ins().stack_addr(I64, slot, 0);
            let offset = self.b.ins().iconst(I64, i64::from(offset));
            return self.b.ins().iadd(offset, base);
        }
        let address = self.b.ins().stack_addr(I64, slot, offset as i32);
        if self.way(var) != Way::Indirect {
            return address;
        }
        let (pointer, flags) = (self.new_slot(), MemFlagsData::trusted());
        let pointer = self.b.ins().stack_addr(I64, pointer, 0);
        self.b.ins().store(flags, address, pointer, 0);
        self.b.ins().load(I64, flags, pointer, 0)
    }

    fn place_of(&mut self, var: Var) -> (StackSlot, u32) {
        if let Some(&place) = self.locals.places.get(&var) {
            return place;
        }
        let is_field = self.way(var) == Way::Field;
        let place = match self.locals.frame.filter(|_| is_field) {
            Some(frame) => {
                let size = &mut self.b.func.sized_stack_slots[frame].size;
                *size += SIZE;
                (frame, *size - SIZE)
            }
            None => (self.new_slot(), 0),
        };
        if is_field {
            self.locals.frame = Some(place.0);
        }
        self.locals.places.insert(var, place);
        place
    }

    pub(super) fn anchor(&mut self, n: usize) -> Value {
        let known = self.anchors.get(&n).copied();
        let slot = known.unwrap_or_else(|| self.new_slot());
        self.anchors.insert(n, slot);
        self.b.ins().stack_addr(I64, slot, 0)
    }

    fn new_slot(&mut self) -> StackSlot {
        let data = StackSlotData::new(StackSlotKind::ExplicitSlot, SIZE, 4);
        self.b.create_sized_stack_slot(data)
    }
}
