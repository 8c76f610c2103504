//! Makes a function show whether it misuses its stack slots.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{
    ExtFuncData, ExternalName, FuncRef, Function, InstBuilder, InstructionData, LibCall, TrapCode,
};
use cranelift_codegen::isa::TargetIsa;

/// What goes on either side of a slot.
#[derive(Clone, Copy)]
pub struct Margin {
    bytes: u32,
    filler: u8,
}

/// Each holds the longest count that is generated, in elements of 8 bytes. One of the fillers differs
/// from whatever is stored, and a load of them shows. The sizes differ so that a use of the slot's
/// address shows too.
pub const MARGINS: [Margin; 2] = [
    Margin {
        bytes: 0x4000,
        filler: 0x00,
    },
    Margin {
        bytes: 0x5100,
        filler: 0xff,
    },
];

/// The trap for a changed margin.
pub const OVERRUN: TrapCode = TrapCode::STACK_OVERFLOW;

/// Puts a margin round each stack slot of `func`, fills both on entry, and traps
/// before a return if a margin has changed.
///
/// A function that stays inside its slots, and reads only what it wrote, behaves as before.
pub fn add_margins(func: &mut Function, margin: Margin, isa: &dyn TargetIsa) {
    let Margin {
        bytes: margin,
        filler,
    } = margin;
    let mut slots = Vec::new();
    for (slot, data) in func.sized_stack_slots.iter_mut() {
        data.size = data.size.saturating_add(2 * margin);
        slots.push((slot, data.size));
    }
    let [memset, memcmp] = [LibCall::Memset, LibCall::Memcmp].map(|it| import(func, it, isa));
    let mut at = FuncCursor::new(func);
    while at.next_block().is_some() {
        while let Some(inst) = at.next_inst() {
            let data = &mut at.func.dfg.insts[inst];
            if let InstructionData::StackAddr { offset, .. } = data {
                *offset = i32::from(*offset).wrapping_add_unsigned(margin).into();
            } else if data.opcode().is_return() {
                for &(slot, size) in &slots {
                    for start in [0, size - margin] {
                        // Bytes that equal their neighbours are all the same.
                        let [a, b] =
                            [start, start + 1].map(|n| at.ins().stack_addr(I64, slot, n as i32));
                        let length = at.ins().iconst(I64, i64::from(margin - 1));
                        let call = at.ins().call(memcmp, &[a, b, length]);
                        let differs = at.func.dfg.first_result(call);
                        at.ins().trapnz(differs, OVERRUN);
                    }
                }
            }
        }
    }
    let entry = at.func.layout.entry_block().expect("it was verified");
    at.goto_first_inst(entry);
    for (slot, size) in slots {
        let start = at.ins().stack_addr(I64, slot, 0);
        let filler = at.ins().iconst(I32, i64::from(filler));
        let size = at.ins().iconst(I64, i64::from(size));
        at.ins().call(memset, &[start, filler, size]);
    }
}

fn import(func: &mut Function, call: LibCall, isa: &dyn TargetIsa) -> FuncRef {
    let signature = func.import_signature(call.signature(isa.default_call_conv(), I64));
    func.import_function(ExtFuncData {
        name: ExternalName::LibCall(call),
        signature,
        colocated: false,
        patchable: false,
    })
}
