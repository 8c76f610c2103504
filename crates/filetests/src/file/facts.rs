//! The `; embedder:` comments, which state what an [`Embedder`] would know.

use anyhow::{Context, Result, anyhow, bail, ensure};
use clif_loopopt::{Embedder, Extent};
use clif_loopopt_exec::{Data, symbol_name};
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::immediates::{Imm64, Uimm64};
use cranelift_codegen::ir::{
    Block, Function, GlobalValue, GlobalValueData, Inst, InstructionData, Opcode, Value, ValueDef,
};
use cranelift_reader::SourceMap;
use std::collections::{BTreeMap, HashMap, HashSet};

/// What starts the body of such a comment.
pub const PREFIX: &str = "embedder:";

/// A fact about the access or the loop header that its comment follows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Mark {
    NeverFaults,
    AlwaysAccessible,
    Volatile,
    Poll,
    Skip,
}

/// The facts about one function.
#[derive(Default)]
pub struct Facts {
    /// The bytes of each symbol, from its start.
    constants: BTreeMap<GlobalValue, Vec<u8>>,
    extents: HashMap<Value, Extent>,
    marks: HashSet<(AnyEntity, Mark)>,
}

impl Facts {
    /// Takes in the text after [`PREFIX`], from a comment that follows `entity`.
    pub fn read(
        &mut self,
        text: &str,
        entity: AnyEntity,
        func: &Function,
        map: &SourceMap,
    ) -> Result<()> {
        let words: Vec<_> = text
            .split([' ', '\t', ','])
            .filter(|word| !word.is_empty())
            .collect();
        let opcode = match entity {
            AnyEntity::Inst(inst) => func.dfg.insts[inst].opcode(),
            _ => Opcode::Nop,
        };
        let access = opcode.can_load() || opcode.can_store();
        let (mark, fits, place) = match words[..] {
            ["constant", symbol, "=", ty, ref values @ ..] => {
                let symbol = parse_symbol(symbol, func, map)?;
                return append_values(self.constants.entry(symbol).or_default(), ty, values);
            }
            ["extent", base, "=", ref length @ ..] => {
                self.extents.insert(
                    parse_value(base, func, map)?,
                    parse_extent(length, func, map)?,
                );
                return Ok(());
            }
            ["nothing-faults"] => {
                self.marks.insert((AnyEntity::Function, Mark::NeverFaults));
                return Ok(());
            }
            ["never-faults"] => (Mark::NeverFaults, access, "a load or store"),
            ["volatile"] => (Mark::Volatile, access, "a load or store"),
            ["always-accessible"] => (Mark::AlwaysAccessible, opcode.can_load(), "a load"),
            ["poll"] => (Mark::Poll, opcode.can_load(), "a load"),
            ["skip"] => (
                Mark::Skip,
                matches!(entity, AnyEntity::Block(_)),
                "a block header",
            ),
            _ => bail!(
                "unknown fact `{}`; there are `constant GV = TYPE VALUE...`, `extent VALUE = LENGTH`, \
                 nothing-faults, never-faults, always-accessible, volatile, poll and skip",
                text.trim()
            ),
        };
        ensure!(fits, "`{}` must follow {place}", words[0]);
        self.marks.insert((entity, mark));
        Ok(())
    }

    /// The data objects that running the function needs.
    pub fn data(&self, func: &Function) -> impl Iterator<Item = Data> {
        self.constants
            .iter()
            .filter_map(|(&symbol, bytes)| match &func.global_values[symbol] {
                GlobalValueData::Symbol { name, .. } => Some(Data {
                    name: symbol_name(func, name),
                    bytes: bytes.clone(),
                }),
                _ => None,
            })
    }

    /// The facts about `entity` without which the function would mean something else, as they are
    /// written. The others only give the pass more freedom.
    pub fn binding(&self, entity: AnyEntity) -> Vec<String> {
        let marks = [
            (Mark::Volatile, "volatile"),
            (Mark::Poll, "poll"),
            (Mark::Skip, "skip"),
        ];
        let marks = marks
            .into_iter()
            .filter(|&(mark, _)| self.has(entity, mark));
        let mut facts: Vec<_> = marks.map(|(_, name)| name.to_owned()).collect();
        if let AnyEntity::GlobalValue(symbol) = entity {
            for row in self
                .constants
                .get(&symbol)
                .iter()
                .flat_map(|bytes| bytes.chunks(16))
            {
                let row: Vec<_> = row.iter().map(u8::to_string).collect();
                facts.push(format!("constant {symbol} = i8 {}", row.join(" ")));
            }
        }
        facts
    }

    fn has(&self, entity: impl Into<AnyEntity>, mark: Mark) -> bool {
        self.marks.contains(&(entity.into(), mark))
    }
}

impl Embedder for Facts {
    fn constant_data(&self, func: &Function, symbol: GlobalValue) -> Option<&[u8]> {
        let GlobalValueData::Symbol { offset, .. } = &func.global_values[symbol] else {
            return None;
        };
        self.constants
            .get(&symbol)?
            .get(usize::try_from(offset.bits()).ok()?..)
    }

    fn extent(&self, _: &Function, base: Value) -> Option<Extent> {
        self.extents.get(&base).copied()
    }

    fn never_faults(&self, _: &Function, access: Inst) -> bool {
        self.has(AnyEntity::Function, Mark::NeverFaults) || self.has(access, Mark::NeverFaults)
    }

    fn always_accessible(&self, _: &Function, load: Inst) -> bool {
        self.has(load, Mark::AlwaysAccessible)
    }

    fn is_volatile(&self, _: &Function, access: Inst) -> bool {
        self.has(access, Mark::Volatile)
    }

    fn is_poll(&self, _: &Function, load: Inst) -> bool {
        self.has(load, Mark::Poll)
    }

    fn skips_loop(&self, _: &Function, header: Block) -> bool {
        self.has(header, Mark::Skip)
    }
}

fn parse_symbol(word: &str, func: &Function, map: &SourceMap) -> Result<GlobalValue> {
    match map.lookup_str(word) {
        Some(AnyEntity::GlobalValue(symbol))
            if matches!(func.global_values[symbol], GlobalValueData::Symbol { .. }) =>
        {
            Ok(symbol)
        }
        _ => bail!("`{word}` is no `symbol` global value of {}", func.name),
    }
}

fn parse_value(word: &str, func: &Function, map: &SourceMap) -> Result<Value> {
    match map.lookup_str(word) {
        Some(AnyEntity::Value(value)) if func.dfg.value_type(value).is_int() => {
            Ok(func.dfg.resolve_aliases(value))
        }
        _ => bail!("`{word}` is no integer value of {}", func.name),
    }
}

fn parse_size(word: &str) -> Result<u64> {
    let size: Uimm64 = word
        .parse()
        .map_err(|cause| anyhow!("`{word}` is no size: {cause}"))?;
    Ok(size.into())
}

/// Reads `BYTES`, `VALUE`, or `like LOADED_VALUE [max BYTES]`.
fn parse_extent(words: &[&str], func: &Function, map: &SourceMap) -> Result<Extent> {
    let (loaded, at_most) = match *words {
        [word] if word.starts_with('v') => return Ok(Extent::Value(parse_value(word, func, map)?)),
        [word] => return Ok(Extent::Bytes(parse_size(word)?)),
        ["like", loaded] => (loaded, u64::MAX),
        ["like", loaded, "max", size] => (loaded, parse_size(size)?),
        _ => bail!("expected a number of bytes, a value, or `like VALUE [max BYTES]`"),
    };
    if let ValueDef::Result(inst, _) = func.dfg.value_def(parse_value(loaded, func, map)?)
        && let InstructionData::Load {
            opcode: Opcode::Load,
            arg,
            flags,
            offset,
        } = func.dfg.insts[inst]
    {
        let address = func.dfg.resolve_aliases(arg);
        return Ok(Extent::Loaded {
            address,
            offset: offset.into(),
            flags,
            at_most,
        });
    }
    bail!("`{loaded}` is not the result of a `load`")
}

/// Appends `values` of type `ty`, little-endian.
fn append_values(bytes: &mut Vec<u8>, ty: &str, values: &[&str]) -> Result<()> {
    for word in values {
        let wrong = || format!("`{word}` is no {ty}");
        match ty {
            "f32" => bytes.extend(word.parse::<f32>().with_context(wrong)?.to_le_bytes()),
            "f64" => bytes.extend(word.parse::<f64>().with_context(wrong)?.to_le_bytes()),
            "i8" | "i16" | "i32" | "i64" => {
                let bits: usize = ty[1..].parse()?;
                let value = word.parse::<Imm64>().ok().with_context(wrong)?.bits();
                ensure!(
                    (-1 << (bits - 1)..1 << bits).contains(&i128::from(value)),
                    wrong()
                );
                bytes.extend(&value.to_le_bytes()[..bits / 8]);
            }
            _ => bail!("expected i8, i16, i32, i64, f32 or f64, not `{ty}`"),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::File;
    use cranelift_codegen::entity::EntityRef;

    #[test]
    fn each_fact_answers_for_its_own_entity() {
        let text = "
            function %f(i64, i64, i64) {
                gv0 = symbol %table+1 ; embedder: constant gv0 = i16 0x0102, -1
                gv1 = symbol %other
            block0(v0: i64, v1: i64, v2: i64): ; embedder: skip
                v3 = load.i64 v0+8 ; embedder: always-accessible
                v4 = load.i64 v0   ; embedder: poll
                store v4, v1       ; embedder: volatile
                store v4, v2       ; embedder: never-faults
                return
            }
            ; embedder: constant gv0 = f32 1.0
            ; embedder: extent v0 = 0x20
            ; embedder: extent v1 = v4
            ; embedder: extent v2 = like v3 max 99";
        let file = File::parse("f", text).unwrap();
        let (func, facts) = (&file.units[0].func, &file.units[0].facts);
        let marked = |ask: fn(&Facts, &Function, Inst) -> bool| -> Vec<_> {
            (0..5).filter(|&i| ask(facts, func, Inst::new(i))).collect()
        };
        assert_eq!(marked(Facts::always_accessible), [0]);
        assert_eq!(marked(Facts::is_poll), [1]);
        assert_eq!(marked(Facts::is_volatile), [2]);
        assert_eq!(marked(Facts::never_faults), [3]);
        assert!(facts.skips_loop(func, Block::new(0)));

        let data = |i| facts.constant_data(func, GlobalValue::new(i));
        assert_eq!(data(0), Some(&[1, 255, 255, 0, 0, 0x80, 0x3f][..]));
        assert_eq!(data(1), None);

        let flags = func.dfg.insts[Inst::new(0)].memflags().unwrap();
        let loaded = Extent::Loaded {
            address: Value::new(0),
            offset: 8,
            flags,
            at_most: 99,
        };
        let extents = [0, 1, 2, 3].map(|i| facts.extent(func, Value::new(i)));
        let expected = [
            Some(Extent::Bytes(32)),
            Some(Extent::Value(Value::new(4))),
            Some(loaded),
            None,
        ];
        assert_eq!(extents, expected);
    }
}
