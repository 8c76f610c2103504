//! Builds the object file of a batch: the programs, and `driver.clif` around them.

use super::tools::Guest;
use crate::glue;
use crate::program::{Program, SIGNALS};
use anyhow::Result;
use cranelift_module::{DataDescription, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};

/// An ELF object with a `main` that makes the calls in a ledger of `programs`.
pub fn object(guest: &Guest, programs: &[&Program]) -> Result<Vec<u8>> {
    let isa = crate::isa(
        Some(&format!("{}-unknown-linux-gnu", guest.name)),
        &["opt_level=none"],
    )?;
    let mut module = ObjectModule::new(ObjectBuilder::new(isa, "driver", default_libcall_names())?);

    let mut ids = Vec::new();
    for program in programs {
        ids.extend(program.define(&mut module)?);
    }
    let mut addresses = filled(vec![0; 8 * ids.len()]);
    for (offset, id) in (0..).step_by(8).zip(ids) {
        let function = module.declare_func_in_data(id, &mut addresses);
        addresses.write_function_addr(offset, function);
    }
    let signals = SIGNALS.iter().map(|&signal| signal as u8).chain([0]);
    let data = [
        ("%addresses", addresses),
        ("%signals", filled(signals.collect())),
        ("%pc_offset", filled(guest.pc_offset.to_le_bytes().into())),
        ("%frame", zeros(2048)),
        ("%action", zeros(256)),
        ("%signal_stack", zeros(0x4_0000)),
    ];
    let mut symbols = Vec::new();
    for (name, mut description) in data {
        let id = module.declare_anonymous_data(true, false)?;
        description.set_align(64);
        module.define_data(id, &description)?;
        symbols.push((name, id));
    }
    glue::define_support(&mut module, include_str!("driver.clif"), &symbols)?;
    Ok(module.finish().emit()?)
}

fn filled(bytes: Vec<u8>) -> DataDescription {
    let mut description = DataDescription::new();
    description.define(bytes.into());
    description
}

fn zeros(size: usize) -> DataDescription {
    let mut description = DataDescription::new();
    description.define_zeroinit(size);
    description
}
