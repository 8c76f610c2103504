//! Huge inputs on a small stack. A walk that recursed on them would overflow it, and one that
//! did not share would never end.

use std::fmt::Write;

use clif_scev::{Exprs, NoCount, Scope};
use cranelift_codegen::ir::types::{I8, I32};

use crate::support::{analyze, first_loop, parse, v};

fn on_small_stack<T: Send>(job: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(256 << 10)
            .spawn_scoped(scope, job)
            .unwrap()
            .join()
            .unwrap()
    })
}

/// A loop of `v0` iterations whose parameter `v10` goes through `length` links, each `link` with
/// `X` for the value so far and `Y` for the new one.
fn chain(link: &str, length: u32) -> String {
    let mut text = String::from(
        "function %f(i32, i32) -> i32 {\nblock0(v0: i32, v1: i32):\nv2 = iconst.i32 0\nv3 = iconst.i32 1\n\
         jump block1(v2, v1)\nblock1(v4: i32, v10: i32):\n",
    );
    for k in 10..10 + length {
        let numbered = [('X', k), ('Y', k + 1), ('Z', k + length + 1)].into_iter();
        writeln!(
            text,
            "{}",
            numbered.fold(link.into(), |link: String, (name, n)| link
                .replace(name, &n.to_string()))
        )
        .unwrap();
    }
    let last = 10 + length;
    format!(
        "{text}v5 = iadd v4, v3\nv6 = icmp ult v5, v0\nbrif v6, block1(v5, v{last}), block2\nblock2:\nreturn v{last}\n}}"
    )
}

/// Asks about the far end first, and returns the closed form of `v10`.
fn examine(link: &str, length: u32) -> String {
    let func = parse(&chain(link, length));
    on_small_stack(|| {
        analyze(&func, |scev| {
            let (last, end) = (v(10 + length), func.layout.last_block().unwrap());
            let e = scev.value_at(last, end).unwrap();
            assert!(!scev.exprs.is_oversized(e) && scev.display(e).to_string().len() < 20_000);
            let (low, high) = scev.signed_range(e, &Scope::at(end));
            assert!(low <= high);
            let count = scev.backedges(first_loop(scev)).unwrap();
            assert_eq!(scev.display(count.backedges).to_string(), "umax(v0, 1) - 1");
            scev.step(v(10), &|block| block.as_u32() == 11);
            let carried = scev.closed_form(v(10)).unwrap();
            scev.display(carried).to_string()
        })
    })
}

#[test]
fn long_chains() {
    assert_eq!(
        examine("vY = iadd vX, v3", 100_000),
        "{v1,+,100000}<block1>"
    );
    assert_eq!(
        examine(
            "jump blockX(vX)\nblockX(vZ: i32):\nvY = iadd vZ, v3",
            50_000
        ),
        "{v1,+,50000}<block1>"
    );
    for link in [
        "vY = bxor vX, v1",
        "vY = udiv vX, v1",
        "vZ = rotl vX, v1\nvY = iadd vX, vZ",
    ] {
        assert_eq!(examine(link, 100_000), "v10", "{link}");
    }
}

#[test]
fn long_chains_of_facts_and_joins() {
    assert_eq!(
        examine(
            "vZ = icmp eq vX, v4\ntrapnz vZ, user1\nvY = iadd vX, v3",
            10_000
        ),
        "{v1,+,10000}<block1>"
    );
    assert_eq!(
        examine(
            "vZ = iadd vX, v3\nbrif vX, blockX(vX), blockX(vZ)\nblockX(vY: i32):",
            10_000
        ),
        "v10"
    );
    assert_eq!(
        examine("vZ = icmp slt vX, v1\nvY = select vZ, v4, vX", 10_000),
        "v10"
    );
}

#[test]
fn many_latches_and_many_exits() {
    for target in ["block1(v4, vX)", "block2"] {
        let link =
            format!("vY = iadd vX, v3\nvZ = icmp eq vX, v0\nbrif vZ, {target}, blockX\nblockX:");
        let func = parse(&chain(&link, 10_000).replace("return v10010", "return v0"));
        let report = on_small_stack(|| clif_scev::report(&func).to_string());
        assert_eq!(
            report.matches("\n    exit ").count(),
            if target == "block2" { 10_001 } else { 1 }
        );
    }
}

#[test]
fn repeated_squaring() {
    for length in [3, 40, 2000] {
        assert_eq!(examine("vZ = imul vX, vX\nvY = iadd vZ, vX", length), "v10");
        assert_eq!(examine("vZ = iadd vX, v4\nvY = imul vZ, vZ", length), "v10");
    }
}

#[test]
fn a_client_can_build_past_the_limits() {
    on_small_stack(|| {
        let mut exprs = Exprs::new();
        let (mut x, y) = (exprs.symbol(I32, 0), exprs.symbol(I32, 1));
        for _ in 0..50_000 {
            let (square, next) = (exprs.mul(x, x), exprs.offset(x, 1));
            x = exprs.smax(square, next);
        }
        let low = exprs.trunc(x, I8);
        assert!(
            exprs.is_oversized(low)
                && exprs.replace(x, y, y).is_none()
                && exprs.evaluate(x, &|_| Some(1)).is_none()
        );
        assert_eq!(exprs.display(x).to_string(), "<oversized>");
    });
}

/// Loops of `v0` iterations that hand one sum along, either each inside the last or in a row.
fn many_loops(count: u32, nested: bool) -> String {
    let mut text = String::from(
        "function %f(i32) -> i32 {\nblock0(v0: i32):\nv1 = iconst.i32 0\nv2 = iconst.i32 1\njump block10(v1, v1)\n",
    );
    for k in 1..=count {
        let next = k + 1;
        let body = if nested && k < count {
            format!("block{next}0(v1, v{k}1)")
        } else {
            format!("block{k}1(v{k}1)")
        };
        let after = match (nested, k) {
            (true, 2..) => format!("block{}1(v{k}1)", k - 1),
            (false, _) if k < count => format!("block{next}0(v1, v{k}1)"),
            _ => format!("block1(v{k}1)"),
        };
        writeln!(text, "block{k}0(v{k}0: i32, v{k}1: i32):\nv{k}2 = icmp ult v{k}0, v0\nbrif v{k}2, {body}, {after}").unwrap();
        writeln!(text, "block{k}1(v{k}3: i32):\nv{k}4 = iadd v{k}0, v2\nv{k}5 = iadd v{k}3, v2\njump block{k}0(v{k}4, v{k}5)").unwrap();
    }
    text + "block1(v3: i32):\nreturn v3\n}"
}

#[test]
fn deep_nests_and_long_rows() {
    for (count, nested, sum) in [
        (3, true, Some("v0 + v0*v0 + v0*v0*v0")),
        (300, true, None),
        (3000, false, Some("3000*v0")),
    ] {
        let func = parse(&many_loops(count, nested));
        on_small_stack(|| {
            analyze(&func, |scev| {
                let total = scev.closed_form(v(3)).unwrap();
                assert!(
                    sum.is_none_or(|sum| scev.display(total).to_string() == sum),
                    "{}",
                    scev.display(total)
                );
                for l in scev.loops().loops().rev() {
                    assert_eq!(Some(scev.backedges(l).unwrap().backedges), scev.expr(v(0)));
                }
                assert!(scev.is_finite(first_loop(scev)));
            });
            assert_eq!(
                clif_scev::report(&func)
                    .to_string()
                    .matches("    trip count (back edges): v0\n")
                    .count(),
                count as usize
            );
        });
    }
}

#[test]
fn a_tall_loop_has_no_count_if_an_inner_loop_can_leave_it() {
    let counts = |innermost: &str| {
        let text = many_loops(20, true).replace("v204 = ", &format!("{innermost}\nv204 = "));
        analyze(&parse(&text), |scev| {
            let loops = scev.loops().loops().rev();
            let errors = |l| [scev.backedges(l).err(), scev.backedges_with_traps(l).err()];
            let is_too_large = |errors: [_; 2]| errors.map(|it| it == Some(NoCount::TooLarge));
            loops.map(errors).map(is_too_large).collect::<Vec<_>>()
        })
    };
    let from_17 = |tall: [bool; 2]| [vec![[false; 2]; 16], vec![tall; 4]].concat();
    assert_eq!(counts(""), from_17([false, false]));
    assert_eq!(counts("trapz v0, user1"), from_17([false, true]));
    assert_eq!(
        counts("brif v0, block2, block1(v0)\nblock2:"),
        from_17([true, true])
    );
    // This continues the second loop, so it leaves the third and the fourth.
    let mut expected = from_17([true, true]);
    expected[18..].fill([false, false]);
    assert_eq!(counts("brif v0, block2, block21(v0)\nblock2:"), expected);
}
