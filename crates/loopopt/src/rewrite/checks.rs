//! Replaces the checks and the side exits that the guard can rule out by assumptions.

use super::nest::{Nest, Step};
use super::walk::{Rule, Walk};
use crate::form::{Claim, Form, Imm, Item, Node, Op, Way, Why, checked_arithmetic};
use crate::ssa::edges;
use crate::{Reason, Transform};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Inst, Opcode};
use smallvec::SmallVec;

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    let changed = walk.run(&mut Checks)?;
    walk.nest.reenters |= walk.nest.deciders.poll(walk.cx, walk.nest);
    // The original can come back only to a loop, and a nest would keep it waiting too long.
    match walk.nest.reenters && (walk.options.unroll_root || walk.nest.is_nest()) {
        true => Err(Reason::Poll.into()),
        false => Ok(changed || walk.nest.reenters),
    }
}

pub(super) struct Checks;

impl Rule for Checks {
    fn item(&mut self, walk: &mut Walk, item: &Item) -> Step {
        use Opcode::*;
        match *item {
            Item::Trap { ref op, inst, .. } if matches!(op.opcode, Trapz | Trapnz) => {
                for (cond, want) in unproved(walk, op.args[0], op.opcode == Trapz, true) {
                    let op = Op::new(if want { Trapz } else { Trapnz }, op.imm, &[cond]);
                    walk.push(Item::Trap {
                        op,
                        result: None,
                        inst,
                    });
                }
            }
            Item::Trap { ref op, .. } if op.opcode == UaddOverflowTrap && no_overflow(walk, op) => {
            }
            // The exits after the root's loop are there to be taken.
            Item::Exit { .. } if walk.depth() == 0 && !walk.options.unroll_root => {
                return walk.item(self, item);
            }
            Item::Exit {
                cond,
                when,
                way: way @ (Way::Edge(..) | Way::Fail(..) | Way::Slow(..)),
                ref args,
            } => {
                let rest = unproved(walk, cond, !when, matches!(way, Way::Fail(..)));
                let (way, args) = match way {
                    Way::Slow(branch, successor) => (
                        Way::Resume,
                        restart(walk, branch, successor, !rest.is_empty())?,
                    ),
                    way => (way, args.clone()),
                };
                for (cond, want) in rest {
                    walk.push(Item::Exit {
                        cond,
                        when: !want,
                        way,
                        args: args.clone(),
                    });
                }
            }
            Item::If { cond, .. } => {
                let before = walk.nest.deciders.conditions.len();
                walk.item(self, item)?;
                let leaves = walk
                    .out
                    .last()
                    .is_some_and(|item| item.any(&Item::is_barrier));
                if leaves || walk.nest.deciders.conditions.len() > before {
                    walk.nest.deciders.conditions.push(cond);
                }
            }
            _ => {
                if let Item::Assume(Claim::Test(cond, _), Why::Branch | Why::Exit) = *item {
                    walk.nest.deciders.conditions.push(cond);
                }
                return walk.item(self, item);
            }
        }
        Ok(())
    }
}

/// The arguments with which the original starts this iteration again, since only it has the slow
/// path of `branch`. The exit `is_kept` in the fast loop, or else the guard stops short of it.
fn restart(
    walk: &mut Walk,
    branch: Inst,
    successor: usize,
    is_kept: bool,
) -> Result<Vec<Node>, Reason> {
    let (func, header) = (walk.cx.func, walk.cx.loops.header(walk.nest.inputs.root));
    let target = edges(&func.dfg, branch)[successor].block(&func.dfg.value_lists);
    let can_restart =
        !walk.place.is_after_store && walk.depth() == 1 && func.layout.is_cold(target);
    if is_kept && !can_restart || walk.options.unroll_root {
        let obstacle = walk.cx.paths.obstacle(header, target);
        return Err(obstacle.map_or(Reason::SlowPath, |inst| walk.cx.blame(inst)));
    }
    walk.nest.reenters = true;
    Ok(walk.nest.state.clone())
}

fn removes_checks(walk: &Walk) -> bool {
    walk.cx.config.allows(Transform::RemoveChecks) && !walk.options.keeps_checks
}

/// Assumes that the checked operation `op` does not overflow, if the guard can test that.
fn no_overflow(walk: &mut Walk, op: &Op) -> bool {
    let is_allowed = removes_checks(walk);
    let Nest {
        form,
        proof,
        transforms,
        ..
    } = &mut *walk.nest;
    let mut prove = || {
        let (plain, signed) = checked_arithmetic(op.opcode).filter(|_| is_allowed)?;
        let (a, b) = (form.affine(op.args[0])?, form.affine(op.args[1])?);
        proof.guard.require_no_overflow(form, plain, signed, &a, &b)
    };
    let is_proved = prove().is_some();
    match is_proved {
        true => transforms.insert(Transform::RemoveChecks),
        false => proof.guard.rollback(0),
    }
    walk.assume(Why::Check);
    is_proved
}

/// The operand that has to be the lesser for `cond != 0` to be `want`, if that is an unsigned
/// inequality, as a bounds check is.
fn checked_index(form: &Form, cond: Node, want: bool) -> Option<Node> {
    use IntCC::*;
    let (cc, a, b) = form.comparison(cond)?;
    match if want { cc } else { cc.complement() } {
        UnsignedLessThan | UnsignedLessThanOrEqual => Some(a),
        UnsignedGreaterThan | UnsignedGreaterThanOrEqual => Some(b),
        _ => None,
    }
}

/// Assumes what it can of `cond != 0` being `want`, and returns the other conjuncts. `is_check`
/// says that the loop fails otherwise.
fn unproved(
    walk: &mut Walk,
    cond: Node,
    want: bool,
    is_check: bool,
) -> SmallVec<[(Node, bool); 2]> {
    let mut rest = SmallVec::new();
    for (cond, want) in walk.nest.form.conjuncts(cond, want) {
        let form = &walk.nest.form;
        let known = form.as_const(cond).map(|c| c != 0);
        if known == Some(want) {
            walk.changed = true;
            continue;
        }
        let index = is_check.then(|| checked_index(form, cond, want)).flatten();
        let is_invariant = form.varies(cond) == 0;
        let is_proved = known.is_none()
            && (!is_check || removes_checks(walk))
            && prove(walk, cond, want, is_check, index.is_some());
        match index {
            _ if is_proved && !is_invariant => {}
            Some(index) => walk.nest.deciders.indices.push(index),
            None => walk.nest.deciders.conditions.push(cond),
        }
        if !is_proved {
            rest.push((cond, want));
        } else if is_check {
            walk.nest.transforms.insert(Transform::RemoveChecks);
        }
    }
    rest
}

/// Assumes that `cond != 0` is `want`, if the guard can test that. `is_bound` is for a bounds check.
fn prove(walk: &mut Walk, cond: Node, want: bool, is_check: bool, is_bound: bool) -> bool {
    let Nest { form, proof, .. } = &mut *walk.nest;
    let (guard, is_invariant) = (&mut proof.guard, form.varies(cond) == 0);
    // The margins of the copies of one check imply each other, which their tests would not.
    let wants_margin = !is_invariant || is_bound && walk.options.unroll_root;
    if let Some(flag) = form
        .as_op(cond)
        .filter(|op| op.imm == Imm::Nth(1) && !want && !is_invariant)
        .cloned()
    {
        return no_overflow(walk, &flag);
    }
    let margin = wants_margin
        .then(|| guard.margin_of(form, cond, want))
        .flatten();
    let why = match (is_check, &margin) {
        (true, _) => Why::Check,
        (false, Some(_)) => Why::Index,
        (false, None) => Why::Exit,
    };
    match margin {
        Some((margin, _)) if is_check => guard.require(form, margin),
        Some((margin, _)) => guard.require_exit(margin),
        None if is_invariant => guard.test(cond, want),
        None => return false,
    }
    walk.assume(why);
    walk.changed = true;
    true
}
