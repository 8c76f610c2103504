//! Pairs of accesses at the edge of what can be said: they just meet or just miss, or they go round
//! the address space in a few iterations.

use clif_scev::{Dependence, Distance};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{I32, I64};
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
