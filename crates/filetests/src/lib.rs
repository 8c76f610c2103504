//! Filetest runner for clif-loopopt.
