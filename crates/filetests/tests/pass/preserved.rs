//! What hangs on instructions and blocks survives: volatility, source locations, stack maps, debug
//! tags, value labels and cold marks.

use crate::support::{TARGETS, applied, instructions, isa, optimized, parse};
use clif_loopopt::{Embedder, Outcome, Reason, Transform};
use clif_loopopt_exec::{Call, Job, Machine};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{
    DebugTag, Function, Inst, Opcode, RelSourceLoc, Value, ValueLabel, ValueLabelAssignments,
    ValueLabelStart,
};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, types};

/// A loop of `v2` iterations in which `v12` and `v13` walk `v0` and `v1` in steps of 4 bytes.
fn walking(body: &str) -> Function {
    parse(&format!(
        "function %f(i64, i64, i64) {{
             ss0 = explicit_slot 8
             fn0 = %g()
         block0(v0: i64, v1: i64, v2: i64):
             v3 = iconst.i64 0
             v4 = iconst.i64 1
             v5 = iconst.i64 4
             jump block1(v3)
         block1(v10: i64):
             v11 = imul v10, v5
             v12 = iadd v0, v11
             v13 = iadd v1, v11
             {body}
             v30 = iadd v10, v4
             v31 = icmp ult v30, v2
             brif v31, block1(v30), block2
         block2:
             return
         }}"
    ))
}

const COPY: &str = "v20 = load.i32 notrap v12\nstore notrap v20, v13";

fn with_opcode(func: &Function, opcode: Opcode) -> Vec<Inst> {
    let has = |&inst: &Inst| func.dfg.insts[inst].opcode() == opcode;
    instructions(func).filter(has).collect()
}

/// Every access through a plain pointer is volatile.
struct Volatile;

impl Embedder for Volatile {
    fn is_volatile(&self, _: &Function, _: Inst) -> bool {
        true
    }
}

/// Makes `func` append the address, the width and the direction of each access to a log. The
/// first word at `log` is the number of bytes in it.
fn log_accesses(func: &mut Function, log: u64) {
    let flags = MemFlagsData::trusted();
    for inst in Vec::from_iter(instructions(func)) {
        let data = func.dfg.insts[inst];
        let Some(offset) = data.load_store_offset() else {
            continue;
        };
        let base = *func.dfg.inst_args(inst).last().unwrap();
        let kind = func.dfg.ctrl_typevar(inst).bytes() * 2 + u32::from(data.opcode().can_store());
        let mut at = FuncCursor::new(func).at_inst(inst);
        let [log, tag, word] = [log as i64, i64::from(offset) + (i64::from(kind) << 56), 8]
            .map(|constant| at.ins().iconst(types::I64, constant));
        let used = at.ins().load(types::I64, flags, log, 0);
        let used = at.ins().iadd(used, word);
        at.ins().store(flags, used, log, 0);
        let (entry, end) = (at.ins().iadd(base, tag), at.ins().iadd(log, used));
        at.ins().store(flags, entry, end, 0);
    }
}

#[test]
fn volatile_accesses_keep_their_number_width_and_order() {
    let mut machine = Machine::new(clif_loopopt_exec::isa(None, &[]).unwrap()).unwrap();
    let [a, b, log] = [0, 1, 2].map(|buffer| machine.address(buffer));
    // Each would be vectorised, hoisted, promoted, forwarded, merged or dropped.
    for body in [
        COPY,
        "v20 = load.i32 notrap v0\nstore notrap v20, v13",
        "v20 = load.i32 notrap v0\nv21 = load.i32 notrap v13\nv22 = iadd v20, v21\nstore notrap v22, v0",
        "v20 = load.i32 notrap v12\nv21 = ineg v20\nstore notrap v21, v12+4",
        "v20 = load.i32 notrap v12\nv21 = load.i32 notrap v12\nv22 = imul v20, v21\nstore notrap v22, v13",
        "v20 = load.i32 notrap v12\nv21 = load.i32 notrap v12+4\nv22 = imul v20, v21\nstore notrap v22, v13",
        "store notrap v10, v0\nstore notrap v11, v0",
        "v20 = load.i32 notrap v12",
    ] {
        let mut func = walking(body);
        func.dfg.ext_funcs.clear();
        let (output, _) = optimized(&func, machine.isa(), &Volatile);
        let mut functions = vec![func, output];
        functions
            .iter_mut()
            .for_each(|func| log_accesses(func, log));
        let call = |function, trips: u64| Call {
            function,
            args: [a, b, trips].map(|arg| DataValue::I64(arg as i64)).into(),
            memory: vec![vec![7; 4096], vec![9; 4096], vec![0; 4096]],
        };
        let calls = [1, 8, 33, 100].map(|trips| [call(0, trips), call(1, trips)]);
        let job = Job {
            functions,
            data: Vec::new(),
            calls: calls.concat(),
        };
        for pair in machine.run(&job).unwrap().chunks(2) {
            assert!(pair[0].memory[2][..8] != [0; 8], "nothing was logged");
            assert!(pair[0] == pair[1], "{body}");
        }
    }
}

#[test]
fn every_copy_of_a_trap_site_keeps_its_source_location() {
    let func = walking(
        "@0011 v20 = load.i32 user1 v12
         @0012 trapz v20, user2
         @0013 v21 = load.i32 user3 v13
         v24 = ireduce.i32 v2
         @0014 v25 = udiv v21, v24
         @0014 v22 = udiv v20, v25
         @0015 v23 = uadd_overflow_trap v22, v21, user4
         @0016 store user5 v23, v13",
    );
    let sites = |func: &Function| {
        let may_trap = |&inst: &Inst| {
            let data = &func.dfg.insts[inst];
            let tested = func.dfg.inst_args(inst).first();
            let tested = tested.and_then(|&value| func.dfg.value_def(value).inst());
            // The last stage adds checks of zero, which cannot fail.
            let is_fixed = tested.is_some_and(|def| func.dfg.inst_args(def).is_empty());
            data.opcode().can_trap() && !is_fixed || data.load_store_offset().is_some()
        };
        let site = |inst| {
            // A copy of a load may also extend it.
            let kind = match func.dfg.insts[inst].opcode() {
                opcode if opcode.can_load() => Opcode::Load,
                opcode => opcode,
            };
            (func.srcloc(inst).bits(), kind.to_string())
        };
        let mut sites = Vec::from_iter(instructions(func).filter(may_trap).map(site));
        sites.sort();
        sites
    };
    for target in TARGETS {
        let mut copies = sites(&optimized(&func, &*isa(target), &()).0);
        assert!(copies.len() > sites(&func).len(), "{target}: no copies");
        copies.dedup();
        let mut originals = sites(&func);
        originals.dedup();
        assert_eq!(copies, originals, "{target}");
    }
}

#[test]
fn a_rare_call_keeps_its_stack_map_its_tags_and_its_cold_mark() {
    let mut func = walking(&format!(
        "    v15 = load.i32 notrap v13
             brif v15, block4, block3
         block3 cold:
             call fn0(), stack_map=[i64 @ ss0+0]
             jump block4
         block4:
             {COPY}"
    ));
    let original = with_opcode(&func, Opcode::Call)[0];
    func.debug_tags.set(original, [DebugTag::User(7)]);
    for target in TARGETS {
        let (output, remarks) = optimized(&func, &*isa(target), &());
        assert!(applied(&remarks).contains(Transform::FastLoop), "{target}");
        let calls = with_opcode(&output, Opcode::Call);
        assert!(!calls.is_empty());
        for call in calls {
            assert_eq!(
                output.dfg.user_stack_map_entries(call),
                func.dfg.user_stack_map_entries(original)
            );
            assert_eq!(output.debug_tags.get(call), [DebugTag::User(7)]);
            let block = output.layout.inst_block(call).unwrap();
            assert!(output.layout.is_cold(block), "{output}");
        }
    }
}

#[test]
fn a_sequence_point_runs_in_every_iteration() {
    let mut func = walking(&format!("sequence_point\n{COPY}"));
    let point = with_opcode(&func, Opcode::SequencePoint)[0];
    func.debug_tags.set(point, [DebugTag::User(7)]);
    let (output, remarks) = optimized(&func, &*isa(TARGETS[0]), &());
    assert!(!applied(&remarks).contains(Transform::FastLoop));
    assert_eq!(with_opcode(&output, Opcode::SequencePoint), [point]);
    assert_eq!(output.debug_tags.get(point), [DebugTag::User(7)]);
}

#[test]
fn a_loop_with_a_labelled_value_is_left_alone() {
    for number in [10, 12, 20] {
        let (mut func, value) = (walking(COPY), Value::from_u32(number));
        let starts = ValueLabelAssignments::Starts(vec![ValueLabelStart {
            from: RelSourceLoc::new(0),
            label: ValueLabel::from_u32(0),
        }]);
        func.dfg.values_labels = Some([(value, starts)].into());
        let (output, remarks) = optimized(&func, &*isa(TARGETS[0]), &());
        let declined = Outcome::Declined {
            transform: Transform::FastLoop,
            reason: Reason::Labelled,
        };
        assert!(remarks.iter().any(|remark| remark.outcome == declined));
        assert_eq!(output.dfg.values_labels, func.dfg.values_labels);
        assert_eq!(output.to_string(), func.to_string());
    }
}

#[test]
fn a_loop_with_a_labelled_value_is_not_deleted() {
    let mut func = walking("");
    let isa = isa(TARGETS[0]);
    assert!(applied(&optimized(&func, &*isa, &()).1).contains(Transform::DeleteLoop));
    let starts = ValueLabelAssignments::Starts(Vec::new());
    func.dfg.values_labels = Some([(Value::from_u32(10), starts)].into());
    assert_eq!(optimized(&func, &*isa, &()).0.to_string(), func.to_string());
}

/// [`walking`], with a sum in a slot.
fn summing() -> Function {
    walking(
        "v20 = stack_addr.i64 ss0
         v21 = load.i64 notrap v20
         v22 = iadd v21, v10
         store notrap v22, v20
         store notrap v22, v13",
    )
}

#[test]
fn a_slot_stays_if_values_have_labels() {
    let (mut func, isa) = (summing(), isa(TARGETS[0]));
    assert!(applied(&optimized(&func, &*isa, &()).1).contains(Transform::ForwardSlots));
    let starts = ValueLabelAssignments::Starts(Vec::new());
    func.dfg.values_labels = Some([(Value::from_u32(21), starts)].into());
    let (output, remarks) = optimized(&func, &*isa, &());
    let declined = Outcome::Declined {
        transform: Transform::ForwardSlots,
        reason: Reason::Labelled,
    };
    assert!(remarks.iter().any(|remark| remark.outcome == declined));
    assert_eq!(output.to_string(), func.to_string());
}

#[test]
fn a_slot_stays_in_a_loop_past_the_limit() {
    let (mut func, mut config) = (summing(), clif_loopopt::Config::default());
    config.max_loops = Some(0);
    clif_loopopt::optimize(&mut func, &*isa(TARGETS[0]), &config);
    assert_eq!(func.to_string(), summing().to_string());
}
