//! Sibling loops compute their trip count and each bound once, as Cranelift's e-graph leaves them.

use crate::spelling::{Spelling, Writer, host};
use crate::sweep::{Case, Output, analyze, insts, sweep};
use clif_loopopt::{Config, Outcome, Transform};
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Opcode::{Bxor, Iadd, Imul};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{
    DataFlowGraph, Function, InstBuilder, MemFlagsData, Opcode, TrapCode, Value,
};
use cranelift_codegen::isa::TargetIsa;

const SIBLINGS: usize = 10;

#[derive(Clone, Copy)]
enum Place {
    Alone,
    /// In a loop that leaves their bounds as they are.
    Repeated,
    /// In a loop whose counter is their start.
    Moving,
}

/// Each loop is `for i in from..to: b[i] = a[i] ^ k`, with both indices checked or neither.
fn siblings(s: Spelling, isa: &dyn TargetIsa, is_checked: bool, place: Place) -> Option<Case> {
    (s.counter.bits() >= 32 && s.data == I32 && !s.down).then_some(())?;
    let params = [I64, I64, s.counter, s.counter, s.counter, s.counter];
    let row = |w: &mut Writer, p: &[Value], from| {
        for k in 0..SIBLINGS {
            w.between(from, p[3], |w: &mut Writer, i| {
                for &length in p[4..].iter().filter(|_| is_checked) {
                    let is_out = w.b.ins().icmp(IntCC::UnsignedGreaterThanOrEqual, i, length);
                    w.b.ins().trapnz(is_out, TrapCode::HEAP_OUT_OF_BOUNDS);
                }
                let i = w.resize(i, I64);
                let offset = w.op_int(Imul, i, 4);
                let [a, b] = [p[0], p[1]].map(|base| w.op(Iadd, base, offset));
                let flags = MemFlagsData::new().with_notrap();
                let x = w.b.ins().load(I32, flags, a, 0);
                let y = w.op_int(Bxor, x, 100 + k as i64);
                w.b.ins().store(flags, y, b, 0);
            });
        }
    };
    let func = s.function(isa, &params, |w, p| {
        match place {
            Place::Alone => row(w, p, p[2]),
            Place::Repeated => w.below(p[2], |w, _| row(w, p, p[2])),
            Place::Moving => w.below(p[2], |w, i| row(w, p, i)),
        }
        p[2]
    });
    let ranges = [(0, 0), (3, 10), (3, 11), (0, 37), (5, 100)];
    let calls = [(0, 512), (0, 4), (8, 0)].into_iter().flat_map(|(a, b)| {
        let lengths = [[100, 100], [100, 30], [9, 100]].into_iter();
        lengths.flat_map(move |[m, n]| ranges.map(|(from, to)| [a, b, from, to, m, n]))
    });
    Some(Case {
        pointers: 2,
        config: Config::default(),
        ..Case::new(func, &calls.collect::<Vec<_>>())
    })
}

fn after_egraph(func: &Function) -> Function {
    let mut context = Context::for_function(func.clone());
    (context.optimize(&*host(), &mut ControlPlane::default())).unwrap();
    context.func
}

/// `value` as a formula in `params`, if it is one.
fn formula(dfg: &DataFlowGraph, params: &[Value], value: Value) -> Option<String> {
    let Some(inst) = dfg.value_def(value).inst() else {
        return params.contains(&value).then(|| value.to_string());
    };
    let args = dfg.inst_args(inst).iter().map(|&v| formula(dfg, params, v));
    let args = args.collect::<Option<Vec<_>>>()?.join(", ");
    let opcode = dfg.insts[inst].opcode();
    (!opcode.can_load()).then(|| format!("{opcode}({args})"))
}

/// No difference or minimum of the bounds stands twice, and no other minimum stands at all.
fn computes_bounds_once(out: &Output) -> bool {
    let func = after_egraph(out.func);
    let params = &func.dfg.block_params(func.layout.entry_block().unwrap())[2..];
    let formulas = |opcode| {
        let results = insts(&func, opcode).map(|inst| func.dfg.first_result(inst));
        results.map(|value| formula(&func.dfg, params, value))
    };
    let minima = [Opcode::Smin, Opcode::Umin].into_iter().flat_map(formulas);
    let mut all: Vec<_> = (formulas(Opcode::Isub).filter(Option::is_some))
        .chain(minima)
        .collect();
    all.sort();
    let is_vector = |outcome: &Outcome| matches!(outcome, Outcome::Applied { transforms, .. } if transforms.contains(Transform::Vectorize));
    out.remarks.iter().filter(|r| is_vector(&r.outcome)).count() == SIBLINGS
        && all.first().is_some_and(Option::is_some)
        && all.windows(2).all(|pair| pair[0] != pair[1])
}

/// The test of the count comes ahead of every minimum, so that a short loop computes none.
fn spares_short_loops(out: &Output) -> bool {
    let func = after_egraph(out.func);
    analyze(&func, |scev| {
        let end = insts(&func, Opcode::Return).next().unwrap();
        insts(&func, Opcode::Smin).all(|min| !scev.domtree().dominates(min, end, &func.layout))
    })
}

sweep!(unchecked_siblings_compute_their_count_once);
fn unchecked_siblings_compute_their_count_once(stride: usize) {
    sweep(
        stride,
        |s, isa| siblings(s, isa, false, Place::Alone),
        computes_bounds_once,
    );
}

sweep!(checked_siblings_compute_each_bound_once);
fn checked_siblings_compute_each_bound_once(stride: usize) {
    sweep(
        stride,
        |s, isa| siblings(s, isa, true, Place::Alone),
        |out| computes_bounds_once(out) && spares_short_loops(out),
    );
}

sweep!(siblings_inside_a_loop_share_their_bounds);
fn siblings_inside_a_loop_share_their_bounds(stride: usize) {
    for place in [Place::Repeated, Place::Moving] {
        let minima = |out: &Output| insts(&after_egraph(out.func), Opcode::Smin).count();
        sweep(
            stride,
            |s, isa| siblings(s, isa, true, place),
            |out| insts(out.func, Opcode::Vconst).count() >= SIBLINGS && minima(out) < SIBLINGS,
        );
    }
}
