//! Compares listings with the comments that describe them, and blesses those comments.
//!
//! A *section* is a label such as `; [fast-loop x86_64]` and the comment lines directly below it.
//! It speaks only of that listing. Other comments speak of all.

use super::directive::Listing;
use super::{Options, Verdict, isa_of};
use crate::file::{Comment, Target};
use crate::{File, Unit};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

/// The expectations of a file, and the changes that blessing has made to them.
pub struct Expectations<'a> {
    file: &'a File,
    /// For each function.
    comments: Vec<Comments<'a>>,
    preamble: Comments<'a>,
    /// For a line of the file: whether it goes, and the lines to add after it.
    edits: BTreeMap<usize, (bool, Vec<String>)>,
}

#[derive(Default)]
struct Comments<'a> {
    loose: Vec<&'a Comment>,
    sections: Vec<Section<'a>>,
}

struct Section<'a> {
    line: usize,
    listing: Listing,
    /// The words of a `target` line, or none for every target.
    target: Option<String>,
    comments: Vec<&'a Comment>,
}

impl<'a> Comments<'a> {
    fn group(file: &File, comments: &'a [Comment]) -> Result<Self> {
        let mut grouped = Comments::default();
        for comment in comments {
            if let Some(section) =
                Section::start(file, comment).with_context(|| file.at(comment.line))?
            {
                grouped.sections.push(section);
            } else if let Some(section) = grouped.sections.last_mut()
                && section.line + section.comments.len() + 1 == comment.line
            {
                section.comments.push(comment);
            } else {
                grouped.loose.push(comment);
            }
        }
        Ok(grouped)
    }

    fn sections_for(
        &self,
        listing: Listing,
        target: Option<&Target>,
    ) -> impl Iterator<Item = &Section<'a>> {
        let words = target.map(|target| &target.words);
        self.sections.iter().filter(move |section| {
            section.listing == listing
                && (section.target.is_none() || section.target.as_ref() == words)
        })
    }

    /// The comments that speak of a listing, in the order of the file.
    fn about(&self, listing: Listing, target: Option<&Target>) -> Vec<&'a Comment> {
        let labelled = self
            .sections_for(listing, target)
            .flat_map(|section| &section.comments);
        let mut comments: Vec<_> = self.loose.iter().chain(labelled).copied().collect();
        comments.sort_by_key(|comment| comment.line);
        comments
    }
}

impl Section<'_> {
    /// The section that `comment` starts, if it is a label.
    fn start(file: &File, comment: &Comment) -> Result<Option<Self>> {
        let label = comment
            .body()
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        let mut words = label.unwrap_or_default().split_whitespace();
        let Some(listing) = words.next().and_then(Listing::named) else {
            return Ok(None);
        };
        // A section that nothing reads would pass whatever it said.
        let name = listing.name();
        let tested = file.header.tests.iter().any(|test| test.name == name);
        ensure!(tested, "the file has no line `test {name}`");
        let target = Some(words.collect::<Vec<_>>().join(" ")).filter(|words| !words.is_empty());
        if let Some(words) = &target {
            ensure!(
                listing != Listing::Analysis,
                "the analysis does not depend on a target"
            );
            let listed = file
                .header
                .targets
                .iter()
                .any(|target| target.words == *words);
            ensure!(listed, "the file has no line `target {words}`");
        }
        Ok(Some(Section {
            line: comment.line,
            listing,
            target,
            comments: Vec::new(),
        }))
    }
}

impl<'a> Expectations<'a> {
    pub fn read(file: &'a File) -> Result<Self> {
        let comments = file
            .units
            .iter()
            .map(|unit| Comments::group(file, &unit.comments));
        Ok(Expectations {
            file,
            comments: comments.collect::<Result<_>>()?,
            preamble: Comments::group(file, &file.preamble)?,
            edits: BTreeMap::new(),
        })
    }

    /// Checks one listing of every function.
    pub fn test(
        &mut self,
        listing: Listing,
        precise: bool,
        target: Option<&Target>,
        options: &Options,
    ) -> Result<Verdict> {
        let file = self.file;
        file.verify()?;
        let isa = target.map(|target| isa_of(target, &[])).transpose()?;
        let mut checked = precise || listing.is_stock();
        for (index, unit) in file.units.iter().enumerate() {
            let text = listing.of(file, unit, isa.as_deref(), &options.pass, precise)?;
            if precise {
                self.compare(index, listing, target, &text, options.bless)?;
            } else {
                let comments =
                    [&self.preamble, &self.comments[index]].map(|c| c.about(listing, target));
                checked |= filecheck(file, unit, &comments.concat(), &text)?;
            }
        }
        ensure!(
            checked,
            "{}: no `check:` line applies to `test {}`",
            file.name(),
            listing.name()
        );
        Ok(Verdict::Passed(Vec::new()))
    }

    fn compare(
        &mut self,
        index: usize,
        listing: Listing,
        target: Option<&Target>,
        text: &str,
        bless: bool,
    ) -> Result<()> {
        let (file, unit) = (self.file, &self.file.units[index]);
        let section = self.comments[index].sections_for(listing, target).next();
        let mut old = match section {
            Some(section) => section.comments.clone(),
            None if listing.is_stock() => self.unlabelled(index),
            None => Vec::new(),
        };
        old.retain(|comment| !comment.text.starts_with(";;"));
        let new: Vec<_> = text
            .trim_end()
            .lines()
            .map(|line| format!("; {line}").trim_end().to_owned())
            .collect();
        let same = |(old, new): (&&Comment, &String)| {
            old.text.split_whitespace().eq(new.split_whitespace())
        };
        let agreed = old.iter().zip(&new).take_while(|&pair| same(pair)).count();
        if agreed == old.len() && agreed == new.len() {
            return Ok(());
        }
        if !bless {
            let line = old
                .get(agreed)
                .or(old.last())
                .map_or(unit.line(), |comment| comment.line);
            let expected = old
                .get(agreed)
                .map_or("nothing more", |comment| comment.body());
            let got = text.lines().nth(agreed).map_or("nothing more", str::trim);
            let advice = "if this is right, set CRANELIFT_TEST_BLESS=1";
            bail!(file.error(
                line,
                format!("expected `{expected}`, got `{got}`; {advice}\n{text}")
            ));
        }

        let anchor = old
            .first()
            .map(|comment| comment.line)
            .or(section.map(|section| section.line));
        for comment in &old {
            self.edits.entry(comment.line).or_default().0 = true;
        }
        if let Some(line) = anchor {
            let added = &mut self.edits.entry(line).or_default().1;
            ensure!(
                added.is_empty() || *added == new,
                file.error(line, "the targets disagree: label a section for each")
            );
            *added = new;
        } else {
            let label = match target {
                Some(target) if file.header.targets.len() > 1 => {
                    format!("; [{} {}]", listing.name(), target.words)
                }
                _ => format!("; [{}]", listing.name()),
            };
            // After the lines that touch the closing brace, so that `run` lines stay next to it.
            let touching = file
                .text
                .lines()
                .skip(*unit.lines.end())
                .take_while(|line| line.trim_start().starts_with(';'));
            let added = &mut self
                .edits
                .entry(unit.lines.end() + touching.count())
                .or_default()
                .1;
            added.extend([String::new(), label].into_iter().chain(new));
        }
        Ok(())
    }

    /// `clif-util`'s form: the paragraph of comments after the function that starts as the listing does.
    fn unlabelled(&self, index: usize) -> Vec<&'a Comment> {
        let end = *self.file.units[index].lines.end();
        let starts = |comment: &Comment| {
            comment.line > end
                && ["VCode:", "function "]
                    .iter()
                    .any(|start| comment.body().starts_with(start))
        };
        let loose = &self.comments[index].loose;
        let from = loose
            .iter()
            .position(|comment| starts(comment))
            .unwrap_or(loose.len());
        let paragraph = loose[from..].chunk_by(|a, b| a.line + 1 == b.line).next();
        paragraph.unwrap_or_default().to_vec()
    }

    /// Writes what was blessed to `path`, all or nothing.
    pub fn save(self, path: &Path) -> Result<()> {
        if self.edits.is_empty() {
            return Ok(());
        }
        let newline = if self.file.text.contains("\r\n") {
            "\r\n"
        } else {
            "\n"
        };
        let mut lines = Vec::new();
        for (number, line) in (1..).zip(self.file.text.lines()) {
            let edit = self.edits.get(&number);
            if !edit.is_some_and(|(goes, _)| *goes) {
                lines.push(line);
            }
            lines.extend(edit.iter().flat_map(|(_, added)| added).map(String::as_str));
        }
        let path = path.canonicalize()?;
        let mut temporary =
            tempfile::NamedTempFile::new_in(path.parent().context("no directory")?)?;
        temporary.write_all((lines.join(newline) + newline).as_bytes())?;
        temporary
            .as_file()
            .set_permissions(path.metadata()?.permissions())?;
        temporary.persist(path)?;
        Ok(())
    }
}

/// Matches `text` against the filecheck directives in `comments`. Says whether there were any.
fn filecheck(file: &File, unit: &Unit, comments: &[&Comment], text: &str) -> Result<bool> {
    let mut builder = filecheck::CheckerBuilder::new();
    for comment in comments {
        builder
            .directive(&comment.text)
            .map_err(|cause| file.error(comment.line, cause))?;
    }
    let checker = builder.finish();
    match checker.explain(text, filecheck::NO_VARIABLES) {
        Ok((true, _)) => Ok(!checker.is_empty()),
        Ok((false, why)) => bail!(file.error(
            unit.line(),
            format!("filecheck failed for {}:\n{checker}{why}", unit.func.name)
        )),
        Err(cause) => bail!(file.error(unit.line(), cause)),
    }
}
