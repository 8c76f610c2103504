//! Estimates the cycles that a form takes. Only the order of two estimates means anything.

use crate::form::{
    Affine, Def, Form, Item, Level, Loop, Node, NodeSet, Phi, Repeat, Spectre, each_item, each_own,
};
use crate::rewrite::{Fate, Nest};
use crate::target::Target;
use cranelift_codegen::ir::Opcode;
use rustc_hash::FxHashMap;

/// Instructions that start in one cycle.
const ISSUE_WIDTH: f32 = 4.0;
/// The instructions of a Spectre guard: the pointer, the comparison and the select.
const SPECTRE_GUARD: u32 = 3;
/// A branch that data steers takes as long as so many instructions, even if it is predicted.
const BRANCH: u32 = 4;
/// The copies of an access that moves by at most this many bytes share its guard.
const SHARED_STEP: u64 = 256;
/// Registers of each class that are taken to hold pointers, counts and other invariants.
const RESERVED: u32 = 4;
/// An arm that runs less often than this costs nothing.
const RARE: f32 = 0.1;
/// What a loop is taken to run when its count is not a constant.
const USUAL_COUNT: f32 = 128.0;

/// The work in one pass through a loop, without its inner loops.
#[derive(Clone, Copy, Default)]
pub(super) struct Work {
    pub instructions: u32,
    /// The longest chain from a phi to a next value, in cycles.
    pub latency: u32,
    pub loads: u32,
    /// The Spectre guards that copies of the body would share. Others count as instructions.
    pub guards: u32,
}

impl Work {
    /// Work that a chain holds up still delays what is around the loop.
    pub fn cycles(self) -> f32 {
        let issue = (self.instructions + SPECTRE_GUARD * self.guards) as f32 / ISSUE_WIDTH;
        issue.max(self.latency as f32) + issue / 2.0
    }

    pub fn is_held_up(self) -> bool {
        self.latency as f32 > self.instructions as f32 / ISSUE_WIDTH
    }
}

/// The loops directly in `items`.
pub(super) fn loops_in(items: &[Item]) -> Vec<&Loop> {
    let mut loops = Vec::new();
    each_own(items, &mut |item| {
        loops.extend(if let Item::Loop(l) = item {
            Some(l)
        } else {
            None
        })
    });
    loops
}

/// The runs of loads among `items`, with one other item after each. The e-graph sinks arithmetic to
/// its first use with an effect, so all the loads of a run are live at once.
pub(crate) fn load_runs(items: &[Item]) -> impl Iterator<Item = &[Item]> {
    items.split(|item| !matches!(item, Item::Load { .. }))
}

/// If the loads of `run` overflow a class of registers: by how many, and how many it has for them.
pub(crate) fn overflow(target: &Target, run: &[Item]) -> Option<(usize, usize)> {
    let integers = run
        .iter()
        .filter_map(Item::access)
        .filter(|a| a.ty.is_int())
        .count();
    let classes = [
        (integers, target.registers),
        (run.len() - integers, target.vector_registers),
    ];
    let rooms = classes.map(|(loads, registers)| (loads, (registers - RESERVED) as usize));
    let (loads, room) = rooms.into_iter().find(|&(loads, room)| loads > room)?;
    Some((loads - room, room))
}

/// Whether `l` skips an arm whose invariants outnumber the vector registers. Cranelift then moves
/// them all to and from the stack on every pass, also on those that skip it.
pub(super) fn spills_around_arm(form: &Form, target: &Target, l: &Loop) -> bool {
    let is_invariant =
        |&node: &Node| form.ty(node).is_vector() && form.varies(node) & l.level.bit() == 0;
    l.body.iter().any(Item::is_choice) && {
        let inputs = form.inputs(&l.body);
        let users = inputs
            .iter()
            .filter(|node| !is_invariant(node))
            .filter_map(|&node| form.as_op(node));
        let mut seen = NodeSet::default();
        let invariants = users
            .flat_map(|op| &op.args)
            .filter(|&&arg| is_invariant(&arg) && seen.insert(arg));
        invariants.count() as u32 > target.vector_registers - RESERVED
    }
}

/// Like [`each_own`], without the arms that hardly ever run.
fn each_likely<'a>(form: &Form, items: &'a [Item], f: &mut impl FnMut(&'a Item)) {
    for item in items {
        f(item);
        if let Item::If { arms, site, .. } = item {
            let shares = form
                .bias(*site)
                .map_or([1.0; 2], |first| [first, 1.0 - first]);
            let likely = arms.iter().zip(shares).filter(|arm| arm.1 > RARE);
            likely.for_each(|(arm, _)| each_likely(form, arm, f));
        }
    }
}

/// The cycles that the lifted loop `r` takes for what is now one iteration of it in `nest`.
pub(super) fn original(nest: &Nest, target: &Target, r: &Repeat) -> f32 {
    let (form, fate) = (&nest.form, |level: Level| nest.fates[usize::from(level.0)]);
    let mut work = straight_work(
        form,
        target,
        r.level,
        &r.body,
        r.phis.iter().map(|phi| phi.next),
    );
    work.latency = latency(form, target, &r.phis, &r.body);
    // Cranelift spills what does not fit, where the emitter would have avoided that.
    let overflows = load_runs(&r.body).filter_map(|run| overflow(target, run));
    work.instructions += overflows.map(|(excess, _)| 2 * excess as u32).sum::<u32>();
    let mut cycles = work.cycles();
    each_likely(form, &r.body, &mut |item| {
        let Item::Repeat(inner) = item else { return };
        let mut trips = if let Fate::Unrolled(trips) = fate(inner.level) {
            trips as f32
        } else {
            0.0
        };
        each_item(&nest.body, &mut |item| match item {
            Item::Loop(l) if l.level == inner.level => trips = iterations(form, l),
            _ => {}
        });
        cycles += trips * original(nest, target, inner);
    });
    match fate(r.level) {
        Fate::Rerolled(copies) => cycles / copies as f32,
        _ => cycles,
    }
}

pub(super) fn work(form: &Form, target: &Target, l: &Loop) -> Work {
    let mut work = straight_work(
        form,
        target,
        l.level,
        &l.body,
        l.phis.iter().map(|phi| phi.next),
    );
    work.instructions += 2;
    if !l.phis.is_empty() {
        work.latency = latency(form, target, &l.phis, &l.body);
    }
    work
}

/// The work that `level` does for `items`, and for the nodes in `extra`.
pub(super) fn straight_work(
    form: &Form,
    target: &Target,
    level: Level,
    items: &[Item],
    extra: impl Iterator<Item = Node>,
) -> Work {
    let (mut work, mut seen) = (Work::default(), NodeSet::default());
    let mut roots: Vec<Node> = extra.collect();
    let mut guarded: Vec<&Affine> = Vec::new();
    each_likely(form, items, &mut |item| {
        work.instructions += match item {
            // Cranelift takes it out of the loop.
            Item::Load { access, .. } if access.anywhere && access.flags.can_move() => 0,
            Item::Trap { op, .. } => target.scalar_cost(op.opcode),
            Item::Loop(_) => 6,
            Item::If { cond, .. } if form.varies(*cond) & level.bit() != 0 => BRANCH,
            _ => 1,
        };
        work.loads += u32::from(matches!(item, Item::Load { .. }));
        match item {
            // What an exit passes is computed only when it is taken.
            Item::Exit { cond, .. } => roots.push(*cond),
            _ => item.each_input(&mut |node| roots.push(node)),
        }
        // One Spectre guard serves the accesses that are near each other.
        if let Some(spectre) = item.access().and_then(|access| access.spectre)
            && let Def::Affine(index) = form.def(spectre.index)
            && !index.is_invariant()
            && !guarded.iter().any(|other| {
                index
                    .distance(&form.exprs, other)
                    .is_some_and(|d| (d * spectre.scale).abs() < Spectre::REACH)
            })
        {
            guarded.push(index);
            let step = index.const_stride(&form.exprs, level);
            if step.is_some_and(|step| {
                step.saturating_mul(spectre.scale).unsigned_abs() <= SHARED_STEP
            }) {
                work.guards += 1;
            } else {
                work.instructions += SPECTRE_GUARD;
            }
        }
        // An affine address is free.
        if let Some(access) = item
            .access()
            .filter(|access| matches!(form.def(access.addr), Def::Affine(_)))
        {
            seen.insert(access.addr);
        }
    });
    let mut nodes = Vec::new();
    roots
        .into_iter()
        .for_each(|root| form.reach(root, &mut seen, &mut |node| nodes.push(node)));
    let mut fused = NodeSet::default();
    for halves in nodes
        .iter()
        .filter_map(|&node| form.args_of::<2>(node, Opcode::IaddPairwise))
        .filter(|_| target.fuses_products)
    {
        fused.extend(
            halves
                .into_iter()
                .flat_map(|half| form.args_of::<2>(half, Opcode::Imul))
                .flatten()
                .chain(halves),
        );
    }
    for node in nodes {
        work.instructions += match form.def(node) {
            _ if form.varies(node).checked_ilog2() != Some(level.0.into())
                || fused.contains(node) =>
            {
                0
            }
            // The load extends.
            Def::Op(op)
                if matches!(op.opcode, Opcode::Uextend | Opcode::Sextend)
                    && *form.def(op.args[0]) == Def::Result =>
            {
                0
            }
            Def::Op(op) => target.op_cost(form, op, form.ty(node)).unwrap_or(1),
            Def::Affine(_) => 1,
            _ => 0,
        };
    }
    work
}

fn latency(form: &Form, target: &Target, phis: &[Phi], body: &[Item]) -> u32 {
    let mut feeds: Vec<(Node, u32, crate::form::Args)> = Vec::new();
    each_own(body, &mut |item| match item {
        Item::Load { result, access } => feeds.push((
            *result,
            target.latency(Opcode::Load, access.ty),
            [access.addr][..].into(),
        )),
        Item::Trap {
            op,
            result: Some(result),
            ..
        } => feeds.push((
            *result,
            target.latency(op.opcode, form.ty(*result)),
            op.args.clone(),
        )),
        Item::If { merges, .. } => {
            feeds.extend(merges.iter().map(|m| (m.result, 0, m.values[..].into())))
        }
        _ => {}
    });
    let mut seen = NodeSet::default();
    let roots: Vec<Node> = feeds
        .iter()
        .flat_map(|feed| feed.2.iter().copied())
        .chain(phis.iter().map(|phi| phi.next))
        .collect();
    for root in roots {
        form.reach(root, &mut seen, &mut |n| {
            feeds.extend(
                form.as_op(n)
                    .map(|op| (n, target.latency(op.opcode, form.ty(n)), op.args.clone())),
            )
        });
    }
    feeds.sort_unstable_by_key(|feed| feed.0);
    let chain = |phi: &Phi| {
        let mut ready: FxHashMap<Node, u32> = [(phi.node, 0)].into_iter().collect();
        for (node, delay, from) in &feeds {
            if let Some(start) = from.iter().filter_map(|n| ready.get(n)).max() {
                ready.insert(*node, start + delay);
            }
        }
        ready.get(&phi.next).copied().unwrap_or(0)
    };
    // Jammed phis are all alike, and a few of them tell. So do counters.
    let is_counter = |phi: &&Phi| {
        form.other_arg(phi.next, Opcode::Iadd, phi.node)
            .is_some_and(|step| form.varies(step) == 0)
    };
    phis.iter()
        .filter(|phi| !is_counter(phi))
        .take(4)
        .map(chain)
        .max()
        .unwrap_or(0)
}

/// The iterations that `l` is taken to have.
pub(super) fn iterations(form: &Form, l: &Loop) -> f32 {
    match (form.as_const(l.count), l.after) {
        (Some(count), None) => count as f32,
        (None, None) => USUAL_COUNT,
        // A narrower step runs only what the one before it left.
        (Some(count), Some(wider)) => (count % i64::from(wider)) as f32,
        (None, Some(wider)) => (wider - l.width) as f32 / 2.0,
    }
}

/// The innermost iterations that one iteration of `l` is taken to have.
pub(super) fn nest_iterations(form: &Form, l: &Loop) -> f32 {
    let inner = loops_in(&l.body)
        .into_iter()
        .map(|inner| iterations(form, inner) * nest_iterations(form, inner));
    inner.sum::<f32>().max(1.0)
}

/// The cycles for one iteration of `l` and the loops inside it.
pub(super) fn cycles(form: &Form, target: &Target, l: &Loop) -> f32 {
    let inner = loops_in(&l.body)
        .into_iter()
        .map(|inner| iterations(form, inner) * cycles(form, target, inner));
    (work(form, target, l).cycles() + inner.sum::<f32>()) / l.width as f32
}

/// About how many instructions `items` become, at most. Each loop emits its own constants.
pub(super) fn size(form: &Form, items: &[Item]) -> usize {
    let runs = items.split_inclusive(|item| matches!(item, Item::Loop(_)));
    let mut size = runs.map(|run| form.inputs(run).len()).sum();
    each_item(items, &mut |item| {
        size += match item {
            Item::Loop(_) => 20,
            Item::Exit { .. } | Item::If { .. } => 4,
            _ => 2,
        }
    });
    size
}
