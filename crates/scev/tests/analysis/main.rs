//! Tests of the analysis against brute force and against execution.

mod counts;
mod facts;
mod folds;
mod forest;
mod generate;
mod hazards;
mod memory;
mod oracle;
mod order;
mod programs;
mod ranges;
mod recurrences;
mod reference;
mod scale;
mod support;
