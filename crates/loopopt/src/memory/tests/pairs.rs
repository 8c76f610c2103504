//! Plain pairs of accesses, for which the guard has to pass exactly where nothing is reordered.

use super::{collisions, jam_reorders, lanes_reorder, memory, proof, repeat, touch};
use crate::Reason;
use crate::form::{Access, Affine, Form, Item, Level};
use crate::guard::testing::{Run, access, affine, count_on, counter, finished, input, input_in};
use crate::memory::{Apart, Memory, known_overlap, may_alias};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{AliasRegion, StackSlot};

/// A store or a load: its pointer among the inputs, its offset, its step and its size.
type Stream = (bool, usize, i64, i64, i64);

fn streams(form: &mut Form, streams: &[Stream]) -> Vec<Item> {
    let item = |(id, &(store, pointer, offset, step, bytes)): (u32, &Stream)| {
        let pointer = input(form, pointer, I64);
        let base = form.exprs.offset(pointer, offset);
        let addr = counter(form, base, step);
        touch(form, id, store, addr, bytes)
    };
    (0..).zip(streams).map(item).collect()
}

#[test]
fn ranges_are_apart_exactly_where_they_share_no_byte() {
    let cases: [&[Stream]; 4] = [
        &[(true, 1, 0, 4, 4), (false, 2, 0, 2, 2)],
        &[(false, 1, 0, -1, 1), (true, 2, 3, 0, 8)],
        &[
            (true, 1, 0, 8, 4),
            (true, 2, 0, -2, 2),
            (false, 1, -4, 8, 4),
        ],
        &[(true, 1, 0, 4, 2), (true, 2, 0, 1, 1), (false, 1, 2, 4, 2)],
    ];
    for case in cases {
        let form = &mut Form::default();
        let mut proof = proof(form);
        let nest = [repeat(Level::ROOT, proof.guard.count, streams(form, case))];
        let memory = memory(form, &nest);
        let (a, b) = (&memory.sites[0], &memory.sites[1]);
        memory.separate(form, &mut proof, a, b).unwrap();
        // The one test covers the whole of both groups.
        for other in &memory.sites[2..] {
            assert!(proof.apart.contains(&other.access, &b.access));
            memory.separate(form, &mut proof, b, other).unwrap();
        }
        assert_eq!(proof.apart.tests, 1);
        let code = finished(form, &proof.guard).unwrap();
        for (first, apart) in (-36..36).flat_map(|d| [(-8i64, d), (i64::MAX - 8, d)]) {
            let inputs = [3, first, first.wrapping_add(apart)];
            let run = Run::new(form, &code, &inputs);
            let mut pairs = collisions(form, &run, &nest).into_iter();
            let meet = pairs.any(|[a, b]| (a.id == 1) != (b.id == 1));
            assert_eq!(run.passed, !meet, "{case:?}, {apart} apart");
        }
    }
}

#[test]
fn a_stream_stops_before_an_element_of_its_row() {
    for (step, bytes, fixed, stream_first) in [(4, 4, 4, true), (1, 1, 8, false), (8, 8, 2, true)] {
        let form = &mut Form::default();
        let mut proof = proof(form);
        let (row, offset) = (input(form, 1, I64), input(form, 2, I64));
        let (stream, place) = (counter(form, row, step), form.exprs.add(row, offset));
        let body = vec![
            touch(form, 0, true, stream, bytes),
            touch(form, 1, false, Affine::invariant(place), fixed),
        ];
        let memory = memory(form, &[repeat(Level::ROOT, proof.guard.count, body)]);
        let [a, b] = [!stream_first, stream_first].map(|i| &memory.sites[usize::from(i)]);
        memory.separate(form, &mut proof, a, b).unwrap();
        assert!(proof.apart.splits);
        let code = finished(form, &proof.guard).unwrap();
        for offset in -20..60 {
            let meets = |t: &i64| step * t < offset + fixed && offset < step * t + bytes;
            let before = (0..6).find(meets).unwrap_or(6);
            let count = count_on(form, &code, proof.guard.count, &[6, -16, offset]);
            assert_eq!(count, (before > 0).then_some(before), "{step}, {offset}");
        }
    }
}

#[test]
fn a_limit_does_not_separate_once_another_loop_is_the_root() {
    let form = &mut Form::default();
    let mut proof = proof(form);
    let (row, offset) = (input(form, 1, I64), input(form, 2, I64));
    let (stream, place) = (counter(form, row, 4), form.exprs.add(row, offset));
    let body = vec![
        touch(form, 0, true, stream, 4),
        touch(form, 1, false, Affine::invariant(place), 4),
    ];
    let nest = [repeat(Level::ROOT, form.int(I64, 5), body)];
    let memory = memory(form, &nest);
    let (a, b) = (&memory.sites[0], &memory.sites[1]);
    memory.separate(form, &mut proof, a, b).unwrap();
    let code = finished(form, &proof.guard).unwrap();
    for offset in -8..28 {
        let inputs = [1, 0, offset];
        let run = Run::new(form, &code, &inputs);
        let mut pairs = collisions(form, &run, &nest).into_iter();
        assert_eq!(run.passed, pairs.all(|[a, b]| a.id == b.id));
    }
}

#[test]
fn lanes_are_allowed_exactly_where_they_reorder_nothing() {
    let cases: [&[Stream]; 6] = [
        &[(false, 1, 0, 4, 4), (true, 2, 0, 4, 4)],
        &[(true, 1, 0, -2, 2), (false, 2, 0, -2, 8)],
        &[(true, 1, 0, 4, 4), (false, 2, 0, 4, 4), (true, 1, 0, 4, 4)],
        &[
            (false, 1, 3, 1, 1),
            (false, 1, -2, 1, 2),
            (true, 2, 0, 1, 1),
        ],
        &[(false, 1, 0, 2, 2), (true, 2, 9, 2, 2), (true, 2, 0, 2, 2)],
        &[
            (false, 1, 0, 2, 2),
            (true, 2, 0, 2, 2),
            (false, 1, -30, 2, 2),
        ],
    ];
    for case in cases {
        let form = &mut Form::default();
        let mut proof = proof(form);
        let nest = [repeat(Level::ROOT, proof.guard.count, streams(form, case))];
        let memory = memory(form, &nest);
        memory
            .allow_lanes(form, &mut proof, Level::ROOT, 4, 0)
            .unwrap();
        let code = finished(form, &proof.guard).unwrap();
        for apart in -44..44 {
            let inputs = [4, -8, apart - 8];
            let run = Run::new(form, &code, &inputs);
            let mut pairs = collisions(form, &run, &nest).into_iter();
            let reorders = pairs.any(|pair| lanes_reorder(&pair, Level::ROOT, 0, 4));
            assert_eq!(run.passed, !reorders, "{case:?}, {apart} apart");
        }
    }
}

#[test]
fn lanes_at_a_constant_distance_need_no_test() {
    for (step, offset) in [0, 4, -4, 8]
        .into_iter()
        .flat_map(|s| (-30..30).map(move |o| (s, o)))
    {
        let form = &mut Form::default();
        let mut proof = proof(form);
        let body = streams(form, &[(false, 1, offset, step, 2), (true, 1, 0, step, 4)]);
        let nest = [repeat(Level::ROOT, form.int(I64, 4), body)];
        let allowed = memory(form, &nest).allow_lanes(form, &mut proof, Level::ROOT, 4, 0);
        let mut pairs = collisions(form, &Run::new(form, &[], &[4, 0]), &nest).into_iter();
        let reorders = pairs.any(|pair| lanes_reorder(&pair, Level::ROOT, 0, 4));
        assert_eq!(allowed.is_ok(), !reorders, "{step}, {offset}");
        assert_eq!(proof.apart.tests, 0);
    }
}

#[test]
fn a_field_waits_only_past_a_load_that_it_never_meets() {
    let form = &mut Form::default();
    let mut proof = proof(form);
    let case = [(true, 1, 0, 4, 2), (false, 2, 0, 4, 4), (true, 1, 2, 4, 2)];
    let nest = [repeat(Level::ROOT, proof.guard.count, streams(form, &case))];
    let memory = memory(form, &nest);
    let [field, load, last] = [0, 1, 2].map(|i| &memory.sites[i].access);
    assert!(!proof.apart.may_pass(field, load));
    memory
        .allow_lanes(form, &mut proof, Level::ROOT, 4, 0)
        .unwrap();
    assert!(proof.apart.may_pass(field, load) && !proof.apart.may_pass(last, load));
    let code = finished(form, &proof.guard).unwrap();
    for apart in -30..30 {
        let inputs = [4, 0, apart];
        let run = Run::new(form, &code, &inputs);
        let mut pairs = collisions(form, &run, &nest).into_iter();
        let meet = pairs.any(|p| p[0].id + p[1].id == 1 || lanes_reorder(&p, Level::ROOT, 0, 4));
        assert_eq!(run.passed, !meet, "{apart} apart");
    }
}

#[test]
fn lanes_of_one_address_need_a_stride_that_clears_it() {
    let form = &mut Form::default();
    let mut proof = proof(form);
    let (pointer, stride) = (input(form, 1, I64), input(form, 2, I64));
    let addr = affine(form, pointer, &[stride]);
    let body = vec![
        touch(form, 0, false, addr.clone(), 8),
        touch(form, 1, true, addr, 2),
    ];
    let memory = memory(form, &[repeat(Level::ROOT, proof.guard.count, body)]);
    memory
        .allow_lanes(form, &mut proof, Level::ROOT, 4, 0)
        .unwrap();
    let code = finished(form, &proof.guard).unwrap();
    for stride in -7..12 {
        assert_eq!(Run::new(form, &code, &[4, 0, stride]).passed, stride >= 8);
    }
}

/// The two accesses of a matrix with rows of a given length, for the jam of the outer loop.
#[derive(Clone, Copy, Debug)]
enum Walk {
    /// `a[i][j] = a[i][j]`
    Rows,
    /// `a[i][j] = a[i][j + 1]`
    Neighbours,
    /// `a[j][i] = a[j - 1][i]`
    Columns,
    /// `a[j] = a[j]`
    OneRow,
}

#[test]
fn jams_are_allowed_where_rows_do_not_overlap() {
    for walk in [Walk::Rows, Walk::Neighbours, Walk::Columns, Walk::OneRow] {
        let form = &mut Form::default();
        let mut proof = proof(form);
        let (pointer, row) = (input(form, 1, I64), input(form, 2, I64));
        let [zero, four] = [0, 4].map(|c| form.exprs.constant(I64, c));
        let (strides, skew, shortest) = match walk {
            Walk::Rows => ([row, four], zero, 12),
            Walk::Neighbours => ([row, four], four, 16),
            Walk::Columns => ([four, row], form.exprs.neg(row), 16),
            Walk::OneRow => ([zero, four], zero, 0),
        };
        let source = form.exprs.add(pointer, skew);
        let [from, to] = [source, pointer].map(|base| affine(form, base, &strides));
        let body = vec![touch(form, 0, false, from, 4), touch(form, 1, true, to, 4)];
        let columns = input_in(form, 3, I64, 0, 9);
        let inner = repeat(Level(1), form.invariant(columns), body);
        let nest = [repeat(Level::ROOT, proof.guard.count, vec![inner])];
        let (memory, width) = (memory(form, &nest), Affine::invariant(four));
        let in_lanes = memory.allow_jam(form, &mut proof.clone(), Level::ROOT, &width, false);
        assert_eq!(in_lanes.is_err(), matches!(walk, Walk::OneRow));
        (memory.allow_jam(form, &mut proof, Level::ROOT, &width, true)).unwrap();
        let code = finished(form, &proof.guard).unwrap();
        for row in 0..20 {
            let inputs = [4, 0, row, 3];
            let run = Run::new(form, &code, &inputs);
            assert_eq!(run.passed, row >= shortest, "{walk:?}, {row}");
            let mut pairs = collisions(form, &run, &nest).into_iter();
            assert!(!run.passed || !pairs.any(|p| jam_reorders(&p, Level::ROOT, 0, 4, true)));
        }
    }
}

#[test]
fn only_two_neighbouring_stores_may_overlap_in_outer_lanes() {
    // Whether each is a store, and whether the inner loop comes before the second.
    for (stores, is_split) in (0..8).map(|i| ([i & 1 > 0, i & 2 > 0], i & 4 > 0)) {
        let form = &mut Form::default();
        let mut proof = proof(form);
        let mut body = streams(form, &[(stores[0], 1, 0, 4, 4), (stores[1], 1, 0, 64, 4)]);
        let inner = repeat(Level(1), form.int(I64, 2), Vec::new());
        body.insert(if is_split { 1 } else { 2 }, inner);
        let memory = memory(form, &[repeat(Level::ROOT, proof.guard.count, body)]);
        let width = Affine::invariant(form.exprs.constant(I64, 4));
        let jammed = memory.allow_jam(form, &mut proof.clone(), Level::ROOT, &width, true);
        let only_loads = stores == [false; 2];
        assert_eq!(jammed.is_ok(), only_loads || !is_split);
        let in_lanes = memory.allow_jam(form, &mut proof, Level::ROOT, &width, false);
        let is_serial = stores == [true; 2] && !is_split;
        assert_eq!(in_lanes.is_ok(), only_loads || is_serial);
        assert_eq!(
            proof.apart.serial,
            if is_serial { &[0, 1][..] } else { &[] }
        );
    }
}

#[test]
fn fixed_places_overlap_exactly_where_they_share_a_byte() {
    for offset in -10..10 {
        let form = &mut Form::default();
        let mut proof = proof(form);
        let body = streams(form, &[(false, 1, 0, 0, 4), (true, 1, offset, 0, 8)]);
        let hoisted = [(form.result(I64, 0), *body[0].access().unwrap())];
        let nest = [repeat(Level::ROOT, proof.guard.count, body[1..].to_vec())];
        let memory = Memory::new(form, &hoisted, &nest);
        let (a, b) = (&memory.sites[0], &memory.sites[1]);
        let meet = (0..8).any(|byte| (0..4).contains(&(offset + byte)));
        assert_eq!(known_overlap(form, &a.access, &b.access), Some(meet));
        assert_eq!(memory.separate(form, &mut proof, a, b).is_err(), meet);
    }
}

#[test]
fn an_address_that_is_not_affine_may_be_anywhere() {
    let form = &mut Form::default();
    let mut proof = proof(form);
    let mut body = streams(form, &[(true, 1, 0, 4, 4)]);
    let (result, addr) = (form.result(I64, 1), form.result(I64, 1));
    let access = access(1, addr, 8);
    body.push(Item::Load { result, access });
    let memory = memory(form, &[repeat(Level::ROOT, proof.guard.count, body)]);
    let (a, b) = (&memory.sites[0], &memory.sites[1]);
    let (conflict, width) = (Err(a.conflict(b)), memory.count(Level::ROOT).unwrap());
    assert_eq!(known_overlap(form, &a.access, &b.access), None);
    assert_eq!(memory.separate(form, &mut proof, a, b), conflict);
    assert_eq!(
        memory.allow_lanes(form, &mut proof, Level::ROOT, 2, 0),
        conflict
    );
    assert_eq!(
        memory.allow_jam(form, &mut proof, Level::ROOT, width, false),
        conflict
    );
    assert!(a.is_dense(form, Level::ROOT) && a.is_dense(form, Level(1)));
    assert!(!b.is_dense(form, Level::ROOT));
}

#[test]
fn the_number_of_tests_is_bounded() {
    for (loads, outcome) in [(8, Ok(())), (100, Err(Reason::TooLarge))] {
        let form = &mut Form::default();
        let mut proof = proof(form);
        let case: Vec<_> = (1..=loads + 1).map(|i| (i == 1, i, 0, 4, 4)).collect();
        let nest = [repeat(Level::ROOT, proof.guard.count, streams(form, &case))];
        let allowed = memory(form, &nest).allow_lanes(form, &mut proof, Level::ROOT, 4, 0);
        assert_eq!(allowed, outcome);
    }
}

#[test]
fn only_regions_and_whole_slots_rule_out_an_alias() {
    let form = &mut Form::default();
    let addr = input(form, 0, I64);
    let anywhere = access(0, form.invariant(addr), 4);
    let [in_first, in_second] = [0, 1].map(|slot| Access {
        slot: Some(StackSlot::from_u32(slot)),
        ..anywhere
    });
    for (other, aliases) in [(in_first, false), (in_second, true), (anywhere, true)] {
        assert_eq!(may_alias(&other, &in_second), aliases, "{other:?}");
    }
    let in_region = |region: Option<u32>| Access {
        flags: in_second
            .flags
            .with_alias_region(region.map(AliasRegion::from_u32)),
        ..in_second
    };
    for (region, aliases) in [(None, true), (Some(0), true), (Some(1), false)] {
        let (a, b) = (in_region(Some(0)), in_region(region));
        assert_eq!(may_alias(&a, &b), aliases);
        assert_eq!(Apart::default().may_pass(&a, &b), !aliases);
    }
}

#[test]
fn the_end_of_an_arm_parts_two_stores() {
    let form = &mut Form::default();
    let mut proof = proof(form);
    let stores = streams(form, &[(true, 1, 0, 4, 4), (true, 1, 0, 64, 4)]);
    // Each copy runs the rest of the arm before any goes on after it.
    let inner = repeat(Level(1), form.int(I64, 2), Vec::new());
    let cond = input(form, 2, I64);
    let branch = Item::If {
        cond: form.invariant(cond),
        arms: [Vec::new(), vec![inner, stores[0].clone()]],
        merges: Vec::new(),
        site: None,
    };
    let body = vec![branch, stores[1].clone()];
    let memory = memory(form, &[repeat(Level::ROOT, proof.guard.count, body)]);
    let width = Affine::invariant(form.exprs.constant(I64, 4));
    for in_order in [false, true] {
        let allowed = memory.allow_jam(form, &mut proof, Level::ROOT, &width, in_order);
        assert_eq!(allowed, Err(memory.sites[0].conflict(&memory.sites[1])));
    }
}

#[test]
fn copies_share_a_place_only_if_each_inner_loop_moves_it() {
    for strides in [[0, 0, 0], [0, 4, 0], [0, 0, 4], [0, 64, 4], [0, 4, 64]] {
        let form = &mut Form::default();
        let mut proof = proof(form);
        let (pointer, steps) = (
            input(form, 1, I64),
            strides.map(|c| form.exprs.constant(I64, c)),
        );
        let (addr, two) = (affine(form, pointer, &steps), form.int(I64, 2));
        let store = touch(form, 0, true, addr, 4);
        let nest = (0..3).rev().fold(vec![store], |body, level| {
            vec![repeat(Level(level), two, body)]
        });
        let (memory, width) = (memory(form, &nest), form.affine(two).unwrap());
        let allowed = memory.allow_jam(form, &mut proof, Level::ROOT, &width, true);
        let mut pairs = collisions(form, &Run::new(form, &[], &[2, 0]), &nest).into_iter();
        let reorders = pairs.any(|pair| jam_reorders(&pair, Level::ROOT, 0, 2, true));
        assert_eq!(allowed.is_ok(), !reorders, "{strides:?}");
    }
}

#[test]
fn ranges_that_move_with_an_unseen_loop_are_not_tested() {
    let form = &mut Form::default();
    let mut proof = proof(form);
    let body = streams(form, &[(true, 1, 0, 4, 4), (false, 2, 0, 8, 4)]);
    let inner = [repeat(Level(1), form.int(I64, 2), body)];
    let memory = memory(form, &inner);
    let (a, b) = (&memory.sites[0], &memory.sites[1]);
    assert_eq!(memory.separate(form, &mut proof, a, b), Err(a.conflict(b)));
}
