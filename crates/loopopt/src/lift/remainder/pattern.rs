//! Recognises the two tests around an unrolled loop and its remainder. Nothing here has to be right.

use crate::form::{Affine, Def, Node};
use crate::lift::Lifter;
use crate::rewrite::reroll::MAX_COPIES;
use clif_scev::{Kind, Loop};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode};

/// The most blocks from where the first test's arms meet to the second test.
const MAX_BETWEEN: usize = 4;

/// What the code from a branch on may be.
pub(in crate::lift) struct Pattern {
    /// The iterations in all, in the type of the original's counter.
    pub(super) count: Affine,
    /// The copies in the unrolled loop, a power of two.
    pub(super) copies: i64,
    /// The remainder comes first.
    pub(super) is_prologue: bool,
    /// The blocks between the two tests, which every path passes.
    pub(super) between: Vec<Block>,
    /// Where the arms of the second test meet.
    pub(super) end: Block,
}

/// A comparison, or its opposite.
type Test = (IntCC, Node, Node);

impl Lifter<'_, '_> {
    /// The pattern that starts with the branch `inst` of `l` on `cond`.
    pub(in crate::lift) fn pattern(&mut self, l: Loop, inst: Inst, cond: Node) -> Option<Pattern> {
        let (between, second) = self.next_branch(l, inst, self.join(l, inst))?;
        let is_prologue = !self.enters_loop(l, inst) || self.residue(cond).is_some();
        let other = self.cx.func.dfg.inst_args(second)[0];
        let other = self.foresee(l, other);
        let (count, copies) = if is_prologue {
            let copies = self.residue(cond).filter(|_| self.enters_loop(l, second))?;
            (self.too_short(other?, copies)?, copies)
        } else if let Some(copies) = other.and_then(|other| self.residue(other))
            && let Some(count) = self.too_short(cond, copies)
        {
            (count, copies)
        } else {
            self.rounded(cond)?
        };
        (self.nest.form.exprs.ty(count.base).bits() >= 32).then(|| Pattern {
            count,
            copies,
            is_prologue,
            between,
            end: self.join(l, second),
        })
    }

    /// The pattern that starts with `inst`, a `br_table` on `count` that goes to `one` for a count
    /// of 1. LLVM makes it of the tests for no iteration and for just one.
    pub(in crate::lift) fn table_pattern(
        &mut self,
        l: Loop,
        inst: Inst,
        count: Node,
        one: Block,
    ) -> Option<Pattern> {
        let (between, second) = self.next_branch(l, inst, one)?;
        // A count of 0 skips the second test, so later code names nothing on the way to it.
        let end = self.join(l, inst);
        (self.join(l, second) == end && !between.contains(&end)).then_some(Pattern {
            count: self.nest.form.affine(count)?,
            copies: 2,
            is_prologue: false,
            between: Vec::new(),
            end,
        })
    }

    /// The first branch from `block` on, which is behind `inst`, and the blocks up to it.
    fn next_branch(&self, l: Loop, inst: Inst, mut block: Block) -> Option<(Vec<Block>, Inst)> {
        let (func, loops) = (self.cx.func, self.cx.loops);
        let (first, mut between) = (func.layout.inst_block(inst)?, Vec::new());
        while between.len() < MAX_BETWEEN
            && loops.innermost(block) == Some(l)
            && block != loops.header(l)
            && self.cx.scev.domtree().block_dominates(first, block)
        {
            between.push(block);
            let last = func.layout.last_inst(block)?;
            match func.dfg.insts[last] {
                InstructionData::Jump { destination, .. } => {
                    block = destination.block(&func.dfg.value_lists)
                }
                InstructionData::Brif { .. } => return Some((between, last)),
                _ => break,
            }
        }
        None
    }

    /// Whether an arm of the branch `inst` of `l` holds a loop.
    fn enters_loop(&self, l: Loop, inst: Inst) -> bool {
        let block = self.cx.func.layout.inst_block(inst);
        let mut targets = block
            .into_iter()
            .flat_map(|b| self.cx.scev.cfg().succ_iter(b));
        targets.any(|target| self.leads_to_loop(l, inst, target))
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
        self.reveal(node).unwrap_or(node)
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
