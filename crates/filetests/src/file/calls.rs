//! The comments that call a function: `run`, `print` and `trap`.

use super::Comment;
use anyhow::{Context, Result, anyhow, bail, ensure};
use clif_loopopt_exec::End;
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{Signature, SourceLoc, TrapCode};
use cranelift_reader::{Comparison, RunCommand};

/// One call of the function that the comment follows, whatever name it gives, as in `clif-util`.
pub struct CallLine {
    pub line: usize,
    /// The comment without its semicolons, and with one space between words.
    pub text: String,
    pub args: Vec<DataValue>,
    expected: Expected,
}

enum Expected {
    Printed,
    Equal(End),
    Unequal(End),
    Trap(TrapCode, Option<SourceLoc>),
}

impl CallLine {
    /// Whether a comment with this body is meant as a call, and is not prose that starts like one.
    pub fn is_one(body: &str) -> bool {
        let (keyword, rest) = body.split_once(':').unwrap_or((body, ""));
        match keyword.trim_end() {
            "run" | "print" => true,
            "trap" => rest.trim_start().starts_with('%'),
            _ => false,
        }
    }

    pub fn parse(comment: &Comment, signature: &Signature) -> Result<CallLine> {
        let text = &comment
            .body()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let read = |text: &str| {
            clif_loopopt_exec::catch_panic(|| cranelift_reader::parse_run_command(text, signature))?
                .map_err(|error| anyhow!(error.message))?
                .context("expected `run:` or `print:`")
        };
        let (invocation, expected) = match text.strip_prefix("trap") {
            Some(rest) => {
                let (call, trap) = rest.split_once("==").context("expected `== TRAP_CODE`")?;
                let (RunCommand::Print(invocation) | RunCommand::Run(invocation, ..)) =
                    read(&format!("print{call}"))?;
                (invocation, parse_trap(trap)?)
            }
            None => match read(text)? {
                RunCommand::Print(invocation) => (invocation, Expected::Printed),
                RunCommand::Run(invocation, Comparison::Equals, values) => {
                    (invocation, Expected::Equal(End::Returned(values)))
                }
                RunCommand::Run(invocation, Comparison::NotEquals, mut values) => {
                    // A bare `; run` wants a result other than zero. The reader makes that zero an
                    // `i8`, which no wider result would ever equal.
                    if text == "run" {
                        values = vec![DataValue::from_integer(0, signature.returns[0].value_type)?];
                    }
                    (invocation, Expected::Unequal(End::Returned(values)))
                }
            },
        };
        Ok(CallLine {
            line: comment.line,
            text: text.to_owned(),
            args: invocation.args,
            expected,
        })
    }

    /// Checks how the call ended, and where if traps are `located`. A `print` line gives the text
    /// to print.
    pub fn judge(&self, end: &End, located: bool) -> Result<Option<String>> {
        let returned = matches!(end, End::Returned(_));
        let right = match (&self.expected, end) {
            (Expected::Printed, End::Returned(_) | End::Trapped { .. }) => {
                let call = self
                    .text
                    .split_once(':')
                    .map_or("()", |(_, call)| call.trim());
                return Ok(Some(format!("{call} -> {end}")));
            }
            (Expected::Equal(expected), _) => end == expected,
            (Expected::Unequal(expected), _) => returned && end != expected,
            (&Expected::Trap(wanted, place), &End::Trapped { code, srcloc }) => {
                code == wanted && (!located || place.is_none_or(|place| place == srcloc))
            }
            _ => false,
        };
        ensure!(right, "`{}` failed: got {end}", self.text);
        Ok(None)
    }
}

/// Reads `CODE` or `CODE @SRCLOC`.
fn parse_trap(text: &str) -> Result<Expected> {
    let (code, srcloc) = match text.split_once('@') {
        Some((code, hex)) => {
            let bits = u32::from_str_radix(hex.trim(), 16);
            let bits = bits.with_context(|| format!("`@{hex}` is no source location"))?;
            (code.trim(), Some(SourceLoc::new(bits)))
        }
        None => (text.trim(), None),
    };
    match code.parse() {
        Ok(code) => Ok(Expected::Trap(code, srcloc)),
        Err(()) => bail!("`{code}` is no trap code; try `heap_oob`, `int_divz` or `user1`"),
    }
}
