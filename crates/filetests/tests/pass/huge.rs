//! Functions that are made to cost the pass as much as possible, at any size.

/// One family of functions.
pub struct Huge {
    pub name: &'static str,
    /// A tenth of the largest size that is tried.
    pub size: usize,
    pub text: fn(usize) -> String,
}

pub const HUGE: [Huge; 10] = [
    Huge {
        name: "chain",
        size: 10_000,
        text: |n| chain(n, |x, y, _| format!("v{y} = rotl v{x}, v10")),
    },
    Huge {
        name: "chain of sums",
        size: 10_000,
        text: |n| chain(n, |x, y, _| format!("v{y} = iadd v{x}, v10")),
    },
    Huge {
        name: "repeated squaring",
        size: 40,
        text: |n| {
            chain(n, |x, y, t| {
                format!("v{t} = imul v{x}, v{x}\nv{y} = iadd v{t}, v{x}")
            })
        },
    },
    Huge {
        name: "product of sums",
        size: 500,
        text: |n| {
            chain(n, |x, y, t| {
                let (c, sum) = (t + 1, t + 2);
                format!("v{c} = iconst.i64 {x}\nv{sum} = iadd v10, v{c}\nv{y} = imul v{x}, v{sum}")
            })
        },
    },
    Huge {
        name: "exits",
        size: 500,
        text: |n| {
            chain(n, |x, y, t| {
                format!(
                    "v{y} = iadd v{x}, v4\nv{t} = icmp eq v{y}, v2
                     brif v{t}, block2(v{y}), block{y}\nblock{y}:"
                )
            })
        },
    },
    Huge {
        name: "streams",
        size: 500,
        text: |n| {
            chain(n, |x, y, t| {
                let (row, at) = (t + 1, t + 2);
                format!(
                    "v{t} = load.i64 notrap readonly v0+{x}\nv{at} = iadd v{t}, v10
                     v{row} = uload8.i64 notrap v{at}\nv{y} = iadd v{x}, v{row}
                     istore8 notrap v{y}, v{at}"
                )
            })
        },
    },
    Huge {
        name: "cascaded recurrences",
        size: 300,
        text: cascade,
    },
    Huge {
        name: "loops in a row",
        size: 300,
        text: |n| loops(n, 1, "v1"),
    },
    Huge {
        name: "deep nest",
        size: 30,
        text: |n| loops(1, n, "v1"),
    },
    Huge {
        name: "nests of 8 by 8 trips",
        size: 10,
        text: |n| loops(n, 8, "v5"),
    },
];

const START: &str = "function %huge(i64, i64, i64) -> i64 {
    block0(v0: i64, v1: i64, v2: i64):
    v3 = iconst.i64 0
    v4 = iconst.i64 1
    v5 = iconst.i64 8";

/// Ends the loop at `block1`, which counts in `v10`, and returns `last`.
fn finish(last: usize, carried: &str) -> String {
    format!(
        "v11 = iadd v0, v10
         istore8 notrap v{last}, v11
         v12 = iadd v10, v4
         v13 = icmp ult v12, v1
         brif v13, block1(v12, {carried}), block2(v{last})
         block2(v14: i64):
         return v14
         }}"
    )
}

/// A loop whose body is `n` links. Each gets the numbers of its input, of its output and of the
/// first of three values for its own use.
fn chain(n: usize, link: fn(usize, usize, usize) -> String) -> String {
    let links = (0..n).map(|k| 20 + 4 * k).map(|x| link(x, x + 4, x + 1));
    let last = 20 + 4 * n;
    format!(
        "{START}\njump block1(v3, v2)\nblock1(v10: i64, v20: i64):\n{}\n{}",
        Vec::from_iter(links).join("\n"),
        finish(last, &format!("v{last}"))
    )
}

/// A loop with `n` parameters, each of which is the step of the next.
fn cascade(n: usize) -> String {
    let each = |separator, item: fn(usize) -> String| {
        Vec::from_iter((0..n).map(|k| item(20 + 2 * k))).join(separator)
    };
    format!(
        "{START}\njump block1(v3, {})\nblock1(v10: i64, {}):\nv18 = iadd v10, v2\n{}\n{}",
        each(", ", |_| "v2".into()),
        each(", ", |x| format!("v{x}: i64")),
        each("\n", |x| format!("v{} = iadd v{x}, v{}", x + 1, x - 2)),
        finish(19 + 2 * n, &each(", ", |x| format!("v{}", x + 1)))
    )
}

/// `count` nests in a row, each `depth` deep, in which every loop counts up to `limit`.
fn loops(count: usize, depth: usize, limit: &str) -> String {
    let mut text = format!("{START}\n");
    for nest in 0..count {
        let levels = (1..=depth).map(|level| nest * depth + level);
        let mut at = "v0".to_owned();
        for k in levels.clone() {
            text +=
                &format!("jump block{k}0(v3)\nblock{k}0(v{k}0: i64):\nv{k}1 = iadd {at}, v{k}0\n");
            at = format!("v{k}1");
        }
        let k = (nest + 1) * depth;
        text +=
            &format!("v{k}4 = load.i8 notrap {at}\nv{k}5 = bnot v{k}4\nstore notrap v{k}5, {at}\n");
        for k in levels.rev() {
            text += &format!(
                "v{k}2 = iadd v{k}0, v4\nv{k}3 = icmp ult v{k}2, {limit}
                 brif v{k}3, block{k}0(v{k}2), block{k}1\nblock{k}1:\n"
            );
        }
    }
    text + "return v3\n}"
}
