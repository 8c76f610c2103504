//! When the iterations of an outer loop may share their inner loops, in lanes or jammed.

use super::alias::same_array;
use super::{Memory, Proof, Site};
use crate::Reason;
use crate::form::{Affine, Form, Level};
use clif_scev::{Expr, Exprs};
use cranelift_codegen::ir::types;

/// A constant stride below this steps through a row, not from row to row.
const MIN_ROW: u64 = 32;
/// Two accesses of one column are recognised up to this many rows apart.
const MAX_ROWS_APART: i64 = 4;

impl Memory {
    /// Proves that `width` iterations of the outer loop `level` may share their inner loops.
    /// `in_order` says that between two loops they still run one by one, as jammed copies do.
    /// The counts of the inner loops must not vary with `level`.
    pub fn allow_jam(
        &self,
        form: &mut Form,
        proof: &mut Proof,
        level: Level,
        width: &Affine,
        in_order: bool,
    ) -> Result<(), Reason> {
        let sites: Vec<_> = self.inside(level).collect();
        for (i, &a) in sites.iter().enumerate() {
            for (j, &b) in sites.iter().enumerate().skip(i) {
                crate::budget::charge(&form.exprs.meter, 1)?;
                let side_by_side = a.run == b.run && a.path.last() == Some(&level);
                if !a.depends(b) || side_by_side && in_order {
                    continue;
                }
                let addrs = a.addr.as_ref().zip(b.addr.as_ref());
                let Some((x, y)) = addrs.filter(|(x, y)| same_array(form, x, y)) else {
                    self.separate(form, proof, a, b)?;
                    continue;
                };
                if x.strides == y.strides && a.path == b.path {
                    let mut trial = proof.clone();
                    let kept = self.is_injective(form, &mut trial, level, width, in_order, [a, b]);
                    if kept.is_some() {
                        *proof = trial;
                        continue;
                    }
                }
                match self.stays_in_row(form, proof, level, [a, b]) {
                    Some(()) => {}
                    // One store after another, such as to both halves of a symmetric matrix.
                    None if side_by_side && a.store && b.store && j == i + 1 => {
                        proof.apart.serial.extend([a.access.id, b.access.id])
                    }
                    None => return Err(a.conflict(b)),
                }
            }
        }
        Ok(())
    }

    /// Proves that two accesses with the same strides meet only on the same iteration of `level`,
    /// or, if they stay in order, only on the same iteration of each inner loop.
    fn is_injective(
        &self,
        form: &mut Form,
        proof: &mut Proof,
        level: Level,
        width: &Affine,
        in_order: bool,
        [a, b]: [&Site; 2],
    ) -> Option<()> {
        let addr = a.addr.as_ref()?;
        let mut dimensions: Vec<_> = addr
            .strides
            .iter()
            .filter(|s| s.0 >= level)
            .copied()
            .collect();
        let inner = a.path.iter().filter(|&&l| l > level).count();
        (addr.stride(level).is_some() || in_order && a.run == b.run && dimensions.len() == inner)
            .then_some(())?;
        // Each stride has to clear all that the smaller ones cover. Which are smaller is a guess.
        let degree = |e| {
            form.exprs
                .terms(e)
                .map(|term| form.atoms(term.1).count())
                .max()
                .unwrap_or(0)
        };
        dimensions.sort_by_key(|&(_, stride)| {
            (
                degree(stride),
                form.exprs.constant_term(stride).unsigned_abs(),
            )
        });
        // The two may be whole steps of the largest stride apart, as rows of one column are.
        let distance = form.exprs.sub(addr.base, b.addr.as_ref()?.base);
        let largest = dimensions
            .last()
            .filter(|largest| largest.0 != level && addr.stride(level).is_some());
        let is_steps = |x: &mut Exprs, stride| {
            (-MAX_ROWS_APART..=MAX_ROWS_APART).any(|steps| x.scale(stride, steps) == distance)
        };
        (form.exprs.as_const(distance) == Some(0)
            || largest.is_some_and(|largest| is_steps(&mut form.exprs, largest.1)))
        .then_some(())?;
        let mut covered = form
            .exprs
            .constant(types::I64, a.access.bytes().max(b.access.bytes()));
        for (i, &(dimension, stride)) in dimensions.iter().enumerate() {
            let magnitude = clears(form, proof, stride, covered)?;
            if i + 1 < dimensions.len() {
                let count = if dimension == level {
                    width
                } else {
                    self.count(dimension)?
                };
                let end =
                    Affine::invariant(covered).with_stride(&mut form.exprs, dimension, magnitude);
                covered = proof
                    .guard
                    .at_last(form, &end, dimension, count)
                    .filter(Affine::is_invariant)?
                    .base;
            }
        }
        Some(())
    }

    /// Proves that each iteration of `level` keeps two accesses within a row of its own.
    fn stays_in_row(
        &self,
        form: &mut Form,
        proof: &mut Proof,
        level: Level,
        [a, b]: [&Site; 2],
    ) -> Option<()> {
        let (x, y) = (a.addr.as_ref()?, b.addr.as_ref()?);
        let outer = |addr: &Affine| {
            addr.strides
                .iter()
                .filter(|s| s.0 <= level)
                .copied()
                .collect::<Vec<_>>()
        };
        (outer(x) == outer(y)).then_some(())?;
        form.exprs.constant_difference(x.base, y.base)?;
        let inner = |site: &Site| {
            site.path
                .iter()
                .copied()
                .filter(|&l| l > level)
                .collect::<Vec<_>>()
        };
        let stride = x.stride(level)?;
        let (low_a, high_a) = self.span(form, &mut proof.guard, x, a.access.bytes(), &inner(a))?;
        let (low_b, high_b) = self.span(form, &mut proof.guard, y, b.access.bytes(), &inner(b))?;
        for (low, high) in [(low_a, high_b), (low_b, high_a)] {
            let size = Some(high.sub(&mut form.exprs, &low))
                .filter(Affine::is_invariant)?
                .base;
            clears(form, proof, stride, size)?;
        }
        Some(())
    }
}

/// The magnitude of `stride`, which the guard tests to be at least `bytes`. A step through a row
/// is not tested against a size that is known only at run time, as it would hardly ever pass.
fn clears(form: &mut Form, proof: &mut Proof, stride: Expr, bytes: Expr) -> Option<Expr> {
    let x = &form.exprs;
    let is_row = x
        .as_const(stride)
        .is_none_or(|c| c.unsigned_abs() >= MIN_ROW);
    (is_row || x.as_const(bytes).is_some()).then_some(())?;
    proof.guard.magnitude_at_least(form, stride, bytes)
}
