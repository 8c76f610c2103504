//! Huge functions on a small stack: the output stays within the cap, each loop has a remark, and
//! only the functions that are made to exhaust the budget of steps do so.

use crate::huge::{HUGE, on_small_stack};
use crate::support::{TARGETS, applied, instructions, isa, parse};
use clif_loopopt::{Config, Effort, Outcome, Reason, Remark, Transform};
use cranelift_codegen::ir::Function;

/// The families that run out of steps at their largest size and effort `full`. The budget is linear,
/// so the steps of all others are too.
const EXHAUSTING: [&str; 9] = [
    "loops on one sum",
    "nests of 8 by 8 trips",
    "a wide join of one value",
    "a table of results",
    "loops of 380 stores",
    "nests of 200 checks",
    "polynomial nests",
    "loops of 120 reductions",
    "exits that have to be run",
];

/// These take long, so only effort `full` gets their largest size.
const LONG: [&str; 6] = [
    "a wide join, then loops",
    "a wide join of one value",
    "readers of a slot's table",
    "a table into float loops",
    "a table into empty loops",
    "a latch after each loop",
];

/// The function of a family at so many `times` its size.
fn function(name: &str, times: usize) -> Function {
    let huge = HUGE.iter().find(|huge| huge.name == name).unwrap();
    parse(&(huge.text)(times * huge.size))
}

/// The instructions and the block arguments of `func`.
fn size(func: &Function) -> [usize; 2] {
    let dfg = &func.dfg;
    let edges = instructions(func).flat_map(|inst| {
        dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables)
    });
    let arguments = edges.map(|edge| edge.len(&dfg.value_lists));
    [instructions(func).count(), arguments.sum()]
}

/// Optimises `func`, checks its growth, and returns the remarks.
fn checked(name: &str, mut func: Function, effort: Effort) -> Vec<Remark> {
    let (before, isa) = (size(&func), isa(TARGETS[0]));
    let config = Config::default().with_effort(effort);
    let remarks = on_small_stack(name, || clif_loopopt::optimize(&mut func, &*isa, &config));
    cranelift_codegen::verify_function(&func, &*isa).unwrap();
    let cap = match effort {
        Effort::Small => 500 + before[0] / 4,
        Effort::Balanced => 6000 + 3 * before[0],
        _ => 16000 + 8 * before[0],
    };
    let after = size(&func);
    let [instructions, arguments] = [0, 1].map(|kind| after[kind].saturating_sub(before[kind]));
    assert!(
        instructions + arguments / 8 <= cap,
        "{name}, {effort:?}: {before:?} became {after:?}"
    );
    remarks
}

/// The same for the largest function of a family.
fn remarks(name: &str, effort: Effort) -> Vec<Remark> {
    checked(name, function(name, 10), effort)
}

fn is_exhausted(remarks: &[Remark]) -> bool {
    remarks.iter().any(|remark| {
        matches!(remark.outcome, Outcome::Declined { reason, .. } if reason == Reason::Budget)
    })
}

fn declines(remarks: &[Remark], reason: Reason) -> bool {
    let transform = Transform::FastLoop;
    let declined = Outcome::Declined { transform, reason };
    remarks.iter().any(|remark| remark.outcome == declined)
}

#[test]
fn each_stays_within_the_budget_and_has_a_remark() {
    for name in HUGE.iter().map(|huge| huge.name) {
        let func = function(name, 1);
        for effort in Effort::all() {
            let remarks = checked(name, func.clone(), effort);
            assert!(!remarks.is_empty(), "{name}");
            let exhausts = effort == Effort::Full && is_exhausted(&remarks);
            assert!(!exhausts || EXHAUSTING.contains(&name), "{name}");
        }
    }
}

#[test]
#[ignore = "a whole sweep"]
fn each_stays_within_the_budget_at_its_whole_size() {
    let mut exhausting = Vec::new();
    for name in HUGE.iter().map(|huge| huge.name) {
        let largest = function(name, 10);
        for effort in Effort::all().filter(|&it| it == Effort::Full || !LONG.contains(&name)) {
            let remarks = checked(name, largest.clone(), effort);
            assert!(!remarks.is_empty(), "{name}");
            exhausting.extend((effort == Effort::Full && is_exhausted(&remarks)).then_some(name));
        }
    }
    assert_eq!(exhausting, EXHAUSTING);
}

#[test]
fn loops_are_served_until_the_steps_are_spent() {
    let remarks = remarks("loops of 380 stores", Effort::Full);
    assert!(applied(&remarks).contains(Transform::FastLoop));
    assert!(declines(&remarks, Reason::Budget));
}

/// The vector code of these loops is several times the planner's estimate.
#[test]
fn an_output_past_the_cap_is_made_again_with_fewer_fast_loops() {
    let (mut func, mut stages) = (function("loops of 120 reductions", 10), Vec::new());
    let mut trace = |stage: &str, _: &Function| stages.push(stage.to_owned());
    let (isa, config) = (isa(TARGETS[0]), Config::default());
    let remarks = clif_loopopt::optimize_traced(&mut func, &*isa, &config, &(), &mut trace);
    assert!(stages.iter().any(|stage| stage == "restart"), "{stages:?}");
    assert!(applied(&remarks).contains(Transform::FastLoop));
}

#[test]
fn the_analysis_reports_on_each_in_proportion() {
    check_reports(1);
}

#[test]
#[ignore = "a whole sweep"]
fn the_analysis_reports_in_proportion_on_the_whole_sweep() {
    check_reports(2);
}

fn check_reports(times: usize) {
    for huge in HUGE {
        let text = (huge.text)(times * huge.size);
        let func = parse(&text);
        let report = on_small_stack(huge.name, || clif_scev::report(&func).to_string());
        assert!(report.contains("trip count"), "{}", huge.name);
        assert!(report.len() < 100 * text.len(), "{}", huge.name);
    }
}

#[test]
fn a_loop_past_a_limit_is_said_to_be_too_large() {
    for name in ["chain", "product of sums", "exits", "streams", "deep nest"] {
        let remarks = remarks(name, Effort::Full);
        assert!(declines(&remarks, Reason::TooLarge), "{name}: {remarks:?}");
    }
}

#[test]
fn loops_are_served_until_the_function_has_grown_enough() {
    let remarks = remarks("nests of 8 by 8 trips", Effort::Small);
    assert!(applied(&remarks).contains(Transform::FastLoop));
    assert!(declines(&remarks, Reason::Growth));
}

#[test]
fn slots_become_values_in_every_loop_unless_the_arguments_would_be_quadratic() {
    let forwards =
        |remark: &&Remark| applied(&[(*remark).clone()]).contains(Transform::ForwardSlots);
    let all = remarks("loops with slots", Effort::Balanced);
    assert_eq!(all.iter().filter(forwards).count(), 3000);

    let mut func = function("slots and latches", 10);
    clif_loopopt::optimize(&mut func, &*isa(TARGETS[0]), &Config::default());
    let operands = instructions(&func).flat_map(|inst| func.dfg.inst_values(inst));
    assert!(operands.count() < 20 * func.dfg.num_insts());
}
