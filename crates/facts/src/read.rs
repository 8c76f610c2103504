//! Parses one comment.

use crate::{Facts, Hint, Mark};
use anyhow::{Context, Result, anyhow, bail, ensure};
use clif_loopopt::Extent;
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::immediates::{Imm64, Uimm64};
use cranelift_codegen::ir::{
    Function, GlobalValue, GlobalValueData, InstructionData, Opcode, Value, ValueDef,
};
use cranelift_reader::SourceMap;

impl Facts {
    /// Takes in the text after [`PREFIX`](crate::PREFIX), from a comment that follows `entity`.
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
        match words[..] {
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
            [name, number]
                if let Some((hint, _)) = Hint::NAMES.into_iter().find(|it| it.1 == name) =>
            {
                let value = number.parse().ok().filter(|&value| hint.allows(value));
                let (fits, place, range) = match hint {
                    Hint::Bias => (
                        matches!(entity, AnyEntity::Inst(inst) if func.dfg.insts[inst].opcode() == Opcode::Brif),
                        "a `brif`",
                        "from 0 to 1",
                    ),
                    _ => (
                        matches!(entity, AnyEntity::Block(_)),
                        "a block header",
                        "of 0 or more",
                    ),
                };
                ensure!(fits, "`{name}` must follow {place}");
                self.hints.insert(
                    (entity, hint),
                    value.with_context(|| format!("`{number}` is no number {range}"))?,
                );
                return Ok(());
            }
            _ => {}
        }
        let Some((mark, name)) = Mark::NAMES.into_iter().find(|it| words == [it.1]) else {
            bail!(
                "unknown fact `{}`; there are `constant GV = TYPE VALUE...`, `extent VALUE = LENGTH`, \
                 `trips N`, `frequency N`, `bias P`, nothing-faults, never-faults, always-accessible, volatile, poll and skip",
                text.trim()
            );
        };
        let (fits, place) = mark.fits(func, entity);
        ensure!(fits, "`{name}` must follow {place}");
        self.marks.insert((entity, mark));
        Ok(())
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
