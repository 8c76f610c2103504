//! Integers that are linear in the iteration numbers: add recurrences over a whole nest.

use super::{Form, Level, Levels, Node};
use clif_scev::{Expr, Exprs};
use smallvec::SmallVec;

/// New numbers for some levels of a nest. A level without one is gone.
pub(crate) type Renumbering = Vec<(Level, Option<Level>)>;

/// `base + Σ stride · t`, where `t` counts the iterations of a level from 0.
///
/// The base and the strides are invariant in the whole nest, and have one type.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Affine {
    pub base: Expr,
    /// Outermost first; no stride is zero.
    pub strides: SmallVec<[(Level, Expr); 3]>,
}

/// A derived copy would go element by element, and this is among the pass's commonest operations.
impl Clone for Affine {
    fn clone(&self) -> Affine {
        self.with_base(self.base)
    }
}

impl Affine {
    pub fn invariant(base: Expr) -> Affine {
        Affine {
            base,
            strides: SmallVec::new(),
        }
    }

    pub fn with_base(&self, base: Expr) -> Affine {
        Affine {
            base,
            strides: SmallVec::from_slice(&self.strides),
        }
    }

    pub fn is_invariant(&self) -> bool {
        self.strides.is_empty()
    }

    pub fn levels(&self) -> Levels {
        self.strides.iter().fold(0, |m, (level, _)| m | level.bit())
    }

    pub fn stride(&self, level: Level) -> Option<Expr> {
        self.strides.iter().find(|s| s.0 == level).map(|s| s.1)
    }

    /// The stride at `level` if it is a constant, zero included.
    pub fn const_stride(&self, x: &Exprs, level: Level) -> Option<i64> {
        self.stride(level).map_or(Some(0), |s| x.as_const(s))
    }

    /// The value on the first iteration of `level`.
    pub fn first(&self, level: Level) -> Affine {
        let mut first = self.clone();
        first.strides.retain(|s| s.0 != level);
        first
    }

    /// The same value after each old level of `renumbering` has got its new number.
    pub fn renumbered(&self, renumbering: &Renumbering) -> Affine {
        let new = |old| {
            renumbering
                .iter()
                .find(|pair| pair.0 == old)
                .map_or(Some(old), |pair| pair.1)
        };
        let strides = self
            .strides
            .iter()
            .filter_map(|&(level, stride)| Some((new(level)?, stride)))
            .collect();
        let mut renumbered = Affine { strides, ..*self };
        renumbered.strides.sort_unstable_by_key(|s| s.0);
        renumbered
    }

    /// Adds `stride · t` for `level`.
    pub fn with_stride(mut self, x: &mut Exprs, level: Level, stride: Expr) -> Affine {
        let at = self.strides.partition_point(|s| s.0 < level);
        match self.strides.get_mut(at) {
            Some(s) if s.0 == level => s.1 = x.add(s.1, stride),
            _ => self.strides.insert(at, (level, stride)),
        }
        if x.as_const(self.strides[at].1) == Some(0) {
            self.strides.remove(at);
        }
        self
    }

    /// Applies a linear function to the base and to each stride.
    pub fn map(&self, x: &mut Exprs, mut f: impl FnMut(&mut Exprs, Expr) -> Expr) -> Affine {
        let mut mapped = Affine::invariant(f(x, self.base));
        for &(level, stride) in &self.strides {
            let stride = f(x, stride);
            if x.as_const(stride) != Some(0) {
                mapped.strides.push((level, stride));
            }
        }
        mapped
    }

    pub fn add(&self, x: &mut Exprs, other: &Affine) -> Affine {
        let sum = self.with_base(x.add(self.base, other.base));
        other
            .strides
            .iter()
            .fold(sum, |sum, &(level, s)| sum.with_stride(x, level, s))
    }

    pub fn sub(&self, x: &mut Exprs, other: &Affine) -> Affine {
        let mut difference = self.with_base(x.sub(self.base, other.base));
        for &(level, stride) in &other.strides {
            let back = x.neg(stride);
            difference = difference.with_stride(x, level, back);
        }
        difference
    }

    /// `constant - self`.
    pub fn subtracted_from(&self, x: &mut Exprs, constant: i64) -> Affine {
        let mut difference = self.with_base(x.sum(x.ty(self.base), constant, [(-1, self.base)]));
        difference.strides.iter_mut().for_each(|s| s.1 = x.neg(s.1));
        difference
    }

    pub fn scale(&self, x: &mut Exprs, factor: i64) -> Affine {
        self.map(x, |x, e| x.scale(e, factor))
    }

    pub fn mul(&self, x: &mut Exprs, factor: Expr) -> Affine {
        self.map(x, |x, e| x.mul(e, factor))
    }

    pub fn offset(&self, x: &mut Exprs, by: i64) -> Affine {
        self.with_base(x.offset(self.base, by))
    }

    /// The value `by` iterations of `level` later.
    pub fn shift(&self, x: &mut Exprs, level: Level, by: i64) -> Affine {
        let mut later = self.clone();
        if let Some(stride) = self.stride(level).filter(|_| by != 0) {
            let distance = x.scale(stride, by);
            later.base = x.add(self.base, distance);
        }
        later
    }

    /// The value on iteration `t` of `level`. `t` is an `i64`.
    pub fn at(&self, x: &mut Exprs, level: Level, t: &Affine) -> Affine {
        let Some(stride) = self.stride(level) else {
            return self.clone();
        };
        let ty = x.ty(stride);
        let distance = t.map(x, |x, e| x.trunc(e, ty)).mul(x, stride);
        self.first(level).add(x, &distance)
    }

    /// `self - other`, if that is one constant on all iterations.
    /// Distances beyond 2^40 count as unknown, so that sums of a few cannot overflow.
    pub fn distance(&self, x: &Exprs, other: &Affine) -> Option<i64> {
        x.meter.spend(1);
        (self.strides == other.strides).then_some(())?;
        x.constant_difference(self.base, other.base)
            .filter(|d| d.unsigned_abs() < 1 << 40)
    }

    /// The constant by which this address lies after `other`.
    pub fn distance_from(&self, form: &mut Form, other: Node) -> Option<i64> {
        let other = form.affine(other)?;
        self.distance(&form.exprs, &other)
    }
}
