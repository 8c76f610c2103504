//! What `filetests/cases` asks of the pass holds however each loop is spelled.

/// Makes two tests of a function that takes every so-manieth spelling: a sample, and the whole sweep.
macro_rules! sweep {
    ($name:ident) => {
        mod $name {
            /// The stride shares no factor with the number of any choice, so each two choices meet.
            #[test]
            fn sample() {
                super::$name(7);
            }

            #[test]
            #[ignore = "a whole sweep"]
            fn whole() {
                super::$name(1);
            }
        }
    };
}

mod siblings;
mod spelling;
mod sweep;

use clif_loopopt::{Outcome, Transform};
use clif_scev::{Kind, Scev};
use cranelift_codegen::ir::Opcode::{Band, Bxor, Iadd, Iconst, Imul, Return};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{
    ExternalName, GlobalValueData, InstBuilder, MemFlagsData, Opcode, StackSlotData, StackSlotKind,
    Type, Value,
};
use cranelift_codegen::isa::TargetIsa;
use cranelift_frontend::Variable;
use spelling::{Spelling, Writer};
use sweep::{Case, Output, analyze, insts, sweep};

/// A count at which the loop does not run: negative, if the test is signed.
fn no_trips(s: Spelling) -> i64 {
    if s.is_signed() { -3 } else { 0 }
}

fn on_stack(w: &mut Writer, ty: Type, values: &[Value]) -> Value {
    let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, 3 * ty.bytes(), 3);
    let slot = w.b.create_sized_stack_slot(slot);
    let base = w.b.ins().stack_addr(I64, slot, 0);
    for (offset, &value) in (0..).step_by(ty.bytes() as usize).zip(values) {
        w.b.ins()
            .store(MemFlagsData::trusted(), value, base, offset);
    }
    base
}

/// `v += b[i] * a[i]`, with `a = {0, 1, 0}`.
fn constant_table(s: Spelling, isa: &dyn TargetIsa, is_symbol: bool) -> Option<Case> {
    let (ty, table) = (s.data, [0i64, 1, 0]);
    let func = s.function(isa, &[ty; 3], |w, params| {
        let a = if is_symbol {
            let symbol = w.b.create_global_value(GlobalValueData::Symbol {
                name: ExternalName::testcase("table"),
                offset: 0.into(),
                colocated: false,
                tls: false,
            });
            w.b.ins().symbol_value(I64, symbol)
        } else {
            let values = table.map(|c| w.int(ty, c));
            on_stack(w, ty, &values)
        };
        let (b, sum) = (on_stack(w, ty, params), w.zero());
        w.times(3, |w, i| {
            let i = w.resize(i, I64);
            let offset = w.op_int(Imul, i, ty.bytes().into());
            let [a, b] = [a, b].map(|base| {
                let address = w.op(Iadd, base, offset);
                w.b.ins().load(ty, MemFlagsData::trusted(), address, 0)
            });
            let product = w.op(Imul, a, b);
            w.add_to(sum, product);
        });
        w.b.use_var(sum)
    });
    let bytes = |c: i64| c.to_le_bytes().into_iter().take(ty.bytes() as usize);
    Some(Case {
        table: table.into_iter().flat_map(bytes).collect(),
        ..Case::new(func, &[[10, 20, 30], [-1, -2, -3]])
    })
}

fn is_picked(out: &Output) -> bool {
    out.loops() == 0 && insts(out.func, Imul).count() == 0
}

sweep!(a_table_on_the_stack_folds);
fn a_table_on_the_stack_folds(stride: usize) {
    sweep(stride, |s, isa| constant_table(s, isa, false), is_picked);
}

sweep!(a_table_of_the_embedders_folds);
fn a_table_of_the_embedders_folds(stride: usize) {
    sweep(stride, |s, isa| constant_table(s, isa, true), is_picked);
}

/// `r = (r & 255) + 3`, by a mask or by two conversions. A byte keeps four bits.
fn masked_step(w: &mut Writer, s: Spelling, r: Variable) {
    let old = w.b.use_var(r);
    let low = match (s.data, s.swapped) {
        (I8, _) => w.op_int(Band, old, 15),
        (_, true) => w.op_int(Band, old, 255),
        (_, false) => {
            let byte = w.resize(old, I8);
            w.resize(byte, s.data)
        }
    };
    let new = w.op_int(Iadd, low, 3);
    w.b.def_var(r, new);
}

sweep!(a_masked_accumulator_with_a_constant_count_is_a_constant);
fn a_masked_accumulator_with_a_constant_count_is_a_constant(stride: usize) {
    let spell = |s: Spelling, isa: &dyn TargetIsa| {
        let func = s.function(isa, &[], |w, _| {
            let (r, n) = (w.zero(), if s.counter == I8 { 120 } else { 8000 });
            w.times(n, |w, _| masked_step(w, s, r));
            let r = w.b.use_var(r);
            w.resize(r, I8)
        });
        Some(Case::new(func, &[[]]))
    };
    sweep(stride, spell, |out| {
        let dfg = &out.func.dfg;
        let mut results = insts(out.func, Return).map(|inst| dfg.inst_args(inst)[0]);
        let is_constant = |v| insts(out.func, Iconst).any(|inst| dfg.first_result(inst) == v);
        out.loops() == 0 && results.all(is_constant)
    });
}

sweep!(a_masked_accumulator_has_a_closed_form);
fn a_masked_accumulator_has_a_closed_form(stride: usize) {
    let spell = |s: Spelling, isa: &dyn TargetIsa| {
        let func = s.function(isa, &[s.data, s.counter], |w, p| {
            let r = w.variable(p[0]);
            w.below(p[1], |w, _| masked_step(w, s, r));
            w.b.use_var(r)
        });
        let counts = [no_trips(s), 0, 1, 85, 86, 87, 8000];
        let calls = [0, 1000, -1].map(|start| counts.map(|n| [start, n]));
        Some(Case::new(func, calls.as_flattened()))
    };
    sweep(stride, spell, |out| out.loops() == 0);
}

sweep!(an_exit_value_reuses_its_step);
fn an_exit_value_reuses_its_step(stride: usize) {
    let spell = |s: Spelling, isa: &dyn TargetIsa| {
        let params = [s.data, s.data, s.data, s.data, s.counter];
        let func = s.function(isa, &params, |w, p| {
            let (xy, zw) = (w.op(Imul, p[0], p[1]), w.op(Imul, p[2], p[3]));
            let t = w.op(Iadd, xy, zw);
            let sum = w.variable(t);
            w.below(p[4], |w, _| w.add_to(sum, t));
            let sum = w.b.use_var(sum);
            w.op(Bxor, sum, t)
        });
        let calls = [no_trips(s), 0, 1, 10, 1000].map(|n| [-9, 1 << 40 | 3, 1 << 50 | 5, 77, n]);
        Some(Case::new(func, &calls))
    };
    sweep(stride, spell, |out| {
        out.loops() == 0 && insts(out.func, Imul).count() == 3
    });
}

sweep!(two_spellings_of_a_sum_share_one_product);
fn two_spellings_of_a_sum_share_one_product(stride: usize) {
    let spell = |s: Spelling, isa: &dyn TargetIsa| {
        let func = s.function(isa, &[s.data; 4], |w, p| {
            let state = w.zero();
            w.times(100, |w, _| {
                let old = w.b.use_var(state);
                let (a, b, c, d) = (w.op(Iadd, p[0], old), p[1], p[2], p[3]);
                let sum = w.op(Iadd, a, b);
                let product = w.op(Imul, sum, c);
                let first = w.op(Iadd, product, d);
                let (ac, bc) = (w.op(Imul, a, c), w.op(Imul, b, c));
                let rest = w.op_int(Iadd, d, 4);
                let rest = w.op(Iadd, rest, bc);
                let second = w.op(Iadd, ac, rest);
                let mixed = w.op(Bxor, first, second);
                let new = w.b.ins().rotl(mixed, first);
                w.b.def_var(state, new);
            });
            w.b.use_var(state)
        });
        Some(Case::new(func, &[[1, 2, 3, 4], [7, -5, 1001, 9]]))
    };
    // A fast loop has a product for each copy of the body.
    sweep(stride, spell, |out| {
        insts(out.func, Imul).count() == insts(out.func, Opcode::Rotl).count()
    });
}

fn divide(w: &mut Writer, s: Spelling, a: Value, d: Value) -> Value {
    match s.is_signed() {
        true => w.b.ins().sdiv(a, d),
        false => w.b.ins().udiv(a, d),
    }
}

sweep!(an_invariant_quotient_leaves_no_loop_and_no_new_trap);
fn an_invariant_quotient_leaves_no_loop_and_no_new_trap(stride: usize) {
    let spell = |s: Spelling, isa: &dyn TargetIsa| {
        let func = s.function(isa, &[s.data, s.data, s.counter], |w, p| {
            let sum = w.zero();
            w.below(p[2], |w, i| {
                let (quotient, i) = (divide(w, s, p[0], p[1]), w.resize(i, s.data));
                let step = w.op(Iadd, quotient, i);
                w.add_to(sum, step);
            });
            w.b.use_var(sum)
        });
        let operands = [(-7, 2), (7, 0), (-1 << (s.data.bits() - 1), -1), (100, -9)];
        let calls = operands.map(|(a, d)| [no_trips(s), 0, 1, 10, 1000].map(|n| [a, d, n]));
        Some(Case::new(func, calls.as_flattened()))
    };
    sweep(stride, spell, |out| out.loops() == 0);
}

sweep!(a_quotient_and_a_remainder_are_expressions_of_the_recurrence);
fn a_quotient_and_a_remainder_are_expressions_of_the_recurrence(stride: usize) {
    let spell = |s: Spelling, isa: &dyn TargetIsa| {
        let func = s.function(isa, &[s.counter, s.data], |w, p| {
            let sum = w.zero();
            w.below(p[0], |w, i| {
                let i = w.resize(i, s.data);
                let i = w.op_int(Iadd, i, -5);
                let column = match s.is_signed() {
                    true => w.b.ins().srem(i, p[1]),
                    false => w.b.ins().urem(i, p[1]),
                };
                let (row, column) = (divide(w, s, i, p[1]), w.op_int(Imul, column, 3));
                let step = w.op(Iadd, column, row);
                w.add_to(sum, step);
            });
            w.b.use_var(sum)
        });
        let calls = [7, -7, 1, -1, 0].map(|m| [no_trips(s), 5, 105, 305].map(|n| [n, m]));
        Some(Case::new(func, calls.as_flattened()))
    };
    let divides_recurrence = |scev: &mut Scev, inst| {
        let l = scev.loops().loops().next()?;
        let e = scev.closed_form(scev.func().dfg.first_result(inst))?;
        let Kind::Binary(_, dividend, _) = scev.exprs.kind(e) else {
            return None;
        };
        scev.as_recurrence(dividend, l).filter(|r| r.len() == 2)
    };
    sweep(stride, spell, |out| {
        let opcodes = match out.spelling.is_signed() {
            true => [Opcode::Sdiv, Opcode::Srem],
            false => [Opcode::Udiv, Opcode::Urem],
        };
        let divisions = opcodes.map(|opcode| insts(out.input, opcode).next().unwrap());
        analyze(out.input, |scev| {
            (divisions.into_iter()).all(|inst| divides_recurrence(scev, inst).is_some())
        })
    });
}

/// Two sums of an extended `{x,+,1}` or `{x,+,-1}` over 40 iterations. Only the first runs under a
/// test of `x`, which lets it pass the end of its type by `excess`.
fn guarded_and_not(s: Spelling, isa: &dyn TargetIsa, step: i64, excess: i64) -> Option<Case> {
    let narrow = s.data.half_width()?;
    let (min, max) = narrow.bounds(s.is_signed());
    let (cc, end) = match step {
        1 => (IntCC::SignedLessThanOrEqual, max as i64),
        _ => (IntCC::SignedGreaterThanOrEqual, min as i64),
    };
    let limit = end + step * (excess - 39);
    let func = s.function(isa, &[narrow], |w, p| {
        let sum = w.zero();
        let add_up = |w: &mut Writer| {
            let x = w.variable(p[0]);
            w.times(40, |w, _| {
                let now = w.b.use_var(x);
                let (wide, step) = (w.resize(now, s.data), w.int(narrow, step));
                w.add_to(sum, wide);
                w.add_to(x, step);
            });
        };
        let limit = w.int(narrow, limit);
        w.when(cc, p[0], limit, add_up);
        add_up(w);
        w.b.use_var(sum)
    });
    let calls = [0, 1, -1, limit - 1, limit, limit + 1, end].map(|x| [x]);
    Some(Case::new(func, &calls))
}

fn deletions(out: &Output) -> usize {
    let deletes = |outcome: &Outcome| matches!(outcome, Outcome::Applied { transforms, .. } if transforms.contains(Transform::DeleteLoop));
    out.remarks.iter().filter(|r| deletes(&r.outcome)).count()
}

sweep!(only_the_loop_that_cannot_wrap_has_a_closed_form);
fn only_the_loop_that_cannot_wrap_has_a_closed_form(stride: usize) {
    for step in [1, -1] {
        let spell = |s, isa: &dyn TargetIsa| guarded_and_not(s, isa, step, 0);
        sweep(stride, spell, |out| deletions(out) == 1);
    }
}

sweep!(a_loop_that_can_wrap_by_one_stays);
fn a_loop_that_can_wrap_by_one_stays(stride: usize) {
    for step in [1, -1] {
        let spell = |s, isa: &dyn TargetIsa| guarded_and_not(s, isa, step, 1);
        sweep(stride, spell, |out| deletions(out) == 0);
    }
}

sweep!(a_triangular_nest_has_a_closed_form);
fn a_triangular_nest_has_a_closed_form(stride: usize) {
    let spell = |s: Spelling, isa: &dyn TargetIsa| {
        let func = s.function(isa, &[s.counter], |w, p| {
            let sum = w.zero();
            w.below(p[0], |w, i| {
                w.below(i, |w, j| {
                    let j = w.resize(j, s.data);
                    w.add_to(sum, j);
                });
            });
            w.b.use_var(sum)
        });
        let calls = [no_trips(s), 0, 1, 2, 3, 40, 127, 255, 300].map(|n| [n]);
        Some(Case::new(func, &calls))
    };
    sweep(stride, spell, |out| out.loops() == 0);
}
