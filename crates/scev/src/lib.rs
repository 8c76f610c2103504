//! Scalar evolution for Cranelift IR.
