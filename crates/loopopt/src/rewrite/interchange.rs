//! Moves the loop that walks along rows to the inside of a nest that stores down columns.
//!
//! ```text
//! for j { for i { c[i][j] += a[i][j] } }    =>    for i { for j { c[i][j] += a[i][j] } }
//! ```
//!
//! The loops have to be rectangular and carry nothing. Loads between them sink with their loop.

use super::nest::{Nest, Step};
use super::walk::Walk;
use crate::Transform;
use crate::form::{Form, Item, Loop, Renumbering};
use crate::memory::{Memory, Proof};

pub(super) fn run(walk: &mut Walk) -> Step<bool> {
    if !walk.nest.is_nest() {
        return Ok(false);
    }
    let Nest {
        form, body, proof, ..
    } = &mut *walk.nest;
    let memory = Memory::new(form, &[], body);
    let renumbering = interchange(form, body, &memory, proof);
    super::renumber(walk, Transform::Interchange, renumbering)
}

/// Interchanges the nests in `items`. Their nodes still name the old levels.
fn interchange(
    form: &mut Form,
    items: &mut [Item],
    memory: &Memory,
    proof: &mut Proof,
) -> Renumbering {
    let mut renumbering = Renumbering::new();
    for item in items {
        let sunk = if let Item::Loop(l) = item {
            sink(form, l, memory, proof)
        } else {
            None
        };
        match sunk {
            Some(renumbered) => renumbering.extend(renumbered),
            None => item
                .children_mut()
                .iter_mut()
                .for_each(|child| renumbering.extend(interchange(form, child, memory, proof))),
        }
    }
    renumbering
}

/// `l` and the loops inside it, if each holds nothing but loads and then the next.
fn chain(mut l: &Loop) -> Option<Vec<&Loop>> {
    let mut loops = vec![l];
    while l.body.iter().any(Item::has_loop) {
        let (Item::Loop(inner), before) = l.body.split_last()? else {
            return None;
        };
        before
            .iter()
            .all(|item| matches!(item, Item::Load { .. }))
            .then_some(())?;
        loops.push(inner);
        l = inner;
    }
    Some(loops)
}

/// Makes `l` the innermost loop of its nest, if that is legal and makes accesses dense.
fn sink(form: &mut Form, l: &mut Loop, memory: &Memory, proof: &mut Proof) -> Option<Renumbering> {
    let loops = chain(l)?;
    let innermost = loops[loops.len() - 1];
    let regular = loops
        .iter()
        .all(|l| l.phis.is_empty() && l.runs && form.varies(l.count) == 0);
    let jumps = |level| {
        memory
            .inside(l.level)
            .filter(|site| !site.is_dense(form, level))
            .count()
    };
    let stores_jump = |level| {
        memory
            .inside(l.level)
            .any(|site| site.store && !site.is_dense(form, level))
    };
    let better = stores_jump(innermost.level)
        && !stores_jump(l.level)
        && jumps(l.level) < jumps(innermost.level);
    (regular && better && !l.body.iter().any(|item| item.any(&Item::is_barrier))).then_some(())?;
    let mut trial = proof.clone();
    for between in memory
        .inside(l.level)
        .filter(|site| site.path.last() != Some(&innermost.level))
    {
        memory
            .inside(l.level)
            .try_for_each(|other| memory.separate(form, &mut trial, between, other))
            .ok()?;
    }
    let count = memory.count(l.level)?.clone();
    memory
        .allow_jam(form, &mut trial, l.level, &count, true)
        .ok()?;
    *proof = trial;
    let loads = loops[..loops.len() - 1]
        .iter()
        .flat_map(|l| &l.body[..l.body.len() - 1]);
    let mut body: Vec<Item> = loads.chain(&innermost.body).cloned().collect();
    let moved: Vec<&Loop> = loops[1..].iter().copied().chain([loops[0]]).collect();
    let renumbering = moved
        .iter()
        .zip(&loops)
        .map(|(moved, place)| (moved.level, Some(place.level)))
        .collect();
    for (moved, place) in moved.iter().zip(&loops).rev() {
        body = vec![Item::Loop(Loop {
            level: place.level,
            phis: Vec::new(),
            body,
            ..**moved
        })];
    }
    if let Some(Item::Loop(outermost)) = body.pop() {
        *l = outermost;
    }
    Some(renumbering)
}
