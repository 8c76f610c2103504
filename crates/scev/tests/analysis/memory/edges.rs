//! Pairs of accesses at the edge of what can be said: they just meet or just miss, or they go round
//! the address space in a few iterations.

use clif_scev::{Assuming, Dependence, Distance, Independence, Origin, Unknown};
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{AliasRegion, MemFlagsData, StackSlot, Type};
use fastrand::Rng;

use super::{Item, K, M, N, Nest, START, Sum, Tally, check_nest, collisions, times};
use crate::support::{analyze, first_loop, parse};

/// The counters of the outer loop and of the inner one.
const I: usize = K + 1;
const J: usize = K + 2;

fn constant(c: i64) -> Sum {
    vec![(c, vec![])]
}

fn store(id: usize, pointer: usize, index: Sum, bytes: i64) -> Item {
    Item::Access {
        id,
        pointer,
        index,
        offset: 0,
        bytes,
        store: true,
    }
}

fn repeat(count: Sum, body: Vec<Item>) -> Item {
    Item::Loop {
        count,
        tests_first: true,
        body,
    }
}

fn nest(address: Type, root: Item) -> Nest {
    Nest {
        address,
        index: address,
        signed: false,
        root,
    }
}

/// The dependence of the second access of `nest` on the first.
fn dependence(nest: &Nest) -> Option<Vec<(Option<i64>, [bool; 3])>> {
    analyze(&parse(&nest.clif()), |scev| {
        let accesses = scev.accesses(first_loop(scev));
        let answer = scev.dependence(&accesses[0], &accesses[1]).unwrap();
        let Dependence::Distances(levels) = answer.value else {
            return None;
        };
        let describe = |&(_, distance): &(_, Distance)| match distance {
            Distance::Exactly(e) => {
                let d = scev.exprs.as_const(e).unwrap();
                (Some(d), [d > 0, d == 0, d < 0])
            }
            Distance::Direction {
                less,
                equal,
                greater,
            } => (None, [less, equal, greater]),
        };
        Some(levels.iter().map(describe).collect())
    })
}

/// The same by brute force, for a nest of `depth` loops.
fn observed(
    nest: &Nest,
    depth: usize,
    mut args: Vec<i64>,
) -> Option<Vec<(Option<i64>, [bool; 3])>> {
    let mut events = Vec::new();
    nest.run(&nest.root, &mut args, &mut events);
    let met = collisions(nest.address, &events).remove(&(0, 1))?;
    let describe = |k: usize| {
        let distances = met.iter().map(|[i, j]| j[k] - i[k]);
        let (least, most) = (distances.clone().min(), distances.clone().max());
        let signs = [1, 0, -1].map(|sign| distances.clone().any(|d| d.signum() == sign));
        (least.filter(|_| least == most), signs)
    };
    Some((0..depth).map(describe).collect())
}

#[test]
fn a_constant_distance_in_one_loop_is_exact() {
    for (stride, bytes) in [
        (4, [4, 4]),
        (-3, [1, 2]),
        (6, [4, 1]),
        (1, [2, 4]),
        (0, [2, 2]),
    ] {
        for distance in -20..=20 {
            let index = |offset| vec![(stride, vec![I]), (offset, vec![])];
            let body = vec![
                store(0, 0, index(0), bytes[0]),
                store(1, 0, index(distance), bytes[1]),
            ];
            let nest = nest(I64, repeat(constant(4), body));
            let expected = observed(&nest, 1, vec![0; I]);
            assert_eq!(dependence(&nest), expected, "{stride}, {distance}");
        }
    }
}

#[test]
fn a_stencil_has_exact_distances_in_rows_of_any_length() {
    for row in [
        constant(64),
        vec![(1, vec![N])],
        vec![(2, vec![N]), (2, vec![])],
    ] {
        for (down, right) in (0..9).map(|i| (i / 3 - 1, i % 3 - 1)) {
            let index = |down, right| {
                let rows = [times(&row, 1, Some(I)), times(&row, down, None)].concat();
                times(
                    &[rows, vec![(1, vec![J]), (right, vec![])]].concat(),
                    4,
                    None,
                )
            };
            let body = vec![
                store(0, 0, index(0, 0), 4),
                store(1, 0, index(down, right), 4),
            ];
            let inner = repeat(vec![(1, vec![M])], body);
            let nest = nest(I64, repeat(constant(3), vec![inner]));
            let expected = observed(&nest, 2, vec![0, 0, 0, 8, 4, 0]);
            assert_eq!(dependence(&nest), expected, "{row:?}, {down}, {right}");
        }
    }
}

/// Two accesses in one or two loops, whose strides and offsets are small multiples of `unit`, of
/// `K` or of a byte.
fn pair(rng: &mut Rng, address: Type, unit: i64) -> Nest {
    let amount = |rng: &mut Rng| {
        let factor = rng.choice([1, 1, 1, -1, 2, -2, 3, 4]).unwrap();
        match rng.u32(..8) {
            0 | 1 => vec![(factor, vec![K])],
            2 => constant(factor),
            _ => constant(factor * unit),
        }
    };
    let depth = rng.choice([1, 1, 2]).unwrap();
    let strides = [amount(rng), amount(rng)];
    let mut access = |id| {
        let mut index = Sum::new();
        for (stride, counter) in strides.iter().zip([I, J]).take(depth) {
            match rng.u32(..8) {
                0 => index.extend(times(&amount(rng), 1, Some(counter))),
                _ => index.extend(times(stride, 1, Some(counter))),
            }
        }
        let mut pointer = 0;
        match rng.u32(..6 * id as u32 + 1) {
            1 => pointer = 1,
            2 => index.extend(times(&strides[0], 1, Some(START))),
            3 => index.extend(times(&strides[0], rng.choice([1, -1]).unwrap(), Some(N))),
            4.. => index.extend(times(&amount(rng), rng.i64(-8..=8), None)),
            _ => {}
        }
        index.push((rng.i64(-3..=3) * i64::from(rng.u32(..3) == 0), vec![]));
        store(id, pointer, index, 1 << rng.u32(..3))
    };
    let mut body = vec![access(0), access(1)];
    for count in [N, M].into_iter().take(depth).rev() {
        let count = match rng.u32(..4) {
            0 => constant(rng.i64(1..=9)),
            _ => vec![(1, vec![count])],
        };
        body = vec![repeat(count, body)];
    }
    nest(address, body.remove(0))
}

#[test]
fn answers_hold_where_addresses_go_round() {
    let mut tally = Tally::new();
    for seed in 0..700 {
        let rng = &mut Rng::with_seed(seed);
        let address = rng.choice([I32, I32, I64]).unwrap();
        // The address space holds 16 or 32 of the large units.
        let large = 1i64 << (address.bits() - rng.u32(4..=5));
        let unit = rng.choice([large, large, 1, 4]).unwrap();
        let nest = pair(rng, address, unit);
        let inputs = (0..8).map(|_| {
            let mut multiple = || {
                rng.i64(-17..=17)
                    .wrapping_mul(rng.choice([unit, large]).unwrap())
            };
            let (second, k) = (multiple(), multiple() / 4);
            let far = rng.choice([0, 0, 0, large << 2, large << 3]).unwrap();
            let start = rng.i64(-17..=17).wrapping_add(far);
            let trips = rng.choice([1, 2, 3, 4, 5, 8, 9, 16, 17]).unwrap();
            vec![0, second, start, trips, rng.i64(1..=4), k]
        });
        check_nest(seed, &nest, inputs, &mut tally);
    }
    for kind in [
        "bounds",
        "GCD",
        "constant distance",
        "symbolic distance",
        "direction",
    ] {
        assert!(tally[kind] >= 50, "{tally:#?}");
    }
}

/// The answer for the last two accesses of the first loop in `text`.
fn answer(text: &str) -> Result<Assuming<Dependence>, Unknown> {
    analyze(&parse(text), |scev| {
        let accesses = scev.accesses(first_loop(scev));
        let [.., a, b] = &accesses[..] else {
            panic!("{text} has no two accesses");
        };
        scev.dependence(a, b)
    })
}

/// Why the stores at `first` and `second` in a loop of `N` iterations are independent.
fn independence(address: Type, first: Sum, second: Sum) -> Option<(Independence, usize)> {
    let body = vec![store(0, 0, first, 2), store(1, 0, second, 2)];
    let answer = answer(&nest(address, repeat(vec![(1, vec![N])], body)).clif()).ok()?;
    match answer.value {
        Dependence::None(reason) => Some((reason, answer.assumptions.len())),
        Dependence::Distances(_) => None,
    }
}

#[test]
fn each_test_finds_its_independence() {
    for address in [I32, I64] {
        let at = |stride, offset| vec![(stride, vec![I]), (offset, vec![])];
        let reason = |a, b| independence(address, a, b).map(|found| found.0);
        // Fields of a record whose size is a power of two stay apart through any wrap.
        let fields = independence(address, at(4, 0), at(4, 2));
        assert_eq!(fields, Some((Independence::Gcd, 0)));
        assert_eq!(reason(at(6, 0), at(12, 3)), Some(Independence::Gcd));
        assert_eq!(reason(at(6, 0), at(12, 5)), None);
        assert_eq!(reason(at(-3, 0), at(3, 6)), Some(Independence::Bounds));
        let second_half = vec![(2, vec![I]), (2, vec![N])];
        assert_eq!(reason(at(2, 0), second_half), Some(Independence::Bounds));
    }
}

#[test]
fn the_second_half_of_an_array_may_wrap_into_the_first() {
    // With three iterations, the last store starts at or just before the end of the address space.
    for stride in [u32::MAX / 5 - 1, u32::MAX / 5].map(i64::from) {
        for bytes in [[1, 1], [1, 2], [2, 8], [8, 4]] {
            let first = vec![(stride, vec![I])];
            let second = vec![(stride, vec![I]), (stride, vec![N])];
            let body = vec![store(0, 0, first, bytes[0]), store(1, 0, second, bytes[1])];
            let nest = nest(I32, repeat(vec![(1, vec![N])], body));
            let inputs = (1..5).map(|trips| vec![0, 0, 0, trips, 0, 0]);
            let mut tally = Tally::new();
            check_nest(0, &nest, inputs, &mut tally);
            assert!(tally["bounds"] > 0);
        }
    }
}

#[test]
fn neighbours_under_an_extension_are_a_constant_apart() {
    for signed in [false, true] {
        let index = |offset| vec![(4, vec![I]), (1, vec![START]), (offset, vec![])];
        let body = vec![store(0, 0, index(0), 4), store(1, 0, index(8), 4)];
        let nest = Nest {
            address: I64,
            index: I32,
            signed,
            root: repeat(constant(4), body),
        };
        assert_eq!(dependence(&nest), observed(&nest, 1, vec![0; I]));
        let mut tally = Tally::new();
        check_nest(0, &nest, [vec![0; I]].into_iter(), &mut tally);
        assert!(tally["constant distance"] > 0);
    }
}

/// A loop that runs `body` for each `v3` from 0 while `v3 + 1 cc v1`.
fn counting(cc: &str, body: &str) -> String {
    format!(
        "function %f(i64, i64) {{
            ss0 = explicit_slot 64
        block0(v0: i64, v1: i64):
            v2 = iconst.i64 0
            jump block1(v2)
        block1(v3: i64):
            v4 = iconst.i8 0
            {body}
            v5 = iconst.i64 1
            v6 = iadd v3, v5
            v7 = icmp {cc} v6, v1
            brif v7, block1(v6), block2
        block2:
            return
        }}"
    )
}

#[test]
fn offsets_from_different_things_are_not_compared() {
    let others = [
        "v10 = stack_addr.i64 ss0 \n v11 = iadd v10, v3",
        "v10 = load.i64 readonly v0 \n v11 = iadd v10, v3",
        "v11 = ireduce.i32 v3",
    ];
    for other in others {
        let body = format!("{other} \n store v4, v3 \n store v4, v11");
        let answer = answer(&counting("ult", &body));
        assert_eq!(answer, Err(Unknown::UnrelatedBases), "{other}");
    }
}

#[test]
fn a_fixed_place_is_met_from_any_iteration_of_an_open_count() {
    // The count assumes that the bound is not the greatest integer.
    let body = "v10 = iadd v0, v3 \n store v4, v0+5 \n store v4, v10";
    let answer = answer(&counting("ule", body)).unwrap().value;
    let any = Distance::Direction {
        less: true,
        equal: true,
        greater: true,
    };
    assert!(matches!(&answer, Dependence::Distances(levels) if levels[0].1 == any));
}

#[test]
fn origins_are_independent_only_if_both_are_named_and_differ() {
    let names = [None, Some(0), Some(1)];
    for (a, b) in names.into_iter().flat_map(|a| names.map(|b| (a, b))) {
        let origin = |region: Option<u32>, slot: Option<u32>| Origin {
            flags: MemFlagsData::new().with_alias_region(region.map(AliasRegion::from_u32)),
            slot: slot.map(StackSlot::from_u32),
        };
        let differ = a.is_some() && b.is_some() && a != b;
        let regions = origin(a, None).independence(origin(b, None));
        assert_eq!(regions, differ.then_some(Independence::Regions));
        let slots = origin(None, a).independence(origin(None, b));
        assert_eq!(slots, differ.then_some(Independence::Slots));
    }
}
