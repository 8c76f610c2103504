//! The checker catches and shrinks rewrites that are wrong on purpose, and passes those that are right.

use clif_loopopt_check::{Checker, Family, Kind};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{
    Inst, InstBuilder, InstructionData as Data, Opcode, SourceLoc, TrapCode,
};
use std::sync::Arc;

/// Changes one instruction, at which the cursor stands.
type Rewrite = fn(&mut FuncCursor, Inst, Data);

fn checker(rewrite: Rewrite) -> Checker {
    let isa = clif_loopopt_exec::isa(None, &[]).unwrap();
    let mut checker = Checker::of_pass(
        isa,
        Arc::new(move |func, _, _| {
            let insts: Vec<_> = func
                .layout
                .blocks()
                .flat_map(|block| func.layout.block_insts(block))
                .collect();
            for inst in insts {
                let (data, srcloc) = (func.dfg.insts[inst], func.srcloc(inst));
                rewrite(
                    &mut FuncCursor::new(func).with_srcloc(srcloc).at_inst(inst),
                    inst,
                    data,
                );
            }
            Vec::new()
        }),
    );
    checker.max_failures = 1;
    checker
}

/// A failure is of `kind`, is small, fails again from its file, and passes without the bug.
fn assert_caught(kind: Kind, symptom: &str, rewrite: Rewrite) {
    assert_caught_in(Family::Mixed, kind, symptom, rewrite);
}

fn assert_caught_in(family: Family, kind: Kind, symptom: &str, rewrite: Rewrite) {
    let mut wrong = checker(rewrite);
    wrong.family = family;
    // One bug can show in several ways.
    let mut next = 0;
    let failure = loop {
        let failure = wrong
            .run(next..3000, |_| {})
            .unwrap()
            .failures
            .pop()
            .expect("the bug goes unnoticed");
        if failure.fault.kind == kind && failure.fault.detail.contains(symptom) {
            break failure;
        }
        next = failure.seed + 1;
    };
    let text = &failure.filetest;
    let subject = &cranelift_reader::parse_functions(text).unwrap()[0];
    let size: usize = subject
        .layout
        .blocks()
        .map(|block| subject.layout.block_insts(block).count())
        .sum();
    assert!(size <= 40, "{size} instructions are left:\n{text}");
    assert_eq!(
        wrong.replay(text).unwrap().1.map(|fault| fault.kind),
        Some(kind),
        "{text}"
    );
    assert!(
        checker(|_, _, _| {}).replay(text).unwrap().1.is_none(),
        "{text}"
    );
    assert!(wrong.show(failure.seed).unwrap().1.is_some());
}

#[test]
fn one_iteration_too_many() {
    assert_caught(Kind::Differs, "", |c, inst, data| {
        if let Data::IntCompare {
            cond: IntCC::SignedLessThan,
            args: [a, b],
            ..
        } = data
        {
            c.func
                .replace(inst)
                .icmp(IntCC::SignedLessThanOrEqual, a, b);
        }
    });
}

#[test]
fn comparison_that_ignores_wrapping() {
    assert_caught(Kind::Differs, "", |c, inst, data| {
        if let Data::IntCompare {
            cond: IntCC::UnsignedLessThanOrEqual,
            args: [a, b],
            ..
        } = data
            && c.func.dfg.value_type(a).bits() == 32
        {
            let one = c.ins().iconst(cranelift_codegen::ir::types::I32, 1);
            let next = c.ins().iadd(b, one);
            c.func.replace(inst).icmp(IntCC::UnsignedLessThan, a, next);
        }
    });
}

#[test]
fn extension_moved_across_an_addition() {
    assert_caught_in(Family::Arithmetic, Kind::Differs, "", |c, inst, data| {
        if let Data::Unary {
            opcode: Opcode::Sextend,
            arg,
        } = data
            && let Some(sum) = c.func.dfg.value_def(arg).inst()
            && let Data::Binary {
                opcode: Opcode::Iadd,
                args,
            } = c.func.dfg.insts[sum]
        {
            let ty = c.func.dfg.ctrl_typevar(inst);
            let [a, b] = args.map(|arg| c.ins().sextend(ty, arg));
            c.func.replace(inst).iadd(a, b);
        }
    });
}

#[test]
fn dropped_check() {
    assert_caught(Kind::Differs, "traps with", |c, _, data| {
        if data.opcode() == Opcode::Trapz {
            c.remove_inst();
        }
    });
}

#[test]
fn trap_with_another_location() {
    assert_caught(Kind::Differs, "at @7777", |c, inst, data| {
        if data.opcode() == Opcode::Trapnz {
            c.func.set_srcloc(inst, SourceLoc::new(0x7777));
        }
    });
}

#[test]
fn lost_sign_of_zero() {
    assert_caught(Kind::Differs, "", |c, inst, data| {
        if let Data::Binary {
            opcode: Opcode::Fsub,
            args: [a, b],
        } = data
        {
            let reversed = c.ins().fsub(b, a);
            c.func.replace(inst).fneg(reversed);
        }
    });
}

#[test]
fn nan_quieted_by_a_move() {
    assert_caught(Kind::Differs, "", |c, inst, data| {
        if let Data::Store {
            opcode: Opcode::Store,
            args: [value, _],
            ..
        } = data
            && c.func.dfg.value_type(value).is_float()
        {
            c.func.dfg.inst_args_mut(inst)[0] = c.ins().fmin(value, value);
        }
    });
}

#[test]
fn wrong_claim_that_loads_are_constant() {
    assert_caught_in(Family::Plain, Kind::Flag, "", |c, inst, data| {
        if let Data::Load {
            opcode: Opcode::Load,
            flags,
            arg,
            ..
        } = data
            && c.func.dfg.mem_flags[flags].notrap()
            && !c.func.dfg.mem_flags[flags].readonly()
            // With its counter in a slot, or its count in the context, it would too.
            && c.func.dfg.value_def(arg).inst().is_some()
            && c.func.sized_stack_slots.is_empty()
        {
            let constant = c.func.dfg.mem_flags[flags].with_readonly().with_can_move();
            let constant = c.func.dfg.mem_flags.insert_unchecked(constant);
            if let Data::Load { flags, .. } = &mut c.func.dfg.insts[inst] {
                *flags = constant;
            }
        }
    });
}

#[test]
fn store_of_the_value_that_was_there() {
    assert_caught(Kind::Forbidden, "stores to a byte", |c, _, data| {
        if let Data::Load {
            arg, flags, offset, ..
        } = data
            && let flags = c.func.dfg.mem_flags[flags]
            && flags.notrap()
            && !flags.readonly()
        {
            let byte = c.ins().load(I8, flags, arg, offset);
            c.ins().store(flags, byte, arg, offset);
        }
    });
}

#[test]
fn harmless_read_past_the_end() {
    assert_caught(
        Kind::Forbidden,
        "not known to be accessible",
        |c, _, data| {
            if let Data::Load {
                arg, flags, offset, ..
            } = data
                && let flags = c.func.dfg.mem_flags[flags]
                && flags.notrap()
                && !flags.aligned()
            {
                c.ins().load(I8, flags, arg, i32::from(offset) + 16);
            }
        },
    );
}

#[test]
fn spectre_guard_turned_into_a_select() {
    assert_caught(Kind::Forbidden, "Spectre", |c, inst, data| {
        if let Data::Ternary {
            opcode: Opcode::SelectSpectreGuard,
            args: [when, a, b],
        } = data
        {
            c.func.replace(inst).select(when, a, b);
        }
    });
}

#[test]
fn dropped_fence() {
    assert_caught_in(Family::Flow, Kind::Forbidden, "barrier", |c, _, data| {
        if data.opcode() == Opcode::Fence {
            c.remove_inst();
        }
    });
}

#[test]
fn output_that_does_not_verify() {
    assert_caught(Kind::Malformed, "verifier", |c, _, data| {
        if data.opcode() == Opcode::Udiv {
            c.ins().trap(TrapCode::unwrap_user(9));
        }
    });
}

#[test]
fn panic_in_the_pass() {
    assert_caught(Kind::Panic, "a table", |_, _, data| {
        assert!(data.opcode() != Opcode::BrTable, "a table")
    });
}

#[test]
fn commuted_floats_may_change_a_payload() {
    commute_floats(200);
}

#[test]
#[ignore = "a whole sweep"]
fn commuted_floats_on_the_whole_sweep() {
    commute_floats(600);
}

fn commute_floats(programs: u64) {
    let commute: Rewrite = |c, inst, data| {
        if matches!(
            data.opcode(),
            Opcode::Fadd | Opcode::Fmul | Opcode::Fmin | Opcode::Fmax
        ) {
            c.func.dfg.inst_args_mut(inst).reverse();
        }
    };
    let tally = checker(commute).run(0..programs, |_| {}).unwrap();
    assert!(tally.failures.is_empty(), "{}", tally.failures[0].filetest);
}
