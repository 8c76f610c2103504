//! Runs Cranelift functions and reports results, traps and memory.
