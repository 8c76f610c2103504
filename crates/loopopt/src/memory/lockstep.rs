//! When several iterations of a loop may run side by side: in the lanes of a vector, or jammed.

use super::{Memory, Proof, Site, same_array};
use crate::Reason;
use crate::form::{Affine, Form, Level};
use clif_scev::{Expr, Exprs, overlapping_distances};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types;

/// Strides beyond this are tested as ranges.
const MAX_STRIDE: u64 = 1 << 32;
/// A constant stride below this steps through a row, not from row to row.
const MIN_ROW: u64 = 32;

impl Memory {
    /// Proves that each access of the innermost loop `level` may run for `lanes` iterations before
    /// the next access runs for any.
    pub fn allow_lanes(
        &self,
        form: &mut Form,
        proof: &mut Proof,
        level: Level,
        lanes: u32,
    ) -> Result<(), Reason> {
        let sites: Vec<_> = self.inside(level).collect();
        // For each two groups, the distances between them that would change a result.
        let mut forbidden: Vec<((usize, usize), i64, i64)> = Vec::new();
        for (i, &a) in sites.iter().enumerate() {
            for (j, &b) in sites.iter().enumerate().skip(i) {
                if !a.depends(form, b) || proof.apart.contains(&a.access, &b.access) {
                    continue;
                }
                let (Some(x), Some(y)) = (&a.addr, &b.addr) else {
                    return Err(a.conflict(b));
                };
                let stride = x
                    .const_stride(&form.exprs, level)
                    .filter(|s| s.unsigned_abs() < MAX_STRIDE);
                let Some(stride) = stride.filter(|_| x.strides == y.strides) else {
                    match x.stride(level).filter(|_| x == y) {
                        Some(stride) => {
                            let bytes = form
                                .exprs
                                .constant(types::I64, a.access.bytes().max(b.access.bytes()));
                            at_least(form, proof, stride, bytes).ok_or(a.conflict(b))?;
                        }
                        None => self.separate(form, proof, a, b)?,
                    }
                    continue;
                };
                // `b` passes the `a` of later iterations. The fields of an interleaved store wait
                // for the last of them, so what lies between passes all of theirs.
                let is_field = |s: &&Site| {
                    s.store
                        && s.addr
                            .as_ref()
                            .and_then(|addr| addr.distance(&form.exprs, x))
                            .is_some_and(|d| d.abs() < stride.abs())
                };
                let waits = a.store
                    && stride.abs() > a.access.bytes()
                    && sites[j + 1..].iter().any(is_field)
                    && i != j;
                if waits {
                    proof.apart.allow_passing(&a.access, &b.access);
                }
                let farthest = i64::from(lanes) - 1;
                let ahead = if waits {
                    -farthest..=farthest
                } else {
                    1..=farthest
                };
                let (after_b, after_a) = (b.access.bytes(), a.access.bytes());
                if let Some(distance) = y.distance(&form.exprs, x) {
                    if overlapping_distances(-stride, distance, [after_a, after_b], ahead).is_some()
                    {
                        return Err(a.conflict(b));
                    }
                    continue;
                }
                let within = |site: &Site, addr: &Affine| {
                    addr.distance(&form.exprs, &self.groups[site.group].addr)
                        .unwrap_or(0)
                };
                let (near, far) = (stride * ahead.start(), stride * ahead.end());
                let skew = within(a, x) - within(b, y);
                let (low, high) = (
                    near.min(far) - after_b + skew,
                    near.max(far) + after_a + skew,
                );
                let (key, low, high) = if a.group <= b.group {
                    ((a.group, b.group), low, high)
                } else {
                    ((b.group, a.group), -high, -low)
                };
                match forbidden
                    .iter_mut()
                    .find(|f| f.0 == key && f.1 < high && low < f.2)
                {
                    Some(f) => (f.1, f.2) = (f.1.min(low), f.2.max(high)),
                    None => forbidden.push((key, low, high)),
                }
            }
        }
        for ((a, b), low, high) in forbidden {
            proof.apart.count_test()?;
            let past_low = self.groups[b]
                .addr
                .sub(&mut form.exprs, &self.groups[a].addr)
                .offset(&mut form.exprs, -low - 1);
            let past_low = form.node(past_low);
            let outside =
                form.compare_imm(IntCC::UnsignedGreaterThanOrEqual, past_low, high - low - 1);
            proof.guard.test(outside, true);
        }
        Ok(())
    }

    /// Proves that `width` iterations of the outer loop `level` may share their inner loops.
    /// `in_order` says that between two loops they still run one by one, as jammed copies do.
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
                let side_by_side = a.run == b.run && a.path.last() == Some(&level);
                match (&a.addr, &b.addr) {
                    _ if !a.depends(form, b) || side_by_side && in_order => {}
                    (Some(x), Some(y)) if same_array(form, x, y) => {
                        let mut trial = proof.clone();
                        let kept = if x.strides == y.strides
                            && a.path == b.path
                            && self
                                .is_injective(form, &mut trial, level, width, in_order, [a, b])
                                .is_some()
                        {
                            *proof = trial;
                            Some(())
                        } else {
                            self.stays_in_row(form, proof, level, [a, b])
                        };
                        match kept {
                            Some(()) => {}
                            // Two stores in a row, such as to both halves of a symmetric matrix.
                            None if side_by_side && a.store && b.store && j == i + 1 => {
                                proof.apart.serial.extend([a.access.id, b.access.id])
                            }
                            None => return Err(a.conflict(b)),
                        }
                    }
                    _ => self.separate(form, proof, a, b)?,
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
        let is_steps =
            |x: &mut Exprs, stride| (-4..=4).any(|steps| x.scale(stride, steps) == distance);
        (form.exprs.as_const(distance) == Some(0)
            || largest.is_some_and(|largest| is_steps(&mut form.exprs, largest.1)))
        .then_some(())?;
        let mut covered = form
            .exprs
            .constant(types::I64, a.access.bytes().max(b.access.bytes()));
        for (i, &(dimension, stride)) in dimensions.iter().enumerate() {
            let is_small = |form: &Form, e| {
                form.exprs
                    .as_const(e)
                    .is_some_and(|c| c.unsigned_abs() < MIN_ROW)
            };
            (!is_small(form, stride) || form.exprs.as_const(covered).is_some()).then_some(())?;
            let magnitude = at_least(form, proof, stride, covered)?;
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
        let is_row = form
            .exprs
            .as_const(stride)
            .is_none_or(|step| step.unsigned_abs() >= MIN_ROW);
        let (low_a, high_a) = self.span(form, &mut proof.guard, x, a.access.bytes(), &inner(a))?;
        let (low_b, high_b) = self.span(form, &mut proof.guard, y, b.access.bytes(), &inner(b))?;
        for (low, high) in [(low_a, high_b), (low_b, high_a)] {
            let size = Some(high.sub(&mut form.exprs, &low))
                .filter(Affine::is_invariant)?
                .base;
            (is_row || form.exprs.as_const(size).is_some()).then_some(())?;
            at_least(form, proof, stride, size)?;
        }
        Some(())
    }
}

/// The magnitude of `stride`, which the guard tests to be at least `bytes`.
fn at_least(form: &mut Form, proof: &mut Proof, stride: Expr, bytes: Expr) -> Option<Expr> {
    let sign = if proof.guard.ascends(form, stride)? {
        1
    } else {
        -1
    };
    let magnitude = form.exprs.scale(stride, sign);
    let spare = form.exprs.sub(magnitude, bytes);
    proof.guard.fact(form, spare).ok().map(|()| magnitude)
}
