//! When several iterations of a loop may run side by side: in the lanes of a vector, or jammed.

use super::{Memory, Proof, Site, same_array};
use crate::Reason;
use crate::form::{Affine, Form, Level};
use cranelift_codegen::ir::condcodes::IntCC;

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
                            at_least(form, proof, stride, a.access.bytes().max(b.access.bytes()))
                                .ok_or(a.conflict(b))?
                        }
                        None => self.separate(form, proof, a, b)?,
                    }
                    continue;
                };
                // `b` passes the `a` of later iterations. The fields of an interleaved store wait
                // for the last of them, so what lies between passes all of theirs.
                let waits = a.store
                    && stride.abs() > a.access.bytes()
                    && sites[j..].iter().any(|s| s.store && s.group == a.group);
                let farthest = i64::from(lanes) - 1;
                let ahead = if waits && i != j {
                    -farthest..=farthest
                } else {
                    1..=farthest
                };
                let (after_b, after_a) = (b.access.bytes(), a.access.bytes());
                if let Some(distance) = y.distance(&form.exprs, x) {
                    if ahead
                        .map(|d| distance - stride * d)
                        .any(|gap| -after_b < gap && gap < after_a)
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
    /// `in_order` says that within one pass through an inner loop they still run one by one.
    pub fn allow_jam(
        &self,
        form: &mut Form,
        proof: &mut Proof,
        level: Level,
        width: u32,
        in_order: bool,
    ) -> Result<(), Reason> {
        let sites: Vec<_> = self.inside(level).collect();
        for (i, &a) in sites.iter().enumerate() {
            for &b in &sites[i..] {
                match (&a.addr, &b.addr) {
                    _ if !a.depends(form, b) => {}
                    (Some(x), Some(y)) if same_array(form, x, y) => {
                        self.keeps_order(form, proof, level, width, in_order, [a, b])
                            .ok_or(a.conflict(b))?;
                    }
                    _ => self.separate(form, proof, a, b)?,
                }
            }
        }
        Ok(())
    }

    /// Whether two accesses to one array keep their order wherever they meet.
    fn keeps_order(
        &self,
        form: &mut Form,
        proof: &mut Proof,
        level: Level,
        width: u32,
        in_order: bool,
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
        let bytes = a.access.bytes().max(b.access.bytes());
        // The stride of the one inner loop, if both walk it in step.
        let along = match inner(a)[..] {
            [only] if x == y && a.path == b.path => x.stride(only),
            _ => None,
        };
        let Some(stride) = x.stride(level) else {
            // All iterations walk the same row, and meet only on the same inner iteration.
            return at_least(form, proof, along.filter(|_| in_order)?, bytes);
        };
        let step = form.exprs.as_const(stride).map(i64::unsigned_abs);
        if let Some((along, step)) = along.zip(step.filter(|&step| step < MIN_ROW)) {
            // Each walks its own column.
            (step as i64 >= bytes).then_some(())?;
            return at_least(form, proof, along, step as i64 * i64::from(width));
        }
        // Each stays within its own row.
        let (low_a, high_a) = self.span(form, &mut proof.guard, x, a.access.bytes(), &inner(a))?;
        let (low_b, high_b) = self.span(form, &mut proof.guard, y, b.access.bytes(), &inner(b))?;
        let sign = if proof.guard.ascends(form, stride)? {
            1
        } else {
            -1
        };
        for (low, high) in [(low_a, high_b), (low_b, high_a)] {
            let x = &mut form.exprs;
            let size = Some(high.sub(x, &low)).filter(Affine::is_invariant)?.base;
            (step.is_none_or(|step| step >= MIN_ROW) || x.as_const(size).is_some()).then_some(())?;
            let row = x.scale(stride, sign);
            let spare = x.sub(row, size);
            proof.guard.fact(form, spare).ok()?;
        }
        Some(())
    }
}

/// Makes the guard test that the magnitude of `stride` is at least `bytes`.
fn at_least(form: &mut Form, proof: &mut Proof, stride: clif_scev::Expr, bytes: i64) -> Option<()> {
    let sign = if proof.guard.ascends(form, stride)? {
        1
    } else {
        -1
    };
    let magnitude = form.exprs.scale(stride, sign);
    let spare = form.exprs.offset(magnitude, -bytes);
    proof.guard.fact(form, spare).ok()
}
