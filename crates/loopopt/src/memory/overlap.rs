//! Tests that two groups of accesses share no byte anywhere in the nest.

use super::alias::same_array;
use super::{Group, Memory, Proof, Site, known_overlap};
use crate::Reason;
use crate::form::{Affine, Form, Level};
use crate::guard::Guard;
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;

/// The widest step of a stream that is stopped before a fixed place.
const MAX_STEP: i64 = 64;
/// A fixed place counts as at most this far ahead of a stream, which keeps the count exact.
const MAX_AHEAD: i64 = 1 << 52;

impl Memory {
    /// The first byte and the end of what `bytes` at `addr` cover while `levels` run.
    pub(super) fn span(
        &self,
        form: &mut Form,
        guard: &mut Guard,
        addr: &Affine,
        bytes: i64,
        levels: &[Level],
    ) -> Option<(Affine, Affine)> {
        // Only offsets from the base are exact; the base itself is modular.
        let zero = form.exprs.constant(form.exprs.ty(addr.base), 0);
        let offset = Affine {
            base: zero,
            strides: addr.strides.clone(),
        };
        let mut ends = [offset.clone(), offset.offset(&mut form.exprs, bytes)];
        for &level in levels.iter().rev() {
            for (end, is_high) in ends.iter_mut().zip([false, true]) {
                let Some(stride) = end.stride(level) else {
                    continue;
                };
                *end = match guard.ascends(form, stride)? == is_high {
                    true => guard.at_last(form, end, level, self.count(level)?)?,
                    false => end.first(level),
                };
            }
        }
        ends.iter()
            .try_for_each(|end| guard.fit(form, end.base).map(drop))?;
        let [low, high] = ends.map(|end| end.add(&mut form.exprs, &Affine::invariant(addr.base)));
        Some((low, high))
    }

    /// Makes the guard test that `a` and `b` never overlap, unless that is known or hopeless.
    pub fn separate(
        &self,
        form: &mut Form,
        proof: &mut Proof,
        a: &Site,
        b: &Site,
    ) -> Result<(), Reason> {
        if !a.depends(b) || proof.apart.contains(&a.access, &b.access) {
            return Ok(());
        }
        let (Some(x), Some(y)) = (&a.addr, &b.addr) else {
            return Err(a.conflict(b));
        };
        if x.is_invariant()
            && y.is_invariant()
            && let Some(overlap) = known_overlap(form, &a.access, &b.access)
        {
            return if overlap { Err(a.conflict(b)) } else { Ok(()) };
        }
        let (first, second) = (&self.groups[a.group], &self.groups[b.group]);
        if a.group == b.group || !stands_a_chance(form, first, second) {
            return Err(a.conflict(b));
        }
        proof.apart.count_test()?;
        // A limit is of no use once another loop has taken the root's place.
        let is_root = self.count(Level::ROOT) == Some(&proof.guard.count(form));
        let mut stops =
            |fixed, stream| is_root && stop_before(form, proof, fixed, stream).is_some();
        if !stops(first, second) && !stops(second, first) {
            self.test_ranges(form, proof, first, second)
                .ok_or_else(|| a.conflict(b))?;
        }
        form.exprs.meter.spend(self.sites.len());
        let members = |group| self.sites.iter().filter(move |site| site.group == group);
        for one in members(a.group) {
            members(b.group).for_each(|other| proof.apart.insert(&one.access, &other.access));
        }
        Ok(())
    }

    /// Makes the guard compare all that one group covers with all that the other does.
    fn test_ranges(
        &self,
        form: &mut Form,
        proof: &mut Proof,
        first: &Group,
        second: &Group,
    ) -> Option<()> {
        let mut span = |g: &Group| self.span(form, &mut proof.guard, &g.addr, g.bytes, &g.path);
        let ((low_a, high_a), (low_b, high_b)) = (span(first)?, span(second)?);
        // Modulo 2^64, the ranges overlap exactly if `high_b - 1 - low_a < size_a + size_b - 1`.
        let x = &mut form.exprs;
        let reach = high_b.sub(x, &low_a).offset(x, -1);
        let sizes = reach.add(x, &high_a).sub(x, &low_b);
        let (reach, sizes) = (form.node(reach), form.node(sizes));
        let apart = form.compare(IntCC::UnsignedGreaterThanOrEqual, reach, sizes);
        (form.as_const(apart) != Some(0) && form.varies(apart) == 0)
            .then(|| proof.guard.test(apart, true))
    }
}

/// Ends the root before `stream` reaches `fixed`, if the two look like a row and an element of it.
fn stop_before(form: &mut Form, proof: &mut Proof, fixed: &Group, stream: &Group) -> Option<()> {
    let step = stream
        .addr
        .const_stride(&form.exprs, Level::ROOT)
        .filter(|step| (1..=MAX_STEP).contains(step))?;
    let unknown = form
        .exprs
        .constant_difference(fixed.addr.base, stream.addr.base)
        .is_none();
    (fixed.addr.is_invariant()
        && stream.path.len() == 1
        && unknown
        && same_array(form, &fixed.addr, &stream.addr))
    .then_some(())?;
    // From the stream's first byte to the last byte of `fixed`. It wraps if the stream is past it.
    let ahead = form.exprs.sub(fixed.addr.base, stream.addr.base);
    let ahead = form.exprs.offset(ahead, fixed.bytes - 1);
    let ahead = form.invariant(ahead);
    let ahead = form.binary_imm(Opcode::Umin, ahead, MAX_AHEAD);
    let margin = form
        .affine(ahead)?
        .offset(&mut form.exprs, 1 - fixed.bytes - stream.bytes);
    let limit = proof.guard.passes(form, margin.base, step)?;
    proof.guard.limit(form, limit);
    proof.apart.splits = true;
    Some(())
}

/// Whether a test that these two are apart is likely to pass.
fn stands_a_chance(form: &Form, a: &Group, b: &Group) -> bool {
    if !same_array(form, &a.addr, &b.addr) {
        return true;
    } else if a.path.len().max(b.path.len()) > 1 {
        return false;
    }
    // In one loop over one array, the two have to start apart and not close in.
    let x = &form.exprs;
    let Some(distance) = x.constant_difference(b.addr.base, a.addr.base) else {
        return true;
    };
    let (low, high) = if distance > 0 { (a, b) } else { (b, a) };
    let steps = |g: &Group| g.addr.const_stride(x, Level::ROOT);
    distance.unsigned_abs() >= low.bytes as u64
        && steps(low).is_some_and(|s| s <= 0)
        && steps(high).is_some_and(|s| s >= 0)
}
