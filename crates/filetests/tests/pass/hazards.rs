//! Mistakes that other compilers' loop transforms have made, each swept over its whole kind.
//!
//! Results, trap codes, the traps' source locations and memory are compared with stock Cranelift's.

use crate::support::{MEMORY, Sweep, agree};
use clif_loopopt::Transform;
use cranelift_codegen::ir::condcodes::IntCC;

/// Every pair of a value of `a` and a value of `b`.
fn pairs(a: impl IntoIterator<Item = i64>, b: &[i64]) -> Vec<Vec<i64>> {
    let row = |a| b.iter().map(move |&b| vec![a, b]);
    a.into_iter().flat_map(row).collect()
}

/// Counts on both sides of the shortest fast loop, of a vector and of an unrolled pass.
const COUNTS: [i64; 9] = [1, 6, 8, 9, 17, 32, 47, 70, 300];

/// Ends a body by mixing the `i64` in `v29` into the result, in a way that has no closed form.
const MIX: &str = "v28 = rotl v11, v4
                   v30 = bxor v28, v29";

/// `for v10 in 0..v2`, tested at the bottom, where `v0` is the memory and `v1` an `i64`.
/// The body makes `v30` from `v11`, its value in the iteration before. The last one is returned.
fn counted(body: &str, inputs: Vec<Vec<i64>>) -> Sweep {
    let text = format!(
        "function %f(i64, i64, i64) -> i64 {{
         block0(v0: i64, v1: i64, v2: i64):
             v3 = iconst.i64 0
             v4 = iconst.i64 1
             jump block1(v3, v3)
         block1(v10: i64, v11: i64):
             {body}
             v31 = iadd v10, v4
             v32 = icmp ult v31, v2
             brif v32, block1(v31, v30), block2
         block2:
             return v30
         }}"
    );
    Sweep {
        text,
        inputs,
        memory: MEMORY,
    }
}

/// Defines `v{name}` as `v0 + start + stride * v10`.
fn address(name: u32, start: &str, stride: i64) -> String {
    format!(
        "v{name}0 = iconst.i64 {stride}
         v{name}1 = imul v10, v{name}0
         v{name}2 = iadd v0, {start}
         v{name} = iadd v{name}2, v{name}1"
    )
}

/// Defines the `i64` `v29` from `value`, which has `bits` bits.
fn widened(extend: &str, bits: i64, value: &str) -> String {
    match bits {
        64 => format!("v29 = bor {value}, {value}"),
        _ => format!("v29 = {extend}.i64 {value}"),
    }
}

/// The values around each place where `bits` bits wrap, signed or unsigned.
fn edges(bits: i64) -> Vec<i64> {
    let near = [-100, -41, -9, -2, -1, 0, 1, 3, 40, 100];
    let around = |edge: i64| near.map(|by| edge.wrapping_add(by));
    [0, 1 << (bits - 1)].into_iter().flat_map(around).collect()
}

#[test]
fn an_extended_product_wraps_where_the_narrow_one_does() {
    let mut sweeps = Vec::new();
    for bits in [8, 16, 32] {
        for extend in ["uextend", "sextend"] {
            // The last wraps all the way round, and ends above its start.
            for factor in [1, 3, 60, -4, (1 << (bits - 6)) + 1] {
                let body = format!(
                    "v12 = ireduce.i{bits} v10
                     v13 = ireduce.i{bits} v1
                     v14 = iconst.i{bits} {factor}
                     v15 = imul v12, v14
                     v16 = iadd v15, v13
                     v29 = {extend}.i64 v16
                     {MIX}"
                );
                sweeps.push(counted(&body, pairs(edges(bits), &COUNTS)));
            }
        }
    }
    agree(&sweeps, Transform::FastLoop);
}

#[test]
fn the_remainder_of_a_product_that_wraps_is_not_zero() {
    let mut sweeps = Vec::new();
    for bits in [8, 16, 32] {
        for divide in ["urem", "udiv", "srem", "sdiv"] {
            for factor in [1, 3, 12] {
                let body = format!(
                    "v12 = ireduce.i{bits} v10
                     v13 = ireduce.i{bits} v1
                     v14 = iconst.i{bits} {factor}
                     v15 = imul v12, v14
                     v16 = iconst.i{bits} {}
                     v17 = iadd v15, v16
                     v18 = {divide} v17, v13
                     v29 = uextend.i64 v18
                     {MIX}",
                    (1i64 << (bits - 1)) - 98
                );
                let divisors = edges(bits).into_iter().chain([2, 4, 6, 7, 12]);
                sweeps.push(counted(&body, pairs(divisors, &COUNTS)));
            }
        }
    }
    agree(&sweeps, Transform::Divide);
}

#[test]
fn shift_amounts_are_masked_one_at_a_time() {
    let mut sweeps = Vec::new();
    for bits in [8, 16, 32, 64] {
        for shift in ["ishl", "ushr", "sshr", "rotl"] {
            let body = format!(
                "{}
                 v12 = load.i{bits} notrap v50
                 v13 = iconst.i32 20
                 v14 = {shift} v12, v13
                 v15 = {shift} v14, v13
                 v16 = {shift} v12, v1
                 v17 = bxor v15, v16
                 store notrap v17, v50
                 v30 = iadd v11, v4",
                address(50, "v3", bits / 8)
            );
            sweeps.push(counted(&body, pairs(-1..=66, &[47])));
        }
    }
    agree(&sweeps, Transform::Vectorize);
}

/// Whether `i = start; while i cc limit: i += step` ends within a few hundred iterations.
fn ends(bits: i64, cc: IntCC, start: i64, step: i64, limit: i64) -> bool {
    use IntCC::*;
    let is_signed = cc != cc.unsigned();
    let key = |x: i64| (x << (64 - bits)) ^ if is_signed { 0 } else { i64::MIN };
    (0..600).any(|k| {
        let order = key(start.wrapping_add(step.wrapping_mul(k))).cmp(&key(limit));
        !match cc.unsigned() {
            Equal => order.is_eq(),
            NotEqual => order.is_ne(),
            UnsignedLessThan => order.is_lt(),
            UnsignedLessThanOrEqual => order.is_le(),
            UnsignedGreaterThan => order.is_gt(),
            _ => order.is_ge(),
        }
    })
}

#[test]
fn steps_and_limits_at_the_ends_of_the_type() {
    steps_and_limits(3);
}

#[test]
#[ignore = "a whole sweep"]
fn steps_and_limits_on_the_whole_sweep() {
    steps_and_limits(1);
}

/// Tries one pair of a start and a limit in `stride`.
fn steps_and_limits(stride: usize) {
    let mut sweeps = Vec::new();
    for bits in [8, 32, 64] {
        for &cc in IntCC::all() {
            // `None` is a step that is known only at run time.
            for constant in [Some(1), Some(-1), Some(50), Some(-128), None] {
                let step = constant.map_or("bor v3, v3".into(), |c| format!("iconst.i{bits} {c}"));
                let text = format!(
                    "function %f(i64, i{bits}, i{bits}, i{bits}) -> i64, i{bits} {{
                     block0(v0: i64, v1: i{bits}, v2: i{bits}, v3: i{bits}):
                         v4 = iconst.i64 1
                         v5 = {step}
                         jump block1(v1, v4)
                     block1(v10: i{bits}, v11: i64):
                         v12 = icmp {cc} v10, v2
                         brif v12, block2, block3
                     block2:
                         {}
                         v28 = iadd v0, v11
                         istore8 notrap v29, v28
                         v30 = iadd v11, v4
                         v31 = iadd v10, v5
                         jump block1(v31, v30)
                     block3:
                         return v11, v10
                     }}",
                    widened("uextend", bits, "v10")
                );
                let mut inputs = Vec::new();
                for step in constant.map_or(vec![0, 1, 3, -3, -120], |c| vec![c]) {
                    let ranges = pairs(edges(bits), &edges(bits)).into_iter().step_by(stride);
                    let finite = ranges.filter(|it| ends(bits, cc, it[0], step, it[1]));
                    inputs.extend(finite.map(|it| vec![it[0], it[1], step]));
                }
                sweeps.push(Sweep {
                    text,
                    inputs,
                    memory: 1024,
                });
            }
        }
    }
    agree(&sweeps, Transform::Unroll);
}

#[test]
fn a_division_stays_behind_the_test_that_protects_it() {
    let sweeps = ["udiv", "sdiv", "urem", "srem"].map(|divide| {
        let body = format!(
            "v12 = isub v1, v10
             v13 = icmp sgt v12, v3
             brif v13, block3, block4
         block4:
             return v11
         block3:
             v14 = iconst.i64 90000
             v29 = {divide} v14, v12
             ; Checks that pass, so that a fast loop pays beside the division.
             v16 = iadd v10, v14
             trapz v16, user1
             v17 = iadd v16, v10
             trapz v17, user1
             v18 = icmp ult v10, v14
             trapz v18, user1
             {MIX}"
        );
        counted(&body, pairs(-2..50, &COUNTS))
    });
    agree(&sweeps, Transform::FastLoop);
}

#[test]
fn a_parameter_may_have_several_steps() {
    let sweeps = [(3, 1), (1, 3), (2, 2), (0, 5)].map(|(odd, even)| {
        let body = format!(
            "v12 = iadd v0, v11
             v13 = load.i8 notrap v12
             v14 = ireduce.i8 v1
             v15 = band v13, v14
             v20 = icmp ult v10, v2
             trapz v20, user1
             {}
             store notrap v11, v50+4096
             brif v15, block3, block4
         block3:
             v16 = iconst.i64 {odd}
             v17 = iadd v11, v16
             jump block5(v17)
         block4:
             v18 = iconst.i64 {even}
             v19 = iadd v11, v18
             jump block5(v19)
         block5(v30: i64):",
            address(50, "v3", 8)
        );
        counted(&body, pairs(0..4, &COUNTS))
    });
    agree(&sweeps, Transform::FastLoop);
}

#[test]
fn each_unrolled_iteration_has_its_own_opaque_value() {
    let sweeps = (1..=9).map(|trips| {
        let body = format!(
            "v12 = popcnt v10
             v13 = band v12, v4
             v29 = imul v13, v1
             {MIX}"
        );
        let mut sweep = counted(&body, pairs([-1, 5], &[0]));
        let constant = format!("v33 = iconst.i64 {trips}\nv32 = icmp ult v31, v33");
        sweep.text = sweep.text.replace("v32 = icmp ult v31, v2", &constant);
        sweep
    });
    agree(&Vec::from_iter(sweeps), Transform::FullUnroll);
}

#[test]
fn a_value_after_the_loop_is_that_of_the_last_iteration() {
    let sweeps = [8, 16, 32, 64].map(|bits| {
        [1, -1].map(|direction| {
            let body = format!(
                "{}
                 v12 = load.i{bits} notrap v50
                 v13 = bnot v12
                 store notrap v13, v50
                 {}
                 v30 = bor v29, v3",
                address(50, "v1", direction * bits / 8),
                widened("uextend", bits, "v12")
            );
            counted(&body, pairs([2000], &Vec::from_iter(1..140)))
        })
    });
    agree(sweeps.as_flattened(), Transform::Vectorize);
}

#[test]
fn an_invariant_trap_stays_behind_stores_and_other_traps() {
    let effects = [
        format!("{}\n@0001 store notrap v31000, v50", address(50, "v3", 8)),
        "v12 = band v1, v4\n@0002 trapnz v12, user1".into(),
        "v13 = ushr v1, v4\n@0003 v14 = udiv v2, v13".into(),
        "v15 = icmp eq v10, v1\n@0004 trapnz v15, user2".into(),
        "v16 = iconst.i64 14\nv17 = ishl v1, v16\nv18 = iadd v0, v17\n@0005 v19 = load.i64 v18"
            .into(),
    ];
    let mut sweeps = Vec::new();
    for first in 0..5 {
        for stride in 1..5 {
            let order = (0..5).map(|nth| effects[(first + nth * stride) % 5].as_str());
            let body = format!(
                "v31000 = bnot v10\n{}\nv29 = iadd v14, v19\n{MIX}",
                Vec::from_iter(order).join("\n")
            );
            sweeps.push(counted(&body, pairs(0..7, &[1, 2, 40])));
        }
    }
    agree(&sweeps, Transform::FastLoop);
}

#[test]
fn a_check_can_fail_first_or_between_two_ends_that_pass() {
    let mut sweeps = Vec::new();
    for bits in [8, 32] {
        for cc in IntCC::all() {
            for direction in ["iadd", "isub"] {
                let body = format!(
                    "v12 = ireduce.i{bits} v1
                     v13 = ireduce.i{bits} v10
                     v14 = {direction} v12, v13
                     v15 = iconst.i{bits} 5
                     v16 = icmp {cc} v14, v15
                     @0001 trapnz v16, user1
                     {}
                     store notrap v14, v50
                     v30 = iadd v11, v4",
                    address(50, "v3", bits / 8)
                );
                sweeps.push(counted(&body, pairs(edges(bits), &[1, 24, 70, 300])));
            }
        }
    }
    agree(&sweeps, Transform::RemoveChecks);
}

#[test]
fn a_bound_that_the_loop_overwrites_is_not_invariant() {
    let sweeps = [0, 1, 4, -4].map(|stride| {
        let body = format!(
            "v12 = uload32.i64 notrap v0+2000
             v13 = icmp ult v10, v12
             @0001 trapz v13, user1
             {}
             v14 = iconst.i32 0
             store notrap v14, v50
             v30 = iadd v11, v12",
            address(50, "v1", stride)
        );
        let starts = (1990..2010).chain([1800, 1836, 1840, 1844, 1960, 2156, 2160, 2164]);
        counted(&body, pairs(starts, &[6, 40]))
    });
    agree(&sweeps, Transform::Hoist);
}

#[test]
fn stores_land_up_to_the_one_that_faults() {
    let mut sweeps = Vec::new();
    for size in [1, 2, 4, 8] {
        let body = |stride| {
            format!(
                "{}
                 v12 = iconst.i{} -1
                 @0001 store v12, v50
                 v30 = iadd v11, v4",
                address(50, "v1", stride),
                size * 8
            )
        };
        let near = || (0..36).chain(130..150);
        sweeps.push(counted(
            &body(size),
            pairs(near().map(|by| MEMORY - by), &[200]),
        ));
        sweeps.push(counted(&body(-size), pairs(near(), &[200])));
    }
    agree(&sweeps, Transform::Unroll);
}

/// `*(1000 + stride * i) += *(v1 + other * i)`, for each `v1` near either end of the stores.
fn overlapping(size: i64, stride: i64, other: i64) -> Sweep {
    const TRIPS: i64 = 40;
    let body = format!(
        "v12 = iconst.i64 1000
         {}
         {}
         v13 = load.i{bits} notrap v50
         v14 = load.i{bits} notrap v60
         v15 = iadd v13, v14
         store notrap v15, v50
         v30 = iadd v11, v4",
        address(50, "v12", stride),
        address(60, "v1", other),
        bits = size * 8
    );
    let meetings = [0, stride, -other, stride - other].map(|by| 1000 + by * (TRIPS - 1));
    let mut starts = Vec::from_iter(meetings.into_iter().flat_map(|at| at - 17..=at + 17));
    starts.sort();
    starts.dedup();
    counted(&body, pairs(starts, &[TRIPS]))
}

#[test]
fn an_access_extends_the_high_end_of_a_falling_range() {
    let directions = [(1, -1), (-1, 1), (-1, -1), (1, 1)];
    let sweeps =
        [1, 4, 8].map(|size| directions.map(|(a, b)| overlapping(size, a * size, b * size)));
    agree(sweeps.as_flattened(), Transform::Vectorize);
}

#[test]
fn fixed_addresses_take_part_in_the_overlap_test() {
    let directions = [(1, 0), (-1, 0), (0, 1), (0, -1), (0, 0)];
    let sweeps =
        [1, 4, 8].map(|size| directions.map(|(a, b)| overlapping(size, a * size, b * size)));
    agree(sweeps.as_flattened(), Transform::Vectorize);
}

#[test]
fn only_operations_that_ignore_high_bits_are_narrowed() {
    let unary =
        ["iabs", "popcnt", "clz", "ctz", "cls", "bswap", "ineg"].map(|op| format!("{op} v15"));
    let binary = [
        "ushr", "sshr", "ishl", "rotl", "rotr", "smin", "smax", "umin", "umax", "udiv", "srem",
        "imul", "umulhi",
    ];
    let binary = binary.map(|op| format!("{op} v15, v16"));
    let mut sweeps = Vec::new();
    for operation in unary.iter().chain(&binary) {
        for (bits, extend) in [
            (8, "uextend"),
            (8, "sextend"),
            (16, "uextend"),
            (16, "sextend"),
        ] {
            let body = format!(
                "{}
                 v12 = load.i{bits} notrap v50
                 v13 = {extend}.i32 v12
                 v14 = iadd v13, v13
                 v15 = iadd v14, v13
                 v16 = iconst.i32 9
                 v17 = {operation}
                 v18 = ireduce.i{bits} v17
                 store notrap v18, v50
                 v30 = iadd v11, v4",
                address(50, "v1", bits / 8)
            );
            sweeps.push(counted(&body, vec![vec![0, 30_000]]));
        }
    }
    agree(&sweeps, Transform::Vectorize);
}
