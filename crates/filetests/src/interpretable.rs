//! Respells the forms that the pass emits and that Cranelift's interpreter cannot run.
//!
//! Every back end that compiled a function still compiles it afterwards, with the same results.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{
    Endianness, Function, Inst, InstBuilder, InstructionData, MemFlagsData, Opcode, Value, types,
};

/// `func` in forms that the interpreter has. Its instructions keep their numbers.
pub fn interpretable(func: &Function) -> Function {
    let mut func = func.clone();
    let mut cursor = FuncCursor::new(&mut func);
    while cursor.next_block().is_some() {
        while let Some(inst) = cursor.next_inst() {
            cursor.use_srcloc(inst);
            move_negative_offset(&mut cursor, inst);
            let dfg = &cursor.func.dfg;
            match (dfg.insts[inst].opcode(), dfg.inst_args(inst)) {
                (Opcode::X86Cvtt2dq, &[x]) => saturate_x86_conversion(&mut cursor, inst, x),
                (Opcode::AvgRound, &[x, y]) => expand_average(&mut cursor, inst, x, y),
                _ => {}
            }
        }
    }
    func
}

/// The interpreter zero-extends the offset of an access, so a negative one moves into the address.
/// Cranelift's back ends fold it in again.
fn move_negative_offset(cursor: &mut FuncCursor, inst: Inst) {
    let mut data = cursor.func.dfg.insts[inst];
    if let InstructionData::Load {
        arg: address,
        offset,
        ..
    }
    | InstructionData::Store {
        args: [_, address],
        offset,
        ..
    } = &mut data
        && i32::from(*offset) < 0
        && cursor.func.dfg.value_type(*address) == types::I64
    {
        *address = cursor.ins().iadd_imm_s(*address, i64::from(*offset));
        *offset = 0.into();
        cursor.func.dfg.insts[inst] = data;
    }
}

/// The interpreter lacks `x86_cvtt2dq`, which gives the least `i32` for what does not fit one. A
/// saturating conversion does so too, once that number has replaced those floats.
fn saturate_x86_conversion(cursor: &mut FuncCursor, inst: Inst, floats: Value) {
    let ty = cursor.func.dfg.value_type(floats);
    let least = match ty.lane_type() {
        types::F32 => cursor.ins().f32const(i32::MIN as f32),
        _ => cursor.ins().f64const(f64::from(i32::MIN)),
    };
    let least = cursor.ins().splat(ty, least);
    let (magnitudes, limit) = (cursor.ins().fabs(floats), cursor.ins().fneg(least));
    let fits = cursor.ins().fcmp(FloatCC::LessThan, magnitudes, limit);
    let lanes = MemFlagsData::new().with_endianness(Endianness::Little);
    let fits = cursor.ins().bitcast(ty, lanes, fits);
    let fitting = cursor.ins().bitselect(fits, floats, least);
    cursor.func.dfg.insts[inst] = InstructionData::Unary {
        opcode: Opcode::FcvtToSintSat,
        arg: fitting,
    };
}

/// The interpreter lacks `avg_round`. Since `x + y = 2 (x | y) - (x ^ y)`, the mean rounded up is
/// `(x | y) - ((x ^ y) >> 1)`.
fn expand_average(cursor: &mut FuncCursor, inst: Inst, x: Value, y: Value) {
    let (either, one_only) = (cursor.ins().bor(x, y), cursor.ins().bxor(x, y));
    let one = cursor.ins().iconst(types::I32, 1);
    let half = cursor.ins().ushr(one_only, one);
    cursor.func.replace(inst).isub(either, half);
}
