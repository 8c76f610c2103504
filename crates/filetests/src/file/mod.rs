//! A CLIF file: its header, its functions and what their comments say.

mod calls;
mod header;
mod source;

pub use calls::CallLine;
pub use header::{Header, Target};

use anyhow::{Context, Error, Result, anyhow, bail};
use clif_loopopt::Transform;
use clif_loopopt_exec::{Data, catch_panic, symbol_name};
use clif_loopopt_facts::{self as facts, Facts};
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::{Function, GlobalValueData};
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::FlagsOrIsa;
use cranelift_reader::{Details, ParseOptions, SourceMap};
use std::fmt::Display;
use std::ops::RangeInclusive;

/// What starts the body of a comment that describes a parameter.
const PARAM: &str = "param:";

/// A parsed file, of bare functions or a filetest.
pub struct File {
    name: String,
    pub(crate) text: String,
    pub(crate) header: Header,
    /// The comments ahead of the first function, other than directives.
    pub(crate) preamble: Vec<Comment>,
    pub(crate) units: Vec<Unit>,
}

/// A function, with the comments from its first line up to the next function.
pub struct Unit {
    pub(crate) func: Function,
    /// From `function` to the closing brace.
    pub(crate) lines: RangeInclusive<usize>,
    map: SourceMap,
    pub(crate) calls: Vec<CallLine>,
    pub(crate) facts: Facts,
    pub(crate) disabled: Vec<Transform>,
    /// The comments that are none of the above.
    pub(crate) comments: Vec<Comment>,
}

/// A comment, with its semicolons and without trailing space.
pub struct Comment {
    pub line: usize,
    pub text: String,
}

impl Comment {
    /// The text without its semicolons.
    pub fn body(&self) -> &str {
        self.text.trim_start_matches([';', ' ', '\t'])
    }
}

impl File {
    /// Parses `text`. Errors call it `name`.
    pub fn parse(name: &str, text: &str) -> Result<File> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let readable = &source::readable(name, text)?;
        let lines: Vec<_> = readable.split('\n').collect();
        let parsed =
            catch_panic(|| cranelift_reader::parse_test(readable, ParseOptions::default()))
                .with_context(|| format!("{name}: Cranelift's parser gave up"))?
                .map_err(|error| {
                    anyhow!(
                        "{name}:{}: {}",
                        error.location.line_number.max(1),
                        error.message
                    )
                })?;
        // The reader gives no line for a comment, but its text is a slice of ours.
        let locate = |comment: &cranelift_reader::Comment| Comment {
            line: lines.partition_point(|line| line.as_ptr() <= comment.text.as_ptr()),
            text: comment.text.trim_end().to_owned(),
        };
        let first = parsed
            .functions
            .first()
            .map(|(_, details)| details.location.line_number);
        let mut file = File {
            name: name.to_owned(),
            text: text.to_owned(),
            header: Header::parse(&lines[..first.map_or(lines.len(), |line| line - 1)]),
            preamble: Vec::new(),
            units: Vec::new(),
        };

        let mut disabled = Vec::new();
        for comment in parsed.preamble_comments.iter().map(locate) {
            if !read_preamble(&comment, &mut disabled).with_context(|| file.at(comment.line))? {
                file.preamble.push(comment);
            }
        }
        for (func, mut details) in parsed.functions {
            let comments = std::mem::take(&mut details.comments);
            let mut unit = Unit::new(func, details, &lines);
            unit.disabled.clone_from(&disabled);
            for (entity, comment) in comments.iter().map(|c| (c.entity, locate(c))) {
                let line = comment.line;
                unit.read(entity, comment).with_context(|| file.at(line))?;
            }
            file.units.push(unit);
        }
        Ok(file)
    }

    /// The name that it was parsed under.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The functions, in order.
    pub fn units(&self) -> &[Unit] {
        &self.units
    }

    /// The data objects that running the functions needs.
    pub fn data(&self) -> Vec<Data> {
        let mut data = Vec::new();
        for Unit { func, facts, .. } in &self.units {
            for (symbol, bytes) in facts.constants() {
                if let GlobalValueData::Symbol { name, .. } = &func.global_values[symbol] {
                    let (name, bytes) = (symbol_name(func, name), bytes.to_vec());
                    data.push(Data { name, bytes });
                }
            }
        }
        data
    }

    /// The target that `"TRIPLE FEATURE..."` names, or the host, under the file's `set` lines and
    /// then `settings`. Unless they say otherwise, `opt_level` is `speed`.
    pub fn isa(&self, target: Option<&str>, settings: &[String]) -> Result<OwnedTargetIsa> {
        let bare = clif_loopopt_exec::isa(target, &[])?;
        let words = self.header.settings_for(&*bare).iter().chain(settings);
        clif_loopopt_exec::isa(target, &words.map(String::as_str).collect::<Vec<_>>())
    }

    /// Runs Cranelift's verifier on every function, for no target in particular.
    pub fn verify(&self) -> Result<()> {
        let host = self.isa(None, &[])?;
        self.units
            .iter()
            .try_for_each(|unit| self.verify_unit(unit, any_target(&unit.func, &*host)))
    }

    pub(crate) fn verify_unit(&self, unit: &Unit, target: FlagsOrIsa) -> Result<()> {
        if unit.func.layout.entry_block().is_none() {
            return Err(self.error(unit.line(), format!("{} has no blocks", unit.func.name)));
        }
        let verdict = catch_panic(|| cranelift_codegen::verify_function(&unit.func, target))
            .with_context(|| format!("{}: Cranelift's verifier gave up", self.at(unit.line())))?;
        verdict.map_err(|errors| {
            let lines = errors.0.iter().map(|error| {
                let place = self.at(unit.line_of(error.location));
                match &error.context {
                    Some(context) => format!("{place}: {}, in `{context}`", error.message),
                    None => format!("{place}: {}", error.message),
                }
            });
            anyhow!(lines.collect::<Vec<_>>().join("\n"))
        })
    }

    /// `name:line`.
    pub fn at(&self, line: usize) -> String {
        format!("{}:{line}", self.name)
    }

    pub(crate) fn error(&self, line: usize, cause: impl Display) -> Error {
        anyhow!("{}: {cause}", self.at(line))
    }
}

impl Unit {
    fn new(func: Function, details: Details, lines: &[&str]) -> Unit {
        let first = details.location.line_number;
        let closes = |line: &&str| {
            line.split(';')
                .next()
                .is_some_and(|code| code.contains('}'))
        };
        // The name of an alias region can hold a brace, so the search starts in the last block.
        let last_block = func
            .layout
            .last_block()
            .and_then(|block| details.map.location(block.into()));
        let from = last_block.map_or(first, |location| location.line_number);
        let last = from + lines[from - 1..].iter().position(closes).unwrap_or(0);
        Unit {
            func,
            lines: first..=last,
            map: details.map,
            calls: Vec::new(),
            facts: Facts::default(),
            disabled: Vec::new(),
            comments: Vec::new(),
        }
    }

    /// Takes in a comment that follows `entity`.
    fn read(&mut self, entity: AnyEntity, comment: Comment) -> Result<()> {
        if CallLine::is_one(comment.body()) {
            self.calls
                .push(CallLine::parse(&comment, &self.func.signature)?);
        } else if let Some(fact) = comment.body().strip_prefix(facts::PREFIX) {
            self.facts.read(fact, entity, &self.func, &self.map)?;
        } else if !read_disable(&comment, &mut self.disabled)? {
            self.comments.push(comment);
        }
        Ok(())
    }

    /// The function as it stands in the file.
    pub fn func(&self) -> &Function {
        &self.func
    }

    /// What its `; embedder:` comments say.
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// The line of each `; param:` comment, and the text after its colon.
    pub fn param_comments(&self) -> impl Iterator<Item = (usize, &str)> {
        let comments = self.comments.iter();
        comments.filter_map(|comment| Some((comment.line, comment.body().strip_prefix(PARAM)?)))
    }

    /// The line on which it starts.
    pub fn line(&self) -> usize {
        *self.lines.start()
    }

    /// The line that defines `entity`, or else the function's first.
    pub fn line_of(&self, entity: impl Into<AnyEntity>) -> usize {
        self.map
            .location(entity.into())
            .map_or(self.line(), |location| location.line_number)
    }
}

/// What to verify `func` against when no target is chosen, under the settings of `isa`.
///
/// Without a target the verifier allows addresses of any width, but not every instruction.
pub fn any_target<'a>(func: &Function, isa: &'a dyn TargetIsa) -> FlagsOrIsa<'a> {
    match catch_panic(|| cranelift_codegen::verify_function(func, isa.flags())) {
        Ok(Ok(())) => isa.flags().into(),
        _ => isa.into(),
    }
}

/// Whether `comment`, which precedes all functions, is a directive.
fn read_preamble(comment: &Comment, disabled: &mut Vec<Transform>) -> Result<bool> {
    let body = comment.body();
    if (CallLine::is_one(body) && body.contains('%'))
        || body.starts_with(facts::PREFIX)
        || body.starts_with(PARAM)
    {
        bail!("this line belongs inside or after the function that it is about");
    }
    read_disable(comment, disabled)
}

/// Whether `comment` is `; disable: TRANSFORM...`, whose transforms then join `disabled`.
fn read_disable(comment: &Comment, disabled: &mut Vec<Transform>) -> Result<bool> {
    let Some(names) = comment.body().strip_prefix("disable:") else {
        return Ok(false);
    };
    for name in names
        .split([',', ' ', '\t'])
        .filter(|name| !name.is_empty())
    {
        disabled.push(name.parse()?);
    }
    Ok(true)
}
