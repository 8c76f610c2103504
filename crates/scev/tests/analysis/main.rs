//! Tests of the analysis against brute force and against execution.

/// Makes two tests of a function that takes one case in `stride`: a sample, and the whole sweep.
macro_rules! sweep {
    ($name:ident, $stride:literal) => {
        mod $name {
            #[test]
            fn sample() {
                super::$name($stride);
            }

            #[test]
            #[ignore = "a whole sweep"]
            fn whole() {
                super::$name(1);
            }
        }
    };
}

mod counts;
mod facts;
mod folds;
mod forest;
mod generate;
mod hazards;
mod memory;
mod order;
mod programs;
mod ranges;
mod recurrences;
mod reference;
mod scale;
mod support;
