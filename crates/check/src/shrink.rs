//! Makes a failing program and its input as small as they can be while they still fail.

use crate::ast::{
    Expr, Home, Op, Program, Region, Regions, Role, Spelling, Stmt, Tested, walk_claims,
    walk_exprs, walk_lists,
};
use crate::context::Cell;
use crate::subject::{DATA_SIZE, Input};

/// How many candidates are tried at most.
const ATTEMPTS: usize = 4000;

/// A program, and the input on which it fails if the failure needs one.
#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub program: Program,
    pub input: Option<Input>,
}

/// Changes a case in its `n`th way, or says that there is no such way.
type Edit = fn(&mut Case, usize) -> bool;

/// Every edit removes or simplifies something, so shrinking ends.
pub fn shrink(mut case: Case, mut fails: impl FnMut(&Case) -> bool) -> Case {
    let edits: [Edit; 10] = [
        remove_statement,
        unwrap_statement,
        simplify_frame,
        simplify_expression,
        drop_claim,
        remove_parameter,
        leave_slot,
        lower_argument,
        clear_memory,
        clear_field,
    ];
    let mut attempts = 0;
    loop {
        let before = case.clone();
        for edit in edits {
            let mut n = 0;
            loop {
                let mut candidate = case.clone();
                if !edit(&mut candidate, n) || attempts == ATTEMPTS {
                    break;
                }
                let is_new = candidate != case;
                attempts += usize::from(is_new);
                if is_new && fails(&candidate) {
                    case = candidate;
                } else {
                    n += 1;
                }
            }
        }
        if case == before {
            return case;
        }
    }
}

/// Applies `edit` to the `n`th statement, given as its list and its place there.
fn at_statement(case: &mut Case, n: usize, mut edit: impl FnMut(&mut Vec<Stmt>, usize)) -> bool {
    let mut left = Some(n);
    walk_lists(&mut case.program.body, &mut |list| match left {
        Some(n) if n < list.len() => {
            edit(list, n);
            left = None;
        }
        _ => left = left.map(|n| n - list.len()),
    });
    left.is_none()
}

fn remove_statement(case: &mut Case, n: usize) -> bool {
    at_statement(case, n, |list, at| drop(list.remove(at)))
}

/// Replaces a statement by one of its lists, or makes it plainer.
fn unwrap_statement(case: &mut Case, n: usize) -> bool {
    at_statement(case, n / 4, |list, at| match (n % 4, &mut list[at]) {
        (2, Stmt::Loop(l)) => l.carried.clear(),
        (3, Stmt::Loop(l)) => {
            l.tested = if l.tested == Tested::Guarded {
                Tested::Bottom
            } else {
                Tested::Top
            }
        }
        (2, Stmt::If { cold, .. }) => *cold = false,
        (3, Stmt::Graph(nodes)) => drop(nodes.pop()),
        (which, stmt) => {
            if let Some(inner) = stmt.parts().1.into_iter().nth(which).map(std::mem::take) {
                list.splice(at..=at, inner);
            }
        }
    })
}

/// Replaces an expression by an operand, or by a constant.
fn simplify_expression(case: &mut Case, n: usize) -> bool {
    let mut seen = 0;
    walk_exprs(&mut case.program.body, &mut |e| {
        if seen == n / 5 {
            match (n % 5, e.op) {
                (3, _) => *e = Expr::constant(e.ty, 0),
                (4, Op::Const(0)) => {}
                (4, _) => *e = Expr::constant(e.ty, 1),
                (which, _) => {
                    if let Some(operand) = e.args.get(which).filter(|operand| operand.ty == e.ty) {
                        *e = operand.clone();
                    }
                }
            }
        }
        seen += 1;
    });
    n / 5 < seen
}

/// Drops a result, a spelling, a fact or a property of an array.
fn simplify_frame(case: &mut Case, n: usize) -> bool {
    let Program {
        results,
        arrays,
        memory,
        spelling,
        traced,
        ..
    } = &mut case.program;
    let Spelling {
        wide_conditions,
        inverted,
        forwarding,
        shifts,
        narrow_scaling,
        fused_accesses,
        in_slots,
        slot_style: _,
        labelled,
    } = spelling;
    let mut flags = vec![
        wide_conditions,
        inverted,
        forwarding,
        shifts,
        narrow_scaling,
        fused_accesses,
        in_slots,
        labelled,
    ];
    flags.extend([
        &mut memory.never_faults,
        &mut memory.volatile,
        &mut memory.describes_context,
    ]);
    if let Some(flag) = flags.get_mut(n) {
        **flag = false;
        return true;
    }
    match n - flags.len() {
        0 => memory.regions = Regions::None,
        1 => memory.heap.iter_mut().for_each(|heap| heap.check = None),
        2 => traced.clear(),
        3 => memory.constant_cells.clear(),
        n if n - 4 < results.len() => drop(results.remove(n - 4)),
        n => {
            let n = n - 4 - results.len();
            let Some(array) = arrays.get_mut(n / 3) else {
                return false;
            };
            match (n % 3, &array.home) {
                (0, _) => array.check = None,
                (1, Home::Stack(_) | Home::Table) => {
                    array.home = Home::Pointer(Expr::cell(Cell::HeapBase))
                }
                _ => (array.aligned, array.readonly) = (false, false),
            }
        }
    }
    true
}

/// Takes one flag from one access.
fn drop_claim(case: &mut Case, n: usize) -> bool {
    let mut seen = 0;
    walk_claims(&mut case.program.body, &mut |claims| {
        match n % 5 {
            _ if seen != n / 5 => {}
            0 => claims.can_move = false,
            1 => claims.readonly = false,
            2 => claims.aligned = false,
            3 => claims.notrap = false,
            _ => claims.region = Region::OfArray,
        }
        seen += 1;
    });
    n / 5 < seen
}

/// Leaves a parameter's variable at zero.
fn remove_parameter(case: &mut Case, n: usize) -> bool {
    let exists = n < case.program.params.len();
    if exists {
        case.program.params.remove(n);
        case.input
            .iter_mut()
            .for_each(|input| _ = input.args.remove(n));
    }
    exists
}

/// Takes a variable out of its stack slot.
fn leave_slot(case: &mut Case, n: usize) -> bool {
    let program = &mut case.program;
    let params = program.params.iter().map(|(var, _)| *var);
    let mut vars: Vec<_> = params.chain(program.results.clone()).collect();
    walk_exprs(&mut program.body, &mut |e| match e.op {
        Op::Get(var) if !vars.contains(&var) => vars.push(var),
        _ => {}
    });
    let var = vars
        .get(n)
        .filter(|var| program.spelling.in_slots || program.slotted.contains(var));
    let is_new = |var: &&_| !program.unslotted.contains(var);
    let new = var.filter(is_new).copied();
    program.unslotted.extend(new);
    var.is_some()
}

/// Makes an argument smaller, unless it is a pointer.
fn lower_argument(case: &mut Case, n: usize) -> bool {
    let Some(arg) = case
        .input
        .as_mut()
        .and_then(|input| input.args.get_mut(n / 3))
    else {
        return false;
    };
    match (n % 3, &case.program.params[n / 3].1) {
        (_, Role::Base(_)) => {}
        (0, _) => *arg = (*arg).min(1),
        (1, _) if *arg < 1000 => *arg /= 2,
        (2, _) if *arg < 1000 => *arg = arg.saturating_sub(1),
        _ => {}
    }
    true
}

/// Zeroes a part of the data: all, a half, a quarter and so on down to 256 bytes.
fn clear_memory(case: &mut Case, n: usize) -> bool {
    let level = (n + 1).ilog2();
    let size = DATA_SIZE >> level;
    let Some(input) = case.input.as_mut().filter(|_| size >= 256) else {
        return false;
    };
    input.data[(n + 1 - (1 << level)) * size..][..size].fill(0);
    true
}

/// Zeroes a field of the context.
fn clear_field(case: &mut Case, n: usize) -> bool {
    let field = case
        .input
        .as_mut()
        .and_then(|input| input.context.chunks_mut(8).nth(n));
    field.map(|field| field.fill(0)).is_some()
}
