//! Which loops of made-up programs get fast loops.

use super::{Estimates, branches_back};
use crate::profit::Estimate;
use crate::ssa::Structure;
use crate::testing::{parse, verify};
use crate::{Config, Effort, Outcome, Reason, Shape, Transform, optimize};
use cranelift_codegen::ir::Block;
use cranelift_codegen::settings::{self, Configurable, Flags};

/// The text of a function of three pointers and a length.
struct Program {
    text: String,
    values: u32,
    blocks: u32,
}

const POINTERS: [&str; 3] = ["v0", "v1", "v2"];
const LENGTH: &str = "v3";

impl Program {
    fn new() -> Program {
        let text = "function %f(i64, i64, i64, i64) {
            fn0 = %work()
            block0(v0: i64, v1: i64, v2: i64, v3: i64):\n";
        Program {
            text: text.into(),
            values: 4,
            blocks: 1,
        }
    }

    fn line(&mut self, line: String) {
        self.text += &(line + "\n");
    }

    fn fresh(&mut self) -> String {
        self.values += 1;
        format!("v{}", self.values - 1)
    }

    fn value(&mut self, operation: String) -> String {
        let value = self.fresh();
        self.line(format!("{value} = {operation}"));
        value
    }

    fn int(&mut self, int: i64) -> String {
        self.value(format!("iconst.i64 {int}"))
    }

    /// A loop over `0, 1, ...` that goes on while `body`'s result is not zero. Gives its header.
    fn repeat(&mut self, body: impl FnOnce(&mut Self, &str, &str) -> String) -> Block {
        let (header, exit) = (self.blocks, self.blocks + 1);
        self.blocks += 2;
        let (zero, one, i) = (self.int(0), self.int(1), self.fresh());
        self.line(format!(
            "jump block{header}({zero})\nblock{header}({i}: i64):"
        ));
        let next = self.value(format!("iadd {i}, {one}"));
        let test = body(self, &i, &next);
        self.line(format!(
            "brif {test}, block{header}({next}), block{exit}\nblock{exit}:"
        ));
        Block::from_u32(header)
    }

    fn count(&mut self, bound: &str, body: impl FnOnce(&mut Self, &str)) -> Block {
        self.repeat(|p, i, next| {
            body(p, i);
            p.value(format!("icmp ult {next}, {bound}"))
        })
    }

    fn address(&mut self, array: usize, index: &str) -> String {
        let four = self.int(4);
        let offset = self.value(format!("imul {index}, {four}"));
        self.value(format!("iadd {}, {offset}", POINTERS[array]))
    }

    fn load(&mut self, ty: &str, array: usize, index: &str) -> String {
        let address = self.address(array, index);
        self.value(format!("load.{ty} notrap {address}"))
    }

    fn store(&mut self, value: &str, index: &str) {
        let address = self.address(0, index);
        self.line(format!("store notrap {value}, {address}"));
    }

    fn work(&mut self, calls: usize) {
        self.text += &"call fn0()\n".repeat(calls);
    }

    fn add_arrays(&mut self, bound: &str) -> Block {
        self.count(bound, |p, i| {
            let (a, b) = (p.load("i32", 1, i), p.load("i32", 2, i));
            let sum = p.value(format!("iadd {a}, {b}"));
            p.store(&sum, i);
        })
    }

    fn matrix_product(&mut self, ty: &str) -> Block {
        let kind = &ty[..1];
        let at = |p: &mut Self, row: &str, column: &str| {
            let start = p.value(format!("imul {row}, {LENGTH}"));
            p.value(format!("iadd {start}, {column}"))
        };
        let body = |p: &mut Self, i: &str, k: &str, j: &str| {
            let [ij, ik, kj] = [(i, j), (i, k), (k, j)].map(|(row, column)| at(p, row, column));
            let (c, a, b) = (p.load(ty, 0, &ij), p.load(ty, 1, &ik), p.load(ty, 2, &kj));
            let product = p.value(format!("{kind}mul {a}, {b}"));
            let sum = p.value(format!("{kind}add {c}, {product}"));
            p.store(&sum, &ij);
        };
        self.count(LENGTH, |p, i| {
            p.count(LENGTH, |p, k| {
                p.count(LENGTH, |p, j| body(p, i, k, j));
            });
        })
    }

    /// A large loop that data ends, with what `body` adds in it.
    fn parser(&mut self, body: impl FnOnce(&mut Self) -> Block) -> Block {
        let mut inner = None;
        self.repeat(|p, i, _| {
            p.work(300);
            inner = Some(body(p));
            p.load("i32", 1, i)
        });
        inner.unwrap()
    }

    /// What becomes of the loop with each of `headers`: its fast loop's shapes, or why it has none.
    fn outcomes(&self, level: &str, config: &Config, headers: &[Block]) -> Vec<Plan> {
        let mut func = parse(&format!("{}return\n}}", self.text));
        let mut flags = settings::builder();
        flags.set("opt_level", level).unwrap();
        let mut isa = cranelift_codegen::isa::lookup_by_name("x86_64").unwrap();
        isa.enable("sse42").unwrap();
        let remarks = optimize(&mut func, &*isa.finish(Flags::new(flags)).unwrap(), config);
        verify(&func);
        let of = |&header: &Block| {
            let mut own = remarks.iter().filter(|remark| remark.header == header);
            own.find_map(|remark| match &remark.outcome {
                Outcome::Applied { levels, .. } if !levels.is_empty() => Some(Ok(levels.clone())),
                &Outcome::Declined {
                    transform: Transform::FastLoop,
                    reason,
                } => Some(Err(reason)),
                _ => None,
            })
            .unwrap()
        };
        headers.iter().map(of).collect()
    }

    fn estimate(&self, header: Block) -> Estimate {
        let func = parse(&format!("{}return\n}}", self.text));
        let (structure, unlimited) = (Structure::new(&func), Default::default());
        let estimates = Estimates::new(&func, &structure, Effort::Balanced, &unlimited, &());
        estimates.estimate(structure.loops.headed_by(header).unwrap())
    }

    fn plan(&self, config: &Config, header: Block) -> Plan {
        self.outcomes("speed", config, &[header]).remove(0)
    }
}

type Plan = Result<Vec<Shape>, Reason>;

fn full() -> Config {
    Config::default().with_effort(Effort::Full)
}

#[test]
fn a_nest_in_a_large_function_gets_the_plan_that_it_gets_alone() {
    for ty in ["f32", "i32"] {
        let mut alone = Program::new();
        let header = alone.matrix_product(ty);
        let expected = alone.plan(&full(), header).unwrap();
        assert!(expected.len() == 3 && expected[2].lanes == 4);

        let mut main = Program::new();
        for _ in 0..30 {
            main.work(80);
            main.add_arrays(LENGTH);
        }
        let plain = main.matrix_product(ty);
        let parsed = main.parser(|p| p.matrix_product(ty));
        let plans = main.outcomes("speed", &Config::default(), &[plain, parsed]);
        assert_eq!(plans, [Ok(expected.clone()), Ok(expected)]);
    }
}

#[test]
fn a_loop_is_planned_where_its_function_does_little_else() {
    let with_calls = |calls| {
        let mut program = Program::new();
        program.work(calls);
        let header = program.add_arrays(LENGTH);
        assert!(program.plan(&full(), header).is_ok());
        program
            .plan(&Config::default(), header)
            .map(|plan| plan[0].lanes)
    };
    assert_eq!(
        [0, 1, 20].map(with_calls),
        [Ok(4), Ok(4), Err(Reason::Minor)]
    );
}

#[test]
fn a_loop_of_integers_is_planned_beside_one_that_multiplies() {
    let mut program = Program::new();
    let (plain, product) = (program.add_arrays(LENGTH), program.matrix_product("f32"));
    let plans = program.outcomes("speed", &Config::default(), &[plain, product]);
    assert_eq!(plans[0].as_ref().map(|plan| plan[0].lanes), Ok(4));
    assert!(plans[1].is_ok());
}

#[test]
fn a_large_loop_that_is_all_of_its_function_is_planned() {
    let mut program = Program::new();
    let header = program.count(LENGTH, |p, i| {
        let mut sum = p.load("i32", 1, i);
        for _ in 0..45 {
            let (a, b) = (p.load("i32", 1, i), p.load("i32", 2, i));
            let both = p.value(format!("bxor {a}, {sum}"));
            sum = p.value(format!("iadd {both}, {b}"));
        }
        p.store(&sum, i);
    });
    assert_eq!(program.plan(&Config::default(), header).err(), None);
}

#[test]
fn a_large_constant_count_is_evidence_enough() {
    let mut program = Program::new();
    program.work(100);
    let bound = program.int(4096);
    let header = program.add_arrays(&bound);
    assert!(program.plan(&Config::default(), header).is_ok());
}

#[test]
fn a_copy_in_a_large_loop_that_data_steers_is_short() {
    let mut program = Program::new();
    let header = program.parser(|p| p.add_arrays(LENGTH));
    assert_eq!(program.plan(&Config::default(), header), Err(Reason::Short));
    assert!(program.plan(&full(), header).is_ok());
}

#[test]
fn each_loop_of_a_driver_that_calls_is_planned() {
    let (mut program, mut headers) = (Program::new(), Vec::new());
    program.count(LENGTH, |p, _| {
        for _ in 0..20 {
            p.work(1);
            headers.push(p.add_arrays(LENGTH));
        }
    });
    let plans = program.outcomes("speed", &Config::default(), &headers);
    assert!(
        plans
            .iter()
            .all(|plan| plan.as_ref().is_ok_and(|plan| plan[0].lanes == 4))
    );
}

#[test]
fn a_small_saving_needs_a_larger_share_of_the_function() {
    let with_calls = |calls| {
        let mut program = Program::new();
        program.work(calls);
        let header = program.count(LENGTH, |p, i| {
            let [a, b] = [1, 2].map(|array| p.load("i32", array, i));
            let rotated = p.value(format!("rotl {a}, {b}"));
            p.store(&rotated, i);
        });
        program
            .plan(&Config::default(), header)
            .map(|plan| plan[0].lanes)
    };
    assert_eq!([0, 8].map(with_calls), [Ok(1), Err(Reason::Minor)]);
}

#[test]
fn a_call_for_more_fuel_does_not_count() {
    let with_test = |test: &str| {
        let mut program = Program::new();
        let header = program.count(LENGTH, |p, i| {
            let (zero, fuel) = (p.int(0), p.value(format!("isub {i}, v2")));
            let is_spent = p.value(format!("icmp {test} {fuel}, {zero}"));
            p.line(format!("brif {is_spent}, block100, block101\nblock100:"));
            p.work(1);
            p.line("jump block101\nblock101:".into());
            let x = p.load("i32", 1, i);
            p.store(&x, i);
        });
        program.estimate(header).work
    };
    assert!(with_test("sge") * 4.0 < with_test("eq"));
}

#[test]
fn a_row_whose_length_is_all_loaded_is_ragged() {
    let with_bound = |is_difference| {
        let (mut program, mut header) = (Program::new(), None);
        program.count(LENGTH, |p, i| {
            let loaded = p.load("i64", 1, i);
            let bound = match is_difference {
                true => p.value(format!("isub {LENGTH}, {loaded}")),
                false => loaded,
            };
            header = Some(p.add_arrays(&bound));
        });
        program.estimate(header.unwrap()).is_ragged
    };
    assert_eq!([false, true].map(with_bound), [true, false]);
}

#[test]
fn a_remainder_is_short() {
    let masked = |mask| {
        let mut program = Program::new();
        let mask = program.int(mask);
        let bound = program.value(format!("band {LENGTH}, {mask}"));
        let header = program.add_arrays(&bound);
        program.plan(&Config::default(), header).map(drop)
    };
    assert_eq!([7, 0xffff].map(masked), [Err(Reason::Short), Ok(())]);
}

#[test]
fn optimising_for_size_makes_one_copy_of_the_body() {
    let mut program = Program::new();
    let header = program.add_arrays(LENGTH);
    let shape = |level, config: Config| {
        program
            .outcomes(level, &config, &[header])
            .remove(0)
            .unwrap()[0]
    };
    let (lanes, copies) = (4, 1);
    assert_eq!(
        shape("speed_and_size", Config::default()),
        Shape { lanes, copies }
    );
    assert_eq!(
        shape("speed", Config::default().with_effort(Effort::Small)),
        Shape { lanes, copies }
    );
    assert!(shape("speed", Config::default()).copies > 1);
    assert!(shape("speed_and_size", full()).copies > 1);
}

#[test]
fn each_step_of_the_limit_adds_one_loop() {
    let mut program = Program::new();
    let headers = [(); 3].map(|()| program.add_arrays(LENGTH));
    for limit in 0..=3 {
        let config = Config::default().with_max_loops(limit as u32);
        let plans = program.outcomes("speed", &config, &headers);
        assert!(plans[..limit].iter().all(Result::is_ok));
        assert!(
            plans[limit..]
                .iter()
                .all(|plan| *plan == Err(Reason::Limit))
        );
    }
}

#[test]
fn planning_stops_when_the_function_has_grown_enough() {
    let mut program = Program::new();
    let headers: Vec<Block> = (0..40).map(|_| program.matrix_product("f32")).collect();
    let plans = program.outcomes(
        "speed",
        &Config::default().with_effort(Effort::Small),
        &headers,
    );
    assert!(plans[0].is_ok());
    assert_eq!(plans[39], Err(Reason::Growth));
}

#[test]
fn only_a_branch_to_an_earlier_block_can_make_a_loop() {
    let with_target = |target| {
        branches_back(&parse(&format!(
            "function %f(i32) {{
            block0(v0: i32):
                jump block1
            block1:
                br_table v0, block2, [block2, {target}]
            block2:
                return
            }}"
        )))
    };
    assert_eq!(["block1", "block2"].map(with_target), [true, false]);
}
