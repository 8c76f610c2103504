//! The simplifier: cheaper equals that Cranelift's e-graph cannot see, and implied checks.
//!
//! ```text
//! x = (a + b)*c + d;  y = a*c + ((d + 4) + b*c)      becomes      y = x + 4
//! ```
//!
//! One walk down the dominator tree only notes what it passes. The analysis is asked when an
//! instruction is worth it, and then about the nearest notes alone.

mod checks;
mod trees;
mod values;

use crate::safeguard::{Baseline, Emitted, has_room_for_flags};
use crate::select::Estimates;
use crate::ssa::{Structure, clean, guard_conditions, is_light};
use crate::{Outcome, Remark, Transform};
use checks::Checks;
use clif_scev::{Loop, Meter, Scev};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Value};
use std::borrow::Cow;
use std::cell::OnceCell;
use std::iter::successors;
use trees::Trees;
use values::Values;

/// The longest loop, and the longest block around one, that the pass simplifies.
const MAX_LOOP_INSTS: usize = 160;
const MAX_BLOCK_INSTS: usize = 48;

/// Around a loop are this many dominators of its header, and the blocks that it exits to.
const SURROUNDINGS: usize = 2;

/// A value that dies can leave another tree with no other user.
const MAX_ROUNDS: usize = 4;

/// Replaces values by cheaper equals, and removes checks that dominating ones imply.
/// Returns how many values and checks went. `func` must pass Cranelift's verifier.
///
/// [`optimize`](crate::optimize) does this in and around innermost loops; this call covers all of `func`.
///
/// ```
/// let mut func = cranelift_reader::parse_functions(
///     "function %f(i32, i32, i32) -> i32, i32 {
///     block0(v0: i32, v1: i32, v2: i32):
///         v3 = iadd v0, v1
///         v4 = imul v3, v2
///         v5 = imul v0, v2
///         v6 = imul v1, v2
///         v7 = iadd v5, v6
///         return v4, v7
///     }",
/// )
/// .unwrap()
/// .remove(0);
/// assert_eq!(clif_loopopt::simplify(&mut func), 1);
/// assert!(func.to_string().contains("return v4, v4"));
/// ```
pub fn simplify(func: &mut Function) -> usize {
    let structure = Structure::new(func);
    let mut scev = structure.scev(func, &Meter::default());
    let simplified = has_room_for_flags(func).then(|| simplify_blocks(&mut scev, &|_| true));
    let Some((simplified, changes)) = simplified.flatten() else {
        return 0;
    };
    let baseline = Baseline::new(func, &structure, &());
    *func = simplified;
    baseline.safeguard(func, &(), &Emitted::default(), None);
    changes.len()
}

/// Simplifies in and around the innermost loops of the function of `scev`. Returns it anew if it changed.
pub(crate) fn simplify_loops(
    scev: &mut Scev,
    estimates: &Estimates,
    remarks: &mut Vec<Remark>,
) -> Option<Function> {
    let (func, loops) = (scev.func(), scev.loops());
    let owners = owners(scev, estimates);
    owners.values().find(|owner| owner.is_some())?;
    let (simplified, changes) = simplify_blocks(scev, &|block| owners[block].is_some())?;
    let mut reported = EntitySet::new();
    for block in changes {
        if let Some(l) = owners[block].filter(|&l| reported.insert(l)) {
            let outcome = Outcome::Applied {
                transforms: [Transform::Simplify].into_iter().collect(),
                block,
                levels: Vec::new(),
            };
            remarks.push(Remark::new(func, loops.header(l), outcome));
        }
    }
    Some(simplified)
}

/// Simplifies `func` with its fast loops, but for the loops whose headers `is_barred`.
pub(crate) fn simplify_output(
    func: &mut Function,
    meter: &Meter,
    is_barred: &dyn Fn(&Function, Block) -> bool,
) {
    for _ in 0..MAX_ROUNDS {
        let structure = Structure::new(func);
        let loops = &structure.loops;
        let mut barred = EntitySet::new();
        for l in loops.loops() {
            let is_inside = loops.parent(l).is_some_and(|p| barred.contains(p));
            if is_inside || is_barred(func, loops.header(l)) {
                barred.insert(l);
            }
        }
        let is_wanted = |block| loops.innermost(block).is_none_or(|l| !barred.contains(l));
        match simplify_blocks(&mut structure.scev(func, meter), &is_wanted) {
            Some((simplified, _)) => *func = simplified,
            None => break,
        }
    }
}

/// The innermost loop that each block is in or around, unless that loop is left alone.
fn owners(scev: &Scev, estimates: &Estimates) -> SecondaryMap<Block, Option<Loop>> {
    let (func, loops, domtree) = (scev.func(), scev.loops(), scev.domtree());
    let above = |block| successors(Some(block), |&b| domtree.idom(b)).take(SURROUNDINGS + 1);
    let is_wanted = |&l: &Loop| {
        loops.children(l).is_empty()
            && estimates.pays_for_more(l)
            && is_light(func, loops.blocks(l), MAX_LOOP_INSTS)
    };
    let mut owners = SecondaryMap::with_capacity(func.dfg.num_blocks());
    for l in loops.loops().filter(is_wanted) {
        let blocks = loops.blocks(l).iter().copied();
        let after = blocks.clone().flat_map(|block| domtree.children(block));
        let is_outside = |&block: &Block| {
            let home = loops.innermost(block);
            home.is_none_or(|m| !loops.children(m).is_empty() && !estimates.is_barred(m))
                && is_light(func, &[block], MAX_BLOCK_INSTS)
        };
        for block in blocks.chain(above(loops.header(l)).chain(after).filter(is_outside)) {
            owners[block] = Some(l);
        }
    }
    owners
}

/// The function as it is being rewritten.
struct Edit<'f> {
    func: Cow<'f, Function>,
    /// The block of each change.
    changes: Vec<Block>,
    guarded: OnceCell<EntitySet<Value>>,
}

impl Edit<'_> {
    fn change(&mut self, block: Block) -> &mut Function {
        self.changes.push(block);
        self.func.to_mut()
    }

    fn feeds_spectre_guard(&self, scev: &Scev, value: Value) -> bool {
        let find = || guard_conditions(scev.func(), scev.cfg());
        self.guarded.get_or_init(find).contains(value)
    }
}

fn simplify_blocks(
    scev: &mut Scev,
    wanted: &dyn Fn(Block) -> bool,
) -> Option<(Function, Vec<Block>)> {
    let (func, domtree) = (scev.func(), scev.domtree());
    let mut edit = Edit {
        func: Cow::Borrowed(func),
        changes: Vec::new(),
        guarded: OnceCell::new(),
    };
    let mut values = Values::new(Trees::find(func, scev.loops(), wanted));
    let mut checks = Checks::default();
    // Only the notes above a wanted block are of any use.
    let mut on_the_way = EntitySet::new();
    for &block in scev
        .loops()
        .all_blocks()
        .iter()
        .filter(|&&block| wanted(block))
    {
        let mut above = successors(Some(block), |&b| domtree.idom(b));
        _ = above.find(|&b| !on_the_way.insert(b));
    }
    let mut pending = vec![(func.layout.entry_block()?, 0, 0)];
    while let Some((block, values_above, checks_above)) = pending.pop() {
        values.truncate(values_above);
        checks.truncate(checks_above);
        let is_wanted = wanted(block);
        values.visit_params(scev, block);
        for inst in func.layout.block_insts(block) {
            let is_wanted = is_wanted && !scev.exprs.meter.is_spent();
            if is_wanted {
                values.visit(scev, &mut edit, block, inst);
            }
            checks.visit(scev, is_wanted.then_some(&mut edit), block, inst);
        }
        pending.extend(
            domtree
                .children(block)
                .filter(|&c| on_the_way.contains(c))
                .map(|c| (c, values.len(), checks.len())),
        );
    }
    let Cow::Owned(mut simplified) = edit.func else {
        return None;
    };
    simplified.dfg.resolve_all_aliases();
    clean(&mut simplified);
    Some((simplified, edit.changes))
}
