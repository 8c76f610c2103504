//! Huge functions on a small stack: the output stays within the cap, and each loop has a remark.

use crate::huge::{HUGE, on_small_stack};
use crate::support::{TARGETS, applied, instructions, isa, parse};
use clif_loopopt::{Config, Effort, Outcome, Reason, Remark, Transform};

/// Optimises the largest function of a family, checks its growth, and returns the remarks.
fn remarks(name: &str, effort: Effort) -> Vec<Remark> {
    let huge = HUGE.iter().find(|huge| huge.name == name).unwrap();
    let (mut func, isa) = (parse(&(huge.text)(10 * huge.size)), isa(TARGETS[0]));
    let before = instructions(&func).count();
    let config = Config::default().with_effort(effort);
    let remarks = on_small_stack(name, || clif_loopopt::optimize(&mut func, &*isa, &config));
    cranelift_codegen::verify_function(&func, &*isa).unwrap();
    let cap = match effort {
        Effort::Small => 500 + before / 4,
        Effort::Balanced => 6000 + 3 * before,
        _ => 16000 + 8 * before,
    };
    let after = instructions(&func).count();
    assert!(
        after <= before + cap,
        "{name}, {effort:?}: {before} instructions became {after}"
    );
    remarks
}

fn declines(remarks: &[Remark], reason: Reason) -> bool {
    let transform = Transform::FastLoop;
    let declined = Outcome::Declined { transform, reason };
    remarks.iter().any(|remark| remark.outcome == declined)
}

#[test]
fn each_stays_within_the_cap_and_has_a_remark() {
    for huge in HUGE {
        for effort in Effort::all() {
            assert!(!remarks(huge.name, effort).is_empty(), "{}", huge.name);
        }
    }
}

#[test]
fn the_analysis_reports_on_each_in_proportion() {
    for huge in HUGE {
        let text = (huge.text)(2 * huge.size);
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

    let huge = HUGE.iter().find(|huge| huge.name == "slots and latches");
    let mut func = parse(&(huge.unwrap().text)(2000));
    clif_loopopt::optimize(&mut func, &*isa(TARGETS[0]), &Config::default());
    let operands = instructions(&func).flat_map(|inst| func.dfg.inst_values(inst));
    assert!(operands.count() < 20 * func.dfg.num_insts());
}
