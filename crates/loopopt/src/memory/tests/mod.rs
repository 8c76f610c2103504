//! Overlap tests, lanes and jams, against every byte that a small nest touches.

mod generated;
mod pairs;

use super::{Apart, Memory, Proof};
use crate::form::{Affine, Def, Form, Item, Level, Loop, Node};
use crate::guard::Guard;
use crate::guard::testing::{Run, access, counter, input};
use cranelift_codegen::ir::types::I64;

/// The input that is the root's count. Each test numbers its other inputs from 1.
const TRIPS: usize = 0;

/// A proof of nothing but that the root runs at most [`TRIPS`] times.
fn proof(form: &mut Form) -> Proof {
    let mut guard = Guard::new(form);
    let trips = input(form, TRIPS, I64);
    let last = form.exprs.offset(trips, -1);
    guard.require_exit(counter(form, last, -1));
    guard.solve(form, None).unwrap();
    let apart = Apart::default();
    Proof { guard, apart }
}

/// A load or a store. Ids have to rise in the order of the program.
fn touch(form: &mut Form, id: u32, store: bool, addr: Affine, bytes: i64) -> Item {
    let access = access(id, form.node(addr), bytes);
    let result = form.result(access.ty, form.varies(access.addr));
    match store {
        true => Item::Store {
            value: result,
            access,
        },
        false => Item::Load { result, access },
    }
}

fn repeat(level: Level, count: Node, body: Vec<Item>) -> Item {
    Item::Loop(Loop {
        level,
        count,
        width: 1,
        after: None,
        runs: false,
        phis: Vec::new(),
        body,
    })
}

/// The most levels in a test's nest, counting siblings.
const LEVELS: usize = 4;

/// One run of an access.
#[derive(Clone, Copy, Debug, Default)]
struct Event {
    id: u32,
    store: bool,
    addr: u64,
    bytes: u64,
    /// The iteration of each level that is around it.
    iterations: [Option<i128>; LEVELS],
    /// For each depth, the stretch of the body that it is in, and that loop's iteration if the
    /// stretch is a loop. Events happen in this order, and within one place by id.
    place: [(u32, i128); LEVELS],
}

/// Appends the events of `items`, which are at `depth`. `around` says where that is.
fn trace(
    form: &Form,
    run: &Run,
    items: &[Item],
    depth: usize,
    around: Event,
    out: &mut Vec<Event>,
) {
    let iterations = around.iterations.map(|t| t.unwrap_or(0));
    let value = |node| match form.def(node) {
        Def::Affine(a) => run.at(a, &iterations),
        _ => run.node(node),
    };
    let mut stretch = 0;
    for item in items {
        let mut event = around;
        if let Item::Loop(l) = item {
            for t in 0..value(l.count) {
                event.place[depth] = (stretch + 1, t);
                event.iterations[usize::from(l.level.0)] = Some(t);
                trace(form, run, &l.body, depth + 1, event, out);
            }
            stretch += 2;
        } else if let Some(access) = item.access() {
            event.place[depth] = (stretch, 0);
            (event.id, event.store) = (access.id, matches!(item, Item::Store { .. }));
            (event.addr, event.bytes) = (value(access.addr) as u64, access.bytes() as u64);
            out.push(event);
        }
    }
}

/// Each two events of `items` that share a byte, the earlier first.
fn collisions(form: &Form, run: &Run, items: &[Item]) -> Vec<[Event; 2]> {
    let mut events = Vec::new();
    trace(form, run, items, 0, Event::default(), &mut events);
    // Seen from one of them, no address wraps.
    let origin = events.first().map_or(0, |event| event.addr);
    let offset = |i: usize| events[i].addr.wrapping_sub(origin) as i64;
    let mut by_address: Vec<_> = (0..events.len()).map(|i| (offset(i), i)).collect();
    by_address.sort_unstable();
    let mut pairs = Vec::new();
    for (at, &(start, i)) in by_address.iter().enumerate() {
        let later = by_address[at + 1..].iter();
        let inside = later.take_while(|other| other.0.abs_diff(start) < events[i].bytes);
        pairs.extend(inside.map(|&(_, j)| [events[i.min(j)], events[i.max(j)]]));
    }
    pairs
}

/// By how many iterations of `level`, which is at `depth`, the second event follows the first, if
/// one of them stores and they are in one run of that loop.
fn lag([a, b]: &[Event; 2], level: Level, depth: usize) -> Option<i128> {
    let iteration = |event: &Event| event.iterations[usize::from(level.0)];
    let depends = (a.store || b.store) && a.place[..depth] == b.place[..depth];
    Some(iteration(b)? - iteration(a)?).filter(|_| depends)
}

/// Whether `lanes` lanes of the innermost `level` would reverse the two, or make them at once.
fn lanes_reorder(pair: &[Event; 2], level: Level, depth: usize, lanes: u32) -> bool {
    lag(pair, level, depth).is_some_and(|lag| (1..lanes.into()).contains(&lag))
        && pair[1].id <= pair[0].id
}

/// The same for `width` iterations of the outer `level` that share their inner loops.
fn jam_reorders(
    pair: &[Event; 2],
    level: Level,
    depth: usize,
    width: i128,
    in_order: bool,
) -> bool {
    let [a, b] = pair;
    let (first, second) = (&a.place[depth + 1..], &b.place[depth + 1..]);
    lag(pair, level, depth).is_some_and(|lag| (1..width).contains(&lag))
        && (second < first || second == first && !in_order && b.id <= a.id)
}

fn memory(form: &mut Form, nest: &[Item]) -> Memory {
    Memory::new(form, &[], nest)
}
