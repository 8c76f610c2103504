//! Benchmarks of clif-loopopt beside stock Cranelift and clang.
