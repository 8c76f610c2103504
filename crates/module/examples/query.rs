//! A query JIT: compiles `SELECT sum(EXPR) WHERE FILTER` over columns, with and without the pass.

use anyhow::{Result, ensure};
use clif_loopopt_module::LoopOptModule;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{AbiParam, InstBuilder, MemFlagsData, Value};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Module, default_libcall_names};
use std::time::{Duration, Instant};

const COLUMNS: usize = 3;
const ROWS: usize = 10_007;

/// An expression over the 32-bit integers of one row.
enum Expr {
    Column(usize),
    Literal(i32),
    Sub(&'static Expr, &'static Expr),
    Mul(&'static Expr, &'static Expr),
    Less(&'static Expr, &'static Expr),
}

use Expr::{Column, Less, Literal, Mul, Sub};

const SQL: &str = "SELECT sum(price * (100 - discount)) WHERE quantity < 24";
const SUMMAND: Expr = Mul(&Column(0), &Sub(&Literal(100), &Column(1)));
const FILTER: Expr = Less(&Column(2), &Literal(24));

impl Expr {
    fn evaluate(&self, row: &[i32]) -> i32 {
        match *self {
            Column(index) => row[index],
            Literal(value) => value,
            Sub(x, y) => x.evaluate(row).wrapping_sub(y.evaluate(row)),
            Mul(x, y) => x.evaluate(row).wrapping_mul(y.evaluate(row)),
            Less(x, y) => (x.evaluate(row) < y.evaluate(row)).into(),
        }
    }

    fn emit(&self, b: &mut FunctionBuilder, row: &[Value]) -> Value {
        let (x, y) = match *self {
            Column(index) => return row[index],
            Literal(value) => return b.ins().iconst(I32, i64::from(value)),
            Sub(x, y) | Mul(x, y) | Less(x, y) => (x.emit(b, row), y.emit(b, row)),
        };
        match self {
            Sub(..) => b.ins().isub(x, y),
            Mul(..) => b.ins().imul(x, y),
            _ => {
                let less = b.ins().icmp(IntCC::SignedLessThan, x, y);
                b.ins().uextend(I32, less)
            }
        }
    }
}

/// Defines `fn(rows, column, column, column) -> sum`, as the plainest loop that does the job.
fn define_query(module: &mut impl Module) -> Result<FuncId> {
    let mut ctx = module.make_context();
    ctx.func.signature.params = vec![AbiParam::new(I64); 1 + COLUMNS];
    ctx.func.signature.returns = vec![AbiParam::new(I32)];
    let id = module.declare_anonymous_function(&ctx.func.signature)?;

    let mut builder_ctx = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut ctx.func, &mut builder_ctx);
    let [entry, header, body, exit] = [(); 4].map(|()| b.create_block());
    b.append_block_params_for_function_params(entry);
    let params = b.block_params(entry).to_vec();
    let index = b.append_block_param(header, I64);
    let sum = b.append_block_param(header, I32);

    b.switch_to_block(entry);
    let (first, zero) = (b.ins().iconst(I64, 0), b.ins().iconst(I32, 0));
    b.ins().jump(header, &[first.into(), zero.into()]);

    b.switch_to_block(header);
    let more = b.ins().icmp(IntCC::UnsignedLessThan, index, params[0]);
    b.ins().brif(more, body, &[], exit, &[]);

    b.switch_to_block(body);
    let offset = b.ins().imul_imm_s(index, 4);
    let load = |&column: &Value| {
        let address = b.ins().iadd(column, offset);
        b.ins().load(I32, MemFlagsData::trusted(), address, 0)
    };
    let row: Vec<_> = params[1..].iter().map(load).collect();
    let (keep, summand) = (FILTER.emit(&mut b, &row), SUMMAND.emit(&mut b, &row));
    let kept = b.ins().select(keep, summand, zero);
    let (next, total) = (b.ins().iadd_imm_s(index, 1), b.ins().iadd(sum, kept));
    b.ins().jump(header, &[next.into(), total.into()]);

    b.switch_to_block(exit);
    b.ins().return_(&[sum]);
    b.seal_all_blocks();
    b.finalize(module.target_config());

    module.define_function(id, &mut ctx)?;
    Ok(id)
}

/// The query's result, and its best time.
fn run(module: &mut JITModule, id: FuncId, rows: &[[i32; COLUMNS]]) -> Result<(i32, Duration)> {
    type Query = extern "C" fn(usize, *const i32, *const i32, *const i32) -> i32;
    module.finalize_definitions()?;
    // SAFETY: `define_query` gave it this signature, and it reads `rows.len()` values per column.
    let query =
        unsafe { std::mem::transmute::<*const u8, Query>(module.get_finalized_function(id)) };
    let [a, b, c] = [0, 1, 2].map(|i| rows.iter().map(|row| row[i]).collect::<Vec<_>>());
    let (mut sum, mut best) = (0, Duration::MAX);
    for _ in 0..200 {
        let start = Instant::now();
        sum = query(rows.len(), a.as_ptr(), b.as_ptr(), c.as_ptr());
        best = best.min(start.elapsed());
    }
    Ok((sum, best))
}

fn jit() -> Result<JITModule> {
    let builder = JITBuilder::with_flags(&[("opt_level", "speed")], default_libcall_names())?;
    Ok(JITModule::new(builder))
}

fn main() -> Result<()> {
    let rows: Vec<_> = (0..ROWS as i32)
        .map(|i| [i % 997, i % 11, i % 50])
        .collect();
    let kept = rows.iter().filter(|row| FILTER.evaluate(*row) != 0);
    let expected: i32 = kept.map(|row| SUMMAND.evaluate(row)).sum();
    println!("{SQL} over {ROWS} rows is {expected}");

    let mut stock = jit()?;
    let stock_query = define_query(&mut stock)?;

    let mut optimized = LoopOptModule::new(jit()?);
    let optimized_query = define_query(&mut optimized)?;
    for remark in optimized.remarks() {
        println!("{remark}");
    }

    for (name, module, id) in [
        ("stock", &mut stock, stock_query),
        ("with the pass", &mut *optimized, optimized_query),
    ] {
        let (sum, time) = run(module, id, &rows)?;
        ensure!(sum == expected, "{name}: the sum is {sum}");
        println!("{name:>13}: {time:.1?}");
    }
    Ok(())
}

#[test]
fn both_give_the_sum() -> Result<()> {
    main()
}
