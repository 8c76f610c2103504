//! Lowers `for` loops in the spellings that front ends use.

use super::program::{Binary, Compare, Expr, Failure, Stmt, Var};
use super::scope::Scope;
use super::stmts::name_of;
use crate::Style;
use anyhow::{Context, Result, bail};
use std::mem;

/// How a kernel's loops and checks are written. The default is `while i < n`, unsigned, with traps.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spelling {
    pub signed: bool,
    pub failure: Failure,
    /// `if low < high { do { .. } while more }`.
    bottom_tested: bool,
    /// The test is `i != n`.
    not_equal: bool,
    /// The test is on a second variable that counts down to 0.
    countdown: bool,
    /// In the unchecked style, `a[i]` goes through a moving pointer and the test is `p != end`.
    pointers: bool,
}

impl Spelling {
    /// Adds one word of `#[spelled(..)]`.
    pub fn add(&mut self, word: &str) -> Result<()> {
        match word {
            "signed" => self.signed = true,
            "branch" => self.failure = Failure::Branch,
            "bottom_tested" => self.bottom_tested = true,
            "not_equal" => self.not_equal = true,
            "countdown" => self.countdown = true,
            "pointers" => self.pointers = true,
            _ => bail!("no spelling is called `{word}`"),
        }
        Ok(())
    }
}

/// The pointers that follow one loop's counter.
pub struct Cursors {
    counter: Var,
    counter_is_read: bool,
    /// Each array with its pointer.
    arrays: Vec<(Var, Var)>,
}

impl Cursors {
    pub fn note_read(&mut self, var: Var) {
        self.counter_is_read |= var == self.counter;
    }
}

/// One loop's counter and bounds.
struct Range {
    counter: Var,
    low: Expr,
    high: Expr,
    /// `Lt` for `..` and `Le` for `..=`.
    test: Compare,
}

impl Scope {
    /// The pointer to `array[index]`, if the innermost loop keeps one.
    pub fn cursor(&mut self, array: Var, index: &syn::Expr) -> Option<Var> {
        let index = self.lookup(index).ok()?;
        let cursors = self
            .cursors
            .as_ref()
            .filter(|cursors| cursors.counter == index)?;
        if let Some(&(_, cursor)) = cursors.arrays.iter().find(|pair| pair.0 == array) {
            return Some(cursor);
        }
        let local = self.locals[array].clone();
        let cursor = self.hidden(&format!("{}_at", local.name), local.ty, local.element);
        self.cursors.as_mut()?.arrays.push((array, cursor));
        Some(cursor)
    }

    /// `for i in a..b`, `a..=b` or `(a..b).rev()`. The body must not change the bounds.
    pub fn for_loop(&mut self, each: &syn::ExprForLoop) -> Result<()> {
        let (range, reversed) = match &*each.expr {
            syn::Expr::MethodCall(call) if call.method == "rev" => match &*call.receiver {
                syn::Expr::Paren(inner) => (&*inner.expr, true),
                other => (other, true),
            },
            range => (range, false),
        };
        let syn::Expr::Range(range) = range else {
            bail!("`for` needs a range")
        };
        let (low, high) = (
            self.bound("start", &range.start)?,
            self.bound("end", &range.end)?,
        );
        let test = match range.limits {
            syn::RangeLimits::HalfOpen(_) => Compare::Lt,
            syn::RangeLimits::Closed(_) if reversed => bail!("only `..` can be reversed"),
            syn::RangeLimits::Closed(_) => Compare::Le,
        };
        let plain = test == Compare::Lt && !reversed;
        let pointers = plain && self.spelling.pointers && self.style == Style::Unchecked;

        let (body, (counter, cursors)) = self.nested(|scope| {
            let counter = scope.declare(&name_of(&each.pat)?, low.ty, None);
            let fresh = Cursors {
                counter,
                counter_is_read: false,
                arrays: Vec::new(),
            };
            let outer = mem::replace(&mut scope.cursors, pointers.then_some(fresh));
            scope.stmts(&each.body)?;
            // Reads of the outer counter in here went unrecorded.
            let outer = outer.map(|outer| Cursors {
                counter_is_read: true,
                ..outer
            });
            Ok((counter, mem::replace(&mut scope.cursors, outer)))
        })?;
        let range = Range {
            counter,
            low,
            high,
            test,
        };
        let (body, cond) = match cursors.filter(|cursors| !cursors.arrays.is_empty()) {
            Some(cursors) => self.by_pointers(&range, body, cursors),
            None if reversed => self.backwards(&range, body),
            None => self.forwards(&range, body),
        };
        self.close(range, body, cond);
        Ok(())
    }

    fn bound(&mut self, name: &str, bound: &Option<Box<syn::Expr>>) -> Result<Expr> {
        let bound = bound.as_ref().context("a range needs both ends")?;
        let value = self.typed(bound, self.index_type())?;
        Ok(match **bound {
            syn::Expr::Path(_) => value,
            _ => self.snapshot(name, value),
        })
    }

    fn step(&self, var: Var, op: Binary) -> Stmt {
        Stmt::Set(var, self.read(var).with(op, 1))
    }

    fn forwards(&mut self, range: &Range, mut body: Vec<Stmt>) -> (Vec<Stmt>, Expr) {
        self.push(Stmt::Set(range.counter, range.low.clone()));
        body.push(self.step(range.counter, Binary::Add));
        let half_open = range.test == Compare::Lt;
        if half_open && self.spelling.countdown {
            let left = self.hidden("left", range.low.ty, None);
            self.push(Stmt::Set(
                left,
                range.high.clone().binary(Binary::Sub, range.low.clone()),
            ));
            body.push(self.step(left, Binary::Sub));
            return (
                body,
                self.read(left)
                    .compare(Compare::Ne, Expr::int(range.low.ty, 0)),
            );
        }
        let test = if half_open && self.spelling.not_equal {
            Compare::Ne
        } else {
            range.test
        };
        (
            body,
            self.read(range.counter).compare(test, range.high.clone()),
        )
    }

    fn backwards(&mut self, range: &Range, mut body: Vec<Stmt>) -> (Vec<Stmt>, Expr) {
        let down = self.step(range.counter, Binary::Sub);
        // An unsigned counter cannot go below 0, so it steps before the body.
        let (start, test, position) = if self.spelling.signed {
            (
                range.high.clone().with(Binary::Sub, 1),
                Compare::Ge,
                body.len(),
            )
        } else {
            (range.high.clone(), Compare::Gt, 0)
        };
        self.push(Stmt::Set(range.counter, start));
        body.insert(position, down);
        (
            body,
            self.read(range.counter).compare(test, range.low.clone()),
        )
    }

    fn by_pointers(
        &mut self,
        range: &Range,
        mut body: Vec<Stmt>,
        cursors: Cursors,
    ) -> (Vec<Stmt>, Expr) {
        if cursors.counter_is_read {
            self.push(Stmt::Set(range.counter, range.low.clone()));
            body.push(self.step(range.counter, Binary::Add));
        }
        for &(array, cursor) in &cursors.arrays {
            self.push(Stmt::Set(cursor, Expr::offset(array, range.low.clone())));
            body.push(Stmt::Set(
                cursor,
                Expr::offset(cursor, Expr::int(range.low.ty, 1)),
            ));
        }
        let (array, cursor) = cursors.arrays[0];
        let end = self.hidden("end", self.locals[array].ty, self.locals[array].element);
        self.push(Stmt::Set(end, Expr::offset(array, range.high.clone())));
        (body, self.read(cursor).compare(Compare::Ne, self.read(end)))
    }

    /// Emits the loop, behind a test for an empty range where `cond` alone would miss one.
    fn close(&mut self, range: Range, body: Vec<Stmt>, cond: Expr) {
        let spelling = self.spelling;
        let may_be_inverted = spelling.signed || range.low.constant() != Some(0);
        let exact_end = spelling.not_equal || spelling.countdown || spelling.pointers;
        let repeat = if spelling.bottom_tested {
            Stmt::DoWhile { body, cond }
        } else {
            Stmt::While {
                head: Vec::new(),
                cond,
                body,
            }
        };
        if spelling.bottom_tested || (exact_end && may_be_inverted) {
            let cond = range.low.compare(range.test, range.high);
            self.push(Stmt::If {
                cond,
                then: vec![repeat],
                otherwise: Vec::new(),
            });
        } else {
            self.push(repeat);
        }
    }
}
