//! Prints a function with its facts as `; embedder:` comments, so that the `clif-loopopt` command
//! optimises a written failure as the checker did.

use crate::subject::{self, Subject};
use clif_loopopt::{Embedder, Extent};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, Value};
use cranelift_codegen::write::{FuncWriter, PlainWriter, decorate_function};
use std::fmt::{self, Write};

struct Annotator<'a> {
    subject: &'a Subject,
    /// The facts about the function as a whole.
    general: Vec<String>,
}

pub fn with_facts(subject: &Subject) -> String {
    let (mut func, facts) = (subject.func.clone(), &subject.facts);
    func.dfg.resolve_all_aliases();
    let mut general = Vec::from_iter(facts.never_faults.then(|| "nothing-faults".to_owned()));
    let table = facts
        .table
        .iter()
        .fold(String::new(), |text, byte| format!("{text} {byte}"));
    general.extend(
        func.global_values
            .keys()
            .map(|symbol| format!("constant {symbol} = i8{table}")),
    );
    let mut length = None;
    let bases: Vec<_> = func
        .dfg
        .values()
        .filter(|&value| func.dfg.value_is_attached(value))
        .collect();
    for base in bases {
        let extent = match facts.extent(&func, base) {
            None => continue,
            Some(Extent::Bytes(bytes)) => bytes.to_string(),
            Some(Extent::Value(bytes)) => bytes.to_string(),
            Some(Extent::Loaded {
                address,
                offset,
                flags,
                at_most,
            }) => {
                // The comment has to name a load of the length, and guard pages need none.
                let (known, flags) = (load_of(&func, address, offset), func.dfg.mem_flags[flags]);
                let entry = func.layout.entry_block().expect("a subject has a body");
                let mut cursor = FuncCursor::new(&mut func).at_first_inst(entry);
                let length = length.get_or_insert_with(|| {
                    known.unwrap_or_else(|| cursor.ins().load(I64, flags, address, offset))
                });
                format!("like {length} max {at_most}")
            }
        };
        general.push(format!("extent {base} = {extent}"));
    }
    let mut text = String::new();
    decorate_function(&mut Annotator { subject, general }, &mut text, &func)
        .expect("a string takes any text");
    text
}

fn load_of(func: &Function, address: Value, offset: i32) -> Option<Value> {
    let accesses = subject::instructions(func)
        .filter(|&inst| subject::address(func, inst) == Some((address, offset)));
    accesses
        .flat_map(|inst| func.dfg.inst_results(inst))
        .copied()
        .next()
}

impl FuncWriter for Annotator<'_> {
    fn write_block_header(
        &mut self,
        w: &mut dyn Write,
        func: &Function,
        block: Block,
        indent: usize,
    ) -> fmt::Result {
        PlainWriter.write_block_header(w, func, block, indent)?;
        self.general
            .drain(..)
            .try_for_each(|fact| writeln!(w, "{:indent$}; embedder: {fact}", ""))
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
        let facts = &self.subject.facts;
        let (is_access, is_load) = (
            subject::address(func, inst).is_some(),
            func.dfg.insts[inst].opcode().can_load(),
        );
        let marks = [
            ("volatile", is_access && facts.is_volatile(func, inst)),
            (
                "always-accessible",
                is_load && facts.always_accessible(func, inst),
            ),
            ("poll", is_load && facts.is_poll(func, inst)),
        ];
        let mut marks = marks.into_iter().filter(|&(_, holds)| holds);
        marks.try_for_each(|(mark, _)| writeln!(w, "{:indent$}; embedder: {mark}", ""))
    }
}
