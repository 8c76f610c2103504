//! S-expressions.

use anyhow::{Context, Result, ensure};

/// A word, or a word applied to forms: `(iadd x 1)`.
#[derive(Clone, Debug)]
pub struct Form {
    /// The word, or the first one in the parentheses.
    pub head: String,
    /// What follows it in the parentheses; `None` for a bare word.
    pub args: Option<Vec<Form>>,
}

/// Reads a sequence of forms.
pub fn parse(source: &str) -> Result<Vec<Form>> {
    let spaced = source.replace('(', " ( ").replace(')', " ) ");
    let mut words = spaced.split_whitespace();
    let (mut forms, mut open) = (Vec::new(), Vec::new());
    while let Some(word) = words.next() {
        match word {
            "(" => open.push((
                words.next().context("`(` at the end")?,
                std::mem::take(&mut forms),
            )),
            ")" => {
                let (head, outer) = open.pop().context("unmatched `)`")?;
                let args = Some(std::mem::replace(&mut forms, outer));
                forms.push(Form {
                    head: head.into(),
                    args,
                });
            }
            _ => forms.push(Form {
                head: word.into(),
                args: None,
            }),
        }
    }
    ensure!(open.is_empty(), "unmatched `(`");
    Ok(forms)
}
