//! Printing expressions, with polynomials in an iteration number as `{start,+,step}<blockN>`.

use std::fmt::{self, Display, Formatter};

use cranelift_codegen::ir::condcodes::IntCC;

use super::polynomial::Factors;
use super::{Cond, Expr, Exprs, Kind, Scaling};
use crate::{Loop, int};

/// What the printer needs to know about loops.
pub(crate) trait LoopNames {
    fn write_name(&self, f: &mut Formatter, l: Loop) -> fmt::Result;
    fn write_symbol(&self, f: &mut Formatter, id: u32) -> fmt::Result {
        write!(f, "s{id}")
    }
    /// Whether this leaf changes while `l` runs.
    fn varies(&self, leaf: Kind, l: Loop) -> bool;
}

/// Without a function, loops go by their numbers and values are taken to be invariant.
struct Numbered;

impl LoopNames for Numbered {
    fn write_name(&self, f: &mut Formatter, l: Loop) -> fmt::Result {
        write!(f, "{l}")
    }

    fn varies(&self, leaf: Kind, l: Loop) -> bool {
        matches!(leaf, Kind::Iteration(m) if m >= l)
    }
}

/// The same, with the client's names for symbols.
struct Named<'a>(&'a dyn Fn(u32) -> &'a str);

impl LoopNames for Named<'_> {
    fn write_name(&self, f: &mut Formatter, l: Loop) -> fmt::Result {
        Numbered.write_name(f, l)
    }

    fn write_symbol(&self, f: &mut Formatter, id: u32) -> fmt::Result {
        f.write_str(self.0(id))
    }

    fn varies(&self, leaf: Kind, l: Loop) -> bool {
        Numbered.varies(leaf, l)
    }
}

impl Exprs {
    /// Prints `e`, with each symbol by the `name` of its number.
    pub fn display_with<'a>(&'a self, e: Expr, name: &'a dyn Fn(u32) -> &'a str) -> impl Display {
        fmt::from_fn(move |f| {
            Printer {
                exprs: self,
                names: &Named(name),
            }
            .expr(f, e)
        })
    }

    /// Prints `e`, with loops by their numbers.
    pub fn display(&self, e: Expr) -> impl Display + '_ {
        fmt::from_fn(move |f| {
            Printer {
                exprs: self,
                names: &Numbered,
            }
            .expr(f, e)
        })
    }

    /// Prints `cond`, with loops by their numbers.
    pub fn display_cond(&self, cond: Cond) -> impl Display + '_ {
        fmt::from_fn(move |f| {
            Printer {
                exprs: self,
                names: &Numbered,
            }
            .cond(f, cond)
        })
    }
}

/// A coefficient and its factors; the constant term has none.
type Term = (i64, Factors);

pub(crate) struct Printer<'a> {
    pub exprs: &'a Exprs,
    pub names: &'a dyn LoopNames,
}

impl Printer<'_> {
    pub fn expr(&self, f: &mut Formatter, e: Expr) -> fmt::Result {
        if self.exprs.is_oversized(e) {
            return f.write_str("<oversized>");
        }
        let mut terms: Vec<Term> = self
            .exprs
            .terms(e)
            .map(|(c, m)| (c, self.exprs.factors(m)))
            .collect();
        terms.sort_by_cached_key(|(c, factors)| {
            let ranks: Vec<_> = factors.iter().map(|&x| self.exprs.rank(x)).collect();
            (*c < 0, ranks)
        });
        match self.exprs.constant_term(e) {
            0 => {}
            c if terms.iter().all(|term| term.0 < 0) => terms.insert(0, (c, Factors::new())),
            c => terms.push((c, Factors::new())),
        }
        self.polynomial(f, terms)
    }

    pub fn cond(&self, f: &mut Formatter, cond: Cond) -> fmt::Result {
        let operator = match cond.cc.unsigned() {
            IntCC::Equal => "==",
            IntCC::NotEqual => "!=",
            IntCC::UnsignedLessThan => "<",
            IntCC::UnsignedLessThanOrEqual => "<=",
            IntCC::UnsignedGreaterThan => ">",
            _ => ">=",
        };
        let sign = match (cond.is_equality(), cond.is_signed()) {
            (true, _) => "",
            (_, true) => "s",
            (_, false) => "u",
        };
        let side = |e| self.operand(e, sign == "u");
        write!(f, "{} {operator}{sign} {}", side(cond.lhs), side(cond.rhs))
    }

    /// `e`, with a constant printed as the operation reads it.
    pub fn operand(&self, e: Expr, unsigned: bool) -> impl Display {
        fmt::from_fn(move |f| match self.exprs.as_const(e) {
            Some(c) if unsigned => write!(f, "{}", int::unsigned(self.exprs.ty(e), c)),
            _ => self.expr(f, e),
        })
    }

    fn polynomial(&self, f: &mut Formatter, terms: Vec<Term>) -> fmt::Result {
        let counters = terms
            .iter()
            .flat_map(|term| &term.1)
            .filter_map(|&x| self.exprs.as_counter(x));
        let Some(l) = counters.map(|(l, _)| l).max() else {
            return self.sum(f, &terms, true);
        };
        let (mut operands, mut others): (Vec<Vec<Term>>, Vec<Term>) = Default::default();
        for (c, factors) in terms {
            let (degree, rest) = self.exprs.split_counter(&factors, l);
            let mut steady = |x| !self.names.varies(self.exprs.kind(x), l);
            if rest.iter().all(|&x| self.exprs.all(x, &mut steady)) {
                operands.resize(operands.len().max(degree + 1), Vec::new());
                operands[degree].push((c, rest));
            } else {
                others.push((c, factors));
            }
        }
        if operands.len() < 2 {
            others.extend(operands.into_iter().flatten());
            return self.sum(f, &others, true);
        }
        for (k, mut operand) in operands.into_iter().enumerate() {
            if operand
                .iter()
                .any(|(c, factors)| *c > 0 && !factors.is_empty())
            {
                operand.sort_by_key(|(_, factors)| factors.is_empty());
            }
            f.write_str(if k == 0 { "{" } else { ",+," })?;
            self.polynomial(f, operand)?;
        }
        self.close(f, l)?;
        self.sum(f, &others, false)
    }

    fn close(&self, f: &mut Formatter, l: Loop) -> fmt::Result {
        f.write_str("}<")?;
        self.names.write_name(f, l)?;
        f.write_str(">")
    }

    fn sum(&self, f: &mut Formatter, terms: &[Term], mut first: bool) -> fmt::Result {
        for (c, factors) in terms {
            f.write_str(match (first, *c < 0) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            })?;
            first = false;
            let mut separator = "";
            if c.unsigned_abs() != 1 || factors.is_empty() {
                write!(f, "{}", c.unsigned_abs())?;
                separator = "*";
            }
            for &factor in factors {
                f.write_str(separator)?;
                self.atom(f, factor)?;
                separator = "*";
            }
        }
        if first { f.write_str("0") } else { Ok(()) }
    }

    fn atom(&self, f: &mut Formatter, e: Expr) -> fmt::Result {
        let ty = self.exprs.ty(e);
        let show = |x| self.operand(x, false);
        if let Some((l, k)) = self.exprs.as_counter(e) {
            write!(f, "{{{}1", "0,+,".repeat(k as usize))?;
            return self.close(f, l);
        }
        match self.exprs.kind(e) {
            Kind::Value(value) => write!(f, "{value}"),
            Kind::Symbol(id) => self.names.write_symbol(f, id),
            Kind::Const(_) | Kind::Iteration(_) | Kind::Sum { .. } | Kind::Product(_) => {
                write!(f, "({})", show(e))
            }
            Kind::Zext(x) => write!(f, "zext.{}.{ty}({})", self.exprs.ty(x), show(x)),
            Kind::Sext(x) => write!(f, "sext.{}.{ty}({})", self.exprs.ty(x), show(x)),
            Kind::Trunc(x) => write!(f, "trunc.{ty}({})", show(x)),
            Kind::Clz(x) => write!(f, "clz({})", show(x)),
            Kind::Ctz(x) => write!(f, "ctz({})", show(x)),
            Kind::Choose(n, k) => write!(f, "choose({}, {k})", show(n)),
            Kind::Binary(op, a, b) => {
                let name = op.opcode().to_string();
                let show = |x| self.operand(x, name.starts_with('u'));
                write!(f, "{name}({}, {})", show(a), show(b))
            }
            Kind::Select {
                cond,
                then,
                otherwise,
            } => {
                let cond = fmt::from_fn(|f| self.cond(f, cond));
                write!(f, "({cond} ? {} : {})", show(then), show(otherwise))
            }
            Kind::Geometric {
                op,
                start,
                by,
                times,
            } => {
                let operator = match op {
                    Scaling::Mul => "*",
                    Scaling::Udiv => "/u",
                    Scaling::Ushr => ">>u",
                    Scaling::Sshr => ">>s",
                };
                if let Kind::Iteration(l) = self.exprs.kind(times) {
                    write!(f, "{{{},{operator},{}", show(start), show(by))?;
                    return self.close(f, l);
                }
                write!(
                    f,
                    "repeat({} {operator} {}, {})",
                    show(start),
                    show(by),
                    show(times)
                )
            }
        }
    }
}
