//! Expansions are evaluated against their expressions, counted, and compiled for each target.

use super::{Expander, price};
use crate::testing::{parse, verify};
use clif_scev::{BinOp, Cond, Expr, Exprs, Leaf, Scaling};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode, TrapCode, Type, Value};
use cranelift_codegen::{Context, isa, settings};
use fastrand::Rng;
use rustc_hash::FxHashMap;

/// A function of four parameters, into which expressions are expanded.
struct Bench {
    func: Function,
    end: Inst,
    x: Exprs,
    expander: Expander,
    leaves: [Expr; 4],
}

impl Bench {
    fn new(ty: Type) -> Bench {
        let func = parse(&format!(
            "function %f({ty}, {ty}, {ty}, {ty}) {{
            block0(v0: {ty}, v1: {ty}, v2: {ty}, v3: {ty}):
                return
            }}"
        ));
        let mut x = Exprs::new();
        Bench {
            leaves: [0, 1, 2, 3].map(|n| x.value(ty, Value::from_u32(n))),
            end: Inst::from_u32(0),
            func,
            x,
            expander: Expander::default(),
        }
    }

    fn insts(&self) -> impl Iterator<Item = Inst> {
        let entry = self.func.layout.entry_block().unwrap();
        let insts = self.func.layout.block_insts(entry);
        insts.filter(|&inst| inst != self.end)
    }

    /// The value, and the new instructions other than constants.
    fn expand(&mut self, e: Expr) -> (Value, Vec<Opcode>) {
        let before = self.insts().count();
        let mut pos = FuncCursor::new(&mut self.func).at_inst(self.end);
        let value = self.expander.expand(&mut self.x, &mut pos, e);
        let new = (self.insts().skip(before)).map(|inst| self.func.dfg.insts[inst].opcode());
        (value, new.filter(|&op| op != Opcode::Iconst).collect())
    }

    /// Every value for these arguments. Panics if an instruction would trap.
    fn run(&self, arguments: [i64; 4]) -> FxHashMap<Value, i64> {
        let (dfg, mut x) = (&self.func.dfg, Exprs::new());
        let mut values: FxHashMap<_, _> = (0..).map(Value::from_u32).zip(arguments).collect();
        for inst in self.insts() {
            let constant = |v: &Value| x.constant(dfg.value_type(*v), values[v]);
            let args: Vec<_> = dfg.inst_args(inst).iter().map(constant).collect();
            let result = dfg.first_result(inst);
            let folded = x.instruction(&dfg.insts[inst], dfg.value_type(result), &args);
            values.insert(result, x.as_const(folded.expect("no trap")).unwrap());
        }
        values
    }

    fn random(&mut self, rng: &mut Rng, pool: &[Expr]) -> Expr {
        let x = &mut self.x;
        let [a, b, c] = [(); 3].map(|()| pool[rng.usize(..pool.len())]);
        let ty = x.ty(a);
        let constant = x.constant(ty, edgy(rng));
        let operand = if rng.bool() { b } else { constant };
        match rng.u8(..24) {
            0..=5 => x.add(a, operand),
            6..=8 => x.sub(a, b),
            9..=14 => x.mul(a, operand),
            15..=17 => {
                use BinOp::*;
                let ops = [
                    Smin, Smax, Umin, Umax, Udiv, Urem, Sdiv, Srem, Shl, Ushr, Sshr,
                ];
                x.binary(rng.choice(ops).unwrap(), a, operand)
            }
            18 => {
                let cond = Cond::new(*rng.choice(IntCC::all()).unwrap(), a, operand);
                match rng.bool() {
                    true => x.select(cond, b, c),
                    false => x.boolean(ty, cond),
                }
            }
            19 => {
                let (narrow, wide) = (x.trunc(a, I8), x.sext(b, I64));
                let (narrow, wide) = (x.zext(narrow, ty), x.clz(wide));
                let wide = x.trunc(wide, ty);
                let count = x.ctz(c);
                x.sum(ty, 0, [(1, narrow), (1, wide), (-1, count)])
            }
            20 => x.choose(a, rng.u32(2..8)),
            21 => match rng.bool() {
                true => x.geometric(Scaling::Mul, a, b, operand),
                false => {
                    let by = x.constant(ty, rng.i64(2..12));
                    x.geometric(Scaling::Udiv, a, by, b)
                }
            },
            _ => {
                let power = 1 << rng.u32(..ty.bits());
                let divisor = x.constant(ty, power);
                let quotient = x.udiv(a, divisor);
                x.scale(
                    quotient,
                    if rng.bool() {
                        power
                    } else {
                        power.wrapping_neg()
                    },
                )
            }
        }
    }
}

fn edgy(rng: &mut Rng) -> i64 {
    match rng.u8(..4) {
        0 => rng.i64(..),
        1 => (-1i64 << rng.choice([2, 7, 15, 31, 63]).unwrap()).wrapping_sub(rng.i64(0..2)),
        _ => rng.i64(-4..9),
    }
}

/// A bench in which related random expressions have been expanded one after another.
fn random_bench(rng: &mut Rng, ty: Type) -> (Bench, Vec<(Expr, Value)>) {
    let mut bench = Bench::new(ty);
    let (mut pool, mut expanded) = (bench.leaves.to_vec(), Vec::new());
    for _ in 0..30 {
        let e = bench.random(rng, &pool);
        if bench.x.is_oversized(e) {
            continue;
        }
        pool.push(e);
        if rng.bool() {
            let cost = bench
                .expander
                .try_cost(&mut bench.x, &[e], &|_| true)
                .unwrap();
            let (value, opcodes) = bench.expand(e);
            if opcodes.iter().all(|op| !op.can_trap()) {
                assert_eq!(cost, opcodes.into_iter().map(price).sum());
            }
            assert_eq!(bench.expand(e), (value, vec![]));
            expanded.push((e, value));
        }
    }
    verify(&bench.func);
    (bench, expanded)
}

#[test]
fn expansions_equal_their_expressions_and_never_trap() {
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let ty = [I8, I16, I32, I64][seed as usize % 4];
        let (bench, expanded) = random_bench(&mut rng, ty);
        for _ in 0..6 {
            let arguments = [(); 4].map(|()| edgy(&mut rng));
            let values = bench.run(arguments);
            let leaf = |leaf| match leaf {
                Leaf::Value(v) => Some(values[&v]),
                _ => None,
            };
            for &(e, value) in &expanded {
                let spare = 64 - ty.bits();
                let wanted = bench.x.evaluate(e, &leaf);
                let agrees = wanted.is_none_or(|w| w << spare == values[&value] << spare);
                assert!(
                    agrees,
                    "seed {seed}: {}\n{}",
                    bench.x.display(e),
                    bench.func
                );
            }
        }
    }
}

#[test]
fn expansions_lower_on_every_target() {
    for triple in ["x86_64", "aarch64", "riscv64"] {
        let flags = settings::Flags::new(settings::builder());
        let isa = isa::lookup_by_name(triple).unwrap().finish(flags).unwrap();
        for seed in 0..80 {
            let ty = [I8, I16, I32, I64][seed as usize % 4];
            let (mut bench, expanded) = random_bench(&mut Rng::with_seed(seed), ty);
            for (_, value) in expanded {
                let mut pos = FuncCursor::new(&mut bench.func).at_inst(bench.end);
                pos.ins().trapz(value, TrapCode::INTEGER_OVERFLOW);
            }
            let mut context = Context::for_function(bench.func);
            let compiled = context.compile(&*isa, &mut Default::default());
            compiled.unwrap_or_else(|error| panic!("{triple}: {}", error.inner));
        }
    }
}

#[test]
fn takes_the_cheapest_way() {
    use Opcode::*;
    let mut bench = Bench::new(I32);
    let [a, b, c, d] = bench.leaves;
    let x = &mut bench.x;
    let (ab, cd, sum, other) = (x.mul(a, b), x.mul(c, d), x.add(a, b), x.add(c, d));
    let (t, trips, eight) = (x.add(ab, cd), x.smax(a, d), x.constant(I32, 8));
    let (times, rounded) = (x.mul(t, trips), x.udiv(c, eight));
    let steps: [(Expr, &[Opcode]); 9] = [
        (x.offset(t, 4), &[Imul, Imul, Iadd, Iadd]),
        (x.offset(t, 12), &[Iadd]),
        (x.add(t, times), &[Smax, Iadd, Imul]),
        (x.mul(ab, d), &[Imul]),
        (x.sum(I32, 1, [(4, t), (-1, c)]), &[Ishl, Isub, Iadd]),
        (x.scale(rounded, 8), &[Band]),
        (x.mul(sum, other), &[Iadd, Iadd, Imul]),
        (x.sum(I32, 0, [(7, b), (-7, d)]), &[Isub, Imul]),
        (x.neg(t), &[Ineg]),
    ];
    for (e, opcodes) in steps {
        assert_eq!(bench.expand(e).1, opcodes, "{}", bench.x.display(e));
    }
}

#[test]
fn refuses_missing_leaves_and_works_around_them() {
    let mut bench = Bench::new(I64);
    let ([a, b, c, _], x, expander) = (bench.leaves, &mut bench.x, &mut bench.expander);
    let symbol = x.symbol(I64, 0);
    let (wanted, known) = (x.sum(I64, 0, [(8, symbol), (1, b)]), x.add(symbol, a));
    let mut pos = FuncCursor::new(&mut bench.func).at_inst(bench.end);
    assert_eq!(expander.try_cost(x, &[wanted], &|_| true), None);
    assert_eq!(expander.try_cost(x, &[c], &|_| false), None);

    let mark = expander.mark();
    expander.know(x, known, Value::from_u32(3));
    let value = expander.expand(x, &mut pos, wanted);
    expander.rollback(mark);
    assert_eq!(expander.try_cost(x, &[wanted], &|_| true), None);
    assert_eq!(bench.run([5, 100, 0, 7])[&value], 116);
}

#[test]
fn deep_and_shared_expressions_take_little_stack_and_time() {
    let expand = || {
        let mut bench = Bench::new(I32);
        let [mut chain, mut square, c, _] = bench.leaves;
        for n in 0..20_000 {
            let bound = bench.x.offset(c, n);
            chain = bench.x.umin(chain, bound);
        }
        for _ in 0..40 {
            let product = bench.x.mul(square, square);
            square = bench.x.add(product, square);
        }
        let (chain, square) = (bench.expand(chain).0, bench.expand(square));
        // Linear in the 40 steps, though the arena multiplies some of them out.
        assert!(square.1.len() < 40 * 20, "{}", square.1.len());
        let values = bench.run([9, 3, -5, 0]);
        let wanted = (0..40).fold(3i32, |x, _| x.wrapping_mul(x).wrapping_add(x));
        assert_eq!((values[&chain], values[&square.0]), (0, wanted.into()));
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10);
    thread.spawn(expand).unwrap().join().unwrap();
}
