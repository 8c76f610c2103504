//! Emits counted loops, rotated, with one test at the bottom.

use super::induction::{Open, Variable, is_dense};
use super::{Emitter, block_args};
use crate::form::{Level, Loop, Node};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{BlockArg, InstBuilder, Opcode, Value, types};

impl Emitter<'_> {
    /// The bits of the count of `l` that `mask` keeps.
    fn count_bits(&mut self, l: &Loop, mask: i64) -> Node {
        let count = self
            .form
            .args_of(l.count, Opcode::Nop)
            .map_or(l.count, |[count]| count);
        // The root's count is rounded already.
        let rounded = self
            .form
            .args_of(count, Opcode::Band)
            .and_then(|[whole, kept]| Some((whole, self.form.as_const(kept)?)));
        let (count, kept) = rounded.unwrap_or((count, -1));
        self.form.binary_imm(Opcode::Band, count, mask & kept)
    }

    pub(super) fn counted_loop(&mut self, l: &Loop) {
        let width = i64::from(l.width);
        let total = self.count_bits(l, l.after.map_or(-1, |wider| i64::from(wider) - 1) & -width);
        let done = l.after.map(|wider| self.count_bits(l, -i64::from(wider)));
        let once = l.after == Some(2 * l.width) || self.form.as_const(total) == Some(width);
        let is_constant = self.form.as_const(total).is_some();
        let types: Vec<_> = l.phis.iter().map(|phi| self.form.ty(phi.node)).collect();
        let mut inits = self.values_of(l.phis.iter().map(|phi| phi.init));
        let total = self.value(total);
        let copied = if once {
            Vec::new()
        } else {
            self.crowded_invariants(l)
        };
        let originals = Vec::from_iter(copied.iter().map(|&node| self.value(node)));
        let copies = Vec::from_iter(copied.iter().map(|&node| self.form.ty(node)));
        let (preheader, header) = (
            self.block([]),
            self.block(types.iter().copied().chain(copies)),
        );
        let after = self.block(types);
        match l.runs {
            true => self.pos.ins().jump(preheader, &[]),
            false => self.pos.ins().brif(total, preheader, &[], after, &inits),
        };
        if l.level == Level::ROOT && l.after.is_none() {
            self.witness = Some(header);
        }

        let (scope, guards, before) = (
            self.scope(),
            std::mem::take(&mut self.guards),
            std::mem::replace(&mut self.before, after),
        );
        self.open.push(Open {
            level: l.level,
            header,
            variables: Vec::new(),
        });
        self.enter(
            header,
            l.phis
                .iter()
                .map(|phi| phi.node)
                .chain(copied.iter().copied()),
        );
        self.lead_with_densest(l);
        let carried = Vec::from_iter(l.phis.iter().map(|phi| phi.next));
        self.items(&l.body, &carried);
        let mut nexts = self.values_of(carried);
        let lasts = nexts.clone();
        nexts.extend(self.unchanged(header, l.phis.len(), copied.len()));
        let (latch, variables) = (
            self.current(),
            self.open.pop().map_or(Vec::new(), |open| open.variables),
        );
        (self.guards, self.before) = (guards, before);
        self.leave(scope);
        for (&node, &value) in copied.iter().zip(&originals) {
            self.values[node] = value.into();
        }
        inits.extend(block_args(originals));

        // Only now is it known which variables the loop needs.
        self.enter(preheader, []);
        let done = done.map(|done| self.value(done));
        let starts: Vec<Value> = variables
            .iter()
            .map(|v| self.at_iteration(&v.affine, l.level, done))
            .collect();
        let steps: Vec<Value> = variables.iter().map(|v| self.step(v, width)).collect();
        let counter = variables
            .iter()
            .position(|v| self.can_count(v, l.level, done.is_some()))
            .filter(|_| !once && !is_constant);
        let end = counter.map(|i| self.advance(starts[i], variables[i].stride, total));
        inits.extend(block_args(starts));
        inits.extend((!once && counter.is_none()).then_some(BlockArg::Value(total)));
        self.pos.ins().jump(header, &inits);
        self.leave(scope);

        self.enter(latch, []);
        if once {
            self.pos.ins().jump(after, &lasts);
        } else {
            let stepped: Vec<Value> = variables
                .iter()
                .zip(steps)
                .map(|(v, step)| self.pos.ins().iadd(v.param, step))
                .collect();
            nexts.extend(block_args(stepped.iter().copied()));
            let again = match counter.zip(end) {
                Some((i, end)) => self.pos.ins().icmp(IntCC::NotEqual, stepped[i], end),
                None => {
                    let left = self.pos.func.dfg.append_block_param(header, types::I64);
                    let left = self.pos.ins().iadd_imm_s(left, -width);
                    nexts.push(left.into());
                    left
                }
            };
            self.pos.ins().brif(again, header, &nexts, after, &lasts);
        }
        self.enter(after, l.phis.iter().map(|phi| phi.last));
    }

    fn step(&mut self, variable: &Variable, width: i64) -> Value {
        let step = self.form.exprs.scale(variable.stride, width);
        self.expand(step)
    }

    /// Whether the loop can end when `variable` reaches a limit. Cranelift would compute a limit
    /// that is a constant away from the count, or from the start, again in each pass.
    fn can_count(&self, variable: &Variable, level: Level, resumed: bool) -> bool {
        let (x, first) = (&self.form.exprs, variable.affine.first(level));
        let fixed_start = !resumed && first.is_invariant() && x.as_const(first.base).is_some();
        x.ty(variable.stride) == types::I64
            && x.as_const(variable.stride).is_some_and(is_dense)
            && !fixed_start
    }
}
