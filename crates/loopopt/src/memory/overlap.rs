//! Tests that two groups of accesses share no byte anywhere in the nest.

use super::{Group, Memory, Proof, Site, known_overlap, may_alias, same_array};
use crate::Reason;
use crate::form::{Access, Affine, Form, Level};
use crate::guard::Guard;
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;
use rustc_hash::FxHashSet;

/// The most overlap tests in one guard.
const MAX_TESTS: usize = 24;

/// The pairs of accesses that the guard has shown never to overlap.
#[derive(Clone, Default)]
pub(crate) struct Apart {
    pairs: FxHashSet<(u32, u32)>,
    /// Stores, each with a later access that it may wait until after, for all lanes.
    passable: Vec<(u32, u32)>,
    /// How many tests of overlap the guard makes.
    pub tests: usize,
    /// Stores that overlap each other, so that vector code makes them one iteration at a time.
    pub serial: Vec<u32>,
    /// The count ends before the one iteration that touches a fixed place.
    pub splits: bool,
}

impl Apart {
    pub fn contains(&self, a: &Access, b: &Access) -> bool {
        self.pairs.contains(&(a.id.min(b.id), a.id.max(b.id)))
    }

    /// Whether the lanes of `store` may all wait until after those of `later`.
    pub fn may_pass(&self, form: &Form, store: &Access, later: &Access) -> bool {
        self.contains(store, later)
            || !may_alias(form, store, later)
            || self.passable.contains(&(store.id, later.id))
    }

    pub(super) fn allow_passing(&mut self, store: &Access, later: &Access) {
        self.passable.push((store.id, later.id));
    }

    pub(super) fn count_test(&mut self) -> Result<(), Reason> {
        self.tests += 1;
        if self.tests > MAX_TESTS {
            Err(Reason::TooLarge)
        } else {
            Ok(())
        }
    }
}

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
        if !a.depends(form, b) || proof.apart.contains(&a.access, &b.access) {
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
        if a.group == b.group || !may_pass(form, first, second) {
            return Err(a.conflict(b));
        }
        proof.apart.count_test()?;
        let is_root = self.count(Level::ROOT) == Some(&proof.guard.count(form));
        let mut stops =
            |fixed, stream| is_root && stop_before(form, proof, fixed, stream).is_some();
        if !stops(first, second) && !stops(second, first) {
            self.test_ranges(form, proof, first, second)
                .ok_or_else(|| a.conflict(b))?;
        }
        let members = |group| {
            self.sites
                .iter()
                .filter(move |site| site.group == group)
                .map(|site| site.access.id)
        };
        proof.apart.pairs.extend(
            members(a.group).flat_map(|i| members(b.group).map(move |j| (i.min(j), i.max(j)))),
        );
        Ok(())
    }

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
        .filter(|step| (1..=64).contains(step))?;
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
    let ahead = form.binary_imm(Opcode::Umin, ahead, 1 << 52);
    let margin = form
        .affine(ahead)?
        .offset(&mut form.exprs, 1 - fixed.bytes - stream.bytes);
    let limit = proof.guard.passes(form, margin.base, step)?;
    proof.guard.limit(form, limit);
    proof.apart.splits = true;
    Some(())
}

/// Whether a test of these two stands a chance.
fn may_pass(form: &Form, a: &Group, b: &Group) -> bool {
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
