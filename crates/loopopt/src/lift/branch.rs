//! Lifts control flow: loops, the branches within an iteration, and those that leave it.

use super::{Lifter, MAX_LEVELS};
use crate::Reason;
use crate::form::{Item, Level, Merge, Node, Phi, Repeat, Way, each_own};
use crate::select::probability;
use crate::ssa::is_failure;
use clif_scev::Loop;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, BlockCall, Inst, InstructionData};

/// A block and the arguments that it is entered with.
type Edge = (Block, Vec<Node>);

/// The loop whose blocks are being walked.
struct Walk {
    l: Loop,
    /// Where its breaks lead in the loop around it.
    after: Option<Block>,
}

impl Lifter<'_, '_> {
    /// Lifts the loop `l`, and gives the block that its breaks lead to. It has no results yet.
    pub(super) fn repeat(
        &mut self,
        l: Loop,
        inits: &[Node],
    ) -> Result<(Repeat, Option<Block>), Reason> {
        if usize::from(self.levels) == MAX_LEVELS {
            return Err(Reason::TooLarge);
        }
        let (level, outside, header) = (Level(self.levels), self.open, self.cx.loops.header(l));
        (self.levels, self.open, self.stayed) = (self.levels + 1, outside | level.bit(), None);
        let nodes = Vec::from_iter(
            inits
                .iter()
                .map(|&n| self.form.result(self.form.ty(n), self.open)),
        );
        let (mut walk, mut body) = (Walk { l, after: None }, Vec::new());
        let edge = self.block(&mut walk, (header, nodes.clone()), &mut body)?;
        let nexts = self.region(&mut walk, edge, header, &mut body)?;
        self.open = outside;
        let phi = |((node, &init), next)| {
            let last = self.form.result(self.form.ty(init), outside);
            Phi {
                node,
                init,
                next,
                last,
            }
        };
        let phis = nodes.into_iter().zip(inits).zip(nexts).map(phi).collect();
        let (params, results) = Default::default();
        Ok((
            Repeat {
                level,
                phis,
                body,
                params,
                results,
            },
            walk.after,
        ))
    }

    /// Lifts the loop `l` inside the nest, and gives the edge by which it ends.
    fn inner_loop(
        &mut self,
        l: Loop,
        inits: &[Node],
        items: &mut Vec<Item>,
    ) -> Result<Edge, Reason> {
        let (mut repeat, after) = self.repeat(l, inits)?;
        let (after, mut breaks) = (after.ok_or(Reason::IrregularNest)?, Vec::new());
        each_own(&repeat.body, &mut |item| {
            if let Item::Exit {
                way: Way::Break,
                args,
                ..
            } = item
            {
                breaks.push(args);
            }
        });
        let (form, mut args) = (&mut self.form, Vec::new());
        for (i, ty) in self.cx.func.dfg.block_param_types(after).enumerate() {
            let result = form.result(ty, self.open);
            // What only passes through the loop stays what it was.
            let is_only = |&arg: &Node| {
                form.varies(arg) & !self.open == 0
                    && breaks.iter().all(|args| args.get(i) == Some(&arg))
            };
            args.push(breaks[0].get(i).copied().filter(is_only).unwrap_or(result));
            repeat.results.push(result);
        }
        items.push(Item::Repeat(repeat));
        Ok((after, args))
    }

    /// Lifts the blocks from `edge` up to `stop`, and gives the arguments for that.
    fn region(
        &mut self,
        walk: &mut Walk,
        mut edge: Edge,
        stop: Block,
        items: &mut Vec<Item>,
    ) -> Result<Vec<Node>, Reason> {
        while edge.0 != stop {
            edge = match self
                .cx
                .loops
                .innermost(edge.0)
                .filter(|&inner| inner != walk.l)
            {
                Some(inner) => self.nested(|lifter| lifter.inner_loop(inner, &edge.1, items))?,
                None => self.block(walk, edge, items)?,
            };
        }
        Ok(edge.1)
    }

    /// Lifts a block, and gives the edge by which the walk goes on.
    fn block(
        &mut self,
        walk: &mut Walk,
        (block, args): Edge,
        items: &mut Vec<Item>,
    ) -> Result<Edge, Reason> {
        let func = self.cx.func;
        self.values
            .extend(func.dfg.block_params(block).iter().copied().zip(args));
        for inst in func.layout.block_insts(block) {
            self.count(inst)?;
            match func.dfg.insts[inst] {
                InstructionData::Jump { destination, .. } => return Ok(self.edge(destination)),
                InstructionData::Brif { arg, blocks, .. } => {
                    let cond = self.value(arg);
                    return self.branch(
                        walk,
                        (block, inst),
                        self.form.condition(cond),
                        blocks,
                        items,
                    );
                }
                InstructionData::BranchTable { arg, table, .. } => {
                    let (index, calls) =
                        (self.value(arg), func.dfg.jump_tables[table].all_branches());
                    let edges = Vec::from_iter(calls.iter().map(|&call| self.edge(call)));
                    if edges
                        .iter()
                        .any(|edge| self.way(walk, inst, 0, edge.0) != Ok(None))
                    {
                        return Err(self.cx.blame(inst));
                    }
                    let join = self.cx.paths.join(self.cx.loops.header(walk.l), block);
                    return Ok((join, self.table(walk, index, 0, &edges, join, items)?));
                }
                _ => self.instruction(inst, items)?,
            }
        }
        Err(Reason::TooLarge)
    }

    fn edge(&mut self, call: BlockCall) -> Edge {
        let pool = &self.cx.func.dfg.value_lists;
        let args = call
            .args(pool)
            .filter_map(|arg| Some(self.value(arg.as_value()?)));
        (call.block(pool), args.collect())
    }

    /// How the edge to `target` leaves the hot paths of the loop, if it does.
    fn way(
        &self,
        walk: &Walk,
        branch: Inst,
        successor: usize,
        target: Block,
    ) -> Result<Option<Way>, Reason> {
        let loops = self.cx.loops;
        let hot_in = |l| {
            loops.contains(l, target) && (target == loops.header(l) || self.cx.paths.is_hot(target))
        };
        Ok(Some(if !loops.contains(self.inputs.root, target) {
            let way = if is_failure(self.cx.func, target) {
                Way::Fail
            } else {
                Way::Edge
            };
            way(branch, successor)
        } else if hot_in(walk.l) {
            return Ok(None);
        } else if loops.contains(walk.l, target) {
            Way::Slow(branch, successor)
        } else if loops.parent(walk.l).is_some_and(hot_in)
            && walk.after.is_none_or(|after| after == target)
        {
            Way::Break
        } else {
            return Err(Reason::IrregularNest);
        }))
    }

    fn branch(
        &mut self,
        walk: &mut Walk,
        (block, inst): (Block, Inst),
        cond: Node,
        calls: [BlockCall; 2],
        items: &mut Vec<Item>,
    ) -> Result<Edge, Reason> {
        let [yes, no] = calls.map(|call| self.edge(call));
        let known = self.form.as_const(cond).map(|c| c != 0);
        let (when, way, stay, (target, args)) = match (
            self.way(walk, inst, 0, yes.0)?,
            self.way(walk, inst, 1, no.0)?,
        ) {
            (Some(way), _) => (true, way, no, yes),
            (_, Some(way)) => (false, way, yes, no),
            _ if let Some(outcome) = known => return Ok(if outcome { yes } else { no }),
            _ => {
                let (join, edges) = (
                    self.cx.paths.join(self.cx.loops.header(walk.l), block),
                    [yes, no],
                );
                let args = self.diamond(cond, Some(inst), items, |lifter, i, arm| {
                    lifter.region(walk, edges[i].clone(), join, arm)
                });
                return Ok((join, args?));
            }
        };
        if known != Some(!when) {
            walk.after = walk.after.or((way == Way::Break).then_some(target));
            self.is_interrupted |= matches!(way, Way::Slow(..));
            self.stayed = Some((cond, !when));
            items.push(Item::Exit {
                cond,
                when,
                way,
                args,
            });
        }
        Ok(stay)
    }

    /// Lifts the entries of a `br_table` from `first` on, as comparisons. `edges` start with its default.
    fn table(
        &mut self,
        walk: &mut Walk,
        index: Node,
        first: usize,
        edges: &[Edge],
        join: Block,
        items: &mut Vec<Item>,
    ) -> Result<Vec<Node>, Reason> {
        let Some(edge) = edges.get(first + 1) else {
            return self.region(walk, edges[0].clone(), join, items);
        };
        let is_taken = self.form.compare_imm(IntCC::Equal, index, first as i64);
        self.diamond(is_taken, None, items, |lifter, i, arm| match i {
            0 => lifter.region(walk, edge.clone(), join, arm),
            _ => lifter.table(walk, index, first + 1, edges, join, arm),
        })
    }

    /// An `If` on `cond`, of the arms that `lift_arm` makes. Gives the arguments of the block where they meet.
    fn diamond(
        &mut self,
        cond: Node,
        site: Option<Inst>,
        items: &mut Vec<Item>,
        mut lift_arm: impl FnMut(&mut Self, usize, &mut Vec<Item>) -> Result<Vec<Node>, Reason>,
    ) -> Result<Vec<Node>, Reason> {
        let (mut arms, mut merges) = ([Vec::new(), Vec::new()], Vec::new());
        let first = self.nested(|lifter| lift_arm(lifter, 0, &mut arms[0]))?;
        let second = self.nested(|lifter| lift_arm(lifter, 1, &mut arms[1]))?;
        let merged = first.into_iter().zip(second).map(|(a, b)| {
            if a == b {
                return a;
            }
            let result = self.form.result(self.form.ty(a), self.open);
            merges.push(Merge {
                result,
                values: [a, b],
            });
            result
        });
        let args = merged.collect();
        let hint = site.and_then(|site| self.cx.embedder.branch_bias(self.cx.func, site));
        if let Some((site, bias)) = site.zip(hint.and_then(probability)) {
            self.form.set_bias(site, bias);
        }
        items.push(Item::If {
            cond,
            arms,
            merges,
            site,
        });
        Ok(args)
    }
}
