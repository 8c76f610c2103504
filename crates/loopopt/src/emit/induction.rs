//! Strength reduction: chooses the induction variables of each loop, and derives affines from them.
//!
//! Affines with one stride are an invariant apart. Where an address has room for an index, or
//! registers are short, they share one variable and each keeps its distance in a register, which
//! is cheap to spill. Elsewhere each stream has a pointer of its own. A variable exists only once
//! something asks for it, so none is dead.

use super::Emitter;
use crate::form::{Affine, Def, Item, Level, Loop};
use clif_scev::{Expr, Kind};
use cranelift_codegen::ir::{Block, InstBuilder, Value, types};

/// A header parameter that equals `affine` on the first iteration of each pass.
pub(super) struct Variable {
    pub affine: Affine,
    pub stride: Expr,
    pub param: Value,
}

/// A loop that is being emitted.
pub(super) struct Open {
    pub level: Level,
    pub header: Block,
    pub variables: Vec<Variable>,
}

impl Emitter<'_> {
    /// Starts with the stream that has the smallest stride, so that the others can scale it.
    pub(super) fn lead_with_densest(&mut self, l: &Loop) {
        let addr = |item: &Item| {
            let access = item.access()?;
            let Def::Affine(a) = self
                .form
                .def(access.spectre.map_or(access.addr, |spectre| spectre.index))
            else {
                return None;
            };
            Some((
                self.form.exprs.as_const(a.stride(l.level)?)?.unsigned_abs(),
                a.clone(),
            ))
        };
        if let Some((_, densest)) = l.body.iter().filter_map(addr).min_by_key(|stream| stream.0) {
            let (densest, _) = self.split_offset(&densest);
            self.variable(self.open.len() - 1, densest);
        }
    }

    /// `a` as another affine plus a constant that an address can hold.
    pub(super) fn split_offset(&mut self, a: &Affine) -> (Affine, i32) {
        let constant = self.form.exprs.constant_term(a.base);
        let near = self
            .open
            .iter()
            .flat_map(|open| &open.variables)
            .filter_map(|v| a.distance(&self.form.exprs, &v.affine));
        let offset = near
            .chain([constant])
            .find(|offset| offset.unsigned_abs() <= self.target.max_offset as u64)
            .unwrap_or(0);
        (a.offset(&mut self.form.exprs, -offset), offset as i32)
    }

    pub(super) fn affine(&mut self, a: &Affine) -> Value {
        let Some(&(level, stride)) = a.strides.last() else {
            return self.expand(a.base);
        };
        let (rest, offset) = self.split_offset(a);
        if offset != 0 {
            let rest = self.affine_value(rest);
            return self.pos.ins().iadd_imm_s(rest, i64::from(offset));
        }
        let depth = self
            .open
            .iter()
            .position(|open| open.level == level)
            .expect("an affine is used inside its loops");
        let variables = &self.open[depth].variables;
        if let Some(variable) = variables.iter().find(|v| v.affine == *a) {
            return variable.param;
        }
        let (x, ty) = (&self.form.exprs, self.form.exprs.ty(stride));
        let crowded = variables.len() as u32 >= self.target.registers * 2 / 3;
        let shares = self.target.max_scale > 0 || crowded || self.leaving;
        let scale_of = |v: &Variable| match (x.as_const(stride), x.as_const(v.stride)) {
            _ if v.stride == stride => Some(1),
            (Some(own), Some(other))
                if x.ty(v.stride) == ty || self.leaving && x.ty(v.stride) == types::I64 =>
            {
                let scale = own
                    .checked_div(other)
                    .filter(|scale| scale.wrapping_mul(other) == own)?;
                (self.leaving
                    || scale <= self.target.max_scale && scale > 0 && scale.count_ones() == 1)
                    .then_some(scale)
            }
            _ => None,
        };
        let mut candidates: Vec<_> = variables
            .iter()
            .filter(|_| shares)
            .filter_map(|v| Some((v, scale_of(v)?)))
            .collect();
        if self.target.max_scale == 0 && !self.leaving {
            // The back end may fuse a distance that is a product into the addition, inside the loop.
            let x = &mut self.form.exprs;
            candidates.retain(|(v, scale)| {
                let distance =
                    (*scale == 1 && x.ty(v.stride) == ty).then(|| x.sub(a.base, v.affine.base));
                let is_product = |(factor, term): (i64, Expr)| {
                    !factor.unsigned_abs().is_power_of_two()
                        || matches!(x.kind(term), Kind::Product(_))
                };
                distance.is_some_and(|distance| !x.terms(distance).any(is_product))
            });
        }
        if let Some(&(variable, scale)) = candidates.first() {
            let (mut param, x) = (variable.param, &mut self.form.exprs);
            let scaled = variable
                .affine
                .map(x, |x, e| x.trunc(e, ty))
                .scale(x, scale);
            let distance = a.sub(x, &scaled);
            if self.pos.func.dfg.value_type(param) != ty {
                param = self.pos.ins().ireduce(ty, param);
            }
            let scaled = self.times(param, scale);
            let distance = self.affine_value(distance);
            return self.pos.ins().iadd(scaled, distance);
        }
        if let Some(t) = self.leaving.then(|| self.iteration(depth)).flatten() {
            return self.at_iteration(a, level, Some(t));
        }
        self.variable(depth, a.clone())
    }

    pub(super) fn affine_value(&mut self, a: Affine) -> Value {
        let node = self.form.node(a);
        self.value(node)
    }

    pub(super) fn times(&mut self, value: Value, factor: i64) -> Value {
        match factor {
            1 => value,
            2.. if factor.count_ones() == 1 => self
                .pos
                .ins()
                .ishl_imm_u(value, i64::from(factor.trailing_zeros())),
            _ => self.pos.ins().imul_imm_s(value, factor),
        }
    }

    /// `from` plus `stride` times the `i64` `count`.
    pub(super) fn advance(&mut self, from: Value, stride: Expr, mut count: Value) -> Value {
        let ty = self.form.exprs.ty(stride);
        if ty != types::I64 {
            count = self.pos.ins().ireduce(ty, count);
        }
        let distance = match self.form.exprs.as_const(stride) {
            Some(stride @ ..0) => {
                let back = self.times(count, stride.wrapping_neg());
                return self.pos.ins().isub(from, back);
            }
            Some(stride) => self.times(count, stride),
            None => {
                let stride = self.expand(stride);
                self.pos.ins().imul(count, stride)
            }
        };
        self.pos.ins().iadd(from, distance)
    }

    /// `a` on iteration `t` of `level`; on the first if there is no `t`.
    pub(super) fn at_iteration(&mut self, a: &Affine, level: Level, t: Option<Value>) -> Value {
        let first = self.affine_value(a.first(level));
        let Some((stride, t)) = a.stride(level).zip(t) else {
            return first;
        };
        self.advance(first, stride, t)
    }

    /// The number of the iteration, from a variable that the loop at `depth` has anyway.
    fn iteration(&mut self, depth: usize) -> Option<Value> {
        let (level, x) = (self.open[depth].level, &self.form.exprs);
        let dense = |v: &Variable| {
            Some((
                v.affine.clone(),
                v.param,
                x.as_const(v.stride).filter(|&s| {
                    is_dense(s)
                        && s.unsigned_abs().is_power_of_two()
                        && x.ty(v.stride) == types::I64
                })?,
            ))
        };
        let (affine, param, stride) = self.open[depth].variables.iter().find_map(dense)?;
        let first = self.affine_value(affine.first(level));
        let covered = if stride > 0 {
            self.pos.ins().isub(param, first)
        } else {
            self.pos.ins().isub(first, param)
        };
        Some(
            self.pos
                .ins()
                .ushr_imm_u(covered, i64::from(stride.trailing_zeros())),
        )
    }

    fn variable(&mut self, depth: usize, affine: Affine) -> Value {
        let open = &mut self.open[depth];
        let stride = affine.stride(open.level).expect("a variable varies");
        let param = self
            .pos
            .func
            .dfg
            .append_block_param(open.header, self.form.exprs.ty(stride));
        open.variables.push(Variable {
            affine,
            stride,
            param,
        });
        param
    }
}

/// Whether a 64-bit variable with this stride never comes round. Rerolling and collapsing
/// multiply [`crate::guard::MAX_COUNT`] by 8 at most.
pub(super) fn is_dense(stride: i64) -> bool {
    stride.unsigned_abs() <= 64
}
