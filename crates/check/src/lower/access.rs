//! Lowers loads and stores: their addresses and bounds checks.

use super::Lowering;
use crate::ast::{Access, Addressing, Claims, Expr, Failure, Home, Op, Test};
use crate::context::Cell;
use crate::subject::DATA_SIZE;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{
    ExternalName, GlobalValueData, InstBuilder, Opcode, StackSlotData, StackSlotKind, TrapCode,
    Value,
};

impl Lowering<'_> {
    /// Lowers `e` if it is a load, or an extension that a load can do.
    pub(super) fn load(&mut self, e: &Expr) -> Option<Value> {
        let (opcode, place) = match (e.op, e.args.first()) {
            (Op::Plain(extend), Some(place))
                if self.program.spelling.fused_accesses && e.ty.bits() <= 64 =>
            {
                let opcode = match (extend, place.ty) {
                    (Opcode::Uextend, I8) => Opcode::Uload8,
                    (Opcode::Sextend, I8) => Opcode::Sload8,
                    (Opcode::Uextend, I16) => Opcode::Uload16,
                    (Opcode::Sextend, I16) => Opcode::Sload16,
                    (Opcode::Uextend, I32) => Opcode::Uload32,
                    (Opcode::Sextend, I32) => Opcode::Sload32,
                    _ => return None,
                };
                (opcode, place)
            }
            _ => (Opcode::Load, e),
        };
        let Op::Load(access) = place.op else {
            return None;
        };
        let (address, offset) = self.address(access, &place.args[0]);
        let flags = self.load_flags(access);
        let flags = self.b.func.dfg.mem_flags.insert_unchecked(flags);
        let ty = if matches!(opcode, Opcode::Uload32 | Opcode::Sload32) {
            I64
        } else {
            e.ty
        };
        let inst = self
            .b
            .ins()
            .Load(opcode, ty, flags, offset.into(), address)
            .0;
        self.sites.push((inst, access));
        Some(self.b.inst_results(inst)[0])
    }

    pub(super) fn store(&mut self, place: &Expr, value: &Expr) {
        let narrows = value.op == Op::Plain(Opcode::Ireduce) && value.args[0].ty.bits() <= 64;
        let access = match place.op {
            Op::Load(access) => access,
            Op::Cell(cell) => {
                let value = self.value(value);
                let offset = place.args.first().map(|offset| self.value(offset));
                return self.store_cell(cell, offset, value);
            }
            other => unreachable!("{other:?} is no place"),
        };
        let fused = narrows && self.program.spelling.fused_accesses;
        let stored = self.value(if fused { &value.args[0] } else { value });
        let (address, offset) = self.address(access, &place.args[0]);
        let flags = self.array_flags(access.array, access.claims);
        let inst = match value.ty {
            I8 if fused => self.b.ins().istore8(flags, stored, address, offset),
            I16 if fused => self.b.ins().istore16(flags, stored, address, offset),
            I32 if fused => self.b.ins().istore32(flags, stored, address, offset),
            _ => self.b.ins().store(flags, stored, address, offset),
        };
        self.sites.push((inst, access));
    }

    /// The checked address and the immediate offset.
    fn address(&mut self, access: Access, position: &Expr) -> (Value, i32) {
        let program = self.program;
        let array = &program.arrays[access.array];
        let size = array.element.bytes();
        let offset = access.displacement * size as i32;
        let signed = access.addressing == Addressing::Signed;
        let position = self.value(position);
        if matches!(array.home, Home::Heap(_)) {
            return self.heap_address(access, position, offset);
        }
        let length = array.check.map(|_| self.value(&array.length));
        let base = self.base(access.array);
        self.locate();
        let mut outside = None;
        if let (Some(check), Some(length)) = (array.check, length) {
            outside = if access.addressing == Addressing::Pointer {
                let length = self.resize(length, I64, false);
                let bytes = self.scale(length, size);
                let end = self.b.ins().iadd(base, bytes);
                self.bounds_check(check, position, end, size)
            } else {
                let own = self.b.func.dfg.value_type(position);
                let ty = if own.bits() > array.length.ty.bits() {
                    own
                } else {
                    array.length.ty
                };
                let (index, length) = (
                    self.resize(position, ty, signed),
                    self.resize(length, ty, false),
                );
                self.bounds_check(check, index, length, 1)
            };
        }
        let mut address = position;
        if access.addressing != Addressing::Pointer {
            let narrow =
                program.spelling.narrow_scaling && self.b.func.dfg.value_type(position) == I32;
            let index = self.resize(position, if narrow { I32 } else { I64 }, signed);
            let bytes = self.scale(index, size);
            let bytes = self.resize(bytes, I64, signed);
            address = self.b.ins().iadd(base, bytes);
        }
        self.guarded(outside, address, offset)
    }

    fn heap_address(&mut self, access: Access, mut index: Value, mut offset: i32) -> (Value, i32) {
        let heap = self
            .program
            .memory
            .heap
            .expect("a program with heap arrays has a heap");
        let size = self.program.arrays[access.array].element.bytes();
        if access.addressing != Addressing::Pointer {
            let base = self.base(access.array);
            let element = self.resize(index, heap.index, access.addressing == Addressing::Signed);
            let bytes = self.scale(element, size);
            index = self.b.ins().iadd(base, bytes);
        }
        if offset < 0 {
            index = self
                .b
                .ins()
                .iadd_imm_s(index, i64::from(std::mem::take(&mut offset)));
        }
        self.locate();
        let index = self.resize(index, I64, false);
        let outside = heap.check.and_then(|(test, failure)| {
            let length = if heap.fixed {
                self.constant(I64, DATA_SIZE as u64)
            } else {
                self.load_cell(Cell::HeapLength, None)
            };
            let reach = offset as u32 + size;
            self.bounds_check(
                (if reach == 1 { Test::Below } else { test }, failure),
                index,
                length,
                reach,
            )
        });
        let base = self.load_cell(Cell::HeapBase, None);
        let mut address = self.b.ins().iadd(base, index);
        if offset != 0 {
            address = self.b.ins().iadd_imm_s(address, i64::from(offset));
        }
        self.guarded(outside, address, 0)
    }

    fn guarded(&mut self, outside: Option<Value>, address: Value, offset: i32) -> (Value, i32) {
        let Some(outside) = outside else {
            return (address, offset);
        };
        // Only a small, positive offset keeps a null address inaccessible.
        let address = if offset < 0 {
            self.b.ins().iadd_imm_s(address, i64::from(offset))
        } else {
            address
        };
        let null = self.constant(I64, 0);
        (
            self.b.ins().select_spectre_guard(outside, null, address),
            offset.max(0),
        )
    }

    /// Checks that `size` units from `index` on fit in `length`. For a Spectre guard it only
    /// returns the failing condition.
    fn bounds_check(
        &mut self,
        (test, failure): (Test, Failure),
        index: Value,
        length: Value,
        size: u32,
    ) -> Option<Value> {
        let ty = self.b.func.dfg.value_type(index);
        let code = if self.program.memory.heap.is_some() {
            TrapCode::HEAP_OUT_OF_BOUNDS
        } else {
            TrapCode::unwrap_user(4)
        };
        let (cc, index, length) = match test {
            Test::Below => (IntCC::UnsignedLessThan, index, length),
            Test::Loose => (IntCC::UnsignedLessThanOrEqual, index, length),
            Test::Room => {
                let size = self.constant(ty, size.into());
                (
                    IntCC::UnsignedLessThanOrEqual,
                    index,
                    self.b.ins().isub(length, size),
                )
            }
            Test::End => {
                let size = self.constant(ty, size.into());
                (
                    IntCC::UnsignedLessThanOrEqual,
                    self.b.ins().uadd_overflow_trap(index, size, code),
                    length,
                )
            }
            Test::Signed => {
                let negative = self.b.ins().icmp_imm_s(IntCC::SignedLessThan, index, 0);
                self.check(negative, false, failure, TrapCode::unwrap_user(5));
                (IntCC::SignedLessThan, index, length)
            }
        };
        let passes_if_set = match failure {
            Failure::Trapz => true,
            Failure::Trapnz | Failure::Spectre => false,
            _ => !self.program.spelling.inverted,
        };
        let value = self.b.ins().icmp(
            if passes_if_set { cc } else { cc.complement() },
            index,
            length,
        );
        if failure == Failure::Spectre {
            return Some(value);
        }
        self.check(value, passes_if_set, failure, code);
        None
    }

    fn scale(&mut self, index: Value, size: u32) -> Value {
        match size {
            1 => index,
            _ if self.program.spelling.shifts => {
                self.b.ins().ishl_imm_u(index, i64::from(size.ilog2()))
            }
            _ => self.b.ins().imul_imm_u(index, i64::from(size)),
        }
    }

    pub(super) fn base(&mut self, array: usize) -> Value {
        let program = self.program;
        match &program.arrays[array].home {
            Home::Pointer(base) | Home::Heap(base) => self.value(base),
            Home::Stack(_) => self.b.ins().stack_addr(I64, self.slots[&array], 0),
            Home::Table => {
                let name = ExternalName::testcase("table");
                let table = GlobalValueData::Symbol {
                    name,
                    offset: 0.into(),
                    colocated: false,
                    tls: false,
                };
                let known = self.b.func.global_values.keys().next();
                let symbol = known.unwrap_or_else(|| self.b.create_global_value(table));
                self.b.ins().symbol_value(I64, symbol)
            }
        }
    }

    pub(super) fn fill_slot(&mut self, array: usize, contents: &[Expr]) {
        let size = self.program.arrays[array].element.bytes();
        let data = StackSlotData::new(
            StackSlotKind::ExplicitSlot,
            size * contents.len() as u32,
            size.ilog2() as u8,
        );
        let slot = self.b.create_sized_stack_slot(data);
        self.slots.insert(array, slot);
        let (base, flags) = (
            self.base(array),
            self.array_flags(array, Claims::default()).with_notrap(),
        );
        for (n, entry) in contents.iter().enumerate() {
            let value = self.value(entry);
            self.b
                .ins()
                .store(flags, value, base, n as i32 * size as i32);
        }
    }

    pub(super) fn load_cell(&mut self, cell: Cell, offset: Option<Value>) -> Value {
        let (flags, context) = (self.cell_load_flags(cell), self.context_plus(offset));
        self.b.ins().load(I64, flags, context, cell.offset() as i32)
    }

    pub(super) fn store_cell(&mut self, cell: Cell, offset: Option<Value>, value: Value) {
        let (flags, context) = (self.cell_flags(cell), self.context_plus(offset));
        self.b
            .ins()
            .store(flags, value, context, cell.offset() as i32);
    }

    fn context_plus(&mut self, offset: Option<Value>) -> Value {
        offset.map_or(self.context, |offset| {
            self.b.ins().iadd(self.context, offset)
        })
    }
}
