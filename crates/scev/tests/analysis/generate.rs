//! Random programs, leaning toward the shapes that the analysis has rules for.

use cranelift_codegen::ir::Type;
use fastrand::Rng;

use crate::support::{COMPARISONS, TYPES, interesting};

pub fn program(seed: u64) -> (Type, String) {
    let mut rng = Rng::with_seed(seed);
    let ty = if rng.bool() {
        TYPES[0]
    } else {
        rng.choice(TYPES).unwrap()
    };
    let other = rng
        .choice(
            TYPES
                .into_iter()
                .filter(|&other| other != ty)
                .collect::<Vec<_>>(),
        )
        .unwrap();
    let mut generator = Generator {
        jumps: rng.u32(..6) == 0,
        rng,
        ty,
        other,
        labels: 0,
    };
    let mut source = (0..generator.rng.u32(1..3))
        .map(|_| generator.a_loop(0))
        .collect::<String>();
    for label in generator.labels..if generator.jumps { 3 } else { 0 } {
        source += &format!("(label @{label})");
    }
    (
        ty,
        source + &format!("(show (iadd (iadd a b) (iadd c (iadd i j)))) (show (ineg w:{other}))"),
    )
}

struct Generator {
    rng: Rng,
    ty: Type,
    /// The type of the variable `w`.
    other: Type,
    /// Whether there are labels, which make several latches, several entries and irreducible cycles.
    jumps: bool,
    labels: u32,
}

impl Generator {
    fn pick(&mut self, words: &[&'static str]) -> &'static str {
        words[self.rng.usize(..words.len())]
    }

    fn number(&mut self) -> String {
        interesting(&mut self.rng, self.ty).bits().to_string()
    }

    fn variable(&mut self) -> &'static str {
        self.pick(&["a", "b", "c", "i", "j"])
    }

    fn invariant(&mut self) -> String {
        match self.rng.u32(..12) {
            0..=3 => self.number(),
            4 => format!(
                "({} n {})",
                self.pick(&["band", "imul", "iadd", "ushr", "smin", "umax", "urem"]),
                self.number()
            ),
            5 => format!(
                "({} n m)",
                self.pick(&["iadd", "isub", "udiv", "srem", "smax", "umin"])
            ),
            _ => self.pick(&["n", "m"]).into(),
        }
    }

    fn operand(&mut self) -> String {
        if self.rng.u32(..3) == 0 {
            self.invariant()
        } else {
            self.variable().into()
        }
    }

    /// `e` in the other type, or back from it.
    fn convert(&mut self, e: &str, back: bool) -> String {
        let (from, to) = if back {
            (self.other, self.ty)
        } else {
            (self.ty, self.other)
        };
        let op = if to.bits() < from.bits() {
            "ireduce"
        } else {
            self.pick(&["uextend", "sextend"])
        };
        format!("({op}:{to} {e})")
    }

    fn expression(&mut self) -> String {
        let x = self.variable();
        match self.rng.u32(..12) {
            0..=3 => self.operand(),
            4 => self.convert(&format!("w:{}", self.other), true),
            5 => format!("(select {} {x} {})", self.test(x), self.operand()),
            6 => format!(
                "({} {x})",
                self.pick(&["ineg", "bnot", "iabs", "clz", "popcnt"])
            ),
            7 | 8 => format!(
                "({} {x} {})",
                self.pick(&crate::folds::BINARY),
                self.operand()
            ),
            _ => format!(
                "({} {x} {})",
                self.pick(&["iadd", "imul", "isub"]),
                self.operand()
            ),
        }
    }

    fn test(&mut self, x: &str) -> String {
        let cc = if self.rng.bool() {
            self.pick(&["slt", "ult", "ne"])
        } else {
            self.pick(&COMPARISONS)
        };
        match self.rng.u32(..20) {
            0 | 1 => {
                let y = self.variable();
                format!(
                    "({} ({cc} {x} {}) ({} {y} {}))",
                    self.pick(&["band", "bor"]),
                    self.invariant(),
                    self.pick(&COMPARISONS),
                    self.invariant()
                )
            }
            2 => format!("({cc} {} w:{})", self.convert(x, false), self.other),
            3 => format!(
                "({cc} (iadd {} 3) {})",
                self.convert(x, false),
                self.convert("n", false)
            ),
            4 => format!(
                "({cc} ({} {x} {}) {})",
                self.pick(&["iadd", "imul", "band", "isub"]),
                self.number(),
                self.invariant()
            ),
            5 => format!(
                "(flag ({} {x} {}))",
                self.pick(&[
                    "uadd_overflow",
                    "sadd_overflow",
                    "usub_overflow",
                    "ssub_overflow"
                ]),
                self.invariant()
            ),
            6 => format!("({cc} {} {})", self.invariant(), self.invariant()),
            7 => x.into(),
            8..=10 => format!("({cc} {x} {})", self.variable()),
            11 => format!("({cc} {} {x})", self.invariant()),
            _ => format!("({cc} {x} {})", self.invariant()),
        }
    }

    fn update(&mut self, x: &str) -> String {
        match self.rng.u32(..20) {
            0..=7 => format!(
                "(add {x} {})",
                self.pick(&["1", "1", "1", "-1", "-1", "2", "4", "-4", "3"])
            ),
            8 | 9 => format!("(add {x} {})", self.invariant()),
            10 | 11 => format!("(add {x} {})", self.expression()),
            12 | 13 => format!(
                "(set {x} ({} {x} {}))",
                self.pick(&["imul", "ishl", "ushr", "sshr", "udiv"]),
                self.pick(&["1", "2", "3", "6", "m"])
            ),
            14 => format!(
                "(set {x} (iadd (imul {x} {}) {}))",
                self.pick(&["-1", "2", "3", "6"]),
                self.invariant()
            ),
            15 => format!(
                "(set {x} (iadd (band {x} {}) {}))",
                self.pick(&["1", "15", "255"]),
                self.operand()
            ),
            16 => format!(
                "(set {x} (band (iadd {x} {}) {}))",
                self.operand(),
                self.pick(&["7", "255"])
            ),
            17 => {
                let there = self.convert(x, false);
                format!(
                    "(set {x} (iadd {} {}))",
                    self.convert(&there, true),
                    self.operand()
                )
            }
            _ => format!("(set {x} {})", self.expression()),
        }
    }

    fn statement(&mut self, depth: usize) -> String {
        let (x, y, counter) = (
            self.pick(&["a", "b", "c"]),
            self.variable(),
            self.pick(&["i", "i", "j", "a"]),
        );
        if self.jumps && self.rng.u32(..3) == 0 {
            if self.labels < 3 && self.rng.bool() {
                self.labels += 1;
                return format!("(label @{})", self.labels - 1);
            }
            return format!("(goto {} @{})", self.test(counter), self.rng.u32(..3));
        }
        match self.rng.u32(..20) {
            0..=3 if depth < 3 => self.a_loop(depth),
            4 | 5 => format!(
                "({} {})",
                self.pick(&["break", "break", "trap", "continue"]),
                self.test(counter)
            ),
            6 => format!(
                "(either {} {} {})",
                self.test("n"),
                self.update(x),
                self.update(x)
            ),
            7 => format!("(if {} {})", self.test(counter), self.statement(depth)),
            8 => format!("(set t {x}) (set {x} {y}) (set {y} t)"),
            9 | 10 => format!("(add w:{1} {0})", self.convert(y, false), self.other),
            11 => format!("(add {x} {y})"),
            _ => self.update(x),
        }
    }

    fn a_loop(&mut self, depth: usize) -> String {
        let counter = ["i", "j", "c"][depth];
        let mut setup = String::new();
        for x in [counter, counter, "a"] {
            if self.rng.bool() {
                setup += &format!(
                    "(set {x} {})",
                    if self.rng.bool() {
                        "0".into()
                    } else {
                        self.operand()
                    }
                );
            }
        }
        let body = (0..self.rng.u32(..4))
            .map(|_| self.statement(depth + 1))
            .collect::<String>();
        let (test, step) = (self.test(counter), self.update(counter));
        setup
            + &match self.rng.u32(..5) {
                0 => format!("(do {body} {step} {test})"),
                1 => format!("(if {test} (do {body} {step} {test}))"),
                2 => format!("(if {} (while {test} {body} {step}))", self.test("n")),
                _ => format!("(while {test} {body} {step})"),
            }
    }
}
