//! Writes an object file with a loop over a constant table, links it with `cc` and runs it.

use anyhow::{Context, Result, ensure};
use clif_loopopt_module::LoopOptModule;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{AbiParam, InstBuilder, MemFlagsData};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{DataDescription, DataId, Linkage, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use std::fs;
use std::process::Command;

/// Highest power first.
const COEFFICIENTS: [u8; 6] = [2, 0, 0, 1, 0, 7];

const MAIN_C: &str = r#"
#include <stdio.h>
int polynomial(int x);
int main(void) { printf("%d", polynomial(10)); }
"#;

/// Defines `int polynomial(int x)`, by Horner's rule over `table`.
fn define_polynomial(module: &mut impl Module, table: DataId) -> Result<()> {
    let mut ctx = module.make_context();
    ctx.func.signature.params.push(AbiParam::new(I32));
    ctx.func.signature.returns.push(AbiParam::new(I32));
    let id = module.declare_function("polynomial", Linkage::Export, &ctx.func.signature)?;
    let symbol = module.declare_data_in_func(table, &mut ctx.func);

    let mut builder_ctx = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut ctx.func, &mut builder_ctx);
    let [entry, body, exit] = [(); 3].map(|()| b.create_block());
    let x = b.append_block_param(entry, I32);
    let index = b.append_block_param(body, I64);
    let sum = b.append_block_param(body, I32);

    b.switch_to_block(entry);
    let table = b.ins().symbol_value(I64, symbol);
    let (first, zero) = (b.ins().iconst(I64, 0), b.ins().iconst(I32, 0));
    b.ins().jump(body, &[first.into(), zero.into()]);

    b.switch_to_block(body);
    let address = b.ins().iadd(table, index);
    let coefficient = b.ins().uload8(I32, MemFlagsData::trusted(), address, 0);
    let product = b.ins().imul(sum, x);
    let total = b.ins().iadd(product, coefficient);
    let next = b.ins().iadd_imm_s(index, 1);
    let len = b.ins().iconst(I64, COEFFICIENTS.len() as i64);
    let more = b.ins().icmp(IntCC::UnsignedLessThan, next, len);
    b.ins()
        .brif(more, body, &[next.into(), total.into()], exit, &[]);

    b.switch_to_block(exit);
    b.ins().return_(&[total]);
    b.seal_all_blocks();
    b.finalize(module.target_config());
    Ok(module.define_function(id, &mut ctx)?)
}

fn main() -> Result<()> {
    let mut flags = settings::builder();
    flags.set("opt_level", "speed")?;
    flags.enable("is_pic")?;
    let isa = cranelift_native::builder().map_err(anyhow::Error::msg)?;
    let isa = isa.finish(settings::Flags::new(flags))?;
    let builder = ObjectBuilder::new(isa, "polynomial", default_libcall_names())?;
    let mut module = LoopOptModule::new(ObjectModule::new(builder));

    // The table is defined before the function, so that the pass can read it.
    let table = module.declare_data("coefficients", Linkage::Local, false, false)?;
    let mut data = DataDescription::new();
    data.define(COEFFICIENTS.into());
    module.define_data(table, &data)?;
    define_polynomial(&mut module, table)?;
    for remark in module.remarks() {
        println!("{remark}");
    }

    let dir = tempfile::tempdir()?;
    let object = module.into_inner().finish().emit()?;
    fs::write(dir.path().join("polynomial.o"), object)?;
    fs::write(dir.path().join("main.c"), MAIN_C)?;
    let linked = Command::new("cc")
        .args(["main.c", "polynomial.o", "-o", "main"])
        .current_dir(&dir)
        .status()
        .context("cannot run `cc`")?;
    ensure!(linked.success(), "`cc` failed");

    let output = Command::new(dir.path().join("main")).output()?;
    let printed = String::from_utf8(output.stdout)?;
    println!("2x^5 + x^2 + 7 at x = 10 is {printed}");
    ensure!(printed == "200107", "that is wrong");
    Ok(())
}

#[test]
fn the_program_links_and_runs() -> Result<()> {
    main()
}
