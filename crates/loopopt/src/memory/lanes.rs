//! When the iterations of an innermost loop may run in the lanes of a vector.

use super::apart::MAX_TESTS;
use super::{Memory, Proof, Site};
use crate::Reason;
use crate::form::{Affine, Form, Level};
use clif_scev::overlapping_distances;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types;

/// Strides beyond this are tested as ranges.
const MAX_STRIDE: u64 = 1 << 32;

/// The second group must not start strictly between `low` and `high` bytes after the first.
struct Forbidden {
    groups: (usize, usize),
    low: i64,
    high: i64,
}

impl Forbidden {
    /// Adds itself to `all`, as part of one that it overlaps if there is one.
    fn add_to(mut self, all: &mut Vec<Forbidden>) {
        let (a, b) = self.groups;
        if a > b {
            (self.groups, self.low, self.high) = ((b, a), -self.high, -self.low);
        }
        let overlaps =
            |f: &&mut Forbidden| f.groups == self.groups && f.low < self.high && self.low < f.high;
        match all.iter_mut().find(overlaps) {
            Some(f) => (f.low, f.high) = (f.low.min(self.low), f.high.max(self.high)),
            None => all.push(self),
        }
    }
}

impl Memory {
    /// Proves that each access of the innermost loop `level` may run for `lanes` iterations before
    /// the next access runs for any. Where a load is tested against the store of an earlier
    /// iteration, that has to be at least `settled` iterations back.
    pub fn allow_lanes(
        &self,
        form: &mut Form,
        proof: &mut Proof,
        level: Level,
        lanes: u32,
        settled: u32,
    ) -> Result<(), Reason> {
        let sites: Vec<_> = self.inside(level).collect();
        let farthest = i64::from(lanes) - 1;
        let mut forbidden = Vec::new();
        for (i, &a) in sites.iter().enumerate() {
            crate::budget::charge(&form.exprs.meter, sites.len() - i)?;
            let mut last_field = None;
            for (j, &b) in sites.iter().enumerate().skip(i) {
                if !a.depends(b) || proof.apart.contains(&a.access, &b.access) {
                    continue;
                }
                let (Some(x), Some(y)) = (&a.addr, &b.addr) else {
                    return Err(a.conflict(b));
                };
                let (size_a, size_b) = (a.access.bytes(), b.access.bytes());
                let stride = x
                    .const_stride(&form.exprs, level)
                    .filter(|s| s.unsigned_abs() < MAX_STRIDE && x.strides == y.strides);
                let Some(stride) = stride else {
                    match x.stride(level).filter(|_| x == y) {
                        // One address for both, which only has to move far enough.
                        Some(stride) => {
                            let size = form.exprs.constant(types::I64, size_a.max(size_b));
                            let moves = proof.guard.magnitude_at_least(form, stride, size);
                            moves.ok_or(a.conflict(b))?;
                        }
                        None => self.separate(form, proof, a, b)?,
                    }
                    continue;
                };
                // `b` passes the `a` of later iterations. The fields of an interleaved store wait
                // for the last of them, so what lies between passes all of theirs.
                let last = || last_field_among(form, a, stride, &sites);
                let is_deferred = i != j && *last_field.get_or_insert_with(last) > Some(j);
                if is_deferred {
                    proof.apart.allow_passing(&a.access, &b.access);
                }
                let nearest = if is_deferred { -farthest } else { 1 };
                if let Some(distance) = y.distance(&form.exprs, x) {
                    let passed = nearest..=farthest;
                    match overlapping_distances(-stride, distance, [size_a, size_b], passed) {
                        Some(_) => return Err(a.conflict(b)),
                        None => continue,
                    }
                }
                let is_carried = !a.store && b.store;
                let reach = farthest.max(if is_carried {
                    i64::from(settled) - 1
                } else {
                    0
                });
                let (near, far) = (stride * nearest, stride * reach);
                let skew = self.offset_in_group(form, a, x) - self.offset_in_group(form, b, y);
                let distances = Forbidden {
                    groups: (a.group, b.group),
                    low: near.min(far) - size_b + skew,
                    high: near.max(far) + size_a + skew,
                };
                distances.add_to(&mut forbidden);
                if forbidden.len() > MAX_TESTS {
                    return Err(Reason::TooLarge);
                }
            }
        }
        for Forbidden { groups, low, high } in forbidden {
            proof.apart.count_test()?;
            let (first, second) = (&self.groups[groups.0].addr, &self.groups[groups.1].addr);
            let x = &mut form.exprs;
            let past_low = second.sub(x, first).offset(x, -low - 1);
            let past_low = form.node(past_low);
            let outside =
                form.compare_imm(IntCC::UnsignedGreaterThanOrEqual, past_low, high - low - 1);
            proof.guard.test(outside, true);
        }
        Ok(())
    }

    /// The fewest iterations of `level` from a store to a load of its bytes whose vectors of `lanes`
    /// do not line up with the store's. A processor cannot forward two stores to one load.
    pub fn straddling_distance(&self, form: &Form, level: Level, lanes: u32) -> Option<u32> {
        let sites = self
            .inside(level)
            .filter_map(|site| Some((site, site.addr.as_ref()?)));
        let distance = |store: &Affine, (load, addr): (&Site, &Affine)| {
            let stride = addr.const_stride(&form.exprs, level).filter(|&s| s != 0)?;
            let behind = store
                .distance(&form.exprs, addr)?
                .checked_mul(stride.signum())?;
            let vector = (i64::from(lanes) * load.access.bytes()).min(16);
            let iterations = behind / stride.checked_abs()?;
            (!load.store && iterations > 0 && behind % vector != 0).then_some(iterations)
        };
        let stores = sites.clone().filter(|(site, _)| site.store);
        let all =
            stores.flat_map(|(_, store)| sites.clone().filter_map(|load| distance(store, load)));
        all.min()?.try_into().ok()
    }

    /// How far `site`, which is at `addr`, lies after the start of its group.
    fn offset_in_group(&self, form: &Form, site: &Site, addr: &Affine) -> i64 {
        addr.distance(&form.exprs, &self.groups[site.group].addr)
            .expect("the accesses of a group are a short constant apart")
    }
}

/// The last of `all` that may store a field of records of `stride` bytes, if `site` stores one.
fn last_field_among(form: &Form, site: &Site, stride: i64, all: &[&Site]) -> Option<usize> {
    let distance = |other: &Site| {
        other
            .addr
            .as_ref()?
            .distance(&form.exprs, site.addr.as_ref()?)
    };
    let is_field =
        |other: &&Site| other.store && distance(other).is_some_and(|d| d.abs() < stride.abs());
    (site.store && stride.abs() > site.access.bytes()).then(|| all.iter().rposition(is_field))?
}
