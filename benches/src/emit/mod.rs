//! Writes lowered kernels out as CLIF and as C.

pub(crate) mod c;
pub(crate) mod c_driver;
pub(crate) mod clif;
