//! On which iterations two accesses can touch the same byte.

use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;

use super::alias::{factors_within, window};
use super::premises::{MAX_PRODUCT, Premises};
use super::{Access, Assuming, Independence, Level, Pattern, Unknown};
use crate::{Expr, Exprs, Kind, Loop, Scev};

/// How two accesses are related during one run of their root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dependence {
    /// No byte that one writes is touched by the other.
    None(Independence),
    /// They may share a byte, but only on iterations this far apart in each loop that is around
    /// both, outermost first.
    Distances(Vec<(Loop, Distance)>),
}

/// The second access's iteration of a loop, minus the first's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distance {
    /// A signed `i64`, invariant in the root.
    Exactly(Expr),
    /// Only the signs that it can have are known.
    Direction {
        /// `<`: the first access can be on an earlier iteration than the second.
        less: bool,
        /// `=`: they can be on the same one.
        equal: bool,
        /// `>`: the first can be on a later one.
        greater: bool,
    },
}

impl Scev<'_> {
    /// The dependence between two of the [`accesses`](Self::accesses) of one loop, or between
    /// different runs of one. The assumptions include those of the patterns, where they are used.
    pub fn dependence(&mut self, a: &Access, b: &Access) -> Result<Assuming<Dependence>, Unknown> {
        let scopes = [a.scope(), b.scope()];
        let mut premises = Premises::new(self, &scopes);
        let reads = (!a.writes && !b.writes).then_some(Independence::NoWrite);
        if let Some(reason) = reads.or(a.origin.independence(b.origin)) {
            if reason == Independence::Slots {
                premises.assume_in_slot(a)?;
                premises.assume_in_slot(b)?;
            }
            return Ok(premises.conclude(Dependence::None(reason)));
        } else if a.root != b.root {
            return Err(Unknown::DifferentLoops);
        }
        let x = a.pattern.as_ref().map_err(|&reason| reason)?;
        let y = b.pattern.as_ref().map_err(|&reason| reason)?;
        let types = [x, y].map(|pattern| premises.exprs().ty(pattern.value.base));
        if a.origin.slot != b.origin.slot || a.pointer != b.pointer || types[0] != types[1] {
            return Err(Unknown::UnrelatedBases);
        }
        premises.assume_all(&x.assumptions)?;
        premises.assume_all(&y.assumptions)?;
        let pair = Pair::new(&mut premises, [&x.value, &y.value], [a.bytes, b.bytes]);
        let mut answer = pair.dependence(&mut premises)?;
        let zero = Distance::Exactly(pair.zero);
        if matches!(&answer.value, Dependence::Distances(levels)
            if a.inst == b.inst && levels.iter().all(|level| level.1 == zero))
        {
            answer.value = Dependence::None(Independence::NeverRepeats);
        }
        Ok(answer)
    }
}

/// Two patterns, loop by loop. Its expressions are `i64`s whose low bits are those of the address.
pub(super) struct Pair<'a> {
    patterns: [&'a Pattern; 2],
    pub ty: Type,
    pub bytes: [i64; 2],
    /// Each access's level and stride in each loop, if it is in there. Common loops come first.
    pub loops: Vec<[Option<(&'a Level, Expr)>; 2]>,
    common: Vec<Loop>,
    /// The second base minus the first.
    distance: Expr,
    zero: Expr,
}

impl<'a> Pair<'a> {
    fn new(premises: &mut Premises, patterns: [&'a Pattern; 2], bytes: [u32; 2]) -> Self {
        let [a, b] = patterns;
        let both = a.levels.iter().zip(&b.levels);
        let common: Vec<Loop> = both
            .map_while(|(x, y)| (x.l == y.l).then_some(x.l))
            .collect();
        let mut side = |level: &'a Level| Some((level, premises.spread(level.stride)));
        let shared = common.len();
        let mut loops: Vec<_> = (0..shared)
            .map(|k| [side(&a.levels[k]), side(&b.levels[k])])
            .collect();
        loops.extend(a.levels[shared..].iter().map(|level| [side(level), None]));
        loops.extend(b.levels[shared..].iter().map(|level| [None, side(level)]));
        let distance = premises.exprs().sub(b.base, a.base);
        Self {
            patterns,
            ty: premises.exprs().ty(distance),
            bytes: bytes.map(i64::from),
            loops,
            common,
            distance: premises.spread(distance),
            zero: premises.exprs().constant(I64, 0),
        }
    }

    /// The first access's stride and the second's, in each loop in turn.
    pub fn strides(&self) -> impl Iterator<Item = Expr> {
        let sides = self.loops.iter().flatten();
        sides.map(|side| side.map_or(self.zero, |side| side.1))
    }

    fn dependence(&self, premises: &mut Premises) -> Result<Assuming<Dependence>, Unknown> {
        if premises.exprs().is_oversized(self.distance) {
            return Err(Unknown::TooLarge);
        } else if self.differ_in_low_bits(premises.exprs()) {
            return Ok(premises
                .fork()
                .conclude(Dependence::None(Independence::Gcd)));
        }
        let reason = match self.symbolic_units(premises.exprs()) {
            None => Unknown::UnrelatedStrides,
            Some(units) => match self.by_equations(premises.fork(), &units) {
                Ok(flat) => return Ok(self.by_constant_rows(premises, flat)),
                Err(reason) => reason,
            },
        };
        self.by_extents(premises.fork())
            .or_else(|| self.by_division(premises.fork()))
            .ok_or(reason)
    }

    /// The GCD test for a power of two, which holds however often the addresses wrap.
    fn differ_in_low_bits(&self, exprs: &mut Exprs) -> bool {
        let (symbolic, c) = exprs.split_constant(self.distance);
        let zeros = self
            .strides()
            .chain([symbolic])
            .map(|e| exprs.trailing_zeros(e));
        let modulus = 1 << zeros.fold(self.ty.bits(), u32::min);
        let (low, high) = window(self.bytes);
        let target = (low - i128::from(c), high - i128::from(c));
        factors_within(modulus, target, (i128::MIN, i128::MAX)).is_none()
    }

    fn by_equations(
        &self,
        mut premises: Premises,
        units: &[Expr],
    ) -> Result<Assuming<Dependence>, Unknown> {
        let distance = self.under_extensions(&mut premises)?;
        let system = self.system(&mut premises, distance, units)?;
        let boxes = match system.solve(self.common.len()) {
            Ok(boxes) => boxes,
            Err(reason) => return Ok(premises.conclude(Dependence::None(reason))),
        };
        let mut levels = Vec::new();
        for (k, &l) in self.common.iter().enumerate() {
            let (first, _) = boxes[0][k];
            let has_sign = |sign| boxes.iter().any(|part| part[k].0.signum() == sign);
            let distance = match i64::try_from(first) {
                Ok(c) if boxes.iter().all(|part| part[k] == (first, first)) => {
                    Distance::Exactly(premises.exprs().constant(I64, c))
                }
                _ => Distance::Direction {
                    less: has_sign(1),
                    equal: has_sign(0),
                    greater: has_sign(-1),
                },
            };
            levels.push((l, distance));
        }
        Ok(premises.conclude(Dependence::Distances(levels)))
    }

    /// Improves on `flat` by assuming that an inner loop stays in a row of constant length.
    fn by_constant_rows(
        &self,
        premises: &mut Premises,
        flat: Assuming<Dependence>,
    ) -> Assuming<Dependence> {
        let open = |answer: &Assuming<Dependence>| match &answer.value {
            Dependence::None(_) => 0,
            Dependence::Distances(levels) => (levels.iter())
                .filter(|level| matches!(level.1, Distance::Direction { .. }))
                .count(),
        };
        self.constant_unit(premises.exprs())
            .filter(|_| open(&flat) > 0)
            .and_then(|row| self.by_equations(premises.fork(), &[row]).ok())
            .filter(|rows| open(rows) < open(&flat))
            .unwrap_or(flat)
    }

    /// The distance, with `zext(p + 4) - zext(p)` and its kin assumed to be what they seem.
    fn under_extensions(&self, premises: &mut Premises) -> Result<Expr, Unknown> {
        let exprs = premises.exprs();
        let extension = |(c, term): (i64, Expr)| match exprs.kind(term) {
            Kind::Zext(narrow) | Kind::Sext(narrow) => Some((c, term, narrow)),
            _ => None,
        };
        let mut extensions: Vec<_> = exprs.terms(self.distance).filter_map(extension).collect();
        let mut distance = self.distance;
        while let Some((c, x, narrow_x)) = extensions.pop() {
            let exprs = premises.exprs();
            let shares_term =
                |other| (exprs.terms(narrow_x)).any(|term| exprs.terms(other).any(|t| t == term));
            let Some(index) = (extensions.iter())
                .position(|&(d, _, narrow)| c == d.wrapping_neg() && shares_term(narrow))
            else {
                continue;
            };
            let (_, y, narrow_y) = extensions.remove(index);
            let narrow = exprs.sub(narrow_x, narrow_y);
            let seeming = premises.spread(narrow);
            let error = premises
                .exprs()
                .sum(I64, 0, [(1, x), (-1, y), (-1, seeming)]);
            premises.compare(IntCC::Equal, error, 0)?;
            let terms = [(1, distance), (c.wrapping_neg(), error)];
            distance = premises.exprs().sum(I64, 0, terms);
        }
        Ok(distance)
    }

    /// Independence, if one extent is proved to start where the other has ended.
    fn by_extents(&self, mut premises: Premises) -> Option<Assuming<Dependence>> {
        let distance = self.under_extensions(&mut premises).ok()?;
        let [down_a, up_a] = premises.travel(&self.patterns[0].levels).ok()?;
        let [down_b, up_b] = premises.travel(&self.patterns[1].levels).ok()?;
        let exprs = premises.exprs();
        let gaps = [
            exprs.sum(
                I64,
                -self.bytes[0],
                [(1, distance), (-1, up_a), (-1, down_b)],
            ),
            exprs.sum(
                I64,
                -self.bytes[1],
                [(-1, distance), (-1, up_b), (-1, down_a)],
            ),
        ];
        let gap = gaps
            .into_iter()
            .find(|&gap| premises.max(gap) <= MAX_PRODUCT)?;
        let parts = [gap, down_a, up_a, down_b, up_b].map(|part| (1, part));
        let whole = premises
            .exprs()
            .sum(I64, self.bytes[0] + self.bytes[1], parts);
        self.stay_in_address_space(&mut premises, whole).ok()?;
        Some(premises.conclude(Dependence::None(Independence::Bounds)))
    }

    /// A symbolic distance, for accesses that move in one loop by the same constant stride. They
    /// are no wider than it, so bases a whole number of strides apart allow no partial overlap.
    fn by_division(&self, mut premises: Premises) -> Option<Assuming<Dependence>> {
        let mut moving = self.loops.iter().filter(|sides| {
            let mut sides = sides.iter().flatten();
            sides.any(|side| side.1 != self.zero)
        });
        let (&[Some((a, stride)), Some((b, other))], None) = (moving.next()?, moving.next()) else {
            return None;
        };
        let step = premises
            .exprs()
            .as_const(stride)
            .filter(|_| stride == other)?;
        let speed = step.checked_abs()?;
        (self.bytes[0].max(self.bytes[1]) <= speed).then_some(())?;
        // Each moves by less than a quarter of the address space, and the bases are at most half
        // of it apart, so the difference does not wrap.
        let quarter = MAX_PRODUCT.min(1 << (self.ty.bits() - 2));
        let room = (quarter / speed as u64).checked_sub(1)?;
        for level in [a, b] {
            let last = premises.last(level).ok()?;
            premises.limit(last, room).ok()?;
        }
        let exprs = premises.exprs();
        let behind = exprs.scale(self.distance, -step.signum());
        let steps = match exprs.divide_exactly(behind, speed) {
            Some(steps) => {
                let shifted = exprs.offset(steps, room as i64);
                premises.limit(shifted, 2 * room).ok()?;
                steps
            }
            None => {
                let narrow = exprs.trunc(behind, self.ty);
                let (behind, speed) = (exprs.sext(narrow, I64), exprs.constant(I64, speed));
                let (steps, rest) = (exprs.sdiv(behind, speed), exprs.srem(behind, speed));
                premises.compare(IntCC::Equal, rest, 0).ok()?;
                steps
            }
        };
        let any = Distance::Direction {
            less: true,
            equal: true,
            greater: true,
        };
        let distance = |&l: &Loop| {
            (
                l,
                if l == a.l {
                    Distance::Exactly(steps)
                } else {
                    any
                },
            )
        };
        let levels = self.common.iter().map(distance).collect();
        Some(premises.conclude(Dependence::Distances(levels)))
    }
}
