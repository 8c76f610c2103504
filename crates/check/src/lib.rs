//! Differential checker for clif-loopopt.
