//! Writes a function, its facts and one input as a filetest, and reads them back.
//!
//! What CLIF cannot say stands in `; case KEY VALUE...` comments. Addresses are written from the
//! start of the data buffer, so that a case runs on any machine.

use crate::context::{self, HOST};
use crate::subject::{Addresses, DATA_SIZE, Facts, Input, Subject};
use anyhow::{Context, Result, bail, ensure};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{RelSourceLoc, ValueLabel, ValueLabelAssignments, ValueLabelStart};
use cranelift_codegen::isa::TargetIsa;

/// The filetest for `subject` on `input`, with `title` as its first comment.
pub fn write(
    title: &str,
    subject: &Subject,
    input: Option<&Input>,
    isa: &dyn TargetIsa,
    at: Addresses,
) -> String {
    let mut lines: Vec<_> = title.lines().map(|line| format!(";; {line}")).collect();
    let features = isa
        .isa_flags()
        .into_iter()
        .filter(|flag| flag.as_bool() == Some(true));
    let features: String = features.map(|flag| format!(" {}", flag.name)).collect();
    lines.push(format!(
        "test compile\nset opt_level=speed\ntarget {}{features}\n",
        isa.triple().architecture
    ));
    lines.push(clif_loopopt_facts::with_facts(
        &subject.func,
        &subject.facts,
    ));
    if !subject.func.dfg.ext_funcs.is_empty() {
        lines.push(HOST.to_string());
    }
    lines.extend(describe(subject, input, at));
    lines.join("\n") + "\n"
}

/// The `; case` lines.
pub fn describe(subject: &Subject, input: Option<&Input>, at: Addresses) -> Vec<String> {
    let mut facts = subject.facts.clone();
    let mut lines: Vec<_> = switches(&mut facts)
        .into_iter()
        .filter(|(_, on)| **on)
        .map(|(name, _)| name.to_owned())
        .collect();
    lines.extend(
        facts
            .extents
            .iter()
            .map(|(base, bytes)| format!("extent {base} {bytes}")),
    );
    lines.extend((!facts.table.is_empty()).then(|| format!("table {}", hex(&facts.table))));
    let labels = subject.func.dfg.values_labels.iter().flatten();
    let labelled = labels.filter(|&(&value, _)| subject.func.dfg.value_is_real(value));
    lines.extend(labelled.map(|(value, _)| format!("label {value}")));
    if let Some(input) = input {
        let number = |n: u64| match n.wrapping_sub(at.data) as i64 {
            offset if offset.unsigned_abs() < 1 << 40 => format!("data{offset:+}"),
            _ if (n as i64).unsigned_abs() < 100_000 => (n as i64).to_string(),
            _ => format!("{n:#x}"),
        };
        lines.push(input.args.iter().fold("args".to_owned(), |line, &arg| {
            format!("{line} {}", number(arg))
        }));
        let fields = input
            .context
            .as_chunks()
            .0
            .iter()
            .map(|&field| u64::from_le_bytes(field))
            .enumerate();
        lines.extend(
            fields
                .filter(|&(_, n)| n != 0)
                .map(|(field, n)| format!("context {} {}", 8 * field, number(n))),
        );
        let rows = input
            .data
            .chunks(32)
            .enumerate()
            .filter(|(_, row)| row.iter().any(|&byte| byte != 0));
        lines.extend(rows.map(|(row, bytes)| format!("data {} {}", 32 * row, hex(bytes))));
    }
    lines.iter().map(|line| format!("; case {line}")).collect()
}

fn switches(facts: &mut Facts) -> [(&'static str, &mut bool); 5] {
    [
        ("heap-is-vouched", &mut facts.heap_is_vouched),
        ("heap-is-fixed", &mut facts.heap_is_fixed),
        ("never-faults", &mut facts.never_faults),
        ("volatile", &mut facts.volatile),
        ("describes-context", &mut facts.describes_context),
    ]
}

fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect::<Vec<_>>()
        .join(" ")
}

/// The first function of `text`, its facts, and its input if it has one.
pub fn read(text: &str, at: Addresses) -> Result<(Subject, Option<Input>)> {
    let func = cranelift_reader::parse_functions(text)?
        .into_iter()
        .next()
        .context("there is no function")?;
    let params = &func.signature.params;
    let is_callable = params.first().is_some_and(|first| first.value_type == I64)
        && params.iter().all(|p| p.value_type.bits() <= 64);
    ensure!(
        is_callable,
        "{} must take the context as an i64, then scalars of up to 64 bits",
        func.name
    );
    let arity = params.len() - 1;
    let mut subject = Subject {
        func,
        facts: Facts::default(),
    };
    let mut input = Input {
        args: Vec::new(),
        context: [0; context::SIZE],
        data: vec![0; DATA_SIZE],
    };
    let mut has_args = false;
    for (n, line) in text.lines().enumerate() {
        if let [";", "case", key, ref values @ ..] = line.split_whitespace().collect::<Vec<_>>()[..]
        {
            has_args |= key == "args";
            apply(key, values, arity, at, &mut subject, &mut input)
                .with_context(|| format!("{}: bad `case {key}`", n + 1))?;
        }
    }
    Ok((subject, has_args.then_some(input)))
}

fn apply(
    key: &str,
    values: &[&str],
    arity: usize,
    at: Addresses,
    Subject { func, facts }: &mut Subject,
    input: &mut Input,
) -> Result<()> {
    let number = |word: &str| match (word.strip_prefix("data"), word.strip_prefix("0x")) {
        (Some(offset), _) => offset
            .parse()
            .map(|offset| at.data.wrapping_add_signed(offset)),
        (_, Some(digits)) => u64::from_str_radix(digits, 16),
        _ => word.parse::<i64>().map(|n| n as u64),
    };
    let bytes = |words: &[&str]| {
        words
            .iter()
            .map(|word| u8::from_str_radix(word, 16))
            .collect::<Result<Vec<_>, _>>()
    };
    let put = |buffer: &mut [u8], offset: &str, bytes: &[u8]| {
        let place = buffer
            .get_mut(offset.parse()?..)
            .and_then(|rest| rest.get_mut(..bytes.len()));
        place
            .context("it lies outside the buffer")?
            .copy_from_slice(bytes);
        Ok(())
    };
    match (key, values) {
        ("args", _) => {
            ensure!(
                values.len() == arity,
                "the function takes {arity} after the context"
            );
            input.args = values
                .iter()
                .map(|word| number(word))
                .collect::<Result<_, _>>()?;
        }
        ("extent", [base, bytes]) => {
            let (base, bytes) = (base.parse()?, bytes.parse()?);
            ensure!(base < arity && bytes < arity, "there is no such argument");
            facts.extents.push((base, bytes));
        }
        ("label", [name]) => {
            let value = func.dfg.values().find(|value| value.to_string() == *name);
            let value = value.context("there is no such value")?;
            let start = ValueLabelStart {
                from: RelSourceLoc::new(0),
                label: ValueLabel::from_u32(value.as_u32()),
            };
            let labels = func.dfg.values_labels.get_or_insert_default();
            labels.insert(value, ValueLabelAssignments::Starts(vec![start]));
        }
        ("table", _) => facts.table = bytes(values)?,
        ("context", [offset, value]) => {
            return put(&mut input.context, offset, &number(value)?.to_le_bytes());
        }
        ("data", [offset, rest @ ..]) => return put(&mut input.data, offset, &bytes(rest)?),
        _ => match switches(facts)
            .into_iter()
            .find(|(name, _)| *name == key && values.is_empty())
        {
            Some((_, on)) => *on = true,
            None => bail!("no such key takes {} values", values.len()),
        },
    }
    Ok(())
}
