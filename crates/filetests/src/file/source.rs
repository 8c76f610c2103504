//! Makes a file's text fit for Cranelift's reader, line for line.

use anyhow::{Context, Result, ensure};
use std::fmt::Write;

/// The highest number that a value, a block or a declaration can have.
const HIGHEST_ENTITY: u32 = 20_000_000;

/// `text` as the reader has to get it. Rejects what it would silently misread, panic on or
/// run out of memory on. Errors call the text `name`.
///
/// `Function::display` prints a symbol as `userextname0`, an index into a table that it leaves
/// out. The reader would look that up among the function's callees. So each gets a name of its
/// own: `%userextname0_2` in the file's second function.
pub fn readable(name: &str, text: &str) -> Result<String> {
    let (mut readable, mut functions) = (String::with_capacity(text.len()), 0);
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let place = || format!("{name}:{number}");
        // It would take the rest of the file for part of a comment.
        ensure!(
            !line.trim_end().contains('\r'),
            "{}: a carriage return without a line feed; end lines with LF or CRLF",
            place()
        );
        let (code, rest) = line.split_at(line.find([';', '"']).unwrap_or(line.len()));
        check_header_line(code).with_context(place)?;
        for piece in code.split_inclusive(ends_word) {
            let word = piece.trim_end_matches(ends_word);
            functions += usize::from(word == "function");
            let numbered = numbered(word);
            numbered.map_or(Ok(()), check_number).with_context(place)?;
            match numbered {
                Some(("userextname", _)) => {
                    write!(readable, "%{word}_{functions}{}", &piece[word.len()..])?;
                }
                _ => readable += piece,
            }
        }
        readable += rest;
    }
    Ok(readable)
}

/// Checks the triple of a `target` line, and the values of a `set` line.
fn check_header_line(code: &str) -> Result<()> {
    let mut words = code.split_whitespace();
    match words.next() {
        Some("target") => clif_loopopt_exec::isa(words.next(), &[]).map(drop),
        Some("set") => words.try_for_each(clif_loopopt_exec::check_range),
        _ => Ok(()),
    }
}

fn ends_word(c: char) -> bool {
    !c.is_ascii_alphanumeric() && !"%_".contains(c)
}

/// The two parts of a word such as `block3`.
fn numbered(word: &str) -> Option<(&str, u32)> {
    let (kind, number) = word.split_at(word.find(|c: char| c.is_ascii_digit())?);
    Some((kind, number.parse().ok()?))
}

/// The reader allocates every entity up to the highest number.
fn check_number((kind, number): (&str, u32)) -> Result<()> {
    let is_entity = ["v", "block", "ss", "dss", "dt", "gv", "sig", "fn"].contains(&kind);
    ensure!(
        !is_entity || number <= HIGHEST_ENTITY,
        "the number of `{kind}{number}` is above {HIGHEST_ENTITY}"
    );
    Ok(())
}
