//! Copies an unrolled loop and its remainder as they run in one case.

use super::case::Case;
use super::fusion::Segment;
use super::{IRREGULAR, lost};
use crate::form::{Item, Level, Node, Range, Repeat, Way, is_word};
use crate::rewrite::count::Ending;
use crate::rewrite::nest::Step;
use crate::rewrite::reroll::Rebuild;
use crate::rewrite::walk::{Move, Nodes, Rule, Walk};
use crate::rewrite::{accesses, checks, convert, divide, recurrences, widen};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types;

/// A counter that moves further than this in one iteration could wrap within the count's limit.
const MAX_STEP: u64 = 8;

pub(super) struct CaseCopy {
    pub case: Case,
    /// The segments that no loop has taken, last first.
    segments: Vec<Segment>,
    /// The segment of each loop so far.
    pub loops: Vec<Segment>,
    /// The one level of all its loops.
    pub level: Option<Level>,
    /// How many loops and branches are around the copy.
    around: (u32, usize),
}

impl CaseCopy {
    pub fn new(case: Case, segments: Vec<Segment>, level: Option<Level>) -> CaseCopy {
        CaseCopy {
            case,
            segments,
            loops: Vec::new(),
            level,
            around: (0, 0),
        }
    }

    /// `items` in this case with their checks assumed away, and what stands for their `results`.
    pub fn of(
        &mut self,
        walk: &mut Walk,
        items: &[Item],
        results: &[Node],
    ) -> Step<(Vec<Item>, Vec<Node>)> {
        self.around = (walk.depth(), walk.enclosing.len());
        let (mut items, ()) = walk.apart(|walk| {
            walk.place.is_copy = true;
            self.items(walk, items)?;
            let (cond, args) = (
                walk.nest.form.int(types::I8, 1),
                walk.nodes(self, results.iter().copied()),
            );
            walk.push(Item::Exit {
                cond,
                when: true,
                way: Way::Resume,
                args,
            });
            Ok(())
        })?;
        items = apply(walk, widen::Widen, &items)?;
        items = apply(walk, divide::Divide, &items)?;
        items = apply(walk, convert::Convert, &items)?;
        items = apply(walk, checks::Checks, &items)?;
        items = apply(walk, accesses::Accesses, &items)?;
        match items.pop() {
            Some(Item::Exit { args, .. }) => Ok((items, args)),
            _ => unreachable!("the passes keep an exit to the original"),
        }
    }

    /// Adds `r` as the loop of the next segment that its exit fits, and gives what its break passes.
    fn segment(&mut self, walk: &mut Walk, mut r: Repeat) -> Option<Vec<Node>> {
        let form = &mut walk.nest.form;
        let end = Ending::only_break(form, &r).filter(|end| end.is_last)?;
        let (cc, a, b) = form.affine_comparison(end.cond, !end.when)?;
        let distance = b.sub(&mut form.exprs, &a);
        let step = distance.const_stride(&form.exprs, r.level)?.unsigned_abs();
        (cc == IntCC::NotEqual && form.exprs.ty(distance.base).bits() >= 32).then_some(())?;
        let (segment, last) = std::iter::from_fn(|| self.segments.pop()).find_map(|segment| {
            // The distance to the exit is zero on the last pass, and too short to have wrapped.
            let last = segment
                .length
                .value(form)
                .offset(&mut form.exprs, -segment.copies);
            let at_last = distance.at_fraction(&mut form.exprs, r.level, &last, segment.copies)?;
            let fits = (1..=MAX_STEP * segment.copies as u64).contains(&step)
                && self.case.range(form, &at_last) == Some(Range::new(0, 0));
            fits.then_some((segment, last))
        })?;
        let mut after = Rebuild::new(r.level, last, segment.copies, u32::MAX);
        r.phis.iter().for_each(|phi| after.bind(phi.next, phi.last));
        r.body.remove(end.at);
        self.loops.push(segment);
        walk.push(Item::Loop(r.counted(walk.nest.proof.guard.count, true)));
        let value = |&arg: &Node| {
            after
                .node(&mut walk.nest.form, arg)
                .unwrap_or_else(|| lost(walk, arg))
        };
        Some(end.args.iter().map(value).collect())
    }
}

/// `items` under `rule`. Which of them the original runs depends on the case, so none is certain.
fn apply(walk: &mut Walk, mut rule: impl Rule, items: &[Item]) -> Step<Vec<Item>> {
    let applied = walk.apart(|walk| {
        walk.place.is_after_barrier = true;
        rule.items(walk, items)
    });
    Ok(applied?.0)
}

impl Rule for CaseCopy {
    const NODES: Nodes = Nodes::All;

    fn node(&mut self, walk: &mut Walk, node: Node) -> Node {
        self.case.specialise(walk, node)
    }

    fn branch(&mut self, walk: &mut Walk, cond: Node, _: &[Vec<Item>; 2]) -> Node {
        if !is_word(walk.nest.form.ty(cond)) || walk.depth() > self.around.0 {
            return cond;
        }
        let test = walk.nest.form.compare_imm(IntCC::NotEqual, cond, 0);
        let test = self.case.specialise(walk, test);
        walk.nest.form.as_const(test).map_or(cond, |_| test)
    }

    fn item(&mut self, walk: &mut Walk, item: &Item) -> Step {
        let Item::Repeat(r) = item else {
            return walk.item(self, item);
        };
        if (walk.depth(), walk.enclosing.len()) != self.around {
            return Err(IRREGULAR.into());
        }
        let how = Move::Rename(r.level, *self.level.get_or_insert(r.level));
        let solve = |walk: &mut Walk, rule: &mut Self, inits: &[Node], level| {
            recurrences::solve(walk, rule, r, inits, level)
        };
        let copy = walk.copying(how, |walk| walk.repeat(self, r, solve))?;
        let values = self.segment(walk, copy).ok_or(IRREGULAR)?;
        r.results
            .iter()
            .zip(values)
            .for_each(|(&result, value)| walk.bind(result, value));
        Ok(())
    }
}
