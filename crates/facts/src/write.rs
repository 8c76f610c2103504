//! Prints a function with its facts as comments.

use crate::{Facts, Hint, Mark, PREFIX};
use clif_loopopt::Extent;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::{
    Block, ExternalName, Function, GlobalValueData, Inst, InstBuilder, InstructionData, MemFlags,
    Opcode, Value, ValueDef,
};
use cranelift_codegen::write::{FuncWriter, PlainWriter, decorate_function};
use std::collections::HashMap;
use std::fmt::{self, Write};

impl Facts {
    /// The text of `func`, which reads back with these facts.
    ///
    /// A comment can only point at a load of a length, so a function that has none gains one.
    pub fn write(&self, func: &Function) -> String {
        // The reader cannot infer a type through an alias.
        let mut func = func.clone();
        func.dfg.resolve_all_aliases();
        let mut writer = Writer {
            facts: self,
            general: self.extents(&mut func),
        };
        if self.has(AnyEntity::Function, Mark::NeverFaults) {
            writer.general.push("nothing-faults".to_owned());
        }
        let mut text = String::new();
        decorate_function(&mut writer, &mut text, &func).expect("a string has room");
        text
    }

    fn extents(&self, func: &mut Function) -> Vec<String> {
        let mut loads = loads(func);
        let describe = |(base, &extent)| match extent {
            Extent::Bytes(bytes) => format!("extent {base} = {bytes}"),
            Extent::Value(bytes) => format!("extent {base} = {}", func.dfg.resolve_aliases(bytes)),
            Extent::Loaded {
                address,
                offset,
                flags,
                at_most,
            } => {
                let place = (func.dfg.resolve_aliases(address), offset, flags);
                let length = loads.entry(place).or_insert_with(|| add_load(func, place));
                format!("extent {base} = like {length} max {at_most}")
            }
        };
        self.extents.iter().map(describe).collect()
    }
}

/// The address, the offset and the flags of a load.
type Place = (Value, i32, MemFlags);

/// A result of a load from each place that has one.
fn loads(func: &Function) -> HashMap<Place, Value> {
    let insts = (func.layout.blocks()).flat_map(|block| func.layout.block_insts(block));
    let load = |inst| match func.dfg.insts[inst] {
        InstructionData::Load {
            opcode: Opcode::Load,
            arg,
            flags,
            offset,
        } => {
            let result = func.dfg.first_result(inst);
            let is_integer = func.dfg.value_type(result).is_int();
            is_integer.then_some(((arg, offset.into(), flags), result))
        }
        _ => None,
    };
    insts.filter_map(load).collect()
}

/// Adds a load that nothing uses, directly after its address is defined.
fn add_load(func: &mut Function, (address, offset, flags): Place) -> Value {
    let (ty, flags) = (func.dfg.value_type(address), func.dfg.mem_flags[flags]);
    let mut cursor = match func.dfg.value_def(address) {
        ValueDef::Result(inst, _) => FuncCursor::new(func).after_inst(inst),
        other => FuncCursor::new(func).at_first_inst(other.unwrap_block()),
    };
    cursor.ins().load(ty, flags, address, offset)
}

/// Cranelift's printer, with facts as comments and with the real names of symbols.
struct Writer<'a> {
    facts: &'a Facts,
    /// The facts that can stand anywhere. They follow the first block's header.
    general: Vec<String>,
}

impl Writer<'_> {
    fn write_marks(&self, w: &mut dyn Write, entity: AnyEntity) -> fmt::Result {
        let mut marks = Mark::NAMES.iter().filter(|it| self.facts.has(entity, it.0));
        marks.try_for_each(|(_, name)| write_fact(w, name))?;
        Hint::NAMES.iter().try_for_each(|&(hint, name)| {
            let value = self.facts.hints.get(&(entity, hint));
            value.map_or(Ok(()), |value| write_fact(w, &format!("{name} {value}")))
        })
    }
}

fn write_fact(w: &mut dyn Write, fact: &str) -> fmt::Result {
    writeln!(w, "    ; {PREFIX} {fact}")
}

impl FuncWriter for Writer<'_> {
    fn write_block_header(
        &mut self,
        w: &mut dyn Write,
        func: &Function,
        block: Block,
        indent: usize,
    ) -> fmt::Result {
        PlainWriter.write_block_header(w, func, block, indent)?;
        self.write_marks(w, block.into())?;
        self.general.drain(..).try_for_each(|it| write_fact(w, &it))
    }

    fn write_instruction(
        &mut self,
        w: &mut dyn Write,
        func: &Function,
        aliases: &SecondaryMap<Value, Vec<Value>>,
        inst: Inst,
        indent: usize,
    ) -> fmt::Result {
        PlainWriter.write_instruction(w, func, aliases, inst, indent)?;
        self.write_marks(w, inst.into())
    }

    fn write_entity_definition(
        &mut self,
        w: &mut dyn Write,
        func: &Function,
        entity: AnyEntity,
        value: &dyn fmt::Display,
    ) -> fmt::Result {
        let AnyEntity::GlobalValue(symbol) = entity else {
            return self.super_entity_definition(w, func, entity, value);
        };
        let mut value = value.to_string();
        // Left alone, `u1:7` would come out as `userextname0`, which names nothing.
        if let GlobalValueData::Symbol { name, .. } = &func.global_values[symbol]
            && let ExternalName::User(reference) = *name
            && let Some(name) = func.params.user_named_funcs().get(reference)
        {
            value = value.replacen(&reference.to_string(), &name.to_string(), 1);
        }
        self.super_entity_definition(w, func, entity, &value)?;
        let bytes = self.facts.constants.get(&symbol).into_iter();
        bytes.flat_map(|it| it.chunks(16)).try_for_each(|row| {
            let row: Vec<_> = row.iter().map(u8::to_string).collect();
            write_fact(w, &format!("constant {symbol} = i8 {}", row.join(" ")))
        })
    }
}
