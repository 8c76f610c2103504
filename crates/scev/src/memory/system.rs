//! The iteration distances that satisfy linear equations with constant coefficients.
//!
//! Each direction vector is put to the GCD test and to Banerjee's bounds, and the distances that
//! it leaves open are narrowed. All arithmetic is over the integers.

use super::Independence;
use super::alias::factors_within;

/// Inclusive bounds.
type Interval = (i128, i128);

/// The greatest coefficient. Sums of its products with iteration numbers fit in an `i128`.
pub(super) const MAX_COEFFICIENT: u64 = 1 << 48;

/// `Σ b*j - a*i` lies in `target`, for the iterations `i` of one access and `j` of the other.
pub(super) struct Equation {
    /// `[a, b]` for each loop.
    pub coefficients: Vec<[i128; 2]>,
    pub target: Interval,
}

pub(super) struct System {
    pub equations: Vec<Equation>,
    /// The greatest `[i, j]` of each loop. It is 0 for an access that is outside the loop.
    pub lasts: Vec<[i128; 2]>,
}

impl System {
    /// Boxes of distances `j - i` that hold every solution. In the first `common` loops, the
    /// distances of one box have one sign.
    pub fn solve(&self, common: usize) -> Result<Vec<Vec<Interval>>, Independence> {
        let mut whole: Vec<Interval> = self.lasts.iter().map(|&[i, j]| (-i, j)).collect();
        self.narrow(&mut whole)?;
        let mut boxes = vec![whole];
        for level in 0..common {
            let mut parts = Vec::new();
            for distances in boxes {
                let (low, high) = distances[level];
                for signed in [
                    (low, high.min(-1)),
                    (low.max(0), high.min(0)),
                    (low.max(1), high),
                ] {
                    let mut part = distances.clone();
                    part[level] = signed;
                    if signed.0 <= signed.1 && self.narrow(&mut part).is_ok() {
                        parts.push(part);
                    }
                }
            }
            boxes = parts;
        }
        if boxes.is_empty() {
            return Err(Independence::Bounds);
        }
        Ok(boxes)
    }

    fn narrow(&self, distances: &mut [Interval]) -> Result<(), Independence> {
        // Fixing one distance can fix the next.
        for _ in 0..=distances.len() {
            let before = distances.to_vec();
            for equation in &self.equations {
                equation.test_gcd(distances)?;
                self.narrow_by(equation, distances)
                    .ok_or(Independence::Bounds)?;
            }
            if before == distances {
                break;
            }
        }
        Ok(())
    }

    fn narrow_by(&self, equation: &Equation, distances: &mut [Interval]) -> Option<()> {
        let terms = (0..distances.len())
            .map(|k| term_bounds(equation.coefficients[k], self.lasts[k], distances[k]))
            .collect::<Option<Vec<_>>>()?;
        let (low, high) = terms.iter().fold((0, 0), |s, t| (s.0 + t.0, s.1 + t.1));
        let target = equation.target;
        (low <= target.1 && target.0 <= high).then_some(())?;
        for ((distance, term), &[a, b]) in
            distances.iter_mut().zip(terms).zip(&equation.coefficients)
        {
            if a == b {
                let left = (target.0 - (high - term.1), target.1 - (low - term.0));
                *distance = factors_within(b, left, *distance)?;
            }
        }
        Some(())
    }
}

impl Equation {
    fn test_gcd(&self, distances: &[Interval]) -> Result<(), Independence> {
        let (mut fixed, mut modulus) = (0, 0);
        // With `j = i + d`, a term is `(b - a)*i + b*d`.
        for (&[a, b], &(low, high)) in self.coefficients.iter().zip(distances) {
            modulus = gcd(modulus, b - a);
            if low == high {
                fixed += b * low;
            } else {
                modulus = gcd(modulus, b);
            }
        }
        let left = (self.target.0 - fixed, self.target.1 - fixed);
        match factors_within(modulus, left, (i128::MIN, i128::MAX)) {
            Some(_) => Ok(()),
            None if modulus == 0 => Err(Independence::Bounds),
            None => Err(Independence::Gcd),
        }
    }
}

/// Bounds on `b*j - a*i`. It is linear, so they are met at corners of the polygon that the last
/// iterations and the distances enclose.
pub(super) fn term_bounds(
    [a, b]: [i128; 2],
    lasts: [i128; 2],
    (low, high): Interval,
) -> Option<Interval> {
    if a == b {
        return Some(((b * low).min(b * high), (b * low).max(b * high)));
    }
    let columns = [0, lasts[0], -low, -high, lasts[1] - low, lasts[1] - high];
    columns
        .into_iter()
        .filter(|i| (0..=lasts[0]).contains(i))
        .map(|i| (i, (i + low).max(0), (i + high).min(lasts[1])))
        .filter(|&(_, first, last)| first <= last)
        .flat_map(|(i, first, last)| [b * first - a * i, b * last - a * i])
        .map(|value| (value, value))
        .reduce(|x, y| (x.0.min(y.0), x.1.max(y.1)))
}

pub(super) fn gcd(mut a: i128, mut b: i128) -> i128 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a.abs()
}
