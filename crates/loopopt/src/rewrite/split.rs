//! Splits the root's range where a comparison of affines changes its outcome.
//!
//! Such a comparison has one outcome on the early iterations and the other on the late ones, and a
//! version assumes one of them. If the early ones are few they are peeled. Otherwise the first such
//! comparison gets a version for each, one after the other.

use super::nest::{Nest, Step};
use super::walk::{Nodes, Rule, Walk};
use crate::Transform;
use crate::form::{Affine, Def, Item, Level, Node, Way, Why};
use clif_scev::Expr;
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;

/// At most this many early iterations are peeled.
const MAX_PEEL: i64 = 3;
/// The most levels of `and` and `or` that are looked through.
const MAX_DEPTH: u32 = 5;
/// The most that a comparison may move in one iteration.
const MAX_STEP: i64 = 64;

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    let mut exits = Vec::new();
    for item in walk.nest.body.iter().flat_map(Item::children).flatten() {
        if let Item::Exit {
            cond,
            when,
            way: Way::Edge(..),
            ..
        } = *item
        {
            exits.push((cond, when));
        }
    }
    let may_split = walk.may_split();
    walk.run_if(&mut Split { exits }, |_, _| may_split)
}

struct Split {
    /// The conditions on which the root ends.
    exits: Vec<(Node, bool)>,
}

impl Walk<'_, '_> {
    /// Whether this version may leave some iterations to others.
    pub(super) fn may_split(&self) -> bool {
        self.cx.config.allows(Transform::Version)
            && self.options.peel.is_none()
            && !self.options.unroll_root
    }

    /// Asks for `iterations` to run before this version, and says whether they will.
    pub(super) fn peel(&mut self, iterations: i64) -> bool {
        let peels = self.may_split() && !self.is_nest;
        if peels {
            self.nest.splits.peel = self.nest.splits.peel.max(iterations);
            self.nest.transforms.insert(Transform::Version);
        }
        peels
    }
}

impl Rule for Split {
    const NODES: Nodes = Nodes::Varying;

    fn node(&mut self, walk: &mut Walk, node: Node) -> Node {
        let form = &mut walk.nest.form;
        let Some((opcode, args)) = form.as_op(node).map(|op| (op.opcode, &op.args[..])) else {
            return node;
        };
        let (cc, a, b) = match (opcode, args) {
            (Opcode::Select, &[cond, a, b]) => {
                let settled = self.parts(walk, cond, MAX_DEPTH);
                return if settled == cond {
                    node
                } else {
                    walk.nest.form.select(settled, a, b)
                };
            }
            (Opcode::Smin, &[a, b]) => (IntCC::SignedLessThanOrEqual, a, b),
            (Opcode::Smax, &[a, b]) => (IntCC::SignedGreaterThanOrEqual, a, b),
            (Opcode::Umin, &[a, b]) => (IntCC::UnsignedLessThanOrEqual, a, b),
            (Opcode::Umax, &[a, b]) => (IntCC::UnsignedGreaterThanOrEqual, a, b),
            _ => return node,
        };
        if form.affine(a).and(form.affine(b)).is_none() {
            return node;
        }
        let cond = form.compare(cc, a, b);
        self.outcome(walk, cond)
            .map_or(node, |first| if first { a } else { b })
    }

    fn branch(&mut self, walk: &mut Walk, cond: Node, _: &[Vec<Item>; 2]) -> Node {
        self.parts(walk, cond, MAX_DEPTH)
    }
}

impl Split {
    /// `cond`, with a constant for each comparison in it whose outcome is assumed.
    fn parts(&self, walk: &mut Walk, cond: Node, depth: u32) -> Node {
        let form = &walk.nest.form;
        let joined = [Opcode::Band, Opcode::Bor]
            .into_iter()
            .find_map(|opcode| Some((opcode, form.args_of::<2>(cond, opcode)?)));
        let Some((opcode, args)) =
            joined.filter(|(_, args)| depth > 0 && args.iter().all(|&arg| form.is_bool(arg)))
        else {
            let (ty, outcome) = (form.ty(cond), self.outcome(walk, form.condition(cond)));
            return outcome.map_or(cond, |outcome| walk.nest.form.int(ty, outcome.into()));
        };
        let [a, b] = args.map(|arg| self.parts(walk, arg, depth - 1));
        let form = &mut walk.nest.form;
        match [(a, b), (b, a)]
            .into_iter()
            .find(|&(one, _)| form.as_const(one) == Some(1))
        {
            Some((one, _)) if opcode == Opcode::Bor => one,
            Some((_, other)) => other,
            None => form.binary(opcode, a, b),
        }
    }

    /// The outcome of `cond` on the iterations that this version covers.
    fn outcome(&self, walk: &mut Walk, cond: Node) -> Option<bool> {
        let form = &mut walk.nest.form;
        let comparison = (form.varies(cond) != 0).then(|| form.affine_comparison(cond, true))??;
        if walk.is_nest {
            walk.nest.splits.is_wanted_inside |= walk.depth() > 1;
            return None;
        }
        let outcome = assume_range(walk, cond, comparison, &self.exits);
        match outcome {
            Some(_) => walk.nest.transforms.insert(Transform::Version),
            None => walk.nest.proof.guard.rollback(0),
        }
        walk.assume(Why::Branch);
        outcome
    }
}

fn assume_range(
    walk: &mut Walk,
    cond: Node,
    (cc, a, b): (IntCC, Affine, Affine),
    exits: &[(Node, bool)],
) -> Option<bool> {
    let Nest { form, proof, .. } = &mut *walk.nest;
    let equality = matches!(cc, IntCC::Equal | IntCC::NotEqual);
    let margin = proof.guard.margin(
        form,
        if equality { IntCC::SignedLessThan } else { cc },
        &a,
        &b,
    )?;
    let x = &mut form.exprs;
    let step = margin
        .const_stride(x, Level::ROOT)
        .filter(|step| (1..=MAX_STEP).contains(&step.abs()))?;
    // Where an inequality fails; for an equality, where the operands are the other way round.
    let opposite = margin.subtracted_from(x, if equality { -2 } else { -1 });
    let (early, late) = if step < 0 {
        (margin, opposite)
    } else {
        (opposite, margin)
    };
    let few = on_entry(walk.nest, late.base).map(|start| {
        (step.abs() - 1)
            .saturating_sub(start)
            .div_euclid(step.abs())
    });
    let is_late = if let Some(iterations) = few.filter(|&n| n <= MAX_PEEL) {
        walk.peel(iterations)
    } else if is_near_exit(walk.nest, exits, &early) {
        false
    } else {
        let splits = &mut walk.nest.splits;
        (*splits.second.get_or_insert(cond) == cond).then_some(())?;
        (splits.in_sequence, splits.has_gap) = (true, equality);
        walk.options.is_second
    };
    walk.nest
        .proof
        .guard
        .require(&walk.nest.form, if is_late { late } else { early });
    Some(if equality {
        cc == IntCC::NotEqual
    } else {
        is_late != (step < 0)
    })
}

/// What `e` is if no iteration has run before this version, if that is a constant.
fn on_entry(Nest { form, entries, .. }: &mut Nest, mut e: Expr) -> Option<i64> {
    let mut starts = Vec::new();
    form.each_symbol(e, &mut |symbol, node| {
        if let Def::Start(index) = *form.def(node) {
            starts.push((symbol, entries[index]));
        }
    });
    for (symbol, entry) in starts {
        let entry = form.affine(entry?)?.base;
        e = form.exprs.replace(e, symbol, entry)?;
    }
    form.exprs.as_const(e)
}

/// Whether the root ends a constant number of iterations from where `value` turns negative.
fn is_near_exit(
    Nest { form, proof, .. }: &mut Nest,
    exits: &[(Node, bool)],
    value: &Affine,
) -> bool {
    let mut guard = proof.guard.clone();
    exits.iter().any(|&(cond, when)| {
        let margin = guard.margin_of(form, cond, !when);
        margin.is_some_and(|(margin, _)| margin.distance(&form.exprs, value).is_some())
    })
}
