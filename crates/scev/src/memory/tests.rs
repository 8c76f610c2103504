//! The equations of a dependence, against every pair of iterations.

use super::system::term_bounds;

#[test]
fn the_bounds_of_a_term_are_exact() {
    let pairs =
        |low: i128, high: i128| (low..=high).flat_map(move |a| (low..=high).map(move |b| [a, b]));
    for lasts in pairs(0, 4) {
        for [low, high] in
            pairs(-4, 4).filter(|[low, high]| -lasts[0] <= *low && low <= high && *high <= lasts[1])
        {
            for [a, b] in pairs(-2, 2) {
                let values: Vec<_> = pairs(0, 4)
                    .filter(|&[i, j]| i <= lasts[0] && j <= lasts[1])
                    .filter(|[i, j]| (low..=high).contains(&(j - i)))
                    .map(|[i, j]| b * j - a * i)
                    .collect();
                let expected = values
                    .iter()
                    .copied()
                    .min()
                    .zip(values.iter().copied().max());
                let found = term_bounds([a, b], lasts, (low, high));
                assert_eq!(
                    found, expected,
                    "{b}*j - {a}*i to {lasts:?}, {low} to {high} apart"
                );
            }
        }
    }
}
