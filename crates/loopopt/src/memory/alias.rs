//! What two addresses say of each other before the guard tests anything.

use crate::form::{Access, Affine, Form};
use clif_scev::{Expr, Kind, Origin};
use smallvec::SmallVec;

/// Addresses with the same base that are closer than this are taken to be in one array.
const ARRAY_REACH: u64 = 1024;
/// So are those that are less than this many of their strides apart.
const ROWS_REACH: u64 = 3;

/// What memory `access` is in.
fn origin(access: &Access) -> Origin {
    Origin {
        flags: access.flags,
        slot: access.slot,
    }
}

/// Whether regions, stack slots and `readonly` leave it open that the two share a byte.
pub(crate) fn may_alias(a: &Access, b: &Access) -> bool {
    origin(a).independence(origin(b)).is_none()
}

/// Whether `a` and `b` share a byte, if they are a constant apart.
pub(crate) fn known_overlap(form: &mut Form, a: &Access, b: &Access) -> Option<bool> {
    let distance = form.affine(b.addr)?.distance_from(form, a.addr)?;
    Some(-b.bytes() < distance && distance < a.bytes())
}

/// Whether two addresses look like places in one array. This only picks the test to use.
pub(super) fn same_array(form: &Form, a: &Affine, b: &Affine) -> bool {
    /// Collects the symbols that `e` adds, also under one extension, and gives its constant.
    fn bases(form: &Form, e: Expr, out: &mut SmallVec<[Expr; 4]>, is_inner: bool) -> i64 {
        form.exprs.terms(e).filter(|term| term.0 == 1).fold(
            form.exprs.constant_term(e),
            |constant, (_, term)| {
                match form.exprs.kind(term) {
                    Kind::Zext(inner) if !is_inner => {
                        return constant.wrapping_add(bases(form, inner, out, true));
                    }
                    Kind::Symbol(_) => out.push(term),
                    _ => {}
                }
                constant
            },
        )
    }
    let (mut x, mut y) = (SmallVec::new(), SmallVec::new());
    let distance = bases(form, a.base, &mut x, false).abs_diff(bases(form, b.base, &mut y, false));
    // A lone 64-bit base may be a whole heap, where a constant names an array.
    let narrow = |bases: &[Expr]| bases.iter().any(|&e| form.exprs.ty(e).bits() < 64);
    // Neighbouring rows are in one array, however long a row is.
    let rows = a
        .strides
        .iter()
        .filter_map(|&(_, stride)| form.exprs.as_const(stride));
    let reach = rows.map(|row| row.unsigned_abs().saturating_mul(ROWS_REACH));
    distance < reach.fold(ARRAY_REACH, u64::max)
        && narrow(&x) == narrow(&y)
        && (x.iter().all(|e| y.contains(e)) || y.iter().all(|e| x.contains(e)))
}
