//! Finds the phis that keep what the last iteration to pass a test had.
//!
//! ```text
//! if a[i] < 0 { at = i }
//! if a[i] < least { least = a[i]; at = i }
//! ```

use crate::form::{Form, Loop, Node, NodeSet, Phi, extremum_of, is_word};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::CondCode;

/// The phis that change on the iterations where `cond != 0` equals `when`. Nothing else in the
/// loop reads them.
pub(super) struct Selection {
    pub cond: Node,
    pub when: bool,
    pub extremum: Option<Extremum>,
    pub picks: Vec<Pick>,
}

/// A phi, by its index, and the value that it takes.
pub(super) struct Pick {
    pub phi: usize,
    pub value: Node,
}

/// A minimum or a maximum, when the test is whether `challenger` beats it.
#[derive(Clone, Copy)]
pub(super) struct Extremum {
    pub phi: usize,
    pub opcode: Opcode,
    challenger: Node,
    /// A tie does not pass the test.
    pub is_strict: bool,
}

impl Selection {
    /// The indices of its phis.
    pub fn phis(&self) -> impl Iterator<Item = usize> {
        let picks = self.picks.iter().map(|pick| pick.phi);
        picks.chain(self.extremum.map(|extremum| extremum.phi))
    }
}

/// The selections of `l`.
pub(super) fn selections(form: &Form, l: &Loop) -> Vec<Selection> {
    let mut found: Vec<Selection> = Vec::new();
    for (index, phi) in l.phis.iter().enumerate() {
        let Some([cond, a, b]) = form.args_of(phi.next, Opcode::Select) else {
            continue;
        };
        if !is_word(form.ty(phi.node)) || a != phi.node && b != phi.node {
            continue;
        }
        let when = b == phi.node;
        let pick = Pick {
            phi: index,
            value: if when { a } else { b },
        };
        match found.iter_mut().find(|s| (s.cond, s.when) == (cond, when)) {
            Some(selection) => selection.picks.push(pick),
            None => found.push(Selection {
                cond,
                when,
                extremum: extremum(form, l, cond, when),
                picks: vec![pick],
            }),
        }
    }
    if !found.is_empty() && !are_private(form, l, &found) {
        found.clear();
    }
    found
}

/// The extremum that changes where `cond != 0` equals `when`.
fn extremum(form: &Form, l: &Loop, cond: Node, when: bool) -> Option<Extremum> {
    let (mut cc, mut a, mut b) = form.comparison(cond)?;
    if !when {
        cc = cc.complement();
    }
    // A phi that was narrowed is still compared in the wide type.
    for extension in [Opcode::Sextend, Opcode::Uextend] {
        if let Some(([x], [y])) = form.args_of(a, extension).zip(form.args_of(b, extension))
            && form.ty(x) == form.ty(y)
        {
            (a, b) = (x, y);
            cc = if extension == Opcode::Uextend {
                cc.unsigned()
            } else {
                cc
            };
        }
    }
    [(cc, a, b), (cc.swap_args(), b, a)]
        .into_iter()
        .find_map(|(cc, challenger, holder)| {
            let (opcode, is_strict) = extremum_of(cc)?;
            let keeps_best = |phi: &Phi| {
                phi.node == holder && form.other_arg(phi.next, opcode, holder) == Some(challenger)
            };
            let phi = l.phis.iter().position(keeps_best)?;
            Some(Extremum {
                phi,
                opcode,
                challenger,
                is_strict,
            })
        })
}

/// Whether each phi of `selections` belongs to one of them, and is read only to be kept or beaten.
fn are_private(form: &Form, l: &Loop, selections: &[Selection]) -> bool {
    let (mut own, mut read) = (NodeSet::default(), NodeSet::default());
    let mut phis = selections.iter().flat_map(Selection::phis);
    if !phis.all(|phi| own.insert(l.phis[phi].node)) {
        return false;
    }
    read.extend(form.inputs(&l.body));
    let others = l
        .phis
        .iter()
        .filter(|phi| !own.contains(phi.node))
        .map(|phi| phi.next);
    let tests = selections
        .iter()
        .map(|s| s.extremum.map_or(s.cond, |extremum| extremum.challenger));
    let values = selections
        .iter()
        .flat_map(|s| &s.picks)
        .map(|pick| pick.value);
    for node in others.chain(tests).chain(values) {
        form.reach(node, &mut read, &mut |_| {});
    }
    !l.phis
        .iter()
        .any(|phi| own.contains(phi.node) && read.contains(phi.node))
}
