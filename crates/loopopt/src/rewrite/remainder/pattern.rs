//! Recognises the two tests around an unrolled loop and its remainder. Nothing here has to be right.

use crate::form::{Affine, Def, Item, Node};
use crate::rewrite::reroll::MAX_COPIES;
use crate::rewrite::walk::Walk;
use clif_scev::Kind;
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;

/// The most items from the first test to the second.
const MAX_BETWEEN: usize = 6;

/// What some items may be.
pub(super) struct Pattern {
    /// The iterations in all, in the type of the original's counter.
    pub count: Affine,
    /// The copies in the unrolled loop, a power of two.
    pub copies: i64,
    /// The remainder comes first.
    pub is_prologue: bool,
    /// How many items it takes.
    pub items: usize,
}

/// A comparison, or its opposite.
type Test = (IntCC, Node, Node);

impl Walk<'_, '_> {
    /// The pattern that `items` start with.
    pub(super) fn pattern(&mut self, items: &[Item]) -> Option<Pattern> {
        let first @ Item::If { cond, arms, .. } = items.first()? else {
            return None;
        };
        let next = items.iter().enumerate().skip(1).take(MAX_BETWEEN);
        let next = next.take_while(|(_, item)| !matches!(item, Item::Repeat(_)));
        // Where a short count jumps past the second test, that stands in the first one's arm.
        let is_loop = |item: &Item| matches!(item, Item::Repeat(_));
        let inside = arms.iter().filter(|arm| arm.iter().any(is_loop));
        let seconds = inside.filter_map(|arm| Some((0, arm.last()?, true)));
        let is_branch = |(_, item): &(usize, &Item)| matches!(item, Item::If { .. });
        let mut seconds = seconds.chain(
            next.filter(is_branch)
                .take(1)
                .map(|(at, item)| (at, item, false)),
        );
        seconds.find_map(|(at, second, is_inside)| {
            let Item::If { cond: other, .. } = second else {
                return None;
            };
            (first.has_loop() || second.has_loop()).then_some(())?;
            let [cond, other] = [cond, other].map(|&cond| self.node(&mut (), cond));
            let is_prologue = !is_inside && (!first.has_loop() || self.residue(cond).is_some());
            let (count, copies) = if is_prologue {
                let copies = self.residue(cond).filter(|_| second.has_loop())?;
                (self.too_short(other, copies)?, copies)
            } else if let Some(copies) = self.residue(other)
                && let Some(count) = self.too_short(cond, copies)
            {
                (count, copies)
            } else {
                self.rounded(cond).filter(|_| !is_inside)?
            };
            let is_wide = self.nest.form.exprs.ty(count.base).bits() >= 32;
            is_wide.then_some(Pattern {
                count,
                copies,
                is_prologue,
                items: at + 1,
            })
        })
    }

    /// `node` without its extension, and as an operation even if it was computed before the nest.
    fn bare(&mut self, node: Node) -> Node {
        let form = &mut self.nest.form;
        let mut node = form.condition(node);
        if let Def::Affine(a) = form.def(node)
            && let (true, Kind::Zext(narrow)) = (a.is_invariant(), form.exprs.kind(a.base))
        {
            node = form.invariant(narrow);
        }
        self.nest
            .inputs
            .reveal(self.cx, &mut self.nest.form, node)
            .unwrap_or(node)
    }

    fn test_of(&mut self, cond: Node) -> Option<Test> {
        let node = self.bare(cond);
        let form = &mut self.nest.form;
        let Some(test) = form.comparison(node) else {
            let ty = Some(form.ty(cond)).filter(|&ty| crate::form::is_word(ty))?;
            return Some((IntCC::NotEqual, cond, form.int(ty, 0)));
        };
        let inner = self.bare(test.1);
        let form = &self.nest.form;
        let negated = form.comparison(inner);
        Some(
            negated
                .filter(|_| form.as_const(test.2) == Some(0))
                .unwrap_or(test),
        )
    }

    /// The operand and the mask, if `node` is an `and` with a constant.
    fn masked(&mut self, node: Node) -> Option<(Node, i64)> {
        let node = self.bare(node);
        let [x, mask] = self.nest.form.args_of(node, Opcode::Band)?;
        Some((x, self.nest.form.as_const(mask)?))
    }

    /// The number of copies, if `cond` asks whether a division by it leaves a remainder.
    fn residue(&mut self, cond: Node) -> Option<i64> {
        let (_, a, b) = self.test_of(cond)?;
        let (_, mask) = self.masked(a)?;
        let is_low = (1..MAX_COPIES).contains(&mask) && mask & (mask + 1) == 0;
        (is_low && self.nest.form.as_const(b) == Some(0)).then_some(mask + 1)
    }

    /// The count, if `cond` asks whether it is below `copies`.
    fn too_short(&mut self, cond: Node, copies: i64) -> Option<Affine> {
        use IntCC::*;
        let (cc, a, b) = self.test_of(cond)?;
        let form = &mut self.nest.form;
        let (a, b) = (form.affine(a)?, form.affine(b)?);
        let excess = a.sub(&mut form.exprs, &b);
        let x = &mut form.exprs;
        match cc.unsigned() {
            UnsignedLessThan | UnsignedGreaterThanOrEqual => Some(excess.offset(x, copies)),
            UnsignedLessThanOrEqual | UnsignedGreaterThan => Some(excess.offset(x, copies - 1)),
            _ if copies == 2 => {
                let signs: Vec<i64> = x.terms(excess.base).map(|term| term.0).collect();
                let is_negated = !signs.is_empty() && signs.iter().all(|&sign| sign < 0);
                Some(
                    excess
                        .scale(x, if is_negated { -1 } else { 1 })
                        .offset(x, 1),
                )
            }
            _ => None,
        }
    }

    /// The count and the number of copies, if `cond` asks whether the count rounds down to zero.
    fn rounded(&mut self, cond: Node) -> Option<(Affine, i64)> {
        let (_, a, b) = self.test_of(cond)?;
        let (x, mask) = [(a, b), (b, a)].into_iter().find_map(|(a, b)| {
            let difference = self.nest.form.binary(Opcode::Isub, a, b);
            self.masked(difference)
        })?;
        let copies = mask & mask.wrapping_neg();
        (2..=MAX_COPIES).contains(&copies).then_some(())?;
        Some((self.nest.form.affine(x)?, copies))
    }
}
