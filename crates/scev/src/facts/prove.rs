//! Proving comparisons.
//!
//! The core proves `a + gap <= b` over the integers, not modulo 2^w. A constant moves between an
//! expression and the gap only where a range shows that adding it does not wrap.

use cranelift_codegen::ir::condcodes::IntCC;

use super::{FUEL, Fact, Knowledge};
use crate::{BinOp, Cond, Expr, Kind};

/// The most rules and facts that one proof chains.
const MAX_STEPS: u32 = 3;

/// `a + gap <= b`, with both read as signed or both as unsigned.
#[derive(Clone, Copy)]
struct Claim {
    a: Expr,
    b: Expr,
    gap: i128,
    signed: bool,
    steps: u32,
}

impl Knowledge<'_> {
    /// Whether `cond` is proved.
    pub fn holds(&mut self, cond: Cond) -> bool {
        self.fuel = FUEL;
        self.holds_within(cond, MAX_STEPS)
    }

    /// The outcome of `cond`, if either is proved.
    pub fn decide(&mut self, cond: Cond) -> Option<bool> {
        [true, false]
            .into_iter()
            .find(|&outcome| self.holds(cond.with_outcome(outcome)))
    }

    fn holds_within(&mut self, cond: Cond, steps: u32) -> bool {
        let cond = self.exprs.normalize(cond);
        if let Some(outcome) = self.exprs.decide(cond) {
            return outcome;
        }
        if self.is_fact(cond) {
            return true;
        }
        if let Some((all, [first, second])) = self.exprs.as_junction(cond).filter(|_| steps > 0) {
            let first = self.holds_within(first, steps - 1);
            return if first == all {
                self.holds_within(second, steps - 1)
            } else {
                first
            };
        }
        let Cond { lhs: a, rhs: b, .. } = if cond.is_less() { cond } else { cond.swapped() };
        let claim = |a, b, gap, signed| Claim {
            a,
            b,
            gap,
            signed,
            steps,
        };
        match cond.cc {
            IntCC::Equal => [true, false].into_iter().any(|signed| {
                self.prove(claim(a, b, 0, signed)) && self.prove(claim(b, a, 0, signed))
            }),
            IntCC::NotEqual => {
                let difference = self.exprs.sub(a, b);
                let claims = [
                    claim(a, b, 1, true),
                    claim(b, a, 1, true),
                    claim(a, b, 1, false),
                    claim(b, a, 1, false),
                ];
                self.range_within(difference, 1).bounds(false).0 > 0
                    || claims.into_iter().any(|claim| self.prove(claim))
            }
            _ => {
                let strict = cond.is_strict() && !self.is_fact(Cond::new(IntCC::NotEqual, a, b));
                self.prove(claim(a, b, strict.into(), cond.is_signed()))
            }
        }
    }

    fn is_fact(&self, cond: Cond) -> bool {
        self.facts
            .iter()
            .any(|fact| fact.cond == cond || fact.cond == cond.swapped())
    }

    fn prove(&mut self, claim: Claim) -> bool {
        let Claim {
            a,
            b,
            gap,
            signed,
            steps,
        } = claim;
        let hops = steps.min(2);
        let (left, right) = (
            self.range_within(a, hops).bounds(signed),
            self.range_within(b, hops).bounds(signed),
        );
        if left.1 + gap <= right.0 {
            return true;
        }
        if let Some(distance) = self.distance(a, b, signed) {
            return gap <= distance;
        }
        if left.0 + gap > right.1 || steps == 0 || !self.burn() {
            return false;
        }
        let claim = Claim {
            steps: steps - 1,
            ..claim
        };
        self.by_left_operands(claim) || self.by_right_operands(claim) || self.by_facts(claim)
    }

    /// `b - a` over the integers, if they are a constant apart and nothing wraps in between.
    pub(super) fn distance(&mut self, a: Expr, b: Expr, signed: bool) -> Option<i128> {
        let d = i128::from(self.exprs.constant_difference(b, a)?);
        (d == 0
            || self.range_within(a, 1).has_room_for(d, signed)
            || self.range_within(b, 1).has_room_for(-d, signed))
        .then_some(d)
    }

    /// `e` as `stem + c` over the integers, if the stem has operands to reason about.
    fn peel(&mut self, e: Expr, signed: bool) -> Option<(Expr, i128)> {
        let (stem, _) = self.exprs.split_constant(e);
        self.exprs.operands(stem).next()?;
        Some((stem, self.distance(stem, e, signed)?))
    }

    fn by_left_operands(&mut self, claim: Claim) -> bool {
        let Some((stem, c)) = self.peel(claim.a, claim.signed) else {
            return false;
        };
        let (gap, signed) = (claim.gap + c, claim.signed);
        let with = |a| Claim { a, gap, ..claim };
        match self.exprs.kind(stem) {
            Kind::Binary(op, x, y) if op == BinOp::min(signed) => {
                self.prove(with(x)) || self.prove(with(y))
            }
            Kind::Binary(op, x, y) if op.is_min_or_max() => {
                self.prove(with(x)) && self.prove(with(y))
            }
            Kind::Select {
                then, otherwise, ..
            } => self.prove(with(then)) && self.prove(with(otherwise)),
            Kind::Binary(BinOp::Udiv | BinOp::Ushr, x, _) => {
                self.orders_as_unsigned(x, signed) && self.prove(with(x))
            }
            Kind::Binary(op @ (BinOp::Urem | BinOp::Srem), x, y) => {
                let (unsigned, below_divisor) = (
                    op == BinOp::Urem,
                    Claim {
                        gap: gap - 1,
                        ..with(y)
                    },
                );
                ((unsigned || signed)
                    && self.range_within(y, 1).bounds(false).0 > 0
                    && self.orders_as_unsigned(y, signed)
                    && self.prove(below_divisor))
                    || (unsigned && self.orders_as_unsigned(x, signed) && self.prove(with(x)))
            }
            // Rounding down to a multiple.
            Kind::Sum {
                terms: &[(c, quotient)],
                ..
            } => match self.exprs.kind(quotient) {
                Kind::Binary(BinOp::Udiv, x, d) if self.exprs.as_const(d) == Some(c) => {
                    self.orders_as_unsigned(x, signed) && self.prove(with(x))
                }
                _ => false,
            },
            Kind::Zext(a) | Kind::Sext(a) => self.by_narrowing(stem, Claim { a, gap, ..claim }),
            _ => false,
        }
    }

    /// Compares the operands of two like extensions; `claim.a` is already that of `extension`.
    fn by_narrowing(&mut self, extension: Expr, claim: Claim) -> bool {
        let Some((stem, c)) = self.peel(claim.b, claim.signed) else {
            return false;
        };
        let (b, signed) = match (self.exprs.kind(extension), self.exprs.kind(stem)) {
            (Kind::Zext(_), Kind::Zext(b)) => (b, false),
            (Kind::Sext(_), Kind::Sext(b)) if claim.signed => (b, true),
            _ => return false,
        };
        self.exprs.ty(b) == self.exprs.ty(claim.a)
            && self.prove(Claim {
                b,
                gap: claim.gap - c,
                signed,
                ..claim
            })
    }

    fn by_right_operands(&mut self, claim: Claim) -> bool {
        let Some((stem, c)) = self.peel(claim.b, claim.signed) else {
            return false;
        };
        let with = |b| Claim {
            b,
            gap: claim.gap - c,
            ..claim
        };
        match self.exprs.kind(stem) {
            Kind::Binary(op, x, y) if op == BinOp::max(claim.signed) => {
                self.prove(with(x)) || self.prove(with(y))
            }
            Kind::Binary(op, x, y) if op.is_min_or_max() => {
                self.prove(with(x)) && self.prove(with(y))
            }
            Kind::Select {
                then, otherwise, ..
            } => self.prove(with(then)) && self.prove(with(otherwise)),
            _ => false,
        }
    }

    /// Whether what is at most `e` as unsigned is so in the reading `signed` too.
    fn orders_as_unsigned(&mut self, e: Expr, signed: bool) -> bool {
        !signed || self.range_within(e, 1).is_non_negative()
    }

    fn by_facts(&mut self, claim: Claim) -> bool {
        let wanted = [claim.a, claim.b].map(|side| self.exprs.split_constant(side).0);
        (0..self.facts.len()).any(|index| {
            let Fact {
                cond,
                stems: [left, right],
                gap,
            } = self.facts[index];
            // A fact against a constant has had its say in the ranges.
            gap.is_some()
                && cond.cc != IntCC::NotEqual
                && (((left == wanted[0] || right == wanted[1]) && self.by_fact(claim, cond))
                    || (cond.cc == IntCC::Equal
                        && (right == wanted[0] || left == wanted[1])
                        && self.by_fact(claim, cond.swapped())))
        })
    }

    /// Uses `fact`, whose left side is at most its right.
    fn by_fact(&mut self, claim: Claim, fact: Cond) -> bool {
        if !fact.is_equality() && fact.is_signed() != claim.signed {
            // The readings agree if both sides are non-negative, which follows from one of them.
            let decisive = if fact.is_signed() { fact.lhs } else { fact.rhs };
            if !self.range_within(decisive, 1).is_non_negative() {
                return false;
            }
        }
        let gap = claim.gap - i128::from(fact.is_strict());
        if let Some(d) = self.distance(fact.lhs, claim.a, claim.signed) {
            return self.prove(Claim {
                a: fact.rhs,
                gap: gap + d,
                ..claim
            });
        }
        self.distance(claim.b, fact.rhs, claim.signed)
            .is_some_and(|d| {
                self.prove(Claim {
                    b: fact.lhs,
                    gap: gap + d,
                    ..claim
                })
            })
    }
}
