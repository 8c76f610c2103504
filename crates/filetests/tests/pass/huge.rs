//! Functions that are made to cost the pass as much as possible, at any size.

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
        for k in levels.rev() {
            text += &format!(
                "| v{k}2 = iadd v{k}0, v4 | v{k}3 = icmp ult v{k}2, {limit}
                 brif v{k}3, block{k}0(v{k}2), block{k}1 | block{k}1: | "
            );
        }
    }
    text
}

/// Runs `job` on a stack of 256 KiB.
pub fn on_small_stack<T: Send>(name: &str, job: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name(name.into());
        let thread = thread.stack_size(256 << 10).spawn_scoped(scope, job);
        thread.unwrap().join().unwrap()
    })
}
