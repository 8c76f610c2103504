//! Functions that are made to cost the pass as much as possible, at any size.

use std::ops::Range;

/// One family of functions.
pub struct Huge {
    pub name: &'static str,
    /// A tenth of the largest size that is tried.
    pub size: usize,
    pub text: fn(usize) -> String,
}

const fn family(name: &'static str, size: usize, text: fn(usize) -> String) -> Huge {
    Huge { name, size, text }
}

pub const HUGE: &[Huge] = &[
    family("chain", 10_000, |n| chain(n, "vY = rotl vX, v10")),
    family("chain of sums", 10_000, |n| chain(n, "vY = iadd vX, v10")),
    family("repeated squaring", 1000, |n| {
        chain(n, "vA = imul vX, vX | vY = iadd vA, vX")
    }),
    family("product of sums", 500, |n| {
        chain(
            n,
            "vA = iconst.i64 X | vB = iadd v10, vA | vY = imul vX, vB",
        )
    }),
    family("exits", 500, |n| chain(n, &branch_to("block2(vY)"))),
    family("latches", 500, |n| chain(n, &branch_to("block1(v10, vY)"))),
    family("checks", 500, |n| {
        chain(
            n,
            "vY = iadd vX, v4 | vA = icmp ult vY, v2 | trapz vA, user1",
        )
    }),
    family("diamonds", 500, |n| {
        chain(
            n,
            "vA = iadd vX, v10 | vB = icmp ult vA, v2 | brif vB, blockY(vX), blockY(vA) | blockY(vY: i64):",
        )
    }),
    family("irreducible cycles", 500, |n| {
        chain(
            n,
            "vY = iadd vX, v4 | brif vY, blockA, blockB | blockA: | brif vX, blockB, blockY | blockB: | jump blockA | blockY:",
        )
    }),
    family("jump table", 500, jump_table),
    family("streams", 500, |n| {
        chain(
            n,
            "vA = load.i64 notrap readonly v0+X | vB = iadd vA, v10 | vC = uload8.i64 notrap vB | vY = iadd vX, vC | istore8 notrap vY, vB",
        )
    }),
    family("loads, then stores", 500, |n| {
        let loads = links(n, "vA = iadd v0, v10 | vY = load.i64 notrap vA+X");
        let stores = links(n, "vB = iadd v2, v10 | store notrap vY, vB+X");
        single(n, "", &(loads + &stores), "")
    }),
    family("cascaded recurrences", 300, |n| {
        parameters(n, "vA = iadd vX, vY")
    }),
    family("rotating parameters", 300, |n| parameters(n, "vA -> vY")),
    family("results", 500, |n| {
        let body = links(n, "vA = load.i64 notrap v0+X | vY = iadd vX, vA");
        single(n, "", &body, &links(n, "store notrap vY, v2+X"))
    }),
    family("exits and results", 200, |n| {
        let body =
            links(n, "vY = iadd vX, v4") + &links(n, "brif vY, block2(vY), blockY | blockY:");
        single(n, "", &body, &links(n, "store notrap vY, v2+X"))
    }),
    family("dominating tests", 1000, |n| {
        let tests = "vA = iconst.i64 X | vB = icmp ugt v1, vA | brif vB, blockY, block3 | blockY:";
        single(0, &links(n, tests), "", "")
    }),
    family("long invariant", 10_000, |n| {
        let before = "v21 = bnot v2\n".to_owned() + &links(n, "vZ = imul vA, v2");
        let body = format!("v15 = iadd v{}, v10 | store notrap v10, v15", 21 + 4 * n);
        single(0, &before, &body, "")
    }),
    family("loops in a row", 300, |n| loops(n, 1, "v1", FLIP)),
    family("float loops in a row", 300, |n| loops(n, 1, "v1", SQUARE)),
    family("empty loops in a row", 300, |n| loops(n, 1, "v1", "")),
    family("loops in one loop", 300, |n| {
        single(0, "", &nests(n, 1, "v1", SQUARE), "")
    }),
    family("loops on one sum", 300, |n| {
        chain(
            n,
            "jump blockA(v3, vX) | blockA(vA: i64, vB: i64): | vC = iadd vA, v4 | vY = iadd vB, vA | vW = icmp ult vC, v1 | brif vW, blockA(vC, vY), blockY | blockY:",
        )
    }),
    family("deep nest", 300, |n| loops(1, n, "v1", FLIP)),
    family("deep empty nest", 300, |n| loops(1, n, "v1", "")),
    family("deep nest with exits", 300, |n| {
        let exit =
            "v17 = load.i8 notrap AT | trapz v17, user1 | brif v17, block3, block17 | block17:";
        loops(1, n, "v1", exit)
    }),
    family("loops with slots", 300, |n| {
        let set = links(n, "vA = stack_addr.i64 ssX | store notrap v3, vA");
        let each = "jump blockA | blockA: | vB = load.i64 notrap vA | vC = iadd vB, v4 | store notrap vC, vA | vY = icmp ult vC, v1 | store notrap vC, v0 | brif vY, blockA, blockY | blockY:";
        with_slots(n, function(&(set + &links(n, each) + "return v3")))
    }),
    family("slots and latches", 200, |n| {
        let link = "vA = stack_addr.i64 ssX | vY = load.i64 notrap vA | store notrap vX, vA | brif vY, block1(v10, vY), blockY | blockY:";
        with_slots(n, chain(n, link))
    }),
    family("loops with tables", 300, |n| {
        let body = "vK4 = uload8.i32 notrap AT | br_table vK4, blockK3, [blockK2] | blockK2: | store notrap vK4, AT | jump blockK3 | blockK3:";
        loops(n, 1, "v1", body)
    }),
    family("exits from a deep nest", 300, |n| {
        let exits = (1..=n).map(|k| format!("brif v2, block3, block{k}2 | block{k}2: |"));
        loops(1, n, "v1", &exits.collect::<String>())
    }),
    family("nests of 8 by 8 trips", 10, |n| loops(n, 8, "v5", FLIP)),
    family("float nests of 3", 100, |n| loops(n, 3, "v1", SQUARE)),
    family("a wide join, then loops", 300, |n| {
        let tests =
            "v#1 = iconst.i64 # | v#2 = icmp eq v2, v#1 | brif v#2, block2(v#1), block# | block#:";
        let join = each(10 * n + 40..20 * n + 40, tests) + "jump block2(v3) | block2(v10: i64): |";
        function(&(join + &nests(n, 1, "v10", SQUARE) + "return v3"))
    }),
    family("a wide join of one value", 300, |n| {
        let tests = each(
            10 * n + 40..20 * n + 40,
            "brif v2, block2(v1, v2), block# | block#:",
        );
        let join = tests + "jump block2(v0, v0) | block2(v10: i64, v11: i64): |";
        let body = "vK8 = imul v10, v11 | store notrap vK8, AT";
        function(&(join + &nests(n, 1, "v10", body) + "return v3"))
    }),
    family("readers of a slot's table", 300, |n| {
        let fill = (0..10 * n).map(|i| {
            let k = n + 3 + i;
            format!(
                "v{k}1 = iconst.i64 {i} | store notrap v{k}1, v10+{} |",
                8 * i
            )
        });
        let read = "vK8 = imul vK0, v5 | vK9 = iadd v10, vK8 | vK4 = load.i64 notrap vK9 \
            | vK6 = iadd v0, vK4 | vK5 = load.f32 notrap vK6 | vK7 = fmul vK5, vK5 | store notrap vK7, vK6";
        let (fill, readers) = (String::from_iter(fill), nests(n, 1, "v5", read));
        let body = format!("v10 = stack_addr.i64 ss0 | {fill} {readers} return v3");
        function(&body).replacen(
            "block0",
            &format!("ss0 = explicit_slot {}\nblock0", 80 * n),
            1,
        )
    }),
    family("a table into float loops", 300, |n| {
        table_into_loops(
            n,
            "v#4 = ishl v#0, v4 | v#5 = iadd v#4, v#4 | v#6 = iadd v0, v#5 | v#7 = load.f32 notrap v#6 | v#8 = fmul v#7, v#7 | store notrap v#8, v#6",
        )
    }),
    family("a table into empty loops", 300, |n| table_into_loops(n, "")),
    family("a table of results", 300, |n| {
        let (empty, cases) = (nests(n, 1, "v1", ""), each(3..n + 3, "block2(v#2),"));
        let table = format!("[{} block3]", cases.replace('|', "").repeat(10));
        function(&format!(
            "{empty} v10 = ireduce.i32 v2 | br_table v10, block3, {table} | block2(v11: i64): | return v11"
        ))
    }),
    family("a latch after each loop", 300, |n| {
        let inner = "jump block#0(v10) | block#0(v#0: i64): | v#4 = imul v#0, v16 | v#5 = iadd v0, v#4 \
            | v#6 = load.f32 notrap v#5 | v#7 = fmul v#6, v#6 | store notrap v#7, v#5 | v#2 = iadd v#0, v4 \
            | v#3 = icmp ult v#2, v1 | brif v#3, block#0(v#2), block#1 | block#1: \
            | v#8 = load.i8 notrap v2 | brif v#8, block1(v15, v20), block#2 | block#2:";
        let body = "v15 = iadd v10, v4 |".to_owned() + &each(3..n + 3, inner);
        single(0, "v16 = iconst.i64 4", &body, "")
    }),
    family("stores of one loop", 38, |n| stores(1, n)),
    family("loops of 380 stores", 3, |n| stores(n, 380)),
    family("nests of 200 checks", 4, checked_nests),
    family("polynomial nests", 20, polynomial_nests),
    family("loops of 120 reductions", 2, reductions),
    family("loops with tables of 256", 30, |n| {
        let table = [
            "blockK2,".repeat(100),
            "blockK3,".repeat(100),
            "blockK2,".repeat(55),
        ]
        .concat();
        let body = format!(
            "vK8 = uload8.i32 notrap AT | br_table vK8, blockK3, [{table} blockK2] | blockK2: | {SQUARE} | jump blockK3 | blockK3:"
        );
        loops(n, 1, "v1", &body)
    }),
    family("constants in a nest", 3000, |n| {
        loops(1, 4, "v5", &(each(10..n + 10, "v#0 = iconst.i64 #") + FLIP))
    }),
    family("exits that have to be run", 300, |n| {
        let steps = String::from_iter((100..139).map(|k| format!("v{} = rotl v{k}, v4 |", k + 1)));
        let tests = each(
            100..n + 100,
            "v#0 = iconst.i64 # | v#1 = icmp eq v139, v#0 | trapnz v#1, user1",
        );
        function(&format!(
            "jump block1(v3, v4) | block1(v10: i64, v100: i64): | {steps} {tests} v12 = iadd v10, v4
             v13 = icmp ult v12, v1 | brif v13, block1(v12, v139), block2 | block2: | {} return v3",
            nests(1, 1, "v1", "")
        ))
    }),
    family("flags of Spectre guards", 200, |n| {
        let (flags, params) = ("v16,".repeat(n), links(n, "vX: i8,"));
        let loads = links(n, "vA = select_spectre_guard vX, v3, v0 | vB = load.i8 vA");
        function(&format!(
            "v16 = icmp ult v1, v2 | brif v2, block1({flags} v3), block1({flags} v4)
             block1({params} v10: i64): | {loads} jump block2(v10) | block2(v11: i64):
             v12 = iadd v11, v4 | v13 = icmp ult v12, v1 | brif v13, block2(v12), block4 | block4:
             return v12"
        ))
    }),
    family("a chain of aliases", 300, |n| {
        let uses = format!("vA = iadd v10, v{}", 20 + 4 * n);
        single(n, "", &(links(n, "vY -> vX") + &links(n, &uses)), "")
    }),
];

/// Bodies for [`nests`], in which `AT` is an address and `K` a number of the nest's own.
const FLIP: &str = "vK4 = load.i8 notrap AT | vK5 = bnot vK4 | store notrap vK5, AT";
const SQUARE: &str = "vK6 = iadd AT, AT | vK7 = iadd vK6, vK6 | vK4 = load.f32 notrap vK7 \
    | vK5 = fmul vK4, vK4 | store notrap vK5, vK7";

/// A function round `body`, in which `|` ends a line. `block3` is there to be branched to.
fn function(body: &str) -> String {
    let text = format!(
        "function %huge(i64, i64, i64) -> i64 {{
        block0(v0: i64, v1: i64, v2: i64):
            v3 = iconst.i64 0
            v4 = iconst.i64 1
            v5 = iconst.i64 8
            {body}
        block3:
            return v3
        }}"
    );
    text.replace('|', "\n")
}

/// `function` with a slot `ssX` for each of `n` links.
fn with_slots(n: usize, function: String) -> String {
    let slots = links(n, "ssX = explicit_slot 8");
    function.replacen("block0", &(slots + "block0"), 1)
}

/// `n` copies of `link`. `X` numbers its input and `Y` its output, which is the next one's input.
/// `A`, `B`, `C` and `W` are its own, and `Z` is the next one's `A`. The first `X` is 20.
fn links(n: usize, link: &str) -> String {
    let number = |x: usize, c: char| match "XABCYZ".find(c) {
        Some(offset) => (x + offset).to_string(),
        None if c == 'W' => (x + 4 * n + 6).to_string(),
        None => c.to_string(),
    };
    let copy = |k| link.chars().map(move |c| number(20 + 4 * k, c));
    (0..n).flat_map(|k| copy(k).chain(["\n".into()])).collect()
}

/// Ends the loop at `block1`, which counts in `v10`, and hands `last` to `after`.
fn finish(last: usize, carried: &str, after: &str) -> String {
    format!(
        "v11 = iadd v0, v10
         istore8 notrap v{last}, v11
         v12 = iadd v10, v4
         v13 = icmp ult v12, v1
         brif v13, block1(v12, {carried}), block2(v{last})
         block2(v14: i64):
         {after}
         return v14"
    )
}

/// One loop, which carries a value through the `n` links of its `body`.
fn single(n: usize, before: &str, body: &str, after: &str) -> String {
    let last = 20 + 4 * n;
    let end = finish(last, &format!("v{last}"), after);
    function(&format!(
        "{before} | jump block1(v3, v2) | block1(v10: i64, v20: i64): | {body} | {end}"
    ))
}

fn chain(n: usize, link: &str) -> String {
    single(n, "", &links(n, link), "")
}

/// A link that may go to `target`.
fn branch_to(target: &str) -> String {
    format!("vY = iadd vX, v4 | vA = icmp eq vY, v2 | brif vA, {target}, blockY | blockY:")
}

/// A loop that goes through one of `n` cases.
fn jump_table(n: usize) -> String {
    let table = links(n, "blockA,") + "block4(v20)";
    let cases = links(
        n,
        "blockA: | vA = iconst.i64 X | vB = iadd v20, vA | jump block4(vB)",
    );
    let last = 20 + 4 * n;
    let body = format!(
        "v15 = ireduce.i32 v10 | br_table v15, block4(v20), [{table}] | {cases} | block4(v{last}: i64):"
    );
    single(n, "", &body, "")
}

/// A loop with a parameter `vX` for each of `n` links, which `link` gives its next value `vA`.
fn parameters(n: usize, link: &str) -> String {
    let (starts, params) = (links(n, "v2,"), links(n, "vX: i64,"));
    let last = 20 + 4 * n;
    let end = finish(20, &(links(n, "vA,") + "v20"), "");
    function(&format!(
        "jump block1(v3, {starts} v1) | block1(v10: i64, {params} v{last}: i64): | {} | {end}",
        links(n, link)
    ))
}

fn loops(count: usize, depth: usize, limit: &str, body: &str) -> String {
    function(&(nests(count, depth, limit, body) + "return v3"))
}

/// `count` nests in a row, each `depth` deep, in which every loop counts up to `limit`.
fn nests(count: usize, depth: usize, limit: &str, body: &str) -> String {
    let mut text = String::new();
    for nest in 0..count {
        let levels = (3..depth + 3).map(|level| nest * depth + level);
        let mut at = "v0".to_owned();
        for k in levels.clone() {
            text += &format!(
                "jump block{k}0(v3) | block{k}0(v{k}0: i64): | v{k}1 = iadd {at}, v{k}0 | "
            );
            at = format!("v{k}1");
        }
        text += &(body.replace("AT", &at)).replace('K', &(nest * depth + 3).to_string());
        text.extend(levels.rev().map(|k| latch(k, limit, "")));
    }
    text
}

/// `text` for each number of `range`, which stands for `#`.
fn each(range: Range<usize>, text: &str) -> String {
    range
        .map(|k| text.replace('#', &k.to_string()) + "|")
        .collect()
}

/// A table of `100 * n` entries, of which `n` lead straight into loops round `body`.
fn table_into_loops(n: usize, body: &str) -> String {
    let table = each(3..n + 3, "block#0(v3),").replace('|', "") + &"block3,".repeat(99 * n);
    let one = format!(
        "block#0(v#0: i64): | {body} | v#2 = iadd v#0, v4 | v#3 = icmp ult v#2, v1 | brif v#3, block#0(v#2), block3"
    );
    function(&format!(
        "v10 = ireduce.i32 v2 | br_table v10, block3, [{table} block3] | {}",
        each(3..n + 3, &one)
    ))
}

/// `count` values from `v1000000` on, of which nothing is known.
fn unknowns(count: usize) -> String {
    let load = |i| format!("v{} = load.i64 notrap v2+{} |", 1_000_000 + i, 8 * i);
    (0..count).map(load).collect()
}

/// `count` loops, of which each stores through `n` pointers.
fn stores(count: usize, n: usize) -> String {
    let store = |i| {
        format!(
            "vK{i:04} = iadd v{}, vK4 | store notrap v10, vK{i:04} |",
            1_000_000 + i
        )
    };
    let body = "vK4 = imul vK0, v11 |".to_owned() + &String::from_iter((0..n).map(store));
    let (pointers, loops) = (unknowns(n), nests(count, 1, "v1", &body));
    function(&format!(
        "v10 = load.f32 notrap v0 | v11 = iconst.i64 4 | {pointers} {loops} return v3"
    ))
}

/// `count` nests of 6 loops with unknown strides, each round 200 checks against unknown bounds.
fn checked_nests(count: usize) -> String {
    let mut text = unknowns(202) + "v10 = iconst.i64 4 |";
    for nest in 0..count {
        let (levels, mut sum) = (6 * nest + 3..6 * nest + 9, "v3".to_owned());
        for (stride, k) in (1_000_000..).zip(levels.clone()) {
            text += &format!(
                "jump block{k}0(v3) | block{k}0(v{k}0: i64): | v{k}4 = imul v{k}0, v{stride} | v{k}1 = iadd {sum}, v{k}4 |"
            );
            sum = format!("v{k}1");
        }
        for (i, v) in (1_000_000..1_000_200).zip((10_000 + 400 * nest..).step_by(2)) {
            let (test, bound) = (v + 1, i + 1);
            text += &format!(
                "v{v} = iadd {sum}, v{i} | v{test} = icmp ult v{v}, v{bound} | trapz v{test}, user1 |"
            );
        }
        let k = levels.start;
        text += &format!(
            "v{k}5 = imul {sum}, v10 | v{k}6 = iadd v0, v{k}5 | v{k}7 = load.f32 notrap v{k}6
             v{k}8 = fmul v{k}7, v{k}7 | store notrap v{k}8, v{k}6 |"
        );
        text.extend(levels.rev().map(|k| latch(k, "v1", "")));
    }
    function(&(text + "return v3"))
}

/// Ends loop `k` of a nest, whose header also takes what is `carried`.
fn latch(k: usize, limit: &str, carried: &str) -> String {
    format!(
        "| v{k}2 = iadd v{k}0, v4 | v{k}3 = icmp ult v{k}2, {limit}
         brif v{k}3, block{k}0(v{k}2{carried}), block{k}1 | block{k}1: | "
    )
}

/// `count` triangular nests of 8 loops, which add to one sum and have long closed forms.
fn polynomial_nests(count: usize) -> String {
    let (mut text, mut sum) = (String::new(), "v2".to_owned());
    for nest in 0..count {
        let levels = 8 * nest + 3..8 * nest + 11;
        for k in levels.clone() {
            text += &format!("jump block{k}0(v3, {sum}) | block{k}0(v{k}0: i64, v{k}1: i64): |");
            sum = format!("v{k}1");
        }
        let (k, outer) = (levels.end - 1, levels.end - 2);
        text += &format!(
            "v{k}4 = imul v{k}0, v{outer}0 | v{k}5 = imul v{k}0, v{k}4 | v{k}6 = iadd {sum}, v{k}5"
        );
        sum = format!("v{k}6");
        for k in levels.clone().rev() {
            let limit = if k == levels.start { 1 } else { 10 * (k - 1) };
            text += &latch(k, &format!("v{limit}"), &format!(", {sum}"));
        }
    }
    function(&format!("{text} return {sum}"))
}

/// `count` loops, of which each has 120 reductions of one byte.
fn reductions(count: usize) -> String {
    let mut text = String::new();
    for k in 3..count + 3 {
        let list = |item: &dyn Fn(usize, usize) -> String| {
            String::from_iter((0..120).map(|i| item(i, 1000 * k + 10_000 + 2 * i)))
        };
        let ops = ["iadd", "umax", "bxor", "imul"];
        text += &format!(
            "jump block{k}0(v3{}) | block{k}0(v{k}0: i64{}): | v{k}1 = iadd v0, v{k}0 | v{k}4 = uload8.i64 notrap v{k}1 | {} {} {}",
            ", v2".repeat(120),
            list(&|_, v| format!(", v{v}: i64")),
            list(&|i, v| format!("v{} = {} v{v}, v{k}4 |", v + 1, ops[i % 4])),
            latch(k, "v1", &list(&|_, v| format!(", v{}", v + 1))),
            list(&|i, v| format!("store notrap v{}, v2+{} |", v + 1, 8 * i)),
        );
    }
    function(&(text + "return v3"))
}

/// Runs `job` on a stack of 256 KiB.
pub fn on_small_stack<T: Send>(name: &str, job: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name(name.into());
        let thread = thread.stack_size(256 << 10).spawn_scoped(scope, job);
        thread.unwrap().join().unwrap()
    })
}
